"""Two-stage least squares equals its formula, and knows what the instruments leave open."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import linreg_fn as lr
from panel.support import N, assert_close, exact_two_stages, independent, make_panel, panels


def terms(model):
    return np.append(model.intercept, model.coef)


@given(panels, st.sampled_from([0, 1000]))
def test_the_estimate_is_the_formula(dtype, panel, offset):
    x, y, z, _, weights = panel._replace(x=panel.x + offset, z=panel.z + offset).astype(dtype)
    design, instruments = (np.column_stack([np.ones(N), a]) for a in (x, z))
    expected = exact_two_stages(design, y, instruments, weights)
    model = lr.fit_iv(x, y, z, weights=weights)
    assert_close(model.coef, expected[1:])
    assert_close(terms(model), expected)
    assert_close(model.rss, weights @ (y - design @ expected) ** 2, eps=1000)


@pytest.mark.slow
@settings(max_examples=8)
@given(panels)
def test_effects_are_dummies_in_both_stages(panel):
    x, y, z, groups, weights = panel
    dummies = independent(panel.dummies, weights)
    expected = exact_two_stages(np.hstack([x, dummies]), y, np.hstack([z, dummies]), weights)
    model = lr.fit_iv(x, y, z, groups=groups, **panel.options)
    assert_close(model.coef, expected[:2])
    assert model.intercept == 0
    assert model.absorbed == lr.fit_effects(x, y, groups, **panel.options).absorbed


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_regressors_that_are_their_own_instruments_give_fit(intercept, offset):
    x, y, _, _, weights = make_panel()
    options = {"weights": weights, "intercept": intercept}
    model, plain = lr.fit_iv(x + offset, y, x + offset, **options), lr.fit(x + offset, y, **options)
    assert_close(terms(model), terms(plain), eps=4)
    np.testing.assert_allclose(lr.infer(model).stderr, lr.infer(plain).stderr, rtol=1e-9)


def test_the_dummy_trap_gives_the_minimum_norm_as_fit_does():
    _, y, z, groups, _ = make_panel()
    x = np.column_stack([groups[:, 0] > 1, groups[:, 0] <= 1, z[:, 0]])
    with pytest.warns(lr.RankWarning, match="columns 0, 1 and the intercept"):
        model = lr.fit_iv(x, y, x)
    with pytest.warns(lr.RankWarning):
        assert_close(terms(model), terms(lr.fit(x, y)))


def test_covariances_are_the_formula_for_each_output():
    x, y, z, _, weights = make_panel(masked=False)
    outputs = np.column_stack([y, z[:, 2] ** 2])
    model = lr.fit_iv(x, outputs, z, weights=weights)
    roots = np.sqrt(weights)[:, None]
    design, instruments = (roots * np.column_stack([np.ones(N), a]) for a in (x, z))
    influence = np.linalg.pinv(instruments @ np.linalg.pinv(instruments) @ design)
    residual = roots * outputs - design @ influence @ (roots * outputs)
    variances = np.outer((influence**2).sum(1), (residual**2).sum(0)) / (N - 3)
    assert_close(lr.infer(model).stderr, np.sqrt(variances), eps=1e3)
    single, scores = lr.fit_iv(x, y, z, weights=weights), influence * residual[:, 0]
    robust = lr.robust_covariance(single, x, y, weights=weights, kind="HC0", instruments=z)
    assert_close(robust, scores @ scores.T, eps=1e3)


def test_a_redundant_instrument_counts_once():
    z = np.column_stack([np.arange(6), np.arange(6) + 7])
    x = [1, 1, 4, 3, 6, 6]
    model = lr.fit_iv(x, [2, 4, 7, 8, 11, 14], z)
    assert_close(model.coef, [82 / 39])
    assert model.status == lr.Status.OK
    with pytest.warns(lr.RankWarning):
        first_stage = lr.infer(lr.fit(z, x))
    assert (float(first_stage.f), first_stage.df_residual) == (pytest.approx(507 / 22), 4)


@pytest.mark.parametrize("unit", [1, 0.1])
def test_strong_instruments_may_identify_nothing(dtype, unit):
    z1, z2, z3 = np.array(list(product([-1, 1], repeat=3))).T
    x = unit * np.column_stack([10 * (z1 + z2) + z3, 20 * (z1 + z2) + z1 * z2])
    with pytest.warns(lr.RankWarning, match="columns 0, 1"):
        model = lr.fit_iv(x.astype(dtype), np.arange(8, dtype=dtype), np.column_stack([z1, z2]))
    assert model.estimable.tolist() == [False, False]
    assert (model.rank, model.intercept_estimable) == (2, True)


def test_an_instrument_orthogonal_to_its_regressor_identifies_nothing():
    x, y, z, _, _ = make_panel()
    z = z[:, :2] - z[:, :2].mean(0)
    x[:, 1] -= z @ np.linalg.lstsq(z, x[:, 1])[0]
    with pytest.warns(lr.RankWarning, match="column 1 and the intercept"):
        model = lr.fit_iv(x, y, z)
    assert_close(terms(model), [*terms(lr.fit_iv(x[:, 0], y, z)), 0], eps=1e3)


def test_an_instrument_that_the_effects_absorb_is_none():
    x, y, z, groups, weights = panel = make_panel()
    more = np.column_stack([z, np.sin(groups).sum(1)])
    results = []
    for instruments in (z, more):
        model = lr.fit_iv(x, y, instruments, groups=groups, **panel.options)
        *data, within = (lr.demean(a, groups, **panel.options) for a in (x, y, instruments))
        robust = lr.robust_covariance(model, *data, weights=weights, kind="HC1", instruments=within)
        results.append(np.append(model.coef, robust))
    assert_close(*results)
    with pytest.warns(lr.RankWarning):
        assert lr.fit_iv(x, y, more[:, [0, 3]], groups=groups, **panel.options).rank == 1
