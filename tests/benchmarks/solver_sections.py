"""Single fits and batches of them, against the textbook formula. A docstring is a heading."""

from functools import partial
from operator import itemgetter
from statistics import geometric_mean

import jax
import jax.numpy as jnp
import numpy as np
from contenders import numpy_cholesky, ours, scikit_learn, terms
from fresh import in_fresh_process, peak_bytes, timed
from measuring import Contender, Report, Result
from problems import TALL, digits, generate, reference, solution, with_ones

import linreg_fn as lr

FORMULA, SKLEARN, LSTSQ = "the formula", "scikit-learn", "jnp.linalg.lstsq"


def tall(report):
    """fit against NumPy's XᵀX with SciPy's Cholesky, on independent features"""
    ratios = [_against_the_formula(report, shape, "plain", "independent", 1.2) for shape in TALL]
    report.target("`fit`, independent, geometric mean", geometric_mean(ratios), "≤", 0.5)


def tables(report):
    """the same on correlated features far from zero, as in real tables"""
    label = "κ = 1e3, offset 10"
    ratios = [_against_the_formula(report, shape, "table", label) for shape in TALL[:3]]
    report.target(f"`fit`, {label}, geometric mean", geometric_mean(ratios), "≤", 0.7)


def single(report):
    """the same in float32"""
    ratios = [_against_the_formula(report, shape, "float32", "float32") for shape in TALL]
    report.target("`fit`, float32, geometric mean", geometric_mean(ratios), "≤", 0.8)


def hard(report):
    """the same at κ = 1e8"""
    _against_the_formula(report, (2**18, 50), "κ=1e8", "κ = 1e8", 1.2)


def from_numpy(report):
    """NumPy input against JAX input"""
    n, p = report.shape(2**20, 50)
    x, y = generate(n, p)
    orders = {"row order": ours(x, y), "column order": ours(np.asfortranarray(x), y)}
    contenders = orders | {"JAX input": ours(*jax.device_put((x, y)))}
    results = report.race(f"{n}×{p}", contenders, solution(n, p))
    for order in orders:
        report.compare(f"`fit`, {n}×{p} from NumPy, {order}", results, order, "JAX input", 1.3)


