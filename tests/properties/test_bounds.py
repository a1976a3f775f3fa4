"""Bounded fits, as theorems about generated problems."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from linreg_fn import fit_bounded
from optimality import best_of_all_patterns, violation
from properties.penalised import (
    THRESHOLD,
    P,
    each,
    orders,
    penalties,
    powers_of_two,
    problems,
    terms,
    whole,
)
from sparse_problems import KINDS
from sparse_problems import problem as awkward_problem

REACHES = each(P, st.sampled_from([0.5, 0.0, 2.0, np.inf]))


@st.composite
def boxes(draw):
    """The lower bounds, a point between, and the upper ones, before the features' units."""
    inside = draw(whole(P, 4)) / 2
    return np.array([inside - draw(REACHES), inside, inside + draw(REACHES)])


def bounded_terms(problem, lower, upper, ridge=0.0, equal=None):
    x, y, weights, _ = problem
    lower, upper, ridge = (np.full(P, value, x.dtype) for value in (lower, upper, ridge))
    model = fit_bounded(x, y, lower=lower, upper=upper, equal=equal, ridge=ridge, weights=weights)
    return terms(model)


@given(problems(), boxes(), penalties(P))
def test_it_is_the_exact_minimum_within_its_bounds(dtype, problem, box, ridge):
    x, y, weights, units = problem
    (lower, _, upper), ridge = box / units, ridge * units**2
    (expected,) = best_of_all_patterns(x, y, lower=lower, upper=upper, ridge=ridge, weights=weights)
    found = bounded_terms(problem.astype(dtype), lower, upper, ridge)
    assert np.all((lower <= found[1:]) & (found[1:] <= upper))
    assert problem.error(found, expected, ridge) <= THRESHOLD


@given(problems(), boxes(), whole((2, P), 2))
def test_it_is_the_exact_minimum_under_equalities(problem, box, matrix):
    """The rows of the matrix may be redundant, or zero."""
    x, y, weights, units = problem
    lower, inside, upper = box / units
    equal = matrix * units, matrix * units @ inside
    (expected,) = best_of_all_patterns(x, y, lower=lower, upper=upper, equal=equal, weights=weights)
    assert problem.error(bounded_terms(problem, lower, upper, equal=equal), expected) <= THRESHOLD


@pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")
@given(st.integers(0, 2**32), st.sampled_from(KINDS))
def test_the_optimality_conditions_hold_on_an_awkward_design(seed, kind):
    """They fail unless each coefficient that a bound holds equals it exactly."""
    x, y, options = awkward_problem(seed, kind, "bounds", 24, 6, np.float64)
    model = fit_bounded(x, y, **options)
    assert violation(np.asarray(model.coef), model.intercept, x, y, **options) <= THRESHOLD


@given(problems(), REACHES, REACHES)
def test_bounds_around_the_plain_fit_change_nothing(problem, below, above):
    """A reach of zero puts the bound on the solution, to rounding."""
    x, y, weights, units = problem
    expected = np.float64(exact.solve(x, y, weights, intercept=True))
    found = bounded_terms(problem, expected[1:] - below / units, expected[1:] + above / units)
    assert problem.error(found, expected) <= THRESHOLD


@given(problems(), whole(1, 5))
def test_a_fixed_coefficient_is_an_offset(problem, value):
    x, y, weights, units = problem
    fixed, free = value / units[0], np.full(P - 1, np.inf)
    rest = exact.solve(x[:, 1:], y - fixed * x[:, 0], weights, intercept=True)
    found = bounded_terms(problem, np.r_[fixed, -free], np.r_[fixed, free])
    assert found[1] == fixed[0]
    assert problem.error(found, [rest[0], fixed[0], *rest[1:]]) <= THRESHOLD


@given(problems(), boxes(), powers_of_two(P + 1, 30), st.sampled_from([1, -1]))
def test_the_terms_follow_the_units_and_signs_of_the_data(problem, box, scales, sign):
    limits, of_y, of_x = box[::2] / problem.units, scales[0], scales[1:] * [sign, 1, -sign]
    scaled = problem._replace(x=problem.x * of_x, y=problem.y * of_y)
    found = bounded_terms(scaled, *np.sort(limits * of_y / of_x, axis=0)) * np.r_[1, of_x] / of_y
    assert problem.error(found, bounded_terms(problem, *limits)) <= THRESHOLD


@given(problems(), boxes(), orders)
def test_the_order_of_rows_is_nothing_and_a_weight_is_a_repeat(problem, box, order):
    limits, (weighted, repeated) = box[::2] / problem.units, problem.with_repeats()
    found = bounded_terms(weighted.rows(order), *limits)
    assert repeated.error(found, bounded_terms(repeated, *limits)) <= THRESHOLD
