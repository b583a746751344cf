"""Draws the numbered boxes of a photo for labeling: an overview, above a crop of each box."""

import math

import numpy as np
from PIL import Image, ImageDraw

from hoi_jax.records import PERSON, ImageDetections
from hoi_jax.vision.drawing import Mark, draw, get_color, load_font
from hoi_jax.vision.pictures import Picture

_WIDTH, _OVERVIEW_HEIGHT, _CROP_SIDE, _CAPTION_HEIGHT, _MARGIN = 1600, 1000, 200, 24, 44  # pixels
_COLUMN_COUNT = _WIDTH // _CROP_SIDE
_MAX_OVERVIEW_BOXES = 12  # More outlines cannot be told apart.
_MAX_CROPS = 1000  # JPEG limits the height of an image.
_BACKGROUND = (32, 32, 32)


def draw_numbered_boxes(picture: Picture, detections: ImageDetections) -> Image.Image:
    """Draws an overlay in which each box can be identified, however many overlap.

    Args:
        picture: The photo.
        detections: Its boxes. The number of a box is its index plus 1.

    Returns:
        The photo with the highest-scoring boxes and with axes in its original pixels. Below it is a crop of each box
        with its number, class and score: people first, then by class, then from left to right.
    """
    boxes, names = detections.box.tolist(), detections.class_name.tolist()
    marks = [Mark(box, str(index + 1), get_color(index)) for index, box in enumerate(boxes)]
    by_score = np.argsort(-detections.score, kind="stable").tolist()
    overview = _draw_overview(picture, [marks[index] for index in by_score[:_MAX_OVERVIEW_BOXES]])
    order = sorted(by_score[:_MAX_CROPS], key=lambda index: (names[index] != PERSON, names[index], boxes[index][0]))
    row_height = _CAPTION_HEIGHT + _CROP_SIDE
    height = overview.height + math.ceil(len(order) / _COLUMN_COUNT) * row_height
    overlay = Image.new("RGB", (_WIDTH, height), _BACKGROUND)
    overlay.paste(overview, ((_WIDTH - overview.width) // 2, 0))
    canvas, font = ImageDraw.Draw(overlay), load_font(17)
    for position, index in enumerate(order):
        row, column = divmod(position, _COLUMN_COUNT)
        x, y = column * _CROP_SIDE, overview.height + row * row_height
        overlay.paste(_draw_crop(picture, marks[index]), (x, y + _CAPTION_HEIGHT))
        canvas.rectangle((x, y, x + _CROP_SIDE, y + _CAPTION_HEIGHT), marks[index].color)
        canvas.text((x + 5, y + 2), f"{index + 1}. {names[index]} {detections.score[index]:.2f}", "black", font)
        canvas.rectangle((x, y, x + _CROP_SIDE, y + row_height), outline=_BACKGROUND, width=2)
    return overlay


def _draw_overview(picture: Picture, marks: list[Mark]) -> Image.Image:
    """Draws marks and axes. The axes give the coordinates for a box that the detector missed."""
    width, height = picture.size
    scale = min((_WIDTH - 2 * _MARGIN) / width, _OVERVIEW_HEIGHT / height)
    image = picture.image.resize((math.ceil(width * scale), math.ceil(height * scale)), Image.Resampling.BILINEAR)
    overview = Image.new("RGB", (image.width + 2 * _MARGIN, image.height + 2 * _MARGIN), _BACKGROUND)
    overview.paste(draw(picture._replace(image=image), marks), (_MARGIN, _MARGIN))
    canvas, font = ImageDraw.Draw(overview), load_font(13)
    step = next(step for power in range(9) for base in (1, 2, 5) if (step := base * 10**power) * scale >= 50)
    for value in range(0, width + 1, step):
        x = _MARGIN + value * scale
        canvas.line((x, _MARGIN - 6, x, _MARGIN), "white")
        canvas.text((x, _MARGIN - 8), str(value), "white", font, anchor="md")
    for value in range(0, height + 1, step):
        y = _MARGIN + value * scale
        canvas.line((_MARGIN - 6, y, _MARGIN, y), "white")
        canvas.text((_MARGIN - 8, y), str(value), "white", font, anchor="rm")
    return overview


def _draw_crop(picture: Picture, mark: Mark) -> Image.Image:
    """Draws one box, with dimmed surroundings that show where in the photo it is."""
    corners = picture.scale_boxes(np.array(mark.box), picture.image.size).reshape(2, 2).clip(0, picture.image.size)
    side = math.ceil(1.15 * np.ptp(corners, axis=0).max() + 0.08 * max(picture.image.size))
    left, top = (corners.mean(axis=0) - side / 2).round().astype(int).tolist()
    crop = picture.image.crop((left, top, left + side, top + side))
    crop = crop.resize((_CROP_SIDE, _CROP_SIDE), Image.Resampling.BILINEAR, reducing_gap=1.5)
    x1, y1, x2, y2 = ((corners - (left, top)) * _CROP_SIDE / side).round().astype(int).ravel().tolist()
    dimmed = crop.point(lambda value: value * 0.6)
    dimmed.paste(crop.crop((x1, y1, x2, y2)), (x1, y1))
    ImageDraw.Draw(dimmed).rectangle((x1 - 2, y1 - 2, x2 + 1, y2 + 1), outline=mark.color, width=2)
    return dimmed
