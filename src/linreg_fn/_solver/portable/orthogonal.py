"""Gram-Schmidt with pivoting, in plain JAX, since a pivoted QR neither exports nor runs on a TPU.

A step reads the matrix once, to downdate what is left of each column. That difference cancels, so
when the column that it favours has lost half its digits, all are projected and measured afresh.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._runtime.control import iterate, repeat
from linreg_fn._runtime.linalg import epsilon, matmul


class Basis(NamedTuple):
    """Orthonormal rows, zero past the rank, of which the first i span the first i pivots.

    A vector is a pivot's small remainder, scaled up. So its squared error is `noise` times eps².
    """

    vectors: Float[Array, "m m"]
    pivots: Int[Array, " m"]
    rank: Int[Array, ""]
    noise: Float[Array, " m"]

    @property
    def used(self) -> Bool[Array, " m"]:
        """Which rows and pivots are within the rank."""
        return jnp.arange(len(self.pivots), dtype=self.rank.dtype) < self.rank


class _Columns(NamedTuple):
    """The squared norm that the pivots leave of each, now and when it was last measured."""

    left: Float[Array, " c"]
    measured: Float[Array, " c"]
    noise: Float[Array, " c"]


def pivoted_basis(
    a: Float[Array, "m c"], priority: Float[Array, " c"], tolerance: float, doubted: float = jnp.inf
) -> Basis:
    """Span the columns of `a`, whose norms are at most about 1, to within `tolerance`.

    Each pivot is the column with the most left of it, times 2^priority. If what is left may be the
    noise of the vectors before it, its priority is at most `doubted`.
    """
    m, eps = len(a), epsilon(a)

    def best(columns: _Columns) -> Array:
        left, measured, noise = columns
        bound = jnp.maximum(left, jnp.maximum(eps**0.5 * measured, tolerance**2))
        first = jnp.where(bound > tolerance**2 * noise, priority, jnp.minimum(priority, doubted))
        return jnp.argmax(jnp.where(measured > tolerance**2, first + jnp.log2(bound) / 2, -jnp.inf))

    def measure_and_pivot(
        state: tuple[Basis, Array, Array, Array],
    ) -> tuple[Basis, Array, Array, Array]:
        basis, rest, noise, _ = state
        # With the projector formed first, this makes one array of that size and not three.
        rest = matmul(_project_out(basis, jnp.eye(m, dtype=a.dtype)), rest)
        measured = jnp.where(priority > -jnp.inf, jnp.sum(rest * rest, axis=0), 0)

        def trusted(state: tuple[Basis, _Columns, Array]) -> Array:
            basis, (left, measured, _), j = state
            return (left[j] > jnp.maximum(eps**0.5 * measured[j], tolerance**2)) & (basis.rank < m)

        def pivot(state: tuple[Basis, _Columns, Array]) -> tuple[Basis, _Columns, Array]:
            basis, (left, measured, noise), j = state
            vector = _project_out(basis, _project_out(basis, rest[:, j]))  # Twice is enough.
            vector /= jnp.sqrt(jnp.sum(vector * vector))
            at, own = basis.rank, jnp.minimum(noise[j] / left[j], tolerance**-2)
            vectors, pivots = basis.vectors.at[at].set(vector), basis.pivots.at[at]
            basis = Basis(
                vectors, pivots.set(j.astype(jnp.int32)), at + 1, basis.noise.at[at].set(own)
            )
            along = matmul(vector, rest) ** 2
            columns = _Columns(left - along, measured.at[j].set(0), noise + own * along)
            return basis, columns, best(columns)

        columns = _Columns(measured, measured, noise)
        start = basis, columns, best(columns)
        basis, (_, measured, noise), _ = iterate(trusted, pivot, start, reads=(rest, priority))
        grew = basis.rank > state[0].rank  # It always does, unless a column is not finite.
        return basis, rest, noise, grew & jnp.any(measured > tolerance**2) & (basis.rank < m)

    zeros = jnp.zeros((m, m), a.dtype)
    empty = Basis(zeros, jnp.zeros(m, jnp.int32), jnp.int32(0), zeros[0])
    start = empty, a, jnp.ones_like(a[0]), jnp.array(True)
    return iterate(lambda state: state[3], measure_and_pivot, start, reads=priority)[0]


def _project_out(basis: Basis, a: Array) -> Array:
    return a - matmul(basis.vectors.T, matmul(basis.vectors, a))


def invert(a: Float[Array, "m m"], used: Bool[Array, " m"]) -> Float[Array, "m m"]:
    """The inverse of the `used` rows and columns, by Gauss-Jordan elimination without pivoting.

    That suits a triangular matrix, and a positive definite one however its rows and columns are
    scaled.
    """
    m, both = len(a), used[:, None] & used[None]

    def eliminate(j: Array, a: Array) -> Array:
        is_pivot = jnp.arange(m) == j
        row = jnp.where(is_pivot, 1, a[j]) / a[j, j]
        rest = jnp.where(is_pivot[None], 0, a) - a[:, j, None] * row[None]
        return jnp.where(is_pivot[:, None], row[None], rest)

    padded = jnp.where(both, a, jnp.eye(m, dtype=a.dtype))
    return jnp.where(both, repeat(m, eliminate, padded, reads=a), 0)
