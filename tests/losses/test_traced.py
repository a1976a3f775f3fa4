"""Derivatives against the implicit function theorem, and faults as statuses. They all compile."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import linreg_fn as lr
from linreg_fn import Status
from losses import oracles

pytestmark = pytest.mark.slow

N, P = 30, 2
GROUPS = np.c_[np.arange(N) % 3, np.arange(N) // 15].astype(np.int32)
KINDS = ["logistic", "poisson", "poisson, effects", "logistic, wide", "huber", "huber, scale"]


def data(kind, seed):
    """Every array in which a fit has a derivative. The first row is dead."""
    rng, p = np.random.default_rng(seed), 40 if "wide" in kind else P
    x, weights = rng.normal(size=(N, p)), rng.uniform(0.5, 2, N) * (np.arange(N) > 0)
    arrays = {"x": x, "weights": weights, "ridge": rng.uniform(0.5, 2, p)}
    if "huber" in kind:
        arrays |= {"y": x[:, 0] + rng.standard_t(2, N), "threshold": np.float64(1.5)}
        return arrays | ({"scale": np.float64(0.7)} if "scale" in kind else {})
    y = rng.random(N) < expit(x[:, 0]) if "logistic" in kind else 1 + rng.poisson(2, N)
    offset = rng.normal(size=N)
    if kind == "logistic":  # Two probabilities underflow, and one of those rows is wrong.
        offset[1:3], y[1:3] = (900, -900), 1
    return arrays | {"y": y.astype(float), "offset": offset}


def ours(kind, arrays):
    if "huber" in kind:
        model = lr.fit_huber(**arrays)
        return jnp.r_[model.coef, model.intercept, model.scale]
    effects = {"groups": GROUPS, "num_groups": 3} if "effects" in kind else {}
    model = lr.fit_glm(family=kind.split(",")[0], **arrays, **effects)
    return model.coef if effects else jnp.r_[model.coef, model.intercept]


def objective(kind, at, arrays):
    """Of the slopes, then the intercept or the effects, and then σ."""
    x, y, p = arrays["x"], arrays["y"], len(arrays["ridge"])
    X = jnp.c_[x, oracles.dummies(GROUPS) if "effects" in kind else np.ones(N)]
    eta = X @ at[: X.shape[1]] + arrays.get("offset", 0)
    if "huber" in kind:
        sigma, c = arrays.get("scale", at[-1]), arrays["threshold"]
        z = jnp.abs(y - eta) / sigma
        losses = sigma * (1 + jnp.where(z <= c, z * z, 2 * c * z - c * c))
        losses += (at[-1] - sigma) ** 2  # So that a given σ is a root too.
    else:
        losses = 2 * ((jax.nn.softplus if "logistic" in kind else jnp.exp)(eta) - y * eta)
    return arrays["weights"] @ losses + arrays["ridge"] @ at[:p] ** 2


def dense(kind, found, arrays):
    """Newton's steps with a dense solve. Two from the root have its first three derivatives."""
    gradient = jax.grad(partial(objective, kind))

    def step(at, arrays):
        return at - jnp.linalg.solve(jax.jacfwd(gradient)(at, arrays), gradient(at, arrays))

    at = jnp.r_[found, jnp.ones(4 * ("effects" in kind))]
    at = jax.lax.fori_loop(0, 12, lambda _, at: step(at, jax.lax.stop_gradient(arrays)), at)
    return step(step(jax.lax.stop_gradient(at), arrays), arrays)[: len(found)]


@cache
def jacobians(kind):
    return jax.jit(jax.jacrev(partial(ours, kind))), jax.jit(jax.jacrev(partial(dense, kind), 1))


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6)
@given(seed=st.integers(0, 2**32))
def test_derivatives_are_those_of_the_implicit_function_theorem(kind, seed):
    arrays, (of_ours, of_dense) = data(kind, seed), jacobians(kind)
    found, expected = of_ours(arrays), of_dense(ours(kind, arrays), arrays)
    for name in arrays:
        assert_allclose(found[name], expected[name], atol=1e-10, err_msg=name)


@pytest.mark.parametrize("kind", ["logistic", "poisson, effects", "huber"])
def test_so_are_second_derivatives(kind):
    arrays, along = data(kind, 0), data(kind, 1)
    along = along | {"y": 0 * along["y"]} if kind == "logistic" else along

    def second(function):
        def moved(t):
            return function(jax.tree.map(lambda a, b: a + t * b, arrays, along))

        return jax.jit(jax.jacfwd(jax.jacrev(moved)))(0.0)

    expected = second(partial(dense, kind, ours(kind, arrays)))
    assert_allclose(second(partial(ours, kind)), expected, rtol=1e-8)


