"""Results as labelled numbers: long columns, and the text that prints them."""

import math
import reprlib
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from linreg_fn._data.status import Status
from linreg_fn._data.table import Names
from linreg_fn._runtime.placement import is_readable

Column = NDArray[np.generic]

# Of a longer table, half this many rows are printed from each end.
_MAX_ROWS = 12
# A path prints the coefficients of at most this many features.
_MAX_FEATURES = 6


def has_numbers(result: object) -> bool:
    """Whether every leaf can be read. JAX also builds results of tracers, shapes, axes or None."""
    return all(map(is_numbers, jax.tree.leaves(result, is_leaf=lambda leaf: leaf is None)))


def outline(name: str, fields: Mapping[str, object]) -> str:
    """The public fields on one line, for a result that has no table."""
    shown = (
        f"{key}={show_numbers(leaf)}" for key, leaf in fields.items() if not key.startswith("_")
    )
    return f"{name}({', '.join(shown)})"


def long_form(
    fields: Mapping[str, Array | Column],
    batch: tuple[int, ...],
    items: Mapping[str, Column],
    outputs: tuple[int, ...],
) -> dict[str, Column]:
    """Columns with a row for each member, output and item. Items vary fastest.

    Args:
        fields: Each has shape `(*batch, items, *outputs)`, or `(*batch, items)` if the outputs
            share it.
        batch: The leading axes. With any, there is a column `member`: a position in row order.
        items: The columns that label the items, such as the names of the terms.
        outputs: The trailing axis. With one, there is a column `output`.
    """
    members, k = math.prod(batch), math.prod(outputs)
    count = max(map(len, items.values()), default=1)
    grid: dict[str, Column] = {}
    if batch:
        grid["member"] = np.arange(members)[:, None, None]
    if outputs:
        grid["output"] = np.arange(k)[:, None]
    grid |= items
    for name, field in fields.items():
        per_output = k if field.size == members * count * k else 1
        grid[name] = np.asarray(field).reshape(members, count, per_output).swapaxes(1, 2)
    return {name: np.broadcast_to(a, (members, k, count)).flatten() for name, a in grid.items()}


def tabulate(title: str, columns: Iterable[tuple[str, Column]]) -> str:
    """Named columns of one length, under a title. The middle of a long table is left out."""

    def cells(name: str, column: Column) -> list[str]:
        if len(column) > _MAX_ROWS:
            half = _MAX_ROWS // 2
            return [*cells(name, column[:half]), *cells("...", column[-half:])]
        spec = ".4g" if column.dtype.kind == "f" else ""
        return [printable(name), *(show(value, spec) for value in column.tolist())]

    grid = list(zip(*(cells(name, column) for name, column in columns), strict=True))
    return "\n".join([title, *("  ".join(row) for row in align(grid))])


def tabulate_path(
    name: str, argument: str, penalties: Array, fields: Mapping[str, Array], features: Names
) -> str:
    """A row for each penalty, of `fields`, whose `coef` gives a column for each feature.

    `penalties` is `(*batch, m)`, and `argument` is what to call one.
    """
    batch, axis = penalties.shape[:-1], penalties.ndim
    coef = np.moveaxis(np.asarray(fields["coef"]), axis, 0)
    steps = {"step": np.arange(penalties.shape[-1])}
    others = {argument: penalties} | {key: a for key, a in fields.items() if key != "coef"}
    outputs = coef.shape[1 + axis :]
    columns = list(long_form(others, batch, steps, outputs).items())
    for j, values in enumerate(coef[:_MAX_FEATURES]):
        column = long_form({"coef": values}, batch, steps, outputs)["coef"]
        columns.append((features[j] if features else f"x{j}", column))
    shown = f"{min(len(coef), _MAX_FEATURES)} of {len(coef)}"
    return tabulate(f"{name}, with the coef of {shown} features:", columns)


def show(value: float | str, spec: str) -> str:
    """One cell of a table."""
    if isinstance(value, str):
        return printable(value)
    return "NaN" if math.isnan(value) else format(value, spec)


def align(grid: Sequence[Sequence[str]], *, flush_left: int = 0) -> list[list[str]]:
    """Pad each cell to its column's width: on the left, but for the first `flush_left` columns."""
    widths = [max(map(_width, column)) for column in zip(*grid, strict=True)]

    def pad(at: int, cell: str) -> str:
        gap = " " * (widths[at] - _width(cell))
        return cell + gap if at < flush_left else gap + cell

    return [[pad(at, cell) for at, cell in enumerate(row)] for row in grid]


def printable(name: str) -> str:
    """Spell out line breaks and terminal escapes, which would otherwise act on a table."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in name)


def _width(text: str) -> int:
    """The number of terminal cells that `text` fills."""
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
        if not unicodedata.combining(char)
    )


# The entries shown at each end of an axis. Six numbers and their names fit in about two lines.
_EDGE = 3


def show_numbers(leaf: object, digits: int = 6) -> str:
    """An array as nested lists, with the middle of a long axis left out, or else its type."""
    if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
        return reprlib.repr(leaf)
    if not is_numbers(leaf):
        return f"{leaf.dtype}[{','.join(map(str, leaf.shape))}]"
    edge = max(1, _EDGE + 1 - len(leaf.shape))

    def show(values: Any) -> str:
        return _show_list(values, show, edge) if values.ndim else f"{values.item():.{digits}g}"

    return show(np.asarray(leaf))


def show_labels(labels: Sequence[object] | NDArray[Any]) -> str:
    """A list of names or labels, or one label. Each is cut short if it is long."""

    def one(label: object) -> str:
        return reprlib.repr(str(label)) if isinstance(label, str) else printable(str(label))[:40]

    if isinstance(labels, np.ndarray) and not labels.ndim:
        return one(labels[()])
    return _show_list(labels, one, _EDGE)


def show_status(status: object) -> str:
    """The name of a status, or how many members of a batch have each."""
    if not (is_numbers(status) and np.isin(codes := np.asarray(status), list(Status)).all()):
        return show_numbers(status)
    if codes.ndim == 0:
        return Status(codes.item()).name
    counts = {code.name: np.count_nonzero(codes == code) for code in Status}
    return f"{{{', '.join(f'{name}: {count}' for name, count in counts.items() if count)}}}"


def is_numbers(leaf: object) -> bool:
    """Whether `leaf` is an array of numbers that this process can read."""
    if isinstance(leaf, Array):
        return is_readable(leaf) and not leaf.is_deleted() and leaf.dtype.kind in "fiub"
    return isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "fiub"


def _show_list(items: Any, show: Callable[[Any], str], edge: int) -> str:
    if len(items) <= 2 * edge:
        return f"[{', '.join(map(show, items))}]"
    return f"[{', '.join([*map(show, items[:edge]), '...', *map(show, items[-edge:])])}]"
