"""The `score` command."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import hoi_jax
from hoi_jax.cli.main import main
from hoi_jax.formats.images.read import read_image_labels, read_interactions
from hoi_jax.metrics.images import score_interactions
from hoi_jax.records import KINDS
from hoi_jax.vocabularies.verb_map import translate_hico_triplets

IMAGE_ARGUMENTS = "--truth truth.jsonl --predictions predictions.jsonl"
VIDEO_ARGUMENTS = "--truth truth.csv --predictions predictions.csv"
HEADER = "video,entity,kind,start,end,label\n"


def format_line(image, *classes, **score):
    pair = {"human": [0, 0, 10, 10], "object": [5, 5, 20, 20]}
    rows = [pair | {"verb": verb, "object_class": name} | score for verb, name in map(str.split, classes)]
    return json.dumps({"image": image, "interactions": rows}) + "\n"


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "truth.jsonl": format_line("a.jpg", "lift crate")
        + format_line("b.jpg", "push cart")
        + format_line("empty.jpg"),
        "predictions.jsonl": format_line("a", "lift crate", "push carts", score=0.5)
        + format_line("c", "lift crate", score=0.9),
        "other.jsonl": format_line("z.jpg", "lift crate", score=0.9),
        "empty.jsonl": format_line("a.jpg"),
        "truth.csv": HEADER + "v,ann,human,0,4,background\nv,ann,human,4,8,pour\nv,cup,object,0,8,still\n",
        "predictions.csv": HEADER + "v,ann,human,2,8,pour\nv,bo,human,0,8,wait\n",
        "other.csv": HEADER + "w,ann,human,0,8,pour\n",
    }.items():
        Path(name).write_text(text)


@pytest.fixture
def score_command(capsys):
    def run_command(arguments):
        assert main(["score", "--json", *arguments.split()]) == 0
        out, err = capsys.readouterr()
        return json.loads(out), err

    return run_command


def test_image_scores_warn_about_unmatched_images_and_classes(score_command):
    scores, messages = score_command(IMAGE_ARGUMENTS)
    assert scores == {
        "protocol": "official",
        "full": 50,
        "rare": None,
        "non_rare": None,
        "interval": {"full": [0, 100], "rare": None, "non_rare": None},
        "per_class": {"lift crate": 100, "push cart": 0},
    }
    assert "images missing from the ground truth (1): c." in messages
    assert "images missing from the predictions (1): b.jpg." in messages
    assert "classes missing from the ground truth (1): push carts. Did you mean push cart?" in messages
    assert "never predicted (1): push cart." in messages


def test_predictions_dropped_by_protocol_are_logged(score_command):
    Path("predictions.jsonl").write_text(
        format_line("a", *["lift crate"] * 101, score=1) + format_line("empty", "lift crate", score=1)
    )
    messages = score_command(f"{IMAGE_ARGUMENTS} --protocol qpic")[1]
    assert "without a true pair (1): empty.jpg." in messages
    assert "images with more (1): a.jpg." in messages


def test_image_list_restricts_scored_images(score_command):
    Path("list.txt").write_text("a\nunknown\n")
    Path("predictions.jsonl").write_text(
        format_line("b", "lift crate", score=0.9) + format_line("a", "lift crate", score=0.5)
    )
    scores, messages = score_command(f"{IMAGE_ARGUMENTS} --images list.txt")
    assert scores["per_class"] == {"lift crate": 100}
    assert "list.txt lists images that are not in the ground truth (1): unknown." in messages
    assert "Ignored" not in messages


def test_custom_rare_and_unseen_classes_are_scored(score_command):
    Path("classes.csv").write_text("verb,object,rare\nlift,crate,1\npush,cart,0\n")
    Path("unseen.csv").write_text("verb,object\npush,cart\n")
    scores = score_command(f"{IMAGE_ARGUMENTS} --vocabulary classes.csv --unseen unseen.csv")[0]
    assert [scores[key] for key in ("rare", "non_rare", "unseen", "seen")] == [100, 0, 0, 100]


def test_empty_predictions_score_zero():
    assert hoi_jax.score("truth.jsonl", "empty.jsonl")["full"] == 0


def test_video_scores_warn_about_unmatched_entities_and_labels(score_command):
    scores, messages = score_command(VIDEO_ARGUMENTS)
    assert (scores["protocol"], scores["human"]["micro_f1"], scores["object"]["f1@10"]) == ("assign", 50, 0)
    assert "entities missing from the ground truth (1): human bo of v." in messages
    assert "entities missing from the predictions (1): object cup of v." in messages
    assert "do not cover (2)." in messages
    assert "labels missing from the ground truth (1): wait." in messages


def test_ms_tcn_protocol_excludes_background_labels(score_command):
    assert score_command(VIDEO_ARGUMENTS)[0]["human"]["edit"] == 50
    assert score_command(f"{VIDEO_ARGUMENTS} --protocol ms-tcn")[0]["human"]["edit"] == 100
    assert score_command(f"{VIDEO_ARGUMENTS} --protocol ms-tcn --background wait")[0]["human"]["edit"] == 50
    assert score_command(f"{VIDEO_ARGUMENTS} --protocol ms-tcn --background background")[0]["human"]["edit"] == 100
    assert (
        hoi_jax.score("truth.csv", "predictions.csv", protocol="ms-tcn", background="background")["human"]["edit"]
        == 100
    )


def test_ms_tcn_label_directories_are_scored():
    for name, text in {
        "groundTruth/v.txt": "cut\ncut\nmix\nmix\n",
        "results/v": "### Frame level recognition: ###\ncut mix mix mix",
    }.items():
        Path(name).parent.mkdir()
        Path(name).write_text(text)
    assert hoi_jax.score("groundTruth", "results", protocol="ms-tcn")["human"]["micro_f1"] == 75


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--truth truth.csv --predictions missing.csv", "missing.csv: no such file"),
        (
            "--truth truth.jsonl --predictions predictions.csv",
            "predictions.csv is in a video format, but truth.jsonl is not",
        ),
        ("--truth predictions.jsonl --predictions truth.jsonl", "truth.jsonl has no scores"),
        ("--truth empty.jsonl --predictions predictions.jsonl", "empty.jsonl: no interactions"),
        ("--truth truth.jsonl --predictions other.jsonl", "no images in common: other.jsonl has z.jpg"),
        ("--truth truth.csv --predictions other.csv", "no videos in common: other.csv has w"),
        (f"{IMAGE_ARGUMENTS} --protocol assign", "assign is not a protocol for images"),
        (f"{IMAGE_ARGUMENTS} --protocol v-coco", "the truth has lift, push"),
        (f"{IMAGE_ARGUMENTS} --background idle", "--background cannot be used with images"),
        (f"{IMAGE_ARGUMENTS} --unseen uv", "is for HICO-DET"),
        (f"{VIDEO_ARGUMENTS} --protocol qpic", "qpic is not a protocol for segments"),
        (f"{VIDEO_ARGUMENTS} --unseen uv --split test", "--unseen, --split cannot be used with videos"),
        (f"{VIDEO_ARGUMENTS} --protocol ms-tcn --background backgrund", "Did you mean background"),
    ],
)
def test_invalid_input_exits_with_message(arguments, message, capsys):
    assert main(["score", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert message in err


def test_scoring_and_converting_do_not_import_jax(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(hoi_jax.__file__).parents[1]))
    code = (
        "import sys, hoi_jax.api.convert; from hoi_jax.cli.main import main; sys.exit(main() or 'jax' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, "score", *IMAGE_ARGUMENTS.split()], check=True, capture_output=True)


def load_golden_scores(real_data, name):
    return json.loads((real_data / f"golden/{name}_expected.json").read_text())


@pytest.fixture(scope="module")
def hico_interactions(real_data):
    files = ("hico-det/instances_test2015.json", "golden/hico_predictions.jsonl.gz")
    return [read_interactions(real_data / file) for file in files]


@pytest.mark.parametrize(
    ("protocol", "evaluator"),
    [
        ("official", "official_matlab_grid"),
        ("known-object", "official_known_object_matlab_grid"),
        ("qpic", "qpic"),
        ("no-frills", "no_frills"),
        ("pocket", "pocket"),
    ],
)
def test_hico_det_equals_the_public_evaluators(real_data, hico_interactions, protocol, evaluator):
    labels = read_image_labels(real_data / "hico-det/anno.mat") if protocol == "known-object" else None
    scores, expected = (
        score_interactions(*hico_interactions, protocol=protocol, image_labels=labels),
        load_golden_scores(real_data, "hico"),
    )
    assert list(scores.pop("per_class").values()) == pytest.approx(expected[evaluator].pop("ap"), abs=1e-3)
    assert scores == pytest.approx(expected[evaluator] | {"protocol": protocol}, abs=1e-3)


def test_known_object_zero_shot_score_equals_reference(real_data):
    scores = hoi_jax.score(
        real_data / "hico-det/instances_test2015.json",
        real_data / "golden/hico_predictions.jsonl.gz",
        protocol="known-object",
        image_labels=real_data / "hico-det/anno.mat",
        unseen="rf-uc",
    )
    ap = load_golden_scores(real_data, "hico")["official_known_object_matlab_grid"]["ap"]
    unseen = json.loads((real_data / "hico-det/zero_shot_unseen.json").read_text())["rare_first"]
    assert scores["unseen"] == pytest.approx(sum(ap[index] for index in unseen) / len(unseen), abs=1e-3)


def test_v_coco_equals_the_public_evaluator_before_and_after_converting(real_data):
    truth = [real_data / "v-coco/val_labels.json", real_data / "v-coco/val_instances.json"]
    predictions, expected = real_data / "golden/vcoco_predictions.jsonl.gz", load_golden_scores(real_data, "vcoco")
    scores = hoi_jax.score(truth, predictions)
    for key in ("agent", "role_scenario_1", "role_scenario_2"):
        assert scores[key] == pytest.approx(expected[key]["mean_without_point"], abs=1e-3)
        assert scores[f"{key}_with_point"] == pytest.approx(expected[key]["mean"], abs=1e-3)
        assert scores["per_class"][key] == pytest.approx(expected[key]["ap"], abs=1e-3)
    hoi_jax.convert(truth, "plain.jsonl")
    assert hoi_jax.score("plain.jsonl", predictions) == scores


@pytest.mark.parametrize("protocol", ["assign", "ms-tcn"])
def test_segments_equal_the_public_evaluators(real_data, protocol):
    truth, predictions = real_data / "cad120/segments.csv", real_data / "golden/segments_predicted.csv"
    scores = hoi_jax.score(truth, predictions, protocol=protocol)
    for kind in KINDS:
        expected = load_golden_scores(real_data, "segments")[kind][protocol.replace("-", "_")]
        if expected.pop("tp_fp_fn", None):
            expected["micro_f1"] = expected.pop("accuracy")
        assert {key: scores[kind][key] for key in expected} == pytest.approx(expected, abs=1e-3)


def test_leave_out_skips_video_on_both_sides():
    both = Path("both.csv")
    both.write_text(Path("truth.csv").read_text() + "w,ann,human,0,8,wait\n")
    assert hoi_jax.score(both, "truth.csv")["human"]["f1@10"] == 50
    assert hoi_jax.score(both, "truth.csv", leave_out=["w"])["human"]["f1@10"] == 100


@pytest.mark.parametrize("text", ["v.txt\n", "#bundle\n./groundTruth/v.txt\n", "video,split\nv,test\n"])
def test_video_list_restricts_both_sides(score_command, text):
    Path("split.txt").write_text(text)
    Path("both.csv").write_text(Path("truth.csv").read_text() + "w,ann,human,0,8,wait\n")
    assert score_command("--truth both.csv --predictions truth.csv --video-list split.txt")[0]["human"]["f1@10"] == 100


def test_video_list_with_unknown_video_is_rejected():
    Path("split.txt").write_text("v\nx\n")
    with pytest.raises(hoi_jax.InputError, match="truth: x"):
        hoi_jax.score("truth.csv", "predictions.csv", video_list="split.txt")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("v,ann,human,1,5,background\nv,ann,human,5,9,pour\n", "count from 1 in predictions.csv"),
        ("v,ann,human,0,8,background\nv,ann,human,8,16,pour\n", "16 frames, as at another frame rate, but 8"),
        ("v,person,human,0,8,pour\n", "no entities in common"),
        ("v,ann,human,0,4,0\nv,ann,human,4,8,1\n", "no labels in common"),
    ],
)
def test_predictions_in_another_convention_are_rejected(rows, message):
    Path("predictions.csv").write_text(HEADER + rows)
    Path("videos.csv").write_text("video,frames\nv,8\n")
    with pytest.raises(hoi_jax.InputError, match=message):
        hoi_jax.score(["truth.csv", "videos.csv"], "predictions.csv")


def write_triplets(path, *rows):
    keys = ("verb", "object_class", "object", "score")
    triplets = [{"human": [0, 0, 10, 10]} | dict(zip(keys, row, strict=False)) for row in rows]
    Path(path).write_text(json.dumps({"image": "a.jpg", "interactions": triplets}))


def test_hico_det_verbs_are_mapped_onto_v_coco_truth(score_command):
    bat, cup = [5, 5, 20, 20], [30, 30, 40, 40]
    write_triplets("truth.jsonl", ("hold", None, None), ("hold_obj", "baseball_bat", bat), ("smile", None, None))
    # Only the maximum of the two verbs for the bat ranks above the cup.
    rows = ("hold", "baseball_bat", bat, 0.1), ("wield", "baseball_bat", bat, 0.9), ("hold", "cup", cup, 0.6)
    write_triplets("predictions.jsonl", *rows)
    scores, messages = score_command(IMAGE_ARGUMENTS)
    assert (scores["role_scenario_1"], scores["agent"]) == (100, 50) and "has HICO-DET's verbs" in messages
    assert "HICO-DET" not in score_command(f"{IMAGE_ARGUMENTS} --protocol official")[1]
    write_triplets("predictions.jsonl", ("wash", "cup", cup, 0.5))
    assert score_command(IMAGE_ARGUMENTS)[0]["agent"] == 0
    write_triplets("predictions.jsonl", ("hold", None, None, 0.5))  # V-COCO's action has the same name.
    scores, messages = score_command(IMAGE_ARGUMENTS)
    assert scores["agent"] == 50 and "HICO-DET" not in messages


def test_verb_map_keeps_one_row_per_role_and_action():
    ski, bench = [5, 5, 20, 20], [30, 30, 40, 40]
    rows = [("sit_on", "bench", bench, 0.4), ("sit_on", "chair", bench, 0.7), ("sit_at", "dining_table", ski, 0.8)]
    write_triplets("predictions.jsonl", *rows, ("no_interaction", "skis", ski, 0.9))
    table = translate_hico_triplets(read_interactions("predictions.jsonl")).to_table()
    columns = (table[name] for name in ("verb", "object_class", "object_x1", "score"))
    assert list(zip(*columns, strict=True)) == [("sit_instr", "chair", 30, 0.7), ("sit", "", None, 0.8)]
