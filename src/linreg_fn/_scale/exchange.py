"""The sum of the tallies of all the devices along a mesh axis."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from linreg_fn._numerics.autodiff import variation
from linreg_fn._scale.algebra import add_all
from linreg_fn._scale.tally import Tally


def add_across(local: Tally, axis_name: str | tuple[str, ...]) -> Tally:
    """The rows of every device, the same to the last bit on each."""
    mine = jnp.arange(lax.axis_size(axis_name), dtype=jnp.int32) == lax.axis_index(axis_name)

    # Each device fills its own slot, so this sum is an exact gather. Unlike `all_gather`, it
    # gives a result that `shard_map` knows to be replicated.
    def gather(field: Array) -> Array:
        slots = jnp.where(mine.reshape(-1, *[1] * field.ndim), field[None], jnp.zeros_like(field))
        gathered: Array = lax.psum(slots, axis_name)  # type: ignore[no-untyped-call]
        return gathered

    # Only the upper triangle of the words is sent, and the perturbation only as a derivative.
    i, j = np.triu_indices(len(local.anchor))
    place = np.empty(local.perturbation.shape, np.int32)
    place[i, j] = place[j, i] = np.arange(len(i))
    sums = jax.tree.map(gather, local.sums._replace(words=local.sums.words[:, i, j]))
    sums = sums._replace(words=sums.words[..., place])
    parts = Tally(sums, variation(gather(local.perturbation)), gather(local.anchor))
    whole: Tally = add_all(parts)
    return whole
