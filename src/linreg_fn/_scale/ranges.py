"""The sums of many ranges of consecutive parts, none of which is ever subtracted.

A range is one run of 2ᵏ parts for each bit k of its length, and a run is two runs of half its
length. So a part enters only the ranges that hold it, by at most two additions for each bit.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from linreg_fn._runtime.control import varying_with
from linreg_fn._runtime.scaling import ZERO_EXPONENT
from linreg_fn._runtime.target import platform
from linreg_fn._solver.summation import add, decayed
from linreg_fn._solver.sums import Sums

# After this many halvings no weight can count beside a new one, whatever their precisions.
MAX_HALVINGS = 2.0**12
# Entries in a slab's largest array: what fits a CPU's cache, and what keeps an accelerator busy.
_CPU_ENTRIES, _ACCELERATOR_ENTRIES = 2**17, 2**23

_Tree = TypeVar("_Tree")
_Result = TypeVar("_Result")


class _Runs(NamedTuple):
    """Runs of parts, weighted as at their last, and how often the weights before them halve."""

    sums: Sums
    halvings: Float[Array, " runs"] | None

    def at(self, index: Int[Array, " m"]) -> "_Runs":
        return take(self, index)

    def emptied(self) -> "_Runs":
        """As many runs of no parts. With exponents of 0, adding a tiny column would underflow."""
        sums, halvings = jax.tree.map(jnp.zeros_like, self)
        return _Runs(sums._replace(exponent=sums.exponent + ZERO_EXPONENT), halvings)

    def after(self, earlier: "_Runs") -> "_Runs":
        if self.halvings is None or earlier.halvings is None:
            return _Runs(jax.vmap(add)(self.sums, earlier.sums), None)
        # Whole powers of four go apart from the factor, which would underflow.
        fours = jnp.floor(self.halvings / 2)
        power = jnp.maximum(-fours, ZERO_EXPONENT).astype(np.int32)
        older = jax.vmap(decayed)(earlier.sums, jnp.exp2(2 * fours - self.halvings), power)
        return _Runs(jax.vmap(add)(self.sums, older), self.halvings + earlier.halvings)


def range_sums(
    parts: Sums,
    start: Int[Array, " m"],
    end: Int[Array, " m"],
    halvings: Float[Array, " parts"] | None,
    longest: int,
) -> Sums:
    """The sum of `parts[start:end]` for each range, of which none is longer than `longest`.

    On reaching part j, the weights of all earlier ones are halved `halvings[j]` times.
    """
    length, index = end - start, jnp.arange(len(parts.anchor), dtype=start.dtype)

    def take_runs(runs: _Runs, sums: _Runs, size: Array) -> tuple[_Runs, _Runs]:
        # The shorter runs have taken the last `length % size` parts of each range.
        longer = sums.after(runs.at(end - 1 - length % size))
        needed = length & size > 0
        sums = jax.tree.map(lambda *both: jax.vmap(jnp.where)(needed, *both), longer, sums)
        return runs.after(runs.at(index - size)), sums

    def step(state: tuple[_Runs, _Runs], size: Array) -> tuple[tuple[_Runs, _Runs], None]:
        return lax.cond(length.max() >= size, take_runs, lambda *same: same[:2], *state, size), None

    runs = _Runs(parts, halvings)
    state = varying_with((runs, runs.at(start).emptied()), (runs, length))
    sizes = 1 << np.arange(longest.bit_length(), dtype=start.dtype)
    covered: _Runs = lax.scan(step, state, sizes)[0][1]
    return covered.sums


def take(tree: _Tree, index: Array | np.ndarray) -> _Tree:
    """Members of a batch. An index beyond either end gives the member at that end."""
    taken: _Tree = jax.tree.map(lambda a: jnp.take(a, index, axis=0, mode="clip"), tree)
    return taken


def slab_size(entries: int) -> int:
    """How many members to work on at once, if each has so many entries."""
    budget = _CPU_ENTRIES if platform() == "cpu" else _ACCELERATOR_ENTRIES
    return max(budget // entries, 1)


def slabs(count: int, size: int) -> np.ndarray:
    """The positions of `count` members, in equal rows of at most `size`. The last run past them."""
    rows = -(-count // size)
    return np.arange(rows * -(-count // rows), dtype=np.int32).reshape(rows, -1)


def map_slabs(function: Callable[[_Tree], _Result], stacked: _Tree, count: int) -> _Result:
    """The first `count` members that `function` makes of the slabs, one slab at a time."""
    results = lax.map(function, stacked)
    joined: _Result = jax.tree.map(lambda a: lax.collapse(a, 0, 2)[:count], results)
    return joined
