"""A map that is linear has a transpose, and one that is not has none.

The expected matrix of a map is its values at the unit vectors, from plain calls.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.sparse.linalg import gmres
from jax.sharding import Mesh

import linreg_fn as lr

N, P = 12, 2
RANDOM = np.random.default_rng(0)
X, Z = RANDOM.normal(size=(2, N, P))
Y, W = RANDOM.normal(size=N), RANDOM.normal(size=P)
WEIGHTS = np.r_[0, RANDOM.uniform(0.5, 2, N - 1)]
WAYS = np.c_[np.arange(N) % 2, np.arange(N) // 4]
slow = pytest.mark.slow


def terms(model):
    return model.coef, model.intercept


def masked_residuals(y, x):
    x = jnp.c_[x, jnp.full_like(y, np.nan)]
    return y - lr.predict(lr.fit(x, y, columns=[True, True, False]), x)


def mesh():
    return Mesh(np.array(jax.devices()[:1]), ("rows",))


# Each is a linear function of N numbers, and also takes the features.
QUICK = {
    "predict in w": lambda v, x: lr.predict(v.reshape(P, -1), x),
    "predict in x": lambda v, x: lr.predict(x[0], v.reshape(-1, P)),
    "gradient": lambda v, x: lr.gradient(v[:P], x, v),
    "design_matrix": lambda v, x: lr.design_matrix(v, intercept=False),
    "normal_equation": lambda v, x: lr.normal_equation(x, v),
}
OTHERS = {
    "a model's predictions": lambda v, x: lr.predict(
        lr.fit(x, x, intercept=False), v.reshape(-1, P)
    ),
    "train_test_split": lambda v, x: lr.train_test_split(jax.random.key(0), v),
    "simple_regression": lambda v, x: lr.simple_regression(x[:, 0], v),
    "fit": lambda v, x: terms(lr.fit(x, v, weights=WEIGHTS.astype(x.dtype), ridge=0.5)),
    "counts": lambda v, x: terms(lr.fit(x, v, weights=lr.Counts(np.arange(N) % 3))),
    "wide": lambda v, x: terms(lr.fit(x.reshape(4, -1), v.reshape(4, -1))),
    "wide with a ridge": lambda v, x: terms(lr.fit(x.reshape(4, -1), v.reshape(4, -1), ridge=0.1)),
    "residuals": masked_residuals,
    "ridge_path": lambda v, x: terms(lr.ridge_path(x, v, [0.0, 2.0])),
    "demean": lambda v, x: lr.demean(v, WAYS, weights=WEIGHTS.astype(x.dtype)),
    "group_effects": lambda v, x: lr.group_effects(v, WAYS),
    "fit_effects": lambda v, x: terms(lr.fit_effects(x, v, WAYS)),
    "fit_iv": lambda v, x: terms(lr.fit_iv(x, v, x + Z.astype(x.dtype) / 4)),
    "fit_groups": lambda v, x: terms(lr.fit_groups(x, v, WAYS[:, 0])),
    "fit_rolling": lambda v, x: terms(lr.fit_rolling(x, v, window=8)),
    "fit_trailing": lambda v, x: terms(lr.fit_trailing(x, v, halflife=4)[6:]),
    "fit_sharded": lambda v, x: terms(lr.fit_sharded(x, v, mesh=mesh(), axis_name="rows")),
}
MAPS = QUICK | OTHERS


def flat(f, x):
    return lambda v: jnp.concatenate([a.ravel() for a in jax.tree.leaves(f(v, x))])


def transposed(f, like):
    return lambda cotangent: jax.linear_transpose(f, like)(cotangent)[0]


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=slow) for name in OTHERS)])
def test_the_transpose_is_that_of_the_values(name, dtype):
    f = flat(MAPS[name], X.astype(dtype))
    columns = np.array([f(unit) for unit in np.eye(N, dtype=dtype)])
    cotangent = np.cos(np.arange(columns.shape[1], dtype=dtype))
    found = jax.jit(transposed(f, Y.astype(dtype)))(cotangent)
    size = np.abs(columns).sum(axis=1).max()
    np.testing.assert_allclose(found, columns @ cotangent, atol=100 * np.finfo(dtype).eps * size)


def smooth(y, x=X):
    return lr.predict(lr.fit(x, y, ridge=1.0, intercept=False), x)


def hat(x):
    return x @ jnp.linalg.solve(x.T @ x + np.eye(P), x.T)


AROUND = {
    "nothing": lambda f: f,
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
    "vmap": lambda f: lambda y: jax.vmap(f)(jnp.stack([3 * y, -2 * y])).sum(0),
    "vmap of jit": lambda f: lambda y: jax.vmap(jax.jit(f), 1)(y[:, None])[0],
    "vmap over x": lambda f: lambda y: jax.vmap(lambda x: f(y, x))(X[None])[0],
    "scan": lambda f: lambda y: lax.map(f, y[None])[0],
    "cond": lambda f: lambda y: lax.cond(True, f, jnp.zeros_like, y),
    "a transpose": lambda f: transposed(f, Y),
}


@slow
@pytest.mark.parametrize("name", AROUND)
def test_through_other_transformations(name):
    if name == "scan" and jax.__version_info__ < (0, 10):
        pytest.skip("this JAX transposes no scan")
    np.testing.assert_allclose(transposed(AROUND[name](smooth), Y)(Y), hat(X) @ Y, atol=1e-14)


@slow
def test_gmres_solves_and_differentiates_over_a_smoother():
    def found(x, y):
        return gmres(lambda v: v + smooth(v, x), y, tol=1e-13)[0] @ Z[:, 0]

    def expected(x, y):
        return jnp.linalg.solve(np.eye(N) + hat(x), y) @ Z[:, 0]

    results = (jax.jit(jax.value_and_grad(f, (0, 1)))(X, Y) for f in (found, expected))
    for a, b in zip(*map(jax.tree.leaves, results), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-11)


@slow
def test_a_transpose_has_derivatives_in_the_features():
    found = jax.jit(jax.grad(lambda x: transposed(lambda y: smooth(y, x), Y)(Y) @ Z[:, 0]))(X)
    np.testing.assert_allclose(found, jax.grad(lambda x: hat(x) @ Y @ Z[:, 0])(X), atol=1e-13)


NOT_LINEAR = {
    "rss": lambda v: lr.fit(X, v).rss,
    "rss beside coef": lambda v: (lambda model: model.coef[0] + model.rss)(lr.fit(X, v)),
    "the features": lambda v: lr.fit(v, Y).coef,
    "features and outputs": lambda v: lr.fit(v, v).coef,
    "weights and outputs": lambda v: lr.fit(X, v, weights=v).coef,
    "both factors": lambda v: lr.predict(v, v),
    "loo_mse": lambda v: lr.ridge_path(X, v, [1.0]).loo_mse,
    "demean's weights": lambda v: lr.demean(v, WAYS, weights=v),
    "the lasso": lambda v: lr.fit_lasso(X, v, 1.0).coef,
    "bounds": lambda v: lr.fit_bounded(X, v, lower=0).coef,
    "rmse": lambda v: lr.rmse(v, 0 * Y),
}


@pytest.mark.parametrize(
    "name", [n if n in ("rss", "both factors") else pytest.param(n, marks=slow) for n in NOT_LINEAR]
)
def test_what_is_not_linear_is_refused(name):
    f = NOT_LINEAR[name]
    # JAX refuses a product of two unknowns by an assertion.
    with pytest.raises((NotImplementedError, AssertionError)):
        transposed(f, Y)(jnp.ones_like(jax.eval_shape(f, Y)))
