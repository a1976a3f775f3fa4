"""The solver, step by step. Well-conditioned data takes only the steps that it needs.

1. Choose units and an origin from a sample of the rows (`frame.py`).
2. Sum the products of the columns in one pass (`gram.py`), and take their Cholesky factor.
3. If the sample misled us, choose again from all rows, and repeat step 2.
4. If the factor is ill-conditioned, make a stable one (`factor.py`) and find its rank (`rank.py`).
5. If rounding may have cost digits, refine in double-word arithmetic (`refine.py`).
6. Attach derivatives (`derivative.py`), and return to the caller's units (`report.py`).

A wide design goes from step 1 straight to its rank (`wide.py`), and on to step 5. `factored.py`
holds steps 1 to 4 together, and `finish.py` decides on step 5.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from linreg_fn._inputs.reading import unsplit
from linreg_fn._inputs.status import Status
from linreg_fn._numerics.control import is_traced, opaque, when
from linreg_fn._solver.old.derivative import differentiable, pose_rows
from linreg_fn._solver.old.factored import SMALL, Factored, as_wide, by_cholesky, stabilised
from linreg_fn._solver.old.finish import conclude, improved
from linreg_fn._solver.old.frame import SAMPLE_ROWS
from linreg_fn._solver.old.refine import Iterate
from linreg_fn._solver.old.report import report
from linreg_fn._solver.old.rows import HostOrDevice, Rows, entries, from_host
from linreg_fn._solver.results import Solution


def least_squares(
    x: HostOrDevice,
    y: HostOrDevice,
    weights: HostOrDevice | None,
    ridge: HostOrDevice | None,
    *,
    intercept: bool,
) -> Solution:
    """Minimise Σ weights·(y − intercept − x·coef)² + Σ ridge·coef², for arrays of one float dtype.

    `x` is (n, p), `y` is (n,) or (n, k), and `ridge` is () or (p,). Faults in the data are
    reported in the status, never raised.
    """
    x, y, weights = unsplit(x), unsplit(y), None if weights is None else unsplit(weights)
    single, (n, p) = y.ndim == 1, x.shape
    if n == 0:  # One dead row poses the same problem, and has a first row to read.
        x, y, weights = (np.zeros((1, *s), x.dtype) for s in ((p,), y.shape[1:], ()))
    solution: Solution
    if is_traced((x, y, weights, ridge)):
        solution = _traced(x, y, weights, ridge, intercept=intercept)
        return solution
    rows = from_host(x, y.reshape(len(y), 1) if single else y, weights)
    if isinstance(ridge, np.ndarray) or (ridge is None and n >= p):  # These share a program.
        ridge = np.full(p, 0 if ridge is None else ridge, x.dtype)
    if entries(rows) > SMALL:
        return _in_stages(rows, ridge, intercept=intercept, single=single)
    # A call costs more than a small problem's work, so its steps make one program. Dependent
    # columns are rare and slow to compile for, and get another.
    solution = _at_once(rows, ridge, intercept=intercept, single=single, dependent=n < p)
    status = solution.status
    if n >= p and (is_traced(status) or np.asarray(status) == Status.RANK_DEFICIENT):
        solution = _at_once(rows, ridge, intercept=intercept, single=single, dependent=True)
    return solution


def _factor(rows: Rows, ridge: Any, *, centre: bool, dependent: bool = True) -> Factored:
    """Steps 1 to 4. Without `dependent`, a deficient design gets its status and nothing else."""
    n, p = rows.x.shape
    state: Factored
    if n < p:
        state = as_wide(rows, ridge, centre=centre)
        return state
    sample = n > 16 * SAMPLE_ROWS
    state = by_cholesky(rows, ridge, centre=centre, sample=sample)
    if sample:
        again = partial(by_cholesky, centre=centre, sample=False)
        state = when(state.misled, lambda _, *operands: again(*operands), state, rows, ridge)
    stabilise = partial(stabilised, centre=centre, dependent=dependent)
    return when(state.unstable, stabilise, state, rows)


def _in_stages(
    rows: Rows, ridge: Any, *, intercept: bool, single: bool, dependent: bool = True
) -> Solution:
    """Solve concrete data. Each step is a program, compiled when it is first needed."""
    state = _factor(rows, ridge, centre=intercept, dependent=dependent)
    solution: Solution = _report(state, improved(rows, state), intercept=intercept, single=single)
    return solution


_at_once = jax.jit(_in_stages, static_argnames=("intercept", "single", "dependent"))


@partial(jax.jit, static_argnames="intercept")
def _traced(x: Array, y: Array, weights: Any, ridge: Any, *, intercept: bool) -> Solution:
    inputs = x, y.reshape(len(y), -1), weights, ridge
    # The compiler would otherwise fit constant data itself, far more slowly.
    *arrays, fixed_ridge = opaque(lax.stop_gradient(inputs))
    rows = Rows(*arrays)
    state = _factor(rows, fixed_ridge, centre=intercept)
    solved = conclude(state, improved(rows, state))
    estimates = differentiable(pose_rows, solved, *inputs)
    return report(solved, estimates, intercept=intercept, single=y.ndim == 1)


@partial(jax.jit, static_argnames=("intercept", "single"))
def _report(state: Factored, best: Iterate, *, intercept: bool, single: bool) -> Solution:
    solved = conclude(state, best)
    return report(solved, solved.estimates, intercept=intercept, single=single)
