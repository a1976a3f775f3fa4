"""Sparse input keeps the contracts of the dense rows, against exact arithmetic."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from designs import build, recipes, related_recipes
from linreg_fn import Status, fit, fit_stream, solve, summarize
from linreg_fn._solver import least_squares
from properties.contracts import CONTRACT, LARGE, NATIVE, SMALL, WIDE, check, slow, terms
from scale.test_accuracy import check as check_one_pass
from sparse_forms import FORMS, scrambled

pytestmark = pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")

forms = st.tuples(st.sampled_from(FORMS), st.sampled_from([np.int32, np.int64]), st.integers(0, 99))


def with_empty_rows(recipe, shape, dtype):
    """Rows of zeros keep the columns as dependent, or as nearly so, as they were."""
    x, y, weights, ridge = build(recipe, *shape, dtype)
    x[np.random.default_rng(recipe.seed).random(len(x)) < recipe.seed % 3 / 3] = 0
    return x, y, weights, ridge


@pytest.mark.parametrize("shape", [SMALL, slow(LARGE), WIDE])
@given(recipe=recipes | related_recipes, form=forms)
def test_a_sparse_fit_is_within_the_contract(shape, dtype, recipe, form):
    x, y, weights, ridge = with_empty_rows(recipe, shape, dtype)
    model = fit(scrambled(x, *form), y, weights=weights, ridge=ridge)
    check(jax.device_get(model), x, y, weights, ridge)


@given(recipe=recipes | related_recipes, form=forms)
def test_sparse_summaries_are_within_the_contract_of_one_pass(dtype, recipe, form):
    def summarised(x, y, weights, ridge):
        summary = summarize(scrambled(x, *form), y, weights=weights)
        return jax.device_get(solve(summary, ridge=ridge))

    def streamed(x, y, weights, ridge):
        first, last = (x[:9], y[:9], weights[:9]), (scrambled(x[9:], *form), y[9:], weights[9:])
        return jax.device_get(fit_stream([first, last], ridge=ridge))

    for route in summarised, streamed:
        check_one_pass(route, *with_empty_rows(recipe, SMALL, dtype))


@pytest.mark.parametrize("gap", [1e-2, 1e-5, 3e-8])
def test_refinement_on_the_sparse_rows_gives_every_digit(monkeypatch, gap):
    monkeypatch.setattr(least_squares, "PADDED_UP_TO", 0)  # The portable engine then reads blocks.
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 4)) * (rng.random((5000, 4)) < 0.3)
    x[:, 3] = x[:, 0] + gap * x[:, 3]
    y, weights = x @ [1, 2, 3, 4] + 1e3 * rng.normal(size=5000), rng.choice([0, 0.3, 1.7], 5000)
    model = fit(sparse.csr_array(x), y, weights=weights)
    check(jax.device_get(model), x, y, weights, 0.0)
    assert model.error_bound <= CONTRACT * np.finfo(float).eps


def twinned(n, p, gap):
    """Rows come in pairs with opposite residuals, so the exact terms are 3, and 1, 2, 3, …"""
    rng = np.random.default_rng(0)
    x = rng.integers(-99, 100, (n // 2, p)) * (rng.random((n // 2, p)) < 0.1) / 8
    x[:, -1] = x[:, 0] + gap * x[:, -1]
    fitted, residual = 3 + x @ np.arange(1, p + 1), rng.integers(-99, 100, n // 2)
    weights = np.tile(rng.uniform(0.1, 2, n // 2) * (rng.random(n // 2) < 0.9), 2)
    return np.vstack([x, x]), np.append(fitted + residual, fitted - residual), weights


# These take plain sums, double words, several blocks, parts and shares of the columns.
@pytest.mark.skipif(not NATIVE, reason="the paths are the native engine's")
@pytest.mark.parametrize(("n", "p"), [(2000, 40), (100_000, 60), (6000, 300)])
@pytest.mark.parametrize("gap", [1, 2.0**-10, 2.0**-21])
def test_many_columns_have_every_digit(n, p, gap):
    x, y, weights = twinned(n, p, gap)
    matrix, truth = sparse.csr_array(x), np.append(3, np.arange(1, p + 1))
    norms = np.sqrt(np.append(weights.sum(), weights @ x**2))
    for model in fit(matrix, y, weights=weights), solve(summarize(matrix, y, weights=weights)):
        error = np.max(norms * abs(terms(model) - truth)) / np.sqrt(weights @ y**2)
        assert model.status == Status.OK
        assert error <= min(CONTRACT * np.finfo(float).eps, model.error_bound)


@pytest.mark.skipif(not NATIVE, reason="a million rows")
def test_a_long_sum_of_equal_terms_hides_no_dependence():
    n = 1_500_000
    x = sparse.csr_array((np.tile([0.1, 0.7], n // 2), np.arange(n) % 2, np.arange(n + 1)))
    y, weights = np.arange(n) % 2 + 1.0, np.full(n, 0.3)
    for model in fit(x, y, weights=weights), solve(summarize(x, y, weights=weights)):
        assert (model.rank, model.n_obs) == (2, n)
        np.testing.assert_allclose(model.intercept + model.coef * np.array([0.1, 0.7]), [1, 2])
