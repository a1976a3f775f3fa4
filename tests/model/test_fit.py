"""fit: its values, its faults and its warnings."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

import exact
from linreg_fn import RankWarning, Status, fit

N = 10
RNG = np.random.default_rng(0)
X, Y, WEIGHTS = RNG.normal(size=(N, 2)), RNG.normal(size=N), RNG.uniform(0.5, 2, N)
ONES = np.ones(N)


def terms(model):
    return np.append(model.intercept, model.coef)


def assert_exact(model, x, y, weights=None, ridge=0.0, intercept=True):
    w = terms(model) if intercept else model.coef
    error, *_ = exact.measure(w, x, y, weights, ridge, intercept)
    assert error <= 100 * np.finfo(w.dtype).eps


def with_entry(values, at, value):
    values = values.copy()
    values[at] = value
    return values


@pytest.mark.parametrize("ridge", [0.0, 0.75, [0.0, 3.0]])
def test_the_fields_are_those_of_the_exact_solution(dtype, ridge):
    x, y, weights = (part.astype(dtype) for part in (X, Y, with_entry(WEIGHTS, 4, 0)))
    model = fit(x, y, weights=weights, ridge=ridge)
    assert_exact(model, x, y, weights, ridge)
    w = np.array(exact.solve(x, y, weights, ridge, intercept=True), float)
    assert_allclose(model.rss, weights @ (y - w[0] - x @ w[1:]) ** 2, 100 * np.finfo(dtype).eps)
    assert (model.n_obs, model.rank, model.status) == (N - 1, 3, Status.OK)
    assert model.estimable.all()
    assert model.intercept_estimable
    assert model.feature_names is None
    assert {model.coef.dtype, model.intercept.dtype, model.rss.dtype, model.n_obs.dtype} == {dtype}


@pytest.mark.parametrize("gap", [1, 1e-3, 1e-6, 1e-9])
def test_the_condition_is_that_of_the_centred_unit_scaled_features(gap):
    x = X @ [[1, 1], [0, gap]]
    centred = x - x.mean(axis=0)
    expected = np.linalg.cond(centred / np.linalg.norm(centred, axis=0))
    assert 0.1 <= float(fit((x + 100) * [1e-9, 1e9], Y).condition) / expected <= 10


def test_without_an_intercept_it_is_zero():
    model = fit(X, Y, weights=WEIGHTS, intercept=False)
    assert_exact(model, X, Y, WEIGHTS, intercept=False)
    assert (model.intercept, model.rank) == (0, 2)


def test_several_outputs_are_separate_fits():
    y = np.column_stack([Y, 1e6 * WEIGHTS, ONES])
    model = fit(X, y, weights=ONES)
    assert (model.coef.shape, model.intercept.shape, model.rss.shape) == ((2, 3), (3,), (3,))
    for k in range(3):
        w = np.append(model.intercept[k], model.coef[:, k])
        assert exact.measure(w, X, y[:, k], intercept=True)[0] <= 100 * np.finfo(float).eps


def test_mixed_units():
    money, flag = np.array([3, 1, 4, 8, 5, 9, 2, 6]) * 1e7, np.array([0, 1, 1, 0, 1, 0, 0, 1])
    model = fit(np.column_stack([money, flag]), 5 + money / 1e7 + 20 * flag)
    assert_allclose(terms(model), [5, 1e-7, 20], rtol=1e-15)


def test_a_masked_nan():
    model = fit([0, 1, 2, 3], [1, 3, np.nan, 7], weights=[1, 1, 0, 1])
    assert_allclose(terms(model), [1, 2], rtol=1e-15)


@pytest.mark.parametrize("x_unit", [1e-25, 1, 1e25])
@pytest.mark.parametrize("y_unit", [1e-25, 1, 1e25])
def test_extreme_units_in_float32(x_unit, y_unit, x64_off):
    if not 1e-30 < y_unit / x_unit < 1e30:
        x_unit = y_unit * (x_unit / y_unit) ** 0.5  # Else the slope itself is out of range.
    x, y = np.float32(X * x_unit), np.float32(Y * y_unit)
    assert_exact(fit(x, y, weights=ONES), x, y)


@given(
    arrays(bool, N).map(lambda mask: mask | (np.arange(N) % 3 == 2)),
    st.sampled_from([np.nan, np.inf, -np.inf, 0.0, 3e38]),
    st.sampled_from([0.0, 2.0]),
)
def test_a_masked_row_changes_nothing(dtype, live, filler, ridge):
    x, y = X.astype(dtype), Y.astype(dtype)
    padded = np.where(live[:, None], x, filler), np.where(live, y, filler)
    masked = fit(*padded, weights=live, ridge=ridge)
    assert_exact(masked, x[live], y[live], ridge=ridge)
    assert float(masked.n_obs) == live.sum()
    jax.tree.map(assert_array_equal, masked, fit(x, y, weights=live, ridge=ridge))


@given(st.integers(-30, 30), st.integers(-1000, 1000))
def test_ridge_never_touches_the_intercept(dtype, exponent, shift):
    x, y, weights = X.astype(dtype), np.round(16 * Y).astype(dtype), WEIGHTS.astype(dtype)
    model, moved = (fit(x, y + c, weights=weights, ridge=2.0**exponent) for c in (0, shift))
    tolerance = 100 * np.finfo(dtype).eps * (np.abs(y).max() + abs(shift))
    assert_allclose(terms(moved), terms(model) + np.array([shift, 0, 0]), rtol=0, atol=tolerance)
    residuals = y - x @ np.asarray(model.coef) - float(model.intercept)
    assert abs(np.average(residuals, weights=weights)) <= tolerance


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": with_entry(X, (4, 1), np.nan)}, r"NaN\) in row 4 of column 1 of x.*weights=mask"),
        ({"y": with_entry(Y, [7, 9], -np.inf)}, r"-inf in row 7 of y\. 2 rows"),
        ({"x": with_entry(X, [2, 5], np.nan), "weights": np.arange(N) != 2}, "row 5 of column 0"),
        ({"x": pd.DataFrame(with_entry(X, (4, 1), np.nan), columns=["a", "b"])}, "column 'b'"),
        ({"y": pd.Series(with_entry(Y, 2, np.nan), range(N, 0, -1))}, r"row 2 .*label 8\)"),
        ({"x": pd.DataFrame(columns=["a", "b"]), "y": [], "weights": []}, "x is empty"),
        ({"x": np.ma.masked_equal(X, X[3, 0])}, "row 3 of column 0"),
        ({"weights": with_entry(ONES, 6, -1)}, "weights .* row 6 has -1"),
        ({"weights": with_entry(ONES, 6, np.nan)}, "weights .* row 6 has nan"),
        ({"weights": with_entry(ONES, 6, np.inf)}, "weights .* row 6 has inf"),
        ({"ridge": -1}, "ridge .* is -1"),
        ({"ridge": [0, np.nan]}, "ridge .* is nan at entry 1"),
        ({"weights": 0 * ONES}, "no live row: every weight is zero"),
        ({"x": X[:0], "y": Y[:0], "weights": None}, "no live row: x is empty"),
    ],
)
def test_a_concrete_fault_says_where_it_is(changes, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"x": X, "y": Y, "weights": ONES} | changes)


def test_the_rank_warning_names_the_columns_and_points_at_the_caller():
    x = pd.DataFrame({"age": X[:, 0], "constant": ONES})
    with pytest.warns(RankWarning, match="column 'constant' and the intercept") as caught:
        model = fit(x, Y, weights=ONES)
    assert [warning.filename for warning in caught] == [__file__]
    assert (model.status, model.rank) == (Status.RANK_DEFICIENT, 2)
    assert model.feature_names == ("age", "constant")
    assert_array_equal(model.estimable, [True, False])


def test_too_few_live_rows_give_the_minimum_norm_without_a_warning():
    live = np.arange(N) < 2
    model = fit(X, Y, weights=live)
    assert model.status == Status.RANK_DEFICIENT
    assert_exact(model, X, Y, live)


@pytest.mark.slow
def test_each_member_of_a_batch_gets_its_own_status():
    batch = jax.jit(jax.vmap(lambda x, weights: fit(x, Y, weights=weights)))
    x = np.stack([X, X, X[:, [0, 0]], with_entry(X, (3, 1), np.inf), 2 * X])
    weights = np.stack([WEIGHTS, 0 * ONES, ONES, ONES, ONES])
    models = batch(x, weights)
    names = [Status(code).name for code in models.status.tolist()]
    assert names == ["OK", "EMPTY", "RANK_DEFICIENT", "INVALID_INPUT", "OK"]
    assert_array_equal([*models.coef[1], models.intercept[1], models.rss[1]], 0)
    assert np.isnan([*models.coef[3], models.intercept[3], models.rss[3]]).all()
    healthy = [0, 0, 4, 4, 4]
    alone = batch(x[healthy], weights[healthy])
    jax.tree.map(lambda a, b: assert_array_equal(a[::4], b[::4]), models, alone)
    for at in (0, 2, 4):
        assert_exact(jax.tree.map(lambda leaf, at=at: leaf[at], models), x[at], Y, weights[at])


def test_the_intercept_switch_is_a_static_boolean():
    with pytest.raises(TypeError, match="intercept must be True or False, static under jit"):
        jax.jit(fit)(X, Y, intercept=True)
