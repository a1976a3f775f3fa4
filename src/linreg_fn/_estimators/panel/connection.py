"""Connected sets of levels, which say what the dummies determine.

Two levels are connected if a live row has both. Within a connected set of two ways, a constant can
move from the effects of one way to those of the other without changing any row's sum. So one level
of each set is the reference, with effect 0. A further way is taken as a single set.
"""

import operator
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._estimators.panel import kernels
from linreg_fn._estimators.panel.dummies import Way, Ways, by_way
from linreg_fn._numerics import xp
from linreg_fn._numerics.control import iterate
from linreg_fn._solver import on_engine

# The reference of a level that no live row has.
UNUSED = -1

References = tuple[Int[Array, " _"], ...]
"""For each level of each way, its set's reference. The first way's are levels of the second."""


def find_references(ways: Ways, live: Bool[Array, " n"]) -> References:
    """The first level of each connected set, for every level in it."""

    def connect(first: Way, second: Way) -> tuple[Array, Array]:
        return on_engine(connected_sets, kernels.connected_sets, first, second, live)

    constant = Way(np.zeros(len(live), np.int32), 1)  # type: ignore[arg-type]
    if len(ways) == 1:
        return connect(ways[0], constant)[:1]
    return *connect(ways[0], ways[1]), *(connect(constant, way)[1] for way in ways[2:])


def count_free(references: References) -> Int[Array, ""]:
    """The effects that are not references: the rank of D, or with three ways a bound on it."""
    first, *others = references
    free = [
        first != UNUSED,
        *((r != UNUSED) & (r != np.arange(len(r), dtype=r.dtype)) for r in others),
    ]
    return xp.sum(xp.concatenate(free), dtype=np.int32)


def is_determined(ways: Ways, references: References) -> Bool[Array, " n"]:
    """Whether each row's levels are in use, and its first two are in one connected set."""
    sets = [reference[way.codes] for way, reference in zip(ways, references, strict=True)]
    return reduce(operator.and_, [each != UNUSED for each in sets], sets[0] == sets[:2][-1])


def normalised(
    effects: Float[Array, "levels k"], ways: Ways, references: References
) -> list[Float[Array, "_ k"]]:
    """Each way's effects, with the same sum in every row, and 0 at references and unused levels."""
    first, *others = by_way(ways, effects)
    for at, (other, reference) in enumerate(zip(others, references[1:], strict=True)):
        first = first + other[references[0] if at == 0 else xp.max(reference, keepdims=True)]
        others[at] = other - other[reference]
    parts = zip((first, *others), references, strict=True)
    return [xp.where(reference[:, None] == UNUSED, 0, part) for part, reference in parts]


def connected_sets(first: Way, second: Way, live: Bool[Array, " n"]) -> tuple[Array, Array]:
    """For each level of two ways, the least level of the second that is connected to it.

    Each level of the first way joins its levels of the second to the least of them. Trees over the
    second way are then hooked together along those links and flattened (Shiloach and Vishkin).
    """
    spare = second.count  # A level of their own, for dead rows.
    ends = jnp.where(live, second.codes, spare)
    least = jnp.full(first.count, spare, ends.dtype).at[first.codes].min(ends)
    starts = jnp.where(live, least[first.codes], spare)

    def hook(root: Array) -> Array:
        a, b = root[starts], root[ends]
        root = root.at[jnp.maximum(a, b)].min(jnp.minimum(a, b))
        return iterate(lambda up: jnp.any(up != up[up]), lambda up: up[up], root, reads=ends)

    alone = jnp.arange(spare + 1, dtype=ends.dtype)
    root = iterate(lambda root: jnp.any(root[starts] != root[ends]), hook, alone, reads=starts)
    used = jnp.zeros(spare + 1, bool).at[ends].set(live)
    root = jnp.where(used, root, UNUSED)
    return root[least], root[:spare]
