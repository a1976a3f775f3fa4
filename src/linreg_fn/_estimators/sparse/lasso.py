"""`fit_lasso`: least squares with a penalty that sets coefficients to zero."""

import numpy as np

from linreg_fn._estimators.sparse.arguments import read_limits, read_single_output
from linreg_fn._estimators.sparse.finish import fit_within
from linreg_fn._inputs import ArrayLike, check_flag
from linreg_fn._model import Fit


def fit_lasso(
    x: ArrayLike,
    y: ArrayLike,
    lasso: ArrayLike,
    *,
    ridge: ArrayLike = 0.0,
    positive: bool = False,
    weights: ArrayLike | None = None,
    intercept: bool = True,
) -> Fit:
    """Minimise Σ weightsᵢ·residualᵢ² + Σ ridgeⱼ·coefⱼ² + Σ lassoⱼ·|coefⱼ|, exactly.

    With a ridge this is the elastic net. scikit-learn's `alpha` is `lasso / (2·Σ weights)`. The
    result is differentiable in `x`, `y`, `weights`, `lasso` and `ridge`, to any order, except where
    a feature enters or leaves. Inference refuses it.

    Args:
        x: Features, `(n,)` or `(n, p)`, with no column of ones. They are not standardised.
        y: Targets, `(n,)`.
        lasso: The penalty, a scalar or one value a feature. It never touches the intercept.
        ridge: The same for the squares.
        positive: Whether no coefficient may be negative. Static under `jit`.
        weights: `(n,)` precision weights, or a boolean mask.
        intercept: Whether to fit one. Static under `jit`.

    Returns:
        The model. A feature that it leaves out has a coefficient of exactly 0, and counts in
        neither `rank` nor `condition`. `status` is `RANK_DEFICIENT` if the solution is not unique.

    Raises:
        ValueError: As `fit` does; if a penalty is negative or not finite; or if the search takes
            more than 200 + 30·p steps. A traced call reports these in `Fit.status`.

    Warns:
        RankWarning: If concrete data has more rows than columns, and several solutions.

    Examples:
        >>> from linreg_fn import fit_lasso
        >>> x = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
        >>> fit_lasso(x, [9, 7, 3, 1], lasso=12.0).coef.tolist()
        [1.5, 0.0]
    """
    intercept = check_flag(intercept, "intercept")
    lower = 0.0 if check_flag(positive, "positive") else -np.inf
    problem = read_single_output(x, y, weights, ridge)
    limits = read_limits(problem, lasso=lasso, lower=lower)
    return fit_within(problem, limits, intercept=intercept, method="lasso")
