"""Which float dtype a call works in, and whether the data survive the cast."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from linreg_fn._inputs.table import Numbers, Table
from linreg_fn._inputs.tracing import is_readable, without_compiling

FLOAT32: np.dtype[Any] = np.dtype(np.float32)
FLOAT64: np.dtype[Any] = np.dtype(np.float64)

# The part of its standard deviation by which rounding may move a column: a slope then keeps
# about three digits at worst.
MAX_MOVE = 1e-3
_ROUNDOFF = float(np.finfo(np.float32).eps) / 2
_LARGEST = float(np.finfo(np.float32).max)
# XLA flushes anything smaller to zero.
_SMALLEST = float(np.finfo(np.float32).tiny)

ENABLE_X64 = 'enable x64 with jax.config.update("jax_enable_x64", True)'


def default_float() -> np.dtype[Any]:
    """float64 with x64 on, and float32 with it off."""
    return jax.dtypes.canonicalize_dtype(FLOAT64)


def is_float(values: Numbers) -> bool:
    """Whether `values` has a float dtype of its own, unlike a traced Python number."""
    floating = values.dtype.kind == "f" or jnp.issubdtype(values.dtype, jnp.floating)
    return floating and not getattr(values, "weak_type", False)


def float_dtype(*arrays: Numbers) -> np.dtype[Any]:
    """The dtype that holds all of `arrays`.

    Integers and booleans count as the default float, half precision as float32, and weakly typed
    floats follow the others.
    """
    single = False
    for values in arrays:
        if is_float(values) and values.dtype.itemsize <= FLOAT32.itemsize:
            single = True
        elif not (values.dtype.kind == "f" and getattr(values, "weak_type", False)):
            return default_float()
    return FLOAT32 if single else default_float()


def as_float(
    table: Table,
    dtype: np.dtype[Any],
    *,
    keep: Literal["spread", "range"] | None = None,
    weights: Numbers | None = None,
    columns: Numbers | None = None,
) -> Numbers:
    """The table's values in `dtype`. Host data is cast on the host, so that nothing wraps.

    Args:
        table: What to cast. With `keep`, it has at most two axes.
        dtype: float32 or float64.
        keep: What a cast to float32 must keep of each concrete column, or else raise. "range"
            refuses one that overflows, or vanishes as a whole. "spread" also refuses one that
            rounding would blur, such as timestamps.
        weights: Rows of weight zero are left out of that check.
        columns: So are the columns where this mask is false.
    """
    values = table.values
    if values.dtype == dtype and not getattr(values, "weak_type", False):
        return values
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        cast = without_compiling(lambda array: array.astype(dtype), values)
    lossy = dtype == FLOAT32 and values.dtype.itemsize >= 4 and values.dtype != FLOAT32
    if keep and lossy and values.size and is_readable(values):
        _check_narrowing(table, weights, columns, spread=keep == "spread")
    return cast


def _check_narrowing(
    table: Table, weights: Numbers | None, columns: Numbers | None, *, spread: bool
) -> None:
    values = np.asarray(table.values)
    rows = values.reshape(len(values) if values.ndim else 1, -1)
    known = weights is None or is_readable(weights)
    if weights is not None and known and not (live := np.asarray(weights) > 0).all():
        rows = rows[live]
    if not len(rows):
        return
    used = np.asarray(columns) if columns is not None and is_readable(columns) else None
    low, high = rows.min(axis=0), rows.max(axis=0)
    # Rounding moves a value by at most roundoff·size, and n values that span a width have a
    # standard deviation of at least width/√(2n). So most columns are cleared by their extremes.
    least_width = _ROUNDOFF * (2 * len(rows)) ** 0.5 / MAX_MOVE if spread else 0.0
    for at, (bottom, top) in enumerate(zip(low.tolist(), high.tolist(), strict=True)):
        if used is not None and not used[at]:
            continue
        size = max(-bottom, top)
        in_range = size == 0 or _SMALLEST / _ROUNDOFF <= size <= _LARGEST
        if not (in_range and (top == bottom or top - bottom >= least_width * size)):
            column = rows[:, at]
            # Under traced weights a huge value may be a dead row's, and else shows in the status.
            usable = np.isfinite(column) if known else np.abs(column) <= _LARGEST
            _check_column(column[usable], table.place(at), spread=spread)


def _check_column(column: NDArray[Any], place: str, *, spread: bool) -> None:
    # An int64 has more digits than a float64.
    exact: NDArray[Any] = column.astype(np.float64 if column.dtype.kind == "f" else np.longdouble)
    size = np.abs(exact).max(initial=0)
    if size > _LARGEST or 0 < size < _SMALLEST:
        raise ValueError(
            f"{place} has values of size {size:.3g}, outside the range of float32. "
            f"Either {ENABLE_X64} and pass float64 data, or change its units."
        )
    if not spread or (exact == exact[:1]).all():
        return
    rounded = np.where(np.abs(exact) < _SMALLEST, 0, exact).astype(np.float32)
    move, deviation = np.abs(exact - rounded).max(), (exact - exact[0]).std()
    if move > MAX_MOVE * deviation:
        other = "change its units" if size < _SMALLEST / _ROUNDOFF else "subtract an origin"
        raise ValueError(
            f"{place} does not fit in float32: rounding would move its values by up to {move:.3g}, "
            f"and their standard deviation is {deviation:.3g}. Either {ENABLE_X64}, or {other} "
            "before the call."
        )
