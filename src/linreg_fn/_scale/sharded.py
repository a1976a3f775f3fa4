"""`fit_sharded`: one fit of rows that are split over the devices of a mesh."""

import math
from dataclasses import replace
from functools import partial
from typing import TypeVar

import jax
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from linreg_fn._data.arguments import Weights
from linreg_fn._data.reading import check_flag
from linreg_fn._data.rows import Rows, padded, read_penalty, read_rows
from linreg_fn._data.table import ArrayLike
from linreg_fn._runtime.process import enter_jax
from linreg_fn._scale.exchange import add_across
from linreg_fn._solver.conclusion import conclude, linear_in_y
from linreg_fn._solver.fit import Fit
from linreg_fn._solver.summation import solve_sums, sum_rows

_Tree = TypeVar("_Tree")


def fit_sharded(
    x: ArrayLike,
    y: ArrayLike,
    *,
    mesh: Mesh,
    axis_name: str | tuple[str, ...],
    weights: Weights = None,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
    columns: ArrayLike | None = None,
) -> Fit:
    """Fit rows that are split over a mesh axis. Devices exchange summaries, never rows.

    Each device summarizes its own rows, and then merges and solves all the summaries, so every
    device and every process gets the same `Fit`. It is differentiable, as `fit` is.

    Args:
        x: Features, `(n,)` or `(n, p)`. Across processes, a global array from
            `jax.make_array_from_process_local_data`. The devices need not divide n.
        y: `(n,)` or `(n, k)`.
        mesh: The devices. Static under `jit`.
        axis_name: The axis or axes of `mesh` over which to split the rows. Static under `jit`.
        weights: As for `fit`.
        ridge: As for `fit`.
        intercept: As for `fit`.
        columns: As for `fit`.

    Examples:
        >>> import jax
        >>> mesh = jax.make_mesh((jax.device_count(),), ("rows",))
        >>> model = fit_sharded([1.0, 2.0, 3.0], [3.0, 5.0, 7.0], mesh=mesh, axis_name="rows")
        >>> round(model.coef.item(), 4), round(model.intercept.item(), 4)
        (2.0, 1.0)
    """
    intercept = check_flag(intercept, "intercept")
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, not {type(mesh).__name__}.")
    axes = axis_name if isinstance(axis_name, tuple) else (axis_name,)
    if not axes or not all(axis in mesh.axis_names for axis in axes):
        raise ValueError(f"axis_name must be among the axes {mesh.axis_names}, not {axis_name!r}.")
    rows = read_rows(x, y, weights, columns=columns)
    penalty = read_penalty(ridge, rows)
    enter_jax()
    estimate = partial(_solve_sharded, ridge=penalty, mesh=mesh, axes=axes, intercept=intercept)
    return conclude(linear_in_y(estimate, rows), rows.source, ridge=penalty)


@partial(jax.jit, static_argnames=("mesh", "axes", "intercept"))
def _solve_sharded(
    rows: Rows, ridge: Array | None, *, mesh: Mesh, axes: tuple[str, ...], intercept: bool
) -> Fit:
    def on_each_device(own: Rows, shared: tuple[Array | None, Array | None]) -> Fit:
        ridge, columns = shared
        total = add_across(sum_rows(replace(own, columns=columns)), axes)
        return solve_sums(total, ridge, columns, intercept=intercept)

    devices = math.prod(mesh.shape[axis] for axis in axes)
    even = padded(replace(rows, columns=None), len(rows) + -len(rows) % devices)
    split, whole = PartitionSpec(axes), PartitionSpec()  # type: ignore[no-untyped-call]
    solve = jax.shard_map(on_each_device, mesh=mesh, in_specs=(split, whole), out_specs=whole)
    model: Fit = solve(_placed(even, mesh, axes), _placed((ridge, rows.columns), mesh, ()))
    return model


def _placed(arrays: _Tree, mesh: Mesh, axes: tuple[str, ...]) -> _Tree:
    """`arrays` split by rows over `axes`. `shard_map` does that itself only for automatic axes."""
    if not mesh.explicit_axes:
        return arrays
    explicit = tuple(axis for axis in axes if axis in mesh.explicit_axes)
    spec = PartitionSpec(*([explicit] if explicit else []))  # type: ignore[no-untyped-call]
    placed: _Tree = jax.reshard(arrays, NamedSharding(mesh, spec))  # type: ignore[no-untyped-call]
    return placed
