"""Which rows a fit uses, and the values of the formula's factors in them.

Rows go in this order: those of weight zero, those with a missing value, and those that are alone in
a level of an effect. Transforms and categories then learn from the rows that are left.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from linreg_fn.formula._expressions import Expression, read_expression
from linreg_fn.formula._factors import (
    Values,
    as_numbers,
    compute,
    in_any_column,
    without_unused_levels,
)
from linreg_fn.formula._frames import Columns, Floats, Mask
from linreg_fn.formula._groups import Way, combine, lone_rows
from linreg_fn.formula._syntax import Formula

_DROP = 'Pass missing="drop" to leave such rows out.'


class Dropped(NamedTuple):
    """How many rows were left out, for each reason."""

    weightless: int
    missing: int
    lone: int


class Rows(NamedTuple):
    """The rows of a fit.

    Attributes:
        used: Their mask among all the rows.
        dropped: Why the others are not used.
        factors: The values of the response, and of the factors of regressors and instruments.
        labels: Those of the factors of effects, and of the columns that cluster.
        weights: The positive weights, if there are any.
    """

    used: Mask
    dropped: Dropped
    factors: dict[str, Values]
    labels: dict[str, Values]
    weights: Floats | None

    def way(self, names: list[str]) -> Way:
        """The groups that some of the `labels` make together."""
        return combine([self.labels[name].data for name in names])


def select(
    formula: Formula, columns: Columns, n: int, weights: str | None, cluster: list[str], drop: bool
) -> Rows:
    """Choose among `n` rows. Unless told to `drop` it, a row with a missing value is an error."""
    factors = [formula.response, *formula.factors()]
    labels = formula.labels() + [read_expression(name, is_code=False) for name in cluster]
    row_weights = None if weights is None else _read_weights(weights, columns, n)
    live = np.ones(n, bool) if row_weights is None else row_weights != 0

    def values_in(used: Mask) -> tuple[dict[str, Values], dict[str, Values]]:
        return (
            {f.text: compute(f, columns, used, {}, as_labels=False) for f in factors},
            {f.text: compute(f, columns, used, {}, as_labels=True) for f in labels},
        )

    needed = [
        *direct_columns([*factors, *labels], columns),
        *([] if weights is None else [weights]),
    ]
    gaps = {name: columns[name].isna().to_numpy() & live for name in needed}
    if not drop:
        _refuse(gaps, np.arange(n), "Column {!r} has {} missing value{}")
    complete = _nonempty(live & ~union(gaps, n), gaps)
    numbers = {name: columns[name].to_numpy() for name in needed if columns[name].dtype == float}
    _refuse_infinite({name: a[complete] for name, a in numbers.items()}, complete)

    values, groups = values_in(complete)
    gaps = {name: each.undefined() for name, each in (values | groups).items()}
    if not drop:
        _refuse(gaps, np.flatnonzero(complete), "{!r} has {} missing or undefined value{}")
    defined = _nonempty(~union(gaps, int(complete.sum())), gaps)
    ways = [[groups[f.text].data[defined] for f in way] for way in formula.effects.values()]
    lone = lone_rows([combine(way).codes for way in ways], int(defined.sum()))
    if lone.all():
        raise ValueError(
            "No rows are left: each is alone in a level of a fixed effect, which fits it exactly."
        )
    used = complete.copy()
    used[complete] = defined
    used[np.flatnonzero(used)[lone]] = False
    if used.sum() < complete.sum():
        values, groups = values_in(used)

    for name, each in (values | groups).items():
        if each.undefined().any():
            raise ValueError(
                f"{name!r} is undefined in more rows each time that some are dropped. Compute it "
                "as a column of data."
            )
    _refuse_infinite({name: a.data for name, a in values.items() if a.levels is None}, used)
    missing = int(live.sum() - defined.sum())
    return Rows(
        used,
        Dropped(n - int(live.sum()), missing, int(lone.sum())),
        {name: without_unused_levels(each) for name, each in values.items()},
        {name: without_unused_levels(each) for name, each in groups.items()},
        None if row_weights is None else row_weights[used],
    )


def direct_columns(factors: list[Expression], columns: Columns) -> list[str]:
    """The columns in which a row needs a value of its own."""
    return [name for f in factors if not f.looks_back for name in f.names if name in columns]


def union(masks: Mapping[str, Mask], n: int) -> Mask:
    """The rows that are in any of the masks."""
    return np.asarray(np.any([np.zeros(n, bool), *masks.values()], axis=0))


def _read_weights(name: str, columns: Columns, n: int) -> Floats:
    column = compute(
        read_expression(name, is_code=False), columns, np.ones(n, bool), {}, as_labels=False
    )
    weights = as_numbers(column, f"The weights {name!r}")
    for row in np.flatnonzero(weights < 0)[:1]:
        raise ValueError(
            f"The weights {name!r} must not be negative, but row {row} has {weights[row]:g}."
        )
    return weights


def _findings(masks: Mapping[str, Mask], positions: NDArray[np.intp], finding: str) -> str:
    """A sentence on each mask that holds rows. `finding` takes a name, a count and a plural's s."""
    return " ".join(
        f"{finding.format(name, count, 's' * (count > 1))}, "
        f"{'the first ' * (count > 1)}in row {positions[mask.argmax()]}."
        for name, mask in masks.items()
        if (count := int(mask.sum()))
    )


def _refuse(gaps: Mapping[str, Mask], positions: NDArray[np.intp], finding: str) -> None:
    if found := _findings(gaps, positions, finding):
        raise ValueError(f"{found} {_DROP}")


def _refuse_infinite(numbers: Mapping[str, Floats], rows: Mask) -> None:
    infinite = {name: in_any_column(np.isinf(a)) for name, a in numbers.items()}
    if found := _findings(infinite, np.flatnonzero(rows), "{!r} has {} infinite value{}"):
        raise ValueError(f"{found} Filter such rows out of data, or give them weight zero.")


def _nonempty(rows: Mask, gaps: Mapping[str, Mask]) -> Mask:
    if rows.any():
        return rows
    counts = [f"{name!r} in {mask.sum()}" for name, mask in gaps.items() if mask.any()]
    reason = f"values are missing or undefined, for {', '.join(counts)} rows"
    raise ValueError(f"No rows are left: {reason if counts else 'data has none of any weight'}.")
