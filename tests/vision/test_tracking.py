import numpy as np
import pytest
from PIL import Image, ImageDraw

from hoi_jax.records import ImageDetections
from hoi_jax.vision.pictures import Picture
from hoi_jax.vision.tracking import Entity, Sample, Tracker, build_tracks, interpolate_features

METHODS = ("appearance", "bytetrack")


def create_row(class_name, x, score=0.95, color="blue", size=(50, 50), y=100):
    return class_name, (x, y, x + size[0], y + size[1]), score, color


def track_frames(*frames, method="appearance", fps=5):
    """Draws each frame's rows from `create_row` in order, and returns the entity name of each tracked row."""
    tracker, results = Tracker(fps, 0.8, method), []
    for index, rows in enumerate(frames):
        image = Image.new("RGB", (640, 360), "gray")
        for _, box, _, color in rows:
            ImageDraw.Draw(image).rectangle(box, color)
        names, boxes, scores = (
            np.array([row[i] for row in rows], type_) for i, type_ in enumerate((str, float, float))
        )
        detections = ImageDetections("", np.zeros(2), boxes.reshape(-1, 4), names, scores)
        entities = tracker.update_tracks(detections, Picture("", image, image.size), index / fps)
        results.append({row: entity.name for row, entity in entities.items()})
    return results


@pytest.mark.parametrize("method", METHODS)
def test_entity_id_is_stable_when_class_order_and_score_change(method):
    first_frame = [create_row("cup", 0), create_row("person", 0), create_row("cup", 200)]
    second_frame = [create_row("vase", 205), create_row("person", 5), create_row("cup", 5, 0.5)]
    assert track_frames(first_frame, second_frame, method=method) == [
        {0: "object_1", 1: "human_1", 2: "object_2"},
        {0: "object_2", 1: "human_1", 2: "object_1"},
    ]


@pytest.mark.parametrize("method", METHODS)
def test_transient_low_score_and_duplicate_boxes_start_no_track(method):
    rows = [create_row("cup", 0), create_row("vase", 1, 0.85), create_row("cup", 200, 0.5)]
    assert track_frames([], rows[:1], [], rows, rows, method=method) == [{}, {}, {}, {}, {0: "object_1"}]


def test_flickering_detection_starts_no_track():
    person = [create_row("person", 100, 0.85)]
    assert not any(track_frames([], *[person, person, []] * 4))
    assert track_frames([], person, person, person)[-1] == {0: "human_1"}


def test_hand_and_arm_are_one_person_but_a_child_in_front_is_another():
    person = create_row("person", 100, size=(200, 250))
    hand, child = create_row("person", 100, 0.9, size=(80, 60)), create_row("person", 160, 0.9, size=(80, 150), y=200)
    assert track_frames(*[[person, hand, child]] * 4)[-1] == {0: "human_1", 2: "human_2"}


@pytest.mark.parametrize(
    ("method", "missing_frame_count", "name"),
    [
        ("bytetrack", 12, "object_1"),
        ("bytetrack", 18, "object_2"),
        ("appearance", 145, "object_1"),
        ("appearance", 155, "object_2"),
    ],
)
def test_track_times_out(method, missing_frame_count, name):
    cup = [create_row("cup", 0)]
    assert track_frames(cup, cup, *[[]] * missing_frame_count, cup, cup, method=method)[-1] == {0: name}


@pytest.mark.parametrize("fps", [2, 5, 15])
def test_object_keeps_its_id_when_a_hand_covers_and_carries_it(fps):
    cup, twin = create_row("cup", 100), create_row("cup", 500)
    covered = [twin, create_row("cup", 100, 0.5), create_row("person", 90, color="red", size=(36, 70), y=90)]
    carried = [[twin, create_row("person", x, color="red", size=(70, 70), y=90)] for x in np.linspace(90, 340, 4 * fps)]
    results = track_frames([twin, cup], *[covered] * fps, *carried, [twin, create_row("cup", 350)], fps=fps)
    assert results[fps][1] == results[-1][1] == "object_2"
    assert {result[0] for result in results} == {"object_1"}


def test_colors_identify_objects_that_were_swapped_or_replaced_while_hidden():
    before = [create_row("cup", 100), create_row("cup", 200, color="green"), create_row("cup", 300, color="white")]
    after = [create_row("cup", 200), create_row("cup", 100, color="green"), create_row("cup", 300, color="black")]
    assert track_frames(before, before, [], [], after, after)[-1] == {0: "object_1", 1: "object_2", 2: "object_4"}


@pytest.mark.parametrize("speed", [10, 25, 45])
def test_identical_objects_keep_their_ids_when_they_cross(speed):
    positions = [(300 + speed * step, 300 - speed * step) for step in range(-5, 6)]
    frames = [[create_row("cup", x) for x in pair[: 1 + (abs(pair[0] - pair[1]) > 25)]] for pair in positions]
    assert track_frames(*frames)[-1] == {0: "object_1", 1: "object_2"}


@pytest.mark.parametrize(("x", "name"), [(520, "object_1"), (0, "object_2")])
def test_object_that_left_the_frame_returns_only_on_that_side(x, name):
    exiting, entering = [[create_row("cup", x)] for x in (550, 570, 590)], [create_row("cup", x)]
    assert track_frames(*exiting, *[[]] * 20, entering, entering)[-1] == {0: name}


def test_only_frames_between_consecutive_observations_are_interpolated():
    def create_sample(frame, class_name):
        entity = Entity("object_1", "object", (frame, 0, frame + 9, 9), class_name)
        return Sample(frame, [entity], {"object_1": np.array([frame, 1.0])})

    samples = [
        Sample(0, [], {}),
        create_sample(2, "vase"),
        create_sample(5, "cup"),
        Sample(8, [], {}),
        create_sample(11, "cup"),
    ]
    (track,) = build_tracks(samples)
    assert track.frames.tolist() == track.boxes[:, 0, 0].tolist() == [2, 3, 4, 5, 11]
    assert track.class_name == "cup"
    expected = [frame if frame in track.frames else np.nan for frame in range(12)]
    np.testing.assert_array_equal(interpolate_features(track, samples)[:, 0], expected)
