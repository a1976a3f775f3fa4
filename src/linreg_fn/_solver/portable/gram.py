"""`Sums` on the portable engine: the Gram matrix G = AᵀA in twice the precision.

In float64 that is a matrix product, and no float32 data can leave its range. Double words take
six. Cut each entry of a block into slices, a = a₁ + a₂ + a₃ + r₃, on grids so coarse that products
of slices, and their sums over the block, are exact (Ozaki, Ogita, Oishi and Rump, 2012). With
r₂ = a₃ + r₃,

    AᵀA = H + Hᵀ,   H = A₁ᵀA₁/2 + A₁ᵀA₂ + A₁ᵀA₃ + A₂ᵀA₂/2 + A₁ᵀR₃ + (A₂ + R₂/2)ᵀR₂.

The first four products are exact. The last two are below eps·G, so their rounding is below eps²·G.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from linreg_fn._data.rows import Rows
from linreg_fn._runtime.double_word import DoubleWord, Guarded, guarded_add, two_product, two_sum
from linreg_fn._runtime.linalg import diagonal_of, matmul
from linreg_fn._runtime.scaling import ZERO_EXPONENT, exponent_of, ldexp
from linreg_fn._runtime.twice import Promoted, Twice, is_promoted, twice
from linreg_fn._solver.portable.blocks import Block, fold_blocks, rows_at_once
from linreg_fn._solver.portable.decay import add_censuses, discount_census, without_faded
from linreg_fn._solver.sums import COUNT_BASE, ROUNDED, WEIGHTED, Census, Sums, by_row

# The bits of a slice, by the bits of a float. A block of 2^(precision − 2·bits) rows sums exactly:
# 256 rows in float32 and 2,048 in float64. Three slices and their signs cover the precision.
SLICE_BITS = {32: 8, 64: 21}
# Equal terms round one way, so a plain sum of m errs by up to m/4 of float64's eps. For a run of
# this many rows that is 2·eps² of float32, which is a quarter of what `bounds.py` allows.
RUN = 512
# Outputs are summed in groups of up to this many more than there are terms, so that summing the
# terms' own products again for each group is a small share of the work.
MANY_OUTPUTS = 64

T = TypeVar("T")
# Three words, and the exponent of each column.
_Scaled = tuple[Guarded, Array]


def sum_rows(rows: Rows) -> Sums:
    """The sums of A = √weight·[1, x, y], in one pass over at least one row."""
    words, exponent = _in_float64(rows) if is_promoted(rows.x) else _in_double_words(rows)
    return Sums.of(words, exponent, census_of(rows), jnp.zeros((), rows.x.dtype))


def add_sums(a: Sums, b: Sums) -> Sums:
    """The sums of the rows of both."""
    words, exponent = _normalised(_added(_scaled(a), _scaled(b), by_row))
    census, cutoff = add_censuses(a.census, b.census), jnp.maximum(a.cutoff, b.cutoff)
    return without_faded(Sums.of(words, exponent, census, cutoff))


def discount_sums(sums: Sums, factor: Float[Array, ""], power: Int[Array, ""]) -> Sums:
    """The sums with every weight times factor·4^power, where the power is at most 0.

    A factor of 0 leaves no row, not even a bad one. One outside [0, 1] gives NaN.
    """
    half = exponent_of(factor) >> 1
    fraction = jnp.where((factor >= 0) & (factor <= 1), ldexp(factor, -2 * half), np.nan)
    hi, lo, guard = sums.words
    of_hi, of_lo = two_product(hi, fraction), two_product(lo, fraction)
    words = guarded_add((*of_hi, guard * fraction), (jnp.zeros_like(hi), *of_lo))
    census = discount_census(sums.census, fraction, half + power)
    older = Sums.of(*_normalised((words, sums.exponent + half + power)), census, sums.cutoff)
    left: Sums = jax.tree.map(lambda a: jnp.where(fraction == 0, jnp.zeros_like(a), a), older)
    return left._replace(exponent=jnp.where(fraction == 0, ZERO_EXPONENT, older.exponent))


def census_of(rows: Rows) -> Census:
    """Count the live rows."""
    zero = jnp.zeros((), rows.x.dtype)
    if rows.weights is None:
        count = jnp.asarray(np.array(divmod(len(rows), COUNT_BASE), np.uint32))
        return Census.of(count, jnp.stack([zero, zero]), zero)
    live = rows.weights > 0
    copies = jnp.where(live, rows.row_counts, 0)
    precision = jnp.where(live, rows.weights, 1) / jnp.where(live, copies, 1)
    # An unsigned sum wraps, which leaves the low digit exact. The high one needs few digits.
    low = jnp.sum((copies % float(COUNT_BASE)).astype(np.uint32), dtype=np.uint32)
    high = jnp.rint((jnp.sum(copies) - low.astype(zero.dtype)) / float(COUNT_BASE))
    logs = jnp.sum(copies * jnp.log(precision))
    weighted = live & (rows.weights != copies)
    marks = jnp.where(weighted.any(), WEIGHTED, 0)
    marks |= jnp.where((weighted & (copies > 1)).any(), ROUNDED, 0)
    return Census.of(jnp.stack([high.astype(np.uint32), low]), jnp.stack([logs, zero]), marks)


def in_units(sums: Sums, exponent: Int[Array, " c"]) -> Twice:
    """The words of `sums`, for columns that are divided by 2^exponent instead."""
    return twice(*_rescaled(_scaled(sums), exponent, by_row))


def column_products(a: Twice, q: int) -> Twice:
    """The first q rows of AᵀA, for no more rows than a block has, and products in range."""
    if not isinstance(a, DoubleWord):
        return a[:, :q].inner(a)

    def half_with(rest: DoubleWord) -> _Scaled:
        both = jax.tree.map(lambda *words: jnp.concatenate(words, axis=1), a[:, :q], rest)
        exponent = jnp.max(exponent_of(both.hi), axis=0)
        scaled = both.map(lambda word: ldexp(word, -exponent[None]))
        return _half_gram(scaled, SLICE_BITS[np.finfo(a.hi.dtype).bits]), exponent

    words, exponent = _from_halves(half_with, a[:, q:], q)
    return DoubleWord(*_rescaled((words, exponent), jnp.zeros_like(exponent), by_row)[:2])[:q]


def _in_float64(rows: Rows) -> tuple[Array, Array]:
    """The words and exponents of float32 rows. Runs of them are summed plainly."""
    q = 1 + rows.x.shape[1]
    c = q + rows.y.shape[1]

    def of_run(a: Array) -> Array:
        products = matmul(a[:, :q].T, a)
        return jnp.vstack([products, jnp.append(diagonal_of(products), (a[:, q:] ** 2).sum(0))])

    def add_block(total: DoubleWord, block: Block) -> DoubleWord:
        (a,) = jax.tree.leaves(block.unscaled())
        if len(a) <= RUN:
            return total + of_run(a)
        runs = jnp.pad(a, ((0, -len(a) % RUN), (0, 0))).reshape(-1, RUN, c)
        return total + DoubleWord.of(jax.vmap(of_run)(runs)).sum()

    empty = DoubleWord.of(jnp.zeros((q + 1, c), np.float64))
    gram = fold_blocks(rows, rows_at_once(RUN, c * (1 + q // RUN)), add_block, empty).hi
    exponent = jnp.where(gram[-1] > 0, exponent_of(gram[-1]) >> 1, 0)
    near_one = ldexp(gram, -by_row(exponent, gram) - exponent[None])
    return jnp.stack(Promoted(near_one).words()), jnp.where(gram[-1] > 0, exponent, ZERO_EXPONENT)


def _in_double_words(rows: Rows) -> tuple[Array, Array]:
    """The words and exponents of any rows. Each block has exponents of its own."""
    info = np.finfo(rows.x.dtype)
    bits = SLICE_BITS[info.bits]

    def add_block(total: _Scaled, block: Block) -> _Scaled:
        exponent = block.exponent()
        a = block.scaled(exponent)
        assert isinstance(a, DoubleWord)
        return _added(total, (_half_gram(a, bits), exponent), _by_square_row)

    def half_with(y: Float[Array, "n g"]) -> _Scaled:
        c = 1 + rows.x.shape[1] + y.shape[1]
        zero = jnp.zeros((c, c), info.dtype)
        empty = (zero, zero, zero), jnp.full(c, ZERO_EXPONENT, np.int32)
        return fold_blocks(replace(rows, y=y), 2 ** (info.nmant + 1 - 2 * bits), add_block, empty)

    return _normalised(_from_halves(half_with, rows.y, 1 + rows.x.shape[1]))


def _from_halves(half_with: Callable[[T], _Scaled], outputs: T, q: int) -> _Scaled:
    """G = H + Hᵀ in the layout of `Sums`, given the H of the q terms with any of the `outputs`."""

    def of_group(group: T) -> _Scaled:
        (hi, lo, guard), exponent = half_with(group)
        words = guarded_add((hi, lo, guard), (hi.T, lo.T, guard.T))
        return jax.tree.map(lambda w: jnp.vstack([w[:q], diagonal_of(w)]), words), exponent

    n, k = jax.tree.leaves(outputs)[0].shape
    count = -(-k // (q + MANY_OUTPUTS))
    if count <= 1:
        return of_group(outputs)

    def in_groups(y: Array) -> Array:
        return jnp.pad(y, ((0, 0), (0, -k % count))).reshape(n, count, -1).swapaxes(0, 1)

    def joined(parts: Array) -> Array:
        of_outputs = lax.collapse(jnp.moveaxis(parts[..., q:], 0, -2), parts.ndim - 2)
        return jnp.concatenate([parts[0, ..., :q], of_outputs[..., :k]], axis=-1)

    whole: _Scaled = jax.tree.map(joined, lax.map(of_group, jax.tree.map(in_groups, outputs)))
    return whole


def _scaled(sums: Sums) -> _Scaled:
    return (sums.words[0], sums.words[1], sums.words[2]), sums.exponent


def _by_square_row(values: Array, _: Array) -> Array:
    return values[:, None]


def _rescaled(scaled: _Scaled, exponent: Array, lay: Callable[[Array, Array], Array]) -> Guarded:
    """The words for other exponents. `lay` gives each entry the value of its row."""
    words, old = scaled
    factor = ldexp(jnp.ones(old.shape, words[0].dtype), old - exponent)
    hi, lo, guard = (word * lay(factor, word) * factor[None] for word in words)
    return hi, lo, guard


def _added(a: _Scaled, b: _Scaled, lay: Callable[[Array, Array], Array]) -> _Scaled:
    exponent = jnp.maximum(a[1], b[1])
    return guarded_add(_rescaled(a, exponent, lay), _rescaled(b, exponent, lay)), exponent


def _normalised(scaled: _Scaled) -> tuple[Array, Array]:
    """The words and exponents of the same matrix, with a diagonal from ½ to 2."""
    diagonal, old = scaled[0][0][-1], scaled[1]
    exponent = jnp.maximum(old + (exponent_of(diagonal) >> 1), ZERO_EXPONENT)
    words = jnp.stack(_rescaled(scaled, jnp.where(diagonal > 0, exponent, old), by_row))
    return words, jnp.where(diagonal > 0, exponent, ZERO_EXPONENT)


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
