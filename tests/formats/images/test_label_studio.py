import json
import logging
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hoi_jax
from hoi_jax.errors import InputError
from hoi_jax.formats.images.label_studio_tasks import build_task, format_labeling_config
from hoi_jax.formats.images.read import read_interactions
from hoi_jax.records import ImageDetections, Interactions
from tests.formats.images.helpers import list_rows, write_json

PERSON_BOX, CUP_BOX = [20, 20, 100, 80], [100, 50, 120, 60]


def create_result(region_id, result_type, names, from_name="box", **value):
    """Returns a result on an image of 200 x 100 pixels."""
    return {
        "id": region_id,
        "type": result_type,
        "from_name": from_name,
        "to_name": "image",
        "origin": "manual",
        "original_width": 200,
        "original_height": 100,
        "image_rotation": 0,
        "value": {"x": 10, "y": 20, "width": 40, "height": 60, "rotation": 0, result_type: names} | value,
    }


def create_relation(from_id="p", to_id="c", labels=("hold",), direction="right"):
    return {"type": "relation", "from_id": from_id, "to_id": to_id, "direction": direction, "labels": list(labels)}


PERSON = create_result("p", "rectanglelabels", ["Person"])
CUP = create_result("c", "rectanglelabels", ["cup"], x=50, y=50, width=10, height=10)


def create_annotation(*results, annotation_id=1, day=1, **fields):
    return {
        "id": annotation_id,
        "completed_by": annotation_id,
        "result": list(results),
        "was_cancelled": False,
        "ground_truth": False,
        "updated_at": f"2026-01-{day:02}T10:00:00.000000Z",
        "lead_time": 4.2,
        "prediction": {},
        "parent_prediction": None,
    } | fields


def create_holding_annotation(verb="hold", **fields):
    return create_annotation(PERSON, CUP, create_relation(labels=[verb]), **fields)


def create_task(*annotations, image="/data/upload/1/0a1b2c3d-a.jpg", **fields):
    return {
        "id": 7,
        "annotations": list(annotations),
        "drafts": [],
        "predictions": [],
        "data": {"image": image},
    } | fields


@pytest.fixture
def read_tasks(tmp_path):
    return lambda *tasks: read_interactions(write_json(tmp_path / "export.json", tasks))


@pytest.fixture
def read_results(read_tasks):
    return lambda *results: read_tasks(create_task(create_annotation(*results)))


@pytest.mark.parametrize("direction", ["right", "left", "bi"])
@pytest.mark.parametrize("ids", ["pc", "cp"])
def test_relation_with_an_object_is_read_in_any_direction(read_results, ids, direction):
    truth = read_results(create_relation(*ids, ["Hold", "drink with"], direction), CUP, PERSON)
    assert list_rows(truth) == [("a.jpg", verb, "cup", PERSON_BOX, CUP_BOX) for verb in ("hold", "drink_with")]
    assert truth.sizes.tolist() == [[200, 100]] and truth.score is None


@pytest.mark.parametrize(
    ("direction", "expected"), [("right", [PERSON_BOX]), ("left", [CUP_BOX]), ("bi", [PERSON_BOX, CUP_BOX])]
)
def test_arrow_selects_the_agent_of_two_people(read_results, direction, expected):
    other = CUP | {"value": CUP["value"] | {"rectanglelabels": ["human"]}}
    assert read_results(PERSON, other, create_relation(direction=direction)).human.tolist() == expected


def test_verbs_without_an_object(read_results, caplog):
    bystander = create_result("b", "rectanglelabels", ["person"], x=60)
    verbs, attribute = (
        create_result("p", "choices", ["wave"], "verbs"),
        create_result("p", "choices", ["tall"], "build"),
    )
    truth = read_results(PERSON, verbs, attribute, bystander, CUP)
    assert list_rows(truth) == [("a.jpg", "wave", "", PERSON_BOX, None)]
    assert "ignored, as their name is not verbs (1): build" in caplog.text


