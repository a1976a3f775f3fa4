"""Arithmetic on pairs (hi, lo) whose unevaluated sum has twice the digits of one float.

Two habits of the compiler would undo it. XLA rewrites (a + c) − c as a when c is a constant, so
callers pass what may be constant through `opaque`. And a rounded product may be
fused into the addition that follows, barrier or not, so the only products that reach `two_sum`
here are exact ones, which fusing cannot change.
"""

import numpy as np
from jax import Array, lax

Pair = tuple[Array, Array]


def two_sum(a: Array, b: Array) -> Pair:
    """The rounded sum and its exact error (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def add(a: Pair, b: Pair) -> Pair:
    """a + b, with `hi` the float nearest to the result."""
    return two_sum(*_accumulate(a, b))


def multiply(a: Array, b: Pair) -> Pair:
    """a·b, for a float and a pair (Dekker)."""
    (a_head, a_tail), (b_head, b_tail) = _split(a), _split(b[0])
    large, middle = a_head * b_head, a_head * b_tail + a_tail * b_head
    hi = large + middle
    return hi, (middle - (hi - large)) + (a_tail * b_tail + a * b[1])


def short_sum(terms: Pair, axis: int) -> Pair:
    """Σ terms along an axis of length m. Its error is at most about m²·eps²·Σ|terms| / 8."""
    zero = np.zeros((), terms[0].dtype)
    total: Pair = lax.reduce(terms, (zero, zero), _accumulate, (axis,))
    return total


def long_sum(terms: Pair, axis: int) -> Pair:
    """Σ terms along an axis, at twice the cost, but with no factor m² in the error."""
    zero = np.zeros((), terms[0].dtype)
    total: Pair = lax.reduce(terms, (zero, zero), add, (axis,))
    return total


def _accumulate(a: Pair, b: Pair) -> Pair:
    hi, error = two_sum(a[0], b[0])
    return hi, a[1] + (b[1] + error)


def _split(a: Array) -> Pair:
    """Round `a` to half of its bits, so that products of two halves are exact."""
    info = np.finfo(a.dtype)
    dropped = info.nmant // 2 + 1
    bits = lax.bitcast_convert_type(a, np.dtype(f"uint{info.bits}"))
    head = lax.bitcast_convert_type((bits + (1 << dropped - 1)) >> dropped << dropped, a.dtype)
    return head, a - head
