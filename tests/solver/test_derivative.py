"""The implicit derivative rule, against autodiff of the plain dense formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from jax.interpreters.partial_eval import dce_jaxpr
from scipy.linalg import hadamard

from jaxprs import inner_programs
from linreg_fn import engine, fit, normal_equation, solve, summarize
from linreg_fn._solver.fit import geometry

TOLERANCE = 1e-8


def dense(x, y, weights, ridge):
    a = jnp.column_stack([jnp.ones(len(x)), x])
    penalty = jnp.diag(jnp.pad(jnp.broadcast_to(ridge, x.shape[1]), (1, 0)))
    w = jnp.linalg.solve(a.T @ (weights[:, None] * a) + penalty, a.T @ (weights * y))
    return jnp.append(w, weights @ (y - a @ w) ** 2)


def ours(x, y, weights, ridge):
    model = fit(x, y, weights=weights, ridge=ridge)
    return jnp.concatenate([model.intercept[None], model.coef, model.rss[None]])


def derivatives(f, inputs):
    """The compiled gradient and Hessian of a loss of f, in all of its inputs at once."""
    unravel = ravel_pytree(inputs)[1]
    gradient = jax.grad(lambda flat: jnp.sum(jnp.sin(f(*unravel(flat)))))
    compiled = jax.jit(jax.jacfwd(lambda flat: (gradient(flat),) * 2, has_aux=True))
    return lambda *inputs: compiled(ravel_pytree(inputs)[0])


def assert_close(found, expected, tolerance=TOLERANCE):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max())


def problem(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, p)), rng.normal(size=n), rng.uniform(0.5, 2, n), rng.uniform(size=p)


@pytest.fixture(scope="module")
def tall():
    return derivatives(ours, problem(8, 3)), derivatives(dense, problem(8, 3))


@pytest.mark.parametrize("case", ["plain", "no ridge", "zero weights", "equal singular values"])
def test_gradient_and_hessian_are_those_of_the_dense_formula(tall, case):
    x, y, weights, ridge = problem(8, 3)
    if case != "plain":
        ridge[:] = 0
    if case == "zero weights":
        weights[[1, 5]] = 0
    if case == "equal singular values":
        x, weights = hadamard(8, float)[:, 1:4], np.ones(8)
    assert_close(tall[0](x, y, weights, ridge), tall[1](x, y, weights, ridge))


def test_a_dead_row_that_is_not_finite_has_no_derivative_and_spoils_none(tall):
    x, y, weights, ridge = problem(8, 3)
    weights[2] = 0
    expected = np.array(tall[1](x, y, weights, ridge)[1])
    expected[x.size + len(y) + 2] = 0
    x[2, 0], y[2] = np.nan, np.inf
    hessian, gradient = tall[0](x, y, weights, ridge)
    assert_close(gradient, expected)
    assert np.isfinite(hessian).all()


def test_a_live_row_that_is_not_finite_makes_every_derivative_nan(tall):
    x, y, weights, ridge = problem(8, 3)
    x[2, 0] = np.inf
    assert np.isnan(tall[0](x, y, weights, ridge)[1]).all()


def test_zero_columns_leave_the_other_derivatives_as_they_were(tall):
    x, y, weights, _ = problem(8, 3)
    x[:, 1:] = 0
    found = tall[0](x, y, weights, np.zeros(3))[1]
    narrow = x[:, :1], y, weights, np.zeros(1)
    expected = jax.jit(jax.grad(lambda *a: jnp.sum(jnp.sin(dense(*a))), (0, 1, 2)))(*narrow)
    assert np.isfinite(found).all()
    assert_close((found[:24:3], found[24:32], found[32:40]), (expected[0][:, 0], *expected[1:]))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(9, 4), (4, 7)])
def test_derivatives_along_designs_of_constant_deficient_rank(shape):
    """For X = BC with both of full rank, the least-norm solution is C⁺B⁺y."""
    rng = np.random.default_rng(0)
    (n, p), rank = shape, 3

    def factored(b, c, y, weights):
        z = jnp.linalg.solve(b.T @ (weights[:, None] * b), b.T @ (weights * y))
        return c.T @ jnp.linalg.solve(c @ c.T, z)

    inputs = problem(n, rank)[0], rng.normal(size=(rank, p)), *problem(n, rank)[1:3]
    found = derivatives(lambda b, c, y, w: normal_equation(b @ c, y, weights=w), inputs)
    expected = derivatives(factored, inputs)
    assert_close(found(*inputs), expected(*inputs))
    duplicated = inputs[0], np.eye(rank)[:, np.minimum(np.arange(p), rank - 1)], *inputs[2:]
    assert_close(found(*duplicated), expected(*duplicated))


@pytest.mark.slow
@pytest.mark.parametrize("ridge", [np.array(0.3), np.array([0, 0, 1, 2, 3, 4, 5, 6.0])])
def test_a_wide_ridge_has_the_derivatives_of_the_dense_formula(ridge):
    x, y, weights, _ = problem(6, 8)
    weights[1] = 0
    inputs = x, y, weights, ridge
    assert_close(derivatives(ours, inputs)(*inputs), derivatives(dense, inputs)(*inputs))


def dual(x, y, weights, ridge):
    """The coefficients of a wide ridged fit, by the form that is well conditioned."""
    x, y = x - jnp.average(x, 0, weights)[None], y - jnp.average(y, 0, weights)
    # The last term fills the direction that centring emptied, and changes nothing.
    return x.T @ jnp.linalg.solve(x @ x.T + jnp.diag(ridge / weights) + 1, y)


def head(x, y, weights, ridge):
    return fit(x, y, weights=weights, ridge=ridge).coef


@pytest.mark.parametrize(
    "derivative",
    [
        lambda loss: jax.grad(loss, (0, 1, 2, 3)),
        pytest.param(lambda loss: jax.jacfwd(loss, 3), marks=pytest.mark.slow),
        pytest.param(lambda loss: jax.jacfwd(jax.grad(loss, 3), (2, 3)), marks=pytest.mark.slow),
    ],
    ids=["gradient", "forward", "second"],
)
def test_a_float32_ridge_head_has_the_float64_derivatives_at_a_small_penalty(derivative):
    x, y, weights, probe = (a.astype(np.float32) for a in problem(25, 256))
    found, expected = (
        jax.jit(
            derivative(lambda *inputs, f=f: jnp.sum(f(*inputs) * probe.astype(inputs[0].dtype)))
        )
        for f in (head, dual)
    )
    for ridge in np.float32([1e-2, 1e-5]):
        inputs = x, y, weights, ridge
        assert_close(found(*inputs), expected(*(a.astype(float) for a in inputs)), 1e-4)


def test_a_float32_gradient_keeps_its_digits_far_from_zero():
    x, y, weights, _ = (a.astype(np.float32) for a in problem(8, 3))
    # Any further, and the Rank contract lets the engine take the columns for constants.
    offset = np.float32(1e4 if engine() == "portable" else 1e5)
    x, y = x + offset, y + offset
    found = jax.jit(jax.grad(lambda *a: head(*a, 0.0)[0], (0, 1, 2)))(x, y, weights)
    centred = (a.astype(float) for a in (x - offset, y - offset, weights))
    assert_close(found, jax.jit(jax.grad(lambda *a: dense(*a, 0.0)[1], (0, 1, 2)))(*centred), 1e-5)


@pytest.mark.slow
def test_what_inference_reads_has_the_derivatives_of_its_definition():
    def kept(x, y, weights, ridge):
        found = geometry(fit(x, y, weights=weights, ridge=ridge))
        means, sums = (found.x_mean, found.y_mean), (found.weight_sum, found.log_weight_sum)
        norms = found.x_norm, found.y_norm, found.explained_norm, found.residual_norm
        return ravel_pytree((means, norms, sums, found.whitener.T @ found.whitener))[0]

    def defined(x, y, weights, ridge):
        means, root = (jnp.average(x, 0, weights), jnp.average(y, 0, weights)), jnp.sqrt(weights)
        fitted = dense(x, y, weights, ridge)[1:-1]
        x, y = root[:, None] * (x - means[0][None]), root * (y - means[1])
        norms = [jnp.linalg.norm(a, axis=0) for a in (x, y, x @ fitted, y - x @ fitted)]
        sums = weights.sum(), jnp.log(weights).sum()
        return ravel_pytree((means, norms, sums, jnp.linalg.inv(x.T @ x + jnp.diag(ridge))))[0]

    inputs = problem(8, 3)
    assert_close(derivatives(kept, inputs)(*inputs), derivatives(defined, inputs)(*inputs))


def largest_array_and_product(function, *shapes):
    """Their entries and multiplications, outside the engine and the branch of a deficient fit."""

    def equations(jaxpr):
        for equation in jaxpr.eqns:
            if equation.primitive.name not in ("linreg_fn_kernel", "cond"):
                yield equation
                for inner in inner_programs(equation):
                    yield from equations(inner)

    traced = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(s, np.float32) for s in shapes))
    used = list(equations(dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals))[0]))
    products = [
        e.outvars[0].aval.size * e.invars[0].aval.shape[e.params["dimension_numbers"][0][0][0]]
        for e in used
        if e.primitive.name == "dot_general"
    ]
    return max(v.aval.size for e in used for v in e.outvars), max(products)


@pytest.mark.parametrize("shape", [(300, 40), (40, 300)], ids=["tall", "wide"])
@pytest.mark.parametrize("mode", [jax.grad, lambda f: lambda a: jax.jvp(f, (a,), (a,))[1]])
def test_a_derivative_of_the_coefficients_takes_only_products_with_vectors(shape, mode):
    def derivative(x, y):
        return mode(lambda x: fit(x, y, ridge=1.0).coef.sum())(x)

    assert largest_array_and_product(derivative, shape, shape[:1]) == (12_000, 12_000)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(8, 3), (4, 6)], ids=["tall", "wide"])
def test_each_input_alone_has_the_gradient_of_the_dense_formula(shape):
    inputs = *problem(*shape)[:3], np.array(0.3)

    def gradients(f):
        def loss(*inputs):
            return jnp.sum(jnp.sin(f(*inputs)))

        return [jax.jit(jax.grad(loss, i))(*inputs) for i in range(len(inputs))]

    assert_close(gradients(ours), gradients(dense))


@pytest.mark.slow
def test_reverse_over_reverse_agrees_and_so_does_a_third_derivative():
    x, y, weights, ridge = problem(8, 3)

    def third(f):
        def along(t):
            return jnp.sum(f(x + t * x[::-1] ** 2, y + t, weights + t * y**2, ridge + t))

        return jax.jit(jax.jacfwd(jax.grad(jax.grad(along))))(0.1)

    assert_close(third(ours), third(dense))


@pytest.mark.slow
def test_values_and_gradients_survive_extreme_units_in_float32(x64_off):
    x, y = (a.astype(np.float32) for a in problem(8, 3)[:2])

    @jax.jit
    @jax.value_and_grad
    def loss(x, units, y_unit):
        return jnp.sum(jnp.sin(fit(x * units[None], y * y_unit).coef * units / y_unit))

    expected = loss(x, np.ones(3, np.float32), np.float32(1))
    for units, y_unit in ([1e-25, 1, 1e25], 1), ([1e25] * 3, 1e25), ([1e-25] * 3, 1e-25):
        assert_close(loss(x, np.float32(units), np.float32(y_unit)), expected, 1e-4)


def test_the_derivative_of_a_summary_grows_with_its_outputs_and_not_with_their_square():
    def gradient(x, y):
        return jax.grad(lambda y: solve(summarize(x, y), ridge=1.0).rss.sum())(y)

    entries, products = largest_array_and_product(gradient, (20, 4), (20, 1000))
    assert entries < 30 * 1000
    assert products < 200 * 1000
