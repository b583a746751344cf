"""Translates a detector's class labels to COCO's names."""

from collections.abc import Collection, Mapping

from hoi_jax.names import canonicalize_name
from hoi_jax.vocabularies import COCO_CLASSES

# Pascal VOC's and darknet's spellings, which RT-DETR and D-FINE use. `canonicalize_name` maps diningtable and
# pottedplant, but not these four, because they may be class names in a user's annotations.
_VOC_TO_COCO = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
_SYNONYMS = _VOC_TO_COCO | {coco_name: voc_name for voc_name, coco_name in _VOC_TO_COCO.items()}


def get_coco_name(class_name: str) -> str:
    """Looks up COCO's spelling of a class name.

    Args:
        class_name: A canonical class name.

    Returns:
        COCO's name for a Pascal VOC name, and otherwise `class_name`.
    """
    return _VOC_TO_COCO.get(class_name, class_name)


def translate_labels(labels: Mapping[int, str], preferred_names: Collection[str]) -> dict[int, str]:
    """Chooses the output name of each class that a detector was trained on.

    Args:
        labels: The `id2label` of the detector's config.
        preferred_names: Canonical names whose spelling takes precedence. Other classes get COCO's spelling.

    Returns:
        Canonical names by class id, without placeholder classes. A detector that has both spellings keeps both.
    """
    names = {int(class_id): canonicalize_name(label) for class_id, label in labels.items()}
    uses_coco_ids = all(get_coco_name(names.get(class_id, "")) == name for class_id, name in COCO_CLASSES.items())
    # DETR has labels such as "hat" for the ids that COCO never annotated.
    unused_ids = set(range(max(COCO_CLASSES))) - COCO_CLASSES.keys() if uses_coco_ids else set()
    names = {class_id: name for class_id, name in names.items() if class_id not in unused_ids and name != "n/a"}
    detector_names = set(names.values())

    def translate_name(name: str) -> str:
        synonym = _SYNONYMS.get(name, name)
        if name in preferred_names or synonym in detector_names:
            return name
        return synonym if synonym in preferred_names else get_coco_name(name)

    return {class_id: translate_name(name) for class_id, name in names.items()}
