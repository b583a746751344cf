import gzip
import json
import pickle
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from hoi_jax import limits
from hoi_jax.errors import InputError
from hoi_jax.formats.images.read import read_detections, read_interactions
from hoi_jax.formats.videos import features, tracks
from hoi_jax.formats.videos.read import read_videos
from hoi_jax.formats.videos.zarr_store import read_array
from hoi_jax.io import files, mat
from hoi_jax.io import pickle as pickle_io


def test_manual_documents_each_limit():
    page = (Path(__file__).parents[1] / "docs/limits.md").read_text()
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            (row,) = (line for line in page.splitlines() if f"`{name}`" in line)
            assert f"| {value >> 30} GiB" in row if name.endswith("BYTES") else f"| {value:,} " in row


def test_gzip_expansion_ratio_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "GZIP_RATIO_EXEMPT_BYTES", 1000)
    (tmp_path / "oversized.gz").write_bytes(gzip.compress(b"\n" * 10**6))
    with pytest.raises(InputError, match="200 times its size"):
        files.read_text(tmp_path / "oversized.gz")
    text = "\n".join(map(str, range(10_000)))
    (tmp_path / "valid.gz").write_bytes(gzip.compress(text.encode()))
    assert files.read_text(tmp_path / "valid.gz") == text


@pytest.mark.parametrize(("name", "encode"), [("a.pkl", bytes), ("a.pkl.gz", gzip.compress)])
def test_pickle_size_is_limited(tmp_path, monkeypatch, name, encode):
    monkeypatch.setattr(pickle_io, "MAX_PICKLE_BYTES", 1000)
    (tmp_path / name).write_bytes(encode(pickle.dumps(["a" * 2000])))
    with pytest.raises(InputError, match=f"^[^:]*{name}: over the limit of 1,000 bytes"):
        read_interactions(tmp_path / name)


def test_mat_limit_applies_to_uncompressed_size(tmp_path, monkeypatch):
    monkeypatch.setattr(mat, "MAX_MAT_BYTES", 10_000)
    savemat(tmp_path / "a.mat", {"bbox_test": {"nested": np.zeros(10_000)}}, do_compression=True)
    with pytest.raises(InputError, match="over the limit of 10,000 bytes"):
        read_interactions(tmp_path / "a.mat")


def test_mat_declared_cell_count_is_limited(tmp_path):
    path = tmp_path / "a.mat"
    savemat(path, {"all_boxes": np.full((3, 5), "", object)})
    path.write_bytes(path.read_bytes().replace(struct.pack("<ii", 3, 5), struct.pack("<ii", 10**5, 10**5), 1))
    with pytest.raises(InputError, match="over the limit"):
        read_interactions(path)


def test_hdf5_array_size_is_checked_before_reading(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.create_dataset("image/boxes_scores_rpn_ids", (10**10, 6), float, chunks=(10, 6))
    with pytest.raises(InputError, match="/image/boxes_scores_rpn_ids: over the limit"):
        list(read_detections(tmp_path / "a.hdf5"))


@pytest.mark.parametrize("shape", [[10**8, 4], [10**6, 10**6]])
def test_zarr_array_size_is_checked_before_reading(tmp_path, shape):
    (tmp_path / ".zarray").write_text(json.dumps({"shape": shape, "chunks": [1, 1], "dtype": "<f4"}))
    with pytest.raises(InputError, match="over the limit"):
        read_array(tmp_path, (None, None))


def test_npz_limit_applies_to_uncompressed_size(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "MAX_FEATURE_BYTES", 10_000)
    np.savez_compressed(tmp_path / "v.npz", ann=np.zeros((100, 100)))
    with pytest.raises(InputError, match="over the limit"):
        read_videos([], features=tmp_path).features["v"]()


def test_pair_count_per_image_is_limited(tmp_path):
    pairs = [{"human": [0, 0, 9, 9], "verb": "wave"}] * (limits.MAX_BOXES_PER_IMAGE + 1)
    (tmp_path / "a.jsonl").write_text(json.dumps({"image": "a", "interactions": pairs}))
    with pytest.raises(InputError, match="10,001 labeled pairs"):
        read_interactions(tmp_path / "a.jsonl")


@pytest.mark.parametrize("limit", ["MAX_ENTITIES", "MAX_PARTS", "MAX_BOXES_PER_VIDEO"])
def test_entity_part_and_box_counts_are_limited(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(tracks, limit, 2)
    rows = "".join(f"v,0,{entity},human,{part},0,0,9,9\n" for entity in "abc" for part in "xyz")
    (tmp_path / "t.csv").write_text(f"video,frame,entity,kind,part,x1,y1,x2,y2\n{rows}")
    with pytest.raises(InputError, match="is over the limit of 2"):
        read_videos(tmp_path / "t.csv")
