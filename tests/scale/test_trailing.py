from datetime import UTC, date, datetime, timedelta
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linreg_fn import Status, fit_trailing
from scale.checks import assert_trees_close, assert_within_contract, dense, member, rows

N = 60
TIMES, X, Y = [1, 1, 2, 2, 3, 6], [0, 1, 2, 4, 5, 7], [1, 2, 2, 7, 6, 9]
SLOPES = [1, 1, 52 / 35, 52 / 35, 3 / 2, np.nan]
DAYS = np.datetime64("2024-03-28") + np.array(TIMES, "timedelta64[D]")


def covered(i, times, by, window, halflife):
    """The factor on each row's weight in fit i, from the definition."""
    own = by == by[i]
    age = np.cumsum(own)[i] - np.cumsum(own) if times is None else times[i] - times
    inside = own & (age >= 0) & (age < (window or np.inf))
    return inside * (1 if halflife is None else 2.0 ** (-np.abs(age) / halflife))


def histories(seed):
    """Interleaved labels, and times with ties and gaps that increase only within a label."""
    rng = np.random.default_rng(seed)
    by = rng.choice([7, -3], N)
    return np.cumsum(rng.choice([0, 0, 1, 1, 2, 9], N)) + 5 * by, by


@given(
    seed=st.integers(0, 1000),
    window=st.sampled_from([None, 9, 15]),
    halflife=st.sampled_from([0.7, 20.0]),
    timed=st.booleans(),
)
@pytest.mark.parametrize("decays", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_each_fit_is_that_of_the_rows_and_weights_that_it_covers(
    seed, window, halflife, timed, decays
):
    (x, y, w), (times, by) = rows(N, seed=seed), histories(seed)
    x[:, 1] += np.sin(np.arange(N))
    w[::9], y[::9] = 0, np.nan
    options = {"times": times if timed else None, "by": by, "window": window}
    options["halflife"] = halflife if decays else None
    models = fit_trailing(x, y, weights=w, **options)
    for i in range(seed % 5, N, 5):
        weights = w * covered(i, **options)
        if np.count_nonzero(weights) >= 3:
            assert_within_contract(member(models, i), x, y, weights)
        else:
            model = member(models, i)
            assert (model.status, model.n_obs) == (Status.TOO_FEW_ROWS, np.count_nonzero(weights))
            assert np.isnan([*model.coef, model.intercept, model.rss]).all()


@pytest.mark.parametrize("order", [range(6), [1, 0, 3, 2, 4, 5]])
def test_tied_times(order):
    x, y = (np.take(a, order) for a in (X, Y))
    models = fit_trailing(x, y, times=TIMES, window=2)
    np.testing.assert_allclose(np.ravel(models.coef), SLOPES, rtol=1e-15)
    assert models.status.tolist() == [Status.OK] * 5 + [Status.TOO_FEW_ROWS]


def test_window_longer_than_the_data():
    models = fit_trailing([1, 2, 4, 5, 8], [2, 1, 5, 4, 9], window=20, min_rows=3)
    expected = [np.nan, np.nan, 8 / 7, 4 / 5, 16 / 15]
    np.testing.assert_allclose(np.ravel(models.coef), expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("times", "window"),
    [
        (np.array(TIMES) / 4, 0.5),
        (np.array(TIMES, np.uint8), 1.5),
        (np.array(TIMES) + 2**62, 2),
        (DAYS, np.timedelta64(2, "D")),
        (DAYS, timedelta(hours=25)),
        (DAYS.astype("datetime64[ns]"), pd.Timedelta(days=2)),
        (DAYS - DAYS[0], timedelta(2)),
        (DAYS.tolist(), timedelta(2)),
        ([datetime(2024, 1, day, tzinfo=UTC) for day in TIMES], timedelta(2)),
        (np.array(TIMES, "datetime64[M]"), np.timedelta64(2, "M")),
        (np.array(TIMES, "datetime64[M]"), timedelta(45)),
        (pd.DatetimeIndex(DAYS), timedelta(2)),
        # Clocks change on the third day, and an age is the time that has passed.
        (pd.Series(pd.DatetimeIndex(DAYS, tz="UTC").tz_convert("Europe/Paris")), timedelta(2)),
        (pl.Series(DAYS), timedelta(2)),
        (pa.array(DAYS), timedelta(2)),
    ],
)
def test_times_of_any_kind_keep_their_digits(x64_off, times, window):
    models = fit_trailing(X, Y, times=times, window=window)
    np.testing.assert_allclose(np.ravel(models.coef), SLOPES, rtol=1e-6)


def test_the_longest_timedelta_is_a_window_that_holds_every_row():
    models = fit_trailing(X, Y, times=DAYS, window=timedelta.max)
    np.testing.assert_array_equal(models.n_obs, fit_trailing(X, Y, times=DAYS).n_obs)
    assert models.n_obs[-1] == len(X)


def test_a_halflife_in_time():
    models = fit_trailing(X, Y, times=DAYS, halflife=timedelta(hours=36))
    weights = 2.0 ** ((np.array(TIMES) - 6) / 1.5)
    assert_within_contract(member(models, 5), np.c_[X].astype(float), Y, weights)


def test_a_spike_or_a_nan_is_gone_once_its_window_has_passed():
    x = np.arange(20.0)
    y, x[3], x[11] = 2 * x, 1e300, np.nan
    models = fit_trailing(x, y, window=3, halflife=2)
    np.testing.assert_array_equal(np.flatnonzero(models.status == 3), [11, 12, 13])
    clean = np.delete(np.ravel(models.coef), [0, 3, 4, 5, 11, 12, 13])
    np.testing.assert_allclose(clean, 2, rtol=1e-15)


def test_no_rows_give_no_fits():
    assert fit_trailing(np.zeros((0, 2)), np.zeros(0), window=3).coef.shape == (0, 2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"times": [1, 2, 3, 2, 5, 6]}, ValueError, "times .* row 3 is earlier than row 2"),
        ({"times": [5, 1, 4, 2, 6, 3], "by": [*"ababab"]}, ValueError, "row 2 is .* than row 0"),
        ({"times": [1, 2, np.nan, 4, 5, 6]}, ValueError, "times is missing .* row 2"),
        ({"times": [*DAYS.tolist()[:5], None]}, ValueError, "times is missing .* row 5"),
        ({"times": pd.Series(DAYS).shift()}, ValueError, "times is missing .* row 0"),
        ({"times": [1, 2, 3]}, ValueError, r"times must have shape \(6,\)"),
        ({"times": "day"}, TypeError, "pass the column itself"),
        ({"times": [*"abcdef"]}, TypeError, "times must be"),
        ({"times": [date(2024, 1, 1), 2, 3, 4, 5, 6]}, TypeError, "times must be"),
        ({"times": DAYS, "window": 2}, TypeError, "window must be a timedelta"),
        ({"times": TIMES, "halflife": timedelta(2)}, TypeError, "halflife is a timedelta"),
        ({"window": timedelta(2)}, TypeError, "window is a timedelta"),
        ({"times": DAYS, "window": np.timedelta64(1, "M")}, ValueError, "window is in months"),
        ({"times": DAYS, "window": timedelta(0)}, ValueError, "window must be positive"),
        ({"window": 0}, ValueError, "window must be positive"),
        ({"window": 2.5}, TypeError, "window must be an integer"),
        ({"halflife": -1}, ValueError, "halflife must be positive"),
        ({"halflife": np.nan}, ValueError, "halflife must be positive"),
        ({"min_rows": -1}, ValueError, "min_rows must not be negative"),
        ({"by": ["a", None, "a", "a", "b", "b"]}, ValueError, "by has no label for row 1"),
    ],
)
def test_a_bad_argument_is_named(options, error, message):
    with pytest.raises(error, match=message):
        fit_trailing(X, Y, **options)


