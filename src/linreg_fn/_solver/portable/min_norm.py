"""The solution of least norm in the caller's units, when some columns depend on others.

Write the dependent columns N in the basic ones B, as A_N = A_B·K. If z solves the problem on B
alone, the solutions of the whole are the w with [I K]·w = z.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._runtime.control import repeat
from linreg_fn._runtime.linalg import epsilon, generic, matmul
from linreg_fn._runtime.scaling import exponent_of, ldexp
from linreg_fn._runtime.twice import Twice, twice
from linreg_fn._solver.portable.blocks import matmul_in_place
from linreg_fn._solver.portable.cholesky import RANK_TOLERANCE, Factor, pivoted_cholesky
from linreg_fn._solver.portable.columns import Columns
from linreg_fn._solver.portable.orthogonal import Basis, invert, pivoted_basis


class Inverse(NamedTuple):
    """G⁺ = FᵀF, for the `whitener` F, and what the data leave undetermined.

    Row 0 of F is the intercept's. `null_vector` is a generic v with Av = 0.
    """

    whitener: Float[Array, "m q"]
    rank: Int[Array, ""]
    estimable: Bool[Array, " q"]
    null_vector: Float[Array, " q"]


class RightInverse(NamedTuple):
    """Pᵀ, where aP = I; and a basis of the cheapest columns of a, with the inverse of their R."""

    transposed: Float[Array, "m c"]
    basis: Basis
    triangle_inverse: Float[Array, "m m"]


def plain_inverse(whitener: Float[Array, "m q"], basic: Bool[Array, " q"]) -> Inverse:
    """G⁻¹, if no term is dependent."""
    return Inverse(whitener, jnp.sum(basic, dtype=jnp.int32), basic, jnp.zeros_like(whitener[0]))


def minimum_norm(
    basic_solution: tuple[Inverse, Twice], factor: Factor, columns: Columns
) -> tuple[Inverse, Twice]:
    """G⁺ in place of G_BB⁻¹, and the shortest w in place of z."""
    (inverse, z), q, basic = basic_solution, len(factor.basic), factor.basic
    norm = jnp.where(columns.norm > 0, columns.norm, 1)
    k, dependent = factor.coefficients.hi[:, :q], columns.present & ~basic
    inflation = jnp.sum((factor.whitener * norm[None]) ** 2, axis=0)
    unit_k = without_noise(norm[:, None] * k / norm[None], inflation, dependent)
    free = jnp.where(dependent, generic(q, k.dtype), 0)

    # The intercept has no part in the norm, so the relations of the features come first.
    identity, is_feature = jnp.diag(basic.astype(k.dtype)), (jnp.arange(q) > 0)[:, None]
    equations = jnp.where(is_feature, identity + unit_k, 0)
    shortest = right_inverse(equations, norm * columns.leeway, columns.leeway_exponent).transposed
    lift = jnp.where(is_feature, shortest.T * norm[None] / norm[:, None], identity)
    # A Newton step meets the intercept's relation, and the entries of K that were left out.
    lift += matmul(lift, identity - matmul(identity + k, lift))
    inverse = inverse._replace(
        whitener=matmul(factor.whitener, lift.T),
        estimable=basic & jnp.all(unit_k == 0, axis=1),
        null_vector=(free - matmul(unit_k, free)) / norm,
    )
    return inverse, twice(matmul(lift, z.hi))


def with_lost_ridge(w: Twice, gram: Twice, columns: Columns, cutoff: Array) -> Twice:
    """`w` anew, where a ridge is lost in the rounding of its column, and so has no pivot.

    It still decides that coefficient. The factor of the data alone has fewer rows than there are
    terms, so they are solved as wide ones are.
    """
    q = len(w.hi)
    norm = jnp.where(columns.data_norm[:q] > 0, columns.data_norm[:q], 1)
    rows = pivoted_cholesky(gram[:q], columns.data_norm[:q], cutoff).rows
    system = jnp.hstack([rows[:, :q] / norm[None], jnp.eye(q, dtype=norm.dtype)])
    to_w = ridge_inverse(system, norm, columns).transposed[:, :q]
    return twice(matmul(to_w.T, rows[:, q:]) / norm[:, None])


def ridge_inverse(
    system: Float[Array, "n c"], norm: Float[Array, " q"], columns: Columns
) -> RightInverse:
    """That of [A/norm, I], whose unknowns are the terms times `norm`, and then the residuals.

    Minimising ‖r‖² + Σ ridge·w² subject to Aw + r = y asks for the shortest solution of that
    system, with r in units of 1 and each term in units of its leeway.
    """
    scale = jnp.pad(norm * columns.leeway, (0, len(system)), constant_values=1)
    return right_inverse(system, scale, jnp.pad(columns.leeway_exponent, (0, len(system))))


def without_noise(
    k: Float[Array, "m q"], inflation: Float[Array, " m"], dependent: Bool[Array, " q"]
) -> Float[Array, "m q"]:
    """The entries of K, for columns of norm 1, that the relations of the `dependent` ones need.

    Leaving basic column i out of relation j adds Kᵢⱼ²/inflationᵢ to its squared residual. If the
    relation holds as well without, the entry is noise. It has to be exactly zero, or a column in
    tiny units would blow it up; and a row of zeros marks an estimable term.
    """
    noise = (RANK_TOLERANCE * epsilon(k)) ** 2 * (1 + jnp.sum(k * k, axis=0))
    return jnp.where((k * k > inflation[:, None] * noise[None]) & dependent[None], k, 0)


def right_inverse(
    a: Float[Array, "m c"], scale: Float[Array, " c"], exponent: Int[Array, " c"]
) -> RightInverse:
    """P, where w = Pz is the solution of aw = z with the least ‖w/u‖, for u = scale·2^exponent.

    The columns of `a` have norms of at most about 1, and the units u may differ without limit. The
    formula is P = U²aᵀ(aU²aᵀ)⁻¹, in which large columns drown small ones. So pivot on the columns
    of aU, largest first, and write each in the pivots before it, a = a_B·K (Hough and Vavasis,
    1997). Then the entries of U_B⁻¹KU are at most about 1, and with W = U_B⁻²KU²,

        P = Wᵀ(KWᵀ)⁻¹a_B⁻¹,

    where KWᵀ is a well-conditioned positive definite matrix with its rows and columns scaled.
    """
    tolerance = RANK_TOLERANCE * epsilon(a)
    # In units above this, a mere `tolerance` of a column is cheaper than any that a ridge holds.
    priority, cheap = exponent.astype(a.dtype) + jnp.log2(scale), -2 * math.log2(tolerance)
    basis = pivoted_basis(a, priority, tolerance, doubted=cheap)
    pivots, used = basis.pivots, basis.used

    # Once the pivots span a column, what they seem to leave of it is noise, which U would magnify.
    t = matmul(basis.vectors, a)
    is_pivot = (pivots[:, None] == jnp.arange(a.shape[1], dtype=pivots.dtype)[None]) & used[:, None]
    triangle_inverse = invert(jnp.triu(matmul(basis.vectors, a[:, pivots])), used)
    k = matmul_in_place(triangle_inverse, _without_tails(t, basis, priority > cheap, tolerance))
    k = jnp.where(jnp.any(is_pivot, axis=0)[None], is_pivot.astype(a.dtype), k)

    mantissa, exponent = ldexp(scale, -exponent_of(scale)), exponent + exponent_of(scale)
    ratio = mantissa[None] / mantissa[pivots, None]
    w = ldexp(k * ratio * ratio, 2 * (exponent[None] - exponent[pivots, None]))
    w = matmul_in_place(invert(matmul(w, k.T), used), w)
    # Forming KWᵀ squared a condition number, and a Newton step wins those digits back.
    newton = 2 * jnp.eye(len(a), dtype=a.dtype) - matmul(w, k.T)
    transposed = matmul_in_place(matmul(matmul(triangle_inverse, basis.vectors).T, newton), w)
    return RightInverse(transposed, basis, triangle_inverse)


def _without_tails(
    t: Float[Array, "m c"], basis: Basis, cheap: Bool[Array, " c"], tolerance: float
) -> Float[Array, "m c"]:
    """Zero each column from where the rest of it has a norm within `tolerance`, in place.

    For the `cheap` ones that grows with the noise of the vectors before, to twice what made
    `pivoted_basis` doubt them.
    """

    def clear(done: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        (t, left, noise), i = state, len(state[0]) - 1 - done
        left, noise = left + t[i] ** 2, noise - basis.noise[i] * t[i] ** 2
        real = left > tolerance**2 * jnp.where(cheap, 4 * jnp.maximum(noise, 1), 1)
        return t.at[i].set(jnp.where(real, t[i], 0)), left, noise

    start = t, jnp.zeros_like(t[0]), 1 + jnp.sum(basis.noise[:, None] * t * t, axis=0)
    return repeat(len(t), clear, start, reads=(basis, cheap))[0]
