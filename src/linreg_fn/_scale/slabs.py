"""Solving many blocks a slab at a time, so that the work stays in cache and memory is bounded."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from linreg_fn._numerics.autodiff import twofold
from linreg_fn._numerics.control import stored
from linreg_fn._scale.blocks import Block, as_moments, each
from linreg_fn._solver import Solution, solve_moments

# Entries in a slab's largest array. A few such arrays fit a CPU core's cache, and XLA does not
# hand them to other threads, which costs more than it saves. An accelerator needs wide steps.
_CPU_ENTRIES = 2**14
_ACCELERATOR_ENTRIES = 2**22
# In reverse mode each slab makes a cotangent as large as all that it could have read.
_SLABS_WITH_DERIVATIVES = 8

_Result = TypeVar("_Result")


def ceil_divide(a: int, b: int) -> int:
    """⌈a / b⌉."""
    return -(-a // b)


def slab_size(count: int, entries: int, *, sums: bool = False) -> int:
    """How many of `count` members to take at once, if each has so many entries."""
    budget = _CPU_ENTRIES if jax.default_backend() == "cpu" else _ACCELERATOR_ENTRIES
    least = ceil_divide(count, _SLABS_WITH_DERIVATIVES) if sums else 1
    return max(1, least, min(count, budget // entries))


def cover(count: int, size: int) -> NDArray[np.intp]:
    """Where slabs start that cover `count` members. The last may overlap the one before."""
    return np.minimum(np.arange(0, count, size), max(count - size, 0))


def part(block: Block, start: Array, size: int) -> Block:
    """`size` consecutive blocks."""
    return each(lambda field: lax.dynamic_slice_in_dim(field, start, size, axis=-1), block)


def gathered(
    make: Callable[..., _Result], starts: NDArray[np.intp], count: int, *more: Any, axis: int
) -> _Result:
    """The `count` members of the slabs `make(start, *more)`, each written straight into place."""
    make = jax.jit(make)
    items = jax.tree.map(jnp.asarray, (starts, *more))
    # Only the types of this result are used, so it is never computed.
    first = make(*(item[0] for item in items))

    def blank(field: Array) -> Array:
        shape = list(field.shape)
        shape[axis] = max(count, shape[axis])
        return jnp.zeros_like(field, shape=shape)

    def fill(whole: _Result, item: tuple[Array, ...]) -> tuple[_Result, None]:
        put = partial(lax.dynamic_update_slice_in_dim, start_index=item[0], axis=axis)
        return jax.tree.map(put, whole, make(*item)), None

    whole = lax.scan(fill, jax.tree.map(blank, first), items)[0]
    result: _Result = jax.tree.map(lambda field: lax.slice_in_dim(field, 0, count, 1, axis), whole)
    return result


def solve_block(
    block: Block, ridge: Array | None, intercept: bool, outputs: tuple[int, ...]
) -> Solution:
    """The solution of each block, with the batch first."""
    solve = partial(solve_moments, intercept=intercept, outputs=outputs)
    return jax.vmap(solve, (0, None))(stored(as_moments(block)), ridge)


def sums_on_demand(kernel: Callable[..., Solution], *arrays: Any) -> Solution:
    """`kernel(*arrays, sums=...)`, whose blocks carry sums only if it is differentiated."""
    return twofold(partial(kernel, sums=False), partial(kernel, sums=True), *arrays)
