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
    parser.addoption(
        "--optimise",
        choices=["full", "some", "none"],
        default="some",
        help="XLA's effort: as in a user's program, enough to fuse products with sums, or none",
    )
    parser.addoption(
        "--double-words",
        action="store_true",
        help="make the portable engine do without float64 for float32 data, as on a TPU",
    )


def pytest_configure(config):
    """Compiling is most of the suite's time. "some" halves it, and "none" takes off another third.

    Compiled programs are kept for the run, or in the folder that LINREG_FN_TEST_CACHE names.
    """
    effort = config.getoption("--optimise")
    if not hasattr(config, "workerinput"):  # The workers inherit these variables.
        if effort != "full":
            flags = [
                f"--xla_backend_optimization_level={int(effort == 'some')}",
                "--xla_cpu_parallel_codegen_split_count=1",  # The workers already fill the cores.
                "--xla_llvm_disable_expensive_passes=true",
                *["--xla_cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11)),
            ]
            os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])
        if "LINREG_FN_TEST_CACHE" not in os.environ:
            folder = tempfile.TemporaryDirectory(prefix="linreg-fn-tests-")
            config.add_cleanup(folder.cleanup)
            os.environ["LINREG_FN_TEST_CACHE"] = folder.name
    if config.getoption("--double-words"):
        # Imported only here, since the tests of installing run without the package.
        from linreg_fn._runtime import target

        target.FLOAT64_PLATFORMS = ()
    jax.config.update("jax_compilation_cache_dir", os.environ["LINREG_FN_TEST_CACHE"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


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
