from collections import Counter

import numpy as np
import pytest

import hoi_jax
from hoi_jax import InputError
from hoi_jax.api.report import examine, write_analysis_report
from hoi_jax.formats.videos.write import write_videos
from hoi_jax.records import Segment
from hoi_jax.report.confusion import plot_confusion
from hoi_jax.report.figures import render_svg
from hoi_jax.report.timelines import Timeline, find_attention_pairs, plot_attention, plot_timeline
from hoi_jax.tasks.videos.predictions import VideoDetails
from tests.api.helpers import (
    CAD120_LABELS,
    GOLDEN_OVERRIDES,
    build_golden_clip,
    load_golden_arrays,
    make_three_subject_clips,
    train_video_run,
)
from tests.report.pages import SPECIAL_NAMES, Page
from tests.tasks.videos.helpers import build_video_set

pytestmark = [pytest.mark.usefixtures("quick_compilation"), pytest.mark.filterwarnings("error::UserWarning")]

LABELS = dict(zip(["idle", "lift", "reach", "moved", "still"], SPECIAL_NAMES, strict=False))


def use_special_names(clip):
    entities = {"human_0": "$_{<i>$"}
    name, subjects = f"<script>{clip.name}", tuple(f"_${subject}$" for subject in clip.info.subjects)
    segments = {
        entities.get(entity, entity): tuple(
            row._replace(video=name, entity=entities.get(entity, entity), label=LABELS[row.label]) for row in rows
        )
        for entity, rows in clip.segments.items()
    }
    tracks = tuple(track._replace(entity=entities.get(track.entity, track.entity)) for track in clip.tracks)
    return clip._replace(name=name, info=clip.info._replace(subjects=subjects), tracks=tracks, segments=segments)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run with two of its three folds, and the model trained on all videos."""
    clips = [use_special_names(clip) for clip in make_three_subject_clips()]
    folds = ["_$a$", "_$b$", "none"]
    return train_video_run(tmp_path_factory.mktemp("videos"), clips, "boxes_video", folds, {"train.stages": "learned"})


def test_page_matches_evaluate_and_escapes_names(run, tmp_path):
    analysis = examine(run.path)
    page = Page(write_analysis_report(analysis, tmp_path / "page.html"))
    assert analysis.scores == hoi_jax.evaluate(run.path)
    assert page.headings == ["Scores", "Learning curves", "Confusion", "Timelines", "Config"]
    assert "Missing folds: _$c$" in page.text
    assert f"{analysis.scores['human']['edit']:.2f} ± {analysis.scores['std']['human']['edit']:.2f}" in page.texts
    assert {*SPECIAL_NAMES[:4], "_$a$", "$_{<i>$", "← $_{<i>$", "boundary"} <= set(page.svg_texts)
    f1_sums = [sum(timeline.scores[kind]["f1@50"] for kind in ("human", "object")) for timeline in analysis.timelines]
    assert len(f1_sums) == 4
    assert f1_sums == sorted(f1_sums, reverse=True)


def test_confusion_diagonal_equals_micro_f1(run):
    analysis = examine(run.path, fold="_$a$")
    assert {row["fold"] for row in analysis.history} == {"_$a$"}
    for kind, confusion in analysis.confusion.items():
        correct_count = sum(count for (true, predicted), count in confusion.items() if true == predicted)
        assert 100 * correct_count / confusion.total() == pytest.approx(analysis.scores[kind]["micro_f1"])


def test_model_trained_on_all_videos_has_no_scores(run):
    page = Page(hoi_jax.write_report(run.path, fold="none"))
    assert page.headings == ["Learning curves", "Training videos", "Config"]
    assert "no video was held out" in page.text


def test_birnn_page_has_no_boundaries_or_attention(tmp_path):
    run = train_video_run(tmp_path, make_three_subject_clips(), "birnn_independent", ["a"])
    page = Page(hoi_jax.write_report(run.path))
    assert "predicted" in page.svg_texts
    assert not {"boundary", "Attention"} & set(page.texts)
    with pytest.raises(InputError, match="`photos` cannot be used with videos"):
        hoi_jax.write_report(run.path, photos=tmp_path)


def test_imported_model_has_no_curves_and_requires_data(real_data, tmp_path):
    torch = pytest.importorskip("torch")
    arrays, weights = load_golden_arrays(real_data, "cad120")
    torch.save(
        {"model_state_dict": {key: torch.tensor(value) for key, value in weights.items()}}, tmp_path / "model.tar"
    )
    hoi_jax.import_checkpoint(
        tmp_path / "model.tar", "assign_cad120", tmp_path / "run", fold="1", overrides=GOLDEN_OVERRIDES
    )
    with pytest.raises(InputError, match="`data`"):
        hoi_jax.write_report(tmp_path / "run")
    write_videos(build_video_set([build_golden_clip(arrays, CAD120_LABELS, "dense")]), tmp_path / "plain")
    hoi_jax.prepare_videos(tmp_path / "data", tmp_path / "plain")
    page = Page(hoi_jax.write_report(tmp_path / "run", data=tmp_path / "data"))
    assert page.headings == ["Scores", "Confusion", "Timelines", "Config"]
    assert "Missing folds: Subject3" in page.text


def test_evaluate_rejects_unknown_background_label(run):
    with pytest.raises(InputError, match=r"\bunder\b.*Did you mean _under"):
        hoi_jax.evaluate(run.path, protocol="ms-tcn", background="under")
    default_scores, excluded_scores = (
        hoi_jax.evaluate(run.path, protocol="ms-tcn", background=names) for names in ((), "_under")
    )
    assert default_scores["human"]["edit"] != excluded_scores["human"]["edit"]


def test_confusion_rows_are_normalized_by_true_label():
    figure = plot_confusion(Counter({("a", "a"): 1, ("b", "a"): 2, ("b", "c"): 1, ("b", None): 1}))
    axes = figure.axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["b", "a", "c", "(nothing)"]
    assert axes.collections[0].get_array().tolist() == [[0, 0.5, 0.25, 0.25], [0, 1, 0, 0], [None] * 4]


def test_segment_attention_is_taken_from_its_last_step():
    weights = np.zeros((4, 3, 3))
    weights[:, 0, 1] = [0.1, 0.2, 0.3, 0.4]
    ends = np.tile([[False], [True]], (2, 3))
    details = VideoDetails(("ann", "cup", "pot"), np.arange(4), ends * 1.0, ends, 0 * weights, weights)
    timeline = Timeline("video", 4, {"ann": "human", "cup": "object", "pot": "object"}, [], [], details)
    assert plot_attention(timeline, "segment").axes[0].collections[0].get_array().tolist() == [[0.2, 0.2, 0.4, 0.4]]
    with pytest.raises(InputError, match="no entity attends to several senders"):
        plot_attention(timeline, "frame")


def test_attention_omits_only_the_sole_sender_of_a_kind():
    weights = np.array([[[0, 1, 1e-9], [1, 0, 1], [1, 1, 0]]])
    details = VideoDetails(
        ("ann", "cup", "pot"), np.arange(1), np.ones((1, 3)), np.ones((1, 3), bool), weights, weights
    )
    timeline = Timeline("video", 1, {"ann": "human", "cup": "object", "pot": "object"}, [], [], details)
    assert find_attention_pairs(timeline) == [(0, 1), (0, 2)]


def test_svg_size_is_bounded_for_long_video_with_many_entities():
    rows = [
        Segment("video", f"cup_{entity}", "object", start, start + 50, f"label_{start % 7}")
        for entity in range(14)
        for start in range(0, 50_000, 50)
    ]
    svg = render_svg(plot_timeline(Timeline("video", 50_000, {row.entity: row.kind for row in rows}, rows, rows)))
    assert len(svg) < 300_000
    assert "12 of 14 entities" in svg
