"""The equalities C·coef = d, each solved for one free feature, as in the simplex method.

Gauss-Jordan elimination turns [C, I] into the tableau [K, E], where K = E·C. A row of K that has a
free feature gets one as its *basic* feature, whose column is then a unit vector. So a step keeps
the equalities if each basic feature moves by −K times the moves of the others. The rows that are
*left over* have no free feature: they repeat other rows, or only held features can change them.

Rows, columns and targets may each have units of their own, so no norm is taken over any of them.
Every number is judged against the terms that it was summed from, and is exactly zero where they
cancel. That keeps the rounding of a large equality out of a small one.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._estimators.constrained.search.program import ROUNDING
from linreg_fn._runtime.control import opaque, repeat
from linreg_fn._runtime.double_word import DoubleWord
from linreg_fn._runtime.linalg import epsilon, matmul


class Tableau(NamedTuple):
    """The solved equalities.

    Attributes:
        rows: [K, E].
        basic: The basic feature of each row. That of a leftover row is past the last column.
        blurred: The rows that were rid of entries which the rounding of C could explain.
    """

    rows: DoubleWord
    basic: Int[Array, " q"]
    blurred: Bool[Array, " q"]

    @property
    def solved(self) -> DoubleWord:
        """K."""
        return self.rows[:, : self.rows.hi.shape[1] - len(self.basic)]

    @property
    def inverse(self) -> DoubleWord:
        """E."""
        return self.rows[:, self.rows.hi.shape[1] - len(self.basic) :]

    @property
    def left_over(self) -> Bool[Array, " q"]:
        """The rows that have no basic feature."""
        return self.basic == self.rows.hi.shape[1]

    def of_basic(self, values: Array) -> Array:
        """For each row, the value of its basic feature, or 0."""
        return values.at[self.basic].get(mode="fill", fill_value=0)

    def with_basic(self, values: Array, by_row: Array) -> Array:
        """`values`, with those of the basic features replaced."""
        return values.at[self.basic].set(by_row, mode="drop")

    def completed(self, step: Float[Array, " p"]) -> DoubleWord:
        """`step`, with the moves of the basic features that keep the equalities."""
        if not len(self.basic):
            return DoubleWord.of(step)
        step = opaque(self.with_basic(step, jnp.zeros((), step.dtype)))
        moves = -(self.solved * step[None]).sum(1)
        return DoubleWord(self.with_basic(step, moves.hi), self.with_basic(0 * step, moves.lo))

    def reduced(self, gradient: DoubleWord) -> DoubleWord:
        """The gradient along each feature's `completed` unit step. It is 0 for a basic one."""
        if not len(self.basic):
            return gradient
        return gradient - (self.solved * gradient.map(self.of_basic)[:, None]).sum(0)

    def widened(self, sizes: Float[Array, " p"]) -> Float[Array, " p"]:
        """A bound on `reduced`, from one on the gradient."""
        if not len(self.basic):
            return sizes
        return sizes + matmul(self.of_basic(sizes), jnp.abs(self.solved.hi))

    def follows(self, feature: Int[Array, ""]) -> Float[Array, " p"]:
        """The v for which `completed(step)[feature]` is v·step."""
        unit = jnp.zeros(self.solved.hi.shape[1], self.rows.hi.dtype).at[feature].set(1)
        return unit - matmul(self.of_basic(unit), self.solved.hi)


