"""The plot of one case's boxes, on its photo or on a blank background."""

from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle

from hoi_jax.io.files import PathLike
from hoi_jax.records import PERSON
from hoi_jax.report.cases import Case
from hoi_jax.report.figures import BLUE, ORANGE, TEXT_COLOR, VERBATIM, Plot, truncate_label
from hoi_jax.report.photos import read_annotated_photo

_MAX_OTHER_BOXES = 100


def plot_case(case: Case, photo: PathLike | None = None) -> Plot:
    """Plots a case: the prediction solid, the true pair dashed, and the image's other true boxes faint.

    Args:
        case: A case from `hoi_jax.report.cases`. Its person is blue and its object orange.
        photo: The image file. It may be a resized copy if the annotations state the image's size.

    Returns:
        The figure.
    """
    picture = None if photo is None else read_annotated_photo(Path(photo), case.size)
    triplets = [triplet for triplet in (case.predicted, case.true) if triplet]
    boxes = np.vstack([case.others, *(box for triplet in triplets for box in (triplet.human, triplet.object))])
    fallback_size = picture.size if picture else 1.05 * np.nanmax(boxes[:, 2:], axis=0).clip(1)
    width, height = case.size if case.size[0] > 0 else fallback_size
    figure = Plot(figsize=(3.2, 2.4))
    axes = figure.add_axes((0.01, 0.01, 0.98, 0.98), xlim=(0, width), ylim=(height, 0), aspect="equal", anchor="SW")
    axes.set_axis_off()
    if picture:
        axes.imshow(picture.image, extent=(0, width, height, 0), gid="photo")
    else:
        axes.add_patch(Rectangle((0, 0), width, height, facecolor="#f0f2f5"))
    for box in case.others[:_MAX_OTHER_BOXES]:
        _draw_box(axes, box, edgecolor="#ffffff99" if picture else "#b8c0c9", linewidth=0.7)
    if case.predicted:
        pair_boxes = np.array([case.predicted.human, case.predicted.object])
        for box, color in zip(pair_boxes, (BLUE, ORANGE), strict=True):
            _draw_box(axes, box, edgecolor=color, facecolor=to_rgba(color, 0 if picture else 0.12), linewidth=2.6)
        centers = (pair_boxes[:, :2] + pair_boxes[:, 2:]) / 2
        axes.plot(*centers.T, "-o", color=TEXT_COLOR, markerfacecolor="white", ms=4, linewidth=1)
    if case.true:
        for box, color in ((case.true.human, "#003a5c"), (case.true.object, "#8a5200")):
            _draw_box(axes, box, edgecolor="white", linewidth=0.9)
            _draw_box(axes, box, edgecolor=color, linewidth=1.1, linestyle=(0, (3, 2)))
    # The upper box is labeled above and the lower box below, so that the labels do not overlap.
    triplet = triplets[0]
    is_object_higher = bool(triplet.object[1::2].sum() < triplet.human[1::2].sum())
    _draw_label(axes, triplet.human, PERSON, BLUE, "white", is_above=not is_object_higher)
    if not np.isnan(triplet.object[0]):
        _draw_label(axes, triplet.object, triplet.object_class or "object", ORANGE, TEXT_COLOR, is_object_higher)
    return figure


def _draw_box(axes: Axes, box: Float[np.ndarray, "4"], facecolor: object = "none", **style: object) -> None:
    if not np.isnan(box[0]):
        patch = Rectangle((box[0], box[1]), box[2] - box[0], box[3] - box[1], clip_on=False)
        patch.set(facecolor=facecolor, **style)
        axes.add_artist(patch)


def _draw_label(axes: Axes, box: Float[np.ndarray, "4"], text: str, fill: str, color: str, is_above: bool) -> None:
    """Draws `text` outside `box`, or inside it at the edge of the image."""
    width, height = axes.get_xlim()[1], axes.get_ylim()[0]
    x, y = box[[0, 1 if is_above else 3]].clip(0, (width, height))
    fits_outside = y > 0.07 * height if is_above else y < 0.93 * height
    style: dict[str, Any] = {
        "bbox": {"boxstyle": "square,pad=0.15", "facecolor": fill, "linewidth": 0},
        "ha": "left" if x < 0.75 * width else "right",
        "va": "bottom" if is_above == fits_outside else "top",
    }
    axes.text(x, y, truncate_label(text, 16), color=color, fontsize=8, **style, **VERBATIM)
