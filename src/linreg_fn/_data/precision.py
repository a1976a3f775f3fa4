"""Which float dtype a call works in, and whether the data survive the cast."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from linreg_fn._data.sparse import Sparse
from linreg_fn._data.table import Table
from linreg_fn._runtime.placement import Numbers, is_readable, without_compiling

FLOAT32: np.dtype[Any] = np.dtype(np.float32)
FLOAT64: np.dtype[Any] = np.dtype(np.float64)

# The part of its standard deviation by which rounding may move a column: a slope then keeps
# about three digits at worst.
MAX_MOVE = 1e-3
_ROUNDOFF = float(np.finfo(np.float32).eps) / 2
_LARGEST = float(np.finfo(np.float32).max)
# XLA flushes anything smaller to zero.
SMALLEST = float(np.finfo(np.float32).tiny)
# Long columns are first judged by every 31st row: a prime, so that few cycles keep step with it.
_SAMPLE_STRIDE, _LEAST_SAMPLED = 31, 2048

Keep: TypeAlias = Literal["spread", "range"] | None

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
    keep: Keep = None,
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
    overflows: list[str] = []
    with np.errstate(all="ignore", over="call", call=lambda flag, _: overflows.append(flag)):
        cast = without_compiling(lambda array: array.astype(dtype), values)
    lossy = dtype == FLOAT32 and values.dtype.itemsize >= 4 and values.dtype != FLOAT32
    if keep and lossy and isinstance(values, Sparse):
        _check_sparse_narrowing(table, values, weights, columns, spread=keep == "spread")
    elif keep and lossy and values.size and is_readable(values):
        _check_narrowing(table, weights, columns, spread=keep == "spread", overflow=bool(overflows))
    return cast


def _check_narrowing(
    table: Table, weights: Numbers | None, columns: Numbers | None, *, spread: bool, overflow: bool
) -> None:
    values = np.asarray(table.values)
    rows = values.reshape(len(values) if values.ndim else 1, -1)
    known = weights is None or is_readable(weights)
    live = np.asarray(weights) > 0 if weights is not None and known else None
    stride = 1 if len(rows) < _LEAST_SAMPLED else _SAMPLE_STRIDE
    sample = rows[::stride] if live is None else rows[::stride][live[::stride]]
    used = np.asarray(columns) if columns is not None and is_readable(columns) else None
    doubtful = range(rows.shape[1]) if overflow else _doubtful(sample, len(rows), spread=spread)
    for at in doubtful:
        if used is None or used[at]:
            column = rows[:, at].copy() if live is None else rows[:, at][live]
            # Under traced weights a huge value may be a dead row's, and else shows in the status.
            usable = np.isfinite(column) if known else np.abs(column) <= _LARGEST
            _check_column(column[usable], table.place(at), spread=spread)


def _check_sparse_narrowing(
    table: Table, x: Sparse, weights: Numbers | None, columns: Numbers | None, *, spread: bool
) -> None:
    """A column with a zero has √(2n)·σ ≥ its largest value, which nearly always proves it safe."""
    live = None if weights is None else np.asarray(weights) > 0
    n = len(x) if live is None else int(live.sum())
    _, indices, values = (x if columns is None else x.only(columns)).entries(live)
    kept = np.isfinite(values) & (values != 0)
    indices, values = indices[kept], values[kept]
    size, counts = np.zeros(x.p), np.bincount(indices, minlength=x.p)
    np.maximum.at(size, indices, np.abs(values, dtype=np.float64))
    safe = (counts < n) & (size <= _LARGEST)
    safe &= (_ROUNDOFF * size + SMALLEST) * math.sqrt(2 * n) <= MAX_MOVE * size
    doubtful = ~safe & (counts > 0)
    chosen = np.flatnonzero(doubtful[indices])
    in_order = values[chosen[np.argsort(indices[chosen], kind="stable")]]
    for at, end in zip(np.flatnonzero(doubtful), np.cumsum(counts[doubtful]), strict=True):
        column = np.pad(in_order[end - counts[at] : end], (0, n - counts[at]))
        _check_column(column, table.place(int(at)), spread=spread)


def _doubtful(sample: NDArray[Any], n: int, *, spread: bool) -> Sequence[int]:
    """The columns of `n` rows that a sample of them does not prove safe, short of overflow.

    Let σ be a column's standard deviation, and a one of its values. Disjoint pairs of its values
    have Σ difference² ≤ 2nσ², which bounds σ from below. It also puts every value within √(2n)·σ
    of a, so rounding moves none by more than roundoff·(|a| + √(2n)·σ) + smallest.
    """
    half = len(sample) // 2
    if not len(sample):
        return range(sample.shape[1])
    with np.errstate(all="ignore"):
        differences = np.subtract(sample[:half], sample[half : 2 * half], dtype=np.float64)
        sums = np.einsum("ij,ij->j", differences, differences).tolist()
    share = MAX_MOVE - _ROUNDOFF * math.sqrt(2 * n)

    def is_safe(value: float, squares: float) -> bool:
        allowed = share * math.sqrt(squares / (2 * n))
        in_range = SMALLEST <= abs(value) < math.inf
        return _ROUNDOFF * abs(value) + SMALLEST <= allowed < math.inf or (in_range and not spread)

    pairs = zip(sample[0].tolist(), sums, strict=True)
    return [at for at, pair in enumerate(pairs) if not is_safe(*pair)]


def _check_column(column: NDArray[Any], place: str, *, spread: bool) -> None:
    if ((column == 0) | (column == 1)).all():  # The ones of a design, or a rare dummy.
        return
    # An int64 has more digits than a float64.
    exact: NDArray[Any] = column.astype(np.float64 if column.dtype.kind == "f" else np.longdouble)
    size = np.abs(exact).max(initial=0)
    if size > _LARGEST or 0 < size < SMALLEST:
        raise ValueError(
            f"{place} has values of size {size:.3g}, outside the range of float32. "
            f"Either {ENABLE_X64} and pass float64 data, or change its units."
        )
    if not spread or (exact == exact[:1]).all():
        return
    rounded = np.where(np.abs(exact) < SMALLEST, 0, exact).astype(np.float32)
    move, deviation = np.abs(exact - rounded).max(), (exact - exact[0]).std()
    if move > MAX_MOVE * deviation:
        raise blurred(place, move, deviation, tiny=size < SMALLEST / _ROUNDOFF)


def blurred(
    place: str, move: float, deviation: float, *, tiny: bool, when: str = "before the call"
) -> ValueError:
    """The error for a column that float32 moves by too much. A `tiny` one underflows."""
    return ValueError(
        f"{place} does not fit in float32: rounding would move its values by up to {move:.3g}, and "
        f"their standard deviation is {deviation:.3g}. Either {ENABLE_X64}, or "
        f"{'change its units' if tiny else 'subtract an origin'} {when}."
    )
