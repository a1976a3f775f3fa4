"""The inverse Hessian of the free features, updated as one is freed or held.

Write H for the Hessian and C for the matrix of the equalities. The rows of T are a basis of the
steps that move free features only and keep the equalities, and T·H·Tᵀ = I. The columns of P are the
shortest steps in H's norm that change C·coef by a unit vector. So for a negative gradient g and a
shortfall e in the equalities, Newton's step is TᵀT·g + P·e, and the multipliers are Pᵀ·g.

Freeing a feature is a step of Gram-Schmidt, and holding one is a Householder reflection (Goldfarb
and Idnani, 1983). Each costs O(p) for each row of T.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._estimators.sparse.search.quadratic import Quadratic
from linreg_fn._numerics.control import iterate
from linreg_fn._numerics.linalg import epsilon, matmul, norm, reciprocal, root

# A column depends on others if they leave less than this many eps of it: the Rank contract.
RANK_TOLERANCE = 64
# Two passes of Gram-Schmidt are enough unless κ is near 1/eps. Each further one gains 1/(κ·eps).
MOST_PASSES = 8


class Factor(NamedTuple):
    """T, whose rows from `count` on are zero, and P."""

    basis: Float[Array, "k p"]
    right_inverse: Float[Array, "p q"]
    count: Int[Array, ""]  # type: ignore[assignment]


class Direction(NamedTuple):
    """The step that moves one more feature by 1, while the free ones make up for it as they can.

    Attributes:
        step: That step.
        curvature: H·step.
        length: The step's length in H's norm, raised to what rounding leaves if `dependent`.
        drift: C·step, or zeros if the step keeps the equalities.
        dependent: Whether the step changes neither the fit nor the equalities.
    """

    step: Float[Array, " p"]
    curvature: Float[Array, " p"]
    length: Float[Array, ""]
    drift: Float[Array, " q"]
    dependent: Bool[Array, ""]


def empty(room: int, matrix: Float[Array, "q p"]) -> Factor:
    """The factor of no feature, with room for so many rows."""
    basis = jnp.zeros((room, matrix.shape[1]), matrix.dtype)
    return Factor(basis, jnp.zeros_like(matrix.T), jnp.zeros((), np.int32))


def direction_of(
    feature: Int[Array, ""], factor: Factor, quadratic: Quadratic, matrix: Float[Array, "q p"]
) -> Direction:
    """Orthogonalise the unit step of a held `feature` against the factor."""
    eps, norms = epsilon(matrix), quadratic.norm[:-1]

    def restored(step: Array) -> Array:
        return step - matmul(factor.right_inverse, matmul(matrix, step))

    def drifts(step: Array) -> Array:
        size = norm(matmul(jnp.abs(matrix), jnp.abs(step)))
        return norm(matmul(matrix, step)) > RANK_TOLERANCE * eps * size

    def subtract(state: tuple[Array, ...]) -> tuple[Array, ...]:
        passes, step = state[0], restored(state[1])
        curvature = quadratic.curvature(step)
        overlap = matmul(factor.basis, curvature)
        removed = matmul(overlap, overlap)
        length = root(matmul(step, curvature) - removed)
        return passes + 1, step - matmul(overlap, factor.basis), curvature, length, root(removed)

    def unfinished(state: tuple[Array, ...]) -> Array:
        passes, step, _, length, removed = state
        rough = removed > jnp.maximum(length / 64, eps * matmul(norms, jnp.abs(step)))
        return (passes < 2) | (rough & (passes < MOST_PASSES))

    unit, zero = jnp.zeros_like(norms).at[feature].set(1), jnp.zeros((), norms.dtype)
    bare = restored(restored(unit))
    first: tuple[Array, ...] = jnp.zeros((), np.int32), bare, bare, zero, zero
    _, step, curvature, length, _ = iterate(unfinished, subtract, first, reads=(factor, quadratic))

    # Where the equalities fix all their free features, they see only T's rounding in `step`. The
    # bare step has none of that.
    raises_rank = drifts(bare) & drifts(step)
    least = RANK_TOLERANCE * eps * jnp.max(norms * jnp.abs(step))
    dependent = ~raises_rank & (length <= least)
    drift = jnp.where(raises_rank, matmul(matrix, step), 0)
    return Direction(step, curvature, jnp.maximum(length, least), drift, dependent)


def with_free(factor: Factor, direction: Direction) -> Factor:
    """Add a direction: to P if it changes the equalities, and otherwise to T."""
    basis, right_inverse, count = factor
    keeps = ~direction.drift.any()
    scale = jnp.where(keeps, reciprocal(direction.length), 0)
    row = direction.step * scale
    right_inverse -= jnp.outer(row, matmul(direction.curvature * scale, right_inverse))
    inverse_drift = reciprocal(norm(direction.drift))
    right_inverse += jnp.outer(direction.step * inverse_drift, direction.drift * inverse_drift)
    return Factor(basis.at[count].set(row), right_inverse, count + keeps.astype(np.int32))


def with_held(factor: Factor, feature: Int[Array, ""]) -> Factor:
    """Reflect T so that its last row alone moves `feature`, and drop that row."""
    basis, right_inverse, count = factor
    last, size = count - 1, norm(basis[:, feature])
    column = basis[:, feature] / size
    right_inverse -= jnp.outer(matmul(column, basis) / size, right_inverse[feature])
    mirror = column.at[last].add(jnp.copysign(1, column[last]))
    basis -= jnp.outer(mirror / jnp.abs(mirror[last]), matmul(mirror, basis))
    return Factor(
        basis.at[last].set(0).at[:, feature].set(0), right_inverse.at[feature].set(0), last
    )


def factorise(
    first: Bool[Array, " p"],
    then: Bool[Array, " p"],
    room: int,
    quadratic: Quadratic,
    matrix: Float[Array, "q p"],
) -> tuple[Factor, Bool[Array, " p"]]:
    """The factor of the features in `first` and `then`, and which of them were independent.

    It looks at no more features than it has room for.
    """
    order = jnp.argsort(jnp.where(first, 0, jnp.where(then, 1, 2)))
    total = jnp.minimum(jnp.sum(first | then, dtype=np.int32), room + len(matrix))

    def add(state: tuple[Array, Factor, Array]) -> tuple[Array, Factor, Array]:
        at, factor, kept = state
        direction = direction_of(order[at], factor, quadratic, matrix)
        pairs = zip(factor, with_free(factor, direction), strict=True)
        factor = Factor(*(jnp.where(direction.dependent, old, new) for old, new in pairs))
        return at + 1, factor, kept.at[order[at]].set(~direction.dependent)

    start = jnp.zeros((), np.int32), empty(room, matrix), jnp.zeros_like(first)
    reads = first, then, quadratic, matrix
    return iterate(lambda state: state[0] < total, add, start, reads=reads)[1:]
