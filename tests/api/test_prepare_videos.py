from dataclasses import replace

import numpy as np
import pytest

import hoi_jax
from hoi_jax import InputError
from hoi_jax.data.videos.dataset import PreparedVideos
from hoi_jax.formats.videos.write import write_videos
from hoi_jax.records import Segment, VideoInfo
from tests.tasks.videos.helpers import build_video_set, make_clip


def write_and_prepare(directory, videos):
    write_videos(videos, directory / "plain")
    return hoi_jax.prepare_videos(directory / "data", directory / "plain")


def test_prepared_videos_equal_input(tmp_path, caplog):
    videos = build_video_set([make_clip(seed, 12, subjects="ab", missing=0.3, features=True) for seed in range(2)])
    counts = write_and_prepare(tmp_path, videos)["all"]
    assert counts == {"videos": 2, "subjects": 2, "frames": 24, "entities": 8, "segments": len(videos.segments)}
    assert not [record for record in caplog.records if record.name.startswith("hoi_jax")]
    prepared = PreparedVideos(tmp_path / "data").read()
    assert (prepared.segments, prepared.videos) == (videos.segments, videos.videos)
    np.testing.assert_equal(prepared.tracks, videos.tracks)
    np.testing.assert_equal(prepared.features["video_1"](), videos.features["video_1"]())
    with pytest.raises(InputError, match="already exists"):
        hoi_jax.prepare_videos(tmp_path / "data", tmp_path / "plain")


def test_unmatched_input_is_logged(tmp_path, caplog):
    partly_labeled = make_clip(0, 12, 1, 1, features=True)
    unlabeled = make_clip(1, 12, features=True)._replace(segments={})
    videos = build_video_set([partly_labeled, unlabeled])
    rows = [("video_0", "human_0", 0, 20), ("video_0", "untracked", 0, 5), ("labels_only", "human_0", 0, 5)]
    segments = tuple(Segment(video, entity, "human", start, end, "idle") for video, entity, start, end in rows)
    infos = {video: info._replace(frames=None) for video, info in videos.videos.items()}
    features = {"features_only": partly_labeled.features, **videos.features}
    write_and_prepare(tmp_path, replace(videos, segments=segments, videos=infos, features=features))
    assert {record.message for record in caplog.records if record.name == "hoi_jax.api.prepare_videos"} == {
        "Counted as missed: videos with labels but no tracks (1): labels_only.",
        "Ignored: features of videos without tracks (1): features_only.",
        "Counted as missed: entities with labels but no track (1): untracked of video_0.",
        "Counted as missed: labels past the end of their video (1): video_0.",
        "Not trained on: videos without labels (1): video_1.",
        "Context only: entities without labels (1): object_0 of video_0.",
    }
    assert set(PreparedVideos(tmp_path / "data").read().segments) == set(segments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"segments": (Segment("video_0", "untracked", "human", 0, 5, "idle"),)}, "No track has labels"),
        ({"features": {"video_0": lambda: {"untracked": np.ones((12, 2))}}}, "but none of human_0"),
        ({"features": {"other": lambda: {"human_0": np.ones((12, 2))}}}, "features of other, but none of video_0"),
        ({"videos": {"video0": VideoInfo(("ann",))}}, "lists video0, which have no tracks, but not video_0"),
        ({"features": {"video_0": lambda: {f"human_{n}": np.ones((12, 2 + n)) for n in (0, 1)}}}, "3 wide|width 3"),
    ],
)
def test_invalid_input_creates_no_output(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        write_and_prepare(tmp_path, replace(build_video_set([make_clip(0, 12)]), **change))
    assert [path.name for path in tmp_path.iterdir()] == ["plain"]


def test_prepared_segments_with_one_frame_gaps_can_be_read(tmp_path):
    segments = tuple(Segment("video_0", "human_0", "human", start, start + 3, "idle") for start in (0, 4, 8))
    write_and_prepare(tmp_path, replace(build_video_set([make_clip(0, 12)]), segments=segments))
    assert PreparedVideos(tmp_path / "data").read().segments == segments
