"""`fit_stream`: one pass over chunks of any sizes, in constant memory."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import jax
import numpy as np

from linreg_fn._inputs import (
    FLOAT32,
    ArrayLike,
    Names,
    Numbers,
    Table,
    as_float,
    check_flag,
    check_indexes,
    check_penalty,
    default_float,
    is_readable,
    read_problem,
    read_ridge,
    read_table,
    read_weights,
)
from linreg_fn._model import Fit
from linreg_fn._scale.algebra import add, narrow
from linreg_fn._scale.chunks import check_chunk, column_order, is_finite, sizes, tally_padded
from linreg_fn._scale.members import as_matrix
from linreg_fn._scale.rounding import Rounding
from linreg_fn._scale.summary import Summary, solve
from linreg_fn._scale.tally import Tally

_MASK_CHUNK = "To leave such rows out, make the chunk (x, y, mask), where mask = MASK"


def fit_stream(
    chunks: Iterable[Sequence[ArrayLike | None]],
    *,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
    progress: bool = False,
) -> Fit:
    """Fit rows that come in chunks, reading each once and keeping none.

    This is `solve(merge(*(summarize(x, y) for x, y in chunks)))`, but the sizes of the chunks never
    cause a compilation. The fit is float32 only if every chunk is.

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
    return solve(stream.summary(), ridge=ridge, intercept=intercept)


class _Stream:
    """The tally so far. It is in the widest float there is, since any later chunk may need it."""

    def __init__(self, x: Table, y: Table, dtype: np.dtype[Any]) -> None:
        self.p, self.outputs, self.dtype = x.values.shape[1], y.values.shape[1:], dtype
        self.names: list[Names] = [None, None]
        self.rounding = Rounding(self.p + math.prod(self.outputs))
        self.total: Tally | None = None

    def append(self, x: Table, y: Table, weights: Numbers | None, dtype: np.dtype[Any]) -> None:
        x, y = self._aligned(x, 0, (self.p,)), self._aligned(y, 1, self.outputs)
        self.dtype = max(self.dtype, dtype, key=lambda each: each.itemsize)
        if all(values is None or is_readable(values) for values in (x.values, y.values, weights)):
            part = self._tally(x, y, weights)
        else:
            rows = read_problem(x.values, y.values, weights, like=np.zeros(0, default_float()))
            part = tally_padded(rows.x, as_matrix(rows.y), rows.weights)
        self.total = part if self.total is None else add(self.total, part)

    def summary(self) -> Summary:
        x, y = np.empty((0, self.p)), np.empty((0, *self.outputs))
        self.rounding.check(Table("x", x, self.names[0]), Table("y", y, self.names[1]))
        assert self.total is not None
        total = self.total if self.dtype == default_float() else narrow(self.total)
        return Summary(
            feature_names=self.names[0], _output_names=None, _outputs=self.outputs, _tally=total
        )

    def _tally(self, x: Table, y: Table, weights: Numbers | None) -> Tally:
        """The tally of a concrete chunk, which is searched only once it is known to be bad."""
        wide = default_float()
        rows = as_matrix(as_float(x, wide)), as_matrix(as_float(y, wide))
        part = _tally_in_pieces(
            *rows, None if weights is None else weights.astype(wide, copy=False)
        )
        if not is_finite(part):
            check_chunk([x, y], weights, _MASK_CHUNK)
            for table in (x, y):
                as_float(table, wide, keep="range", weights=weights)
        if wide == FLOAT32:
            live = np.ones(len(rows[0]), bool) if weights is None else np.asarray(weights) > 0
            unweighted = part if weights is None else _tally_in_pieces(*rows, live.astype(wide))
            given = [np.asarray(as_matrix(table.values)) for table in (x, y)]
            self.rounding.add(given, live, unweighted.sums)
        return part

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


def _tally_in_pieces(x: Numbers, y: Numbers, weights: Numbers | None) -> Tally:
    """Cut rows that are too many to pad, so that no new length is ever compiled."""
    size = max(sizes(x, y, weights), default=len(x))
    pieces = (slice(start, start + size) for start in range(0, len(x), size))
    parts = (tally_padded(x[at], y[at], None if weights is None else weights[at]) for at in pieces)
    return reduce(add, parts)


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
