"""Derivatives of a minimum, from the least-squares problem that its free features solve.

Away from a kink, the same features stay free and keep their signs s. With X and y centred, r the
residual, Λ the ridge and C·w = d the equalities, the coefficients w and multipliers ν satisfy

    XᵀWr − Λw − slope·s − Cᵀν = 0    on the free features,
    d − Cw = 0,

and each other feature follows its bound. These equations are linear in w and ν. So one Newton step
from the minimum, whose value is zero, carries its derivatives of every order. That step is a linear
solve, which JAX differentiates by solving again: the factor itself is never differentiated.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from linreg_fn._estimators.sparse.minimum import Minimum
from linreg_fn._estimators.sparse.sample import Observations
from linreg_fn._estimators.sparse.scaled import Scaled
from linreg_fn._estimators.sparse.search import Point, Program, newton_solver
from linreg_fn._numerics.autodiff import variation, with_derivatives_of
from linreg_fn._numerics.linalg import matmul, reciprocal

Terms = tuple[Array, Array, Array]


def differentiable(
    found: Minimum, rows: Observations, program: Program, *, intercept: bool, ridged: bool
) -> Minimum:
    """`found`, whose `coef`, `intercept` and `rss` now have derivatives in `rows` and `program`."""
    implicit = partial(_implicit, intercept=intercept, ridged=ridged)
    values = found.coef, found.intercept, found.rss
    coef, offset, rss = with_derivatives_of(
        implicit, values, rows, program, found.scaled, found.point
    )
    return found._replace(coef=coef, intercept=offset, rss=rss)


def centred_table(
    rows: Observations, scale: Float[Array, " c"], intercept: bool
) -> tuple[Float[Array, "n p+1"], Float[Array, " p+1"], Float[Array, " n"]]:
    """[x, y] over `scale` and less its mean, that mean, and the weights.

    A row of weight zero stays if it is finite, since a fit has a derivative in that weight.
    """
    weights = rows.row_weights()
    squares = lax.stop_gradient(rows.table(weights == 0) / scale[None]) ** 2
    usable = jnp.isfinite(squares.sum(1))
    table, weights = rows.table(usable)[:, 1:] / scale[None, 1:], jnp.where(usable, weights, 0)
    if not intercept:
        return table, jnp.zeros_like(table[0]), weights
    share = weights * reciprocal(weights.sum())
    origin = lax.stop_gradient(matmul(share, table))
    offset = matmul(share, table - origin[None])
    return table - origin[None] - offset[None], origin + offset, weights


def _implicit(
    rows: Observations,
    program: Program,
    scaled: Scaled,
    points: Point,
    *,
    intercept: bool,
    ridged: bool,
) -> Terms:
    scaled, points = lax.stop_gradient((scaled, points))
    table, mean, weights = centred_table(rows, scaled.scale, intercept)
    program, x, y = scaled.program(program), table[:, :-1], table[:, -1]
    matrix, p = program.matrix, x.shape[1]

    def pull(coef: Array, multipliers: Array, residual: Array) -> Array:
        return matmul(weights * residual, x) - program.ridge * coef - matmul(multipliers, matrix)

    def at(pair: tuple[Array, Point]) -> Terms:
        slope, point = pair
        fixed = lax.stop_gradient(program._replace(slope=slope))
        moving, solve = newton_solver(scaled.data, fixed, point, intercept=intercept, ridged=ridged)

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
        return coef, mean[-1] - matmul(mean[:-1], coef), matmul(weights * residual, residual)

    if len(program.slope) == 1:
        only = jax.tree.map(lambda a: a[0], (program.slope, points))
        coef, offset, rss = (term[None] for term in at(only))
    else:  # Reverse mode factors each again, to keep one slope's memory.
        coef, offset, rss = lax.map(jax.checkpoint(at), (program.slope, points))
    y_scale = scaled.scale[-1]
    return coef * scaled.unit[None], offset * y_scale, rss * y_scale * y_scale
