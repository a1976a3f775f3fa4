"""Work on a matrix as large as the data, a block of columns at a time, so that none is copied."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from linreg_fn._numerics.control import repeat
from linreg_fn._numerics.linalg import matmul

T = TypeVar("T")
WIDTH = 1024


class Block(NamedTuple):
    """Adjacent columns. The last block overlaps the one before it, and only some are `new`."""

    start: Int[Array, ""]
    new: Bool[Array, " width"]

    def of(self, a: Array) -> Array:
        """These columns of a matrix, or entries of a vector."""
        return lax.dynamic_slice_in_dim(a, self.start, len(self.new), axis=a.ndim - 1)


def fold_blocks(count: int, step: Callable[[Block, T], T], first: T, *, reads: object) -> T:
    """Apply `step` to each block of `count` columns in turn. `reads` is as in `repeat`."""
    width = min(count, WIDTH)

    def at(index: Array, state: T) -> T:
        start = jnp.minimum(index * width, count - width)
        new = start + jnp.arange(width, dtype=start.dtype) >= index * width
        return step(Block(start, new), state)

    return repeat(-(-count // width), at, first, reads=reads)


def matmul_in_place(a: Float[Array, "m m"], b: Float[Array, "m c"]) -> Float[Array, "m c"]:
    """`a @ b`, in the memory of `b`."""
    if b.shape[1] <= WIDTH:
        return matmul(a, b)

    def multiply(block: Block, b: Array) -> Array:
        product = jnp.where(block.new[None], matmul(a, block.of(b)), block.of(b))
        return lax.dynamic_update_slice_in_dim(b, product, block.start, axis=1)

    return fold_blocks(b.shape[1], multiply, b, reads=a)
