"""The minimum of a program in the caller's units, and whether it is the only one. Values only."""

from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._estimators.sparse.sample import Observations, Sample, wide_sample
from linreg_fn._estimators.sparse.scaled import Scaled, balance, scale_problem
from linreg_fn._estimators.sparse.search import RANK_TOLERANCE, Outcome, Point, Program, search
from linreg_fn._inputs import Status
from linreg_fn._numerics import map_over, set_at, stop_gradient, xp
from linreg_fn._numerics.linalg import epsilon, matmul, power_of_two, reciprocal

# An equality holds, and a gradient ties with its slope, to this many eps of the size of its terms.
ROUNDING = 16


class Minimum(NamedTuple):
    """The minimum at each of m slopes. Where `status` is not OK the rest means nothing.

    Attributes:
        coef: Exactly zero or a bound wherever it is held there.
        intercept: As in `Fit`.
        rss: As in `Fit`.
        error_bound: As in `Fit`.
        can_rise: The features that can grow at no cost, to first order and to rounding.
        can_fall: Those that can shrink so. A feature between two kinks is in both.
        status: OK, EMPTY, INVALID_INPUT or NOT_CONVERGED.
        scaled: The units of the search.
        point: Where it ended, in those units.
    """

    coef: Float[Array, "m p"]
    intercept: Float[Array, " m"]
    rss: Float[Array, " m"]
    error_bound: Float[Array, " m"]
    can_rise: Bool[Array, "m p"]
    can_fall: Bool[Array, "m p"]
    status: Int[Array, " m"]
    scaled: Scaled
    point: Point


def minimise(sample: Sample, program: Program, *, intercept: bool, ridged: bool) -> Minimum:
    """Solve any program at each of its slopes. A fault in it or in the data gives a status."""
    program, valid = _sanitised(stop_gradient(program))
    start = xp.clip(xp.zeros_like(program.lower), program.lower, program.upper)
    if not len(program.target):
        return _with_status(_descend(sample, program, start, intercept, ridged), sample, valid)

    nearest = _nearest_to_equalities(program, start)
    start, started = nearest.coef[0], nearest.status[0] == Status.OK.value
    feasible = ~_unmet(program, start, ROUNDING).any()
    program = program._replace(matrix=xp.where(feasible, program.matrix, 0))
    found = _descend(sample, program, start, intercept, ridged)
    met = started & ~_unmet(program, found.coef[0], RANK_TOLERANCE).any()
    found = found._replace(status=xp.where(met, found.status, Status.NOT_CONVERGED.value))
    return _with_status(found, sample, valid & (feasible | ~started))


def conflicting_equalities(program: Program) -> Bool[Array, " q"]:
    """The equalities that nothing within the bounds satisfies together."""
    start = xp.clip(xp.zeros_like(program.lower), program.lower, program.upper)
    return _unmet(program, _nearest_to_equalities(program, start).coef[0], ROUNDING)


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
        least = RANK_TOLERANCE * epsilon(zeros) * found.scaled.size(found.point.coef[0])
        exact = (found.status[0] == Status.OK.value) & (xp.sqrt(found.point.rss[0]) <= least)
        return exact | (found.status[0] == Status.NOT_CONVERGED.value)

    target = set_at(xp.zeros_like(matrix[:, 0]), -1, 1)
    return map_over(is_exact, xp.stack([target, -target])).any()


def _sanitised(program: Program) -> tuple[Program, Bool[Array, " m"]]:
    """The program with zeros for whatever is invalid, and at which slopes it was valid."""
    ridge, slope, lower, upper, matrix, target = program
    good = (lower <= upper) & (lower < np.inf) & (upper > -np.inf) & (ridge >= 0) & (ridge < np.inf)
    shared = good.all() & xp.isfinite(matrix).all() & xp.isfinite(target).all()
    valid = shared & xp.all((slope >= 0) & (slope < np.inf), axis=1)
    program = Program(*(xp.where(shared, field, 0) for field in program))
    return program._replace(slope=xp.where(valid[:, None], slope, 0)), valid


def _with_status(found: Minimum, sample: Sample, valid: Bool[Array, " m"]) -> Minimum:
    status = xp.where(sample.status == Status.OK.value, found.status, sample.status)
    return found._replace(status=xp.where(valid, status, Status.INVALID_INPUT.value))


