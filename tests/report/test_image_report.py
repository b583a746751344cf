import json
import shutil

import numpy as np
import pytest
from PIL import Image

import hoi_jax
from hoi_jax import InputError
from hoi_jax.api.report import examine
from hoi_jax.cli.main import main
from hoi_jax.metrics.error_analysis import OUTCOMES
from hoi_jax.report.cases import best_cases, overlooked_cases, worst_cases
from hoi_jax.report.classes import plot_ap_by_count
from hoi_jax.report.curves import plot_curves
from hoi_jax.report.html import check_report_path
from hoi_jax.report.overlays import plot_case
from hoi_jax.report.photos import find_photos
from tests.api.images.test_v_coco import generate_v_coco_scenes
from tests.report.pages import SPECIAL_NAMES, Page
from tests.tasks.images.scenes import generate_scenes, prepare_dataset, train_tiny_model

pytestmark = [pytest.mark.usefixtures("quick_compilation"), pytest.mark.filterwarnings("error::UserWarning")]

INTERACTIONS = [
    (SPECIAL_NAMES[1], (0, 70), SPECIAL_NAMES[:3]),
    (SPECIAL_NAMES[1], (120, 0), SPECIAL_NAMES[3:]),
    (SPECIAL_NAMES[0], (20, -50), ["hold", "sip"]),
]
SECTIONS = ["Scores", "Learning curves", "Classes", "False positives", "Cases", "Co-occurrence", "Config"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A zero-shot run whose class names contain markup, formulas and wide characters."""
    directory = tmp_path_factory.mktemp("images")
    data = prepare_dataset(
        directory,
        {"train": generate_scenes("train", 30, INTERACTIONS), "test": generate_scenes("test", 9, INTERACTIONS)},
    )
    (directory / "unseen.csv").write_text(f"verb,object\nsip,{SPECIAL_NAMES[0]}\n")
    overrides = {"train.epochs": 4, "train.learning_rate": 0.02, "data.unseen": str(directory / "unseen.csv")}
    return train_tiny_model(data, directory / "<b>run", overrides=overrides)


@pytest.fixture(scope="module")
def analysis(run):
    return examine(run)


def test_page_shows_scores_and_photos_and_escapes_names(run, analysis, tmp_path, capsys):
    (tmp_path / "deep").mkdir()
    for index in range(9):
        Image.new("L", (320, 240), 90).save(tmp_path / "deep" / f"test_{index}.jpg")
    assert main(["report", str(run), "--photos", str(tmp_path)]) == 0
    assert capsys.readouterr().out == f"{run / 'report.html'}\n"
    page, scores = Page(run / "report.html"), hoi_jax.evaluate(run)
    assert analysis.scores == scores
    assert page.headings == SECTIONS
    assert page.photo_count == page.tags.count("figure") > 4
    assert {f"{scores[key]:.2f}" for key in ("full", "unseen")} | {"<b>run"} <= set(page.texts)
    assert f"sip {SPECIAL_NAMES[0]} (unseen)" in page.texts
    assert f"{analysis.verdicts.counts()[:, 1:].sum():,}" == page.texts[page.texts.index("false positives") + 2]
    assert set(SPECIAL_NAMES) - set(page.svg_texts) == {SPECIAL_NAMES[4]}
    assert "longlonglon…longlonglong" in page.svg_texts


def test_report_overwrites_only_an_earlier_report(run, tmp_path):
    shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints", "report.html"))
    path = hoi_jax.write_report(tmp_path / "run")
    first_page = path.read_bytes()
    assert hoi_jax.write_report(tmp_path / "run").read_bytes() == first_page
    path.write_text("<!DOCTYPE html>user file")
    with pytest.raises(InputError, match="is not a report of hoi-jax"):
        hoi_jax.write_report(tmp_path / "run")
    assert path.read_text() == "<!DOCTYPE html>user file"


def test_report_of_release_0_1_0_can_be_overwritten(tmp_path):
    head = '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="hoi-jax">\n'
    (tmp_path / "report.html").write_text(head)
    check_report_path(tmp_path / "report.html")


def test_run_without_checkpoint_shows_partial_learning_curves(run, tmp_path):
    shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    with (tmp_path / "run/metrics.jsonl").open("a") as file:
        file.write('{"fold": "all", "sta')
    page = Page(hoi_jax.write_report(tmp_path / "run"))
    assert page.headings == ["Learning curves", "Co-occurrence", "Config"]
    assert "has not saved a model yet" in page.text


def test_unfinished_run_with_moved_data_requires_data_and_has_a_note(run, analysis, tmp_path):
    moved_run = shutil.copytree(run, tmp_path / "run")
    (moved_run / "run.json").write_text(
        json.dumps(json.loads((moved_run / "run.json").read_text()) | {"data": ["missing"]})
    )
    for path in moved_run.glob("checkpoints/*/*/*/progress/metadata"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"finished": False}))
    with pytest.raises(InputError, match="`data`"):
        hoi_jax.write_report(moved_run)
    moved_analysis = examine(moved_run, data=run.parent / "data")
    assert (moved_analysis.scores, analysis.notes) == (analysis.scores, [])
    assert moved_analysis.notes == ["Training is not finished, so these results may still change."]


def test_v_coco_run_without_test_split_reports_validation_scores(tmp_path):
    data = prepare_dataset(tmp_path, {"train": generate_v_coco_scenes(1, 18)}, vocabulary="v-coco")
    run = train_tiny_model(data, tmp_path / "run", "acp_vcoco", {"data.validation_fraction": 0.3})
    page = Page(hoi_jax.write_report(run))
    assert page.headings == SECTIONS
    assert "These are the validation images" in page.text
    assert {"Role, scenario 1", "hit_instr"} <= set(page.texts)

    config = json.loads((run / "config.json").read_text())
    config["data"]["validation_fraction"] = 0.0
    (run / "config.json").write_text(json.dumps(config))
    assert "no held-out labels" in examine(run).notes[0]
    with pytest.raises(InputError, match="no labels to score"):
        examine(run, split="val")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--photos", "nowhere"], "--photos nowhere is not a directory"),
        (["--photos", "."], "has no photo of the scored images"),
        (["--out", "report.pdf"], "--out report.pdf must end in .html"),
        (["--fold", "a"], "--fold cannot be used with images"),
    ],
)
def test_invalid_flag_exits_without_writing(run, flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["report", str(run), "--out", "page.html", *flags]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_cases_have_the_highest_and_lowest_scores(analysis):
    matches = analysis.verdicts
    score = matches.predictions.score[matches.row]
    assert best_cases(matches)[0].predicted.score == score[matches.outcome == 0].max()
    assert overlooked_cases(matches)[0].predicted.score == score[matches.outcome == 0].min()
    worst = worst_cases(matches, "wrong verb")[0]
    assert worst.predicted.score == score[matches.outcome == OUTCOMES.index("wrong verb")].max()
    assert len(worst.true_names) == 3
    assert worst.predicted.name not in worst.true_names
    assert worst_cases(matches, "duplicate") == []


def test_corrupt_photo_or_mismatched_aspect_ratio_is_not_drawn(analysis, tmp_path, caplog):
    case = best_cases(analysis.verdicts)[0]
    (tmp_path / "corrupt.jpg").write_text("not an image")
    Image.new("RGB", (48, 64)).save(tmp_path / "tall.jpg")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (48, 64)).save(tmp_path / "rotated.jpg", exif=exif)
    image_counts = [
        len(plot_case(case, tmp_path / f"{name}.jpg").axes[0].images) for name in ("corrupt", "tall", "rotated")
    ]
    assert image_counts == [0, 0, 1]
    assert "is 48 x 64, but annotated as 640 x 480" in caplog.text


def test_photos_are_matched_by_name_only_inside_the_directory(tmp_path):
    for name in ("secret.jpg", "in/a/1.jpg", "in/b/1.jpg", "in/COCO_val2014_000000000042.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    photos = find_photos(tmp_path / "in", ["42", "1.jpg", "b/1.jpg", "../secret.jpg", str(tmp_path / "secret.jpg")])
    assert photos == {"42": tmp_path / "in/COCO_val2014_000000000042.jpg", "b/1.jpg": tmp_path / "in/b/1.jpg"}


def test_plots_contain_their_data_and_render_in_a_notebook(analysis):
    figure = plot_ap_by_count({"a": 10.0, "b": None, "c": 30.0}, {"a": 5}, unseen={"c"})
    assert [line.get_xydata().tolist() for line in figure.axes[0].lines] == [[[5, 10]], [[0, 30]]]
    assert figure._repr_svg_().startswith("<svg")
    (line,) = plot_curves(analysis.history, "validation/score").axes[0].lines
    assert line.get_ydata()[line.get_markevery()[0]] == np.max(line.get_ydata())
    with pytest.raises(InputError, match="Logged metrics: train/anchor"):
        plot_curves(analysis.history, "loss")
