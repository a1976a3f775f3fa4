"""Double words: pairs of floats whose unevaluated sum has twice the digits of one.

Each operation errs by about eps² times the size of its operands, and broadcasts as arrays do.

Two habits of the compiler would undo that. XLA rewrites (a + c) − c as a when c is a constant, so
callers pass what may be constant through `opaque`. And a rounded product may be fused into the
addition that follows, barrier or not, so factors are split until their products are exact, which
fusing cannot change. For the same reason an operand must not itself be a freshly rounded product.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import EllipsisType

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

Index = Array | int | slice | EllipsisType | None


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its exact error (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """The product, to about the nearest float, and its exact error (Dekker)."""
    (a_head, a_tail), (b_head, b_tail) = _split(a), _split(b)
    large, middle = a_head * b_head, a_head * b_tail + a_tail * b_head
    product = large + middle
    return product, (middle - (product - large)) + a_tail * b_tail


@register_dataclass
@dataclass(frozen=True, eq=False)
class DoubleWord:
    """An array of numbers hi + lo, where `lo` is at most about a unit in the last place of `hi`."""

    hi: Array
    lo: Array

    @staticmethod
    def of(a: "Array | DoubleWord") -> "DoubleWord":
        """`a` as double words."""
        return a if isinstance(a, DoubleWord) else DoubleWord(a, jnp.zeros_like(a))

    def rounded(self) -> Array:
        """The nearest floats. After a product, `hi` may be their neighbours."""
        return self.hi + self.lo

    def map(self, exact: Callable[[Array], Array]) -> "DoubleWord":
        """Apply to both words a linear function that does not round."""
        return DoubleWord(exact(self.hi), exact(self.lo))

    def where(self, kept: Array, other: "Array | DoubleWord | None" = None) -> "DoubleWord":
        """These numbers where `kept`, and elsewhere `other` or zero."""
        other = DoubleWord.of(jnp.zeros((), self.hi.dtype) if other is None else other)
        return DoubleWord(jnp.where(kept, self.hi, other.hi), jnp.where(kept, self.lo, other.lo))

    def __getitem__(self, index: Index | tuple[Index, ...]) -> "DoubleWord":
        return self.map(lambda word: word[index])

    def __neg__(self) -> "DoubleWord":
        return self.map(jnp.negative)

    def __add__(self, other: "Array | DoubleWord") -> "DoubleWord":
        other = DoubleWord.of(other)
        total, error = two_sum(self.hi, other.hi)
        return DoubleWord(*two_sum(total, error + (self.lo + other.lo)))

    def __sub__(self, other: "Array | DoubleWord") -> "DoubleWord":
        return self + -other

    def __mul__(self, other: "Array | DoubleWord") -> "DoubleWord":
        if isinstance(other, DoubleWord):
            product = self * other.hi
            return DoubleWord(product.hi, product.lo + self.hi * other.lo)
        hi, error = two_product(self.hi, other)
        return DoubleWord(hi, error + self.lo * other)

    def __matmul__(self, other: "DoubleWord") -> "DoubleWord":
        return (self[:, :, None] * other[None]).sum(axis=1)

    def inner(self, other: "DoubleWord") -> "DoubleWord":
        """AᵀB, the inner products of these columns with the others."""
        return (self[:, :, None] * other[:, None]).sum(axis=0)

    def reciprocal(self) -> "DoubleWord":
        """1/a, by a Newton step from that of one word; and 0 where a is 0."""
        guess = jnp.where(self.hi == 0, 0, 1 / jnp.where(self.hi == 0, 1, self.hi))
        near_one = self * guess
        return DoubleWord(*two_sum(guess, guess * ((1 - near_one.hi) - near_one.lo)))

    def sqrt(self) -> "DoubleWord":
        """√a, by a Newton step."""
        root = jnp.sqrt(self.hi)
        square, error = two_product(root, root)
        rest = (self.hi - square) - error + self.lo
        return DoubleWord(root, rest / jnp.where(root == 0, 1, 2 * root))

    def sum(self, axis: int = 0) -> "DoubleWord":
        """The sum along `axis`. Its error does not grow with the number of terms."""
        zero = np.zeros((), self.hi.dtype)
        terms = self.hi, self.lo, jnp.zeros_like(self.hi)
        hi, lo, _ = lax.reduce(terms, (zero, zero, zero), guarded_add, (axis,))
        return DoubleWord(hi, lo)


Guarded = tuple[Array, Array, Array]


def guarded_add(a: Guarded, b: Guarded) -> Guarded:
    """a + b, for double words with a third, guard word.

    Equal terms round one way, so a chain of m sums in two words may lose m·eps². The guard word
    keeps what they drop.
    """
    hi, carry = two_sum(a[0], b[0])
    lo, error = two_sum(a[1], b[1])
    lo, dropped = two_sum(lo, carry)
    hi, lo = two_sum(hi, lo)
    return hi, *two_sum(lo, (a[2] + b[2]) + (error + dropped))


def _split(a: Array) -> tuple[Array, Array]:
    """Round `a` to half of its bits, so that products of two halves are exact."""
    info = np.finfo(a.dtype)
    dropped = info.nmant // 2 + 1
    bits = lax.bitcast_convert_type(a, np.dtype(f"uint{info.bits}"))
    head = lax.bitcast_convert_type((bits + (1 << dropped - 1)) >> dropped << dropped, a.dtype)
    return head, a - head
