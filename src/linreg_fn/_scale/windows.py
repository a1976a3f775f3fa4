"""`fit_rolling` and `fit_trailing`: a fit for each window of rows, as it moves forward."""

from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int32

from linreg_fn._data.arguments import Counts
from linreg_fn._data.labels import read_labels
from linreg_fn._data.reading import static_integer
from linreg_fn._data.rows import Rows, padded, read_rows
from linreg_fn._data.table import ArrayLike
from linreg_fn._runtime.placement import Numbers
from linreg_fn._scale.histories import Windows, has_faded, trailing_windows
from linreg_fn._scale.members import Column, fit_members, members_kernel, solve_members
from linreg_fn._scale.moments import Moments, window_moments
from linreg_fn._scale.ranges import map_slabs, range_sums, slab_size, slabs, take
from linreg_fn._scale.times import read_clock
from linreg_fn._solver.fit import Fit
from linreg_fn._solver.summation import sum_rows
from linreg_fn._solver.sums import DECAYED, ROUNDED


def fit_rolling(
    x: ArrayLike,
    y: ArrayLike,
    *,
    window: int,
    weights: ArrayLike | None = None,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
    min_rows: int | None = None,
    columns: ArrayLike | None = None,
) -> Fit:
    """Fit every run of `window` consecutive rows: fit i covers rows i to i + window − 1.

    No row is ever subtracted, so a spike or a NaN touches only the windows that hold it. A bad
    window is reported in its `status`, not raised. For one fit a row, see `fit_trailing`.

    Args:
        x: Features, `(n,)` or `(n, p)`, or a data frame.
        y: `(n,)` or `(n, k)`.
        window: The number of rows in a fit, masked ones included, from 1 to n. Static under `jit`.
        weights: `(n,)` precision weights or a mask.
        ridge: As for `fit`, and the same for every window.
        intercept: As for `fit`.
        min_rows: A window of fewer live rows is NaN, with `Status.TOO_FEW_ROWS`. By default it is
            the number of unmasked terms that have no ridge, and at least 1. Static under `jit`.
        columns: As for `fit`.

    Returns:
        One `Fit` with a leading axis of n − window + 1, as `vmap(fit)` would give. Take a member
        with `models[i]`.

    Examples:
        >>> models = fit_rolling([0.0, 1.0, 2.0, 3.0], [0.0, 1.0, 3.0, 6.0], window=2)
        >>> [round(slope, 4) for slope in models.coef[:, 0].tolist()]
        [1.0, 2.0, 3.0]
    """
    rows = _read_series(x, y, weights, columns=columns)
    n, length = len(rows), static_integer(window, "window")
    if not 1 <= length <= n:
        raise ValueError(f"window must be from 1 to the {n} rows of x, not {length}.")
    start = np.arange(n - length + 1, dtype=np.int32)
    windows = Windows(start, start + length)
    return _fit_windows(rows, windows, ridge, min_rows, intercept=intercept, longest=length)


