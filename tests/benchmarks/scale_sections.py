"""Sections on groups, windows and streams, and on growth with the number of rows."""

from functools import partial

import jax
import numpy as np
from contenders import foreign, in_fresh_process, ours, terms
from measuring import Contender, Result, ratio
from problems import digits, generate, reference, solution, with_ones

import linreg_fn as lr

WINDOW = 252
# Groups or windows, evenly spread, whose digits are counted.
SAMPLE = 20


def groups(report):
    """fit_groups on unsorted codes"""
    n, count = report.size(2**20, 256), report.size(10_000, 2)
    x, y, codes, sample, truth = _grouped(n, count)
    with foreign("polars-ols", "groups", x=x, y=y, codes=codes, sample=sample) as peer:
        contender = _sampled(partial(lr.fit_groups, *jax.device_put((x, y, codes))), sample)
        _against(report, f"{n}×5 in {count} groups", "fit_groups", contender, peer, truth, 5)


def rolling(report):
    """fit_rolling"""
    n = report.size(2**20, 2 * WINDOW)
    x, y, sample, truth = _windowed(n)
    with foreign("polars-ols", "rolling", x=x, y=y, window=WINDOW, sample=sample) as peer:
        contender = _sampled(
            partial(lr.fit_rolling, *jax.device_put((x, y)), window=WINDOW), sample
        )
        _against(report, f"{n}×5, window {WINDOW}", "fit_rolling", contender, peer, truth, 1)


def growth(report):
    """ten times the rows"""

    def race(title, contender, arrays, truth):
        """Ten copies of the rows have the same solutions as one."""
        contenders = {
            f"{copies * len(arrays[0])} rows": contender(
                *(jax.device_put(np.concatenate([a] * copies)) for a in arrays)
            )
            for copies in (1, 10)
        }
        results = report.race(title, contenders, truth)
        report.target(f"{title}, 10× the rows", ratio(results, *reversed(results)), "≤", 11)

    for n, p in (report.shape(2**20, 10), report.shape(2**19, 50)):
        race(f"fit, {p} features", ours, generate(n, p), solution(n, p))

    *data, sample, truth = _grouped(report.size(2**20, 256), report.size(10_000, 2))
    race("fit_groups", lambda *rows: _sampled(partial(lr.fit_groups, *rows), sample), data, truth)

    *data, sample, truth = _windowed(report.size(2**18, 2 * WINDOW))
    windows = partial(lr.fit_rolling, window=WINDOW)
    race("fit_rolling", lambda *rows: _sampled(partial(windows, *rows), sample), data, truth)


def stream(report):
    """fit_stream of generated rows with 10 features, each size in a fresh process"""
    period = report.size(10**6, 100)
    runs = {f"{period * k:.0e} rows": in_fresh_process("stream", period, k) for k in (10, 100)}
    results = {
        f"{name}, peak memory {run['peak'] / 1e6:.0f} MB": Result(
            run["seconds"], digits(run["terms"], solution(period, 10))
        )
        for name, run in runs.items()
    }
    report.show(f"Chunks of {period // 10} rows", results)
    short, long = runs.values()
    report.target("fit_stream, 10× the rows: time", long["seconds"] / short["seconds"], "≤", 11)
    report.target("fit_stream, 10× the rows: peak memory", long["peak"] / short["peak"], "≤", 1.2)


def _against(report, title, name, contender, peer, truth, speed_up):
    results = report.race(title, {name: contender} | ({"polars-ols": peer} if peer else {}), truth)
    measured = ratio(results, "polars-ols", name) if peer else np.nan
    report.target(f"polars-ols / {name}", measured, "≥", speed_up)


def _sampled(run, sample):
    return Contender(run, lambda model: terms(model)[sample])


def _grouped(n, count):
    x, y = generate(n, 5)
    codes = np.random.default_rng(1).integers(count, size=n)
    sample = np.linspace(0, count - 1, SAMPLE, dtype=int)
    return x, y, codes, sample, _references(x, y, [codes == group for group in sample])


def _windowed(n):
    x, y = generate(n, 5)
    sample = np.linspace(0, n - WINDOW, SAMPLE, dtype=int)
    return x, y, sample, _references(x, y, [slice(i, i + WINDOW) for i in sample])


def _references(x, y, subsets):
    return np.stack([reference(with_ones(x[rows]), y[rows]) for rows in subsets], axis=1)


SECTIONS = [groups, rolling, growth, stream]
