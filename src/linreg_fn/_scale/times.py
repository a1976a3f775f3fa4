"""The arguments `times`, `window` and `halflife`, as numbers on one scale."""

import math
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v1 as nw
import numpy as np
from jax import Array
from narwhals.stable.v1.dependencies import get_pandas
from numpy.typing import NDArray

from linreg_fn._data.foreign import join_masks
from linreg_fn._data.frames import as_frame
from linreg_fn._data.reading import read_table, static_integer
from linreg_fn._data.text import refuse_names
from linreg_fn._runtime.placement import Numbers, is_readable

# A length of time: exact, or else infinite or traced.
Length = Fraction | float | Array

# NumPy's units of time. Months and years have no fixed length, so they have a scale of their own.
_MONTHS = {"Y": 12, "M": 1}
_ATTOSECONDS = {"W": 604_800 * 10**18, "D": 86_400 * 10**18, "h": 3600 * 10**18, "m": 60 * 10**18}
_ATTOSECONDS |= {unit: 1000**i for i, unit in enumerate(["as", "fs", "ps", "ns", "us", "ms", "s"])}


class Clock(NamedTuple):
    """Each row's time, and lengths in the same unit. Without `times` the unit is a row."""

    times: Numbers | None
    window: Length | None
    halflife: Length | None


def read_clock(times: object, window: object, halflife: object, n: int) -> Clock:
    """Read the three together. Concrete times become int64, uint64 or float64 on the host."""
    column = None if times is None else _read_times(times, n)
    spans = {"window": window, "halflife": halflife}
    given = {argument: span for argument, span in spans.items() if span is not None}
    if isinstance(column, np.ndarray) and column.dtype.kind in "Mm":
        durations = {argument: _read_duration(span, argument) for argument, span in given.items()}
        column, lengths = _in_ticks(column, durations)
    else:
        lengths = {argument: _read_number(span, argument) for argument, span in given.items()}
        if column is None and window is not None:
            static_integer(window, "window")
    return Clock(column, lengths.get("window"), lengths.get("halflife"))


def _read_times(value: object, n: int) -> Numbers:
    if isinstance(value, str):
        refuse_names(value, "times")
    column: Numbers | None = _read_dates(value := join_masks(value))
    if column is None:
        try:
            column = read_table(value, "times").values
        except TypeError:
            raise TypeError(
                "times must be a column of numbers or of dates, and not a mix of them. Parse text "
                "first, as pandas.to_datetime does."
            ) from None
    if column.shape != (n,):
        raise ValueError(f"times must have shape ({n},), one for each row, not {column.shape}.")
    if not is_readable(column):
        return column
    column = np.asarray(column)
    if column.dtype.kind not in "Mmiu":
        column = column.astype(np.float64, copy=False)
    for row in np.flatnonzero(~np.isfinite(column))[:1]:
        raise ValueError(
            f"times is missing or not finite in row {row}: it has {column[row]}. Every row gets a "
            "fit, so every row needs a time. Fill it in, or drop the row."
        )
    return column.astype(np.int64) if column.dtype.kind in "iu" and column.itemsize < 8 else column


def _read_dates(value: Any) -> NDArray[Any] | None:
    """A column of dates or durations as NumPy's, in UTC, with NaT for a missing one. Else None."""
    if isinstance(series := as_frame(value, "times"), nw.Series):
        if isinstance(series.dtype, nw.Datetime) and series.dtype.time_zone is not None:
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        value = series.to_numpy()
    elif isinstance(value, list | tuple) and not any(isinstance(item, Array) for item in value):
        value = np.array(value, object)
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "MmO":
        return None
    if value.dtype.kind != "O":
        return np.where(np.ma.getmaskarray(value), np.array("NaT", value.dtype), np.asarray(value))
    items = [_as_numpy_time(item) for item in value.flat]
    kinds = {type(item) for item in items if item is not None}
    for missing in np.datetime64("NaT", "D"), np.timedelta64("NaT", "D"):
        if kinds == {type(missing)}:
            filled = [missing if item is None else item for item in items]
            return np.array(filled).reshape(value.shape)
    return None


def _as_numpy_time(item: Any) -> object:
    """A date or a duration as NumPy's, None for a missing one, and anything else as it is."""
    pandas = get_pandas()
    if np.ma.is_masked(item):
        return None
    if (pandas and item is pandas.NaT) or (isinstance(item, float) and math.isnan(item)):
        return None
    if pandas and isinstance(item, pandas.Timestamp | pandas.Timedelta):
        return item.to_numpy()
    if isinstance(item, datetime) and item.tzinfo is not None:
        item = item.astimezone(UTC).replace(tzinfo=None)
    if isinstance(item, date):
        return np.datetime64(item)
    if isinstance(item, timedelta) and abs(item.days) > 10**8:  # Its microseconds would overflow.
        return np.timedelta64(item // timedelta(seconds=1), "s")
    return np.timedelta64(item) if isinstance(item, timedelta) else item


def _read_duration(value: object, argument: str) -> np.timedelta64:
    span = _as_numpy_time(value)
    if span is None:
        raise ValueError(f"{argument} must be positive, not {value}.")
    if not isinstance(span, np.timedelta64) or np.datetime_data(span.dtype)[0] == "generic":
        raise TypeError(
            f"times holds dates, so {argument} must be a timedelta, such as "
            f"datetime.timedelta(days=30), not {value!r}."
        )
    if not span.astype(np.int64) > 0:
        raise ValueError(f"{argument} must be positive, not {value}.")
    return span


def _read_number(value: object, argument: str) -> Length:
    if isinstance(value, timedelta | np.timedelta64):
        raise TypeError(
            f"{argument} is a timedelta, so times must be dates. Pass dates as times, or a plain "
            f"number as {argument}."
        )
    if isinstance(value, Array | np.ndarray) and value.shape == ():
        if not is_readable(value):
            return value  # type: ignore[return-value]
        value = math.nan if np.ma.is_masked(value) else value.item()
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{argument} must be one number, not {type(value).__name__}.")
    number: Any = value.item() if isinstance(value, np.generic) else value
    if not number > 0:
        raise ValueError(f"{argument} must be positive, not {value}.")
    return math.inf if math.isinf(number) else Fraction(number)


def _in_ticks(
    dates: NDArray[Any], durations: dict[str, np.timedelta64]
) -> tuple[NDArray[np.int64], dict[str, Length]]:
    """Dates and durations as multiples of the dates' own unit, so that none is rounded."""
    unit = {argument: np.datetime_data(span.dtype)[0] for argument, span in durations.items()}
    monthly = np.datetime_data(dates.dtype)[0] in _MONTHS
    if monthly and not _MONTHS.keys() >= set(unit.values()):
        dates, monthly = dates.astype(f"{dates.dtype.kind}8[D]"), False
    scale = _MONTHS if monthly else _ATTOSECONDS
    for argument in unit:
        if unit[argument] not in scale:
            raise ValueError(
                f"{argument} is in months or years, which have no fixed length. Give it in days, "
                'or pass times in whole months, as times.astype("datetime64[M]").'
            )

    def tick(dtype: np.dtype[Any]) -> int:
        name, count = np.datetime_data(dtype)
        return scale[name] * count

    lengths: dict[str, Length] = {
        argument: Fraction(int(span.astype(np.int64)) * tick(span.dtype), tick(dates.dtype))
        for argument, span in durations.items()
    }
    return dates.astype(np.int64), lengths
