"""`predict`, for a model or for plain coefficients."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._core.objective import read_product
from linreg_fn._core.product import product
from linreg_fn._data.arguments import read_features
from linreg_fn._data.precision import as_float
from linreg_fn._data.reading import check_flag, check_indexes, read_if_sparse, read_table
from linreg_fn._data.scipy_sparse import sparse_product
from linreg_fn._data.sparse import Sparse, SparseMatrix, check_concrete
from linreg_fn._data.table import ArrayLike
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._runtime.namespace import stop_gradient, xp
from linreg_fn._runtime.placement import Numbers, as_jax, is_numpy, placed_like
from linreg_fn._solver.fit import Fit, check_single, geometry, not_a_fit


def predict(
    model: Fit | ArrayLike,
    x: ArrayLike | SparseMatrix,
    /,
    *,
    offset: ArrayLike | None = None,
    link: bool = False,
) -> Array:
    """Predictions: intercept + x·coef for a `Fit`, and Xw for coefficients w.

    For `fit_glm` that is the linear predictor, and the prediction is the mean of y that it gives.
    NaN passes through, row by row. Such a row does not spoil the gradient of a loss that masks it.
    A column that the fit masked may hold anything.

    Args:
        model: A `Fit`, or coefficients `w` of shape `(p,)` or `(p, k)`.
        x: For a `Fit`, raw features, `(n,)` or `(..., p)`. If it was fitted on a data frame, a
            frame's columns are found by name, in any order, and the others are ignored. For
            coefficients, a design matrix `(..., p)`. With several columns, a 1-D `x` is one row.
            In a concrete call it may be a sparse array or matrix of SciPy's.
        offset: A number for each row, to add to the linear predictor. A fit that had one needs it.
        link: Whether to give the linear predictor in place of the mean. Static under `jit`.

    Returns:
        One value for each row, `(...)`, or `(..., k)` with several outputs.

    Raises:
        ValueError: If shapes disagree, a column or the offset is missing, or `model` is a batch of
            fits, which goes through `jax.vmap`. `fit_glm` with `groups` does not predict.

    Examples:
        >>> from linreg_fn import design_matrix, fit, predict
        >>> predict(fit([0, 1, 2], [1, 3, 5]), [10, 20]).tolist()
        [21.0, 41.0]
        >>> predict([1, 2], design_matrix([10, 20])).tolist()
        [21.0, 41.0]
    """
    link, mean = check_flag(link, "link"), None
    if isinstance(model, Fit):
        _check_predicts(model, offset)
        rows = read_features(read_if_sparse(x), model.coef, model.feature_names)
        affine: Any = _of_sparse if isinstance(rows, Sparse) else _affine
        eta: Array = affine(model.coef, model.intercept, geometry(model).columns, rows)
        mean = None if link else geometry(model).estimator.inverse_link
    else:
        _check_coefficients(model, x)
        w, rows = read_product(model, read_if_sparse(x, "X"))
        eta = _of_sparse(w, 0.0, None, rows) if isinstance(rows, Sparse) else _linear(w, rows)
    if offset is not None:
        check_indexes(x=x, offset=offset)
        eta = _shifted(eta, _read_offset(offset, rows.shape[:-1], eta))
    return eta if mean is None else _mapped(eta, mean=mean)


def has_offset(model: Fit) -> bool:
    """Whether `model` was fitted with an offset, which it does not keep."""
    minimum = geometry(model).minimum
    return minimum is not None and minimum.has_offset


def _check_predicts(model: Fit, offset: object) -> None:
    check_single(model, "predict")
    if reason := geometry(model).estimator.no_prediction:
        raise ValueError(f"predict is not defined for this fit, as {reason}.")
    if offset is None and has_offset(model):
        raise ValueError(
            "model was fitted with an offset, so predict needs that of the new rows. Pass offset=, "
            "with zeros for the rate at an exposure of 1."
        )


def _read_offset(offset: object, shape: tuple[int, ...], eta: Array) -> Numbers:
    table = read_table(offset, "offset")
    if table.values.shape != shape:
        raise ValueError(
            f"offset must have shape {shape}, one for each row of x, not {table.values.shape}."
        )
    return as_float(table, eta.dtype)


@at_once
def _shifted(eta: Float[Array, "..."], offset: Float[Array, "..."]) -> Float[Array, "..."]:
    return eta + xp.expand_dims(offset, tuple(range(offset.ndim, eta.ndim)))


@at_once
def _mapped(eta: Float[Array, "..."], *, mean: Callable[[Array], Array]) -> Float[Array, "..."]:
    """A row whose mean is not finite passes no derivative, or a mask would not keep it out."""
    value = mean(stop_gradient(eta))
    finite = xp.isfinite(value) & xp.isfinite(eta)
    return value if is_numpy(eta) else xp.where(finite, mean(xp.where(finite, eta, 0)), value)


_linear = at_once(product)


@at_once
def _affine(
    coef: Float[Array, "p *k"],
    intercept: Float[Array, "*k"],
    columns: Bool[Array, " p"],
    x: Float[Array, "*n p"],
) -> Float[Array, "..."]:
    # The mask says nothing of coefficients that `dataclasses.replace` gave another length.
    linear = product(coef.astype(x.dtype), x, columns if len(columns) == len(coef) else None)
    return linear + xp.broadcast_to(intercept.astype(x.dtype), linear.shape)


def _of_sparse(coef: Numbers, intercept: ArrayLike, columns: Numbers | None, x: Sparse) -> Array:
    """`_affine`, for a sparse x."""
    check_concrete(x, coef, intercept)
    w = np.asarray(coef, x.dtype)
    if columns is not None and len(columns) == len(w):
        x, w = x.only(columns), np.where(np.asarray(columns), w.T, 0).T
    with np.errstate(all="ignore"):
        predictions = sparse_product(x, w) + np.asarray(intercept, x.dtype)
    result: Array = as_jax(placed_like(coef, predictions))
    return result


def _check_coefficients(model: object, x: object) -> None:
    """Refuse a first argument of `predict` that is no `Fit`, and cannot be coefficients either."""
    if isinstance(x, Fit):
        raise TypeError("predict takes the Fit first, then the rows: predict(model, x).")
    if not (
        isinstance(model, list | tuple | range)
        or hasattr(model, "shape")
        or hasattr(model, "__array__")
    ):
        raise not_a_fit(model, "predict")
