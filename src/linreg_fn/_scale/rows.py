"""Rows picked by their positions, in the layout that blocks take."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from linreg_fn._inputs import Numbers


class Rows(NamedTuple):
    """Features (n, p), outputs (n,) or (n, k), and weights. `None` stands for weights of 1."""

    x: Numbers
    y: Numbers
    weights: Numbers | None

    @property
    def width(self) -> int:
        """The number of columns in z = [x, y]."""
        return self.x.shape[1] + math.prod(self.y.shape[1:])

    def at(self, positions: Int[Array, "r b"]) -> tuple[Float[Array, "r c b"], Float[Array, "r b"]]:
        """r rows of z for each of b blocks, and their weights. Past the end is the last row."""
        x, y = (_take(a, positions) for a in (self.x, self.y))
        z = jnp.concatenate([x, y if y.ndim == 3 else y[..., None]], axis=2).swapaxes(1, 2)
        if self.weights is None:
            return z, jnp.ones(positions.shape, z.dtype)
        return z, _take(self.weights, positions)


def _take(values: Numbers, positions: Array) -> Array:
    return jnp.take(values, positions, axis=0, mode="clip")
