"""The input schema of a video model, inferred from its training data, and checks of other data against it."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, product
from statistics import median_low

import numpy as np
from ml_collections import ConfigDict

from hoi_jax.data.videos.clips import Clip
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.names import canonicalize_name
from hoi_jax.records import KINDS, VideoInfo, format_pair_name

logger = logging.getLogger(__name__)

_DEFAULT_FPS = 30.0


@dataclass(frozen=True)
class Schema:
    """The inputs and labels of a video model. The field names are keys of `model.json`."""

    parts: Mapping[str, Sequence[str]]  # for each kind of the model; empty if the training videos have no boxes
    labels: Mapping[str, Sequence[str]]  # for each labeled kind
    edges: Sequence[Sequence[str]]  # the (receiver, sender) kinds that occur together in some video
    feature_widths: Mapping[str, int]  # for each kind with appearance features
    corners: int = 0  # the number of coordinates per box; 0 if the model takes no geometry
    neighbours: int = 0  # the number of other entities' parts that a part is linked to
    classes: Sequence[str] = ()
    fps: float = _DEFAULT_FPS  # the median frame rate of the training videos
    diagonal: float | None = None  # their median frame diagonal, in pixels
    # False if no training video specified a rate: `fps` then only sets the stride. None if that was not recorded.
    has_stated_fps: bool | None = True
    pair_widths: Mapping[str, int] = field(default_factory=dict)  # for each pair of kinds with features
    # The kinds that `predict.label_absent=auto` labels while they are out of view. Release 0.1 labeled all.
    absent_labeled_kinds: Sequence[str] = KINDS

    @property
    def feature_groups(self) -> dict[str, int]:
        """The width of the features of each kind and pair of kinds. It is empty if the model takes no features."""
        return {**self.feature_widths, **self.pair_widths}

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple(self.parts)

    @property
    def requires_frame_size(self) -> bool:
        """Whether boxes are rescaled to the training videos' frame size."""
        return bool(self.diagonal) and self.corners == 4

    @cached_property
    def first_role(self) -> dict[str, int]:
        """The index of each kind's first part among the parts of all kinds."""
        return dict(zip(self.parts, accumulate(map(len, self.parts.values()), initial=0), strict=False))

    @cached_property
    def _index_by_canonical_class(self) -> dict[str, int]:
        return {canonicalize_name(name): index for index, name in enumerate(self.classes)}

    def list_absent_labeled_kinds(self, label_absent: str) -> Sequence[str]:
        """Lists the kinds whose entities also get labels while they are out of view.

        Args:
            label_absent: The value of `predict.label_absent`.

        Returns:
            The kinds.
        """
        return {"always": KINDS, "never": (), "auto": self.absent_labeled_kinds}[label_absent]

    def get_class_index(self, name: str) -> int:
        """Looks up a class. If there is no exact match, letter case and separators are ignored.

        Args:
            name: The class name.

        Returns:
            The index in `classes`, or -1 for an unknown class.
        """
        if name in self.classes:
            return self.classes.index(name)
        return self._index_by_canonical_class.get(canonicalize_name(name), -1)

    def compute_pixel_scale(self, info: VideoInfo) -> float:
        """Computes the factor that converts a video's pixels to those of the training videos.

        Args:
            info: The video's metadata.

        Returns:
            The ratio of the frame diagonals, or 1 for 3D boxes or an unknown frame size.
        """
        diagonal = _compute_diagonal(info)
        return self.diagonal / diagonal if self.diagonal and diagonal and self.corners == 4 else 1.0

    def check_entity(self, video: str, entity: str, kind: str, parts: Sequence[str], corners: int) -> None:
        """Raises InputError if the model takes geometry but can use none of an entity's boxes.

        Args:
            video: The video's name, for the message.
            entity: The entity's name, for the message.
            kind: The entity's kind.
            parts: The entity's part names.
            corners: The number of coordinates of its boxes.
        """
        if not self.corners or kind not in self.parts:
            return
        if not parts:
            raise InputError(f"{entity} of {video} has only features, but the model also takes boxes.")
        if corners != self.corners:
            raise InputError(f"{video} has {corners // 2}D boxes, but the model takes {self.corners // 2}D boxes.")
        if not set(parts) & set(self.parts[kind]):
            actual, expected = (format_truncated_list([p or "(none)" for p in ps]) for ps in (parts, self.parts[kind]))
            raise InputError(f"{entity} of {video} has the parts {actual}, but the model's {kind} has {expected}.")

    def check_features(self, video: str, entity: str, kind: str, width: int) -> None:
        """Raises InputError if the features of an entity or pair do not have the model's width.

        Args:
            video: The video's name, for the message.
            entity: The name of the entity or pair, for the message.
            kind: Its kind, or pair of kinds.
            width: The width of its features.
        """
        if width != (expected := self.feature_groups[kind]):
            raise InputError(f"The features of {entity} in {video} are {width} wide, but the model takes {expected}.")

    def find_unknown_names(self, kind: str, parts: Sequence[str], class_name: str) -> Iterator[tuple[str, str]]:
        """Finds the names of an entity that do not occur in the training data.

        Args:
            kind: The entity's kind.
            parts: The entity's part names.
            class_name: The entity's class, or "".

        Yields:
            A warning that states how the name is handled, and the name.
        """
        if kind not in self.parts:
            yield "Ignored kinds that are not in the training data", kind
        elif self.corners:
            for part in set(parts) - set(self.parts[kind]):
                yield "Ignored parts that are not in the training data", part or "(none)"
            if class_name and self.get_class_index(class_name) < 0:
                yield "Classes that are not in the training data are treated as unknown", class_name


