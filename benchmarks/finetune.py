"""Compares `detect`, `finetune_image` and training from scratch, on V-COCO's photos.

python -m benchmarks.finetune DATA WORKDIR
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cyclopts
import numpy as np

import hoi_jax
from benchmarks.held_out_verbs import VERB_OF_ROLE, ensure_held_out_weights
from hoi_jax.formats.images.read import read_interactions
from hoi_jax.formats.images.write import write_interactions
from hoi_jax.metrics.images import score_interactions
from hoi_jax.records import PERSON, Interactions, Vocabulary, factorize_classes, select_images, select_rows
from hoi_jax.vision.interactions import weights_io
from hoi_jax.vocabularies import write_vocabulary

_ROLE_OF_VERB = {verb: role for role, verb in VERB_OF_ROLE.items()}
_SUBSET_COUNTS = {50: 5, 150: 2, 395: 1}  # by the number of training photos
_SCRATCH_OVERRIDES = {"train.max_shapes": 1, "data.validation_fraction": 0.0}
# One experiment removes the training photos that have these. Each verb keeps other object classes.
_UNSEEN_CLASSES = (
    *(("carry", name) for name in ("backpack", "suitcase")),
    ("catch", "sports_ball"),
    ("cut", "pizza"),
    *(("eat", name) for name in ("donut", "sandwich")),
    ("jump_on", "snowboard"),
    ("lie_on", "couch"),
)


@dataclass
class _Experiment:
    """Trains on subsets of one set of labels."""

    labels: Interactions
    train_inputs: Path  # an output of `detect`
    test_inputs: Path
    directory: Path

    def predict_subsets(self, name: str, config: str, overrides: dict[str, Any], count: int) -> Iterator[Interactions]:
        """Trains on each of several disjoint random subsets of `count` photos."""
        rank = np.random.default_rng(0).permutation(len(self.labels.images))
        for index in range(_SUBSET_COUNTS[count]):
            yield self.predict_subset(name, config, overrides, f"{count}-{index}", rank // count == index)

    def predict_subset(
        self, name: str, config: str, overrides: dict[str, Any], subset: str, is_selected: np.ndarray
    ) -> Interactions:
        """Trains on the photos of `is_selected`."""
        data, run = self.directory / subset / "data", self.directory / subset / name
        if not data.exists():
            _prepare_data(data, select_images(self.labels, is_selected), set(self.labels.verb), self.train_inputs)
        hoi_jax.train(config, data, run, overrides=overrides)
        return hoi_jax.predict(run, self.test_inputs / "detections.jsonl", features=self.test_inputs / "features")


def compare_methods(data: Path, workdir: Path, *, split: str = "test", size: int = 400) -> None:
    """Prints the AP of each method and number of training photos. A second call resumes.

    Args:
        data: The directory with `hico-det` and `v-coco-photos`.
        workdir: A directory for all intermediate results.
        split: The photos to score: val or test.
        size: The shorter side of the detector's input.
    """
    photos, weights = data / "v-coco-photos", ensure_held_out_weights(data, workdir / "held-out", size)
    inputs = workdir / "detected/train", workdir / "detected" / split
    with patch.object(weights_io, "WEIGHTS_DIRECTORY", weights):
        for directory in inputs:
            hoi_jax.detect(photos / directory.name, directory, verbs=list(_ROLE_OF_VERB), size=size)
    train, truth = (read_interactions(photos / f"{name}.jsonl") for name in ("train", split))
    experiment = _Experiment(_rename_verbs(_select_held_out_roles(train), VERB_OF_ROLE), *inputs, workdir)
    _compare_on_new_verbs(experiment, _select_held_out_roles(truth), {"network.finetune.weights": str(weights)})

    baseline = hoi_jax.detect(photos / split, workdir / f"detected/{split}-roles", vocabulary="v-coco", size=size)
    _print_role_scores("known verbs, detect", truth, [baseline])
    runs = _Experiment(train, *inputs, workdir / "known").predict_subsets("finetuned", "finetune_image", {}, 50)
    _print_role_scores("known verbs, finetuned, 50 photos", truth, list(runs))


def _compare_on_new_verbs(experiment: _Experiment, truth: Interactions, overrides: dict[str, Any]) -> None:
    methods = {
        "untrained": ("finetune_image", overrides | {"train.epochs": 1, "train.learning_rate": 1e-9}, [395]),
        "finetuned": ("finetune_image", overrides, list(_SUBSET_COUNTS)),
        "scratch": ("boxes_image", _SCRATCH_OVERRIDES, [395]),
        # The best of four settings on the validation photos.
        "scratch-tuned": ("boxes_image", _SCRATCH_OVERRIDES | {"train.epochs": 4}, list(_SUBSET_COUNTS)),
    }
    baseline, labels = read_interactions(experiment.test_inputs / "interactions.jsonl"), experiment.labels
    _print_role_scores("detect", truth, [baseline])
    for name, (config, method_overrides, counts) in methods.items():
        for count in counts:
            runs = experiment.predict_subsets(name, config, method_overrides, count)
            _print_role_scores(f"{name}, {count} photos", truth, list(runs))

    is_unseen = [pair in _UNSEEN_CLASSES for pair in zip(labels.verb, labels.object_class, strict=True)]
    is_selected = ~np.isin(np.arange(len(labels.images)), labels.image[is_unseen])
    finetuned = experiment.predict_subset("finetuned", "finetune_image", overrides, "unseen", is_selected)
    truth = _rename_verbs(truth, VERB_OF_ROLE)
    for name, triplets in {"detect": baseline, f"finetuned, {is_selected.sum()} photos": finetuned}.items():
        scores = score_interactions(truth, triplets, unseen=_UNSEEN_CLASSES, bootstrap=True)
        print(f"unseen combinations, {name}: {_format_score(scores, 'unseen')}")


def _select_held_out_roles(truth: Interactions) -> Interactions:
    """Drops the other roles. Their people remain as negatives."""
    is_held_out = np.isin(truth.verb, list(VERB_OF_ROLE))
    idle = {"idle_image": truth.image[~is_held_out], "idle_box": truth.human[~is_held_out]}
    return replace(select_rows(truth, np.flatnonzero(is_held_out)), **idle)


def _rename_verbs(triplets: Interactions, new_names: dict[str, str]) -> Interactions:
    return replace(triplets, verb=np.array([new_names.get(verb, verb) for verb in triplets.verb], object))


def _prepare_data(out: Path, labels: Interactions, verbs: Collection[str], detections: Path) -> None:
    """As `detect` does, a model gets all `verbs`, even those that are absent from `labels`."""
    out.parent.mkdir(parents=True, exist_ok=True)
    label_path, vocabulary_path = out.with_name("labels.jsonl"), out.with_name("vocabulary.csv")
    write_interactions(labels, label_path)
    classes = [*factorize_classes(labels)[0], *((verb, PERSON) for verb in set(verbs).difference(labels.verb))]
    write_vocabulary(Vocabulary(tuple(sorted(classes))), vocabulary_path)
    hoi_jax.prepare_images(out, label_path, detections=detections, vocabulary=vocabulary_path)


def _print_role_scores(name: str, truth: Interactions, runs: list[Interactions]) -> None:
    key = "role_scenario_1"
    results = [score_interactions(truth, _rename_verbs(run, _ROLE_OF_VERB), bootstrap=True) for run in runs]
    by_role = {role: np.mean([scores["per_class"][key][role] for scores in results]) for role in sorted({*truth.verb})}
    print(f"{name}: {np.mean([scores[key] for scores in results]):.1f}")
    print("  by subset:", ", ".join(_format_score(scores, key) for scores in results))
    print("  by role:", ", ".join(f"{role} {score:.0f}" for role, score in by_role.items()), flush=True)


def _format_score(scores: dict[str, Any], key: str) -> str:
    return f"{scores[key]:.1f} {np.round(scores['interval'][key] or [], 1).tolist()}"


if __name__ == "__main__":
    cyclopts.run(compare_methods)
