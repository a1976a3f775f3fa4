"""Gram-Schmidt with pivoting, in plain JAX, since a pivoted QR neither exports nor runs on a TPU.

A step reads the matrix once, to downdate what is left of each column. That difference cancels, so
when the column that it favours has lost half its digits, all are projected and measured afresh.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._numerics.control import iterate, repeat
from linreg_fn._numerics.linalg import epsilon, matmul


class Basis(NamedTuple):
    """Orthonormal rows, zero past the rank, of which the first i span the first i pivots."""

    vectors: Float[Array, "m m"]
    pivots: Int[Array, " m"]
    rank: Int[Array, ""]

    @property
    def used(self) -> Bool[Array, " m"]:
        """Which rows and pivots are within the rank."""
        return jnp.arange(len(self.pivots), dtype=self.rank.dtype) < self.rank


def pivoted_basis(a: Float[Array, "m c"], priority: Float[Array, " c"], tolerance: float) -> Basis:
    """Span the columns of `a`, whose norms are at most about 1, to within `tolerance`.

    Each pivot is the column with the most left of it, times 2^priority.
    """
    m, eps = len(a), epsilon(a)

    def best(left: Array, measured: Array) -> Array:
        bound = jnp.maximum(left, jnp.maximum(eps**0.5 * measured, tolerance**2))
        return jnp.argmax(
            jnp.where(measured > tolerance**2, priority + jnp.log2(bound) / 2, -jnp.inf)
        )

    def measure_and_pivot(state: tuple[Basis, Array, Array]) -> tuple[Basis, Array, Array]:
        basis, rest, _ = state
        # With the projector formed first, this makes one array of that size and not three.
        rest = matmul(_project_out(basis, jnp.eye(m, dtype=a.dtype)), rest)
        measured = jnp.where(priority > -jnp.inf, jnp.sum(rest * rest, axis=0), 0)

        def trusted(state: tuple[Basis, Array, Array, Array]) -> Array:
            basis, left, measured, j = state
            return (left[j] > jnp.maximum(eps**0.5 * measured[j], tolerance**2)) & (basis.rank < m)

        def pivot(state: tuple[Basis, Array, Array, Array]) -> tuple[Basis, Array, Array, Array]:
            basis, left, measured, j = state
            vector = _project_out(basis, _project_out(basis, rest[:, j]))  # Twice is enough.
            vector /= jnp.sqrt(jnp.sum(vector * vector))
            vectors, pivots = basis.vectors.at[basis.rank], basis.pivots.at[basis.rank]
            basis = Basis(vectors.set(vector), pivots.set(j.astype(jnp.int32)), basis.rank + 1)
            left, measured = left - matmul(vector, rest) ** 2, measured.at[j].set(0)
            return basis, left, measured, best(left, measured)

        start = basis, measured, measured, best(measured, measured)
        basis, _, measured, _ = iterate(trusted, pivot, start, reads=(rest, priority))
        grew = basis.rank > state[0].rank  # It always does, unless a column is not finite.
        return basis, rest, grew & jnp.any(measured > tolerance**2) & (basis.rank < m)

    empty = Basis(jnp.zeros((m, m), a.dtype), jnp.zeros(m, jnp.int32), jnp.int32(0))
    start = empty, a, jnp.array(True)
    return iterate(lambda state: state[2], measure_and_pivot, start, reads=priority)[0]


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
