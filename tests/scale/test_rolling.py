import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from linreg_fn import Status, fit_groups, fit_rolling
from scale.checks import assert_trees_close, assert_within_contract, dense, member, rows

N, WINDOW = 2100, 101


def by_lstsq(x, y, window, starts):
    views = ((x[i : i + window].astype(float), y[i : i + window].astype(float)) for i in starts)
    return np.array([np.linalg.lstsq(a - a.mean(axis=0), b - b.mean())[0] for a, b in views])


@pytest.mark.slow
@settings(max_examples=10)
@given(seed=st.integers(0, 1000), unit=st.sampled_from([1e-25, 1.0, 1e25]))
def test_windows_equal_separate_fits(x64_off, seed, unit):
    x, y, w = rows(N, np.float32, seed)
    x, w[::9], y[::9] = x * np.float32(unit), 0, np.nan
    model = fit_rolling(x, y, window=WINDOW, weights=w)
    for i in (0, seed, N - WINDOW - seed % 100, N - WINDOW):
        assert_within_contract(member(model, i), *(a[i : i + WINDOW] for a in (x, y, w)))


@pytest.mark.slow
def test_a_fault_spoils_only_the_windows_that_hold_it(x64_off):
    x, y, w = rows(N, np.float32)
    expected = by_lstsq(x, y, WINDOW, range(N - WINDOW + 1))
    x[[0, 700, N - 1], 0], x[300, 0], w[1200:1350] = np.nan, 1e30, 0
    model = fit_rolling(x, y, window=WINDOW, weights=w, min_rows=0)

    def holds(flags):
        return sliding_window_view(flags, WINDOW).any(axis=1)

    np.testing.assert_array_equal(
        model.status == Status.INVALID_INPUT.value, holds(np.isnan(x[:, 0]))
    )
    np.testing.assert_array_equal(model.status == Status.EMPTY.value, ~holds(w > 0))
    np.testing.assert_array_equal(model.n_obs, sliding_window_view(w > 0, WINDOW).sum(axis=1))
    clean = ~holds(~(x[:, 0] < 1e30) | (w == 0))
    unweighted = fit_rolling(x, y, window=WINDOW, weights=w > 0)
    assert_trees_close(np.asarray(unweighted.coef)[clean], expected[clean], 1e-5)


def test_window_after_a_spike():
    x = np.arange(20.0)
    y, x[7] = 2 * x, 1e9
    slopes = np.asarray(fit_rolling(x, y, window=5).coef)[:, 0]
    np.testing.assert_allclose(np.delete(slopes, range(3, 8)), 2, rtol=1e-14)


def test_a_nan_spoils_only_the_windows_that_hold_it():
    x = np.arange(20.0)
    y, x[7] = 2 * x, np.nan
    model, holds = fit_rolling(x, y, window=5), np.isin(range(16), range(3, 8))
    np.testing.assert_array_equal(model.status, np.where(holds, Status.INVALID_INPUT, Status.OK))
    np.testing.assert_allclose(np.ravel(model.coef), np.where(holds, np.nan, 2), rtol=1e-14)


@pytest.mark.parametrize(
    ("window", "error"), [(0, ValueError), (4, ValueError), (2.0, TypeError), (True, TypeError)]
)
def test_window_is_checked(window, error):
    with pytest.raises(error, match="window must be"):
        fit_rolling([1, 2, 3], [1, 2, 3], window=window)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "window", "p"), [(50, 7, 2), (31, 31, 2), (95, 95, 2), (4000, 1343, 2), (200, 111, 50)]
)
def test_other_lengths(n, window, p):
    x, y, _ = rows(n, p=p)
    x[:, -1] += np.sin(np.arange(n))
    expected = by_lstsq(x, y, window, range(n - window + 1))
    assert_trees_close(fit_rolling(x, y, window=window).coef, expected, 1e-11)


@pytest.mark.slow
def test_gradients_stay_in_their_windows():
    x, y, w = rows(400)
    w[20:60] = 0

    def by_formula(x, y, w):
        at = np.arange(100)[:, None] + np.arange(WINDOW)
        return sum(part.sum() for part in jax.vmap(dense)(x[at], y[at], w[at]))

    def by_windows(x, y, w):
        model = fit_rolling(x, y, window=WINDOW, weights=w)
        return model.coef[:100].sum() + model.rss[:100].sum()

    expected = jax.jit(jax.grad(by_formula, (0, 1, 2)))(x, y, w)
    y[350] = np.nan
    actual = jax.jit(jax.grad(by_windows, (0, 1, 2)))(x, y, w)
    assert_trees_close([a[:250] for a in actual], [a[:250] for a in expected], 1e-9)
    assert np.isnan(actual[1][250:]).all()


@pytest.mark.parametrize("grouped", [False, True])
def test_a_call_has_finished_with_a_buffer_that_is_then_reused(grouped):
    x, y, models = np.arange(N) % 7.0, np.empty(N), []
    for slope in range(10):
        np.multiply(x, slope, out=y)
        models.append(fit_groups(x, y, x > 3) if grouped else fit_rolling(x, y, window=WINDOW))
    for slope, model in enumerate(models):
        np.testing.assert_allclose(model.coef, slope, rtol=1e-14)
