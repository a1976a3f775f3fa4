"""The one factorisation behind a ridge path: an SVD whose small singular values are right.

A ridge penalises coefficients in the caller's units, so the columns cannot be rescaled, and a plain
SVD gives each singular value only to eps times the largest. Householder QR with column pivoting
first sorts the units into a graded triangle, whose SVD by QR iteration has small *relative* errors
(Drmač, "A QR-preconditioned QR SVD method for computing the SVD with high accuracy", 2017).

Nothing here is differentiated.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from linreg_fn._numerics.linalg import epsilon, matmul, norm, power_of_two
from linreg_fn._solver import moments
from linreg_fn._solver.old.inverse import RANK_TOLERANCE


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

    def damped(self, ridge: Float[Array, ""] | float) -> Float[Array, " r"]:
        """√(s² + λ), or 1 past the rank. The squares themselves may overflow."""
        root = jnp.sqrt(jnp.asarray(ridge, self.values.dtype))
        return jnp.where(self.kept, jnp.hypot(self.values, root), 1)


def decompose(
    x: Float[Array, "n p"], y: Float[Array, "n k"], weights: Float[Array, " n"], *, intercept: bool
) -> Spectrum:
    """Factor finite data, in O(np·min(n, p))."""
    n, p = x.shape
    total, root = weights.sum(), jnp.sqrt(weights)[:, None]
    x_mean, x = _centre(x, weights, intercept)
    y_mean, y = _centre(y, weights, intercept)
    if n > p + y.shape[1]:
        reduced = moments(x, y, weights)
        rows = jnp.vstack([jnp.sqrt(total) * (reduced.origin + reduced.offset), reduced.factor])
    else:
        rows = root * jnp.hstack([x, y])

    x_norm = jnp.hypot(norm(rows[:, :p], 0), jnp.sqrt(total) * x_mean)
    max_rank = jnp.count_nonzero(weights) - int(intercept)
    graded, order, rank = _pivoted_qr(rows, x_norm, max_rank)

    unit = power_of_two(x_norm.max())
    sorted_right, values, left = lax.linalg.svd(
        graded[:, order].T / unit, full_matrices=False, algorithm=lax.linalg.SvdAlgorithm.QR
    )
    kept = (jnp.arange(len(values), dtype=rank.dtype) < rank) & (values > 0)
    return Spectrum(
        x_mean=x_mean,
        y_mean=y_mean,
        x=x,
        y=y,
        x_norm=x_norm,
        values=jnp.where(kept, values * unit, 0),
        right=jnp.where(kept[None, :], sorted_right[jnp.argsort(order)], 0),
        rotated_y=jnp.where(kept[:, None], matmul(left, graded[:, p:]), 0),
    )


def _centre(
    z: Float[Array, "n c"], weights: Float[Array, " n"], intercept: bool
) -> tuple[Float[Array, " c"], Float[Array, "n c"]]:
    """The weighted mean, and the rows less it. A second pass removes the first's rounding."""
    if not intercept:
        return jnp.zeros(z.shape[1], z.dtype), z
    share = weights / jnp.where(weights.any(), weights.sum(), 1)
    origin = matmul(share, z)
    shifted = z - origin[None, :]
    offset = matmul(share, shifted)
    return origin + offset, shifted - offset[None, :]


def _pivoted_qr(
    rows: Float[Array, "m c"], x_norm: Float[Array, " p"], max_rank: Int[Array, ""]
) -> tuple[Float[Array, "r c"], Int[Array, " p"], Int[Array, ""]]:
    """Qᵀ[x, y], the order of the features that makes it triangular, and the rank.

    LAPACK's routine would take the rounding left of a large dependent column for a pivot, ahead of
    a sound column in small units. Here a remainder is zeroed as soon as it sinks into its rounding.
    """
    p = len(x_norm)
    steps = min(len(rows), p)
    scale = power_of_two(norm(rows, 0))
    row = jnp.arange(len(rows), dtype=jnp.int32)

    def eliminate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        rank, a, noise, turn, remainder = state
        pivot = jnp.argmax(remainder * scale[:p])
        column = jnp.where(row >= rank, a[:, pivot], 0)
        diagonal = jnp.copysign(remainder[pivot], column[rank])
        v = column.at[rank].add(diagonal)
        a -= jnp.outer(v / (diagonal * v[rank]), matmul(v, a))
        # Each column inherits the rounding of the multiple of the pivot that it has just lost.
        noise = jnp.maximum(noise, jnp.outer(noise[:, pivot], jnp.abs(a[rank, :p] / diagonal)))
        return measure(rank + 1, a, noise.at[:, pivot].set(jnp.inf), turn.at[pivot].set(rank))

    def measure(rank: Array, a: Array, noise: Array, turn: Array) -> tuple[Array, ...]:
        below = (row >= rank)[:, None]
        remainder = jnp.linalg.norm(jnp.where(below, a[:, :p], 0), axis=0)
        only_rounding, dependent = remainder[None, :] <= noise
        a = jnp.where(below & jnp.pad(only_rounding, (0, a.shape[1] - p))[None, :], 0, a)
        spent = dependent | (rank >= max_rank.astype(rank.dtype))
        return rank, a, noise, turn, jnp.where(spent, 0, remainder)

    # Rank is judged against a column's whole norm. Far from zero, a remainder below that threshold
    # may still be well above the rounding of the data and of the factor, and is then kept.
    whole, centred = x_norm / scale[:p], norm(rows[:, :p], 0) / scale[:p]
    rounding = jnp.maximum(RANK_TOLERANCE * centred, whole)
    noise = epsilon(rows) * jnp.stack([rounding, RANK_TOLERANCE * whole])
    start = measure(jnp.int32(0), rows / scale[None, :], noise, jnp.full(p, steps, jnp.int32))
    rank, a, _, turn, _ = lax.while_loop(lambda state: (state[-1] > 0).any(), eliminate, start)
    return jnp.where((row < rank)[:, None], a, 0)[:steps] * scale[None, :], jnp.argsort(turn), rank
