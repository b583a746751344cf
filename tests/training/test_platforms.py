"""The accelerator settings for reproducibility and precision, to the extent that a CPU can test them."""

import re
from unittest.mock import Mock

import jax
import numpy as np
import pytest

from hoi_jax.errors import InputError
from hoi_jax.tasks.videos.model import LEARNED_STAGE
from hoi_jax.training import compilation, distributed
from hoi_jax.training.problem import StepContext
from tests.tasks.videos.helpers import create_random_model, make_clip


@pytest.mark.parametrize(("precision", "expected"), [("float32", "HIGHEST"), ("tensorfloat32", "HIGH")])
def test_every_matmul_of_the_gradient_has_the_configured_precision(precision, expected):
    trained = create_random_model("boxes_video", {"model.precision": precision})
    model, params = trained.model, trained.params
    batch = model.resample_clip(make_clip(0)).build_batch(trained.normalization, {})

    def compute_loss(params):
        terms = model.compute_loss(LEARNED_STAGE, params, batch, StepContext(None, jax.random.key(0), np.float32(0)))
        return sum(term.total for term in terms.values())

    module = jax.jit(jax.grad(compute_loss)).trace(params).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", module)
    assert len(products) > 50
    assert [product for product in products if f"precision = [{expected}, {expected}]" not in product] == []
    assert module.count("stablehlo.while") == 4  # Each level scans both directions at once, forward and backward.


def test_gpu_compilations_are_deterministic(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    function = compilation.jit_with_options(jax.numpy.negative)
    assert function(np.float32(1)) == -1  # XLA raises for an unknown option.
    monkeypatch.setattr(jax, "jit", jit := Mock())
    compilation.jit_with_options(jax.numpy.negative)
    assert jit.call_args.kwargs["compiler_options"]["xla_gpu_deterministic_ops"] is True


def test_requested_platform_without_devices_is_an_error(monkeypatch):
    missing = "cuda" if jax.default_backend() == "tpu" else "tpu"
    monkeypatch.setattr(distributed, "jax", Mock(config=Mock(jax_platforms=f"{missing},cpu"), devices=jax.devices))
    with pytest.raises(InputError, match=f"JAX has no {missing} device"):
        distributed.check_requested_platform()


def test_devices_are_counted_by_kind(monkeypatch):
    monkeypatch.setattr(
        distributed, "jax", Mock(devices=lambda: [Mock(device_kind="H100")] * 8, process_count=lambda: 2)
    )
    assert distributed.format_devices() == "8 x H100 in 2 processes"
