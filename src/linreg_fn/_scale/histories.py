"""Which rows each trailing fit covers, and how their weights decay.

Concrete labels and times are worked on by NumPy, with all their digits whether or not x64 is on.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool

from linreg_fn._data.labels import Grouping
from linreg_fn._data.precision import as_float, default_float
from linreg_fn._data.table import Table
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.namespace import as_operand, set_at, stop_gradient, xp
from linreg_fn._runtime.placement import Numbers, is_numpy
from linreg_fn._scale.ranges import MAX_HALVINGS
from linreg_fn._scale.times import Clock, Length

# NumPy's stable sort is a radix sort on keys of this many bits, and ten times slower on longer.
_RADIX_BITS = 16


class Windows(NamedTuple):
    """Window i covers the rows `order[start[i]:end[i]]`, and its fit is member `order[i]`.

    Attributes:
        start: `(m,)` int32, never decreasing.
        end: The same, and above `start`.
        order: A permutation of the rows, if there is a window for each. None leaves them in place.
        halvings: For each row in that order, how often the weights of earlier rows halve on the way
            to it from the one before. None keeps the weights as they are.
    """

    start: Numbers
    end: Numbers
    order: Numbers | None = None
    halvings: Numbers | None = None


def trailing_windows(
    clock: Clock, labels: Grouping | None, n: int, dtype: np.dtype[Any]
) -> tuple[Windows, Array | None]:
    """The window that ends at each row, and which rows have a traced time or span that is bad.

    Raises:
        ValueError: If concrete times decrease within a label.
    """
    position = np.arange(n, dtype=np.int32)
    times, window, halflife = clock
    order, first, last = _histories(labels, n)
    faults = [~(span > 0) for span in (window, halflife) if isinstance(span, Array)]
    start: Numbers
    end: Numbers
    gaps: Numbers
    if times is None:
        rows = int(min(window or n, n))
        start, end, gaps = xp.maximum(first, position + 1 - rows), position + 1, np.ones(n)
    else:
        if isinstance(times, np.ndarray) and any(isinstance(a, Array) for a in (order, window)):
            times, window, halflife = _on_device(times, window, halflife)
        times = times if order is None else xp.take(times, order)
        before = xp.take(times, xp.maximum(position - 1, first))
        if isinstance(times, Array):
            faults.append(_in_history(~(times >= before) | jnp.isinf(times), first, last))
        else:
            _check_increasing(times < before, order)
        moment = xp.cumsum((times != before) | (position == first), dtype=np.int32)
        end = xp.searchsorted(moment, moment, side="right").astype(np.int32)
        start = first if window is None else _first_within(times, window, first)
        gaps = _elapsed(times, before)
    halvings = None if halflife is None else _halvings(gaps, halflife, dtype)
    if not faults:
        return Windows(start, end, order, halvings), None
    bad = jnp.stack([jnp.broadcast_to(fault, n) for fault in faults]).any(axis=0)
    # Bad times would make windows go backwards, so each of those rows is a window of its own.
    start, end = jnp.where(bad, position, start), jnp.where(bad, position + 1, end)
    halvings = None if halvings is None else jnp.where(bad, 0, halvings)
    return Windows(start, end, order, halvings), bad if order is None else bad.at[order].set(bad)


@intermediate
def has_faded(windows: Windows, weights: Array | None, least: Array) -> Bool[Array, " n"]:
    """Whether fewer than `least` live rows of each trailing fit are recent, in the rows' order.

    A row is recent while its factor is at least √eps of that of the fit's last live row.
    """
    assert windows.halvings is not None
    halvings, end, order = as_operand(windows.halvings), as_operand(windows.end), windows.order
    n, span = len(halvings), np.finfo(halvings.dtype).nmant / 2
    # A longer step says no more, and would cost the later ones their digits.
    steps = xp.minimum(stop_gradient(halvings), 2 * span)
    clock = xp.cumsum(steps, dtype=np.float64 if is_numpy(steps) else None)
    if weights is not None:  # Count in live rows.
        live = (weights if order is None else weights[order]) > 0
        number = xp.cumsum(live, dtype=np.int32)
        clock, end = (
            set_at(xp.pad(clock, (0, 1)), xp.where(live, number - 1, n), clock),
            number[end - 1],
        )
    last, first = (
        xp.take(clock, xp.clip(end - back, 0, n - 1)) for back in (1, xp.maximum(least, 1))
    )
    faded = last - first > span
    return faded if order is None else set_at(faded, order, faded)


def _histories(labels: Grouping | None, n: int) -> tuple[Numbers | None, Numbers, Numbers]:
    """The rows by label, and for each in that order where its label's rows start and end."""
    if labels is None:
        return None, np.zeros(n, np.int32), np.full(n, n, np.int32)
    codes = labels.codes
    order: Numbers
    sizes: Numbers
    if isinstance(codes, Array):
        order, sizes = jnp.argsort(codes, stable=True), jnp.bincount(codes, length=labels.count + 1)
    else:
        shifts = range(0, max(labels.count.bit_length(), 1), _RADIX_BITS)
        order = np.lexsort([(codes >> shift).astype(np.uint16) for shift in shifts])
        sizes = np.bincount(codes)
    ordered, sizes = xp.take(codes, order), sizes.astype(np.int32)
    last = xp.take(xp.cumsum(sizes, dtype=np.int32), ordered)
    return order.astype(np.int32), last - xp.take(sizes, ordered), last


