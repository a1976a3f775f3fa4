"""The lasso and its path, as theorems about generated problems."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from linreg_fn import fit_lasso, lasso_path
from optimality import best_of_all_patterns, violation
from properties.penalised import (
    THRESHOLD,
    N,
    P,
    orders,
    penalties,
    powers_of_two,
    problems,
    terms,
    whole,
)
from sparse_problems import KINDS, design


def lasso_terms(problem, lasso, ridge=0.0, positive=False):
    x, y, weights, _ = problem
    lasso, ridge = (np.full(P, penalty, x.dtype) for penalty in (lasso, ridge))
    return terms(fit_lasso(x, y, lasso, ridge=ridge, positive=positive, weights=weights))


@given(problems(), penalties(P), penalties(P), st.booleans())
def test_it_is_the_exact_minimum(dtype, problem, lasso, ridge, positive):
    x, y, weights, units = problem
    lasso, ridge = lasso * units, ridge * units**2
    (expected,) = best_of_all_patterns(
        x, y, lasso=lasso, ridge=ridge, weights=weights, lower=0 if positive else -np.inf
    )
    found = lasso_terms(problem.astype(dtype), lasso, ridge, positive)
    assert problem.error(found, expected, ridge) <= THRESHOLD


@pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")
@given(st.integers(0, 2**32), st.sampled_from(KINDS), penalties(6))
def test_the_optimality_conditions_hold_on_an_awkward_design(seed, kind, lasso):
    """They fail unless each feature that is left out has a coefficient of exactly zero."""
    x, y, units = design(np.random.default_rng(seed), kind, 24, 6, np.float64)
    lasso = lasso * units / 64
    model = fit_lasso(x, y, lasso)
    assert violation(np.asarray(model.coef), model.intercept, x, y, lasso=lasso) <= THRESHOLD


@given(problems(), penalties(P))
def test_without_a_penalty_it_is_the_ridge_fit(problem, ridge):
    x, y, weights, units = problem
    ridge = ridge * units**2
    expected = exact.solve(x, y, weights, ridge, intercept=True)
    assert problem.error(lasso_terms(problem, 0.0, ridge), expected, ridge) <= THRESHOLD


@given(problems())
def test_a_penalty_above_the_slope_at_zero_leaves_the_mean(problem):
    x, y, weights, units = problem
    mean = np.average(y, weights=weights)
    slope = 2 * np.abs(x.T @ (weights * (y - mean)))
    found = lasso_terms(problem, slope + units)
    assert not found[1:].any()
    assert problem.error(found, np.r_[mean, np.zeros(P)]) <= THRESHOLD


@given(problems(), penalties(P), powers_of_two(P + 1, 30), st.sampled_from([1, -1]))
def test_the_terms_follow_the_units_and_signs_of_the_data(problem, lasso, scales, sign):
    lasso, of_y, of_x = lasso * problem.units, scales[0], scales[1:] * [sign, 1, -sign]
    scaled = problem._replace(x=problem.x * of_x, y=problem.y * of_y)
    found = lasso_terms(scaled, lasso * np.abs(of_x) * of_y) * np.r_[1, of_x] / of_y
    assert problem.error(found, lasso_terms(problem, lasso)) <= THRESHOLD


@given(problems(), penalties(P), whole(P, 1000))
def test_moving_the_features_moves_only_the_intercept(problem, lasso, shift):
    lasso, shift = lasso * problem.units, shift * problem.units
    moved, expected = problem._replace(x=problem.x + shift), lasso_terms(problem, lasso)
    expected[0] -= shift @ expected[1:]
    assert moved.error(lasso_terms(moved, lasso), expected) <= THRESHOLD


@given(problems(), penalties(P), orders)
def test_the_order_of_rows_is_nothing_and_a_weight_is_a_repeat(problem, lasso, order):
    lasso, (weighted, repeated) = lasso * problem.units, problem.with_repeats()
    found = lasso_terms(weighted.rows(order), lasso)
    assert repeated.error(found, lasso_terms(repeated, lasso)) <= THRESHOLD


@given(problems(), penalties(4))
def test_a_path_holds_the_fit_at_each_penalty_in_the_order_given(problem, lassos):
    path = lasso_path(problem.x, problem.y, lassos, weights=problem.weights)
    assert np.array_equal(path.lassos, lassos)
    for found, lasso in zip(terms(path), lassos, strict=True):
        assert problem.error(found, lasso_terms(problem, lasso)) <= THRESHOLD


@pytest.mark.slow
@given(problems(), penalties(4))
def test_the_cross_validated_error_is_that_of_refitting_without_each_fold(problem, lassos):
    x, y, weights, _ = problem
    folds, with_ones = np.arange(N) % 6, np.c_[np.ones(N), x]  # A fold holds one of the anchors.
    path = lasso_path(x, y, lassos, folds=folds, weights=weights)
    for found, lasso in zip(np.asarray(path.cv_mse), lassos, strict=True):
        kept = [weights * (folds != fold) for fold in range(6)]
        fits = [
            lasso_terms(problem._replace(weights=w), lasso * w.sum() / weights.sum()) for w in kept
        ]
        products = with_ones * np.array(fits)[folds]
        expected = np.average((y - products.sum(axis=1)) ** 2, weights=weights)
        size = np.average((np.abs(y) + np.abs(products).sum(axis=1)) ** 2, weights=weights)
        assert abs(found**0.5 - expected**0.5) <= THRESHOLD * np.finfo(float).eps * size**0.5
