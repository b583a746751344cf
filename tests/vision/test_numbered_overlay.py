"""The overlays that labels refer to by box number."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from hoi_jax.records import ImageDetections
from hoi_jax.vision.numbered_overlay import draw_numbered_boxes
from hoi_jax.vision.pictures import Picture


def test_each_crop_shows_the_box_of_its_number(monkeypatch):
    boxes = np.array([[x, 40, x + 20, 60] for x in range(0, 400, 20)], float)
    image = Image.new("RGB", (400, 100))
    for index, box in enumerate(boxes):
        image.paste((10 * index, 0, 0), tuple(box.astype(int)))
    names, scores = np.array(["cup", "person"] * 10), np.linspace(0.3, 1, 20)
    texts = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda _, xy, text, *args, **kwargs: texts.append((xy, text)))
    # The decoded image has half the size that the boxes refer to.
    detections = ImageDetections("a", np.array([800.0, 200]), 2 * boxes, names, scores)
    overlay = draw_numbered_boxes(Picture("a", image, (800, 200)), detections)
    captions = {int(text.partition(".")[0]): (xy, text) for xy, text in texts if ". " in text}
    assert list(captions) == [*range(2, 21, 2), *range(1, 20, 2)]
    for number, ((x, y), text) in captions.items():
        assert names[number - 1] in text
        assert overlay.getpixel((x + 95, y + 122)) == (10 * (number - 1), 0, 0)


@pytest.mark.parametrize("boxes", [[], [[5, 5, 5, 5], [-50, -50, 900, 900], [700, 700, 800, 800]]])
def test_empty_and_out_of_bounds_boxes_are_drawn(boxes):
    columns = np.array(boxes, float).reshape(-1, 4), np.full(len(boxes), "cup"), np.ones(len(boxes))
    picture = Picture("a", Image.new("RGB", (300, 1)), (300, 1))
    assert draw_numbered_boxes(picture, ImageDetections("a", np.array([300.0, 1]), *columns)).width == 1600
