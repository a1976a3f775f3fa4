"""Which rows a fit uses, and the values of the formula's factors in them.

Rows go in this order: those of weight or count zero, those with a missing value, and those in a
level of an effect that has no other row, or under a family no finite solution. Transforms and
categories then learn from the rows that are left.
"""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linreg_fn._data.arguments import MAX_COUNT
from linreg_fn._data.labels import Grouping
from linreg_fn._estimators.losses.families import Family
from linreg_fn.formula._expressions import Expression, read_expression
from linreg_fn.formula._factors import (
    Values,
    as_numbers,
    compute,
    count,
    in_any_column,
    without_unused_levels,
)
from linreg_fn.formula._families import read_sides
from linreg_fn.formula._frames import Columns, Floats, Mask
from linreg_fn.formula._groups import Codes, combine, idle_rows
from linreg_fn.formula._learning import first_values
from linreg_fn.formula._syntax import Formula
from linreg_fn.formula._time import Calendar, Clock, Integers, learn_calendar

_DROP = 'Pass missing="drop" to leave such rows out.'


class Roles(NamedTuple):
    """The columns that the options of `lm` name."""

    weights: str | None
    counts: str | None
    unit: str | None
    time: str | None

    @property
    def columns(self) -> list[str]:
        """Those that are given."""
        return [name for name in self if name is not None]


class Dropped(NamedTuple):
    """How many rows were left out, for each reason."""

    weightless: int
    missing: int
    lone: int
    infinite: int = 0


class Selection(NamedTuple):
    """The rows of a fit.

    Attributes:
        used: Their mask among all the rows.
        dropped: Why the others are not used.
        factors: The values of the response, and of the factors of regressors and instruments.
        labels: Those of the factors of effects, and of the columns that cluster.
        weights: The positive weight of each row with all its copies, or None for ones.
        counts: How many identical rows each stands for, or None.
        units: The codes of their units, or None without `unit`.
        periods: Their periods, or None without `time`.
        calendar: What gave those.
        clock: The places of all the rows, which lags go by.
        left_out: The mask of the rows that have a weight and are not used.
    """

    used: Mask
    dropped: Dropped
    factors: dict[str, Values]
    labels: dict[str, Values]
    weights: Floats | None
    counts: Floats | None
    units: Codes | None
    periods: Integers | None
    calendar: Calendar | None
    clock: Clock | None
    left_out: Mask

    def way(self, names: list[str]) -> Grouping:
        """The groups that some of the `labels` make together."""
        return combine([self.labels[name].data for name in names])

    def lost(self, factors: list[Expression], values: dict[str, Values], columns: Columns) -> Any:
        """The levels, or their combinations, that factors of categories have in rows left out."""
        if not self.left_out.any():
            return ()
        gaps = {name: columns[name].isna().to_numpy() for name in direct_columns(factors, columns)}
        rows = self.left_out & ~union(gaps, len(self.used))
        if self.clock is not None and any(f.looks_back for f in factors):
            rows &= self.clock.placed
        if not rows.any():
            return ()
        try:
            found = {
                f.text: compute(
                    f, columns, rows, dict(values[f.text].state), as_labels=True, clock=self.clock
                )
                for f in factors
            }
        except ValueError:  # `predict` will say the same of these rows.
            return ()
        known = ~union({name: each.undefined() for name, each in found.items()}, count(rows))
        labels = [each.data[known].remove_unused_categories() for each in found.values()]
        return combine(labels).levels if known.any() else ()


def select(
    formula: Formula,
    columns: Columns,
    n: int,
    roles: Roles,
    cluster: list[str],
    family: Family | None,
    *,
    drop: bool,
    repeats: bool,
) -> Selection:
    """Choose among `n` rows. Unless told to `drop` it, a row with a missing value is an error.

    With `repeats`, several rows may have the same unit and time.
    """
    factors = [formula.response, *formula.factors()]
    labels = formula.labels() + [read_expression(name, is_code=False) for name in cluster]
    labels = list({f.text: f for f in labels}.values())
    weights, counts = _read_weights(roles, columns, n)
    live = np.ones(n, bool) if weights is None else weights != 0
    calendar = clock = None
    if roles.time is not None:
        calendar = learn_calendar(roles.unit, roles.time, columns, live)
        clock = calendar.place(columns, live, repeats=repeats)
        _check_order([*factors, *labels], clock)

    def values_in(used: Mask) -> tuple[dict[str, Values], dict[str, Values]]:
        return (
            {
                f.text: first_values(f, columns, used, counts, clock, as_labels=False)
                for f in factors
            },
            {f.text: first_values(f, columns, used, counts, clock, as_labels=True) for f in labels},
        )

    needed = dict.fromkeys([*direct_columns([*factors, *labels], columns), *roles.columns])
    numbers = {name: columns[name].to_numpy() for name in needed if columns[name].dtype == float}
    sound = {name for name, a in numbers.items() if np.isfinite(a).all()}
    gaps = {name: columns[name].isna().to_numpy() & live for name in needed if name not in sound}
    if not drop:
        _refuse(gaps, np.ones(n, bool), "Column {!r} has {} missing value{}")
    complete = _nonempty(live & ~union(gaps, n), gaps)
    _refuse_infinite({name: numbers[name][complete] for name in gaps if name in numbers}, complete)

    # A factor that is no code is a column, and has now been checked.
    code = {f.text for f in [*factors, *labels] if f.is_code}
    values, groups = values_in(complete)
    gaps = {name: each.undefined() for name, each in (values | groups).items() if name in code}
    if not drop:
        _refuse(gaps, complete, "{!r} has {} missing or undefined value{}")
    defined = _nonempty(~union(gaps, count(complete)), gaps)
    used = complete.copy()
    used[complete] = defined
    name, response = formula.response.text, values[formula.response.text].take(defined)
    sides = None if family is None else read_sides(family, name, response, used)
    ways = [[groups[f.text].take(defined).data for f in way] for way in formula.effects.values()]
    repeated = np.zeros(count(used), bool) if counts is None else counts[used] > 1
    lone, infinite = idle_rows([combine(way) for way in ways], repeated, sides)
    used[used] = ~(lone | infinite)
    if not used.any():
        other = ", or in one whose responses are all at one edge of their range"
        raise ValueError(
            "No rows are left: each is alone in a level of a fixed effect, which fits it "
            f"exactly{other if infinite.any() else ''}."
        )
    if count(used) < count(complete):
        values, groups = values_in(used)
        for name, each in (values | groups).items():
            if each.undefined().any():
                raise ValueError(
                    f"{name!r} is undefined in more rows each time that some are dropped. Compute "
                    "it as a column of data."
                )
    numbers = {name: a.data for name, a in values.items() if name in code and a.levels is None}
    _refuse_infinite(numbers, used)

    def trimmed(name: str, each: Values) -> Values:
        """The levels of any other column were found in these very rows."""
        is_declared = name in code or isinstance(columns[name].dtype, pd.CategoricalDtype)
        return without_unused_levels(each) if is_declared else each

    return Selection(
        used,
        Dropped(n - count(live), count(live) - count(defined), count(lone), count(infinite)),
        {name: trimmed(name, each) for name, each in values.items()},
        {name: trimmed(name, each) for name, each in groups.items()},
        None if weights is None else weights[used],
        None if counts is None else counts[used],
        None if clock is None or roles.unit is None else _renumbered(clock.units[used]),
        None if clock is None else clock.periods[used],
        calendar,
        clock,
        live & ~used,
    )


