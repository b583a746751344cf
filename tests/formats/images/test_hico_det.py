"""Every HICO-DET format must produce the same boxes."""

import h5py
import numpy as np
import pytest
import scipy.io

from hoi_jax.errors import InputError
from hoi_jax.formats.images.read import read_detections, read_image_labels, read_interactions
from hoi_jax.formats.images.write import write_interactions
from hoi_jax.formats.registry import has_content
from hoi_jax.vocabularies import load_vocabulary
from tests.formats.images.helpers import (
    HUMAN,
    OBJECT,
    create_struct_array,
    create_triplet,
    list_rows,
    write_json,
    write_lines,
)

CLASSES = load_vocabulary("hico-det").classes
RIDE_HORSE = CLASSES.index(("ride", "horse")) + 1
TRAIN, TEST, NO_BOXES = "HICO_train2015_00000001", "HICO_test2015_00000001", "HICO_test2015_00000002"
ZERO_BASED_BOXES = [[10, 20, 109, 219], [50, 60, 299, 199]]
ONE_BASED_BOXES = [[11, 21, 110, 220], [51, 61, 300, 200]]


def create_ride_row(image, *score):
    return (f"{image}.jpg", "ride", "horse", HUMAN, OBJECT, *score)


def write_anno_bbox(path, connection=((2, 1),)):
    human, box = ({"x1": x1, "x2": x2, "y1": y1, "y2": y2} for x1, y1, x2, y2 in np.array(ONE_BASED_BOXES, np.uint16))
    visible = {"id": RIDE_HORSE, "bboxhuman": create_struct_array(box, human), "bboxobject": create_struct_array(box)}
    visible |= {"connection": np.array(connection, np.uint8), "invis": 0}
    invisible = dict.fromkeys(visible, np.zeros((0, 0))) | {"id": 1, "invis": 1}

    def create_image(name, *hois):
        return {
            "filename": f"{name}.jpg",
            "size": {"width": 640, "height": 480, "depth": 3},
            "hoi": create_struct_array(*hois),
        }

    test = create_struct_array(create_image(TEST, invisible, visible), create_image(NO_BOXES, invisible))
    scipy.io.savemat(path, {"bbox_train": create_struct_array(create_image(TRAIN, visible)), "bbox_test": test})
    return path


def write_anno_mat(path):
    actions = create_struct_array({"nname": "horse", "vname": "ride"}, {"nname": "dining_table", "vname": "clean"}).T
    images = np.array([[f"{TEST}.jpg"], [f"{NO_BOXES}.jpg"]], object)
    scipy.io.savemat(path, {"list_action": actions, "list_test": images, "anno_test": [[1, np.nan], [-1, 0]]})
    return path


def test_anno_bbox_reads_visible_pairs_of_split(tmp_path):
    path = write_anno_bbox(tmp_path / "anno_bbox.mat")
    write_anno_mat(tmp_path / "anno.mat")
    assert list_rows(read_interactions(path, split="train")) == [create_ride_row(TRAIN)]
    test = read_interactions(tmp_path, split="test")
    assert (list_rows(test), test.sizes.tolist()) == ([create_ride_row(TEST)], [[640, 480]] * 2)
    for split in (None, "val"):
        with pytest.raises(InputError, match="contains the splits train and test"):
            read_interactions(path, split=split)
    with pytest.raises(InputError, match="record 1: there is no human box 0"):
        read_interactions(write_anno_bbox(path, [(0, 1)]), split="test")


def test_only_label_value_one_is_positive(tmp_path):
    labels = read_image_labels(write_anno_mat(tmp_path / "anno.mat"))
    assert labels.classes == (("ride", "horse"), ("clean", "dining_table"))
    assert labels.positive.tolist() == [[True, False], [False, False]]


def create_ppdm_image(name, boxes, *pairs, category=19):
    annotations = [{"bbox": boxes[0], "category_id": 1}, {"bbox": boxes[1], "category_id": str(category)}]
    ride = {"subject_id": 0, "object_id": 1, "category_id": 77}
    return {"file_name": f"{name}.jpg", "annotations": annotations, "hoi_annotation": [ride | pair for pair in pairs]}


