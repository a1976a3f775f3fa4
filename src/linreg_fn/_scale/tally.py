"""`Moments` that can be merged any number of times, in any order, without drift."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass
from jaxtyping import Float, UInt32

from linreg_fn._numerics.autodiff import change
from linreg_fn._numerics.control import opaque
from linreg_fn._numerics.double_word import two_sum
from linreg_fn._scale.blocks import Block, as_block, as_moments, combine_with_growth, each
from linreg_fn._scale.sums import moved_sums
from linreg_fn._solver import moments
from linreg_fn._solver.results import Moments

WORD = 2**32

_Tree = TypeVar("_Tree")


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class Tally:
    """Moments, and what one float cannot hold of the fields that grow with every merge.

    Attributes:
        moments: What the solver takes.
        count: The number of live rows, as count[0]·2³² + count[1].
        factor_low: What rounding left out of `moments.factor`.
        weight_sum_low: The same for `moments.weight_sum`.
        log_weight_sum_low: The same for `moments.log_weight_sum`.
    """

    moments: Moments
    count: UInt32[Array, "*batch 2"]
    factor_low: Float[Array, "*batch c c"]
    weight_sum_low: Float[Array, "*batch"]
    log_weight_sum_low: Float[Array, "*batch"]


@jax.jit
def tally(x: Float[Array, "n p"], y: Float[Array, "n ..."], weights: Array | None) -> Tally:
    """Reduce rows."""
    reduced = moments(x, y.reshape(len(y), math.prod(y.shape[1:])), weights)
    if weights is None:
        count = jnp.asarray(np.array(divmod(len(x), WORD), np.uint32))
    else:
        count = jnp.pad((weights > 0).sum(dtype=jnp.uint32)[None], (1, 0))
    zero = jnp.zeros_like(reduced.weight_sum)
    return Tally(
        moments=reduced,
        count=count,
        factor_low=jnp.zeros_like(reduced.factor),
        weight_sum_low=zero,
        log_weight_sum_low=zero,
    )


@jax.jit
def add(a: Tally, b: Tally) -> Tally:
    """The rows of both.

    The lighter is added to the heavier, whose factor is kept in two words. A row's factor is
    therefore rounded only when its weight at least doubles, so a chain is as accurate as a tree.
    """
    swap = a.moments.weight_sum < b.moments.weight_sum
    heavy, light = _select(swap, b, a), _select(swap, a, b)
    block, gain = combine_with_growth(as_block(heavy.moments), as_block(light.moments))
    fixed, other = lax.stop_gradient((heavy.moments, light.moments))
    factor, factor_low = two_sum(fixed.factor, gain[..., 0] + heavy.factor_low)
    weight, weight_low = _add_words(
        fixed.weight_sum, other.weight_sum, a.weight_sum_low + b.weight_sum_low
    )
    logs, logs_low = _add_words(
        fixed.log_weight_sum, other.log_weight_sum, a.log_weight_sum_low + b.log_weight_sum_low
    )
    low = a.count[1] + b.count[1]
    high = a.count[0] + b.count[0] + (low < a.count[1]).astype(jnp.uint32)
    block = block._replace(
        n_obs=(high.astype(weight.dtype) * float(WORD) + low.astype(weight.dtype))[None],
        weight_sum=weight[None],
        log_weight_sum=logs[None] + change(block.log_weight_sum),
        factor=factor[..., None],
    )
    merged = _unbatched(block, a.moments.invalid | b.moments.invalid)
    lows = lax.stop_gradient((factor_low, weight_low, logs_low))
    factor_low, weight_low, logs_low = (jnp.where(merged.invalid, 0, part) for part in lows)
    return Tally(
        moments=merged,
        count=jnp.stack([high, low]),
        factor_low=factor_low,
        weight_sum_low=weight_low,
        log_weight_sum_low=logs_low,
    )


@jax.jit
def add_all(stacked: Tally) -> Tally:
    """The rows of all the tallies along a leading axis."""
    first = jax.tree.map(lambda field: field[0], stacked)
    rest = jax.tree.map(lambda field: field[1:], stacked)
    total: Tally = lax.scan(lambda total, part: (add(total, part), None), first, rest)[0]
    return total


def add_across(local: Tally, axis_name: str | tuple[str, ...]) -> Tally:
    """The rows of every device along a mesh axis, the same to the last bit on each."""
    mine = jnp.arange(lax.axis_size(axis_name), dtype=jnp.int32) == lax.axis_index(axis_name)

    # Each device fills its own slot, so this sum is an exact gather. Unlike `all_gather`, it
    # gives a result that `shard_map` knows to be replicated.
    def gather(field: Array) -> Array:
        slots = jnp.where(mine.reshape(-1, *[1] * field.ndim), field[None], jnp.zeros_like(field))
        number = jnp.int32 if field.dtype == jnp.bool_ else field.dtype
        gathered: Array = lax.psum(slots.astype(number), axis_name)  # type: ignore[no-untyped-call]
        return gathered.astype(field.dtype)

    total: Tally = add_all(jax.tree.map(gather, local))
    return total


@jax.jit
def reorder(part: Tally, order: Array) -> Tally:
    """The same rows, with column `order[j]` as column j."""
    block = as_block(part.moments)
    with_ones = jnp.concatenate([jnp.zeros_like(order[:1]), order + 1])
    moved = block._replace(
        origin=block.origin[order],
        offset=block.offset[order],
        factor=jnp.linalg.qr(block.factor[:, order, 0], mode="r")[..., None],
        size=block.size[order],
        scale=block.scale[order],
        sums=part.moments.perturbation[with_ones][:, with_ones, None],
    )
    return replace(
        part,
        moments=_unbatched(moved, part.moments.invalid),
        factor_low=jnp.zeros_like(part.factor_low),
    )


@partial(jax.jit, static_argnames="dtype")
def narrow(wide: Moments, dtype: np.dtype[Any]) -> Moments:
    """Moments rounded to a shorter float. The mean keeps two words of it."""
    block = as_block(wide)
    short = each(lambda field: field.astype(dtype), block)
    # The barrier keeps XLA from dropping a round trip through the shorter type.
    origin = opaque(short.origin).astype(block.origin.dtype)
    lost = block.origin - origin
    sums = moved_sums(wide.perturbation[..., None], lost / block.scale, jnp.ones_like(lost))
    short = short._replace(offset=(lost + block.offset).astype(dtype), sums=sums.astype(dtype))
    return _unbatched(short, wide.invalid)


def _unbatched(block: Block, invalid: Array) -> Moments:
    single: Moments = jax.tree.map(lambda field: field[0], as_moments(block))
    assert block.sums is not None
    perturbation = change(block.sums[..., 0])
    return replace(single, perturbation=perturbation, invalid=single.invalid | invalid)


def _select(condition: Array, a: _Tree, b: _Tree) -> _Tree:
    chosen: _Tree = jax.tree.map(partial(jnp.where, condition), a, b)
    return chosen


def _add_words(a: Array, b: Array, low: Array) -> tuple[Array, Array]:
    high, error = two_sum(a, b)
    return two_sum(high, error + low)
