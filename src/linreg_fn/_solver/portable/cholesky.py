"""Cholesky's elimination with pivoting, in twice the precision, and the rank that it reveals.

A step takes the term that the earlier pivots leave most of, and subtracts its part from every other
column. Doing so for the earlier pivots too inverts the factor on the way. This is the sweep
operator of statistics: with B the pivots and N the rest, the tableau is always

    ⎡ −G_BB⁻¹           K          ⎤      where K = G_BB⁻¹·G_BN regresses N on B,
    ⎣    Kᵀ      G_NN − G_NB·K     ⎦      and the corner has the products of what that leaves.

To sweep on j, take v, its row with −1 in place of the pivot d. Clear row and column j, and subtract
vvᵀ/d. The columns of y end as the solution, and need no back substitution. Their rows
are not kept.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._runtime import lapack
from linreg_fn._runtime.control import iterate, opaque
from linreg_fn._runtime.linalg import diagonal_of, epsilon, reciprocal
from linreg_fn._runtime.twice import Promoted, Twice, twice
from linreg_fn._solver.portable.gram import column_products

T = TypeVar("T")

# The Rank contract leaves the verdict free from 1 to 200 eps. A column is dependent if the pivots
# leave less than this many eps of it, which is well above the root of the rounding of G.
PIVOT_TOLERANCE = 100.0
# All the others together may leave far less of a pivot than those before it did, as in Kahan's
# matrix. Below this many eps it is barred. The gap to 100 makes that rare.
RANK_TOLERANCE = 25.0
# A tableau of over two panels' columns is updated once for this many pivots, by matrix products.
PANEL = 64


class Factor(NamedTuple):
    """The elimination of the basic terms B, which are independent and span the rest.

    Attributes:
        whitener: F = R⁻ᵀ, so that FᵀF = G_BB⁻¹. Row 0 is the intercept's, and the features' follow
            in the order of their pivots. The rest of F is zero.
        rows: R, with the same rows. As data they have the products of the original ones.
        coefficients: (q, c). K, with zeros in the rows of N and the columns of B.
    """

    basic: Bool[Array, " q"]
    whitener: Float[Array, "q q"]
    rows: Float[Array, "q c"]
    coefficients: Twice


class _Pivots(NamedTuple):
    """The pivots so far, and `left`, the squared norm of what they leave of each other term."""

    basic: Bool[Array, " c"]
    whitener: Float[Array, "q q"]
    rows: Float[Array, "q c"]
    inflation: Float[Array, " q"]
    left: Twice
    steps: Int[Array, ""]


class _Rule(NamedTuple):
    """How to choose the next pivot among the terms that are not `barred`, and when to stop."""

    norm: Float[Array, " q"]
    barred: Bool[Array, " q"]
    tolerance: Float[Array, ""]

    def shares(self, pivots: _Pivots) -> Float[Array, " q"]:
        q = len(self.norm)
        shares = pivots.left.hi * reciprocal(self.norm) ** 2
        return jnp.where(pivots.basic[:q] | self.barred, 0, shares)

    def continues(self, pivots: _Pivots) -> Bool[Array, ""]:
        independent = jnp.any(self.shares(pivots) > self.tolerance**2)
        return independent & ~jnp.any(is_hidden(pivots.inflation))

    def choose(self, pivots: _Pivots) -> Int[Array, ""]:
        return jnp.where(pivots.steps == 0, 0, jnp.argmax(self.shares(pivots)))


_State = tuple[Twice, _Pivots]
_Panel = tuple[Twice, _Pivots, Int[Array, ""]]


def plain_cholesky(
    matrix: Promoted, norm: Float[Array, " q"], cutoff: Array
) -> tuple[Float[Array, "q q"], Promoted, Bool[Array, " q"]]:
    """The whitener, G⁻¹Aᵀy, and which terms are independent, by the library's factor of G.

    A term is so if all the others leave more of it than any pivot needs. If some term of nonzero
    `norm` is not, the results mean nothing.
    """
    q, absent = len(norm), norm == 0
    gram = matrix[:, :q] + jnp.diag(absent.astype(norm.dtype))
    inverse, z = lapack.solve_positive(gram.value, matrix.value[:, q:])
    whitener = Promoted(inverse).where(~absent[None]).hi
    inflation = jnp.sum((whitener * norm[None]) ** 2, axis=0)
    independent = ~absent & (inflation < jnp.maximum(PIVOT_TOLERANCE * epsilon(norm), cutoff) ** -2)
    # As in a `Factor`, the rows of absent features come last.
    order = jnp.argsort(absent & (jnp.arange(q) > 0), stable=True)
    return whitener[order], Promoted(z), independent


def pivoted_cholesky(matrix: Twice, norm: Float[Array, " q"], cutoff: Array | float) -> Factor:
    """Eliminate the terms of norms `norm` from their q rows of a Gram matrix, the ones first.

    Columns that are known only to within `cutoff` of their norms are dependent below that.
    """
    q, c = matrix.hi.shape
    tolerance = jnp.maximum(PIVOT_TOLERANCE * epsilon(norm), cutoff)
    sweep = _sweep_panel if q > 2 * PANEL else _sweep_one
    zeros, first = jnp.zeros((q, q), norm.dtype), jnp.int32(~(norm[0] > 0))
    no_rows, left = jnp.zeros_like(matrix.hi), matrix.map(diagonal_of)
    start = matrix, _Pivots(jnp.zeros(c, bool), zeros, no_rows, zeros[0], left, first)

    def eliminate(barred: Bool[Array, " q"]) -> tuple[_State, Array]:
        rule = _Rule(norm, barred, tolerance)
        end = iterate(lambda s: rule.continues(s[1]), lambda s: sweep(*s, rule), start, reads=rule)
        return end, end[1].inflation

    tableau, (basic, whitener, rows, *_) = barring_hidden(eliminate, matrix.hi[0, :q])
    return Factor(basic[:q], whitener, rows, tableau.where(basic[:q, None] & ~basic[None]))


def _sweep_one(tableau: Twice, pivots: _Pivots, rule: _Rule) -> _State:
    j = rule.choose(pivots)
    after, v, d = _take(pivots, j, tableau[j], rule.norm)
    tableau = (
        _cleared(tableau, pivots, after) - (v * d.reciprocal())[: len(rule.norm), None] * v[None]
    )
    return tableau, after._replace(left=tableau.map(diagonal_of))


def _sweep_panel(tableau: Twice, before: _Pivots, rule: _Rule) -> _State:
    """Up to `PANEL` sweeps. Their rows v/√d are kept, and update only the next pivot's row."""

    def step(state: _Panel) -> _Panel:
        panel, pivots, i = state
        j = rule.choose(pivots)
        row = tableau[j].where(pivots.basic == before.basic) - (panel[:, j, None] * panel).sum()
        after, v, d = _take(pivots, j, row, rule.norm)
        v *= opaque(d.sqrt()).reciprocal()
        panel = jax.tree.map(lambda rows, new: rows.at[:, j].set(0).at[i].set(new), panel, v)
        return panel, after._replace(left=pivots.left - (v * v)[: len(rule.norm)]), i + 1

    def continues(state: _Panel) -> Array:
        return rule.continues(state[1]) & (state[2] < PANEL)

    empty = twice(jnp.zeros((PANEL, len(before.basic)), rule.norm.dtype))
    panel, after, _ = iterate(continues, step, (empty, before, jnp.int32(0)), reads=(tableau, rule))
    return _cleared(tableau, before, after) - column_products(panel, len(rule.norm)), after


