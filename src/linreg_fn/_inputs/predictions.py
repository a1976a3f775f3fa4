"""The arguments of a metric."""

import numpy as np

from linreg_fn._inputs.precision import FLOAT32, as_float
from linreg_fn._inputs.problem import read_weights
from linreg_fn._inputs.reading import check_indexes, read_table, read_tables
from linreg_fn._inputs.table import Numbers, Table
from linreg_fn._inputs.tracing import is_readable


def read_predictions(
    y: object, y_pred: object, weights: object
) -> tuple[Table, Table, Numbers | None]:
    """The truth, predictions of the same shape, and weights, in one float dtype.

    Frames that share a column name are matched by name. Both tables may come back moved by one
    common origin, which no score depends on.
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
    row_weights, dtype = read_weights(weights, shape[0], truth.values, prediction.values)
    if dtype == FLOAT32:
        truth, prediction = _near_zero(truth, prediction, row_weights)
    truth, prediction = (
        table._replace(values=as_float(table, dtype, keep="range", weights=row_weights))
        for table in (truth, prediction)
    )
    return truth, prediction, row_weights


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
