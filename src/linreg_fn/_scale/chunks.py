"""Chunks of rows on the host: their few sizes, their faults and the order of their columns."""

import math

import numpy as np

from linreg_fn._inputs import Names, Numbers, Table, check_rows
from linreg_fn._inputs.precision import is_readable
from linreg_fn._inputs.table import listing

# Each size compiles once. Padding to the largest costs milliseconds, and compiling a second.
SIZES = (256, 4096, 65536)
# No chunk is padded past this many entries, which are 32 MiB of float64.
MAX_ENTRIES = 2**22


def sizes(x: Numbers, y: Numbers) -> list[int]:
    """The row counts to which it is cheap to pad chunks of this width."""
    columns = x.shape[1] + math.prod(y.shape[1:])
    return [size for size in SIZES if size * columns <= MAX_ENTRIES]


def padded(
    x: Numbers, y: Numbers, weights: Numbers | None, choices: list[int]
) -> tuple[Numbers, Numbers, Numbers | None]:
    """A copy of concrete rows, made up to the least of `choices` that holds them with dead rows.

    Rows that are traced, or too many, are given back as they are.
    """
    size = next((size for size in choices if size >= len(x)), None)
    if size is None or not all(is_readable(a) for a in (x, y, weights) if a is not None):
        return x, y, weights
    filled = [np.zeros((size, *shape), x.dtype) for shape in (x.shape[1:], y.shape[1:], ())]
    for target, values in zip(filled, (x, y, 1 if weights is None else weights), strict=True):
        target[: len(x)] = values
    return filled[0], filled[1], filled[2]


def check_chunk(tables: list[Table], weights: Numbers | None) -> None:
    """Raise on a bad weight, or on NaN or inf in a live row. A chunk need have no live row."""
    if weights is not None and not (is_readable(weights) and np.asarray(weights).any()):
        return
    check_rows(tables, weights)


def column_order(names: Names, wanted: Names, argument: str) -> list[int] | None:
    """Where each wanted column is among `names`, or None if they need no matching."""
    if names is None or wanted is None or names == wanted:
        return None
    position, known = {name: at for at, name in enumerate(names)}, set(wanted)
    lacks = [repr(name) for name in wanted if name not in position]
    adds = [repr(name) for name in names if name not in known]
    if lacks or adds:
        faults = [
            f"{verb} {listing(some)}" for verb, some in (("lacks", lacks), ("adds", adds)) if some
        ]
        raise ValueError(
            f"the columns of {argument} differ from the first: it {' and '.join(faults)}."
        )
    return [position[name] for name in wanted]
