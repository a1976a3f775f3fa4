"""Loops and branches that cost only what they run, under every transformation."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Bool, Int

from linreg_fn._runtime.namespace import xp
from linreg_fn._runtime.placement import is_numpy, is_traced

T = TypeVar("T")


def opaque(tree: T) -> T:
    """`tree`, hidden from the compiler's algebra. On a CPU, loops are still fused through it."""
    barrier: Callable[[T], T] = lax.optimization_barrier
    return barrier(tree)


def when(needed: Array, step: Callable[..., T], state: T, *operands: object) -> T:
    """`step(state, *operands)` if `needed`, else `state`.

    A concrete call never compiles a step that it skips. Under `vmap` a plain `cond` would always
    run the step; this one runs it only if some member of the batch needs it.
    """
    if not is_traced(needed):
        return step(state, *operands) if np.asarray(needed) else state

    def run(state: T) -> T:
        stepped: T = jax.tree.map(
            partial(jnp.where, _spared(needed)), state, step(state, *operands)
        )
        return varying_with(stepped, state)

    state = varying_with(state, (needed, operands))
    result: T = lax.cond(
        _batch_total(needed.astype(np.float32)) > 0, run, lambda state: state, state
    )
    return result


def iterate(
    unfinished: Callable[[T], Array], step: Callable[[T], T], state: T, *, reads: object = ()
) -> T:
    """`lax.while_loop`, for a step that also reads the arrays in `reads`. NumPy loops in Python."""
    if is_numpy(jax.tree.leaves((state, reads))):
        while unfinished(state):
            state = step(state)
        return state

    def typed_step(state: T) -> T:
        return varying_with(step(state), state)

    return lax.while_loop(unfinished, typed_step, varying_with(state, reads))


def map_over(function: Callable[[Array], T], items: Array) -> T:
    """`lax.map` over the first axis of `items`, which is not empty."""
    results: T
    if is_numpy(items):
        results = jax.tree.map(lambda *parts: xp.stack(parts), *map(function, items))
    else:
        results = lax.map(function, items)
    return results


def repeat(times: int, step: Callable[[Array, T], T], state: T, *, reads: object) -> T:
    """`lax.fori_loop` from 0, for a step that also reads the arrays in `reads`."""

    def counted(carry: tuple[Array, T], _: None) -> tuple[tuple[Array, T], None]:
        i, state = carry
        return (i + 1, varying_with(step(i, state), state)), None

    start = jnp.zeros((), int), varying_with(state, reads)
    return lax.scan(counted, start, length=times)[0][1]


class Span(NamedTuple):
    """Adjacent positions. The last span overlaps the one before it, so only some are `new`."""

    start: Int[Array, ""]
    new: Bool[Array, " size"]

    def of(self, a: Array, axis: int = 0) -> Array:
        """These positions along an axis."""
        if is_numpy(a, self.start):
            return a[(slice(None),) * axis + (slice(self.start, self.start + len(self.new)),)]
        return lax.dynamic_slice_in_dim(a, self.start, len(self.new), axis)


def fold_spans(
    count: int, most: int, step: Callable[[T, Span], T], state: T, *, reads: object
) -> T:
    """`state = step(state, span)` for spans of `most` of `count` positions, in order.

    The step also reads the arrays in `reads`. NumPy loops in Python.
    """
    size = min(count, most)
    times = -(-count // size)

    def at(index: Array, state: T) -> T:
        start = xp.minimum(index * size, count - size)
        offsets = (xp if is_numpy(start) else jnp).arange(size, dtype=start.dtype)
        return step(state, Span(start, start + offsets >= index * size))

    if is_numpy(jax.tree.leaves((state, reads))):
        return reduce(lambda state, index: at(index, state), xp.arange(times), state)
    return repeat(times, at, state, reads=reads)


def varying_with(state: T, reads: object) -> T:
    """`state`, typed as varying over each mesh axis that it or `reads` varies over.

    Inside `shard_map`, a loop's carry must have that type before the first step as well as after.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return state
    corners = [a[(0,) * a.ndim].astype(bool) for a in jax.tree.leaves((state, reads)) if a.size]
    either = reduce(jnp.logical_or, corners, jnp.array(False))
    tied: T = jax.tree.map(lambda a: jnp.where(either, a, a), state)
    return tied


@custom_vmap
def _batch_total(count: Array) -> Array:
    """The sum over the members of all the `vmap`s that `count` varies with."""
    return count


@_batch_total.def_vmap
def _batch_total_rule(_: int, batched: list[bool], counts: Array) -> tuple[Array, bool]:
    return _batch_total(jnp.sum(counts, 0) if batched[0] else counts), False


@custom_vmap
def _spared(needed: Array) -> Array:
    """Whether this member skips a step that some other needs. Without `vmap` it is a constant."""
    return jnp.zeros_like(needed)


@_spared.def_vmap
def _spared_rule(_: int, batched: list[bool], needed: Array) -> tuple[Array, bool]:
    return ~needed if batched[0] else _spared(needed), batched[0]
