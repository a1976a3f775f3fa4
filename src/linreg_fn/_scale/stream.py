"""`fit_stream`: one pass over chunks of any sizes, in constant memory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from linreg_fn._inputs import (
    ArrayLike,
    Names,
    Numbers,
    Table,
    as_float,
    check_flag,
    check_indexes,
    check_penalty,
    default_float,
    read_problem,
    read_ridge,
    read_table,
    read_weights,
)
from linreg_fn._inputs.precision import FLOAT32, is_readable
from linreg_fn._model.result import Fit
from linreg_fn._scale.chunks import SIZES, check_chunk, column_order, padded, sizes
from linreg_fn._scale.summary import fit_moments
from linreg_fn._scale.tally import Tally, add, narrow, tally


def fit_stream(
    chunks: Iterable[Sequence[ArrayLike | None]],
    *,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
    progress: bool = False,
) -> Fit:
    """Fit rows that come in chunks, reading each once and keeping none.

    This is `solve(merge(*(summarize(x, y) for x, y in chunks)))`, but chunks are repacked to a few
    fixed sizes, so theirs never cause a compilation. The fit is float32 only if every chunk is.

    Args:
        chunks: Any iterable of `(x, y)` or `(x, y, weights)`, as arrays or data frames. A chunk
            may be empty. Named columns are matched to those of the first chunk that has names.
        ridge: As for `fit`.
        intercept: As for `fit`.
        progress: Whether to show a progress bar.

    Raises:
        ValueError: There is no live row, or a chunk is bad. The message gives the chunk's number,
            and the row within it, both counted from 0.

    Examples:
        >>> model = fit_stream([([1.0, 2.0], [3.0, 5.0]), ([3.0], [7.0])])
        >>> round(float(model.coef[0]), 4), round(float(model.intercept), 4)
        (2.0, 1.0)
    """
    intercept = check_flag(intercept, "intercept")
    stream, number = None, 0
    with _watched(chunks, progress) as source:
        for number, chunk in enumerate(source):
            with _numbered(number):
                x, y, weights, dtype = _read_chunk(chunk)
                if not len(x.values):
                    continue
            if stream is None:
                stream = _Stream(x, y, dtype)
                check_penalty(read_ridge(ridge, stream.p, dtype, x.names), x.names)
            with _numbered(number):
                stream.append(x, y, weights, dtype)
    if stream is None:
        raise ValueError("There is no live row: chunks gave no rows. Was the iterator used up?")
    with _numbered(number):
        moments = stream.finish().moments
    if stream.dtype != moments.origin.dtype:
        moments = narrow(moments, stream.dtype)
    return fit_moments(moments, stream.outputs, stream.names[0], ridge, intercept)


class _Stream:
    """The tally so far, and the rows that wait on the host until they fill a buffer.

    The tally is in the widest float there is, since any later chunk may need it. The buffer is
    float64, so that what float32 would do to a column is judged on many rows, not on one chunk.
    """

    def __init__(self, x: Table, y: Table, dtype: np.dtype[Any]) -> None:
        self.p, self.outputs, self.dtype = x.values.shape[1], y.values.shape[1:], dtype
        self.names: list[Names] = [None, None]
        # A merge costs as much as p rows, so wide rows still need a long buffer.
        self.sizes = max(sizes(x.values, y.values), list(SIZES[:2]), key=len)
        size = self.sizes[-1]
        self.buffers = [np.empty((size, *shape)) for shape in ((self.p,), self.outputs, ())]
        self.waiting = self.written = 0
        self.total: Tally | None = None

    def append(self, x: Table, y: Table, weights: Numbers | None, dtype: np.dtype[Any]) -> None:
        x, y = (self._aligned(table, at) for at, table in enumerate((x, y)))
        self.dtype = max(self.dtype, dtype, key=lambda each: each.itemsize)
        if not all(values is None or is_readable(values) for values in (x[1], y[1], weights)):
            rows = read_problem(x.values, y.values, weights, like=np.zeros(0, default_float()))
            self._add(rows.x, rows.y, rows.weights)
            return
        given = [np.asarray(x.values), np.asarray(y.values)]
        if weights is not None or not all(np.isfinite(values).all() for values in given):
            check_chunk([x, y], weights)
        self._pack([*given, np.broadcast_to(1.0 if weights is None else weights, len(given[0]))])

    def finish(self) -> Tally:
        if self.waiting:
            self._flush()
        assert self.total is not None
        return self.total

    def _aligned(self, table: Table, at: int) -> Table:
        if table.values.ndim == 2:
            self.names[at] = self.names[at] or table.names
            if order := column_order(table.names, self.names[at], table.argument):
                table = Table(table.argument, table.values[:, order], self.names[at])
        shape, expected = table.values.shape, self.buffers[at].shape[1:]
        if shape[1:] != expected:
            raise ValueError(
                f"{table.argument} has shape {shape}, but earlier chunks call for "
                f"{(shape[0], *expected)}."
            )
        return table

    def _pack(self, given: list[NDArray[Any]]) -> None:
        size = len(self.buffers[0])
        while count := min(len(given[0]), size - self.waiting):
            for buffer, values in zip(self.buffers, given, strict=True):
                buffer[self.waiting : self.waiting + count] = values[:count]
            given = [values[count:] for values in given]
            self.waiting += count
            self.written = max(self.written, self.waiting)
            if self.waiting == size:
                self._flush()

    def _flush(self) -> None:
        # The rows left from the last flush help to judge the cast of a short tail.
        x, y, weights = (buffer[: self.written] for buffer in self.buffers)
        dtype, count = default_float(), self.waiting
        x_cast, y_cast = (
            as_float(table, dtype, keep="spread", weights=weights)[:count]
            for table in (Table("x", x, self.names[0]), Table("y", y, self.names[1]))
        )
        self._add(*padded(x_cast, y_cast, weights[:count], self.sizes))
        self.waiting = 0

    def _add(self, x: Numbers, y: Numbers, weights: Numbers | None) -> None:
        # The device may work while the next chunk is read, but must not fall further behind.
        jax.block_until_ready(self.total)  # type: ignore[no-untyped-call]
        part = tally(x, y, weights)
        self.total = part if self.total is None else add(self.total, part)


def _read_chunk(chunk: object) -> tuple[Table, Table, Numbers | None, np.dtype[Any]]:
    """A chunk's x as a matrix and its y, both uncast, its weights, and the dtype that it needs."""
    if not isinstance(chunk, tuple | list):
        raise TypeError(f"a chunk is (x, y) or (x, y, weights), not {type(chunk).__name__}.")
    if len(chunk) not in (2, 3):
        raise ValueError(f"a chunk is (x, y) or (x, y, weights), not {len(chunk)} items.")
    x, y, weights = (*chunk, None)[:3]
    check_indexes(x=x, y=y, weights=weights)
    features, target = read_table(x, "x"), read_table(y, "y")
    # Stand-ins that need no cast get the usual check of shapes.
    zero = np.zeros((), FLOAT32)
    shaped = read_problem(*(np.broadcast_to(zero, t.values.shape) for t in (features, target)))
    row_weights, dtype = read_weights(weights, len(shaped.x), features.values, target.values)
    return (
        features._replace(values=features.values.reshape(shaped.x.shape)),
        target,
        row_weights,
        dtype,
    )


@contextmanager
def _numbered(number: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In chunk {number} (counting from 0): {error}") from None


@contextmanager
def _watched(chunks: Iterable[object], progress: bool) -> Iterator[Iterable[object]]:
    if not progress:
        yield chunks
        return
    from tqdm.auto import tqdm

    with tqdm(chunks, unit="chunk") as bar:
        yield bar
