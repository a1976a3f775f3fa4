"""The within transformation: `Rows` → `Rows`, with the fixed effects taken out of every column."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.faults import check_status
from linreg_fn._data.labels import read_groups, split_ways
from linreg_fn._data.reading import static_integer
from linreg_fn._data.rows import Rows, clean, usable_rows
from linreg_fn._data.status import Status
from linreg_fn._estimators.panel.connection import (
    Sets,
    connect,
    count_free,
    is_determined,
    normalised,
)
from linreg_fn._estimators.panel.dummies import Projection, Way, Ways, row_sums
from linreg_fn._estimators.panel.iteration import MAX_STEPS
from linreg_fn._estimators.panel.noise import NoisyColumns, NoisyRows, side_by_side
from linreg_fn._estimators.panel.projection import project
from linreg_fn._runtime.control import when
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.linalg import epsilon
from linreg_fn._runtime.namespace import as_operand, stop_gradient, xp, zero_unless
from linreg_fn._runtime.placement import check_room, is_numpy, is_traced, unsplit

# Every level takes memory, whether or not a row has it. Far more of them than rows means raw ids.
MAX_LEVELS = 2**22

NumGroups = int | Sequence[int] | None


class Effects(NamedTuple):
    """What `absorb` took out of the columns of x and then of y. It is linear in them."""

    values: Float[Array, "levels c"]
    ways: Ways
    sets: Sets

    def by_way(self) -> list[Float[Array, "_ c"]]:
        """The effects of each way's levels, as `group_effects` gives them."""
        return normalised(self.values, self.ways, self.sets)


def read_ways(
    groups: object,
    num_groups: object,
    rows: Rows,
    names: tuple[str, str] = ("groups", "num_groups"),
) -> Ways:
    """Each way's codes. `names` are those of the two arguments."""
    argument, count_argument = names
    columns = split_ways(groups, argument, len(rows))
    counts = _read_counts(num_groups, len(columns), len(rows), names)
    found = [
        read_groups(column, name, len(rows), rows.weights, count, count_argument)
        for (name, column), count in zip(columns.items(), counts, strict=True)
    ]
    return tuple(Way(as_operand(each.codes), each.count) for each in found)


def absorb(rows: Rows, ways: Ways) -> tuple[NoisyRows, Effects]:
    """x and y less their fit on the dummies, and the effects of that fit. A concrete fault raises.

    The result is 0 in a column that the effects absorb, and in a dead row whose fit the live rows
    do not determine. Such a row's weight has no derivative.
    """
    source = rows.source
    check_room(*(((way.count, rows.x.shape[1] + rows.y.shape[1]), rows.x.dtype) for way in ways))
    rows, ways, usable, live = labelled(rows, ways)
    sets = connect(ways, live)
    rows, determined = _determined(rows, ways, sets, usable, live)
    projection = project(side_by_side(rows.x, rows.y), rows.row_weights, ways)
    within = _within(rows, projection, ways, sets, determined)

    def explain(status: Status) -> str | None:
        return _not_converged(rows) if status == Status.NOT_CONVERGED else None

    check_status(within.status, source, within, explain=explain)
    return replace(within, source=source), Effects(projection.effects, ways, sets)


def _read_counts(num_groups: object, ways: int, n: int, names: tuple[str, str]) -> list[int | None]:
    if num_groups is None:
        return [None] * ways
    groups, argument = names
    given = np.ravel(np.array(num_groups, object)) if not is_traced(num_groups) else [num_groups]
    counts = [static_integer(count, argument) for count in given]
    if np.ndim(num_groups) == 0:  # type: ignore[arg-type]
        counts *= ways
    if len(counts) != ways:
        raise ValueError(
            f"{argument} must be an integer, or one for each of the {ways} columns of {groups}, "
            f"not {len(counts)} of them."
        )
    most = max(n, MAX_LEVELS)
    for count in counts:
        if not 1 <= count <= most:
            raise ValueError(f"{argument} must be from 1 to {most}, not {count}.")
    return [*counts]


@intermediate
def labelled(rows: Rows, ways: Ways) -> tuple[Rows, Ways, Bool[Array, " n"], Bool[Array, " n"]]:
    """Clean rows, their ways, and which are usable and live. One with no label gets level 0."""
    rows, ways = jax.tree.map(unsplit, (rows, ways))
    usable = reduce(operator.and_, (way.codes < way.count for way in ways), usable_rows(rows))
    ways = tuple(Way(zero_unless(way.codes, usable), max(way.count, 1)) for way in ways)
    return clean(rows, usable), ways, usable, rows.row_weights > 0


@intermediate
def _determined(
    rows: Rows, ways: Ways, sets: Sets, usable: Array, live: Array
) -> tuple[Rows, Bool[Array, " n"]]:
    """Given any weight, an undetermined row would be fitted exactly, and change no other."""
    determined = when(~xp.all(live), lambda live: live | (usable & is_determined(ways, sets)), live)
    return replace(rows, weights=zero_unless(rows.row_weights, determined)), determined


@intermediate
def _within(
    rows: Rows, projection: Projection, ways: Ways, sets: Sets, determined: Array
) -> NoisyRows:
    residual, spread = (
        zero_unless(projection.residual, determined[:, None]),
        projection.residual_norm,
    )
    gone, live = spread <= projection.noise, rows.row_weights > 0
    residual = when(xp.any(gone), _without_noise, residual, gone, projection.effects, ways, live)
    both = NoisyColumns(residual, xp.zeros_like(spread), spread, projection.noise)
    x, y = both.split(rows.x.shape[1])
    within = NoisyRows.of(rows, x, y, count_free(sets), intercept=False)
    stalled = (within.status == Status.OK.value) & ~xp.all(xp.isfinite(projection.error))
    return replace(within, status=xp.where(stalled, Status.NOT_CONVERGED.value, within.status))


def _without_noise(residual: Array, gone: Array, effects: Array, ways: Ways, live: Array) -> Array:
    """Make an absorbed column 0, or a fit would take its noise for data. Derivatives stay.

    Beside one huge level, all the others are below the column's noise. So each live row must also
    have lost half of the digits of its own effects.
    """

    def noise(fixed: Array, effects: Array, gone: Array) -> Array:
        lost = xp.abs(fixed) <= epsilon(fixed) ** 0.5 * row_sums(ways, xp.abs(effects))
        return xp.where((gone & xp.all(lost | ~live[:, None], 0))[None] & lost, fixed, 0)

    if not is_numpy(residual, gone):
        return residual - noise(*stop_gradient((residual, effects)), gone)
    # NumPy can skip the other columns, and is slow on short rows.
    kept = np.copy(residual)
    for at in np.flatnonzero(gone)[:, None]:
        kept[:, at] -= noise(residual[:, at], effects[:, at], gone[at])
    return as_operand(kept)


def _not_converged(rows: Rows) -> str:
    return (
        f"The effects did not converge: the panel is too weakly connected for {MAX_STEPS:,} steps "
        f"in {rows.x.dtype}. Long chains of levels with few rows in common, and weights of very "
        "different sizes, are the causes. Merge or drop such levels."
    )
