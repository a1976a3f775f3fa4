"""Many outputs, a group at a time: the Gram matrix of all k would hold k² products, and need k."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from linreg_fn._inputs import Status
from linreg_fn._solver.portable.rows import Rows
from linreg_fn._solver.results import Solution

# A group has up to this many outputs more than there are features, so that summing the features'
# own products again for each group is a small share of the work.
MANY_OUTPUTS = 64


def in_groups(solve: Callable[[Rows], Solution], rows: Rows) -> Solution:
    """`solve(rows)`, from calls on groups of the outputs."""
    (n, p), k = rows.x.shape, rows.y.shape[1]
    count = -(-k // (p + MANY_OUTPUTS))
    groups = jnp.pad(rows.y, ((0, 0), (0, -k % count))).reshape(n, count, -1).swapaxes(0, 1)
    parts: Solution = lax.map(lambda y: solve(rows._replace(y=y)), groups)
    # Only a group's own outputs can make it differ from the others, by being invalid.
    worst: Solution = jax.tree.map(lambda field: field[jnp.argmax(parts.status)], parts)

    def joined(field: Array) -> Array:
        whole = jnp.moveaxis(field, 0, -2).reshape(*field.shape[1:-1], groups[:, 0].size)[..., :k]
        return jnp.where(worst.status == Status.INVALID_INPUT.value, jnp.nan, whole)

    geometry = replace(
        worst.geometry,
        y_mean=joined(parts.geometry.y_mean),
        y_norm=joined(parts.geometry.y_norm),
        explained_norm=joined(parts.geometry.explained_norm),
        residual_norm=joined(parts.geometry.residual_norm),
    )
    return replace(
        worst,
        coef=joined(parts.coef),
        intercept=joined(parts.intercept),
        rss=joined(parts.rss),
        error_bound=jnp.max(parts.error_bound),
        geometry=geometry,
    )
