"""A concrete status as an error. The data are searched only once a fault is known."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jax import Array
from numpy.typing import NDArray

from linreg_fn._data.sparse import Sparse
from linreg_fn._data.status import Status
from linreg_fn._data.table import Names, Table, describe_row, label, listing
from linreg_fn._runtime.placement import Numbers, is_readable, is_traced

# What to do about rows that are not finite. MASK stands for an expression that is false on them,
# and WEIGHTS for the name of that argument.
MASK_ROWS = "To leave such rows out, give them weight zero: pass WEIGHTS=mask, where mask = MASK"
COUNT_ROWS = "To leave such rows out, give them a count of zero where this is false: mask = MASK"
DROP_ROWS = "Leave such rows out: keep those that are true in mask = MASK"

_REASONS = {
    Status.EMPTY: "There is no live row: no row has a positive weight.",
    Status.INVALID_INPUT: "A live row holds NaN or inf, or a weight is negative.",
    Status.TOO_FEW_ROWS: "There are fewer live rows than min_rows.",
    Status.NOT_CONVERGED: "A search or an iteration reached its limit.",
    Status.SEPARATED: "The data are separated, so no finite solution exists.",
}

Explanation: TypeAlias = Callable[[Status], str | None]
"""Words a fault that only its estimator knows the cause of. It gives None for the others."""


class Spelling(NamedTuple):
    """How the caller's interface writes what a message may advise."""

    weights: str = "weights"
    no_intercept: str = "intercept=False"
    ridge: str = "fit(x, y, ridge=...)"
    leave_out: str = MASK_ROWS


FUNCTIONS = Spelling()


class Source(NamedTuple):
    """Where rows came from: what results and messages need, and no computation does.

    Attributes:
        feature_names: The columns of x, if it had names.
        output_names: The same for y.
        outputs: The shape of a row of the caller's y, `()` or `(k,)`.
        tables: The arguments in which a bad row may be, as they were read. A summary has none.
        weights: The weights of their rows.
        spelling: The caller's words for the other arguments.
    """

    feature_names: Names = None
    output_names: Names = None
    outputs: tuple[int, ...] = ()
    tables: tuple[Table, ...] = ()
    weights: Numbers | None = None
    spelling: Spelling = FUNCTIONS


class _Bad(NamedTuple):
    """The entries of an argument that exist and are NaN or inf.

    Attributes:
        rows: How many rows have one.
        by_column: How many each column has.
        first: The row, the column and the value of the first.
        infinite: Whether any is inf.
    """

    rows: int
    by_column: NDArray[np.intp]
    first: tuple[int, int, float]
    infinite: bool


def check_status(
    status: Array | Status,
    source: Source,
    results: object,
    *,
    ridge: Numbers | None = None,
    explain: Explanation = lambda _: None,
) -> Status | None:
    """The status of a concrete call, or its ValueError if it has no results.

    A traced call reports its faults in its results, and gives None.

    Args:
        status: One code.
        source: The arguments in which to look for the cause.
        results: What the call has computed. Under `grad` they are traced, though the status is not.
        ridge: The penalty, which may be the cause too.
        explain: It is asked first.
    """
    if is_traced(status):
        return None
    code = Status(np.asarray(status).item())
    if code != Status.OK and is_traced(results):
        return None
    # Weights that XLA has computed have underflowed to zero already.
    if code != Status.INVALID_INPUT and isinstance(source.weights, np.ndarray):
        _check_underflow(source.weights, source.spelling.weights)
    if code not in _REASONS:
        return code
    check_penalty(ridge, source.feature_names)
    if not (reason := explain(code)) and source.tables:
        check_rows(source.tables, source.weights, source.spelling)
    raise ValueError(reason or _REASONS[code])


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
    tables: Sequence[Table], weights: Numbers | None, spelling: Spelling = FUNCTIONS
) -> None:
    """Search concrete data, and raise on a bad weight, no live row, or NaN or inf in a live row.

    One error reports every argument that is not finite.
    """
    argument, advice = spelling.weights, spelling.leave_out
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
    faults = [(table, bad) for table in tables if (bad := _not_finite(table, live))]
    if faults:
        findings += [_describe(table, bad) for table, bad in faults]
        mask = _mask_of(
            faults, values, None if weights is None or advice == COUNT_ROWS else argument
        )
        findings.append(advice.replace("WEIGHTS", argument).replace("MASK", mask))
        lost = [bad.by_column == live.sum() for _, bad in faults]
        if live.sum() > 1 and any(each.any() and not each.all() for each in lost):
            findings[-1] = "A column has no finite value at all, so leave it out or fill it in."
    if findings:
        raise ValueError(" ".join(findings))


