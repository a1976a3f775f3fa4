"""The active-set search in JAX: that of Lawson and Hanson (1974), with slopes and equalities.

A feature is either held where it stands, or free to move between two kinks: its bounds, and zero if
it has a slope. On the free features the objective is a quadratic. Each step

1. frees the held feature that most violates the optimality conditions, if any does,
2. takes Newton's step on the free features, and
3. stops short at the first kink on the way, if there is one, and holds that feature there.

Coefficients and gradients are double words, so a step that changes no feature is one of iterative
refinement. The search ends when the optimality conditions hold to the rounding of double words. It
reads them from the gradient, so a poor factor costs steps but cannot give a wrong answer.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from linreg_fn._estimators.sparse.search.factor import (
    RANK_TOLERANCE,
    Factor,
    direction_of,
    empty,
    with_free,
    with_held,
)
from linreg_fn._estimators.sparse.search.program import (
    Outcome,
    Point,
    Program,
    Tall,
    Wide,
    step_limit,
)
from linreg_fn._estimators.sparse.search.quadratic import Quadratic, centred
from linreg_fn._numerics.control import iterate, varying_with, when
from linreg_fn._numerics.double_word import DoubleWord
from linreg_fn._numerics.linalg import epsilon, matmul, norm


class _State(NamedTuple):
    """The fields of `Point`, and what only the search needs.

    Attributes:
        sign: The side of zero that a free feature is on, or that a held one is pulled to.
        change: How far the last Newton step would move the free features.
        misfit: The last step's distance from the minimum on the free features, in units of the
            gradient's rounding; inf if that step freed or held a feature.
        stalled: Whether the last step had no length.
    """

    coef: DoubleWord
    multipliers: DoubleWord
    factor: Factor
    sign: Float[Array, " p"]
    free: Bool[Array, " p"]
    parked: Bool[Array, " p"]
    descent: Float[Array, " p"]
    rss: Float[Array, ""]
    change: Float[Array, " p"]
    misfit: Float[Array, ""]
    stalled: Bool[Array, ""]
    steps: Int[Array, ""]
    outcome: Int[Array, ""]


def search(
    data: Tall | Wide, program: Program, start: Float[Array, " p"], *, intercept: bool, room: int
) -> Point:
    """Solve the program at each slope, each from the end of the last. `start` is feasible."""
    quadratic = centred(data, program.ridge, intercept)
    zeros, none = jnp.zeros_like(start), jnp.zeros(start.shape, bool)
    zero, count = jnp.zeros((), start.dtype), jnp.zeros((), np.int32)

    def solve(state: _State, slope: Array) -> tuple[_State, Point]:
        def unfinished(state: _State) -> Array:
            return (state.outcome == int(Outcome.UNFINISHED)) & (
                state.steps < step_limit(len(slope))
            )

        outcome = jnp.maximum(state.outcome, int(Outcome.UNFINISHED))
        state = state._replace(parked=none, misfit=zero + np.inf, steps=count, outcome=outcome)
        step = partial(_step, quadratic, program._replace(slope=slope))
        state = iterate(unfinished, step, state, reads=(quadratic, program))
        return state, _point(quadratic, state)

    first = _State(
        coef=DoubleWord.of(start),
        multipliers=DoubleWord.of(jnp.zeros_like(program.target)),
        factor=empty(room, program.matrix),
        sign=zeros,
        free=none,
        parked=none,
        descent=zeros,
        rss=zero,
        change=zeros,
        misfit=zero,
        stalled=jnp.array(False),
        steps=count,
        outcome=count,
    )
    return lax.scan(solve, varying_with(first, (quadratic, program, start)), program.slope)[1]


def _step(quadratic: Quadratic, program: Program, state: _State) -> _State:
    coef, matrix, spread = state.coef, program.matrix, quadratic.spread[:-1]
    pull, rss = quadratic.descent(coef)
    shortfall = jnp.zeros_like(program.target)
    if len(matrix):
        pull -= (state.multipliers[:, None] * matrix).sum(0)
        shortfall = -((coef[None] * matrix).sum(1) - program.target).hi
    sign = jnp.where(state.free, state.sign, jnp.sign(pull.hi))
    excess = (pull.hi - sign * program.slope) + pull.lo

    # Newton's step would change each gradient by at most `doubt`, by Cauchy-Schwarz in H's norm.
    basis, right_inverse, _ = state.factor
    gradient = jnp.where(state.free, excess, 0)
    distance = norm(matmul(basis, gradient))
    distance += matmul(spread, jnp.abs(matmul(right_inverse, shortfall)))
    doubt = spread * distance + matmul(jnp.abs(matmul(gradient, right_inverse)), jnp.abs(matrix))
    noise = quadratic.noise(coef.hi)
    noise += matmul(matmul(noise, jnp.abs(right_inverse)), jnp.abs(matrix))
    misfit = jnp.max((doubt + jnp.abs(gradient)) / noise)

    movable = jnp.where(sign > 0, coef.hi < program.upper, coef.hi > program.lower)
    violates = movable & ~state.free & ~state.parked & (sign * excess > 2 * doubt + noise)
    # After a step of no length, take the first such feature: Bland's rule, which cannot cycle.
    priority = jnp.where(state.stalled, 1, sign * excess / spread)
    entering = jnp.argmax(jnp.where(violates, priority, 0))
    # An ill-conditioned problem's misfit stops falling above 1.
    settled = (misfit <= 1) | ((2 * misfit >= state.misfit) & (misfit * epsilon(rss) <= 1))

    state = state._replace(sign=sign, descent=pull.hi, rss=rss, steps=state.steps + 1)
    state = when(violates.any(), _free, state, quadratic, program, entering)
    state, blocked = _move(state, quadratic, program, excess, shortfall)
    changed = violates.any() | blocked
    return state._replace(
        misfit=jnp.where(changed, np.inf, misfit),
        outcome=jnp.where(settled & ~changed, int(Outcome.SOLVED), state.outcome),
    )


def _free(state: _State, quadratic: Quadratic, program: Program, feature: Array) -> _State:
    """Free a feature, unless it depends on the free ones and can take the place of none.

    Along a dependent direction only the slopes change the objective. If they lower it, the long
    Newton step that follows ends at a kink, and the feature held there ends the dependence.
    """
    direction = direction_of(feature, state.factor, quadratic, program.matrix)
    costs = state.sign[feature] * direction.step * state.sign * program.slope
    gains = -jnp.sum(costs) > RANK_TOLERANCE * epsilon(costs) * jnp.sum(jnp.abs(costs))
    enters = ~direction.dependent | gains
    crowded = enters & (state.factor.count == len(state.factor.basis))
    enters &= ~crowded
    pairs = zip(with_free(state.factor, direction), state.factor, strict=True)
    return state._replace(
        factor=Factor(*(jnp.where(enters, new, old) for new, old in pairs)),
        free=state.free.at[feature].set(enters),
        parked=state.parked.at[feature].set(~enters),
        outcome=jnp.where(crowded, int(Outcome.CROWDED), state.outcome),
    )


def _move(
    state: _State, quadratic: Quadratic, program: Program, excess: Array, shortfall: Array
) -> tuple[_State, Array]:
    """Take Newton's step as far as the first kink, and say whether there was one."""
    basis, right_inverse, _ = state.factor
    gradient = jnp.where(state.free, excess, 0)
    whitened = matmul(basis, gradient)
    step, restoring = matmul(whitened, basis), matmul(right_inverse, shortfall)

    towards_zero = (program.slope > 0) & (state.sign * step < 0)
    kink = jnp.where(towards_zero, 0, jnp.where(step > 0, program.upper, program.lower))
    moves = step != 0
    if len(program.matrix):
        moves &= ~_pinned(matmul(jnp.abs(whitened), jnp.abs(basis)), quadratic, program.matrix)
    reach = jnp.maximum(((kink - state.coef.hi) - state.coef.lo) / step, 0)
    reach = jnp.where(moves, reach, np.inf)
    leaving = jnp.argmin(reach)
    length = jnp.minimum(reach[leaving], 1)

    def hold(state: _State) -> _State:
        at = jnp.arange(len(step)) == leaving
        return state._replace(
            coef=state.coef.where(~at, kink),
            factor=with_held(state.factor, leaving),
            free=state.free & ~at,
            parked=jnp.zeros_like(at),
        )

    state = state._replace(
        coef=state.coef + DoubleWord.of(step) * length + restoring,
        multipliers=state.multipliers + matmul(gradient, right_inverse),
        change=step + restoring,
        stalled=length == 0,
    )
    return when(length < 1, hold, state), length < 1


