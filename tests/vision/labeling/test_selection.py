import numpy as np
import pytest
from PIL import Image, ImageEnhance

from hoi_jax.records import ImageDetections, Interactions
from hoi_jax.vision.labeling.ordering import compute_thumbnail_descriptor, compute_uncertainty, order_photos
from hoi_jax.vision.labeling.prelabels import select_prelabels

SIZE = np.array([400.0, 400.0])
BOXES = {  # box, score
    "person": ([0, 0, 100, 200], 0.9),
    "cup": ([10, 10, 20, 20], 0.2),
    "book": ([30, 30, 50, 50], 0.9),
    "laptop": ([30, 30, 50, 51], 0.9),  # It coincides with the book.
    "chair": ([50, 100, 150, 200], 0.9),
    "fork": ([60, 60, 70, 70], 0.2),
    "car": ([300, 300, 400, 400], 0.9),  # It touches no person.
}
DETECTIONS = ImageDetections(
    "a.jpg",
    SIZE,
    np.array([box for box, _ in BOXES.values()], float),
    np.array([*BOXES]),
    np.array([score for _, score in BOXES.values()]),
)


def create_triplets(*rows):
    """Returns the triplets of the person, from rows of verb, object class and score. Their boxes are slightly off."""
    verbs, classes, scores = map(np.array, zip(*rows, strict=True))
    objects = np.array([BOXES[name][0] if name else [np.nan] * 4 for name in classes]) + 1e-3
    indices = np.zeros(len(rows), int)
    return Interactions(("a.jpg",), SIZE[None], indices, DETECTIONS.box[indices], objects, classes, verbs, scores)


@pytest.mark.parametrize(
    ("max_boxes", "expected_classes", "expected_verbs"),
    [
        (8, ["cup", "book", "chair", "person"], ["hold", "wash", "wave"]),
        (3, ["cup", "chair", "person"], ["hold", "wash", "wave"]),
        (1, ["person"], ["wave"]),
    ],
)
def test_prelabels_are_the_best_triplets_and_confident_boxes_at_people(max_boxes, expected_classes, expected_verbs):
    triplets = create_triplets(
        ("no_interaction", "fork", 0.99),
        ("wash", "cup", 0.7),
        ("hold", "cup", 0.9),
        ("wave", "", 0.6),
        ("sit_on", "chair", 0.4),
    )
    boxes, selected = select_prelabels(DETECTIONS, triplets, 0.5, max_boxes)
    assert boxes.class_name.tolist() == expected_classes and selected.verb.tolist() == expected_verbs
    assert selected.object[:-1].tolist() == [BOXES["cup"][0]] * (len(expected_verbs) - 1)
    assert np.isnan(selected.object[-1]).all()


def test_uncertainty_is_the_entropy_of_at_most_five_triplets():
    assert compute_uncertainty(create_triplets(*[("hold", "cup", 0.5)] * 9)) == pytest.approx(5)
    certain = create_triplets(("hold", "cup", 1.0), ("wash", "cup", 0.0), ("no_interaction", "cup", 0.5))
    assert compute_uncertainty(certain) == pytest.approx(0, abs=1e-6)


def test_near_duplicates_of_earlier_photos_are_deferred():
    noise = np.random.default_rng(0).integers(0, 200, (3, 6, 6, 3), np.uint8)
    photos = [Image.fromarray(pixels).resize((120, 120)) for pixels in noise]
    photos.append(ImageEnhance.Brightness(photos[0].crop((3, 2, 120, 120))).enhance(1.2))
    descriptors = np.array(list(map(compute_thumbnail_descriptor, photos)))
    uncertainties = np.array([5.0, 2.0, 3.0, 4.9])
    assert order_photos(uncertainties, descriptors, descriptors[:0], 9) == [0, 2, 1, 3]
    assert order_photos(uncertainties[1:], descriptors[1:], descriptors[:1], 2) == [1, 0]
