"""The caller's frame as pandas columns, which formulaic's transforms take, and the way back."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, TypeAlias

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linreg_fn._inputs import as_frame, listing, read_labels

Frame: TypeAlias = Any
"""A data frame of pandas, Polars or Arrow."""
Column: TypeAlias = Any
"""A pandas series of numbers, booleans, times or categories, indexed by position."""
Columns: TypeAlias = Mapping[str, Column]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

# What pandas may infer of Python objects that are real numbers.
_REAL = ("floating", "mixed-integer-float", "decimal", "empty")


def read_frame(data: object) -> nw.DataFrame[Any]:
    """An eager frame of any library. A dictionary of columns becomes one of pandas."""
    try:
        frame = as_frame(pd.DataFrame(data) if isinstance(data, dict) else data, "data")
    except (TypeError, ValueError) as error:
        raise ValueError(f"data cannot be read as a data frame: {error}") from None
    if not isinstance(frame, nw.DataFrame):
        raise ValueError(
            f"data must be a data frame of pandas, Polars or Arrow, not {type(data).__name__}."
        )
    return frame


def column_names(frame: nw.DataFrame[Any]) -> list[str]:
    """The names by which a formula knows the columns."""
    return [str(name) for name in frame.columns]


def check_present(wanted: Iterable[str], present: list[str], advice: str = "") -> None:
    """Refuse names that are not those of columns."""
    if unknown := [name for name in dict.fromkeys(wanted) if name not in present]:
        close = get_close_matches(unknown[0], present, n=1)
        guess = f" Did you mean {close[0]!r}?" if close else ""
        raise ValueError(
            f"data has no column {listing(quoted(unknown))}.{guess} "
            f"It has {listing(quoted(present)) or 'none'}. {advice}".strip()
        )


def quoted(labels: Iterable[object]) -> list[str]:
    """Labels as a message shows them."""
    return [repr(label) for label in labels]


def read_columns(frame: nw.DataFrame[Any], wanted: Iterable[str]) -> Columns:
    """The `wanted` columns. Text becomes categories, and integers keep all their digits."""
    wanted, present = list(dict.fromkeys(wanted)), column_names(frame)
    check_present(wanted, present)
    return {
        name: pd.Series(_read(frame.get_column(frame.columns[present.index(name)]), name))
        for name in wanted
    }


def as_categories(values: Any) -> Any:
    """Any labels as a pandas categorical: in its own order if it is one, and otherwise sorted."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return pd.Categorical(values)
    # Rows of weight zero may lack a label, and get the code `count`.
    codes, count, levels = read_labels(values, "data", len(values), np.zeros(len(values)))
    assert levels is not None
    return pd.Categorical.from_codes(np.where(codes == count, -1, codes), pd.Index(list(levels)))


def write_frame(columns: Mapping[str, NDArray[Any]], library: nw.Implementation) -> Frame:
    """A frame of `library`."""
    return nw.from_dict(dict(columns), backend=library.to_native_namespace()).to_native()


def _read(series: nw.Series[Any], name: str) -> Any:
    dtype, native = series.dtype, series.to_native()
    if dtype in (nw.List, nw.Array, nw.Struct):
        raise ValueError(f"Column {name!r} holds {dtype} values, not numbers or labels.")
    if series.implementation.is_pandas():
        if dtype == nw.Object:
            return _read_objects(native.to_numpy(), name)
        if isinstance(native.dtype, pd.CategoricalDtype) or native.dtype.kind in "mMc":
            return native.array
    if dtype.is_integer() or dtype == nw.Boolean:
        return _read_whole_numbers(series)
    if dtype.is_numeric():
        return series.cast(nw.Float64).to_numpy()
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        times, zone = pd.array(series.to_numpy()), getattr(dtype, "time_zone", None)
        return times.tz_localize("UTC").tz_convert(zone) if zone else times
    categories = as_categories(series)
    if (order := _declared_order(series)) is None:
        return categories
    return categories.set_categories(order, ordered=True)


def _read_whole_numbers(series: nw.Series[Any]) -> Any:
    boolean = series.dtype == nw.Boolean
    if series.dtype in (nw.Int128, nw.UInt128):
        series = series.cast(nw.Float64)
        return series.to_numpy()
    if not series.null_count():
        return series.to_numpy()
    values, missing = np.zeros(len(series), bool if boolean else np.int64), series.is_null()
    values[~missing.to_numpy()] = series.drop_nulls().to_numpy()
    return (pd.arrays.BooleanArray if boolean else pd.arrays.IntegerArray)(
        values, missing.to_numpy()
    )


def _read_objects(values: NDArray[Any], name: str) -> Any:
    """Python objects. Text is never taken for a number."""
    kind = pd.api.types.infer_dtype(values)
    if kind in _REAL:
        return np.where(pd.isna(values), np.nan, values).astype(np.float64)
    if kind in ("integer", "integer-na", "boolean"):
        return pd.array(values)
    if kind in ("date", "datetime"):
        return pd.to_datetime(values).array
    try:
        return as_categories(values)
    except TypeError as error:
        raise ValueError(f"Column {name!r} holds neither numbers nor labels: {error}.") from None


def _declared_order(series: nw.Series[Any]) -> list[object] | None:
    """The levels of a Polars enum or of an ordered Arrow dictionary."""
    native = series.to_native()
    if series.implementation.is_polars() and series.dtype == nw.Enum:
        return list(native.dtype.categories)
    if series.implementation.is_pyarrow() and getattr(native.type, "ordered", False):
        return list(native.combine_chunks().dictionary.to_pylist())
    return None
