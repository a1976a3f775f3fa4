"""What a fit learns of a factor, so that `predict` gives a fitted row its fitted value, or refuses.

Most code goes row by row, once its transforms have their state. Of other code, such as `x.rank()`
or a lag without `time`, the fit keeps a trace, by which to know its own rows again.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linreg_fn._data.precision import FLOAT64
from linreg_fn._native.allowance import Layout, check_memory
from linreg_fn.formula._expressions import Expression
from linreg_fn.formula._factors import Values, compute
from linreg_fn.formula._frames import Columns, Floats, Mask, listed
from linreg_fn.formula._functions import State
from linreg_fn.formula._time import Clock

# The same row may round otherwise among other rows, as in a running sum. Half the digits agree.
_ROUNDING = np.finfo(np.float64).eps ** 0.5
# How many rows are tried alone, beside the least and the greatest.
_TRIALS = 8
# A transform makes about this many arrays of the length of its column.
_COPIES = 8


class Trace(NamedTuple):
    """Two pandas frames over the rows of a fit's data.

    Attributes:
        values: Those of a factor, where it has any.
        hashes: Those of each column by which a row is known.
        response: The columns that the response reads.
    """

    values: Any
    hashes: Any
    response: tuple[str, ...]

    def find(self, columns: Columns, rows: Mask) -> tuple[Any, Mask, Mask]:
        """For new `rows`: the values of the same rows here, whether there are any, and if sure.

        Values are sure if all the rows that are the same in the shared columns agree on them.
        """
        names = [name for name in self.hashes if name in columns]
        ours, theirs = _keys(self.hashes[names]), _keys(_hashes(names, columns, len(rows)))[rows]
        first = self.values.set_axis(ours)[~pd.Index(ours).duplicated()]
        unsure = ours[~_agree(self.values, first.reindex(ours))]
        found = np.isin(theirs, ours)
        return first.reindex(theirs), found, found & ~np.isin(theirs, unsure)


class Learnt(NamedTuple):
    """What a fit remembers of a factor, to give new rows the same meaning.

    Attributes:
        expression: The factor.
        state: What its transforms learnt.
        levels: A pandas index of its categories, or None for numbers.
        lost: The categories whose only rows were dropped, as singletons are.
        trace: Its values in the data of the fit, if it does not go row by row.
        is_held: Whether its category is the same throughout each level of some fixed effect.
    """

    expression: Expression
    state: State
    levels: Any
    lost: Any = ()
    trace: Trace | None = None
    is_held: bool = False

    @property
    def variable(self) -> str | None:
        """The column whose values are its levels, as g is for `g`, `C(g)` and `i(g, x)`."""
        if self.levels is None:
            return None
        expression = self.expression
        return next(iter(expression.labels), None) if expression.is_code else expression.text


def first_values(
    expression: Expression,
    columns: Columns,
    rows: Mask,
    counts: Floats | None,
    clock: Clock | None,
    *,
    as_labels: bool,
) -> Values:
    """A factor in the `rows` from which it learns. It learns from each of their copies."""
    values = compute(expression, columns, rows, {}, as_labels=as_labels, clock=clock)
    if counts is None or not expression.is_code:
        return values
    if values.state:
        check_memory([Layout((int(counts[rows].sum()), _COPIES), FLOAT64)])
        copies = np.repeat(np.flatnonzero(rows), counts[rows].astype(np.int64))
        names = expression.columns(columns)
        repeated = {name: columns[name].take(copies).reset_index(drop=True) for name in names}
        state = compute(
            expression, repeated, np.ones(len(copies), bool), {}, as_labels=as_labels
        ).state
        values = compute(expression, columns, rows, state, as_labels=as_labels)
    if not (expression.is_transparent() or _is_row_wise(expression, values, columns, rows, None)):
        raise ValueError(
            f"{expression.text!r} reads other rows than its own, and would not see their counts. "
            "Compute it as a column of data."
        )
    return values


def remember(
    expression: Expression,
    values: Values,
    columns: Columns,
    rows: Mask,
    clock: Clock | None,
    response: Expression,
) -> Learnt:
    """A factor that has these `values` in the `rows` of a fit."""
    learnt = Learnt(expression, values.state, values.levels)
    if _goes_by_order(expression, clock):
        rows, names = np.ones_like(rows) if clock is None else clock.placed, list(columns)
        as_labels = values.levels is not None
        values = compute(expression, columns, rows, values.state, as_labels=as_labels, clock=clock)
        table = _table(values).set_axis(np.flatnonzero(rows)).reindex(range(len(rows)))
        hashes = _hashes(names, columns, len(rows))
    elif expression.is_transparent() or _is_row_wise(expression, values, columns, rows, clock):
        return learnt
    else:
        table, hashes = (
            _table(values),
            _hashes(expression.columns(columns), columns, len(rows))[rows],
        )
    return learnt._replace(trace=Trace(table, hashes, response.names))


def recompute(
    factor: Learnt,
    columns: Columns,
    rows: Mask,
    *,
    as_labels: bool = False,
    clock: Clock | None = None,
) -> Values:
    """A factor in new rows, with the transforms and the levels of the fit."""
    expression, categorical = factor.expression, factor.levels is not None
    as_labels = as_labels or (categorical and not expression.is_code)
    values = compute(
        expression, columns, rows, dict(factor.state), as_labels=as_labels, clock=clock
    )
    if categorical != (values.levels is not None):
        held = ("numbers", "text or categories")
        raise ValueError(
            f"{expression.text!r} held {held[categorical]} in the fit, but holds "
            f"{held[not categorical]} now."
        )
    values = _as_fitted(factor, values, columns, rows, clock)
    if not categorical:
        return values
    known = values.data.set_categories(factor.levels)
    strange = values.data[pd.isna(known) & ~values.undefined()].unique().tolist()
    if unseen := pd.Index(strange).difference(factor.lost, sort=False).tolist():
        raise unseen_levels(expression.text, unseen, factor.levels.tolist())
    return values._replace(data=known)


def unseen_levels(name: str, unseen: Iterable[object], known: Iterable[object]) -> ValueError:
    """The error for new rows of which the model knows nothing."""
    return ValueError(
        f"{name!r} has the level {listed(unseen)}, which no row of the fit had. The model "
        f"knows {listed(known)}."
    )


def _goes_by_order(expression: Expression, clock: Clock | None) -> bool:
    return expression.looks_back and (clock is None or expression.is_by_position())


def _as_fitted(
    factor: Learnt, values: Values, columns: Columns, rows: Mask, clock: Clock | None
) -> Values:
    """The `values` that a factor has among new rows, unless those of the fit had others.

    Code that reads the whole column serves only rows of the fit. Code that goes by order serves any
    series, and rows that are all in the fit may be one by chance, unless their responses are too.
    """
    expression, trace = factor.expression, factor.trace
    if trace is None:  # A release kept none, so its code is tried on the new rows.
        is_doubtful = expression.by_formulaic and expression.is_code and not expression.looks_back
        if not is_doubtful or _is_row_wise(expression, values, columns, rows, clock):
            return values
    else:
        fitted, found, sure = trace.find(columns, rows)
        agrees = _agree(_table(values), fitted) | values.undefined()
        if _goes_by_order(expression, clock):
            if sure.all() and all(name in columns for name in trace.response):
                numbers = fitted.to_numpy().reshape(values.data.shape)
                return values._replace(
                    data=numbers
                    if values.levels is None
                    else pd.Categorical(fitted[0].infer_objects())
                )
            if found.all() and (sure & ~agrees).any():
                raise ValueError(
                    f"{expression.text!r} goes by the order of the rows, and these look like rows "
                    "of the fit that are out of sequence. Predict the whole series, or fit with "
                    "time= and use lag, lead or diff."
                )
            return values
        if (agrees & sure).all():
            return values
    raise ValueError(
        f"{expression.text!r} reads the whole column, so it would mean something else in these "
        "rows. Fit with a transform that remembers, such as center, scale, poly or bs, or compute "
        "it as a column of data."
    )


def _is_row_wise(
    expression: Expression, values: Values, columns: Columns, rows: Mask, clock: Clock | None
) -> bool:
    """Whether some of the `rows`, in halves and alone, have the same `values` without the rest."""
    table, positions = _table(values), np.flatnonzero(rows)
    n, as_labels = len(positions), values.levels is not None
    sizes = values.data.codes if as_labels else values.data.reshape(n, -1)[:, 0]
    alone = {sizes.argmin(), sizes.argmax(), *np.linspace(0, n - 1, _TRIALS).astype(int)}
    for part in [np.arange(0, n, 2), np.arange(n // 2, n), *np.array([*alone])[:, None]]:
        some = np.zeros_like(rows)
        some[positions[part]] = True
        among = None if clock is None else clock._replace(placed=some)
        try:
            again = compute(
                expression, columns, some, dict(values.state), as_labels=as_labels, clock=among
            )
        except ValueError:
            return False
        if not _agree(_table(again), table.iloc[part]).all():
            return False
    return True


def _table(values: Values) -> Any:
    return pd.DataFrame(values.data if values.levels is None else np.asarray(values.data, object))


def _agree(a: Any, b: Any) -> Mask:
    """For each row of two tables, whether they have the same values, or lack the same ones."""
    if a.shape != b.shape:
        return np.zeros(len(a), bool)
    left, right = a.to_numpy(), b.to_numpy()
    if left.dtype == right.dtype == np.float64:
        return np.asarray(np.isclose(left, right, _ROUNDING, 0, equal_nan=True).all(axis=1))
    labels = [table[0].astype(object).where(table[0].notna(), None).to_numpy() for table in (a, b)]
    return np.asarray(labels[0] == labels[1])


def _hashes(names: list[str], columns: Columns, n: int) -> Any:
    """A frame of them for some columns. Numbers hash alike in any dtype."""
    read = {name: columns[name] for name in names}
    read = {name: a.astype(float) if a.dtype.kind in "biu" else a for name, a in read.items()}
    hashes = {name: pd.util.hash_pandas_object(a, index=False) for name, a in read.items()}
    return pd.DataFrame(hashes, range(n))


def _keys(hashes: Any) -> Any:
    """One for each row of a frame, even if it has no columns."""
    return pd.util.hash_pandas_object(
        hashes.set_axis(range(hashes.shape[1]), axis=1).assign(none=0), index=False
    ).to_numpy()
