"""`fit_bounded`: least squares within bounds, and subject to linear equalities."""

from math import inf

from linreg_fn._estimators.sparse.arguments import read_limits, read_single_output
from linreg_fn._estimators.sparse.finish import fit_within
from linreg_fn._inputs import ArrayLike, check_flag
from linreg_fn._model import Fit


def fit_bounded(
    x: ArrayLike,
    y: ArrayLike,
    *,
    lower: ArrayLike = -inf,
    upper: ArrayLike = inf,
    equal: tuple[ArrayLike, ArrayLike] | None = None,
    ridge: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    intercept: bool = True,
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
            may be redundant. They hold to the rounding of their terms.
        ridge: As in `fit`.
        weights: `(n,)` precision weights, or a boolean mask.
        intercept: Whether to fit one. Static under `jit`.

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
    problem = read_single_output(x, y, weights, ridge)
    limits = read_limits(problem, lower=lower, upper=upper, equal=equal)
    return fit_within(problem, limits, intercept=intercept, method="bounds")
