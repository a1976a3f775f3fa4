"""Keeping a derivative rule alive inside `scan`."""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

_Tree = TypeVar("_Tree")


def durable(value: _Tree, function: Callable[[], _Tree]) -> _Tree:
    """`value`, with the derivatives of `function()`, which equals it but is never evaluated.

    A rule of a `custom_jvp` gives its own value by calling the function again, so that higher
    derivatives use the rule too. JAX 0.10 forgets such inner rules when it linearises a `scan`, and
    a Hessian then silently lacks terms. It does keep the matrix of a linear solve, so the value is
    posed as the x in [[0, 1], [1, −function()]]·(x, u) = (1, 0).
    """
    flat, unravel = ravel_pytree(value)

    def multiply(v: Array) -> Array:
        return jnp.stack([v[1], v[0] - ravel_pytree(function())[0] * v[1]])

    def solve(_: object, b: Array) -> Array:
        return jnp.stack([b[1] + flat * b[0], b[0]])

    right = jnp.stack([jnp.ones_like(flat), jnp.zeros_like(flat)])
    result: _Tree = unravel(lax.custom_linear_solve(multiply, right, solve, symmetric=True)[0])
    return result
