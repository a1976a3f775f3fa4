"""`fit_lasso` and `fit_bounded`: least squares with a penalty on |coef|, or within limits."""

from math import inf

from linreg_fn._data.arguments import Weights
from linreg_fn._data.reading import check_flag
from linreg_fn._data.rows import read_rows
from linreg_fn._data.table import ArrayLike
from linreg_fn._estimators.constrained.finish import fit_within
from linreg_fn._estimators.constrained.limits import read_limits
from linreg_fn._solver.estimator import Estimator
from linreg_fn._solver.fit import Fit

_NOT_UNIQUE = (
    "The solution is not unique: the data do not determine the terms of {terms}. This is one of "
    "the solutions, which all give the same fitted values."
)
LASSO = Estimator(
    name="lasso",
    no_inference=(
        "a lasso fit: the penalty biases the coefficients, and the data chose which are zero. To "
        "test the chosen features, fit them to other rows with fit(x, y, columns=model.coef != 0)."
    ),
    ambiguity=_NOT_UNIQUE,
)
BOUNDS = Estimator(
    name="bounds",
    no_inference=(
        "a bounded fit: bounds and constraints bias the coefficients, whose errors are then not "
        "normal. Bootstrap the fit, or test constraints on an unconstrained one with wald_test."
    ),
    ambiguity=_NOT_UNIQUE,
)


def fit_lasso(
    x: ArrayLike,
    y: ArrayLike,
    lasso: ArrayLike,
    *,
    ridge: ArrayLike = 0.0,
    positive: bool = False,
    weights: Weights = None,
    intercept: bool = True,
    columns: ArrayLike | None = None,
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
        weights: `(n,)` precision weights, a boolean mask, or `Counts`.
        intercept: Whether to fit one. Static under `jit`.
        columns: As in `fit`. A masked coefficient is 0, whatever the other arguments hold for it.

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
    lower = 0.0 if check_flag(positive, "positive") else -inf
    rows = read_rows(x, y, weights, columns=columns)
    limits = read_limits(rows, rows.source, rows.columns, ridge=ridge, lasso=lasso, lower=lower)
    return fit_within(rows, rows.source, limits, LASSO, intercept=intercept)


def fit_bounded(
    x: ArrayLike,
    y: ArrayLike,
    *,
    lower: ArrayLike = -inf,
    upper: ArrayLike = inf,
    equal: tuple[ArrayLike, ArrayLike] | None = None,
    ridge: ArrayLike = 0.0,
    weights: Weights = None,
    intercept: bool = True,
    columns: ArrayLike | None = None,
) -> Fit:
    """`fit`, subject to lower ≤ coef ≤ upper and C·coef = d, exactly.

    The result is differentiable in `x`, `y`, `weights`, `ridge`, the bounds, C and d, to any order,
    except where a coefficient reaches or leaves a bound. Inference refuses it.

    Args:
        x: Features, `(n,)` or `(n, p)`, with no column of ones.
        y: Targets, `(n,)`.
        lower: A scalar or one value a feature. No limit touches the intercept.
        upper: The same. Where it equals `lower`, the coefficient is fixed.
        equal: `(C, d)`, of shapes `(q, p)` and `(q,)`, or `(p,)` and `()` for one constraint. Rows
            may be redundant. Each holds to the rounding of its own terms.
        ridge: As in `fit`.
        weights: `(n,)` precision weights, a boolean mask, or `Counts`.
        intercept: Whether to fit one. Static under `jit`.
        columns: As in `fit`. A masked coefficient is 0, whatever the other arguments hold for it.

    Returns:
        The model. A coefficient that a bound holds equals it exactly, and counts in neither `rank`
        nor `condition`. `status` is `RANK_DEFICIENT` if the solution is not unique.

    Raises:
        ValueError: As `fit` does; if no coefficients satisfy the bounds and the equalities; or if
            the search takes more than 200 + 30·p steps. A traced call reports these in
            `Fit.status`.

    Warns:
        RankWarning: If concrete data has more rows than columns, and several solutions.

    Examples:
        >>> from linreg_fn import fit_bounded
        >>> x, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [7, 9, 1, 3]
        >>> fit_bounded(x, y, lower=0).coef.tolist()
        [3.0, 0.0]
        >>> fit_bounded(x, y, equal=([1, 1], 1)).coef.tolist()
        [2.5, -1.5]
    """
    intercept = check_flag(intercept, "intercept")
    rows = read_rows(x, y, weights, columns=columns)
    limits = read_limits(
        rows, rows.source, rows.columns, ridge=ridge, lower=lower, upper=upper, equal=equal
    )
    return fit_within(rows, rows.source, limits, BOUNDS, intercept=intercept)
