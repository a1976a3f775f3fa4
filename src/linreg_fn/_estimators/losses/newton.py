"""Newton's method for a convex loss of the linear predictor, as reweighted least squares.

Let a row's loss have the slope −2g and the curvature 2h at its η. Its quadratic model is then
h·(z − η)², up to a constant, for the working response z = η + g/h. So the Newton point is the fit
of z with the weights weight·h, and the solver gives it exactly. An error in η moves that point
only by its square, so η itself needs no more than one word.

A row may pull and have no curvature, as beyond Huber's threshold. It is lent a little, so that z
stays finite. Since h·(z − η) is still g, that changes the steps and not their limit.

At the minimum the Newton point does not move with the point that it is taken from. So its
derivative in the data alone is that of the implicit function theorem, and the loop needs none.
"""

from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from linreg_fn._data.status import Status, is_fault
from linreg_fn._estimators.losses.problem import Point, Problem
from linreg_fn._estimators.losses.separation import Separation, find_separation, is_leaving
from linreg_fn._estimators.panel.identification import sensitivity_of
from linreg_fn._estimators.panel.noise import uncentred
from linreg_fn._runtime.autodiff import at_fixed_point
from linreg_fn._runtime.control import iterate, when
from linreg_fn._runtime.kernel import runs_in_place
from linreg_fn._runtime.linalg import epsilon, matmul, reciprocal, tree_sum
from linreg_fn._runtime.namespace import stop_gradient, xp
from linreg_fn._solver.fit import Fit, Minimum, failed, geometry, updated

# Where only a tiny ridge holds a term, a step gains 1 in η. Near a least-absolute fit, a step may
# move a single row across Huber's threshold, and each term needs a few.
MOST_STEPS, STEPS_PER_TERM = 400, 10
# A fitted value is a few rounded operations on the terms that are summed to give it.
ROUNDING_EPS = 16
# Below this strain a step shrinks the next one fourfold, unless rounding stops it.
_QUADRATIC = 1 / 16
# A sample has one row in so many, a prime that few periods of the data share. It is worth its own
# steps from this size on.
_STRIDE, _LEAST_SAMPLE, _ROWS_PER_TERM = 13, 2048, 64
# A search ends where the slope is this share of what it was at the start.
_LEVEL = 1 / 64


def lent_curvature(like: Array) -> float:
    """The least curvature of a row, as a share of its pull.

    The Hessian errs by so much. The rounding of z errs by eps over it, where the loss is flat.
    """
    return float(epsilon(like) ** 0.75)


class Step(NamedTuple):
    """A Newton point, and the fit and the weights that gave it."""

    to: Point
    model: Fit
    weights: Float[Array, " n"]


class Loss(Protocol):
    """What Newton's method needs of a loss. It is a pytree."""

    def start(self, problem: Problem) -> tuple[Point, Fit]:
        """A first point, from a fit with the caller's own weights."""

    def step(self, problem: Problem, at: Point) -> Step:
        """The minimum of the quadratic model."""

    def slope(self, problem: Problem, at: Point, along: Point) -> Float[Array, ""]:
        """Half the derivative of the objective without its ridge."""

    def strain(self, problem: Problem, at: Point, to: Point) -> Float[Array, ""]:
        """The relative error of the quadratic model's pull at `to`, in the worst live row."""

    def sure_share(self, strain: Float[Array, ""]) -> Float[Array, ""]:
        """So much of a step of this strain can be taken without a look at the objective."""

    def sides(self, problem: Problem) -> Float[Array, " n"] | None:
        """±1 for a row whose loss falls all the way to η = ±∞, and else 0. None if none can."""


class Descent(NamedTuple):
    """The state of the method.

    Attributes:
        point: The lowest so far.
        status: NOT_CONVERGED until something else is known.
        strain: That of the last step.
        decrement: Its norm under the Hessian.
        steps_left: Until the method gives up.
        separation: What is known of that.
    """

    point: Point
    status: Int[Array, ""]
    strain: Float[Array, ""]
    decrement: Float[Array, ""]
    steps_left: Int[Array, ""]
    separation: Separation


class End(NamedTuple):
    """Where the method ended.

    Attributes:
        point: With its derivatives.
        status: OK at the minimum.
        strain: That of the last step.
        separation: What is known of that.
        first: The fit of the `start`, which has counted the rows and judged the columns.
        origin: From where it measured x.
        problem: With x so measured.
    """

    point: Point
    status: Int[Array, ""]
    strain: Float[Array, ""]
    separation: Separation
    first: Fit
    origin: Float[Array, " p"]
    problem: Problem


