import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.stats import linregress

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.mark.slow
def test_a_resumed_parquet_fit_equals_one_pass(capsys):
    resumed, direct = runpy.run_path(str(EXAMPLES / "parquet_resume.py"))["main"]()
    assert "n_obs=75000" in capsys.readouterr().out
    assert resumed.n_obs == direct.n_obs == 200_000
    np.testing.assert_allclose(resumed.coef, direct.coef, rtol=1e-13)
    np.testing.assert_allclose([resumed.intercept, *resumed.coef], [4, 1.5, 0.5], atol=0.02)


@pytest.mark.slow
def test_rolling_betas_are_those_of_each_stocks_last_five_years(x64_off):
    plt.switch_backend("Agg")
    example = runpy.run_path(str(EXAMPLES / "rolling_betas.py"))
    data = example["main"]()
    assert [line.get_label() for line in plt.gca().lines] == example["STOCKS"]
    plt.close()
    for _, own in data.groupby("stock"):
        assert own["beta"].isna().tolist() == [True] * 35 + [False] * (len(own) - 35)
        recent = own[own["Date"] > own["Date"].max() - example["FIVE_YEARS"]]
        line = linregress(recent["market"], recent["gain"])
        np.testing.assert_allclose(own[["beta", "stderr"]][-1:], [[line.slope, line.stderr]], 1e-5)
