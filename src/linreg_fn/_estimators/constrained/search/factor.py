"""The inverse Hessian of the free features, updated as one is freed or held.

Write H for the Hessian. The rows of T are a basis of the steps that move free features only and
keep the equalities, and T·H·Tᵀ = I. So for a negative gradient g, Newton's step is TᵀT·g. What T
has for a basic feature is right only beside its other entries, so each step is `completed` anew.

Freeing a feature is a step of Gram-Schmidt, and holding one is a Householder reflection (Goldfarb
and Idnani, 1983). Each costs O(p) for each row of T.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._estimators.constrained.search.program import RANK_TOLERANCE
from linreg_fn._estimators.constrained.search.quadratic import Quadratic
from linreg_fn._estimators.constrained.search.tableau import Tableau
from linreg_fn._runtime.control import iterate
from linreg_fn._runtime.linalg import epsilon, matmul, norm, power_of_two, reciprocal, root

# Two passes of Gram-Schmidt are enough unless κ is near 1/eps. Each further one gains 1/(κ·eps).
MOST_PASSES = 8


class Factor(NamedTuple):
    """T, whose rows from `count` on are zero."""

    basis: Float[Array, "k p"]
    count: Int[Array, ""]  # type: ignore[assignment]


class Direction(NamedTuple):
    """The step that moves one more feature, while the free ones make up for it as they can.

    Attributes:
        step: That step.
        length: Its length in H's norm, raised to what rounding leaves if `dependent`.
        dependent: Whether the step leaves the fit as it is.
    """

    step: Float[Array, " p"]
    length: Float[Array, ""]
    dependent: Bool[Array, ""]


def empty(room: int, like: Float[Array, " p"]) -> Factor:
    """The factor of no feature, with room for so many rows."""
    return Factor(jnp.zeros((room, len(like)), like.dtype), jnp.zeros((), np.int32))


def direction_of(
    feature: Int[Array, ""], factor: Factor, quadratic: Quadratic, tableau: Tableau
) -> Direction:
    """Orthogonalise the unit step of a held `feature`, which no leftover row has, against T."""
    norms = quadratic.norm[:-1]
    eps, zero = epsilon(norms), jnp.zeros((), norms.dtype)

    def subtract(state: tuple[Array, ...]) -> tuple[Array, ...]:
        passes, step = state[0], tableau.completed(state[1]).hi
        curvature = quadratic.curvature(step)
        overlap = matmul(factor.basis, curvature)
        removed = matmul(overlap, overlap)
        length = root(matmul(step, curvature) - removed)
        return passes + 1, step - matmul(overlap, factor.basis), length, root(removed)

    def unfinished(state: tuple[Array, ...]) -> Array:
        passes, step, length, removed = state
        rough = removed > jnp.maximum(length / 64, eps * matmul(norms, jnp.abs(step)))
        return (passes < 2) | (rough & (passes < MOST_PASSES))

    # However far the basic features follow, the step's squares stay in range.
    bare = jnp.zeros_like(norms).at[feature].set(1 / power_of_two(tableau.widened(norms)[feature]))
    first: tuple[Array, ...] = jnp.zeros((), np.int32), bare, zero, zero
    _, step, length, _ = iterate(unfinished, subtract, first, reads=(factor, quadratic, tableau))
    least = jnp.maximum(RANK_TOLERANCE * eps, quadratic.resolution) * jnp.max(norms * jnp.abs(step))
    return Direction(step, jnp.maximum(length, least), length <= least)


def with_free(factor: Factor, direction: Direction, wanted: Bool[Array, ""]) -> Factor:
    """Add a direction to T, if it is `wanted`."""
    row = jnp.where(wanted, direction.step * reciprocal(direction.length), 0)
    return Factor(factor.basis.at[factor.count].add(row), factor.count + wanted.astype(np.int32))


def with_held(factor: Factor, feature: Int[Array, ""], tableau: Tableau) -> Factor:
    """Reflect T so that its last row alone moves `feature`, and drop that row. It may have none."""
    basis, count = factor
    column = matmul(basis, tableau.follows(feature)) if len(tableau.basic) else basis[:, feature]
    last, size = count - 1, norm(column)
    mirror = (column / size).at[last].add(jnp.copysign(1, column[last]))
    reflected = basis - jnp.outer(mirror / jnp.abs(mirror[last]), matmul(mirror, basis))
    basis = jnp.where(size > 0, reflected.at[last].set(0), basis)
    return Factor(basis.at[:, feature].set(0), jnp.where(size > 0, last, count))


def factorise(
    first: Bool[Array, " p"],
    then: Bool[Array, " p"],
    room: int,
    quadratic: Quadratic,
    tableau: Tableau,
) -> tuple[Factor, Bool[Array, " p"]]:
    """The factor of the features in `first` and `then`, and which of them were independent.

    `tableau` is theirs. It looks at no more features than it has room for.
    """
    basic = tableau.with_basic(jnp.zeros_like(first), jnp.array(True))
    order = jnp.argsort(jnp.where(basic, 2, jnp.where(first, 0, jnp.where(then, 1, 2))))
    total = jnp.minimum(jnp.sum((first | then) & ~basic, dtype=np.int32), room)

    def add(state: tuple[Array, Factor, Array]) -> tuple[Array, Factor, Array]:
        at, factor, kept = state
        direction = direction_of(order[at], factor, quadratic, tableau)
        independent = ~direction.dependent
        return (
            at + 1,
            with_free(factor, direction, independent),
            kept.at[order[at]].set(independent),
        )

    start = jnp.zeros((), np.int32), empty(room, quadratic.ridge), basic
    reads = first, then, quadratic, tableau
    return iterate(lambda state: state[0] < total, add, start, reads=reads)[1:]
