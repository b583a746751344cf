"""Built-in and user-defined vocabularies, zero-shot splits and the HICO-DET to V-COCO map."""

import json

import pytest

from hoi_jax.errors import InputError
from hoi_jax.records import NO_OBJECT, Vocabulary
from hoi_jax.vocabularies import (
    COCO_CLASSES,
    VCOCO_ROLES,
    load_unseen_classes,
    load_vocabulary,
    match_built_in_vocabulary,
    translate_hico_class,
    write_vocabulary,
)
from hoi_jax.vocabularies.verb_map import load_verb_rules

HICO, VCOCO = load_vocabulary("hico-det"), load_vocabulary("V_COCO")


def test_built_in_vocabularies_have_published_sizes():
    assert (len(HICO.classes), len(HICO.verbs), len(HICO.rare)) == (600, 117, 138)
    assert set(HICO.objects) == set(COCO_CLASSES.values())
    assert (len(VCOCO_ROLES), sum(map(len, VCOCO_ROLES.values())), len(VCOCO.verbs)) == (26, 25, 51)
    assert {name for verb, name in VCOCO.classes if verb == "throw_obj"} == {NO_OBJECT, "sports_ball", "frisbee"}


def test_built_in_tables_equal_published_annotations(real_data):
    annotations = json.loads((real_data / "hico-det/instances_test2015.json").read_text())
    classes = tuple(
        (annotations["verbs"][verb], annotations["objects"][name]) for _, name, verb in annotations["correspondence"]
    )
    assert HICO.classes == classes
    assert HICO.rare == {classes[index] for index in annotations["rare"]}
    splits = json.loads((real_data / "hico-det/zero_shot_unseen.json").read_text())
    for name, indices in zip(("rf-uc", "nf-uc", "uo", "uv"), splits.values(), strict=True):
        assert load_unseen_classes(name, HICO) == {classes[index] for index in indices}
    actions = json.loads((real_data / "v-coco/val_labels.json").read_text())
    assert list(VCOCO_ROLES.items()) == [(row["action_name"], tuple(row["role_name"][1:])) for row in actions]


def test_zero_shot_splits_match_their_definitions():
    assert load_unseen_classes("RF-UC", HICO) <= HICO.rare
    assert not load_unseen_classes("nf_uc", HICO) & HICO.rare
    assert len({name for _, name in load_unseen_classes("uo", HICO)}) == 12
    assert len({verb for verb, _ in load_unseen_classes("uv", HICO)}) == 20
    with pytest.raises(InputError, match="is for HICO-DET"):
        load_unseen_classes("uo", VCOCO)


def test_user_defined_unseen_classes_must_be_in_vocabulary(tmp_path):
    path = tmp_path / "unseen.csv"
    path.write_text("verb,object\nSit on,Bench\n")
    assert load_unseen_classes(path, HICO) == {("sit_on", "bench")}
    path.write_text("verb,object\nride,bycicle\n")
    with pytest.raises(InputError, match="Did you mean ride bicycle"):
        load_unseen_classes(path, HICO)


def test_built_in_vocabulary_is_inferred_from_classes_and_image_names():
    two_classes = [("ride", "bicycle"), ("hold", "cup")]
    assert match_built_in_vocabulary(HICO.classes[:200]) is HICO
    assert match_built_in_vocabulary(two_classes, ["HICO_test2015_00000001.jpg"]) is HICO
    assert match_built_in_vocabulary(two_classes) is None
    assert match_built_in_vocabulary(two_classes, ["custom.jpg"]) is None
    assert match_built_in_vocabulary([]) is None
    assert match_built_in_vocabulary([*HICO.classes, ("ride", "scooter")]) is None
    assert match_built_in_vocabulary([("hold", NO_OBJECT), ("hold_obj", "cup")]) is VCOCO
    assert match_built_in_vocabulary([("walk", NO_OBJECT), ("hold", "cup")]) is None


@pytest.mark.parametrize(
    "vocabulary",
    [
        HICO,
        VCOCO,
        Vocabulary((("=1+1", "@a"), ("null", "na"), ("持つ", 'a,"b"'), ("'-", "")), frozenset({("null", "na")})),
    ],
)
def test_vocabulary_round_trips_through_csv(tmp_path, vocabulary):
    write_vocabulary(vocabulary, tmp_path / "classes.csv")
    assert load_vocabulary(tmp_path / "classes.csv") == vocabulary
    assert "\n=" not in (tmp_path / "classes.csv").read_text()


def test_vocabulary_is_read_from_spreadsheet_export(tmp_path):
    path = tmp_path / "classes.csv"
    path.write_bytes("\ufeffMy classes;;\r\n;;\r\nObject;Verb;Rare\r\nDining table;Sit at;TRUE\r\n;wave;\r\n".encode())
    pair = ("sit_at", "dining_table")
    assert load_vocabulary(path) == Vocabulary((pair, ("wave", NO_OBJECT)), frozenset({pair}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("verb,object\nride,horse\nTotal,1\n", "a note or a total"),
        ("verb,object\nride,horse\nSource: survey,\n", "a note or a total"),
        ("verb,object,is_rare\nride,horse,1\n", "unknown column 'is_rare'"),
        ("verb,object,rare\nride,horse,maybe\n", "line 2: rare is 'maybe'"),
        ("verb,object,rare\nride,horse,1\nRide,horse,0\n", "line 3: ride horse is listed both"),
        ("verb,object\n,horse\n", "line 2: verb is empty"),
        ("verb,object\n", "lists no classes"),
    ],
)
def test_invalid_class_table_is_rejected(tmp_path, text, message):
    (tmp_path / "classes.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_vocabulary(tmp_path / "classes.csv")


def test_misspelled_vocabulary_name_gets_suggestion():
    with pytest.raises(InputError, match="Did you mean hico-det"):
        load_vocabulary("hico-dt")


@pytest.mark.parametrize(
    ("hico_class", "expected"),
    [
        (("sit_on", "bench"), [("sit_instr", "bench"), ("sit", NO_OBJECT)]),
        (("ride", "skateboard"), [("skateboard_instr", "skateboard"), ("skateboard", NO_OBJECT)]),
        (("ride", "horse"), [("ride_instr", "horse"), ("ride", NO_OBJECT)]),
        (("sit_at", "dining_table"), [("sit", NO_OBJECT)]),
        (("throw", "baseball_bat"), [("throw", NO_OBJECT)]),
        (("no_interaction", "cup"), []),
    ],
)
def test_hico_class_translates_to_v_coco_role_and_action(hico_class, expected):
    assert list(translate_hico_class(hico_class)) == expected


def test_verb_rules_reference_only_existing_classes():
    for rule in load_verb_rules():
        assert rule["verb"] in HICO.verbs
        assert {(rule["verb"], name) for name in rule["objects"].split()} <= set(HICO.classes)
        assert rule["role"] in ("", *VCOCO_ROLES[rule["action"]])


def test_last_class_without_object_is_accepted(tmp_path):
    (tmp_path / "classes.csv").write_text("verb,object\nride,horse\nsit down,\n")
    assert load_vocabulary(tmp_path / "classes.csv").classes == (("ride", "horse"), ("sit_down", ""))