def _nearest_to_equalities(program: Program, start: Float[Array, " p"]) -> Minimum:
    """The least-squares solution of the equalities within the bounds: a smaller bounded fit."""
    factor, zeros = balance(program.matrix), xp.zeros_like(start)
    rows = Observations(program.matrix * factor[:, None], program.target * factor, None)
    bounds = program._replace(ridge=zeros, matrix=program.matrix[:0], target=program.target[:0])
    return _descend(wide_sample(rows), bounds, start, intercept=False, ridged=False)


def _unmet(program: Program, coef: Float[Array, " p"], tolerance: int) -> Bool[Array, " q"]:
    """The equalities that `coef` misses by more than rounding explains.

    At their least-squares solution the shortfall e is Farkas's certificate: the sum of the rows,
    weighted by e, is missed by at least e·e. That is compared with the same sum of their sizes.
    """
    factor, rounding = balance(program.matrix), tolerance * epsilon(coef)
    matrix, target = program.matrix * factor[:, None], program.target * factor
    size = matmul(xp.abs(matrix), xp.abs(coef)) + xp.abs(target)
    unit = power_of_two(xp.max(size))
    shortfall = xp.abs(target - matmul(matrix, coef)) / unit
    allowed = rounding * (size / unit + rounding)
    return (matmul(shortfall, shortfall) > matmul(shortfall, allowed)) & (shortfall > allowed)


def _descend(
    sample: Sample, program: Program, start: Float[Array, " p"], intercept: bool, ridged: bool
) -> Minimum:
    """Search from a feasible `start`, and return to the caller's units."""
    scaled, eps = scale_problem(sample, program, start), epsilon(start)
    posed, unit, y_scale = scaled.program(program), scaled.unit[None], scaled.scale[-1]
    point = search(scaled.data, posed, start / scaled.unit, intercept=intercept, ridged=ridged)
    coef, norms = _snapped(point.coef, scaled, posed), scaled.norm[None, 1:-1]
    lower, upper, size = posed.lower[None], posed.upper[None], scaled.size(coef)

    error = point.error + (norms * xp.abs(coef - point.coef)).sum(1)
    largest = xp.maximum(xp.max(norms * xp.abs(coef), 1), scaled.norm[0] * xp.abs(point.intercept))
    error_bound = eps + error * reciprocal(xp.maximum(largest, scaled.norm[-1]))

    # Rounding a column moves its gradient by eps·‖column‖·‖residual‖.
    terms = norms * (xp.sqrt(point.rss) + eps * size)[:, None]
    terms = terms + matmul(xp.abs(point.multipliers), xp.abs(posed.matrix))
    level = (
        point.free
        | point.parked
        | (xp.abs(xp.abs(point.descent) - posed.slope) <= ROUNDING * eps * terms)
    )
    off_zero = (coef != 0) | (posed.slope <= ROUNDING * eps * terms)

    unscaled = xp.clip(coef * unit, program.lower[None], program.upper[None])
    solved = point.outcome == Outcome.SOLVED.value
    return Minimum(
        coef=unscaled + 0,  # No zero is negative.
        intercept=point.intercept * (y_scale / scaled.scale[0]),
        rss=point.rss * y_scale * y_scale,
        error_bound=error_bound,
        can_rise=level & (coef < upper) & (off_zero | (point.descent > 0)),
        can_fall=level & (coef > lower) & (off_zero | (point.descent < 0)),
        status=xp.where(solved, Status.OK.value, Status.NOT_CONVERGED.value).astype(np.int32),
        scaled=scaled,
        point=point._replace(coef=coef),
    )


def _snapped(coef: Float[Array, "m p"], scaled: Scaled, program: Program) -> Float[Array, "m p"]:
    """`coef` on any kink that it has reached but for the rounding of double words.

    That is eps² times a condition number. Half way to eps, neither the fit nor an equality notices.
    """
    tiny, in_matrix = epsilon(coef) ** 1.5, xp.abs(program.matrix).sum(0)[None]
    fit_size = scaled.size(coef)[:, None]
    matrix_size = (in_matrix * xp.abs(coef)).sum(1, keepdims=True)
    lower, upper = program.lower[None], program.upper[None]
    coef = xp.clip(coef, lower, upper)
    kink = xp.where(coef - lower <= upper - coef, lower, upper)
    kink = xp.where(program.slope > 0, 0, kink)
    gap = xp.abs(coef - kink)
    near = (gap * scaled.norm[None, 1:-1] <= tiny * fit_size) & (
        gap * in_matrix <= tiny * matrix_size
    )
    return xp.where(near, kink, coef)
