"""Data frames and series, through Narwhals."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
from narwhals.stable.v1.dependencies import get_pandas, get_pyarrow
from numpy.typing import NDArray

from linreg_fn._data.foreign import plain_dtype, with_plain_dtype
from linreg_fn._data.table import Names, Table, listing
from linreg_fn._data.text import (
    ENCODE_TEXT,
    ENCODE_TIME,
    NotNumbers,
    diagnose_text,
    read_each,
    read_objects,
)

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
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        value = in_native_order(value)
    try:
        frame = nw.from_native(value, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{argument} has repeated column names. {error}") from None
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame | nw.Series):
        return None
    if isinstance(frame, nw.LazyFrame) or nw.get_level(frame) != "full":
        raise TypeError(f"{argument} is a lazy frame. Collect it first.")
    return frame


def in_common_type(series: Series) -> Series:
    """An Arrow column, out of any pandas, in a type that Narwhals and Arrow's functions know."""
    arrow, native = get_pyarrow(), series.to_native()
    if series.implementation.is_pandas() and isinstance(native.dtype, get_pandas().ArrowDtype):
        native = native.array.__arrow_array__()
    elif not series.implementation.is_pyarrow():
        return series
    if arrow.types.is_run_end_encoded(native.type):
        native = arrow.compute.run_end_decode(native)

    def common(kind: Any) -> Any:
        if arrow.types.is_dictionary(kind):
            return arrow.dictionary(kind.index_type, common(kind.value_type), kind.ordered)
        if arrow.types.is_decimal(kind) and kind.bit_width < 128:
            return arrow.decimal128(kind.precision, kind.scale)
        if arrow.types.is_decimal256(kind) or arrow.types.is_float16(kind):
            return arrow.float64()
        newer = {
            "string_view": "large_string",
            "binary_view": "large_binary",
            "date64[ms]": "date32",
        }
        return arrow.type_for_alias(newer[str(kind)]) if str(kind) in newer else kind

    if (kind := common(native.type)) != native.type:
        native = native.cast(kind)
    converted: Series = nw.from_native(native, series_only=True)
    return converted


def in_native_order(value: Any) -> Any:
    """A frame or a series of pandas, which holds a foreign byte order but cannot work on it."""
    dtypes = value.dtypes.tolist() if value.ndim == 2 else [value.dtype]
    foreign = [at for at, d in enumerate(dtypes) if isinstance(d, np.dtype) and not d.isnative]
    if not foreign:
        return value
    if value.ndim == 1:
        return value.astype(plain_dtype(value.dtype))
    value = value.copy(deep=False)
    for at in foreign:
        value.isetitem(at, in_native_order(value.iloc[:, at]))
    return value


def read_frame(frame: _Frame | Series, argument: str, columns: Names) -> Table:
    """The numbers of a frame or series: those of `columns`, in that order, if it is given."""
    if isinstance(frame, nw.Series):
        return _read_series(frame, argument, columns)
    present = tuple(map(str, frame.columns))
    names = present if columns is None else columns
    positions = _positions(names, present, argument)
    if names and names != present:
        frame = frame[:, positions]
    values = _read_whole(frame) if names else np.empty((len(frame), 0))
    if values is None:
        calls = [
            (frame.get_column(name), f"column {str(name)!r} of {argument}")
            for name in frame.columns
        ]
        parts = read_each(_read_column, calls)
        values = np.array(parts, _common_dtype(part.dtype for part in parts)).T
    return Table(argument, values, names, nw.maybe_get_index(frame))


def _read_whole(frame: _Frame) -> NDArray[Any] | None:
    """A frame of plain numbers in one call: a view, where its library holds one block of floats."""
    if frame.implementation.is_pandas():
        native = frame.to_native()
        dtypes = set(native.dtypes.to_numpy())
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return with_plain_dtype(np.asarray(native.to_numpy(_common_dtype(dtypes))))
    elif frame.implementation.is_polars():
        kinds = frame.schema.dtypes()
        if kinds[0] in (nw.Float32, nw.Float64) and kinds.count(kinds[0]) == len(kinds):
            return frame.to_numpy()
    return None


