"""Generates the files that the manual's examples name.

If a name does not determine the format, as for a dataset directory, the plain format is used.
"""

import fnmatch
import gzip
import json
import re
import shutil
import tarfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import hoi_jax
from hoi_jax.config import flatten_config, load_config
from hoi_jax.data.extractor_config import DEFAULT_BACKBONE
from hoi_jax.formats.videos.write import write_segments, write_tracks, write_videos
from hoi_jax.scenes.videos import generate_videos
from hoi_jax.vocabularies import load_vocabulary
from tests.api.helpers import CAD120_LABELS, build_golden_clip, load_golden_arrays
from tests.formats.images.helpers import create_struct_array, submit_prelabels, write_json
from tests.formats.videos.koppula_files import write_koppula_video
from tests.tasks.images.scenes import generate_scenes
from tests.tasks.videos.helpers import build_video_set
from tests.vision.helpers import PERSON_BOX, FakeSiglip, create_fake_detector, draw_scene, write_cup_video

_SHORT = {"train.epochs": 1, "train.min_batches": 1, "train.max_shapes": 1, "model.width": 8, "model.class_width": 4}
_SHORT |= {"model.hidden": 8, "model.geometry_width": 4}
_SITUATIONS = [("bicycle", (0, 70), ["ride", "hold"]), ("boat", (120, 0), ["ride"]), ("dog", (-90, 9), ["hold"])]
_NEEDS_VISION = re.compile(r"\b(extract|detect|hoi-jax label|load_extractor|load_detector)\b|\.mp4|\.jpg")


def patch_short_training(monkeypatch):
    """Makes every model tiny, and trains it for one epoch of its last stage."""

    def load_short(config, overrides=None):
        requested = load_config(config, overrides)
        short = _SHORT | {"train.stages": requested.train.get("stages", ())[-1:]}
        return load_config(requested, {key: short[key] for key, _ in flatten_config(requested) if key in short})

    for command in ("train", "import_checkpoint"):
        monkeypatch.setattr(f"hoi_jax.api.{command}.load_config", load_short)


class InputProvider:
    """Writes each known file that an example names, unless it exists."""

    def __init__(self, page, request):
        self._request = request
        self._writers = _WRITERS | _PAGE_WRITERS.get(page, {})
        if page == "import.md":
            torch, data = pytest.importorskip("torch"), request.getfixturevalue("real_data")
            self._writers |= _create_checkpoint_writers(torch, *load_golden_arrays(data, "cad120"))

    def __call__(self, names, example):
        if _NEEDS_VISION.search(example):
            self._stub_pretrained_models()
        for name in names:
            for path in map(Path, fnmatch.filter(self._writers, name.rstrip("/"))):
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    self._writers[str(path)](path)

    def _stub_pretrained_models(self):
        library = pytest.importorskip("transformers")
        patch, directory = self._request.getfixturevalue("monkeypatch"), Path("tiny-backbone").resolve()
        if not directory.exists():
            config = library.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, patch_size=32)
            library.set_seed(0)
            library.Dinov2Model(config).save_pretrained(directory)
            library.BitImageProcessorPil().save_pretrained(directory)
            patch.setattr("hoi_jax.vision.interactions.model.Siglip", lambda _: FakeSiglip())
            patch.setattr("hoi_jax.vision.extractor.Detector", lambda *_: create_fake_detector())
            patch.setattr(
                "hoi_jax.vision.pretrained.snapshot_download",
                lambda name, **_: {DEFAULT_BACKBONE: str(directory)}[name],
            )


def _generate_images(*splits, dataset="HICO"):
    """The truth and the detections, as lines."""
    truth, detections = [], []
    for split in splits:
        for index, lines in enumerate(zip(*generate_scenes(split, 12, _SITUATIONS), strict=True)):
            number = index + 100 * len(split)
            name = f"HICO_{split}2015_{number:08}.jpg" if dataset == "HICO" else f"COCO_{split}2014_{number:012}.jpg"
            truth.append(lines[0] | {"image": name})
            detections.append(lines[1] | {"image": name})
    return truth, detections


def _write_json_lines(lines, path):
    text = "".join(json.dumps(line) + "\n" for line in lines).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)


def _add_scores(truth, **changes):
    return [line | {"interactions": [row | {"score": 0.5} | changes for row in line["interactions"]]} for line in truth]


