import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "parquet_resume.py"


@pytest.mark.slow
def test_a_resumed_parquet_fit_equals_one_pass(capsys):
    resumed, direct = runpy.run_path(str(EXAMPLE))["main"]()
    assert "n_obs=75000" in capsys.readouterr().out
    assert resumed.n_obs == direct.n_obs == 200_000
    np.testing.assert_allclose(resumed.coef, direct.coef, rtol=1e-13)
    np.testing.assert_allclose([resumed.intercept, *resumed.coef], [4, 1.5, 0.5], atol=0.02)
