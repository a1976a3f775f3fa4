"""Settings and fixtures of the whole suite.

Tests run with x64 on, strict dtype promotion and no rank promotion. Doctests run with JAX's
defaults, as a reader would run them.
"""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parents[1]
STRICT = {
    "jax_enable_x64": True,
    "jax_numpy_dtype_promotion": "strict",
    "jax_numpy_rank_promotion": "raise",
}
DEFAULTS = {
    "jax_enable_x64": False,
    "jax_numpy_dtype_promotion": "standard",
    "jax_numpy_rank_promotion": "allow",
}


def configure(options):
    for name, value in options.items():
        jax.config.update(name, value)


@contextmanager
def configured(options):
    configure(options)
    try:
        yield
    finally:
        configure(STRICT)


configure(STRICT)

# The first example of a shape compiles, so no deadline holds. The fixtures below keep no state.
settings.register_profile(
    "seeded",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
# Choose it with `--hypothesis-profile=long`.
settings.register_profile(
    "long", settings.get_profile("seeded"), max_examples=2000, derandomize=False
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile as a user's program does")


def pytest_configure(config):
    """Compiling is most of the suite's time, and these flags halve it. Products are still fused."""
    if not config.getoption("--optimised"):
        flags = ["--xla_backend_optimization_level=1", os.environ.get("XLA_FLAGS", "")]
        if jax.__version_info__ < (0, 11):
            flags.append("--xla_cpu_use_fusion_emitters=false")
        os.environ["XLA_FLAGS"] = " ".join(flags)
    if not hasattr(config, "workerinput"):  # The workers inherit one cache, for this run alone.
        folder = tempfile.TemporaryDirectory(prefix="linreg-fn-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["LINREG_FN_TEST_CACHE"] = folder.name
    jax.config.update("jax_compilation_cache_dir", os.environ["LINREG_FN_TEST_CACHE"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


def pytest_ignore_collect(collection_path):
    """Keep the search for doctests from importing helpers and scripts."""
    if collection_path.suffix == ".py" and not collection_path.name.startswith("test_"):
        return True
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with configured(DEFAULTS if isinstance(item, pytest.DoctestItem) else {}):
        return (yield)


@pytest.fixture
def x64_off():
    """Run the test in JAX's default mode, which has no 64-bit types."""
    with configured({"jax_enable_x64": False}):
        yield


@pytest.fixture(params=["float64", "float32"])
def dtype(request):
    """Run the test twice: float64 with x64 on, and float32 with x64 off."""
    with configured({"jax_enable_x64": request.param == "float64"}):
        yield np.dtype(request.param)


@pytest.fixture(params=["float64", "float32", "float32-with-x64"])
def any_dtype(request):
    """As `dtype`, and a third time in float32 with x64 on, where a stray float64 shows."""
    with configured({"jax_enable_x64": request.param != "float32"}):
        yield np.dtype(request.param.removesuffix("-with-x64"))


@pytest.fixture(scope="session")
def reference():
    """The folder of public data with known answers, which lies outside the repository."""
    folder = ROOT.parent / "shared" / "reference"
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"no reference data in {folder}")
    return folder