def _write_features(directory):
    directory.mkdir()
    for line in _generate_images("train", "test")[1]:
        np.save(directory / line["image"].replace(".jpg", ".npy"), np.eye(len(line["detections"]), 4))


def _write_word_vectors(path):
    words = sorted({word for name in load_vocabulary("hico-det").objects for word in name.split("_")})
    path.write_text("".join(f"{word} {index / 100} 0.5 -1\n" for index, word in enumerate(words)))


def _write_anno_bbox(path):
    classes = load_vocabulary("hico-det").classes

    def build_pair(row):
        human, target = (dict(zip(("x1", "y1", "x2", "y2"), row[key], strict=True)) for key in ("human", "object"))
        number = classes.index((row["verb"], row["object_class"])) + 1
        boxes = {"bboxhuman": create_struct_array(human), "bboxobject": create_struct_array(target)}
        return {"id": number, **boxes, "connection": np.ones((1, 2), np.uint8), "invis": 0}

    def build_image(line):
        size = {"width": 640, "height": 480, "depth": 3}
        return {
            "filename": line["image"],
            "size": size,
            "hoi": create_struct_array(*map(build_pair, line["interactions"])),
        }

    scipy.io.savemat(
        path,
        {
            f"bbox_{split}": create_struct_array(*map(build_image, _generate_images(split)[0]))
            for split in ("train", "test")
        },
    )


def _write_anno(path):
    classes, (truth, _) = load_vocabulary("hico-det").classes, _generate_images("test")
    classes_by_image = [{(row["verb"], row["object_class"]) for row in line["interactions"]} for line in truth]
    content = {
        "list_action": create_struct_array(*({"nname": name, "vname": verb} for verb, name in classes)).T,
        "list_test": np.array([[line["image"]] for line in truth], object),
        "anno_test": [
            [1 if triplet in image_classes else -1 for image_classes in classes_by_image] for triplet in classes
        ],
    }
    scipy.io.savemat(path, content)


def _write_hico_instances(path):
    vocabulary, (truth, _) = load_vocabulary("hico-det"), _generate_images("test")
    pairs = [
        {
            "boxes_h": [row["human"] for row in rows],
            "boxes_o": [row["object"] for row in rows],
            "object": [vocabulary.objects.index(row["object_class"]) for row in rows],
            "verb": [vocabulary.verbs.index(row["verb"]) for row in rows],
        }
        for rows in (line["interactions"] for line in truth)
    ]
    images = {"filenames": [line["image"] for line in truth], "size": [[640, 480]] * len(truth)}
    write_json(path, {"annotation": pairs, "objects": vocabulary.objects, "verbs": vocabulary.verbs} | images)


def _get_coco_id(line):
    return int(line["image"][-16:-4])


def _write_coco_instances(splits, path):
    names, images, annotations = ["person", *(name for name, *_ in _SITUATIONS)], [], []
    for line in _generate_images(*splits, dataset="COCO")[0]:
        number, row = _get_coco_id(line), line["interactions"][0]
        images.append({"id": number, "file_name": line["image"], "width": 640, "height": 480})
        for role, (name, (x1, y1, x2, y2)) in enumerate(
            (("person", row["human"]), (row["object_class"], row["object"]))
        ):
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": 9, "category_id": names.index(name) + 1}
            annotations.append({"id": 2 * number + role, "image_id": number} | box)
    categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    write_json(path, {"images": images, "annotations": annotations, "categories": categories})


def _write_v_coco_labels(split, path):
    images = list(map(_get_coco_id, _generate_images(split, dataset="COCO")[0]))
    people = [2 * image for image in images]
    roles = {"role_name": ["agent", "obj"], "role_object_id": [*people, *(person + 1 for person in people)]}
    write_json(
        path, [{"action_name": "hold", "image_id": images, "ann_id": people, "label": [1] * len(people)} | roles]
    )


def _write_v_coco_predictions(path):
    _write_json_lines(
        _add_scores(_generate_images("test", dataset="COCO")[0], verb="hold_obj"), Path("predictions.jsonl")
    )
    if path.suffix == ".pkl":
        hoi_jax.convert("predictions.jsonl", path)