@pytest.mark.slow
def test_traced_times_and_labels_report_faults_in_the_status():
    (x, y, _), (times, by) = rows(N), histories(0)

    def run(times, by, window, halflife):
        return fit_trailing(x, y, times=times, by=by, window=window, halflife=halflife)

    traced = jax.jit(run)
    good, expected = traced(times, by, 14.5, 3.0), run(times, by, 14.5, 3.0)
    np.testing.assert_array_equal(good.n_obs, expected.n_obs)
    np.testing.assert_allclose(good.coef, expected.coef, rtol=1e-12, atol=1e-12)
    assert (traced(times, by, 14.5, -3.0).status == Status.INVALID_INPUT.value).all()
    times[-1] = -100
    status = np.where(by == by[-1], Status.INVALID_INPUT, good.status)
    np.testing.assert_array_equal(traced(times, by, 14.5, 3.0).status, status)


@pytest.mark.slow
def test_dates_stay_exact_beside_traced_labels(x64_off):
    run = partial(fit_trailing, X, Y, times=DAYS.astype("datetime64[ns]"), window=timedelta(2))
    models = jax.jit(lambda by: run(by=by))(np.zeros(6, np.int32))
    np.testing.assert_allclose(np.ravel(models.coef), SLOPES, rtol=1e-6)


@pytest.mark.slow
def test_derivatives_are_those_of_the_plain_fits_and_short_windows_spoil_none():
    (x, y, w), (times, by) = rows(N), histories(1)
    x[:, 1] += np.sin(np.arange(N))
    w[::9] = 0
    inside = np.array([covered(i, times, by, 20, None) for i in range(N)], float)
    full = np.flatnonzero(inside @ (w > 0) >= 5)
    ages = np.abs(times[full, None] - times[None]).astype(float)

    def by_windows(x, y, w, halflife):
        options = {"times": times, "by": by, "window": 20, "min_rows": 5}
        models = fit_trailing(x, y, weights=w, halflife=halflife, **options)
        return models.coef[full].sum() + models.rss[full].sum()

    def by_formula(x, y, w, halflife):
        weights = w[None] * inside[full] * 2 ** (-ages / halflife)
        return sum(map(jnp.sum, jax.vmap(dense, (None, None, 0))(x, y, weights)))

    actual, expected = (
        jax.jit(jax.grad(f, (0, 1, 2, 3)))(x, y, w, 6.0) for f in (by_windows, by_formula)
    )
    assert len(full) < N
    assert_trees_close(actual, expected, 1e-9)
