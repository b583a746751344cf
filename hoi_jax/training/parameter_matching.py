"""Matches the parameters of a trained model to those of a model with other labels and inputs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from hoi_jax.errors import format_truncated_list
from hoi_jax.names import canonicalize_name, natural_sort_key
from hoi_jax.training.problem import Params

type Shapes = Mapping[str, tuple[int, ...]]  # by parameter path, such as "head/verbs/kernel"
# For each index of an axis, its group and its name or position, such as ("verbs", "ride") or ("features", 0).
type AxisNames = Sequence[tuple[str, str | int]]


class Axis(NamedTuple):
    """One axis of one parameter."""

    path: str
    number: int
    size: int
    # The size that the axis gains when the model is extended by more labels and classes. It identifies the axes that
    # are indexed by them, also in user-defined modules.
    growth: int


type AxisNamer = Callable[[Axis], AxisNames | None]  # None for an axis whose indices have no known meaning


class ParameterMatch(NamedTuple):
    """The source of one parameter's values."""

    shape: tuple[int, ...]
    source_indices: Sequence[np.ndarray] | None  # by axis, with -1 for a new index; None if no value is reused
    notes: Sequence[str] = ()  # which values are new, and why

    @property
    def reused_count(self) -> int:
        if self.source_indices is None:
            return 0
        return int(np.prod([(indices >= 0).sum() for indices in self.source_indices]))

    def copy_values(self, source: np.ndarray) -> np.ndarray:
        """Rearranges the source's parameter. `reused_count` must be positive.

        Args:
            source: The source's values.

        Returns:
            An array of `shape`, with NaN where no value is reused.
        """
        assert self.source_indices is not None
        if not source.ndim:
            return source
        return np.pad(source, (0, 1), constant_values=np.nan)[np.ix_(*self.source_indices)]


def format_path(key_path: Sequence[Any]) -> str:
    """Formats the path of a pytree leaf.

    Args:
        key_path: The keys from the root to the leaf.

    Returns:
        The keys, joined by slashes.
    """
    return jax.tree_util.keystr(tuple(key_path), simple=True, separator="/")


def flatten_params(params: Params) -> dict[str, Any]:
    """Flattens nested parameters.

    Args:
        params: Arrays, or `jax.ShapeDtypeStruct`s.

    Returns:
        The leaves by path.
    """
    return {format_path(path): leaf for path, leaf in jax.tree.leaves_with_path(params)}


def compute_shapes(init_params: Callable[[Any], Params]) -> Shapes:
    """Traces a model's initialization.

    Args:
        init_params: A function of a random key.

    Returns:
        The shape of each parameter.
    """
    return {path: leaf.shape for path, leaf in flatten_params(jax.eval_shape(init_params, jax.random.key(0))).items()}


def list_names(group: str, names: Iterable[str | int]) -> list[tuple[str, str | int]]:
    """Names consecutive indices of an axis.

    Args:
        group: What the indices are, in the plural.
        names: Their names, or a range for indices that match by position.

    Returns:
        A part of the `AxisNames`.
    """
    return [(group, name) for name in names]


def match_parameters(
    source_shapes: Shapes, shapes: Shapes, extended_shapes: Shapes, name_source_axis: AxisNamer, name_axis: AxisNamer
) -> dict[str, ParameterMatch]:
    """Matches parameters by path, and their indices by name.

    An axis without names is matched by position, but only if its size is the same in all three models.

    Args:
        source_shapes: Those of the trained model.
        shapes: Those of the new model.
        extended_shapes: Those of the new model with other numbers of labels and inputs, if the source's differ.
        name_source_axis: Names the indices of the trained model.
        name_axis: Names the indices of the new model.

    Returns:
        The match of each parameter of `shapes`.
    """

    def match_parameter(path: str, shape: tuple[int, ...]) -> ParameterMatch:
        if (source_shape := source_shapes.get(path)) is None or len(source_shape) != len(shape):
            return ParameterMatch(shape, None, ["not in the source"])
        source_indices, new_names = [], []
        for number, (source_size, size) in enumerate(zip(source_shape, shape, strict=True)):
            axis = Axis(path, number, size, extended_shapes.get(path, shape)[number] - size)
            source_names, names = name_source_axis(axis._replace(size=source_size)), name_axis(axis)
            if source_names and names and (len(source_names), len(names)) == (source_size, size):
                source_indices.append(indices := _find_source_indices(source_names, names))
                new_names += [name for name, index in zip(names, indices, strict=True) if index < 0]
            elif source_size != size:
                return ParameterMatch(shape, None, [f"size {size} instead of the source's {source_size}"])
            elif axis.growth:
                return ParameterMatch(shape, None, ["its layout depends on labels or inputs that differ"])
            else:
                source_indices.append(np.arange(size))
        return ParameterMatch(shape, source_indices, _format_names(new_names))

    return {path: match_parameter(path, shape) for path, shape in shapes.items()}


def format_matches(matches: Mapping[str, ParameterMatch], source_paths: Iterable[str]) -> str:
    """Describes which parameters are reused.

    Args:
        matches: The result of `match_parameters`.
        source_paths: The paths of the source's parameters.

    Returns:
        The totals, and an indented line for each layer.
    """
    layers, lines = defaultdict(list), []
    for path, match in matches.items():
        layers[_get_layer(path)].append(match)
    for layer in sorted(layers, key=natural_sort_key):
        layer_matches = layers[layer]
        reused_count, total_count = _count_values(layer_matches)
        status = "reused" if reused_count == total_count else "partial" if reused_count else "new"
        details = "; ".join(dict.fromkeys(note for match in layer_matches for note in match.notes))
        lines.append(f"  {status:8}{layer}" + (f" ({details})" if details else ""))
    lines += [f"  {'unused':8}{layer}" for layer in dict.fromkeys(map(_get_layer, source_paths)) if layer not in layers]
    reused_count, total_count = _count_values(list(matches.values()))
    return "\n".join([f"Reused {reused_count:,} of {total_count:,} parameters:", *lines])


def _get_layer(path: str) -> str:
    return path.rpartition("/")[0] or path


def _count_values(matches: Sequence[ParameterMatch]) -> tuple[int, int]:
    return sum(match.reused_count for match in matches), sum(int(np.prod(match.shape)) for match in matches)


def _find_source_indices(source_names: AxisNames, names: AxisNames) -> np.ndarray:
    """Without an exact match, letter case and separators are ignored, unless that makes a name ambiguous."""
    source_keys, keys = (
        [(group, canonicalize_name(str(name))) for group, name in side] for side in (source_names, names)
    )
    counts = Counter(source_keys) | Counter(keys)
    exact_indices = {name: index for index, name in enumerate(source_names)}
    canonical_indices = {key: index for index, key in enumerate(source_keys) if counts[key] == 1}
    return np.array(
        [exact_indices.get(name, canonical_indices.get(key, -1)) for name, key in zip(names, keys, strict=True)]
    )


def _format_names(names: AxisNames) -> list[str]:
    groups = defaultdict(list)
    for group, name in names:
        groups[group].append("(none)" if name == "" else name)
    return [
        f"new {group}" + (f": {format_truncated_list(items)}" if isinstance(items[0], str) else "")
        for group, items in groups.items()
    ]
