"""Image sizes, box scales and box counts in `prepare`, `predict` and `score`."""

import numpy as np
import pytest

import hoi_jax
from hoi_jax.data.images.dataset import PreparedImages
from hoi_jax.errors import InputError
from tests.formats.images.helpers import write_lines
from tests.tasks.images.scenes import generate_scenes, prepare_dataset, train_tiny_model


def remove_sizes(records):
    return [{key: value for key, value in record.items() if key not in ("width", "height")} for record in records]


def scale_boxes(records, factor):
    def scale_row(row):
        return row | {key: [factor * edge for edge in row[key]] for key in ("box", "human", "object") if row.get(key)}

    key = "detections" if "detections" in records[0] else "interactions"
    return [record | {key: list(map(scale_row, record[key]))} for record in records]


def update_rows(records, key, **changes):
    return [record | {key: [row | changes for row in record[key]]} for record in records]


LABELS, DETECTIONS = generate_scenes("train", 6)


@pytest.mark.parametrize(
    ("labels", "detections", "message"),
    [
        (LABELS, [record | {"width": 999} for record in DETECTIONS], "size differs from the labels'.*: 999 x"),
        (LABELS, scale_boxes(remove_sizes(DETECTIONS), 9), "`train_detections`: .* center beyond"),
        (scale_boxes(LABELS, 9), None, "`train`: .* center beyond"),
        (scale_boxes(remove_sizes(LABELS), 9), DETECTIONS, "labels, at the sizes of `train_detections`"),
        (LABELS[:5] + remove_sizes(LABELS[5:]), None, "no width and height for train_5.jpg"),
        (LABELS, update_rows(DETECTIONS, "detections", **{"class": "human"}), "no box of the class person"),
        (LABELS, update_rows(DETECTIONS[:1], "detections", **{"class": "horse."}) + DETECTIONS[1:], "also spelled"),
        (update_rows(LABELS, "interactions", object_class=None), None, "has no object_class"),
        ([update_rows(LABELS, "interactions", score=index)[index] for index in (0, 1)], None, "has scores"),
    ],
)
def test_prepare_rejects_inconsistent_input(tmp_path, labels, detections, message):
    with pytest.raises(InputError, match=message):
        prepare_dataset(tmp_path, {"train": (labels, detections)})


def test_detections_without_size_inherit_label_size(tmp_path):
    split = PreparedImages(prepare_dataset(tmp_path, {"train": (LABELS, remove_sizes(DETECTIONS))})).read_split("train")
    assert split.detections[0].size.tolist() == [LABELS[0]["width"], LABELS[0]["height"]]


@pytest.mark.parametrize(
    ("table", "expected_rare"),
    [("verb,object\nride,horse\npet,zebra\n", {("pet", "zebra")}), ("verb,object,rare\nride,horse,0\n", set())],
)
def test_rare_classes_are_computed_unless_vocabulary_lists_them(tmp_path, table, expected_rare):
    (tmp_path / "classes.csv").write_text(table)
    labels = generate_scenes("train", 10, [("horse", (9, 9), ["ride"])])[0]
    data_directory = prepare_dataset(tmp_path, {"train": (labels, None)}, vocabulary=tmp_path / "classes.csv")
    assert PreparedImages(data_directory).vocabulary.rare == expected_rare


@pytest.mark.parametrize(
    ("detections", "message"),
    [
        (remove_sizes(DETECTIONS), "train_0.jpg has no width and height"),
        ([DETECTIONS[0] | {"height": None}], "train_0.jpg has no width and height"),
        (scale_boxes(DETECTIONS, 9), "center beyond"),
    ],
)
def test_predict_rejects_missing_size_and_boxes_outside_image(tmp_path, untrained_run, detections, message):
    with pytest.raises(InputError, match=message):
        hoi_jax.predict(untrained_run, write_lines(tmp_path / "boxes.jsonl", *detections))


def test_model_trained_without_sizes_ignores_them(tmp_path):
    data_directory = prepare_dataset(tmp_path, {"train": (remove_sizes(LABELS), remove_sizes(DETECTIONS))})
    workdir = train_tiny_model(data_directory, tmp_path / "run", "acp_modified_baseline")
    with_sizes, without_sizes = (
        hoi_jax.predict(workdir, write_lines(tmp_path / "boxes.jsonl", *detections)).score
        for detections in (DETECTIONS, remove_sizes(DETECTIONS))
    )
    assert np.isfinite(with_sizes).all() and with_sizes.tolist() == without_sizes.tolist()


def test_predict_keeps_all_boxes_tied_for_the_highest_score(tmp_path, untrained_run):
    boxes = [
        {"box": [x, 5, x + 9, 30], "class": "horse" if x else "person", "score": score}
        for x, score in enumerate([0.3, 0.4, *[0.5] * 120])
    ]
    path = write_lines(tmp_path / "boxes.jsonl", DETECTIONS[0] | {"detections": boxes})
    predictions = hoi_jax.predict(untrained_run, path)
    assert len(np.unique(predictions.object[predictions.object_class == "horse"], axis=0)) == 120


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([LABELS[0] | {"height": 999}], "size differs"),
        (scale_boxes(remove_sizes(LABELS), 9), "center beyond"),
        (LABELS[:5] + update_rows(LABELS[5:], "interactions", object_class=None), "no object_class, in train_5"),
    ],
)
def test_score_rejects_inconsistent_predictions(tmp_path, predictions, message):
    path = write_lines(tmp_path / "predictions.jsonl", *update_rows(predictions, "interactions", score=1))
    with pytest.raises(InputError, match=message):
        hoi_jax.score(write_lines(tmp_path / "truth.jsonl", *LABELS), path)
