"""p-values and limits have derivatives, in the data, the level and the degrees of freedom."""

import jax
import numpy as np
import pytest
from jax import lax
from scipy import stats

import linreg_fn as lr

X, Y = np.arange(1.0, 6), np.array([1.0, 3, 2, 3, 5])
STDERR = 0.08**0.5


def test_the_slopes_p_value_in_the_first_output(x64_off):
    gradient = jax.jit(jax.grad(lambda y: lr.infer(lr.fit(X, y)).p[1]))(Y)
    np.testing.assert_allclose(gradient[0], 0.0257751, rtol=1e-5)


@pytest.mark.slow
def test_every_test_of_one_slope_moves_alike(dtype):
    def tails(y):
        model = lr.fit(X.astype(dtype), y)
        table, wald = lr.infer(model), lr.wald_test(model, np.array([0, 1], dtype))
        return table.p[1], jax.numpy.exp(table.log_p[1]), table.f_p, wald.p

    def twice(y):
        return jax.jacrev(jax.jacrev(lambda y: lax.map(tails, y[None])))(y)

    def by_scipy(y):
        return stats.linregress(X, y).pvalue

    h, unit = 1e-4, np.eye(5)[0]
    second = (by_scipy(Y + h * unit) - 2 * by_scipy(Y) + by_scipy(Y - h * unit)) / h**2
    for gradient in jax.jit(jax.vmap(jax.jacfwd(tails)))(Y[None].astype(dtype)):
        np.testing.assert_allclose(gradient[0, 0], 0.0257751, rtol=1e-5)
    if dtype == np.float64:
        np.testing.assert_allclose([a[0, 0, 0] for a in jax.jit(twice)(Y)], second, rtol=1e-5)


@pytest.mark.slow
def test_limits_in_the_level_and_the_degrees_of_freedom(dtype):
    model = lr.fit(X.astype(dtype), Y.astype(dtype))

    def limits(level, df):
        table = lr.infer(model, level=level, df=df)
        band = lr.predict_interval(model, np.array([3], dtype), level=level, kind="confidence")
        return table.upper[1], table.lower[1], band[1][0], table.p[1]

    in_level, in_df = zip(
        *jax.jit(jax.jacrev(limits, (0, 1)))(*np.array([0.9, 3], dtype)), strict=True
    )
    slope = 0.5 / stats.t.pdf(stats.t.ppf(0.95, 3), 3)
    np.testing.assert_allclose(in_level, slope * np.array([STDERR, -STDERR, 0.4, 0]), rtol=1e-5)
    ends = 3 + np.array([-5e-4, 5e-4])
    (width,), (p,) = np.diff([STDERR * stats.t.ppf(0.95, ends), 2 * stats.t.sf(0.8 / STDERR, ends)])
    np.testing.assert_allclose(in_df, np.array([width, -width, 0, p]) / 1e-3, rtol=1e-5)


@pytest.mark.slow
def test_a_squared_norm_keeps_its_curvature_at_zero():
    def found(y):
        model = lr.fit(X, y)
        table, wald = lr.infer(model), lr.wald_test(model, np.eye(2), np.array([2.0, 0]))
        return table.r2, table.adjusted_r2, table.covariance[1, 1], table.f, wald.f, wald.p

    def expected(y):
        slope = (X - 3) @ y / 10
        total, explained = ((y - y.mean()) ** 2).sum(), 10 * slope**2
        noise = (total - explained) / 3
        f = (5 * (y.mean() - 2) ** 2 + explained) / 2 / noise
        tests = explained / noise, f, (1 + 2 * f / 3) ** -1.5
        return explained / total, 1 - 4 * noise / total, noise / 10, *tests

    ours, theirs = jax.jit(jax.hessian(found)), jax.jit(jax.jacfwd(jax.jacfwd(expected)))
    flat, line = np.array([1.0, 3, 2, 3, 1]), 2 * X + 1
    np.testing.assert_allclose(ours(flat), theirs(flat), atol=1e-12)
    np.testing.assert_allclose(ours(line)[:3], theirs(line)[:3], atol=1e-12)