def _common_dtype(dtypes: Iterable[np.dtype[Any]]) -> type[np.floating[Any]]:
    single = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes)
    return np.float32 if single else np.float64


def _read_series(series: Series, argument: str, columns: Names) -> Table:
    """A column, or a row that was taken from a pandas frame and has its names as the index."""
    name = None if series.name in (None, "") else str(series.name)
    index = nw.maybe_get_index(series)
    if columns and index is not None and columns != (name,):
        # A long index of numbers is that of a column, and not worth reading.
        labels = tuple(map(str, index)) if len(columns) > 1 or index.dtype.kind == "O" else ()
        if not set(columns).isdisjoint(labels):
            row = series.to_native().iloc[_positions(columns, labels, argument)]
            places = (f"column {column!r} of {argument}" for column in columns)
            read_each(read_objects, zip(row.to_numpy(dtype=object)[:, None], places, strict=True))
            return Table(argument, _read_column(nw.from_native(row, series_only=True), argument))
    # A series that bears a feature's name is that column, even if it is as long as a row.
    labelled = index is not None and index.dtype.kind == "O"
    if columns and len(columns) > 1 and (labelled or name in columns):
        raise ValueError(
            f"{_missing([c for c in columns if c != name], argument)} It is a series, and one "
            f"column is too few: pass a frame of all {len(columns)}, or a series indexed by them."
        )
    if name is None or (columns is not None and len(columns) != 1):
        return Table(argument, _read_column(series, argument), None, index)
    _positions(columns or (), (name,), argument)
    return Table(argument, _read_column(series, f"column {name!r} of {argument}"), (name,), index)


def _missing(names: list[str], argument: str) -> str:
    quoted = [repr(name) for name in names]
    return f"{argument} is missing the column{'s' * (len(names) > 1)} {listing(quoted)}."


def _positions(wanted: tuple[str, ...], present: tuple[str, ...], argument: str) -> list[int]:
    counts = Counter(present)
    if missing := [name for name in wanted if not counts[name]]:
        has = listing([repr(name) for name in present]) or "none"
        raise ValueError(f"{_missing(missing, argument)} It has {has}.")
    if repeated := [repr(name) for name in dict.fromkeys(wanted) if counts[name] > 1]:
        raise ValueError(f"{argument} has repeated column names: {listing(repeated)}.")
    position = {name: at for at, name in enumerate(present)}
    return [position[name] for name in wanted]


def _read_column(column: Series, place: str) -> NDArray[Any]:
    dtype = column.dtype
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        raise NotNumbers((f"{place} holds dates or times ({dtype})", ENCODE_TIME))
    if dtype in (nw.String, nw.Categorical, nw.Enum, nw.List, nw.Array, nw.Struct):
        # With no value to go by, a library may call a column text.
        if column.null_count() == len(column):
            return np.full(len(column), np.nan)
        if dtype == nw.String:
            raise diagnose_text(column.to_list(), place, "text", nw.maybe_get_index(column))
        name = "categorical" if dtype == nw.Enum else type(dtype).__name__.lower()
        raise NotNumbers((f"{place} holds {name} values, not numbers", ENCODE_TEXT))
    if dtype in (nw.Int128, nw.UInt128):
        column = column.cast(nw.Float64)
    values = with_plain_dtype(np.asarray(column.to_numpy()))
    if values.dtype.kind == "O":
        return read_objects(values, place, nw.maybe_get_index(column))
    if values.dtype.kind not in "biuf":
        raise NotNumbers((f"{place} holds {values.dtype} values, not real numbers", ""))
    # Polars gives small integers with nulls as float32, which would pass for the user's choice.
    if values.dtype == np.float32 and dtype not in (nw.Float32, nw.Unknown):
        return values.astype(np.float64)
    return values
