"""scikit-learn's `LinearRegression` over this package's solver. It needs scikit-learn."""

from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, ClassVar, Self

import jax
import numpy as np
from numpy.typing import NDArray

from linreg_fn._estimators.sparse import fit_within, read_limits
from linreg_fn._inputs import (
    ArrayLike,
    Names,
    Problem,
    Spelling,
    Table,
    check_rows,
    check_status,
    lenient,
    read_problem,
    read_ridge,
    read_table,
    warn_if_deficient,
)
from linreg_fn._model import dependent_in_float32
from linreg_fn._solver import Solution, engine, least_squares, least_squares_in_place

try:
    from sklearn import linear_model
    from sklearn.metrics import r2_score
    from sklearn.utils import Tags, _safe_indexing, check_consistent_length
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "linreg_fn.sklearn needs scikit-learn. Run `pip install scikit-learn`, or "
        '`pip install ".[sklearn]"` in the checkout of linreg_fn.',
        name=error.name,
    ) from error

__all__ = ["LinearRegression"]

_Floats = NDArray[np.float64]

# The solver finds NaN and inf in its own pass, and then names the row and the column.
_CHECK_X = {"ensure_all_finite": False}
_CHECK_Y = {"ensure_all_finite": False, "ensure_2d": False, "dtype": np.float64}
_SPELLING = Spelling("sample_weight", "fit_intercept=False", "LinearRegression(ridge=...)")


