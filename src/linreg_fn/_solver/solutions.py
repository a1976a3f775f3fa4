"""What every estimator does to a `Solution` on the way out."""

from dataclasses import replace

import jax
import numpy as np
from jax import Array

from linreg_fn._inputs import Status
from linreg_fn._numerics import xp
from linreg_fn._solver.results import Geometry, Solution


def single_output(solution: Solution) -> Solution:
    """Drop the outputs' axis, which has length 1."""
    fields, geometry = dict(vars(solution)), dict(vars(solution.geometry))
    for name in "coef", "intercept", "rss":
        fields[name] = fields[name][..., 0]
    for name in "y_mean", "y_norm", "explained_norm", "residual_norm":
        geometry[name] = geometry[name][..., 0]
    fields["geometry"] = Geometry(**geometry)
    return Solution(**fields)


def failed(solution: Solution, where: Array, status: Status) -> Solution:
    """The members in `where` get `status`, no rank, and NaN in all else that they measured.

    Their derivatives are NaN too. An invalid member stays invalid.
    """
    where = where & (solution.status != Status.INVALID_INPUT.value)

    def along(a: Array) -> Array:
        return where[(..., *[None] * (a.ndim - where.ndim))]

    def not_a_number(a: Array) -> Array:
        if a.dtype.kind != "f":
            return a
        one = np.ones((), a.dtype)
        return a * xp.where(along(a), one * np.nan, one)

    blank: Solution = jax.tree.map(not_a_number, solution)
    return replace(
        blank,
        n_obs=solution.n_obs,
        rank=xp.where(where, 0, solution.rank),
        estimable=solution.estimable & ~along(solution.estimable),
        intercept_estimable=solution.intercept_estimable & ~where,
        status=xp.where(where, status.value, solution.status),
    )
