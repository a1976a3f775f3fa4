"""scikit-learn's `LinearRegression` over this package's solver. It needs scikit-learn.

It leaves the conversion of its input to scikit-learn, whose rules are laxer than the functions'.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import narwhals.stable.v1 as nw
import numpy as np
from narwhals.stable.v1.dependencies import is_into_dataframe, is_into_series
from numpy.typing import NDArray

from linreg_fn._data.arguments import Counts
from linreg_fn._data.faults import Spelling, check_rows, check_status
from linreg_fn._data.foreign import join_masks
from linreg_fn._data.reading import as_array, check_indexes, is_pandas_like, read_table
from linreg_fn._data.rows import Rows, check_shapes, read_penalty, rows_of
from linreg_fn._data.scipy_sparse import checked_csr, from_csr, is_scipy_sparse, sparse_product
from linreg_fn._data.sparse import Sparse, SparseMatrix
from linreg_fn._data.table import ArrayLike, Names, RowLabels, Table
from linreg_fn._estimators.constrained.finish import fit_within
from linreg_fn._estimators.constrained.fits import BOUNDS
from linreg_fn._estimators.constrained.limits import read_limits
from linreg_fn._estimators.stored_precision import dependent_in_float32
from linreg_fn._native.allowance import Layout, check_memory
from linreg_fn._runtime.placement import Numbers
from linreg_fn._solver.conclusion import warn_if_deficient
from linreg_fn._solver.fit import Fit, geometry
from linreg_fn._solver.least_squares import least_squares_in_numpy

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
_CHECK_Y = {"ensure_all_finite": False, "ensure_2d": False, "dtype": np.float64}
_SPELLING = Spelling("sample_weight", "fit_intercept=False", "LinearRegression(ridge=...)")


# Some of scikit-learn, such as RANSACRegressor, asks whether an estimator is of that class.
class LinearRegression(linear_model.LinearRegression):
    """Least squares as a scikit-learn estimator, for dense or sparse input.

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
            scikit-learn, such a fit has no `rank_` or `singular_`, and takes no sparse `X`.

    Attributes:
        coef_: `(p,)`, or `(k, p)` for a 2-D `y`.
        intercept_: A scalar, or `(k,)` for a 2-D `y`. It is 0.0 when none was fitted.
        rank_: The rank of `X`, once centred if there is an intercept. So it leaves out the
            intercept, which `Fit.rank` counts. A penalised feature always counts.
        singular_: The `min(n, p)` singular values of `X`, centred likewise and with each row
            scaled by √weight. A penalised fit has none, nor has one of a sparse `X`.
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

    def fit(
        self, X: ArrayLike | SparseMatrix, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Minimise Σ sample_weightᵢ·residualᵢ² + Σ ridgeⱼ·coefⱼ², and return the estimator.

        Args:
            X: `(n, p)`. If it is sparse, it may have up to 10,000 columns.
            y: `(n,)` or `(n, k)`.
            sample_weight: `(n,)` or a scalar. A row of weight zero may hold NaN.
        """
        self._validate_params()
        for stale in ("rank_", "singular_"):
            vars(self).pop(stale, None)
        with jax.enable_x64(True):
            rows, ridge, single = self._read(X, y, sample_weight)
            coef, intercept = self._solve(rows, ridge, single)
        self.coef_ = coef.reshape(-1, *rows.source.outputs).T
        self.intercept_ = intercept.reshape(rows.source.outputs)[()] if self.fit_intercept else 0.0
        return self

    def predict(self, X: ArrayLike | SparseMatrix) -> _Floats:
        """X·coef_ᵀ + intercept_, `(n,)` or `(n, k)`. A frame's columns are matched by name."""
        check_is_fitted(self)
        columns = _select_columns(_features(X), self._names())
        with _naming_bad_columns(X=columns):
            features = validate_data(
                self, columns, reset=False, ensure_all_finite=False, accept_sparse=True
            )
            rows = _rows(features)
        if not np.isfinite(rows.values if isinstance(rows, Sparse) else rows).all():
            table = Table("X", rows, self._names(), _row_labels(X))
            check_rows(
                [table], None, Spelling(leave_out="Fill in such values, or drop their rows.")
            )
        check_memory([Layout((len(rows), *self.coef_.shape[:-1]), rows.dtype)])
        multiply: Any = sparse_product if isinstance(rows, Sparse) else np.matmul
        predictions: _Floats = multiply(rows, self.coef_.T) + self.intercept_
        return predictions

    def score(
        self, X: ArrayLike | SparseMatrix, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """R² of `predict(X)` against `y`, averaged over the outputs."""
        _refuse_counts(sample_weight)
        _check_row_order(X=X, y=y, sample_weight=sample_weight)
        X, y = _features(X), _unmasked(y, "y")
        sample_weight = _unmasked(sample_weight, "sample_weight")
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
        tags.input_tags.sparse = not self.positive
        return tags

    def _read(
        self, X: ArrayLike | SparseMatrix, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Rows, Numbers | None, NDArray[np.bool_]]:
        """The rows as scikit-learn reads them, the ridge, and which features came in float32."""
        _refuse_counts(sample_weight)
        _check_row_order(X=X, y=y, sample_weight=sample_weight)
        X, y = _features(X), _unmasked(y, "y")
        check_x = {"ensure_all_finite": False, "accept_sparse": not self.positive}
        with _naming_bad_columns(y=y, X=X):
            features, target = validate_data(self, X, y, validate_separately=(check_x, _CHECK_Y))
            values = _rows(features)
        if len(values) != len(target):
            check_consistent_length(features, target)
        weights = None if sample_weight is None else _float64(sample_weight, "sample_weight")
        if weights is not None and weights.ndim == 0:
            weights = np.full(len(target), weights)
        tables = Table("X", values, self._names(), _row_labels(X)), Table("y", target)
        check_shapes(*tables, design=True)
        rows = rows_of(*tables, weights, spelling=_SPELLING)
        return rows, read_penalty(self.ridge, rows), _float32_columns(X, features)

    def _solve(
        self, rows: Rows, ridge: Numbers | None, single: NDArray[np.bool_]
    ) -> tuple[_Floats, _Floats]:
        """The coefficients, `(p, k)`, and the intercepts. Sets `rank_` and `singular_`."""
        intercept = bool(self.fit_intercept)
        if self.positive and not single.any():
            return _nonnegative(rows, ridge, intercept)
        model = least_squares_in_numpy(rows, ridge, intercept=intercept)
        check_status(model.status, rows.source, model, ridge=ridge)
        rounded = dependent_in_float32(rows, ridge, model, single)
        if self.positive:
            found = _nonnegative(*(rounded[:2] if rounded else (rows, ridge)), intercept)
        else:
            if not (geometry(model).penalised or isinstance(rows.x, Sparse)):
                self.singular_ = _singular_values(model, rows)
            model = rounded.model if rounded else model
            warn_if_deficient(model, rows.source)
            self.rank_ = int(model.rank) - intercept
            found = np.array(model.coef, np.float64), np.array(model.intercept, np.float64)
        return rounded.restore(found[0]) if rounded else found

    def _names(self) -> Names:
        return tuple(getattr(self, "feature_names_in_", ())) or None


def _features(X: Any) -> Any:
    """X for scikit-learn, which would trust a sparse index. It refuses a sparse vector unread."""
    if is_scipy_sparse(X) and X.ndim > 1:
        return checked_csr(X, "X")
    if is_pandas_like(X) and X.ndim > 1 and hasattr(getattr(X, "sparse", None), "to_dense"):
        # scikit-learn makes a matrix of a frame of sparse columns, with 0 for any `fill_value`.
        return X if {column.fill_value for column in X.dtypes} <= {0} else X.sparse.to_dense()
    return _unmasked(X, "X")


def _unmasked(value: Any, argument: str) -> Any:
    """NaN for the masked entries, whose hidden values scikit-learn would read."""
    value = join_masks(value)
    return as_array(value, argument) if isinstance(value, np.ma.MaskedArray) else value


def _row_labels(X: Any) -> RowLabels | None:
    """The index of a pandas frame."""
    return X.index if is_pandas_like(X) else None


def _select_columns(X: object, names: Names) -> object:
    """The named columns of a frame, in that order. scikit-learn reports any that it lacks."""
    if names and is_into_dataframe(X):
        frame = nw.from_native(X)
        position = {name: at for at, name in enumerate(frame.columns)}
        found = [position[name] for name in names if name in position]
        if found and tuple(frame.columns) != names:
            return frame[:, found].to_native()
    return X


def _float32_columns(X: object, converted: NDArray[Any]) -> NDArray[np.bool_]:
    """Which columns of `X` had no more digits than a float32, before it became one array."""
    single = converted.dtype.kind == "f" and converted.dtype.itemsize <= 4
    if single or isinstance(X, np.ndarray) or not is_into_dataframe(X):
        return np.full(converted.shape[1], single)
    return np.array([dtype == nw.Float32 for dtype in nw.from_native(X).schema.dtypes()])


@contextmanager
def _naming_bad_columns(**arguments: object) -> Iterator[None]:
    """Where scikit-learn cannot convert an argument, name the column at fault and its remedy."""
    try:
        yield
    except (TypeError, ValueError):
        for argument, value in arguments.items():
            if isinstance(value, str) or is_into_dataframe(value) or is_into_series(value):
                read_table(value, argument)
        raise


def _check_row_order(**arguments: Any) -> None:
    """Refuse pandas arguments that hold the same labels in different orders.

    Those can be paired in two ways. Unrelated labels are paired by position, as in scikit-learn,
    where a transformer often gives X a new index and leaves y its old one.
    """
    labelled = [(name, value) for name, value in arguments.items() if is_pandas_like(value)]
    for name, value in labelled[1:]:
        first, reference = labelled[0]
        index = reference.index
        if not index.equals(value.index) and set(index) == set(value.index):
            check_indexes(**{first: reference, name: value})


def _refuse_counts(sample_weight: object) -> None:
    if isinstance(sample_weight, Counts):
        raise TypeError(
            "sample_weight takes numbers, not Counts. Pass the counts themselves, times any "
            "weights: the coefficients and the score are those of the repeated rows."
        )


def _rows(features: Any) -> Any:
    """Validated features in float64. Validation lets dates through, and some text as objects."""
    if is_scipy_sparse(features):
        # A frame of sparse columns has become COO since `_features`.
        csr = features if features.format == "csr" else checked_csr(features, "X")
        return from_csr(csr.astype(np.float64, copy=False))
    return _float64(features.astype(np.float64) if features.dtype == object else features, "X")


def _float64(value: object, argument: str) -> _Floats:
    return np.asarray(read_table(value, argument).values, np.float64)


def _nonnegative(rows: Rows, ridge: Numbers | None, intercept: bool) -> tuple[_Floats, _Floats]:
    """The coefficients and the intercepts under coef ≥ 0, found for each output alone."""
    source = rows.source._replace(outputs=())
    limits = read_limits(rows, source, None, ridge=0.0 if ridge is None else ridge, lower=0.0)
    each = (replace(rows, y=y[:, None]) for y in rows.y.T)
    models = [fit_within(one, source, limits, BOUNDS, intercept=intercept) for one in each]
    coef = np.array([model.coef for model in models], np.float64).T
    return coef, np.array([model.intercept for model in models], np.float64)


def _singular_values(model: Fit, rows: Rows) -> _Floats:
    """The singular values of the centred, weighted features, X̃."""
    kept = geometry(model)
    if np.all(model.estimable):
        # X̃Fᵀ is orthonormal, so X̃ has the singular values of F⁻¹, and no second pass is needed.
        # F is inverted in unit scale, where its condition does not depend on the units.
        norms = np.asarray(kept.x_norm)
        factor = np.linalg.inv(np.asarray(kept.whitener) * norms).T * norms
    else:
        factor = np.asarray(rows.x) - np.asarray(kept.x_mean)
        if rows.weights is not None:
            weights = np.asarray(rows.weights)[:, None]
            factor = np.where(weights > 0, factor, 0.0) * np.sqrt(weights)
    return np.asarray(np.linalg.svdvals(factor), np.float64)
