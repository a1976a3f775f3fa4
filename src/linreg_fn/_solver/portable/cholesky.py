"""Cholesky's elimination with pivoting, in double words, and the rank that it reveals.

A step takes the term that the earlier pivots leave most of, and subtracts its part from every
column that is left. The same row operations, applied to the identity, invert the factor. They are
recorded in the entries that the elimination zeroes, so that row i of the tableau holds

    in the columns of pivots:   minus the coefficients of column i's regression on them,
    in the other columns:       the Schur complement: the products of what that leaves.

The rows of y thus end as the solution, and need no back substitution.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._numerics.control import iterate
from linreg_fn._numerics.double_word import DoubleWord
from linreg_fn._numerics.linalg import diagonal_of, epsilon, reciprocal

T = TypeVar("T")

# The Rank contract leaves the verdict free from 1 to 200 eps. A column is dependent if the pivots
# leave less than this many eps of it, which is well above the root of the rounding of G.
PIVOT_TOLERANCE = 100.0
# All the others together may leave far less of a pivot than those before it did, as in Kahan's
# matrix. Below this many eps it is barred. The gap to 100 makes that rare.
RANK_TOLERANCE = 25.0


class Factor(NamedTuple):
    """The elimination of the basic terms B, which are independent and span the rest.

    Attributes:
        whitener: F = R⁻ᵀ, so that FᵀF = G_BB⁻¹. Row 0 is the intercept's, and the features' follow
            in the order of their pivots. The rest of F is zero.
        coefficients: (q, c). Column j regresses column j on B, unless it is itself basic.
    """

    basic: Bool[Array, " q"]
    whitener: Float[Array, "q q"]
    coefficients: DoubleWord


class _Elimination(NamedTuple):
    tableau: DoubleWord
    basic: Bool[Array, " c"]
    whitener: Float[Array, "q q"]
    inflation: Float[Array, " q"]
    steps: Int[Array, ""]


def pivoted_cholesky(matrix: DoubleWord, norm: Float[Array, " q"], perturbation: Array) -> Factor:
    """Eliminate the first q columns of a Gram matrix, whose norms are `norm`, the ones first.

    Columns that are known only to within `perturbation` of their norms are dependent below that.
    """
    q, c, eps = len(norm), len(matrix.hi), epsilon(norm)
    tolerance = jnp.maximum(PIVOT_TOLERANCE * eps, perturbation)
    has_ones = norm[0] > 0

    def eliminate(barred: Bool[Array, " q"]) -> tuple[_Elimination, Array]:
        def leftover(state: _Elimination) -> Array:
            """The squared share that the pivots leave of each candidate."""
            shares = diagonal_of(state.tableau.hi)[:q] * reciprocal(norm) ** 2
            return jnp.where(state.basic[:q] | barred, 0, shares)

        def unfinished(state: _Elimination) -> Array:
            return jnp.any(leftover(state) > tolerance**2) & ~jnp.any(is_hidden(state.inflation))

        def step(state: _Elimination) -> _Elimination:
            return _pivot(state, jnp.where(state.steps == 0, 0, jnp.argmax(leftover(state))), norm)

        zeros = jnp.zeros((q, q), norm.dtype)
        start = _Elimination(matrix, jnp.zeros(c, bool), zeros, zeros[0], jnp.int32(~has_ones))
        end = iterate(unfinished, step, start, reads=(norm, barred, tolerance))
        return end, end.inflation

    end = barring_hidden(eliminate, matrix.hi[0, :q])
    coefficients = -end.tableau.map(jnp.transpose)[:q]
    basic = end.basic[:q]
    return Factor(basic, end.whitener, coefficients.where(basic[:, None] & ~end.basic[None]))


def _pivot(state: _Elimination, j: Array, norm: Float[Array, " q"]) -> _Elimination:
    """Make term j basic."""
    row = state.tableau[j]
    is_pivot = jnp.arange(len(state.basic)) == j
    basic = state.basic | is_pivot
    multipliers = (row * row[j].reciprocal()).where(~basic)
    row_with_one = row.where(~is_pivot, jnp.ones_like(row.hi))
    tableau = state.tableau.where(~is_pivot[None]) - multipliers[:, None] * row_with_one[None]
    direction = jnp.where(basic, row_with_one.hi, 0)[: len(norm)] / jnp.sqrt(row.hi[j])
    whitener = state.whitener.at[state.steps].set(direction)
    inflation = state.inflation + (direction * norm) ** 2
    return _Elimination(tableau, basic, whitener, inflation, state.steps + 1)


def is_hidden(inflation: Float[Array, " q"]) -> Bool[Array, " q"]:
    """Whether each basic term depends on the others after all.

    A term's variance inflation, Dⱼ²·(G⁻¹)ⱼⱼ, is one over the squared share that all the others
    leave of it.
    """
    return inflation > (RANK_TOLERANCE * epsilon(inflation)) ** -2


def barring_hidden(factor: Callable[[Array], tuple[T, Array]], like: Float[Array, " q"]) -> T:
    """Call `factor(barred)`, barring the worst feature, until its inflations hide no dependence."""

    def attempt(state: tuple[T, Array, Array]) -> tuple[T, Array, Array]:
        _, barred, _ = state
        result, inflation = factor(barred)
        worst = jnp.argmax(inflation.at[0].set(0))  # The ones column is never the dependent one.
        return result, barred.at[worst].set(True), jnp.any(is_hidden(inflation))

    none = jnp.zeros(like.shape, bool)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(factor, none)[0])
    return iterate(lambda state: state[2], attempt, (blank, none, jnp.array(True)), reads=like)[0]
