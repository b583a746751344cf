"""Leave-one-subject-out folds."""

from itertools import combinations

import pytest

from hoi_jax import InputError, load_config
from hoi_jax.data.videos.folds import create_folds
from tests.tasks.videos.helpers import make_clip


def create_clips(video_subjects):
    return [make_clip(seed, 3, 1, 0, subjects=subjects) for seed, subjects in enumerate(video_subjects)]


def build_folds(clips, config="assign_cad120", **data):
    return create_folds(clips, load_config(config, {f"data.{key}": value for key, value in data.items()}).data)


def test_each_subject_is_held_out_in_one_fold():
    clips = create_clips("abc" * 10)
    folds = build_folds(clips)
    assert list(folds) == ["a", "b", "c", "none"]
    for subject in "abc":
        train, val, test, _ = folds[subject]
        assert set(test) == {clip.name for clip in clips if clip.info.subjects == (subject,)}
        assert (len(train), len(val), len({*train, *val, *test})) == (18, 2, 30)
    assert (len(folds["none"].train), folds["none"].test) == (30, ())
    assert build_folds(clips[::-1]) == folds


def test_mphoi_fold_excludes_every_video_of_either_subject():
    clips = create_clips(combinations("12345", 2))
    pair = {clip.name: "".join(clip.info.subjects) for clip in clips}
    folds = build_folds(clips, "assign_mphoi")
    actual = {
        name: ([pair[video] for video in fold.test], sorted(pair[video] for video in (*fold.train, *fold.val)))
        for name, fold in folds.items()
        if name != "none"
    }
    assert actual == {
        "1+4": (["14"], ["23", "25", "35"]),
        "2+5": (["25"], ["13", "14", "34"]),
        "4+5": (["45"], ["12", "13", "23"]),
    }


@pytest.mark.parametrize("subject", ["", "a"])
def test_fewer_than_two_subjects_give_random_split(subject):
    folds = build_folds(create_clips([subject] * 25))
    train, val, test, _ = folds["split"]
    assert list(folds) == ["split", "none"]
    assert (len(train), len(val), len(test), len({*train, *val, *test})) == (18, 2, 5, 25)


def test_video_without_subject_is_logged_and_excluded(caplog):
    folds = build_folds(create_clips(["a", "b", ""]))
    assert "without a subject: video_2" in caplog.text
    assert [name for name, fold in folds.items() if "video_2" in (*fold.train, *fold.val, *fold.test)] == ["none"]


def test_fold_of_unknown_subject_raises():
    with pytest.raises(InputError, match="Fold z has no labeled video"):
        build_folds(create_clips("ab"), folds="z")


def test_subject_without_tracked_labeled_entity_raises():
    clips = create_clips("abc")
    with pytest.raises(InputError, match="Fold c has no labeled video, or none of its labeled entities has a track"):
        build_folds([*clips[:2], clips[2]._replace(tracks=())])
