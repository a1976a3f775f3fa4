"""Which group each row is in: the arguments `groups`, `by` and `folds`.

A label is any value that rows share. A code is a group's position in the results, from 0.
"""

from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import narwhals.stable.v1 as nw
import numpy as np
from jax import Array
from numpy.typing import NDArray

from linreg_fn._data.factorise import MISSING, factorise
from linreg_fn._data.foreign import is_lossy, join_masks, with_plain_dtype
from linreg_fn._data.frames import Series, as_frame
from linreg_fn._data.table import ArrayLike
from linreg_fn._data.text import refuse_names_of_labels
from linreg_fn._runtime.placement import Numbers, is_readable

Labels = ArrayLike | Sequence[Hashable] | Sequence[Sequence[Hashable]]
"""What public functions take as labels or codes: one column, or several."""

_Column = Series | Numbers
# By the birthday bound, so many rows repeat a level even if there are millions.
_FIRST_ROWS = 2**13


class Grouping(NamedTuple):
    """One way of dividing rows into groups.

    Attributes:
        codes: `(n,)` int32, on the host unless the labels are traced. A row with no group has the
            code `count`. It is a row of weight zero, unless the labels or the weights are traced.
        count: The number of groups.
        levels: Each group's label, or None if some group has none that is known.
    """

    codes: Numbers
    count: int  # type: ignore[assignment]
    levels: NDArray[Any] | None = None


def read_labels(value: object, argument: str, n: int, weights: Numbers | None = None) -> Grouping:
    """A group for each label that occurs, in the order of `numpy.unique`. Numbers are labels too.

    Traced labels are ranked by a sort, and get room for `n` groups.

    Raises:
        ValueError: If the shape is not `(n,)`, or a live row has no label.
    """
    column = _read_column(value, argument, n)
    if isinstance(column, Array) and not is_readable(column):
        return Grouping(_rank(jax.lax.stop_gradient(column)), n)
    levels, codes = factorise(np.asarray(column) if isinstance(column, Array) else column)
    if (missing := codes == MISSING).any():
        for row in first_live(missing, weights):
            raise ValueError(
                f"{argument} has no label for row {row}: it is missing. Fill it in, or leave such "
                "rows out with a weight of zero."
            )
        codes = np.where(missing, np.int32(len(levels)), codes)
    return Grouping(codes, len(levels), levels)


def read_groups(
    value: object,
    argument: str,
    n: int,
    weights: Numbers | None = None,
    count: int | None = None,
    count_argument: str = "num_groups",
) -> Grouping:
    """As `read_labels`, unless the caller gave `count`, as their `count_argument`.

    Then there are so many groups, and numbers and booleans are codes, unless their column is
    categorical.

    Raises:
        ValueError: Also if a live row has a number that is not a code, if there are more labels
            than `count`, or if `value` is traced and `count` is not given.
    """
    column = _read_column(value, argument, n)
    if isinstance(column, Array) and not is_readable(column):
        if count is None:
            raise ValueError(
                f"{count_argument} is needed when {argument} is traced, and is static under jit."
            )
        return Grouping(_traced_codes(column, count), count)
    if count is not None and (numbers := _as_numbers(column)) is not None:
        return _host_codes(numbers, argument, weights, count, count_argument)
    codes, found, levels = read_labels(column, argument, n, weights)
    if count is None or count == found:
        return Grouping(codes, found, levels)
    if count < found:
        raise ValueError(
            f"{argument} has {found} labels, but {count_argument} is {count}. Leave it out."
        )
    return Grouping(np.where(codes == found, np.int32(count), codes), count)


def is_nested(inner: Numbers, outer: Numbers) -> bool:
    """Whether the rows that share a code in `inner` share one in `outer`. Both are concrete."""
    if np.array_equal(inner, outer):
        return True
    parent = np.zeros(int(inner.max(initial=0)) + 1, np.int32)
    # Where they do not, the first rows nearly always show it.
    for rows in slice(_FIRST_ROWS), slice(None):
        parent[inner[rows]] = outer[rows]
        if (parent.take(inner[rows]) != outer[rows]).any():
            return False
    return True


def as_plain_labels(levels: NDArray[Any]) -> NDArray[Any]:
    """Labels that are Python objects, in NumPy's own type for them if that keeps each as it is."""
    if levels.dtype != object or len(kinds := set(map(type, levels))) != 1:
        return levels
    if not issubclass(kinds.pop(), str | bytes | int | float | np.generic):
        return levels
    plain = np.array(levels.tolist())
    same = all(type(a) is type(b) and a == b for a, b in zip(plain.tolist(), levels, strict=True))
    return plain if same or isinstance(levels[0], np.generic) else levels


