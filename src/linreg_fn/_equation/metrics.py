"""Scores of predictions against the truth.

Each is a weighted mean over rows, then a plain mean over outputs. Values are divided by a power of
two before they are squared or summed, so a score overflows only if it or a residual must.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._inputs import ArrayLike, check_rows, is_traced, read_predictions
from linreg_fn._numerics import at_once, stop_gradient, xp
from linreg_fn._numerics.linalg import power_of_two, root
from linreg_fn._numerics.sums import sum_rows

_Rows = Float[Array, "n k"]
_Weights = Float[Array, "n 1"]
_Outputs = Float[Array, "k"]
_Formula = Callable[[Array, Array, Array], Array]


def mse(y: ArrayLike, y_pred: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """Mean squared error, Σ(y − ŷ)² / n, in the squared units of `y`.

    Args:
        y: The truth, `(n,)` or `(n, k)`. The scores of several outputs are averaged.
        y_pred: The predictions, of the same shape.
        weights: `(n,)` weights of the mean, or a boolean mask. A row of weight zero may hold NaN.

    Raises:
        ValueError: If shapes disagree, a live row holds NaN or inf, a weight is negative, or no row
            is live. A traced call gives NaN for bad data, and 0 for no live row.

    Examples:
        >>> from linreg_fn import mse
        >>> float(mse([1.0, 3.0], [3.0, 1.0]))
        4.0
    """
    return _score(_mse, y, y_pred, weights)


def rmse(y: ArrayLike, y_pred: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """Root mean squared error, √(Σ(y − ŷ)² / n), in the units of `y`.

    Arguments and faults are those of `mse`. Several outputs give the mean of their roots, as in
    scikit-learn. The derivative at a perfect fit is 0.

    Examples:
        >>> from linreg_fn import rmse
        >>> float(rmse([1.0, 7.0], [0.0, 0.0]))
        5.0
    """
    return _score(_rmse, y, y_pred, weights)


def mae(y: ArrayLike, y_pred: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """Mean absolute error, Σ|y − ŷ| / n, in the units of `y`.

    Arguments and faults are those of `mse`. The derivative at a residual of zero is 0.

    Examples:
        >>> from linreg_fn import mae
        >>> float(mae([1.0, 7.0], [0.0, 0.0]))
        4.0
    """
    return _score(_mae, y, y_pred, weights)


def r2(y: ArrayLike, y_pred: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """The coefficient of determination, 1 − Σ(y − ŷ)² / Σ(y − ȳ)².

    It is 1 for a perfect prediction, 0 for the mean, and negative for anything worse. A constant
    `y` scores 1 for a perfect prediction and 0 otherwise, as in scikit-learn. Arguments and faults
    are those of `mse`.

    Examples:
        >>> from linreg_fn import r2
        >>> float(r2([0.0, 4.0], [1.0, 3.0]))
        0.75
    """
    return _score(_r2, y, y_pred, weights)


def _mse(y: _Rows, y_pred: _Rows, weights: _Weights) -> _Outputs:
    # A gradient would pass through the square of a unit, so the weights are scaled instead: large
    # residuals are divided by the count before they are squared, and small ones after the sum.
    count = xp.where(_unit(y - y_pred, weights) > 1, power_of_two(sum_rows(weights)), 1)
    residual = _in_units(y - y_pred, xp.ones_like(count), weights)
    return sum_rows(weights / count[None] * residual * residual) * (count / _total(weights))


def _rmse(y: _Rows, y_pred: _Rows, weights: _Weights) -> _Outputs:
    unit = _unit(y - y_pred, weights)
    return root(_mean(_in_units(y - y_pred, unit, weights) ** 2, weights)) * unit


def _mae(y: _Rows, y_pred: _Rows, weights: _Weights) -> _Outputs:
    unit = _unit(y - y_pred, weights)
    residual = _in_units(y - y_pred, unit, weights)
    # xp.abs has slope 1 at zero, which would push a perfect fit away.
    return _mean(xp.sign(residual) * residual, weights) * unit


def _r2(y: _Rows, y_pred: _Rows, weights: _Weights) -> _Outputs:
    # Measured from a live row, a constant y is exactly zero; its rounded mean would leave noise.
    shifted = y - stop_gradient(y[xp.argmax(weights[:, 0])])[None]
    y_unit = _unit(shifted, weights)
    error_unit = _unit(xp.maximum(xp.abs(y - y_pred), y_unit[None]), weights)
    shifted = _in_units(shifted, y_unit, weights)
    variance = _mean((shifted - _mean(shifted, weights)[None]) ** 2, weights)
    error = _mean(_in_units(y - y_pred, error_unit, weights) ** 2, weights)
    constant, perfect = variance == 0, xp.all((y == y_pred) | (weights == 0), axis=0)
    ratio = xp.where(constant, 1, error_unit / y_unit)
    unexplained = error / xp.where(constant, 1, variance) * ratio * ratio
    return xp.where(constant, perfect.astype(y.dtype), 1 - unexplained)


def _mean(values: _Rows, weights: _Weights) -> _Outputs:
    return sum_rows(weights * values) / _total(weights)


def _total(weights: _Weights) -> Float[Array, "1"]:
    total = sum_rows(weights)
    return xp.where(total == 0, 1, total)


def _unit(values: _Rows, weights: _Weights) -> _Outputs:
    """A power of two near the largest live value of each column."""
    return power_of_two(xp.max(xp.where(weights > 0, xp.abs(values), 0), axis=0))


def _in_units(values: _Rows, unit: _Outputs, weights: _Weights) -> _Rows:
    """values / unit. A dead row stays, for the derivative in its weight, unless it is huge."""
    scaled = values / unit[None]
    # Its square would overflow, and weight·square would be NaN instead of 0.
    huge = ~(xp.abs(scaled) < float(np.finfo(values.dtype).max) ** 0.4)
    return xp.where(huge & (weights == 0), 0, scaled)


@partial(at_once, static_argnames=["formula"])
def _average(
    y: Float[Array, "n *k"],
    y_pred: Float[Array, "n *k"],
    weights: Float[Array, "n"] | None,
    *,
    formula: _Formula,
) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """The mean of `formula` over outputs, and whether the rows have a fault."""
    if len(y) == 0:
        return xp.zeros((), y.dtype), xp.array(True)
    y, y_pred = y.reshape(len(y), -1), y_pred.reshape(len(y), -1)
    weights = xp.ones_like(y[:, :1]) if weights is None else weights[:, None]
    finite = xp.all(xp.isfinite(y) & xp.isfinite(y_pred), axis=1, keepdims=True)
    invalid = xp.any(~xp.isfinite(weights) | (weights < 0) | ((weights > 0) & ~finite))
    empty = xp.all(weights == 0)
    # A factor of NaN, unlike a `where`, reaches the derivatives too.
    flag = xp.where(invalid, np.nan, (~invalid).astype(y.dtype))
    y, y_pred, weights = (xp.where(finite, values * flag, 0) for values in (y, y_pred, weights))
    scores = formula(y, y_pred, weights / _unit(weights, weights)[None])
    return xp.where(empty, 0, xp.sum(scores / len(scores))) * flag, invalid | empty


def _score(formula: _Formula, y: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None) -> Array:
    truth, prediction, row_weights = read_predictions(y, y_pred, weights)
    arrays = truth.values, prediction.values, row_weights
    score, fault = _average(*arrays, formula=formula)
    if not is_traced(fault, arrays) and np.asarray(fault):
        check_rows([truth, prediction], row_weights)
        raise ValueError("A live row holds NaN or inf, a weight is negative, or no row is live.")
    return score
