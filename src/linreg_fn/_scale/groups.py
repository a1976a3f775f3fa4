"""`fit_groups`: a fit for each group, in time and memory that are linear in the rows.

The rows of a group are cut into short tiles, all tiles are reduced side by side, and those of one
group are merged in pairs, as a tree. So a huge group beside many tiny ones pads none of them.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int

from linreg_fn._inputs import ArrayLike, check_flag, check_indexes, check_penalty, read_problem
from linreg_fn._model.result import Fit, as_fit
from linreg_fn._numerics.autodiff import change
from linreg_fn._scale.blocks import Block, combine, each, empty, extend
from linreg_fn._scale.codes import read_codes, sort_codes
from linreg_fn._scale.rows import Data, Rows
from linreg_fn._scale.slabs import (
    ceil_divide,
    cover,
    gathered,
    part,
    slab_size,
    solve_block,
    sums_on_demand,
)
from linreg_fn._scale.sums import row_sums
from linreg_fn._solver.results import Solution

# Rows in a tile. Longer tiles need fewer merges, but more padding and longer plain sums. Wide rows
# get the longer ones, lest the tiles' factors take many times the memory of the data.
_TILE, _WIDE_TILE = 32, 128


def fit_groups(
    x: ArrayLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    num_groups: int | None = None,
    weights: ArrayLike | None = None,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
) -> Fit:
    """Fit each group of rows apart. Groups may be of any sizes, and their rows in any order.

    A group that is empty, deficient or holds a NaN is reported in its `status`, not raised, and
    never touches the others.

    Args:
        x: Features, `(n,)` or `(n, p)`, or a data frame.
        y: `(n,)` or `(n, k)`.
        groups: `(n,)` codes from 0 to num_groups − 1. For other labels, take the codes from
            `labels, codes = numpy.unique(groups, return_inverse=True)`. Traced codes cannot be
            checked, and a row whose code is out of range is then in no group.
        num_groups: Needed only if `groups` is traced, and then static. By default it is the
            largest code plus 1.
        weights: `(n,)` precision weights or a mask. The code of a masked row is not checked.
        ridge: As for `fit`, and the same for every group.
        intercept: As for `fit`.

    Returns:
        One `Fit` with a leading axis of `num_groups`, as `vmap(fit)` would give. Pass it to
        `predict` or `infer` through `vmap`.

    Examples:
        >>> model = fit_groups([0.0, 0.0, 1.0, 1.0], [0.0, 5.0, 2.0, 4.0], [0, 1, 0, 1])
        >>> [round(slope, 4) for slope in model.coef[:, 0].tolist()]
        [2.0, -1.0]
    """
    intercept = check_flag(intercept, "intercept")
    problem = read_problem(x, y, weights, ridge)
    check_indexes(x=x, y=y, weights=weights, groups=groups)
    check_penalty(problem.ridge, problem.feature_names)
    codes, count = read_codes(groups, num_groups, len(problem.x), problem.weights)
    kernel = partial(_solve_groups, intercept=intercept)
    solution = sums_on_demand(kernel, problem[:3], problem.ridge, *sort_codes(codes, count))
    return as_fit(solution, problem.feature_names)


class _Tiles(NamedTuple):
    """For each tile: its group, its place in the group, and which of the sorted rows it holds."""

    group: Int[Array, " *tiles"]
    place: Int[Array, " *tiles"]
    start: Int[Array, " *tiles"]
    length: Int[Array, " *tiles"]


@partial(jax.jit, static_argnames=("intercept", "sums"))
def _solve_groups(
    data: Data,
    ridge: Array | None,
    order: Int[Array, " n"],
    sizes: Int[Array, " groups"],
    *,
    intercept: bool,
    sums: bool,
) -> Solution:
    rows, outputs = Rows.of(*data), data[1].shape[1:]
    n, count, c = len(order), len(sizes), rows.width
    if not n:
        rows, order = jax.tree.map(lambda a: jnp.zeros((1, *a.shape[1:]), a.dtype), (rows, order))
    height = min(_TILE if c <= _TILE else _WIDE_TILE, 2 ** (n // count).bit_length())
    most = n // height + count
    size = slab_size(most, c * max(height, c))
    tiles, first = _lay_out(sizes, height, ceil_divide(most, size) * size)

    def rows_of(some: _Tiles) -> tuple[Array, Array]:
        step = jnp.arange(height, dtype=some.start.dtype)[:, None]
        held = step < some.length[None]
        z, w = rows.at(jnp.take(order, some.start[None] + step, mode="clip"))
        return jnp.where(held[:, None], z, 0), jnp.where(held, w, 0)

    def reduce_slab(some: _Tiles) -> Block:
        z, w = lax.stop_gradient(rows_of(some))
        return _stored(extend(empty(z, sums=False), z, w))

    slabs = jax.tree.map(lambda field: field.reshape(-1, size), tiles)
    table = each(lambda field: lax.collapse(field, 0, 2), lax.map(reduce_slab, slabs))
    block = _loaded(_merge_tiles(table, tiles), first)
    if sums:
        block = _with_derivatives(block, tiles.group, *rows_of(tiles))
    width = slab_size(count, c * c, sums=sums)

    def solve_slab(start: Array) -> Solution:
        return solve_block(part(block, start, width), ridge, intercept, outputs)

    return gathered(solve_slab, cover(count, width), count, axis=0)


def _lay_out(sizes: Array, height: int, total: int) -> tuple[_Tiles, Array]:
    """`total` tiles, of which those to spare are empty, and the first tile of each group."""
    needed = jnp.maximum(-(-sizes // height), 1)
    first, start = (jnp.cumsum(a, dtype=a.dtype) - a for a in (needed, sizes))
    index = jnp.arange(total, dtype=sizes.dtype)
    group = jnp.cumsum(jnp.zeros_like(index).at[first[1:]].set(1), dtype=index.dtype)
    place = index - first[group]
    length = jnp.clip(sizes[group] - place * height, 0, height)
    place = jnp.where(length > 0, place, 0)
    return _Tiles(group, place, start[group] + place * height, length), first


def _merge_tiles(table: Block, tiles: _Tiles) -> Block:
    """Merge the tiles of each group into its first.

    In the round of stride s, a tile whose place is an odd multiple of s goes into the one s before
    it. Each tile goes once, so all rounds together make fewer merges than there are tiles.
    """
    total, c = table.origin.shape
    size = slab_size(total, c * c)

    def one_round(level: Array, table: Block) -> Block:
        stride = 1 << level
        goes = tiles.place % (2 * stride) == stride
        (sources,) = jnp.nonzero(goes, size=total + size, fill_value=total)

        def one_slab(i: Array, table: Block) -> Block:
            source = lax.dynamic_slice_in_dim(sources, i * size, size).astype(stride.dtype)
            target = jnp.where(source < total, source - stride, total)
            merged = _stored(combine(_loaded(table, target), _loaded(table, source)))
            return each(lambda field, new: field.at[target].set(new, mode="drop"), table, merged)

        after: Block = lax.fori_loop(0, -(-goes.sum() // size), one_slab, table)
        return after

    rounds = np.iinfo(tiles.place.dtype).bits - lax.clz(tiles.place.max())
    merged: Block = lax.fori_loop(jnp.zeros_like(rounds), rounds, one_round, table)
    return merged


def _with_derivatives(block: Block, group: Array, z: Array, w: Array) -> Block:
    """Give each group the derivatives of its tiles' rows, which need no tree."""

    def per_group(terms: Array) -> Array:
        total = jax.ops.segment_sum(jnp.moveaxis(terms, -1, 0), group, len(block.n_obs))
        return jnp.moveaxis(total, 0, -1)

    logs = per_group(jnp.log(jnp.where(w != 0, w, 1)).sum(axis=0))
    return block._replace(
        log_weight_sum=block.log_weight_sum + change(logs),
        sums=per_group(row_sums(z, w, block.origin[:, group], block.scale[:, group])),
    )


def _stored(block: Block) -> Block:
    """Blocks with the batch first, where one is read or written in one piece."""
    return each(lambda field: jnp.moveaxis(field, -1, 0), block)


def _loaded(table: Block, at: Array) -> Block:
    return each(lambda field: jnp.moveaxis(jnp.take(field, at, axis=0, mode="clip"), 0, -1), table)
