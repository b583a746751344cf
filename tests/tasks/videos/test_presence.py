"""Labels cover only the frames in which an entity is present."""

import json
from dataclasses import replace

import numpy as np
import pytest

from hoi_jax import load_config
from hoi_jax.tasks.videos.metadata import build_video_metadata, load_video_metadata
from hoi_jax.tasks.videos.model import TrainedVideoModel, VideoModel
from hoi_jax.tasks.videos.predictions import decode_segments
from hoi_jax.video.model import Outputs
from tests.tasks.videos.helpers import LABELS, make_clip

OBSERVED_FRAMES = np.r_[29:42, 87:95, 141:150]  # The gaps are 1.5 s, and one frame longer.
PRESENT_FRAMES, ALL_FRAMES = [*range(29, 95), *range(141, 150)], list(range(200))


def make_training_clips(object_frames, last_labeled_frame=200):
    clips = [make_clip(seed, 200, 1, 1, observed={"object_0": object_frames}) for seed in range(3)]
    for clip in clips:
        clip.segments["object_0"] = (clip.segments["object_0"][0]._replace(start=0, end=last_labeled_frame),)
    return clips


def decode_frames(config, schema):
    """Returns each kind's label by frame. The outputs slightly favor label 1 where the entity is observed."""
    clip = make_clip(0, 200, 1, 1, observed=dict.fromkeys(("human_0", "object_0"), OBSERVED_FRAMES))
    model = VideoModel(config, schema)
    video, log_probs = model.resample_clip(clip), {}
    for kind, cells in video.annotations.items():
        log_probs[kind] = np.where(cells.lanes.present[..., None], [0, 0.1], [0, -9.0])
    trained, labels = TrainedVideoModel(model, {}, None, "learned"), {"human": {}, "object": {}}
    for segment in decode_segments(trained, video, Outputs(log_probs, {}), "recognition"):
        index = schema.labels[segment.kind].index(segment.label)
        labels[segment.kind] |= dict.fromkeys(range(segment.start, segment.end), index)
    return labels


@pytest.mark.parametrize(
    ("label_absent", "clips", "human_frames", "object_frames"),
    [
        ("auto", make_training_clips(np.r_[:200]), PRESENT_FRAMES, PRESENT_FRAMES),
        ("auto", make_training_clips(np.r_[:50], last_labeled_frame=70), PRESENT_FRAMES, PRESENT_FRAMES),
        ("auto", make_training_clips(np.r_[:195]), PRESENT_FRAMES, PRESENT_FRAMES),
        ("auto", make_training_clips(np.r_[:50]), PRESENT_FRAMES, ALL_FRAMES),
        ("never", make_training_clips(np.r_[:50]), PRESENT_FRAMES, PRESENT_FRAMES),
        ("always", make_training_clips(np.r_[:200]), ALL_FRAMES, ALL_FRAMES),
    ],
)
def test_absent_entity_is_labeled_only_if_training_labels_or_config_require_it(
    label_absent, clips, human_frames, object_frames
):
    config = load_config("boxes_video", {"predict.label_absent": label_absent})
    schema = build_video_metadata(config, clips, {}).schema
    labels = decode_frames(config, replace(schema, labels=LABELS))
    assert (list(labels["human"]), list(labels["object"])) == (human_frames, object_frames)


def test_run_that_does_not_record_the_kinds_labels_absent_entities(tmp_path):
    config = load_config("boxes_video")
    build_video_metadata(config, make_training_clips(np.r_[:200]), {}).save(tmp_path)
    assert load_video_metadata(tmp_path).schema.list_absent_labeled_kinds("auto") == []
    stored = json.loads((tmp_path / "model.json").read_text())
    del stored["schema"]["absent_labeled_kinds"]
    (tmp_path / "model.json").write_text(json.dumps(stored))
    assert load_video_metadata(tmp_path).schema.list_absent_labeled_kinds("auto") == ("human", "object")


def test_outputs_for_absent_frames_do_not_affect_labels():
    config = load_config("boxes_video", {"predict.max_gap_seconds": 0.0, "predict.interpolate": False})
    schema = build_video_metadata(config, make_training_clips(np.r_[:200]), {}).schema
    assert decode_frames(config, replace(schema, labels=LABELS))["human"] == dict.fromkeys(OBSERVED_FRAMES.tolist(), 1)
