"""The V-COCO formats and COCO results."""

import os
import pickle
import sys
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

from hoi_jax.errors import InputError
from hoi_jax.formats.images.read import read_detections, read_interactions
from hoi_jax.formats.images.write import write_interactions
from hoi_jax.formats.registry import has_content
from hoi_jax.metrics.images import score_interactions
from hoi_jax.vocabularies import load_vocabulary
from tests.formats.images.helpers import (
    HUMAN,
    OBJECT,
    assert_interactions_equal,
    create_triplet,
    list_rows,
    write_json,
    write_lines,
)

IMAGE = "COCO_val2014_000000000165.jpg"
IDLE, UNLABELED = [200, 10, 250, 90], [600, 400, 640, 480]
EXPECTED_ROWS = [
    (IMAGE, "cut", "", HUMAN, None),
    (IMAGE, "cut_instr", "", HUMAN, None),
    (IMAGE, "cut_obj", "hot_dog", HUMAN, OBJECT),
    (IMAGE, "smile", "", HUMAN, None),
]


def write_instances(path):
    boxes = [[10, 20, 100, 200], [50, 60, 250, 140], [200, 10, 50, 80], [600, 400, 99, 99], [5, 5, 1, 30]]
    annotations = [
        {"id": number, "image_id": 165, "category_id": 58 if number == 2 else 1, "bbox": box, "area": 9}
        for number, box in enumerate(boxes, start=1)
    ]
    images = [{"id": id_, "file_name": name, "width": 640, "height": 480} for id_, name in ((165, IMAGE), (9, "other"))]
    categories = [{"id": 1, "name": "person"}, {"id": 58, "name": "hot dog"}]
    return write_json(path, {"images": images, "annotations": annotations, "categories": categories})


def write_labels(path, role_object_id=(1, 3, 0, 0, 2, 0)):
    people = {"image_id": [165, 165], "ann_id": [1, 3], "label": [1, 0]}
    cut = {"action_name": "cut", "role_name": ["agent", "instr", "obj"], "role_object_id": role_object_id}
    smile = {"action_name": "smile", "role_name": ["agent"], "role_object_id": [1, 3]}
    return write_json(path, [people | cut, people | smile])


def test_official_labels_get_boxes_from_coco_instances(tmp_path):
    write_instances(tmp_path / "instances_vcoco_all_2014.json")
    write_labels(tmp_path / "vcoco_val.json")
    write_labels(tmp_path / "vcoco_test.json", [1, 3, 0, 0, 77, 0])
    truth = read_interactions(tmp_path, split="val")
    assert (truth.images, list_rows(truth)) == ((IMAGE,), EXPECTED_ROWS)
    assert (truth.idle_box.tolist(), truth.ignore_box.tolist()) == ([IDLE], [UNLABELED])
    assert not len(truth.ignore_first) and not has_content(tmp_path, "detections")
    with pytest.raises(InputError, match="COCO instances: there is no annotation 77"):
        read_interactions(tmp_path, split="test")
    with pytest.raises(InputError, match="Also pass COCO's instances"):
        read_interactions(tmp_path / "vcoco_val.json")


def test_ignore_first_is_set_if_first_person_is_unlabeled(tmp_path):
    smile = {"action_name": "smile", "role_name": ["agent"], "image_id": [165], "ann_id": [3], "label": [1]}
    paths = [write_json(tmp_path / "a.json", [smile | {"role_object_id": [3]}]), write_instances(tmp_path / "b.json")]
    assert read_interactions(paths).ignore_first.tolist() == [0]


def test_role_ids_in_person_major_order_are_rejected(tmp_path):
    paths = [write_labels(tmp_path / "a.json", [3, 0, 0, 1, 0, 2]), write_instances(tmp_path / "b.json")]
    with pytest.raises(InputError, match="must start with all the agents"):
        read_interactions(paths)


