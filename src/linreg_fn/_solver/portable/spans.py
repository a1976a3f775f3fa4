"""Work on an array as large as the data, a span of rows or columns at a time, with no copy."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from linreg_fn._numerics.control import repeat
from linreg_fn._numerics.linalg import matmul

T = TypeVar("T")
# The columns of a wide matrix that are taken at once.
SPAN_COLUMNS = 1024


class Span(NamedTuple):
    """Adjacent positions. The last span overlaps the one before it, so only some are `new`."""

    start: Int[Array, ""]
    new: Bool[Array, " size"]

    def of(self, a: Array, axis: int = 0) -> Array:
        """These positions along an axis."""
        return lax.dynamic_slice_in_dim(a, self.start, len(self.new), axis)


def fold_spans(
    count: int, most: int, step: Callable[[T, Span], T], state: T, *, reads: object
) -> T:
    """`state = step(state, span)` for spans of `most` of `count` positions, in order."""
    size = min(count, most)

    def at(index: Array, state: T) -> T:
        start = jnp.minimum(index * size, count - size)
        return step(state, Span(start, start + jnp.arange(size, dtype=start.dtype) >= index * size))

    return repeat(-(-count // size), at, state, reads=reads)


def matmul_in_place(a: Float[Array, "m m"], b: Float[Array, "m c"]) -> Float[Array, "m c"]:
    """`a @ b`, in the memory of `b`."""
    if b.shape[1] <= SPAN_COLUMNS:
        return matmul(a, b)

    def multiply(b: Array, span: Span) -> Array:
        old = span.of(b, axis=1)
        product = jnp.where(span.new[None], matmul(a, old), old)
        return lax.dynamic_update_slice_in_dim(b, product, span.start, axis=1)

    return fold_spans(b.shape[1], SPAN_COLUMNS, multiply, b, reads=a)
