"""Converts the weights of the released PyTorch ASSIGN to parameters of `Assign`."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.records import KINDS
from hoi_jax.video.lanes import BACKWARD, FORWARD

type StateDict = Mapping[str, np.ndarray]

# The release builds these layers and, in its published settings, never calls them.
_UNUSED_KEY = re.compile(r"(\w+_att_mlp|(human|object)_frame_(recognition|prediction)_mlp)\.0\.(weight|bias)")
_RELEASED_MESSAGE_NAMES = {
    "human_to_human": "humans_to_human",
    "human_to_object": "human_to_object",
    "object_to_human": "objects_to_human",
    "object_to_object": "objects_to_object",
}


def convert_state_dict(state_dict: StateDict, param_shapes: Mapping[str, Any]) -> dict[str, Any]:
    """Renames and transposes the released weights.

    Args:
        state_dict: The weights by PyTorch key.
        param_shapes: A tree with the names and shapes of the model's parameters.

    Returns:
        The parameters.

    Raises:
        InputError: If a weight is missing, unexpected or of another shape.
    """
    templates, expected = _build_key_templates(), flatten_dict(param_shapes)
    keys = {path: templates[path[:-1]].format({"kernel": "weight", "bias": "bias"}[path[-1]]) for path in expected}
    mismatches = {
        "missing keys": [key for key in keys.values() if key not in state_dict],
        "unexpected keys": [key for key in state_dict if key not in keys.values() and not _UNUSED_KEY.fullmatch(key)],
        "mismatched shapes": [
            f"{key} ({state_dict[key].shape}, expected {expected[path].shape[::-1]})"
            for path, key in keys.items()
            if key in state_dict and state_dict[key].T.shape != expected[path].shape
        ],
    }
    if errors := [f"{kind}: {format_truncated_list(names)}" for kind, names in mismatches.items() if names]:
        raise InputError(f"The checkpoint does not match the model. It has {'; '.join(errors)}.")
    return unflatten_dict({path: np.ascontiguousarray(state_dict[key].T, np.float32) for path, key in keys.items()})


def get_layer_shapes(state_dict: StateDict, module: str, name_template: str) -> dict[str, tuple[int, ...]]:
    """Looks up the weight shapes of a layer that exists once for each entity kind.

    Args:
        state_dict: The weights by PyTorch key.
        module: The layer's module in `Assign`.
        name_template: The layer's name in that module, with `{}` for the kind.

    Returns:
        `(output size, input size)` for each kind whose weight matrix is in `state_dict`.
    """
    keys = {kind: _build_key_templates()[module, name_template.format(kind)].format("weight") for kind in KINDS}
    return {kind: state_dict[key].shape for kind, key in keys.items() if np.ndim(state_dict.get(key, 0)) == 2}


def _build_key_templates() -> dict[tuple[str, ...], str]:
    """Maps each layer's path in `Assign` to its PyTorch key, with `{}` for "weight" or "bias"."""
    templates: dict[tuple[str, ...], str] = {}
    for name, released_name in _RELEASED_MESSAGE_NAMES.items():
        templates["frame_level", name] = f"{released_name}_message_mlp.0.{{}}"
        templates["segment_level", name] = f"{released_name}_segment_message_mlp.0.{{}}"
    for kind in KINDS:
        templates["encoder", kind] = f"{kind}_embedding_mlp.0.{{}}"
        templates["frame_level", f"{kind}_merge"] = f"{kind}_bd_embedding_mlp.0.{{}}"
        templates["frame_level", f"{kind}_boundary"] = f"update_{kind}_segment_mlp.0.{{}}"
        templates["segment_level", f"{kind}_recognition"] = f"{kind}_recognition_mlp.0.{{}}"
        templates["segment_level", f"{kind}_anticipation"] = f"{kind}_prediction_mlp.0.{{}}"
        for direction, suffix, cell in ((FORWARD, "", "fcell"), (BACKWARD, "_reverse", "bcell")):
            for source, matrix in (("input", "ih"), ("state", "hh")):
                name = f"{kind}_{direction}_{source}"
                templates["frame_level", "rnn", name] = f"{kind}_bd_rnn.{{}}_{matrix}_l0{suffix}"
                templates["segment_level", name] = f"{kind}_segment_rnn_{cell}.{{}}_{matrix}"
    return templates
