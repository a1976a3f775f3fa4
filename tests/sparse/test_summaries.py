"""`solve` gives of a summary what `fit_lasso` and `fit_bounded` give of its rows."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import linreg_fn as lr
from linreg_fn._solver.fit import geometry
from optimality import violation
from sparse_problems import KINDS, LIMITS, design, problem, solve

X, Y, _ = design(np.random.default_rng(0), "plain", 24, 6, np.float64)
EPS = np.finfo(float).eps
# In eps: the contract of one pass.
THRESHOLD = 100
# Half of it is independent on both engines, by the Rank contract.
CUTOFF = 1000 * EPS


def of_summary(x, y, weights, **options):
    if "lasso" in options:
        options["positive"] = options.pop("lower", None) is not None
    parts = (lr.summarize(x[at], y[at], weights=weights[at]) for at in (slice(2), slice(2, None)))
    return lr.solve(lr.merge(*parts), **options)


@pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")
@pytest.mark.parametrize("shape", [(24, 6), (4, 6)], ids=["tall", "wide"])
@pytest.mark.parametrize("limit", LIMITS)
def test_it_is_the_minimum_and_is_described_alike(shape, limit):
    for seed, kind in enumerate(KINDS):
        x, y, options = problem(seed, kind, limit, *shape, np.float64)
        model, expected = of_summary(x, y, **options), solve(x, y, **options)
        assert violation(np.asarray(model.coef), model.intercept, x, y, **options) <= 8
        assert geometry(model).estimator is geometry(expected).estimator
        assert (model.status, model.n_obs) == (expected.status, expected.n_obs)
        if model.status == lr.Status.OK:
            assert model.rank == expected.rank


def test_a_masked_column_has_no_limits():
    columns = np.arange(6) != 2
    model = lr.solve(lr.summarize(X, Y), lower=1.0, equal=(np.ones(6), 6), columns=columns)
    expected = lr.fit_bounded(X[:, columns], Y, lower=1.0, equal=(np.ones(5), 6))
    np.testing.assert_allclose(model.coef, np.insert(expected.coef, 2, 0), rtol=THRESHOLD * EPS)


def test_names_reach_the_options_the_fit_and_the_warning():
    frame = pd.DataFrame(np.c_[X[:, :5], X[:, 0]], columns=list("abcdef"))
    lasso = pd.Series([1.0, 1, 1, 50, 1, 1], frame.columns)
    with pytest.warns(lr.RankWarning, match="not unique.*columns 'a', 'f'"):
        model = lr.solve(lr.summarize(frame, Y + 9 * X[:, 0]), lasso=lasso[::-1])
    assert model.feature_names == tuple("abcdef")
    assert model.coef[3] == 0


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ((X, Y), {"lasso": 1.0, "upper": 1.0}, "not both"),
        ((X, Y), {"positive": True, "equal": (np.ones(6), 1)}, "not both"),
        ((X, Y), {"lasso": -1.0}, "lasso must be finite"),
        ((X, Y), {"lower": 1.0, "upper": 0.0}, "bounds of every feature"),
        ((X, np.c_[Y, Y]), {"lasso": 1.0}, r"y must have shape \(n,\), not \(n, 2\)"),
        ((X[:0], Y[:0]), {"lower": 0.0}, "no row of positive weight was summarized"),
    ],
)
def test_a_fault_names_its_cause(rows, options, message):
    with pytest.raises(ValueError, match=message):
        lr.solve(lr.summarize(*rows), **options)


def test_columns_that_differ_by_less_than_the_cutoff_are_copies():
    """Such is the noise of a summary that was stored as a triangular factor."""
    x, outside = X.copy(), np.linalg.svd(np.c_[np.ones(24), X])[0][:, -1]
    x[:, 5] = x[:, 0] + CUTOFF / 2 * np.linalg.norm(x[:, 0]) * outside
    exact = lr.summarize(x, Y)
    noisy = replace(exact, _sums=exact._sums._replace(cutoff=np.array(CUTOFF)))
    limits = {"lasso": [0, 1, 1, 1, 1, 0]}
    assert np.abs(lr.solve(exact, **limits).coef).max() > 1e10
    with pytest.warns(lr.RankWarning, match="not unique"):
        model = lr.solve(noisy, **limits)
    expected = lr.fit_lasso(X[:, :5], Y, limits["lasso"][:5])
    np.testing.assert_allclose(lr.predict(model, x), lr.predict(expected, X[:, :5]), atol=1e-12)
    assert model.error_bound > CUTOFF


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "options"),
    [
        (24, {"lasso": np.linspace(1, 30, 6), "ridge": 0.5}),
        (24, {"lower": -0.1, "upper": np.full(6, 0.5), "equal": (np.arange(6.0), 1.0)}),
        (4, {"lasso": 0.5}),
    ],
    ids=["net", "bounds", "wide"],
)
def test_two_derivatives_through_a_discount_and_a_merge(n, options):
    weights, old = np.linspace(0.5, 2, n), np.arange(n) < n // 2
    given = X[:n] + 1e3, Y[:n], weights, 0.7, options

    def by_summary(x, y, weights, factor, options):
        first, second = (lr.summarize(x[at], y[at], weights=weights[at]) for at in (old, ~old))
        return lr.solve(lr.merge(lr.discount(first, factor), second), **options)

    def by_rows(x, y, weights, factor, options):
        return solve(x, y, weights=weights * jax.numpy.where(old, factor, 1), **options)

    def derivatives(fit):
        def loss(given):
            model = fit(*given)
            return (model.coef**3).sum() + model.intercept / 1e3 + model.rss

        direction = jax.tree.map(lambda a: np.sin(7.0 * np.asarray(a)), given)
        return jax.jit(lambda given: jax.jvp(jax.grad(loss), (given,), (direction,)))(given)

    pairs = zip(*(jax.tree.leaves(derivatives(fit)) for fit in (by_summary, by_rows)), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, atol=1e-9 * np.abs(expected).max())


@pytest.mark.slow
def test_a_batch_of_penalties_and_masks_shares_one_summary(any_dtype):
    x, y = X.astype(any_dtype), Y.astype(any_dtype)
    summary = lr.summarize(x, y, weights=lr.Counts(np.arange(24) % 3))
    lassos, masks = np.array([2, 9, -1], any_dtype), ~np.eye(3, 6, dtype=bool)
    each = jax.vmap(lambda lasso, columns: lr.solve(summary, lasso=lasso, columns=columns))
    models = jax.jit(each)(lassos, masks)
    assert models.status.tolist() == [lr.Status.OK, lr.Status.OK, lr.Status.INVALID_INPUT]
    assert models.coef.dtype == any_dtype
    for at in range(2):
        expected = lr.fit_lasso(x, y, lassos[at], weights=np.arange(24.0) % 3, columns=masks[at])
        np.testing.assert_allclose(models.coef[at], expected.coef, rtol=4 * np.finfo(any_dtype).eps)
