"""Tails and quantiles against closed forms and quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from linreg_fn._inference.distributions import f_tail, t_critical, t_log_tail, t_tail


def log_tail_by_quadrature(t, df):
    def log_density(s):
        return -(df + 1) / 2 * np.log1p(s * s / df) - special.betaln(df / 2, 0.5) - np.log(df) / 2

    step = (df + t * t) / ((df + 1) * t)
    area, _ = integrate.quad(
        lambda u: np.exp(log_density(t + step * u) - log_density(t)), 0, np.inf
    )
    return log_density(t) + np.log(2 * step * area)


def test_float32_tail_at_ten_million_degrees_of_freedom(x64_off):
    p = t_tail(jnp.float32(2), jnp.float32(1e7))
    assert p.dtype == np.float32
    np.testing.assert_allclose(p, special.erfc(np.sqrt(2)), rtol=1e-6)


@pytest.mark.parametrize("df", [3.5, 30.0, 300.0, 1e4, 1e7, 1e12])
def test_log_tail_on_both_sides_of_underflow(df):
    t = np.array([3, 30, 36, 37, 38, 39, 41, 50, 200, 1e3, 1e12])
    expected = [log_tail_by_quadrature(value, df) for value in t[:-1]]
    found = np.asarray(t_log_tail(jnp.asarray(-t), jnp.asarray(df)))
    np.testing.assert_allclose(found[:-1], expected, rtol=1e-8)
    assert -np.inf < found[-1] < found[-2]


def test_cauchy_tail_where_t_squared_overflows():
    t = np.array([0, 1, 1e10, 1e200, 1e305])
    expected = np.log(2 / np.pi * np.arctan2(1, t))
    np.testing.assert_allclose(t_log_tail(jnp.asarray(t), jnp.asarray(1.0)), expected, rtol=1e-13)


def test_infinite_degrees_of_freedom_are_the_normal_limit():
    t, df = np.array([0, 2, 100, np.inf, np.nan]), jnp.asarray(np.inf)
    np.testing.assert_allclose(t_log_tail(jnp.asarray(t), df), np.log(2) + special.log_ndtr(-t))
    np.testing.assert_allclose(t_critical(jnp.asarray(0.05), df), special.ndtri(0.975))


@pytest.mark.parametrize("df", [0.5, 7.0, 1e7, 1e15, 1e22, np.inf])
def test_f_tail_with_two_restrictions(df):
    f = np.array([0, 0.1, 3, 40, np.inf])
    expected = np.exp(-f if np.isinf(df) else -df / 2 * np.log1p(2 * f / df))
    found = f_tail(jnp.asarray(f), jnp.asarray(2.0), jnp.asarray(df))
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_critical_value_inverts_the_tail():
    tail, df = jnp.array([0.9, 0.05, 1e-6, 1e-12]), jnp.array([1, 2.5, 40, 1e9])
    found = jax.vmap(t_tail)(jax.vmap(t_critical)(tail, df), df)
    np.testing.assert_allclose(found, tail, rtol=1e-9)


def test_scoped_x64_reaches_the_callback(x64_off):
    with jax.enable_x64(True):
        # Enough work that JAX runs the program on another thread.
        slow_zero = jax.jit(lambda a: t_tail(1 + (a @ a).sum(), jnp.ones(())))
        np.testing.assert_allclose(slow_zero(jnp.zeros((300, 300))), 0.5, rtol=1e-15)


def derivatives(f, *orders):
    """A compiled function of two arrays that gives these mixed derivatives of f, entry by entry."""

    def mixed(order):
        g = f
        for i, argument in enumerate(order):
            g = (jax.jacfwd if i % 2 else jax.grad)(g, argument)
        return g

    return jax.jit(jax.vmap(lambda *point: [mixed(order)(*point) for order in orders]))


def assert_near(found, expected, dtype, eps=100):
    for a, b in zip(found, expected, strict=True):
        assert a.dtype == dtype
        np.testing.assert_allclose(a, b, rtol=eps * np.finfo(dtype).eps, atol=1e-37)


@pytest.mark.slow
def test_three_derivatives_of_the_cauchy_tail(dtype):
    t = np.array([1e-3, -0.3, 1, 2, -40, 1e4, 1e8], dtype)
    found = derivatives(t_tail, (0,), (0, 0), (0, 0, 0))(t, np.ones_like(t))
    t = t.astype(float)
    bell = 1 / (1 + t * t)
    wanted = np.array([-bell, 2 * t * bell**2, (2 - 6 * t * t) * bell**3]) * np.sign(t) * 2 / np.pi
    assert_near(found[::2], wanted[::2], dtype, 1000)
    np.testing.assert_allclose(found[1], wanted[1], 1e-5, 10 * np.finfo(dtype).eps)


@pytest.mark.slow
def test_the_log_tail_has_its_slope_where_the_tail_underflows(dtype):
    normal, heavy = np.array([0.5, 3, 40, 1e3, 1e8]), np.array([1e10, 1e30])
    df = np.r_[np.full(5, np.inf), 7, 300]
    first, second = derivatives(t_log_tail, (0,), (0, 0))(*np.array([[*normal, *heavy], df], dtype))
    hazard = np.sqrt(2 / np.pi) / special.erfcx(normal / np.sqrt(2))
    assert_near([first], [np.r_[-hazard, -df[5:] / heavy]], dtype)
    assert_near([second[3:]], [[-1 + 1e-6 - 6e-12, -1, 7e-20, 3e-58]], dtype)


@pytest.mark.slow
def test_derivatives_of_the_f_tail_in_both_arguments(dtype):
    def closed(f, df):
        return jnp.exp(-df / 2 * jnp.log1p(2 * f / df))

    orders = (0,), (1,), (0, 0), (0, 1), (1, 1)
    points = np.array([[0.25, 1, 1.5, 3, 40, 1e6], [0.5, 7, 0.0625, 30, 12.5, 3]])
    found = derivatives(lambda f, df: f_tail(f, 2 + 0 * df, df), *orders)(*points.astype(dtype))
    with jax.enable_x64(True):
        assert_near(found, jax.device_get(derivatives(closed, *orders)(*points)), dtype, 2000)


@pytest.mark.slow
def test_the_slope_of_the_f_tail_is_its_density():
    f, top, bottom = np.reshape(
        np.meshgrid([0.01, 0.9, 1.1, 5], [1, 3, 400], [0.3, 9, 1e3]), (3, -1)
    )
    found = jax.jit(jax.grad(lambda f: f_tail(f, top * 1.0, bottom).sum()))(f)
    np.testing.assert_allclose(found, -stats.f.pdf(f, top, bottom), rtol=1e-10, atol=1e-300)


@pytest.mark.slow
def test_derivatives_of_the_critical_value(dtype):
    tail, df = np.array([[0.9, 0.05, 1e-6, 0.05, 0.05], [2, 2, 2, 4.5, 1e8]])
    found = derivatives(t_critical, (0,), (0, 0), (1,))(tail.astype(dtype), df.astype(dtype))
    # At 2 degrees of freedom t = √2·level/√(1 − level²).
    level, spread = 1 - tail[:3], tail[:3] * (2 - tail[:3])
    wanted = -np.sqrt(2) * spread**-1.5, 3 * np.sqrt(2) * level * spread**-2.5
    # SciPy 1.15 finds the critical value itself to about 1e-11.
    assert_near([a[:3] for a in found[:2]], wanted, dtype, 1e6 if dtype == np.float64 else 1000)
    # At many, t = z + (z³ + z)/(4·df) + O(1/df²).
    z, ends = special.ndtri(0.975), special.stdtrit(4.5 + np.array([-1e-3, 1e-3]), 0.975)
    in_df = np.diff(ends)[0] / 2e-3, -(z**3 + z) / 4e16
    np.testing.assert_allclose(found[2][3:], in_df, rtol=1e-5)


@pytest.mark.slow
def test_an_entry_without_a_derivative_disturbs_no_other():
    def total(t, df):
        parts = t_tail(t, df), t_log_tail(t, df), f_tail(t, 3 + 0 * df, df), t_critical(t, df)
        return sum(part[0] for part in parts)

    gradient = jax.jit(jax.grad(total, (0, 1)))
    in_t, in_df = gradient(np.array([0.5, 0, np.inf, np.nan, 1e300]), np.float64(6))
    alone = gradient(np.full(5, 0.5), np.float64(6))
    assert (in_t.tolist(), in_df) == (alone[0].tolist(), alone[1])
