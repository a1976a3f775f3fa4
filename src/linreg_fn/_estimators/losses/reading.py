"""The data of a loss other than the square: one output, and perhaps an offset."""

from dataclasses import replace

from jax import Array

from linreg_fn._data.arguments import for_each_row
from linreg_fn._data.faults import Spelling
from linreg_fn._data.precision import as_float, is_float
from linreg_fn._data.reading import read_table
from linreg_fn._data.rows import Rows, read_rows
from linreg_fn._runtime.namespace import as_operand


def read_one_output(
    caller: str,
    x: object,
    y: object,
    weights: object,
    offset: object,
    columns: object,
    groups: object = None,
) -> tuple[Rows, Array | None]:
    """The rows and the offset. Only an array of floats widens their dtype, as with weights."""
    like = None
    if offset is not None and not isinstance(offset, list | tuple):
        values = read_table(offset, "offset").values
        like = values if is_float(values) else None
    spelling = Spelling(ridge=f"{caller}(..., ridge=...)")
    rows = read_rows(
        x, y, weights, columns=columns, like=like, spelling=spelling, offset=offset, groups=groups
    )
    if rows.y.shape[1] > 1:
        raise ValueError(
            f"{caller} takes one output, but y has shape {rows.y.shape}. Fit each column apart, as "
            "jax.vmap does. For successes and failures, pass their share, and their sum as weights."
        )
    return with_offset(rows, offset)


def with_offset(rows: Rows, offset: object) -> tuple[Rows, Array | None]:
    """Read an offset for these rows, and have a message on a bad row search it too."""
    if offset is None:
        return rows, None
    table = for_each_row(offset, "offset", len(rows))
    table = table._replace(values=as_float(table, rows.y.dtype, weights=rows.weights))
    source = rows.source._replace(tables=(*rows.source.tables, table))
    return replace(rows, source=source), as_operand(table.values)
