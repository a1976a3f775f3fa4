"""Fits inside compiled programs, against the five lines that people write by hand.

Each workload is a function of a `solve(x, y, weights, ridge)` that gives `(intercept, coef)`. Both
sides run in float32. The truth is the hand-written side in float64, which is ample for these data.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from fresh import in_fresh_process, timed
from measuring import Contender, Result
from problems import normwise_digits

import linreg_fn as lr

OURS, BY_HAND = "fit", "by hand"
HUBER_STEPS, HUBER_BEND = 20, 1.345


def by_fit(x, y, weights=None, ridge=0.0):
    model = lr.fit(x, y, weights=weights, ridge=ridge)
    return model.intercept, model.coef


def by_hand(x, y, weights=None, ridge=0.0):
    """The centred normal equation, or its dual form when there are fewer rows than features."""
    (n, p), x_mean, y_mean = x.shape, *(jnp.average(a, 0, weights) for a in (x, y))
    x, y = x - x_mean, y - y_mean
    weighted = x.T if weights is None else x.T * weights
    if n < p:
        coef = weighted @ jnp.linalg.solve(x @ weighted + ridge * jnp.eye(n, dtype=x.dtype), y)
    else:
        coef = jnp.linalg.solve(weighted @ x + ridge * jnp.eye(p, dtype=x.dtype), weighted @ y)
    return y_mean - x_mean @ coef, coef


SOLVERS = {OURS: by_fit, BY_HAND: by_hand}


def probe(solve, x, y):
    return jax.value_and_grad(lambda x: jnp.sum(solve(x, y, ridge=1.0)[1] ** 2))(x)


def meta_learning(solve, x, y):
    return jax.vmap(partial(probe, solve))(x, y)


def huber(solve, x, y):
    def reweigh(weights, _):
        intercept, coef = solve(x, y, weights)
        return HUBER_BEND / jnp.maximum(jnp.abs(y - intercept - x @ coef), HUBER_BEND), coef

    return jax.lax.scan(reweigh, jnp.ones_like(y), length=HUBER_STEPS)[1][-1]


def bootstrap(solve, x, y, counts):
    return jax.vmap(lambda weights: solve(x, y, weights))(counts)


def workloads(size):
    """For each title, the program, its arguments, and the target. `size` scales a length."""
    rng = np.random.default_rng(0)
    normal = rng.standard_normal

    def features(*batch, n, p):
        return np.maximum(normal((*batch, n, 64)) @ normal((64, p)) / 8, 0)

    def regression(n, p):
        x = normal((n, p))
        return x, x @ normal(p) + rng.standard_t(2, n)

    n, tasks, resamples = size(5000, 600), size(32), size(500)
    counts = rng.multinomial(2000, np.full(2000, 1 / 2000), resamples)
    return {
        "a linear probe": (probe, (features(n=n, p=512), normal((n, 100))), 2),
        "meta-learning": (meta_learning, (features(tasks, n=25, p=256), normal((tasks, 25, 5))), 3),
        "Huber regression": (huber, regression(n, 20), 1.5),
        "a bootstrap": (bootstrap, (*regression(2000, 10), counts), 1.5),
    }


def running(report):
    """derivatives, loops and batches under jit, against the hand-written solve in float32"""
    for title, (program, arguments, target) in workloads(report.size).items():
        single = jax.device_put([a.astype(np.float32) for a in arguments])
        truth = jax.jit(partial(program, by_hand))(*(np.asarray(a, float) for a in single))
        contenders = {
            name: Contender(partial(jax.jit(partial(program, solve)), *single), last_result)
            for name, solve in SOLVERS.items()
        }
        digits = partial(normwise_digits, truth=last_result(truth))
        report.compare(title, report.race(title, contenders, digits), OURS, BY_HAND, target)


def compiling(report):
    """tracing and compiling the same four programs, each side in a fresh process"""
    seconds = {name: in_fresh_process(_compile_all, name) for name in SOLVERS}
    for title in seconds[OURS]:
        results = {name: Result(seconds[name][title]) for name in SOLVERS}
        report.compare(f"compiling {title}", results, OURS, BY_HAND, 3)


def _compile_all(name):
    jax.jit(lambda a: jnp.linalg.solve(a, a))(np.eye(2))  # Neither side pays to start the compiler.
    seconds = {}
    for title, (program, arguments, _) in workloads(lambda full, least=1: full).items():
        shapes = [jax.ShapeDtypeStruct(a.shape, np.float32) for a in arguments]
        function = jax.jit(partial(program, SOLVERS[name]))
        seconds[title], _ = timed(lambda f=function, shapes=shapes: f.lower(*shapes).compile())
    return seconds


def last_result(results):
    """The gradient, or the coefficients."""
    return np.asarray(jax.tree.leaves(results)[-1])


SECTIONS = [running, compiling]