def _generate_videos():
    videos = generate_videos(6, seed=0)
    infos = {name: info._replace(subjects=(f"Subject{int(name[-1]) % 2 + 1}",)) for name, info in videos.videos.items()}
    segments = tuple(row._replace(label=row.label.replace("idle", "background")) for row in videos.segments)
    return replace(videos, videos=infos, segments=segments)


def _write_plain_videos(directory):
    write_videos(_generate_videos(), directory)


def _write_table(name, path):
    if not Path("generated").exists():
        _write_plain_videos(Path("generated"))
    path.parent.mkdir(exist_ok=True)
    shutil.copy(f"generated/{name}.csv", path)


def _write_archive(path):
    _write_plain_videos(Path("archived"))
    with tarfile.open(path, "w:xz") as archive:
        archive.add("archived")


def _write_koppula_archive(path):
    for video in "12":
        write_koppula_video(Path("koppula"), video, seed=int(video))
    shutil.make_archive(path.name.removesuffix(".tar.xz"), "xztar", "koppula")


def _prepare_images(path):
    _write_anno_bbox(labels := Path("generated.mat"))
    hoi_jax.prepare_images(path, labels, test=labels)


def _prepare_videos(path):
    _write_plain_videos(Path("to-prepare"))
    hoi_jax.prepare_videos(path, "to-prepare")


def _train_image_run(path, config="acp_hico"):
    """The examples only read their runs, so those of one config can be copies."""
    if not Path("generated-images").exists():
        _prepare_images(Path("generated-images"))
    if not Path(config).exists():
        hoi_jax.train(config, "generated-images", config)
    shutil.copytree(config, path)


def _train_video_run(path):
    _prepare_videos(Path("generated-videos"))
    hoi_jax.train("boxes_video", "generated-videos", path, fold="Subject1")


def _create_checkpoint_writers(torch, arrays, weights):
    def save(path):
        torch.save({key: torch.tensor(values) for key, values in weights.items()}, path)

    clips = build_video_set([build_golden_clip(arrays, CAD120_LABELS, "learned")])
    return {"Subject1.tar": save, "Subject3.tar": save, "CAD-120": partial(write_videos, clips)}


def _write_photos(directory):
    directory.mkdir()
    for x in range(60, 120, 10):
        draw_scene(x).save(directory / f"{x}.jpg")


def _write_photo_labels(path, verb="hold"):
    rows = {x: {"human": PERSON_BOX, "object": [x, 40, x + 30, 70]} for x in range(60, 120, 10)}
    labels = {"object_class": "cup", "verb": verb}
    _write_json_lines([{"image": f"{x}.jpg", "interactions": [row | labels]} for x, row in rows.items()], path)


def _train_photo_run(path):
    _write_photo_labels(Path("photo-labels.jsonl"))
    hoi_jax.prepare_images("photo-data", "photo-labels.jsonl")
    hoi_jax.train("boxes_image", "photo-data", path)


def _write_label_studio_export(path):
    """Submits the pre-labels of a first round, except those of its last photo."""
    directory = hoi_jax.create_labeling_tasks("photos", "first-round", verbs="hold", threshold=0).directory
    write_json(path, submit_prelabels(json.loads((directory / "tasks.json").read_text())[:-1]))


def _write_hico_photos(directory):
    directory.mkdir()
    for line in _generate_images("test")[0]:
        draw_scene().resize((640, 480)).save(directory / line["image"])


def _write_clip_labels(path):
    entities = ("human_1,human", "object_1,object")
    rows = [f"{clip},{entity},{span}" for clip in "ab" for entity in entities for span in ("0,20,near", "20,40,far")]
    path.write_text("\n".join(["video,entity,kind,start,end,label", *rows]))


def _prepare_stream_data(path):
    """With the entities of the page's tracks, video and Python examples."""
    videos = _generate_videos()
    tracks_with_heads = {
        name: tuple(
            track._replace(parts=("", "head"), boxes=track.boxes.repeat(2, axis=1)) if track.kind == "human" else track
            for track in tracks
        )
        for name, tracks in videos.tracks.items()
    }
    write_videos(replace(videos, tracks=tracks_with_heads), "to-prepare")
    hoi_jax.prepare_videos(path, "to-prepare")


