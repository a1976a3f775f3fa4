"""Shapes that reach each path and each edge of a tile, with solutions that are known exactly.

The features are small integers. A residual that changes sign between two equal rows is orthogonal
to every column, so it leaves the planted coefficients as the solution.
"""

import numpy as np
import pytest

from linreg_fn import RankWarning, Status, engine, fit, fit_groups, fit_rolling, solve, summarize

pytestmark = pytest.mark.skipif(engine() == "portable", reason="would compile each shape")


def planted(pairs, p, dtype, offset=0, outputs=2):
    random = np.random.default_rng(p)
    x = np.tile(random.integers(-9, 10, (pairs, p)) + offset, (2, 1))
    coef, half = random.integers(-3, 4, (p, outputs)), random.integers(-9, 10, (pairs, outputs))
    y = 5 + x @ coef + np.concatenate([half, -half])
    return x.astype(dtype), y.astype(dtype), coef, half


def assert_within_bound(model, x, y, coef, weights=1):
    """The contract's error, which is at most `error_bound`, which is at most 100 eps."""
    roots = np.sqrt(np.ones(len(x)) * weights)[:, None]
    norms = np.linalg.norm(roots * np.column_stack([np.ones(len(x)), x]), axis=0)[:, None]
    exact = np.vstack([np.full(coef.shape[1], 5), coef])
    size = np.maximum(np.abs(norms * exact).max(axis=0), np.linalg.norm(roots * y, axis=0))
    error = np.abs(norms * (np.vstack([model.intercept, model.coef]) - exact)) / size
    assert error.max() <= float(model.error_bound) <= 100 * np.finfo(x.dtype).eps


@pytest.mark.parametrize("p", [*range(1, 27), 31, 47, 48, 49, 70])
def test_every_remainder_of_a_tile(p, dtype):
    x, y, coef, half = planted(131 + p, p, dtype)
    model = fit(x, y)
    assert_within_bound(model, x, y, coef)
    np.testing.assert_allclose(model.rss, 2 * (half**2).sum(axis=0), rtol=10 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("pairs", "p"), [(30_001, 3), (9001, 41), (701, 270)])
@pytest.mark.parametrize("offset", [0, 3000])
@pytest.mark.parametrize("weighted", [False, True])
def test_large_problems_in_plain_sums_and_in_double_words(pairs, p, offset, weighted, dtype):
    x, y, coef, _ = planted(pairs, p, dtype, offset if dtype == np.float64 else offset // 100)
    weights = np.tile(np.random.default_rng(0).choice([0, 0.3, 1.7], pairs), 2).astype(dtype)
    model = fit(x, y, weights=weights if weighted else None)
    assert model.status == Status.OK
    assert_within_bound(model, x, y, coef, weights if weighted else 1)


@pytest.mark.parametrize(("pairs", "p"), [(20, 3), (30_001, 3), (9001, 41)])
def test_a_repeated_column_shares_its_coefficient(pairs, p, dtype):
    x, y, coef, _ = planted(pairs, p, dtype)
    with pytest.warns(RankWarning):
        model = fit(np.column_stack([x, x[:, 0]]), y)
    assert model.rank == 1 + p
    np.testing.assert_array_equal(model.estimable, [False, *[True] * (p - 1), False])
    shared = np.vstack([coef[:1] / 2, coef[1:], coef[:1] / 2])
    np.testing.assert_allclose(model.coef, shared, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("exponent", [-1000, -500, 500, 1000])
def test_units_whose_squares_leave_the_range(exponent):
    x, y, coef, _ = planted(300, 3, np.float64)
    model = fit(np.ldexp(x, [exponent, 0, -exponent]), y)
    np.testing.assert_allclose(
        np.ldexp(model.coef, np.array([[exponent], [0], [-exponent]])), coef, atol=1e-14
    )


@pytest.mark.parametrize("weight", [1e301, 1e307, np.finfo(float).max])
def test_weights_at_the_end_of_the_range_give_the_same_line(weight):
    """Without a fused multiply-add, an exact product splits its factors, and must not overflow."""
    x, y, weights = [1.0, 2, 3], [1.0, 3, 2], np.full(3, weight)
    for model in fit(x, y, weights=weights), solve(summarize(x, y, weights=weights)):
        np.testing.assert_allclose([model.intercept, model.coef[0]], [1, 0.5], rtol=1e-14)


@pytest.mark.parametrize(("kept", "masked"), [(1, 1), (2, 1), (2, 9), (5, 4), (12, 30)])
@pytest.mark.parametrize("pairs", [7, 60])
def test_masked_columns_take_their_room_in_the_sums_of_a_member(pairs, kept, masked, dtype):
    x, y, coef, _ = planted(pairs + kept, kept, dtype)
    columns = np.random.default_rng(0).permutation(kept + masked) < kept
    wider = np.full((len(x), kept + masked), np.nan, dtype)
    wider[:, columns] = x
    twice = np.tile(wider, (2, 1)), np.tile(y, (2, 1))
    groups = fit_groups(*twice, np.arange(2).repeat(len(x)), columns=columns)
    for model in (*groups, *fit_rolling(*twice, window=len(x), columns=columns)[:3]):
        terms = np.vstack([np.asarray(model.coef)[columns], model.intercept])
        bound = 100 * np.finfo(dtype).eps * np.abs(y).max()
        np.testing.assert_allclose(terms, np.vstack([coef, [5, 5]]), rtol=0, atol=bound)
