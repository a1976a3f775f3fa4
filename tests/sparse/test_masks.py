"""A masked column does not exist, whatever its limits are, and a count is so many rows."""

import jax
import numpy as np
import pytest

from linreg_fn import Counts, Status, fit, fit_bounded, fit_lasso, lasso_path
from sparse_problems import design

SHAPES = pytest.mark.parametrize("shape", [(24, 6), (6, 12)], ids=["tall", "wide"])
# In eps of the largest entry. Both sides are correctly rounded, but for their derivatives.
THRESHOLD = 1000


def assert_close(found, expected):
    bound = THRESHOLD * np.finfo(float).eps * np.abs(expected).max()
    np.testing.assert_allclose(found, expected, rtol=0, atol=bound)


def with_junk(values, junk=np.nan):
    """A feature at position 1, for a mask to leave out."""
    return np.insert(values, 1, junk, axis=-1)


def problem(n, p):
    x, y, _ = design(np.random.default_rng(0), "plain", n, p - 1, np.float64)
    return x, y, np.arange(p) != 1


@SHAPES
@pytest.mark.parametrize("junk", [np.nan, -3.0, 3.0])
def test_the_limits_of_a_masked_column_count_for_nothing(shape, junk):
    x, y, columns = problem(*shape)
    ones = np.ones(x.shape[1])
    for function, options in (
        (fit_lasso, {"lasso": ones, "ridge": ones}),
        (fit_bounded, {"lower": 0 * ones, "upper": ones / 2, "equal": (ones, 1.0)}),
    ):
        expected = function(x, y, **options)
        longer = jax.tree.map(lambda a: with_junk(a, junk) if np.ndim(a) else a, options)
        model = function(with_junk(x), y, columns=columns, **longer)
        assert model.coef[1] == 0
        assert np.array_equal(model.estimable, with_junk(expected.estimable, False))
        assert_close(model.coef, with_junk(expected.coef, 0))
        for name in "intercept", "rss", "rank", "status":
            assert_close(getattr(model, name), getattr(expected, name))


def test_a_penalty_on_a_masked_column_alone_gives_the_bits_of_fit():
    x, y, columns = problem(24, 6)
    model = fit_lasso(with_junk(x), y, with_junk(np.zeros(5), 9), columns=columns)
    assert np.array_equal(model.coef, fit(with_junk(x), y, columns=columns).coef)


def test_a_mask_is_no_bound_and_its_junk_is_no_fault():
    x, y, columns = problem(24, 6)
    with pytest.raises(ValueError, match="No coefficients satisfy constraint 0"):
        fit_bounded(with_junk(x), y, equal=(~columns, 1), columns=columns)
    y[3] = np.nan
    with pytest.raises(ValueError, match="row 3 of y"):
        fit_lasso(
            with_junk(x), y, with_junk(np.ones(5)), ridge=with_junk(np.ones(5)), columns=columns
        )


def test_with_every_column_masked_the_intercept_is_the_mean():
    x, y, columns = problem(24, 6)
    model = fit_bounded(with_junk(x), y, lower=1, columns=columns & False)
    assert (model.status, model.rank, model.coef.any()) == (Status.OK, 1, False)
    assert_close(model.intercept, y.mean())


@pytest.mark.parametrize(
    ("shape", "counts", "masked", "end"),
    [((6, 12), 2, 0, 1e-3), ((6, 12), 1, 6, 1e-3), ((24, 6), np.arange(24) < 4, 0, 1e-2)],
    ids=["copies", "masked columns", "masked rows"],
)
def test_the_default_range_counts_what_exists(shape, counts, masked, end):
    x, y, _ = design(np.random.default_rng(0), "plain", *shape, np.float64)
    counts, columns = np.broadcast_to(counts, len(y)).astype(int), np.arange(shape[1]) >= masked
    path = lasso_path(x, y, weights=Counts(counts), columns=columns)
    expected = lasso_path(x[:, columns].repeat(counts, axis=0), y.repeat(counts))
    assert_close(path.lassos, expected.lassos)
    assert_close(path.lassos[-1] / path.lassos[0], end)


@SHAPES
def test_counts_are_repeated_rows_in_a_fit_and_in_its_folds(shape):
    x, y, _ = design(np.random.default_rng(0), "plain", *shape, np.float64)
    counts, folds = np.resize([1, 3, 0, 2, 1], len(y)), np.arange(len(y)) % 3
    long_x, long_y, long_folds = (a.repeat(counts, axis=0) for a in (x, y, folds))
    x[counts == 0] = np.nan
    model, expected = fit_lasso(x, y, 1, weights=Counts(counts)), fit_lasso(long_x, long_y, 1)
    assert model.n_obs == len(long_y)
    assert_close(model.coef, expected.coef)
    path = lasso_path(x, y, [1, 3], folds=folds, weights=Counts(counts))
    assert_close(path.cv_mse, lasso_path(long_x, long_y, [1, 3], folds=long_folds).cv_mse)


def test_a_fold_of_huge_rows_costs_the_others_no_digits():
    """Its sums are never subtracted from those of all the rows."""
    x, y, _ = design(np.random.default_rng(0), "plain", 24, 6, np.float64)
    folds = np.arange(24) % 2
    x[folds == 0] *= 1e20
    errors = [
        y[held] - model.intercept - x[held] @ np.asarray(model.coef)
        for held in (folds == 0, folds == 1)
        for model in [fit_lasso(x[~held], y[~held], 1)]
    ]
    assert_close(lasso_path(x, y, [2], folds=folds).cv_mse, np.mean(np.square(errors)))


@pytest.mark.slow
@SHAPES
def test_a_traced_mask_lets_no_nan_into_a_gradient(shape):
    x, y, columns = problem(*shape)
    folds = np.arange(len(y)) % 2

    @jax.jit
    @jax.grad
    def gradient(given, columns):
        x, lasso = given
        path = lasso_path(x, y, folds=folds, ridge=lasso, columns=columns)
        return fit_lasso(x, y, lasso, columns=columns).coef.sum() + path.cv_mse[50]

    given = x, np.ones(x.shape[1])
    found = gradient(tuple(map(with_junk, given)), columns)
    for actual, expected in zip(found, gradient(given, None), strict=True):
        assert_close(actual, with_junk(expected, 0))
