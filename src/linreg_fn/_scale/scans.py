"""Running sums that start afresh in places, and the cuts that make a window of two of them.

Positions are the last axis of every array, so that a CPU's vectors run along them.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int32

from linreg_fn._runtime.control import varying_with

T = TypeVar("T")

# The positions in a lane. More would save a little work, but each is a rounding and a loop's step.
LANE = 32


class Scan:
    """Adds up each segment of n positions, in under 3n additions and about 60 + log₂n steps.

    All the lanes are summed at once. Their totals are accumulated by doubling, and then each lane
    is summed again, from the total before it. So nothing is subtracted, and each addition carries a
    sum to its `target` from a `source` that is known beforehand. Both are `(steps, lanes)`.
    """

    def __init__(self, opens: Bool[Array, " n"]) -> None:
        """`opens` says where a segment starts."""
        lanes = -(-len(opens) // LANE)
        along = [(offset, 1, offset == 0) for offset in range(LANE)]
        across = [(LANE - 1, LANE << k, 1 << k) for k in range((lanes - 1).bit_length())]
        offsets, spans, self._shifts = np.array(along + across + along, np.int32).T
        self._is_across = spans > 1
        self.target = LANE * jnp.arange(lanes, dtype=np.int32)[None] + offsets[:, None]
        self.source = self.target - spans[:, None]
        segment = jnp.cumsum(opens, dtype=np.int32)
        joins = (self.source >= 0) & (at(segment, self.source) == at(segment, self.target))
        self._joins = joins & (np.arange(len(spans)) > 0)[:, None]

    def spans(self, gaps: Float[Array, " n"]) -> Float[Array, "steps lanes"]:
        """The sum of the `gaps` after each source, up to its target."""
        along, shifts = at(gaps, self.target[:LANE]), self._shifts[self._is_across]
        across = lax.scan(lambda a, by: (a + jnp.roll(a, by), a), along.sum(axis=0), shifts)[1]
        return jnp.concatenate([along, across, along])

    def __call__(
        self,
        parts: Any,
        add: Callable[[T, T, Any], T] = lambda *both: jax.tree.map(jnp.add, *both[:2]),
        links: Any = None,
        expand: Callable[[Any], T] = lambda part: part,
    ) -> T:
        """The running sums of `expand(part)`, by `add(later, earlier, link)`, in whole lanes.

        The arrays of `parts` and `links` end in the axes of `target`.
        """

        @recomputed
        def step(total: T, given: Any) -> tuple[T, T]:
            (part, link), joins, shift, is_across = given
            later = choose(is_across, total, expand(part))
            earlier = jax.tree.map(lambda a: jnp.roll(a, shift, axis=-1), total)
            total = varying_with(choose(joins, add(later, earlier, link), later), ())
            return total, total

        by_step = jax.tree.map(lambda a: jnp.moveaxis(a, -2, 0), (parts, links))
        steps = by_step, self._joins, self._shifts, self._is_across
        zero = jax.tree.map(jnp.zeros_like, expand(jax.tree.map(lambda a: a[0], by_step[0])))
        sums = lax.scan(step, varying_with(zero, steps), steps)[1]
        in_order: T = jax.tree.map(
            lambda a: lax.collapse(jnp.moveaxis(a[-LANE:], 0, -1), a.ndim - 2), sums
        )
        return in_order


def cuts(start: Int32[Array, " m"], end: Int32[Array, " m"], n: int) -> Int32[Array, " _"]:
    """Places such that each window runs to the next of them, and at most on to the one after.

    Both ends of the windows move forward. So from 0 on, a cut is the end of the first window that
    starts at the last cut or later. Cut k is k such jumps, which are taken by the bits of k.
    """
    jump = jnp.append(end, np.int32(n))[jnp.searchsorted(start, jnp.arange(n + 1, dtype=np.int32))]
    k = jnp.arange(len(start) + 1, dtype=np.int32)

    def step(state: tuple[Array, Array], bit: Array) -> tuple[tuple[Array, Array], None]:
        places, jump = state
        return (jnp.where(k & bit > 0, jump[places], places), jump[jump]), None

    bits = 1 << jnp.arange(len(start).bit_length(), dtype=np.int32)
    found: Array = lax.scan(step, varying_with((jnp.zeros_like(k), jump), ()), bits)[0][0]
    return found


def recomputed(step: Callable[..., T]) -> Callable[..., T]:
    """The step of a loop, of which reverse mode keeps only the arguments."""
    return jax.checkpoint(step, prevent_cse=False)


def at(tree: T, index: Array) -> T:
    """What is at some positions. An index beyond either end gives what is at that end."""
    taken: T = jax.tree.map(lambda a: jnp.take(a, index, axis=-1, mode="clip"), tree)
    return taken


def choose(first: Array, a: T, b: T) -> T:
    """`a` at the positions where `first`, and elsewhere `b`."""
    chosen: T = jax.tree.map(lambda u, v: jnp.where(jnp.broadcast_to(first, u.shape), u, v), a, b)
    return chosen
