"""Loads and runs frozen transformers models, without executing any code that is distributed with them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download, try_to_load_from_cache
from msgspec.structs import replace
from tqdm.auto import tqdm
from transformers import AutoConfig, AutoImageProcessor
from transformers.utils import logging as transformers_logging

from hoi_jax.data.extractor_config import DetectorConfig, join_revision, split_revision
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.io.files import compute_sha256

_DATA_FILE_PATTERNS = ["*.json", "*.safetensors", "*.txt", "*.model"]  # None of these formats can execute code.
# The commits that the tests run. Any other hub model is loaded from its main branch, unless a revision is specified.
PINNED_REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "microsoft/resnet-50": "34c2154c194f829b11125337b98c8f5f9965ff19",
}


class ModelSnapshot:
    """The files of one version of a model. A hub model is downloaded into the hub's cache.

    Args:
        name: `NAME`, `NAME@REVISION` or a directory.

    Attributes:
        directory: The location of the files.
        revision: The commit of a hub model, or "" for a local model.
        config: The transformers config.
    """

    def __init__(self, name: str) -> None:
        self.name, is_local = name, Path(name).is_dir()
        with self.wrap_load_errors():
            self.directory = Path(name if is_local else _download_snapshot(name))
            self.revision = "" if is_local else self.directory.name  # The cache names a snapshot by its commit.
            if not any(self.directory.glob("*.safetensors")):
                raise InputError(f"{name} has no .safetensors weights. Other formats can run code and are not loaded.")
            self.config = AutoConfig.from_pretrained(self.directory, trust_remote_code=False)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the weights."""
        paths = sorted(self.directory.glob("*.safetensors"))
        blob_name = paths[0].resolve().name  # The hub's cache names a large file by its SHA-256.
        is_hub_blob = self.revision and len(paths) == 1 and re.fullmatch("[0-9a-f]{64}", blob_name)
        return blob_name if is_hub_blob else compute_sha256(*paths)

    def load_image_processor(self) -> Any:
        """Loads the model's preprocessing.

        Returns:
            The transformers image processor.
        """
        with self.wrap_load_errors():
            # The default backend depends on whether torchvision is installed, and the backends resize differently.
            return AutoImageProcessor.from_pretrained(self.directory, backend="pil", trust_remote_code=False)

    def load_model(self, model_class: Any, key_mapping: Mapping[str, str] | None = None, config: Any = None) -> Any:
        """Loads the weights in float32, onto the GPU if there is one.

        Args:
            model_class: A transformers class with `from_pretrained`.
            key_mapping: Replacements in the names of the stored weights, by regular expression.
            config: The config of a part of the model, to load only that part.

        Returns:
            The model, in evaluation mode.
        """
        with self.wrap_load_errors():
            model, loading_info = model_class.from_pretrained(
                self.directory,
                config=config or self.config,
                key_mapping=key_mapping,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                attn_implementation=None,  # A config may name a kernel, which would be downloaded and executed.
                output_loading_info=True,
            )
        if missing := sorted(key for key in loading_info["missing_keys"] if not key.endswith("num_batches_tracked")):
            raise InputError(
                f"{self.name} is missing weights, which would be random: {format_truncated_list(missing)}."
            )
        return model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu").eval()

    @contextmanager
    def wrap_load_errors(self) -> Iterator[None]:
        """Converts any error in the block to a one-line `InputError`.

        Yields:
            None, while transformers' progress bars and its warnings about unused weights are disabled.
        """
        verbosity = transformers_logging.get_verbosity()
        tqdm_hook = transformers_logging.set_tqdm_hook(lambda _, args, options: _DisabledProgressBar(*args, **options))
        transformers_logging.set_verbosity_error()
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # The hub client, the config and the weights raise unrelated exception types.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"Cannot load the model {self.name}: {cause}") from None
        finally:
            transformers_logging.set_verbosity(verbosity)
            transformers_logging.set_tqdm_hook(tqdm_hook)


class _DisabledProgressBar(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})


def pin_detector(config: DetectorConfig) -> DetectorConfig:
    """Identifies a detector's weights, so that cached results and trained runs are never used with other weights.

    Args:
        config: The settings. If they have a digest of local weights, the files must match it.

    Returns:
        `config` with `detector_revision` for a hub model, or `detector_weights` for a local one.
    """
    revision = config.detector_revision or PINNED_REVISIONS.get(config.detector, "")
    if re.fullmatch("[0-9a-f]{40}", revision):
        return replace(config, detector_revision=revision)
    snapshot = ModelSnapshot(join_revision(config.detector, revision))
    digest = "" if snapshot.revision else snapshot.digest
    if config.detector_weights not in ("", digest):
        raise InputError(
            f"The training data came from detector weights {config.detector_weights[:8]}, but {snapshot.name} now has "
            f"weights {digest[:8]}. Set `detector` to the directory to use."
        )
    return replace(config, detector_revision=snapshot.revision, detector_weights=digest)


def _download_snapshot(reference: str) -> str:
    name, revision = split_revision(reference)
    revision = revision or PINNED_REVISIONS.get(name, "main")
    if Path(name).is_absolute() or name.startswith("."):
        raise InputError(f"{name}: no such directory. If the model has moved, pass `detector` or `backbone`.")
    is_cached = isinstance(try_to_load_from_cache(name, "model.safetensors", revision=revision), str)
    tqdm_class = _DisabledProgressBar if is_cached else None
    return snapshot_download(name, revision=revision, allow_patterns=_DATA_FILE_PATTERNS, tqdm_class=tqdm_class)


def use_bfloat16(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Selects bfloat16 matrix products on hardware that has instructions for them.

    Args:
        device: The model's device.
        enabled: False for float32 on every device.

    Returns:
        A context manager for the model's call.
    """
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled and is_native)


def map_batches[T](apply: Callable[[list[int], torch.Tensor], Sequence[T]], inputs: Sequence[torch.Tensor]) -> list[T]:
    """Runs a model on batches of inputs of equal shape. With padding, one input's result would depend on the others.

    Args:
        apply: Maps the indices of a batch's inputs, and the stacked inputs, to a result for each.
        inputs: Tensors of any shapes.

    Returns:
        The results, in the order of `inputs`.
    """
    indices_by_shape = defaultdict(list)
    for index, tensor in enumerate(inputs):
        indices_by_shape[tensor.shape].append(index)
    results: dict[int, T] = {}
    # By default, cuDNN computes float32 convolutions in TF32, and may choose nondeterministic algorithms.
    with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        for indices in indices_by_shape.values():
            results.update(zip(indices, apply(indices, torch.stack([inputs[index] for index in indices])), strict=True))
    return [results[index] for index in range(len(inputs))]
