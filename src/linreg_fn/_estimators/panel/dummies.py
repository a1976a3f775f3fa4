"""The matrix D of dummies, with a column for each level of each way. It is never formed."""

import operator
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass
from jaxtyping import Float, Int

from linreg_fn._runtime.double_word import DoubleWord
from linreg_fn._runtime.linalg import epsilon, power_of_two, reciprocal
from linreg_fn._runtime.namespace import as_operand, positions, xp
from linreg_fn._runtime.placement import is_numpy

# In eps of a column's norm: a few operations made the data, and each of them rounded.
DATA_ROUNDING = 16
# Equal terms round one way, so a running sum of m of them errs by up to m/4 eps. The rows of a
# level are therefore dealt among partial sums of about this many terms.
_RUN = 64


@register_dataclass
@dataclass(frozen=True, eq=False)
class Way:
    """One set of fixed effects: each row's level, from 0 to `count` − 1."""

    codes: Int[Array, " n"]
    count: int = field(metadata={"static": True})


Ways = tuple[Way, ...]


class Dummies(NamedTuple):
    """D, as the kernel takes it."""

    ways: Ways

    @property
    def levels(self) -> Int[Array, "q n"]:
        """Each row's level in each way, where those of all the ways are numbered together."""
        starts = np.cumsum([0, *(way.count for way in self.ways[:-1])], dtype=np.int32)
        return xp.stack([way.codes for way in self.ways]) + starts[:, None]

    @property
    def eliminated(self) -> int:
        """The number of levels of the first way."""
        return self.ways[0].count


class Projection(NamedTuple):
    """The least-squares fit of some columns on the dummies. Norms are weighted.

    Attributes:
        residual: The columns less their fit.
        effects: The coefficients of the dummies, way after way. Only D·effects is unique.
        norm: The norm of each column.
        residual_norm: The norm of each residual.
        error: An estimate of the relative error that iterating leaves in each residual. It is inf
            where the iteration did not converge.
    """

    residual: Float[Array, "n k"]
    effects: Float[Array, "levels k"]
    norm: Float[Array, " k"]
    residual_norm: Float[Array, " k"]
    error: Float[Array, " k"]

    @property
    def noise(self) -> Float[Array, " k"]:
        """The norm of each residual's error: the data's own rounding, and the iteration's."""
        return DATA_ROUNDING * epsilon(self.norm) * self.norm + self.error * self.residual_norm


def by_way(ways: Ways, values: Array) -> list[Array]:
    """Cut values for all the levels into those of each way."""
    return list(xp.split(values, list(accumulate(way.count for way in ways[:-1]))))


def at_rows(ways: Ways, values: Array) -> list[Array]:
    """For each way, the value of each row's level."""
    return [part[way.codes] for way, part in zip(ways, by_way(ways, values), strict=True)]


def row_sums(ways: Ways, effects: Float[Array, "levels k"]) -> Float[Array, "n k"]:
    """D·effects."""
    return reduce(operator.add, at_rows(ways, effects))


def level_sums(ways: Ways, rows: Float[Array, "n k"]) -> Float[Array, "levels k"]:
    """Dᵀ·rows."""
    if is_numpy(rows):
        sums = [[np.bincount(way.codes, column, way.count) for column in rows.T] for way in ways]
        return as_operand(np.hstack(sums).T.astype(rows.dtype))
    return jnp.concatenate([_partial_sums(way, rows).sum(0) for way in ways])


def exact_level_sums(ways: Ways, rows: Float[Array, "n k"]) -> Float[Array, "levels k"]:
    """Dᵀ·rows, to its own last digits however much cancels.

    Each term is split into a head, on a grid of at least eps·Σ|terms|, and a tail. Every partial
    sum of the heads is exact, and the tails are too small for their rounding to matter.
    """

    def of_way(way: Way) -> Array:
        sizes = power_of_two(_partial_sums(way, jnp.abs(rows)))
        grid = 2 * epsilon(rows) * sizes[_lanes(way)[1], way.codes]
        heads = grid * jnp.rint(rows * reciprocal(grid))
        sums = DoubleWord.of(_partial_sums(way, heads)) + _partial_sums(way, rows - heads)
        return sums.sum().hi

    return jnp.concatenate([of_way(way) for way in ways])


def heaviest_rows(way: Way, weights: Float[Array, " n"]) -> Int[Array, " n"]:
    """For each row, one of the greatest weight in its level."""
    greatest = jnp.zeros(way.count, weights.dtype).at[way.codes].max(weights)
    rows = jnp.where(weights == greatest[way.codes], positions(weights), 0)
    return jnp.zeros(way.count, rows.dtype).at[way.codes].max(rows)[way.codes]


def _lanes(way: Way) -> tuple[int, Array]:
    """How many partial sums a level has, and which of them each row joins."""
    # An odd number rarely shares a factor with the period of a balanced panel.
    count = len(way.codes) // (_RUN * way.count) | 1
    return count, jnp.arange(len(way.codes), dtype=way.codes.dtype) % count


def _partial_sums(way: Way, rows: Float[Array, "n k"]) -> Float[Array, "lanes count k"]:
    count, lane = _lanes(way)
    return jnp.zeros((count, way.count, rows.shape[1]), rows.dtype).at[lane, way.codes].add(rows)