def _pinned(size: Float[Array, " p"], quadratic: Quadratic, matrix: Array) -> Bool[Array, " p"]:
    """The features that the equalities fix, in which a step of this `size` is only rounding."""
    in_matrix, in_fit = size * norm(matrix), size * quadratic.norm[:-1]
    tolerance = RANK_TOLERANCE * epsilon(size)
    return (
        matrix.any(axis=0)
        & (in_matrix <= tolerance * jnp.max(in_matrix))
        & (in_fit <= tolerance * jnp.max(in_fit))
    )


def _point(quadratic: Quadratic, state: _State) -> Point:
    norms = jnp.maximum(quadratic.norm[:-1], epsilon(state.rss))
    amplification = jnp.sum(matmul(jnp.abs(state.factor.basis), norms) ** 2)
    return Point(
        coef=state.coef.hi,
        intercept=quadratic.intercept(state.coef),
        rss=state.rss,
        descent=state.descent,
        multipliers=state.multipliers.hi,
        sensitivity=matmul(norms, jnp.abs(state.factor.right_inverse)),
        free=state.free,
        parked=state.parked,
        error=error_of(quadratic, state.coef.hi, state.change, amplification),
        outcome=state.outcome,
    )


def error_of(quadratic: Quadratic, coef: Array, change: Array, amplification: Array) -> Array:
    """`Point.error`, from the last step and a bound on normᵀ·|H⁻¹|·norm.

    The sums of the data are right to the square of the rank tolerance, relative to the norms. That
    moves gradient j by at most this square times normⱼ·size, and H⁻¹ carries it to the terms. The
    intercept errs by at most the sum of the others' errors.
    """
    norms = quadratic.norm[:-1]
    size = quadratic.norm[-1] + matmul(norms, jnp.abs(coef))
    noise = (RANK_TOLERANCE * epsilon(coef)) ** 2 * size
    return 2 * matmul(norms, jnp.abs(change)) + (1 + amplification) * noise