def test_qpic_labels_equal_official_labels(tmp_path):
    boxes = [{"bbox": box, "category_id": id_} for box, id_ in ((HUMAN, 1), (OBJECT, 58), (UNLABELED, 1))]
    pairs = [{"subject_id": 0, "object_id": box, "category_id": verb} for box, verb in ((-1, 16), (1, 17), (-1, 23))]
    image = {"file_name": IMAGE, "annotations": boxes, "hoi_annotation": pairs}
    truth = read_interactions(write_json(tmp_path / "test_vcoco.json", [image]))
    assert (list_rows(truth), truth.ignore_box.tolist()) == (EXPECTED_ROWS, [UNLABELED])


def test_fredzzhang_labels_warn_that_scores_are_unofficial(tmp_path, caplog):
    pairs = {"boxes_h": [HUMAN], "boxes_o": [OBJECT], "actions": [0], "objects": [1], "file_name": IMAGE}
    file = {"annotations": [pairs], "classes": ["cut obj"], "objects": ["background", "hot dog"], "images": [165]}
    assert list_rows(read_interactions(write_json(tmp_path / "a.json", file))) == [EXPECTED_ROWS[0], EXPECTED_ROWS[2]]
    assert "not V-COCO's official" in caplog.text


def test_coco_results_are_grouped_by_image(tmp_path):
    person = {"image_id": 165, "category_id": 1, "bbox": [10, 20, 100, 200], "score": 0.9, "keypoints": [30, 40, 1]}
    food = {"image_id": 165, "category_id": 58, "bbox": [50, 60, 250, 140], "score": 0.5}
    path = write_json(tmp_path / "results.json", [person, food | {"image_id": 9}, food])
    actual, other = read_detections(path)
    assert (actual.image, other.image, actual.box.tolist()) == ("165", "9", [HUMAN, OBJECT])
    assert (actual.class_name.tolist(), actual.keypoints.tolist()) == (
        ["person", "hot_dog"],
        [[[30, 40, 1]], [[0, 0, 0]]],
    )
    actual, _ = read_detections([path, write_instances(tmp_path / "instances.json")])
    assert (actual.image, actual.size.tolist(), actual.score.tolist()) == (IMAGE, [640, 480], [0.9, 0.5])
    assert [len(actual.box) for actual in read_detections(tmp_path / "instances.json")] == [5, 0]
    with pytest.raises(InputError, match="unknown category_id 0"):
        list(read_detections(write_json(path, [food, person | {"category_id": 0}])))


def test_results_pickle_has_official_layout_and_round_trips(tmp_path):
    scored = [
        create_triplet(verb="hold", object=None, object_class=None, score=0.9),
        create_triplet(verb="hold_obj", object_class=None, score=0.8),
        create_triplet(verb="hold_obj", object=None, object_class=None, score=0.1),
    ]
    written = read_interactions(write_lines(tmp_path / "a.jsonl", {"image": IMAGE, "interactions": scored}))
    write_interactions(written, tmp_path / "results.pkl")
    first, second = pickle.loads((tmp_path / "results.pkl").read_bytes())
    assert (first["image_id"], first["person_box"], first["hold_agent"]) == (165, [10, 20, 109, 219], 0.9)
    assert (first["hold_obj"], second["hold_obj"]) == ([50, 60, 299, 199, 0.8], [0, 0, 0, 0, 0.1])
    assert len(second) == 2 + 26 + 25 and np.isnan([second["hold_agent"], second["cut_instr"][4]]).all()
    assert list_rows(read_interactions(tmp_path / "results.pkl")) == [("165", *row[1:]) for row in list_rows(written)]


@pytest.mark.parametrize(
    ("image", "verb", "message"), [("a.jpg", "hold", "unique COCO id"), ("1", "peel", "no verb peel")]
)
def test_pickle_writer_rejects_unsupported_predictions(tmp_path, image, verb, message):
    path = write_lines(tmp_path / "a.jsonl", {"image": image, "interactions": [create_triplet(verb=verb, score=1)]})
    with pytest.raises(InputError, match=message):
        write_interactions(read_interactions(path), tmp_path / "results.pkl")


