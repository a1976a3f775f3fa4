"""Reading `groups` and `z`, and the errors of a concrete call."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from jax import Array

from linreg_fn._estimators.panel.dummies import Way, Ways
from linreg_fn._estimators.panel.iteration import MAX_STEPS
from linreg_fn._inputs import (
    Grouping,
    Numbers,
    Problem,
    Status,
    Table,
    as_float,
    check_indexes,
    check_rows,
    is_traced,
    read_codes,
    read_labels,
    read_problem,
    read_table,
    read_weights,
    split_ways,
    static_integer,
)

# Every level takes memory, whether or not a row has it. Far more of them than rows means raw ids.
MAX_LEVELS = 2**22

NumGroups = int | Sequence[int] | None


def read_columns(a: object, groups: object, weights: object) -> tuple[Table, Numbers | None]:
    """The columns to be fitted on the dummies, and their weights, in one float dtype."""
    table = read_table(a, "a")
    if table.values.ndim not in (1, 2):
        raise ValueError(f"a must have shape (n,) or (n, k), not {table.values.shape}.")
    check_indexes(a=a, groups=groups, weights=weights)
    row_weights, dtype = read_weights(weights, len(table.values), table.values)
    values = as_float(table, dtype, keep="spread", weights=row_weights)
    return table._replace(values=values), row_weights


def read_instrumented(x: object, y: object, z: object, weights: object) -> tuple[Problem, Table]:
    """The regression and its instruments, `(n, m)`, in one float dtype."""
    table = read_table(z, "z")
    problem = read_problem(x, y, weights, like=table.values)
    (n, p), shape = problem.x.shape, table.values.shape
    if len(shape) not in (1, 2) or shape[0] != n:
        raise ValueError(
            f"z must have shape ({n},) or ({n}, m) to match x of shape {(n, p)}, not {shape}."
        )
    if (m := shape[1] if shape[1:] else 1) < p:
        raise ValueError(
            f"There are fewer instruments than regressors: z has {m} column{'s' * (m != 1)}, and "
            f"x has {p}. z holds all the instruments, the exogenous regressors among them."
        )
    values = as_float(table, problem.x.dtype, keep="spread", weights=problem.weights)
    return problem, table._replace(values=values)


def read_ways(
    groups: object, num_groups: object, n: int, weights: Numbers | None, *, keep_codes: bool = False
) -> Ways:
    """Each way's codes. Numbers are codes if `num_groups` is given, and otherwise labels.

    With `keep_codes`, numbers that could be codes stay so, since they index the results.
    """

    def read(name: str, column: object, count: int | None) -> Grouping:
        if count is not None or is_traced(column):
            return read_codes(column, name, n, weights, count)
        if keep_codes:
            with suppress(ValueError):
                return read_codes(column, name, n, weights)
        return read_labels(column, name, n, weights)

    columns = split_ways(groups, "groups", n)
    found = map(read, columns, columns.values(), _read_counts(num_groups, len(columns), n))
    return tuple(Way(each.codes, each.count) for each in found)  # type: ignore[arg-type]


def raise_faults(status: Array, tables: list[Table], weights: Numbers | None, ways: Ways) -> None:
    """Raise for the status of a concrete call, unless it is OK."""
    # Under `grad` alone the status can be concrete while the data are not.
    if is_traced(status, [table.values for table in tables], weights, ways):
        return
    code = np.asarray(status).item()
    if code == Status.NOT_CONVERGED:
        raise ValueError(
            f"The effects did not converge: the panel is too weakly connected for {MAX_STEPS:,} "
            f"steps in {tables[0].values.dtype}. Long chains of levels with few rows in common, "
            "and weights of very different sizes, are the causes. Merge or drop such levels."
        )
    if code != Status.OK:
        check_rows(tables, weights)


def _read_counts(num_groups: object, ways: int, n: int) -> list[int | None]:
    if num_groups is None:
        return [None] * ways
    given = np.ravel(np.array(num_groups, object)) if not is_traced(num_groups) else [num_groups]
    counts = [static_integer(count, "num_groups") for count in given]
    if np.ndim(num_groups) == 0:  # type: ignore[arg-type]
        counts *= ways
    if len(counts) != ways:
        raise ValueError(
            f"num_groups must be an integer, or one for each of the {ways} columns of groups, "
            f"not {len(counts)} of them."
        )
    most = max(n, MAX_LEVELS)
    for count in counts:
        if not 1 <= count <= most:
            raise ValueError(f"num_groups must be from 1 to {most}, not {count}.")
    return [*counts]
