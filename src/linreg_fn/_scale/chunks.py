"""Chunks of rows on the host: their few sizes, their faults and the order of their columns."""

import numpy as np

from linreg_fn._inputs import (
    MASK_ROWS,
    Names,
    Numbers,
    Table,
    check_rows,
    is_readable,
    listing,
    unsplit,
)
from linreg_fn._scale.algebra import tally_rows
from linreg_fn._scale.tally import Tally
from linreg_fn._solver import runs_in_place

# Each size compiles once. Padding to the largest costs milliseconds, and compiling a second.
SIZES = (256, 4096, 65536)
# No chunk is padded past this many entries, which are 32 MiB of float64.
MAX_ENTRIES = 2**22


def sizes(x: Numbers, y: Numbers, weights: Numbers | None) -> list[int]:
    """The row counts to which these rows are worth padding: none, if they need no compilation."""
    arrays = [a for a in (x, y, weights) if a is not None]
    if runs_in_place(*arrays) or not all(map(is_readable, arrays)):
        return []
    return [size for size in SIZES if size * (x.shape[1] + y.shape[1]) <= MAX_ENTRIES] or [SIZES[0]]


def tally_padded(x: Numbers, y: Numbers, weights: Numbers | None) -> Tally:
    """`tally_rows`, after dead rows have made them up to the least of `sizes` that holds them."""
    size = next((size for size in sizes(x, y, weights) if size >= len(x)), None)
    if size is None:
        return tally_rows(unsplit(x), unsplit(y), None if weights is None else unsplit(weights))
    filled = [np.zeros((size, *shape), x.dtype) for shape in (x.shape[1:], y.shape[1:], ())]
    for target, values in zip(filled, (x, y, 1 if weights is None else weights), strict=True):
        target[: len(x)] = values
    return tally_rows(*filled)


def is_finite(tally: Tally) -> bool:
    """Whether a concrete tally took in no bad row."""
    return bool(np.isfinite(np.asarray(tally.sums.words)[0]).all())


def check_chunk(tables: list[Table], weights: Numbers | None, advice: str = MASK_ROWS) -> None:
    """Raise on a bad weight, or on NaN or inf in a live row. A chunk need have no live row."""
    if weights is not None and not (is_readable(weights) and np.asarray(weights).any()):
        return
    check_rows(tables, weights, advice)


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
