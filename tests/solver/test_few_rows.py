"""Derivatives of fits that have few live rows, or none."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from linreg_fn import fit, fit_groups, fit_trailing, solve, summarize

slow = pytest.mark.slow


def dual(x, y, weights, ridge):
    """The coefficients without an intercept, by the form that is well conditioned for few rows."""
    return x.T @ jnp.linalg.solve(x @ x.T + jnp.diag(ridge / weights), y)


def padded_problem(n, p, live):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(n, p)), rng.normal(size=n), np.arange(n) < live, rng.normal(size=p)
    return tuple(a.astype(np.float32) for a in arrays)


@pytest.mark.parametrize(
    ("derivative", "shape"),
    [
        (lambda loss: jax.grad(loss, 1), (80, 64, 10)),
        pytest.param(lambda loss: jax.grad(loss, 0), (80, 64, 10), marks=slow),
        pytest.param(lambda loss: jax.jacfwd(jax.grad(loss, 1), 0), (8, 6, 3), marks=slow),
        pytest.param(lambda loss: jax.jacrev(jax.grad(loss, 0), 1), (4, 6, 3), marks=slow),
    ],
    ids=["y", "x", "second", "second, wide"],
)
def test_a_padded_problem_has_the_derivatives_of_its_live_rows(derivative, shape):
    x, y, weights, probe = padded_problem(*shape)
    live = shape[-1]

    def ours(x, y, ridge):
        return fit(x, y, weights=weights, ridge=ridge, intercept=False).coef @ probe

    def alone(x, y, ridge):
        return dual(x[:live], y[:live], np.ones(live), ridge) @ probe.astype(float)

    found, expected = jax.jit(derivative(ours)), jax.jit(derivative(alone))
    for ridge in (1e-2, 1e-4, 1e-6, 1e-8, 1e-16, 1e-24):
        truth = expected(x.astype(float), y.astype(float), ridge)
        error = np.abs(np.asarray(found(x, y, np.float32(ridge))) - np.asarray(truth))
        assert error.max() <= 1e-5 * np.abs(truth).max(), ridge


@slow
def test_refinement_passes_on_a_cotangent_that_is_nan_and_only_in_its_own_output():
    x, y, weights, probe = padded_problem(8, 6, 3)
    probes = np.column_stack([probe, probe * np.nan])

    def loss(y):
        return jnp.sum(fit(x, y, weights=weights, ridge=1e-7, intercept=False).coef * probes)

    found, wide = jax.jit(jax.grad(loss))(np.column_stack([y, y])), x[:3].astype(float)
    assert np.isnan(found[:3, 1]).all()
    np.testing.assert_allclose(found[:3, 0], np.linalg.solve(wide @ wide.T, wide @ probe), 1e-5)


@slow
def test_a_wide_fit_keeps_its_gradient_where_the_scaled_ridge_underflows():
    x, y, weights, probe = padded_problem(5, 8, 4)
    x, ridge = x * 2**20, 1e-35
    found = jax.jit(
        jax.grad(
            lambda x: fit(x, y, weights=weights, ridge=ridge, intercept=False).coef @ probe,
        )
    )(x)
    wide = [a.astype(float) for a in (x[:4], y[:4], weights[:4], probe)]
    expected = jax.jit(jax.grad(lambda x: dual(x, *wide[1:3], ridge) @ wide[3]))(wide[0])
    np.testing.assert_allclose(found[:4], expected, atol=1e-5 * np.abs(expected).max())


ROUTES = {
    "fit": fit,
    "summary": lambda x, y, weights, **rest: solve(summarize(x, y, weights=weights), **rest),
    "groups": lambda x, y, **rest: fit_groups(x, y, np.zeros(len(x), int), num_groups=2, **rest)[0],
}


def in_zero_weights(route, x, y, **options):
    def coef(weights):
        return ROUTES[route](x, y, weights=weights, **options).coef

    return jax.jit(jax.jacrev(coef))(np.zeros(len(x)))


@pytest.mark.parametrize(
    "route", ["fit", *(pytest.param(a, marks=slow) for a in ("summary", "groups"))]
)
def test_an_empty_fit_with_a_ridge_moves_with_its_weights(route):
    found = in_zero_weights(route, [1.0, 2.0], [3.0, 5.0], ridge=2.0, intercept=False)
    np.testing.assert_allclose(found, [[1.5, 5]], rtol=1e-14)


@slow
@pytest.mark.parametrize(("route", "n"), [("fit", 2), ("fit", 4), ("summary", 4)])
def test_the_first_row_of_a_fit_moves_the_terms_with_a_ridge_unless_another_fits_it(route, n):
    x, y = np.arange(1.0, 13).reshape(4, 3)[:n], np.array([3.0, 5, -1, 2])[:n]
    x[0, 2], ridge = 0, np.array([2, 1e-9, 4])
    expected = x.T * y / ridge[:, None]
    found = in_zero_weights(route, x, y, ridge=ridge, intercept=False)
    np.testing.assert_allclose(found, expected, rtol=1e-13)
    assert not in_zero_weights(route, x, y, ridge=ridge).any()

    # Every row but the first would determine the last term, and so alter the rank.
    expected[2], expected[:, 1:] = 0, 0
    found = in_zero_weights(route, x, y, ridge=ridge * [1, 1, 0], intercept=False)
    rows = slice(None if route == "fit" else 1)
    np.testing.assert_allclose(found[:, rows], expected[:, rows], rtol=1e-13)


@slow
def test_a_dead_row_that_a_new_term_would_fit_moves_no_other():
    x, y = np.array([[0.0, 0], [1, 0], [2, 0], [5, 1], [3, 0]]), np.array([0.0, 1, 2, 9, 13])
    found = jax.jit(jax.grad(lambda weights: fit(x, y, weights=weights).coef[0]))
    # The last row has the residual 10, at 2 from the mean of features whose squares sum to 2.
    np.testing.assert_allclose(found(np.array([1.0, 1, 1, 0, 0])), [0, 0, 0, 0, 10], atol=1e-13)


@slow
def test_a_window_whose_sums_lose_the_gradient_is_nan_and_spoils_no_other():
    x, y, _, probe = padded_problem(8, 3, 8)

    @jax.jit
    @jax.grad
    def gradient(y, member):
        return fit_trailing(x, y, ridge=1e-7, intercept=False).coef[member] @ probe

    assert np.isnan(gradient(y, 1)[:2]).all()
    wide = x.astype(float)
    expected = wide @ np.linalg.solve(wide.T @ wide, probe)
    np.testing.assert_allclose(gradient(y, 7), expected, atol=1e-5)
