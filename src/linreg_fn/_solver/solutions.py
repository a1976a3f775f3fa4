"""What every estimator does to a `Solution` on the way out."""

from dataclasses import replace

import jax
import numpy as np
from jax import Array

from linreg_fn._inputs import Status
from linreg_fn._numerics import xp
from linreg_fn._solver.results import Solution


def single_output(solution: Solution) -> Solution:
    """Drop the outputs' axis, which has length 1."""
    geometry = solution.geometry
    return replace(
        solution,
        coef=solution.coef[..., 0],
        intercept=solution.intercept[..., 0],
        rss=solution.rss[..., 0],
        geometry=replace(
            geometry,
            y_mean=geometry.y_mean[..., 0],
            y_norm=geometry.y_norm[..., 0],
            explained_norm=geometry.explained_norm[..., 0],
            residual_norm=geometry.residual_norm[..., 0],
        ),
    )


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

    return replace(
        jax.tree.map(not_a_number, solution),
        n_obs=solution.n_obs,
        rank=xp.where(where, 0, solution.rank),
        estimable=solution.estimable & ~along(solution.estimable),
        intercept_estimable=solution.intercept_estimable & ~where,
        status=xp.where(where, status.value, solution.status),
    )


def on_device(solution: Solution, *, geometry: bool = True) -> Solution:
    """A solution of NumPy arrays as JAX arrays. Without `geometry`, that part stays as it is.

    Each array that `device_put` moves takes longer than a small fit. The arguments of a compiled
    function move ten times quicker, and one such function serves the scalars of every shape.
    """
    fields = vars(solution)
    names = [name for name in fields if geometry or name != "geometry"]
    moved = {}
    if solution.status.ndim == 0:
        with jax.transfer_guard_host_to_device("allow"):
            moved = _as_arguments({name: fields[name] for name in _SCALARS})
    moved |= jax.device_put({name: fields[name] for name in names if name not in moved})
    return Solution(**fields | moved)


_SCALARS = "n_obs", "rank", "intercept_estimable", "condition", "error_bound", "status"
_as_arguments = jax.jit(lambda scalars: scalars)
