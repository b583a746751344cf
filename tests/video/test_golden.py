"""Comparison with the released PyTorch model, run on random weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from hoi_jax import load_config
from hoi_jax.data.videos.examples import EntityBatch, Targets
from hoi_jax.data.videos.schema import Schema
from hoi_jax.records import KINDS
from hoi_jax.tasks.videos.checkpoint_import.parameters import convert_state_dict
from hoi_jax.tasks.videos.model import DENSE_STAGE, GIVEN_STAGE, LEARNED_STAGE, VideoModel
from hoi_jax.training.problem import StepContext
from hoi_jax.video.encoder import Observations
from hoi_jax.video.lanes import Lanes
from hoi_jax.video.losses import compute_boundary_targets

pytestmark = pytest.mark.usefixtures("quick_compilation")


class Golden(NamedTuple):
    arrays: dict
    model: VideoModel
    params: dict
    batch: dict


def select_prefix(arrays, prefix):
    return {key.removeprefix(prefix): values for key, values in arrays.items() if key.startswith(prefix)}


def assert_close(actual, expected, name):
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=0, err_msg=name)


def build_batch(arrays, kind):
    shape = arrays[f"inputs/{kind}"].shape[:2]
    step, entity = np.indices(shape)
    lanes = Lanes(np.zeros(shape, int), np.ones(shape, bool), step == 0, step == shape[0] - 1)
    heads = ("recognition", "anticipation", "boundary")
    targets = [arrays.get(f"targets/{kind}_{head}", np.full(shape, -1)) for head in heads]
    ends = arrays[f"inputs/{kind}_boundaries"] > 0.5
    return EntityBatch(lanes, entity, step, Targets(*targets, ends), Observations(arrays[f"inputs/{kind}"]))


@pytest.fixture(scope="module", params=["cad120", "bimanual"])
def golden(request, real_data):
    arrays = dict(np.load(real_data / "golden" / f"assign_{request.param}.npz"))
    batch = {kind: build_batch(arrays, kind) for kind in KINDS}
    heads = {kind: arrays[key] for kind in KINDS if (key := f"dense/{kind}_recognition") in arrays}
    schema = Schema(
        parts={kind: [""] for kind in KINDS},
        labels={kind: [str(label) for label in range(head.shape[-1])] for kind, head in heads.items()},
        edges=[(r, s) for r in KINDS for s in KINDS if batch[s].entity.shape[1] > (r == s)],
        feature_widths={kind: arrays[f"inputs/{kind}"].shape[-1] for kind in KINDS},
    )
    settings = {"model.hidden": 8, "gate.threshold": 0.5, "gate.peaks": False, "gate.noise": "none"}
    model = VideoModel(load_config("assign_cad120", settings | {"predict.noise": "none"}), schema)
    template = jax.eval_shape(model.init_params, jax.random.key(0))
    return Golden(arrays, model, convert_state_dict(select_prefix(arrays, "weights/"), template), batch)


@pytest.mark.parametrize("stage", [DENSE_STAGE, GIVEN_STAGE, LEARNED_STAGE])
def test_outputs_match_reference(golden, stage):
    outputs = jax.jit(lambda params: golden.model.compute_outputs(params, golden.batch, stage, {}))(golden.params)
    soft = jax.tree.map(jax.nn.sigmoid, outputs.boundary_logit) if stage == LEARNED_STAGE else outputs.boundary
    actual = {"recognition": outputs.recognition, "anticipation": outputs.anticipation}
    actual |= {"hard": outputs.boundary, "soft": soft}
    actual = {f"{kind}_{name}": values for name, by_kind in actual.items() for kind, values in by_kind.items()}
    expected = {
        name: values for name, values in select_prefix(golden.arrays, f"{stage}/").items() if "loss" not in name
    }
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_close(actual[name], expected[name], name)


def test_loss_and_gradients_match_reference(golden):
    def compute_loss(params):
        context = StepContext(None, jax.random.key(0), jnp.zeros(()))
        terms = golden.model.compute_loss(LEARNED_STAGE, params, golden.batch, context)
        means = {name: term.weight * term.total / term.element_count for name, term in terms.items()}
        return sum(means.values()), means

    (total, terms), gradients = jax.jit(jax.value_and_grad(compute_loss, has_aux=True))(golden.params)
    assert_close(total, golden.arrays["learned/loss"], "loss")
    assert terms.keys() == select_prefix(golden.arrays, "learned/loss_terms/").keys()
    for name, value in terms.items():
        assert_close(value, golden.arrays[f"learned/loss_terms/{name}"], name)
    expected = flatten_dict(convert_state_dict(select_prefix(golden.arrays, "gradients/"), golden.params))
    for path, gradient in flatten_dict(gradients).items():
        assert_close(gradient, expected[path], "/".join(path))


def test_boundary_targets_match_reference(golden):
    for kind in golden.model.schema.labels:
        targets = golden.batch[kind].targets
        assert_close(
            np.transpose([compute_boundary_targets(label) for label in targets.label.T]), targets.boundary, kind
        )
