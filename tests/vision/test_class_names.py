import pytest

from hoi_jax.vision.class_names import translate_labels
from hoi_jax.vocabularies import COCO_CLASSES


def test_pascal_voc_names_are_translated_to_coco():
    labels = ["person", "motorbike", "aeroplane", "sofa", "pottedplant", "diningtable", "tvmonitor", "hair drier"]
    expected = ["person", "motorcycle", "airplane", "couch", "potted_plant", "dining_table", "tv", "hair_drier"]
    assert translate_labels(dict(enumerate(labels)), ()) == dict(enumerate(expected))


@pytest.mark.parametrize("label", ["Sofa", "couch"])
@pytest.mark.parametrize("preferred_name", ["sofa", "couch"])
def test_preferred_spelling_takes_precedence(label, preferred_name):
    assert translate_labels({0: label}, [preferred_name]) == {0: preferred_name}


def test_detector_with_both_spellings_keeps_two_classes():
    assert translate_labels({0: "sofa", 1: "couch"}, ["sofa"]) == {0: "sofa", 1: "couch"}


def test_only_unused_coco_ids_are_dropped_as_placeholders():
    assert translate_labels({0: "N/A", 26: "hat", **COCO_CLASSES}, ()) == COCO_CLASSES
    assert translate_labels({1: "person", 26: "hat"}, ()) == {1: "person", 26: "hat"}
