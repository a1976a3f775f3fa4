"""`fit_stream`: one pass over chunks of any sizes, in constant memory."""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any

import jax
import numpy as np

from linreg_fn._data.arguments import Weights, as_column, read_mask, read_ridge, read_weights
from linreg_fn._data.faults import Source, Spelling, check_penalty, check_status
from linreg_fn._data.precision import FLOAT32, Keep, default_float
from linreg_fn._data.reading import check_flag, check_indexes, read_if_sparse, read_table
from linreg_fn._data.rows import Rows, check_shapes, rows_of, unmasked, without_mask
from linreg_fn._data.sparse import Sparse, SparseMatrix
from linreg_fn._data.status import Status
from linreg_fn._data.table import ArrayLike, Names, Table
from linreg_fn._native.allowance import TooLargeError
from linreg_fn._runtime.control import opaque
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.namespace import as_operand, xp
from linreg_fn._runtime.placement import is_numpy, is_readable, is_traced
from linreg_fn._scale.chunks import column_order, is_spoilt, sizes, sum_chunk
from linreg_fn._scale.rounding import Rounding
from linreg_fn._scale.summary import Summary, plain_fit, summary_of
from linreg_fn._solver.fit import Fit
from linreg_fn._solver.summation import add
from linreg_fn._solver.sums import Sums

_OF_A_CHUNK = Spelling(
    leave_out="To leave such rows out, make the chunk (x, y, mask), where mask = MASK"
)


def fit_stream(
    chunks: Iterable[Sequence[Weights | SparseMatrix]],
    *,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
    columns: ArrayLike | None = None,
    progress: bool = False,
) -> Fit:
    """Fit rows that come in chunks, reading each once and keeping none.

    This is `solve(merge(*(summarize(x, y) for x, y in chunks)))`, but the sizes of the chunks never
    cause a compilation. The fit is float32 only if every chunk is.

    Args:
        chunks: Any iterable of `(x, y)` or `(x, y, weights)`, as arrays or data frames. A chunk
            may be empty. Named columns are matched to those of the first chunk that has names.
            Any x may be sparse, as for `fit`.
        ridge: As for `fit`.
        intercept: As for `fit`.
        columns: As for `fit`.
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
                x, y, weights = _read_chunk(chunk)
                if not len(x.values):
                    continue
            if stream is None:
                stream = _Stream(x, y, columns)
                check_penalty(read_ridge(ridge, stream.p, default_float(), x.names), x.names)
            with _numbered(number):
                stream.append(x, y, weights)
    if stream is None:
        raise ValueError("There is no live row: chunks gave no rows. Was the iterator used up?")
    return plain_fit(stream.summary(), ridge, stream.columns, intercept=intercept)


class _Stream:
    """The sums so far. They are in the widest float there is, since any later chunk may need it."""

    def __init__(self, x: Table, y: Table, columns: object) -> None:
        self.p, self.outputs, self.dtype = x.values.shape[1], y.values.shape[1:], FLOAT32
        self.names: list[Names] = [None, None]
        self.columns = read_mask(columns, self.p, x.names)
        self.rounding = Rounding(self.p + math.prod(self.outputs))
        self.total: Sums | None = None

    def append(self, x: Table, y: Table, weights: object) -> None:
        x, y = self._aligned(x, 0, (self.p,)), self._aligned(y, 1, self.outputs)
        if self.dtype != default_float():
            *_, self.dtype = read_weights(weights, len(x.values), x.values, y.values)
        # `Rounding` judges concrete chunks, all together.
        traced = is_traced(x.values, y.values, weights, self.columns)
        rows = self._rows(x, y, weights, keep="spread" if traced else None)
        part = sum_chunk(rows) if traced else _sum_in_pieces(rows)
        if is_spoilt(part):
            self._rows(x, y, weights, keep="range")  # The cast itself may have overflowed.
            check_status(Status.INVALID_INPUT, rows.source, part)
        if default_float() == FLOAT32 and not traced:
            self._note_rounding(x, y, rows, part)
        self.total = part if self.total is None else add(self.total, part)

    def summary(self) -> Summary:
        x, y = np.empty((0, self.p)), np.empty((0, *self.outputs))
        self.rounding.check(Table("x", x, self.names[0]), Table("y", y, self.names[1]))
        assert self.total is not None
        total = self.total if self.dtype == default_float() else _narrowed(self.total)
        return summary_of(total, Source(self.names[0], None, self.outputs))

    def _rows(self, x: Table, y: Table, weights: object, keep: Keep) -> Rows:
        widest = np.zeros(0, default_float())
        return rows_of(
            x, y, weights, columns=self.columns, like=widest, spelling=_OF_A_CHUNK, keep=keep
        )

    def _note_rounding(self, x: Table, y: Table, rows: Rows, sums: Sums) -> None:
        live = rows.row_weights > 0
        if rows.weights is not None:
            sums = _sum_in_pieces(replace(rows, weights=live.astype(FLOAT32), counts=None))
        # The mask is applied in NumPy, since any step through JAX would round x first.
        given = jax.tree.map(np.asarray, replace(rows, x=as_operand(x.values)))
        features: Any = without_mask(given).x if isinstance(given.x, Sparse) else unmasked(given)
        targets = np.asarray(y.values).reshape(rows.y.shape)
        self.rounding.add([features, targets], np.asarray(live), sums)

    def _aligned(self, table: Table, at: int, expected: tuple[int, ...]) -> Table:
        if table.values.ndim == 2:
            self.names[at] = self.names[at] or table.names
            if order := column_order(table.names, self.names[at], table.argument):
                table = table._replace(values=table.values[:, order], names=self.names[at])
        if (shape := table.values.shape)[1:] != expected:
            raise ValueError(
                f"{table.argument} has shape {shape}, but earlier chunks call for "
                f"{(shape[0], *expected)}."
            )
        return table


def _sum_in_pieces(rows: Rows) -> Sums:
    """Cut rows that are too many to pad, so that no new length is ever compiled."""
    size = max(sizes(rows), default=len(rows))
    pieces = (slice(start, start + size) for start in range(0, len(rows), size))
    return reduce(add, (sum_chunk(rows.map(operator.itemgetter(at))) for at in pieces))


@intermediate
def _narrowed(sums: Sums) -> Sums:
    """Sums of float64 words, in float32 ones."""
    hi, lo, _ = sums.words
    words = []
    for _ in range(3):
        # The barrier keeps XLA from dropping a round trip through the shorter type.
        word = (hi + lo).astype(np.float32)
        words.append(word if is_numpy(word) else opaque(word))
        hi = hi - words[-1].astype(hi.dtype)
    short: Sums = jax.tree.map(lambda a: a.astype(np.float32) if a.dtype == lo.dtype else a, sums)
    return short._replace(words=xp.stack(words))


def _read_chunk(chunk: object) -> tuple[Table, Table, object]:
    """A chunk's x as a matrix and its y, both uncast, and its weights."""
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
    features, targets = read_table(read_if_sparse(x), "x"), read_table(y, "y")
    features.check_fixed()
    check_shapes(features, targets)
    if features.values.ndim == 1:
        features = features._replace(values=as_column(features.values))
    return features, targets, weights


@contextmanager
def _numbered(number: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = next(k for k in (TooLargeError, TypeError, ValueError) if isinstance(error, k))
        raise kind(f"In chunk {number} (counting from 0): {error}") from None


@contextmanager
def _watched(chunks: Iterable[object], progress: bool) -> Iterator[Iterable[object]]:
    if not progress:
        yield chunks
        return
    from tqdm.auto import tqdm

    with tqdm(chunks, unit="chunk") as bar:
        yield bar