def test_ppdm_training_boxes_are_zero_based_and_test_boxes_one_based(tmp_path, caplog):
    train = create_ppdm_image(
        TRAIN, ZERO_BASED_BOXES, {"hoi_category_id": RIDE_HORSE}, {"object_id": 2}, {"object_id": -1}, category=1
    )
    path = write_json(
        tmp_path / "hico.json",
        [train, create_ppdm_image(TEST, ONE_BASED_BOXES, {}), create_ppdm_image(NO_BOXES, ONE_BASED_BOXES)],
    )
    assert list_rows(read_interactions(path)) == [create_ride_row(TRAIN), create_ride_row(TEST)]
    assert f"skipped 2 pairs that refer to no box, in {TRAIN}" in caplog.text


def test_ppdm_with_custom_image_names_requires_dialect(tmp_path):
    path = write_json(tmp_path / "custom.json", [create_ppdm_image("custom", ONE_BASED_BOXES, {})])
    with pytest.raises(InputError, match=r"record 1: .*`from_format=ppdm-hico`"):
        read_interactions(path)
    assert list_rows(read_interactions(path, format="ppdm-hico")) == [create_ride_row("custom")]


def test_ppdm_out_of_range_index_is_rejected_outside_training_file(tmp_path):
    with pytest.raises(InputError, match="not the 0-based index of one of the 2 boxes"):
        read_interactions(write_json(tmp_path / "a.json", [create_ppdm_image(TEST, ONE_BASED_BOXES, {"object_id": 2})]))


def create_ppdm_results(name, **pair_fields):
    image = create_ppdm_image(name, ZERO_BASED_BOXES, {"score": 0.25} | pair_fields)
    return {"file_name": f"{name}.jpg", "predictions": image["annotations"], "hoi_prediction": image["hoi_annotation"]}


def test_ppdm_prediction_boxes_are_zero_based(tmp_path):
    path = write_json(tmp_path / "a.json", [create_ppdm_results(TEST)])
    assert list_rows(read_interactions(path)) == [(*create_ride_row(TEST), 0.25)]
    write_json(path, [create_ppdm_results("custom")])
    assert list_rows(read_interactions(path, format="ppdm-hico")) == [(*create_ride_row("custom"), 0.25)]
    with pytest.raises(InputError, match="`from_format=ppdm-hico`"):
        read_interactions(path)


def test_ppdm_predictions_with_other_numbering_are_rejected(tmp_path):
    results = create_ppdm_results(TEST)
    results["predictions"][0]["category_id"] = 0
    for record, message in ((results, "person is 1"), (create_ppdm_results(TEST, object_id=-1), "0-based index")):
        with pytest.raises(InputError, match=message):
            read_interactions(write_json(tmp_path / "a.json", [record]))


def test_fredzzhang_ids_index_the_name_lists(tmp_path):
    pairs = {"boxes_h": ONE_BASED_BOXES[:1], "boxes_o": ONE_BASED_BOXES[1:], "object": [1], "verb": [0]}
    file = {"filenames": [f"{TEST}.jpg"], "size": [[640, 480]], "objects": ["cup", "horse"], "verbs": ["ride"]}
    assert list_rows(read_interactions(write_json(tmp_path / "a.json", file | {"annotation": [pairs]}))) == [
        create_ride_row(TEST)
    ]
    with pytest.raises(InputError, match="there is no verb -1"):
        read_interactions(write_json(tmp_path / "a.json", file | {"annotation": [pairs | {"verb": [-1]}]}))


def compute_class_ranges(count, *classes):
    ends = np.cumsum(np.bincount(classes, minlength=count))
    return np.column_stack([np.append(0, ends[:-1]), ends])


