"""Small dense pieces of linear algebra that the steps of the solver share."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float

from linreg_fn._runtime.control import opaque, repeat
from linreg_fn._runtime.namespace import stop_gradient, xp
from linreg_fn._runtime.placement import is_numpy

# After k steps from a vector with a component c along the top eigenvector, the estimate is within
# c^(1/k) of the eigenvalue: with four steps and c = 1e-3, within 2.4 of the singular value.
POWER_STEPS = 4


def epsilon(like: Array) -> float:
    """The spacing of floats at 1 in the dtype of `like`."""
    return float(np.finfo(like.dtype).eps)


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """`a @ b` with every bit of its factors: a GPU's default keeps only ten."""
    if is_numpy(a, b):
        return xp.matmul(a, b)
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def row_products(a: Float[Array, "n c"], b: Float[Array, "n c"]) -> Float[Array, " n"]:
    """The inner product of each row of `a` with that of `b`."""
    if is_numpy(a, b):  # NumPy would store the products, and sums short rows slowly.
        return xp.einsum("ij,ij->i", a, b)
    return (a * b).sum(axis=1)


def diagonal_of(a: Float[Array, "*batch p c"]) -> Float[Array, "*batch p"]:
    """The diagonal as a strided slice, which is quicker than the gather of `jnp.diagonal`.

    The matrix has no more rows than columns.
    """
    return lax.slice_in_dim(lax.collapse(a, a.ndim - 2), 0, None, a.shape[-1] + 1, axis=-1)


def power_of_two(a: Array) -> Array:
    """The power of two at or below |a|, and 1 where `a` is zero or not finite.

    Its reciprocal is a normal number too, so scaling by either is exact. It has no derivative.
    """
    info, size = np.finfo(a.dtype), xp.abs(stop_gradient(a))
    bits = size.view(f"uint{info.bits}")
    power = (bits >> info.nmant << info.nmant).view(a.dtype)
    usable = (power > 0) & xp.isfinite(power)
    return xp.where(usable, xp.minimum(power, 2.0**-info.minexp), 1)


def quotient(a: Array, b: Array) -> Array:
    """a / b. JAX's own derivative divides by b², which underflows long before b does."""
    if is_numpy(b):
        return a / b
    unit = stop_gradient(1 / b)
    return (a * unit) / (b * unit)


def root(a: Array) -> Array:
    """√a, with value and derivative 0 where a ≤ 0."""
    return xp.where(a <= 0, 0, xp.sqrt(xp.where(a <= 0, 1, a)))


def reciprocal(a: Array) -> Array:
    """1/a, with value and derivative 0 where a = 0."""
    return xp.where(a == 0, 0, 1 / xp.where(a == 0, 1, a))


def norm(a: Array, axis: int = 0) -> Array:
    """The Euclidean norm along `axis`, safe from overflow and underflow, with derivative 0 at 0."""
    unit = power_of_two(xp.max(xp.abs(stop_gradient(a)), axis, keepdims=True, initial=0))
    return xp.squeeze(unit, axis) * root(xp.sum(xp.square(a * (1 / unit)), axis))


def generic(size: int, dtype: DTypeLike) -> Float[Array, " size"]:
    """A fixed vector with no structure that data could share, and no small entry."""
    draws = np.random.default_rng(0).uniform(-1, 1, size)
    return jnp.asarray((draws + np.sign(draws)).astype(dtype))


def largest_eigenvalues(apply: Callable[[Array], Array], like: Float[Array, "p m"]) -> Array:
    """Estimate the norms of m positive semidefinite maps; `apply` gives each its own column."""

    def step(_: Array, v: Array) -> Array:
        return apply(v * reciprocal(jnp.sqrt(jnp.sum(v * v, 0)))[None])

    start = jnp.broadcast_to(generic(len(like), like.dtype)[:, None], like.shape)
    return jnp.sqrt(jnp.sum(jnp.square(repeat(POWER_STEPS, step, start, reads=like)), 0))


# Equal terms round one way, so a running sum of m of them errs by up to m/4 eps.
_BLOCK = 128


def tree_sum(values: Float[Array, "n *k"]) -> Float[Array, "*k"]:
    """The sum over the first axis, as a tree. A plain float32 sum of 2²² rows loses 4 digits."""
    if is_numpy(values) and values.ndim == 1:  # NumPy's own sum of a vector is one.
        return values.sum()
    while len(values) > _BLOCK:
        padded = xp.pad(values, [(0, -len(values) % _BLOCK)] + [(0, 0)] * (values.ndim - 1))
        blocks = padded.reshape(len(padded) // _BLOCK, _BLOCK, *values.shape[1:])
        values = blocks.sum(axis=1)
        if not is_numpy(values):
            values = opaque(values)  # The compiler would merge a sum of sums into one.
    return values.sum(axis=0)
