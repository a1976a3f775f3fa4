"""The example of docs/sparse.md runs with JAX's default settings."""

import runpy
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "docs" / "examples" / "learned_penalty.py"


@pytest.mark.slow
def test_descent_learns_to_penalise_the_groups_that_do_not_matter(x64_off):
    found = runpy.run_path(str(EXAMPLE))
    first, *others = found["last"].tolist()
    assert first < min(others)
    assert float(found["after"]) < float(found["before"]) / 2