@pytest.fixture
def no_frills_directory(tmp_path):
    hoi = {
        "id": f"{RIDE_HORSE:03d}",
        "human_bboxes": ZERO_BASED_BOXES[:1],
        "object_bboxes": ZERO_BASED_BOXES,
        "connections": [[0, 1]],
    }
    hois = [hoi | {"invis": 0}, hoi | {"invis": 1}]
    images = [{"global_id": image, "image_size": [480, 640, 3], "hois": hois} for image in (TRAIN, TEST)]
    write_json(tmp_path / "anno_list.json", images)
    write_json(tmp_path / "hoi_list.json", [{"id": "001", "object": "airplane", "verb": "board"}])
    with h5py.File(tmp_path / "selected_coco_cls_dets.hdf5", "w") as file:
        for image in (TRAIN, TEST):
            file[f"{image}/boxes_scores_rpn_ids"] = [
                [0, 0, 9, 9, 1, 1],
                [*ZERO_BASED_BOXES[0], 0.9, 2],
                [*ZERO_BASED_BOXES[1], 0.8, 0],
            ]
            file[f"{image}/start_end_ids"] = compute_class_ranges(81, 0, 1, 18)
    with h5py.File(tmp_path / "faster_rcnn_fc7.hdf5", "w") as file:
        file[TEST] = [[0, 0], [1, 1], [2, 2]]
    with h5py.File(tmp_path / "human_candidates_pose_test.hdf5", "w") as file:
        file[f"{TEST}/2"] = np.full((18, 3), 30.0)
    return tmp_path


def test_no_frills_annotations_are_selected_by_split(no_frills_directory):
    test = read_interactions(no_frills_directory, split="test")
    assert (list_rows(test), test.sizes.tolist()) == ([create_ride_row(TEST)], [[640, 480]])
    assert list_rows(read_interactions(no_frills_directory, split="train")) == [create_ride_row(TRAIN)]
    with pytest.raises(InputError, match=r"split_ids\.json"):
        read_interactions(no_frills_directory, split="val")
    write_json(
        no_frills_directory / "split_ids.json", {"train": [], "val": [TRAIN], "train_val": [TRAIN], "test": [TEST]}
    )
    for split, image_count in {"train": 0, "val": 1, "trainval": 1}.items():
        assert len(read_interactions(no_frills_directory, split=split).images) == image_count


def test_no_frills_detections_include_sizes_features_and_poses(no_frills_directory):
    (actual,) = read_detections(no_frills_directory, split="test")
    assert (actual.image, actual.size.tolist(), actual.box.tolist()) == (f"{TEST}.jpg", [640, 480], [HUMAN, OBJECT])
    assert (actual.class_name.tolist(), actual.score.tolist()) == (["person", "horse"], [0.9, 0.8])
    assert actual.features().tolist() == [[2, 2], [0, 0]]
    assert actual.keypoints.mean(axis=(1, 2)).tolist() == [30, 0]
    with pytest.raises(InputError, match=f"{TRAIN}: no pose file has this image"):
        list(read_detections(no_frills_directory, split="val"))
    (no_frills_directory / "human_candidates_pose_test.hdf5").unlink()
    (actual,) = read_detections(no_frills_directory, split="val")
    with pytest.raises(InputError, match=f"fc7.hdf5, image {TRAIN}"):
        actual.features()


def test_no_frills_companions_can_be_passed_explicitly(no_frills_directory):
    paths = [no_frills_directory / "anno_list.json", no_frills_directory / "selected_coco_cls_dets.hdf5"]
    assert has_content(paths, "detections")
    (actual,) = read_detections(paths, split="test", features=no_frills_directory / "faster_rcnn_fc7.hdf5")
    assert (actual.features().shape, actual.keypoints) == ((2, 2), None)


def test_no_frills_results_get_classes_from_ranges(tmp_path):
    with h5py.File(tmp_path / "pred.hdf5", "w") as file:
        file[f"{TEST}/human_obj_boxes_scores"] = [[*ZERO_BASED_BOXES[0], *ZERO_BASED_BOXES[1], 0.5]]
        file[f"{TEST}/start_end_ids"] = compute_class_ranges(600, RIDE_HORSE - 1)
    assert list_rows(read_interactions(tmp_path / "pred.hdf5")) == [create_ride_row(TEST, 0.5)]


