"""The Cholesky factor of a positive definite matrix, with derivatives of any order.

For G = LLᵀ and F = L⁻¹, differentiating gives F·dG·Fᵀ = F·dL + (F·dL)ᵀ. F·dL is a lower triangle,
so it is that of the left side, with half its diagonal. No rank is judged here: that is for the
solver, before.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._runtime import lapack
from linreg_fn._runtime.autodiff import ZERO, with_tangents
from linreg_fn._runtime.linalg import matmul
from linreg_fn._runtime.namespace import stop_gradient, xp


class Triangle(NamedTuple):
    """L with a positive diagonal, L⁻¹ and log det G. They are not finite unless G is definite."""

    lower: Float[Array, "c c"]
    whitener: Float[Array, "c c"]
    log_det: Float[Array, ""]


def triangle_of(matrix: Float[Array, "c c"]) -> Triangle:
    """That of a symmetric matrix."""

    def rule(found: Triangle, _: Array, tangent: Array) -> Triangle:
        f = found.whitener
        return _tangent(found, matmul(matmul(f, tangent), f.T))

    return with_tangents(rule, _completed(lapack.cholesky_lower(matrix)), matrix)


def triangle_of_rows(a: Float[Array, "n c"], ridge: Float[Array, " c"] | None = None) -> Triangle:
    """That of AᵀA + diag(ridge), which is never formed. Without a ridge, n is at least c."""

    def rule(found: Triangle, given: tuple[Any, Any], tangent: tuple[Any, Any]) -> Triangle:
        f, (da, d_ridge), change = found.whitener, tangent, ZERO
        if da is not ZERO:
            half = matmul(matmul(given[0], f.T).T, matmul(da, f.T))
            change = half + half.T
        if ridge is not None and d_ridge is not ZERO:
            change += matmul(f * d_ridge[None], f.T)
        return _tangent(found, change)

    rows = stop_gradient(a if ridge is None else xp.vstack([a, xp.diag(xp.sqrt(ridge))]))
    # Householder's method keeps the digits of small rows only if the large ones come first.
    upper = lapack.qr_triangle(rows[xp.argsort(-xp.abs(rows).max(axis=1, initial=0))])
    lower = upper.T * xp.sign(xp.diagonal(upper))[None]
    return with_tangents(rule, _completed(lower), (a, ridge))


def _completed(lower: Float[Array, "c c"]) -> Triangle:
    return Triangle(lower, lapack.invert_lower(lower), 2 * xp.log(xp.diagonal(lower)).sum())


def _tangent(found: Triangle, change: Float[Array, "c c"]) -> Triangle:
    """From F·dG·Fᵀ."""
    step = jnp.tril(change) * (1 - np.eye(len(change), dtype=change.dtype) / 2)
    return Triangle(matmul(found.lower, step), -matmul(step, found.whitener), jnp.trace(change))
