"""The exported function matches `predict` for models with random weights, on padded inputs."""

import jax
import numpy as np
import pytest

import hoi_jax
from hoi_jax.data.images.class_table import ClassTable
from hoi_jax.data.videos.standardization import FeatureMoments
from hoi_jax.formats.images.read import read_detections, read_interactions
from hoi_jax.records import create_boxless_track
from hoi_jax.tasks.images.candidates import build_inference_candidates
from hoi_jax.tasks.images.metadata import ImageModelMetadata, compute_priors
from hoi_jax.tasks.images.model import ImageModel
from hoi_jax.tasks.images.predictions import predict_pairs
from hoi_jax.tasks.images.serving import build_image_serving_function
from hoi_jax.tasks.videos.predictions import predict_clips
from hoi_jax.tasks.videos.serving import build_video_serving_function
from hoi_jax.training.serving import describe_function, export_function
from hoi_jax.vocabularies import load_vocabulary
from tests.export import helpers
from tests.tasks.images import scenes
from tests.tasks.videos.helpers import WIDTHS, assert_same_segments, create_random_model, make_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")

V_COCO_SITUATIONS = [("horse", (0, 70), ["ride_instr", "sit_instr"]), ("horse", (120, 0), ["hold_obj"])]
TIMEOUT_OVERRIDES = {"data.track_timeout_seconds": 0.2}  # 2 steps
# The first object has a gap within the timeout, and then one beyond it. The others start late and end early.
OBSERVED_FRAMES = {"object_0": np.r_[0:9, 15:24, 51:75], "object_1": np.arange(40, 75), "human_1": np.arange(30)}


def export_for_test(function):
    exported = export_function(function, [jax.export.default_export_platform()])
    return exported.call, describe_function(function, exported)


def check_image_model(directory, config, uses_image_sizes):
    """The model has V-COCO's verbs without an object and its roles, and takes features and keypoints."""
    truth, detections = scenes.generate_scenes("test", 4, V_COCO_SITUATIONS)
    detections[0]["detections"] += [
        {"class": "unicorn", "box": [10, 10, 630, 470], "score": 0.9},
        {"class": "cup", "box": [50, 50, 50, 90], "score": 0.9},
    ]
    scenes.add_pose_and_features(detections, directory / "features")
    paths = scenes.write_splits(directory, test=(truth, detections))
    image, *_ = read_detections([paths["test_detections"]], features=directory / "features")
    class_table, rng = ClassTable(load_vocabulary("v-coco")), np.random.default_rng(0)
    priors, counts = compute_priors([read_interactions(paths["test"])], class_table), class_table.class_slot + 1
    widths = scenes.FEATURE_WIDTH, scenes.JOINTS
    model = ImageModel(
        config, ImageModelMetadata(class_table, priors, counts < 0, counts, None, *widths, uses_image_sizes)
    )
    shapes = jax.eval_shape(model.init_params, jax.random.key(0))
    params = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype("f"), shapes)

    call, description = export_for_test(build_image_serving_function(model, params))
    assert ("image_size" in description["inputs"]) == uses_image_sizes
    inputs = helpers.build_image_inputs(description, image)
    expected = predict_pairs(model, params, build_inference_candidates(model, [image], "Test")).select_output(config)
    helpers.assert_same_triplets(description, inputs, jax.device_get(call(**inputs)), expected)


def check_video_model(trained, clip):
    call, description = export_for_test(build_video_serving_function(trained))
    video, expected = trained.model.resample_clip(clip), predict_clips(trained, [clip])
    outputs = jax.device_get(call(**helpers.build_video_inputs(description, video, padding_steps=3)))
    assert_same_segments(helpers.decode_video_outputs(trained, video, outputs), expected.segments)
    if expected.anticipated:
        assert_same_segments(
            helpers.decode_video_outputs(trained, video, outputs, "anticipation"), expected.anticipated
        )
    for kind, cells in video.annotations.items():
        is_active = outputs[f"{kind}_active"]
        assert is_active.sum() == (cells.entity >= 0).sum()
        assert not outputs[f"{kind}_recognition"][~is_active].any()


def test_image_function_matches_predict_with_context_roles_and_no_image_size(tmp_path):
    overrides = {"model.depth": 1, "model.context_layers": 1, "loss.rarity": 0.5}
    check_image_model(tmp_path, hoi_jax.load_config("acp_vcoco", scenes.TINY | overrides), uses_image_sizes=False)


def test_video_function_matches_predict_with_timeouts_and_another_frame_size():
    trained = create_random_model("boxes_video_causal", TIMEOUT_OVERRIDES | {"predict.noise": "random"}, features=True)
    clip = make_clip(7, 75, objects=3, observed=OBSERVED_FRAMES, missing=0.4, features=True)
    check_video_model(trained, clip._replace(info=clip.info._replace(width=1280.0, height=720.0)))


def test_video_function_matches_predict_on_standardized_pair_features_without_boxes(monkeypatch):
    clip = make_clip(7, 75, observed=OBSERVED_FRAMES, missing=0.4, features=True)
    features, rng = clip.features(), np.random.default_rng(0)
    for pair in ("human_0->object_1", "human_1->object_0", "object_0->object_1"):
        features[pair] = np.where(rng.random((75, 1)) < 0.6, np.nan, rng.normal(size=(75, 2))).astype(np.float32)
    for group in ("human->object", "object->object"):
        monkeypatch.setitem(WIDTHS, group, 2)
    clip = clip._replace(tracks=tuple(create_boxless_track(t.entity, t.kind, t.frames) for t in clip.tracks))
    clips = [clip._replace(name=name) for name in "abc"]
    trained = create_random_model("assign_koppula", TIMEOUT_OVERRIDES, features=True, clips=clips)
    stats = {group: FeatureMoments(*rng.uniform(0.5, 2, (2, width)).astype("f")) for group, width in WIDTHS.items()}
    assert len(trained.model.schema.pair_widths) == 2
    check_video_model(trained._replace(feature_stats=stats), clip)
