"""The metadata that the released ASSIGN checkpoints omit: their label order, and their datasets' subjects."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from hoi_jax.data.videos.folds import ALL_DATA_FOLD, Fold
from hoi_jax.data.videos.schema import Schema
from hoi_jax.errors import InputError
from hoi_jax.formats.videos import kit
from hoi_jax.records import KINDS
from hoi_jax.tasks.videos.checkpoint_import.parameters import StateDict, get_layer_shapes
from hoi_jax.tasks.videos.metadata import VideoModelMetadata

_SUB_ACTIVITIES = (
    *("reaching", "moving", "pouring", "eating", "drinking"),
    *("opening", "placing", "closing", "null", "cleaning"),
)
_AFFORDANCES = (
    *("movable", "stationary", "reachable", "pourable", "pourto", "containable"),
    *("drinkable", "openable", "placeable", "closeable", "cleanable", "cleaner"),
)


class ReleasedModel(NamedTuple):
    """The released model of one dataset."""

    name: str  # of the dataset
    labels: Mapping[str, Sequence[str]]  # by entity kind, in output order
    subjects: Mapping[str, str]  # by number, the names that the dataset's reader returns
    human_count: int  # in each video

    def get_fold_name(self, subject: str | None) -> str:
        """Resolves the `fold` argument of `import_checkpoint`.

        Args:
            subject: The held-out subject's name or number, or None if it is unknown.

        Returns:
            The name of the fold that holds out `subject`, or `ALL_DATA_FOLD` for None.
        """
        name = self.subjects.get(str(subject), subject or ALL_DATA_FOLD)
        if name not in (*self.subjects.values(), ALL_DATA_FOLD):
            raise InputError(f"{self.name} has no subject {subject}, only {', '.join(self.subjects.values())}.")
        return name

    def build_metadata(self, state_dict: StateDict) -> VideoModelMetadata:
        """Builds the metadata of a work directory for this model.

        Args:
            state_dict: The weights, which determine the feature widths.

        Returns:
            The schema, and a fold for each subject.
        """
        edges = [list(edge) for edge in product(KINDS, KINDS) if self.human_count > 1 or "object" in edge]
        widths = {kind: width for kind, (_, width) in get_layer_shapes(state_dict, "encoder", "{}").items()}
        if missing_kinds := [kind for kind in KINDS if kind not in widths]:
            raise InputError(f"The checkpoint has no embedding of {missing_kinds[0]} features.")
        labels = {kind: list(names) for kind, names in self.labels.items()}
        folds = {subject: Fold(subjects=[subject]) for subject in self.subjects.values()} | {ALL_DATA_FOLD: Fold()}
        return VideoModelMetadata(Schema({kind: [""] for kind in KINDS}, labels, edges, widths), folds, {})


RELEASED_MODELS = (
    ReleasedModel("CAD-120", {"human": _SUB_ACTIVITIES, "object": _AFFORDANCES}, {n: f"Subject{n}" for n in "1345"}, 1),
    ReleasedModel("Bimanual Actions", {"human": kit.ACTIONS}, {n: f"subject_{n}" for n in "123456"}, 2),
)


def identify_released_model(state_dict: StateDict) -> ReleasedModel:
    """Identifies a checkpoint's dataset by the class counts of its recognition heads.

    Args:
        state_dict: The weights by PyTorch key.

    Returns:
        The matching element of `RELEASED_MODELS`.
    """
    shapes = get_layer_shapes(state_dict, "segment_level", "{}_recognition")
    actual = " and ".join(f"{count} {kind}" for kind, (count, _) in shapes.items()) or "no"
    models = {
        " and ".join(f"{len(names)} {kind}" for kind, names in model.labels.items()): model for model in RELEASED_MODELS
    }
    if actual not in models:
        expected = "; ".join(f"{model.name} has {counts}" for counts, model in models.items())
        raise InputError(f"The checkpoint has {actual} classes, so it is not a released ASSIGN model ({expected}).")
    return models[actual]
