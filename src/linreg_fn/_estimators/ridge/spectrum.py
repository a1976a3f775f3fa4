"""The one factorisation behind a ridge path: an SVD whose small singular values are right.

A ridge penalises coefficients in the caller's units, so the columns cannot be rescaled, and a plain
SVD gives each singular value only to eps times the largest. Householder QR with column pivoting
first sorts the units into a graded triangle, whose SVD by QR iteration has small *relative* errors
(Drmač, "A QR-preconditioned QR SVD method for computing the SVD with high accuracy", 2017).

The solver's factor cannot stand in for this one. It is an inverse, so rounding it costs the large
singular values κ·eps, and those are the ones that a ridge keeps. Nothing here is differentiated.
"""

from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._numerics import lapack, positions, set_at, while_loop, xp
from linreg_fn._numerics.linalg import epsilon, matmul, norm, power_of_two
from linreg_fn._numerics.sums import sum_rows

# Householder's rounding leaves up to about 40 eps of a dependent column's centred norm, with 1,000
# columns. Less than this many is taken for rounding.
FACTOR_EPS = 100.0
# The Rank contract calls a column dependent below 1 eps of its whole norm, and independent from 20.
_RANK_EPS = 10.0
# Equal terms round one way, so the rows are factored in blocks, within which sums are short.
_BLOCK_ROWS = 512


class Spectrum(NamedTuple):
    """√W·X̃ = U·diag(s)·Vᵀ, for X̃ = x − x_mean. Whatever lies past the rank is zero.

    Attributes:
        x_mean: Weighted means of the features, or zeros without an intercept.
        y_mean: The same for the outputs.
        x: X̃.
        y: y − y_mean.
        x_norm: Column norms of √W·x, uncentred, which is the size of each column's rounding.
        values: s, in descending order.
        right: V.
        rotated_y: Uᵀ√W·ỹ.
    """

    x_mean: Float[Array, " p"]
    y_mean: Float[Array, " k"]
    x: Float[Array, "n p"]
    y: Float[Array, "n k"]
    x_norm: Float[Array, " p"]
    values: Float[Array, " r"]
    right: Float[Array, "p r"]
    rotated_y: Float[Array, "r k"]

    @property
    def kept(self) -> Bool[Array, " r"]:
        """Which directions lie within the rank."""
        return self.values > 0

    def damped(self, ridge: Float[Array, "*m"] | float) -> Float[Array, "*m r"]:
        """√(s² + λ), or 1 past the rank. The squares themselves may overflow."""
        root = xp.sqrt(xp.asarray(ridge, self.values.dtype))[..., None]
        values = self.values.reshape((1,) * (root.ndim - 1) + self.values.shape)
        return xp.where(values > 0, xp.hypot(values, root), 1)


def decompose(
    x: Float[Array, "n p"], y: Float[Array, "n k"], weights: Float[Array, " n"], *, intercept: bool
) -> Spectrum:
    """Factor finite data, in O(np·min(n, p))."""
    p, total = x.shape[1], weights.sum()
    x_mean, x = _centre(x, weights, intercept)
    y_mean, y = _centre(y, weights, intercept)
    rows = _reduce_rows(xp.sqrt(weights)[:, None] * xp.hstack([x, y]))
    x_norm = xp.hypot(norm(rows[:, :p], 0), xp.sqrt(total) * x_mean)
    max_rank = (weights > 0).sum() - int(intercept)
    graded, order, rank = _pivoted_qr(rows, x_norm, max_rank)

    unit = power_of_two(x_norm.max())
    sorted_right, values, left = lapack.svd(graded[:, order].T / unit)
    kept = (positions(values) < rank) & (values > 0)
    return Spectrum(
        x_mean=x_mean,
        y_mean=y_mean,
        x=x,
        y=y,
        x_norm=x_norm,
        values=xp.where(kept, values * unit, 0),
        right=xp.where(kept[None, :], sorted_right[xp.argsort(order)], 0),
        rotated_y=xp.where(kept[:, None], matmul(left, graded[:, p:]), 0),
    )


def _centre(
    z: Float[Array, "n c"], weights: Float[Array, " n"], intercept: bool
) -> tuple[Float[Array, " c"], Float[Array, "n c"]]:
    """The weighted mean, and the rows less it. A second pass removes the first's rounding."""
    if not intercept:
        return xp.zeros_like(z[0]), z
    share = weights / xp.where(weights.any(), weights.sum(), 1)
    origin = matmul(share, z)
    shifted = z - origin[None, :]
    offset = sum_rows(share[:, None] * shifted)
    return origin + offset, shifted - offset[None, :]


def _reduce_rows(rows: Float[Array, "n c"]) -> Float[Array, "m c"]:
    """At most c rows with the same Gram matrix, by a tree of QR factorisations."""
    c = rows.shape[1]
    size = max(_BLOCK_ROWS, 8 * c)
    while len(rows) > size:
        blocks = xp.pad(rows, ((0, -len(rows) % size), (0, 0))).reshape(-1, size, c)
        rows = lapack.qr_triangle(blocks).reshape(-1, c)
    return lapack.qr_triangle(rows) if len(rows) > c else rows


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


def _pivoted_qr(
    rows: Float[Array, "m c"], x_norm: Float[Array, " p"], max_rank: Int[Array, ""]
) -> tuple[Float[Array, "r c"], Int[Array, " p"], Int[Array, ""]]:
    """Qᵀ[x, y], the order of the features that makes it triangular, and the rank.

    LAPACK's routine would take the rounding left of a large dependent column for a pivot, ahead of
    a sound column in small units. Here a remainder is zeroed as soon as it sinks into its rounding.
    """
    p, row = len(x_norm), positions(rows)
    steps, scale = min(len(rows), p), power_of_two(norm(rows, 0))

    def eliminate(state: _Elimination) -> _Elimination:
        rank, a, noise, turn, remainder = state
        pivot = xp.argmax(remainder * scale[:p])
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

    # Rank is judged against a column's whole norm. Far from zero, a remainder below that threshold
    # may still be well above the rounding of the data and of the factor, and is then kept.
    whole, of_factor = x_norm / scale[:p], FACTOR_EPS * norm(rows[:, :p], 0) / scale[:p]
    noise = epsilon(rows) * xp.maximum(of_factor[None], xp.stack([whole, _RANK_EPS * whole]))
    turn = xp.full_like(x_norm, steps, dtype=np.int32)
    start = measure(row[0], rows / scale[None, :], noise, turn)
    rank, a, _, turn, _ = while_loop(lambda state: (state.remainder > 0).any(), eliminate, start)
    graded = xp.where((row < rank)[:, None], a, 0)[:steps] * scale[None, :]
    return graded, xp.argsort(turn, stable=True), rank
