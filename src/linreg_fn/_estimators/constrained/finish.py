"""From data and limits to a `Fit`: find a minimum, describe it, and ask if it is the only one.

The objective is strictly convex in the fit, so all minima share it, and with it the gradient. So
two differ only in the *loose* features, whose gradient ties with their slope, by a step that
changes neither the fit nor the equalities, and that takes no feature the wrong way from its kink.
"""

from dataclasses import replace

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool

from linreg_fn._data.faults import Source
from linreg_fn._data.rows import Rows, padded
from linreg_fn._data.status import Status
from linreg_fn._estimators.constrained.derivative import differentiable
from linreg_fn._estimators.constrained.limits import Limits, explain_fault
from linreg_fn._estimators.constrained.minimum import (
    Minimum,
    error_bound,
    minimise,
    onto_kinks,
)
from linreg_fn._estimators.constrained.scaled import data_of, units_and_norms
from linreg_fn._estimators.constrained.search.program import (
    RANK_TOLERANCE,
    ROUNDING,
    Data,
    Program,
    Scaled,
)
from linreg_fn._runtime.control import map_over, when
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._runtime.linalg import epsilon, matmul, power_of_two, root
from linreg_fn._runtime.namespace import as_operand, set_at, stop_gradient, xp
from linreg_fn._runtime.placement import fetched, unsplit
from linreg_fn._scale.summary import SUMMARY_FAULTS
from linreg_fn._solver.conclusion import conclude
from linreg_fn._solver.estimator import Estimator
from linreg_fn._solver.fit import Fit, failed, updated
from linreg_fn._solver.least_squares import allow_for_products, least_squares
from linreg_fn._solver.summation import solve_sums
from linreg_fn._solver.sums import ROUNDED, Sums, only_columns


def fit_within(
    given: Rows | Sums, source: Source, limits: Limits, estimator: Estimator, *, intercept: bool
) -> Fit:
    """The caller's fit under `limits`, after the errors and the warning of a concrete call."""
    if limits.change_nothing():
        model = _least_squares(given, limits.ridge, limits.columns, intercept)
    else:
        given = given if isinstance(given, Sums) else padded(given)
        model = _fit(jax.tree.map(unsplit, given), limits, intercept=intercept)

    def explain(code: Status) -> str | None:
        reason = explain_fault(limits, source.feature_names, code)
        return reason or (SUMMARY_FAULTS.get(code) if isinstance(given, Sums) else None)

    return conclude(model, source, estimator, explain=explain)


@at_once
def _fit(given: Rows | Sums, limits: Limits, *, intercept: bool) -> Fit:
    program, ridged = limits.program(), limits.ridge is not None
    used = xp.ones_like(program.lower, bool) if limits.columns is None else limits.columns
    if isinstance(given, Sums) and limits.columns is not None:
        given = only_columns(given, xp.pad(used, 1, constant_values=True))
    data = data_of(given)

    # 1. Find a minimum.
    found = minimise(data, program, intercept=intercept, ridged=ridged)
    found = differentiable(found, given, program, intercept=intercept, ridged=ridged)
    coef, status = found.coef[0], found.status[0]

    # 2. Least squares on the loose features gives the rank, the condition and the geometry.
    rise, fall = _loose_features(found, program)
    loose = rise | fall
    plain = _least_squares(
        data if isinstance(data, Sums) else given, limits.ridge, loose, intercept
    )
    plain = updated(fetched(plain), columns=used)

    # 3. Where they depend on each other, look for a step that leads to other minima.
    parked = found.point.parked[0].any()
    suspect = loose & (~plain.estimable | (parked & (program.ridge == 0)))
    flat = when(
        suspect.any() & (status == Status.OK.value),
        lambda _: _is_flat(data, program, rise & suspect, fall & suspect, intercept),
        xp.zeros_like(parked),
    )
    model = updated(
        plain,
        coef=coef[:, None],
        intercept=found.intercept,
        rss=found.rss,
        residual_norm=root(found.rss),
        error_bound=error_bound(found)[0],
        estimable=used & ~(flat & suspect),
        intercept_estimable=~flat | plain.intercept_estimable,
        status=xp.where(flat, Status.RANK_DEFICIENT.value, xp.zeros_like(plain.status)),
    )
    if isinstance(given, Sums):
        model = when(given.census.has(ROUNDED), allow_for_products, model)
    elif given.counts is not None:
        model = allow_for_products(model)

    # 4. If no penalty or limit acts on them, least squares has found the minimum of least norm.
    untouched = xp.where(loose, program.slope[0] == 0, coef == 0).all() & (not len(program.target))
    within = xp.all((program.lower <= plain.coef[:, 0]) & (plain.coef[:, 0] <= program.upper))
    model = when(flat & untouched & within, _shortest, model, plain, found.scaled, program)

    # 5. Least squares has also said what no live row gives. Any other fault makes that NaN.
    return when(status != Status.OK.value, lambda _: failed(plain, status), model)


