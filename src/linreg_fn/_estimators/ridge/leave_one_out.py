"""Leave-one-out residuals at any penalty, from a `Spectrum`.

Leaving out row i turns its residual rᵢ into eᵢ = rᵢ / gᵢ, where gᵢ = 1 − hᵢ is the gap between its
leverage and one. With the shrinkage fⱼ = λ / (sⱼ² + λ), and ° for the unpenalised fit,

    √wᵢ·rᵢ = √wᵢ·rᵢ° + Σⱼ Uᵢⱼ·fⱼ·(Uᵀ√W·ỹ)ⱼ,        gᵢ = gᵢ° + Σⱼ Uᵢⱼ²·fⱼ.

Nothing cancels in gᵢ. A *lone* row is one that the unpenalised fit matches whatever its y, as every
row of a wide design is. Its rᵢ° and gᵢ° are exactly zero, and the ratio has a limit as λ → 0, which
is the residual of the minimum-norm refit.

A row of count c shares its leverage among its copies. So the gap of the one that is left out is
1 − hᵢ/c = (gᵢ + c − 1)/c, which is at least ½ unless c is 1: only then does it need that limit.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from linreg_fn._data.rows import Rows
from linreg_fn._estimators.ridge.spectrum import FACTOR_EPS, Spectrum
from linreg_fn._runtime import lapack
from linreg_fn._runtime.autodiff import variation, with_derivatives_of
from linreg_fn._runtime.control import map_over, when
from linreg_fn._runtime.linalg import epsilon, matmul
from linreg_fn._runtime.namespace import positions, set_at, stop_gradient, xp

# Below this gap the subtraction 1 − h loses more than a digit, so the gap is found another way.
SMALL_GAP = 0.1
# In eps. The derivative of r / g errs by about eps / g, so below this gap it has under 3 digits.
VANISHING_GAP = 1000
# Penalties that share a pass over the rows: enough for a matrix product to run at its full rate,
# while memory stays O(n) however long the path is.
PENALTIES_A_PASS = 32


class _Unpenalised(NamedTuple):
    """U, √w·r° and g°, and which rows are lone."""

    left: Float[Array, "n r"]
    residual: Float[Array, "n k"]
    gap: Float[Array, " n"]
    lone: Bool[Array, " n"]


def leave_one_out(
    rows: Rows, ridges: Float[Array, " m"], spectrum: Spectrum, *, intercept: bool
) -> Float[Array, "m k"]:
    """The weighted mean of e² at each penalty, with its derivatives. The rows are `clean`."""
    weights, m = rows.row_weights, len(ridges)
    base = _unpenalised(spectrum, stop_gradient(weights), intercept=intercept)

    def of_some(ridges: Float[Array, " c"]) -> Float[Array, "c k"]:
        residual, gap = _residual_and_gap(spectrum, base, ridges)
        return xp.square(residual / _of_one_copy(gap, rows)[:, None]).sum(axis=-1)

    size = min(m, PENALTIES_A_PASS)
    passes = xp.pad(stop_gradient(ridges), (0, -m % size)).reshape(-1, size)
    sums = map_over(of_some, passes).reshape(-1, rows.y.shape[1])[:m]
    smooth = partial(_differentiable_sums, intercept=intercept)
    sums = with_derivatives_of(smooth, sums, rows, ridges, spectrum, base)

    # Leaving out the only row leaves the empty fit, which predicts zero.
    n = xp.where(weights > 0, rows.row_counts, 0).sum()
    only_row = xp.where((weights > 0)[:, None], rows.y, 0).sum(axis=0, keepdims=True)
    mean = sums / xp.where(n > 0, weights.sum(), 1)
    return xp.where(n > 1, mean, xp.where(n > 1, 0, only_row) ** 2)


def _unpenalised(
    spectrum: Spectrum, weights: Float[Array, " n"], *, intercept: bool
) -> _Unpenalised:
    """What every penalty shares."""
    root, inverse = xp.sqrt(weights)[:, None], spectrum.right / spectrum.damped(0.0)[None, :]
    left = matmul(root * spectrum.x, inverse)
    basis = xp.hstack([left, root * _ones_column(weights, intercept)])

    def reject(v: Array) -> Array:
        return v - matmul(basis, matmul(basis.T, v))

    residual = reject(root * spectrum.y - matmul(left, spectrum.rotated_y))
    gap = 1 - (basis**2).sum(axis=1)
    plain = _Unpenalised(left, residual, gap, xp.zeros_like(gap, dtype=bool))

    def refined(plain: _Unpenalised) -> _Unpenalised:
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
        return _Unpenalised(
            set_at(left, rows, xp.where((lone & ~interpolates)[:, None], clean, left[rows])),
            set_at(residual, rows, xp.where(lone[:, None], 0, matmul(q.T, residual))),
            set_at(gap, rows, xp.where(lone, 0, small_gap)),
            set_at(plain.lone, rows, lone),
        )

    return when((gap < SMALL_GAP).any(), refined, plain)


def _residual_and_gap(
    spectrum: Spectrum, base: _Unpenalised, ridges: Float[Array, " m"]
) -> tuple[Float[Array, "m k n"], Float[Array, "m n"]]:
    """√w·r and g at each penalty, in O(nr) for each."""
    # A penalty too small to move any other row takes the limit for the lone ones.
    smallest = xp.where(spectrum.kept, spectrum.values, spectrum.values[0]).min()
    root = xp.maximum(xp.sqrt(ridges), epsilon(ridges) * smallest)[:, None]
    shrinkage = xp.where(spectrum.kept[None], root / xp.hypot(spectrum.values[None], root), 0) ** 2
    shrunk = shrinkage[:, None] * spectrum.rotated_y.T[None]
    moved = matmul(shrunk.reshape(-1, shrunk.shape[-1]), base.left.T)
    gap = base.gap[None] + matmul(shrinkage, base.left.T**2)
    return base.residual.T[None] + moved.reshape(*shrunk.shape[:2], -1), gap


def _of_one_copy(gap: Float[Array, "*m n"], rows: Rows) -> Float[Array, "*m n"]:
    """The gap of one copy of each row, or 1 where there is none to divide by."""
    if rows.counts is not None:
        copies = xp.broadcast_to(xp.maximum(rows.counts, 1), gap.shape)
        gap = (gap + (copies - 1)) / copies
    return xp.where(gap > 0, gap, 1)


def _differentiable_sums(
    rows: Rows, ridges: Array, spectrum: Spectrum, base: _Unpenalised, *, intercept: bool
) -> Float[Array, "m k"]:
    """Σ w·e² at each penalty. Reverse mode recomputes each, to keep one penalty's memory."""

    def at(ridge: Array) -> Array:
        errors = _differentiable_errors(rows, ridge, spectrum, base, intercept=intercept)
        return (rows.row_weights[:, None] * errors * errors).sum(axis=0)

    sums: Array = lax.map(jax.checkpoint(at), ridges)
    return sums


