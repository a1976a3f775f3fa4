"""The minimum of a program in the caller's units. Values only."""

from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._estimators.sparse.sample import Observations, Sample, wide_sample
from linreg_fn._estimators.sparse.scaled import Scaled, balance, scale_problem
from linreg_fn._estimators.sparse.search import RANK_TOLERANCE, Outcome, Point, Program, search
from linreg_fn._inputs import Status
from linreg_fn._numerics import stop_gradient, xp
from linreg_fn._numerics.linalg import epsilon, matmul, power_of_two, reciprocal

# An equality holds, and a gradient ties with its slope, to this many eps of the size of its terms.
ROUNDING = 16


class Minimum(NamedTuple):
    """The minimum at each of m slopes. Where `status` is not OK the rest means nothing.

    Attributes:
        coef: Exactly zero or a bound wherever it is held there.
        intercept: As in `Fit`.
        rss: As in `Fit`.
        status: OK, EMPTY, INVALID_INPUT or NOT_CONVERGED.
        scaled: The units of the search.
        point: Where it ended, in those units.
    """

    coef: Float[Array, "m p"]
    intercept: Float[Array, " m"]
    rss: Float[Array, " m"]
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


def error_bound(found: Minimum) -> Float[Array, " m"]:
    """`Fit.error_bound` at each slope."""
    point, norms = found.point, found.scaled.norm
    terms = xp.concatenate([point.intercept[:, None], point.coef], axis=1)
    largest = xp.max(norms[None, :-1] * xp.abs(terms), axis=1)
    return epsilon(norms) + point.error * reciprocal(xp.maximum(largest, norms[-1]))


def onto_kinks(coef: Float[Array, " p"], scaled: Scaled, program: Program) -> Float[Array, " p"]:
    """Other feasible coefficients, in the caller's units, made exact at a kink as a minimum is."""
    posed, values = scaled.program(program), stop_gradient(coef / scaled.unit)
    # The solver's choice among many solutions is made in single words.
    exact = _snapped(values[None], scaled, posed, epsilon(coef))[0]
    return xp.where(exact == values, coef, stop_gradient(exact * scaled.unit) + 0)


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
    scaled = scale_problem(sample, program, start)
    posed, y_scale = scaled.program(program), scaled.scale[-1]
    point = search(scaled.data, posed, start / scaled.unit, intercept=intercept, ridged=ridged)
    # Double words err by eps² times a condition number. Half way to eps, nothing notices a move.
    coef = _snapped(point.coef, scaled, posed, epsilon(start) ** 1.5)
    moved = matmul(xp.abs(coef - point.coef), scaled.norm[1:-1])
    unscaled = xp.clip(coef * scaled.unit[None], program.lower[None], program.upper[None])
    solved = point.outcome == Outcome.SOLVED.value
    return Minimum(
        coef=unscaled + 0,  # No zero is negative.
        intercept=point.intercept * (y_scale / scaled.scale[0]),
        rss=point.rss * y_scale * y_scale,
        status=xp.where(solved, Status.OK.value, Status.NOT_CONVERGED.value).astype(np.int32),
        scaled=scaled,
        point=point._replace(coef=coef, error=point.error + moved),
    )


def _snapped(
    coef: Float[Array, "m p"], scaled: Scaled, program: Program, tiny: float
) -> Float[Array, "m p"]:
    """`coef` on any kink so near that the fit and the equalities move by `tiny` of their sizes."""
    in_matrix = xp.abs(program.matrix).sum(0)[None]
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
    felt = (scaled.norm[None, 1:-1] > 0) | (in_matrix > 0)  # Or else every gap would be small.
    return xp.where(near & felt, kink, coef)
