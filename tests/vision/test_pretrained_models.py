"""Tests of the pretrained models, with their real weights."""

import json
import shutil
from itertools import islice

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

import hoi_jax
from hoi_jax import InputError
from hoi_jax.boxes import box_iou
from hoi_jax.data.extractor_config import DEFAULT_DETECTOR, BackboneConfig, DetectorConfig, Recipe
from hoi_jax.formats.videos.read import read_videos
from hoi_jax.vision import pretrained
from hoi_jax.vision.backbone import Backbone, pool_box_features
from hoi_jax.vision.detector import Detector
from hoi_jax.vision.extractor import Extractor
from hoi_jax.vision.frames import Video
from hoi_jax.vision.pictures import Picture, read_photo
from hoi_jax.vision.pretrained import PINNED_REVISIONS, ModelSnapshot, pin_detector
from tests.vision.helpers import (
    PERSON_BOX,
    SCENE_SIZE,
    draw_scene,
    write_video,
)


@pytest.fixture(scope="module")
def bench_photo(real_data):
    return read_photo(real_data / "media/HICO_test2015_00000001.jpg")


@pytest.fixture(scope="module")
def annotated_boxes(real_data):
    """HICO-DET's boxes of the people on that bench, and of the bench."""
    image = json.loads((real_data / "hico-det/instances_test2015.json").read_text())["annotation"][0]
    return {"person": np.array(image["boxes_h"], float), "bench": np.array(image["boxes_o"], float)}


def assert_detects_boxes(result, annotated_boxes):
    for name, boxes in annotated_boxes.items():
        assert box_iou(boxes[:, None], result.box[result.class_name == name]).max(axis=1).min() > 0.5


def test_detr_detects_annotated_boxes_independently_of_its_batch(bench_photo, annotated_boxes):
    detector, other = Detector(classes=["Bench"]), Picture("", draw_scene().resize(bench_photo.size), bench_photo.size)
    (unbatched,) = detector([bench_photo], 0.5, size=480)
    assert_detects_boxes(unbatched, annotated_boxes)
    batched = detector([Picture("", draw_scene(), SCENE_SIZE), other, bench_photo], 0.5, size=480)[2]
    np.testing.assert_allclose(batched.box, unbatched.box, atol=0.11)


def test_owl_vit_detects_prompted_classes(bench_photo, annotated_boxes):
    result = Detector("google/owlvit-base-patch32", ["bench", "street lamp"])([bench_photo, bench_photo], 0.05)[1]
    assert_detects_boxes(result, annotated_boxes)
    assert "street_lamp" in result.class_name


def test_unknown_class_creates_no_output_directory(tmp_path):
    draw_scene().save(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"no class botle\. Did you mean bottle"):
        hoi_jax.extract(tmp_path / "a.png", tmp_path / "out", classes=["botle"], backbone=None)
    assert not (tmp_path / "out").exists()


def test_bottles_are_tracked(real_data, tmp_path):
    frames = islice(Video(real_data / "media/bottle-detection.mp4").iterate_frames(), 12)
    clip = write_video(tmp_path / "clip.mp4", [frame.picture().image for frame in frames])
    hoi_jax.extract(clip, tmp_path / "out", classes=["bottle"])
    result = read_videos(tmp_path / "out")
    assert [(track.class_name, len(track.frames)) for track in result.tracks["clip"]] == [("bottle", 12)] * 3
    assert result.features["clip"]()["object_3"].shape == (12, 384)


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_features_depend_on_box_content_and_not_position(name):
    boxes, mirrored = np.array([PERSON_BOX, (100, 40, 130, 70)], float), Image.Transpose.FLIP_LEFT_RIGHT
    pictures = [Picture("", image, SCENE_SIZE) for image in (draw_scene(), draw_scene().transpose(mirrored))]
    mirrored_boxes = np.abs(boxes - [SCENE_SIZE[0], 0, SCENE_SIZE[0], 0])[:, [2, 1, 0, 3]]
    features, mirrored_features = (
        rows.astype(float) for rows in Backbone(BackboneConfig(name))(pictures, [boxes, mirrored_boxes])
    )
    assert np.linalg.norm(features[:, None] - mirrored_features, axis=2).argmin(axis=1).tolist() == [0, 1]


