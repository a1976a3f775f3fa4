"""The sums of rows that are known only by their mean and a triangular factor of their spread.

That is what version 1 of the file format holds, and the pickles of its time.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from linreg_fn._numerics.scaling import ZERO_EXPONENT
from linreg_fn._scale import native, sums
from linreg_fn._scale.sums import Sums
from linreg_fn._solver import on_engine

# The rounding of such a factor stays below this many eps of each column's norm.
FACTOR_CUTOFF = 100.0


class Factored(NamedTuple):
    """Rows z = [x, y], with RᵀR = Σ weight·(z − mean)(z − mean)ᵀ. It may have batch axes."""

    factor: NDArray[Any]
    mean: NDArray[Any]
    weight_sum: NDArray[Any]
    log_weight_sum: NDArray[Any]
    invalid: NDArray[np.bool_]


def sums_of_factor(old: Factored, count: NDArray[np.uint32]) -> Sums:
    """G = weight_sum·[1, mean]ᵀ[1, mean] + [0, R]ᵀ[0, R], as NumPy arrays."""
    factor, mean, weight_sum, logs, invalid = map(np.asarray, old)
    batch, d, dtype = invalid.shape, 1 + mean.shape[-1], factor.dtype
    weight = np.where(invalid, np.nan, weight_sum)[..., None]
    words, exponent = np.empty((*batch, 3, d, d), dtype), np.empty((*batch, d), np.int32)
    for at in np.ndindex(batch):
        spread, centre = _sum_rows(factor[at], None), _sum_rows(mean[at][None], weight[at])
        spread.words[:, 0], spread.words[:, :, 0], spread.exponent[0] = 0, 0, ZERO_EXPONENT
        words[at], exponent[at] = on_engine(sums.add_sums, native.add_sums, spread, centre)[:2]
    cutoff = np.where(weight_sum > 0, FACTOR_CUTOFF * np.finfo(dtype).eps, 0).astype(dtype)
    fields: Any = words, exponent, count, np.stack([logs, np.zeros_like(logs)], axis=-1), cutoff
    return Sums(*fields)


def _sum_rows(rows: NDArray[Any], weights: NDArray[Any] | None) -> Any:
    found = on_engine(sums.sum_rows, native.sum_rows, rows[:, :0], rows, weights)
    return jax.tree.map(np.array, found)
