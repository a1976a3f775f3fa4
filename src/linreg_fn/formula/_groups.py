"""Ways of dividing rows into groups: the levels of an effect, or clusters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linreg_fn._data.labels import Grouping
from linreg_fn._estimators.losses.separation import in_finite_levels
from linreg_fn._estimators.panel.dummies import Way
from linreg_fn._runtime.namespace import as_operand
from linreg_fn._runtime.placement import Numbers
from linreg_fn.formula._frames import Floats, Mask

Codes = NDArray[np.int32]


def combine(labels: Sequence[Any]) -> Grouping:
    """The levels of one categorical, or the combinations that occur of several.

    The levels are a pandas index of labels, or of tuples of them.
    """
    codes = labels[0].codes.astype(np.int32, copy=False)
    if len(labels) == 1:
        return Grouping(codes, len(labels[0].categories), labels[0].categories)
    for further in labels[1:]:
        codes = intersect(codes, further.codes)
    _, first = np.unique(codes, return_index=True)
    levels = pd.MultiIndex.from_arrays([np.asarray(each[first]) for each in labels])
    return Grouping(codes, len(levels), levels)


def intersect(a: Codes, b: Codes) -> Codes:
    """Codes for the pairs that occur, in their order."""
    pairs = a.astype(np.int64) * (int(b.max(initial=0)) + 1) + b
    return np.asarray(pd.factorize(pairs, sort=True)[0], np.int32)


def idle_rows(ways: list[Grouping], repeated: Mask, sides: Floats | None) -> tuple[Mask, Mask]:
    """The `lone_rows`, and those of levels whose effect is infinite, given a family's `sides`.

    Dropping either kind may make more of the other.
    """
    lone, infinite = np.zeros((2, len(repeated)), bool)
    if sides is None:
        return lone_rows([way.codes for way in ways], repeated), infinite
    dummies = tuple(Way(as_operand(way.codes), way.count) for way in ways)
    while True:
        live = as_operand(~(lone | infinite))
        kept = np.asarray(in_finite_levels(dummies, as_operand(sides), live))
        infinite = ~(kept | lone)
        lone[kept] = lone_rows([way.codes[kept] for way in ways], repeated[kept])
        if not lone[kept].any():
            return lone, infinite


def lone_rows(ways: list[Numbers], repeated: Mask) -> Mask:
    """The rows that are alone in a level, or come to be as such rows are dropped.

    Each level keeps the count and the sum of its rows' positions. At a count of 1 the sum is the
    row, so a round costs only as much as it drops, however long a chain of rounds is. A row that
    is `repeated` counts twice, and so is never alone.
    """
    n = len(repeated)
    lone = np.zeros(n, bool)
    counts = [np.bincount(codes) for codes in ways]
    for codes, count in zip(ways, counts, strict=True):
        np.add.at(count, codes[repeated], 1)
    if not any((count == 1).any() for count in counts):
        return lone
    sums = [np.zeros_like(count) for count in counts]
    for codes, total in zip(ways, sums, strict=True):
        np.add.at(total, codes, np.arange(n))
    found = [total[count == 1] for count, total in zip(counts, sums, strict=True)]
    while len(rows := np.unique(np.concatenate(found))):
        lone[rows], found = True, []
        for codes, count, total in zip(ways, counts, sums, strict=True):
            levels = codes[rows]
            np.subtract.at(count, levels, 1)
            np.subtract.at(total, levels, rows)
            found.append(total[levels[count[levels] == 1]])
    return lone
