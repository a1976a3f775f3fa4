"""Whether a minimum is the only one.

The objective is strictly convex in the fit, so all minima share it, and with it the gradient. So
two differ only in features whose gradient ties with their slope, by a step that changes neither the
fit nor the equalities, and that takes no feature the wrong way from its kink.
"""

import numpy as np
from jax import Array
from jaxtyping import Bool

from linreg_fn._estimators.sparse.minimum import ROUNDING, Minimum, minimise
from linreg_fn._estimators.sparse.sample import Sample
from linreg_fn._estimators.sparse.search import RANK_TOLERANCE, Program
from linreg_fn._inputs import Status
from linreg_fn._numerics import map_over, set_at, stop_gradient, xp
from linreg_fn._numerics.linalg import epsilon, matmul, power_of_two


def loose_features(found: Minimum, program: Program) -> tuple[Bool[Array, " p"], Bool[Array, " p"]]:
    """Those that can rise, and those that can fall, at no cost to first order and to rounding."""
    scaled, point = found.scaled, found.point
    posed, coef, descent = scaled.program(stop_gradient(program)), point.coef[0], point.descent[0]
    eps, slope = epsilon(coef), posed.slope[0]

    # Rounding a column moves its gradient by eps·‖column‖·‖residual‖, and so moves the multipliers.
    residual = xp.sqrt(point.rss[0]) + eps * scaled.size(coef)
    multipliers = xp.abs(point.multipliers[0]) + point.sensitivity[0] * residual
    terms = scaled.norm[1:-1] * residual + matmul(multipliers, xp.abs(posed.matrix))
    tolerance = ROUNDING * eps * terms

    ties = point.free[0] | point.parked[0] | (xp.abs(xp.abs(descent) - slope) <= tolerance)
    either_way = (coef != 0) | (slope <= tolerance)
    rise = ties & (coef < posed.upper) & (either_way | (descent > 0))
    fall = ties & (coef > posed.lower) & (either_way | (descent < 0))
    return rise, fall


def is_flat(
    sample: Sample, program: Program, rise: Array, fall: Array, *, intercept: bool
) -> Bool[Array, ""]:
    """Whether some step v ≠ 0 changes neither the fit nor the equalities.

    It may be positive in `rise` and negative in `fall`. A generic γ is orthogonal to no such v. So
    one exists if and only if the fit of y = 0 is exact, subject to γ·v = 1 or to γ·v = −1.
    """
    p, dtype = len(rise), sample.norm.dtype
    kept = set_at(xp.ones_like(sample.norm), -1, 0)
    sample = sample._replace(data=sample.times(kept), norm=sample.norm * kept)
    generic = np.random.default_rng(0).uniform(1, 2, p).astype(dtype)
    generic = generic * power_of_two(sample.norm[1:-1])
    zeros, far = xp.zeros_like(generic), np.full(p, np.inf, dtype)
    lower, upper = xp.where(fall, -far, zeros), xp.where(rise, far, zeros)
    matrix = xp.concatenate([stop_gradient(program.matrix), generic[None]])

    def is_exact(target: Array) -> Array:
        cone = Program(zeros, zeros[None], lower, upper, matrix, target)
        found = minimise(sample, cone, intercept=intercept, ridged=False)
        status, step = found.status[0], found.point.coef[0]
        exact = xp.sqrt(found.point.rss[0]) <= RANK_TOLERANCE * epsilon(step) * xp.abs(step).sum()
        return ((status == Status.OK.value) & exact) | (status == Status.NOT_CONVERGED.value)

    target = set_at(xp.zeros_like(matrix[:, 0]), -1, 1)
    return map_over(is_exact, xp.stack([target, -target])).any()