def eliminate(
    matrix: Float[Array, "q p"],
    free: Bool[Array, " p"],
    norms: Float[Array, " p"],
    sizes: Float[Array, " q"],
) -> Tableau:
    """The tableau of the `free` features, whose columns of data have these `norms`.

    Each pivot is the largest entry that remains, over its column's norm and over the size of its
    row's terms. By the first, a basic feature changes the fit no more than the free ones that it
    follows. By the second, what is left over of several dependent rows is the largest (Skeel,
    1979). A second sweep refines each row against all the pivots.
    """
    (q, p), tiny = matrix.shape, np.finfo(matrix.dtype).tiny
    whole = opaque(jnp.hstack([matrix, jnp.eye(q, dtype=matrix.dtype)]))
    first = Tableau(DoubleWord.of(whole), jnp.full(q, p + q, np.int32), jnp.zeros(q, bool))
    if not q:
        return first
    free, of_column = jnp.pad(free, (0, q)), jnp.log2(jnp.maximum(jnp.pad(norms, (0, q)), tiny))

    def merit(rows: Array) -> Array:
        return jnp.where(free[None], jnp.log2(jnp.abs(rows)) - of_column[None], -np.inf)

    def visit(turn: Array, state: tuple[Tableau, Array]) -> tuple[Tableau, Array]:
        tableau, waiting = state
        best = jnp.max(merit(tableau.rows.hi), axis=1) - jnp.log2(jnp.maximum(sizes, tiny))
        best = jnp.where(waiting, jnp.maximum(best, -1 / tiny), -np.inf)
        i = jnp.where(turn < q, jnp.argmax(best), turn - q)
        row, blurred = _refined(tableau, i, whole, free)
        tableau = tableau._replace(blurred=tableau.blurred.at[i].set(blurred))
        largest = jnp.argmax(merit(row.hi[None])).astype(np.int32)
        j = jnp.where(tableau.left_over[i], largest, tableau.basic[i])
        return _pivoted(tableau, i, j, row, free[j] & (row.hi[j] != 0)), waiting.at[i].set(False)

    return repeat(2 * q, visit, (first, jnp.ones(q, bool)), reads=(free, norms, sizes))[0]


def unless_cancelled(values: DoubleWord, terms: Array) -> DoubleWord:
    """Zero where `values` may be rounding: half way from that of double words to that of data."""
    return values.where(~(jnp.abs(values.hi) <= epsilon(terms) ** 1.5 * terms))


def _refined(tableau: Tableau, i: Array, whole: Array, free: Array) -> tuple[DoubleWord, Array]:
    """Row i, made again from its row of E, less what that has of the other rows' basic features.

    If the rounding of C could explain every other free entry, this row moves with none of them.
    Then it is rid of all such entries, and the second result says whether it had any.
    """
    (q, width), own = whole.shape, jnp.arange(whole.shape[1], dtype=np.int32) == tableau.basic[i]
    others, factors = tableau._replace(basic=tableau.basic.at[i].set(width)), tableau.inverse[i]
    terms = matmul(jnp.abs(factors.hi), jnp.abs(whole))
    row = unless_cancelled((factors[:, None] * whole).sum(0), terms)
    terms = terms + matmul(others.of_basic(terms), jnp.abs(tableau.rows.hi))
    row = unless_cancelled(row - (tableau.rows * row.map(others.of_basic)[:, None]).sum(0), terms)
    rounding = (jnp.abs(row.hi) <= ROUNDING * epsilon(terms) * terms) & ~own
    fixed = jnp.all(rounding | own | ~free)
    dropped = fixed & rounding & (np.arange(width) < width - q)
    return row.where(~dropped), jnp.any(dropped & (row.hi != 0))


def _pivoted(tableau: Tableau, i: Array, j: Array, row: DoubleWord, usable: Array) -> Tableau:
    """With `row` in place of row i, and if it is `usable`, solved for feature j."""
    (q, width), old = tableau.rows.hi.shape, tableau.rows
    at_row, at_column = jnp.arange(q) == i, jnp.arange(width, dtype=np.int32) == j
    unit = (row * row[j].reciprocal()).where(~at_column, jnp.ones_like(row.hi))
    row = opaque(unit.where(usable, row))
    rows = old - old[:, j].where(usable)[:, None] * row[None]
    rows = unless_cancelled(rows, jnp.abs(old.hi)).where(~at_row[:, None], row[None])
    return tableau._replace(rows=rows, basic=tableau.basic.at[i].set(jnp.where(usable, j, width)))