def fit_trailing(
    x: ArrayLike,
    y: ArrayLike,
    *,
    window: ArrayLike | timedelta | None = None,
    halflife: ArrayLike | timedelta | None = None,
    times: Column | None = None,
    by: Column | None = None,
    min_rows: int | None = None,
    weights: ArrayLike | None = None,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
    columns: ArrayLike | None = None,
) -> Fit:
    """One fit for each row: fit i uses the rows up to and including row i.

    No row is ever subtracted, so a spike or a NaN is gone once its window has passed. A bad window
    is reported in its `status`, not raised. The fits are differentiable in `x`, `y`, `weights`,
    `ridge` and `halflife`.

    Args:
        x: Features, `(n,)` or `(n, p)`, or a data frame.
        y: `(n,)` or `(n, k)`.
        window: How far back a fit looks; by default to the first row. Without `times` it is a
            number of rows, masked ones included, and static under `jit`. With `times`, fit i uses
            the rows with tᵢ − window < t ≤ tᵢ, so tied rows share one fit.
        halflife: Multiply each row's weight by 2^(−age / halflife), with age in rows or in time.
            `infer` then counts (Σd)²/Σd² effective rows, for these factors d.
        times: `(n,)` numbers, or dates, and then `window` and `halflife` are timedeltas. They never
            decrease within a label of `by`.
        by: `(n,)` labels of any kind. Each has its own history, and their rows may be interleaved.
        min_rows: As for `fit_rolling`. Rows that have decayed away, as after a long gap, count
            only while the fit that they give is of full rank and accurate.
        weights: `(n,)` precision weights or a mask.
        ridge: As for `fit`, and the same for every fit.
        intercept: As for `fit`.
        columns: As for `fit`.

    Returns:
        One `Fit` with a leading axis of n, in the order of the rows.

    Raises:
        ValueError: If a time is missing or decreases, or `window` or `halflife` is not positive.
            Where these are traced, the fits that they touch are `Status.INVALID_INPUT`.
        TypeError: If dates are mixed with plain numbers.

    Examples:
        >>> models = fit_trailing([0, 1, 2, 3], [0, 1, 3, 6], window=3)
        >>> [round(slope, 4) for slope in models.coef[:, 0].tolist()]
        [nan, 1.0, 1.5, 2.5]
    """
    rows = _read_series(x, y, weights, columns=columns, times=times, by=by)
    n, clock = len(rows), read_clock(times, window, halflife, len(rows))
    labels = None if by is None else read_labels(by, "by", n, rows.weights)
    if not n:
        one = Windows(np.zeros(1, np.int32), np.ones(1, np.int32))
        return _fit_windows(padded(rows), one, ridge, min_rows, intercept=intercept, longest=1)[:0]
    windows, bad = trailing_windows(clock, labels, n, rows.x.dtype)
    if bad is not None:
        rows = replace(rows, weights=jnp.where(bad, np.nan, rows.row_weights))
    longest = int(min(clock.window or n, n)) if times is None else n
    faded = None if halflife is None else partial(has_faded, windows, rows.weights)
    options: dict[str, Any] = {"intercept": intercept, "longest": longest, "faded": faded}
    return _fit_windows(rows, windows, ridge, min_rows, expanding=window is None, **options)


def _read_series(x: object, y: object, weights: object, **others: Any) -> Rows:
    if isinstance(weights, Counts):
        raise TypeError(
            "A window takes no Counts: the copies of a row have no places in a series. Repeat the "
            "rows, or pass precision weights."
        )
    return read_rows(x, y, weights, **others)


def _solve_windows(
    rows: Rows,
    ridge: Float[Array, " #p"] | None,
    min_rows: Int32[Array, ""],
    windows: Windows,
    *,
    longest: int,
    intercept: bool,
    keep_empty: bool,
    expanding: bool,
) -> Fit:
    """Each row is summed alone, and each window is a range of those sums.

    Any k consecutive windows lie within k − 1 + `longest` rows, so a slab of them reads its own.
    """
    (n, p), count = rows.x.shape, len(windows.start)
    size = max(slab_size((1 + p + rows.y.shape[1]) ** 2), 2 * longest)
    start, end = take((windows.start, windows.end), slabs(count, size))
    first = start[:, :1]
    places = first + np.arange(min(start.shape[1] - 1 + longest, n), dtype=np.int32)[None]
    picks = places if windows.order is None else take(windows.order, places)

    def solve_slab(slab: tuple[Any, ...]) -> Fit:
        own, start, end, halvings = slab
        singles = jax.vmap(sum_rows)(own.map(lambda a: a[:, None]))
        members = range_sums(singles, start, end, halvings, longest)
        if halvings is not None:
            census = members.census
            marks = jnp.where(census.has(DECAYED), census.marks | ROUNDED, census.marks)
            members = members._replace(census=census._replace(marks=marks))
        return solve_members(
            members, ridge, rows.columns, min_rows, intercept=intercept, keep_empty=keep_empty
        )

    stacked = (
        take(replace(rows, columns=None), picks),
        start - first,
        end - first,
        take(windows.halvings, places),
    )
    models = map_slabs(solve_slab, stacked, count)
    return models if windows.order is None else take(models, _inverse(windows.order))


def _window_moments(
    rows: Rows, ridge: Array | None, windows: Windows, *, expanding: bool, **_: object
) -> Moments:
    start, end, order, halvings = jax.tree.map(jnp.asarray, windows)
    ordered = rows if order is None else take(rows, order)
    members = window_moments(ordered, ridge, start, end, halvings, expanding=expanding)
    if order is None:
        return members
    runs, common = take((members.runs, members.common), _inverse(order))
    return members._replace(runs=runs, common=common)


def _inverse(order: Numbers) -> Array:
    """Where each row comes in an order."""
    places = np.arange(len(order), dtype=np.int32)
    return jnp.zeros_like(places).at[order].set(places)


_SOLVE_WINDOWS = members_kernel(
    "solve_windows", _solve_windows, _window_moments, lambda of, **_: len(of.start)
)
_fit_windows = partial(fit_members, _SOLVE_WINDOWS, keep_empty=False, expanding=False)
