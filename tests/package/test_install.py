"""The package installs into a clean environment, and works there with its own dependencies."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
# One install compiles all that a user's does. The others show that a source has every file, for
# which one engine without optimisation is enough.
QUICK_BUILD = {"CMAKE_ARGS": "-DLINREG_FN_ENGINES=baseline", "SKBUILD_CMAKE_BUILD_TYPE": "None"}
PROGRAM = """
import importlib, importlib.util, pathlib, sys
import linreg_fn as lr

folder = pathlib.Path(lr.__file__).parent
assert folder.is_relative_to(sys.prefix) and (folder / "py.typed").is_file()
assert not any(map(importlib.util.find_spec, ["formulaic", "matplotlib", "pandas", "sklearn"]))
print(lr.engine())
for _ in range(2):
    model = lr.fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5])
print(f"{model.coef[0]:.5f} {model.intercept:.5f} {lr.infer(model).stderr[1] ** 2:.5f}")
for extra in ("plot", "sklearn"):
    try:
        importlib.import_module(f"linreg_fn.{extra}")
    except ImportError as error:
        print(error)
"""


def run(*command, cwd, **settings):
    """Run a command as from a user's shell, which knows nothing of the checkout or of this run."""
    ours = ("PYTHON", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "LINREG_FN", "JAX_", "XLA_")
    outside = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    result = subprocess.run(
        command, cwd=cwd, env=outside | settings, capture_output=True, encoding="utf-8"
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("install")


@pytest.fixture(scope="module")
def python(folder):
    """One environment serves every test, so that the dependencies are installed once."""
    venv.create(folder / "env", with_pip=True, symlinks=os.name != "nt")
    return folder / "env" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


@pytest.fixture(scope="module")
def sdist(folder):
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT, cwd=folder)
    (built,) = folder.glob("*.tar.gz")
    return built


@pytest.fixture
def wheel(folder, python, sdist):
    run(python, "-m", "pip", "wheel", "--no-deps", sdist, cwd=folder, **QUICK_BUILD)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture
def git_url():
    """This installs the last commit."""
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.fixture
def install_and_fit(folder, python):
    """Install a source and fit a line. It returns the engine, and the lines that were logged."""

    def check(source, wanted="", **settings):
        run(python, "-m", "pip", "uninstall", "--yes", "linreg-fn", cwd=folder)
        run(python, "-m", "pip", "install", "--no-compile", source, cwd=folder, **settings)
        result = run(python, "-I", "-c", PROGRAM, cwd=folder, LINREG_FN_ENGINE=wanted)
        engine, fitted, no_plot, no_sklearn = result.stdout.splitlines()
        assert fitted == "0.80000 0.40000 0.08000"
        assert "pip install matplotlib" in no_plot
        assert "pip install scikit-learn" in no_sklearn
        # JAX may say that it passed over a GPU.
        return engine, [line for line in result.stderr.splitlines() if "jaxlib" not in line]

    return check


def test_a_clean_install_fits_a_line_on_the_native_engine(sdist, install_and_fit):
    engine, logged = install_and_fit(sdist)
    assert engine in ("avx512", "avx2", "baseline")
    assert logged == []


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_a_wheel_and_a_git_url_install_the_native_engine_too(source, install_and_fit, request):
    engine, logged = install_and_fit(request.getfixturevalue(source), "baseline", **QUICK_BUILD)
    assert engine == "baseline"
    assert logged == []


@pytest.mark.skipif(os.name == "nt", reason="needs /bin/false")
def test_without_a_compiler_it_installs_and_says_once_why_it_is_slow(sdist, install_and_fit):
    engine, logged = install_and_fit(sdist, CXX="/bin/false")
    assert engine == "portable"
    assert len(logged) == 1
    assert "compiler" in logged[0]
