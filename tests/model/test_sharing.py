"""What a batch shares is summed once and never copied, and each member still gets its own fit."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters.partial_eval import dce_jaxpr
from numpy.testing import assert_allclose, assert_array_equal

from jaxprs import inner_programs
from linreg_fn import Status, engine, fit, predict, solve, summarize
from linreg_fn._solver.fit import fields_of, geometry, updated

slow = partial(pytest.param, marks=pytest.mark.slow)
assert_close = partial(jax.tree.map, partial(assert_allclose, rtol=1e-9, atol=1e-11, strict=True))


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def looped(function, *batches):
    one = jax.jit(function)
    count = len(jax.tree.leaves(batches)[0])
    each = [one(*jax.tree.map(lambda a, i=i: a[i], batches)) for i in range(count)]
    return jax.tree.map(lambda *parts: np.stack(parts), *each)


def arrays_of(model):
    """Its fields but the bound, which is an estimate, and the whitener up to a rotation."""
    named = {name: a for name, a in fields_of(model).items() if isinstance(a, jax.Array)}
    return named | {"error_bound": model.error_bound < 1e-12, "whitener": inverse_of(model)}


def inverse_of(model):
    return geometry(model).whitener.T @ geometry(model).whitener


def targets(n, *outputs):
    """Four members. One has NaN in its first row, and one inf in its second."""
    (ys,) = normal((4, n, *outputs))
    ys[1].flat[0], ys[2, 1] = np.nan, np.inf
    return ys


def without_first(n):
    return np.arange(float(n))


PROBLEMS = [
    pytest.param((9, 3), (), {}, id="plain"),
    pytest.param(
        (9, 3),
        (2,),
        {"weights": without_first(9), "ridge": 0.5, "columns": np.array([True, False, True])},
        id="every option",
    ),
    slow((4, 6), (), {}, id="wide"),
    slow((4, 6), (2,), {"ridge": 0.5}, id="wide ridge"),
    slow((4, 6), (), {"ridge": 0.5, "weights": without_first(4)}, id="wide weighted ridge"),
    slow((9, 3), (), {"ridge": np.array([0.0, 1, 2]), "intercept": False}, id="ridges"),
]


@pytest.mark.parametrize(("shape", "outputs", "options"), PROBLEMS)
def test_each_target_gets_the_fit_that_it_gets_alone(shape, outputs, options):
    (x,), ys = normal(shape), targets(shape[0], *outputs)

    def fitted(y):
        return arrays_of(fit(x, y, **options))

    found = jax.jit(jax.vmap(fitted))(ys)
    invalid = [False, "weights" not in options, True, False]
    assert_array_equal(found["status"] == Status.INVALID_INPUT.value, invalid)
    assert_close(found, looped(fitted, ys))


@pytest.mark.parametrize(
    ("shape", "outputs", "options"),
    [PROBLEMS[0], *(slow(*p.values, id=p.id) for p in PROBLEMS[1:])],
)
def test_each_target_has_its_own_derivatives_in_either_order(shape, outputs, options):
    (x,), ys = normal(shape), targets(shape[0], *outputs)
    shared = {"x": x} | {name: options[name] for name in ("weights", "ridge") if name in options}

    def loss(shared, y):
        model = fit(y=y, **options | shared)
        return jnp.sum(model.coef**2) + model.rss.sum() + inverse_of(model).sum()

    def total(shared, ys):
        return jax.vmap(partial(loss, shared))(ys).sum()

    slopes = partial(jax.grad(loss, (0, 1)), shared)
    valid = np.array([0, 1, 3, 3] if "weights" in options else [0, 3, 3, 0])
    of_shared, of_y = looped(slopes, ys[valid])
    inside, outside = jax.jit(jax.vmap(slopes)), jax.jit(jax.grad(total, (0, 1)))
    assert_close(inside(ys[valid]), (of_shared, of_y))
    assert_close(outside(shared, ys[valid]), ({k: a.sum(0) for k, a in of_shared.items()}, of_y))
    for _, beside_invalid in inside(ys), outside(shared, ys):
        assert_close(beside_invalid[valid], of_y)
        assert np.isnan(beside_invalid[2, 1:]).all()


@pytest.mark.slow
def test_second_derivatives_pass_through_a_batch_of_targets():
    x, ys = normal((9, 2), (3, 9))

    def loss(x, y):
        model = fit(x, y)
        return jnp.sum(model.coef**2) + inverse_of(model).sum()

    found = jax.jit(jax.hessian(lambda x: jax.vmap(partial(loss, x))(ys).sum()))(x)
    assert_close(np.asarray(found), looped(partial(jax.hessian(loss), x), ys).sum(0))


def test_batches_nest_on_any_axes():
    xs, ys = normal((2, 9, 3), (3, 9, 4))
    ys[1, 0, 2] = np.nan

    def both(x):
        inner = jax.vmap(lambda y: fit(x, y).coef, 1, 1)
        return jax.vmap(inner)(ys)

    inverses = np.linalg.pinv(xs - xs.mean(1, keepdims=True))
    assert_close(jax.jit(jax.vmap(both))(xs), inverses[:, None] @ ys)


def test_a_target_whose_slope_overflows_has_a_bound_of_its_own():
    x, ys = normal((9,), (2, 9))
    models = jax.vmap(partial(fit, x * 1e-200))(ys * [[1], [1e200]])
    assert models.error_bound[0] < 1e-14
    assert models.error_bound[1] == np.inf


@pytest.mark.skipif(engine() == "portable", reason="XLA flushes subnormal numbers")
def test_a_target_keeps_a_subnormal_slope():
    x, slopes = np.arange(4.0) * 2.0**100, np.array([1, 2.0**-1050])
    assert_array_equal(jax.vmap(partial(fit, x))(np.outer(slopes, x)).coef, slopes[:, None])


def test_each_target_gets_the_summary_that_it_gets_alone():
    (x,), ys = normal((9, 3)), targets(9, 2)

    def solved(y):
        return arrays_of(solve(summarize(x, y, weights=without_first(9))))

    assert_close(jax.jit(jax.vmap(solved))(ys), looped(solved, ys))


@pytest.mark.parametrize("case", ["plain", "masked NaN", slow("extreme units"), slow("dependent")])
def test_each_penalty_and_mask_gets_the_fit_that_it_gets_alone(case):
    x, y = normal((9, 3), (9, 2))
    x[:, 1] *= {"masked NaN": np.nan, "extreme units": 1e150}.get(case, 1)
    x[:, 2] = x[:, 0] if case == "dependent" else x[:, 2]
    masks, ridges = np.repeat(MASKS, 2, axis=0), np.array([0, 1, 0, 2, -1, 3, 0, 4.0])

    def fitted(columns, ridge):
        return arrays_of(fit(x, y, weights=without_first(9), ridge=ridge, columns=columns))

    assert_close(jax.jit(jax.vmap(fitted))(masks, ridges), looped(fitted, masks, ridges))


MASKS = np.array([[1, 1, 1], [1, 0, 1], [1, 0, 0], [0, 0, 0]], bool)


@pytest.fixture(scope="module")
def models():
    """One for each mask, with a coefficient of each sign and one of zero."""
    one = fit(*normal((9, 3), (9,)))
    batch = jax.tree.map(lambda a: np.stack([a] * len(MASKS)), one)
    coef = np.array([[2.0, 1, -3], [2, 0, 3], [0, 0, 0], [0, 0, 0]])
    return updated(batch, coef=coef, columns=MASKS)


def features(bad):
    (x,) = normal((6, 3))
    if bad:
        x[0, 1], x[1, 2], x[2, ::2], x[3, 0], x[4, 2] = np.nan, np.inf, np.inf, -np.inf, np.nan
    return x


@pytest.mark.parametrize("bad", [False, True])
def test_each_model_predicts_from_its_own_columns(models, bad):
    x = features(bad)
    with np.errstate(invalid="ignore"):
        terms = np.where(MASKS[:, None], x, 0) * models.coef[:, None]
        expected = terms.sum(-1) + models.intercept[:, None]
    each = jax.vmap(predict, (0, None))
    assert_close(jax.jit(each)(models, x), expected)
    grid = jax.tree.map(lambda a: a.reshape(2, 2, *a.shape[1:]), models)
    assert_close(jax.vmap(each, (0, None))(grid, x), expected.reshape(2, 2, -1))
    assert_close(jax.vmap(each, (None, 0))(models, x), expected.T)
    assert_close(jax.vmap(jax.vmap(predict, (None, 0)), (0, None))(models, x), expected)
    assert_close(jax.vmap(predict)(models, np.stack([x] * len(MASKS))), expected)


def test_a_masked_column_stays_out_of_each_models_derivatives_and_transposes(models):
    x, (c,) = features(bad=True), normal((len(MASKS), 6))

    def each(coef, x):
        return jax.vmap(predict, (0, None))(replace(models, coef=coef), x)

    of_coef, of_x = MASKS * (c @ np.where(np.isfinite(x), x, 0)), c.T @ models.coef
    assert_close(jax.vjp(each, models.coef, x)[1](c), (of_coef, of_x))
    assert_close(jax.linear_transpose(lambda w: each(w, x), models.coef)(c), (of_coef,))
    assert_close(jax.linear_transpose(partial(each, models.coef), x)(c), (of_x,))
    dx = np.where(MASKS[1], 1, np.full_like(x, np.nan))
    _, moved = jax.jvp(partial(each, models.coef), (x,), (dx,))
    assert_array_equal(moved[:, 0], [np.nan, 5, 0, 0])


N, P, SIZE = 10_000, 50, 200


def shapes_in(function, *arguments):
    """Those of all the arrays that the result needs, the engine's included."""

    def of(jaxpr):
        for equation in jaxpr.eqns:
            yield from (v.aval.shape for v in equation.outvars)
            for inner in inner_programs(equation):
                yield from of(inner)

    traced = jax.make_jaxpr(function)(*arguments)
    return set(of(dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals))[0]))


