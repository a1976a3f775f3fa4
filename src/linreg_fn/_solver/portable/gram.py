"""The Gram matrix G = AᵀA in double words, from ordinary matrix products.

Cut each entry of a block into slices, a = a₁ + a₂ + a₃ + r₃, on grids so coarse that products of
slices, and their sums over the block, are exact (Ozaki, Ogita, Oishi and Rump, 2012). With
r₂ = a₃ + r₃,

    AᵀA = H + Hᵀ,   H = A₁ᵀA₁/2 + A₁ᵀA₂ + A₁ᵀA₃ + A₂ᵀA₂/2 + A₁ᵀR₃ + (A₂ + R₂/2)ᵀR₂.

The first four products are exact. The last two are below eps·G, so their rounding is below eps²·G.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from linreg_fn._numerics.double_word import DoubleWord, Guarded, guarded_add, two_sum
from linreg_fn._numerics.linalg import matmul
from linreg_fn._numerics.scaling import ZERO_EXPONENT, exponent_of, ldexp
from linreg_fn._solver.portable.rows import Block, Rows, fold_blocks

# The bits of a slice, by the bits of a float. A block of 2^(precision − 2·bits) rows sums exactly:
# 256 rows in float32 and 2,048 in float64. Three slices and their signs cover the precision.
SLICE_BITS = {32: 8, 64: 21}


class Gram(NamedTuple):
    """The matrix with entries (hi + lo + guard)ᵢⱼ·2^(exponentᵢ + exponentⱼ).

    The ones column is first. A live row that is not finite, or a negative weight, leaves a NaN.
    """

    hi: Float[Array, "c c"]
    lo: Float[Array, "c c"]
    guard: Float[Array, "c c"]
    exponent: Int[Array, " c"]

    def words(self, exponent: Int[Array, " c"]) -> Guarded:
        """The three words, for columns divided by 2^exponent instead."""
        shift = self.exponent - exponent
        factor = ldexp(jnp.ones(shift.shape, self.hi.dtype), shift)
        hi, lo, guard = (word * factor[:, None] * factor[None] for word in self[:3])
        return hi, lo, guard


def sum_gram(rows: Rows) -> Gram:
    """AᵀA for A = √weight·[1, x, y], in one pass."""
    info, c = np.finfo(rows.x.dtype), 1 + rows.x.shape[1] + rows.y.shape[1]
    bits = SLICE_BITS[info.bits]

    def add_block(total: Gram, block: Block) -> Gram:
        exponent = block.exponent()
        return merge_grams(total, Gram(*_half_gram(block.scaled(exponent), bits), exponent))

    zero = jnp.zeros((c, c), info.dtype)
    empty = Gram(zero, zero, zero, jnp.full(c, ZERO_EXPONENT, np.int32))
    half = fold_blocks(rows, 2 ** (info.nmant + 1 - 2 * bits), add_block, empty)
    return _with_transpose(half)


def column_products(a: DoubleWord) -> DoubleWord:
    """AᵀA, for no more rows than a block has, and products that are in range."""
    exponent = jnp.max(exponent_of(a.hi), axis=0)
    scaled = a.map(lambda word: ldexp(word, -exponent[None]))
    half = Gram(*_half_gram(scaled, SLICE_BITS[np.finfo(a.hi.dtype).bits]), exponent)
    return DoubleWord(*_with_transpose(half).words(jnp.zeros_like(exponent))[:2])


def merge_grams(a: Gram, b: Gram) -> Gram:
    """The Gram matrix of the rows of both: rescale, then add."""
    exponent = jnp.maximum(a.exponent, b.exponent)
    return Gram(*guarded_add(a.words(exponent), b.words(exponent)), exponent)


def _with_transpose(half: Gram) -> Gram:
    return Gram(*guarded_add(half[:3], (half.hi.T, half.lo.T, half.guard.T)), half.exponent)


def _half_gram(a: DoubleWord, bits: int) -> Guarded:
    """H, for entries up to 1. A remainder is at most half a step, so each slice gains a bit."""
    a1, r1 = _slice(a, 2.0**bits)
    a2, r2 = _slice(r1, 2.0 ** (2 * bits + 1))
    a3, r3 = _slice(r2, 2.0 ** (3 * bits + 2))
    small, error = two_sum(matmul(a1.T, a3), matmul(a2.T, a2) / 2)
    tail = matmul(a1.T, r3.hi) + matmul((a2 + r2.hi / 2).T, r2.hi)
    large = *two_sum(matmul(a1.T, a1) / 2, matmul(a1.T, a2)), jnp.zeros_like(tail)
    return guarded_add(large, (small, error + tail, jnp.zeros_like(tail)))


def _slice(a: DoubleWord, steps: float) -> tuple[Array, DoubleWord]:
    """The nearest multiples of 1/steps, and exactly what they leave."""
    nearest = jnp.round(a.hi * steps) / steps
    return nearest, DoubleWord(*two_sum(a.hi - nearest, a.lo))
