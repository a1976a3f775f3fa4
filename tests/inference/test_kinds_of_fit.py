"""Inference for masked columns, fixed effects, instruments, and the fits that have none."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import linreg_fn as lr
from inference.support import (
    GROUPS,
    LAGS,
    NEW_ROWS,
    OF_MODEL,
    WEIGHTS,
    N,
    P,
    X,
    Y,
    assert_agree,
    fitted,
    fitted_statistics,
    sample,
    statistics,
)

FIRMS = GROUPS[:, 0]
PER_TERM = ("estimate", "stderr", "t", "p", "log_p", "lower", "upper", "robust_t")
COVARIANCES = ("covariance", "HC0", "HC1", "HC2", "HC3", "one_way", "two_way", "hac")


def sandwiches(model, x, y, **keywords):
    data, keywords = (model, x, y), keywords | {"weights": WEIGHTS}
    return {
        "HC0": lr.robust_covariance(*data, kind="HC0", **keywords),
        "HC1": lr.robust_covariance(*data, kind="HC1", **keywords),
        "clustered": lr.cluster_covariance(*data, GROUPS[:, 1], **keywords),
        "hac": lr.hac_covariance(*data, lags=LAGS, **keywords),
    }


@given(st.integers(0, 2**32), st.permutations([True] * P + [False] * 2))
def test_masked_columns_do_not_exist(seed, mask):
    x, y, weights = sample(seed)
    mask, terms = np.array(mask), np.array([True, *mask])

    def widen(values, kept, fill):
        wide = np.full((len(values), len(kept)), fill)
        wide[:, kept] = values
        return wide

    contrast, wide = np.eye(2, P + 1, 1), widen(x, mask, np.nan)
    model = lr.fit(wide, y, weights=weights, columns=mask)
    more = GROUPS, widen(contrast, terms, 0.0), widen(NEW_ROWS, mask, np.nan)
    found = jax.device_get(statistics(model, wide, y, weights, *more))
    kept = {name: found[name][terms] for name in PER_TERM} | {"vif": found["vif"][mask]}
    kept |= {name: found[name][np.ix_(terms, terms)] for name in COVARIANCES}
    assert_agree(found | kept, fitted_statistics(x, y, weights, GROUPS, contrast))
    assert all(np.isnan(found[name][~terms]).all() for name in PER_TERM + COVARIANCES)
    assert np.isnan(found["vif"][~mask]).all()


def test_a_masked_column_is_reported_as_such():
    model = fitted(columns=[True, False, True])
    text = str(lr.infer(model))
    assert "Left out by columns: 1 of 4 terms" in text
    assert "estimable" not in text
    with pytest.raises(ValueError, match="`columns` left out"):
        lr.wald_test(model, [0, 1, 1, 0])


def test_fixed_effects_count_as_their_dummies():
    model = lr.fit_effects(X, Y, FIRMS, weights=WEIGHTS)
    design = np.column_stack([X, np.eye(5)[FIRMS]])
    dense = fitted(design, intercept=False)
    x, y = (lr.demean(a, FIRMS, weights=WEIGHTS) for a in (X, Y))
    slopes = {name: np.asarray(v)[:P, :P] for name, v in sandwiches(dense, design, Y).items()}
    assert_agree(sandwiches(model, x, y), slopes)
    table, expected = vars(lr.infer(model)), jax.device_get(vars(lr.infer(dense)))
    assert_agree(table, {name: expected[name][:P] for name in ("stderr", "p", "lower")})
    assert_agree(table, {name: expected[name] for name in ("sigma", "df_residual", "aic", "bic")})
    np.testing.assert_allclose(table["f"], lr.wald_test(dense, np.eye(P, P + 5)).f)
    assert "Fixed effects took 5 degrees of freedom" in str(lr.infer(model))
    with pytest.raises(ValueError, match=r"demean\(x, groups"):
        sandwiches(model, X, Y)


@pytest.fixture(scope="module")
def instruments():
    return np.column_stack([X[:, :2], X[:, 2] + sample(1)[0][:, 0], sample(2)[1]])


def test_instruments_give_the_two_stage_formulas(instruments):
    model = lr.fit_iv(X, Y, instruments, weights=WEIGHTS)
    root = np.sqrt(WEIGHTS)[:, None]
    x, z, y = (root * np.c_[np.ones(N), a] for a in (X, instruments, Y))
    projected = z @ np.linalg.lstsq(z, x)[0]
    bread = np.linalg.inv(projected.T @ projected)
    residual = y[:, 1] - x @ bread @ projected.T @ y[:, 1]
    scores, df = projected @ bread * residual[:, None], N - P - 1
    distance = np.abs(np.arange(N)[:, None] - np.arange(N))
    kernels = {
        "HC0": np.eye(N),
        "HC1": np.eye(N) * N / df,
        "clustered": (GROUPS[:, 1, None] == GROUPS[:, 1]) * 4 / 3 * (N - 1) / df,
        "hac": np.maximum(0, 1 - distance / (LAGS + 1)),
    }
    found = sandwiches(model, X, Y, instruments=instruments)
    assert_agree(found, {name: scores.T @ kernel @ scores for name, kernel in kernels.items()})
    rss, tss = residual @ residual, WEIGHTS @ (Y - np.average(Y, weights=WEIGHTS)) ** 2
    wald = lr.wald_test(model, np.eye(P + 1)[1:]).f
    expected = {"covariance": bread * rss / df, "r2": 1 - rss / tss, "f": wald}
    assert_agree(vars(lr.infer(model)), expected)


def test_instruments_must_be_those_of_the_fit(instruments):
    model = lr.fit_iv(X, Y, instruments, weights=WEIGHTS)
    for wrong, message in [
        (None, "needs them"),
        (instruments[1:], r"instruments must have shape \(24,\)"),
        (instruments[::-1], "its z as instruments"),
        (np.where(np.eye(N, 4, -2), np.nan, instruments), "row 2 of .*instruments"),
    ]:
        with pytest.raises(ValueError, match=message):
            sandwiches(model, X, Y, instruments=wrong)
    with pytest.raises(ValueError, match="fitted without any"):
        sandwiches(fitted(), X, Y, instruments=instruments)


@pytest.mark.parametrize("size", [1, 1000])
def test_an_instrument_that_differs_from_another_by_effects_adds_nothing(instruments, size):
    def covariances(z):
        model = lr.fit_iv(X, Y, z, groups=FIRMS, weights=WEIGHTS)
        x, y, z = (lr.demean(a, FIRMS, weights=WEIGHTS) for a in (X, Y, z))
        return sandwiches(model, x, y, instruments=z)

    redundant = instruments[:, 2] + size * np.sqrt(FIRMS + 2)
    assert_agree(covariances(np.c_[instruments, redundant]), covariances(instruments), 1e-9)


@pytest.mark.slow
def test_derivative_of_a_sandwich_with_instruments(instruments):
    def variances(x, y, z, weights):
        model = lr.fit_iv(x, y, z, weights=weights)
        return lr.robust_covariance(model, x, y, weights=weights, kind="HC1", instruments=z)

    data, step = (X, Y, instruments, WEIGHTS), 1e-6
    direction = tuple(np.random.default_rng(0).normal(size=a.shape) for a in data)
    after, before = (
        np.asarray(variances(*(a + h * b for a, b in zip(data, direction, strict=True))))
        for h in (step, -step)
    )
    found = jax.jit(lambda *data: jax.jvp(variances, data, direction)[1])(*data)
    assert_agree({"HC1": found}, {"HC1": (after - before) / (2 * step)}, 1e-7)


@pytest.mark.parametrize(
    "function",
    [
        lambda model: lr.robust_covariance(model, X, Y, kind="HC2"),
        lambda model: lr.robust_covariance(model, X, Y),
        lambda model: lr.influence(model, X, Y),
        lambda model: lr.predict_interval(model, X),
    ],
)
def test_effects_and_instruments_have_no_leverages(function, instruments):
    with pytest.raises(ValueError, match=r"needs leverages.*fixed effects"):
        function(lr.fit_effects(X, Y, FIRMS, weights=WEIGHTS))
    with pytest.raises(ValueError, match=r"needs leverages.*instruments"):
        function(lr.fit_iv(X, Y, instruments, weights=WEIGHTS))


@pytest.mark.parametrize("function", [*OF_MODEL, lr.vif])
def test_lasso_and_bounds_are_refused(function):
    with pytest.raises(ValueError, match="lasso fit: the penalty biases"):
        function(lr.fit_lasso(X, Y, 1.0, weights=WEIGHTS))
    with pytest.raises(ValueError, match="bounded fit: bounds and constraints bias"):
        function(lr.fit_bounded(X, Y, lower=0.0, weights=WEIGHTS))


@pytest.mark.parametrize("status", [lr.Status.TOO_FEW_ROWS, lr.Status.NOT_CONVERGED])
def test_a_failed_fit_has_no_statistics(status):
    model = replace(fitted(), status=np.int32(status))
    with pytest.raises(ValueError, match=status.name):
        lr.infer(model)
    table = jax.jit(lr.infer)(model)
    assert all(np.isnan(v).all() for name, v in vars(table).items() if not name.startswith("_"))
