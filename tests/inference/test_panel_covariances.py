"""Newey-West by period and the cluster jackknife, against n×n kernels and whole fits."""

from contextlib import nullcontext

import jax
import numpy as np
import pytest

import linreg_fn as lr
from inference.support import WEIGHTS, X, Y, assert_agree, fitted, sample, textbook
from linreg_fn._inference import jackknife

UNITS = np.arange(24) % 4
TIMES = np.array([0, 1, 2, 5, 6, 9])[np.arange(24) // 4] + (UNITS == 3)


def by_kernel(x, y, weights, times, units, lags):
    design = np.column_stack([np.ones(len(x)), x])
    bread = np.linalg.inv(design.T @ (weights[:, None] * design))
    psi = design @ bread * (weights * (y - design @ bread @ design.T @ (weights * y)))[:, None]
    kernel = np.maximum(0, 1 - np.abs(np.subtract.outer(times, times)) / (lags + 1))
    return psi.T @ (kernel * np.equal.outer(units, units)) @ psi


def hac(weights=WEIGHTS, **options):
    return lr.hac_covariance(fitted(weights=weights), X, Y, weights=weights, **options)


def agree(found, expected, tolerance=1e-11):
    assert_agree({"matrix": found}, {"matrix": expected}, tolerance)


@pytest.mark.parametrize("lags", [0, 2, 15])
@pytest.mark.parametrize("by", [UNITS, UNITS // 2, None], ids=["units", "states", "driscoll-kraay"])
def test_rows_pair_by_their_periods_in_any_order(by, lags, any_dtype):
    order = np.random.default_rng(0).permutation(24)
    x, y, weights = (a[order].astype(any_dtype) for a in (X, Y, WEIGHTS))
    options = {"times": TIMES[order] + 2**60, "by": None if by is None else by[order].astype(str)}
    found = lr.hac_covariance(fitted(x, y, weights), x, y, weights=weights, lags=lags, **options)
    expected = by_kernel(X, Y, WEIGHTS, TIMES, 0 * UNITS if by is None else by, lags)
    agree(found, expected, 1e3 * np.finfo(any_dtype).eps)
    assert (found.df, found.kind, found.dtype) == (len(set(TIMES)) - 1, "HAC", any_dtype)


def test_a_series_keeps_its_residual_degrees_of_freedom_and_units_count_their_own_rows():
    series = hac(lags=3, times=np.arange(24.0))
    agree(series, textbook(X, Y, WEIGHTS)["hac"])
    within = hac(lags=2, by=UNITS)
    agree(within, by_kernel(X, Y, WEIGHTS, np.arange(24) // 4, UNITS, 2))
    assert (series.df, within.df) == (20, 5)


@pytest.mark.parametrize("transform", [lambda f: f, pytest.param(jax.jit, marks=pytest.mark.slow)])
def test_a_dead_row_needs_no_period_and_leaves_a_gap(transform):
    live = TIMES != 1
    times, by = np.where(live, TIMES, np.nan), np.where(live, UNITS, np.nan)
    at = transform(lambda w, times, by, lags: hac(w, lags=lags, times=times, by=by))
    found = at(WEIGHTS * live, times, by, 3)
    agree(found, by_kernel(X[live], Y[live], WEIGHTS[live], TIMES[live], UNITS[live], 3))
    assert found.df == len(set(TIMES)) - 2
    traced = transform is jax.jit
    for faulty in [(WEIGHTS, times, 1.0 * UNITS, 3), (WEIGHTS * live, times, by, 21)]:
        with nullcontext() if traced else pytest.raises(ValueError, match=r"row 3|lags must"):
            assert np.isnan(at(*faulty)).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"times": TIMES / 2}, ValueError, "whole numbers, in the unit of lags, but row 3"),
        ({"times": TIMES.astype("datetime64[D]")}, TypeError, "Count dates in their step"),
        ({"times": TIMES[1:]}, ValueError, r"shape \(24,\)"),
        ({"times": TIMES * 2**40}, ValueError, "too many periods"),
        ({"times": 0 * TIMES}, ValueError, "one period"),
        ({"times": TIMES, "weights": lr.Counts(UNITS + 1)}, ValueError, "Counts"),
    ],
)
def test_periods_that_mean_nothing_are_refused(options, error, message, x64_off):
    with pytest.raises(error, match=message):
        hac(lags=1, **options)


N = 120
FIRM, YEAR = np.divmod(np.arange(N), 4)
LONG_X, LONG_Y, LONG_WEIGHTS = sample(n=N)
Z = np.column_stack([LONG_X + [1, 0, 0] * sample(1, N)[0], sample(2, N)[1]])
PANEL = {"effects": np.column_stack([FIRM, YEAR])}
MODELS = {
    "plain": {},
    "nested": {"effects": FIRM[:, None]},
    "crossed": {"effects": YEAR[:, None]},
    "both": PANEL,
    "instruments": {"instruments": Z},
    "all": {"instruments": Z, **PANEL},
}

# Each has shapes of its own to compile.
CASES = [pytest.param(c, marks=[pytest.mark.slow] * (c != "plain")) for c in MODELS]


def by_leaving_out(x, y, weights, groups, effects=None, instruments=None):
    """By NumPy's least squares on the dummies, with the first stage fitted again too."""
    ways = np.zeros((N, 1), int) if effects is None else effects
    dummies = np.hstack([np.eye(way.max() + 1)[way] for way in ways.T])

    def terms(weights):
        root = np.sqrt(weights)[:, None]
        design = root * np.hstack([dummies, x])
        if instruments is not None:
            z = root * np.hstack([dummies, instruments])
            design = z @ np.linalg.lstsq(z, design)[0]
        found = np.linalg.lstsq(design, root[:, 0] * y, rcond=1e-11)[0]
        return found if effects is None else found[dummies.shape[1] :]

    labels = np.unique(groups[weights > 0])
    shifts = np.array([terms(weights * (groups != label)) for label in labels]) - terms(weights)
    return (len(labels) - 1) / len(labels) * shifts.T @ shifts


def jackknifed(x, y, weights, groups, effects=None, instruments=None, num_groups=None, **options):
    if instruments is not None:
        model = lr.fit_iv(x, y, instruments, groups=effects, weights=weights)
    elif effects is not None:
        model = lr.fit_effects(x, y, effects, weights=weights, **options)
    else:
        model = lr.fit(x, y, weights=weights, **options)
    more = {"effects": effects, "instruments": instruments, "num_groups": num_groups}
    return lr.cluster_covariance(model, x, y, groups, weights=weights, kind="CR3", **more)


@pytest.mark.parametrize("groups", [FIRM, np.minimum(FIRM // 4, 2)], ids=["many", "few"])
@pytest.mark.parametrize("case", CASES)
def test_the_jackknife_is_the_whole_fit_without_each_cluster(case, groups):
    weights = LONG_WEIGHTS * (FIRM != 1) * (np.arange(N) != 9)
    x = np.where(weights[:, None] > 0, LONG_X, np.nan)
    found = jackknifed(x, LONG_Y, weights, groups, **MODELS[case])
    agree(found, by_leaving_out(LONG_X, LONG_Y, weights, groups, **MODELS[case]), 1e-9)
    assert (found.kind, found.df) == ("CR3", len(set(groups[weights > 0])) - 1)


@pytest.mark.parametrize("case", CASES)
def test_many_small_clusters_are_not_each_fitted_again(case, monkeypatch):
    calls, fit_again = [], jackknife._fit_again
    monkeypatch.setattr(jackknife, "_fit_again", lambda *a: calls.append(1) or fit_again(*a))
    jackknifed(LONG_X, LONG_Y, LONG_WEIGHTS, FIRM, **MODELS[case])
    assert len(calls) <= 2


def test_clusters_of_one_row_give_hc3(any_dtype):
    x, y, weights = (a.astype(any_dtype) for a in (X, Y, WEIGHTS))
    found = jackknifed(x, y, weights, np.arange(24))
    agree(found, 23 / 24 * textbook(X, Y, WEIGHTS)["HC3"], 1e3 * np.finfo(any_dtype).eps)
    assert found.dtype == any_dtype


@pytest.mark.parametrize("case", ["plain", pytest.param("both", marks=pytest.mark.slow)])
def test_a_term_that_one_cluster_determines_has_no_variance_and_an_outlier_keeps_its_digits(case):
    x = LONG_X.copy()
    x[:, 0] = (FIRM == 3) * (YEAR > 1)
    x[0, 1] = 1e7
    found = jackknifed(x, LONG_Y, LONG_WEIGHTS, FIRM, **MODELS[case])
    expected = np.diag(by_leaving_out(x, LONG_Y, LONG_WEIGHTS, FIRM, **MODELS[case])).copy()
    expected[-3] = np.nan
    np.testing.assert_allclose(np.diag(found), expected, 1e-6)


@pytest.mark.slow
def test_counts_masks_and_outputs_are_what_they_stand_for():
    counts, y = YEAR % 3, np.column_stack([LONG_Y, LONG_X[:, 2]])
    columns = np.array([True, True, False])
    found = jackknifed(LONG_X, y, lr.Counts(counts), FIRM // 10, columns=columns)
    assert np.isnan(found[3]).all()
    for at in range(2):
        agree(found[:3, :3, at], by_leaving_out(LONG_X[:, :2], y[:, at], counts, FIRM // 10))


def test_what_the_jackknife_cannot_leave_out_is_refused():
    model = lr.fit_effects(LONG_X, LONG_Y, YEAR)
    demeaned = lr.demean(LONG_X, YEAR), lr.demean(LONG_Y, YEAR)
    for groups, kind, message in [
        (FIRM, "CR3", "their groups as effects="),
        (0 * FIRM, "CR3", "only one cluster"),
        (PANEL["effects"], "CR3", "one way"),
        (FIRM, "CR2", "kind must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            lr.cluster_covariance(model, *demeaned, groups, kind=kind)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["plain", "both"])
def test_the_jackknife_is_compiled_and_differentiated(case):
    """One large cluster is fitted again, and the others are not. "plain" has traced labels."""
    groups, options = np.maximum(FIRM, 12 if case == "both" else 18), MODELS[case]
    direction = np.random.default_rng(3).uniform(0.5, 1, N)

    def total(t, labels, covariance=jackknifed):
        moved = LONG_X + t * direction[:, None] ** 3, LONG_Y + t * direction
        weights = LONG_WEIGHTS * (np.arange(N) != 100) + t * direction
        return covariance(*moved, weights, labels if case == "plain" else groups, **options).sum()

    value, slope = jax.jit(jax.value_and_grad(total))(0.0, groups)
    near = [total(step * 1e-4, groups, by_leaving_out) for step in range(3)]
    np.testing.assert_allclose(value, near[0], 1e-9)
    np.testing.assert_allclose(slope, np.dot([-1.5, 2, -0.5], near) / 1e-4, 1e-5)