def _first_within(times: Numbers, window: Length, first: Numbers) -> Numbers:
    """For each row i, the first of its history with t > tᵢ − window, found by bisection."""
    length: Numbers
    if isinstance(window, Array):
        length = window if _is_whole(times) else window.astype(times.dtype)
    elif window >= (np.iinfo(f"u{times.itemsize}").max if _is_whole(times) else math.inf):
        return first
    elif _is_whole(times):  # A whole age is below a window exactly when it is below its ceiling.
        length = np.array(math.ceil(window), f"u{times.itemsize}")
    else:
        length = np.array(float(window), times.dtype)

    def is_within(earlier: Numbers) -> Numbers:
        if _is_whole(times):
            return _elapsed(times, earlier).astype(length.dtype) < length
        # A window may be so short that subtracting it changes nothing.
        return (earlier > times - length) | (earlier == times)

    start: Numbers = np.arange(len(times), dtype=np.int32)
    for bit in reversed(range(len(times).bit_length())):
        further = xp.maximum(start - (1 << bit), first)
        start = xp.where(is_within(xp.take(times, further)), further, start)
    return start


def _is_whole(times: Numbers) -> bool:
    return times.dtype.kind in "iu"


def _elapsed(later: Numbers, earlier: Numbers) -> Numbers:
    """later − earlier. Unsigned, it holds the difference of any two integers."""
    difference = later - earlier
    return difference.astype(f"u{later.itemsize}") if _is_whole(later) else difference


def _halvings(gaps: Numbers, halflife: Length, dtype: np.dtype[Any]) -> Numbers:
    if isinstance(halflife, Array) or isinstance(gaps, Array):
        halflife = halflife.astype(dtype) if isinstance(halflife, Array) else float(halflife)
        return jnp.minimum(gaps.astype(dtype) / jnp.where(halflife > 0, halflife, 1), MAX_HALVINGS)
    with np.errstate(over="ignore"):
        return np.minimum(gaps / float(halflife), MAX_HALVINGS).astype(dtype)


def _check_increasing(decreases: Numbers, order: Numbers | None) -> None:
    if len(places := np.flatnonzero(decreases)):
        rows = np.arange(len(decreases)) if order is None else np.asarray(order)
        at = places[rows[places].argmin()]
        raise ValueError(
            f"times must never decrease{'' if order is None else ' within a label of by'}, but "
            f"row {rows[at]} is earlier than row {rows[at - 1]}. Sort the rows by time"
            f"{', or pass by= if they hold several series' if order is None else ''}."
        )


def _in_history(flags: Array, first: Numbers, last: Numbers) -> Array:
    """Whether any row of a row's history has a flag."""
    counts = jnp.pad(jnp.cumsum(flags, dtype=np.int32), (1, 0))
    return counts[last] > counts[first]


def _on_device(times: Numbers, *spans: Length | None) -> tuple[Any, ...]:
    """Host times as JAX holds them, and the spans in their new unit. Whole times stay exact."""
    if jax.dtypes.canonicalize_dtype(times.dtype) == times.dtype:
        return jnp.asarray(times), *spans
    elapsed = _elapsed(times, times.min(keepdims=True))
    if not _is_whole(times):
        rounded = as_float(Table("times", elapsed), default_float(), keep="spread")
        return jnp.asarray(rounded), *spans
    unit = max(int(np.gcd.reduce(elapsed)), 1)
    if int(elapsed.max()) // unit > np.iinfo(np.uint32).max:
        raise ValueError(
            "times needs 64 bits, and by or window is traced. Enable x64 with "
            'jax.config.update("jax_enable_x64", True), or pass those two as concrete values.'
        )
    scaled = [None if span is None else span / unit for span in spans]
    return jnp.asarray((elapsed // np.uint64(unit)).astype(np.uint32)), *scaled