IMAGES = [f"{NO_BOXES}.jpg", f"{TEST}.jpg"]


def create_predictions(tmp_path, *triplets):
    return read_interactions(write_lines(tmp_path / "p.jsonl", {"image": NO_BOXES, "interactions": triplets}))


def test_caches_match_evaluator_layout(tmp_path):
    write_interactions(
        create_predictions(tmp_path, create_triplet(score=0.5)),
        tmp_path / "out",
        format="hico-det-results",
        images=IMAGES,
    )
    cells = scipy.io.loadmat(tmp_path / "out/detections_18.mat")["all_boxes"]
    verbs = [verb for verb, name in CLASSES if name == "horse"]
    assert cells.shape == (len(verbs), 2)
    assert cells[verbs.index("ride"), 1].tolist() == [[*ZERO_BASED_BOXES[0], *ZERO_BASED_BOXES[1], 0.5]]
    assert list_rows(read_interactions([tmp_path / "out", write_anno_mat(tmp_path / "anno.mat")])) == [
        create_ride_row(NO_BOXES, 0.5)
    ]
    for images, message in (((), "do not name their images"), (IMAGES[:1], "have 2 images, not the 1")):
        with pytest.raises(InputError, match=message):
            read_interactions(tmp_path / "out", images=images)
    (tmp_path / "out/detections_07.mat").unlink()
    with pytest.raises(InputError, match=r"incomplete without detections_07\.mat"):
        read_interactions(tmp_path / "out", images=IMAGES)
    (tmp_path / "out/detections_18.mat").rename(tmp_path / "out/detections_07.mat")
    with pytest.raises(InputError, match="in COCO's order it is train's"):
        read_interactions(tmp_path / "out", images=IMAGES)


def test_single_cache_file_round_trips(tmp_path):
    written = create_predictions(
        tmp_path, create_triplet(score=0.5), create_triplet(score=0.2, verb="feed"), create_triplet(score=0.7)
    )
    write_interactions(written, tmp_path / "detections.mat", images=IMAGES)
    actual = read_interactions(tmp_path / "detections.mat", images=IMAGES)
    assert sorted(row[1:] for row in list_rows(actual)) == sorted(row[1:] for row in list_rows(written))


@pytest.mark.parametrize(
    ("row", "images", "message"),
    [
        (create_triplet(), IMAGES, "have no scores"),
        (create_triplet(score=1), (), "all 9,658 test images must be listed"),
        (create_triplet(score=1), IMAGES[1:], f"does not include {NO_BOXES}"),
        (create_triplet(score=1, verb="peel"), IMAGES, "no class peel horse"),
        (create_triplet(score=1, object=None), IMAGES, "needs an object box"),
    ],
)
def test_cache_writer_rejects_unsupported_predictions(tmp_path, row, images, message):
    with pytest.raises(InputError, match=message):
        write_interactions(create_predictions(tmp_path, row), tmp_path / "detections.mat", images=images)
    assert not (tmp_path / "detections.mat").exists()


def test_real_files_are_consistent(real_data):
    full_split = read_interactions(real_data / "hico-det/instances_test2015.json")
    subset = read_interactions(real_data / "hico-det/test_hico_subset.json")
    assert (len(full_split.images), len(full_split.verb), len(subset.images)) == (9_658, 33_405, 100)
    assert sorted(list_rows(subset)) == sorted(row for row in list_rows(full_split) if row[0] in subset.images)
    labels = read_image_labels(real_data / "hico-det/anno.mat")
    assert (labels.images, labels.classes) == (full_split.images, CLASSES)
    index = {pair: number for number, pair in enumerate(CLASSES)}
    assert labels.positive[
        full_split.image, [index[pair] for pair in zip(full_split.verb, full_split.object_class, strict=True)]
    ].all()