def _differentiable_errors(
    rows: Rows,
    ridge: Float[Array, ""],
    spectrum: Spectrum,
    base: _Unpenalised,
    *,
    intercept: bool,
) -> Float[Array, "n k"]:
    """The residuals e again, as a smooth function of the rows and the penalty.

    Singular vectors have no derivative where singular values repeat, so they serve only as fixed
    coordinates. Write coef = V·c / √(s² + λ) + u / √λ, with u orthogonal to V. Then the normal
    matrix of (intercept, c, u) is the identity at this point, and an ordinary ridge problem near
    it, which the implicit function theorem differentiates to any order. It costs O(np·min(n, p)).
    """
    weights = rows.row_weights
    fixed_weights, fixed_ridge = lax.stop_gradient((weights, ridge))
    right, live, penalised = spectrum.right, fixed_weights > 0, fixed_ridge > 0
    x = spectrum.x + variation(rows.x)
    y = spectrum.y + variation(rows.y)

    # The features outside V. On live rows they are zero in value, and must be so exactly.
    inside = matmul(x, right)
    outside = x - matmul(inside, right.T)
    outside = jnp.where(live[:, None], variation(outside), outside)
    p = x.shape[1] if rows.columns is None else rows.columns.sum()
    outside = jnp.where(spectrum.kept.sum() < p, outside, 0)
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

    true_residual, true_gap = (a[0] for a in _residual_and_gap(spectrum, base, fixed_ridge[None]))
    true_residual = true_residual.T / jnp.sqrt(jnp.where(live, fixed_weights, 1))[:, None]
    residual = jnp.where(live[:, None], true_residual + variation(residual), residual)
    gap = _of_one_copy(true_gap, rows) + variation(gap) / jnp.maximum(rows.row_counts, 1)

    # A lone row has coefficients t with [1, x]·t = its unit vector, and the normal equations then
    # give r = λ·t·coef and g = λ·w·t·response, so λ cancels. That holds for as long as the row
    # stays lone: always if all are, and elsewhere it is used only where r / g has no digits.
    vanishes = (true_gap > 0) & (true_gap < VANISHING_GAP * epsilon(x))
    in_limit = base.lone & (rows.row_counts == 1) & (base.lone.all() | vanishes)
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
