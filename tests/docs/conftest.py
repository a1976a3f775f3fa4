"""A doctest cannot carry a mark, so the slow ones are marked here."""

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


# First, so that `-m` sees the marks.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW_DOCTESTS):
            item.add_marker(pytest.mark.slow)
