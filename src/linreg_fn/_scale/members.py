"""What groups and windows share: a batch of sums, solved member by member."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from linreg_fn._data.faults import check_penalty
from linreg_fn._data.reading import check_flag, static_integer
from linreg_fn._data.rows import Rows, read_penalty, without_mask
from linreg_fn._data.status import Status
from linreg_fn._data.table import SupportsArray
from linreg_fn._runtime.autodiff import differentiated_as
from linreg_fn._runtime.control import opaque
from linreg_fn._runtime.dispatch import compiled, intermediate
from linreg_fn._runtime.kernel import Kernel
from linreg_fn._runtime.linalg import epsilon
from linreg_fn._runtime.namespace import stop_gradient, xp
from linreg_fn._runtime.placement import is_numpy
from linreg_fn._scale.moments import Moments, with_derivatives
from linreg_fn._scale.ranges import map_slabs, slab_size, slabs, take
from linreg_fn._solver.conclusion import conclude, linear_in_y
from linreg_fn._solver.fit import Fit, failed
from linreg_fn._solver.least_squares import as_vector, native_fit
from linreg_fn._solver.summation import solve_sums
from linreg_fn._solver.sums import Sums

Column: TypeAlias = SupportsArray | Sequence[object]
"""One value of any kind for each row."""

# The most that `min_rows` can hold.
_MOST_ROWS = 2**31 - 1


def members_kernel(
    symbol: str,
    portable: Callable[..., Fit],
    moments: Callable[..., Moments],
    count: Callable[..., int],
) -> Kernel[Fit]:
    """A kernel of `(rows, ridge, min_rows, membership, **options)` that gives `count` fits.

    Their derivatives come from the `moments` of `(rows, ridge, membership, **options)`.
    """

    def lengths(rows: Rows, *others: object, **options: object) -> dict[str, int]:
        return {"m": rows.x.shape[1], "g": count(others[-1], **options)}

    def moving(models: Fit, rows: Rows, ridge: Array | None, _: Array, of: Any, **how: Any) -> Fit:
        # Given constant members, the compiler would sort and scan them itself, far more slowly.
        found = moments(replace(rows, columns=None), ridge, jax.tree.map(opaque, of), **how)
        return with_derivatives(models, found, ridge)

    rule = partial(compiled, moving)
    derivative = partial(differentiated_as, rule)
    return Kernel(
        symbol=symbol, portable=portable, result=native_fit, lengths=lengths, derivative=derivative
    )


def fit_members(
    kernel: Kernel[Fit],
    rows: Rows,
    membership: object,
    ridge: object,
    min_rows: object,
    *,
    intercept: object,
    faded: Callable[[Array], Array] | None = None,
    **options: Hashable,
) -> Fit:
    """Read the arguments that groups and windows share, and run their kernel.

    Under decay, `faded(min_rows)` says which members have that many rows only with those that have
    decayed away.
    """
    intercept, penalty = check_flag(intercept, "intercept"), read_penalty(ridge, rows)
    check_penalty(penalty, rows.source.feature_names)
    least: Any = _free_terms(penalty, rows.columns, p=rows.x.shape[1], intercept=intercept)
    if min_rows is not None:
        if (least := static_integer(min_rows, "min_rows")) < 0:
            raise ValueError(f"min_rows must not be negative, but is {least}.")
        least = np.array(min(least, _MOST_ROWS), np.int32)

    def estimate(rows: Rows) -> Fit:
        arguments = without_mask(rows), as_vector(penalty), least, membership
        models = kernel(*arguments, intercept=intercept, **options)
        return models if faded is None else _unless_decayed_away(models, faded(least), least)

    return conclude(linear_in_y(estimate, rows), rows.source, ridge=penalty)


def solve_members(
    members: Sums,
    ridge: Array | None,
    columns: Array | None,
    min_rows: Int[Array, ""],
    *,
    intercept: bool,
    keep_empty: bool,
) -> Fit:
    """The fit of each of a batch of sums. With `keep_empty`, one of no row is never too short."""

    def solve(sums: Sums) -> Fit:
        model = solve_sums(sums, ridge, columns, intercept=intercept)
        high, low = sums.census.count
        short = (high == 0) & (low < min_rows.astype(low.dtype)) & ((low > 0) | (not keep_empty))
        return _too_few(model, short)

    count, c = members.anchor.shape
    return map_slabs(jax.vmap(solve), take(members, slabs(count, slab_size(c * c))), count)


def _unless_decayed_away(models: Fit, faded: Array, least: Array) -> Fit:
    """Refuse the members that the decay of their rows has cost a term, or half their digits."""
    lost = _is_lost(models.status, models.error_bound, models.n_obs, faded, least)
    return models if is_numpy(lost) and not lost.any() else _too_few(models, lost)


@intermediate
def _is_lost(status: Array, bound: Array, n_obs: Array, faded: Array, least: Array) -> Array:
    unsure: Array = (status == Status.RANK_DEFICIENT.value) | (bound > epsilon(bound) ** 0.5)
    gone = (status == Status.EMPTY.value) & (n_obs > 0) & (least > 0)
    return (faded & unsure) | gone


@intermediate
def _too_few(model: Fit, short: Bool[Array, "*batch"]) -> Fit:
    """A series starts with short windows, so their NaN must stay out of the rows' gradients."""
    refused = failed(stop_gradient(model), xp.where(short, Status.TOO_FEW_ROWS.value, 0))

    def choose(a: Array, b: Array) -> Array:
        return xp.where(short[(..., *[None] * (a.ndim - short.ndim))], a, b)

    chosen: Fit = jax.tree.map(choose, refused, model)
    return chosen


@intermediate
def _free_terms(ridge: Array | None, columns: Array | None, *, p: int, intercept: bool) -> Array:
    """How many terms only the rows can determine, and at least 1."""
    free = np.ones(p, bool) if columns is None else columns
    if ridge is not None:
        free = free & (xp.broadcast_to(ridge, (p,)) == 0)
    return xp.maximum(xp.sum(free) + int(intercept), 1).astype(np.int32)
