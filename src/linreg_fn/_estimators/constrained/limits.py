"""Penalties, bounds and equalities: reading them, and naming what is wrong with them."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.arguments import read_ridge
from linreg_fn._data.faults import Source, check_penalty
from linreg_fn._data.precision import as_float
from linreg_fn._data.reading import read_table
from linreg_fn._data.rows import Rows
from linreg_fn._data.status import Status
from linreg_fn._data.table import Names, label, listing
from linreg_fn._estimators.constrained.minimum import conflicting_equalities
from linreg_fn._estimators.constrained.search.program import Program, step_limit
from linreg_fn._runtime.namespace import xp
from linreg_fn._runtime.placement import Numbers, is_readable
from linreg_fn._solver.sums import Sums


class Limits(NamedTuple):
    """What a fit adds to least squares, as the caller gave it.

    `ridge` is None for a plain zero. Where `columns` is false, the others may hold anything.
    """

    ridge: Float[Array, "*p"] | None
    lasso: Float[Array, "*p"]
    lower: Float[Array, "*p"]
    upper: Float[Array, "*p"]
    matrix: Float[Array, "q p"]
    target: Float[Array, " q"]
    columns: Bool[Array, " p"] | None

    def masked(self, values: Array, filling: float = 0) -> Array:
        """One of the fields, with `filling` for the masked features."""
        if self.columns is None:
            return values
        return xp.where(self.columns[None] if values.ndim == 2 else self.columns, values, filling)

    def program(self) -> Program:
        """The same, with one value a feature. A program's objective is half the caller's.

        Bounds of zero hold a masked feature.
        """
        ridge = xp.zeros_like(self.lasso) if self.ridge is None else self.ridge
        ridge, lasso, lower, upper = (
            xp.broadcast_to(self.masked(values), self.matrix.shape[1:])
            for values in (ridge, self.lasso, self.lower, self.upper)
        )
        return Program(ridge, lasso[None] / 2, lower, upper, self.masked(self.matrix), self.target)

    def change_nothing(self) -> bool:
        """Whether this is known to be the problem that `fit` solves."""
        known = self.columns is not None and is_readable(self.columns)
        used = np.asarray(self.columns) if known else True
        neutral = (self.lasso, 0), (self.lower, -np.inf), (self.upper, np.inf)
        return not len(self.target) and all(
            is_readable(values) and not np.any((np.asarray(values) != value) & used)
            for values, value in neutral
        )


def read_limits(
    given: Rows | Sums,
    source: Source,
    columns: Numbers | None,
    *,
    ridge: object = 0.0,
    lasso: object = 0.0,
    lower: object = -np.inf,
    upper: object = np.inf,
    equal: object = None,
) -> Limits:
    """Read the arguments for `given`, which must have one output. Wrong types and shapes raise."""
    if isinstance(given, Rows):
        (n, p), dtype = given.x.shape, given.x.dtype
        x_shape, y_shape = f"({n}, {p})", f"({n},), not {given.y.shape}"
    else:
        p, dtype = given.p, given.words.dtype
        x_shape, y_shape = f"(n, {p})", f"(n,), not (n, {given.k}), when it is summarized"
    if source.outputs:
        raise ValueError(
            f"y must have shape {y_shape}. Pass one column of it, or map over the columns with "
            "jax.vmap."
        )
    if not p:
        raise ValueError(f"x must have at least one column, but has shape {x_shape}.")
    names = source.feature_names
    penalty = read_ridge(lasso, p, dtype, names, "lasso")
    fields = (
        read_ridge(ridge, p, dtype, names),
        np.zeros((), dtype) if penalty is None else penalty,
        _read_bound(lower, "lower", p, dtype, names),
        _read_bound(upper, "upper", p, dtype, names),
        *_read_equalities(equal, p, dtype, names),
        columns,
    )
    return Limits._make(fields)


def explain_fault(limits: Limits, names: Names, code: Status) -> str | None:
    """Word a search that did not end, or raise for bad limits."""
    if code == Status.NOT_CONVERGED:
        return (
            f"The search did not end within its limit of {step_limit(limits.matrix.shape[1])} "
            "steps, or within the range of its floats. Drop features that are nearly dependent, "
            "centre the others, bring the limits nearer to their units, add a ridge, or work in "
            "float64."
        )
    if code == Status.INVALID_INPUT:
        limits = jax.tree.map(np.asarray, limits)
        check_penalty(None if limits.ridge is None else limits.masked(limits.ridge), names)
        check_penalty(limits.masked(limits.lasso), names, "lasso")
        lower, upper = limits.masked(limits.lower, -np.inf), limits.masked(limits.upper, np.inf)
        _check_bounds(lower, upper, names)
        if len(limits.target):
            bounded = bool(np.isfinite(lower).any() or np.isfinite(upper).any())
            _check_equalities(limits.program(), names, bounded)
    return None


def _read_bound(
    value: object, argument: str, p: int, dtype: np.dtype[Any], names: Names
) -> Numbers:
    if value is None:
        raise TypeError(f"{argument} must be a number, not None. No bound is -inf or inf.")
    table = read_table(value, argument, names if p > 1 else None)
    if table.values.shape not in ((), (p,)):
        raise ValueError(
            f"{argument} must be a scalar or have shape ({p},), one for each feature, "
            f"not {table.values.shape}."
        )
    return as_float(table, dtype)


def _read_equalities(
    equal: object, p: int, dtype: np.dtype[Any], names: Names
) -> tuple[Numbers, Numbers]:
    if equal is None:
        return np.zeros((0, p), dtype), np.zeros(0, dtype)
    if not isinstance(equal, tuple | list) or len(equal) != 2:
        raise TypeError(
            f"equal must be a pair (C, d), which means C @ coef = d, not {type(equal).__name__}."
        )
    left = read_table(equal[0], "C of equal", names)
    matrix = as_float(left, dtype, keep="range")
    target = as_float(read_table(equal[1], "d of equal"), dtype, keep="range")
    one_row = matrix.shape in ((p,), (1, p)) and target.shape in ((), (1,))
    if not one_row and (target.ndim != 1 or matrix.shape != (len(target), p)):
        raise ValueError(
            f"equal=(C, d) must have shapes (q, {p}) and (q,), or ({p},) and () for one "
            f"constraint, not {matrix.shape} and {target.shape}."
        )
    return matrix.reshape(-1, p), target.reshape(-1)


def _check_bounds(lower: Numbers, upper: Numbers, names: Names) -> None:
    lower, upper = np.broadcast_arrays(lower, upper)
    valid = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    if not valid.all():
        at = int(np.argmin(valid))
        feature = f"feature {label(names, at)}" if lower.ndim else "every feature"
        raise ValueError(
            f"No coefficient lies between the bounds of {feature}: lower is {lower.flat[at]}, and "
            f"upper is {upper.flat[at]}. No bound is -inf for lower and inf for upper."
        )


def _check_equalities(program: Program, names: Names, bounded: bool) -> None:
    for row, at in np.argwhere(~np.isfinite(np.column_stack(program[-2:])))[:1].tolist():
        place = "in d" if at == program.matrix.shape[1] else f"at feature {label(names, at)}"
        raise ValueError(f"Constraint {row} of equal is not finite {place}.")
    with np.errstate(all="ignore"):
        rows = np.flatnonzero(conflicting_equalities(program)).tolist()
    if rows:
        which = f"constraint {rows[0]} of equal"
        if len(rows) > 1:
            which = f"constraints {listing(list(map(str, rows)))} of equal together"
        raise ValueError(
            f"No coefficients{' within the bounds' * bounded} satisfy {which}: the problem "
            "is infeasible. Constraints are the rows of C, counted from 0."
        )
