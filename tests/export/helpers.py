"""Converts records to the arguments of an exported function, and its outputs to the records of `predict`."""

from itertools import product

import numpy as np

from hoi_jax.data.images.pairing import select_boxes
from hoi_jax.data.videos.resampling import resample_features, resample_rows
from hoi_jax.records import PAIR_SEPARATOR, format_pair_name
from hoi_jax.tasks.videos.predictions import decode_segments
from hoi_jax.video.model import Outputs


def build_image_inputs(description, image):
    """Pairs every selected box with every other one, and adds padding, so that most pairs are invalid."""
    classes = description["classes"]
    selected = select_boxes(image, description["min_score"], description["max_per_class"], keep_ties=True)
    values = {
        "boxes": image.box,
        "classes": [classes.index(name) if name in classes else -1 for name in image.class_name],
        "scores": image.score,
        "image_size": image.size,
        "features": image.features and image.features(),
        "keypoints": image.keypoints,
        "pairs": [*((human, target) for human in selected for target in selected), (-1, -1), (selected[0], 10_000)],
    }
    return {name: np.asarray(values[name], array["dtype"]) for name, array in description["inputs"].items()}


def assert_same_triplets(description, inputs, outputs, expected, tolerance=1e-5):
    """`expected` is the `Interactions` of one image."""
    pair, verb = np.nonzero(outputs["is_triplet"])
    assert [description["verbs"][index] for index in verb] == expected.verb.tolist()
    np.testing.assert_allclose(inputs["boxes"][inputs["pairs"][pair, 0]], expected.human, rtol=1e-6)
    np.testing.assert_allclose(outputs["scores"][pair, verb], expected.score, atol=tolerance)
    assert not np.asarray(outputs["scores"])[~np.asarray(outputs["is_triplet"])].any()


def build_video_inputs(description, video, padding_steps=0):
    """Each kind has a column for every track, so that the columns of other kinds are padding."""
    clip, ranges, appearance = video.clip, video.frame_ranges, video.load_features()
    shape = video.step_count + padding_steps, len(clip.tracks)
    values = {"step_count": video.step_count, "frame_size": (clip.info.width, clip.info.height)}
    for kind, parts in description["parts"].items():
        present, ends = np.zeros((2, *shape), bool)
        present[video.step_count :] = True  # `step_count` takes precedence.
        boxes = np.ones((*shape, len(parts), video.schema.corners))
        features = np.ones((*shape, video.schema.feature_widths.get(kind, 0)))
        for index, track in enumerate(clip.tracks):
            if track.kind != kind:
                continue
            cells, annotations = (slice(video.step_count), index), video.annotations[kind]
            present[cells] = ranges.find_latest_frames(track.frames) >= 0
            ends[cells] = (annotations.targets.ends & (annotations.entity == index)).any(axis=1)
            boxes[cells] = np.nan
            for part, rows in zip(track.parts, track.boxes.swapaxes(0, 1), strict=True) if video.schema.corners else ():
                boxes[*cells, parts.index(part)] = resample_rows(track.frames, rows, ranges)
            if kind in video.schema.feature_widths:
                features[cells] = resample_features(appearance[track.entity], ranges)
        boxes[~present] = 1  # `present` takes precedence.
        classes = [video.schema.get_class_index(track.class_name) for track in clip.tracks]
        arrays = {"present": present, "boxes": boxes, "classes": classes, "features": features, "ends": ends}
        values |= {f"{kind}_{name}": array for name, array in (arrays | {"ids": range(shape[1])}).items()}
    for group, width in video.schema.pair_widths.items():
        pairs = np.ones((*shape, shape[1], width))  # Padding and an entity's pair with itself must be ignored.
        for (i, sender), (j, receiver) in product(enumerate(clip.tracks), repeat=2):
            if i != j and format_pair_name(sender.kind, receiver.kind) == group:
                rows = appearance.get(format_pair_name(sender.entity, receiver.entity))
                pairs[: video.step_count, i, j] = np.nan if rows is None else resample_features(rows, ranges)
        values[f"{group.replace(PAIR_SEPARATOR, '_to_')}_features"] = pairs
    return {name: np.asarray(values[name], array["dtype"]) for name, array in description["inputs"].items()}


def decode_video_outputs(trained, video, outputs, head="recognition"):
    """Applies the decoder of `predict`, which takes lanes instead of entities."""

    def gather_lanes(name):
        step = np.arange(video.step_count)[:, None]
        arrays = {kind: outputs[key] for kind in video.annotations if (key := f"{kind}_{name}") in outputs}
        return {kind: np.asarray(array)[step, video.annotations[kind].entity] for kind, array in arrays.items()}

    boundary = {kind: ends.astype(np.float32) for kind, ends in gather_lanes("boundary").items()}
    lane_outputs = Outputs(gather_lanes("recognition"), gather_lanes("anticipation"), boundary=boundary)
    return list(decode_segments(trained, video, lane_outputs, head))
