"""A concrete status as an error or a warning. The data are searched only once a fault is known."""

import inspect
import warnings
from typing import Protocol

import numpy as np
from jax import Array

from linreg_fn._inputs.problem import Problem
from linreg_fn._inputs.status import RankWarning, Status
from linreg_fn._inputs.table import Names, Numbers, Table, label, listing
from linreg_fn._inputs.tracing import is_readable, is_traced

_PACKAGE = __name__.partition(".")[0]
_MASK = "To leave such rows out, give them weight zero: pass weights=mask, false on those rows."


class Ranked(Protocol):
    """What a `Solution` and a `Fit` say about rank."""

    @property
    def status(self) -> Array: ...
    @property
    def n_obs(self) -> Array: ...
    @property
    def estimable(self) -> Array: ...
    @property
    def intercept_estimable(self) -> Array: ...


def check_status(problem: Problem, status: Array, advice: str = _MASK) -> Status | None:
    """Raise the ValueError of a concrete EMPTY or INVALID_INPUT. Give None for a traced call."""
    # Under `grad` alone the status can be concrete while the data are not.
    if is_traced(status, problem.x, problem.y, problem.weights, problem.ridge, problem.columns):
        return None
    code = Status(np.asarray(status).item())
    if code in (Status.EMPTY, Status.INVALID_INPUT):
        check_penalty(problem.ridge, problem.feature_names)
        check_rows(problem.tables, problem.weights, advice)
        raise ValueError(
            "There is no row of positive weight."
            if code == Status.EMPTY
            else f"A live row holds NaN or inf, or a weight is negative. {advice}"
        )
    return code


def check_penalty(ridge: Numbers | None, names: Names = None, argument: str = "ridge") -> None:
    """Raise if a concrete ridge is negative or not finite."""
    if ridge is None or not is_readable(ridge):
        return
    values = np.asarray(ridge)
    for at in np.flatnonzero(~np.isfinite(values) | (values < 0))[:1].tolist():
        where = f" at entry {label(names, at)}" if values.ndim else ""
        raise ValueError(
            f"{argument} must be finite and not negative, but is {values.flat[at]:g}{where}."
        )


def check_rows(tables: list[Table], weights: Numbers | None, advice: str = _MASK) -> None:
    """Search concrete data, and raise on a bad weight, no live row, or NaN or inf in a live row."""
    live = np.ones(len(tables[0].values), bool)
    if weights is not None:
        if not is_readable(weights):
            return
        values = np.asarray(weights)
        for row in np.flatnonzero(~np.isfinite(values) | (values < 0))[:1].tolist():
            raise ValueError(
                f"weights must be finite and not negative, but row {row} has {values[row]:g}. "
                "A weight of zero masks a row."
            )
        live = values > 0
    if not live.any():
        reason = "every weight is zero" if len(live) else f"{tables[0].argument} is empty"
        raise ValueError(f"There is no live row: {reason}.")
    for table in tables:
        if is_readable(table.values):
            _check_finite(table, live, advice)


def warn_if_deficient(result: Ranked, names: Names, mask: Numbers | None = None) -> None:
    """Name the dependent columns of a concrete, unbatched fit of more rows than columns."""
    if is_traced(result.status, result.n_obs, result.estimable, mask):
        return
    if np.asarray(result.status).item() != Status.RANK_DEFICIENT:
        return
    estimable = np.asarray(result.estimable)
    used = np.ones_like(estimable) if mask is None else np.asarray(mask)
    if np.asarray(result.n_obs) <= used.sum():
        return
    columns = [label(names, at) for at in np.flatnonzero(used & ~estimable).tolist()]
    terms = f"column{'s' * (len(columns) > 1)} {listing(columns)}"
    if not np.asarray(result.intercept_estimable):
        terms += " and the intercept"
    warnings.warn(
        f"The design is rank deficient: the data do not determine the terms of {terms}. This is "
        "the solution of minimum norm. Drop a dependent column, or add a ridge.",
        RankWarning,
        stacklevel=caller_level(),
    )


def _check_finite(table: Table, live: Numbers, advice: str) -> None:
    rows = np.asarray(table.values).reshape(len(live), -1)
    finite = np.isfinite(rows)
    if table.columns is not None:
        if not is_readable(table.columns):
            return
        finite |= ~np.asarray(table.columns)
    bad = np.flatnonzero(live & ~finite.all(axis=1))
    if len(bad):
        row = int(bad[0])
        column = int(finite[row].argmin())
        what = "a missing value (NaN)" if np.isnan(rows[row, column]) else rows[row, column]
        others = f" {len(bad)} rows of {table.argument} are not finite." if len(bad) > 1 else ""
        place = f"row {row} of {table.place(column)}{_row_label(table, row)}"
        raise ValueError(f"Found {what} in {place}.{others} {advice}")


def _row_label(table: Table, row: int) -> str:
    """After a filter or a split, the position is not what pandas prints beside the row."""
    if table.row_labels is None or (text := str(table.row_labels[row])) == str(row):
        return ""
    return f" (index label {text})"


def caller_level() -> int:
    """The `stacklevel`, for our caller, of the first frame outside this package."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        level, frame = level + 1, frame.f_back
    return level
