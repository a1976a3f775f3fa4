"""Every array function under every transformation, in float64 and in float32 with x64 off.

Compiling is the cost, so functions that share a solve share a program. A program maps one number t,
which moves x, y, the weights and the ridge at once, to one number for each of its functions. The
expected values are those of plain calls, and their finite differences in t. The formulas and `fit`
take each transformation in turn, and the other programs take two that compose them all.
"""

from contextlib import contextmanager
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh

import linreg_fn as lr
from jaxprs import inner_programs

N, P = 12, 2
GROUPS = np.arange(N, dtype=np.int32) % 2
THIRDS = np.arange(N, dtype=np.int32) // 4
POINTS = np.array([0.0, 0.05])
# Not arrays in, arrays out: they iterate, read files or judge concrete values.
NOT_ARRAY_FUNCTIONS = {"check_derivative", "engine", "fit_stream", "load", "save"}


def data(t):
    """x, y, weights and ridge at t. The first row is masked."""
    random = np.random.default_rng(0)

    def moving(*shape):
        start, direction = random.uniform(0.5, 2, (2, *shape)).astype(t.dtype)
        return t * direction + start

    mask = (np.arange(N) > 0).astype(t.dtype)
    return moving(N, P) ** 2, moving(N) ** 2, moving(N) * mask, moving()


def missing(a):
    """`a` with NaN in the masked row."""
    return a + np.where(np.indices(a.shape)[0] == 0, np.nan, 0).astype(a.dtype)


def fitted(model):
    return model.coef, model.intercept, model.rss


def formulas(x, y, weights, ridge):
    X, w = lr.design_matrix(x), y[: P + 1] * ridge
    metrics = lr.mse, lr.rmse, lr.mae, lr.r2
    scores = {f.__name__: f(missing(y), missing(x[:, 0]), weights=weights) for f in metrics}
    return scores | {
        "design_matrix": lr.design_matrix(x, degree=2),
        "predict": lr.predict(w, X),
        "squared_error": lr.squared_error(w, X, y),
        "gradient": lr.gradient(w, X, y),
        "hessian": lr.hessian(X),
        # The order is the key's, and differs with x64, so only the sum of the parts is compared.
        "train_test_split": sum(a.sum() for a in lr.train_test_split(jax.random.key(0), y)),
    }


def equation(x, y, weights, ridge):
    return {
        "normal_equation": lr.normal_equation(missing(x), missing(y), weights=weights),
        "simple_regression": lr.simple_regression(x[:, 0], y),
    }


def model(x, y, weights, ridge):
    result = lr.fit(missing(x), missing(y), weights=weights, ridge=ridge)
    return {"fit": fitted(result), "predict of a model": lr.predict(result, x)}


def path(x, y, weights, ridge):
    result = lr.ridge_path(missing(x), missing(y), jnp.stack([ridge, 3 * ridge]), weights=weights)
    return {"ridge_path": (result.coef, result.intercept, result.loo_mse)}


def inference(x, y, weights, ridge):
    new, x, y = x, missing(x), missing(y)
    result = lr.fit(x, y, weights=weights)
    table, rows = lr.infer(result), lr.influence(result, x, y, weights=weights)
    return {
        "infer": (table.stderr, table.t, table.lower, table.r2, table.aic),
        "robust_covariance": lr.robust_covariance(result, x, y, weights=weights),
        "cluster_covariance": lr.cluster_covariance(
            result, x, y, GROUPS, weights=weights, num_groups=2
        ),
        "hac_covariance": lr.hac_covariance(result, x, y, lags=1, weights=weights),
        "wald_test": lr.wald_test(result, np.eye(P + 1, dtype=x.dtype)[1:]).f,
        "delta_method": lr.delta_method(result, lambda w: w[0] * w[1]).stderr,
        "predict_interval": lr.predict_interval(result, new, weights=1 + weights),
        "influence": [live[1:] for live in vars(rows).values()],
        "vif": lr.vif(result),
    }


