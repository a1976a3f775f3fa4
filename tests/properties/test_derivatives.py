"""Derivatives against exact ones, in both modes, for any live rows, units and ridge."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from exact_derivatives import comparable, draw, expectations
from linreg_fn import engine, fit, solve, summarize

TALL, WIDE = (10, 7), (5, 8)
PROBLEMS = 30
MOST_RATIO = 100
# From this (κ·eps)² on, a fit is near the limit of the rank, where refinement may fail.
NEAR_THE_LIMIT = 1e-8


def of_rows(x, y, weights, ridge, intercept):
    return fit(x, y, weights=weights, ridge=ridge, intercept=intercept)


def of_sums(x, y, weights, ridge, intercept):
    return solve(summarize(x, y, weights=weights), ridge=ridge, intercept=intercept)


@cache
def problems(shape, dtype, ridges, intercept):
    cases = [draw(seed, *shape, dtype, ridges) for seed in range(PROBLEMS)]
    return cases, [expectations(case, intercept) for case in cases]


def differentiated(route, shape, dtype, ridges, intercept):
    """For each problem and derivative: which it is, what is found, and what is expected."""

    def both_modes(case):
        def coef(x, y, weights, ridge):
            return route(x, y, weights, 0.0 if ridges == "none" else ridge, intercept).coef

        _, linear = jax.linearize(coef, *case.data)
        alone = jax.vmap(lambda on: linear(*map(jnp.multiply, case.tangent, on)))
        gradient = jax.linear_transpose(linear, *case.data)(case.probe)
        return alone(jnp.eye(4, dtype=dtype)), gradient

    cases, expected = problems(shape, dtype, ridges, intercept)
    stacked = jax.tree.map(lambda *each: np.stack(each), *cases)
    forward, reverse = jax.device_get(jax.jit(jax.vmap(both_modes))(stacked))
    for i, case in enumerate(cases):
        for name, found in comparable(case, forward[i], [a[i] for a in reverse]).items():
            yield (i, name), found, expected[i][name]


slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("shape", "precision", "ridges", "intercept"),
    [
        (TALL, np.float32, "scalar", True),
        slow(TALL, np.float32, "per feature", False),
        slow(TALL, np.float64, "scalar", False),
        slow(TALL, np.float64, "per feature", True),
        slow(WIDE, np.float32, "none", True),
        slow(WIDE, np.float32, "scalar", False),
        slow(WIDE, np.float32, "per feature", True),
        slow(WIDE, np.float64, "scalar", True),
    ],
)
def test_a_derivative_of_a_fit_is_exact_but_for_rounding(shape, precision, ridges, intercept):
    refused = set()
    for place, found, expected in differentiated(of_rows, shape, precision, ridges, intercept):
        if shape == TALL and expected.left > NEAR_THE_LIMIT and np.isnan(found).any():
            refused.add(place[0])
        else:
            assert np.abs(found - expected.truth).max() <= MOST_RATIO * expected.error, place
    # The native engine's factor of float32 data has digits to spare at the limit of the rank.
    has_spare = engine() != "portable" and precision == np.float32
    assert len(refused) <= (0 if has_spare else PROBLEMS / 5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [(np.float32, "scalar", True), (np.float64, "per feature", True)])
def test_a_derivative_of_sums_has_a_third_of_its_digits_or_is_nan(kind):
    share, answered = np.finfo(kind[0]).eps ** (1 / 3), []
    for place, found, expected in differentiated(of_sums, TALL, *kind):
        answered.append(not np.isnan(found).any())
        size = max(np.abs(expected.truth).max(), expected.size)
        allowed = (2 * share + MOST_RATIO * expected.left) * size
        assert not np.abs(found - expected.truth).max() > allowed, place
    assert np.mean(answered) > 0.5
