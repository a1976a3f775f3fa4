"""Every public float of every result has the derivative of its values, but for two diagnostics.

One number t moves every float argument at once. The expected slopes are differences of plain calls.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import linreg_fn as lr

pytestmark = pytest.mark.slow

N, P = 12, 2
WAYS = np.c_[np.arange(N) % 2, np.arange(N) // 4]
CONSTANT = (".condition", ".error_bound")


def data(t):
    """x, y, weights, and a function that gives further moving numbers from 0.5 to 2."""
    random = np.random.default_rng(0)

    def moving(*shape):
        start, direction = random.uniform(0.5, 2, (2, *shape))
        return t * direction + start

    return moving(N, P) ** 2, moving(N) ** 2, moving(N) * (np.arange(N) > 0) ** 1.0, moving


def tables(model, more, covariance=None):
    q, options = len(model.coef) + int(model._geometry.has_intercept), {"covariance": covariance}
    return (
        lr.infer(model, level=more() / 2.5, **options),
        lr.wald_test(model, more(2, q), more(2), df=3 * more(), **options),
        lr.delta_method(model, lambda w: w[0] * w[-1], level=more() / 2.5, **options),
    )


def inference(x, y, weights, more):
    model = lr.fit(x, y, weights=weights)
    return (
        model,
        tables(model, more),
        lr.vif(model),
        lr.influence(model, x, y, weights=weights),
        lr.predict_interval(model, more(3, P), weights=more(3), level=more() / 2.5),
    )


def covariances(x, y, weights, more):
    counts = lr.Counts(np.arange(N) % 3 + 1, weights)
    model = lr.fit(x, y, weights=counts)
    clustered = lr.cluster_covariance(model, x, y, WAYS[:, 1], weights=counts)
    return tables(model, more, lr.robust_covariance(model, x, y, weights=counts)), clustered


def deficient(x, y, weights, more):
    x = jnp.c_[x, more() * x[:, 0]]
    model = lr.fit(x, y, weights=weights)
    effects = lr.fit_effects(x, y, WAYS, weights=weights)
    return model, lr.infer(model), effects, lr.infer(effects)


def decay(x, y, weights, more):
    times = (1 + more() / 4) * np.arange(N, dtype=float) + more(N) / 8
    last = lr.fit_trailing(x, y, weights=weights, halflife=4 * more(), times=times)[-1]
    return last, tables(last, more), lr.predict_interval(last, more(3, P), weights=more(3))


def summaries(x, y, weights, more):
    old, new = (lr.summarize(x[part], y[part], weights=weights[part]) for part in np.s_[:6, 6:])
    total = lr.merge(lr.discount(old, more() / 2.5), new)
    return lr.infer(lr.solve(total)), lr.solve(total, lasso=more() / 10)


def paths(x, y, weights, more):
    return (
        lr.ridge_path(x, y, more(2), weights=weights),
        lr.lasso_path(x, y, weights=weights, ridge=more(), folds=WAYS[:, 0]),
    )


def bounds(x, y, weights, more):
    x, equal = jnp.c_[x, more(N)], (more(1, P + 1), more(1))
    return lr.fit_bounded(x, y, weights=weights, lower=more(P + 1) / 20, equal=equal, ridge=more())


def instruments(x, y, weights, more):
    z = jnp.c_[x[:, 0], x[:, 1] + more(N), more(N)]
    model = lr.fit_iv(x, y, z, groups=WAYS[:, 0], weights=weights)
    options = {"weights": weights, "instruments": z, "effects": WAYS[:, 0]}
    robust = lr.robust_covariance(model, x, y, kind="HC1", **options)
    return model, lr.infer(model), tables(model, more, robust)


def losses(x, y, weights, more):
    offset = more(N)
    counts = lr.fit_glm(x, y, "poisson", weights=weights, offset=offset)
    shares = lr.fit_glm(x, y / 5, "logistic", weights=weights)
    robust = lr.fit_huber(x, y, weights=weights, threshold=1 + more() / 4)
    return (
        [(model, model.deviance, model.scale) for model in (counts, shares, robust)],
        tables(counts, more, lr.robust_covariance(counts, x, y, weights=weights, offset=offset)),
        tables(shares, more),
        lr.predict_interval(shares, more(3, P), kind="confidence"),
        tables(robust, more, lr.robust_covariance(robust, x, y, weights=weights, kind="HC1")),
    )


def public_floats(program, t):
    with warnings.catch_warnings(action="ignore", category=lr.RankWarning):
        leaves = jax.tree.leaves_with_path(program(*data(t)))
    named = {jax.tree_util.keystr(path): a for path, a in leaves if a.dtype.kind == "f"}
    return {name: a for name, a in named.items() if "._" not in name}


@pytest.mark.parametrize(
    "program",
    [inference, covariances, deficient, decay, summaries, paths, bounds, instruments, losses],
)
def test_each_float_has_the_slope_of_its_values(program):
    step, zero = 1e-4, np.float64(0)
    traced = jax.jit(lambda t: jax.jvp(lambda t: public_floats(program, t), (t,), (zero + 1,))[1])
    found = traced.lower(zero).compile({"xla_backend_optimization_level": 0})(zero)
    calls = [public_floats(program, t) for t in step * np.array([-2, -1, 1, 2])]
    for name, slope in found.items():
        values = np.stack([call[name] for call in calls], axis=-1)
        known = np.isfinite(values).all(axis=-1)
        expected = values[known] @ np.array([1, -8, 8, -1]) / (12 * step)
        if name.endswith(CONSTANT):
            expected = 0
        np.testing.assert_allclose(np.asarray(slope)[known], expected, 1e-6, 1e-9, err_msg=name)


def test_the_gradient_of_effects_is_finite(dtype):
    """A cotangent of the effects sums alike over each way only up to its rounding."""
    weights = np.cos(np.arange(5, dtype=dtype))

    def total(y):
        return jnp.concatenate(lr.group_effects(y, WAYS)) @ weights

    expected = [total(unit) for unit in np.eye(N, dtype=dtype)]
    found = jax.jit(jax.grad(total))(np.arange(N, dtype=dtype) ** 2)
    np.testing.assert_allclose(found, expected, atol=100 * np.finfo(dtype).eps)
