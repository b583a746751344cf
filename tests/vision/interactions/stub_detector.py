"""A replacement for the result of `load_detector`, with fixed scores."""

import os
import signal

import numpy as np

from hoi_jax.data.extractor_config import Recipe
from hoi_jax.records import Interactions
from hoi_jax.vision.extractor import Extractor
from tests.vision.helpers import detect_rectangles


class StubDetector:
    """Pairs the person and the cup of a synthetic scene. `verb_0` scores 0.9, and the other verbs 0.1."""

    feature_recipe = None

    def __init__(self, kill_after=np.inf):
        self.extractor, self.settings = Extractor(Recipe()), {"model": "stub"}
        self.picture_names, self.verb_count = [], 2
        self.interrupt_after, self.kill_after = np.inf, kill_after

    def __call__(self, picture):
        return self.score_triplets(picture, self.detect_objects(picture))

    def detect_objects(self, picture, is_frame=False):
        if len(self.picture_names) >= self.kill_after:
            os.kill(os.getpid(), signal.SIGKILL)
        if len(self.picture_names) >= self.interrupt_after:
            raise KeyboardInterrupt
        self.picture_names.append(picture.name)
        return detect_rectangles(picture)

    def score_triplets(self, picture, detections):
        indices = np.zeros(self.verb_count, int)
        verbs = np.array([f"verb_{index}" for index in range(self.verb_count)], object)
        columns = detections.box[indices], detections.box[indices + 1], detections.class_name[indices + 1], verbs
        scores = np.where(verbs == "verb_0", 0.9, 0.1)
        return Interactions((picture.name,), detections.size[None], indices, *columns, scores)
