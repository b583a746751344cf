import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from hoi_jax.cli.compilation_cache import enable_compilation_cache
from hoi_jax.cli.main import main

# Tests share compilations, with each other and with their subprocesses, and do not use the user's cache.
if "HOI_JAX_TEST_CACHE" not in os.environ:
    os.environ["HOI_JAX_TEST_CACHE"] = tempfile.mkdtemp(prefix="hoi-jax-tests-")
    atexit.register(shutil.rmtree, os.environ["HOI_JAX_TEST_CACHE"], ignore_errors=True)
os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["HOI_JAX_TEST_CACHE"]
enable_compilation_cache()
# Workers and subprocesses share a GPU, and each would otherwise reserve three quarters of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real data and golden results."""
    if not os.environ.get("HOI_JAX_DATA"):
        pytest.skip("HOI_JAX_DATA is not set")
    return Path(os.environ["HOI_JAX_DATA"]).resolve()


@pytest.fixture
def command(capsys):
    """Runs `hoi-jax`, requires an exit status, and returns what it printed."""

    def run_command(*arguments, status=0):
        capsys.readouterr()
        actual_status, printed = main([str(argument) for argument in arguments]), capsys.readouterr()
        assert actual_status == status, printed.err
        return printed

    return run_command


@pytest.fixture(scope="module")
def quick_compilation():
    """Tiny models take far longer to optimize than to run."""
    import jax

    previous_value = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", previous_value)