def test_repeated_relation_counts_once(read_results):
    assert len(read_results(PERSON, CUP, create_relation(), create_relation("c", "p")).verb) == 1


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([CUP | {"value": CUP["value"] | {"rotation": 90}}], [90, 50, 100, 70]),
        ([CUP | {"value": CUP["value"] | {"x": 95, "y": -5}}], [190, 0, 200, 5]),
        ([create_result("c", "polygonlabels", ["cup"], points=[[50, 50], [60, 55], [55, 60]])], CUP_BOX),
        ([create_result("c", "rectangle", []), create_result("c", "labels", ["cup"])], PERSON_BOX),
    ],
    ids=["rotated", "clipped", "polygon", "separate labels"],
)
def test_shapes_become_enclosing_boxes(read_results, results, expected):
    assert read_results(PERSON, *results, create_relation()).object.tolist() == [expected]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"image": "/data/upload/12/0a1b2c3d-deadbeef-caf%C3%A9.jpg"}, "deadbeef-café.jpg"),
        ({"image": "/data/local-files/?d=day%202/a%2B%26.jpg"}, "day 2/a+&.jpg"),
        ({"image": "s3://bucket/day/50%25 #1.jpg"}, "day/50%25 #1.jpg"),
        ({"photo": "https://example.com/day/deadbeef-a.jpg?signature=1", "note": "x"}, "day/deadbeef-a.jpg"),
        ({"image": "/data/local-files/?d=previews/0.jpg", "photo_name": "a b.heic"}, "a b.heic"),
    ],
)
def test_image_name_is_that_of_the_original_photo(read_tasks, data, expected):
    assert read_tasks(create_task(create_annotation(), data=data)).images == (expected,)


def test_only_submitted_annotations_are_labels(read_tasks, caplog):
    caplog.set_level(logging.INFO)
    prediction = {"result": [PERSON, CUP, create_relation()]}
    truth = read_tasks(
        create_task(image="unopened.jpg", predictions=[prediction], drafts=[prediction]),
        create_task(create_holding_annotation(was_cancelled=True), image="skipped.jpg"),
        create_task(create_holding_annotation(parent_prediction=3, lead_time=None), image="copied.jpg"),
        create_task(create_holding_annotation(parent_prediction=4), image="accepted.jpg"),
        create_task(create_annotation(), image="empty.jpg"),
    )
    assert truth.images == ("accepted.jpg", "empty.jpg") and truth.image.tolist() == [0]
    assert "not read (1): copied.jpg" in caplog.text and "3 of 5 images" in caplog.text


@pytest.mark.parametrize(
    ("fields", "expected", "has_warning"),
    [({}, "wash", True), ({"ground_truth": True}, "hold", False), ({"day": 3}, "hold", True)],
)
def test_one_of_several_annotations_is_read(read_tasks, caplog, fields, expected, has_warning):
    annotations = create_holding_annotation(**fields), create_holding_annotation("wash", annotation_id=2, day=2)
    assert read_tasks(create_task(*annotations)).verb.tolist() == [expected]
    assert ("differing annotations" in caplog.text) == has_warning


def test_later_export_replaces_an_annotation(tmp_path, caplog):
    old = write_json(tmp_path / "old.json", [create_task(create_holding_annotation(ground_truth=True))])
    new = write_json(tmp_path / "new.json", [create_task(create_holding_annotation("wash", day=2))])
    assert read_interactions([new, old]).verb.tolist() == ["wash"] and not caplog.text


