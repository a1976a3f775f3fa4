"""Which columns depend on the others, and the minimum-norm solution when some do.

A pivoted QR of the unit-scaled columns picks basic columns B and writes the rest as N = BK. Every
least-squares solution then has w_B + K·w_N = B⁺y, and the one of least norm in the caller's units
lies in the row space of [I K] in those units. It costs O(m²p) for m rows.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from linreg_fn._numerics.control import iterate
from linreg_fn._numerics.linalg import (
    epsilon,
    generic,
    inverse_transposed,
    matmul,
    power_of_two,
    reciprocal,
    solve_transposed,
)
from linreg_fn._solver.old.inverse import RANK_TOLERANCE, Columns, Inverse

# Pivoting can keep a column that the others explain, as on Kahan's matrix. Below this many eps of
# its norm such a column is barred and the basis chosen again; the contract asks for 1.
HIDDEN_TOLERANCE = 10.0


class _Basis(NamedTuple):
    """a[:, order] = q·r. Past the rank, q is zero and r is the identity."""

    q: Float[Array, "rows m"]
    r: Float[Array, "m m"]
    whitener: Float[Array, "m m"]
    order: Int[Array, " p"]
    basic: Bool[Array, " m"]
    barred: Bool[Array, " p"]
    final: Bool[Array, ""]


def reveal(
    factor: Float[Array, "rows p"], columns: Columns, scale: Float[Array, " p"]
) -> tuple[Inverse, Float[Array, "rows m"]]:
    """G⁺ for G = factorᵀ·factor, and the orthonormal basis factor·Fᵀ of the factor's range."""
    (m, p), dtype = (min(factor.shape), factor.shape[1]), factor.dtype
    tolerance = RANK_TOLERANCE * epsilon(factor)
    per_norm = reciprocal(columns.norms)
    a = jnp.where(jnp.isfinite(factor * per_norm[None]), factor * per_norm[None], 0)
    q, r, whitener, order, basic, _, _ = _choose_basis(a, tolerance)
    dependent = ~jnp.pad(basic, (0, p - m))
    k = lax.linalg.triangular_solve(r, matmul(q.T, a[:, order]), left_side=True, lower=False)
    k = jnp.where(dependent[None], k, 0)

    # An entry of K is noise if the relation holds as well without its column. It has to be exactly
    # zero, or a column in tiny units would blow it up; and a row of zeros marks an estimable term.
    noise = tolerance * jnp.sqrt(1 + jnp.sum(k * k, 0))
    along = (columns.along_ones * per_norm)[order]
    k_ones = jnp.where(dependent, along - matmul(along[:m], k), 0)
    ones_inflation = jnp.sqrt(1 + jnp.sum(jnp.square(matmul(whitener, along[:m]))))
    k = jnp.where(jnp.abs(k) > jnp.sqrt(jnp.sum(whitener**2, 0))[:, None] * noise[None], k, 0)
    estimable = ~dependent & jnp.pad(jnp.all(k == 0, axis=1), (0, p - m))
    null = jnp.where(dependent, generic(p, dtype), 0)
    null = null.at[:m].add(-matmul(k, null))

    norms = jnp.where(columns.norms > 0, columns.norms, 1)[order]
    units = relative_units(scale[order], ~estimable) * norms
    relations = jnp.where(basic[:, None], jnp.eye(m, p, dtype=dtype) + k, 0)
    row_space, lifted = _least_norm(relations * units[None], basic, whitener)
    back = jnp.argsort(order)
    inverse = Inverse(
        whitener=(lifted * units[None] / norms[None])[:, back],
        row_space=row_space[:, back],
        null_vector=(null / norms)[back],
        rank=jnp.sum(basic, dtype=jnp.int32),
        estimable=estimable[back],
        intercept_estimable=jnp.all(jnp.abs(k_ones) <= ones_inflation * noise),
    )
    return inverse, q


def relative_units(scale: Array, involved: Array) -> Array:
    """The caller's units of the `involved` columns, about the middle of their range; else 1."""
    largest = jnp.max(jnp.where(involved, scale, 0), initial=0)
    smallest = jnp.min(jnp.where(involved, scale, jnp.inf), initial=jnp.inf)
    return jnp.where(involved, scale / power_of_two(jnp.sqrt(largest) * jnp.sqrt(smallest)), 1)


def _choose_basis(a: Float[Array, "rows p"], tolerance: float) -> _Basis:
    (m, p), dtype = (min(a.shape), a.shape[1]), a.dtype
    identity = jnp.eye(m, dtype=dtype)

    def choose(previous: _Basis) -> _Basis:
        allowed = jnp.where(previous.barred[None], 0, a)
        q, r, order = lax.linalg.qr(allowed, full_matrices=False, pivoting=True)
        small = jnp.abs(jnp.diagonal(r)) <= tolerance
        basic = jnp.arange(m) < jnp.min(jnp.where(small, jnp.arange(m), m))
        r = jnp.where(basic[:, None] & basic[None], r[:, :m], identity)
        whitener = jnp.where(basic[:, None], inverse_transposed(r), 0)
        inflation = jnp.sum(whitener**2, 0)
        final = jnp.all(inflation < (HIDDEN_TOLERANCE * epsilon(a)) ** -2)
        barred = previous.barred.at[order[jnp.argmax(inflation)]].set(True)
        return _Basis(jnp.where(basic[None], q, 0), r, whitener, order, basic, barred, final)

    nothing = jnp.zeros(p, bool)
    order = jnp.arange(p, dtype=jnp.int32)
    start = _Basis(a[:, :m], identity, identity, order, nothing[:m], nothing, jnp.array(False))
    return iterate(lambda basis: ~basis.final, choose, start, reads=a)


def _least_norm(
    c: Float[Array, "m p"], basic: Array, z: Float[Array, "m m"]
) -> tuple[Array, Array]:
    """An orthonormal basis of the rows of c, and for each row of z the least w with cw = z.

    The columns of c differ in size as the caller's units do. Elimination with row pivoting,
    cᵀ = LU, moves that into U and leaves a well-conditioned L (Peters and Wilkinson, 1970). It also
    keeps unrelated groups of columns exactly apart.
    """
    m, p = c.shape
    both, identity = basic[:, None] & basic[None], jnp.eye(m, dtype=c.dtype)
    packed, _, order = lax.linalg.lu(c.T)
    lower = jnp.where(basic[None], jnp.tril(packed, -1), 0) + jnp.eye(p, m, dtype=c.dtype)
    q, r = lax.linalg.qr(lower, full_matrices=False)
    basis = jnp.where(basic[None], q, 0)[jnp.argsort(order)].T
    z = solve_transposed(jnp.where(both, jnp.triu(packed[:m]), identity), z.T)
    return basis, matmul(solve_transposed(jnp.where(both, r, identity), z).T, basis)
