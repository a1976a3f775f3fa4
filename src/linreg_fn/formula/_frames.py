"""The caller's frame as pandas columns, which formulaic's transforms take, and the way back.

Other libraries go through Narwhals. pandas does not, which spares a first call its imports.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, TypeAlias

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linreg_fn._data.foreign import join_masks
from linreg_fn._data.frames import as_frame, in_common_type, in_native_order
from linreg_fn._data.labels import read_labels
from linreg_fn._data.table import listing

Frame: TypeAlias = Any
"""A data frame of pandas, Polars or Arrow."""
Column: TypeAlias = Any
"""A pandas series of numbers, booleans, times or categories, indexed by position."""
Columns: TypeAlias = Mapping[str, Column]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

# What pandas may infer of Python objects that are real numbers.
_REAL = ("floating", "mixed-integer-float", "decimal", "empty")


@dataclass(frozen=True)
class Data:
    """The argument `data`.

    Attributes:
        frame: A frame of pandas, or of Narwhals around one of another library.
        names: The names by which a formula knows the columns.
        library: The name of the library of the caller's frame.
    """

    frame: Any
    names: list[str]
    library: str

    def __len__(self) -> int:
        return len(self.frame)

    def columns(self, wanted: Iterable[str]) -> Columns:
        """The `wanted` columns. Text becomes categories, and integers keep all their digits.

        They may share the caller's memory, so what keeps one or writes to it takes a copy.
        """
        wanted, counts = list(dict.fromkeys(wanted)), Counter(self.names)
        check_present(wanted, self.names)
        if repeated := [name for name in wanted if counts[name] > 1]:
            raise ValueError(f"data has repeated column names: {listed(repeated)}.")
        return {name: pd.Series(self._read(name), copy=False) for name in wanted}

    def alongside(self, columns: Mapping[str, NDArray[Any]]) -> Frame:
        """A frame of the same library and the same rows, with their index if they have one."""
        table = write_frame(columns, self.library)
        return table.set_axis(self.frame.index) if self.library == "pandas" else table

    def _read(self, name: str) -> Any:
        try:
            if self.library == "pandas":
                return _read_pandas(self.frame.iloc[:, self.names.index(name)])
            return _read_narwhals(self.frame.get_column(name))
        except (TypeError, ValueError) as error:
            raise unreadable(name, error) from None


def read_data(data: object) -> Data:
    """An eager frame of any library. A dictionary of columns becomes one of pandas."""
    try:
        if isinstance(data, dict):
            data = pd.DataFrame({name: join_masks(column) for name, column in data.items()})
        if isinstance(data, pd.DataFrame):
            native = in_native_order(pd.DataFrame(data))
            return Data(native, list(map(str, native.columns)), "pandas")
        frame = as_frame(data, "data")
    except (TypeError, ValueError) as error:
        raise ValueError(f"data cannot be read as a data frame: {error}") from None
    if not isinstance(frame, nw.DataFrame):
        raise ValueError(
            f"data must be a data frame of pandas, Polars or Arrow, not {type(data).__name__}."
        )
    return Data(frame, frame.columns, frame.implementation.name.lower())


def write_frame(columns: Mapping[str, NDArray[Any]], library: str) -> Frame:
    """A frame of `library`."""
    if library == "pandas":
        return pd.DataFrame(columns)
    backend: Any = nw.Implementation[library.upper()]
    return nw.from_dict(dict(columns), backend=backend).to_native()


def as_floats(column: Column) -> Floats:
    """Numbers, with NaN for a missing one. A column that is float64 already is not read."""
    if column.dtype == np.float64:
        return np.asarray(column)
    return np.asarray(column.to_numpy(np.float64, na_value=np.nan))


def check_present(wanted: Iterable[str], present: list[str], advice: str = "") -> None:
    """Refuse names that are not those of columns."""
    if unknown := [name for name in dict.fromkeys(wanted) if name not in present]:
        close = get_close_matches(unknown[0], present, n=1)
        guess = f" Did you mean {close[0]!r}?" if close else ""
        raise ValueError(
            f"data has no column {listed(unknown)}.{guess} "
            f"It has {listed(present) or 'none'}. {advice}".strip()
        )


def listed(labels: Iterable[object]) -> str:
    """Labels as a message shows them."""
    return listing([repr(label) for label in labels])


def unreadable(name: str, error: Exception) -> ValueError:
    """The error for values that can be no factor."""
    return ValueError(f"{name!r} holds neither numbers nor labels of one kind: {error}.")


def _read_pandas(series: Any) -> Any:
    if isinstance(series.dtype, pd.ArrowDtype):
        return _read_narwhals(nw.from_native(series, series_only=True))
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    kind = pd.api.types.infer_dtype(series) if series.dtype == object else None
    if series.dtype.kind == "f" or kind in _REAL:
        return as_floats(series)
    if kind in ("integer", "integer-na", "boolean"):
        whole = pd.array(series.to_numpy())  # Past 64 bits they stay objects.
        return whole if whole.dtype.kind != "O" else as_floats(series)
    if kind in ("date", "datetime"):
        return pd.to_datetime(series).array
    return pd.Categorical(series) if series.dtype.kind == "O" else series.array


def _read_narwhals(series: nw.Series[Any]) -> Any:
    series = in_common_type(series)
    dtype = series.dtype
    if dtype in (nw.List, nw.Array, nw.Struct):
        raise TypeError(f"its type is {dtype}")
    if dtype == nw.Object:
        return _read_pandas(pd.Series(series.to_list(), dtype=object))
    if (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)) or dtype == nw.Boolean:
        return _read_whole_numbers(series)
    if dtype.is_numeric():
        return series.cast(nw.Float64).to_numpy()
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        times, zone = pd.array(series.to_numpy()), getattr(dtype, "time_zone", None)
        return times.tz_localize("UTC").tz_convert(zone) if zone else times
    # Rows of weight zero may lack a label, and get the code `count`.
    codes, count, levels = read_labels(series, "data", len(series), np.zeros(len(series)))
    assert levels is not None
    labels = pd.Categorical.from_codes(np.where(codes == count, -1, codes), list(levels))
    order = _declared_order(series)
    return labels if order is None else labels.set_categories(order, ordered=True)


def _read_whole_numbers(series: nw.Series[Any]) -> Any:
    """Beside a missing one NumPy would make them floats, in which long ids merge."""
    if not series.null_count():
        return series.to_numpy()
    present, missing = series.drop_nulls().to_numpy(), series.is_null().to_numpy()
    values = np.zeros(len(series), present.dtype)
    values[~missing] = present
    masked = pd.arrays.BooleanArray if series.dtype == nw.Boolean else pd.arrays.IntegerArray
    return masked(values, missing)


def _declared_order(series: nw.Series[Any]) -> list[object] | None:
    """The levels of a Polars enum or of an ordered Arrow dictionary."""
    native = series.to_native()
    if series.implementation.is_polars() and series.dtype == nw.Enum:
        return list(native.dtype.categories)
    if series.implementation.is_pyarrow() and getattr(native.type, "ordered", False):
        return list(native.combine_chunks().dictionary.to_pylist())
    return None