def direct_columns(factors: list[Expression], columns: Columns) -> list[str]:
    """The columns in which a row needs a value of its own."""
    strict = [f for f in factors if not (f.looks_back or f.fills)]
    return [name for f in strict for name in f.names if name in columns]


def union(masks: Mapping[str, Mask], n: int) -> Mask:
    """The rows that are in any of the masks."""
    return reduce(operator.or_, masks.values(), np.zeros(n, bool))


def _check_order(factors: list[Expression], clock: Clock) -> None:
    """Code such as `x.shift()` knows nothing of the clock, so the rows must follow it."""
    units, periods = clock.units[clock.placed], clock.periods[clock.placed]
    for factor in (factor for factor in factors if factor.is_by_position()):
        is_sorted = pd.Series(periods).groupby(units).is_monotonic_increasing.all()
        if not is_sorted or (np.ptp(units) and not factor.is_grouped()):
            raise ValueError(
                f"{factor.text!r} goes by the order of the rows, not by unit and time. Use lag, "
                "lead or diff, or compute it as a column of data."
            )


def _renumbered(codes: Integers) -> Codes:
    return np.unique(codes, return_inverse=True)[1].astype(np.int32)


def _read_weights(roles: Roles, columns: Columns, n: int) -> tuple[Floats | None, Floats | None]:
    """The weight of each row with all its copies, and their number. A zero in either wins."""

    def read(name: str, role: str, unless: Mask) -> Floats:
        every = np.ones(n, bool)
        column = compute(read_expression(name, is_code=False), columns, every, {}, as_labels=False)
        numbers = np.where(unless, 0, as_numbers(column, f"The {role} {name!r}"))
        for row in np.flatnonzero(numbers < 0)[:1]:
            raise ValueError(
                f"The {role} {name!r} must not be negative, but row {row} has {numbers[row]:g}."
            )
        return numbers

    def zeros(name: str | None) -> Mask:
        return np.zeros(n, bool) if name is None else columns[name].isin([0]).to_numpy(bool)

    weights = None if roles.weights is None else read(roles.weights, "weights", zeros(roles.counts))
    if roles.counts is None:
        return weights, None
    counts = read(roles.counts, "counts", zeros(roles.weights))
    for row in np.flatnonzero((np.floor(counts) < counts) | (counts > MAX_COUNT))[:1]:
        raise ValueError(
            f"The counts {roles.counts!r} must be whole numbers up to {MAX_COUNT:,}, but row {row} "
            f"has {counts[row]:g}. For precision weights, pass weights."
        )
    return counts if weights is None else counts * weights, counts


def _findings(masks: Mapping[str, Mask], rows: Mask, finding: str) -> str:
    """A sentence on each mask that holds any of `rows`. `finding` takes a name, a count, an s."""
    return " ".join(
        f"{finding.format(name, found, 's' * (found > 1))}, "
        f"{'the first ' * (found > 1)}in row {np.flatnonzero(rows)[mask.argmax()]}."
        for name, mask in masks.items()
        if (found := count(mask))
    )


def _refuse(gaps: Mapping[str, Mask], rows: Mask, finding: str) -> None:
    if found := _findings(gaps, rows, finding):
        raise ValueError(f"{found} {_DROP}")


def _refuse_infinite(numbers: Mapping[str, Floats], rows: Mask) -> None:
    infinite = {name: in_any_column(np.isinf(a)) for name, a in numbers.items()}
    if found := _findings(infinite, rows, "{!r} has {} infinite value{}"):
        raise ValueError(f"{found} Filter such rows out of data, or give them weight zero.")


def _nonempty(rows: Mask, gaps: Mapping[str, Mask]) -> Mask:
    if rows.any():
        return rows
    counts = [f"{name!r} in {mask.sum()}" for name, mask in gaps.items() if mask.any()]
    reason = f"values are missing or undefined, for {', '.join(counts)} rows"
    raise ValueError(f"No rows are left: {reason if counts else 'data has none of any weight'}.")
