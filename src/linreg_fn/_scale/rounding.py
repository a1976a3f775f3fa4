"""What float32 does to the columns of a stream, which only the whole stream can tell.

A few rows may lie closer together than their column does, or all be equal where it is not. So the
verdict of `fit` needs the largest rounding error and the standard deviation of all the rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linreg_fn._data.precision import FLOAT32, MAX_MOVE, SMALLEST, blurred
from linreg_fn._data.sparse import Sparse
from linreg_fn._data.table import Table
from linreg_fn._solver.sums import Sums

# A deviation below this part of a column's size is the rounding of its sum of squares.
_NO_DEVIATION = 2.0**-20


class Rounding:
    """For each column of [x, y], its sums, and the extremes and the errors of what was rounded."""

    def __init__(self, width: int) -> None:
        self.count = 0.0
        self.move, self.total, self.squares = np.zeros((3, width))
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)

    def add(
        self, parts: Sequence[NDArray[Any] | Sparse], live: NDArray[np.bool_], unweighted: Sums
    ) -> None:
        """Take in x and y as they came, and the sums of their live rows in float32."""
        if not live.any():
            return
        words, exponent = np.asarray(unweighted.words, float), np.asarray(unweighted.exponent)
        totals, *_, squares = words.sum(axis=0)
        count, *totals = np.ldexp(totals, exponent[0] + exponent)
        self.count += count
        self.total += totals
        self.squares += np.ldexp(squares, 2 * exponent)[1:]
        for rows, end in zip(parts, np.cumsum([a.shape[1] for a in parts]), strict=True):
            if np.can_cast(rows.dtype, FLOAT32):
                continue
            if isinstance(rows, Sparse):
                self._round_sparse(rows, live)
            else:
                # NumPy reduces long rows many times faster than narrow columns.
                self._round(rows.T.compress(live, axis=1), slice(end - rows.shape[1], end))

    def check(self, x: Table, y: Table) -> None:
        """Refuse a column that moved by more than `MAX_MOVE` of its deviation. x and y name it."""
        count, p = max(self.count, 1), x.values.shape[1]
        deviation = np.sqrt(np.maximum(self.squares / count - (self.total / count) ** 2, 0))
        # A constant column is exempt, unless it rounds to zero.
        size = np.abs(self.low)
        exempt = (self.low == self.high) & (deviation <= _NO_DEVIATION * size) & (size >= SMALLEST)
        for at in np.flatnonzero((self.move > MAX_MOVE * deviation) & ~exempt)[:1].tolist():
            place, move = x.place(at) if at < p else y.place(at - p), self.move[at]
            raise blurred(place, move, deviation[at], tiny=move < SMALLEST, when="in every chunk")

    def _round(self, columns: NDArray[Any], at: slice) -> None:
        columns = columns.astype(np.float64, copy=False)
        self.move[at] = np.maximum(self.move[at], _moves(columns).max(axis=1))
        self.low[at] = np.minimum(self.low[at], columns.min(axis=1))
        self.high[at] = np.maximum(self.high[at], columns.max(axis=1))

    def _round_sparse(self, x: Sparse, live: NDArray[np.bool_]) -> None:
        _, columns, values = x.entries(live)
        with_zeros = np.flatnonzero(np.bincount(columns, minlength=x.p) < live.sum())
        columns = np.append(columns, with_zeros)
        values = np.pad(values.astype(np.float64), (0, len(with_zeros)))
        np.maximum.at(self.move, columns, _moves(values))
        np.minimum.at(self.low, columns, values)
        np.maximum.at(self.high, columns, values)


def _moves(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """How far float32 moves each value."""
    rounded = values.astype(np.float32)
    rounded[np.abs(rounded) < SMALLEST] = 0
    return np.abs(values - rounded)
