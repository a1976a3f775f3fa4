"""Where each row stands in a panel: its unit, and its period."""

import math
import re
import warnings
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linreg_fn._data.status import caller_level
from linreg_fn.formula._frames import Column, Columns, Mask, listed

Integers = NDArray[np.int64]

# So that a period less a lag, each below this, is still an int64.
MAX_PERIOD = 2**62
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class Clock(NamedTuple):
    """The code of each row's unit, and its period. They mean nothing unless the row is `placed`."""

    units: Integers
    periods: Integers
    placed: Mask

    def pairs(self, back: int = 0) -> Any:
        """A pandas index of the placed rows' units, and their periods so far `back`."""
        return pd.MultiIndex.from_arrays(
            [self.units[self.placed], self.periods[self.placed] - back]
        )


class Calendar(NamedTuple):
    """What a fit remembers of `unit` and `time`, to place other rows among its own.

    Attributes:
        unit: The column of units, or None for one series.
        time: The column of times.
        units: A pandas index of the units, or None.
        times: One of the distinct times, in their order.
        step: The length of a period if the times are whole numbers, or None if they are ranked.
    """

    unit: str | None
    time: str
    units: Any
    times: Any
    step: int | None

    @property
    def columns(self) -> list[str]:
        """Those that it reads."""
        return [self.time] if self.unit is None else [self.unit, self.time]

    def place(self, columns: Columns, live: Mask, *, repeats: bool = False) -> Clock:
        """The clock of the `live` rows. Only with `repeats` may two of them share a place."""
        placed = _present(self.columns, columns, live)
        units, periods = np.zeros((2, len(live)), np.int64)
        if self.unit is not None:
            codes, labels = _distinct(columns[self.unit][placed])
            known = self.units.get_indexer(labels)
            fresh = len(self.units) + np.arange(len(labels))
            units[placed] = np.where(known < 0, fresh, known)[codes]
        codes, times = _distinct(columns[self.time][placed])
        periods[placed] = self._periods(times)[codes]
        clock = Clock(units, periods, placed & (periods != MAX_PERIOD))
        if not repeats:
            self._refuse_repeats(clock, columns)
        return clock

    def _periods(self, times: Any) -> Integers:
        """MAX_PERIOD stands for a time that falls between two periods of the fit."""
        if self.step is None:
            return self._ranks(times)
        if (numbers := _whole_numbers(times)) is None:
            raise ValueError(f"The times {self.time!r} must be whole numbers, as in the fit.")
        steps = [divmod(number - self.times[0], self.step) for number in numbers]
        if any(abs(period) >= MAX_PERIOD for period, _ in steps):
            raise ValueError(f"The times {self.time!r} span over 2⁶² periods. Pass their ranks.")
        return np.array([MAX_PERIOD if rest else period for period, rest in steps], np.int64)

    def _ranks(self, times: Any) -> Integers:
        """Times before the first of the fit and after its last continue its ranks."""
        ranks = np.asarray(self.times.get_indexer(times), np.int64)
        if not (new := ranks < 0).any():
            return ranks
        try:
            before, after = times < self.times[0], times > self.times[-1]
        except TypeError:
            before = None
        if before is None or not self.times.is_monotonic_increasing:
            raise ValueError(
                f"The times {self.time!r} have {listed(times[new])}, whose place among those of "
                "the fit is not known. Number the periods."
            )
        ranks[new] = MAX_PERIOD
        ranks[before] = np.arange(-before.sum(), 0)
        ranks[after] = len(self.times) + np.arange(after.sum())
        return ranks

    def _refuse_repeats(self, clock: Clock, columns: Columns) -> None:
        for row in np.flatnonzero(clock.placed)[clock.pairs().duplicated()][:1]:
            place = " and ".join(f"{name} {columns[name][row]}" for name in self.columns)
            advice = "In a panel, pass unit too." if self.unit is None else "Keep one of them."
            raise ValueError(
                f"Row {row} repeats the {place} of an earlier row, but a unit has one row at each "
                f"time. {advice}"
            )


def learn_calendar(unit: str | None, time: str, columns: Columns, live: Mask) -> Calendar:
    """That of the `live` rows, even those that a missing value keeps out of the fit."""
    placed = _present([time] if unit is None else [unit, time], columns, live)
    units = None if unit is None else _distinct(columns[unit][placed])[1]
    times = _distinct(columns[time][placed])[1]
    if times.dtype.kind == "f" and np.isinf(times).any():
        raise ValueError(f"The times {time!r} must be finite.")
    if not (numbers := _whole_numbers(times)):
        return Calendar(unit, time, units, times, None)
    step = math.gcd(*(number - numbers[0] for number in numbers)) or 1
    return Calendar(unit, time, units, pd.Index(sorted(numbers), object), step)


def warn_if_misordered(calendar: Calendar) -> None:
    """Warn of text whose alphabetical order is not that of time, as "t10" comes before "t9"."""
    times = calendar.times
    if not (times.inferred_type == "string" and times.is_monotonic_increasing):
        return

    def reading(text: str) -> tuple[list[Any], ...]:
        years = re.findall(r"(?:19|20)\d\d(?!\d)", text)[:1]
        months = [at for at, month in enumerate(_MONTHS) if month in text.lower()]
        return years, months, [int(number) for number in re.findall(r"\d+", text)]

    for earlier, later in pairwise(times):
        if reading(later) < reading(earlier):
            warnings.warn(
                f"The times {calendar.time!r} are text, which is sorted, so {earlier!r} counts as "
                f"the period before {later!r}. Pass dates, numbers, or categories in their order.",
                stacklevel=caller_level(),
            )
            return


def _present(names: list[str], columns: Columns, live: Mask) -> Mask:
    return np.asarray(np.all([live, *(columns[name].notna() for name in names)], axis=0))


def _distinct(column: Column) -> tuple[Integers, Any]:
    """Codes, and a plain index of the values that occur. Categories keep their order."""
    labels = pd.Categorical(column).remove_unused_categories()
    return labels.codes.astype(np.int64), labels.categories


def _whole_numbers(times: Any) -> list[int] | None:
    """Python's integers, which do not wrap. Digits in text count, or "10" would precede "9"."""
    if times.dtype.kind in "mM":
        return None
    try:
        pairs = [(int(time), time) for time in times.tolist()]
    except (TypeError, ValueError, OverflowError):
        return None
    whole = all(isinstance(time, str) or number == time for number, time in pairs)
    return [number for number, _ in pairs] if whole else None