# Some of scikit-learn, such as RANSACRegressor, asks whether an estimator is of that class.
class LinearRegression(linear_model.LinearRegression):
    """Least squares as a scikit-learn estimator, for dense input.

    It stands in for `sklearn.linear_model.LinearRegression`, of which it is a subclass. It works
    in float64 and answers in NumPy arrays, whatever JAX's x64 setting, and leaves that setting
    alone.

    Args:
        fit_intercept: Whether to fit an intercept.
        ridge: The penalty on the squared coefficients: a scalar, which is the `alpha` of
            scikit-learn's `Ridge`, or one value a feature.
        copy_X: No effect: `X` is never written to.
        tol: No effect: rank is judged at the precision that `X` came in, whatever its units.
        n_jobs: No effect: a large fit uses every core.
        positive: Whether to keep every coefficient at or above zero, as `fit_bounded` does. As in
            scikit-learn, such a fit has no `rank_` or `singular_`.

    Attributes:
        coef_: `(p,)`, or `(k, p)` for a 2-D `y`.
        intercept_: A scalar, or `(k,)` for a 2-D `y`. It is 0.0 when none was fitted.
        rank_: The rank of `X`, once centred if there is an intercept. So it leaves out the
            intercept, which `Fit.rank` counts. A penalised feature always counts.
        singular_: The `min(n, p)` singular values of `X`, centred likewise and with each row
            scaled by √weight. A penalised fit has none.
        n_features_in_: p.
        feature_names_in_: The column names, if `X` had names and all were strings.

    Examples:
        >>> from linreg_fn.sklearn import LinearRegression
        >>> model = LinearRegression().fit([[1], [2], [3], [4], [5]], [1, 3, 2, 3, 5])
        >>> model.coef_, model.predict([[6]])
        (array([0.8]), array([5.2]))
    """

    _parameter_constraints: ClassVar[dict[str, object]] = {
        **linear_model.LinearRegression._parameter_constraints,
        "ridge": [Real, "array-like"],
    }

    fit_intercept: bool
    ridge: ArrayLike
    copy_X: bool
    tol: float
    n_jobs: int | None
    positive: bool

    coef_: _Floats
    intercept_: float | _Floats
    rank_: int
    singular_: _Floats
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        ridge: ArrayLike = 0.0,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        super().__init__(
            fit_intercept=fit_intercept, copy_X=copy_X, n_jobs=n_jobs, positive=positive
        )
        self.ridge = ridge
        self.tol = tol  # The base class takes it only from scikit-learn 1.7 on.

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Minimise Σ sample_weightᵢ·residualᵢ² + Σ ridgeⱼ·coefⱼ², and return the estimator.

        Args:
            X: `(n, p)`.
            y: `(n,)` or `(n, k)`.
            sample_weight: `(n,)` or a scalar. A row of weight zero may hold NaN.
        """
        self._validate_params()
        for stale in ("rank_", "singular_"):
            vars(self).pop(stale, None)
        with jax.enable_x64(True):
            coef, intercept = self._solve(*self._read(X, y, sample_weight))
        self.coef_ = coef.T
        self.intercept_ = intercept[()] if self.fit_intercept else 0.0
        return self

    def predict(self, X: ArrayLike) -> _Floats:
        """X·coef_ᵀ + intercept_, `(n,)` or `(n, k)`. A frame's columns are matched by name."""
        check_is_fitted(self)
        columns = lenient.select_columns(X, self._names())
        with lenient.naming_bad_columns(X=columns):
            features = validate_data(self, columns, reset=False, ensure_all_finite=False)
            rows = _rows(features)
        if not np.isfinite(rows).all():
            table = Table("X", rows, self._names(), lenient.row_labels(X))
            check_rows([table], None, "Fill in such values, or drop their rows.")
        return rows @ self.coef_.T + self.intercept_

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² of `predict(X)` against `y`, averaged over the outputs."""
        lenient.check_row_order(X=X, y=y, sample_weight=sample_weight)
        if sample_weight is not None and not (live := np.asarray(sample_weight) != 0).all():
            check_consistent_length(X, y, sample_weight)
            X, y, sample_weight = (_safe_indexing(rows, live) for rows in (X, y, sample_weight))
        return float(r2_score(y, self.predict(X), sample_weight=sample_weight))

    if TYPE_CHECKING:
        # Inherited or generated by scikit-learn, which ships no types.
        def get_params(self, deep: bool = True) -> dict[str, object]: ...
        def set_params(self, **params: object) -> Self: ...
        def set_fit_request(self, *, sample_weight: bool | str | None = ...) -> Self: ...
        def set_score_request(self, *, sample_weight: bool | str | None = ...) -> Self: ...

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags

    def _read(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Problem, NDArray[np.bool_]]:
        """The problem in float64, as scikit-learn reads it, and which features came in float32."""
        lenient.check_row_order(X=X, y=y, sample_weight=sample_weight)
        with lenient.naming_bad_columns(y=y, X=X):
            features, target = validate_data(self, X, y, validate_separately=(_CHECK_X, _CHECK_Y))
            rows = _rows(features)
        if len(rows) != len(target):
            check_consistent_length(rows, target)
        weights = None if sample_weight is None else _float64(sample_weight, "sample_weight")
        if weights is not None and weights.ndim == 0:
            weights = np.full(len(target), weights)
        names = self._names()
        problem = read_problem(rows, target, weights, design=True, spelling=_SPELLING)._replace(
            ridge=read_ridge(self.ridge, rows.shape[1], rows.dtype, names),
            feature_names=names,
            row_labels=lenient.row_labels(X),
        )
        return problem, lenient.float32_columns(X, features)

    def _solve(self, problem: Problem, single: NDArray[np.bool_]) -> tuple[_Floats, _Floats]:
        """The coefficients, `(p,)` or `(p, k)`, and the intercept. Sets `rank_` and `singular_`."""
        intercept = bool(self.fit_intercept)
        if self.positive and not single.any():
            return _nonnegative(problem, intercept)
        solve = partial(_least_squares, intercept=intercept)
        solution = solve(problem)
        check_status(problem, solution.status)
        rounded = dependent_in_float32(problem, solution, single, solve)
        if self.positive:
            found = _nonnegative(rounded.problem if rounded else problem, intercept)
        else:
            if not solution.geometry.penalised:
                self.singular_ = _singular_values(solution, problem)
            solution = rounded.solution if rounded else solution
            warn_if_deficient(solution, problem.feature_names, spelling=_SPELLING)
            self.rank_ = int(solution.rank) - intercept
            found = np.array(solution.coef, np.float64), np.array(solution.intercept, np.float64)
        return rounded.restore(found[0]) if rounded else found

    def _names(self) -> Names:
        return tuple(getattr(self, "feature_names_in_", ())) or None


def _rows(features: NDArray[np.generic]) -> _Floats:
    """Validated features in float64. Validation lets dates through, and some text as objects."""
    return _float64(features.astype(np.float64) if features.dtype == object else features, "X")


def _float64(value: object, argument: str) -> _Floats:
    return np.asarray(read_table(value, argument).values, np.float64)


def _least_squares(problem: Problem, intercept: bool) -> Solution:
    """A solution of NumPy arrays. The native engine needs no JAX, so it works after a fork too."""
    arrays = problem.x, problem.y, problem.weights, problem.ridge
    if engine() != "portable":
        return least_squares_in_place(*arrays, intercept=intercept)
    solution: Solution = jax.device_get(least_squares(*arrays, intercept=intercept))
    return solution


def _nonnegative(problem: Problem, intercept: bool) -> tuple[_Floats, _Floats]:
    """The coefficients and the intercept under coef ≥ 0, found for each output alone."""
    y, limits = np.asarray(problem.y), read_limits(problem, lower=0.0)
    models = [
        fit_within(problem._replace(y=column), limits, intercept=intercept, method="bounds")
        for column in y.reshape(len(y), -1).T
    ]
    coef = np.array([model.coef for model in models], np.float64).T
    intercepts = np.array([model.intercept for model in models], np.float64)
    return coef.reshape(-1, *y.shape[1:]), intercepts.reshape(y.shape[1:])


def _singular_values(solution: Solution, problem: Problem) -> _Floats:
    """The singular values of the centred, weighted features, X̃."""
    kept = solution.geometry
    if np.all(solution.estimable):
        # X̃Fᵀ is orthonormal, so X̃ has the singular values of F⁻¹, and no second pass is needed.
        # F is inverted in unit scale, where its condition does not depend on the units.
        norms = np.asarray(kept.x_norm)
        factor = np.linalg.inv(np.asarray(kept.whitener) * norms).T * norms
    else:
        factor = np.asarray(problem.x) - np.asarray(kept.x_mean)
        if problem.weights is not None:
            weights = np.asarray(problem.weights)[:, None]
            factor = np.where(weights > 0, factor, 0.0) * np.sqrt(weights)
    return np.asarray(np.linalg.svdvals(factor), np.float64)
