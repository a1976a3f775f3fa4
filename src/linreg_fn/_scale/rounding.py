"""What float32 does to the columns of a stream, which only the whole stream can tell.

A few rows may lie closer together than their column does, or all be equal where it is not. So the
verdict of `fit` needs the largest rounding error and the standard deviation of all the rows.
"""

import numpy as np
from numpy.typing import NDArray

from linreg_fn._inputs import Table
from linreg_fn._inputs.precision import MAX_MOVE

# XLA flushes anything smaller to zero.
_SMALLEST = float(np.finfo(np.float32).tiny)


class Rounding:
    """For each column, the largest rounding error, and two sums about its first live value."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self.first, self.move, self.total, self.squares = np.zeros((4, width))

    def add(self, rows: NDArray[np.float64], live: NDArray[np.bool_]) -> None:
        """Take in rows whose live values are finite in float32."""
        if not live.any():
            return
        # NumPy reduces long rows many times faster than narrow columns.
        columns = rows.reshape(len(rows), len(self.first)).T.compress(live, axis=1)
        if not self.count:
            self.first = columns[:, 0].copy()
        rounded = columns.astype(np.float32)
        rounded[np.abs(rounded) < _SMALLEST] = 0
        self.move = np.maximum(self.move, np.abs(columns - rounded).max(axis=1))
        columns -= self.first[:, None]
        self.count += columns.shape[1]
        self.total += columns.sum(axis=1)
        self.squares += np.einsum("ij,ij->i", columns, columns)

    def check(self, table: Table) -> None:
        """Refuse a column that moved by more than `MAX_MOVE` of its deviation. `table` names it."""
        count = max(self.count, 1)
        deviation = np.sqrt(np.maximum(self.squares / count - (self.total / count) ** 2, 0))
        # A constant column is exempt, unless it rounds to zero.
        exempt = (self.squares == 0) & (np.abs(self.first) >= _SMALLEST)
        for at in np.flatnonzero((self.move > MAX_MOVE * deviation) & ~exempt)[:1].tolist():
            other = "change its units" if self.move[at] < _SMALLEST else "subtract an origin"
            raise ValueError(
                f"{table.place(at)} does not fit in float32: rounding would move its values by up "
                f"to {self.move[at]:.3g}, and their standard deviation is {deviation[at]:.3g}. "
                f'Either enable x64 with jax.config.update("jax_enable_x64", True), or {other} in '
                "every chunk."
            )
