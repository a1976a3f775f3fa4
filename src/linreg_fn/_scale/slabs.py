"""Solving many blocks a slab at a time, so that the work stays in cache and memory is bounded."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from linreg_fn._scale.blocks import Block, as_moments
from linreg_fn._solver import solve_moments
from linreg_fn._solver.results import Solution

# Entries in a slab's largest array. A few such arrays fit a CPU core's cache, and XLA does not
# hand them to other threads, which costs more than it saves. An accelerator needs wide steps.
_CPU_ENTRIES = 2**14
_ACCELERATOR_ENTRIES = 2**22


def slab_size(count: int, entries: int) -> int:
    """How many of `count` members to take at once, if each has so many entries."""
    budget = _CPU_ENTRIES if jax.default_backend() == "cpu" else _ACCELERATOR_ENTRIES
    return max(1, min(count, budget // entries))


def ceil_divide(a: int, b: int) -> int:
    """⌈a / b⌉."""
    return -(-a // b)


def split(block: Block, slabs: int, size: int, *, spare_first: bool = False) -> Block:
    """The first slabs·size blocks, with a leading axis of slabs. Any that are missing are zero."""

    def cut(field: Array) -> Array:
        spare = slabs * size - field.shape[-1]
        widths = [(0, 0, 0)] * (field.ndim - 1) + [(spare, 0, 0) if spare_first else (0, spare, 0)]
        whole = lax.pad(field, jnp.zeros((), field.dtype), widths)
        return jnp.moveaxis(whole.reshape(*field.shape[:-1], slabs, size), -2, 0)

    cuts: Block = jax.tree.map(cut, block)
    return cuts


def unsplit(slabs: Block) -> Block:
    """The inverse of `split`."""
    whole: Block = jax.tree.map(lambda field: lax.collapse(jnp.moveaxis(field, 0, -2), -2), slabs)
    return whole


def solve_slabs(
    make: Callable[[Any], Block],
    slabs: Any,
    count: int,
    ridge: Array | None,
    *,
    intercept: bool,
    outputs: tuple[int, ...],
) -> Solution:
    """Solve the last `count` members of the blocks `make(slab)`, over the leading axis of `slabs`.

    The members to spare are at the start of the first slab. Its results are moved down over them
    and the next slab overwrites its end, so results are written once, straight into place.
    """
    solve = jax.vmap(partial(solve_moments, intercept=intercept, outputs=outputs), (0, None))
    steps = len(jax.tree.leaves(slabs)[0])

    @jax.jit
    def solve_slab(slab: Any, step: Array) -> tuple[Solution, Array]:
        moments = as_moments(make(slab))
        size = len(moments.n_obs)
        start = step * size - (steps * size - count)
        at = jnp.arange(size, dtype=jnp.int32) + jnp.maximum(-start, 0)
        moments = jax.tree.map(lambda field: field.at[at].get(mode="clip"), moments)
        return solve(moments, ridge), jnp.maximum(start, 0)

    def fill(results: Solution, item: tuple[Any, Array]) -> tuple[Solution, None]:
        solved, start = solve_slab(*item)
        put = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(put, results, solved), None

    items = slabs, jnp.arange(steps, dtype=jnp.int32)
    # Only the types of this first result are used, so it is never computed.
    first, _ = solve_slab(*jax.tree.map(lambda field: field[0], items))
    blank = jax.tree.map(
        lambda field: jnp.zeros_like(field, shape=(max(count, len(field)), *field.shape[1:])), first
    )
    results: Solution = jax.tree.map(lambda field: field[:count], lax.scan(fill, blank, items)[0])
    return results
