"""The arrays of an earlier version of the file format, as those of the present one."""

import numpy as np

from linreg_fn._scale import Factored, sums_of_factor
from linreg_fn._storage.layout import Arrays
from linreg_fn._storage.sums import count_digits, side_by_side, sums_to_arrays


def migrate(arrays: Arrays) -> Arrays:
    """The arrays that `save` would write today for the same value."""
    if arrays["version"] == 1:
        return _fit_from_1(arrays) if arrays["kind"] == "fit" else _summary_from_1(arrays)
    return arrays


def _fit_from_1(arrays: Arrays) -> Arrays:
    """Every fit was plain least squares on all of its columns."""
    return arrays | {
        "method": np.array("least squares"),
        "columns": np.ones_like(arrays["estimable"]),
        "absorbed": np.zeros_like(arrays["rank"]),
    }


def _summary_from_1(arrays: Arrays) -> Arrays:
    """A mean and a triangular factor. The factor's low words are below its own rounding."""
    x_mean, y_mean = (arrays[name] + arrays[f"{name}_low"] for name in ("x_mean", "y_mean"))
    others = (arrays[name] for name in ("weight_sum", "log_weight_sum", "invalid"))
    old = Factored(arrays["factor"], side_by_side(x_mean, y_mean), *others)
    sums = sums_of_factor(old, count_digits(arrays["n_obs"]))
    return arrays | sums_to_arrays(sums, outputs=y_mean.shape[arrays["n_obs"].ndim :])
