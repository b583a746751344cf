"""Small synthetic image datasets, in which the object's position determines the verbs."""

import csv

import jax
import numpy as np

import hoi_jax
from tests.formats.images.helpers import write_lines

TINY = {"model.width": 8, "model.class_width": 4, "train.epochs": 1, "train.batch_size": 8, "train.max_shapes": 1}
# Each situation: the object, its offset from the person, and the verbs.
SITUATIONS = [
    ("horse", (0, 70), ["ride", "sit_on"]),
    ("horse", (120, 0), ["feed"]),
    ("horse", (-120, 0), ["hold", "walk"]),
    ("wine_glass", (20, -50), ["hold", "sip"]),
    ("wine_glass", (90, 60), ["wash"]),
]
FEATURE_WIDTH, JOINTS = 7, 5


def generate_scenes(split, count, situations=SITUATIONS):
    """Returns the annotations and detections of `count` images. Every third image has a person without labels."""
    rng = np.random.default_rng(list(split.encode()))
    truth, detections = [], []
    for index in range(count):
        name, offset, verbs = situations[index % len(situations)]
        human = np.tile(rng.integers(150, 250, 2), 2) + np.array([0, 0, 60, 120])
        target = human + np.tile(offset, 2) + rng.integers(-8, 9, 4)
        boxes = [(name, target.tolist()), ("person", human.tolist())]
        boxes += [("person", [500, 20, 560 + index, 140])] * (index % 3 == 0)
        image = {"image": f"{split}_{index}.jpg", "width": 640, "height": 480}
        pair = {"human": human.tolist(), "object": target.tolist(), "object_class": name}
        truth.append(image | {"interactions": [pair | {"verb": verb} for verb in verbs]})
        scored_boxes = [{"class": name, "box": box, "score": round(rng.uniform(0.8, 1), 3)} for name, box in boxes]
        detections.append(image | {"detections": scored_boxes})
    return truth, detections


def add_pose_and_features(detections, directory):
    rng = np.random.default_rng(0)
    directory.mkdir(exist_ok=True)
    for image in detections:
        features = rng.normal(size=(len(image["detections"]), FEATURE_WIDTH))
        np.save(directory / image["image"].replace(".jpg", ".npy"), features.astype("f"))
        for box in image["detections"]:
            if box["class"] == "person":
                box["keypoints"] = (rng.random((JOINTS, 3)) * [60, 120, 1] + [*box["box"][:2], 0]).tolist()


def write_splits(directory, **splits):
    """Writes each split's (truth, detections), and returns the corresponding arguments of `prepare_images`."""
    directory.mkdir(exist_ok=True)
    options = {}
    for name, (truth, detections) in splits.items():
        options[name] = write_lines(directory / f"{name}.jsonl", *truth)
        if detections is not None:
            options[f"{name}_detections"] = write_lines(directory / f"{name}_detections.jsonl", *detections)
    return options


def prepare_dataset(directory, splits, **options):
    hoi_jax.prepare_images(directory / "data", **write_splits(directory, **splits), **options)
    return directory / "data"


def train_tiny_model(data, workdir, config="acp_hico", overrides=None):
    """Trains with XLA optimizations disabled, because they would take longer than training."""
    flag = "jax_disable_most_optimizations"
    previous_value = jax.config.read(flag)
    jax.config.update(flag, True)
    try:
        hoi_jax.train(config, data, workdir, overrides=TINY | (overrides or {}))
    finally:
        jax.config.update(flag, previous_value)
    return workdir


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
