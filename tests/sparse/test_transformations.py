"""Derivatives against finite differences, and the other transformations against concrete calls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from linreg_fn import Status, fit, fit_bounded, fit_lasso, lasso_path
from sparse_problems import design

slow = pytest.mark.slow


def arguments(n, p, **limits):
    rng = np.random.default_rng(3)
    x, y, _ = design(rng, "plain", n, p, np.float64)
    return {"x": x, "y": y, "weights": rng.uniform(0.5, 2, n)} | limits


def terms(model):
    return model.coef, model.intercept, model.rss


def lasso(given):
    return terms(fit_lasso(**given))


def bounded(given):
    return terms(fit_bounded(**given))


def path(given):
    found = lasso_path(**given, folds=np.arange(len(given["y"])) % 3)
    # The first of the default penalties is at a kink.
    return found.lassos, found.coef[1:], found.intercept[1:], found.cv_mse[1:]


def box(p):
    return {"lower": np.linspace(-0.3, 0, p), "upper": np.linspace(0.4, 0.8, p)}


def equalities(p):
    return {"equal": (np.random.default_rng(0).normal(size=(2, p)), np.array([0.1, 0.2]))}


def like(tree, seed):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda a: rng.normal(size=np.shape(a)), tree)


def inner(a, b):
    return sum(jax.tree.leaves(jax.tree.map(lambda u, v: (u * v).sum(), a, b)))


def slope_along(function, at, direction, step=1e-7):
    up, down = (
        function(jax.tree.map(lambda a, d, h=h: a + h * d, at, direction)) for h in (step, -step)
    )
    return jax.tree.map(lambda u, v: (np.asarray(u) - np.asarray(v)) / (2 * step), up, down)


@slow
@pytest.mark.parametrize(
    ("function", "given"),
    [
        pytest.param(lasso, arguments(24, 6, lasso=np.linspace(1, 30, 6), ridge=0.5), id="net"),
        pytest.param(bounded, arguments(24, 6, **box(6), **equalities(6)), id="bounds"),
        pytest.param(lasso, arguments(6, 12, lasso=0.5), id="wide lasso"),
        pytest.param(
            bounded,
            arguments(4, 300, ridge=np.full(300, 9.0), **box(300), **equalities(300)),
            id="crowded",
        ),
        pytest.param(path, arguments(24, 6, ridge=0.5), id="default path"),
        pytest.param(path, arguments(9, 12, lassos=np.array([3.0, 9, 1])), id="wide path"),
    ],
)
def test_the_gradient_in_each_argument_agrees_with_finite_differences(function, given):
    cotangent, direction = like(function(given), 0), like(given, 1)
    gradient = jax.jit(jax.grad(lambda given: inner(function(given), cotangent)))(given)
    for name in given:
        moved = lambda value, name=name: function(given | {name: value})  # noqa: E731
        expected = inner(slope_along(moved, given[name], direction[name]), cotangent)
        assert inner(gradient[name], direction[name]) == pytest.approx(expected, rel=1e-5), name


@slow
def test_second_derivatives_through_a_scan_in_both_modes():
    given = arguments(24, 6)

    def loss(theta):
        def step(total, factor):
            model = fit_lasso(given["x"] * theta[0], given["y"], theta[1] * factor, ridge=theta[2])
            return total + jnp.sum(model.coef**3) + model.rss, None

        return lax.scan(step, 0.0, np.array([1.0, 5.0]))[0]

    theta, gradient = np.array([1.1, 2.0, 0.5]), jax.jit(jax.grad(loss))
    expected = [slope_along(gradient, theta, axis) for axis in np.eye(3)]
    for hessian in (jax.hessian(loss), jax.jacrev(jax.grad(loss))):
        np.testing.assert_allclose(jax.jit(hessian)(theta), expected, rtol=1e-5, atol=1e-6)


@slow
def test_a_traced_penalty_of_zero_gives_fit_and_its_derivative_on_dependent_columns():
    x, y, _ = design(np.random.default_rng(0), "copies", 24, 6, np.float64)

    def tangent(function):
        return jax.jit(lambda zero: jax.jvp(lambda y: function(y, zero).coef, (y,), (y**2,)))(0.0)

    expected = tangent(lambda y, _: fit(x, y))
    np.testing.assert_allclose(tangent(lambda y, zero: fit_lasso(x, y, zero)), expected, atol=1e-12)


@slow
def test_a_masked_nan_reaches_no_gradient(any_dtype):
    given = {name: a.astype(any_dtype) for name, a in arguments(24, 6).items()}
    given["weights"][0] = 0
    gradient = jax.jit(jax.grad(lambda given: fit_lasso(**given, lasso=2.0).coef.sum()))
    expected = jax.tree.map(np.array, gradient(given))
    given["x"][0], expected["weights"][0] = np.nan, 0
    for name, found in gradient(given).items():
        assert found.dtype == any_dtype
        np.testing.assert_allclose(found, expected[name], atol=100 * np.finfo(any_dtype).eps)


@slow
def test_one_bad_member_of_a_batch_touches_no_other(dtype):
    x, y, _ = design(np.random.default_rng(0), "plain", 24, 6, dtype)
    lassos, weights = np.array([2, -1, np.nan, 2, 2], dtype), np.ones((5, 24), dtype)
    weights[3], weights[4, 0] = 0, np.inf
    models = jax.jit(jax.vmap(lambda a, w: fit_lasso(x, y, a, weights=w)))(lassos, weights)
    bad = Status.INVALID_INPUT
    assert models.status.tolist() == [Status.OK, bad, bad, Status.EMPTY, bad]
    expected = fit_lasso(x, y, 2, weights=weights[0]).coef
    np.testing.assert_allclose(models.coef[0], expected, rtol=4 * np.finfo(dtype).eps)
    assert np.isnan(np.asarray(models.coef)[[1, 2, 4]]).all()
    assert not np.any(models.coef[3])


@slow
def test_traced_limits_that_nothing_satisfies_are_invalid_input():
    x, y, _ = design(np.random.default_rng(0), "plain", 6, 12, np.float64)

    def within(upper):
        return fit_bounded(x, y, lower=0, upper=upper, equal=(np.ones(12), 3))

    models = jax.jit(jax.vmap(within))(np.array([0.25, 0.24, -1]))
    assert models.status.tolist() == [Status.OK, Status.INVALID_INPUT, Status.INVALID_INPUT]
    assert models.coef[0].tolist() == [0.25] * 12


@slow
def test_a_traced_path_is_nan_at_a_bad_penalty_alone():
    x, y, _ = design(np.random.default_rng(0), "plain", 24, 6, np.float64)
    folds = np.arange(24) % 3
    found = jax.jit(lasso_path)(x, y, np.array([1.0, -1, 5]), folds=folds)
    expected = lasso_path(x, y, [1, 5], folds=folds)
    for name in ("coef", "intercept", "cv_mse"):
        values = np.asarray(getattr(found, name))
        assert np.isnan(values[1]).all()
        np.testing.assert_allclose(values[::2], getattr(expected, name), rtol=1e-13)


@slow
def test_an_exported_program_runs_the_portable_search():
    x, y, _ = design(np.random.default_rng(0), "plain", 24, 6, np.float64)
    exported = jax.export.export(jax.jit(lambda x, y: fit_lasso(x, y, 2.0).coef))(x, y)
    assert "linreg_fn" not in "".join(
        line for line in exported.mlir_module().splitlines() if "custom_call" in line
    )
    np.testing.assert_allclose(exported.call(x, y), fit_lasso(x, y, 2.0).coef, rtol=1e-15)