def test_pickled_dict_subclass_with_arrays_is_read(tmp_path, monkeypatch):
    template = type("CacheTemplate", (defaultdict,), {"__module__": "utils"})
    person = template(None, image_id=np.int64(165), person_box=np.float32([10, 20, 109, 219]))
    person["cut_obj"] = np.array([np.nan] * 4 + [0.5])
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "utils", SimpleNamespace(CacheTemplate=template))
        (tmp_path / "cache.pkl").write_bytes(pickle.dumps([person], 2))
    assert list_rows(read_interactions(tmp_path / "cache.pkl")) == [("165", "cut_obj", "", HUMAN, None, 0.5)]


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("is_template", [True, False])
def test_cache_template_predicts_absent_verbs_with_zero_score(tmp_path, monkeypatch, is_template, protocol):
    template = type("CacheTemplate", (defaultdict,), {"__module__": "fork_utils"})
    monkeypatch.setitem(sys.modules, "fork_utils", SimpleNamespace(CacheTemplate=template))
    records = [{"image_id": 7, "person_box": HUMAN, "look_agent": 0.5}] * 2
    records += [{"image_id": 7, "person_box": IDLE, "smile_agent": 0.1}]
    records = [template(None, record) for record in records] if is_template else records
    (tmp_path / "cache.pkl").write_bytes(pickle.dumps(records, protocol))
    labels = [create_triplet(verb=verb, object=None, object_class=None) for verb in ("smile", "kick", "kick_obj")]
    labels.append(labels[1] | {"human": IDLE})
    truth = read_interactions(write_lines(tmp_path / "truth.jsonl", {"image": 7, "interactions": labels}))
    ap = score_interactions(truth, read_interactions(tmp_path / "cache.pkl"))["per_class"]
    actual = [ap["agent"]["smile"], ap["agent"]["kick"], *(ap[f"role_scenario_{n}"]["kick_obj"] for n in (1, 2))]
    # smile: false positive, true positive, duplicate. kick: true positive, duplicate, true positive.
    assert actual == pytest.approx([50, 100 * (1 + 2 / 3) / 2, 0, 100] if is_template else [0] * 4)


@pytest.mark.parametrize(
    ("content", "message"),
    [([os.getcwd], "getcwd"), ({}, "a list of dicts"), ([{"image_id": 1}], "record 1: .*person_box")],
)
def test_invalid_pickles_are_rejected(tmp_path, content, message):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content))
    with pytest.raises(InputError, match=message):
        read_interactions(tmp_path / "a.pkl")


def test_real_labels_round_trip_and_match_third_party_file(real_data, tmp_path):
    truth = read_interactions(real_data / "v-coco", split="val")
    assert len(truth.images) == 2_831 and len(truth.ignore_box) and len(truth.idle_box)
    assert set(zip(truth.verb, truth.object_class, strict=True)) <= set(load_vocabulary("v-coco").classes)
    write_interactions(truth, tmp_path / "val.jsonl")
    assert_interactions_equal(read_interactions(tmp_path / "val.jsonl"), truth)

    def collect_pairs(interactions):
        return {(*row[:3], *np.round(row[3] + row[4], 3)) for row in list_rows(interactions) if row[4]}

    actual, reference = (
        collect_pairs(truth),
        collect_pairs(read_interactions(real_data / "v-coco/instances_vcoco_val_size.json")),
    )
    # The rest were clipped to the image, or are `point`, which the other file omits.
    assert len(actual & reference) > 0.98 * len(actual)


def test_real_instances_are_read_as_detections(real_data):
    actual = list(read_detections(real_data / "v-coco/val_instances.json"))
    assert (len(actual), sum(len(image.box) for image in actual)) == (2_831, 8_264)
    assert (actual[0].class_name[1], actual[0].box[1].round(2).tolist()) == ("scissors", [68.81, 126.15, 368.2, 412.26])
