"""Reader of ELAN's annotation documents (`.eaf`)."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from hoi_jax.errors import InputError
from hoi_jax.formats.read_context import ReadContext
from hoi_jax.formats.videos import elan_text
from hoi_jax.formats.videos.events import Event, Media, Recording
from hoi_jax.io.files import get_extension
from hoi_jax.io.xml import LINE_NUMBER_ATTRIBUTE, iterate_root_children
from hoi_jax.names import normalize_unicode

_INTERPOLATION_WARNING = "Divided the parent's interval equally among ELAN annotations that have no times"

type _Span = tuple[float, float, bool]  # The start and end in seconds, and whether either is interpolated.


def select_files(files: Sequence[Path]) -> list[Path]:
    """Selects the ELAN files.

    Args:
        files: Candidate files.

    Returns:
        The `.eaf` documents and the delimited text exports.
    """
    return [file for file in files if get_extension(file) == ".eaf" or elan_text.is_export(file)]


def read_recordings(files: Sequence[Path], context: ReadContext) -> Iterator[Recording]:
    """Reads documents and text exports.

    Args:
        files: The result of `select_files`.
        context: Receives the warnings.

    Yields:
        Each document, without its empty annotations.
    """
    for file in files:
        for recording in [_read_document(file)] if get_extension(file) == ".eaf" else elan_text.read_export(file):
            events = [event for event in recording.events if event.label]
            if len(events) < len(recording.events):
                context.add_warning("Treated empty ELAN annotations as unlabeled", file)
            yield recording._replace(events=events)


def _read_document(path: Path) -> Recording:
    media: list[Media] = []
    times: dict[str, float] = {}
    tiers: dict[str, Element] = {}
    for element in iterate_root_children(path):
        if element.tag == "HEADER":
            if (units := element.get("TIME_UNITS", "milliseconds")) != "milliseconds":
                raise InputError(f"{path}: TIME_UNITS is {units!r}; it must be milliseconds.")
            media = [
                Media(unquote(descriptor.get("MEDIA_URL", "")), -_parse_time(descriptor, "TIME_ORIGIN", path))
                for descriptor in sorted(element.iter("MEDIA_DESCRIPTOR"), key=_is_audio)
            ]
        elif element.tag == "TIME_ORDER":
            slots = [slot for slot in element if "TIME_VALUE" in slot.attrib]
            times = {slot.get("TIME_SLOT_ID", ""): _parse_time(slot, "TIME_VALUE", path) for slot in slots}
        elif element.tag == "TIER":
            tiers[element.get("TIER_ID", "")] = element
    parents = {name: {tier.get("PARENT_REF", "")} & tiers.keys() for name, tier in tiers.items()}
    try:
        tier_names = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise InputError(f"{path}: the tier {error.args[1][0]!r} is its own ancestor.") from None
    aligned_slots, events = set(times), []
    spans: dict[str, _Span] = {}
    for name in tier_names:
        spans |= _compute_aligned_spans(tiers[name], times, aligned_slots)
        spans |= _compute_reference_spans(tiers[name], spans)
        names = tuple(filter(None, (name, tiers[name].get("PARTICIPANT", "").strip()))) or ("",)
        for annotation in tiers[name].iterfind("ANNOTATION/*"):
            start, end, is_interpolated = spans.get(annotation.get("ANNOTATION_ID", ""), (math.nan, math.nan, False))
            label = " ".join(normalize_unicode(annotation.findtext("ANNOTATION_VALUE", "")).split())
            location = f"{path}, line {annotation.get(LINE_NUMBER_ATTRIBUTE)}"
            events.append(Event(names, label, start, end, location, (), _INTERPOLATION_WARNING * is_interpolated))
    # The document's name identifies the video if the media file was renamed, or if there is none.
    media.append(Media(str(path.absolute()).removesuffix(".gz"), media[0].start if media else 0.0))
    return Recording(str(path), [[item] for item in media], events)


def _is_audio(descriptor: Element) -> bool:
    return descriptor.get("MIME_TYPE", "").startswith("audio")


def _parse_time(element: Element, attribute: str, path: Path) -> float:
    text = element.get(attribute, "0").strip()
    if not re.fullmatch(r"-?\d{1,15}", text):
        location = f"{path}, line {element.get(LINE_NUMBER_ATTRIBUTE)}"
        raise InputError(f"{location}: {attribute} is {text!r}; it must be an integer number of milliseconds.")
    return int(text) / 1000


def _compute_aligned_spans(tier: Element, times: dict[str, float], aligned_slots: set[str]) -> dict[str, _Span]:
    """Spaces unaligned time slots equally between their aligned neighbors, as ELAN does, and adds them to `times`."""
    slots = {
        annotation.get("ANNOTATION_ID", ""): (
            annotation.get("TIME_SLOT_REF1", ""),
            annotation.get("TIME_SLOT_REF2", ""),
        )
        for annotation in tier.iter("ALIGNABLE_ANNOTATION")
    }
    next_slots = dict(slots.values())
    for first_slot in [slot for slot in next_slots if slot in times]:
        chain = [first_slot, next_slots.pop(first_slot)]
        while chain[-1] not in times and chain[-1] in next_slots:
            chain.append(next_slots.pop(chain[-1]))
        if chain[-1] in times:
            step = (times[chain[-1]] - times[first_slot]) / (len(chain) - 1)
            times |= {slot: times[first_slot] + index * step for index, slot in enumerate(chain[1:-1], 1)}
    return {
        annotation_id: (times[start], times[end], not {start, end} <= aligned_slots)
        for annotation_id, (start, end) in slots.items()
        if start in times and end in times
    }


def _compute_reference_spans(tier: Element, parent_spans: Mapping[str, _Span]) -> dict[str, _Span]:
    """Divides each parent annotation equally among the annotations that refer to it."""
    next_ids: dict[str, dict[str, str]] = defaultdict(dict)  # By parent, then by previous annotation.
    for annotation in tier.iter("REF_ANNOTATION"):
        previous_id = annotation.get("PREVIOUS_ANNOTATION", "")
        next_ids[annotation.get("ANNOTATION_REF", "")][previous_id] = annotation.get("ANNOTATION_ID", "")
    spans = {}
    for parent_id in next_ids.keys() & parent_spans.keys():
        (start, end, is_interpolated), siblings = parent_spans[parent_id], next_ids[parent_id]
        step, annotation_id = (end - start) / len(siblings), ""
        for index in range(len(siblings)):
            annotation_id = siblings.get(annotation_id, "")
            spans[annotation_id] = (
                start + index * step,
                start + (index + 1) * step,
                is_interpolated or len(siblings) > 1,
            )
    return spans
