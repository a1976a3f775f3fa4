"""`fit_groups`: a fit for each group, in time and memory that are linear in the rows."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int32

from linreg_fn._inputs import (
    ArrayLike,
    Grouping,
    Numbers,
    Problem,
    caller_level,
    check_flag,
    check_indexes,
    check_penalty,
    read_codes,
    read_problem,
    static_integer,
)
from linreg_fn._model import Fit
from linreg_fn._scale import native
from linreg_fn._scale.algebra import tally_rows
from linreg_fn._scale.members import Column, as_matrix, fit_members, read_min_rows, solve_members
from linreg_fn._scale.ranges import map_slabs, range_sums, slab_size, slabs, take
from linreg_fn._solver import Solution

# Groups beyond the number of rows are empty for certain. Their fits may take this many bytes.
MAX_EMPTY_BYTES = 2**29
# Codes that leave out more groups than this, and four for each that they use, are likely labels.
_MANY_UNUSED = 32
# The most rows in a tile. Longer tiles need fewer additions, but more padding.
_TILE_ROWS = 128

_AS_LABELS = (
    "Numbers are codes, from 0 to num_groups - 1. For a fit for each value that occurs, pass them "
    "as a categorical column, or take labels, codes = numpy.unique(groups, return_inverse=True)."
)


def fit_groups(
    x: ArrayLike,
    y: ArrayLike,
    groups: Column,
    *,
    num_groups: int | None = None,
    weights: ArrayLike | None = None,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
    min_rows: int | None = None,
) -> Fit:
    """Fit each group of rows apart. Groups may be of any sizes, and their rows in any order.

    A group that is empty, deficient or holds a NaN is reported in its `status`, not raised, and
    never touches the others.

    Args:
        x: Features, `(n,)` or `(n, p)`, or a data frame.
        y: `(n,)` or `(n, k)`.
        groups: `(n,)` labels or codes. Text, dates and categorical columns are labels, and their
            fits come in the order of `numpy.unique` over those that occur, in masked rows too.
            Numbers and booleans are codes, from 0 to num_groups − 1. Traced codes cannot be
            checked, and a row whose code is out of range is then in no group.
        num_groups: Needed only if `groups` is traced, and then static. By default it is the number
            of labels, or the largest code plus 1.
        weights: `(n,)` precision weights or a mask. The code of a masked row is not checked.
        ridge: As for `fit`, and the same for every group.
        intercept: As for `fit`.
        min_rows: A group of fewer live rows is NaN, with `Status.TOO_FEW_ROWS`. By default every
            group is fitted. Static under `jit`.

    Returns:
        One `Fit` with a leading axis of `num_groups`, as `vmap(fit)` would give. Take a member with
        `models[i]`, or pass them all to `predict` or `infer` through `vmap`.

    Warns:
        UserWarning: If `num_groups` is not given, and codes such as years leave most fits empty.

    Examples:
        >>> models = fit_groups([0.0, 0.0, 1.0, 1.0], [0.0, 5.0, 2.0, 4.0], ["a", "b", "a", "b"])
        >>> [round(slope, 4) for slope in models.coef[:, 0].tolist()]
        [2.0, -1.0]
    """
    intercept = check_flag(intercept, "intercept")
    problem = read_problem(x, y, weights, ridge)
    check_indexes(x=x, y=y, weights=weights, groups=groups)
    check_penalty(problem.ridge, problem.feature_names)
    least = read_min_rows(min_rows, default=0)
    codes, count, _ = _read_groups(groups, num_groups, problem)
    options = {"count": count, "intercept": intercept, "min_rows": least}
    return fit_members(_portable, native.solve_groups, problem, codes, **options)


def _read_groups(groups: object, num_groups: object, problem: Problem) -> Grouping:
    given = None if num_groups is None else static_integer(num_groups, "num_groups")
    if given is not None:
        if given < 1:
            raise ValueError(f"num_groups must be at least 1, not {given}.")
        _check_size(given, problem)
    codes, count, levels = read_codes(groups, "groups", len(problem.x), problem.weights, given)
    if given is None and levels is None and count > _MANY_UNUSED:
        _check_size(count, problem)
        _warn_if_mostly_empty(codes, count)
    return Grouping(codes, max(count, 1), levels)


def _warn_if_mostly_empty(codes: Numbers, count: int) -> None:
    for some in (codes[:count], codes):  # The first rows of shuffled data settle it.
        used = int(np.count_nonzero(np.bincount(some, minlength=count)[:count]))
        if count - used <= max(_MANY_UNUSED, 4 * used):
            return
    warnings.warn(
        f"groups has {used} distinct numbers up to {count - 1}, so {count - used:,} of the "
        f"{count:,} fits are empty. {_AS_LABELS} If they are codes, give num_groups.",
        UserWarning,
        stacklevel=caller_level(),
    )


def _check_size(count: int, problem: Problem) -> None:
    (n, p), k = problem.x.shape, as_matrix(problem.y).shape[1]
    # A whitener, the coefficients, and about 4 numbers a feature, 6 an output and 8 a fit.
    each = (p * p + p * k + 4 * p + 6 * k + 8) * problem.x.dtype.itemsize
    if (count - n) * each > MAX_EMPTY_BYTES:
        raise ValueError(
            f"num_groups is {count:,} for {n:,} rows, so the result would take "
            f"{count * each / 1e9:,.1f} GB, mostly for empty fits. {_AS_LABELS}"
        )


def _portable(
    x: Float[Array, "n p"],
    y: Float[Array, "n k"],
    weights: Float[Array, " n"] | None,
    ridge: Float[Array, " p"] | None,
    codes: Int32[Array, " n"],
    *,
    count: int,
    intercept: bool,
    min_rows: int,
) -> Solution:
    """The rows of a group are cut into short tiles, and the group is a range of their tallies.

    So a huge group beside many tiny ones pads none of them.
    """
    (n, p), d = x.shape, 1 + x.shape[1] + y.shape[1]
    height = min(_TILE_ROWS, 2 ** (n // count).bit_length())
    sizes = jnp.bincount(codes, length=count).astype(np.int32)
    lengths = -(-sizes // height)
    row_end, tile_end = (jnp.cumsum(a, dtype=np.int32) for a in (sizes, lengths))
    tile_start, most = tile_end - lengths, n // height + min(count, n + 1)

    tiles = slabs(most, slab_size(d * max(height, d)))
    group = jnp.searchsorted(tile_end, tiles, side="right")
    begin, end = take((row_end - sizes - tile_start * height, row_end), group)
    places = (begin + tiles * height)[..., None] + np.arange(height, dtype=np.int32)[None, None]
    # Row n is a dead one, which pads the tiles.
    order = jnp.append(jnp.argsort(codes, stable=True), n)
    picks = jnp.where(places < end[..., None], take(order, places), n)
    given = x, y, jnp.ones(n, x.dtype) if weights is None else weights
    rows = take([jnp.pad(a, [(0, 1)] + [(0, 0)] * (a.ndim - 1)) for a in given], picks)

    parts = map_slabs(lambda slab: jax.vmap(tally_rows)(*slab), rows, most)
    tallies = range_sums(parts, tile_start, tile_end, None, n // height + 1)
    return solve_members(tallies, ridge, p=p, intercept=intercept, min_rows=min_rows)
