"""Double words as plain tuples."""

import numpy as np
from jax import Array, lax

from linreg_fn._numerics.double_word import _split, two_sum

Pair = tuple[Array, Array]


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
