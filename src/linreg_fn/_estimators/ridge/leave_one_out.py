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

from linreg_fn._estimators.ridge.spectrum import FACTOR_EPS, Spectrum
from linreg_fn._numerics import cond, lapack, positions, set_at, xp
from linreg_fn._numerics.autodiff import variation
from linreg_fn._numerics.linalg import epsilon, matmul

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
    root, inverse = xp.sqrt(weights)[:, None], spectrum.right / spectrum.damped(0.0)[None, :]
    left = matmul(root * spectrum.x, inverse)
    basis = xp.hstack([left, root * _ones_column(weights, intercept)])

    def reject(v: Array) -> Array:
        return v - matmul(basis, matmul(basis.T, v))

    residual = reject(root * spectrum.y - matmul(left, spectrum.rotated_y))
    gap = 1 - (basis**2).sum(axis=1)
    plain = Unpenalised(left, residual, gap, xp.zeros_like(gap, dtype=bool))

    def refined() -> Unpenalised:
        # Leverages sum to the rank, so few are near one. For those rows, the part q of the unit
        # vector that the design cannot reach gives g° = qᵀq and r° = qᵀr° with no cancellation.
        count = min(len(gap), int(basis.shape[1] / (1 - SMALL_GAP)) + 1)
        rows = xp.argsort(gap)[:count]
        unit_vectors = set_at(
            xp.zeros_like(gap, shape=(len(gap), count)), (rows, positions(rows)), 1
        )
        q = reject(unit_vectors - matmul(basis, basis[rows].T))
        small_gap = (q**2).sum(axis=0)

        # The coefficients that reach the rest of it say how much of q rounding could explain.
        reach = matmul(inverse, left[rows].T)
        terms = xp.abs(reach) * spectrum.x_norm[:, None]
        eps = epsilon(gap)
        noise = FACTOR_EPS * eps * xp.maximum(terms.max(axis=0), 1)
        live = xp.count_nonzero(weights)
        interpolates = xp.count_nonzero(spectrum.kept) + int(intercept) == live
        lone = (gap[rows] < SMALL_GAP) & (interpolates | (xp.sqrt(small_gap) <= noise))

        # Rounding in a lone row of U would be blown up by any column in tiny units.
        reach = xp.where(terms > eps * FACTOR_EPS * terms.max(axis=0, keepdims=True), reach, 0)
        clean = matmul(reach.T, spectrum.right) * spectrum.values[None, :]
        return Unpenalised(
            set_at(left, rows, xp.where((lone & ~interpolates)[:, None], clean, left[rows])),
            set_at(residual, rows, xp.where(lone[:, None], 0, matmul(q.T, residual))),
            set_at(gap, rows, xp.where(lone, 0, small_gap)),
            set_at(plain.lone, rows, lone),
        )

    return cond((gap < SMALL_GAP).any(), refined, lambda: plain)


def residual_and_gap(
    spectrum: Spectrum, base: Unpenalised, ridges: Float[Array, " m"]
) -> tuple[Float[Array, "m k n"], Float[Array, "m n"]]:
    """√w·r and g at each penalty, in O(nr) for each. The gap is positive."""
    # A penalty too small to move any other row takes the limit for the lone ones.
    smallest = xp.where(spectrum.kept, spectrum.values, spectrum.values[0]).min()
    root = xp.maximum(xp.sqrt(ridges), epsilon(ridges) * smallest)[:, None]
    shrinkage = xp.where(spectrum.kept[None], root / xp.hypot(spectrum.values[None], root), 0) ** 2
    shrunk = shrinkage[:, None] * spectrum.rotated_y.T[None]
    moved = matmul(shrunk.reshape(-1, shrunk.shape[-1]), base.left.T)
    gap = base.gap[None] + matmul(shrinkage, base.left.T**2)
    return base.residual.T[None] + moved.reshape(*shrunk.shape[:2], -1), xp.where(gap > 0, gap, 1)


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
    x = spectrum.x + variation(x)
    y = spectrum.y + variation(y)

    # The features outside V. On live rows they are zero in value, and must be so exactly.
    inside = matmul(x, right)
    outside = x - matmul(inside, right.T)
    outside = jnp.where(live[:, None], variation(outside), outside)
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

    true_residual, true_gap = (a[0] for a in residual_and_gap(spectrum, base, fixed_ridge[None]))
    true_residual = true_residual.T / jnp.sqrt(jnp.where(live, fixed_weights, 1))[:, None]
    residual = jnp.where(live[:, None], true_residual + variation(residual), residual)
    gap = true_gap + variation(gap)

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

    return lapack.solve_near_identity(multiply, a.T if rhs is None else rhs)


def _ones_column(weights: Float[Array, " n"], intercept: bool) -> Float[Array, ""]:
    """The entry of a constant column of unit weighted norm, or 0 without an intercept."""
    return float(intercept) / xp.sqrt(xp.where(weights.any(), weights.sum(), 1))