def _check_underflow(weights: NDArray[np.floating], argument: str) -> None:
    """A subnormal weight counts as zero. Raise if one is above the rounding of the largest."""
    info = np.finfo(weights.dtype)
    ample = info.tiny / info.eps
    if (len(weights) and weights[0] >= ample) or (largest := weights.max(initial=0)) >= ample:
        return
    lost = (weights < info.tiny) & (weights > info.eps * largest)
    for row in np.flatnonzero(lost)[:1].tolist():
        raise ValueError(
            f"{argument} has {weights[row]:.3g} in row {row}, below the range of {weights.dtype}. "
            "Divide all the weights, and any penalty, by the largest weight."
        )


def _not_finite(table: Table, live: NDArray[np.bool_]) -> _Bad | None:
    """None unless some entry is known to be bad."""
    if isinstance(table.values, Sparse):
        x = table.values if table.columns is None else table.values.only(table.columns)
        entries = x.entries(live)
        rows, columns, found = (a[~np.isfinite(entries[2])] for a in entries)
        if not len(found):
            return None
        first = int(rows[0]), int(columns[0]), found[0]
        by_column = np.bincount(columns, minlength=x.p)
        return _Bad(len(np.unique(rows)), by_column, first, bool(np.isinf(found).any()))
    if not is_readable(table.values) or is_traced(table.columns):
        return None
    values = np.asarray(table.values).reshape(len(live), -1)
    bad = ~np.isfinite(values) & live[:, None]
    bad = bad if table.columns is None else bad & np.asarray(table.columns)
    if not bad.any():
        return None
    found, (row, column) = values[bad], divmod(int(bad.argmax()), bad.shape[1])
    count, infinite = int(bad.any(axis=1).sum()), bool(np.isinf(found).any())
    return _Bad(count, bad.sum(axis=0), (row, column, found[0]), infinite)


def _describe(table: Table, bad: _Bad) -> str:
    (row, column, value), columns = bad.first, np.flatnonzero(bad.by_column).tolist()
    what = "a missing value (NaN)" if np.isnan(value) else value
    text = f"Found {what} in {describe_row(row, table.row_labels, table.place(column))}."
    if bad.rows > 1:
        text += f" {bad.rows} rows of {table.argument} are not finite."
    if len(columns) > 1:
        text += f" The columns at fault are {listing([label(table.names, at) for at in columns])}."
    return text


def _mask_of(
    faults: list[tuple[Table, _Bad]],
    weights: NDArray[np.floating],
    argument: str | None,
) -> str:
    """Python for the weights without the faulty rows, in the names of the caller's arguments."""
    parts = [_source_of(table) for table, _ in faults]
    if argument and not np.isfinite(weights).all():
        parts.append(argument)
    stacked = f"numpy.column_stack([{', '.join(parts)}])"
    infinite = np.isinf(weights).any() or any(bad.infinite for _, bad in faults)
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
    name = table.argument
    if isinstance(table.values, Sparse):  # Times zeros, a row gives NaN unless it is finite.
        kept = name if table.columns is None else f"{name}.tocsr()[:, columns]"
        return f"{kept} @ numpy.zeros({kept}.shape[1])"
    source = f"numpy.ma.array({name}, float).filled(numpy.nan)" if table.masked else name
    return source if table.columns is None else f"numpy.asarray({source})[:, columns]"
