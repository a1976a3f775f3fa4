"""The sums of rows that are known only by their mean and a triangular factor of their spread.

That is what version 1 of the file format holds, and the pickles of its time.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from linreg_fn._inputs import Numbers
from linreg_fn._numerics.control import opaque
from linreg_fn._numerics.scaling import ZERO_EXPONENT
from linreg_fn._scale.sums import Sums, add_sums, sum_rows

# The rounding of such a factor stays below this many eps of each column's norm.
FACTOR_CUTOFF = 100.0


@jax.jit
def sums_of_factor(
    factor: Numbers,
    mean: Numbers,
    weight_sum: Numbers,
    log_weight_sum: Numbers,
    count: Numbers,
    invalid: Numbers,
) -> Sums:
    """G = weight_sum·[1, mean]ᵀ[1, mean] + [0, R]ᵀ[0, R], for each of a batch of factors R."""
    convert = _convert
    for _ in range(np.ndim(weight_sum)):
        convert = jax.vmap(convert)
    return convert(*opaque((factor, mean, weight_sum, log_weight_sum, count, invalid)))


def _convert(
    factor: Array, mean: Array, weight_sum: Array, logs: Array, count: Array, invalid: Array
) -> Sums:
    spread = sum_rows(factor[:, :0], factor, None)
    spread = spread._replace(
        words=spread.words.at[:, 0].set(0).at[:, :, 0].set(0),
        exponent=spread.exponent.at[0].set(ZERO_EXPONENT),
    )
    centre = sum_rows(mean[None, :0], mean[None], jnp.where(invalid, np.nan, weight_sum)[None])
    cutoff = jnp.asarray(FACTOR_CUTOFF * np.finfo(factor.dtype).eps, factor.dtype)
    return add_sums(spread, centre)._replace(
        count=count,
        log_weight_sum=jnp.pad(logs[None], (0, 1)),
        cutoff=jnp.where(weight_sum > 0, cutoff, 0),
    )