def infer_schema(clips: Sequence[Clip], feature_widths: Mapping[str, int], model_config: ConfigDict) -> Schema:
    """Infers a model's schema from its training data.

    Args:
        clips: The labeled videos.
        feature_widths: The width of the data's features, by kind and by pair of kinds.
        model_config: The config's `model` section.

    Returns:
        The schema. It includes geometry, regardless of `model.geometry`, if some kind has no appearance features.

    Raises:
        InputError: If the model takes geometry, and the data mixes 2D and 3D boxes or has none.
    """
    tracks = [track for clip in clips for track in clip.tracks]
    parts: dict[str, set[str]] = defaultdict(set)
    labels: dict[str, set[str]] = defaultdict(set)
    for clip in clips:
        for track in clip.tracks:
            parts[track.kind].update(track.parts)
            labels[track.kind].update(segment.label for segment in clip.segments.get(track.entity, ()))
    kind_counts = [Counter(track.kind for track in clip.tracks) for clip in clips]
    edges = [(r, s) for r, s in product(KINDS, KINDS) if any(count[r] and count[s] > (r == s) for count in kind_counts)]
    widths = {kind: width for kind, width in feature_widths.items() if kind in KINDS and model_config.appearance}
    pairs = [format_pair_name(sender, receiver) for receiver, sender in edges]
    uses_pairs = model_config.appearance and model_config.messages
    missing = [kind for kind in KINDS if kind in parts and kind not in widths]
    if missing and not any(parts.values()):
        raise InputError("The videos have features and no boxes, so model.appearance=False leaves no input.")
    if missing and not model_config.geometry:
        logger.warning("There are no appearance features for %ss, so the model takes geometry.", "s or ".join(missing))
    corner_counts = {track.boxes.shape[2] for track in tracks} if model_config.geometry or missing else {0}
    if len(corner_counts) > 1:
        raise InputError("Some tracks have 2D boxes and others 3D boxes. A model takes only one of the two.")
    part_counts = [[len(track.parts) for track in clip.tracks] for clip in clips]
    rates = [clip.info.fps for clip in clips if clip.info.fps]
    diagonals = [diagonal for clip in clips if (diagonal := _compute_diagonal(clip.info))]
    return Schema(
        parts={kind: sorted(parts[kind]) for kind in KINDS if kind in parts},
        labels={kind: sorted(labels[kind]) for kind in KINDS if labels[kind]},
        edges=edges,
        feature_widths=widths,
        corners=corner_counts.pop(),
        neighbours=max(1, min(model_config.neighbours, max(sum(counts) - min(counts) for counts in part_counts))),
        classes=sorted({track.class_name for track in tracks} - {""}),
        fps=median_low(rates) if rates else _DEFAULT_FPS,
        diagonal=median_low(diagonals) if diagonals else None,
        has_stated_fps=bool(rates),
        pair_widths={pair: feature_widths[pair] for pair in pairs if pair in feature_widths and uses_pairs},
    )


def check_clips(schema: Schema, clips: Sequence[Clip]) -> None:
    """Raises InputError for input that the model cannot take, and logs the names that it does not use.

    Args:
        schema: The model's schema.
        clips: The videos.
    """
    unknown_names = defaultdict(set)
    for clip in clips:
        for track in clip.tracks:
            schema.check_entity(clip.name, track.entity, track.kind, track.parts, track.boxes.shape[2])
            for warning, name in schema.find_unknown_names(track.kind, track.parts, track.class_name):
                unknown_names[warning].add(name)
    require_features(schema, [clip.name for clip in clips if clip.features is None])
    for warning, names in unknown_names.items():
        logger.warning("%s: %s.", warning, format_truncated_list(sorted(names)))


def check_video_info(schema: Schema, clips: Sequence[Clip]) -> None:
    """Raises InputError if a video's time or pixel scale relative to the training videos is undetermined.

    Args:
        schema: The model's schema.
        clips: The videos. Those without tracks are checked too, as at the start of a stream.
    """
    hint = "Specify it in a videos table (`videos`), or in the arguments of `init_state`."
    if schema.has_stated_fps and (names := [clip.name for clip in clips if not clip.info.fps]):
        raise InputError(
            f"The frame rate (fps) of {format_truncated_list(names)} is missing, but the training videos have one "
            f"(median {schema.fps:g} frames/s). {hint}"
        )
    names = [clip.name for clip in clips if not _compute_diagonal(clip.info)]
    if schema.requires_frame_size and names:
        subject = f"The frame size (width and height) of {format_truncated_list(names)}"
        raise InputError(f"{subject} is missing, but the training videos have one. {hint}")
    for clip in clips if schema.has_stated_fps is False else ():
        if clip.info.fps and not math.isclose(clip.info.fps, schema.fps, rel_tol=0.01):
            raise InputError(
                f"{clip.name} has fps={clip.info.fps:g}, but the frame rate of the training videos is unknown. Prepare "
                "the training data with fps and train again or, if both rates are equal, omit fps here."
            )


def require_features(schema: Schema, missing_videos: Sequence[str]) -> None:
    """Raises InputError if the model takes appearance features and some video has none.

    Args:
        schema: The model's schema.
        missing_videos: The names of the videos without features.
    """
    if schema.feature_groups and (names := format_truncated_list(missing_videos)):
        raise InputError(f"The model takes appearance features, but there are none for {names}. Pass `features`.")


def _compute_diagonal(info: VideoInfo) -> float | None:
    return float(np.hypot(info.width, info.height)) if info.width and info.height else None
