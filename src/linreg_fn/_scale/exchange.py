"""The total of many `Sums`: those along an axis of an array, or of a mesh."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from linreg_fn._runtime.autodiff import variation
from linreg_fn._solver.summation import add
from linreg_fn._solver.sums import Sums


@jax.jit
def add_all(stacked: Sums) -> Sums:
    """The total of the sums along a leading axis."""
    first = jax.tree.map(lambda field: field[0], stacked)
    rest = jax.tree.map(lambda field: field[1:], stacked)
    total: Sums = lax.scan(lambda total, part: (add(total, part), None), first, rest)[0]
    return total


def add_across(local: Sums, axis_name: str | tuple[str, ...]) -> Sums:
    """The rows of every device, the same to the last bit on each."""
    mine = jnp.arange(lax.axis_size(axis_name), dtype=jnp.int32) == lax.axis_index(axis_name)

    # Each device fills its own slot, so this sum is an exact gather. Unlike `all_gather`, it
    # gives a result that `shard_map` knows to be replicated.
    def gather(field: Array) -> Array:
        slots = jnp.where(mine.reshape(-1, *[1] * field.ndim), field[None], jnp.zeros_like(field))
        gathered: Array = lax.psum(slots, axis_name)  # type: ignore[no-untyped-call]
        return gathered.astype(field.dtype)

    # Each product is sent once, and the perturbation only as a derivative.
    r, c = local.perturbation.shape
    i, j = np.triu_indices(r, m=c)
    place = np.empty((r, c), np.int32)
    place[i, j] = np.arange(len(i))
    place[-1, : r - 1] = np.diagonal(place)[: r - 1]
    place[:-1, : r - 1] = np.triu(place[:-1, : r - 1]) + np.triu(place[:-1, : r - 1], 1).T
    parts = jax.tree.map(gather, local._replace(words=local.words[:, i, j]))
    parts = parts._replace(
        words=parts.words[..., place], perturbation=variation(parts.perturbation)
    )
    whole: Sums = add_all(parts)
    return whole
