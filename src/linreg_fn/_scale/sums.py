"""The numbers of a summary, and their arithmetic on the portable engine: values only."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int32, UInt32

from linreg_fn._numerics.double_word import DoubleWord, guarded_add, two_product
from linreg_fn._numerics.scaling import ZERO_EXPONENT, exponent_of, ldexp
from linreg_fn._solver import Solution, portable
from linreg_fn._solver.portable import Gram, Rows

# The base of a count's two digits. JAX has no 64-bit integers with x64 off.
COUNT_BASE = 2**32


class Sums(NamedTuple):
    """The Gram matrix G = AᵀWA of A = [1, x, y], which has d columns, and what a fit needs beside.

    Attributes:
        words: Three floats for each entry, with Gᵢⱼ = Σ words[:, i, j]·2^(exponentᵢ + exponentⱼ).
            The first two are a double word. The third guards it against the rounding of a long
            chain of merges. A bad row leaves NaN here.
        exponent: Such that the diagonal of `words` is near 1. A column of zeros has ZERO_EXPONENT.
        count: The number of live rows, as count[0]·2³² + count[1].
        log_weight_sum: Σ log(weight) over the live rows, as a double word.
        cutoff: The part of a column's norm that may be noise in the rows that were summed. It is 0,
            unless some of them were rebuilt from a triangular factor.
    """

    words: Float[Array, "*batch 3 d d"]
    exponent: Int32[Array, "*batch d"]
    count: UInt32[Array, "*batch 2"]  # type: ignore[assignment]
    log_weight_sum: Float[Array, "*batch 2"]
    cutoff: Float[Array, "*batch"]

    @property
    def gram(self) -> Gram:
        """G, as the portable engine takes it."""
        return Gram(self.words[0], self.words[1], self.words[2], self.exponent)

    @property
    def n_obs(self) -> Float[Array, ""]:
        """The count, rounded to a float."""
        digits = self.count.astype(self.words.dtype)
        return digits[0] * float(COUNT_BASE) + digits[1]


def sum_rows(x: Float[Array, "n p"], y: Float[Array, "n k"], weights: Array | None) -> Sums:
    """The sums of rows."""
    if not len(x):
        x, y, weights = (
            jnp.zeros((1, *shape), x.dtype) for shape in (x.shape[1:], y.shape[1:], ())
        )
    rows, zero = Rows(x, y, weights), jnp.zeros((), x.dtype)
    if weights is None:
        count = jnp.asarray(np.array(divmod(len(x), COUNT_BASE), np.uint32))
    else:
        count = jnp.pad(jnp.sum(weights > 0, dtype=np.uint32)[None], (1, 0))
    logs = jnp.stack([rows.log_weight_sum(), zero])
    return Sums(*_normalised(portable.sum_gram(rows)), count, logs, zero)


def add_sums(a: Sums, b: Sums) -> Sums:
    """The sums of the rows of both."""
    low = a.count[1] + b.count[1]
    high = a.count[0] + b.count[0] + (low < a.count[1]).astype(np.uint32)
    logs = DoubleWord(*a.log_weight_sum) + DoubleWord(*b.log_weight_sum)
    return Sums(
        *_normalised(portable.merge_grams(a.gram, b.gram)),
        jnp.stack([high, low]),
        jnp.stack([logs.hi, logs.lo]),
        jnp.maximum(a.cutoff, b.cutoff),
    )


def discount_sums(sums: Sums, factor: Float[Array, ""]) -> Sums:
    """The sums with every weight times `factor`, which is from 0 to 1. Any other gives NaN."""
    half = exponent_of(factor) >> 1
    fraction = jnp.where((factor >= 0) & (factor <= 1), ldexp(factor, -2 * half), np.nan)
    hi, lo, guard = sums.words
    of_hi, of_lo = two_product(hi, fraction), two_product(lo, fraction)
    words = guarded_add((*of_hi, guard * fraction), (jnp.zeros_like(hi), *of_lo))
    log_factor = jnp.log(jnp.maximum(factor, np.finfo(factor.dtype).tiny))
    logs = DoubleWord(*sums.log_weight_sum) + DoubleWord(*two_product(sums.n_obs, log_factor))
    return Sums(
        *_normalised(Gram(*words, sums.exponent + half)),
        sums.count,
        jnp.stack([logs.hi, logs.lo]),
        sums.cutoff,
    )


def solve_sums(
    sums: Sums,
    ridge: Float[Array, " p"] | None,
    columns: Bool[Array, " p"] | None,
    *,
    p: int,
    intercept: bool,
) -> Solution:
    """The solver's second step."""
    gram, n_obs, logs = sums.gram, sums.n_obs, sums.log_weight_sum[0]
    return portable.solve_gram(
        gram, n_obs, logs, ridge, columns, sums.cutoff, p=p, intercept=intercept
    )


def _normalised(gram: Gram) -> tuple[Array, Array]:
    """The words and exponents of the same matrix, with a diagonal from ½ to 2."""
    diagonal = jnp.diagonal(gram.hi)
    exponent = jnp.maximum(gram.exponent + (exponent_of(diagonal) >> 1), ZERO_EXPONENT)
    words = jnp.stack(gram.words(jnp.where(diagonal > 0, exponent, gram.exponent)))
    return words, jnp.where(diagonal > 0, exponent, ZERO_EXPONENT)
