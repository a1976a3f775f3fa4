"""Newton's equations at the end of a search, solved for any right-hand side."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from linreg_fn._estimators.sparse.search.crowded import dual_of, newton_step
from linreg_fn._estimators.sparse.search.factor import factorise
from linreg_fn._estimators.sparse.search.program import (
    Point,
    Program,
    Tall,
    Wide,
    may_crowd,
    room_for,
)
from linreg_fn._estimators.sparse.search.quadratic import centred
from linreg_fn._numerics.control import repeat, when
from linreg_fn._numerics.linalg import matmul

# Each of a crowded problem's rounds gains two digits or more.
ROUNDS = 12


class Newton(NamedTuple):
    """The equations H·δ + Cᵀν = g on the `moving` features, and C·δ = e.

    Attributes:
        moving: The free features, and any other that is at no kink and independent of them.
        solve: From g and e to δ and ν.
    """

    moving: Bool[Array, " p"]
    solve: Callable[[Array, Array], tuple[Array, Array]]


def newton_solver(
    data: Tall | Wide, program: Program, point: Point, *, intercept: bool, ridged: bool
) -> Newton:
    """Factor the equations of one program at its minimum."""
    quadratic, matrix = centred(data, program.ridge, intercept), program.matrix
    coef, room = point.coef, room_for(data, ridged)
    inside = (program.lower < coef) & (coef < program.upper) & ((coef != 0) | (program.slope == 0))
    wanted = point.free | inside
    crowded = (
        jnp.sum(wanted & (program.ridge > 0)) + jnp.sum(point.free & (program.ridge == 0)) > room
    )
    factor, kept = factorise(point.free & ~crowded, inside & ~crowded, room, quadratic, matrix)

    def by_factor(descent: Array, shortfall: Array) -> tuple[Array, Array]:
        restoring = matmul(factor.right_inverse, shortfall)
        step = matmul(matmul(factor.basis, descent), factor.basis) + restoring
        if len(matrix):
            descent -= quadratic.curvature(restoring)
        return step, matmul(descent, factor.right_inverse)

    if not may_crowd(data, ridged):
        return Newton(kept, by_factor)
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

    return Newton(jnp.where(crowded, wanted, kept), solve)
