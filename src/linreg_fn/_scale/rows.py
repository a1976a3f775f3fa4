"""Rows picked by their positions, in the layout that blocks take."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from linreg_fn._inputs import Numbers


class Rows(NamedTuple):
    """Rows z = [x, y] and their weights. `None` stands for weights of 1."""

    z: Float[Array, "*rows c"]
    weights: Float[Array, " *rows"] | None

    def at(self, positions: Numbers) -> "Rows":
        """Some of a list of rows. A position past either end gives the row at that end."""
        weights = None if self.weights is None else _take(self.weights, positions)
        return Rows(_take(self.z, positions), weights)

    def batch_last(self) -> tuple[Float[Array, "r c b"], Float[Array, "r b"]]:
        """r rows for each of b blocks, and their weights."""
        z = jnp.swapaxes(self.z, 1, 2)
        return z, jnp.ones(self.z.shape[:2], z.dtype) if self.weights is None else self.weights


def rows_at(x: Array, y: Array, weights: Array | None, positions: Array) -> Rows:
    """The rows at `positions`, with no copy of the others."""
    outputs = y.reshape(len(y), math.prod(y.shape[1:]))
    z = jnp.concatenate([_take(x, positions), _take(outputs, positions)], axis=-1)
    return Rows(z, None if weights is None else _take(weights, positions))


def _take(values: Array, positions: Numbers) -> Array:
    return jnp.take(values, positions, axis=0, mode="clip")
