"""Leave-one-out residuals at any penalty, from a `Spectrum`.

Leaving out row i turns its residual rᵢ into eᵢ = rᵢ / gᵢ, where gᵢ = 1 − hᵢ is the gap between its
leverage and one. With the shrinkage fⱼ = λ / (sⱼ² + λ), and ° for the unpenalised fit,

    √wᵢ·rᵢ = √wᵢ·rᵢ° + Σⱼ Uᵢⱼ·fⱼ·(Uᵀ√W·ỹ)ⱼ,        gᵢ = gᵢ° + Σⱼ Uᵢⱼ²·fⱼ.

Nothing cancels in gᵢ. A *lone* row is one that the unpenalised fit matches whatever its y, as every
row of a wide design is. Its rᵢ° and gᵢ° are exactly zero, and the ratio has a limit as λ → 0, which
is the residual of the minimum-norm refit.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from linreg_fn._estimators.ridge.spectrum import Spectrum
from linreg_fn._numerics.linalg import epsilon, matmul
from linreg_fn._solver.old.inverse import RANK_TOLERANCE

# Below this gap the subtraction 1 − h loses more than a digit, so the gap is found another way.
SMALL_GAP = 0.1
# In eps. The derivative of r / g errs by about eps / g, so below this gap it has under 3 digits.
VANISHING_GAP = 1000


class Unpenalised(NamedTuple):
    """U, √w·r° and g°, and which rows are lone."""

    left: Float[Array, "n r"]
    residual: Float[Array, "n k"]
    gap: Float[Array, " n"]
    lone: Bool[Array, " n"]


def unpenalised(spectrum: Spectrum, weights: Float[Array, " n"], *, intercept: bool) -> Unpenalised:
    """What every penalty shares."""
    root, inverse = jnp.sqrt(weights)[:, None], spectrum.right / spectrum.damped(0.0)[None, :]
    left = matmul(root * spectrum.x, inverse)
    basis = jnp.hstack([left, root * _ones_column(weights, intercept)])

    def reject(v: Array) -> Array:
        return v - matmul(basis, matmul(basis.T, v))

    residual = reject(root * spectrum.y - matmul(left, spectrum.rotated_y))
    gap = 1 - (basis**2).sum(axis=1)
    plain = Unpenalised(left, residual, gap, jnp.zeros(len(gap), bool))

    def mend() -> Unpenalised:
        # Leverages sum to the rank, so few are near one. For those rows, the part q of the unit
        # vector that the design cannot reach gives g° = qᵀq and r° = qᵀr° with no cancellation.
        count = min(len(gap), int(basis.shape[1] / (1 - SMALL_GAP)) + 1)
        rows = lax.top_k(-gap.astype(jnp.float32), count)[1]
        q = reject((-matmul(basis, basis[rows].T)).at[rows, jnp.arange(count)].add(1))
        small_gap = (q**2).sum(axis=0)

        # The coefficients that reach the rest of it say how much of q rounding could explain.
        reach = matmul(inverse, left[rows].T)
        terms = jnp.abs(reach) * spectrum.x_norm[:, None]
        eps = epsilon(gap)
        noise = RANK_TOLERANCE * eps * jnp.maximum(terms.max(axis=0), 1)
        live = jnp.count_nonzero(weights)
        interpolates = jnp.count_nonzero(spectrum.kept) + int(intercept) == live
        lone = (gap[rows] < SMALL_GAP) & (interpolates | (jnp.sqrt(small_gap) <= noise))

        # Rounding in a lone row of U would be blown up by any column in tiny units.
        reach = jnp.where(terms > eps * RANK_TOLERANCE * terms.max(axis=0, keepdims=True), reach, 0)
        clean = matmul(reach.T, spectrum.right) * spectrum.values[None, :]
        return Unpenalised(
            left.at[rows].set(jnp.where((lone & ~interpolates)[:, None], clean, left[rows])),
            residual.at[rows].set(jnp.where(lone[:, None], 0, matmul(q.T, residual))),
            gap.at[rows].set(jnp.where(lone, 0, small_gap)),
            plain.lone.at[rows].set(lone),
        )

    result: Unpenalised = lax.cond((gap < SMALL_GAP).any(), mend, lambda: plain)
    return result


def residual_and_gap(
    spectrum: Spectrum, base: Unpenalised, ridge: Float[Array, ""]
) -> tuple[Float[Array, "n k"], Float[Array, " n"]]:
    """√w·r and g at one penalty, in O(nr). The gap is positive."""
    # A penalty too small to move any other row takes the limit for the lone ones.
    smallest = jnp.where(spectrum.kept, spectrum.values, spectrum.values[0]).min()
    root = jnp.maximum(jnp.sqrt(ridge), epsilon(ridge) * smallest)
    shrinkage = jnp.where(spectrum.kept, root / jnp.hypot(spectrum.values, root), 0) ** 2
    residual = base.residual + matmul(base.left, shrinkage[:, None] * spectrum.rotated_y)
    gap = base.gap + matmul(base.left**2, shrinkage)
    return residual, jnp.where(gap > 0, gap, 1)


def differentiable_errors(
    x: Float[Array, "n p"],
    y: Float[Array, "n k"],
    weights: Float[Array, " n"],
    ridge: Float[Array, ""],
    spectrum: Spectrum,
    base: Unpenalised,
    *,
    intercept: bool,
) -> Float[Array, "n k"]:
    """The residuals e again, as a smooth function of the first four arguments.

    Singular vectors have no derivative where singular values repeat, so they serve only as fixed
    coordinates. Write coef = V·c / √(s² + λ) + u / √λ, with u orthogonal to V. Then the normal
    matrix of (intercept, c, u) is the identity at this point, and an ordinary ridge problem near
    it, which the implicit function theorem differentiates to any order. It costs O(np·min(n, p)).
    """
    fixed_weights, fixed_ridge = lax.stop_gradient((weights, ridge))
    right, live, penalised = spectrum.right, fixed_weights > 0, fixed_ridge > 0
    x = spectrum.x + _change(x)
    y = spectrum.y + _change(y)

    # The features outside V. On live rows they are zero in value, and must be so exactly.
    inside = matmul(x, right)
    outside = x - matmul(inside, right.T)
    outside = jnp.where(live[:, None], _change(outside), outside)
    outside = jnp.where(spectrum.kept.sum() < x.shape[1], outside, 0)
    ones = jnp.full((len(x), 1), _ones_column(fixed_weights, intercept))

    damped = spectrum.damped(fixed_ridge)
    root = jnp.where(penalised, jnp.sqrt(fixed_ridge), jnp.inf)
    design = jnp.hstack([ones, inside / damped[None, :], outside / root])
    penalty = jnp.concatenate(
        [jnp.zeros(1, x.dtype), ridge / damped / damped, jnp.full(x.shape[1], ridge / root / root)]
    )
    response = _solve_near_identity(design, weights, penalty)
    solution = matmul(response, weights[:, None] * y)
    residual = y - matmul(design, solution)
    gap = 1 - (weights[:, None] * design * response.T).sum(axis=1)

    true_residual, true_gap = residual_and_gap(spectrum, base, fixed_ridge)
    true_residual /= jnp.sqrt(jnp.where(live, fixed_weights, 1))[:, None]
    residual = jnp.where(live[:, None], true_residual + _change(residual), residual)
    gap = true_gap + _change(gap)

    # A lone row has coefficients t with [1, x]·t = its unit vector, and the normal equations then
    # give r = λ·t·coef and g = λ·w·t·response, so λ cancels. That holds for as long as the row
    # stays lone: always if all are, and elsewhere it is used only where r / g has no digits.
    in_limit = base.lone & (base.lone.all() | (true_gap < VANISHING_GAP * epsilon(x)))
    values, within = spectrum.damped(0.0)[:, None], slice(1, 1 + len(damped))
    unit = jnp.where(spectrum.kept, spectrum.values, 1).min()
    plain = jnp.hstack([ones, inside / values.T])
    reach = _solve_near_identity(plain, weights, jnp.zeros(plain.shape[1], x.dtype))[1:]
    # With no penalty u has dropped out, yet it counts in the norm that the refit minimises: the
    # features outside are then a combination `mix` of those inside, and u = mixᵀc.
    mix = jnp.where(penalised, 0, matmul(reach * weights[None, :], outside) / values)
    reach = _solve_near_identity(mix.T, None, jnp.ones_like(damped), reach * (unit / values))
    reach *= jnp.hypot(unit, jnp.sqrt(fixed_ridge)) / damped[:, None]
    limit_residual = matmul(reach.T, solution[within])
    limit_gap = weights * (reach * response[within]).sum(axis=0)

    in_limit &= limit_gap > 0
    residual = jnp.where(in_limit[:, None], limit_residual, residual)
    return residual / jnp.where(in_limit, limit_gap, gap)[:, None]


def _solve_near_identity(
    a: Float[Array, "n d"],
    weights: Float[Array, " n"] | None,
    penalty: Float[Array, " d"],
    rhs: Float[Array, "d m"] | None = None,
) -> Float[Array, "d m"]:
    """(AᵀWA + diag(penalty))⁻¹·rhs, or ·Aᵀ, where that matrix is the identity in value."""
    weighted = a if weights is None else weights[:, None] * a

    def multiply(v: Array) -> Array:
        product = jnp.linalg.multi_dot([weighted.T, a, v], precision=lax.Precision.HIGHEST)
        return product + penalty[:, None] * v

    solution: Array = lax.custom_linear_solve(
        multiply, a.T if rhs is None else rhs, lambda _, v: v, symmetric=True
    )
    return solution


def _ones_column(weights: Float[Array, " n"], intercept: bool) -> Float[Array, ""]:
    """The entry of a constant column of unit weighted norm, or 0 without an intercept."""
    return float(intercept) * lax.rsqrt(jnp.where(weights.any(), weights.sum(), 1))


def _change(value: Array) -> Array:
    """Zero, with the derivatives of `value`."""
    return value - lax.stop_gradient(value)
