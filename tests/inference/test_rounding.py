"""A variance that is only rounding error gives no test, and a small real one does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import linreg_fn as lr
from inference.support import GROUPS, WEIGHTS, N, X, Y, fitted

STATE, PERIOD = np.divmod(np.arange(10), 5)
DUMMIES = np.column_stack([STATE, np.eye(5)[PERIOD, 1:]])


def assert_no_test(model, covariance, term):
    table = lr.infer(model, covariance=covariance)
    for name in ("stderr", "t", "p", "lower", "upper"):
        assert np.isnan(np.asarray(getattr(table, name))[term])
    assert "No positive variance" in str(table)
    with pytest.raises(ValueError, match="singular"):
        lr.wald_test(model, np.eye(len(covariance))[term], covariance=covariance)
    return np.asarray(table.p)


@given(st.integers(0, 2**32), st.sampled_from([0, 1000]), st.sampled_from([0, 1, 1000]))
def test_two_clusters_with_dummies_for_both_ways(dtype, seed, offset, slope):
    # Demeaned, the two clusters mirror each other, so their scores are equal and sum to zero.
    x, noise = np.random.default_rng(seed).normal(size=(2, 10))
    design, y = np.c_[x + offset, DUMMIES].astype(dtype), (slope * x + noise + offset).astype(dtype)
    model = lr.fit(design, y)
    assert_no_test(model, lr.cluster_covariance(model, design, y, STATE), 1)
    assert np.isfinite(lr.infer(model, covariance=lr.robust_covariance(model, design, y)).p).all()


def test_the_same_panel_with_its_effects_absorbed():
    x, y = np.random.default_rng(0).normal(size=(2, 10)) + 100
    groups = np.c_[STATE, PERIOD]
    model = lr.fit_effects(x, y, groups)
    covariance = lr.cluster_covariance(model, lr.demean(x, groups), lr.demean(y, groups), STATE)
    assert_no_test(model, covariance, 0)


def test_a_mean_for_each_cluster():
    x = np.eye(5)[GROUPS[:, 0], 1:]
    model = fitted(x)
    assert not np.any(lr.cluster_covariance(model, x, Y, GROUPS[:, 0], weights=WEIGHTS))


def test_a_category_of_one_row_leaves_the_other_terms_their_tests():
    x = np.eye(3)[np.minimum(np.arange(N), 1 + np.arange(N) % 2)]
    model = fitted(x, intercept=False)
    for covariance in (
        lr.robust_covariance(model, x, Y, weights=WEIGHTS, kind="HC1"),
        lr.hac_covariance(model, x, Y, weights=WEIGHTS, lags=2),
    ):
        assert np.isfinite(assert_no_test(model, covariance, 0)[1:]).all()


def test_two_ways_that_cancel():
    # For cells (1, t, −t, −1) both ways give 2·4(1 + t²), and their intersection 4/3·2(1 + t²).
    # A checkerboard (u, −u, −u, u) adds 4/3·4u² to that alone, so u² = 1 + t² leaves nothing.
    cells, x = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.zeros((4, 0))
    y = 0.1 * (np.array([4, 3, -3, -4]) + 5 * np.array([1, -1, -1, 1]))
    model = lr.fit(x, y)
    assert_no_test(model, lr.cluster_covariance(model, x, y, cells), 0)


def test_an_exact_fit_has_robust_errors_of_zero_and_no_tests():
    y = X @ [0.1, 0.2, 0.3]
    model = fitted(y=y)
    table = lr.infer(model, covariance=lr.robust_covariance(model, X, y, weights=WEIGHTS))
    assert not np.any(table.stderr)
    assert np.isnan(table.p).all()


def test_small_real_variances_are_kept(dtype):
    # In the first category the noise is a thousand eps of y, a hundredth of that in the second.
    category, eps = np.arange(N) % 2, np.finfo(dtype).eps
    x = np.eye(2, dtype=dtype)[category]
    y = (1 + 1e5 * eps * np.where(category, 1, 0.01) * X[:, 0]).astype(dtype)
    found = lr.robust_covariance(lr.fit(x, y, intercept=False), x, y, kind="HC0")
    expected = [y[category == j].astype(float).var() / (N / 2) for j in range(2)]
    np.testing.assert_allclose(np.diag(found), expected, rtol=1e-2)
