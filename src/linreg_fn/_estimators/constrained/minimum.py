"""The minimum of a program in the caller's units. Values only."""

from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._data.rows import Rows, clean
from linreg_fn._data.status import Status
from linreg_fn._estimators.constrained.scaled import data_status, scale_problem
from linreg_fn._estimators.constrained.search.engines import search
from linreg_fn._estimators.constrained.search.program import (
    RANK_TOLERANCE,
    ROUNDING,
    Data,
    Outcome,
    Point,
    Program,
    Scaled,
    may_crowd,
    shifted,
)
from linreg_fn._runtime.control import iterate
from linreg_fn._runtime.linalg import epsilon, matmul, reciprocal, tree_sum
from linreg_fn._runtime.namespace import stop_gradient, xp, zero_unless
from linreg_fn._runtime.scaling import ZERO_EXPONENT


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


def minimise(data: Data, program: Program, *, intercept: bool, ridged: bool) -> Minimum:
    """Solve any program at each of its slopes. A fault in it or in the data gives a status."""
    program, valid = _sanitised(stop_gradient(program))
    start = xp.clip(xp.zeros_like(program.lower), program.lower, program.upper)
    scaled = scale_problem(data, program, start)
    posed, y_scale, eps = scaled.program(program), scaled.scale[-1], epsilon(start)
    point = search(scaled, posed, scaled.inward(start), intercept=intercept, ridged=ridged)
    if len(program.target) and may_crowd(data, ridged):
        point = _repaired(point, scaled, posed)

    # Double words err by eps² times a condition number. Half way to eps, nothing notices a move.
    exact = _snapped(point.coef, scaled, posed, eps**1.5)
    moved = scaled.terms(exact - point.coef)
    coef = _outward(exact, scaled, posed, program)

    # The units may have been too far apart for the range of the floats.
    solved = (point.outcome == Outcome.SOLVED.value) & xp.isfinite(point.rss)
    if len(program.target):
        # A leftover equality takes the rounding of all those that it depends on.
        allowed = (RANK_TOLERANCE + ROUNDING * len(program.target)) * eps
        solved &= xp.all(_misfits(program, coef[0]) <= allowed)
    status = xp.where(solved, Status.OK.value, Status.NOT_CONVERGED.value)
    status = xp.where(data_status(data) == Status.OK.value, status, data_status(data))
    valid &= point.outcome != Outcome.INFEASIBLE.value
    return Minimum(
        coef=coef,
        intercept=point.intercept * (y_scale / scaled.scale[0]),
        rss=point.rss * y_scale * y_scale,
        status=xp.where(valid, status, Status.INVALID_INPUT.value).astype(np.int32),
        scaled=scaled,
        point=point._replace(coef=exact, change=point.change + moved),
    )


def conflicting_equalities(program: Program) -> Bool[Array, " q"]:
    """Equalities that nothing within the bounds satisfies together, if there are any."""
    point = _feasible_point(
        program, xp.clip(xp.zeros_like(program.lower), program.lower, program.upper)
    )
    return (point.outcome[0] == Outcome.INFEASIBLE.value) & (point.multipliers[0] != 0)


def descent_at_zero(
    data: Data, zeros: Float[Array, " p"], *, intercept: bool
) -> tuple[Scaled, Float[Array, " p"]]:
    """Units, and in them the inner product of each centred feature with y, correctly rounded.

    A search whose bounds hold every feature at zero ends at once, with that as its descent.
    """
    held = Program(zeros, zeros[None], zeros, zeros, zeros[None][:0], zeros[:0])
    scaled = scale_problem(data, held, zeros)
    return scaled, search(scaled, held, zeros, intercept=intercept, ridged=False).descent[0]


def error_bound(found: Minimum) -> Float[Array, " m"]:
    """`Fit.error_bound` at each slope, from the last step and from the rounding of the data.

    The sums are right to the square of the rank tolerance, relative to the norms. That moves
    gradient j by at most this square times normⱼ·size, and H⁻¹ carries it to the terms. Noise in
    the rows that were summed moves it by cutoff·normⱼ·‖residual‖, and the residual by cutoff·size.
    The intercept errs by at most the sum of the others' errors.
    """
    scaled, point, norms = found.scaled, found.point, found.scaled.norm
    size, gain, eps = scaled.size(point.coef), 1 + point.amplification, epsilon(norms)
    error = 2 * point.change + gain * (RANK_TOLERANCE * eps) ** 2 * size
    noise = xp.sqrt(gain) * size + gain * xp.sqrt(point.rss)
    error += xp.where(scaled.rounding(0) > 0, scaled.rounding(0) * noise, 0)
    terms = xp.concatenate([point.intercept[:, None], point.coef], axis=1)
    largest = xp.max(norms[None, :-1] * xp.abs(terms), axis=1)
    return eps + error * reciprocal(xp.maximum(largest, norms[-1]))


def onto_kinks(coef: Float[Array, " p"], scaled: Scaled, program: Program) -> Float[Array, " p"]:
    """Other feasible coefficients, in the caller's units, made exact at a kink as a minimum is."""
    program, values = stop_gradient((program, scaled.inward(coef)))
    posed = scaled.program(program)
    # The solver's choice among many solutions is made in single words.
    exact = _snapped(values[None], scaled, posed, epsilon(coef))
    return xp.where(exact[0] == values, coef, _outward(exact, scaled, posed, program)[0])


