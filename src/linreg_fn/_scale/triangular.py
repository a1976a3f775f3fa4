"""Adding rows to triangular factors by Householder reflections, many factors at a time.

The batch is the last axis, so each step is a few vector operations over the whole batch. A call
to LAPACK for each small factor would cost more than its arithmetic.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from linreg_fn._numerics.linalg import power_of_two, total_of


def growth(
    factor: Float[Array, "c c b"], rows: Float[Array, "r c b"], size: Float[Array, "c b"]
) -> Float[Array, "c c b"]:
    """The upper triangular Δ with (R + Δ)ᵀ(R + Δ) = RᵀR + AᵀA, for a factor R and rows A.

    Step j reflects [α; v], which is column j of R's row j and of A, onto [β; 0], where
    β² = α² + vᵀv. That row of R gains (vᵀA − (β − α)·Rⱼ) / β, and β − α = vᵀv / (α + β). So a small
    Δ has small errors, and a caller can add many of them to one factor without drift.

    `size` is the rough size of each column of [R; A], in which units no square overflows.
    """
    limits = np.finfo(factor.dtype)
    # Squares of a smaller v are flushed to zero while its other products are not, and the
    # reflection would not be orthogonal. Such a v is far below the rounding of its column.
    negligible = len(rows) * float(limits.tiny) / float(limits.eps)
    unit = power_of_two(size)
    inverse = 1 / unit
    columns = jnp.arange(len(factor), dtype=jnp.uint32)

    def reflect(state: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], Array]:
        rest, v = state
        top = lax.dynamic_index_in_dim(factor, j, keepdims=False) * inverse
        dots = total_of(v * rest)
        alpha, square = (lax.dynamic_slice_in_dim(row, j, 1) for row in (top, dots))
        skip = square < negligible
        beta = jnp.copysign(jnp.sqrt(alpha * alpha + square), alpha)
        over_beta, over_sum = jnp.where(skip, 0, 1 / beta), jnp.where(skip, 0, 1 / (alpha + beta))
        gain = jnp.where(columns[:, None] < j, 0, (dots - square * over_sum * top) * over_beta)
        rest -= v * ((2 * top + gain) * over_sum)[None]
        # With the next column carried apart, `rest` is updated in place.
        return (rest, lax.dynamic_slice_in_dim(rest, j + 1, 1, axis=1)), gain * unit

    scaled = rows * inverse[None]
    return lax.scan(reflect, (scaled, scaled[:, :1]), columns)[1]
