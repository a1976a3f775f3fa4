"""Rows picked by their positions, in the layout that blocks take."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

# x of shape (n, p), y of shape (n,) or (n, k), and weights.
Data = tuple[Array, Array, Array | None]


class Rows(NamedTuple):
    """The columns z = [x, y], and weights. `None` stands for weights of 1."""

    z: Float[Array, "n c"]
    weights: Float[Array, " n"] | None

    @classmethod
    def of(cls, x: Array, y: Array, weights: Array | None) -> "Rows":
        """Join the columns once: that is quicker than picking from each and joining the picks."""
        return cls(jnp.concatenate([x, y if y.ndim == 2 else y[:, None]], axis=1), weights)

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.z.shape[1]

    def at(self, positions: Int[Array, "r b"]) -> tuple[Float[Array, "r c b"], Float[Array, "r b"]]:
        """r rows of z for each of b blocks, and their weights. Past the end is the last row."""
        z = _take(self.z, positions).swapaxes(1, 2)
        if self.weights is None:
            return z, jnp.ones(positions.shape, z.dtype)
        return z, _take(self.weights, positions)


def _take(values: Array, positions: Array) -> Array:
    return jnp.take(values, positions, axis=0, mode="clip")