def _sanitised(program: Program) -> tuple[Program, Bool[Array, " m"]]:
    """The program with zeros for whatever is invalid, and at which slopes it was valid."""
    ridge, slope, lower, upper, matrix, target = program
    good = (lower <= upper) & (lower < np.inf) & (upper > -np.inf) & (ridge >= 0) & (ridge < np.inf)
    shared = good.all() & xp.isfinite(matrix).all() & xp.isfinite(target).all()
    valid = shared & xp.all((slope >= 0) & (slope < np.inf), axis=1)
    program = Program(*(zero_unless(field, shared) for field in program))
    return program._replace(slope=zero_unless(slope, valid[:, None])), valid


def _feasible_point(program: Program, start: Float[Array, " p"]) -> Point:
    """Where a search from `start` ends if it has nothing to fit. Its units are the program's."""
    zeros = xp.zeros_like(start)
    nothing = clean(Rows(zeros[None], zeros[None, :1]))
    limits = program._replace(ridge=zeros, slope=zeros[None])
    scaled = scale_problem(nothing, limits, start)
    return search(scaled, scaled.program(limits), start, intercept=False, ridged=False)


def _repaired(point: Point, scaled: Scaled, program: Program) -> Point:
    """The rounds of a crowded problem meet each equality only to the rounding of the whole fit.

    A repair that the fit would notice shows that they have not found the minimum.
    """
    near = _feasible_point(program, point.coef[0])
    moved = scaled.terms(near.coef - point.coef)
    noticed = moved > scaled.rounding(ROUNDING) * scaled.size(point.coef)
    unmet = xp.any(_misfits(program, point.coef[0]) > ROUNDING * epsilon(moved))
    failed = unmet & noticed & (point.outcome == Outcome.SOLVED.value)
    return point._replace(
        coef=xp.where(unmet, near.coef, point.coef),
        change=point.change + xp.where(unmet, moved, 0),
        outcome=xp.where(failed, Outcome.UNFINISHED.value, point.outcome),
    )


def _misfits(program: Program, coef: Float[Array, " p"]) -> Float[Array, " q"]:
    """What each equality is missed by, over the size of its own terms. Those may overflow."""
    entries, of_entries = xp.frexp(xp.hstack([program.matrix, program.target[:, None]]))
    values, of_values = xp.frexp(xp.pad(coef, (0, 1), constant_values=-1))
    terms = entries * values[None]
    exponents = xp.where(terms != 0, of_entries + of_values[None], ZERO_EXPONENT)
    terms = shifted(terms, exponents - xp.max(exponents, axis=1, keepdims=True))
    return xp.abs(tree_sum(terms.T)) * reciprocal(xp.abs(terms).sum(axis=1))


def _outward(coef: Float[Array, "m p"], scaled: Scaled, posed: Program, program: Program) -> Array:
    """`coef` in the caller's units. It equals a bound even if that one's scaling has rounded."""
    lower, upper = program.lower[None], program.upper[None]
    values = xp.where((coef == posed.upper[None]) & (coef != 0), upper, scaled.outward(coef))
    values = xp.where((coef == posed.lower[None]) & (coef != 0), lower, values)
    return xp.clip(values, lower, upper) + 0  # No zero is negative.


def _snapped(
    coef: Float[Array, "m p"], scaled: Scaled, program: Program, tiny: float
) -> Float[Array, "m p"]:
    """`coef` on any kink that moves the fit by `tiny` of its size, and breaks no equality."""
    lower, upper, norms = program.lower[None], program.upper[None], scaled.norm[None, 1:-1]
    coef = xp.clip(coef, lower, upper)
    kink = xp.where(coef - lower <= upper - coef, lower, upper)
    kink = xp.where(program.slope > 0, 0, kink)
    gap = xp.abs(coef - kink)
    felt = (norms > 0) | xp.any(program.matrix != 0, axis=0)[None]  # Or any gap would be small.
    near = felt & (gap * norms <= tiny * scaled.size(coef)[:, None])
    if len(program.target):
        near = _allowed_by_equalities(program, coef[0], kink[0], near[0], tiny)[None]
    return xp.where(near, kink, coef)


def _allowed_by_equalities(
    program: Program, coef: Array, kink: Array, near: Bool[Array, " p"], tiny: float
) -> Bool[Array, " p"]:
    """Those of the moves to a kink that leave each equality as well met as it is.

    All the terms of one may be noise, and vanish together. So all moves are tried at once, and an
    equality that they break takes back those that it feels.
    """
    entries, allowed = xp.abs(program.matrix), _misfits(program, coef) + epsilon(coef)
    sizes = matmul(entries, xp.abs(coef)) + xp.abs(program.target)
    feels = entries * xp.abs(coef - kink)[None] > tiny * sizes[:, None]

    def take_back(state: tuple[Array, Array]) -> tuple[Array, Array]:
        broken = _misfits(program, xp.where(state[0], kink, coef)) > allowed
        refused = state[0] & xp.any(broken[:, None] & feels, axis=0)
        return state[0] & ~refused, refused

    start = near & (coef != kink), near & (coef != kink)
    return iterate(lambda state: state[1].any(), take_back, start, reads=(program, coef, kink))[0]
