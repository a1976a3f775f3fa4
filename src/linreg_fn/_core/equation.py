"""Solutions of the normal equation."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from jax import Array

from linreg_fn._data.arguments import Weights
from linreg_fn._data.faults import DROP_ROWS, Spelling, check_status
from linreg_fn._data.precision import ENABLE_X64, FLOAT32
from linreg_fn._data.rows import read_rows
from linreg_fn._data.status import RankWarning, Status, caller_level
from linreg_fn._data.table import ArrayLike
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._solver.conclusion import conclude, linear_in_y
from linreg_fn._solver.fit import Fit
from linreg_fn._solver.least_squares import least_squares

_OF_A_DESIGN = Spelling(ridge="fit(X, y, ridge=..., intercept=False)")


def normal_equation(X: ArrayLike, y: ArrayLike, *, weights: Weights = None) -> Array:
    """The w with XᵀXw = Xᵀy, which minimises ‖y − Xw‖².

    With weights W on the diagonal, the equation is XᵀWXw = XᵀWy. Where it has many solutions, this
    is the one of minimum norm. It is differentiable in all three arguments, to any order.

    Args:
        X: The design matrix, `(n, p)`, taken as it is. `design_matrix` adds a column of ones.
        y: Targets, `(n,)` or `(n, k)`.
        weights: `(n,)` precision weights, a mask or `Counts`. A row of weight zero may hold NaN.

    Returns:
        w, of shape `(p,)` or `(p, k)`.

    Raises:
        ValueError: If shapes disagree, a live row holds NaN or inf, a weight is negative, or no row
            is live. A traced call gives NaN for bad data, and zeros for no live row.

    Warns:
        RankWarning: If concrete data has more rows than columns, and dependent columns.

    Examples:
        >>> from linreg_fn import design_matrix, normal_equation
        >>> print(normal_equation(design_matrix([1, 2, 3, 4, 5]), [1, 3, 2, 3, 5]))
        [0.4 0.8]
    """
    rows = read_rows(X, y, weights, design=True, spelling=_OF_A_DESIGN)
    return conclude(linear_in_y(partial(least_squares, intercept=False), rows), rows.source).coef


def simple_regression(x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    """The line through one feature: slope = Σ(x − x̄)(y − ȳ) / Σ(x − x̄)², intercept = ȳ − slope·x̄.

    Both come from the solver of `normal_equation`, with its faults and its accuracy: the formula
    for the intercept, taken literally, cancels when x is far from zero. A constant x has slope 0.

    Args:
        x: The feature, `(n,)` or `(n, 1)`.
        y: Targets, `(n,)` or `(n, k)`.

    Returns:
        `(slope, intercept)`, each `()` or `(k,)`.

    Examples:
        >>> from linreg_fn import simple_regression
        >>> print(*simple_regression([1, 2, 3, 4, 5], [1, 3, 2, 3, 5]))
        0.8 0.4
    """
    rows = read_rows(x, y, spelling=Spelling(leave_out=DROP_ROWS))
    if rows.x.shape[1] != 1:
        raise ValueError(
            f"x must have shape (n,) or (n, 1), not {rows.x.shape}. `fit` takes more features."
        )
    line = linear_in_y(partial(least_squares, intercept=True), rows)
    terms = _slope_and_intercept(line, outputs=rows.source.outputs)
    if check_status(line.status, rows.source, terms) == Status.RANK_DEFICIENT and len(rows) > 1:
        _warn_of_constant(rows.x.dtype)
    return terms


@at_once
def _slope_and_intercept(line: Fit, *, outputs: tuple[int, ...]) -> tuple[Array, Array]:
    return line.coef.reshape(outputs), line.intercept.reshape(outputs)


def _warn_of_constant(dtype: np.dtype[Any]) -> None:
    remedy = f" If it varies by less than float32 shows, centre it first, or {ENABLE_X64}."
    warnings.warn(
        "The design is rank deficient: x is constant, so the data do not determine the slope and "
        f"the intercept. This is the flat line through the mean of y.{remedy * (dtype == FLOAT32)}",
        RankWarning,
        stacklevel=caller_level(),
    )