def summaries(x, y, weights, ridge):
    x, y = missing(x), missing(y)
    old, new = (lr.summarize(x[part], y[part], weights=weights[part]) for part in np.s_[:6, 6:])
    result = fitted(lr.solve(lr.merge(lr.discount(old, ridge / 4), new), ridge=ridge))
    return dict.fromkeys(["summarize", "discount", "merge", "solve"], result)


def groups(x, y, weights, ridge):
    x, y = missing(x), missing(y)
    result = lr.fit_groups(x, y, GROUPS, num_groups=2, weights=weights, ridge=ridge)
    return {"fit_groups": fitted(result)}


def windows(x, y, weights, ridge):
    rows, options = (missing(x), missing(y)), {"weights": weights, "ridge": ridge}
    return {
        "fit_rolling": fitted(lr.fit_rolling(*rows, window=8, **options)),
        "fit_trailing": fitted(lr.fit_trailing(*rows, halflife=4, **options)[6:]),
    }


def sharded(x, y, weights, ridge):
    x, y, mesh = missing(x), missing(y), Mesh(np.array(jax.devices()[:1]), ("rows",))
    result = lr.fit_sharded(x, y, mesh=mesh, axis_name="rows", weights=weights, ridge=ridge)
    return {"fit_sharded": fitted(result)}


def sparse(x, y, weights, ridge):
    rows, options = (missing(x), missing(y)), {"weights": weights, "ridge": ridge}
    along = lr.lasso_path(*rows, jnp.stack([2 * ridge, ridge]), folds=GROUPS, **options)
    return {
        "fit_lasso": fitted(lr.fit_lasso(*rows, ridge, **options)),
        "lasso_path": (along.coef, along.intercept, along.cv_mse),
        "fit_bounded": fitted(lr.fit_bounded(*rows, lower=ridge / 100, **options)),
    }


def panel(x, y, weights, ridge):
    x, y, z = missing(x), missing(y), missing(x * x)
    ways, options = np.c_[GROUPS, THIRDS], {"weights": weights, "num_groups": (2, 3)}
    return {
        "demean": lr.demean(y, ways, **options)[1:],
        "group_effects": lr.group_effects(y, ways, **options),
        "fit_effects": fitted(lr.fit_effects(x, y, ways, **options)),
        "fit_iv": fitted(lr.fit_iv(x, y, z, weights=weights)),
    }


def priors(x, y, weights, ridge):
    model = lr.fit(missing(x), missing(y), weights=weights, ridge=ridge, penalty=x[:1])
    belief = lr.posterior(model)
    return {
        "posterior": (belief.stderr, belief.log_evidence, belief.effective_df, belief.predict(x)),
        "fit_gls": fitted(lr.fit_gls(x, y, ar=ridge / 4)),
    }


def losses(x, y, weights, ridge):
    rows, options = (missing(x), missing(y)), {"weights": weights, "ridge": ridge}
    counts = lr.fit_glm(*rows, "poisson", offset=x[:, 0] / 4, **options)
    robust = lr.fit_huber(*rows, threshold=1 + ridge / 4, **options)
    return {
        "fit_glm": (fitted(counts), counts.deviance, lr.predict(counts, x, offset=y / 4)),
        "fit_huber": (fitted(robust), robust.deviance, robust.scale),
    }


PROGRAMS = {
    formulas: "design_matrix predict squared_error gradient hessian "
    "mse rmse mae r2 train_test_split",
    equation: "normal_equation simple_regression",
    model: "fit",
    path: "ridge_path",
    inference: "infer robust_covariance cluster_covariance hac_covariance wald_test "
    "delta_method predict_interval influence vif",
    summaries: "summarize discount merge solve",
    groups: "fit_groups",
    windows: "fit_rolling fit_trailing",
    sharded: "fit_sharded",
    sparse: "fit_lasso lasso_path fit_bounded",
    panel: "demean group_effects fit_effects fit_iv",
    priors: "posterior fit_gls",
    losses: "fit_glm fit_huber",
}


