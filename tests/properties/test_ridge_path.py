"""The ridge path, as theorems about generated problems."""

from fractions import Fraction

import numpy as np
from hypothesis import given

import exact
from linreg_fn import ridge_path
from properties.penalised import THRESHOLD, N, orders, penalties, powers_of_two, problems, terms

RIDGES = penalties(3)


def path_of(problem, ridges):
    x, y, weights, _ = problem
    return ridge_path(x, y, ridges.astype(x.dtype), weights=weights)


def assert_same_errors(problem, found, expected):
    """Mean squared errors, by their roots, which are in the units of y."""
    found, size = np.asarray(found), np.max(np.abs(problem.y)) or 1.0
    gap = np.max(np.abs(np.sqrt(found) - np.sqrt(expected)))
    assert gap / size / np.finfo(found.dtype).eps <= THRESHOLD


def refit_error(problem, ridge):
    """The weighted mean of the squared errors with which the other rows predict each one."""
    x, y, weights, _ = problem
    errors = []
    for i in range(N):
        intercept, *coef = exact.solve(x, y, weights * (np.arange(N) != i), ridge, intercept=True)
        errors.append(Fraction(y[i]) - intercept - np.dot(coef, list(map(Fraction, x[i]))))
    return np.average(np.float64(errors) ** 2, weights=weights)


@given(problems(), RIDGES)
def test_it_holds_the_exact_fit_and_the_exact_error_of_refits(dtype, problem, ridges):
    x, y, weights, _ = problem
    path = path_of(problem.astype(dtype), ridges)
    for found, ridge in zip(terms(path), ridges, strict=True):
        expected = exact.solve(x, y, weights, ridge, intercept=True)
        assert problem.error(found, expected, ridge) <= THRESHOLD
    assert_same_errors(problem, path.loo_mse, [refit_error(problem, ridge) for ridge in ridges])


@given(problems(), RIDGES)
def test_a_larger_penalty_never_lengthens_the_coefficients(problem, ridges):
    lengths = np.linalg.norm(path_of(problem, np.sort(ridges)).coef, axis=1)
    longest = np.max(np.abs(problem.y)) / np.min(problem.units)
    assert np.max(np.diff(lengths)) <= THRESHOLD * np.finfo(float).eps * longest


@given(problems(), RIDGES, powers_of_two(3, 30))
def test_it_follows_the_units_of_x_y_and_the_weights(problem, ridges, scales):
    (x, y, weights, _), (of_x, of_y, of_weights) = problem, scales
    scaled = problem._replace(x=x * of_x, y=y * of_y, weights=weights * of_weights)
    path, plain = path_of(scaled, ridges * of_x**2 * of_weights), path_of(problem, ridges)
    back = terms(path) * np.r_[1, np.full(x.shape[1], of_x)] / of_y
    for found, expected, ridge in zip(back, terms(plain), ridges, strict=True):
        assert problem.error(found, expected, ridge) <= THRESHOLD
    assert_same_errors(problem, np.asarray(path.loo_mse) / of_y**2, plain.loo_mse)


@given(problems(), RIDGES, orders)
def test_the_order_of_rows_is_nothing(problem, ridges, order):
    path, plain = path_of(problem.rows(order), ridges), path_of(problem, ridges)
    for found, expected, ridge in zip(terms(path), terms(plain), ridges, strict=True):
        assert problem.error(found, expected, ridge) <= THRESHOLD
    assert_same_errors(problem, path.loo_mse, plain.loo_mse)


@given(problems(), RIDGES)
def test_a_weight_is_a_repeat_for_the_terms(problem, ridges):
    """It is not for the error, since a row is left out with all its weight."""
    weighted, repeated = problem.with_repeats()
    paths = terms(path_of(weighted, ridges)), terms(path_of(repeated, ridges))
    for found, expected, ridge in zip(*paths, ridges, strict=True):
        assert repeated.error(found, expected, ridge) <= THRESHOLD
