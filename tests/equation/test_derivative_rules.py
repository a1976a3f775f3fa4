"""`check_derivative` goes by the values of f, whatever rules f gives to autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import linreg_fn as lr
from linreg_fn import check_derivative

slow = pytest.mark.slow


def with_vjp(f, gradient):
    ruled = jax.custom_vjp(f)
    ruled.defvjp(lambda z: (f(z), z), lambda z, cotangent: (cotangent * gradient(z),))
    return ruled


def with_jvp(f, gradient):
    ruled = jax.custom_jvp(f)
    ruled.defjvp(lambda z, dz: (f(*z), (gradient(*z) * dz[0]).sum()))
    return ruled


def squares(w):
    return (w**2).sum()


def test_a_wrong_custom_vjp_vouches_for_nothing(dtype):
    f, at = with_vjp(squares, lambda w: 3 * w), np.array([1, 2], dtype)
    wrong = check_derivative(f, lambda w: 3 * w, at)
    assert not wrong.ok
    assert "constant factor: multiply it by 0.666" in wrong.hint
    assert check_derivative(f, lambda w: 2 * w, at)


def regression(dtype, offset=0.0, columns=(1, 1, 1), noise=0.5):
    """An objective, its gradient and its optimum."""
    random = np.random.default_rng(0)
    X = np.c_[np.ones(200), random.normal(size=(200, 2))]
    y = offset + X @ [1, 2, -3] + noise * random.normal(size=200)
    X, y, best = (a.astype(dtype) for a in (X * columns, y, np.linalg.lstsq(X, y)[0] / columns))
    return (lambda w: squares(y - X @ w)), (lambda w: 2 * X.T @ (X @ w - y)), best


def scalar(f, at):
    return lambda dtype: (f, jax.jit(jax.grad(f)), np.array(at, dtype))


# Each gives a function, its gradient and a point.
PROBLEMS = {
    "an optimum": regression,
    "y near 1000": lambda dtype: regression(dtype, offset=1000),
    "mixed units": lambda dtype: regression(dtype, columns=(1, 1e7, 1e-7)),
    "a perfect fit": lambda dtype: regression(dtype, noise=0),
    "zero": scalar(squares, [0, 0]),
    "tiny": scalar(lambda z: 1e-20 * jnp.sin(1e12 * z).sum(), [1e-12, 3e-12]),
    "edge of a domain": scalar(lambda z: jnp.log(z * (1 - z)).sum(), [1e-9, 0.5, 0.99]),
    "near a kink": scalar(lambda z: jnp.abs(z).sum(), [1e-9, -1e-3, 5]),
    "cancellation": scalar(lambda z: jnp.log(1 + z).sum(), [0, 0]),
    "an entry that cancels": scalar(lambda z: jnp.sin((z[0] + z[1] ** 2) - z[1] * z[1]), [1, 2]),
    "saturation": scalar(lambda z: jnp.tanh(z).sum(), [0, 1, -2]),
    "a symmetric matrix": scalar(lambda M: (M[0] * M[1]).sum() + M[0, 1], np.eye(2)),
}


@slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_wrong_rules_of_every_kind(name, dtype):
    f, right, at = PROBLEMS[name](dtype)
    slip = 1 + (1e-6 if dtype == np.float64 else 0.05)
    for ruled in (
        with_vjp(f, lambda z: slip * right(z)),
        with_jvp(f, lambda z: -right(z)),
        lambda z: f(z) / 2 + lax.stop_gradient(f(z)) / 2,
    ):
        assert check_derivative(ruled, right, at)
        assert not check_derivative(ruled, jax.jit(jax.grad(ruled)), at)


def huber(z):
    return jnp.where(jnp.abs(z) < 1, z**2 / 2, jnp.abs(z) - 0.5).sum()


AWKWARD = PROBLEMS | {
    "on kinks": scalar(lambda z: jax.nn.relu(z).sum() + huber(z), [0, 1, -1]),
    "a tie": scalar(lambda z: z.max() ** 2 + jax.nn.relu(z[0] - z[1]) ** 2, [1, 1, 0]),
    "a jump": scalar(lambda z: (jnp.floor(z) + z**2).sum(), [1, 0.999, 2.5]),
    "a ripple": scalar(lambda z: (z**2 + jnp.sin(1e3 * z) / 1e3).sum(), [1, 2]),
    "a large constant": scalar(lambda z: 1e9 + jnp.sin(z).sum(), [0, 1, 2]),
    "lost digits": scalar(lambda z: (jnp.sqrt(1e8 + z * 2e4) - 1e4 + z**2).sum(), [0.3, 1]),
    "far from zero": scalar(lambda z: jnp.sin(z).sum(), [1e4, -3e5]),
    "softmax": scalar(lambda z: jax.nn.log_softmax(z)[0], [0, 1, 12]),
    "one triangle": scalar(lambda M: jax.scipy.linalg.cholesky(M).sum(), [[2, 1], [1, 3]]),
}
CURVED = ["y near 1000", "on kinks", "a tie", "a ripple", "softmax", "one triangle"]


@slow
@pytest.mark.parametrize(("name", "order"), [(n, 1) for n in AWKWARD] + [(n, 2) for n in CURVED])
def test_a_right_rule_changes_no_verdict(name, order, dtype):
    f, _, at = AWKWARD[name](dtype)
    right = jax.jit(jax.grad(f) if order == 1 else jax.hessian(f))

    def ruled(z):
        return f(z) + lax.stop_gradient(0 * z).sum()

    assert check_derivative(ruled, right, at, order=order)
    slip = 1 + 3 * float(np.finfo(dtype).eps) ** 0.5
    if not check_derivative(f, lambda z: slip * right(z), at, order=order):
        assert not check_derivative(ruled, lambda z: slip * right(z), at, order=order)


@slow
def test_a_hessian(dtype):
    def f(z):
        return z[0] ** 3 + z[0] * lax.stop_gradient(z[1] ** 2) + z[2] ** 2

    def right(z):
        return np.array([[6 * z[0], 2 * z[1], 0], [2 * z[1], 2 * z[0], 0], [0, 0, 2]], dtype)

    at = np.array([1, 2, -1], dtype)
    assert check_derivative(f, right, at, order=2)
    assert not check_derivative(f, jax.jit(jax.hessian(f)), at, order=2)


@slow
def test_a_small_term_that_autodiff_is_kept_from(dtype):
    f, gradient, best = regression(dtype)

    def ridged(w):
        return f(w) + 0.1 * lax.stop_gradient(w @ w)

    assert check_derivative(ridged, lambda w: gradient(w) + 0.2 * w, best)
    assert not check_derivative(ridged, gradient, best)


@slow
def test_a_straight_through_estimator_is_no_derivative(dtype):
    def f(z):
        return (z + lax.stop_gradient(jnp.round(z) - z)).sum() + z[0] ** 2

    at = np.array([0.3, 1.2], dtype)
    assert check_derivative(f, lambda z: np.array([2 * z[0], 0], dtype), at)
    assert not check_derivative(f, jax.grad(f), at)


@slow
def test_a_rule_that_gives_nan_and_a_branch_of_one_point():
    assert check_derivative(with_vjp(squares, lambda w: np.nan * w), lambda w: 2 * w, [1.0, 2.0])
    assert check_derivative(lambda z: jnp.where(z == 0, 1, jnp.exp(z)), jnp.exp, 0.0)
    with pytest.raises(ValueError, match="no finite derivative"):
        check_derivative(with_vjp(jnp.sqrt, lambda z: 0.5 / jnp.sqrt(z)), np.ones_like, 0.0)


@slow
def test_the_rule_of_a_fit_agrees_with_its_values(dtype):
    x, y = np.arange(5, dtype=dtype), np.array([1, 3, 2, 3, 5], dtype)
    assert check_derivative(lambda y: lr.fit(x, y).coef[0], lambda _: (x - 2) / 10, y)
