"""CPU time and peak memory of reading and writing generated files, at a multiple of the benchmarks' sizes.

python benchmarks/large_files.py [MULTIPLE]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from hoi_jax.vocabularies import load_vocabulary

COMMANDS = (
    "convert truth.jsonl --out truth_again.jsonl",
    "convert detections.jsonl --out detections_again.jsonl",
    "convert tracks.csv segments.csv videos.csv --out plain",
    "convert plain --to cvat --out cvat",
    "convert cvat --out from_cvat",
)


def generate_inputs(directory: Path, multiple: int) -> None:
    """At a multiple of 1, about as many images and pairs as HICO-DET, and as many videos and boxes as CAD-120."""
    random, classes = np.random.default_rng(0), load_vocabulary("hico-det").classes
    boxes = np.sort(random.uniform(0, 480, (1000, 4))).round(1).tolist()

    def write_images(name: str, images: int, key: str, count: int, rows: list[dict]) -> None:
        texts = np.array([json.dumps(row) for row in rows], object)
        with (directory / name).open("w") as file:
            for image in range(images * multiple):
                file.write(f'{{"image": "{image}.jpg", "{key}": [{",".join(random.choice(texts, count))}]}}\n')

    pairs = [
        {"human": human, "object": box, "verb": verb, "object_class": name}
        for human, box, (verb, name) in zip(boxes, reversed(boxes), classes, strict=False)
    ]
    detections = [{"box": pair["object"], "class": pair["object_class"]} for pair in pairs]
    write_images("truth.jsonl", 38_000, "interactions", 3, pairs)
    write_images(
        "detections.jsonl", 38_000, "detections", 10, detections + [row | {"class": "person"} for row in detections]
    )

    videos, frames = range(125 * multiple), 500
    entities = ["person,human", *(f"object_{number},object" for number in range(4))]
    cells = [",".join(map(str, box)) for box in boxes]
    tables = {
        "tracks.csv": (
            "video,frame,entity,kind,x1,y1,x2,y2",
            (f"v{v},{f},{entity},{cells[f]}" for v in videos for f in range(frames) for entity in entities),
        ),
        "segments.csv": (
            "video,entity,kind,start,end,label",
            (f"v{v},{entity},{f},{f + 50},l{f}" for v in videos for entity in entities for f in range(0, frames, 50)),
        ),
        "videos.csv": ("video,frames,fps", (f"v{v},{frames},30" for v in videos)),
    }
    for name, (header, rows) in tables.items():
        with (directory / name).open("w") as file:
            file.write(f"{header}\n")
            file.writelines(f"{row}\n" for row in rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        generate_inputs(Path(temporary_directory), int(sys.argv[1]) if sys.argv[1:] else 10)
        for command in COMMANDS:
            arguments = [sys.executable, "-m", "hoi_jax", *command.split()]
            _, status, usage = os.wait4(
                subprocess.Popen(arguments, cwd=temporary_directory, stdout=subprocess.DEVNULL).pid, 0
            )
            if status:
                sys.exit(f"Failed: {command}")
            print(f"{usage.ru_utime + usage.ru_stime:6.1f} s {usage.ru_maxrss / 2**20:5.2f} GiB  {command}", flush=True)
