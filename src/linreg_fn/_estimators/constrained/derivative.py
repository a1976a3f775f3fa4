"""Derivatives of a minimum, from the least-squares problem that its free features solve.

Away from a kink, the same features stay free and keep their signs s. With X and y centred, r the
residual, Λ the ridge and C·w = d the equalities, the coefficients w and multipliers ν satisfy

    XᵀWr − Λw − slope·s − Cᵀν = 0    on the free features,
    d − Cw = 0,

and each other feature follows its bound. These equations are linear in w and ν. So one Newton step
from the minimum, whose value is zero, carries its derivatives of every order. That step is a linear
solve, which JAX differentiates by solving again: the factor itself is never differentiated.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from linreg_fn._data.rows import Rows, differentiable_rows, unmasked
from linreg_fn._estimators.constrained.minimum import Minimum
from linreg_fn._estimators.constrained.search.crowded import dual_of, newton_step
from linreg_fn._estimators.constrained.search.factor import factorise
from linreg_fn._estimators.constrained.search.program import (
    Point,
    Program,
    Scaled,
    may_crowd,
    room_for,
)
from linreg_fn._estimators.constrained.search.quadratic import centred
from linreg_fn._estimators.constrained.search.repair import term_sizes
from linreg_fn._estimators.constrained.search.tableau import eliminate
from linreg_fn._runtime.autodiff import variation, with_derivatives_of
from linreg_fn._runtime.control import repeat, when
from linreg_fn._runtime.double_word import DoubleWord
from linreg_fn._runtime.linalg import matmul, reciprocal
from linreg_fn._solver.coordinates import as_design
from linreg_fn._solver.scaled_problem import weigh
from linreg_fn._solver.sums import Sums

# Each of a crowded problem's rounds gains two digits or more.
ROUNDS = 12

_Terms = tuple[Array, Array, Array]


def differentiable(
    found: Minimum, given: Rows | Sums, program: Program, *, intercept: bool, ridged: bool
) -> Minimum:
    """`found`, whose `coef`, `intercept` and `rss` now have derivatives in `given` and `program`.

    Pass the rows if they are at hand: their tangent costs O(np), and that of their sums O(np²).
    """
    implicit = partial(_implicit, intercept=intercept, ridged=ridged)
    values = found.coef, found.intercept, found.rss
    coef, offset, rss = with_derivatives_of(
        implicit, values, given, program, found.scaled, found.point
    )
    return found._replace(coef=coef, intercept=offset, rss=rss)


def centred_design(
    given: Rows | Sums, scale: Float[Array, " c"], intercept: bool
) -> tuple[Float[Array, "n p+1"], Float[Array, " p+1"], Array]:
    """The rows [x, y] over `scale` and less their mean, that mean, and W as `weigh` takes it.

    Sums give the few rows that stand for them. A second pass removes the rounding of the mean.
    """
    if isinstance(given, Sums):
        x, y, weights, _, one, _ = as_design(given, None)
        assert weights is not None
        assert one is not None
        table = jnp.hstack([x, y]) / scale[None, 1:]
    else:
        table = jnp.hstack([unmasked(given), given.y]) / scale[None, 1:]
        kept = differentiable_rows(given.row_weights, table)
        table, weights = jnp.where(kept[:, None], table, 0), jnp.where(kept, given.row_weights, 0)
        one = jnp.ones_like(weights)
    if not intercept:
        return table, jnp.zeros_like(table[0]), weights
    share = _weighted(weights, one)
    share *= reciprocal(jnp.sum(share * one))
    origin = lax.stop_gradient(matmul(share, table))
    table -= jnp.outer(one, origin)
    offset = matmul(share, table)
    return table - jnp.outer(one, offset), origin + offset, weights


def _implicit(
    given: Rows | Sums,
    program: Program,
    scaled: Scaled,
    points: Point,
    *,
    intercept: bool,
    ridged: bool,
) -> _Terms:
    scaled, points = lax.stop_gradient((scaled, points))
    table, mean, weights = centred_design(given, scaled.scale, intercept)
    program, x, y = scaled.program(program), table[:, :-1], table[:, -1]
    matrix, p = program.matrix, x.shape[1]

    def pull(coef: Array, multipliers: Array, residual: Array) -> Array:
        return (
            matmul(_weighted(weights, residual), x)
            - program.ridge * coef
            - matmul(multipliers, matrix)
        )

    def at(pair: tuple[Array, Point]) -> _Terms:
        slope, point = pair
        fixed = lax.stop_gradient(program._replace(slope=slope))
        moving, solve = _newton_solver(scaled, fixed, point, intercept=intercept, ridged=ridged)

        # Where the bounds meet, the one that the gradient presses on holds the feature.
        at_lower, at_upper = point.coef == fixed.lower, point.coef == fixed.upper
        at_upper &= ~at_lower | (point.descent > 0)
        bound = jnp.where(at_upper, program.upper, jnp.where(at_lower, program.lower, 0))
        coef = point.coef + variation(jnp.where(moving, 0, bound))

        def equations(unknowns: Array) -> Array:
            step = jnp.where(moving, unknowns[:p], 0)
            curvature = -pull(step, unknowns[p:], -matmul(x, step))
            return jnp.concatenate([jnp.where(moving, curvature, 0), matmul(matrix, step)])

        def inverse(_: object, right: Array) -> Array:
            return jnp.concatenate(solve(jnp.where(moving, right[:p], 0), right[p:]))

        excess = pull(coef, point.multipliers, y - matmul(x, coef)) - slope * jnp.sign(point.coef)
        shortfall = program.target - matmul(matrix, coef)
        misfit = variation(jnp.concatenate([jnp.where(moving, excess, 0), shortfall]))
        coef += lax.custom_linear_solve(equations, misfit, inverse, symmetric=True)[:p]
        residual = y - matmul(x, coef)
        return (
            coef,
            mean[-1] - matmul(mean[:-1], coef),
            matmul(_weighted(weights, residual), residual),
        )

    if len(program.slope) == 1:
        only = jax.tree.map(lambda a: a[0], (program.slope, points))
        coef, offset, rss = (term[None] for term in at(only))
    else:  # Reverse mode factors each again, to keep one slope's memory.
        coef, offset, rss = lax.map(jax.checkpoint(at), (program.slope, points))
    y_scale = scaled.scale[-1]
    return scaled.outward(coef), offset * y_scale, rss * y_scale * y_scale


def _newton_solver(
    scaled: Scaled, program: Program, point: Point, *, intercept: bool, ridged: bool
) -> tuple[Bool[Array, " p"], Callable[[Array, Array], tuple[Array, Array]]]:
    """Factor H·δ + Cᵀν = g and C·δ = e, at the minimum of one program.

    Returns:
        The features that δ moves: the free ones, and any other that is at no kink and independent
        of them. And the map from g and e to δ and ν.
    """
    quadratic, matrix = centred(scaled, program.ridge, intercept), program.matrix
    coef, room = point.coef, room_for(scaled.data, ridged)
    inside = (program.lower < coef) & (coef < program.upper) & ((coef != 0) | (program.slope == 0))
    wanted = point.free | inside
    crowded = (
        jnp.sum(wanted & (program.ridge > 0)) + jnp.sum(point.free & (program.ridge == 0)) > room
    )
    tableau = eliminate(matrix, wanted, quadratic.norm[:-1], term_sizes(program, coef))
    factor, kept = factorise(point.free & ~crowded, inside & ~crowded, room, quadratic, tableau)

    def by_factor(descent: Array, shortfall: Array) -> tuple[Array, Array]:
        if not len(matrix):
            return matmul(matmul(factor.basis, descent), factor.basis), shortfall
        inverse = tableau.inverse.hi
        restoring = tableau.with_basic(jnp.zeros_like(descent), matmul(inverse, shortfall))
        left = tableau.reduced(DoubleWord.of(descent - quadratic.curvature(restoring))).hi
        step = restoring + tableau.completed(matmul(matmul(factor.basis, left), factor.basis)).hi
        return step, matmul(tableau.of_basic(descent - quadratic.curvature(step)), inverse)

    if not may_crowd(scaled.data, ridged):
        return kept, by_factor
    dual = dual_of(quadratic, matrix, wanted)

    def by_rounds(
        found: tuple[Array, Array], descent: Array, shortfall: Array
    ) -> tuple[Array, Array]:
        def refine(_: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
            step, multipliers = found
            left = descent - quadratic.curvature(step) - matmul(multipliers, matrix)
            more = newton_step(dual, left, shortfall - matmul(matrix, step))
            return step + more[0], multipliers + more[1]

        return repeat(ROUNDS, refine, found, reads=(dual, descent, shortfall))

    def solve(descent: Array, shortfall: Array) -> tuple[Array, Array]:
        return when(crowded, by_rounds, by_factor(descent, shortfall), descent, shortfall)

    return jnp.where(crowded, wanted, kept), solve


def _weighted(weights: Array, v: Float[Array, " n"]) -> Float[Array, " n"]:
    with jax.default_matmul_precision("highest"):
        return weigh(weights, v[:, None])[:, 0]
