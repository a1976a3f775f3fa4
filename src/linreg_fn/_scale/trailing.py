"""`fit_trailing`: for every row, a fit of what was known by then."""

from dataclasses import replace
from datetime import timedelta

import jax.numpy as jnp
import numpy as np

from linreg_fn._inputs import (
    ArrayLike,
    check_flag,
    check_indexes,
    check_penalty,
    read_labels,
    read_problem,
)
from linreg_fn._model import Fit
from linreg_fn._scale.histories import trailing_windows
from linreg_fn._scale.members import Column, read_min_rows
from linreg_fn._scale.times import read_clock
from linreg_fn._scale.windows import fit_windows


def fit_trailing(
    x: ArrayLike,
    y: ArrayLike,
    *,
    window: ArrayLike | timedelta | None = None,
    halflife: ArrayLike | timedelta | None = None,
    times: Column | None = None,
    by: Column | None = None,
    min_rows: int | None = None,
    weights: ArrayLike | None = None,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
) -> Fit:
    """One fit for each row: fit i uses the rows up to and including row i.

    No row is ever subtracted, so a spike or a NaN is gone once its window has passed. A bad window
    is reported in its `status`, not raised. The fits are differentiable in `x`, `y`, `weights`,
    `ridge` and `halflife`.

    Args:
        x: Features, `(n,)` or `(n, p)`, or a data frame.
        y: `(n,)` or `(n, k)`.
        window: How far back a fit looks; by default to the first row. Without `times` it is a
            number of rows, masked ones included, and static under `jit`. With `times`, fit i uses
            the rows with tᵢ − window < t ≤ tᵢ, so tied rows share one fit.
        halflife: Multiply each row's weight by 2^(−age / halflife), with age in rows or in time.
        times: `(n,)` numbers, or dates, and then `window` and `halflife` are timedeltas. They never
            decrease within a label of `by`.
        by: `(n,)` labels of any kind. Each has its own history, and their rows may be interleaved.
        min_rows: A fit of fewer live rows is NaN, with `Status.TOO_FEW_ROWS`. By default it is the
            number of terms. Static under `jit`.
        weights: `(n,)` precision weights or a mask.
        ridge: As for `fit`, and the same for every fit.
        intercept: As for `fit`.

    Returns:
        One `Fit` with a leading axis of n, in the order of the rows.

    Raises:
        ValueError: If a time is missing or decreases, or `window` or `halflife` is not positive.
            Where these are traced, the fits that they touch are `Status.INVALID_INPUT`.
        TypeError: If dates are mixed with plain numbers.

    Examples:
        >>> models = fit_trailing([0, 1, 2, 3], [0, 1, 3, 6], window=3)
        >>> [round(slope, 4) for slope in models.coef[:, 0].tolist()]
        [nan, 1.0, 1.5, 2.5]
    """
    intercept = check_flag(intercept, "intercept")
    problem = read_problem(x, y, weights, ridge)
    (n, p), dtype = problem.x.shape, problem.x.dtype
    check_indexes(x=x, y=y, weights=weights, times=times, by=by)
    check_penalty(problem.ridge, problem.feature_names)
    least = read_min_rows(min_rows, default=p + intercept)
    clock = read_clock(times, window, halflife, n)
    labels = None if by is None else read_labels(by, "by", n, problem.weights)
    if not n:
        x, y = (np.zeros((1, *a.shape[1:]), dtype) for a in (problem.x, problem.y))
        none = fit_trailing(x, y, intercept=intercept)[:0]
        return replace(none, feature_names=problem.feature_names)
    windows, bad = trailing_windows(clock, labels, n, dtype)
    if bad is not None:
        given = np.ones(n, dtype) if problem.weights is None else problem.weights
        problem = problem._replace(weights=jnp.where(bad, np.nan, given))
    longest = int(min(clock.window or n, n)) if times is None else n
    return fit_windows(problem, windows, longest=longest, intercept=intercept, min_rows=least)