def first_call(report):
    """the first plain call at a new shape, each in a fresh process"""
    results = {}
    for name in ("fit", LSTSQ):
        runs = sorted(in_fresh_process(_first_call, name) for _ in range(report.size(3)))
        results[name] = runs[len(runs) // 2]
    report.show("100×5", results)
    report.compare("the first call of `fit`, 100×5", results, "fit", LSTSQ, 1)


def small(report):
    """a plain call at 100×5 from NumPy"""
    x, y = generate(100, 5)
    X = with_ones(x)
    contenders = {
        "fit": Contender(lambda: lr.fit(x, y).coef),
        "numpy.linalg.lstsq": Contender(lambda: np.linalg.lstsq(X, y)[0], lambda w: w[1:]),
    }
    results = report.race("100×5", contenders, solution(100, 5)[:, 1:])
    report.compare("`fit` of 100×5 from NumPy, and reading `coef`", results, *contenders, 3)


def batches(report):
    """many small problems under vmap"""
    solvers = {
        "normal_equation": lr.normal_equation,
        "solve(XᵀX, Xᵀy)": lambda X, y: jnp.linalg.solve(X.T @ X, X.T @ y),
    }
    for count, n, p in [(10_000, 100, 5), (1_000, 500, 20)]:
        count = report.size(count, 2)
        X, y = generate(count * n, p - 1)
        X, y = with_ones(X).reshape(count, n, p), y.reshape(count, n)
        sample, data = np.linspace(0, count - 1, 20, dtype=int), jax.device_put((X, y))
        contenders = {
            name: Contender(partial(jax.jit(jax.vmap(solve)), *data), itemgetter(sample))
            for name, solve in solvers.items()
        }
        truth = np.stack([reference(X[i], y[i]) for i in sample], axis=1)
        results = report.race(f"{count}×{n}×{p}", contenders, truth)
        report.compare(f"`vmap(normal_equation)`, {count}×{n}×{p}", results, *solvers, 1.2)


def outputs(report):
    """many outputs of a 200×8 design, against numpy.linalg.lstsq"""
    x, k = generate(200, 8)[0], report.size(2000)
    X, y = with_ones(x), np.random.default_rng(0).normal(size=(200, 10 * k))
    few = y[:, :k].copy()

    def first(model):
        return np.append(model.intercept[0], model.coef[:, 0])

    contenders = {
        "fit": Contender(lambda: lr.fit(x, few), first),
        "numpy.linalg.lstsq": Contender(lambda: np.linalg.lstsq(X, few)[0], lambda w: w[:, 0]),
        "ten times the outputs": Contender(lambda: lr.fit(x, y), first),
    }
    results = report.race(work := f"`fit`, 200×8, {k} outputs", contenders, reference(X, y[:, 0]))
    report.compare(work, results, "fit", "numpy.linalg.lstsq", 3)
    report.compare("`fit`, ten times the outputs", results, "ten times the outputs", "fit", 12)
    less, more = (in_fresh_process(_memory_of_outputs, copies * 10 * k) for copies in (1, 10))
    report.target("`fit`, ten times the outputs: added memory", more / max(less, 1), "≤", 12)


def portable(report):
    """the portable engine against scikit-learn, in a process of its own"""
    report.rows += in_fresh_process(_against_scikit_learn, report.shrink, engine="portable")


def growth(report):
    """ten times the rows"""
    for n, p in (report.shape(2**20, 10), report.shape(2**19, 50)):
        x, y = generate(n, p)
        # Ten copies of the rows have the same solution as one.
        contenders = {
            f"{copies * n} rows": ours(
                *jax.device_put((np.tile(x, (copies, 1)), np.tile(y, copies)))
            )
            for copies in (10, 1)
        }
        results = report.race(f"{p} features", contenders, solution(n, p))
        report.compare(f"`fit`, {p} features, ten times the rows", results, *contenders, 11)


def _against_the_formula(report, shape, kind, label, at_most=None):
    n, p = report.shape(*shape)
    x, y = generate(n, p, kind)
    contenders = {"fit": ours(*jax.device_put((x, y))), FORMULA: numpy_cholesky(with_ones(x), y)}
    results = report.race(f"{n}×{p}", contenders, solution(n, p, kind))
    return report.compare(f"`fit`, {n}×{p}, {label}", results, "fit", FORMULA, at_most)


def _against_scikit_learn(shrink):
    report = Report(shrink)
    for n, p in (report.shape(*shape) for shape in TALL):
        x, y = generate(n, p)
        contenders = {"fit": ours(*jax.device_put((x, y))), SKLEARN: scikit_learn(x, y)}
        results = report.race(f"{n}×{p}", contenders, solution(n, p))
        report.compare(f"`fit`, {n}×{p}, {lr.engine()} engine", results, "fit", SKLEARN, 3)
    return report.rows


def _memory_of_outputs(k):
    x, y = generate(200, 8)[0], np.random.default_rng(0).normal(size=(200, k))
    lr.fit(x, y[:, 0])
    before = peak_bytes()
    lr.fit(x, y)
    return peak_bytes() - before


def _first_call(name):
    x, y = generate(100, 5)
    X = with_ones(x)
    calls = {"fit": lambda: terms(lr.fit(x, y)), LSTSQ: lambda: jnp.linalg.lstsq(X, y)[0]}
    seconds, answer = timed(calls[name])
    return Result(seconds, digits(answer, solution(100, 5)))


SECTIONS = [
    tall,
    tables,
    single,
    hard,
    from_numpy,
    first_call,
    small,
    batches,
    outputs,
    portable,
    growth,
]
