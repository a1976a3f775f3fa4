"""The one differentiable entry to the solver."""

from dataclasses import replace

import jax.numpy as jnp

from linreg_fn._inputs import Numbers
from linreg_fn._solver.old import solve as old
from linreg_fn._solver.results import Solution


def least_squares(
    x: Numbers,
    y: Numbers,
    weights: Numbers | None,
    ridge: Numbers | None,
    *,
    intercept: bool,
    columns: Numbers | None = None,
) -> Solution:
    """Minimise Σ weights·(y − intercept − x·coef)² + Σ ridge·coef², for arrays of one float dtype.

    `x` is (n, p), `y` is (n,) or (n, k), `ridge` is () or (p,), and `columns` is a (p,) mask of the
    features that exist. Faults in the data are reported in the status, never raised.
    """
    if columns is None:
        return old.least_squares(x, y, weights, ridge, intercept=intercept)
    penalty = jnp.where(columns, jnp.zeros((), x.dtype) if ridge is None else ridge, 1)
    found = old.least_squares(
        jnp.where(columns[None], x, 0), y, weights, penalty, intercept=intercept
    )
    geometry = replace(
        found.geometry,
        columns=jnp.asarray(columns),
        penalised=jnp.any(columns & (penalty > 0)),
        whitener=jnp.where(columns[None], found.geometry.whitener, 0),
    )
    rank = found.rank - jnp.sum(~columns, dtype=found.rank.dtype)
    return replace(found, rank=rank, geometry=geometry)
