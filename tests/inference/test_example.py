"""The example program runs, and prints the figures of the textbook's formulas."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "diabetes_inference.py"


@pytest.mark.slow
def test_example(capsys):
    program = runpy.run_path(str(EXAMPLE))
    design, y = np.column_stack([np.ones(442), program["x"]]), program["y"].to_numpy()
    pseudoinverse = np.linalg.pinv(design)
    hat = design @ pseudoinverse
    scores = pseudoinverse * (y - hat @ y) / (1 - np.diag(hat))
    np.testing.assert_allclose(program["covariance"], scores @ scores.T, rtol=1e-7)
    np.testing.assert_allclose(program["rows"]["leverage"], np.diag(hat), rtol=1e-9)
    printed = capsys.readouterr().out
    assert printed.count("\nbmi ") == 3
    assert "Multiple R-squared: 0.5177" in printed