def evaluate(program, t):
    """Each function's results, summed with uneven coefficients so that no error cancels."""

    def total(results):
        flat = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(results)])
        assert flat.dtype == t.dtype
        return (flat * np.linspace(1, 2, flat.size, dtype=flat.dtype)).sum()

    return {name: total(results) for name, results in program(*data(t)).items()}


def twice_through_scan(outer, f, ts):
    """Second derivatives of log∘exp∘f, which need those of f's own value as well as its rule."""

    def scanned(t):
        def detour(values):
            scale = jnp.abs(lax.stop_gradient(values[0]))
            return scale * jnp.log(jnp.exp(values[0] / scale))

        return jax.tree.map(detour, lax.map(f, t[None]))

    return outer(jax.jacrev(scanned))(ts[0])


def mixed_through_scan(f, ts):
    """∂²/∂a∂t of a·f(t). The inner derivative passes through the loop without touching f."""

    def scanned(a, t):
        return lax.map(lambda t: jax.tree.map(lambda value: a * value, f(t)), t[None])

    return jax.jacfwd(jax.jacrev(scanned), 1)(jnp.ones_like(ts[0]), ts[0])


# Each takes f and POINTS. Beside it is the order of the derivative that it gives.
TRANSFORMATIONS = {
    "jit": (lambda f, ts: f(ts[0]), 0),
    "vmap": (lambda f, ts: jax.vmap(f)(ts), 0),
    "scan": (lambda f, ts: lax.scan(lambda _, t: (None, f(t)), None, ts)[1], 0),
    "jvp": (lambda f, ts: jax.jvp(f, (ts[0],), (jnp.ones_like(ts[0]),))[1], 1),
    "grad": (lambda f, ts: jax.jacrev(f)(ts[0]), 1),
    "hessian": (lambda f, ts: jax.hessian(f)(ts[0]), 2),
    "vmap_of_grad": (lambda f, ts: jax.vmap(jax.jacrev(f))(ts[:1].repeat(2)), 1),
    "hessian_of_scan": (partial(twice_through_scan, jax.jacfwd), 2),
    "reverse_twice_through_scan": (partial(twice_through_scan, jax.jacrev), 2),
    "mixed_through_scan": (mixed_through_scan, 1),
}
COMPOSED = [("vmap_of_grad", "float32"), ("reverse_twice_through_scan", "float64")]
SINGLE = [(name, "float64") for name in TRANSFORMATIONS if name not in dict(COMPOSED)]
# Effects and priors compile slowly, and their own tests have their second derivatives.
CELLS = dict.fromkeys([formulas, model], COMPOSED + SINGLE)
CELLS |= dict.fromkeys([panel, priors], COMPOSED[:1])
LAPACK = {"cholesky", "eigh", "geqrf", "householder_product", "lu", "qr", "svd", "triangular_solve"}


@contextmanager
def precision(name):
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", name == "float64")
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", before)


@cache
def expected(program):
    """Values at POINTS, and two derivatives at 0 by five-point differences, from plain calls."""
    step = 1e-3
    calls = [evaluate(program, np.float64(t)) for t in [*POINTS, *step * np.array([-2, -1, 1, 2])]]
    first, second = np.array([[0, 0, 1, -8, 8, -1], [-30, 0, -1, 16, 16, -1]]) / 12
    columns = {name: np.array([call[name] for call in calls]) for name in calls[0]}
    return {
        name: (values[:2], [first @ values / step] * 2, [second @ values / step**2])
        for name, values in columns.items()
    }


def equations(jaxpr, names):
    """The operations of these names in a traced program, those in loops and branches included."""
    for equation in jaxpr.eqns:
        if equation.primitive.name in names:
            yield equation
        for inner in inner_programs(equation):
            yield from equations(inner, names)


def products(jaxpr):
    return equations(jaxpr, ("dot_general", "conv_general_dilated", "ragged_dot_general"))


def imprecise_products(jaxpr):
    return [
        f"{equation} at {equation.source_info.traceback}"
        for equation in products(jaxpr)
        if equation.params["precision"] != (lax.Precision.HIGHEST,) * 2
    ]


