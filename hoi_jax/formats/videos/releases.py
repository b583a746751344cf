"""Reader of the ASSIGN and 2G-GCN releases of Bimanual Actions and MPHOI-72, which share one layout."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta

from hoi_jax.errors import InputError
from hoi_jax.formats.read_context import ReadContext, add_skip_hint, create_video_error
from hoi_jax.formats.videos import kit
from hoi_jax.formats.videos.segments import convert_labels_to_segments
from hoi_jax.formats.videos.tracks import PartBoxes, RawTrack, build_human_parts, build_object_tracks, repair_tracks
from hoi_jax.formats.videos.zarr_store import list_store_videos, load_features, read_array
from hoi_jax.io.json import read_json
from hoi_jax.records import PERSON, Segment, VideoInfo, VideoSet

_FEATURE_STORE = "faster_rcnn.zarr"
_FPS_SCHEMA = dict[str, Annotated[float, Meta(gt=0)] | None]
_UNLABELED = -1


@dataclass(frozen=True)
class ReleaseFormat:
    """The file names and constants of one release.

    Attributes:
        prefix: The prefix of its JSON files and of the directory of its stores.
        humans: The class name of each human, by entity id.
        human_box_store: The name of the store of human boxes.
        object_box_store: The name of the store of object boxes.
        pose_store: The name of the store of keypoints.
        parse_subjects: Returns the subjects that a video id contains.
        default_info: The metadata that all its videos share.
        actions: The action names by id, used if the release's file of names is missing.
    """

    prefix: str
    humans: Mapping[str, str]
    human_box_store: str
    object_box_store: str
    pose_store: str
    parse_subjects: Callable[[str], Sequence[str]]
    default_info: VideoInfo
    actions: Sequence[str] = ()

    def select_files(self, files: Sequence[Path]) -> list[Path]:
        """Selects the files of this release.

        Args:
            files: Candidate files and stores.

        Returns:
            The label files, and the stores that are beside one or in `<prefix>_derived_features`.
        """
        label_files = [file for file in files if file.name == f"{self.prefix}_ground_truth_labels.json"]
        label_directories = {file.parent for file in label_files}
        return label_files + [
            file
            for file in files
            if file.name in (_FEATURE_STORE, self.human_box_store, self.object_box_store, self.pose_store)
            and (file.absolute().parent.name == f"{self.prefix}_derived_features" or file.parent in label_directories)
        ]

    def read_video_sets(self, files: Sequence[Path], context: ReadContext) -> Iterator[tuple[str, VideoSet]]:
        """Reads labels, tracks and features.

        Args:
            files: The result of `select_files`.
            context: Selects the videos, and receives the warnings.

        Yields:
            The name of a source, and its contents.
        """
        stores = {file.name: file for file in files if file.is_dir()}
        for file in files:
            if not file.is_dir():
                yield str(file), self._read_labels(file, context)
            elif stores[file.name] != file:
                raise InputError(f"{file} and {stores[file.name]} are the same store. Pass only one of them.")
        if context.labels_only:
            return
        if (self.human_box_store in stores) != (self.object_box_store in stores):
            raise InputError(f"{files[0].parent}: expected both {self.human_box_store} and {self.object_box_store}.")
        if store := stores.get(self.human_box_store):
            for video in filter(context.includes_video, list_store_videos(store)):
                with add_skip_hint(video):
                    yield str(store), self._read_tracks(video, stores, context)
        if store := stores.get(_FEATURE_STORE):
            videos = filter(context.includes_video, list_store_videos(store))
            load_group = partial(load_features, array_by_human={human: human for human in self.humans})
            yield str(store), VideoSet(features={video: partial(load_group, store / video) for video in videos})

    def _read_labels(self, path: Path, context: ReadContext) -> VideoSet:
        names_file = path.with_name(f"{self.prefix}_action_id_to_action_name.json")
        fps_file = path.with_name(f"{self.prefix}_video_id_to_video_fps.json")
        use_default_names = self.actions and not names_file.exists()
        names = dict(enumerate(self.actions)) if use_default_names else read_json(names_file, dict[int, str])
        fps: dict[str, float | None] = read_json(fps_file, _FPS_SCHEMA) if fps_file.exists() else {}
        labels_by_video: dict[str, dict[str, list[int]]] = read_json(path, dict[str, dict[str, list[int]]])
        segments: list[Segment] = []
        videos = {}
        for video, labels_by_entity in labels_by_video.items():
            if not context.includes_video(video):
                continue
            videos[video] = self.default_info._replace(subjects=tuple(self.parse_subjects(video)), fps=fps.get(video))
            for entity, label_ids in labels_by_entity.items():
                if unknown_ids := set(label_ids) - {_UNLABELED, *names}:
                    location = f"{path}, {entity} of {video} at frame {label_ids.index(min(unknown_ids))}"
                    raise create_video_error(location, video, f"action {min(unknown_ids)} has no name.")
                labels = (None if label_id == _UNLABELED else names[label_id] for label_id in label_ids)
                segments += convert_labels_to_segments(video, entity, "human", labels)
        return VideoSet(segments=tuple(segments), videos=videos)

    def _read_tracks(self, video: str, stores: Mapping[str, Path], context: ReadContext) -> VideoSet:
        object_boxes = read_array(stores[self.object_box_store] / video / "objects", (None, None, 4))
        frames, pose_store = np.arange(len(object_boxes)), stores.get(self.pose_store)
        raw_tracks = list(build_object_tracks(object_boxes, {}))
        for human, class_name in self.humans.items():
            main_part = PartBoxes(frames, read_array(stores[self.human_box_store] / video / human, (len(frames), 4)))
            keypoints = read_array(pose_store / video / human, (len(frames), None, 2)) if pose_store else None
            raw_tracks.append(RawTrack(human, "human", class_name, build_human_parts(main_part, keypoints)))
        info = self.default_info._replace(subjects=tuple(self.parse_subjects(video)), frames=len(frames))
        return VideoSet({video: repair_tracks(video, raw_tracks, context)}, videos={video: info})


def _parse_mphoi_subjects(video: str) -> list[str]:
    """Returns subjects 1 and 4 for `Subject14-...`."""
    match = re.match(r"subject(\d+)", video, re.IGNORECASE)
    return list(match[1]) if match else []


BIMANUAL = ReleaseFormat(
    prefix="bimacs",
    humans={hand: hand for hand in kit.HANDS},
    human_box_store="bounding_boxes.zarr",
    object_box_store="bounding_boxes.zarr",
    pose_store="hands_pose.zarr",
    parse_subjects=re.compile(r"^subject[^-]*", re.IGNORECASE).findall,
    default_info=VideoInfo(width=kit.IMAGE_WIDTH, height=kit.IMAGE_HEIGHT),
    actions=kit.ACTIONS,
)
MPHOI = ReleaseFormat(
    prefix="mphoi",
    humans={"Human1": PERSON, "Human2": PERSON},
    human_box_store="human_bounding_boxes.zarr",
    object_box_store="object_bounding_boxes.zarr",
    pose_store="human_pose.zarr",
    parse_subjects=_parse_mphoi_subjects,
    default_info=VideoInfo(),
)
