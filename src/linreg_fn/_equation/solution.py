"""Solutions of the normal equation."""

from jax import Array

from linreg_fn._inputs import (
    DROP_ROWS,
    ArrayLike,
    Spelling,
    Status,
    check_status,
    read_problem,
    warn_if_constant,
    warn_if_deficient,
)
from linreg_fn._numerics import at_once
from linreg_fn._solver import least_squares

_OF_A_DESIGN = Spelling(ridge="fit(X, y, ridge=..., intercept=False)")


def normal_equation(X: ArrayLike, y: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """The w with XᵀXw = Xᵀy, which minimises ‖y − Xw‖².

    With weights W on the diagonal, the equation is XᵀWXw = XᵀWy. Where it has many solutions, this
    is the one of minimum norm. It is differentiable in all three arguments, to any order.

    Args:
        X: The design matrix, `(n, p)`, taken as it is. `design_matrix` adds a column of ones.
        y: Targets, `(n,)` or `(n, k)`.
        weights: `(n,)` precision weights, or a boolean mask. A row of weight zero may hold NaN.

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
    problem = read_problem(X, y, weights, design=True, spelling=_OF_A_DESIGN)
    solution = least_squares(problem.x, problem.y, problem.weights, None, intercept=False)
    if check_status(problem, solution.status) == Status.RANK_DEFICIENT:
        warn_if_deficient(solution, problem.feature_names, spelling=problem.spelling)
    return solution.coef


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
    problem = read_problem(x, y)
    if problem.x.shape[1] != 1:
        raise ValueError(
            f"x must have shape (n,) or (n, 1), not {problem.x.shape}. `fit` takes more features."
        )
    line = least_squares(problem.x, problem.y, None, None, intercept=True)
    if check_status(problem, line.status, DROP_ROWS) == Status.RANK_DEFICIENT:
        warn_if_constant(line)
    return _first_row(line.coef), line.intercept


@at_once
def _first_row(coef: Array) -> Array:
    return coef[0]
