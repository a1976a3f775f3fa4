"""A fit for each of many windows: runs of rows whose two ends only ever move forward."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._inputs import Numbers, Problem
from linreg_fn._model import Fit
from linreg_fn._scale import native
from linreg_fn._scale.algebra import tally_rows
from linreg_fn._scale.members import fit_members, solve_members
from linreg_fn._scale.ranges import map_slabs, range_sums, slab_size, slabs, take
from linreg_fn._solver import Solution


class Windows(NamedTuple):
    """Window i covers the rows `order[start[i]:end[i]]`, and its fit is member `order[i]`.

    Attributes:
        start: `(m,)` int32, never decreasing.
        end: The same, and above `start`.
        order: A permutation of the rows, if there is a window for each. None leaves them in place.
        halvings: For each row in that order, how often the weights of earlier rows halve on the way
            to it from the one before. None keeps the weights as they are.
    """

    start: Numbers
    end: Numbers
    order: Numbers | None = None
    halvings: Numbers | None = None


def fit_windows(
    problem: Problem, windows: Windows, *, longest: int, intercept: bool, min_rows: int
) -> Fit:
    """The fits of `windows`. Any k consecutive ones lie within k − 1 + `longest` rows."""
    options = {"longest": longest, "intercept": intercept, "min_rows": min_rows}
    return fit_members(_portable, native.solve_windows, problem, windows, **options)


def _portable(
    x: Float[Array, "n p"],
    y: Float[Array, "n k"],
    weights: Float[Array, " n"] | None,
    ridge: Float[Array, " p"] | None,
    windows: Windows,
    *,
    longest: int,
    intercept: bool,
    min_rows: int,
) -> Solution:
    """Each row is a tally, and each window a range of them. A slab of them reads its own rows."""
    (n, p), count = x.shape, len(windows.start)
    size = max(slab_size((1 + p + y.shape[1]) ** 2), 2 * longest)
    start, end = take((windows.start, windows.end), slabs(count, size))
    first = start[:, :1]
    places = first + np.arange(min(start.shape[1] - 1 + longest, n), dtype=np.int32)[None]
    rows = take((x, y, weights), places if windows.order is None else take(windows.order, places))

    def solve_slab(slab: tuple[Any, ...]) -> Solution:
        rows, start, end, halvings = slab
        singles = jax.vmap(tally_rows)(*jax.tree.map(lambda a: a[:, None], rows))
        tallies = range_sums(singles, start, end, halvings, longest)
        return solve_members(tallies, ridge, p=p, intercept=intercept, min_rows=min_rows)

    stacked = rows, start - first, end - first, take(windows.halvings, places)
    solution = map_slabs(solve_slab, stacked, count)
    if windows.order is None:
        return solution
    return take(
        solution, jnp.zeros(n, np.int32).at[windows.order].set(np.arange(n, dtype=np.int32))
    )
