"""Passes over the rows of a large batch of problems, a slab of the batch at a time."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from linreg_fn._solver.old.rows import Rows, entries, rows_in_cache

T = TypeVar("T")


def in_slabs(function: Callable[..., T], rows: Rows, *more: Any) -> T:
    """`function(rows, *more)`, which a `vmap` computes for a few problems at a time.

    A pass over the rows then keeps its blocks in cache, and its memory does not grow with the
    batch. The function must not be differentiated, nor read arrays other than its arguments.
    """
    members, whole = rows_in_cache(entries(rows)), custom_vmap(function)

    @whole.def_vmap
    def rule(count: int, batched: Any, *arguments: Any) -> tuple[T, Any]:
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
        slabs = max(-(-count // members), 1)
        size = -(-count // slabs)

        def slab(start: Array | int) -> T:
            def cut(a: Array, is_batched: bool) -> Array:
                return lax.dynamic_slice_in_dim(a, start, size) if is_batched else a

            return jax.vmap(function, axes)(*jax.tree.map(cut, arguments, tuple(batched)))

        def joined(a: Array) -> Array:
            # The last slab overlaps the one before.
            return jnp.concatenate([lax.collapse(a[:-1], 0, 2), a[-1, slabs * size - count :]])

        starts = np.minimum(np.arange(slabs) * size, count - size)
        results = slab(0) if slabs == 1 else jax.tree.map(joined, lax.map(slab, starts))
        return results, jax.tree.map(lambda _: True, results)

    result: T = whole(rows, *more)
    return result
