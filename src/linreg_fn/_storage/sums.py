"""The numbers of a summary as the arrays of the file format, and back."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linreg_fn._scale import COUNT_BASE, Sums
from linreg_fn._storage.layout import Arrays


def sums_to_arrays(sums: Sums, outputs: tuple[int, ...]) -> Arrays:
    """The arrays for a `y` of the trailing shape `outputs`. A flag takes the place of NaN."""
    words, exponent, count, logs, cutoff = map(np.asarray, sums)
    invalid = np.asarray(~np.isfinite(words).all(axis=(-3, -2, -1)))
    logs = np.where(np.isfinite(logs), logs, 0)
    x_exponent, y_exponent = np.split(exponent[..., 1:], [-math.prod(outputs)], axis=-1)
    return {
        "n_obs": count[..., 0] * np.uint64(COUNT_BASE) + count[..., 1],
        "invalid": invalid,
        "gram": np.where(invalid[..., None, None, None], 0, words),
        "weight_exponent": exponent[..., 0],
        "x_exponent": x_exponent,
        "y_exponent": y_exponent.reshape(invalid.shape + outputs),
        "log_weight_sum": logs[..., 0],
        "log_weight_sum_low": logs[..., 1],
        "cutoff": cutoff,
    }


def sums_from_arrays(arrays: Arrays) -> Sums:
    """The sums that `sums_to_arrays` was given."""
    fields: Any = (
        np.where(arrays["invalid"][..., None, None, None], np.nan, arrays["gram"]),
        side_by_side(
            arrays["weight_exponent"][..., None], arrays["x_exponent"], arrays["y_exponent"]
        ),
        count_digits(arrays["n_obs"]),
        np.stack([arrays["log_weight_sum"], arrays["log_weight_sum_low"]], axis=-1),
        arrays["cutoff"],
    )
    return Sums(*fields)


def count_digits(n_obs: NDArray[np.uint64]) -> NDArray[np.uint32]:
    """A count as `Sums` holds it."""
    return np.stack(np.divmod(n_obs, np.uint64(COUNT_BASE)), axis=-1).astype(np.uint32)


def side_by_side(*parts: NDArray[Any]) -> NDArray[Any]:
    """Join values for columns. Those of a 1-D `y` lack the last axis of the first part."""
    return np.concatenate([a if a.ndim == parts[0].ndim else a[..., None] for a in parts], axis=-1)
