"""`Penalty`: the term ‖D·coef − d‖², as the caller gives it and as a fit keeps it."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.faults import Source
from linreg_fn._data.precision import as_float
from linreg_fn._data.reading import read_table
from linreg_fn._data.table import ArrayLike, Table
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.namespace import as_operand, zero_unless
from linreg_fn._runtime.placement import Numbers, is_readable, unsplit
from linreg_fn._runtime.records import register_record

PenaltyLike: TypeAlias = ArrayLike | tuple[ArrayLike, ArrayLike] | None
"""What public functions take as `penalty`: D, or the pair of D and d."""


@register_record
@dataclass(frozen=True, eq=False)
class Penalty:
    """More rows of a least-squares problem, in which the intercept has no part.

    Attributes:
        matrix: D. It is zero in the masked columns.
        target: d, with a row shaped like one of the caller's y. None stands for zeros.
        decayed: Whether the fit's own rows have decayed.
    """

    matrix: Float[Array, "*batch r p"]
    target: Float[Array, "..."] | None
    decayed: Bool[Array, "*batch"]


def read_penalty_rows(
    penalty: object, p: int, dtype: np.dtype[Any], source: Source, columns: Numbers | None
) -> Penalty | None:
    """The argument `penalty`, for p features. A frame's columns are matched to theirs by name."""
    if penalty is None:
        return None
    given, wanted = penalty, None
    pair = penalty if isinstance(penalty, tuple | list) else ()
    if len(pair) == 2 and read_table(pair[0], "penalty").values.ndim == 2:
        given, wanted = pair
    table = read_table(given, "penalty", source.feature_names)
    if table.values.ndim != 2 or table.values.shape[1] != p:
        hint = " For one number, or one for each feature, use ridge." * (table.values.ndim < 2)
        raise ValueError(
            f"penalty must have shape (r, {p}), with a column for each feature and none for the "
            f"intercept, not {table.values.shape}.{hint}"
        )
    matrix = as_operand(unsplit(as_float(table, dtype, keep="range")))
    matrix = matrix if columns is None else _without_masked(matrix, columns)
    _check_finite(table._replace(values=matrix))
    target = None if wanted is None else _read_target(wanted, len(matrix), dtype, source)
    return Penalty(matrix, target, as_operand(np.zeros((), bool)))


def _read_target(wanted: object, r: int, dtype: np.dtype[Any], source: Source) -> Array:
    names = source.output_names if source.outputs else None
    table, shape = read_table(wanted, "the d of penalty", names), (r, *source.outputs)
    if table.values.shape != shape:
        raise ValueError(
            f"In penalty=(D, d), d must have shape {shape}, a row like one of y for each row of D, "
            f"not {table.values.shape}."
        )
    _check_finite(table)
    return as_operand(unsplit(as_float(table, dtype, keep="range")))


@intermediate
def _without_masked(matrix: Array, columns: Array) -> Array:
    return zero_unless(matrix, columns[None])


def _check_finite(table: Table) -> None:
    if is_readable(table.values):
        values = np.asarray(table.values)
        for at in np.argwhere(~np.isfinite(values))[:1].tolist():
            raise ValueError(
                f"{table.argument} must be finite, but has {values[*at]:g} in row {at[0]}."
            )
