"""Features without boxes, features on pairs, and given splits, in the plain and MS-TCN layouts."""

import numpy as np
import pytest

import hoi_jax
from hoi_jax.config import load_config
from hoi_jax.data.videos.clips import build_tracked_clips
from hoi_jax.data.videos.dataset import PreparedVideos
from hoi_jax.data.videos.folds import create_folds
from hoi_jax.errors import InputError
from hoi_jax.formats.videos.read import read_videos

ROWS = np.arange(8.0).reshape(4, 2)


@pytest.fixture
def write_plain(tmp_path, write_file):
    def write_arrays(arrays):
        write_file("segments.csv", "video,entity,kind,start,end,label\nv,ann,human,0,4,lift\n")
        write_file("entities.csv", "video,entity,kind,notes\nv,cup,object,red\n")
        (tmp_path / "features").mkdir()
        np.savez(tmp_path / "features" / "v.npz", **{"ann": ROWS, "cup": ROWS} | arrays)

    return write_arrays


@pytest.fixture
def dataset(tmp_path, write_file):
    """Three videos and two folds in MS-TCN's layout."""
    (tmp_path / "gtea" / "features").mkdir(parents=True)
    for index, video in enumerate(["a", "b.1", "c"]):
        write_file(f"gtea/groundTruth/{video}.txt", "take\ntake\npour\npour\n")
        np.save(tmp_path / "gtea" / "features" / f"{video}.npy", ROWS.T + index)
    bundles = {
        "train.split1": "a.txt\nb.1.txt",
        "test.split1": "c.txt",
        "train.split2": "c.txt",
        "test.split2": "a.txt",
    }
    for name, text in bundles.items():
        write_file(f"gtea/splits/{name}.bundle", text)
    return tmp_path / "gtea"


def test_entity_without_boxes_is_observed_where_it_has_features(tmp_path, write_plain):
    write_plain({"cup": np.where([[0], [1], [0], [1]], ROWS, np.nan), "cup->ann": ROWS})
    tracks = [(track.entity, track.kind, track.frames.tolist()) for track in read_videos(tmp_path).tracks["v"]]
    assert tracks == [("ann", "human", [0, 1, 2, 3]), ("cup", "object", [1, 3])]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"bowl": ROWS}, "'bowl' of video 'v' has features, but no box or segment states its kind"),
        ({"ann->mug": ROWS}, "'ann->mug' of video 'v' is not a pair of two of ann, cup"),
        ({"ann->ann": ROWS}, "is not a pair"),
        ({"ann->cup": ROWS[:3]}, "has 3 rows of features"),
    ],
)
def test_invalid_array_is_rejected(tmp_path, write_plain, arrays, message):
    write_plain(arrays)
    with pytest.raises(InputError, match=message):
        read_videos(tmp_path).features["v"]()


def test_bundles_become_folds_and_survive_conversion(dataset, tmp_path):
    hoi_jax.convert(dataset, tmp_path / "plain")
    assert hoi_jax.prepare_videos(tmp_path / "data", tmp_path / "plain")["all"]["folds"] == 2
    videos = PreparedVideos(tmp_path / "data").read()
    np.testing.assert_array_equal(videos.features["b.1"]()["person"], ROWS + 1)
    clips, config = build_tracked_clips(videos), load_config("assign_koppula").data
    assert {name: (fold.train, list(fold.test)) for name, fold in create_folds(clips, config).items()} == {
        "split1": (["a", "b.1"], ["c"]),
        "split2": (["c"], ["a"]),
        "none": (["a", "b.1", "c"], []),
    }
    config.folds = ("split3",)
    with pytest.raises(InputError, match="folds are split1, split2"):
        create_folds(clips, config)


def test_extra_feature_frame_is_dropped_with_a_warning(dataset, caplog):
    np.save(dataset / "features" / "a.npy", np.ones((2, 5)))
    assert read_videos(dataset).features["a"]()["person"].shape == (4, 2)
    assert "more or fewer frames" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("features/a.npy", ROWS, r"shape \(4, 2\); expected \(width, 4\)"),
        ("features/a.npy", np.ones((2, 8)), r"shape \(2, 8\)"),
        ("features/a.npy", np.array([[{}]]), "cannot be read as an .npy file of numbers"),
        ("splits/test.split1.bundle", "a.txt\n", "in both train and test of fold split1"),
        ("splits/test.split1.bundle", "d.txt\n", "The splits list d, which have no labels"),
        ("splits/test.split3.bundle", "a.txt\n", "Fold split3 has no train video"),
    ],
)
def test_invalid_dataset_is_rejected(dataset, tmp_path, name, content, message):
    (dataset / name).write_text(content) if isinstance(content, str) else np.save(dataset / name, content)
    with pytest.raises(InputError, match=message):
        hoi_jax.prepare_videos(tmp_path / "data", features=dataset)