def _least_squares(
    given: Rows | Sums, ridge: Array | None, columns: Array | None, intercept: bool
) -> Fit:
    if isinstance(given, Sums):
        return solve_sums(given, ridge, columns, intercept=intercept)
    return least_squares(replace(given, columns=columns), ridge, intercept=intercept)


def _shortest(model: Fit, plain: Fit, scaled: Scaled, program: Program) -> Fit:
    """`model`, with the solution of `plain`."""
    return updated(
        model,
        coef=onto_kinks(plain.coef[:, 0], scaled, program)[:, None],
        intercept=plain.intercept,
        rss=plain.rss,
        residual_norm=root(plain.rss),
        error_bound=plain.error_bound,
    )


def _loose_features(
    found: Minimum, program: Program
) -> tuple[Bool[Array, " p"], Bool[Array, " p"]]:
    """Those that can rise, and those that can fall, at no cost to first order and to rounding."""
    scaled, point = found.scaled, found.point
    posed, coef, descent = scaled.program(stop_gradient(program)), point.coef[0], point.descent[0]
    eps, slope = epsilon(coef), posed.slope[0]

    # Rounding a column moves its gradient by eps·‖column‖·‖residual‖, with their ridge rows.
    residual = xp.sqrt(point.rss[0] + matmul(posed.ridge, coef * coef)) + eps * scaled.size(coef)
    tolerance = scaled.rounding(ROUNDING) * point.sensitivity[0] * residual

    ties = point.free[0] | point.parked[0] | (xp.abs(xp.abs(descent) - slope) <= tolerance)
    either_way = (coef != 0) | (slope <= tolerance)
    rise = ties & (coef < posed.upper) & (either_way | (descent > 0))
    fall = ties & (coef > posed.lower) & (either_way | (descent < 0))
    return rise, fall


def _is_flat(
    data: Data, program: Program, rise: Array, fall: Array, intercept: bool
) -> Bool[Array, ""]:
    """Whether some step v ≠ 0 changes neither the fit nor the equalities.

    It may be positive in `rise` and negative in `fall`. A generic γ is orthogonal to no such v. So
    one exists if and only if the fit of y = 0 is exact, subject to γ·v = 1 or to γ·v = −1.
    """
    p, dtype = len(rise), program.lower.dtype
    if isinstance(data, Sums):
        data = only_columns(data, as_operand(np.arange(p + 2) <= p))
    else:
        data = replace(data, y=xp.zeros_like(data.y))
    generic = np.random.default_rng(0).uniform(1, 2, p).astype(dtype)
    generic = generic * power_of_two(units_and_norms(stop_gradient(data))[1][1:-1])
    zeros, far = xp.zeros_like(generic), np.full(p, np.inf, dtype)
    lower, upper = xp.where(fall, -far, zeros), xp.where(rise, far, zeros)
    matrix = xp.concatenate([stop_gradient(program.matrix), generic[None]])

    def is_exact(target: Array) -> Array:
        cone = Program(zeros, zeros[None], lower, upper, matrix, target)
        found = minimise(data, cone, intercept=intercept, ridged=False)
        status, step = found.status[0], found.point.coef[0]
        noise = found.scaled.rounding(RANK_TOLERANCE) * xp.abs(step).sum()
        exact = xp.sqrt(found.point.rss[0]) <= noise
        return ((status == Status.OK.value) & exact) | (status == Status.NOT_CONVERGED.value)

    target = set_at(xp.zeros_like(matrix[:, 0]), -1, 1)
    return map_over(is_exact, xp.stack([target, -target])).any()
