"""scikit-learn's `LinearRegression` over this package's solver. It needs scikit-learn."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import narwhals as nw
import numpy as np
from narwhals.dependencies import (
    is_into_dataframe,
    is_into_series,
    is_pandas_like_dataframe,
    is_pandas_like_series,
)
from numpy.typing import NDArray

from linreg_fn._inputs import (
    ArrayLike,
    Names,
    Problem,
    Table,
    check_indexes,
    check_rows,
    check_status,
    read_problem,
    read_ridge,
    read_table,
)
from linreg_fn._inputs.table import RowLabels
from linreg_fn._model.fit import checked_fit
from linreg_fn._model.result import Fit, geometry
from linreg_fn._solver import least_squares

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
_MASK = "To leave such rows out, pass sample_weight=mask, where mask = MASK"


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
        tol: No effect: rank is decided at the precision of float64, whatever the units.
        n_jobs: No effect: JAX chooses the number of threads.
        positive: Must be false. Constrained fits are not offered.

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
            fit_intercept=fit_intercept, copy_X=copy_X, tol=tol, n_jobs=n_jobs, positive=positive
        )
        self.ridge = ridge

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Minimise Σ sample_weightᵢ·residualᵢ² + Σ ridgeⱼ·coefⱼ², and return the estimator.

        Args:
            X: `(n, p)`.
            y: `(n,)` or `(n, k)`.
            sample_weight: `(n,)` or a scalar. A row of weight zero may hold NaN.
        """
        self._validate_params()
        if self.positive:
            raise ValueError(
                "positive=True is not supported: linreg_fn fits no constraints. "
                "Use sklearn.linear_model.LinearRegression for that fit."
            )
        with jax.enable_x64(True):
            problem = self._read(X, y, sample_weight)
            solution = least_squares(
                problem.x,
                problem.y,
                problem.weights,
                problem.ridge,
                intercept=bool(self.fit_intercept),
            )
            check_status(problem, solution.status, _MASK)
            model: Fit = jax.device_get(checked_fit(problem, solution))

        self.coef_ = np.array(model.coef).T
        self.intercept_ = np.array(model.intercept)[()] if self.fit_intercept else 0.0
        self.rank_ = int(model.rank) - bool(self.fit_intercept)
        if geometry(model).penalised:
            vars(self).pop("singular_", None)
        else:
            self.singular_ = _singular_values(model, problem)
        return self

    def predict(self, X: ArrayLike) -> _Floats:
        """X·coef_ᵀ + intercept_, `(n,)` or `(n, k)`. A frame's columns are matched by name."""
        check_is_fitted(self)
        columns = _select(X, list(self._names() or ()))
        with _naming_bad_columns(X=columns):
            features = validate_data(self, columns, reset=False, ensure_all_finite=False)
            rows = _float64(features, "X")
        if not np.isfinite(rows).all():
            table = Table("X", rows, self._names(), _row_labels(X))
            check_rows([table], None, "Fill in such values, or drop their rows.")
        return rows @ self.coef_.T + self.intercept_

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² of `predict(X)` against `y`, averaged over the outputs."""
        _check_row_order(X=X, y=y, sample_weight=sample_weight)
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

    def _read(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> Problem:
        """Take what scikit-learn takes, and record the features as it does."""
        _check_row_order(X=X, y=y, sample_weight=sample_weight)
        with _naming_bad_columns(X=X, y=y):
            features, target = validate_data(self, X, y, validate_separately=(_CHECK_X, _CHECK_Y))
            rows = _float64(features, "X")
        check_consistent_length(rows, target)
        weights = None if sample_weight is None else _float64(sample_weight, "sample_weight")
        if weights is not None and weights.ndim == 0:
            weights = np.full(len(target), weights)
        ridge = read_ridge(self.ridge, rows.shape[1], rows.dtype, self._names())
        problem = read_problem(rows, target, weights, design=True)
        return problem._replace(ridge=ridge, feature_names=self._names(), row_labels=_row_labels(X))

    def _names(self) -> Names:
        return tuple(getattr(self, "feature_names_in_", ())) or None


def _row_labels(X: object) -> RowLabels | None:
    return nw.maybe_get_index(nw.from_native(X)) if is_into_dataframe(X) else None


def _float64(value: object, argument: str) -> _Floats:
    return np.asarray(read_table(value, argument).values, np.float64)


def _select(X: object, names: list[str]) -> object:
    """The named columns of a frame, in that order. scikit-learn reports any that it lacks."""
    if names and is_into_dataframe(X):
        frame = nw.from_native(X)
        position = {name: at for at, name in enumerate(frame.columns)}
        found = [position[name] for name in names if name in position]
        if found and frame.columns != names:
            return frame[:, found].to_native()
    return X


@contextmanager
def _naming_bad_columns(**arguments: object) -> Iterator[None]:
    """Where scikit-learn cannot convert a frame, say which column is at fault and what to do."""
    try:
        yield
    except (TypeError, ValueError):
        for argument, value in arguments.items():
            if is_into_dataframe(value) or is_into_series(value):
                read_table(value, argument)
        raise


def _check_row_order(**arguments: Any) -> None:
    """Refuse pandas arguments that hold the same labels in different orders.

    Those can be paired in two ways. Unrelated labels are paired by position, as in scikit-learn,
    where a transformer often gives X a new index and leaves y its old one.
    """
    labelled = [
        (name, value)
        for name, value in arguments.items()
        if is_pandas_like_dataframe(value) or is_pandas_like_series(value)
    ]
    for name, value in labelled[1:]:
        first, reference = labelled[0]
        index = reference.index
        if not index.equals(value.index) and set(index) == set(value.index):
            check_indexes(**{first: reference, name: value})


def _singular_values(model: Fit, problem: Problem) -> _Floats:
    """The singular values of the centred, weighted features, X̃."""
    kept = geometry(model)
    if np.all(model.estimable):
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
