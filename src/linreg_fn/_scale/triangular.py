"""Adding rows to triangular factors by Householder reflections, many factors at a time.

The batch is the last axis, so each step is a few vector operations over the whole batch. A call
to LAPACK for each small factor would cost more than its arithmetic.
"""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from linreg_fn._solver.linalg import power_of_two


def growth(factor: Float[Array, "c c b"], rows: Float[Array, "r c b"]) -> Float[Array, "c c b"]:
    """The upper triangular Δ with (R + Δ)ᵀ(R + Δ) = RᵀR + AᵀA, for a factor R and rows A.

    Step j reflects [α; v], which is column j of R's row j and of A, onto [β; 0], where
    β² = α² + vᵀv. That row of R gains (vᵀA − (β − α)·Rⱼ) / β, and β − α = vᵀv / (α + β). So a small
    Δ has small errors, and a caller can add many of them to one factor without drift.
    """
    limits = jnp.finfo(factor.dtype)
    # Squares of a smaller v are flushed to zero while its other products are not, and the
    # reflection would not be orthogonal. Such a v is far below the rounding of its column.
    negligible = float(limits.tiny) / float(limits.eps) ** 2
    unit = power_of_two(jnp.maximum(jnp.abs(factor).max(axis=0), jnp.abs(rows).max(axis=0)))[None]
    columns = jnp.arange(len(factor), dtype=jnp.int32)

    def reflect(rest: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        j, top = step
        v = lax.dynamic_slice_in_dim(rest, j, 1, axis=1)
        dots = (v * rest).sum(axis=0)
        alpha, square = (lax.dynamic_slice_in_dim(row, j, 1) for row in (top, dots))
        skip = square < negligible
        beta = jnp.copysign(jnp.sqrt(alpha * alpha + square), alpha)
        over_beta, over_sum = jnp.where(skip, 0, 1 / beta), jnp.where(skip, 0, 1 / (alpha + beta))
        gain = jnp.where(columns[:, None] < j, 0, (dots - square * over_sum * top) * over_beta)
        return rest - v * ((2 * top + gain) * over_sum)[None], gain

    inverse = 1 / unit
    return lax.scan(reflect, rows * inverse, (columns, factor * inverse))[1] * unit
