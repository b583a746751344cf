"""Verbs without an object, verbs with two roles, and priors from another dataset."""

import pickle
from collections import defaultdict

import pytest

import hoi_jax
from hoi_jax.errors import InputError
from hoi_jax.tasks.images.metadata import load_image_metadata
from tests.formats.images.helpers import create_triplet, list_rows, write_lines
from tests.tasks.images.scenes import prepare_dataset, train_tiny_model

NO_OBJECT = {"object": None, "object_class": None}


def generate_v_coco_scenes(first_id, count):
    """Returns images of tall batters and of people who hold an invisible object. Each has an unlabeled person."""
    truth, detections = [], []
    for index in range(count):
        is_batter = index % 2
        person, unlabeled_person = (
            [100 + index, 100, 200 + index, 200 + 200 * is_batter + first_id % 2],
            [500, 10, 600, 300],
        )
        bat, ball = [180, 120 + index, 290, 150 + index], [300, 90, 320, 110]
        roles = [("hit_instr", "baseball_bat", bat), ("hit_obj", "sports_ball", ball)] * is_batter
        verbs = ["hit", "stand"] if is_batter else ["smile", "hold", "hold_obj"]
        pairs = [{"human": person, "verb": verb} | NO_OBJECT for verb in verbs]
        pairs += [{"human": person, "verb": verb, "object_class": name, "object": box} for verb, name, box in roles]
        boxes = [("person", person), ("person", unlabeled_person), ("baseball_bat", bat), ("sports_ball", ball)]
        image = {"image": f"COCO_val2014_{first_id + index:012d}.jpg", "width": 640, "height": 480}
        truth.append(image | {"interactions": pairs, "ignore": [unlabeled_person]})
        detections.append(image | {"detections": [{"class": name, "box": box, "score": 0.99} for name, box in boxes]})
    return truth, detections


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("v-coco")
    prepare_dataset(
        directory, {"train": generate_v_coco_scenes(1, 18), "test": generate_v_coco_scenes(100, 6)}, vocabulary="v-coco"
    )
    train_tiny_model(
        directory / "data", directory / "run", "acp_vcoco", {"train.epochs": 20, "train.learning_rate": 0.03}
    )
    return directory


def test_agents_and_roles_are_learned_and_round_trip_in_both_formats(directory, tmp_path):
    evaluated = hoi_jax.evaluate(directory / "run")
    assert evaluated.pop("before_projection")["protocol"] == "v-coco"
    assert min(evaluated["agent"], evaluated["role_scenario_1"]) > 95
    detections_path = directory / "test_detections.jsonl"
    hoi_jax.predict(directory / "run", detections_path, tmp_path / "out.jsonl")
    hoi_jax.predict(directory / "run", detections_path, tmp_path / "results", to_format="v-coco-results")
    assert len(pickle.loads((tmp_path / "results").read_bytes())[0]["hit_instr"]) == 5
    for predictions in (tmp_path / "out.jsonl", (tmp_path / "results").rename(tmp_path / "results.pkl")):
        assert hoi_jax.score(directory / "test.jsonl", predictions) == evaluated


def test_agent_score_is_at_least_maximum_role_score(directory, tmp_path):
    predictions = hoi_jax.predict(directory / "run", directory / "test_detections.jsonl", details=tmp_path / "details")
    scores = defaultdict(list)
    for image, verb, object_class, human, box, score in list_rows(predictions.after_projection):
        assert (box is None) == (not object_class)
        scores[image, *human, verb].append(score)
    people = {key[:-1] for key in scores}
    assert len(people) == 12
    for person in people:
        [agent] = scores[*person, "hit"]
        assert agent >= max(scores[*person, "hit_instr"] + scores[*person, "hit_obj"])


def test_compare_bins_roles_by_pair_count_over_all_objects(directory):
    comparison = hoi_jax.compare(directory / "run", directory / "run", bins=[1, 20])
    assert [(group["min_samples"], group["classes"], group["gain"]) for group in comparison["bins"]] == [(1, 3, 0)]


def test_hico_det_priors_are_translated(directory, tmp_path):
    verbs = [("ride", "sit_on"), ("ride",), ("wash",)]
    images = [
        {
            "image": f"HICO_train2015_{index:08d}.jpg",
            "interactions": [create_triplet(verb=verb, object_class="bicycle") for verb in image_verbs],
        }
        for index, image_verbs in enumerate(verbs, 1)
    ]
    config = f"acp_vcoco_hico_priors:{write_lines(tmp_path / 'hico.jsonl', *images)}"
    metadata = load_image_metadata(train_tiny_model(directory / "data", tmp_path / "run", config))
    vocabulary, pooled = metadata.class_table.vocabulary, metadata.priors.pooled
    counts = {verb: count for verb, count in zip(vocabulary.verbs, pooled.occurrences, strict=True) if count}
    assert counts == {"ride": 2, "ride_instr": 2, "sit": 1, "sit_instr": 1}
    assert pooled.present[vocabulary.verbs.index("ride_instr"), vocabulary.verbs.index("sit_instr")] == 0.5
    assert hoi_jax.evaluate(tmp_path / "run")["agent"] > 0


def test_priors_source_without_common_classes_is_rejected(directory, data_directory, tmp_path):
    with pytest.raises(InputError, match="none of the classes"):
        train_tiny_model(
            directory / "data", tmp_path / "run", overrides={"priors.source": data_directory.parent / "train.jsonl"}
        )
