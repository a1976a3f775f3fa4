"""`Rows` → `Fit`: values from an engine, and derivatives from the rule."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np
from jax import Array

from linreg_fn._data.rows import Rows, densified, padded
from linreg_fn._data.sparse import Sparse
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.kernel import Kernel, engine
from linreg_fn._runtime.linalg import epsilon, norm, reciprocal
from linreg_fn._runtime.namespace import as_operand, stop_gradient, xp
from linreg_fn._runtime.placement import Numbers, on_host, placed_like, with_last_axis
from linreg_fn._solver.derivative import with_fit_derivatives
from linreg_fn._solver.fit import UNSPOILT, Fit, Solved, failed, fit_of, geometry, updated
from linreg_fn._solver.folding import fold_fits
from linreg_fn._solver.portable.solve import solve_rows
from linreg_fn._solver.scaled_problem import Design

# The portable engine compiles for seconds at each shape. So a concrete problem is padded with dead
# rows to a power of two, if it then has at most this many entries, which take milliseconds.
PADDED_UP_TO = 2**22
LEAST_PADDED_ROWS = 128
# Up to this many entries in x and y, a pass over the rows takes about a millisecond. So the engines
# make one for the digits of even the least term, also where a batch joins many such problems.
SMALL = 2**17


def least_squares(rows: Rows, ridge: Numbers | None = None, *, intercept: bool) -> Fit:
    """Minimise Σ weights·(y − intercept − x·coef)² + Σ ridge·coef², where `ridge` is () or (p,).

    Faults in the data are reported in the status, never raised. So is one that `rows` came with.
    """
    problem, options = (padded(_dense_if_wide(rows)), as_vector(ridge)), _options(rows, intercept)
    if engine() == "portable" and on_host(problem):
        shared = _shared_form(*problem)
        model = placed_like(problem, _kernel_for(shared[0])(*shared, **options).fit)
    else:
        model = _kernel_for(problem[0])(*problem, **options).fit
    if rows.counts is not None:
        model = allow_for_products(model)
    return model if rows.status is None else failed(model, rows.status)


def least_squares_in_numpy(rows: Rows, ridge: Numbers | None, *, intercept: bool) -> Fit:
    """The same, from NumPy arrays and in them. The native engine needs no JAX, so it can fork."""
    if engine() == "portable":
        model: Fit = jax.device_get(least_squares(rows, ridge, intercept=intercept))
        return model
    rows = _dense_if_wide(rows)
    return _kernel_for(rows).native(rows, as_vector(ridge), **_options(rows, intercept)).fit


def _dense_if_wide(rows: Rows) -> Rows:
    """A wide problem factors its rows, which fills them in. They have under p² entries."""
    return densified(rows) if len(rows) < rows.x.shape[1] else rows


def _kernel_for(rows: Rows) -> Kernel[Solved]:
    return _SOLVE_SPARSE_ROWS if isinstance(rows.x, Sparse) else SOLVE_ROWS


def _options(rows: Rows, intercept: bool) -> dict[str, bool]:
    return {"intercept": intercept, "small": rows.x.size + rows.y.size <= SMALL}


def as_vector(ridge: Numbers | None) -> Numbers | None:
    """A ridge as the engines take it: one value for all the features, or one for each."""
    return ridge if ridge is None or ridge.ndim else with_last_axis(ridge)


def native_fit(arrays: Mapping[str, Array], *_: object, intercept: bool, **__: object) -> Fit:
    """The fit whose arrays a kernel returned."""
    return fit_of({**arrays, "has_intercept": intercept})


def _native_solved(arrays: dict[str, Array], *_: object, intercept: bool, **__: object) -> Solved:
    of_wide = arrays.pop("pseudoinverse", None), arrays.pop("residual", None)
    bounds = arrays.pop("bounds")
    return Solved(native_fit(arrays, intercept=intercept), *of_wide, bounds, UNSPOILT)


def _lengths(rows: Rows, ridge: Array | None, **_: object) -> dict[str, int]:
    n, p = rows.x.shape
    return {"m": n, "r": n} if n < p and ridge is not None else {"m": min(n, p)}


def _derivative(solved: Solved, rows: Rows, ridge: Array | None, **_: object) -> Solved:
    design = Design(rows.x, rows.y, rows.weights, ridge, counts=rows.counts)
    model = with_fit_derivatives(solved._replace(bounds=None, status=None), design)
    # A member's own status and bound come after the rule, so that all share its x and its factor.
    assert solved.bounds is not None
    return Solved(failed(updated(model, error_bound=solved.bounds.max()), solved.status))


SOLVE_ROWS = Kernel(
    symbol="solve_rows",
    portable=solve_rows,
    result=_native_solved,
    lengths=_lengths,
    derivative=_derivative,
    fold=fold_fits,
)
# Sparse rows are concrete, so they need no derivative and no batch.
_SOLVE_SPARSE_ROWS = Kernel(
    symbol="solve_sparse_rows",
    portable=SOLVE_ROWS.portable,
    result=_native_solved,
    lengths=lambda rows, *_, **__: dict.fromkeys("mp", rows.x.p),
)


def _shared_form(rows: Rows, ridge: Numbers | None) -> tuple[Rows, Numbers | None]:
    """The same problem, in a form that many others share with it."""
    (n, p), k = rows.x.shape, rows.y.shape[1]
    size = max(1 << (n - 1).bit_length(), LEAST_PADDED_ROWS)
    if n < p or size * (p + k) > PADDED_UP_TO:
        return rows, ridge
    longer = padded(densified(jax.tree.map(np.asarray, rows)), size)
    weights = longer.row_weights
    columns = as_operand(np.ones(p, bool)) if rows.columns is None else longer.columns
    ridges = None if ridge is None else np.full(p, np.asarray(ridge), rows.x.dtype)
    return replace(longer, weights=weights, columns=columns, status=None), ridges


@intermediate
def allow_for_products(model: Fit) -> Fit:
    """Widen the error bound by the rounding of each count·weight.

    A relative change of eps in the weights changes the residual by at most eps·‖r‖, and so term j
    by ‖Fⱼ‖ times that. The intercept moves by at most what the mean and the other terms do.
    """
    kept = stop_gradient(geometry(model))
    root = xp.sqrt(kept.weight_sum)
    gain = 1 + xp.sum(xp.hypot(kept.x_norm, root * kept.x_mean) * norm(kept.whitener))
    misfit = xp.max(kept.residual_norm * reciprocal(xp.hypot(kept.y_norm, root * kept.y_mean)))
    error = xp.where(kept.weighted, epsilon(root) * gain * misfit, 0)
    return replace(model, error_bound=model.error_bound + error)
