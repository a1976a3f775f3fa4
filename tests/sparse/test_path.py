"""The lasso's path and its cross-validated error."""

import jax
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


@pytest.mark.parametrize("kind", KINDS)
def test_a_very_wide_path_overlooks_no_feature(kind, dtype):
    """Most are never looked at closely, and many enter between two penalties."""
    rng = np.random.default_rng(3)
    x, y, _ = design(rng, kind, 37, 400, dtype)
    weights = rng.choice([0, 1e-6, 1, 1, 3], len(y)).astype(dtype)
    for options in ({}, {"weights": weights, "ridge": 2.0**-6}):
        lassos = np.asarray(lasso_path(x, y, **options).lassos)[::14]
        path = lasso_path(x, y, lassos, **options)
        for lasso, coef, offset in zip(lassos, path.coef, path.intercept, strict=True):
            assert violation(coef, offset, x, y, lasso=lasso, **options) <= 8


def test_a_large_entry_does_not_hide_the_rest_of_its_column(dtype):
    """The first row holds nearly all of each norm, and none of the pull at zero."""
    x, y, _ = design(np.random.default_rng(4), "plain", 37, 400, dtype)
    x[0], y[0] = 4096, 0
    lassos = np.asarray(lasso_path(x, y, intercept=False).lassos)[1::14]
    for lasso, coef in zip(lassos, lasso_path(x, y, lassos, intercept=False).coef, strict=True):
        assert violation(coef, 0, x, y, lasso=lasso, intercept=False) <= 8


@pytest.mark.parametrize("positive", [False, True])
def test_a_very_wide_path_with_ties_zeros_and_masks(positive, dtype):
    """Each feature has a copy of either sign, or one that falls short of it by a few eps."""
    rng = np.random.default_rng(6)
    x, y, _ = design(rng, "integers", 21, 150, dtype)
    near = 1 - 64 * np.finfo(dtype).eps
    x = np.hstack([x, x * rng.choice([-near, -1, 0, near, 1], 150).astype(dtype)])
    columns, live = rng.random(300) < 0.8, rng.random(21) < 0.8
    spoilt = np.where(live[:, None] & columns, x, np.nan)
    path = lasso_path(spoilt, y, weights=live, columns=columns, positive=positive)
    lassos, coefs, offsets = map(np.asarray, (path.lassos, path.coef, path.intercept))
    assert not coefs[:, ~(columns & x.any(axis=0))].any()
    options = {"weights": live, "lower": 0 if positive else -np.inf}
    for lasso, coef, offset in zip(lassos, coefs[:, columns], offsets, strict=True):
        assert violation(coef, offset, x[:, columns], y, lasso=lasso, **options) <= 8


@pytest.mark.parametrize("side", [-1, 1])
def test_a_wide_path_is_the_same_where_the_squares_of_x_are_out_of_range(side, dtype):
    x, y, _ = design(np.random.default_rng(7), "plain", 12, 80, dtype)
    unit = dtype.type(2.0 ** (side * (np.finfo(dtype).maxexp // 2 + 16)))
    path, scaled = lasso_path(x, y), lasso_path(x * unit, y)
    np.testing.assert_array_equal(scaled.lassos, path.lassos * unit)
    np.testing.assert_array_equal(scaled.coef * unit, path.coef)


@SHAPES
def test_a_bad_penalty_of_a_traced_path_spoils_no_other(shape):
    """Features that share a factor change sign on the way to a penalty of zero."""
    rng, traced = np.random.default_rng(5), jax.jit(lasso_path)
    lassos = np.array([np.inf, np.nan, -1, 0.1, 0.01])
    for _ in range(100):
        x, y = (
            rng.normal(size=shape) + 2 * rng.normal(size=(shape[0], 1)),
            rng.normal(size=shape[0]),
        )
        coef = np.asarray(traced(x, y, lassos).coef)
        assert np.isnan(coef[:3]).all()
        np.testing.assert_allclose(coef[3:], lasso_path(x, y, lassos[3:]).coef, rtol=1e-14)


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
