"""Sections on single fits and batches of them. A section's docstring is its heading."""

from contextlib import nullcontext
from functools import partial
from operator import itemgetter
from statistics import geometric_mean, median

import jax
import numpy as np
import picture
import statsmodels.api as sm
from contenders import (
    ROOT,
    foreign,
    in_fresh_process,
    jax_lstsq,
    lineax_qr,
    naive_formula,
    numpy_cholesky,
    ours,
    scikit_learn,
    terms,
)
from measuring import Contender, Result, ratio
from problems import (
    condition,
    digits,
    generate,
    reference,
    solution,
    triangular_factor,
    with_ones,
)

import linreg_fn as lr

TALL = [(2**20, 10), (2**20, 50), (2**17, 200), (2**14, 1000)]
CHOLESKY, SKLEARN, LINEAX = "NumPy XᵀX + Cholesky", "scikit-learn", "lineax QR"
FROM_JAX, FROM_NUMPY = "fit, JAX input", "fit, NumPy input"


def tall(report):
    """fit against the unguarded textbook formula, and this machine's limit"""
    side = report.size(2048, 64)
    square = np.random.default_rng(0).random((side, side))
    on_device = jax.device_put(square)
    products = {"NumPy": partial(np.matmul, square, square), "JAX": lambda: on_device @ on_device}
    rates = report.race(f"A product of two {side}×{side} matrices", _unscored(products), None)
    rate = 2 * side**3 / min(result.seconds for result in rates.values())

    ratios = []
    for n, p in (report.shape(*shape) for shape in TALL):
        x, y = generate(n, p)
        contenders = {
            FROM_JAX: ours(*jax.device_put((x, y))),
            FROM_NUMPY: ours(x, y),
            CHOLESKY: numpy_cholesky(with_ones(x), y),
            **_unscored({"one read of the data": partial(np.vdot, x, x)}),
        }
        results = report.race(f"{n}×{p}", contenders, solution(n, p))
        limit = max(results["one read of the data"].seconds, n * p**2 / rate)
        print(f"  The limit, one read or np² operations at {rate / 1e9:.0f} GFLOP/s, is", end=" ")
        print(
            f"{1000 * limit:.1f} ms; fit takes {results[FROM_JAX].seconds / limit:.2f} times that."
        )
        ratios.append(ratio(results, FROM_JAX, CHOLESKY))
        report.target(f"fit / Cholesky, {n}×{p}", ratios[-1], "≤", 1.3)
        report.target(f"NumPy / JAX input, {n}×{p}", ratio(results, FROM_NUMPY, FROM_JAX), "≤", 1.3)
    report.target("fit / Cholesky, geometric mean", geometric_mean(ratios), "≤", 0.9)


def peers(report):
    """normal_equation beside the other solvers"""
    panels = {}
    on_cpu = jax.default_backend() == "cpu"
    cases = [(*shape, "plain") for shape in TALL] + [(2**18, 50, "table"), (2**18, 50, "κ=1e8")]
    for *shape, kind in cases:
        n, p = report.shape(*shape)
        x, y = generate(n, p, kind)
        X = with_ones(x)
        data = jax.device_put((X, y))
        contenders = {
            picture.OURS: Contender(partial(lr.normal_equation, *data)),
            "jnp.linalg.lstsq": Contender(partial(jax_lstsq, *data)),
            LINEAX: Contender(partial(lineax_qr, *data)),
            "inv(XᵀX) in JAX": Contender(partial(naive_formula, *data)),
        }
        with foreign("intelex", "intelex", x=x, y=y) if on_cpu else nullcontext() as intelex:
            if on_cpu:
                contenders |= {CHOLESKY: numpy_cholesky(X, y), SKLEARN: scikit_learn(x, y)}
            if intelex:
                contenders["scikit-learn-intelex"] = intelex
            title = f"{n}×{p}" if kind == "plain" else _title(X)
            results = panels[title] = report.race(title, contenders, solution(n, p, kind))
        if on_cpu and kind == "plain":
            speed_up = ratio(results, SKLEARN, picture.OURS)
            report.target(f"scikit-learn / normal_equation, {n}×{p}", speed_up, "≥", 3)
    if report.picture or (report.shrink == 1 and on_cpu):
        picture.draw(panels, report.picture or ROOT / "docs" / "speed.png")


def hard(report):
    """fit at κ = 1e8"""
    n, p = report.shape(2**18, 50)
    x, y = generate(n, p, "κ=1e8")
    contenders = {"fit": ours(x, y), SKLEARN: scikit_learn(x, y)}
    results = report.race(_title(with_ones(x)), contenders, solution(n, p, "κ=1e8"))
    report.target("fit / scikit-learn, κ = 1e8", ratio(results, "fit", SKLEARN), "≤", 1)