def split_ways(value: Any, argument: str, n: int) -> dict[str, object]:
    """The columns of an `(n,)` or `(n, q)` argument, under the names that messages give them."""
    table = _as_labels(value, argument, n)
    if len(table.shape) not in (1, 2) or table.shape[0] != n or table.shape[1:] == (0,):
        raise ValueError(
            f"{argument} must have shape ({n},), or ({n}, q) for q ways, not {table.shape}."
        )
    if isinstance(table, nw.DataFrame):
        return {f"column {str(way.name)!r} of {argument}": way for way in table.iter_columns()}
    if isinstance(table, nw.Series) or table.ndim == 1:
        return {argument: table}
    if is_readable(table):
        table = np.asanyarray(table)
    return {f"column {at} of {argument}": table[:, at] for at in range(table.shape[1])}


def _as_labels(value: Any, argument: str, n: int) -> nw.DataFrame[Any] | _Column:
    value = join_masks(value)
    if isinstance(value, Array | np.ndarray):
        return with_plain_dtype(value) if isinstance(value, np.ndarray) else value
    if getattr(value, "nlevels", 1) > 1:  # A pandas MultiIndex, such as (firm, year).
        value = value.to_frame()
    refuse_names_of_labels(value, argument, n)
    if (frame := as_frame(value, argument)) is not None:
        return frame
    if not isinstance(value, list | tuple):
        return with_plain_dtype(np.asarray(value))
    try:
        numbers = np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except ValueError as error:
        raise ValueError(f"{argument} is not a rectangular array: {error}") from None
    return np.asarray(value, object) if is_lossy(numbers) else with_plain_dtype(numbers)


def _read_column(value: object, argument: str, n: int) -> _Column:
    column = _as_labels(value, argument, n)
    if isinstance(column, nw.DataFrame) or column.shape != (n,):
        raise ValueError(
            f"{argument} must have shape ({n},), one for each row, not {column.shape}."
        )
    return column


def _as_numbers(column: _Column) -> NDArray[Any] | None:
    """A concrete column of numbers or booleans, with NaN for a missing one. Otherwise None."""
    if isinstance(column, nw.Series):
        if not (column.dtype.is_numeric() or column.dtype in (nw.Boolean, nw.Object)):
            return None
    elif isinstance(column, Array) or (type(column) is np.ndarray and column.dtype.kind in "biuf"):
        return np.asarray(column)
    elif column.dtype.kind not in "biufO":
        return None
    levels, codes = factorise(column)
    if levels.dtype.kind == "O":
        if not all(isinstance(level, Real | np.bool_) for level in levels):
            return None
        levels = levels.astype(np.float64)
    return np.append(levels, np.nan)[codes] if (codes == MISSING).any() else levels[codes]


def _host_codes(
    numbers: NDArray[Any], argument: str, weights: Numbers | None, count: int, count_argument: str
) -> Grouping:
    whole = numbers.dtype.kind in "biu"
    if whole and numbers.min(initial=0) >= 0 and int(numbers.max(initial=0)) < count:
        return Grouping(numbers.astype(np.int32), count)
    with np.errstate(invalid="ignore"):
        codes = numbers.astype(np.int32)
    valid = (codes >= 0) & (codes < count) & (codes == numbers)
    # Traced weights may mask any row, so bad codes then count as traced ones.
    for row in first_live(~valid, weights):
        raise ValueError(
            f"{argument} has {numbers[row]} in row {row}, and {count_argument} is {count}. With "
            f"{count_argument}, numbers are codes, from 0 to {count_argument} - 1. Without it they "
            "are labels."
        )
    return Grouping(np.where(valid, codes, np.int32(count)), count)


def first_live(flagged: NDArray[np.bool_], weights: Numbers | None) -> list[int]:
    """The first flagged row that is known to be live, if there is one."""
    if weights is not None:
        flagged = flagged & (np.asarray(weights) != 0 if is_readable(weights) else False)
    return [int(row) for row in np.flatnonzero(flagged)[:1]]


def _traced_codes(numbers: Array, count: int) -> Array:
    codes = numbers.astype(np.int32)
    # The round trip fails for a fraction, NaN, and a code too large for its new type.
    valid = (codes >= 0) & (codes < count) & (codes.astype(numbers.dtype) == numbers)
    return jnp.where(valid, codes, count)


@jax.jit
def _rank(labels: Array) -> Array:
    """How many distinct labels are less than each. NaN is a missing one."""
    order = jnp.argsort(labels)
    ordered = labels[order]
    starts = (ordered != jnp.roll(ordered, 1)) & (jnp.arange(len(labels)) > 0)
    codes = jnp.zeros(len(labels), np.int32).at[order].set(jnp.cumsum(starts, dtype=np.int32))
    return jnp.where(labels == labels, codes, len(labels))
