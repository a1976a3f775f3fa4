"""A batch whose members differ only in y is one problem, with all their outputs side by side.

So its x is summed and factored once. These are the `fold`s of kernels: each gets `Rows` in which
one array has a leading axis for the members, and declines unless that is y.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.rows import Rows
from linreg_fn._data.status import Status
from linreg_fn._solver.fit import PER_OUTPUT, Solved, fields_of, updated
from linreg_fn._solver.sums import Sums


def fold_fits(solve: Callable[..., Solved], rows: Rows, ridge: Array | None) -> Solved | None:
    """The fit of each member. What does not depend on y has no axis for them."""
    if rows.y.ndim == 2:
        return None
    size, (joint, spoilt) = len(rows.y), _side_by_side(rows)
    solved = solve(joint, ridge)
    named = fields_of(solved.fit)
    outputs = {name: named[name] for name in PER_OUTPUT}, solved.residual, solved.bounds
    fields, residual, bounds = jax.tree.map(lambda a: _apart(a, size), outputs)
    shared = solved.fit, solved.pseudoinverse
    if rows.weights is not None:
        # A dead row takes part in derivatives only where its y is finite, so members share none.
        shared = jax.tree.map(lambda a: _for_each(a, size) if a.dtype.kind == "f" else a, shared)
    status = jnp.where(spoilt, Status.INVALID_INPUT.value, Status.OK.value).astype(np.int32)
    return Solved(updated(shared[0], **fields), shared[1], residual, bounds, status)


def fold_sums(sum_rows: Callable[[Rows], Sums], rows: Rows) -> Sums | None:
    """The sums of each member."""
    if rows.y.ndim == 2:
        return None
    size, q = len(rows.y), 1 + rows.x.shape[1]
    joint, spoilt = _side_by_side(rows)
    sums = sum_rows(joint)

    def own(a: Float[Array, "*axes c"]) -> Array:
        return jnp.concatenate([_for_each(a[..., :q], size), _apart(a[..., q:], size)], axis=-1)

    words = jnp.where(spoilt[:, None, None, None], np.nan, own(sums.words))
    return Sums(words, own(sums.exponent), sums.census, sums.cutoff, *map(own, sums[-2:]))


def _side_by_side(rows: Rows) -> tuple[Rows, Bool[Array, " size"]]:
    """The one problem, and the members that it has zeros for, lest their NaN spoil the others."""
    usable = jnp.isfinite(rows.y)
    if rows.weights is not None:
        usable |= (rows.weights == 0)[None, :, None]
    spoilt = ~usable.all(axis=(1, 2))
    y = jnp.where(spoilt[:, None, None], 0, rows.y)
    return replace(rows, y=jnp.moveaxis(y, 0, 1).reshape(len(rows), -1)), spoilt


def _apart(a: Array, size: int) -> Array:
    """Each member's own outputs, from a last axis that has them all."""
    return jnp.moveaxis(a.reshape(*a.shape[:-1], size, a.shape[-1] // size), -2, 0)


def _for_each(a: Array, size: int) -> Array:
    return jnp.broadcast_to(a, (size, *a.shape))
