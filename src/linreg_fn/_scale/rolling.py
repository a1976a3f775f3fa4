"""`fit_rolling`: a fit for every full window of a fixed number of rows."""

import numpy as np

from linreg_fn._inputs import ArrayLike, check_flag, check_penalty, read_problem, static_integer
from linreg_fn._model import Fit
from linreg_fn._scale.members import read_min_rows
from linreg_fn._scale.windows import Windows, fit_windows


def fit_rolling(
    x: ArrayLike,
    y: ArrayLike,
    *,
    window: int,
    weights: ArrayLike | None = None,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
    min_rows: int | None = None,
) -> Fit:
    """Fit every run of `window` consecutive rows: fit i covers rows i to i + window − 1.

    No row is ever subtracted, so a spike or a NaN touches only the windows that hold it. A bad
    window is reported in its `status`, not raised. For one fit a row, see `fit_trailing`.

    Args:
        x: Features, `(n,)` or `(n, p)`, or a data frame.
        y: `(n,)` or `(n, k)`.
        window: The number of rows in a fit, masked ones included, from 1 to n. Static under `jit`.
        weights: `(n,)` precision weights or a mask.
        ridge: As for `fit`, and the same for every window.
        intercept: As for `fit`.
        min_rows: A window of fewer live rows is NaN, with `Status.TOO_FEW_ROWS`. By default every
            window is fitted. Static under `jit`.

    Returns:
        One `Fit` with a leading axis of n − window + 1, as `vmap(fit)` would give. Take a member
        with `models[i]`, or pass them all to `predict` or `infer` through `vmap`.

    Examples:
        >>> models = fit_rolling([0.0, 1.0, 2.0, 3.0], [0.0, 1.0, 3.0, 6.0], window=2)
        >>> [round(slope, 4) for slope in models.coef[:, 0].tolist()]
        [1.0, 2.0, 3.0]
    """
    intercept = check_flag(intercept, "intercept")
    problem = read_problem(x, y, weights, ridge)
    n, rows = len(problem.x), static_integer(window, "window")
    if not 1 <= rows <= n:
        raise ValueError(f"window must be from 1 to the {n} rows of x, not {rows}.")
    check_penalty(problem.ridge, problem.feature_names)
    least = read_min_rows(min_rows, default=0)
    start = np.arange(n - rows + 1, dtype=np.int32)
    windows = Windows(start, start + rows)
    return fit_windows(problem, windows, longest=rows, intercept=intercept, min_rows=least)
