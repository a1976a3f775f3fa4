"""A column of labels as its distinct values, in the order of `numpy.unique`, and positions in them.

Each function returns `(levels, codes)` with `levels[codes]` equal to the column, except that a
missing label has the code `MISSING`. No function sorts more than numbers or the distinct values.
"""

import itertools
from collections import defaultdict
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
from numpy.typing import NDArray

from linreg_fn._data.frames import Series, in_common_type

MISSING = -1
# Integers are looked up in a table of their whole range, if that is at most this many a row.
_MAX_RANGE_PER_ROW = 8

Factors = tuple[NDArray[Any], NDArray[np.int32]]


def factorise(column: Series | NDArray[Any]) -> Factors:
    """The levels and codes of any concrete column."""
    if not isinstance(column, np.ndarray):
        return _factorise_series(column)
    if isinstance(column, np.ma.MaskedArray):
        present = ~np.ma.getmaskarray(column)
        return _with_missing(factorise(column.data[present]), present)
    if column.dtype.kind in "OUST":
        return _factorise_objects(column.tolist())
    if column.dtype.kind not in "biu" and not (present := column == column).all():  # NaN and NaT
        return _with_missing(factorise(column[present]), present)
    if column.dtype.kind in "mM":
        ticks, codes = factorise(column.astype(np.int64))
        return ticks.astype(column.dtype), codes
    if column.dtype.kind in "iu" and len(column):
        low, high = column.min(), column.max()
        if int(high) - int(low) < _MAX_RANGE_PER_ROW * len(column):
            return _factorise_range(column, low, int(high) - int(low) + 1)
    levels, inverse = np.unique(column, return_inverse=True)
    return levels, inverse.astype(np.int32)


def occurring(codes: NDArray[Any], count: int) -> NDArray[np.bool_]:
    """Which of the codes from 0 to `count` − 1 some row has."""
    occurs = np.zeros(count, bool)
    occurs[codes] = True
    return occurs


def _factorise_range(column: NDArray[Any], low: np.integer[Any], span: int) -> Factors:
    # Unsafe casts wrap both sides alike, so the difference is exact even for uint64.
    offsets = np.subtract(column, low, dtype=np.intp, casting="unsafe")
    occurs = occurring(offsets, span)
    levels = np.flatnonzero(occurs).astype(column.dtype) + low
    if len(levels) == span:
        return levels, offsets.astype(np.int32)
    return levels, (np.cumsum(occurs, dtype=np.int32) - 1).take(offsets)


def _factorise_objects(labels: list[Any]) -> Factors:
    seen: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    appearance = np.fromiter(map(seen.__getitem__, labels), np.int32, len(labels))
    levels = [label for label in seen if not _is_missing(label)]
    try:
        levels = sorted(levels)
    except TypeError:  # Labels of several types have no order but that of their text.
        levels = sorted(levels, key=str)
    code = np.full(len(seen), MISSING, np.int32)
    code[[seen[level] for level in levels]] = np.arange(len(levels))
    return np.fromiter(levels, object, len(levels)), code[appearance]


def _is_missing(label: object) -> bool:
    # NaN and NaT differ from themselves, and pandas' NA answers every comparison with NA.
    same = label == label
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def _factorise_series(series: Series) -> Factors:
    if series.dtype in (nw.Struct, nw.List, nw.Array):
        raise TypeError(
            f"A label is one value, such as a number, a word or a date, not a {series.dtype}. To "
            "group by several fields, join them into one text first."
        )
    series = in_common_type(series)
    if series.implementation.is_pandas_like():
        return _in_order(*series.to_native().factorize())
    # With a null among them, integer ids would come out as floats, and large ones would merge.
    if series.null_count():
        return _with_missing(factorise(series.drop_nulls()), ~series.is_null().to_numpy())
    if series.dtype in (nw.Categorical, nw.Enum):
        series = _decode(series)
    if series.dtype == nw.String and len(series):
        distinct = series.unique().to_list()
        codes = series.replace_strict(distinct, range(len(distinct)), return_dtype=nw.Int32)
        return _in_order(codes.to_numpy(), np.array(distinct, object))
    if series.dtype in (nw.Int128, nw.UInt128):
        return _factorise_objects(series.to_list())
    return factorise(series.to_numpy())


def _decode(series: Series) -> Series:
    """The values of a categorical column. Only Arrow's may be anything but text."""
    if not series.implementation.is_pyarrow():
        return series.cast(nw.String)
    native = series.to_native()
    values: Series = nw.from_native(native.cast(native.type.value_type), series_only=True)
    return values


def _in_order(codes: NDArray[Any], distinct: Any) -> Factors:
    """Sort the levels that a data frame's library found by hashing."""
    levels, position = factorise(np.asarray(distinct))
    return levels, np.append(position, np.int32(MISSING))[codes]


def _with_missing(factors: Factors, present: NDArray[np.bool_]) -> Factors:
    codes = np.full(len(present), MISSING, np.int32)
    levels, codes[present] = factors
    return levels, codes