def test_pooling_weights_cells_by_area():
    feature_map = np.arange(6.0).reshape(1, 2, 3)
    boxes = np.array([[0, 0, 3, 2], [0.5, 1, 2, 2], [2.5, 0.5, 2.5, 0.5], [5, 5, 9, 9]])
    assert pool_box_features(feature_map, boxes)[:, 0] == pytest.approx([2.5, (3 * 0.5 + 4) / 1.5, 2, 5])


@pytest.fixture
def model_directory(backbones, tmp_path):
    return shutil.copytree(backbones[0], tmp_path / "model")


def update_config(model_directory, **values):
    (model_directory / "config.json").write_text(
        json.dumps(json.loads((model_directory / "config.json").read_text()) | values)
    )


def test_only_complete_safetensors_weights_are_loaded(model_directory):
    weights = model_directory / "model.safetensors"
    save_file(
        {key: value for key, value in load_file(weights).items() if "layernorm" not in key},
        model_directory / "incomplete",
    )
    (model_directory / "incomplete").replace(weights)
    with pytest.raises(InputError, match="would be random: layernorm"):
        Backbone(BackboneConfig(str(model_directory)))
    weights.rename(model_directory / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"no \.safetensors"):
        Backbone(BackboneConfig(str(model_directory)))


def test_model_config_cannot_select_code_to_execute(model_directory):
    update_config(model_directory, attn_implementation="eager", _attn_implementation="eager")
    assert Backbone(BackboneConfig(str(model_directory)))._model.config._attn_implementation == "sdpa"
    (model_directory / "custom.py").write_text(f"open({str(model_directory / 'ran')!r}, 'w')")
    update_config(model_directory, model_type="custom", auto_map={"AutoConfig": "custom.Config"})
    with pytest.raises(InputError, match="Cannot load"):
        Backbone(BackboneConfig(str(model_directory)))
    assert not (model_directory / "ran").exists()


@pytest.fixture
def detr_factory(tmp_path):
    """A function that creates a local DETR whose labels are renamed by a mapping."""

    def create_detr(new_names):
        source = ModelSnapshot(DEFAULT_DETECTOR).directory
        for name in ("model.safetensors", "preprocessor_config.json"):
            (tmp_path / name).symlink_to(source / name)
        shutil.copy(source / "config.json", tmp_path)
        labels = json.loads((source / "config.json").read_text())["id2label"]
        update_config(
            tmp_path, id2label={key: new_names.get(name, name) for key, name in labels.items()}, label2id=None
        )
        return str(tmp_path)

    return create_detr


def test_detect_keeps_classes_with_pascal_voc_names(detr_factory, real_data):
    directory = detr_factory({"motorcycle": "motorbike", "couch": "sofa", "airplane": "aeroplane", "tv": "tvmonitor"})
    for classes in ([], ["motorbike"]):
        detector = hoi_jax.load_detector(detector=directory, classes=classes, regions=0, size=320)
        triplets = detector(read_photo(real_data / "media/000000296649.jpg"))
        assert ("ride", "motorcycle") in zip(triplets.verb, triplets.object_class, strict=True)


def test_detector_without_person_class_is_rejected(detr_factory):
    directory = detr_factory({"person": "worker"})
    with pytest.raises(InputError, match="no class named person"):
        Detector(directory)
    assert Detector(directory, ["cup"]).classes == {"cup"}


def test_recorded_revision_takes_precedence_over_pinned_revision(monkeypatch):
    recorded = Backbone(BackboneConfig()).config
    assert recorded.backbone_revision == PINNED_REVISIONS[recorded.backbone]
    assert Backbone(BackboneConfig(f"{recorded.backbone}@{recorded.backbone_revision}")).config == recorded
    detection = pin_detector(DetectorConfig().apply_options(f"{DEFAULT_DETECTOR}@main", ()))
    assert detection.detector == DEFAULT_DETECTOR and len(detection.detector_revision) == 40
    requested_revisions, download = [], pretrained.snapshot_download

    def record_revision(name, *, revision, **options):
        requested_revisions.append(revision)
        return download(name, revision=revision, **options)

    monkeypatch.setattr(pretrained, "snapshot_download", record_revision)
    monkeypatch.setattr(pretrained, "PINNED_REVISIONS", dict.fromkeys(PINNED_REVISIONS, "main"))
    assert "cup" in Extractor(Recipe(detection, recorded)).detector.classes
    assert requested_revisions == [recorded.backbone_revision, detection.detector_revision]
