"""The one factorisation behind a ridge path: an SVD whose small singular values are right.

A ridge penalises coefficients in the caller's units, so the columns cannot be rescaled, and a plain
SVD gives each singular value only to eps times the largest. Householder QR with column pivoting
first sorts the units into a graded triangle, whose SVD by QR iteration has small *relative* errors
(Drmač, "A QR-preconditioned QR SVD method for computing the SVD with high accuracy", 2017).

The solver's factor cannot stand in for this one. It is an inverse, so rounding it costs the large
singular values κ·eps, and those are the ones that a ridge keeps. Nothing here is differentiated.
"""

from typing import NamedTuple

from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.rows import Rows
from linreg_fn._estimators.pivoting import centre, pivoted_qr, reduce_rows
from linreg_fn._runtime import lapack
from linreg_fn._runtime.linalg import epsilon, matmul, norm, power_of_two
from linreg_fn._runtime.namespace import positions, xp

# Householder's rounding leaves up to about 40 eps of a dependent column's centred norm, with 1,000
# columns. Less than this many is taken for rounding.
FACTOR_EPS = 100.0
# The Rank contract calls a column dependent below 1 eps of its whole norm, and independent from 20.
_RANK_EPS = 10.0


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


def decompose(rows: Rows, *, intercept: bool) -> Spectrum:
    """Factor `clean` rows, in O(np·min(n, p))."""
    p, weights = rows.x.shape[1], rows.row_weights
    x_mean, x = centre(rows.x, weights, intercept)
    y_mean, y = centre(rows.y, weights, intercept)
    roots = xp.sqrt(weights)[:, None]
    few = reduce_rows(roots * x, roots * y)
    spread = norm(few[:, :p], 0)
    x_norm = xp.hypot(spread, xp.sqrt(weights.sum()) * x_mean)
    # Rank is judged against a column's whole norm. Far from zero, a remainder below that threshold
    # may still be well above the rounding of the data and of the factor, and is then kept.
    eps = epsilon(few)
    noise = xp.maximum(
        FACTOR_EPS * eps * spread[None], xp.stack([eps * x_norm, _RANK_EPS * eps * x_norm])
    )
    graded, order, rank = pivoted_qr(few, noise, (weights > 0).sum() - int(intercept))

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
