"""The memory of a fit. Each figure comes from a fresh process."""

import sys
from pathlib import Path

import numpy as np
from contenders import terms
from fresh import in_fresh_process, peak_bytes, timed
from measuring import Result
from problems import digits, generate, normwise_digits, solution

import linreg_fn as lr

LSTSQ = "numpy.linalg.lstsq"
# Shapes fitted before the count starts, so that what is allocated once is left out.
WARM_SHAPES = 10
COVARIANCES = {
    "HC3": lambda *data, labels: lr.robust_covariance(*data),
    "clusters": lambda *data, labels: lr.cluster_covariance(*data, labels[:, 0]),
    "two-way clusters": lambda *data, labels: lr.cluster_covariance(*data, labels),
    "Newey-West": lambda *data, labels: lr.hac_covariance(*data, lags=10),
    "Driscoll-Kraay": lambda *data, labels: lr.hac_covariance(*data, lags=10, times=labels[:, 0]),
}


def tall(report):
    """a fit of a 2 GB NumPy array"""
    result, size, added = in_fresh_process(_tall_fit, report.size(125_000, 200))
    report.show(f"{size / 1e9:.2g} GB, which adds {added / 1e6:.1f} MB", {"fit": result})
    report.target(f"`fit` of {size / 1e9:.2g} GB: added peak / input", added / size, "≤", 0.1)


def covariances(report):
    """the covariances of a 2 GB NumPy array"""
    for name in COVARIANCES:
        share = in_fresh_process(_added_by_covariance, report.size(125_000, 200), name)
        report.target(f"{name} of 2 GB: added peak / input", share, "≤", 0.1)


def wide(report):
    """a fit of 100×1,000,000 on each engine"""
    p = report.size(10**6, 200)
    results, peaks = {}, {}
    for engine in dict.fromkeys([lr.engine(), "portable"]):
        results[engine], peaks[engine] = in_fresh_process(_wide_fit, p, "fit", engine=engine)
    results[LSTSQ], _ = in_fresh_process(_wide_fit, p, LSTSQ)
    report.show(f"100×{p}", results)
    for engine, peak in peaks.items():
        work = f"`fit`, 100×{p}, {engine} engine"
        report.compare(work, results, engine, LSTSQ, None if engine == "portable" else 1)
        report.target(f"{work}: seconds", results[engine].seconds, "≤", 55)
        report.target(f"{work}: peak in GB", peak / 1e9, "≤", 6.8)


def shapes(report):
    """plain fits of 1,000 shapes"""
    if sys.platform != "linux" or lr.engine() == "portable":
        print("Left out: it counts Linux's mappings, and needs the native engine.")
        return
    count = report.size(1000)
    before, after = in_fresh_process(_many_shapes, count)
    for name in before:
        print(f"  {name}: {before[name]:,} before, {after[name]:,} after")
        report.target(
            f"{count} shapes: {name}, after / before", after[name] / before[name], "≤", 1.05
        )


def _tall_fit(period):
    """Copies of the rows are built with no temporary array, which would hide part of the peak."""
    truth = solution(period, 50)
    x, y = (np.concatenate([rows] * 40) for rows in generate(period, 50))
    lr.fit(x[:100], y[:100])
    before = peak_bytes()
    seconds, answer = timed(lambda: terms(lr.fit(x, y)))
    return Result(seconds, digits(answer, truth)), x.nbytes, peak_bytes() - before


def _added_by_covariance(period, name):
    x, y = (np.concatenate([rows] * 40) for rows in generate(period, 50))
    labels = np.random.default_rng(0).integers(0, 1000, (len(x), 2))
    COVARIANCES[name](lr.fit(x[:2000], y[:2000]), x[:2000], y[:2000], labels=labels[:2000])
    model, before = lr.fit(x, y), peak_bytes()
    COVARIANCES[name](model, x, y, labels=labels)
    return (peak_bytes() - before) / x.nbytes


def _wide_fit(p, solver):
    """The coefficients are a contrast of the rows, so they are the solution of least norm.

    On a grid of 2⁻¹⁰, they and y are computed without rounding.
    """
    x = np.random.default_rng(0).standard_normal((100, p))
    for row in x:
        row[:] = np.round(1024 * row) / 1024
    coef = np.tile([1.0, -1.0], 50) @ x
    y = x @ coef
    calls = {"fit": lambda: lr.fit(x, y).coef, LSTSQ: lambda: np.linalg.lstsq(x, y)[0]}
    seconds, answer = timed(calls[solver])
    return Result(seconds, normwise_digits(answer, coef)), peak_bytes()


def _many_shapes(count):
    x, y = generate(20_000 + WARM_SHAPES + count, 5)

    def usage_after(sizes):
        for n in sizes:
            lr.fit(x[: 20_000 + n], y[: 20_000 + n])
        mappings = len(Path("/proc/self/maps").read_text().splitlines())
        return {"peak bytes": peak_bytes(), "mappings": mappings}

    return usage_after(range(WARM_SHAPES)), usage_after(range(WARM_SHAPES, WARM_SHAPES + count))


SECTIONS = [tall, covariances, wide, shapes]
