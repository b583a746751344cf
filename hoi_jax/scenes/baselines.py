"""Majority-class baselines, which ignore box positions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import permutations

import numpy as np

from hoi_jax.records import PERSON, ImageDetections, Interactions, Segment


def predict_frequent_verbs(train: Interactions, images: Sequence[ImageDetections]) -> Interactions:
    """Scores each verb by its training frequency with the object's class.

    Args:
        train: The training labels.
        images: The detections to predict on.

    Returns:
        A triplet for each person, each other box, and each verb that training has with that box's class.
    """
    counts = Counter(zip(train.object_class.tolist(), train.verb.tolist(), strict=True))
    rows = [
        (index, image.box[human], image.box[target], object_class, verb, count / counts.total())
        for index, image in enumerate(images)
        for human, target in permutations(range(len(image.box)), 2)
        for (object_class, verb), count in counts.items()
        if (image.class_name[human], image.class_name[target]) == (PERSON, object_class)
    ]
    names, sizes = tuple(image.image for image in images), np.array([image.size for image in images])
    return Interactions(names, sizes, *(np.array(column) for column in zip(*rows, strict=True)))


def predict_majority_labels(train: Sequence[Segment], test: Sequence[Segment]) -> list[Segment]:
    """Predicts, for each entity kind, the label with the most training frames.

    Args:
        train: The training segments.
        test: The segments to label.

    Returns:
        `test`, with each label replaced.
    """
    frame_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for segment in train:
        frame_counts[segment.kind][segment.label] += segment.end - segment.start
    return [segment._replace(label=frame_counts[segment.kind].most_common(1)[0][0]) for segment in test]
