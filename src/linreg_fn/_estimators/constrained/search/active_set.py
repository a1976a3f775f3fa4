"""The active-set search in JAX: that of Lawson and Hanson (1974), with slopes and equalities.

A feature is either held where it stands, or free to move between two kinks: its bounds, and zero if
it has a slope. On the free features the objective is a quadratic. Each step

1. frees the held feature that most violates the optimality conditions, if any does,
2. takes Newton's step on the free features, and
3. stops short at the first kink on the way, if there is one, and holds that feature there.

Coefficients and gradients are double words, so a step that changes no feature is one of iterative
refinement. The search ends when the optimality conditions hold to the rounding of double words. It
reads them from the gradient, so a poor factor costs steps but cannot give a wrong answer.

Wherever the equalities do not hold, at the start or after rounding, their repair takes the place of
steps 1 and 2.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from linreg_fn._estimators.constrained.search.factor import (
    Factor,
    direction_of,
    empty,
    with_free,
    with_held,
)
from linreg_fn._estimators.constrained.search.program import (
    RANK_TOLERANCE,
    Outcome,
    Point,
    Program,
    Scaled,
)
from linreg_fn._estimators.constrained.search.quadratic import Quadratic, centred
from linreg_fn._estimators.constrained.search.repair import Ledger, Repair, repair_of
from linreg_fn._estimators.constrained.search.tableau import Tableau, eliminate, unless_cancelled
from linreg_fn._runtime.control import iterate, varying_with, when
from linreg_fn._runtime.double_word import DoubleWord
from linreg_fn._runtime.linalg import epsilon, matmul, norm


class _State(NamedTuple):
    """The fields of `Point`, and what only the search needs.

    Attributes:
        sign: The side of zero that a free feature is on, or that a held one is pulled to.
        change: How far the last step would move the free features.
        spill: Σ norm·|how far the rounding of the equalities can move a basic feature|.
        misfit: The last Newton step's distance from the minimum on the free features, in units of
            the gradient's rounding; inf if a feature has been freed or held since.
        stalls: How many steps on end have had no length.
    """

    coef: DoubleWord
    factor: Factor
    ledger: Ledger
    sign: Float[Array, " p"]
    free: Bool[Array, " p"]
    parked: Bool[Array, " p"]
    descent: Float[Array, " p"]
    multipliers: Float[Array, " q"]
    sensitivity: Float[Array, " p"]
    rss: Float[Array, ""]
    change: Float[Array, " p"]
    spill: Float[Array, ""]
    misfit: Float[Array, ""]
    stalls: Int[Array, ""]
    steps: Int[Array, ""]
    outcome: Int[Array, ""]


def search(
    scaled: Scaled,
    program: Program,
    start: Float[Array, " p"],
    intercept: bool,
    room: int,
    most_steps: int,
) -> Point:
    """Solve the program at each slope, each from the end of the last. `start` is within bounds."""
    quadratic = centred(scaled, program.ridge, intercept)
    zeros, none = jnp.zeros_like(start), jnp.zeros(start.shape, bool)
    zero, count = jnp.zeros((), start.dtype), jnp.zeros((), np.int32)
    of_rows = jnp.zeros_like(program.target)

    def solve(state: _State, slope: Array) -> tuple[_State, Point]:
        def unfinished(state: _State) -> Array:
            return (state.outcome == int(Outcome.UNFINISHED)) & (state.steps < most_steps)

        outcome = jnp.maximum(state.outcome, int(Outcome.UNFINISHED))
        state = state._replace(parked=none, misfit=zero + np.inf, steps=count, outcome=outcome)
        step = partial(_step, quadratic, program._replace(slope=slope))
        state = iterate(unfinished, step, state, reads=(quadratic, program))
        return state, _point(quadratic, state)

    first = _State(
        coef=DoubleWord.of(start),
        factor=empty(room, start),
        ledger=Ledger(of_rows, DoubleWord.of(of_rows), jnp.array(False)),
        sign=zeros,
        free=none,
        parked=none,
        descent=zeros,
        multipliers=of_rows,
        sensitivity=zeros,
        rss=zero,
        change=zeros,
        spill=zero,
        misfit=zero,
        stalls=count,
        steps=count,
        outcome=count,
    )
    return lax.scan(solve, varying_with(first, (quadratic, program, start)), program.slope)[1]


def _step(quadratic: Quadratic, program: Program, state: _State) -> _State:
    coef, norms, ledger = state.coef, quadratic.norm[:-1], state.ledger.at(program, state.coef.hi)
    tableau = eliminate(program.matrix, state.free, norms, ledger.sizes)
    unreduced, rss = quadratic.descent(coef)
    pull, spread = tableau.reduced(unreduced), tableau.widened(quadratic.spread[:-1])
    sign = jnp.where(state.free, state.sign, jnp.sign(pull.hi))
    excess = (pull.hi - sign * program.slope) + pull.lo

    # Newton's step would change each gradient by at most `doubt`, by Cauchy-Schwarz in H's norm.
    gradient = jnp.where(state.free, excess, 0)
    doubt = spread * norm(matmul(state.factor.basis, gradient))
    noise = tableau.widened(quadratic.noise(coef.hi))
    misfit = jnp.max((doubt + jnp.abs(gradient)) / noise)
    # An ill-conditioned problem's misfit stops falling above 1.
    settled = (misfit <= 1) | ((2 * misfit >= state.misfit) & (misfit * epsilon(rss) <= 1))

    movable = jnp.where(sign > 0, coef.hi < program.upper, coef.hi > program.lower)
    violates = movable & ~state.free & ~state.parked & (sign * excess > 2 * doubt + noise)
    # After a step of no length, take the first such feature: Bland's rule, which cannot cycle.
    priority = jnp.where(violates, jnp.where(state.stalls > 0, 1, sign * excess / spread), 0)
    state = state._replace(
        sign=sign,
        descent=pull.hi,
        multipliers=matmul(tableau.of_basic(unreduced.hi), tableau.inverse.hi),
        sensitivity=tableau.widened(norms),
        rss=rss,
        steps=state.steps + 1,
    )

    repair = None
    if len(program.matrix):
        # The first helper may have a tiny entry, and go far. So Bland's rule waits longer here.
        stuck = state.stalls > len(program.matrix)
        repair = repair_of(
            tableau, program, coef, ledger._replace(strained=ledger.strained | stuck)
        )
        state = _with_repair(state, repair, matmul(tableau.of_basic(norms), repair.doubt))
        helpers = jnp.where(stuck, jnp.sign(repair.helpers), repair.helpers)
        priority = jnp.where(repair.needed, helpers, priority)
        misfit, settled = jnp.where(repair.needed, state.misfit, misfit), settled & ~repair.needed

    enters = priority.any()
    state = when(enters, _free, state, quadratic, program, tableau, jnp.argmax(priority))
    basis = state.factor.basis
    step = tableau.completed(matmul(matmul(basis, jnp.where(state.free, excess, 0)), basis))
    if repair is not None:
        step = step.where(~repair.needed, repair.step.where(~enters))
    state, blocked = _move(state, program, tableau, step)
    solved = settled & ~enters & ~blocked & (state.outcome == int(Outcome.UNFINISHED))
    return state._replace(
        misfit=jnp.where(enters | blocked, np.inf, misfit),
        outcome=jnp.where(solved, int(Outcome.SOLVED), state.outcome),
    )


def _with_repair(state: _State, repair: Repair, spill: Array) -> _State:
    infeasible = repair.conflict.any()
    return state._replace(
        ledger=repair.ledger,
        multipliers=jnp.where(infeasible, repair.conflict, state.multipliers),
        spill=spill,
        outcome=jnp.where(infeasible, int(Outcome.INFEASIBLE), state.outcome),
    )


def _free(
    state: _State, quadratic: Quadratic, program: Program, tableau: Tableau, feature: Array
) -> _State:
    """Free a feature, unless it depends on the free ones and can take the place of none.

    One that a leftover row has becomes that row's basic feature, and adds nothing to T.

    Along a dependent direction only the slopes change the objective. If they lower it, the long
    Newton step that follows ends at a kink, and the feature held there ends the dependence. Noise e
    in the columns, which may be as large as the direction's length, turns it by TᵀT·Aᵀe, and so its
    cost by up to ‖T·pulls‖·‖e‖.
    """
    becomes_basic = jnp.any(tableau.left_over & (tableau.solved.hi[:, feature] != 0))
    direction = direction_of(feature, state.factor, quadratic, tableau)
    pulls = state.sign * program.slope
    costs = state.sign[feature] * direction.step * pulls
    noise = direction.length * norm(matmul(state.factor.basis, pulls))
    gains = -jnp.sum(costs) > RANK_TOLERANCE * epsilon(costs) * jnp.sum(jnp.abs(costs)) + noise
    needs_row = ~becomes_basic & (~direction.dependent | gains)
    crowded = needs_row & (state.factor.count == len(state.factor.basis))
    enters = becomes_basic | (needs_row & ~crowded)
    return state._replace(
        factor=with_free(state.factor, direction, needs_row & ~crowded),
        free=state.free.at[feature].set(enters),
        parked=state.parked.at[feature].set(~enters),
        outcome=jnp.where(crowded, int(Outcome.CROWDED), state.outcome),
    )


def _move(
    state: _State, program: Program, tableau: Tableau, step: DoubleWord
) -> tuple[_State, Array]:
    """Take a step as far as the first kink, and say whether there was one."""

    def gap(kink: Array, coef: DoubleWord) -> Array:
        return (kink - coef.hi) - coef.lo

    towards_zero = (program.slope > 0) & (state.sign * step.hi < 0)
    kink = jnp.where(towards_zero, 0, jnp.where(step.hi > 0, program.upper, program.lower))
    reach = jnp.where(step.hi != 0, jnp.maximum(gap(kink, state.coef) / step.hi, 0), np.inf)
    leaving = jnp.argmin(reach)
    length = jnp.minimum(reach[leaving], 1)
    coef = state.coef + step * length
    if len(program.matrix):
        # The next repair must start within the bounds, and could never shrink a remnant to zero.
        coef = unless_cancelled(coef, jnp.abs(state.coef.hi))
        coef = coef.where(~(gap(program.lower, coef) > 0), program.lower)
        coef = coef.where(~(gap(program.upper, coef) < 0), program.upper)

    def hold(state: _State) -> _State:
        at = jnp.arange(len(kink)) == leaving
        return state._replace(
            coef=state.coef.where(~at, kink),
            factor=with_held(state.factor, leaving, tableau),
            free=state.free & ~at,
            parked=jnp.zeros_like(at),
        )

    stalls = jnp.where(
        (length > 0) & step.hi.any(), 0, state.stalls + (length == 0).astype(np.int32)
    )
    state = state._replace(coef=coef, change=step.hi, stalls=stalls)
    return when(length < 1, hold, state), length < 1


def _point(quadratic: Quadratic, state: _State) -> Point:
    norms = quadratic.norm[:-1]
    floored = jnp.maximum(norms, epsilon(norms))
    amplification = jnp.sum(matmul(jnp.abs(state.factor.basis), floored) ** 2)
    return Point(
        coef=state.coef.hi,
        intercept=quadratic.intercept(state.coef),
        rss=state.rss,
        descent=state.descent,
        multipliers=state.multipliers,
        sensitivity=state.sensitivity,
        free=state.free,
        parked=state.parked,
        change=matmul(norms, jnp.abs(state.change)) + (1 + jnp.sqrt(amplification)) * state.spill,
        amplification=amplification,
        outcome=state.outcome,
    )
