"""`Sums`: all that a fit needs of any number of rows."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int32, UInt32

from linreg_fn._runtime.double_word import two_sum
from linreg_fn._runtime.namespace import xp
from linreg_fn._runtime.scaling import ZERO_EXPONENT, ldexp

# The base of a count's two digits. JAX has no 64-bit integers with x64 off.
COUNT_BASE = 2**32
# The bits of `Census.marks`. Some live row has a precision weight other than 1; has a weight that
# is a product which was rounded here; has a decay factor other than 1.
WEIGHTED, ROUNDED, DECAYED = 1, 2, 4
# Sums whose decay exponent is below this have decayed away, and their fit is EMPTY. That is long
# before any column reaches ZERO_EXPONENT, where they would vanish one by one.
LEAST_DECAY_EXPONENT = ZERO_EXPONENT // 4


class Census(NamedTuple):
    """What is counted of the live rows, each as often as its count says.

    A row's weight is its precision times a decay factor d, which is 1 until it is discounted.

    Attributes:
        count: Their number, as count[0]·2³² + count[1].
        totals: Three double words: Σ log(precision), and the sums of d/4ᵉ and of its square.
        decay_exponent: e, which keeps the last of those from ½ up, so that neither underflows. It
            is at most 0, and is 0 for no rows.
        marks: Any of WEIGHTED, ROUNDED and DECAYED.
    """

    count: UInt32[Array, "*batch 2"]  # type: ignore[assignment]
    totals: Float[Array, "*batch 3 2"]
    decay_exponent: Int32[Array, "*batch"]
    marks: Int32[Array, "*batch"]

    @staticmethod
    def of(count: Array, log_weight_sum: Float[Array, "*batch 2"], marks: Array) -> "Census":
        """That of rows which have not decayed."""
        high, low, dtype = count[..., 0], count[..., 1], log_weight_sum.dtype
        rounded, rest = two_sum((low >> 16 << 16).astype(dtype), (low & 0xFFFF).astype(dtype))
        n, error = two_sum(high.astype(dtype) * float(COUNT_BASE), rounded)
        ones = xp.stack([n, error + rest], axis=-1)
        marks = marks.astype(np.int32)
        totals = xp.stack([log_weight_sum, ones, ones], axis=-2)
        return Census(count, totals, xp.zeros_like(marks), marks)

    @property
    def n_obs(self) -> Float[Array, ""]:
        """The count, rounded to a float."""
        digits = self.count.astype(self.totals.dtype)
        return digits[0] * float(COUNT_BASE) + digits[1]

    @property
    def log_weight_sum(self) -> Float[Array, "*batch 2"]:
        """Σ log(precision), as a double word."""
        return self.totals[..., 0, :]

    @property
    def weighted(self) -> Bool[Array, "*batch"]:
        """Whether any row has a precision weight other than 1. Decay is no such weight."""
        return self.has(WEIGHTED)

    def has(self, mark: int) -> Bool[Array, "*batch"]:
        """Whether this is among the marks."""
        return self.marks & mark != 0


class Sums(NamedTuple):
    """The Gram matrix G = AᵀWA of the c columns of A = [1, x, y], of which q = 1 + p are terms.

    No fit needs the product of two different outputs. So the r = q + 1 rows of `words` are the
    first q of G, and then its diagonal, and outputs cost no more than their number.

    A derivative has one word, and that of G would lose the digits of data far from zero. So the
    words have none. `perturbation` has those of the Gram matrix about the mean.

    Attributes:
        words: Three floats for each entry, with Gᵢⱼ = Σ words[:, i, j]·2^(exponentᵢ + exponentⱼ).
            The first two are a double word. The third guards it against the rounding of a long
            chain of merges. A bad row leaves NaN here: a bad feature in its own row and column
            only, so that a mask can still leave it out.
        exponent: Such that the diagonal is near 1. A column of zeros has ZERO_EXPONENT.
        census: The number of the rows, and their weights.
        cutoff: The part of a column's norm that may be noise in the rows that were summed. It is 0,
            unless some of them were rebuilt from a triangular factor.
        perturbation: Zero, with derivatives in the coordinates of `coordinates.py`.
        anchor: Rows that are all dead have no mean, but have derivatives in their weights. Under
            differentiation this is a point among them, which stands in for it.
    """

    words: Float[Array, "*batch 3 r c"]
    exponent: Int32[Array, "*batch c"]
    census: Census
    cutoff: Float[Array, "*batch"]
    perturbation: Float[Array, "*batch r c"]
    anchor: Float[Array, "*batch c"]

    @staticmethod
    def of(words: Array, exponent: Array, census: Census, cutoff: Array) -> "Sums":
        """Sums that depend on nothing."""
        *batch, _, r, c = words.shape
        zeros: Any = np.zeros((*batch, r, c), words.dtype), np.zeros((*batch, c), words.dtype)
        return Sums(words, exponent, census, cutoff, *zeros)

    @property
    def p(self) -> int:
        """The number of features."""
        return self.words.shape[-2] - 2

    @property
    def k(self) -> int:
        """The number of outputs."""
        return self.words.shape[-1] - 1 - self.p

    @property
    def valid(self) -> Bool[Array, "*batch"]:
        """Whether no bad row was summed."""
        return xp.isfinite(self.words[..., 0, :, :]).all(axis=(-2, -1))


def by_row(values: Float[Array, " c"], like: Float[Array, "r c"]) -> Float[Array, "r c"]:
    """valuesᵢ in the place of each Gᵢⱼ of a word of `Sums`, as values[None] is valuesⱼ."""
    q = len(like) - 1
    in_terms = (np.arange(q + 1) < q)[:, None]
    return xp.where(in_terms, xp.pad(values[:q], (0, 1))[:, None], values[None])


def only_columns(sums: Sums, kept: Bool[Array, " c"]) -> Sums:
    """The sums of the same rows, with zeros in the columns of [1, x, y] that are not `kept`."""
    entries = by_row(kept, sums.perturbation) & kept[None]
    return sums._replace(
        words=xp.where(entries[None], sums.words, 0),
        exponent=xp.where(kept, sums.exponent, ZERO_EXPONENT),
        perturbation=xp.where(entries, sums.perturbation, 0),
    )


def renewed(sums: Sums, *penalties: Array | None) -> tuple[Any, ...]:
    """The same problem with its weights and penalties over 4ᵉ, the unit of its decay.

    The weights are then in range. A penalty that is not holds its term at zero all the same.
    """
    power = sums.census.decay_exponent
    gone, most = power < LEAST_DECAY_EXPONENT, float(np.finfo(sums.words.dtype).max) / 16
    younger = sums._replace(
        words=xp.where(gone, 0, sums.words),
        exponent=xp.where(sums.exponent > ZERO_EXPONENT, sums.exponent - power, ZERO_EXPONENT),
        census=sums.census._replace(decay_exponent=xp.where(gone, power, 0)),
    )

    def larger(penalty: Array) -> Array:
        scaled = ldexp(penalty, -2 * power)
        return xp.where((scaled > most) & (penalty < most), most, scaled)

    return younger, *(None if penalty is None else larger(penalty) for penalty in penalties)
