"""The package installs into a clean environment, and works there with its own dependencies."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = """
import importlib, importlib.util, pathlib, sys
import linreg_fn as lr

folder = pathlib.Path(lr.__file__).parent
assert folder.is_relative_to(sys.prefix) and (folder / "py.typed").is_file()
assert not any(map(importlib.util.find_spec, ["matplotlib", "pandas", "sklearn"]))
model = lr.fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5])
print(f"{model.coef[0]:.5f} {model.intercept:.5f} {lr.infer(model).stderr[1] ** 2:.5f}")
for extra in ("plot", "sklearn"):
    try:
        importlib.import_module(f"linreg_fn.{extra}")
    except ImportError as error:
        print(error)
"""


def run(*command, cwd):
    outside = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "GIT_"))}
    result = subprocess.run(command, cwd=cwd, env=outside, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(folder):
    """Built from a copy, since a build leaves files beside its source."""
    source = folder / "source"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("*.egg-info"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, source, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


def git_url(folder):
    """This installs the last commit."""
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_clean_install_fits_a_line(source, tmp_path):
    venv.create(tmp_path / "env", symlinks=os.name != "nt")
    python = tmp_path / "env" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--no-compile", source(tmp_path), cwd=tmp_path)

    fitted, no_plot, no_sklearn = run(python, "-I", "-c", PROGRAM, cwd=tmp_path).splitlines()
    assert fitted == "0.80000 0.40000 0.08000"
    assert "pip install matplotlib" in no_plot
    assert "pip install scikit-learn" in no_sklearn
