"""`fit_stream`: one pass over chunks of any sizes, in constant memory."""

import math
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
from linreg_fn._scale.rounding import Rounding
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
            and the row within it, both counted from 0. With x64 off, a column that float32 would
            blur is an error too, as in `fit`, once the last chunk has been read.

    Examples:
        >>> model = fit_stream([([1.0, 2.0], [3.0, 5.0]), ([3.0], [7.0])])
        >>> round(float(model.coef[0]), 4), round(float(model.intercept), 4)
        (2.0, 1.0)
    """
    intercept = check_flag(intercept, "intercept")
    stream = None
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
    moments = stream.finish().moments
    if stream.dtype != moments.origin.dtype:
        moments = narrow(moments, stream.dtype)
    return fit_moments(moments, stream.outputs, stream.names[0], ridge, intercept)


class _Stream:
    """The tally so far, and the rows that wait on the host until they fill a buffer.

    The tally is in the widest float there is, since any later chunk may need it. The buffer is
    float64 even with x64 off, so that `Rounding` sees what the cast takes from it.
    """

    def __init__(self, x: Table, y: Table, dtype: np.dtype[Any]) -> None:
        self.p, self.outputs, self.dtype = x.values.shape[1], y.values.shape[1:], dtype
        self.names: list[Names] = [None, None]
        # A merge costs as much as p rows, so wide rows still need a long buffer.
        self.sizes = max(sizes(x.values, y.values), list(SIZES[:2]), key=len)
        size = self.sizes[-1]
        self.buffers = [np.empty((size, *shape)) for shape in ((self.p,), self.outputs, ())]
        self.rounding = [Rounding(self.p), Rounding(math.prod(self.outputs))]
        self.waiting = 0
        self.total: Tally | None = None

    def append(self, x: Table, y: Table, weights: Numbers | None, dtype: np.dtype[Any]) -> None:
        x, y = (self._aligned(table, at) for at, table in enumerate((x, y)))
        self.dtype = max(self.dtype, dtype, key=lambda each: each.itemsize)
        if not all(values is None or is_readable(values) for values in (x[1], y[1], weights)):
            rows = read_problem(x.values, y.values, weights, like=np.zeros(0, default_float()))
            self._add(rows.x, rows.y, rows.weights)
            return
        given = [np.asarray(x.values), np.asarray(y.values)]
        in_range = all(map(_is_in_range, given))
        if weights is not None or not in_range:
            check_chunk([x, y], weights)
        if not in_range:
            for table in (x, y):
                as_float(table, default_float(), keep="range", weights=weights)
        self._pack([*given, np.broadcast_to(1.0 if weights is None else weights, len(given[0]))])

    def finish(self) -> Tally:
        if self.waiting:
            self._flush()
        for at, argument in enumerate("xy"):
            self.rounding[at].check(Table(argument, self.buffers[at], self.names[at]))
        assert self.total is not None
        return self.total

    def _aligned(self, table: Table, at: int) -> Table:
        if table.values.ndim == 2:
            self.names[at] = self.names[at] or table.names
            if order := column_order(table.names, self.names[at], table.argument):
                table = table._replace(values=table.values[:, order], names=self.names[at])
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
            if self.waiting == size:
                self._flush()

    def _flush(self) -> None:
        x, y, weights = (buffer[: self.waiting] for buffer in self.buffers)
        if default_float() == FLOAT32:
            for rounding, rows in zip(self.rounding, (x, y), strict=True):
                rounding.add(rows, weights > 0)
        x_cast, y_cast = (as_float(Table("", rows), default_float()) for rows in (x, y))
        self._add(*padded(x_cast, y_cast, weights, self.sizes))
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
    # Even a reshape or a cast of a JAX array would compile for each length.
    x, y, weights = (
        np.asarray(item) if isinstance(item, jax.Array) and is_readable(item) else item
        for item in (*chunk, None)[:3]
    )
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


def _is_in_range(values: NDArray[Any]) -> bool:
    """Whether all of `values` are finite in the widest float there is."""
    largest = float(np.finfo(default_float()).max)
    with np.errstate(invalid="ignore"):
        return -largest <= float(values.min(initial=0)) and float(values.max(initial=0)) <= largest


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
