"""Penalties, bounds and equalities: reading them, and naming what is wrong with them."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._estimators.sparse.minimum import conflicting_equalities
from linreg_fn._estimators.sparse.search import Program, step_limit
from linreg_fn._inputs import (
    Names,
    Numbers,
    Problem,
    Status,
    as_float,
    check_penalty,
    check_status,
    is_readable,
    label,
    listing,
    read_problem,
    read_ridge,
    read_table,
)
from linreg_fn._numerics import xp


class Limits(NamedTuple):
    """What a fit adds to least squares, as the caller gave it. `ridge` is None for a plain zero."""

    ridge: Float[Array, "*p"] | None
    lasso: Float[Array, "*p"]
    lower: Float[Array, "*p"]
    upper: Float[Array, "*p"]
    matrix: Float[Array, "q p"]
    target: Float[Array, " q"]

    def program(self) -> Program:
        """The same, with one value a feature. A program's objective is half the caller's."""
        ridge = xp.zeros_like(self.lasso) if self.ridge is None else self.ridge
        ridge, lasso, lower, upper = (
            xp.broadcast_to(values, self.matrix.shape[1:])
            for values in (ridge, self.lasso, self.lower, self.upper)
        )
        return Program(ridge, lasso[None] / 2, lower, upper, self.matrix, self.target)

    def change_nothing(self) -> bool:
        """Whether this is known to be the problem that `fit` solves."""
        neutral = (self.lasso, 0), (self.lower, -np.inf), (self.upper, np.inf)
        return not len(self.target) and all(
            is_readable(values) and np.all(np.asarray(values) == value) for values, value in neutral
        )


def read_single_output(x: object, y: object, weights: object, ridge: object) -> Problem:
    """`read_problem`, for one output and at least one feature."""
    problem = read_problem(x, y, weights, ridge)
    if problem.y.ndim != 1:
        raise ValueError(
            f"y must have shape ({len(problem.y)},), not {problem.y.shape}. Pass one column of it, "
            "or map over the columns with jax.vmap."
        )
    if not problem.x.shape[1]:
        raise ValueError(f"x must have at least one column, but has shape {problem.x.shape}.")
    return problem


def read_limits(
    problem: Problem,
    *,
    lasso: object = 0.0,
    lower: object = -np.inf,
    upper: object = np.inf,
    equal: object = None,
) -> Limits:
    """Read the arguments in the problem's dtype. Wrong types and shapes raise here."""
    p, dtype = problem.x.shape[1], problem.x.dtype
    penalty = read_ridge(lasso, p, dtype, problem.feature_names, argument="lasso")
    fields = (
        problem.ridge,
        np.zeros((), dtype) if penalty is None else penalty,
        _read_bound(lower, "lower", problem),
        _read_bound(upper, "upper", problem),
        *_read_equalities(equal, problem),
    )
    return Limits._make(fields)


def raise_fault(problem: Problem, limits: Limits, status: Array, argument: str = "lasso") -> None:
    """Raise the error of a concrete status, if it has one. `argument` names the penalty."""
    code, names = Status(np.asarray(status).item()), problem.feature_names
    if code == Status.NOT_CONVERGED:
        raise ValueError(
            f"The search did not end within its limit of {step_limit(problem.x.shape[1])} steps. "
            "The features are nearly dependent: drop some, centre them, add a ridge, or work in "
            "float64."
        )
    if code == Status.INVALID_INPUT:
        check_penalty(problem.ridge, names)
        check_penalty(limits.lasso, names if argument == "lasso" else None, argument)
        _check_bounds(np.asarray(limits.lower), np.asarray(limits.upper), names)
        if len(limits.target):
            _check_equalities(limits, names)
    check_status(problem, status)


def _read_bound(value: object, argument: str, problem: Problem) -> Numbers:
    if value is None:
        raise TypeError(f"{argument} must be a number, not None. No bound is -inf or inf.")
    p = problem.x.shape[1]
    table = read_table(value, argument, problem.feature_names if p > 1 else None)
    if table.values.shape not in ((), (p,)):
        raise ValueError(
            f"{argument} must be a scalar or have shape ({p},), one for each feature, "
            f"not {table.values.shape}."
        )
    return as_float(table, problem.x.dtype)


def _read_equalities(equal: object, problem: Problem) -> tuple[Numbers, Numbers]:
    p, dtype = problem.x.shape[1], problem.x.dtype
    if equal is None:
        return np.zeros((0, p), dtype), np.zeros(0, dtype)
    if not isinstance(equal, tuple | list) or len(equal) != 2:
        raise TypeError(
            f"equal must be a pair (C, d), which means C @ coef = d, not {type(equal).__name__}."
        )
    left = read_table(equal[0], "C of equal", problem.feature_names)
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


def _check_equalities(limits: Limits, names: Names) -> None:
    program = jax.tree.map(np.asarray, limits.program())
    for row, at in np.argwhere(~np.isfinite(np.column_stack(program[-2:])))[:1].tolist():
        place = "in d" if at == program.matrix.shape[1] else f"at feature {label(names, at)}"
        raise ValueError(f"Constraint {row} of equal is not finite {place}.")
    with np.errstate(all="ignore"):
        rows = np.flatnonzero(conflicting_equalities(program)).tolist()
    if rows:
        bounded = np.isfinite([program.lower, program.upper]).any()
        which = f"constraint {rows[0]} of equal"
        if len(rows) > 1:
            which = f"constraints {listing(list(map(str, rows)))} of equal together"
        raise ValueError(
            f"No coefficients{' within the bounds' * bool(bounded)} satisfy {which}: the problem "
            "is infeasible. Constraints are the rows of C, counted from 0."
        )
