"""`fit`: weighted, penalised least squares on raw features."""

from functools import partial

from linreg_fn._data.arguments import Weights
from linreg_fn._data.penalty import PenaltyLike, read_penalty_rows
from linreg_fn._data.reading import check_flag, read_if_sparse
from linreg_fn._data.rows import Rows, read_penalty, read_rows
from linreg_fn._data.sparse import SparseMatrix, check_concrete
from linreg_fn._data.table import ArrayLike
from linreg_fn._solver.conclusion import conclude, linear_in_y
from linreg_fn._solver.fit import Fit
from linreg_fn._solver.penalised import out_of_range, penalised_least_squares


def fit(
    x: ArrayLike | SparseMatrix,
    y: ArrayLike,
    *,
    weights: Weights = None,
    ridge: ArrayLike = 0.0,
    penalty: PenaltyLike = None,
    intercept: bool = True,
    columns: ArrayLike | None = None,
) -> Fit:
    """Fit y ≈ intercept + x·coef, by minimising Σ weightsᵢ·residualᵢ² + Σ ridgeⱼ·coefⱼ².

    The result is differentiable in `x`, `y`, `weights`, `ridge` and `penalty`, to any order.
    Where the data do not determine `coef`, it is the solution of minimum norm.

    Args:
        x: Features, `(n,)` or `(n, p)`, with no column of ones. A data frame's column names become
            `feature_names`. In a concrete call it may be a sparse array or matrix of SciPy's, with
            up to 10,000 columns.
        y: Targets, `(n,)` or `(n, k)`.
        weights: `(n,)` precision weights, a boolean mask, or `Counts`. A row of weight zero does
            not exist: it may hold NaN, and it counts in no degrees of freedom.
        ridge: A scalar, or one value a feature. It never touches the intercept.
        penalty: A matrix D of shape `(r, p)`, which adds ‖D·coef‖² to what is minimised. The pair
            `(D, d)` adds ‖D·coef − d‖², where d has r rows like those of y. See `posterior`.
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
    diagonal = read_penalty(ridge, rows)
    more = read_penalty_rows(penalty, rows.x.shape[1], rows.x.dtype, rows.source, rows.columns)
    check_concrete(rows.x, diagonal, more)

    def estimate(rows: Rows) -> Fit:
        return penalised_least_squares(rows, diagonal, more, intercept=intercept)

    if more is None:
        return conclude(linear_in_y(estimate, rows), rows.source, ridge=diagonal)
    model = linear_in_y(estimate, rows) if more.target is None else estimate(rows)
    return conclude(model, rows.source, ridge=diagonal, explain=partial(out_of_range, rows.source))
