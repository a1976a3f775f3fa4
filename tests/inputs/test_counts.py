"""`Counts`: what they may hold, and how exactly they count."""

import jax
import numpy as np
import pandas as pd
import pytest

import exact
import linreg_fn as lr

X, Y, N = np.array([0.0, 0, 1, 1]), np.array([0.0, 2, 1, 5]), np.array([3, 3, 2, 2])


@pytest.mark.parametrize("hold", [list, np.float32, np.uint8, jax.numpy.asarray, pd.Series])
def test_counts_are_read_as_they_are_held(hold):
    model = lr.fit(X, Y, weights=lr.Counts(hold(N)))
    assert (model.n_obs, model.intercept, model.coef[0], model.rss) == (10, 1, 2, 22)


@pytest.mark.parametrize("bad", [-1, 0.5, np.nan, np.inf, 2.0**41])
def test_what_is_no_count_is_an_error_or_a_status(bad):
    counts = lr.Counts(np.array([3, bad, 2, 2]))
    with pytest.raises(ValueError, match=r"whole numbers.*row 1"):
        lr.fit(X, Y, weights=counts)
    assert traced_status(counts) == lr.Status.INVALID_INPUT


@jax.jit
def traced_status(counts):
    return lr.fit(X, Y, weights=counts).status


def test_shapes_and_indexes_are_checked():
    with pytest.raises(ValueError, match=r"n of Counts must have shape \(4,\)"):
        lr.fit(X, Y, weights=lr.Counts([1, 2]))
    with pytest.raises(ValueError, match=r"weights\.n have different pandas indexes"):
        lr.fit(pd.Series(X), Y, weights=lr.Counts(pd.Series(N)[::-1]))


def test_a_row_of_no_count_or_no_weight_may_hold_anything():
    y, weights = np.array([0, np.nan, np.inf, 5]), np.array([1, np.nan, 0, 1])
    model = lr.fit(X, y, weights=lr.Counts([3, 0, 2, 2], weights))
    assert (model.n_obs, model.coef[0]) == (5, 5)
    with pytest.raises(ValueError, match=r"row 1 of y.*count of zero"):
        lr.fit(X, y, weights=lr.Counts([3, 1, 0, 2]))


@pytest.mark.parametrize("bad", [-1, 0.5, np.nan, np.inf, 2.0**41])
def test_a_row_of_no_weight_needs_no_count(bad):
    counts = np.array([3, bad, 2, 2])
    masked, live = (lr.Counts(counts, np.array([1.0, weight, 1, 1])) for weight in (0, 1))
    model = lr.fit(X, Y, weights=masked)
    assert (model.n_obs, model.coef[0]) == (7, 3)
    assert (traced_status(masked), traced_status(live)) == (lr.Status.OK, lr.Status.INVALID_INPUT)
    with pytest.raises(ValueError, match=r"whole numbers.*row 1"):
        lr.fit(X, Y, weights=live)


def test_a_summary_counts_past_32_bits_exactly(dtype):
    counts = lr.Counts(np.array([2**32, 2**31, 2**31, 3]))
    summary = lr.summarize(X.astype(dtype), Y.astype(dtype), weights=counts)
    assert lr.merge(summary, summary).n_obs == 2**34 + 6


def test_the_error_bound_covers_the_rounding_of_count_times_weight():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(12, 1)) + 1e-4 * rng.normal(size=(12, 2)), rng.normal(size=12)
    counts, weights = rng.integers(1, 8, 12), rng.uniform(1, 2, 12)
    model = lr.fit(x, y, weights=lr.Counts(counts, weights))
    repeated = (np.repeat(a, counts, axis=0) for a in (x, y, weights))
    error, _, _ = exact.measure(np.r_[model.intercept, model.coef], *repeated, intercept=True)
    assert error <= model.error_bound


@pytest.mark.slow
def test_derivatives_are_those_of_the_repeated_rows():
    def statistic(weights, counted):
        if counted:
            model = lr.fit(X, Y, weights=lr.Counts(N, weights))
        else:
            model = lr.fit(X.repeat(N), Y.repeat(N), weights=weights[np.arange(4).repeat(N)])
        return lr.infer(model).log_likelihood + model.coef[0]

    slope = jax.jit(jax.grad(statistic), static_argnums=1)
    weights = np.array([1, 2, 0.5, 3])
    np.testing.assert_allclose(slope(weights, True), slope(weights, False), rtol=1e-12)
