"""Chunks of rows on the host: their few sizes, their faults and the order of their columns."""

from dataclasses import replace

import jax
import numpy as np

from linreg_fn._data.rows import Rows, densified, padded
from linreg_fn._data.table import Names, listing
from linreg_fn._runtime.kernel import runs_in_place
from linreg_fn._runtime.placement import is_readable, is_traced
from linreg_fn._solver.summation import check_room_for_sums, sum_rows
from linreg_fn._solver.sums import Sums

# Each size compiles once. Padding to the largest costs milliseconds, and compiling a second.
SIZES = (256, 4096, 65536)
# No chunk is padded past this many entries, which are 32 MiB of float64.
MAX_ENTRIES = 2**22


def sizes(rows: Rows) -> list[int]:
    """The row counts to which these rows are worth padding: none, if they need no compilation."""
    if runs_in_place(rows) or not all(map(is_readable, jax.tree.leaves(rows))):
        return []
    most = max(MAX_ENTRIES // (rows.x.shape[1] + rows.y.shape[1]), 1)
    return [size for size in SIZES if size <= most] or [most]


def sum_chunk(rows: Rows) -> Sums:
    """`sum_rows`, after dead rows have made them up to the least of `sizes` that holds them."""
    for size in sizes(rows):
        if size >= len(rows):
            check_room_for_sums(rows)
            longer = padded(densified(jax.tree.map(np.asarray, rows)), size)
            return sum_rows(replace(longer, weights=longer.row_weights))
    return sum_rows(rows)


def is_spoilt(sums: Sums) -> bool:
    """Whether sums are known to have taken in a bad row."""
    return not (is_traced(sums) or np.isfinite(np.asarray(sums.words)[0]).all())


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
