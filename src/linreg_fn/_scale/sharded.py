"""`fit_sharded`: one fit of rows that are split over the devices of a mesh."""

import math
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Float

from linreg_fn._inputs import ArrayLike, check_flag, read_problem
from linreg_fn._model import Fit, checked_fit
from linreg_fn._scale.algebra import solve_tally, tally_rows
from linreg_fn._scale.exchange import add_across
from linreg_fn._scale.members import as_matrix
from linreg_fn._solver import Solution, single_output

_Tree = TypeVar("_Tree")


def fit_sharded(
    x: ArrayLike,
    y: ArrayLike,
    *,
    mesh: Mesh,
    axis_name: str | tuple[str, ...],
    weights: ArrayLike | None = None,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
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
        weights: `(n,)` precision weights or a mask.
        ridge: As for `fit`.
        intercept: As for `fit`.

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
    problem = read_problem(x, y, weights, ridge)
    arrays = problem.x, problem.y, problem.weights, problem.ridge
    solution = _solve_sharded(*arrays, mesh=mesh, axes=axes, intercept=intercept)
    return checked_fit(problem, solution)


@partial(jax.jit, static_argnames=("mesh", "axes", "intercept"))
def _solve_sharded(
    x: Float[Array, "n p"],
    y: Float[Array, "n ..."],
    weights: Float[Array, " n"] | None,
    ridge: Array | None,
    *,
    mesh: Mesh,
    axes: tuple[str, ...],
    intercept: bool,
) -> Solution:
    if spare := -len(x) % math.prod(mesh.shape[axis] for axis in axes):
        rows = x, y, jnp.ones(len(x), x.dtype) if weights is None else weights
        x, y, weights = (jnp.pad(a, [(0, spare)] + [(0, 0)] * (a.ndim - 1)) for a in rows)

    def on_each_device(rows: tuple[Array, Array, Array | None], ridge: Array | None) -> Solution:
        x, y, weights = rows
        total = add_across(tally_rows(x, as_matrix(y), weights), axes)
        solution = solve_tally(total, ridge, None, p=x.shape[1], intercept=intercept)
        return solution if y.ndim == 2 else single_output(solution)

    split, whole = PartitionSpec(axes), PartitionSpec()  # type: ignore[no-untyped-call]
    solve = jax.shard_map(on_each_device, mesh=mesh, in_specs=(split, whole), out_specs=whole)
    solution: Solution = solve(_placed((x, y, weights), mesh, axes), _placed(ridge, mesh, ()))
    return solution


def _placed(arrays: _Tree, mesh: Mesh, axes: tuple[str, ...]) -> _Tree:
    """`arrays` split by rows over `axes`. `shard_map` does that itself only for automatic axes."""
    if not mesh.explicit_axes:
        return arrays
    explicit = tuple(axis for axis in axes if axis in mesh.explicit_axes)
    spec = PartitionSpec(*([explicit] if explicit else []))  # type: ignore[no-untyped-call]
    placed: _Tree = jax.reshard(arrays, NamedSharding(mesh, spec))  # type: ignore[no-untyped-call]
    return placed