def floats(*shapes):
    return [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]


def penalised_loss(x, y):
    return jnp.sum((predict(fit(x, y, ridge=1.0), x) - y) ** 2)


def over_targets(function):
    return jax.vmap(function, (None, 0))


def has_copies(shapes):
    return any(np.prod(shape) >= SIZE * N * P for shape in shapes)


@pytest.mark.parametrize(
    "function",
    [
        over_targets(lambda x, y: fit(x, y, weights=x[:, 0] > 0).coef),
        lambda x, ys: over_targets(over_targets(fit))(x, ys.reshape(2, -1, N)).coef,
        over_targets(jax.grad(penalised_loss, 1)),
        jax.grad(lambda x, ys: over_targets(penalised_loss)(x, ys).sum(), (0, 1)),
    ],
    ids=["masked rows", "nested", "vmap of grad", "grad of vmap"],
)
def test_targets_share_one_x_and_one_factor(function):
    shapes = shapes_in(function, *floats((N, P), (SIZE, N)))
    assert (N, SIZE) in shapes
    assert not has_copies(shapes)


def test_small_problems_share_one_x_however_many_they_are():
    assert (1000, SIZE) in shapes_in(over_targets(fit), *floats((1000, P), (SIZE, 1000)))


def test_targets_share_one_sum_over_the_rows():
    assert (3, P + 2, 1 + P + SIZE) in shapes_in(
        over_targets(summarize), *floats((N, P), (SIZE, N))
    )


@pytest.mark.parametrize("option", ["ridge", "columns"])
def test_penalties_and_masks_share_one_x(option):
    def fitted(x, y, values):
        return fit(x, y, **{option: values if option == "ridge" else values > 0}).coef

    arguments = floats((N, P), (N,), (SIZE, P))
    assert not has_copies(shapes_in(jax.vmap(fitted, (None, None, 0)), *arguments))


def test_models_share_one_x():
    x, ys = floats((N, P), (SIZE, N))
    models = jax.eval_shape(over_targets(fit), x, ys)

    def total(coef, models, x):
        return jnp.sum(jax.vmap(predict, (0, None))(replace(models, coef=coef), x) ** 2)

    assert not has_copies(shapes_in(jax.value_and_grad(total), models.coef, models, x))
