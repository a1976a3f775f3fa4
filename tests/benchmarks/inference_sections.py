"""A new user's first analysis, and robust errors of a large fit."""

from functools import partial
from pathlib import Path
from statistics import median

import jax.numpy as jnp
import numpy as np
import pandas as pd
from fresh import in_fresh_process, timed
from measuring import Contender, Result
from problems import digits, generate, reference, solution, with_ones

import linreg_fn as lr

MTCARS = Path(__file__).resolve().parents[3] / "shared" / "reference" / "real" / "mtcars.csv"
LSTSQ = "jnp.linalg.lstsq"
CLUSTERS = "1,000 clusters"


def first_analysis(report):
    """a first analysis of mtcars, in a fresh process"""
    if not MTCARS.exists():
        print(f"skipped: there is no {MTCARS}")
        return
    cars, rounds = pd.read_csv(MTCARS), range(report.size(3))
    runs = [(in_fresh_process(_analyse, cars), in_fresh_process(_lstsq, cars)) for _ in rounds]
    ours, theirs = zip(*runs, strict=True)
    truth = reference(with_ones(cars[["wt", "hp"]].to_numpy(float)), cars["mpg"].to_numpy())
    steps = {step: Result(median(run[0][step] for run in ours), None) for step in ours[0][0]}
    results = {
        "all steps": Result(
            median(sum(run[0].values()) for run in ours), digits(ours[0][1], truth)
        ),
        LSTSQ: Result(median(run[0] for run in theirs), digits(theirs[0][1], truth)),
    }
    report.show("32 rows, first calls", steps | results)
    report.compare("a first analysis of mtcars", results, "all steps", LSTSQ, 25)


def robust_table(report):
    """fit, infer and HC3, against statsmodels"""
    import statsmodels.api as sm  # Not in the fresh processes, whose imports it would warm.

    n, p = report.shape(2**20, 50)
    x, y = generate(n, p)
    X = with_ones(x)

    def ours():
        model = lr.fit(x, y)
        return lr.infer(model, covariance=lr.robust_covariance(model, x, y))

    def theirs():
        result = sm.OLS(y, X).fit(cov_type="HC3")
        return result.params, result.bse, result.pvalues

    contenders = {
        "linreg_fn": Contender(ours, lambda table: table.estimate),
        "statsmodels": Contender(theirs, lambda table: table[0]),
    }
    results = report.race(f"{n}×{p}, NumPy input", contenders, solution(n, p))
    report.compare(f"`fit`, `infer` and HC3, {n}×{p}", results, "linreg_fn", "statsmodels", 0.2)


def covariances(report):
    """HC3 and 1,000 clusters against their own fit, and at ten times the rows"""
    n, p = report.shape(2**20, 50)
    results = _race_covariances(report, n, p)
    for name, target in ("HC3", 2.5), (CLUSTERS, 1.5):
        report.compare(f"{name}, {n}×{p}", results, name, "fit", target)
    fewer = _race_covariances(report, max(n // 10, 2 * p), p)
    for name in "HC3", CLUSTERS:
        growth = results[name].seconds / fewer[name].seconds
        report.target(f"{name}: time for ten times the rows", growth, "≤", 12)


def _race_covariances(report, n, p):
    """A covariance's digits are its variances', against a textbook formula that has about 15."""
    x, y = generate(n, p)
    model, codes = lr.fit(x, y), np.random.default_rng(0).integers(0, 1000, n)
    X, terms, count = with_ones(x), solution(n, p), len(np.unique(codes))
    breaded = X @ np.linalg.inv(X.T @ X)
    psi = np.asfortranarray(breaded * (y - X @ terms[0])[:, None])
    totals = np.array([np.bincount(codes, column) for column in psi.T])
    hc3 = ((psi / (1 - (breaded * X).sum(axis=1, keepdims=True))) ** 2).sum(axis=0)
    clustered = (n - 1) / (n - p - 1) * count / (count - 1) * (totals**2).sum(axis=1)
    contenders = {
        "fit": Contender(partial(lr.fit, x, y), lambda m: np.append(m.intercept, m.coef)),
        "HC3": Contender(partial(lr.robust_covariance, model, x, y), np.diag),
        CLUSTERS: Contender(partial(lr.cluster_covariance, model, x, y, codes), np.diag),
    }
    truths = {"fit": terms, "HC3": (hc3, 0), CLUSTERS: (clustered, 0)}
    return report.race(f"{n}×{p}", contenders, truths)


def _analyse(cars):
    """The seconds of each step, and the first fit's terms."""
    seconds = {}

    def step(name, run):
        seconds[name], value = timed(run)
        return value

    x, y = cars[["wt", "hp"]], cars["mpg"]
    model = step("fit", lambda: lr.fit(x, y))
    step("infer, printed", lambda: str(lr.infer(model)))
    step("robust_covariance", lambda: lr.robust_covariance(model, x, y))
    step("predict", lambda: lr.predict(model, x))
    step("predict_interval", lambda: lr.predict_interval(model, x))
    step("influence", lambda: lr.influence(model, x, y))
    wider = step("fit, one more column", lambda: lr.fit(cars[["wt", "hp", "qsec"]], y))
    step("infer, one more column", lambda: str(lr.infer(wider)))
    step("ridge_path", lambda: lr.ridge_path(x, y, np.logspace(-2, 2, 20)))
    step("fit_groups", lambda: lr.fit_groups(x, y, cars["am"]))
    step("fit_rolling", lambda: lr.fit_rolling(x, y, window=10))
    return seconds, np.append(model.intercept, model.coef)


def _lstsq(cars):
    """The first call at this shape, once another shape has started the compiler."""
    X, y = with_ones(cars[["wt", "hp"]].to_numpy(float)), cars["mpg"].to_numpy()
    timed(lambda: jnp.linalg.lstsq(X[1:], y[1:]))
    seconds, (terms, *_) = timed(lambda: jnp.linalg.lstsq(X, y))
    return seconds, np.asarray(terms)


SECTIONS = [first_analysis, robust_table, covariances]
