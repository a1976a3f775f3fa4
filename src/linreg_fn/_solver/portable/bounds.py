"""How far a solution may be from the exact one, and how ill-conditioned its design is.

Write D for the column norms, f for the roots of the diagonal of G⁺, and

    size = ‖y‖ + Σ Dⱼ|wⱼ|,      spread = Σ Dⱼfⱼ, which is about κ.

G⁺ is positive semidefinite, so |G⁺ᵢⱼ| ≤ fᵢfⱼ. Hence, by Cauchy and Schwarz,

    a change of d·Dⱼ in each entry of Aᵀr  moves wⱼ by at most  d·fⱼ·spread,
    a change e of the residual r           moves wⱼ by at most  fⱼ·‖e‖.

Summing and factoring G err by ROUNDING·eps²·DᵢDⱼ an entry, which is the first with
d = ROUNDING·eps²·size. A residual from the rows errs by that much in norm, which is the second, and
its product with A then has only d = ROUNDING·eps²·‖r‖.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from linreg_fn._runtime.linalg import epsilon, largest_eigenvalues, matmul, reciprocal
from linreg_fn._runtime.twice import Twice
from linreg_fn._solver.portable.columns import Columns

# The error of a chain of operations in twice the precision, in eps² times the size of its operands.
# One operation errs by at most about 1, and their errors add like random ones.
ROUNDING = 8.0


class Estimate(NamedTuple):
    """The terms w (q, k), intercept first, with a bound on the error of each, and their rss."""

    w: Twice
    error: Float[Array, "q k"]
    rss: Float[Array, " k"]


def size_of(w: Float[Array, "q k"], columns: Columns) -> Float[Array, " k"]:
    """‖y‖ + Σ Dⱼ|wⱼ|, the size of what cancels in a residual."""
    return columns.y_norm + jnp.sum(columns.norm[:, None] * jnp.abs(w), axis=0)


def sensitivity_of(whitener: Float[Array, "m q"]) -> Float[Array, " q"]:
    """f, the roots of the diagonal of G⁺ = FᵀF."""
    return jnp.sqrt(jnp.sum(whitener * whitener, axis=0))


def rounding_error(
    w: Float[Array, "q k"], multiplied: Float[Array, " k"], f: Float[Array, " q"], columns: Columns
) -> Float[Array, "q k"]:
    """What rounding leaves in w, if the vector `multiplied` by Aᵀ had that norm."""
    both = size_of(w, columns) + jnp.sum(columns.norm * f) * multiplied
    return ROUNDING * epsilon(w) ** 2 * f[:, None] * both[None]


def from_gram(
    w: Twice,
    rss: Float[Array, " k"],
    f: Float[Array, " q"],
    columns: Columns,
    cutoff: Array | float,
    deficient: Array,
) -> Estimate:
    """The estimate for a solution from G alone. An rss below the rounding of the sums is zero."""
    size, eps = size_of(w.hi, columns), epsilon(f)
    # The minimum norm is taken in single words, which changes the residual by some eps·size.
    shortened = jnp.where(deficient, ROUNDING * eps * f[:, None] * size[None], 0)
    resolved = rss > (ROUNDING * eps**2 + cutoff**2) * size**2
    return Estimate(
        w, rounding_error(w.hi, size, f, columns) + shortened, jnp.where(resolved, rss, 0)
    )


def is_accurate(estimate: Estimate, columns: Columns, *, termwise: bool) -> Array:
    """Whether the rss and the terms are good to about an eps.

    That is as the contract measures them, or if `termwise` each beside its own size.
    """
    w, eps = estimate.w.hi, epsilon(estimate.rss)
    terms = jnp.max(columns.norm[:, None] * estimate.error, 0) <= eps * contract_scale(w, columns)
    if termwise:
        terms &= jnp.all(estimate.error <= ROUNDING * eps * jnp.abs(w), axis=0)
    return jnp.all(terms & (ROUNDING * eps * size_of(w, columns) ** 2 <= estimate.rss))


def contract_scale(w: Float[Array, "q k"], columns: Columns) -> Float[Array, " k"]:
    """max(‖Dw‖∞, ‖y‖), which the contract's error is relative to."""
    return jnp.maximum(jnp.max(columns.norm[:, None] * jnp.abs(w), axis=0), columns.y_norm)


def cutoff_error(
    cutoff: Array, rss: Float[Array, " k"], f: Float[Array, " q"], columns: Columns
) -> Float[Array, " k"]:
    """The relative error from a relative change in each column: cutoff·(κ + κ²‖r‖/‖y‖)."""
    kappa, misfit = jnp.max(columns.norm * f), jnp.sqrt(rss) * reciprocal(columns.y_norm)
    return jnp.where(cutoff > 0, cutoff * kappa * (1 + kappa * misfit), 0)


def scaled_norm(times: Callable[[Array], Array], scale: Float[Array, " p"]) -> Float[Array, ""]:
    """Estimate √‖SMS‖, for S = diag(scale) and the positive semidefinite map `times`, v ↦ Mv."""
    column = scale[:, None]
    return jnp.sqrt(largest_eigenvalues(lambda v: column * times(column * v), column)[0])


def centred_norms(columns: Columns) -> Float[Array, " p"]:
    """The norms of the centred features, with their rows of √ridge."""
    return jnp.sqrt(columns.centred_norm[1 : len(columns.ridge)] ** 2 + columns.ridge[1:])


def condition_number(centred: Float[Array, "p p"], whitener: Array, columns: Columns) -> Array:
    """Estimate κ of the centred, unit-scaled features, from their Gram matrix and its whitener."""
    norms = centred_norms(columns)
    largest = scaled_norm(lambda v: matmul(centred, v), reciprocal(norms))
    return largest * scaled_norm(lambda v: matmul(whitener.T, matmul(whitener, v)), norms)


def wide_condition(times: Callable[[Array], Array], f: Array, columns: Columns) -> Array:
    """The same, if `times` multiplies by that matrix without the ridge. G⁻¹ is judged by `f`."""
    norms, ridge = centred_norms(columns), columns.ridge[1:, None]
    largest = scaled_norm(lambda v: times(v) + ridge * v, reciprocal(norms))
    return largest * jnp.max(f[1:] * norms)
