"""Derivatives of groups and windows are those of their members, and take a few passes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxprs import inner_programs
from linreg_fn import fit_groups, fit_rolling, fit_trailing
from linreg_fn._scale.scans import LANE, Scan, at, cuts
from scale.checks import assert_trees_close, rows

N, WINDOW, HALFLIFE = 100, 23, 9.0
AGES = np.subtract.outer(np.arange(N), np.arange(N))
CODES = np.arange(N) % 5 // 2
# For each kind: its fits, and the factors of the rows' weights in each of them.
KINDS = {
    "groups": (
        lambda *data, halflife, **rest: fit_groups(*data, CODES, num_groups=4, **rest)[:3],
        lambda halflife: 1.0 * np.equal.outer(np.arange(3), CODES),
    ),
    "expanding": (
        lambda *data, **rest: fit_trailing(*data, **rest)[15:],
        lambda halflife: (1.0 * (AGES >= 0) * 2 ** (-1.0 * AGES / halflife))[15:],
    ),
    "sliding": (
        lambda *data, **rest: fit_trailing(*data, window=WINDOW, **rest)[15:],
        lambda halflife: (1.0 * ((AGES >= 0) & (AGES < WINDOW)) * 2 ** (-1.0 * AGES / halflife))[
            15:
        ],
    ),
}
slow = pytest.mark.slow


def by_members(kind, x, y, weights, ridge, halflife):
    models = KINDS[kind][0](x, y, weights=weights, ridge=ridge, halflife=halflife)
    return models.coef, models.intercept, models.rss


def by_formula(kind, x, y, weights, ridge, halflife):
    def one(factors):
        w = weights * factors
        x_mean, y_mean = (w @ a / w.sum() for a in (x, y))
        a, b = x - x_mean[None], y - y_mean[None]
        coef = jnp.linalg.solve(a.T * w[None] @ a + jnp.eye(x.shape[1]) * ridge, a.T * w[None] @ b)
        return coef, y_mean - x_mean @ coef, w @ (b - a @ coef) ** 2

    return jax.vmap(one)(KINDS[kind][1](halflife))


def problem(dtype=np.float64):
    """Two outputs, and dead rows at the start and in a run."""
    x, y, w = rows(N, dtype)
    w[[0, 1, 22, 23, 24, 45, 46]] = 0
    return x, np.column_stack([y, np.cos(7 * y)]), w, dtype(0.5), dtype(HALFLIFE)


def total(route, kind):
    return lambda *data: sum(jnp.sum(jnp.sin(a)) for a in route(kind, *data))


@slow
@pytest.mark.parametrize("kind", ["expanding", "sliding", "groups"])
def test_a_gradient_in_everything_is_that_of_the_formula(kind):
    found, expected = (
        jax.jit(jax.grad(total(route, kind), range(5)))(*problem())
        for route in (by_members, by_formula)
    )
    assert_trees_close(found, expected, 1e-9)


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_so_is_a_second_derivative(kind):
    data = problem()
    direction = jax.tree.map(lambda a: np.cos(3 * a), data)

    def curvature(route):
        gradient = jax.grad(total(route, kind), range(5))
        return jax.jit(lambda *data: jax.jvp(gradient, data, direction)[1])(*data)

    assert_trees_close(curvature(by_members), curvature(by_formula), 1e-8)


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_gradient_keeps_its_digits_far_from_zero_and_under_drift(x64_off, kind):
    x, y, w, _, halflife = problem(np.float32)
    x = x + np.float32([1e4, 0]) + np.float32([0, 1]) * np.arange(N, dtype=np.float32)[:, None]

    def gradient(route, *data):
        def slopes(x, y, w, halflife):
            return route(kind, x, y, w, 0.0, halflife)[0].sum()

        return jax.device_get(jax.jit(jax.grad(slopes, range(4)))(*data))

    found = gradient(by_members, x, y - np.float32(1e4), w, halflife)
    with jax.enable_x64(True):
        expected = gradient(by_formula, *map(np.float64, (x, y - np.float32(1e4), w, halflife)))
    assert_trees_close(found, expected, 100 * np.finfo(np.float32).eps)


@slow
def test_a_spike_or_a_fault_moves_no_tangent_outside_its_windows(x64_off):
    x, y, w = rows(N, np.float32)
    w[[30, 50]] = 0

    @jax.jit
    def tangents(x, y, w):
        def coef(x, w):
            return fit_rolling(x, y, window=WINDOW, weights=w).coef

        return jax.jvp(coef, (x, w), (jnp.cos(x), jnp.sin(w)))[1]

    expected = tangents(x, y, w)
    for value in 1e30, np.nan, np.inf:
        spoilt = x.copy()
        spoilt[[10, 60], 0] = value
        np.testing.assert_array_equal(tangents(spoilt, y, w)[11:38], expected[11:38])
        spoilt = x.copy()
        spoilt[[30, 50]] = value
        np.testing.assert_allclose(tangents(spoilt, y, w)[:8], expected[:8])
    spoilt[[30, 50]] = np.nan
    assert_trees_close(tangents(spoilt, y, w), expected, 1e-5)


@slow
@pytest.mark.parametrize("window", [None, 290])
@pytest.mark.parametrize("ridge", [0.0, 0.5])
def test_a_feature_that_fades_and_returns_keeps_its_derivatives(x64_off, ridge, window):
    """It is zero for 280 half-lives, which takes its norm out of the range of floats."""
    n = 300
    x, y, _ = rows(n, np.float32)
    x[10:290, 1], ages = 0, np.subtract.outer(np.arange(n), np.arange(n))
    read = np.r_[20 if ridge else 292 : n]
    factors = ((ages >= 0) & (ages < (window or n))) * 0.5 ** np.abs(ages)

    def by_windows(x):
        return fit_trailing(x, y, halflife=1, ridge=ridge, window=window).coef[read]

    def by_weights(x):
        padded = jnp.vstack([jnp.hstack([jnp.ones((n, 1)), x]), ridge**0.5 * jnp.eye(3)[1:]])
        weights = np.pad(factors[read], ((0, 0), (0, 2)), constant_values=1)
        weighted = padded.T[None] * weights[:, None]
        right = weighted @ np.pad(np.float64(y), (0, 2))[None, :, None]
        return jnp.linalg.solve(weighted @ padded[None], right)[:, 1:, 0]

    def both_modes(coef, x):
        values, linear = jax.linearize(coef, x)
        return linear(jnp.cos(x)), jax.linear_transpose(linear, x)(jnp.ones_like(values))

    found = jax.device_get(jax.jit(both_modes, static_argnums=0)(by_windows, x))
    with jax.enable_x64(True):
        expected = jax.device_get(both_modes(by_weights, np.float64(x)))
    assert_trees_close(found, expected, 1e-4)


@pytest.mark.parametrize("n", [1, LANE, LANE + 1, 20 * LANE])
def test_a_scan_adds_up_each_segment(n):
    rng = np.random.default_rng(n)
    values, opens = rng.integers(0, 100, n), rng.random(n) < 0.01

    @jax.jit
    def running(values, opens):
        scan = Scan(opens)
        return scan(at(values, scan.target))[:n]

    expected = [np.cumsum(part) for part in np.split(values, np.flatnonzero(opens))]
    np.testing.assert_array_equal(running(values, opens), np.concatenate(expected))


def test_each_window_reaches_one_cut_and_passes_no_second():
    rng, n, find = np.random.default_rng(0), 40, jax.jit(cuts, static_argnums=2)
    for longest in (1, 2, 5, 12, n) * 4:
        end = np.arange(1, n + 1, dtype=np.int32)
        start = np.maximum.accumulate(np.maximum(end - rng.integers(1, longest + 1, n), 0))
        places = np.unique([*np.asarray(find(start.astype(np.int32), end, n)), n])
        first = np.searchsorted(places, start, side="right")
        assert (places[first] <= end).all()
        assert (end <= np.append(places, n)[first + 1]).all()


def equations(program):
    for equation in program.eqns:
        yield equation
        if equation.primitive.name != "linreg_fn_kernel":
            for inner in inner_programs(equation):
                yield from equations(inner)


@slow
@pytest.mark.parametrize("window", [None, 1000])
def test_a_gradient_solves_once_and_holds_a_few_sums_for_each_row(window):
    n, p = 2**16, 5

    def loss(x, y, halflife):
        return fit_trailing(x, y, halflife=halflife, window=window).coef.sum()

    data = jax.ShapeDtypeStruct((n, p), float), jax.ShapeDtypeStruct((n,), float), HALFLIFE
    found = list(equations(jax.make_jaxpr(jax.grad(loss, (0, 2)))(*data).jaxpr))
    assert sum(equation.primitive.name == "linreg_fn_kernel" for equation in found) == 1
    assert max(a.aval.size for each in found for a in each.outvars) <= 6 * n * (p + 2) ** 2
    assert max(each.params["length"] for each in found if each.primitive.name == "scan") < 100
