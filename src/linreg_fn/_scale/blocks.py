"""Many sets of rows at once, each as its mean and centred factor, and how they are joined.

A `Block` is `Moments` with the batch as the last axis. Rows are only ever added, by orthogonal
transformations. A bad row makes its block NaN, and with it every block that takes it in.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from linreg_fn._numerics.autodiff import change
from linreg_fn._numerics.double_word import two_sum
from linreg_fn._numerics.linalg import largest_of, power_of_two, total_of
from linreg_fn._scale.sums import moved_sums, row_sums
from linreg_fn._scale.triangular import growth
from linreg_fn._solver.results import Moments


class Block(NamedTuple):
    """The fields of `Moments`, but for these two.

    Attributes:
        size: The sum of the magnitudes that went into each column of the factor. It bounds that
            column's norm, and is finite only if all the live rows are.
        sums: What `perturbation` has the derivatives of, or `None` where none are taken.
    """

    n_obs: Float[Array, " b"]
    weight_sum: Float[Array, " b"]
    log_weight_sum: Float[Array, " b"]
    origin: Float[Array, "c b"]
    offset: Float[Array, "c b"]
    factor: Float[Array, "c c b"]
    size: Float[Array, "c b"]
    scale: Float[Array, "c b"]
    sums: Float[Array, "d d b"] | None


def empty(z: Float[Array, "r c b"], *, sums: bool) -> Block:
    """Blocks of no rows, to which `z` can be added."""
    _, c, b = z.shape
    one, row, square = (jnp.zeros((*shape, b), z.dtype) for shape in ((), (c,), (c, c)))
    products = jnp.zeros((c + 1, c + 1, b), z.dtype) if sums else None
    return Block(one, one, one, row, row, square, row, row + 1, products)


def extend(block: Block, z: Float[Array, "r c b"], weights: Float[Array, "r b"]) -> Block:
    """Add a few rows to each block. Their sums are plain, so r must be small."""
    values, w = lax.stop_gradient((z, weights))
    live, weight = w != 0, total_of(w)
    origin, offset = _mean(values, w, weight)
    joined, gap, kept = _pool(block, weight, origin, offset)
    # The centred rows sum to zero, so shifting them all by √kept·gap adds to their products just
    # the term between the two means, kept·weight·gap·gapᵀ.
    centred = (values - origin[None]) + (jnp.sqrt(kept)[None] * gap - offset)[None]
    rows = jnp.where(live[:, None], jnp.sqrt(w)[:, None] * centred, 0)
    joined = _with_size(joined, block.size + total_of(jnp.abs(rows)))
    sums = _sums_about(joined, block)
    return joined._replace(
        n_obs=block.n_obs + total_of(live.astype(w.dtype)),
        log_weight_sum=block.log_weight_sum + jnp.log(jnp.where(live, weights, 1)).sum(0),
        factor=block.factor + growth(block.factor, rows, joined.size),
        sums=None if sums is None else sums + row_sums(z, weights, joined.origin, joined.scale),
    )


def combine(a: Block, b: Block) -> Block:
    """The rows of both."""
    return combine_with_growth(a, b)[0]


def combine_with_growth(a: Block, b: Block) -> tuple[Block, Float[Array, "c c b"]]:
    """The rows of both, and what was added to the factor of `a`, before that sum was rounded."""
    joined, gap, kept = _pool(a, b.weight_sum, b.origin, b.offset)
    between = jnp.sqrt(kept * b.weight_sum)[None] * gap
    joined = _with_size(joined, a.size + b.size + jnp.abs(between))
    gain = growth(a.factor, jnp.concatenate([b.factor, between[None]]), joined.size)
    first, second = _sums_about(joined, a), _sums_about(joined, b)
    return joined._replace(
        n_obs=a.n_obs + b.n_obs,
        log_weight_sum=a.log_weight_sum + b.log_weight_sum,
        factor=a.factor + gain,
        sums=None if first is None or second is None else first + second,
    ), gain


def as_moments(block: Block) -> Moments:
    """The solver's form, with the batch first and faults in `invalid`."""
    valid = jnp.isfinite(block.size + block.origin).all(axis=0) & jnp.isfinite(block.weight_sum)
    c, b = block.origin.shape
    zeros = jnp.zeros((c + 1, c + 1, b), block.origin.dtype)

    def clean(field: Array, fill: float = 0) -> Array:
        mask = jnp.broadcast_to(valid, field.shape)
        return jnp.moveaxis(jnp.where(mask, field, fill), -1, 0)

    return Moments(
        n_obs=block.n_obs,
        weight_sum=clean(block.weight_sum),
        log_weight_sum=clean(block.log_weight_sum),
        origin=clean(block.origin),
        offset=clean(block.offset),
        factor=clean(block.factor),
        scale=clean(block.scale, 1),
        perturbation=jnp.moveaxis(zeros if block.sums is None else change(block.sums), -1, 0),
        invalid=~valid,
    )


