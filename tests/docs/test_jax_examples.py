"""The programs of docs/jax.md run with JAX's default settings, and get the known answers."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from linreg_fn import Status

EXAMPLES = Path(__file__).resolve().parents[2] / "docs" / "examples"


@pytest.fixture
def run(x64_off):
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.slow
def test_check_gradient(run):
    checks = run("check_gradient")["checks"]
    assert [check.ok for check in checks.values()] == [True, True, False, False]
    assert "multiply it by 2" in checks["without the two"].hint


@pytest.mark.slow
def test_ridge_head(run):
    losses = np.asarray(run("ridge_head")["losses"])
    assert losses[-50:].mean() < 0.05 < 0.4 < losses[:10].mean()


@pytest.mark.slow
def test_variable_projection(run):
    found = run("variable_projection")
    np.testing.assert_allclose([found["rates"], found["amplitudes"]], [[0.5, 3], [2, 5]], rtol=0.01)


@pytest.mark.slow
def test_american_put(run):
    found = run("american_put")
    # Finite differences give 4.478, and the simulation's standard error is under 0.01.
    assert float(found["price"]) == pytest.approx(4.478, abs=0.03)
    assert set(found["statuses"].tolist()) == {Status.OK}


@pytest.mark.slow
def test_bootstrap_agrees_with_the_sandwich_formula(run):
    found = run("bootstrap")
    y = np.asarray(found["y"], float)
    X = np.c_[np.ones(len(y)), found["x"]]
    solver = np.linalg.pinv(X)
    sandwich = np.sqrt(solver**2 @ (y - X @ solver @ y) ** 2)
    np.testing.assert_allclose(found["stderr"], sandwich[1:], rtol=0.06)


@pytest.mark.slow
def test_logistic_regression_agrees_with_scikit_learn(run):
    found = run("logistic_regression")
    assert abs(found["slope"]) < 1e-4
    assert found["losses"][-1] < found["losses"][0] - 0.01
    peer = LogisticRegression(C=1 / found["ridge"], solver="newton-cholesky", tol=1e-12)
    peer.fit(np.asarray(found["x"], float), np.asarray(found["y"]))
    np.testing.assert_allclose(found["model"].coef, peer.coef_[0], atol=1e-5)
    np.testing.assert_allclose(found["model"].intercept, peer.intercept_[0], atol=1e-5)


def test_thresholding_finds_the_lorenz_equations_and_no_other_term(run):
    true = [{"x": -10, "y": 10}, {"x": 28, "y": -1, "xz": -1}, {"z": -8 / 3, "xy": 1}]
    assert run("lorenz")["equations"] == [pytest.approx(terms, rel=0.01) for terms in true]


@pytest.mark.slow
def test_the_smoother_finds_the_noise_and_covers_the_curve(run):
    found = run("smoother")
    assert abs(float(found["slope"](found["log_strength"]))) < 0.01
    assert float(found["belief"].sigma) == pytest.approx(found["NOISE"], rel=0.15)
    covered = np.abs(found["mean"] - found["truth"](found["grid"])) <= 1.96 * found["stderr"]
    assert covered.mean() > 0.9


@pytest.mark.slow
def test_the_bandit_learns(run):
    regrets = np.asarray(run("bandit")["regrets"])
    assert regrets[-100:].mean() < 0.01 < 0.1 < regrets[:10].mean()