def batched_factorisations(jaxpr):
    """On a CPU each waits for the thread pool that it runs in, so two at once can deadlock."""
    return [
        f"{equation} at {equation.source_info.traceback}"
        for equation in equations(jaxpr, LAPACK)
        if equation.invars[0].aval.ndim > 2
    ]


def cell(program, name, dtype):
    quick = program in (formulas, model) and name in ("jit", "vmap_of_grad")
    marks = () if quick else pytest.mark.slow
    return pytest.param(program, name, dtype, marks=marks, id=f"{program.__name__}-{name}-{dtype}")


@pytest.mark.parametrize(
    ("program", "transformation", "dtype_name"),
    [
        cell(program, name, dtype)
        for program in PROGRAMS
        for name, dtype in CELLS.get(program, COMPOSED)
    ],
)
def test_matrix(program, transformation, dtype_name):
    transform, order = TRANSFORMATIONS[transformation]
    wanted, points = expected(program), POINTS.astype(dtype_name)
    with precision(dtype_name):
        traced = jax.jit(partial(transform, partial(evaluate, program))).trace(points)
        assert imprecise_products(traced.jaxpr) == []
        assert batched_factorisations(traced.jaxpr) == []
        # The data are tiny, so the compiler's time is all that optimising would change.
        results = traced.lower().compile({"xla_backend_optimization_level": 0})(points)

    assert set(results) >= set(PROGRAMS[program].split())
    # In float64 the finite differences set the tolerance.
    tolerance = [1e-12, 1e-8, 1e-5][order] if dtype_name == "float64" else [1e-4, 1e-3, 1e-2][order]
    for name, result in results.items():
        found = np.atleast_1d(result)
        assert found.dtype == dtype_name
        np.testing.assert_allclose(
            found, wanted[name][order][: len(found)], tolerance, err_msg=name
        )


def test_the_matrix_covers_every_array_function():
    functions = {name for name in lr.__all__ if name.islower()} - NOT_ARRAY_FUNCTIONS
    assert set(" ".join(PROGRAMS.values()).split()) == functions


@pytest.mark.parametrize(
    "program",
    [p if p in (formulas, model) else pytest.param(p, marks=pytest.mark.slow) for p in PROGRAMS],
)
def test_a_second_call_traces_nothing(program):
    events = []

    def record(event, duration, **details):
        events.append((event, details))

    program(*data(np.float64(0.2)))
    jax.monitoring.register_event_duration_secs_listener(record)
    try:
        program(*data(np.float64(0.3)))
        assert events == []
        jax.jit(lambda a: a + 1)(1.0)
        assert any("trace" in event for event, _ in events), "JAX no longer reports its tracing"
    finally:
        jax.monitoring.unregister_event_duration_listener(record)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(20_000, 3), (5_000, 1_100), (10, 50)], ids=str)
def test_products_of_long_broad_and_wide_designs_ask_for_the_highest_precision(shape):
    """The solver picks its kernels by shape, so the small design does not show them all."""

    def loss(x, y, weights):
        result = lr.fit(x, y, weights=weights)
        robust = lr.robust_covariance(result, x, y, weights=weights)
        errors = lr.ridge_path(x, y, [1.0], weights=weights).loo_mse
        return lr.infer(result, covariance=robust).t.sum() + errors.sum()

    arrays = [jax.ShapeDtypeStruct(s, np.float32) for s in (shape, shape[:1], shape[:1])]
    jaxpr = jax.make_jaxpr(jax.grad(loss, (0, 1, 2)))(*arrays)
    assert any(products(jaxpr))
    assert imprecise_products(jaxpr) == []


def test_a_default_product_deep_in_a_derivative_is_found():
    def careless(a):
        return lax.cond(a[0, 0] > 0, lambda: lax.map(lambda row: a @ row, a), lambda: a).sum()

    assert imprecise_products(jax.make_jaxpr(jax.grad(careless))(np.eye(2)))


def test_a_batched_factorisation_inside_a_solve_is_found():
    a = np.stack([np.eye(2)] * 3)
    assert batched_factorisations(jax.make_jaxpr(jax.vmap(jnp.linalg.solve))(a, a))