def _write_frame_labels(subdirectory, directory):
    (directory / subdirectory).mkdir(parents=True)
    (directory / subdirectory / "tea.txt").write_text("take\n" * 5 + "pour\n" * 5)


def generate_frames():
    return [(frame, draw_scene(60 + frame).resize((640, 480))) for frame in range(0, 30, 6)]


def write_component_examples(path):
    """Writes the Python examples of the page on extensions as one plugin."""
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    path.write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))


_WRITERS = {
    "my_components.py": write_component_examples,
    **{
        f"{split}.jsonl{gz}": partial(_write_json_lines, _generate_images(split)[0])
        for split in ("train", "test")
        for gz in ("", ".gz")
    },
    **{
        f"{s}_boxes.jsonl{gz}": partial(_write_json_lines, _generate_images(s)[1])
        for s in ("train", "test")
        for gz in ("", ".gz")
    },
    "detections.jsonl": partial(_write_json_lines, _generate_images("test")[1]),
    "DETECTIONS": lambda path: (
        path.mkdir(),
        _write_json_lines(_generate_images("train", "test")[1], path / "detections.jsonl"),
    ),
    "features": _write_features,
    "FEATURES": _write_features,
    "glove.6B.300d.txt": _write_word_vectors,
    "triplets.jsonl.gz": partial(_write_json_lines, _add_scores(_generate_images("test")[0])),
    "anno_bbox.mat": _write_anno_bbox,
    "anno.mat": _write_anno,
    "instances_test2015.json": _write_hico_instances,
    "instances_vcoco_all_2014.json": partial(_write_coco_instances, ("val", "test")),
    **{f"vcoco_{split}.json": partial(_write_v_coco_labels, split) for split in ("val", "test")},
    **{f"{split}_labels.json": partial(_write_v_coco_labels, split) for split in ("train", "val")},
    **{f"{split}_instances.json": partial(_write_coco_instances, [split]) for split in ("train", "val")},
    "detections.jsonl.gz": partial(_write_json_lines, _generate_images("train", "val", dataset="COCO")[1]),
    "predictions.jsonl": _write_v_coco_predictions,
    "results.pkl": _write_v_coco_predictions,
    **{
        f"{new}{name}.csv": partial(_write_table, name)
        for name in ("tracks", "segments", "videos")
        for new in ("", "new_")
    },
    "tracks.csv.gz": lambda path: write_tracks(_generate_videos().tracks, path),
    "predicted.csv": lambda path: write_segments(_generate_videos().segments[::2], path),
    "gtea": partial(_write_frame_labels, "groundTruth"),
    "results/split_1": partial(_write_frame_labels, ""),
    "gtea/splits/test.split1.bundle": lambda path: path.write_text("tea.txt\n"),
    "annotations": _write_plain_videos,
    "CAD-120": _write_plain_videos,
    "bimacs_derived_data": lambda path: _write_table("tracks", path / "tracks.csv"),
    "bimacs_rgbd_data_ground_truth": lambda path: _write_table("segments", path / "segments.csv"),
    "zed.tar.xz": _write_archive,
    "prepared/hico": _prepare_images,
    "prepared/cad120": _prepare_stream_data,
    **{f"runs/{name}": _train_image_run for name in ("mine", "images", "acp", "acp-0", "acp-1", "acp-2")},
    **{f"runs/baseline{seed}": partial(_train_image_run, config="acp_baseline") for seed in ("", "-0", "-1", "-2")},
    "runs/videos": _train_video_run,
    "photos": _write_photos,
    "labels.jsonl": _write_photo_labels,
    "roles.jsonl": partial(_write_photo_labels, verb="hold_obj"),
    "photo.jpg": lambda path: draw_scene().save(path),
    "clip.mp4": write_cup_video,
    "clips": lambda directory: [write_cup_video(directory / f"{name}.mp4") for name in "ab"],
}
_PAGE_WRITERS = {
    "koppula.md": {
        "features.tar.xz": _write_koppula_archive,
        "videos.csv": lambda path: path.write_text("video,subject\n1,Subject1\n2,Subject3\n"),
    },
    "detect.md": {"runs/mine": _train_photo_run},
    "label-studio.md": {"export.json": _write_label_studio_export, "runs/mine": _train_photo_run},
    "report.md": {"photos": _write_hico_photos},
    "vision.md": {"segments.csv": _write_clip_labels},
}
