"""A doctest cannot carry a mark, so the slow ones, and those that need data, are marked here."""

from pathlib import Path

import pytest

SLOW_DOCTESTS = (
    "docs/ecosystem.md",
    "docs/effects.md",
    "docs/jax.md",
    "docs/sparse.md",
    "src/linreg_fn/_estimators/ridge/path.py",
    "src/linreg_fn/plot/_coefficients.py",
    "src/linreg_fn/plot/_residuals.py",
    "src/linreg_fn/sklearn.py",
)
DOCTESTS_ON_REFERENCE_DATA = ("docs/effects.md",)


# First, so that `-m` sees the marks.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW_DOCTESTS):
            item.add_marker(pytest.mark.slow)
        if item.nodeid.startswith(DOCTESTS_ON_REFERENCE_DATA):
            absent = not Path("../shared/reference").is_dir()
            item.add_marker(pytest.mark.skipif(absent, reason="no data in ../shared/reference"))
