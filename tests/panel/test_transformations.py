"""Under every transformation, values and derivatives are those of the dense formulas."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings

import linreg_fn as lr
from panel.support import COUNTS, N, assert_close, independent, make_panel, panels

PANEL = make_panel(masked=False)
DATA = PANEL.x, PANEL.y, PANEL.z, PANEL.weights
OPTIONS = {"num_groups": PANEL.counts}


def dense_fit(design, a, weights):
    weighted = design.T * weights[None]
    return jnp.linalg.solve(weighted @ design, weighted @ a)


def dense_two_stages(x, y, z, weights, dummies):
    """The slopes, and the sum of squared residuals. With z = x it is least squares."""
    design, instruments = jnp.hstack([x, dummies]), jnp.hstack([z, dummies])
    terms = dense_fit(instruments @ dense_fit(instruments, design, weights), y, weights)
    return jnp.append(terms[:2], weights @ (y - design @ terms) ** 2)


def numbers(model):
    return jnp.append(model.coef, model.rss)


def sums_of_effects(y, groups, **options):
    ways = zip(lr.group_effects(y, groups, **options), groups.T, strict=True)
    return sum(effects[codes] for effects, codes in ways)


# Ours, of (x, y, z, groups), and the dense formula, of (x, y, z, weights, independent dummies).
PAIRS = {
    "demean": (
        lambda x, y, z, groups, **options: lr.demean(y, groups, **options),
        lambda x, y, z, w, d: y - d @ dense_fit(d, y, w),
    ),
    "group_effects": (
        lambda x, y, z, groups, **options: sums_of_effects(y, groups, **options),
        lambda x, y, z, w, d: d @ dense_fit(d, y, w),
    ),
    "fit_effects": (
        lambda x, y, z, groups, **options: numbers(lr.fit_effects(x, y, groups, **options)),
        lambda x, y, z, w, d: dense_two_stages(x, y, x, w, d),
    ),
    "fit_iv": (
        lambda x, y, z, groups, weights, **_: numbers(lr.fit_iv(x, y, z, weights=weights)),
        lambda x, y, z, w, d: dense_two_stages(x, y, z, w, jnp.ones((N, 1))),
    ),
    "fit_iv_with_effects": (
        lambda x, y, z, groups, **options: numbers(lr.fit_iv(x, y, z, groups=groups, **options)),
        dense_two_stages,
    ),
}


# A traced fit holds several solves, and the portable engine compiles each for seconds. There the
# projection meets every transformation, and a whole fit only `grad` and `vmap`.
native_only = pytest.mark.skipif(lr.engine() == "portable", reason="a minute of compiling")


def cases(quick=(), slow=(), slow_and_native=()):
    marks = [(), pytest.mark.slow, (pytest.mark.slow, native_only)]
    kinds = zip([quick, slow, slow_and_native], marks, strict=True)
    each = [pytest.param(name, marks=mark) for names, mark in kinds for name in names]
    return pytest.mark.parametrize("name", each)


def losses(name):
    """A scalar function of the data on `PANEL`'s groups, by our function and by the dense one."""
    ours, dense = PAIRS[name]
    dummies = independent(PANEL.dummies, PANEL.weights)
    return (
        lambda x, y, z, w: jnp.sum(ours(x, y, z, PANEL.groups, weights=w, **OPTIONS) ** 3),
        lambda x, y, z, w: jnp.sum(dense(x, y, z, w, dummies) ** 3),
    )


def complex_step(function, data):
    """The gradient of a rational function in each array of `data`, by NumPy and to rounding."""
    ends = np.cumsum([a.size for a in data])

    def along(step):
        steps = np.split(1e-30j * step, ends[:-1])
        return function(*(a + s.reshape(a.shape) for a, s in zip(data, steps, strict=True))).imag

    return 1e30 * np.array([along(step) for step in np.eye(ends[-1])])


@cache
def gradient_of_slope(ways):
    def slope(x, y, weights, groups):
        return lr.fit_effects(x, y, groups, weights=weights, num_groups=COUNTS[:ways]).coef[1]

    return jax.jit(jax.grad(slope, (0, 1, 2)))


@pytest.mark.slow
@native_only
@settings(max_examples=15)
@given(panels)
def test_the_gradient_is_that_of_the_dummies(panel):
    x, y, _, groups, weights = panel
    live = weights > 0
    dummies = independent(panel.dummies, weights)[live]

    def slope(x, y, weights):
        design = np.hstack([x, dummies])
        return np.linalg.solve(design.T * weights @ design, design.T * weights @ y)[1]

    found = [np.asarray(a) for a in gradient_of_slope(groups.shape[1])(x, y, weights, groups)]
    expected = complex_step(slope, (x[live], y[live], weights[live]))
    assert_close(np.concatenate([a[live].ravel() for a in found]), expected, eps=1e4)
    assert not found[0][~live].any() | found[1][~live].any()
    assert np.isfinite(found[2]).all()


@cases(["group_effects"], ["fit_iv_with_effects"], ["fit_iv"])
def test_gradients_in_all_the_data(name):
    found, expected = (jax.jit(jax.value_and_grad(f, (0, 1, 2, 3)))(*DATA) for f in losses(name))
    for pair in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert_close(*pair, eps=1e5)


