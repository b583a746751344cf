"""Draws labeled boxes on a picture. It does not need the `vision` extra."""

import colorsys
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hoi_jax.vision.pictures import Picture, read_photo


class Mark(NamedTuple):
    """A box to draw, in the pixels of `Picture.size`."""

    box: Sequence[float]
    label: str  # "" for none
    color: tuple[int, ...]  # RGB
    linked_box: Sequence[float] | None = None  # A line is drawn between the centers of the two boxes.


def get_color(index: int) -> tuple[int, ...]:
    """Selects a light color. Consecutive indices get distant hues.

    Args:
        index: Any integer.

    Returns:
        The 8-bit RGB values.
    """
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((0.3 + index * 0.618) % 1, 0.6, 1))


def draw(picture: Picture, marks: Iterable[Mark], caption: str = "") -> Image.Image:
    """Draws marks on a picture. A label that would overlap an earlier one is moved down, if there is space.

    Args:
        picture: A photo or a frame.
        marks: The boxes. Earlier ones are drawn on top.
        caption: Text for the top left corner.

    Returns:
        A copy of `picture.image` with the marks.
    """
    image = picture.image.copy()
    canvas, font = ImageDraw.Draw(image), load_font(max(11, max(image.size) // 55))
    scaled_marks = [mark._replace(box=picture.scale_boxes(np.array(mark.box), image.size).tolist()) for mark in marks]
    line_width, label_height = max(2, max(image.size) // 400), sum(font.getmetrics())
    for mark in reversed(scaled_marks):
        canvas.rectangle(mark.box, outline=mark.color, width=line_width)
        if mark.linked_box:
            boxes = np.array([mark.box, picture.scale_boxes(np.array(mark.linked_box), image.size)])
            centers = boxes.reshape(2, 2, 2).mean(axis=1).tolist()
            canvas.line(centers, mark.color, line_width)
            for center in centers:
                canvas.circle(center, 2 * line_width, mark.color)
    label_positions: list[tuple[float, float, float]] = []
    for mark in [mark for mark in (Mark((0, 0, 0, 0), caption, (255, 255, 255)), *scaled_marks) if mark.label]:
        label_width = font.getlength(mark.label) + 4
        x, y = max(min(mark.box[0], image.width - label_width), 0), max(mark.box[1] - label_height, 0)
        occupied_rows = [top for left, right, top in label_positions if x < right and left < x + label_width]
        candidate_rows = np.arange(y, image.height - label_height, label_height).tolist()
        y = next((row for row in candidate_rows if all(abs(row - top) > label_height - 1 for top in occupied_rows)), y)
        label_positions.append((x, x + label_width, y))
        canvas.rectangle((x, y, x + label_width, y + label_height), fill=mark.color)
        canvas.text((x + 2, y), mark.label, fill="black", font=font)
    return image


def write_overlay_photo(photo: Path, marks: Iterable[Mark], path: Path) -> None:
    """Writes a copy of a photo with marks.

    Args:
        photo: The input file.
        marks: The boxes to draw.
        path: The output file.
    """
    draw(read_photo(photo), marks).save(path, quality=90)


@lru_cache
def load_font(size: int) -> ImageFont.FreeTypeFont:
    from matplotlib import get_data_path  # Matplotlib is slow to import.

    # Pillow's default font has only Latin letters.
    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