def test_a_float32_gradient_survives_underflow(x64_off):
    """The last two rows have no curvature. The odds of the others are 2 to 1, and 1 to 2."""
    x, y = np.float32([0, 0, 0, 1, 1, 1, 500, -1e4]), np.float32([1, 1, 0, 0, 0, 1, 0, 1])
    of_x, of_y = jax.grad(lambda *a: lr.fit_glm(*a, "logistic").coef[0], (0, 1))(x, y)
    assert_allclose(of_y, 3 * x - 1.5, rtol=1e-4)
    assert_allclose(of_x[-2:], 0, atol=1e-6)


def test_so_does_that_of_huber_in_tiny_units(x64_off):
    """The slope is homogeneous of degree 1 in y, so by Euler's theorem it is gradient·y."""
    x, y = (data("huber", 0)[name].astype(np.float32) for name in "xy")
    y *= np.float32(1e-25)
    slope, gradient = jax.value_and_grad(lambda y: lr.fit_huber(x, y).coef[0])(y)
    assert_allclose(gradient @ y, slope, rtol=1e-4)


def test_the_limit_of_no_scale_moves_with_the_rows_that_it_fits():
    x, y = np.array([0, 1, 2.5, 4.1, 7]), np.array([0, 9, 1.5, -7, 2])
    model = lr.fit_huber(x, y, threshold=1.01)
    exact = np.abs(y - lr.predict(model, x)) < 1e-12
    slope = jax.grad(lambda y: lr.fit_huber(x, y, threshold=1.01).coef[0])(y)
    assert (model.scale, exact.sum()) == (0, 2)
    assert_allclose(slope, np.linalg.pinv(oracles.design(x) * exact[:, None])[1], atol=1e-9)


def test_each_member_of_a_batch_has_its_own_status():
    x, y = 1e9 + np.array([0, 0, 0, 0, 1, 1, 1.0]), np.array([0, 1, 0, 0, 1, 1, 0.0])
    ys = np.array([y, np.maximum(y, x - 1e9), 2 * y, y * np.nan, y])
    weights = np.ones((5, 7)) * (np.arange(5) < 4)[:, None]
    models = jax.vmap(lambda y, w: lr.fit_glm(x, y, "logistic", weights=w))(ys, weights)
    invalid = [Status.INVALID_INPUT] * 2
    assert models.status.tolist() == [Status.OK, Status.SEPARATED, *invalid, Status.EMPTY]
    assert_allclose(models.coef[:, 0], [np.log(6), np.nan, np.nan, np.nan, 0], rtol=1e-15)
    assert np.isnan(models.deviance).tolist() == [False, True, True, True, False]
    assert_allclose(lr.infer(models).stderr[:, 1] ** 2, [17 / 6] + [np.nan] * 4, rtol=1e-14)


def test_so_has_each_huber_fit():
    arrays = data("huber", 0)
    fit = partial(lr.fit_huber, arrays["x"], arrays["y"])
    weights = np.ones((4, N)) * (np.arange(4) < 3)[:, None]
    models = jax.vmap(lambda c, w: fit(threshold=c, weights=w))(np.r_[2, 1, np.nan, 2], weights)
    assert models.status.tolist() == [Status.OK, *[Status.INVALID_INPUT] * 2, Status.EMPTY]
    assert_allclose(models.scale, [fit(threshold=2).scale, np.nan, np.nan, 0], rtol=1e-13)
    assert not models.coef[3].any()


@pytest.mark.parametrize("kind", ["poisson", "huber"])
def test_a_member_with_no_rows_has_a_gradient_of_zero(kind):
    arrays = data(kind, 0) | {"weights": np.zeros(N)}
    gradient = jax.grad(lambda x: ours(kind, arrays | {"x": x}).sum())(arrays["x"])
    assert not gradient.any()


@pytest.mark.skipif(lr.engine() == "portable", reason="its blocks are each member's own")
@pytest.mark.parametrize("fit", [partial(lr.fit_glm, family="poisson"), lr.fit_huber])
def test_a_batch_does_not_copy_the_features_that_it_shares(fit):
    members, n, p = 16, 2000, 100
    batch = jax.jit(jax.vmap(lambda x, y, w: fit(x, y, weights=w).coef, (None, 0, 0)))
    compiled = batch.lower(np.zeros((n, p)), *np.ones((2, members, n))).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 8 * members * n * p


def test_traced_covariances_are_the_plain_ones_and_nan_for_other_data():
    arrays = data("poisson", 0)
    x, y, rows = arrays["x"], arrays["y"], {name: arrays[name] for name in ("weights", "offset")}

    def covariance(given, groups):
        model = lr.fit_glm(x, y, "poisson", groups=groups, num_groups=3, **rows)
        options = {"effects": groups, "num_effects": 3, "num_groups": 5, **rows}
        return lr.cluster_covariance(model, x, given, np.arange(N) % 5, **options).matrix

    traced = jax.jit(covariance)
    assert_allclose(traced(y, GROUPS), covariance(y, GROUPS), rtol=1e-11)
    assert np.isnan(traced(y[::-1], GROUPS)).all()