def along_two_directions(loss):
    """`loss` on a plane through the data."""
    random = np.random.default_rng(1)
    directions = [0.01 * random.normal(size=(*a.shape, 2)) for a in DATA]
    return lambda t: loss(*(a + d @ t for a, d in zip(DATA, directions, strict=True)))


@cases(["demean"], slow_and_native=["fit_effects", "fit_iv_with_effects"])
def test_hessians(name):
    hessians = (jax.jit(jax.hessian(along_two_directions(f))) for f in losses(name))
    assert_close(*(hessian(np.zeros(2)) for hessian in hessians), eps=1e5)


@cases(slow=["group_effects"], slow_and_native=["fit_effects"])
def test_reverse_over_reverse_through_a_scan(name):
    ours, dense = map(along_two_directions, losses(name))

    def scanned(t):
        return jax.lax.scan(lambda total, _: (total + ours(t), None), 0.0, length=2)[0] / 2

    found = jax.jit(jax.jacrev(jax.grad(scanned)))(np.zeros(2))
    assert_close(found, jax.jit(jax.hessian(dense))(np.zeros(2)), eps=1e5)


@pytest.mark.slow
def test_the_derivative_in_a_weight_of_zero_is_that_of_the_dummies():
    ours, dense = losses("group_effects")
    weights = PANEL.weights * (np.arange(N) != 4)
    assert_close(*(jax.jit(jax.grad(f, 3))(*DATA[:3], weights) for f in (ours, dense)), eps=1e5)


def test_the_derivative_of_demean_is_demean_even_where_all_is_absorbed():
    absorbed = np.sin(PANEL.groups).sum(1)
    value, tangent = jax.jvp(lambda a: lr.demean(a, PANEL.groups), (absorbed,), (PANEL.y,))
    assert not np.any(np.asarray(value))
    assert_close(tangent, lr.demean(PANEL.y, PANEL.groups))


@pytest.mark.slow
@native_only
def test_an_absorbed_feature_and_a_masked_row_leave_the_gradient_alone():
    def slope(x, y, weights):
        return lr.fit_effects(x, y, PANEL.groups, weights=weights).coef[0]

    gradient, weights = jax.jit(jax.grad(slope, (1, 2))), PANEL.weights * (np.arange(N) != 4)
    x = np.column_stack([PANEL.x, np.sin(PANEL.groups).sum(1)])
    x[4] = np.nan
    found, expected = gradient(x, PANEL.y, weights), gradient(x[:, :2], PANEL.y, weights)
    assert_close(np.array(found), np.array(expected), eps=1e3)


@pytest.mark.slow
@native_only
def test_a_combination_that_is_noise_leaves_the_gradient_alone(dtype):
    x, y, _, groups, weights = PANEL.astype(dtype)

    def slope(x, y, weights):
        return lr.fit_effects(x, y, groups, weights=weights).coef[1]

    twin = 2 * x[:, 0] + (1000 * np.sin(groups).sum(1)).astype(dtype)
    gradient = jax.jit(jax.grad(slope, (1, 2)))
    found, expected = (gradient(a, y, weights) for a in (np.column_stack([x, twin]), x))
    assert_close(np.array(found), np.array(expected), eps=1e4)


@pytest.mark.slow
@native_only
def test_traced_data_without_rows_are_empty():
    model = jax.jit(lambda nothing: lr.fit_iv(nothing, nothing, nothing))(np.zeros(0))
    assert model.status == lr.Status.EMPTY


@cases(["group_effects"], slow_and_native=["fit_iv_with_effects"])
def test_a_batch_of_traced_panels_with_a_fault_in_some(name, any_dtype):
    members = [make_panel(seed).astype(any_dtype) for seed in range(4)]
    members[1].y[np.argmax(members[1].weights)] = np.nan
    members[2].groups[np.argmax(members[2].weights), 0] = -1

    def call(panel):
        return PAIRS[name][0](*panel[:4], **panel.options)

    found = np.asarray(jax.jit(jax.vmap(call))(jax.tree.map(lambda *a: np.stack(a), *members)))
    assert found.dtype == any_dtype
    assert np.isnan(found[1:3]).all()
    for at in (0, 3):
        assert_close(found[at], call(members[at]))


@pytest.mark.slow
def test_a_bootstrap_reports_each_status():
    weights = np.stack([PANEL.weights, np.zeros(N), -PANEL.weights, PANEL.groups[:, 0] == 0])
    x = np.column_stack([PANEL.x[:, 0], PANEL.groups[:, 0] * PANEL.x[:, 1]])
    models = jax.vmap(lambda w: lr.fit_effects(x, PANEL.y, PANEL.groups, weights=w))(weights)
    names = [lr.Status(code).name for code in models.status.tolist()]
    assert names == ["OK", "EMPTY", "INVALID_INPUT", "RANK_DEFICIENT"]
    assert models.absorbed.tolist()[:2] == [independent(PANEL.dummies, PANEL.weights).shape[1], 0]


@pytest.mark.slow
def test_an_exported_program_runs_on_the_portable_engine():
    def demean(a, groups):
        return lr.demean(a, groups, **PANEL.options)

    exported = jax.export.export(jax.jit(demean), platforms=["cpu", "cuda", "tpu"])
    data = PANEL.x, PANEL.groups
    assert_close(exported(*data).call(*data), demean(*data))
