"""The `Pairs` of Newey and West: rows pair up if they are near in time."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from linreg_fn._inference.sandwich import Products
from linreg_fn._inference.scores import Scores
from linreg_fn._inference.squares import Windows, square_windows
from linreg_fn._runtime.namespace import positions, set_at, xp
from linreg_fn._runtime.placement import is_numpy
from linreg_fn._runtime.records import register_record

LAGS_RANGE = "lags must be at least 0 and less than the number of live rows."
TIMES_RANGE = (
    "times spans too many periods: at most 2³⁰ fit with x64 off, and 2⁶² with it on. Divide them "
    "by their step."
)


@register_record
@dataclass(frozen=True, eq=False)
class Lagged:
    """Rows near in time pair up: Σ (1 − |s − t|/(lags + 1))₊ ψ_s ψ_tᵀ, counted in live rows.

    Rows s and t share lags + 1 − |s − t| windows of lags + 1 rows. So this is the sum of the
    windows' squared totals over lags + 1, at the same cost for any number of lags.

    Attributes:
        lags: The longest lag that counts.
    """

    kind: ClassVar[str] = "HAC"

    lags: Int[Array, ""] | int

    def products(self, scores: Scores) -> Products:
        _refuse_counts(scores)
        n, live = len(scores), scores.live
        order = None if scores.rows.weights is None else xp.argsort(~live, stable=True)
        lags = xp.clip(xp.asarray(self.lags), -1, n).astype(np.int32)
        span = (xp.maximum(lags, 0) + 1).astype(scores.unit.dtype)
        # A window ends at each row, and `lags` more after the last. Any further ones are empty.
        count = n + max(int(lags), 0) if is_numpy(lags) else 2 * n
        ends = positions(xp.zeros_like(live, shape=count))
        windows = _as_windows(order, xp.clip(ends - lags, 0, n), xp.minimum(ends + 1, n))
        covariance, total = square_windows(scores, windows)
        faults = {"lags": (lags < 0) | (lags >= total.live)}
        return Products(covariance / span, scores.terms.df, total, faults, span)

    def messages(self) -> dict[str, str]:
        return {"lags": LAGS_RANGE}


@register_record
@dataclass(frozen=True, eq=False)
class Timed:
    """`Lagged`, for rows in any order that know their periods and pair only within a unit.

    A row enters the window at its period, and leaves it lags + 1 periods later. So the total of a
    unit's window is constant between 2n events, however long the lags and the gaps are.

    Attributes:
        lags: The longest lag that counts.
        periods: Each row's, or None to count the live rows of each unit in their order.
        units: `Grouping.codes`, or None for one unit.
        placed: False for a row that lacks its period or its unit.
    """

    kind: ClassVar[str] = "HAC"

    lags: Int[Array, ""] | int
    periods: Int[Array, " n"] | None
    units: Int[Array, " n"] | None
    placed: Bool[Array, " n"] | bool = True

    def products(self, scores: Scores) -> Products:
        _refuse_counts(scores)
        live, dtype = scores.live, scores.unit.dtype
        units = xp.zeros_like(live, np.int32) if self.units is None else self.units
        lags = xp.asarray(self.lags)
        periods = _count_within(units, live) if self.periods is None else self.periods
        # From here on, no period plus a lag overflows. A difference that did is negative.
        most, highest = longest_period(lags.dtype), np.iinfo(lags.dtype).max
        periods = xp.asarray(periods, lags.dtype)
        periods = periods - xp.where(live, periods, highest).min()
        placed = self.placed & (periods >= 0) & (periods <= most)
        periods, width = xp.clip(periods, -most, most), xp.clip(lags, 0, most) + 1

        order = xp.lexsort((periods, units)).astype(np.int32)
        units = units[order]
        periods = periods[order]
        edges = _edges_of_runs(units, periods)
        units, periods = units[edges[:-1]], periods[edges[:-1]]
        first, last, repeats = _windows(units, periods, width)
        weight = repeats.astype(dtype) / width.astype(dtype)
        windows = _as_windows(order, edges[first], edges[last], weight)
        covariance, total = square_windows(scores, windows)

        live_before = xp.pad(xp.cumsum(live[order], dtype=np.int32), (1, 0))[edges]
        sizes = (live_before[last] - live_before[first]).astype(dtype)
        ordered = xp.sort(xp.where(xp.diff(live_before) > 0, periods, -1))
        number = (ordered != xp.pad(ordered, (1, 0), constant_values=-1)[:-1]).sum().astype(dtype)
        n = total.live.astype(dtype)
        faults = {
            "unplaced": (live & ~placed).any(),
            "one period": number < 2,
            "lags": (lags < 0) | ((lags >= total.live.astype(lags.dtype)) & (lags > ordered[-1])),
        }
        return Products(
            covariance,
            xp.where(number < n, number - 1, scores.terms.df),
            total,
            faults,
            span=(weight * sizes * sizes).sum() / xp.maximum(n, 1),
        )

    def messages(self) -> dict[str, str]:
        return {
            "unplaced": TIMES_RANGE,
            "one period": "The live rows are all in one period. At least two are needed.",
            "lags": f"{LAGS_RANGE[:-1]}, or than that of the periods from the first to the last.",
        }


def longest_period(dtype: np.dtype[np.integer]) -> int:
    """The most steps from the first period to the last. Twice that and one more is in range."""
    return int(np.iinfo(dtype).max) // 2


def _refuse_counts(scores: Scores) -> None:
    if scores.rows.counts is not None:
        raise ValueError(
            "Newey-West lags count rows in time, and Counts do not say when the copies of a "
            "row were seen. Repeat the rows in their order, as by numpy.repeat, and fit those."
        )


def _as_windows(
    order: Array | None, first: Array, last: Array, weight: Array | None = None
) -> Windows:
    """With positions in 32 bits, as the kernel takes them."""
    order, first, last = jax.tree.map(lambda a: xp.asarray(a, np.int32), (order, first, last))
    return Windows(order, first, last, weight)


def _count_within(units: Int[Array, " n"], live: Bool[Array, " n"]) -> Int[Array, " n"]:
    """How many live rows of its unit come before each. The dead ones come after them all."""
    order = xp.lexsort((~live, units))
    start = xp.searchsorted(units[order], units[order]).astype(np.int32)
    return set_at(units, order, positions(units) - start)


def _edges_of_runs(units: Int[Array, " n"], periods: Int[Array, " n"]) -> Int[Array, " runs+1"]:
    """Sorted rows of one unit and period enter a window together. Traced, each row is a run."""
    if not is_numpy(units, periods):
        return positions(xp.pad(periods, (0, 1)))
    changes = (units[1:] != units[:-1]) | (periods[1:] != periods[:-1])
    return xp.flatnonzero(xp.pad(changes, 1, constant_values=True)).astype(np.int32)


def _windows(
    units: Int[Array, " n"], periods: Int[Array, " n"], width: Int[Array, ""]
) -> tuple[Array, Array, Array]:
    """The runs `first:last` that a window holds after each event, and for how many periods.

    The runs are sorted, so they leave in the order in which they entered. Between two units the
    window is empty.
    """
    times = xp.concatenate([periods, periods + width])
    order = xp.lexsort((times, xp.concatenate([units, units])))
    first, last = xp.cumsum(order >= len(units))[:-1], xp.cumsum(order < len(units))[:-1]
    repeats = xp.where(first < last, xp.diff(times[order]), 0)
    some = repeats > 0 if is_numpy(repeats) else slice(None)
    return first[some], last[some], repeats[some]