def minimise(problem: Problem, loss: Loss, *, digits: float = 1.0) -> End:
    """Newton's method, until η has this share of its digits. It is a formula in `xp`."""
    fixed, still = stop_gradient((problem, loss))
    point, first = still.start(fixed)
    origin = fixed.origin(first)
    problem = problem.measured_from(origin)
    fixed, unknown = stop_gradient(problem), xp.full_like(point.scale, np.inf)
    status = xp.where(first.status < Status.EMPTY.value, Status.NOT_CONVERGED.value, first.status)
    n, p = problem.rows.x.shape
    if n > _STRIDE * (_LEAST_SAMPLE + _ROWS_PER_TERM * p) and runs_in_place(fixed, still):
        point = when(status == Status.NOT_CONVERGED.value, _by_sample, point, fixed, still, first)
    limit = xp.full_like(status, MOST_STEPS + STEPS_PER_TERM * min(n, p))
    last = iterate(
        lambda state: (state.status == Status.NOT_CONVERGED.value) & (state.steps_left > 0),
        partial(_advance, fixed, still, still.sides(fixed), first.rank, epsilon(unknown) ** digits),
        Descent(point, status, unknown, unknown, limit, Separation.none(point.coef)),
        reads=(fixed, still),
    )
    point = at_fixed_point(_newton_point, last.point, problem, loss)
    return End(point, last.status, last.strain, last.separation, first, origin, problem)


def _by_sample(start: Point, problem: Problem, loss: Loss, first: Fit) -> Point:
    """The minimum of a sample, if the other rows move as its own do. It saves the first steps."""
    if problem.ways:
        return start
    end = minimise(problem.every(_STRIDE), loss, digits=1 / 4)
    if end.status != Status.OK.value or end.first.rank < first.rank:
        return start
    model = updated(end.first, coef=end.point.coef)
    eta = problem.plus_offset(problem.about_means(model)[:, 0])
    eta += problem.mean(end.point.eta - eta[::_STRIDE], end.problem.rows.row_weights)
    moves = problem.if_live(xp.abs(eta - start.eta))
    return end.point._replace(eta=eta) if moves.max() <= 4 * moves[::_STRIDE].max() else start


def _newton_point(at: Point, problem: Problem, loss: Loss) -> Point:
    return loss.step(problem, at).to


def _advance(
    problem: Problem, loss: Loss, sides: Array | None, rank: Array, enough: float, old: Descent
) -> Descent:
    """Take one step, and say whether it was the last."""
    at = old.point
    to, model, weights = loss.step(problem, at)
    change, strain = problem.if_live(to.eta - at.eta), loss.strain(problem, at, to)
    root = xp.sqrt(geometry(model).weight_sum)
    decrement = at.scale * xp.sqrt(tree_sum(weights * (change / at.scale) ** 2))
    decrement += root * xp.abs(to.scale - at.scale)
    sure = loss.sure_share(strain)
    point = when(sure < 1, shortened, to, problem, loss, at, sure)

    # Either the model was exact, or steps that are only rounding have stopped shrinking. But a fit
    # that has lost a column to its weights says nothing of the minimum.
    of_eta, of_response = _rounding(model)
    stuck, near = xp.all(point.eta == at.eta) & (point.scale == at.scale), strain <= _QUADRATIC
    if sides is None:  # Under Huber's loss, rounding alone may carry rows across the threshold.
        near |= xp.maximum(decrement, _QUADRATIC * root * at.scale) <= of_eta
        # A search that finds no descent shows that the loss is flat, unless the step is so short
        # that the rounding of all the rows hides its slope. Then it is taken on trust.
        blind = stuck & ~near & (root * xp.max(xp.abs(change)) <= len(change) ** 0.5 * of_eta)
        point, stuck = when(blind, lambda _: to, point), stuck & ~blind
        near |= stuck
    stalled = stuck | ((4 * strain > old.strain) & (2 * decrement > old.decrement))
    rounding = near & (decrement <= of_eta + of_response)
    converged = ((strain <= enough) | (stalled & rounding)) & (model.rank >= rank)

    separation = old.separation
    if sides is not None:
        suspect = ~converged & is_leaving(change, sides)
        separation = when(suspect, find_separation, separation, problem, change, sides)
    status = xp.where(separation.found, Status.SEPARATED.value, old.status)
    status = xp.where(converged, Status.OK.value, status)
    steps_left = xp.where(stuck | xp.isnan(strain), 0, old.steps_left - 1)
    return Descent(point, status, strain, decrement, steps_left, separation)