def _take(
    pivots: _Pivots, j: Array, row: Twice, norm: Float[Array, " q"]
) -> tuple[_Pivots, Twice, Twice]:
    """Make term j basic, given its row of the tableau. Returns v and d as well."""
    is_pivot = jnp.arange(len(pivots.basic)) == j
    basic, v, d = pivots.basic | is_pivot, row.where(~is_pivot, -jnp.ones_like(row.hi)), row[j]
    direction = jnp.where(basic, -v.hi, 0)[: len(norm)] / jnp.sqrt(d.hi)
    whitener = pivots.whitener.at[pivots.steps].set(direction)
    rows = pivots.rows.at[pivots.steps].set(jnp.where(pivots.basic, 0, row.hi) / jnp.sqrt(d.hi))
    inflation = pivots.inflation + (direction * norm) ** 2
    return _Pivots(basic, whitener, rows, inflation, pivots.left, pivots.steps + 1), v, d


def _cleared(tableau: Twice, before: _Pivots, after: _Pivots) -> Twice:
    """The tableau without the rows and columns of the new pivots."""
    kept = before.basic == after.basic
    return tableau.where(kept[: len(tableau.hi), None] & kept[None])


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
        again = jnp.any(is_hidden(inflation)) & ~barred[worst]  # So the loop ends on any input.
        return result, barred.at[worst].set(True), again

    none = jnp.zeros(like.shape, bool)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(factor, none)[0])
    start: tuple[T, Array, Array] = blank, none, jnp.array(True)
    return iterate(lambda state: state[2], attempt, start, reads=like)[0]
