"""Scores of predictions against the truth.

Each is a weighted mean over rows, then a plain mean over outputs. Values are divided by a power of
two before they are squared or summed, so a score overflows only if it or a residual must.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from linreg_fn._data.arguments import Weights, read_weights
from linreg_fn._data.faults import check_status
from linreg_fn._data.precision import FLOAT32
from linreg_fn._data.reading import check_indexes, read_table, read_tables
from linreg_fn._data.rows import Rows, clean, padded, rows_of, status_of, usable_rows
from linreg_fn._data.status import Status, is_fault
from linreg_fn._data.table import ArrayLike, Table
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._runtime.linalg import power_of_two, root, tree_sum
from linreg_fn._runtime.namespace import invalidate, stop_gradient, xp
from linreg_fn._runtime.placement import Numbers, is_readable

_Values = Float[Array, "n k"]
_Weights = Float[Array, "n 1"]
_Outputs = Float[Array, "k"]
_Formula = Callable[[Array, Array, Array], Array]


def mse(y: ArrayLike, y_pred: ArrayLike, *, weights: Weights = None) -> Array:
    """Mean squared error, Σ(y − ŷ)² / n, in the squared units of `y`.

    Args:
        y: The truth, `(n,)` or `(n, k)`. The scores of several outputs are averaged.
        y_pred: The predictions, of the same shape.
        weights: `(n,)` weights of the mean, a mask or `Counts`. A row of weight zero may hold NaN.

    Raises:
        ValueError: If shapes disagree, a live row holds NaN or inf, a weight is negative, or no row
            is live. A traced call gives NaN for bad data, and 0 for no live row.

    Examples:
        >>> from linreg_fn import mse
        >>> float(mse([1.0, 3.0], [3.0, 1.0]))
        4.0
    """
    return _score(_mse, y, y_pred, weights)


def rmse(y: ArrayLike, y_pred: ArrayLike, *, weights: Weights = None) -> Array:
    """Root mean squared error, √(Σ(y − ŷ)² / n), in the units of `y`.

    Arguments and faults are those of `mse`. Several outputs give the mean of their roots, as in
    scikit-learn. The derivative at a perfect fit is 0.

    Examples:
        >>> from linreg_fn import rmse
        >>> float(rmse([1.0, 7.0], [0.0, 0.0]))
        5.0
    """
    return _score(_rmse, y, y_pred, weights)


def mae(y: ArrayLike, y_pred: ArrayLike, *, weights: Weights = None) -> Array:
    """Mean absolute error, Σ|y − ŷ| / n, in the units of `y`.

    Arguments and faults are those of `mse`. The derivative at a residual of zero is 0.

    Examples:
        >>> from linreg_fn import mae
        >>> float(mae([1.0, 7.0], [0.0, 0.0]))
        4.0
    """
    return _score(_mae, y, y_pred, weights)


def r2(y: ArrayLike, y_pred: ArrayLike, *, weights: Weights = None) -> Array:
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


def _mse(y: _Values, y_pred: _Values, weights: _Weights) -> _Outputs:
    # A gradient would pass through the square of a unit, so the weights are scaled instead: large
    # residuals are divided by the count before they are squared, and small ones after the sum.
    count = xp.where(_unit(y - y_pred, weights) > 1, power_of_two(tree_sum(weights)), 1)
    residual = _in_units(y - y_pred, xp.ones_like(count), weights)
    return tree_sum(weights / count[None] * residual * residual) * (count / _total(weights))


def _rmse(y: _Values, y_pred: _Values, weights: _Weights) -> _Outputs:
    unit = _unit(y - y_pred, weights)
    return root(_mean(_in_units(y - y_pred, unit, weights) ** 2, weights)) * unit


def _mae(y: _Values, y_pred: _Values, weights: _Weights) -> _Outputs:
    unit = _unit(y - y_pred, weights)
    residual = _in_units(y - y_pred, unit, weights)
    # xp.abs has slope 1 at zero, which would push a perfect fit away.
    return _mean(xp.sign(residual) * residual, weights) * unit


def _r2(y: _Values, y_pred: _Values, weights: _Weights) -> _Outputs:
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


def _mean(values: _Values, weights: _Weights) -> _Outputs:
    return tree_sum(weights * values) / _total(weights)


def _total(weights: _Weights) -> Float[Array, "1"]:
    total = tree_sum(weights)
    return xp.where(total == 0, 1, total)


def _unit(values: _Values, weights: _Weights) -> _Outputs:
    """A power of two near the largest live value of each column."""
    return power_of_two(xp.max(xp.where(weights > 0, xp.abs(values), 0), axis=0))


def _in_units(values: _Values, unit: _Outputs, weights: _Weights) -> _Values:
    """values / unit. A dead row stays, for the derivative in its weight, unless it is huge."""
    scaled = values / unit[None]
    # Its square would overflow, and weight·square would be NaN instead of 0.
    huge = ~(xp.abs(scaled) < float(np.finfo(values.dtype).max) ** 0.4)
    return xp.where(huge & (weights == 0), 0, scaled)


def read_predictions(y: object, y_pred: object, weights: object) -> Rows:
    """Rows whose x is the predictions of their y.

    Frames that share a column name are matched by name. Both may come back moved by one common
    origin, which no score depends on.
    """
    truth, prediction = read_tables((y, "y", None), (y_pred, "y_pred", None))
    shape = truth.values.shape
    if len(shape) not in (1, 2) or shape[1:] == (0,):
        raise ValueError(f"y must have shape (n,) or (n, k), with k at least 1, not {shape}.")
    if prediction.values.shape != shape:
        raise ValueError(
            f"y_pred must have the shape of y, {shape}, not {prediction.values.shape}. "
            "Nothing is broadcast."
        )
    if truth.names != prediction.names and set(truth.names or ()) & set(prediction.names or ()):
        prediction = read_table(y_pred, "y_pred", truth.names)
    check_indexes(y=y, y_pred=y_pred, weights=weights)
    row_weights, _, dtype = read_weights(weights, shape[0], truth.values, prediction.values)
    if dtype == FLOAT32:
        truth, prediction = _near_zero(truth, prediction, row_weights)
    rows = rows_of(prediction, truth, weights, keep="range")
    predicted, observed = rows.source.tables
    tables = observed, predicted._replace(values=prediction.values)
    return replace(rows, source=rows.source._replace(tables=tables))


def _near_zero(truth: Table, prediction: Table, weights: Numbers | None) -> tuple[Table, Table]:
    """Move wide host data towards zero, so that float32 keeps the differences of timestamps."""
    y, y_pred = truth.values, prediction.values
    if not (isinstance(y, np.ndarray) and isinstance(y_pred, np.ndarray)):
        return truth, prediction
    if np.can_cast(y.dtype, FLOAT32) or np.can_cast(y_pred.dtype, FLOAT32):
        return truth, prediction
    if weights is not None and not is_readable(weights):
        return truth, prediction
    live = y if weights is None else y[np.asarray(weights) > 0]
    if len(live) == 0:
        return truth, prediction
    # The point of y's range that is nearest to zero: no value of y grows.
    origin = np.nan_to_num(np.clip(0.0, live.min(axis=0), live.max(axis=0)), posinf=0, neginf=0)
    with np.errstate(over="ignore"):
        return truth._replace(values=y - origin), prediction._replace(values=y_pred - origin)


@at_once
def _average(rows: Rows, *, formula: _Formula) -> tuple[Float[Array, ""], Int[Array, ""]]:
    """The mean of `formula` over outputs, and the status of the rows."""
    rows = padded(replace(rows, weights=rows.row_weights))
    usable = usable_rows(rows)
    status = status_of(rows, usable)
    # The fault goes in first, so that it reaches the derivatives in the rows that `clean` blanks.
    rows = clean(rows.map(partial(invalidate, fault=is_fault(status))), usable)
    weights = rows.row_weights[:, None]
    scores = formula(rows.y, rows.x, weights / _unit(weights, weights)[None])
    score = xp.where(status == Status.EMPTY.value, 0, xp.sum(scores / len(scores)))
    return invalidate(score, is_fault(status)), status


def _score(formula: _Formula, y: ArrayLike, y_pred: ArrayLike, weights: Weights) -> Array:
    rows = read_predictions(y, y_pred, weights)
    score, status = _average(rows, formula=formula)
    check_status(status, rows.source, score)
    return score
