"""The interface through which commands train, evaluate and predict, for images and videos alike."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from ml_collections import ConfigDict

from hoi_jax.io.files import PathLike, Paths
from hoi_jax.io.storage import StoragePath
from hoi_jax.training.initialization import TransferPlan
from hoi_jax.training.probe_record import ProbeRecord
from hoi_jax.training.problem import TrainingProblem
from hoi_jax.training.serving import ServingFunction
from hoi_jax.training.workdir import KeySets, Workdir


class TrainingPlan(NamedTuple):
    """What `train_folds` needs to create a work directory and to train in it."""

    problem: TrainingProblem
    fingerprint: str  # of the prepared data
    folds: Sequence[str]  # all folds of the run
    selected_folds: Sequence[str]  # the folds to train now
    save_metadata: Callable[[Path], None]  # writes the model's metadata into a new work directory
    compute_key_sets: Callable[[], KeySets]  # of the training and validation examples
    create_problem: Callable[[ConfigDict], TrainingProblem]  # for the config of another seed, on the same loaded data
    plan_transfer: Callable[[Workdir], TransferPlan]  # from the run that `train.init_from` names
    probe_record: ProbeRecord | None = None  # of a model with user-defined components
    validation_counts: Mapping[str, int] = {}  # the number of validation images or videos of each fold


class EvaluationOptions(NamedTuple):
    """The arguments of `hoi_jax.evaluate`, which documents them."""

    data: PathLike | None = None
    split: str | None = None
    protocol: str | None = None
    image_labels: PathLike | None = None
    fold: str | None = None
    background: tuple[str, ...] = ()
    max_detail_entities: int | None = None  # If set, video predictions have details for up to this many entities.


class PredictionOptions(NamedTuple):
    """The arguments of `hoi_jax.predict` that a task handles. That function documents them."""

    out: PathLike | None = None
    features: PathLike | None = None
    split: str | None = None
    to_format: str | None = None
    videos: Paths | None = None
    segments: Paths | None = None
    fold: str | None = None
    anticipation: PathLike | None = None
    details: PathLike | bool = False


class InputRequirements(NamedTuple):
    """What a trained model requires of its input, in addition to 2D boxes."""

    has_features: bool  # whether it takes appearance features
    object_classes: set[str]  # the classes that it was trained on, other than person
    extra_inputs: str  # a description of inputs that `extract` cannot compute, such as "keypoints"; "" if none


@runtime_checkable
class Task(Protocol):
    """One kind of input and model. `hoi_jax.tasks.registry` maps `config.task` to an implementation."""

    name: str  # the value of `config.task`
    is_video: bool  # whether the model takes videos, not photos
    box_type: str  # what its input files contain: "detections" or "tracks"
    unsupported_options: frozenset[str]  # the parameters of API functions that apply only to other tasks

    def plan_training(
        self, config: ConfigDict, data_directory: StoragePath, work_directory: StoragePath, fold: str | None
    ) -> TrainingPlan:
        """Opens the data and builds the model, without writing to the work directory.

        Args:
            config: The run's config.
            data_directory: The prepared data.
            work_directory: A new directory, or that of the run to resume.
            fold: The only fold to train, or None for all cross-validation folds.

        Returns:
            The argument of `train_folds`.
        """

    def evaluate(self, workdir: Workdir, options: EvaluationOptions) -> Any:
        """Scores a trained model on held-out data.

        Args:
            workdir: The run.
            options: The data, split and protocol.

        Returns:
            A record with the field `scores`, and task-specific fields with the scored labels and predictions.

        Raises:
            EmptySplitError: If the split has no labeled examples.
        """

    def check_prediction_options(self, workdir: Workdir, options: PredictionOptions) -> None:
        """Raises `InputError` if the model does not support `options`. It runs before any slow extraction.

        Args:
            workdir: The run.
            options: The options to check.
        """

    def predict(self, workdir: Workdir, paths: Sequence[Path], options: PredictionOptions) -> Any:
        """Runs a trained model, and writes `options.out` and `options.anticipation`.

        Args:
            workdir: The run.
            paths: The input files, including those of `options.videos` and `options.segments`.
            options: Options that passed `check_prediction_options`.

        Returns:
            The result of `hoi_jax.predict`.
        """

    def build_serving_function(self, workdir: Workdir, fold: str) -> ServingFunction:
        """Loads a trained model as the function that `hoi_jax.export` serializes.

        Args:
            workdir: The run.
            fold: A trained fold.

        Returns:
            The function, with its signature and labels.
        """

    def get_input_requirements(self, workdir: Workdir) -> InputRequirements:
        """Reads which inputs a trained model takes.

        Args:
            workdir: The run.

        Returns:
            The requirements.
        """
