"""Data frames and series, through Narwhals."""

from collections import Counter
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import get_pandas, get_pyarrow, is_into_lazyframe
from numpy.typing import NDArray

from linreg_fn._inputs.table import Names, Table, listing

ENCODE_TEXT = "Encode it as 0/1 columns (pandas.get_dummies, or to_dummies in Polars), or drop it."
ENCODE_TIME = "Encode it as a number, such as days since an origin, or drop it."

Series = nw.Series[Any]
_Frame = nw.DataFrame[Any]


def as_frame(value: Any, argument: str) -> _Frame | Series | None:
    """`value` as a Narwhals frame or series, or None if it is neither."""
    if arrow := get_pyarrow():
        if isinstance(value, arrow.RecordBatch):
            value = arrow.Table.from_batches([value])
        elif isinstance(value, arrow.Array):
            value = arrow.chunked_array([value])
    pandas = get_pandas()
    if pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        value = pandas.Series(value)
    if is_into_lazyframe(value):
        raise TypeError(f"{argument} is a lazy frame. Collect it first.")
    try:
        frame = nw.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{argument} has repeated column names. {error}") from None
    return frame if isinstance(frame, nw.DataFrame | nw.Series) else None


def read_frame(frame: _Frame | Series, argument: str, columns: Names) -> Table:
    """The numbers of a frame or series: those of `columns`, in that order, if it is given."""
    if isinstance(frame, nw.Series):
        return _read_series(frame, argument, columns)
    present = tuple(map(str, frame.columns))
    names = present if columns is None else columns
    parts = [
        _read_column(frame.get_column(frame.columns[at]), f"column {name!r} of {argument}")
        for name, at in zip(names, _positions(names, present, argument), strict=True)
    ]
    single = bool(parts) and all(part.dtype == np.float32 for part in parts)
    values = np.empty((len(frame), len(parts)), np.float32 if single else np.float64, order="F")
    for at, part in enumerate(parts):
        values[:, at] = part
    return Table(argument, values, names, nw.maybe_get_index(frame))


def read_objects(values: NDArray[Any], place: str) -> NDArray[np.float64]:
    """Python objects as floats, with NaN for a missing one. Text is never parsed."""
    pandas = get_pandas()
    missing = {type(None), type(pandas.NA)} if pandas else {type(None)}
    for kind in dict.fromkeys(map(type, values.flat)):
        if kind not in missing and not issubclass(kind, Real | Decimal | np.bool_):
            temporal = hasattr(kind, "strftime") or hasattr(kind, "total_seconds")
            advice = ENCODE_TIME if temporal else ENCODE_TEXT
            raise TypeError(f"{place} holds {kind.__name__} values, not real numbers. {advice}")
    numbers = [np.nan if type(item) in missing else float(item) for item in values.flat]
    return np.array(numbers, np.float64).reshape(values.shape)


def _read_series(series: Series, argument: str, columns: Names) -> Table:
    """A column, or a row that was taken from a pandas frame and has its names as the index."""
    name = None if series.name in (None, "") else str(series.name)
    index = nw.maybe_get_index(series)
    if columns and index is not None and columns != (name,):
        # A long index of numbers is that of a column, and not worth reading.
        labels = tuple(map(str, index)) if len(columns) > 1 or index.dtype.kind == "O" else ()
        if not set(columns).isdisjoint(labels) or (len(columns) > 1 and index.dtype.kind == "O"):
            row = series.to_native().iloc[_positions(columns, labels, argument)]
            cells = row.to_numpy(dtype=object)
            for at, column in enumerate(columns):
                read_objects(cells[at : at + 1], f"column {column!r} of {argument}")
            return Table(argument, _read_column(nw.from_native(row, series_only=True), argument))
    # A series that bears a feature's name is that column, even if it is as long as a row.
    if name is None or (columns is not None and len(columns) != 1 and name not in columns):
        return Table(argument, _read_column(series, argument), None, index)
    _positions(columns or (), (name,), argument)
    return Table(argument, _read_column(series, f"column {name!r} of {argument}"), (name,), index)


def _positions(wanted: tuple[str, ...], present: tuple[str, ...], argument: str) -> list[int]:
    counts = Counter(present)
    if missing := [repr(name) for name in wanted if not counts[name]]:
        raise ValueError(
            f"{argument} is missing the column{'s' * (len(missing) > 1)} {listing(missing)}. "
            f"It has {listing([repr(name) for name in present]) or 'none'}."
        )
    if repeated := [repr(name) for name in dict.fromkeys(wanted) if counts[name] > 1]:
        raise ValueError(f"{argument} has repeated column names: {listing(repeated)}.")
    position = {name: at for at, name in enumerate(present)}
    return [position[name] for name in wanted]


def _read_column(column: Series, place: str) -> NDArray[Any]:
    dtype = column.dtype
    if dtype.is_temporal():
        raise TypeError(f"{place} holds dates or times ({dtype}). {ENCODE_TIME}")
    if dtype in (nw.String, nw.Categorical, nw.Enum, nw.Binary) or dtype.is_nested():
        # With no value to go by, a library may call a column text.
        if column.null_count() == len(column):
            return np.full(len(column), np.nan)
        name = "categorical" if dtype == nw.Enum else type(dtype).__name__.lower()
        kind = "text" if dtype == nw.String else f"{name} values"
        raise TypeError(f"{place} holds {kind}, not numbers. {ENCODE_TEXT}")
    if dtype.is_integer() and dtype.base_type() in (nw.Int128, nw.UInt128):
        column = column.cast(nw.Float64)
    values = np.asarray(column.to_numpy())
    if values.dtype.kind == "O":
        return read_objects(values, place)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{place} holds {values.dtype} values, not real numbers.")
    if dtype.is_float():
        return values.astype(np.float32) if values.dtype == np.float16 else values
    # Polars gives small integers with nulls as float32, which would pass for the user's choice.
    return values.astype(np.float64) if values.dtype.kind == "f" and dtype != nw.Unknown else values
