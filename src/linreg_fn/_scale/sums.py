"""The sums Σ weight·aaᵀ, a = [1, (z − origin) / scale], that carry the derivatives of a summary.

Their values are never read, so a program that takes no derivative does not compute them. The
batch is the last axis.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float


def row_sums(
    z: Float[Array, "r c b"],
    weights: Float[Array, "r b"],
    origin: Float[Array, "c b"],
    scale: Float[Array, "c b"],
) -> Float[Array, "d d b"]:
    """Σ weight·aaᵀ over rows. A row of weight zero has its one-sided derivative if it is finite."""
    centred = (z - origin[None]) / scale[None]
    counts = (weights != 0) | jnp.isfinite(centred).all(axis=1)
    a = jnp.concatenate([jnp.ones_like(centred[:, :1]), centred], axis=1)
    a = jnp.where(counts[:, None], a, 0)
    return jnp.einsum("rib,rjb->ijb", weights[:, None] * a, a, precision=lax.Precision.HIGHEST)


def moved_sums(
    sums: Float[Array, "d d b"], shift: Float[Array, "c b"], ratio: Float[Array, "c b"]
) -> Float[Array, "d d b"]:
    """The sums of the same rows in the coordinates a′ = ratio·a + shift."""
    limits = np.finfo(sums.dtype)
    s = jnp.concatenate([jnp.ones_like(shift[:1]), shift])
    r = jnp.concatenate([jnp.zeros_like(ratio[:1]), ratio])

    def outer(u: Array, v: Array) -> Array:
        # Rows that are all dead, or a column of zeros, may come in any unit. The product then
        # meets a sum without a first derivative, and its overflow would turn that zero into NaN.
        product = u[:, None] * v[None]
        return jnp.where(jnp.abs(product) < float(limits.max * limits.eps), product, 0)

    return (
        outer(r, r) * sums
        + outer(r, s) * sums[:, :1]
        + outer(s, r) * sums[:1]
        + outer(s, s) * sums[:1, :1]
    )
