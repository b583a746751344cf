"""Embeds image regions and captions with SigLIP."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from transformers import PreTrainedTokenizerFast, SiglipTextModel, SiglipVisionModel

from hoi_jax.data.extractor_config import BackboneConfig, split_revision
from hoi_jax.errors import InputError
from hoi_jax.vision.pictures import Picture
from hoi_jax.vision.pretrained import ModelSnapshot, map_batches, use_bfloat16


class Siglip:
    """A frozen SigLIP model. Each encoder is loaded on first use.

    Args:
        name: `NAME`, `NAME@REVISION` or a directory.

    Attributes:
        digest: The SHA-256 of the weights.
        config: Identifies the model as a source of appearance features.
        width: The length of an embedding.
    """

    def __init__(self, name: str) -> None:
        self._snapshot = ModelSnapshot(name)
        if self._snapshot.config.model_type != "siglip":
            raise InputError(f"{name} ({self._snapshot.config.model_type}) is not a SigLIP model.")
        self.digest, self._processor = self._snapshot.digest, self._snapshot.load_image_processor()
        vision_config, revision = self._snapshot.config.vision_config, self._snapshot.revision
        self.config = BackboneConfig(split_revision(name)[0], vision_config.image_size, self.digest, revision)
        self.width: int = vision_config.hidden_size
        self._last_picture: Picture | None = None

    @cached_property
    def _image_encoder(self) -> Any:
        return self._snapshot.load_model(SiglipVisionModel, config=self._snapshot.config.vision_config)

    @cached_property
    def _text_encoder(self) -> Any:
        return self._snapshot.load_model(SiglipTextModel, config=self._snapshot.config.text_config)

    @cached_property
    def _tokenizer(self) -> Any:
        with self._snapshot.wrap_load_errors():  # `AutoTokenizer` would need sentencepiece.
            return PreTrainedTokenizerFast.from_pretrained(self._snapshot.directory)

    def embed_regions(
        self, picture: Picture, regions: Float[np.ndarray, "regions boxes 4"]
    ) -> Float[np.ndarray, "regions width"]:
        """Encodes a picture once, and restricts SigLIP's attention pooling to each region in turn.

        Args:
            picture: A photo or a frame.
            regions: Each is the union of some boxes, in the pixels of `picture.size`.

        Returns:
            An embedding with unit norm for each region.
        """
        encoder, config = self._image_encoder, self._image_encoder.config
        head = next(module for module in encoder.modules() if hasattr(module, "probe"))
        side = config.image_size // config.patch_size
        edges, cells = regions[..., None] / np.tile(picture.size, 2)[:, None] * side, np.arange(side)
        overlap = (np.minimum(edges[..., 2:, :], cells + 1) - np.maximum(edges[..., :2, :], cells)).clip(0)
        coverage = (overlap[..., 1, :, None] * overlap[..., 0, None, :]).max(axis=1).reshape(len(regions), -1)
        tokens = self._encode_picture(picture)
        with torch.inference_mode():
            bias = torch.tensor(np.log(coverage + 1e-6)).to(tokens)
            pooled = head.attention(head.probe.expand(1, len(regions), -1), tokens, tokens, attn_mask=bias)[0][0]
            return _normalize_rows(pooled + head.mlp(head.layernorm(pooled)))

    def embed_boxes(self, picture: Picture, boxes: Float[np.ndarray, "boxes 4"]) -> Float[np.ndarray, "boxes width"]:
        """Computes appearance features. A picture without boxes is not encoded.

        Args:
            picture: A photo or a frame.
            boxes: Boxes in the pixels of `picture.size`.

        Returns:
            The embedding of each box, in the storage type float16.
        """
        embeddings = self.embed_regions(picture, boxes[:, None]) if len(boxes) else np.zeros((0, self.width))
        return embeddings.astype(np.float16)

    def _encode_picture(self, picture: Picture) -> torch.Tensor:
        """Returns the patch tokens. Those of the last picture are cached, since `detect` pools them twice."""

        def encode_batch(_: list[int], batch: torch.Tensor) -> list[torch.Tensor]:
            with use_bfloat16(self._image_encoder.device):
                return [self._image_encoder(batch.to(self._image_encoder.device)).last_hidden_state.float()]

        if picture is not self._last_picture:
            # Without `input_data_format`, the rows of a picture of height 3 would be interpreted as channels.
            inputs = self._processor(picture.image, input_data_format="channels_last", return_tensors="pt")
            self._tokens, self._last_picture = map_batches(encode_batch, list(inputs["pixel_values"]))[0], picture
        return self._tokens

    def embed_captions(self, texts: Sequence[str]) -> list[Float[np.ndarray, " width"]]:
        """Embeds texts.

        Args:
            texts: English captions.

        Returns:
            An embedding with unit norm for each text.
        """
        encoder, max_tokens = self._text_encoder, self._snapshot.config.text_config.max_position_embeddings
        # SigLIP was trained on padded text without an attention mask, and pools the last position.
        rows = [self._tokenizer(text, padding="max_length", max_length=max_tokens)["input_ids"] for text in texts]
        for text, token_ids in zip(texts, rows, strict=True):
            if len(token_ids) > max_tokens:
                raise InputError(f"The caption {text!r} is too long for SigLIP. Shorten the verb.")

        def encode_batch(_: list[int], batch: torch.Tensor) -> list[np.ndarray]:
            pooled = [encoder(chunk.to(encoder.device)).pooler_output for chunk in batch.split(32)]
            return list(_normalize_rows(torch.cat(pooled)))

        return map_batches(encode_batch, list(map(torch.tensor, rows)))


def _normalize_rows(vectors: torch.Tensor) -> np.ndarray:
    return torch.nn.functional.normalize(vectors, dim=-1).cpu().numpy()
