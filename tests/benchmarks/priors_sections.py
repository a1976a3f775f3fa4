"""The evidence, a wide posterior, and generalised least squares."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from contenders import ours, terms
from fresh import in_fresh_process, peak_bytes, timed
from jax.scipy.linalg import solve_triangular
from measuring import Contender, Result
from problems import generate, normwise_digits, reference, solution, with_ones

import linreg_fn as lr


def evidence(report):
    """the gradient of the evidence, against one written by hand"""
    n, p = report.shape(5000, 512)

    def of_posterior(x, ridge, y):
        return lr.posterior(lr.fit(x, y, ridge=ridge)).log_evidence

    def by_hand(x, ridge, y):
        x, y = x - x.mean(axis=0), y - y.mean()
        lower = jnp.linalg.cholesky(x.T @ x + jnp.diag(ridge))
        least = y @ y - jnp.sum(solve_triangular(lower, x.T @ y, lower=True) ** 2)
        logs = jnp.log(ridge).sum() - 2 * jnp.log(jnp.diag(lower)).sum() - np.log(n)
        return (logs - (n - 1) * (jnp.log(2 * np.pi * least / (n - 1)) + 1)) / 2

    x, y = generate(n, p)
    point = jax.device_put((x, np.ones(p), y))
    for name, argument in ("the ridges", 1), ("the features", 0):
        runs = {
            title: partial(jax.jit(jax.grad(function, argument)), *point)
            for title, function in {"posterior": of_posterior, "by hand": by_hand}.items()
        }
        # The digits are those on which the two agree.
        agreement = partial(normwise_digits, truth=np.asarray(runs["by hand"]()))
        contenders = {title: Contender(run) for title, run in runs.items()}
        work = f"the gradient of the evidence in {name}, {n}×{p}"
        results = report.race(work, contenders, {"posterior": agreement, "by hand": None})
        report.compare(work, results, *contenders, 2)


def series(report):
    """fit_gls with an autoregression, against fit"""
    n, p = report.shape(10**6, 10)
    x, y = generate(n, p)
    rows = np.column_stack([with_ones(x), y])
    white = np.vstack([rows[:1] * 0.75**0.5, rows[1:] - rows[:-1] / 2])
    contenders = {"fit_gls": Contender(partial(lr.fit_gls, x, y, ar=0.5), terms), "fit": ours(x, y)}
    truths = {"fit_gls": reference(white[:, :-1], white[:, -1]), "fit": solution(n, p)}
    results = report.race(work := f"`fit_gls(ar=0.5)`, {n}×{p}", contenders, truths)
    report.compare(work, results, *contenders, 4)


def wide(report):
    """the posterior of a wide fit, in a fresh process"""
    p = report.size(100_000, 200)
    fitting, believing, added = in_fresh_process(_wide_posterior, p)
    report.show(f"100×{p}", {"fit": Result(fitting), "posterior and a draw": Result(believing)})
    # A p×p matrix would be a thousand times the data.
    report.target(f"a posterior of 100×{p}: added peak / input", added, "≤", 20)


def _wide_posterior(p):
    x, y = generate(100, p)
    before = peak_bytes()
    fitting, model = timed(lambda: lr.fit(x, y, ridge=1.0))
    believing, _ = timed(lambda: lr.posterior(model).sample(jax.random.key(0)))
    return fitting, believing, (peak_bytes() - before) / x.nbytes


SECTIONS = [evidence, series, wide]