def small(report):
    """a plain call at 100×5 from NumPy, warm and in a fresh process"""
    x, y = generate(100, 5)
    truth = solution(100, 5)
    # Waiting on one result is enough, and leaves out the cost of walking a pytree.
    plain_call = Contender(lambda: _ready(lr.fit(x, y)), lambda result: terms(result()))
    results = report.race("100×5", {"fit": plain_call, SKLEARN: scikit_learn(x, y)}, truth)
    report.target("fit / scikit-learn, 100×5", ratio(results, "fit", SKLEARN), "≤", 0.5)

    tasks = {"fit": "first_fit", LINEAX: "first_lineax"}
    runs = [
        {name: in_fresh_process(task) for name, task in tasks.items()}
        for _ in range(report.size(3))
    ]
    first = {
        name: Result(
            median(run[name]["seconds"] for run in runs), digits(runs[0][name]["terms"], truth)
        )
        for name in tasks
    }
    report.show("The first call, compiling included", first)
    report.target("first fit / first lineax QR", ratio(first, "fit", LINEAX), "≤", 15)


def batches(report):
    """many small problems under vmap"""
    for count, n, p in [(10_000, 100, 5), (1_000, 500, 20)]:
        count = report.size(count, 2)
        X, y = generate(count * n, p - 1)
        X, y = with_ones(X).reshape(count, n, p), y.reshape(count, n)
        sample, data = np.linspace(0, count - 1, 20, dtype=int), jax.device_put((X, y))
        contenders = {
            name: Contender(partial(jax.jit(jax.vmap(solve)), *data), itemgetter(sample))
            for name, solve in [("normal_equation", lr.normal_equation), (LINEAX, lineax_qr)]
        }
        truth = np.stack([reference(X[i], y[i]) for i in sample], axis=1)
        results = report.race(f"{count}×{n}×{p}", contenders, truth)
        slowdown = ratio(results, "normal_equation", LINEAX)
        report.target(f"vmap(normal_equation) / lineax QR, {count}×{n}×{p}", slowdown, "≤", 1)


def single(report):
    """float32 (no target)"""
    _beside_the_formula(report, "float32", TALL)


def tables(report):
    """correlated features far from zero, as in real tables (no target)"""
    _beside_the_formula(report, "table", TALL[:3])


def gradient(report):
    """grad of Σ coef in x and y (no target); its digits are of Σ y·∂/∂y and Σ (∂/∂y)²"""
    for n, p in (report.shape(*shape) for shape in TALL[:2]):
        x, y = generate(n, p)
        data = jax.device_put((x, y))
        backward = jax.jit(jax.grad(lambda x, y: lr.fit(x, y).coef.sum(), argnums=(0, 1)))

        # With c marking the coefficients, the gradient in y is g = X(XᵀX)⁻¹c.
        c = np.r_[0, np.ones(p)]
        sums = np.c_[solution(n, p) @ c, reference(with_ones(x), 0 * y, extra=c) @ c]
        contenders = {
            "fit": ours(*data),
            "jit(grad(fit))": Contender(partial(backward, *data), partial(_gradient_sums, y)),
        }
        report.race(f"{n}×{p}", contenders, {"fit": solution(n, p), "jit(grad(fit))": sums})


def inference(report):
    """fit + infer + HC3 against statsmodels"""
    n, p = report.shape(2**20, 50)
    x, y = generate(n, p)
    X = with_ones(x)

    def our_table():
        model = lr.fit(x, y)
        return lr.infer(model, covariance=lr.robust_covariance(model, x, y, kind="HC3"))

    def their_table():
        result = sm.OLS(y, X).fit(cov_type="HC3")
        return result.params, result.bse, result.pvalues

    contenders = {
        "linreg_fn": Contender(our_table, lambda table: table.estimate),
        "statsmodels": Contender(their_table, lambda table: table[0]),
    }
    results = report.race(f"{n}×{p}, NumPy input", contenders, solution(n, p))
    report.target("statsmodels / ours, HC3", ratio(results, "statsmodels", "linreg_fn"), "≥", 5)


def scratch(report):
    """temporary memory of the compiled fit"""
    rows = report.size(2**20) + 7
    for n in (rows, 10 * rows):
        shapes = [jax.ShapeDtypeStruct(shape, np.float64) for shape in ((n, 50), (n,))]
        memory = jax.jit(lr.fit).lower(*shapes).compile().memory_analysis()
        used, given = memory.temp_size_in_bytes, memory.argument_size_in_bytes
        print(f"{n}×50: {used / 1e6:.1f} MB of scratch for {given / 1e6:.1f} MB of input")
        report.target(f"scratch / input, {n}×50", used / given, "≤", 0.1)


def _beside_the_formula(report, kind, shapes):
    for n, p in (report.shape(*shape) for shape in shapes):
        x, y = generate(n, p, kind)
        X = with_ones(x)
        contenders = {"fit": ours(*jax.device_put((x, y))), CHOLESKY: numpy_cholesky(X, y)}
        if jax.default_backend() != "cpu":
            contenders["inv(XᵀX) in JAX"] = Contender(
                partial(naive_formula, *jax.device_put((X, y)))
            )
        report.race(_title(X) if kind == "table" else f"{n}×{p}", contenders, solution(n, p, kind))


def _gradient_sums(y, gradients):
    g = np.asarray(gradients[1])
    return [(g * y).sum(), (g * g).sum()]


def _ready(model):
    model.coef.block_until_ready()
    return lambda: model


def _title(X):
    return f"{len(X)}×{X.shape[1] - 1}, κ = {condition(triangular_factor(X)):.0e}"


def _unscored(runs):
    return {name: Contender(run, lambda _: None) for name, run in runs.items()}


SECTIONS = [tall, peers, hard, small, batches, single, tables, gradient, inference, scratch]
