"""A concrete status as an error. The data are searched only once a fault is known."""

import numpy as np
from jax import Array
from numpy.typing import NDArray

from linreg_fn._inputs.problem import Problem
from linreg_fn._inputs.status import Status
from linreg_fn._inputs.table import Names, Numbers, Table, describe_row, label, listing
from linreg_fn._inputs.tracing import is_readable, is_traced

# What to do about rows that are not finite. MASK stands for an expression that is false on them,
# and WEIGHTS for the name of that argument.
MASK_ROWS = "To leave such rows out, give them weight zero: pass WEIGHTS=mask, where mask = MASK"
DROP_ROWS = "Leave such rows out: keep those that are true in mask = MASK"


def check_status(problem: Problem, status: Array, advice: str = MASK_ROWS) -> Status | None:
    """Raise the ValueError of a concrete EMPTY or INVALID_INPUT. Give None for a traced call."""
    # Under `grad` alone the status can be concrete while the data are not.
    if is_traced(status, problem.x, problem.y, problem.weights, problem.ridge, problem.columns):
        return None
    code = Status(np.asarray(status).item())
    if code in (Status.EMPTY, Status.INVALID_INPUT):
        check_penalty(problem.ridge, problem.feature_names)
        check_rows(problem.tables, problem.weights, advice, problem.spelling.weights)
        raise ValueError(
            "There is no row of positive weight."
            if code == Status.EMPTY
            else "A row of positive weight holds NaN or inf, or a weight is negative."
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


def check_rows(
    tables: list[Table], weights: Numbers | None, advice: str = MASK_ROWS, argument: str = "weights"
) -> None:
    """Search concrete data, and raise on a bad weight, no live row, or NaN or inf in a live row.

    One error reports every argument that is not finite. `argument` names the weights.
    """
    if weights is not None and not is_readable(weights):
        return
    values = np.ones(len(tables[0].values)) if weights is None else np.asarray(weights)
    findings = [
        f"{argument} must be finite and not negative, but row {row} has {values[row]:g}. "
        "A weight of zero masks a row."
        for row in np.flatnonzero(~np.isfinite(values) | (values < 0))[:1].tolist()
    ]
    live = values > 0
    if not (findings or live.any()):
        reason = "every weight is zero" if len(live) else f"{tables[0].argument} is empty"
        raise ValueError(f"There is no live row: {reason}.")
    faults = [(table, bad) for table in tables if (bad := _not_finite(table, live)).any()]
    if faults:
        findings += [_describe(table, bad) for table, bad in faults]
        mask = _mask_of(faults, values, None if weights is None else argument)
        findings.append(advice.replace("WEIGHTS", argument).replace("MASK", mask))
        lost = [bad[live].all(axis=0) for _, bad in faults]
        if live.sum() > 1 and any(each.any() and not each.all() for each in lost):
            findings[-1] = "A column has no finite value at all, so leave it out or fill it in."
    if findings:
        raise ValueError(" ".join(findings))


def _not_finite(table: Table, live: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The entries, `(n, columns)`, that exist and are known to be NaN or inf."""
    if not is_readable(table.values) or is_traced(table.columns):
        return np.zeros((len(live), 0), bool)
    bad: NDArray[np.bool_] = ~np.isfinite(_rows(table)) & live[:, None]
    return bad if table.columns is None else bad & np.asarray(table.columns)


def _rows(table: Table) -> NDArray[np.floating]:
    return np.asarray(table.values).reshape(len(table.values), -1)


def _describe(table: Table, bad: NDArray[np.bool_]) -> str:
    rows, columns = np.flatnonzero(bad.any(axis=1)), np.flatnonzero(bad.any(axis=0)).tolist()
    row, column = int(rows[0]), int(bad[rows[0]].argmax())
    value = _rows(table)[row, column]
    what = "a missing value (NaN)" if np.isnan(value) else value
    text = f"Found {what} in {describe_row(row, table.row_labels, table.place(column))}."
    if len(rows) > 1:
        text += f" {len(rows)} rows of {table.argument} are not finite."
    if len(columns) > 1:
        text += f" The columns at fault are {listing([label(table.names, at) for at in columns])}."
    return text


def _mask_of(
    faults: list[tuple[Table, NDArray[np.bool_]]],
    weights: NDArray[np.floating],
    argument: str | None,
) -> str:
    """Python for the weights without the faulty rows, in the names of the caller's arguments."""
    parts = [_source_of(table) for table, _ in faults]
    if argument and not np.isfinite(weights).all():
        parts.append(argument)
    stacked = f"numpy.column_stack([{', '.join(parts)}])"
    infinite = np.isinf(weights).any() or any(np.isinf(_rows(t)[bad]).any() for t, bad in faults)
    # NumPy cannot make a float of pandas' NA.
    from_pandas = any(table.row_labels is not None for table, _ in faults)
    if from_pandas and infinite:
        stacked = f"pandas.DataFrame({stacked}).to_numpy(na_value=numpy.nan)"
    if from_pandas and not infinite:
        finite = f"pandas.notna({stacked}).all(axis=1)"
    else:
        finite = f"numpy.isfinite({stacked}.astype(float)).all(axis=1)"
    if argument is None:
        return finite
    if (weights < 0).any():
        finite += f" & (numpy.asarray({argument}) > 0)"
    return f"numpy.where({finite}, {argument}, 0)"


def _source_of(table: Table) -> str:
    """Python for the entries of an argument that exist. Stacking would lose an array's mask."""
    source = table.argument + (".astype(float).filled(numpy.nan)" if table.masked else "")
    return source if table.columns is None else f"numpy.asarray({source})[:, columns]"
