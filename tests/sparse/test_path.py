"""The lasso's path and its cross-validated error."""

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.datasets import load_diabetes

from linreg_fn import fit_lasso, lasso_path, predict
from optimality import violation
from sparse_problems import KINDS, design

SHAPES = pytest.mark.parametrize("shape", [(24, 6), (12, 80)], ids=["tall", "wide"])


@pytest.mark.parametrize("positive", [False, True])
def test_the_diabetes_path_agrees_with_scikit_learn(positive):
    x, y = load_diabetes(return_X_y=True)
    path = lasso_path(x, y, positive=positive)
    alphas, coef, _ = linear_model.lasso_path(
        x, y - y.mean(), positive=positive, tol=1e-13, max_iter=10**5
    )
    np.testing.assert_allclose(path.lassos, 2 * len(y) * alphas, rtol=1e-13)
    np.testing.assert_allclose(path.coef, coef.T, atol=1e-7 * np.abs(coef).max())
    np.testing.assert_allclose(path.intercept, y.mean(), rtol=1e-13)
    assert path.cv_mse is None


@SHAPES
def test_the_default_path_starts_at_the_least_penalty_that_zeroes_all(shape, dtype):
    for kind in KINDS:
        x, y, _ = design(np.random.default_rng(1), kind, *shape, dtype)
        path = lasso_path(x, y)
        lassos, coef = np.asarray(path.lassos), np.asarray(path.coef)
        end = 1e-2 if shape[0] < shape[1] else 1e-3
        np.testing.assert_allclose(lassos / lassos[0], np.geomspace(1, end, 100), rtol=1e-6)
        assert not coef[0].any()
        assert np.any(lasso_path(x, y, lassos * dtype.type(0.9999)).coef[0])
        for at in range(0, 100, 11):
            assert violation(coef[at], path.intercept[at], x, y, lasso=lassos[at]) <= 8


@SHAPES
def test_cv_mse_is_that_of_refitting_each_fold(shape):
    rng = np.random.default_rng(2)
    x, y, _ = design(rng, "plain", *shape, np.float64)
    weights, folds = rng.choice([0, 1, 2.5], len(y)), np.arange(len(y)) % 3 * 2
    lassos, squares = [2.0, 20.0, 0.5], np.zeros((3, len(y)))
    for at, lasso in enumerate(lassos):
        for fold in np.unique(folds):
            kept = weights * (folds != fold)
            share = kept.sum() / weights.sum()
            model = fit_lasso(x, y, lasso * share, ridge=0.3 * share, weights=kept)
            squares[at] += (folds == fold) * (y - np.asarray(predict(model, x))) ** 2

    x[weights == 0] = np.nan
    for labels in (folds, np.array(list("abcde"))[folds]):
        path = lasso_path(x, y, lassos, folds=labels, ridge=0.3, weights=weights)
        np.testing.assert_allclose(path.cv_mse, squares @ weights / weights.sum(), rtol=1e-12)
    assert path.lassos.tolist() == lassos
    expected = fit_lasso(x, y, lassos[0], ridge=0.3, weights=weights)
    np.testing.assert_allclose(path.coef[0], expected.coef, rtol=1e-14)


@SHAPES
def test_cv_mse_does_not_depend_on_the_origin(shape):
    """On a grid of 2⁻¹⁰, moving the data is exact."""
    x, y, _ = design(np.random.default_rng(2), "plain", *shape, np.float64)
    x, y, folds = np.round(1024 * x) / 1024, np.round(1024 * y) / 1024, np.arange(len(y)) % 3
    near, far = (lasso_path(x + by, y - by, [2.0, 20.0, 0.5], folds=folds) for by in (0, 2**20))
    np.testing.assert_allclose(far.cv_mse, near.cv_mse, rtol=100 * np.finfo(float).eps)


def test_a_constant_target_has_a_path_of_zeros():
    x, *_ = design(np.random.default_rng(0), "plain", 24, 6, np.float64)
    path = lasso_path(x, np.full(24, 0.1))
    assert not np.any(path.coef)
    np.testing.assert_array_equal(path.intercept, 0.1)


def test_faults_are_named():
    x, y, _ = design(np.random.default_rng(0), "plain", 24, 6, np.float64)
    with pytest.raises(ValueError, match="lassos"):
        lasso_path(x, y, [1, -1, 2])
    with pytest.raises(ValueError, match="at least two folds"):
        lasso_path(x, y, folds=np.arange(24) % 2, weights=np.arange(24) % 2)
    x[3, 2] = np.nan
    with pytest.raises(ValueError, match="row 3"):
        lasso_path(x, y)
