"""The house-price example prints the published scores."""

import runpy
from pathlib import Path

import pytest

import exact

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "house_prices.py"
PUBLISHED = {
    "R2": 0.6353620786674481,
    "MAE": 3.669217386602595,
    "RMSE": 5.458072843434624,
    "MSE": 5.458072843434624**2,
}


def test_the_example_prints_the_published_scores_and_the_exact_coefficients(capsys):
    run = runpy.run_path(str(EXAMPLE))
    output = capsys.readouterr().out
    printed = dict(line.split() for line in output.splitlines() if line.startswith("  "))
    scores = {name: float(printed.pop(name)) for name in PUBLISHED}
    assert scores == pytest.approx(PUBLISHED, rel=0, abs=1e-11)
    expected = [float(term) for term in exact.solve(run["x_train"], run["y_train"], intercept=True)]
    assert [float(text) for text in printed.values()] == pytest.approx(expected, rel=0, abs=1e-6)
    assert "B column is a known ethical problem" in output
