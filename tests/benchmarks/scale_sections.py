"""Sections on groups, windows, streams and recursive fits, and on growth with the rows."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import polars_ols  # noqa: F401  (It registers the `least_squares` namespace.)
from contenders import numpy_cholesky, ours, terms
from fresh import in_fresh_process, peak_bytes, timed
from measuring import Contender, Result, ratio
from problems import digits, generate, reference, solution, with_ones

import linreg_fn as lr

WINDOW = 252
# Groups or windows, evenly spread, whose digits are counted.
SAMPLE = 10
PEER = "polars-ols"
COEFFICIENTS = {"add_intercept": True, "mode": "coefficients"}


def groups(report):
    """fit_groups on unsorted codes"""
    n, count = report.size(2**20, 256), report.size(10_000, 2)
    x, y, codes, sample, truth = _grouped(n, count)
    frame, target, features = _in_polars(x, y, group=codes)
    fits = target.ols(*features, **COEFFICIENTS).alias("fit")

    def read(result):
        column = result.sort("group")["fit"]
        return _polars_terms(column.list.first() if column.dtype == pl.List else column)[sample]

    contenders = {
        "fit_groups": _sampled(partial(lr.fit_groups, x, y, codes), sample),
        PEER: Contender(lambda: frame.group_by("group").agg(fits), read),
    }
    work = f"fit_groups, {n}×5 in {count} groups"
    report.compare(work, report.race(work, contenders, truth), "fit_groups", PEER, 0.04)


def rolling(report):
    """fit_rolling and fit_trailing with a window"""
    n = report.size(2**20, 2 * WINDOW)
    x, y, sample, truth = _windowed(n)
    frame, target, features = _in_polars(x, y)
    fits = target.rolling_ols(*features, window_size=WINDOW, **COEFFICIENTS)
    ends = sample + WINDOW - 1
    contenders = {
        "fit_rolling": _sampled(partial(lr.fit_rolling, x, y, window=WINDOW), sample),
        "fit_trailing": _sampled(partial(lr.fit_trailing, x, y, window=WINDOW), ends),
        PEER: _selected(frame, fits, ends),
    }
    results = report.race(size := f"{n}×5, window {WINDOW}", contenders, truth)
    report.compare(f"fit_rolling, {size}", results, "fit_rolling", PEER, 0.33)
    report.compare(f"fit_trailing, {size}", results, "fit_trailing", PEER, 0.5)


def expanding(report):
    """fit_trailing from the first row"""
    n = report.size(2**20, 2 * WINDOW)
    x, y = generate(n, 5)
    ends = np.geomspace(WINDOW, n - 1, 4, dtype=int)
    frame, target, features = _in_polars(x, y)
    contenders = {
        "fit_trailing": _sampled(partial(lr.fit_trailing, x, y), ends),
        PEER: _selected(frame, target.expanding_ols(*features, **COEFFICIENTS), ends),
    }
    truth = _references(x, y, [slice(end + 1) for end in ends])
    work = f"fit_trailing, {n}×5, expanding"
    report.compare(work, report.race(work, contenders, truth), "fit_trailing", PEER, 0.5)


def stream(report):
    """fit_stream of NumPy chunks, beside the formula on all the rows at once"""
    size = report.size(10**5, 100)
    # Forty copies of a chunk have the solution of one.
    x, y = (np.concatenate([a] * 40) for a in generate(size, 20))
    chunks = list(zip(np.split(x, 40), np.split(y, 40), strict=True))
    contenders = {
        "fit_stream": Contender(lambda: lr.fit_stream(chunks), terms),
        "the formula": numpy_cholesky(with_ones(x), y),
    }
    work = f"fit_stream, {len(x)}×20 in chunks of {size}"
    report.compare(work, report.race(work, contenders, solution(size, 20)), *contenders, 0.8)


def recursive(report):
    """a scan that takes in one row a step, forgets, and solves"""
    n, factor = report.size(20_000, 200), 1 - 2.0**-7
    x, y = generate(n, 10)

    def by_summaries(x, y):
        def step(total, row):
            total = lr.merge(lr.discount(total, factor), lr.summarize(*row))
            model = lr.solve(total)
            return total, jnp.append(model.intercept, model.coef)

        return jax.lax.scan(step, lr.summarize(x[:0], y[:0]), (x[:, None], y[:, None]))[1]

    def by_hand(x, y):
        """The textbook update of the inverse, from a vague prior. It is kept symmetric."""

        def step(state, row):
            (w, inverse), (a, target) = state, row
            direction = inverse @ a
            scale = factor + a @ direction
            w += direction * (target - a @ w) / scale
            return (w, (inverse - jnp.outer(direction, direction) / scale) / factor), w

        start = jnp.zeros(11), 1e6 * jnp.eye(11)
        return jax.lax.scan(step, start, (jnp.column_stack([jnp.ones(n), x]), y))[1]

    rows = jax.device_put((x, y))
    contenders = {
        name: Contender(partial(jax.jit(function), *rows), lambda every: every[-1])
        for name, function in {"summaries": by_summaries, "RLS by hand": by_hand}.items()
    }
    roots = factor ** (np.arange(n)[::-1] / 2)
    truth = reference(with_ones(x) * roots[:, None], y * roots)
    work = f"scan of discount, merge and solve, {n} rows of 10 features"
    report.compare(work, report.race(work, contenders, truth), *contenders, 5)


def growth(report):
    """ten times the rows"""

    def race(title, contender, arrays, truth):
        """Ten copies of the rows have the same solutions as one."""
        contenders = {
            f"{copies * len(arrays[0])} rows": contender(
                *(np.concatenate([a] * copies) for a in arrays)
            )
            for copies in (1, 10)
        }
        results = report.race(title, contenders, truth)
        report.target(f"{title}, 10× the rows", ratio(results, *reversed(results)), "≤", 11)

    for n, p in (report.shape(2**20, 10), report.shape(2**19, 50)):
        race(f"fit, {p} features", ours, generate(n, p), solution(n, p))

    *data, sample, truth = _grouped(report.size(2**20, 256), report.size(10_000, 2))
    race("fit_groups", lambda *rows: _sampled(partial(lr.fit_groups, *rows), sample), data, truth)

    x, y, sample, truth = _windowed(n := report.size(2**18, 2 * WINDOW))
    windows = partial(lr.fit_rolling, window=WINDOW)
    race("fit_rolling", lambda *rows: _sampled(partial(windows, *rows), sample), (x, y), truth)
    race(
        "fit_trailing, expanding",
        lambda *rows: _sampled(partial(lr.fit_trailing, *rows), -1),
        (x, y),
        solution(n, 5),
    )


def memory(report):
    """fit_stream of generated rows with 10 features, each size in a fresh process"""
    period = report.size(10**6, 100)
    runs = {f"{period * k:.0e} rows": in_fresh_process(_long_stream, period, k) for k in (10, 100)}
    results = {
        f"{name}, peak memory {peak / 1e6:.0f} MB": Result(time, digits(w, solution(period, 10)))
        for name, (time, w, peak) in runs.items()
    }
    report.show(f"Chunks of {period // 10} rows", results)
    short, long = runs.values()
    report.target("fit_stream, 10× the rows: time", long[0] / short[0], "≤", 11)
    report.target("fit_stream, 10× the rows: peak memory", long[2] / short[2], "≤", 1.2)


def _long_stream(period, repeats):
    """Seconds, terms and peak memory. The chunks are new, but repeat every `period` rows."""
    x, y = generate(period, 10)

    def chunks(times):
        for _ in range(times):
            for part in zip(np.array_split(x, 10), np.array_split(y, 10), strict=True):
                yield tuple(array.copy() for array in part)

    lr.fit_stream(chunks(10))
    return *timed(lambda: terms(lr.fit_stream(chunks(repeats)))), peak_bytes()


def _in_polars(x, y, **more):
    features = {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(x.T)}
    frame = pl.DataFrame({**features, "y": y, **more})
    return frame, pl.col("y").least_squares, list(map(pl.col, features))


def _polars_terms(coefficients):
    """polars-ols puts the intercept last."""
    return np.roll(coefficients.struct.unnest().to_numpy(), 1, axis=1)


def _selected(frame, fits, sample):
    return Contender(partial(frame.select, fits), lambda out: _polars_terms(out[:, 0])[sample])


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


SECTIONS = [groups, rolling, expanding, stream, recursive, growth, memory]
