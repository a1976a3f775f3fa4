"""The optional packages stay optional."""

import importlib
import subprocess
import sys

import pytest

OPTIONAL = {"formulaic", "matplotlib", "pandas", "polars", "pyarrow", "sklearn"}


def test_importing_the_package_loads_no_optional_package_and_leaves_x64_off():
    program = "import sys, jax, linreg_fn; print(jax.config.jax_enable_x64, *sys.modules)"
    x64, *modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert x64 == "False"
    assert "linreg_fn" in modules
    assert OPTIONAL.isdisjoint(modules)


@pytest.mark.parametrize(
    ("extra", "module", "package"),
    [
        ("sklearn", "sklearn", "scikit-learn"),
        ("plot", "matplotlib", "matplotlib"),
        ("formula", "formulaic", "formulaic"),
    ],
)
def test_a_missing_extra_says_what_to_install(monkeypatch, extra, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"linreg_fn.{extra}", raising=False)
    with pytest.raises(ImportError, match=rf"pip install {package}.*\.\[{extra}\]"):
        importlib.import_module(f"linreg_fn.{extra}")
