"""The arrays of an earlier version of the file format, as those of the present one."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from linreg_fn._data.rows import Rows
from linreg_fn._data.status import is_fault
from linreg_fn._runtime.scaling import ZERO_EXPONENT
from linreg_fn._solver.summation import add, sum_rows
from linreg_fn._solver.sums import COUNT_BASE, WEIGHTED, Census, Sums
from linreg_fn._storage.layout import VERSION, Arrays
from linreg_fn._storage.values import census_to_arrays, count_digits, side_by_side, sums_to_arrays

# The rounding of a triangular factor stays below this many eps of each column's norm.
FACTOR_CUTOFF = 100.0
# A sum of ones that is too large to be exact has a few roundings.
_UNIT_WEIGHT_EPS = 8


class Factored(NamedTuple):
    """Rows z = [x, y], with RᵀR = Σ weight·(z − mean)(z − mean)ᵀ, as version 1 holds a summary."""

    factor: NDArray[Any]
    mean: NDArray[Any]
    weight_sum: NDArray[Any]
    log_weight_sum: NDArray[Any]
    invalid: NDArray[np.bool_]


def migrate(arrays: Arrays) -> Arrays:
    """The arrays that `save` would write today for the same value."""
    if arrays["version"] == VERSION:
        return arrays
    if arrays["kind"] == "fit":
        arrays = _fit_from_1(arrays) if arrays["version"] == 1 else arrays
        names = "status", "n_obs", "weight_sum", "log_weight_sum", "x_mean"
        return arrays | added_to_fit(*(arrays[name] for name in names))
    if arrays["version"] == 1:
        return _summary_from_1(arrays)
    gram, features = arrays["gram"], arrays["x_exponent"]
    total = np.ldexp(gram[..., 0, 0, 0], 2 * arrays["weight_exponent"])
    logs = np.stack([arrays["log_weight_sum"], arrays["log_weight_sum_low"]], axis=-1)
    census = old_census(count_digits(arrays["n_obs"]), total, logs)
    return (
        arrays
        | census_to_arrays(census)
        | {
            "gram": without_output_products(gram, 1 + features.shape[-1]),
            "invalid_features": np.zeros_like(features, bool),
        }
    )


def added_to_fit(
    status: Any, n_obs: Any, weight_sum: Any, log_weight_sum: Any, x_mean: Any
) -> Arrays:
    """The arrays of a fit that no earlier version kept. One that failed has NaN in them.

    Its ridge is not known. Zeros say so, if it is `penalised`.
    """
    n = np.asarray(n_obs)
    one = np.where(is_fault(np.asarray(status)), np.nan, n > 0).astype(n.dtype)  # type: ignore[arg-type]
    weighted = had_weights(n, weight_sum, log_weight_sum)
    added = {"weighted": weighted, "effective_rows": np.asarray(n * one), "mean_decay": one}
    return added | {"ridge": np.zeros(np.shape(x_mean), n.dtype)}


def old_census(count: Any, weight_sum: Any, log_weight_sum: Any) -> Census:
    """That of an earlier summary, from the digits of its count and the words of Σ log(weight)."""
    count = np.asarray(count)
    weighted = had_weights(count @ [COUNT_BASE, 1.0], weight_sum, log_weight_sum[..., 0])
    marks: Any = np.where(weighted, WEIGHTED, 0)
    return Census.of(count, log_weight_sum, marks)


def had_weights(n_obs: Any, weight_sum: Any, log_weight_sum: Any) -> NDArray[np.bool_]:
    """What no earlier version kept. Both means of the weights are 1 only if every weight is.

    Decay leaves the same sums as precision weights of its factors do, so it counts as such.
    """
    n, total, logs = (np.asarray(a, np.float64) for a in (n_obs, weight_sum, log_weight_sum))
    rounding = n * np.finfo(log_weight_sum.dtype).eps
    allowed = np.where(rounding > 1, _UNIT_WEIGHT_EPS * rounding, 0)
    return np.asarray((np.abs(total - n) > allowed) | (np.abs(logs) > 0))


def without_output_products(gram: NDArray[Any], q: int) -> NDArray[Any]:
    """The first q rows of a square matrix, and then its diagonal."""
    diagonal = gram.diagonal(axis1=-2, axis2=-1)[..., None, :]
    return np.concatenate([gram[..., :q, :], diagonal], axis=-2)


def sums_of_factor(old: Factored, count: NDArray[np.uint32], k: int) -> Sums:
    """G = weight_sum·[1, mean]ᵀ[1, mean] + [0, R]ᵀ[0, R] for k outputs, as NumPy arrays."""
    factor, mean, weight_sum, logs, invalid = map(np.asarray, old)
    batch, p, dtype = invalid.shape, mean.shape[-1] - k, factor.dtype

    def summed(z: Any, weights: Any) -> Any:
        return jax.tree.map(np.array, sum_rows(Rows(z[:, :p], z[:, p:], weights)))

    weight = np.where(invalid, np.nan, weight_sum)[..., None]
    words = np.empty((*batch, 3, p + 2, 1 + p + k), dtype)
    exponent = np.empty((*batch, 1 + p + k), np.int32)
    for at in np.ndindex(batch):
        spread, centre = summed(factor[at], None), summed(mean[at][None], weight[at])
        spread.words[:, 0], spread.words[:, :, 0], spread.exponent[0] = 0, 0, ZERO_EXPONENT
        words[at], exponent[at] = add(spread, centre)[:2]
    cutoff = np.where(weight_sum > 0, FACTOR_CUTOFF * np.finfo(dtype).eps, 0).astype(dtype)
    census = old_census(count, weight_sum, np.stack([logs, np.zeros_like(logs)], axis=-1))
    fields: Any = words, exponent, census, cutoff
    return Sums.of(*fields)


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
    outputs = y_mean.shape[arrays["n_obs"].ndim :]
    sums = sums_of_factor(old, count_digits(arrays["n_obs"]), math.prod(outputs))
    return arrays | sums_to_arrays(sums, outputs)
