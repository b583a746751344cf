"""Synthetic photos and videos, and fake models for them. A red rectangle is a person, and a blue one is a cup."""

from fractions import Fraction

import numpy as np
from PIL import Image, ImageDraw

from hoi_jax.data.extractor_config import BackboneConfig
from hoi_jax.records import ImageDetections

SCENE_SIZE = (160, 96)
PERSON_BOX = (10, 10, 50, 80)
SHORT_TRAINING = {"train.epochs": 1, "train.min_batches": 1, "train.max_shapes": 1}


def draw_scene(cup_x=100, has_person=True):
    image = Image.new("RGB", SCENE_SIZE, (128, 128, 128))
    cups = [] if cup_x is None else [((cup_x, 40, cup_x + 30, 70), "blue")]
    for (x1, y1, x2, y2), color in [(PERSON_BOX, "red")] * has_person + cups:
        ImageDraw.Draw(image).rectangle((x1, y1, x2 - 1, y2 - 1), color)
    return image


def has_person_outline(image):
    """Returns whether an overlay has a green line on the person's left edge, which is red in the input."""
    return np.asarray(image)[60, 10, 1] > 150


def compute_mean_difference(actual, expected):
    return np.abs(np.asarray(actual, float) - np.asarray(expected, float)).mean()


def write_video(path, images, fps=30, times=None, rotation=None, sample_aspect_ratio=1, **options):
    """Writes H.264. `times` are in seconds, and `rotation` has the arguments of `set_display_rotation`."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        width, height = images[0].size
        stream = container.add_stream("libx264", fps, width=width, height=height, options={"crf": "8"})
        stream.codec_context.sample_aspect_ratio = Fraction(sample_aspect_ratio)
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 3000)
        if rotation:
            stream.set_display_rotation(**rotation)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_image(image)
            if times is not None:
                frame.pts, frame.time_base = round(times[index] * 3000), Fraction(1, 3000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_cup_video(path, frame_count=40, **options):
    """Writes a video in which the cup's left edge is at `60 + frame`."""
    return write_video(path, [draw_scene(60 + frame) for frame in range(frame_count)], **options)


def detect_rectangles(picture):
    pixels, box_by_class = np.asarray(picture.image, int), {}
    for name, channel in (("person", 0), ("cup", 2)):
        rows, columns = np.nonzero(pixels[..., channel] - pixels[..., 1] > 128)
        if len(rows):
            box_by_class[name] = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    boxes = np.array([*box_by_class.values()], float).reshape(-1, 4) * picture.size[0] / picture.image.width
    names, scores = np.array([*box_by_class], str), np.full(len(boxes), 0.9)
    return ImageDetections(picture.name, np.array(picture.size, float), boxes, names, scores)


def create_fake_detector():
    """Returns a `Detector` for the synthetic scenes, in which a pretrained one detects nothing."""
    from hoi_jax.vision.detector import Detector

    class FakeDetector(Detector):
        def __init__(self):
            self.is_prompted, self.classes = False, {"person", "cup"}
            self.picture_names, self.interrupt_after = [], np.inf

        def optimize_inference(self):
            pass

        def __call__(self, pictures, min_score, size):
            if len(self.picture_names) >= self.interrupt_after:
                raise KeyboardInterrupt
            self.picture_names += [picture.name for picture in pictures]
            return [detect_rectangles(picture) for picture in pictures]

    return FakeDetector()


class FakeSiglip:
    """A SigLIP for which every region matches the captions that contain `keyword`."""

    digest, keyword = "none", "drinking"

    def __init__(self):
        self.regions, self.config = [], BackboneConfig("siglip", 224, self.digest)

    def embed_regions(self, picture, regions):
        self.regions += regions.tolist()
        return np.full((len(regions), 1), 0.05)

    def embed_boxes(self, picture, boxes):
        return np.full((len(boxes), 1), 0.05, np.float16)

    def embed_captions(self, texts):
        return [np.array([float(self.keyword in text)]) for text in texts]