def as_block(moments: Moments) -> Block:
    """Unbatched moments as a batch of one. Only the fields that carry derivatives keep them."""
    fixed = lax.stop_gradient(moments)
    block = Block(
        n_obs=fixed.n_obs,
        weight_sum=fixed.weight_sum,
        log_weight_sum=moments.log_weight_sum,
        origin=fixed.origin,
        offset=fixed.offset,
        factor=fixed.factor,
        size=jnp.abs(fixed.factor).sum(axis=0),
        scale=fixed.scale,
        sums=moments.perturbation,
    )
    return each(lambda field: field[..., None], block)


def each(function: Callable[..., Array], *blocks: Block) -> Block:
    """`function` of each field of the blocks."""
    mapped: Block = jax.tree.map(function, *blocks)
    return mapped


def _mean(z: Array, w: Array, weight: Array) -> tuple[Array, Array]:
    """The mean of the live rows as origin + offset. That of a constant column is exact.

    Where all rows are dead the origin is among them, for the derivatives in their weights.
    """
    live, dead = (w != 0)[:, None], (weight == 0)[None, None]
    top = largest_of(jnp.where(live | (dead & jnp.isfinite(z)), z, -jnp.inf))
    top = jnp.where(top == -jnp.inf, 0, top)
    share = (w / jnp.where(weight == 0, 1, weight)[None])[:, None]

    def mean_from(point: Array) -> Array:
        return total_of(jnp.where(live, share * (z - point[None]), 0))

    origin = top + mean_from(top)
    return origin, mean_from(origin)


def _pool(a: Block, weight: Array, origin: Array, offset: Array) -> tuple[Block, Array, Array]:
    """`a` with the pooled weight and mean, the gap between the means, and a's share of weight."""
    both = a.weight_sum + weight
    kept, added = (part / jnp.where(both == 0, 1, both) for part in (a.weight_sum, weight))
    gap = (origin - a.origin) + (offset - a.offset)
    gap = jnp.where(((a.weight_sum != 0) & (weight != 0))[None], gap, 0)
    # The step is taken from the heavier side, so that its error is in proportion to the lighter.
    from_a = (kept > added)[None] | ((kept == added)[None] & (jnp.abs(a.origin) > jnp.abs(origin)))
    step = jnp.where(from_a, a.offset + added[None] * gap, offset - kept[None] * gap)
    origin, offset = two_sum(jnp.where(from_a, a.origin, origin), step)
    return a._replace(weight_sum=both, origin=origin, offset=offset), gap, kept


def _with_size(block: Block, size: Array) -> Block:
    root = jnp.sqrt(jnp.where(block.weight_sum == 0, 1, block.weight_sum))
    scale = power_of_two(jnp.maximum(jnp.abs(block.origin), size * (1 / root)[None]))
    return block._replace(size=size, scale=scale)


def _sums_about(joined: Block, part: Block) -> Array | None:
    if part.sums is None:
        return None
    shift = (part.origin - joined.origin) / joined.scale
    return moved_sums(part.sums, shift, part.scale / joined.scale)