def _rounding(model: Fit) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The norms of the rounding of η, from the terms that it sums, and of the working response."""
    kept = geometry(model)
    of_x = matmul(uncentred(kept.x_norm, kept.x_mean, model), xp.abs(model.coef[:, 0]))
    level, unit = xp.sqrt(kept.weight_sum) * xp.abs(kept.y_mean[0]), ROUNDING_EPS * epsilon(of_x)
    return unit * (level + of_x), unit * kept.y_norm[0]


def shortened(to: Point, problem: Problem, loss: Loss, at: Point, sure: Array) -> Point:
    """`to` if it lowers the objective, and else a point near the lowest one on the way there.

    Slopes decide, since one wild row may leave the objective itself no digits for the others. A
    convex function is below its tangents, so it rises by at most (slope(½) + slope(1))/2.
    """
    along = to.less(at)
    along = along._replace(eta=problem.if_live(along.eta))
    whole = xp.ones_like(at.scale)

    def slope(share: Array) -> Array:
        there = at.towards(to, share)
        return loss.slope(problem, there, along) + problem.penalty(there.coef, along.coef)

    def halved(_: Array) -> Array:
        enough = _LEVEL * slope(0 * whole)

        def unfinished(state: tuple[Array, Array, Array]) -> Array:
            low, high, at_low = state
            least = xp.maximum(high, epsilon(whole) ** 3)
            return (at_low < enough) & (high - low > epsilon(whole) * least)

        def halve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            low, high, at_low = state
            middle = (low + high) / 2
            found = slope(middle)  # An overflow makes it NaN, which counts as too far.
            short, far = (middle, high, found), (low, middle, at_low)
            low, high, at_low = (
                xp.where(found <= 0, *pair) for pair in zip(short, far, strict=True)
            )
            return low, high, at_low

        return iterate(unfinished, halve, (0 * whole, whole, enough / _LEVEL), reads=(at, to))[0]

    rise = slope(whole)
    rise = when(rise > 0, lambda rise: rise + slope(whole / 2), rise)
    return at.towards(to, xp.maximum(when(~(rise <= 0), halved, whole), sure))


def concluded(model: Fit, end: End, pull: Float[Array, " n"], minimum: Minimum) -> Fit:
    """A fit with the Hessian at the `end`, as the fit of the caller's problem.

    It counts the rows as the first fit did. Its error bound gains the rounding of the working
    response, which comes from η and from each row's `pull`, and what the last step left.
    """
    problem, first, scale = end.problem, end.first, end.point.scale
    intercept = model.intercept - matmul(end.origin, model.coef)
    model = updated(model, intercept=intercept, x_mean=geometry(model).x_mean + end.origin)
    kept, counted = geometry(model), geometry(first)
    root, eps = xp.sqrt(kept.weight_sum), epsilon(scale)
    sizes = uncentred(kept.x_norm, kept.x_mean, model)
    gain = 1 + xp.sum(sizes * sensitivity_of(model, problem.scaled_ridge(scale)))
    level = xp.abs(kept.y_mean[0]) + scale
    if problem.offset is not None:
        level = level + xp.max(problem.if_live(xp.abs(problem.offset)), initial=0)
    of_eta = root * level + matmul(kept.x_norm, xp.abs(model.coef[:, 0]))
    noise = ROUNDING_EPS * eps * (of_eta + problem.total(xp.abs(pull)) * reciprocal(root))
    largest = xp.max(sizes * xp.abs(model.coef[:, 0]), initial=0)
    unit = xp.maximum(largest, root * xp.maximum(xp.abs(model.intercept[0]), scale))
    error = gain * (noise + end.strain * root * scale) * reciprocal(unit)

    empty = end.status == Status.EMPTY.value
    lost = (end.status == Status.OK.value) & (is_fault(model.status) | xp.isnan(error))
    model = updated(
        model,
        error_bound=xp.where(empty, 0, model.error_bound + stop_gradient(error)),
        status=xp.where(empty, end.status, xp.minimum(model.status, Status.RANK_DEFICIENT.value)),
        n_obs=first.n_obs,
        effective_rows=counted.effective_rows,
        log_weight_sum=counted.log_weight_sum,
        weighted=counted.weighted,
        minimum=minimum,
    )
    return failed(model, xp.where(lost, Status.NOT_CONVERGED.value, end.status))
