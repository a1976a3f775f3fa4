"""Householder QR with column pivoting, for columns that have units and noise of their own.

LAPACK's routine would take the rounding left of a large dependent column for a pivot, ahead of a
sound column in small units. Here a remainder is zeroed as soon as it sinks into its noise. It all
costs O(n·min(n, p)) for each column of x and y, and nothing is differentiated.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from linreg_fn._runtime import lapack
from linreg_fn._runtime.control import iterate
from linreg_fn._runtime.linalg import matmul, norm, power_of_two, reciprocal, tree_sum
from linreg_fn._runtime.namespace import positions, set_at, xp

# Equal terms round one way, so the rows are factored in blocks, within which sums are short.
_BLOCK_ROWS = 512


def centre(
    z: Float[Array, "n c"], weights: Float[Array, " n"], intercept: bool
) -> tuple[Float[Array, " c"], Float[Array, "n c"]]:
    """The weighted mean, and the rows less it. A second pass removes the first's rounding."""
    if not intercept:
        return xp.zeros_like(z[0]), z
    share = weights / xp.where(weights.any(), weights.sum(), 1)
    origin = matmul(share, z)
    shifted = z - origin[None, :]
    offset = tree_sum(share[:, None] * shifted)
    return origin + offset, shifted - offset[None, :]


def reduce_rows(x: Float[Array, "n p"], y: Float[Array, "n k"]) -> Float[Array, "m c"]:
    """At most p rows [x, y] with the same xᵀx and xᵀy, by a tree of QR factorisations."""
    rows, p = xp.hstack([x, y]), x.shape[1]
    size, c = max(_BLOCK_ROWS, 8 * p), rows.shape[1]

    def rotated(a: Float[Array, "*batch _ c"]) -> Float[Array, "*batch p c"]:
        if c <= 2 * p:  # A few outputs cost less as further columns than Q does.
            return lapack.qr_triangle(a)[..., :p, :]
        q, triangle = lapack.qr(a[..., :p])
        return xp.concatenate([triangle, matmul(q.swapaxes(-1, -2), a[..., p:])], axis=-1)

    while len(rows) > size:
        blocks = xp.pad(rows, ((0, -len(rows) % size), (0, 0))).reshape(-1, size, c)
        rows = rotated(blocks).reshape(-1, c)
    return rotated(rows) if len(rows) > p else rows


class _Elimination(NamedTuple):
    """The state of a pivoted QR factorisation.

    Attributes:
        rank: The number of pivots so far.
        a: The columns, after the reflections so far.
        noise: For each feature, the remainder that is only rounding, and the one that is dependent.
        turn: The step at which each feature was the pivot.
        remainder: The norm of each feature below the pivots' rows, or 0 if it cannot be a pivot.
    """

    rank: Int[Array, ""]
    a: Float[Array, "m c"]
    noise: Float[Array, "2 p"]
    turn: Int[Array, " p"]
    remainder: Float[Array, " p"]


def pivoted_qr(
    rows: Float[Array, "m c"],
    noise: Float[Array, "2 p"],
    max_rank: Int[Array, ""],
    merit: Callable[[Array, Array], Array] = lambda remainder, _: remainder,
) -> tuple[Float[Array, "r c"], Int[Array, " p"], Int[Array, ""]]:
    """Qᵀ[x, y], the order of the features that makes it triangular, and the rank.

    Args:
        rows: [x, y].
        noise: For each feature, the remainder that is only rounding, and the one that is dependent.
        max_rank: The most pivots.
        merit: Ranks the features for the next pivot, by their remainders and by those over their
            noise. Both are 0 for one that cannot be a pivot.
    """
    p, row = noise.shape[1], positions(rows)
    steps, scale = min(len(rows), p), power_of_two(norm(rows, 0))

    def eliminate(state: _Elimination) -> _Elimination:
        rank, a, noise, turn, remainder = state
        pivot = xp.argmax(merit(remainder * scale[:p], remainder * reciprocal(noise[1])))
        column = xp.where(row >= rank, a[:, pivot], 0)
        diagonal = xp.copysign(remainder[pivot], column[rank])
        v = set_at(column, rank, column[rank] + diagonal)
        a = a - xp.outer(v / (diagonal * v[rank]), matmul(v, a))
        # Each column inherits the rounding of the multiple of the pivot that it has just lost.
        noise = xp.maximum(noise, xp.outer(noise[:, pivot], xp.abs(a[rank, :p] / diagonal)))
        noise = set_at(noise, (slice(None), pivot), np.inf)
        return measure(rank + 1, a, noise, set_at(turn, pivot, rank))

    def measure(rank: Array, a: Array, noise: Array, turn: Array) -> _Elimination:
        below = row >= rank
        remainder = xp.sqrt(matmul(below.astype(a.dtype), xp.square(a[:, :p])))
        only_rounding, dependent = remainder[None, :] <= noise
        a = xp.where(below[:, None] & xp.pad(only_rounding, (0, a.shape[1] - p))[None, :], 0, a)
        spent = dependent | (rank >= max_rank.astype(rank.dtype))
        return _Elimination(rank, a, noise, turn, xp.where(spent, 0, remainder))

    turn = xp.full_like(noise[0], steps, dtype=np.int32)
    start = measure(row[0], rows / scale[None, :], noise / scale[None, :p], turn)
    rank, a, _, turn, _ = iterate(lambda state: (state.remainder > 0).any(), eliminate, start)
    graded = xp.where((row < rank)[:, None], a, 0)[:steps] * scale[None, :]
    return graded, xp.argsort(turn, stable=True), rank
