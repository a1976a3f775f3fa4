"""The one differentiable entry to the solver: values from an engine, derivatives from the rule."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from linreg_fn._inputs import Numbers, unsplit
from linreg_fn._numerics import as_jax
from linreg_fn._solver import native, portable
from linreg_fn._solver.derivative import with_solution_derivatives
from linreg_fn._solver.dispatch import compiled, is_unplaced, runs_in_place, staged_on_engine
from linreg_fn._solver.results import Solution
from linreg_fn._solver.scaled_problem import Design
from linreg_fn._solver.solutions import single_output

# The portable engine compiles for seconds at each shape. So a concrete problem is padded with dead
# rows to a power of two, if it then has at most this many entries, which take milliseconds.
PADDED_UP_TO = 2**22
LEAST_PADDED_ROWS = 128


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
    if len(x) == 0:  # One dead row poses the same problem, and has a first row to read.
        x, y, weights = (np.zeros((1, *s), x.dtype) for s in (x.shape[1:], y.shape[1:], ()))
    arrays = x, y, weights, ridge, columns
    if runs_in_place(*arrays):
        return as_jax(least_squares_in_place(*arrays[:4], intercept=intercept, columns=columns))
    if is_unplaced(*arrays):
        return compiled(_differentiable, *_padded(*arrays), intercept=intercept)
    gathered = (None if a is None else unsplit(a) for a in arrays)
    return compiled(_differentiable, *gathered, intercept=intercept)


def least_squares_in_place(
    x: Numbers,
    y: Numbers,
    weights: Numbers | None,
    ridge: Numbers | None,
    *,
    intercept: bool,
    columns: Numbers | None = None,
) -> Solution:
    """The native engine's solution, in NumPy arrays, for concrete data of at least one row.

    It compiles nothing, copies no data, and starts no backend of JAX.
    """
    targets = np.asarray(y)[:, None] if y.ndim == 1 else y
    ridges = None if ridge is None else np.full(x.shape[1], np.asarray(ridge))
    solution = native.solve(x, targets, weights, ridges, columns, intercept=intercept).solution
    return single_output(solution) if y.ndim == 1 else solution


def _differentiable(
    x: Array,
    y: Array,
    weights: Array | None,
    ridge: Array | None,
    columns: Array | None,
    *,
    intercept: bool,
) -> Solution:
    targets = y[:, None] if y.ndim == 1 else y
    ridges = None if ridge is None else jnp.broadcast_to(ridge, x.shape[1:])
    solved = staged_on_engine(
        *(x, targets, weights, ridges, columns),
        portable=portable.solve,
        native=native.solve,
        intercept=intercept,
    )
    design = Design(x, targets, weights, ridge)
    solution = with_solution_derivatives(solved, design)
    return single_output(solution) if y.ndim == 1 else solution


def _padded(
    x: Numbers, y: Numbers, weights: Numbers | None, ridge: Numbers | None, columns: Numbers | None
) -> tuple[Numbers | None, ...]:
    """The same problem, in a form that many others share with it."""
    n, p = x.shape
    rows = max(1 << (n - 1).bit_length(), LEAST_PADDED_ROWS)
    if n < p or rows * (p + y.size // n) > PADDED_UP_TO:
        return x, y, weights, ridge, columns

    def longer(a: Numbers) -> Numbers:
        return np.pad(np.asarray(a), [(0, rows - n)] + [(0, 0)] * (a.ndim - 1))

    return (
        *map(longer, (x, y, np.ones(n, x.dtype) if weights is None else weights)),
        np.full(p, 0 if ridge is None else np.asarray(ridge), x.dtype),
        np.ones(p, bool) if columns is None else columns,
    )
