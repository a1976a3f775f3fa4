"""The units and the origin in which the solver works.

Every change of units is by a power of two, so it is exact, and it brings each column near 1, so
no square leaves the range of floats. Shifting by a rough mean keeps the digits of data far from
zero.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._numerics.linalg import power_of_two, reciprocal
from linreg_fn._solver.old.rows import Block, Rows, fold, rows_in_cache, take

# The mean of this many rows is within about 1/16 of a standard deviation of the true one.
SAMPLE_ROWS = 256


class Weighing(NamedTuple):
    """What the weights alone say. The solver's weights are the caller's divided by `unit`²."""

    unit: Float[Array, ""]
    total: Float[Array, ""]
    n_obs: Float[Array, ""]
    log_sum: Float[Array, ""]
    valid: Bool[Array, ""]


class Frame(NamedTuple):
    """The solver's columns are z/scale − shift, for the c = p + k columns z = [x, y]."""

    scale: Float[Array, " c"]
    shift: Float[Array, " c"]
    ridge: Float[Array, " p"]
    weighing: Weighing

    def scaled(self, block: Block) -> Block:
        """A block in the solver's units, exactly, and not yet shifted."""
        p, inverse = len(self.ridge), 1 / self.scale[None]
        weights = None if block.weights is None else rescale(block.weights, self.weighing.unit)
        return Block(block.x * inverse[:, :p], block.y * inverse[:, p:], weights)


def rescale(squares: Array, unit: Array) -> Array:
    """squares / unit², without forming unit², which may overflow."""
    return squares * (1 / unit) * (1 / unit)


def log_weight_sum(weights: Array) -> Array:
    """Σ log(weight) over the live rows."""
    return jnp.sum(jnp.log(jnp.where(weights > 0, weights, 1)))


def weigh(rows: Rows) -> Weighing:
    """Count, sum and check the weights."""
    weights, dtype = rows.weights, rows.y.dtype
    if weights is None:
        n = jnp.asarray(len(rows.y), dtype)
        return Weighing(jnp.ones((), dtype), n, n, jnp.zeros((), dtype), jnp.array(True))
    unit = power_of_two(jnp.sqrt(jnp.max(weights)))
    n_obs = jnp.sum(weights > 0).astype(dtype)
    valid = jnp.all((weights >= 0) & jnp.isfinite(weights))
    return Weighing(unit, jnp.sum(rescale(weights, unit)), n_obs, log_weight_sum(weights), valid)


def survey(rows: Rows, ridge: Array, weighing: Weighing, *, centre: bool, sample: bool) -> Frame:
    """Choose a frame from the size and the mean of each column, in a sample or in all rows."""
    (n, p), dtype = rows.x.shape, rows.y.dtype
    heaviest = jnp.zeros(1, int) if rows.weights is None else jnp.argmax(rows.weights)[None]
    # Means are taken about a live row, so that a constant column shifts to exactly zero.
    anchor = jnp.concatenate(take(rows, heaviest)[:2], axis=1)
    if sample:
        # Multiples of the golden ratio spread evenly, and share no period with the data.
        spread = np.arange(SAMPLE_ROWS) * (np.sqrt(5) - 1) / 2 % 1
        rows = Rows(*take(rows, jnp.asarray((spread * n).astype(int))))
    total = weigh(rows) if sample else weighing

    def visit(state: tuple[Array, Array], _: Array, block: Block) -> tuple[Array, Array]:
        z = jnp.concatenate([block.x, block.y], axis=1)
        weights = jnp.ones(len(z), dtype) if block.weights is None else block.weights
        roots = jnp.sqrt(rescale(weights, weighing.unit))[:, None]
        shares = (rescale(weights, total.unit) * reciprocal(total.total))[:, None]
        size = jnp.maximum(state[0], jnp.max(jnp.abs(z) * roots, axis=0))
        return size, state[1] + jnp.sum(shares * (z / 2 - anchor / 2), axis=0)

    zeros = jnp.zeros(anchor.size, dtype)
    size, half_offset = fold(rows, rows_in_cache(anchor.size), visit, (zeros, zeros), reads=anchor)
    scale = power_of_two(size.at[:p].max(jnp.sqrt(ridge) / weighing.unit))
    shift = anchor[0] / scale + half_offset / scale * 2 if centre else zeros
    return Frame(scale, shift, rescale(ridge, scale[:p] * weighing.unit), weighing)
