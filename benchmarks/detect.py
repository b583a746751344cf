"""Prints the seconds per photo of `detect`, after loading: `python -m benchmarks.detect PHOTOS...`."""

import sys
import time
from pathlib import Path

import hoi_jax
from hoi_jax.vision.media import find_media
from hoi_jax.vision.pictures import read_photo

if __name__ == "__main__":
    photos = [file for file in find_media(list(map(Path, sys.argv[1:]))) if not file.is_video]
    detector = hoi_jax.load_detector()
    for photo in photos:
        wall, cpu = time.perf_counter(), time.process_time()
        detector(read_photo(photo.path))
        print(f"{photo.name}: {time.perf_counter() - wall:.1f} s ({time.process_time() - cpu:.1f} s of CPU time)")
