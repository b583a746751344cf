"""Whole commands, start-up and compilation included. Each function writes the input and returns the command to time."""

import gzip
import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import hoi_jax
from benchmarks.case import Command, Directories
from benchmarks.generated import VIDEO_INFO, generate_noise, generate_tracks, train_one_epoch
from benchmarks.steps import read_cad120
from hoi_jax.data.images.dataset import ImageSplit, write_prepared_images
from hoi_jax.formats.images.read import read_detections, read_interactions
from hoi_jax.formats.images.write import write_detections, write_interactions
from hoi_jax.formats.videos.write import write_videos
from hoi_jax.records import VideoSet
from hoi_jax.scenes.images import generate_images
from hoi_jax.vocabularies import load_vocabulary

_SMALL_CACHE = "--config.data.cache_gb=0.01"


def print_help(_: Directories) -> Command:
    return Command(["--help"], runs=2)


def prepare_images(copies: int, directories: Directories) -> Command:
    labels, boxes = _write_hico_copies(copies, directories)
    out = directories.temporary / f"prepared-images-{copies}"
    return Command(["prepare", "images", "--out", out, "--train", labels, "--train-detections", boxes])


def prepare_videos(copies: int, directories: Directories) -> Command:
    plain, out = _write_cad120_copies(copies, directories), directories.temporary / f"prepared-videos-{copies}"
    files = [f"--{name}={plain / name}.csv" for name in ("tracks", "segments", "videos")]
    return Command(["prepare", "videos", "--out", out, *files])


def train_images(copies: int, directories: Directories) -> Command:
    """One epoch, with 1,024 generated features per box, and a cache that holds half of one copy's."""
    labels, boxes = _write_hico_copies(copies, directories)
    truth, data = read_interactions(labels), directories.temporary / f"featured-images-{copies}"
    by_name = {
        image.image: image._replace(features=partial(generate_noise, len(image.box), 1024))
        for image in read_detections(boxes)
    }
    write_prepared_images(
        data, load_vocabulary("hico-det"), {"train": ImageSplit(truth, [by_name[name] for name in truth.images])}
    )
    settings = ["--config.data.cache_gb=0.25", f"--config.data.validation_fraction={0.1 / copies}"]
    return Command([*_build_epoch_arguments("acp_hico", data), *settings])


def train_videos(copies: int, directories: Directories) -> Command:
    data = directories.temporary / f"videos-{copies}"
    hoi_jax.prepare_videos(data, _write_cad120_copies(copies, directories))
    return Command([*_build_epoch_arguments("boxes_video", data), "--fold=Subject1"])


def stream_labels(copies: int, directories: Directories) -> Command:
    """One epoch of `boxes_image` for its peak memory, with equally many validation images at any size."""
    (labels, boxes), data = _write_hico_copies(copies, directories), directories.temporary / f"labels-{copies}"
    hoi_jax.prepare_images(data, labels, train_detections=boxes)
    return Command(
        [
            *_build_epoch_arguments("boxes_image", data),
            _SMALL_CACHE,
            f"--config.data.validation_fraction={0.1 / copies}",
        ]
    )


def stream_tracks(copies: int, directories: Directories) -> Command:
    """One epoch of `boxes_video` for its peak memory."""
    data = directories.temporary / f"tracks-{copies}"
    hoi_jax.prepare_videos(data, _write_cad120_copies(copies, directories))
    return Command(
        [*_build_epoch_arguments("boxes_video", data), _SMALL_CACHE, "--fold=Subject1", "--config.train.max_shapes=1"]
    )


def score_images(copies: int, directories: Directories) -> Command:
    """Three shifted predictions for each true pair."""
    labels, predictions = (
        _write_hico_copies(copies, directories)[0],
        directories.temporary / f"predictions-{copies}.jsonl",
    )
    truth, rng = read_interactions(labels), np.random.default_rng(0)
    columns = {
        name: getattr(truth, name).repeat(3, axis=0) for name in ("image", "human", "object", "object_class", "verb")
    }
    columns["human"] += rng.integers(40, size=(len(columns["human"]), 1))
    write_interactions(replace(truth, score=rng.random(len(columns["human"])), **columns), predictions)
    return Command(["score", "--truth", labels, "--predictions", predictions])


def score_videos(copies: int, directories: Directories) -> Command:
    segments = _write_cad120_copies(copies, directories) / "segments.csv"
    return Command(["score", "--truth", segments, "--predictions", segments])


def predict_image(directories: Directories) -> Command:
    directory, (truth, detections) = directories.temporary / "scenes", generate_images(200, seed=0)
    write_interactions(truth, directory / "truth.jsonl")
    write_detections(detections[:1], directory / "one.jsonl")
    hoi_jax.prepare_images(directory / "data", directory / "truth.jsonl")
    hoi_jax.train("boxes_image", directory / "data", directory / "run", overrides={"train.epochs": 1})
    return Command(
        ["predict", directory / "run", directory / "one.jsonl", "--out", directory / "out.jsonl", "--overwrite"], 2
    )


def predict_video(seconds: int, runs: int, directories: Directories) -> Command:
    """Two humans of three boxes, and eight objects, at 30 frames/s."""
    directory = directories.temporary / f"video-{seconds}"
    write_videos(VideoSet({"long": generate_tracks(30 * seconds, 2, 8, 3)}, videos={"long": VIDEO_INFO}), directory)
    files = [
        directory / "tracks.csv",
        "--videos",
        directory / "videos.csv",
        "--out",
        directory / "out.csv",
        "--overwrite",
    ]
    return Command(["predict", train_one_epoch("boxes_video", directories.temporary), *files], runs)


def _build_epoch_arguments(config: str, data: Path) -> list[object]:
    return ["train", "--config", config, "--data", data, "--workdir", f"{data}-run", "--config.train.epochs=1"]


def _write_hico_copies(copies: int, directories: Directories) -> tuple[Path, Path]:
    """HICO-DET's training labels and boxes, with each image repeated `copies` times."""
    labels, boxes = (directories.temporary / f"{name}-{copies}.jsonl" for name in ("train", "train_boxes"))
    for path, name in ((labels, "train"), (boxes, "train_boxes")):
        if not path.exists():
            with gzip.open(directories.data / "hico-det" / f"{name}.jsonl.gz") as source, path.open("w") as out:
                for line in map(json.loads, source):
                    out.writelines(json.dumps(line | {"image": f"{n}_{line['image']}"}) + "\n" for n in range(copies))
    return labels, boxes


def _write_cad120_copies(copies: int, directories: Directories) -> Path:
    directory = directories.temporary / f"cad120-{copies}"
    if not directory.exists():
        original = read_cad120(directories)
        tracks, infos = (
            {f"{n}_{name}": value for n in range(copies) for name, value in by_name.items()}
            for by_name in (original.tracks, original.videos)
        )
        segments = tuple(row._replace(video=f"{n}_{row.video}") for n in range(copies) for row in original.segments)
        write_videos(VideoSet(tracks, segments, infos), directory)
    return directory
