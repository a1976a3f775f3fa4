"""Wide problems in which a ridge frees far more features than there are rows.

The active-set search would need a factor of nearly p×p. This works in the space of the rows, by the
proximal method of multipliers with a semismooth Newton method inside (Li, Sun and Toh, 2018).

With g the negative gradient at `coef` and e the equalities' shortfall, each round finds the δ that
minimises, within the bounds,

    ‖Bδ − t‖²/2 + Σ μ·δ²/2 − gᵀδ + Σ slope·|coef + δ|,    B = [A; √ρ·C],  t = [0; √ρ·e].

μ is the ridge, raised to a floor so that it can be divided by. Given z = Bδ − t, each δⱼ is a soft
threshold, so Newton's method finds z, which has n + q entries. g and e are summed in double words,
so the rounds undo the floor, the finite ρ and all rounding alike.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from linreg_fn._estimators.constrained.search.program import Outcome, Point, Program, Scaled
from linreg_fn._estimators.constrained.search.quadratic import Quadratic, centred
from linreg_fn._runtime.control import iterate, repeat, varying_with, when
from linreg_fn._runtime.double_word import DoubleWord
from linreg_fn._runtime.lapack import qr_triangle, solve_factored
from linreg_fn._runtime.linalg import epsilon, matmul, norm, reciprocal

# A round gains several digits, and takes a few Newton steps unless the ridge is tiny.
MOST_ROUNDS, MOST_NEWTON_STEPS = 100, 200
# Halvings of a step's length, which find it to the digits of float32.
BISECTIONS = 24
# While an equality has no free feature, only its multiplier moves, by the same step each round. A
# small one would take for ever beside large gradients, so that step grows by this factor a round.
HASTE = 16


class Dual(NamedTuple):
    """B, μ and √ρ, and the upper triangular R with RᵀR = I + B·μ⁻¹·Bᵀ over the `free` features."""

    rows: Float[Array, "r p"]
    ridge: Float[Array, " p"]
    stiffness: Float[Array, " q"]
    free: Bool[Array, " p"]
    factor: Float[Array, "r r"]


def resume(
    points: Point, scaled: Scaled, program: Program, start: Array, *, intercept: bool
) -> Point:
    """Solve the programs that the active-set search found crowded."""
    quadratic = centred(scaled, program.ridge, intercept)

    def solve(start: Array, pair: tuple[Point, Array]) -> tuple[Array, Point]:
        point, slope = pair
        operands = quadratic, program._replace(slope=slope), start
        crowded = point.outcome == int(Outcome.CROWDED)
        point = when(crowded, lambda _, *operands: _minimise(*operands), point, *operands)
        return point.coef, point

    return lax.scan(solve, varying_with(start, points), (points, program.slope))[1]


def dual_of(quadratic: Quadratic, matrix: Float[Array, "q p"], free: Bool[Array, " p"]) -> Dual:
    """Pose the rounds. Rounding leaves eps/floor of an error, and the floor its own size."""
    floor = epsilon(matrix) ** (2 / 3)
    ridge = jnp.maximum(quadratic.ridge, floor * quadratic.spread[:-1] ** 2)
    stiffness = reciprocal(norm(matrix * jnp.sqrt(floor / ridge)[None], axis=1))
    rows = jnp.concatenate([quadratic.data.hi[:, :-1], stiffness[:, None] * matrix])
    return Dual(rows, ridge, stiffness, free, _triangle(rows, jnp.where(free, 1 / ridge, 0)))


def newton_step(dual: Dual, descent: Array, shortfall: Array) -> tuple[Array, Array]:
    """One round in which the free features are known: δ, and the change in the multipliers."""
    inverse = jnp.where(dual.free, 1 / dual.ridge, 0)
    z = solve_factored(dual.factor, matmul(dual.rows, inverse * descent) - _target(dual, shortfall))
    return inverse * (descent - matmul(z, dual.rows)), _multipliers(dual, z)


class _Round(NamedTuple):
    coef: DoubleWord
    multipliers: DoubleWord
    haste: Array
    dual: Dual
    descent: Array
    rss: Array
    violation: Array
    count: Array  # type: ignore[assignment]


def _minimise(quadratic: Quadratic, program: Program, start: Array) -> Point:
    matrix, slope, eps = program.matrix, program.slope, epsilon(start)

    def advance(state: _Round) -> _Round:
        coef = state.coef
        pull, rss = quadratic.descent(coef)
        pull -= (state.multipliers[:, None] * matrix).sum(0)
        shortfall = -((coef[None] * matrix).sum(1) - program.target).hi
        pulls = (pull.hi - slope) + pull.lo, (pull.hi + slope) + pull.lo
        dual, z, step = _proximal_step(state.dual, program, coef, pulls, shortfall)
        # A held feature lands on its kink exactly.
        kink = jnp.where(step == _gap(program.lower, coef), program.lower, 0)
        kink = jnp.where(step == _gap(program.upper, coef), program.upper, kink)
        # What the round removed from each gradient, were the floor on the ridge not there.
        violation = dual.ridge * jnp.abs(step) + jnp.abs(matmul(z, dual.rows))
        idle = (shortfall != 0) & ~jnp.any((matrix != 0) & dual.free[None], axis=1)
        haste = jnp.where(idle, jnp.minimum(HASTE * state.haste, eps**-2), 1)
        multipliers = state.multipliers + haste * _multipliers(dual, z)
        coef = (coef + step).where(dual.free, kink)
        return _Round(coef, multipliers, haste, dual, pull.hi, rss, violation, state.count + 1)

    def is_solved(state: _Round) -> Array:
        """Whether the conditions hold to half as many digits again as a float has."""
        return jnp.all(state.violation <= quadratic.noise(state.coef.hi) / eps**0.5)

    def unfinished(state: _Round) -> Array:
        return ~is_solved(state) & (state.count < MOST_ROUNDS)

    multipliers = DoubleWord.of(jnp.zeros_like(program.target))
    dual, far = dual_of(quadratic, matrix, start != 0), jnp.full_like(start, np.inf)
    haste, count = jnp.ones_like(program.target), jnp.zeros((), int)
    first = _Round(DoubleWord.of(start), multipliers, haste, dual, far, far[0], far, count)
    last = iterate(unfinished, advance, first, reads=(quadratic, program))

    free = last.dual.free
    inverse = jnp.where(free, 1 / last.dual.ridge, 0)  # H⁻¹ is at most this, but for the floor.
    outcome = jnp.where(is_solved(last), int(Outcome.SOLVED), int(Outcome.UNFINISHED))
    return Point(
        coef=last.coef.hi,
        intercept=quadratic.intercept(last.coef),
        rss=last.rss,
        descent=last.descent,
        multipliers=last.multipliers.hi,
        sensitivity=quadratic.norm[:-1],
        free=free,
        parked=jnp.zeros_like(free),
        change=matmul(quadratic.norm[:-1], inverse * last.violation),
        amplification=matmul(quadratic.norm[:-1] ** 2, inverse),
        outcome=outcome.astype(np.int32),
    )


def _proximal_step(
    dual: Dual, program: Program, coef: DoubleWord, pulls: tuple[Array, Array], shortfall: Array
) -> tuple[Dual, Array, Array]:
    """A round's factor, z and δ. `pulls` are the negative gradients right and left of zero."""
    target = _target(dual, shortfall)
    lowest, highest = _gap(program.lower, coef), _gap(program.upper, coef)

    def threshold(push: Array) -> tuple[Array, Array]:
        """δ where Bᵀz is `push`, and which features it leaves free."""
        right, left = ((pull - push) / dual.ridge for pull in pulls)
        step = jnp.clip(-coef.hi, right, left)
        off_zero = (program.slope == 0) | (step != -coef.hi)
        return jnp.clip(step, lowest, highest), off_zero & (lowest < step) & (step < highest)

    def refactor(dual: Dual, free: Array) -> Dual:
        factor = _triangle(dual.rows, jnp.where(free, 1 / dual.ridge, 0))
        return dual._replace(free=free, factor=factor)

    def newton(state: tuple[Dual, Array, Array, Array]) -> tuple[Dual, Array, Array, Array]:
        dual, z, _, count = state
        push = matmul(z, dual.rows)
        step, free = threshold(push)
        dual = when(jnp.any(free != dual.free), refactor, dual, free)
        move = solve_factored(dual.factor, matmul(dual.rows, step) - target - z)
        shove = matmul(move, dual.rows)

        def halve(i: Array, length: Array) -> Array:
            """The dual objective is convex along `move`: go towards where it is level."""
            slope = matmul(move, z + target + length * move)
            slope -= matmul(shove, threshold(push + length * shove)[0])
            return length - jnp.sign(slope) * jnp.exp2(-2 - i.astype(slope.dtype))

        reached, still_free = threshold(push + shove)
        crosses = (program.slope > 0) & ((step > -coef.hi) != (reached > -coef.hi))
        exact = jnp.all((free == still_free) & jnp.where(free, ~crosses, step == reached))
        length = repeat(BISECTIONS, halve, jnp.full((), 0.5, z.dtype), reads=(z, move, push))
        return dual, z + jnp.where(exact, 1, length) * move, exact, count + 1

    first = dual, jnp.zeros_like(target), jnp.array(False), jnp.zeros((), int)
    dual, z, *_ = iterate(
        lambda state: ~state[2] & (state[3] < MOST_NEWTON_STEPS), newton, first, reads=pulls
    )
    step, free = threshold(matmul(z, dual.rows))
    return when(jnp.any(free != dual.free), refactor, dual, free), z, step


def _gap(bound: Array, coef: DoubleWord) -> Array:
    return (bound - coef.hi) - coef.lo


def _target(dual: Dual, shortfall: Array) -> Array:
    return jnp.pad(dual.stiffness * shortfall, (len(dual.rows) - len(shortfall), 0))


def _multipliers(dual: Dual, z: Array) -> Array:
    return dual.stiffness * z[len(z) - len(dual.stiffness) :]


def _triangle(rows: Float[Array, "r p"], weights: Float[Array, " p"]) -> Float[Array, "r r"]:
    """R with RᵀR = I + rows·diag(weights)·rowsᵀ, by QR, so that the I is not rounded away."""
    identity = jnp.eye(len(rows), dtype=rows.dtype)
    return qr_triangle(jnp.concatenate([jnp.sqrt(weights)[:, None] * rows.T, identity]))
