"""G⁺, the map from Xᵀy to coefficients, for the centred G = XᵀWX + ridge, held as factors."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._numerics.linalg import (
    epsilon,
    inverse_transposed,
    largest_eigenvalues,
    largest_of,
    matmul,
    reciprocal,
    short_matmul,
    total_of,
)

# A column is dependent when the others leave less than this many eps of its norm. The contract
# allows 1 to 200; the rounding of a factor of 1,000 columns reaches about 40.
RANK_TOLERANCE = 100.0
# The largest row sum of a matrix is at most √p times its norm. Up to this p, that overstates a
# condition number by less than 6, and is much quicker than iterating.
FEW_COLUMNS = 32


class Columns(NamedTuple):
    """The columns z = [x, y] in the solver's frame. Without an intercept, nothing is centred.

    Attributes:
        offset: The weighted mean of the shifted columns.
        mean: The weighted mean of the columns.
        squares: Their centred, weighted sums of squares.
        centred: The norms of the centred features, ridge rows included.
        norms: The norms of the features as given, ridge rows included: the contract's D.
        y_norm: The norms of the outputs as given.
        ones: The norm of the ones column, or 0 without one.
    """

    offset: Float[Array, " c"]
    mean: Float[Array, " c"]
    squares: Float[Array, " c"]
    centred: Float[Array, " p"]
    norms: Float[Array, " p"]
    y_norm: Float[Array, " k"]
    ones: Float[Array, ""]

    @property
    def along_ones(self) -> Float[Array, " p"]:
        """The component of each feature along the ones column."""
        return self.ones * self.mean[: len(self.norms)]


class Penalised(NamedTuple):
    """The penalised columns of a wide design, once the free ones are projected out.

    With Z those columns over √ridge, (ZᵀZ + I)⁻¹ = V·CᵀC·Vᵀ + (I − VVᵀ) for `basis` V, `core` C.
    `coupling` holds their components along the free columns, and `damping` is 1/√ridge.
    """

    basis: Float[Array, "p m"]
    core: Float[Array, "m m"]
    coupling: Float[Array, "m p"]
    damping: Float[Array, " p"]


class Inverse(NamedTuple):
    """G⁺ = FᵀF for `whitener` F, plus the `penalised` part of a wide design, and G's rank.

    `row_space` has orthonormal rows that span, in the caller's units, what the data determine of
    the features that are not estimable. `null_vector` is as in `Geometry`.
    """

    whitener: Float[Array, "m p"]
    row_space: Float[Array, "m p"]
    null_vector: Float[Array, " p"]
    rank: Int[Array, ""]
    estimable: Bool[Array, " p"]
    intercept_estimable: Bool[Array, ""]
    penalised: Penalised | None = None

    def __call__(self, g: Float[Array, "p k"]) -> Float[Array, "p k"]:
        """G⁺g."""
        free = short_matmul(self.whitener, g)
        if self.penalised is None:
            return short_matmul(free.T, self.whitener).T
        basis, core, coupling, damping = self.penalised
        g = damping[:, None] * (g - matmul(coupling.T, free))
        inside = matmul(basis.T, g)
        outside = g - matmul(basis, inside)
        # What rounding left inside the basis is far larger than the answer there: project again.
        inside = matmul(core.T, matmul(core, inside)) - matmul(basis.T, outside)
        w = damping[:, None] * (outside + matmul(basis, inside))
        return w + matmul(self.whitener.T, free - matmul(coupling, w))


class Conditioning(NamedTuple):
    """Estimates of how much a design magnifies errors.

    Attributes:
        largest: The largest singular value of the centred, unit-scaled features.
        centred: One over their smallest nonzero singular value.
        whole: The same for the unit-scaled design as given, with its ones column.
    """

    largest: Float[Array, ""]
    centred: Float[Array, ""]
    whole: Float[Array, ""]


def describe(shift: Array, offset: Array, squares: Array, ridge: Array, ones: Array) -> Columns:
    """Work out the norms of columns from their means and their centred sums of squares."""
    p, mean, squares = len(ridge), shift + offset, jnp.maximum(squares, 0)
    centred, raw = squares[:p] + ridge, squares + jnp.square(ones * mean)
    norms, y_norm = jnp.sqrt(raw[:p] + ridge), jnp.sqrt(raw[p:])
    return Columns(offset, mean, squares, jnp.sqrt(centred), norms, y_norm, ones)


def full_rank(factor: Float[Array, "p p"], columns: Columns) -> tuple[Inverse, Bool[Array, ""]]:
    """Invert a triangular factor of G, and say whether its columns are indeed independent."""
    whitener, p = inverse_transposed(factor), len(factor)
    # What the other columns leave of column j, relative to its norm, is 1/‖Fⱼ·Dⱼ‖.
    inflation = total_of(jnp.square(whitener * columns.norms[None]))
    independent = jnp.all(inflation < (RANK_TOLERANCE * epsilon(factor)) ** -2)
    inverse = Inverse(
        whitener=whitener,
        row_space=jnp.zeros_like(whitener),
        null_vector=jnp.zeros(p, factor.dtype),
        rank=jnp.asarray(p, jnp.int32),
        estimable=jnp.ones(p, bool),
        intercept_estimable=jnp.array(True),
    )
    return inverse, independent


def conditioning(normal: Float[Array, "p p"], inverse: Inverse, columns: Columns) -> Conditioning:
    """Estimate the extreme singular values, given G as `normal`."""
    if len(normal) > FEW_COLUMNS:
        return power_conditioning(partial(matmul, normal), inverse, columns)

    def row_sum_norm(matrix: Array, sizes: Array) -> Array:
        return largest_of(total_of(jnp.abs(matrix) * sizes[:, None]) * sizes)

    explicit = short_matmul(inverse.whitener.T, inverse.whitener)
    largest = row_sum_norm(normal, reciprocal(columns.centred))
    smallest = (row_sum_norm(explicit, sizes) for sizes in (columns.centred, columns.norms))
    return _from_eigenvalues(inverse, columns, largest, *smallest)


def power_conditioning(
    times: Callable[[Array], Array], inverse: Inverse, columns: Columns
) -> Conditioning:
    """The same by power iteration, given the map `times`, v ↦ Gv."""
    sizes = jnp.stack([reciprocal(columns.centred), columns.centred, columns.norms], axis=1)

    def three_maps(v: Array) -> Array:
        v *= sizes
        return sizes * jnp.concatenate([times(v[:, :1]), inverse(v[:, 1:])], axis=1)

    return _from_eigenvalues(inverse, columns, *largest_eigenvalues(three_maps, sizes))


def _from_eigenvalues(
    inverse: Inverse, columns: Columns, largest: Array, centred: Array, uncentred: Array
) -> Conditioning:
    along = columns.along_ones[:, None]
    level = total_of((along * inverse(along))[:, 0])
    intercept = (columns.ones > 0).astype(along.dtype) + jnp.abs(level)
    return Conditioning(jnp.sqrt(largest), jnp.sqrt(centred), jnp.sqrt(uncentred + intercept))
