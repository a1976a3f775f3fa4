"""The usual wide problem in float64: every feature has a ridge Λ, and none is very small.

For centred X and y, the normal equation says that Λw = Xᵀr. So the residual solves

    K·r = y,    K = XΛ⁻¹Xᵀ + I,

which takes a matrix product and a Cholesky factor. Then w = Py for P = Λ⁻¹XᵀK⁻¹, and
G⁻¹ = (I − PX)·Λ⁻¹. K errs by about eps²·tr K, and so does its inverse, whose norm is at most 1.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._runtime import lapack
from linreg_fn._runtime.linalg import epsilon, matmul, reciprocal, root
from linreg_fn._runtime.twice import Promoted
from linreg_fn._solver.portable import bounds
from linreg_fn._solver.portable.columns import Columns
from linreg_fn._solver.portable.min_norm import plain_inverse
from linreg_fn._solver.portable.report import Findings


class WideFindings(NamedTuple):
    """`Findings`, with the other two fields of `Solved` in the solver's units."""

    found: Findings
    pseudoinverse: Float[Array, "n p"]
    residual: Float[Array, "n k"]


def least_share(like: Array) -> float:
    """A derivative divides by a ridge only if that is more than this share of its column's square.

    The division costs it eps²/share.
    """
    return float(epsilon(like) ** (2 / 3))


def has_dual(columns: Columns) -> Bool[Array, ""]:
    """Whether the ridges are so large that `solve_dual` leaves K⁻¹ an error of about eps."""
    q, ridge = len(columns.ridge), columns.ridge[1:]
    small = columns.present[1:] & ~(ridge > least_share(ridge) * columns.norm[1:] ** 2)
    trace = jnp.sum(columns.centred_norm[1:q] ** 2 * reciprocal(ridge))
    return ~jnp.any(small) & (epsilon(ridge) * trace <= 1)


def solve_dual(rows: Promoted, columns: Columns) -> WideFindings:
    """The solution for the scaled rows [A, y]."""
    (n, _), q, dtype = rows.value.shape, len(columns.ridge), columns.ridge.dtype
    ones = rows[:, :1].where(columns.present[0]).value
    per_weight = reciprocal(jnp.sum(ones * ones))
    mean = matmul(ones.T, rows.value) * per_weight
    x, y = (rows.value[:, part] - ones * mean[:, part] for part in (slice(1, q), slice(q, None)))
    per_ridge = reciprocal(columns.ridge[1:].astype(x.dtype))
    gain = x * per_ridge[None]

    whitener, r = lapack.solve_positive(matmul(gain, x.T) + jnp.eye(n, dtype=x.dtype), y)
    inverse = matmul(whitener.T, whitener)
    # One step of refinement takes the error of r from eps to eps².
    r += matmul(inverse, y - r - matmul(x, matmul(gain.T, r)))
    coef, to_coef = matmul(gain.T, r), matmul(inverse, gain)
    w = Promoted(jnp.vstack([mean[:, q:] - matmul(mean[:, 1:q], coef), coef]))

    # The intercept is the mean of y less that of x times the rest.
    x_mean = mean[0, 1:q]
    along = x_mean * per_ridge - matmul(matmul(gain, x_mean), to_coef)
    of_intercept = per_weight + matmul(x_mean, along)
    f = root(jnp.append(of_intercept, (1 - jnp.sum(to_coef * x, axis=0)) * per_ridge)).astype(dtype)
    rss, misfit = (jnp.sum(r * a, axis=0).astype(dtype) for a in (r, y))
    exact = jnp.sqrt(rss) <= bounds.ROUNDING * epsilon(f) ** 2 * bounds.size_of(w.hi, columns)
    error = bounds.rounding_error(w.hi, root(misfit), f, columns)
    single = x.astype(dtype)
    found = Findings(
        estimate=bounds.Estimate(w, error, jnp.where(exact, 0, rss)),
        inverse=plain_inverse(jnp.zeros((n + 1, q), dtype), columns.present),
        sensitivity=f,
        explained=jnp.sum(matmul(x, coef) ** 2, axis=0).astype(dtype),
        condition=bounds.wide_condition(lambda v: matmul(single.T, matmul(single, v)), f, columns),
    )
    return WideFindings(found, to_coef.astype(dtype), r.astype(dtype))
