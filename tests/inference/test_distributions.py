"""Tails and quantiles against closed forms and quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special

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
