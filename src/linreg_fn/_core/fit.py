"""`fit`: weighted, penalised least squares on raw features."""

from linreg_fn._data.arguments import Weights
from linreg_fn._data.reading import check_flag, read_if_sparse
from linreg_fn._data.rows import read_penalty, read_rows
from linreg_fn._data.sparse import SparseMatrix, check_concrete
from linreg_fn._data.table import ArrayLike
from linreg_fn._solver.conclusion import conclude, linear_in_y
from linreg_fn._solver.fit import Fit
from linreg_fn._solver.least_squares import least_squares


def fit(
    x: ArrayLike | SparseMatrix,
    y: ArrayLike,
    *,
    weights: Weights = None,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
    columns: ArrayLike | None = None,
) -> Fit:
    """Fit y ≈ intercept + x·coef, by minimising Σ weightsᵢ·residualᵢ² + Σ ridgeⱼ·coefⱼ².

    The result is differentiable in `x`, `y`, `weights` and `ridge`, to any order. Where the data
    do not determine `coef`, it is the solution of minimum norm.

    Args:
        x: Features, `(n,)` or `(n, p)`, with no column of ones. A data frame's column names become
            `feature_names`. In a concrete call it may be a sparse array or matrix of SciPy's, with
            up to 10,000 columns.
        y: Targets, `(n,)` or `(n, k)`.
        weights: `(n,)` precision weights, a boolean mask, or `Counts`. A row of weight zero does
            not exist: it may hold NaN, and it counts in no degrees of freedom.
        ridge: The penalty, a scalar or one value a feature. It never touches the intercept.
        intercept: Whether to fit one. Static under `jit`.
        columns: A `(p,)` boolean mask, which may be traced. A masked column does not exist: it may
            hold NaN, its coefficient is exactly 0, and it counts in no rank or status.

    Returns:
        The model, with `rank`, `condition`, `error_bound` and `status` to say how far to trust it.

    Raises:
        ValueError: If shapes disagree, a live row holds NaN or inf, a weight or ridge is negative,
            or no row is live. A traced call reports all but the first in `Fit.status`.

    Warns:
        RankWarning: If concrete data has more rows than columns, and dependent columns.

    Examples:
        >>> from linreg_fn import fit
        >>> fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5])
        Fit(coef=[0.8], intercept=0.4, n_obs=5, rank=2, error_bound=..., status=OK)
        >>> fit([0, 1, 2, 3], [1, 3, float("nan"), 7], weights=[True, True, False, True])
        Fit(coef=[2], intercept=1, n_obs=3, rank=2, error_bound=..., status=OK)
        >>> fit([[0, 5], [1, float("nan")], [2, 4]], [1, 3, 5], columns=[True, False])
        Fit(coef=[2, 0], intercept=1, n_obs=3, rank=2, error_bound=..., status=OK)
    """
    intercept = check_flag(intercept, "intercept")
    rows = read_rows(read_if_sparse(x), y, weights, columns=columns)
    penalty = read_penalty(ridge, rows)
    check_concrete(rows.x, penalty)
    model = linear_in_y(lambda rows: least_squares(rows, penalty, intercept=intercept), rows)
    return conclude(model, rows.source, ridge=penalty)
