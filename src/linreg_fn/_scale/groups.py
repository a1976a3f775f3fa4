"""`fit_groups`: a fit for each group, in time and memory that are linear in the rows."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int32

from linreg_fn._data.arguments import Weights
from linreg_fn._data.labels import Grouping, as_plain_labels, read_groups
from linreg_fn._data.reading import static_integer
from linreg_fn._data.rows import Rows, padded, read_rows
from linreg_fn._data.table import ArrayLike
from linreg_fn._scale.members import Column, fit_members, members_kernel, solve_members
from linreg_fn._scale.moments import Moments, group_moments
from linreg_fn._scale.ranges import map_slabs, range_sums, slab_size, slabs, take
from linreg_fn._solver.fit import Fit
from linreg_fn._solver.summation import sum_rows

# Groups beyond the number of rows are empty for certain. Their fits may take this many bytes.
MAX_EMPTY_BYTES = 2**29
# The most rows in a tile. Longer tiles need fewer additions, but more padding.
_TILE_ROWS = 128


def fit_groups(
    x: ArrayLike,
    y: ArrayLike,
    groups: Column,
    *,
    num_groups: int | None = None,
    weights: Weights = None,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
    min_rows: int | None = None,
    columns: ArrayLike | None = None,
) -> Fit:
    """Fit each group of rows apart. Groups may be of any sizes, and their rows in any order.

    A group that is empty, deficient or holds a NaN is reported in its `status`, not raised, and
    never touches the others.

    Args:
        x: Features, `(n,)` or `(n, p)`, or a data frame.
        y: `(n,)` or `(n, k)`.
        groups: `(n,)` labels, such as text, numbers, dates or categories. Their fits come in the
            order of `numpy.unique` over those that occur, in masked rows too.
        num_groups: With it, numbers and booleans are codes, from 0 to num_groups − 1, and fit i is
            that of code i. It is needed if `groups` is traced, and then static. Traced codes cannot
            be checked, and a row whose code is out of range is then in no group.
        weights: As for `fit`. A masked row may lack its label, and its code is not checked.
        ridge: As for `fit`, and the same for every group.
        intercept: As for `fit`.
        min_rows: A group of fewer live rows is NaN, with `Status.TOO_FEW_ROWS`. By default it is
            the number of unmasked terms that have no ridge, and at least 1. With `num_groups`, a
            group of no live row stays `Status.EMPTY`, with zeros. Static under `jit`.
        columns: As for `fit`.

    Returns:
        One `Fit` with a leading axis of groups, as `vmap(fit)` would give, and with their `labels`
        unless they are codes. Take a member with `models[i]`.

    Examples:
        >>> models = fit_groups([0.0, 0.0, 1.0, 1.0], [0.0, 5.0, 2.0, 4.0], ["a", "b", "a", "b"])
        >>> models.labels.tolist(), models.coef[:, 0].tolist()
        (['a', 'b'], [2.0, -1.0])
    """
    rows = read_rows(x, y, weights, columns=columns, groups=groups)
    codes, count, labels = _read_groups(groups, num_groups, rows)
    options: dict[str, Any] = {"count": count, "keep_empty": num_groups is not None}
    models = fit_members(
        _SOLVE_GROUPS, rows, codes, ridge, min_rows, intercept=intercept, **options
    )
    return replace(models, labels=labels)


def _read_groups(groups: object, num_groups: object, rows: Rows) -> Grouping:
    given = None if num_groups is None else static_integer(num_groups, "num_groups")
    if given is not None:
        if given < 1:
            raise ValueError(f"num_groups must be at least 1, not {given}.")
        _check_size(given, rows)
    codes, count, levels = read_groups(groups, "groups", len(rows), rows.weights, given)
    if levels is None or not count:
        return Grouping(codes, max(count, 1))
    return Grouping(codes, count, as_plain_labels(levels))


def _check_size(count: int, rows: Rows) -> None:
    (n, p), k = rows.x.shape, rows.y.shape[1]
    # A whitener, the coefficients, and about 4 numbers a feature, 6 an output and 8 a fit.
    each = (p * p + p * k + 4 * p + 6 * k + 8) * rows.x.dtype.itemsize
    if (count - n) * each > MAX_EMPTY_BYTES:
        raise ValueError(
            f"num_groups is {count:,} for {n:,} rows, so the result would take "
            f"{count * each / 1e9:,.1f} GB, mostly for empty fits. Without num_groups, numbers "
            "are labels, and each that occurs gets a fit."
        )


def _solve_groups(
    rows: Rows,
    ridge: Float[Array, " #p"] | None,
    min_rows: Int32[Array, ""],
    codes: Int32[Array, " n"],
    *,
    count: int,
    intercept: bool,
    keep_empty: bool,
) -> Fit:
    tiled, most, start, end = _tiles(rows, codes, count)
    parts = map_slabs(jax.vmap(sum_rows), tiled, most)
    members = range_sums(parts, start, end, None, len(rows) // tiled.x.shape[2] + 1)
    return solve_members(
        members, ridge, rows.columns, min_rows, intercept=intercept, keep_empty=keep_empty
    )


def _group_moments(
    rows: Rows, ridge: Array | None, codes: Array, *, count: int, **_: object
) -> Moments:
    tiled, most, start, end = _tiles(rows, codes, count)
    return group_moments(tiled.map(lambda a: lax.collapse(a, 0, 2)[:most]), ridge, start, end)


def _tiles(rows: Rows, codes: Array, count: int) -> tuple[Rows, int, Array, Array]:
    """Short tiles of rows in slabs, their number, and the range of them that each group is.

    So a huge group beside many tiny ones pads none of them. The last tile is in no group.
    """
    n, c = len(rows), 1 + rows.x.shape[1] + rows.y.shape[1]
    height = min(_TILE_ROWS, 2 ** (n // count).bit_length())
    sizes = jnp.bincount(codes, length=count).astype(np.int32)
    lengths = -(-sizes // height)
    row_end, tile_end = (jnp.cumsum(a, dtype=np.int32) for a in (sizes, lengths))
    tile_start, most = tile_end - lengths, n // height + min(count, n) + 1

    tiles = slabs(most, slab_size(c * max(height, c)))
    group = jnp.searchsorted(tile_end, tiles, side="right")
    begin, end = take((row_end - sizes - tile_start * height, row_end), group)
    places = (begin + tiles * height)[..., None] + np.arange(height, dtype=np.int32)[None, None]
    # Row n is a dead one, which pads the tiles.
    order = jnp.append(jnp.argsort(codes, stable=True), n)
    picks = jnp.where(places < end[..., None], take(order, places), n)
    return take(padded(replace(rows, columns=None), n + 1), picks), most, tile_start, tile_end


_SOLVE_GROUPS = members_kernel(
    "solve_groups", _solve_groups, _group_moments, lambda _, count, **__: count
)
