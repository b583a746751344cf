"""Builds Label Studio's labeling config and pre-labeled tasks, whose export `label_studio` reads."""

from collections.abc import Collection
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import msgspec
import numpy as np

from hoi_jax.errors import InputError
from hoi_jax.formats.images.label_studio import VERB_CONTROL, OriginalPhoto
from hoi_jax.records import NO_OBJECT, PERSON, ImageDetections, Interactions

_IMAGE_TAG, _BOX_CONTROL = "image", "box"
# A project shows only the predictions of the version that it imported first, so all rounds have the same one.
_MODEL_VERSION = "hoi-jax"
_PERSON_COLOR = "#e6194b"
_OBJECT_COLORS = ("#4363d8", "#3cb44b", "#f58231", "#911eb4", "#00a5c4", "#f032e6", "#9a6324", "#808000")


def check_label_names(names: Collection[str]) -> None:
    """Raises `InputError` for a name that Label Studio would not show as text.

    Args:
        names: Verbs and classes.
    """
    for name in names:
        if "$" in name or not name.isprintable():  # `$key` refers to a task's data, and has no escape sequence.
            raise InputError(f"{name!r} cannot be a label in Label Studio. Remove any $ and control characters.")


def format_labeling_config(classes: Collection[str], verbs: Collection[str]) -> str:
    """Builds the labeling interface.

    Args:
        classes: The object classes. `person` is added.
        verbs: The verbs, each of which is offered for relations and for a person alone.

    Returns:
        The XML text.
    """
    check_label_names([*classes, *verbs])
    view = Element("View")
    SubElement(view, "Image", name=_IMAGE_TAG, value="$image", zoomControl="true", maxHeight="65vh")
    person_view = SubElement(view, "View", visibleWhen="region-selected", whenLabelValue=PERSON)
    SubElement(person_view, "Header", value="Verbs of this person without an object", size="5")
    choices = SubElement(person_view, "Choices", name=VERB_CONTROL, toName=_IMAGE_TAG, perRegion="true")
    choices.attrib |= {"whenLabelValue": PERSON, "choice": "multiple", "layout": "select"}
    SubElement(view, "Filter", name="filter", toName=_BOX_CONTROL, minlength="1", placeholder="Find a class")
    labels = SubElement(view, "RectangleLabels", name=_BOX_CONTROL, toName=_IMAGE_TAG, canRotate="false")
    labels.attrib |= {"strokeWidth": "3", "opacity": "0.05"}
    SubElement(labels, "Label", value=PERSON, background=_PERSON_COLOR)
    for index, name in enumerate(sorted(set(classes) - {PERSON, NO_OBJECT})):
        SubElement(labels, "Label", value=name, background=_OBJECT_COLORS[index % len(_OBJECT_COLORS)])
    relations = SubElement(view, "Relations", choice="multiple")
    for verb in sorted(verbs):
        SubElement(choices, "Choice", value=verb)
        SubElement(relations, "Relation", value=verb)
    indent(view)
    return tostring(view, encoding="unicode") + "\n"


def build_task(url: str, boxes: ImageDetections, triplets: Interactions) -> dict[str, Any]:
    """Builds the task of a photo. Its pre-labels are a prediction, which becomes a label only when it is submitted.

    Args:
        url: The URL of an upright copy of the photo, of any size.
        boxes: The boxes to show, with the original photo's name and size.
        triplets: The triplets to show, whose boxes are among `boxes`.

    Returns:
        The task, for JSON.
    """
    width, height = map(round, boxes.size.tolist())
    results: list[dict[str, Any]] = []
    region_by_box: dict[tuple, dict[str, Any]] = {}
    for index, (box, class_name) in enumerate(zip(boxes.box.tolist(), boxes.class_name.tolist(), strict=True)):
        x1, y1, x2, y2 = np.clip(100 * np.divide(box, [width, height] * 2), 0, 100).tolist()
        value = {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1, "rotation": 0}
        region = region_by_box[class_name, *box] = {"id": f"box{index}", "to_name": _IMAGE_TAG, "value": value}
        results.append(_build_result(region, _BOX_CONTROL, "rectanglelabels", [class_name]))
    verbs_by_pair: dict[tuple, list[str]] = {}
    for human, target, class_name, verb in zip(
        triplets.human.tolist(), triplets.object.tolist(), triplets.object_class, triplets.verb.tolist(), strict=True
    ):
        object_key = None if np.isnan(target[0]) else (class_name, *target)
        verbs_by_pair.setdefault(((PERSON, *human), object_key), []).append(verb)
    for (person_key, object_key), verbs in verbs_by_pair.items():
        person = region_by_box[person_key]
        if object_key:
            ids = {"from_id": person["id"], "to_id": region_by_box[object_key]["id"]}
            results.append({"type": "relation", **ids, "direction": "right", "labels": verbs})
        else:
            results.append(_build_result(person, VERB_CONTROL, "choices", verbs))
    return {
        "data": {"image": url, **msgspec.structs.asdict(OriginalPhoto(boxes.image, width, height))},
        "predictions": [{"model_version": _MODEL_VERSION, "result": results}],
    }


def _build_result(region: dict[str, Any], control: str, result_type: str, names: list[str]) -> dict[str, Any]:
    return region | {"from_name": control, "type": result_type, "value": region["value"] | {result_type: names}}
