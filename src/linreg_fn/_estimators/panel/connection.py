"""Connected sets of levels, which say what the dummies determine.

Two levels are connected if a live row has both. Within a connected set of two ways, a constant can
move from the effects of one way to those of the other without changing any row's sum. So each set
is a null vector of the dummies D. One of its levels is its reference, and names it.
"""

import operator
from functools import reduce
from itertools import combinations

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._estimators.panel.dummies import Way, Ways, by_way
from linreg_fn._runtime.control import iterate
from linreg_fn._runtime.kernel import Kernel
from linreg_fn._runtime.namespace import positions, xp

# The reference of a level that no live row has.
UNUSED = -1

Sets = dict[tuple[int, int], tuple[Int[Array, " _"], Int[Array, " _"]]]
"""For each pair of ways, the references of the levels of both. They are levels of the second."""


def connect(ways: Ways, live: Bool[Array, " n"]) -> Sets:
    """The connected sets of each pair of ways. A single way is paired with itself."""
    pairs = list(combinations(range(len(ways)), 2)) or [(0, 0)]
    return {(i, j): _CONNECTED_SETS(ways[i], ways[j], live) for i, j in pairs}


def count_free(sets: Sets) -> Int[Array, ""]:
    """The levels in use, less the heaviest spanning tree over the ways: at least the rank of D.

    A pair of ways weighs its number of sets. Along a tree their null vectors are independent, since
    only one pair touches a leaf. With two ways, or nested ones, there are no others.
    """
    used = _used(sets)
    levels = xp.sum(xp.concatenate(used), dtype=np.int32)

    def weight(i: int, j: int) -> Array:
        if i == j:
            return xp.zeros_like(levels)
        references = sets[min(i, j), max(i, j)][1]
        return xp.sum(references == positions(references), dtype=np.int32)

    ways = range(len(used))
    return levels - _heaviest_tree(xp.stack([xp.stack([weight(i, j) for j in ways]) for i in ways]))


def is_determined(ways: Ways, sets: Sets) -> Bool[Array, " n"]:
    """Whether each row's levels are in use, and each pair of them is in one connected set."""
    pairs = [(a[ways[i].codes], b[ways[j].codes]) for (i, j), (a, b) in sets.items()]
    return reduce(operator.and_, [(a == b) & (a != UNUSED) for a, b in pairs])


def normalised(
    effects: Float[Array, "levels k"], ways: Ways, sets: Sets
) -> list[Float[Array, "_ k"]]:
    """Each way's effects, with the same sum in every row, and 0 at references and unused levels.

    The second way has a reference in each of its sets with the first. A further one has one in all.
    """
    (first, *others), used = by_way(ways, effects), _used(sets)
    for at, other in enumerate(others):
        of_first, of_other = sets[0, 1] if at == 0 else [xp.argmax(used[at + 1])[None]] * 2
        first, others[at] = first + other[of_first], other - other[of_other]
    parts = zip((first, *others), used, strict=True)
    return [xp.where(in_use[:, None], part, 0) for part, in_use in parts]


def cancelling(shifts: list[Float[Array, " _"]], sets: Sets) -> list[Float[Array, " _"]]:
    """Effects of one way or two whose sum is 0 in every live row. There are no others.

    `shifts` has any number for each level. Each connected set moves that of its reference from the
    second way to the first.
    """
    if len(shifts) == 1:
        return [xp.zeros_like(shifts[0])]
    of_first, of_second = sets[0, 1]
    return [shifts[1][of_first], -shifts[1][of_second]]


def _used(sets: Sets) -> list[Bool[Array, " _"]]:
    """For each way, the levels that a live row has."""
    references = {at: each for pair in sets for at, each in zip(pair, sets[pair], strict=True)}
    return [references[at] != UNUSED for at in sorted(references)]


def _heaviest_tree(weights: Int[Array, "q q"]) -> Int[Array, ""]:
    """The weight of the heaviest spanning tree, grown by the heaviest edge out of it (Prim)."""
    nodes = positions(weights)
    joined, total = nodes == 0, xp.zeros_like(weights[0, 0])
    for _ in range(len(weights) - 1):
        reach = xp.max(xp.where(joined[:, None] & ~joined[None], weights, -1), 0)
        joined, total = joined | (nodes == xp.argmax(reach).astype(np.int32)), total + xp.max(reach)
    return total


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


_CONNECTED_SETS = Kernel(
    symbol="connected_sets",
    portable=connected_sets,
    result=lambda arrays, *_: (arrays["of_first"], arrays["of_second"]),
    lengths=lambda first, second, _: {"a": first.count, "b": second.count},
)
