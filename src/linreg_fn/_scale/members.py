"""What groups and windows share: a batch of tallies, solved member by member."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from linreg_fn._inputs import Numbers, Problem, Status, static_integer, unsplit
from linreg_fn._inputs.table import SupportsArray
from linreg_fn._model import Fit, as_fit
from linreg_fn._numerics import as_jax
from linreg_fn._numerics.autodiff import differentiated_as
from linreg_fn._scale.algebra import per_feature, solve_tally
from linreg_fn._scale.ranges import map_slabs, slab_size, slabs, take
from linreg_fn._scale.tally import Tally
from linreg_fn._solver import (
    Solution,
    failed,
    on_engine,
    runs_in_place,
    single_output,
)

Column: TypeAlias = SupportsArray | Sequence[object]
"""One value of any kind for each row."""

# No call has more rows than this, so no larger `min_rows` means anything else.
_MOST_ROWS = 2**31 - 1


def read_min_rows(value: object, default: int) -> int:
    """The argument `min_rows`."""
    least = default if value is None else static_integer(value, "min_rows")
    if least < 0:
        raise ValueError(f"min_rows must not be negative, but is {least}.")
    return min(least, _MOST_ROWS)


def fit_members(
    portable: Callable[..., Solution],
    native: Callable[..., Solution],
    problem: Problem,
    membership: object,
    **options: int,
) -> Fit:
    """Run a kernel of `(x, y, weights, ridge, membership, **options)` on the engine in use.

    The portable one is composed of operations on tallies, so it also gives the derivatives.
    """
    x, y = unsplit(problem.x), unsplit(as_matrix(problem.y))
    weights = None if problem.weights is None else unsplit(problem.weights)
    arguments = x, y, weights, per_feature(problem.ridge, x.shape[1]), membership
    plain = partial(on_engine, portable, native, **options)
    rule = partial(jax.jit(portable, static_argnames=list(options)), **options)
    solution = differentiated_as(plain, rule, *arguments)
    return finished(solution, problem.y.shape[1:], problem.feature_names)


def solve_members(
    tallies: Tally, ridge: Array | None, *, p: int, intercept: bool, min_rows: int
) -> Solution:
    """The solution of each of a batch of tallies."""

    def solve(tally: Tally) -> Solution:
        solution = solve_tally(tally, ridge, None, p=p, intercept=intercept)
        if not min_rows:
            return solution
        # A series starts with short windows, so their NaN must stay out of the rows' gradients.
        short = tally.sums.count[1] < min_rows
        refused = failed(lax.stop_gradient(solution), short, Status.TOO_FEW_ROWS)
        chosen: Solution = jax.tree.map(partial(jnp.where, short), refused, solution)
        return chosen

    count, d = tallies.anchor.shape
    return map_slabs(jax.vmap(solve), take(tallies, slabs(count, slab_size(d * d))), count)


def finished(solution: Solution, outputs: tuple[int, ...], names: tuple[str, ...] | None) -> Fit:
    """The `Fit` of an engine's solution, for a `y` whose trailing shape is `outputs`."""
    solution = solution if outputs else single_output(solution)
    return as_fit(solution if isinstance(solution.coef, Array) else as_jax(solution), names)


def as_matrix(y: Numbers) -> Numbers:
    """Targets with an axis for the outputs."""
    if y.ndim == 2:
        return y
    return (np.asarray(y) if runs_in_place(y) else y)[:, None]