def test_two_uploads_with_one_name_are_rejected(read_tasks):
    with pytest.raises(InputError, match=r"a\.jpg is already listed"):
        read_tasks(create_task(create_annotation()), create_task(create_annotation(), image="/upload/1/ffffffff-a.jpg"))


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([PERSON, CUP, create_relation(labels=())], "between person and cup has no verb"),
        ([CUP, CUP | {"id": "d"}, create_relation("c", "d")], "has no box with the label person"),
        ([PERSON, create_relation("p", "p")], "joins a person to itself"),
        ([PERSON, create_relation()], "no rectangle or polygon c"),
        ([PERSON, create_result("c", "rectangle", []), create_relation()], "has no label"),
        ([create_result("c", "rectanglelabels", ["cup", "mug"])], "has the labels cup, mug"),
        ([CUP, create_result("c", "choices", ["wave"], "verbs")], "wave is not on a box of a person"),
        ([PERSON | {"original_width": None}], "no original_width"),
        ([create_result("c", "rectanglelabels", ["cup"], x=150)], "no area inside the image"),
        ([create_result("c", "rectanglelabels", ["cup"], y=None)], "no area inside the image"),
        ([PERSON, CUP | {"to_name": "other"}], "several images"),
    ],
)
def test_invalid_annotation_names_its_task(read_results, results, message):
    with pytest.raises(InputError, match=rf"task 7, a\.jpg.*{message}"):
        read_results(*results)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (
            {"image": "a.jpg", "id": 1, "box": [], "annotator": 1, "annotation_id": 1},
            "JSON-MIN export has no relations",
        ),
        ({"data": {"image": "a.jpg"}, "predictions": [{"result": [PERSON]}]}, "no task has a submitted annotation"),
        (create_task(data={"left": "a.jpg", "right": "b.jpg"}), "expected one image"),
        (create_task(image="data:image/png;base64,AAAA"), "embedded"),
    ],
)
def test_unusable_export_is_rejected(read_tasks, task, message):
    with pytest.raises(InputError, match=message):
        read_tasks(task)


def test_commands_read_an_export(tmp_path):
    export = write_json(tmp_path / "export.json", [create_task(create_holding_annotation())])
    hoi_jax.convert(export, tmp_path / "labels.csv")
    assert list_rows(read_interactions(tmp_path / "labels.csv")) == [("a.jpg", "hold", "cup", PERSON_BOX, CUP_BOX)]
    assert hoi_jax.prepare_images(tmp_path / "prepared", export) == {"train": {"images": 1, "pairs": 1, "boxes": 2}}


@settings(max_examples=20, deadline=None)
@given(size=st.tuples(*[st.integers(120, 9000)] * 2), name=st.text(st.characters(categories="LNPS"), min_size=1))
def test_submitted_prelabels_round_trip(tmp_path_factory, size, name):
    boxes, sizes = np.array([PERSON_BOX, CUP_BOX], float), np.array([size], float)
    objects = np.array([CUP_BOX, CUP_BOX, [np.nan] * 4])
    names = np.array(["cup", "cup", ""]), np.array(["hold", "wash", "wave"])
    expected = Interactions((name,), sizes, np.zeros(3, int), boxes[[0, 0, 0]], objects, *names)
    task = build_task(
        "0.jpg", ImageDetections(name, sizes[0], boxes, np.array(["person", "cup"]), np.ones(2)), expected
    )
    assert "annotations" not in task
    # The editor reports the size of the copy that it shows.
    results = [result | {"original_width": 9, "original_height": 9} for result in task["predictions"][0]["result"]]
    path = tmp_path_factory.mktemp("export") / "export.json"
    path.write_text(json.dumps([create_task(create_annotation(*results), data=task["data"])]))
    actual = read_interactions(path)
    assert list_rows(actual) == list_rows(expected) and actual.sizes.tolist() == sizes.tolist()


def test_names_stay_text_in_the_config():
    name = "a\"/><b>&'é"
    config = fromstring(format_labeling_config([name], [name]))
    assert [(tag.tag, tag.get("value")) for tag in config.iter() if tag.tag in ("Choice", "Label", "Relation")] == [
        ("Choice", name),
        ("Label", "person"),
        ("Label", name),
        ("Relation", name),
    ]
    with pytest.raises(InputError, match="cannot be a label"):
        format_labeling_config([], ["pay_$image"])
