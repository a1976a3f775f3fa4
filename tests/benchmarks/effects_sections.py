"""Fixed effects of workers and firms, beside pyfixest."""

import numpy as np
import pandas as pd
import pyfixest
from fresh import in_fresh_process, peak_bytes, timed
from measuring import Contender, Result
from panels import ROWS, SLOPES, firms_at_random, firms_in_a_ring, make_panel

import linreg_fn as lr

EASY, HARD = "`fit_effects`, easy", "`fit_effects`, hard"
PEER = "pyfixest, easy"
# A smaller rise of the peak is lost in what the allocator already holds.
LEAST_BYTES = 2**21


def panels(report):
    """an easy panel and a hard one, with 3 features"""
    n = report.size(ROWS // 200, 10) * 200
    easy, hard = make_panel(n, firms_at_random), make_panel(n, firms_in_a_ring)
    frame = pd.DataFrame(easy[0], columns=["a", "b", "c"]).assign(y=easy[1])
    frame[["worker", "firm"]] = easy[2]
    options = {"vcov": "iid", "lean": True, "copy_data": False, "store_data": False}
    contenders = {
        EASY: Contender(lambda: lr.fit_effects(*easy).coef),
        HARD: Contender(lambda: lr.fit_effects(*hard).coef),
        PEER: Contender(
            lambda: pyfixest.feols("y ~ a + b + c | worker + firm", frame, **options).coef()
        ),
    }
    results = report.race(f"{n:,} rows", contenders, (SLOPES, 0))
    report.compare(f"Easy panel, {n:,} rows", results, EASY, PEER, 1)
    report.compare(f"Hard panel, {n:,} rows", results, HARD, PEER, 10)


def scaling(report):
    """ten times the rows of the easy panel, each size in a fresh process"""
    n = report.size(ROWS // 200, 10) * 200
    (short, small), (long, large) = (in_fresh_process(_easy_fit, rows) for rows in (n, 10 * n))
    results = {f"{n:,} rows": Result(short), f"{10 * n:,} rows": Result(long)}
    report.show(f"Added peak memory: {small / 1e6:.0f} MB and {large / 1e6:.0f} MB", results)
    report.target("Easy panel, 10 times the rows: time", long / short, "≤", 12)
    report.target("Easy panel, 10 times the rows: added memory", large / max(small, 1), "≤", 12)


def growth(report):
    """ten times the columns of a wide problem, or its outputs, each size in a fresh process"""
    least = report.size(150, 31)
    for work in _GROWING:
        sizes = [least * 10**power for power in range(3 if report.shrink == 1 else 2)]
        costs = [in_fresh_process(_grown_fit, work, size) for size in sizes]
        added = ", ".join(f"{memory / 1e6:.0f}" for _, memory in costs)
        times = {f"{size:,}": Result(cost[0]) for size, cost in zip(sizes, costs, strict=True)}
        report.show(f"{work}. Added peak memory: {added} MB", times)
        for size, small, large in zip(sizes, costs, costs[1:], strict=False):
            claim = f"{work}, {size:,} to {10 * size:,}"
            report.target(f"{claim}: time", large[0] / small[0], "≤", 12)
            report.target(f"{claim}: added memory", large[1] / max(small[1], LEAST_BYTES), "≤", 12)


# Each takes two arrays of 30 rows and many columns, and one of 5 columns.
_GROUPS = np.arange(30) % 5
_GROWING = {
    "`fit_effects`, columns": lambda a, _, few: lr.fit_effects(a, few[:, 0], _GROUPS),
    "`fit_effects`, columns with a ridge": lambda a, _, few: lr.fit_effects(
        a, few[:, 0], _GROUPS, ridge=1.0
    ),
    "`fit_effects`, outputs": lambda a, _, few: lr.fit_effects(few, a, _GROUPS),
    "`fit_iv`, columns": lambda a, b, few: lr.fit_iv(a, few[:, 0], b),
    "`ridge_path`, outputs": lambda a, _, few: lr.ridge_path(few, a, [0.1, 1.0, 10.0]),
}


def _grown_fit(work, size):
    """As `_easy_fit`, for one of `_GROWING`."""
    random, fit = np.random.default_rng(0), _GROWING[work]
    few = random.standard_normal((30, 5))
    fit(*random.standard_normal((2, 30, 31)), few)
    data = *random.standard_normal((2, 30, size)), few
    before = peak_bytes()
    fit(*data)
    added = peak_bytes() - before
    return np.median([timed(lambda: fit(*data).coef)[0] for _ in range(5)]), added


def _easy_fit(n):
    """The median seconds of a fit, and the bytes that the first adds to the peak."""
    lr.fit_effects(*make_panel(20_000, firms_at_random))
    data = make_panel(n, firms_at_random)
    before = peak_bytes()
    lr.fit_effects(*data)
    added = peak_bytes() - before
    return np.median([timed(lambda: lr.fit_effects(*data).coef)[0] for _ in range(3)]), added


SECTIONS = [panels, scaling, growth]
