"""`fit_huber`: regression that a few wild values of y do not move.

For u = residual/σ and ψ = clip(u, −c, c), half the objective has the slope −Σ weight·ψ·δη in the
terms and ½Σ weight·(1 − ψ²) in σ. While no row crosses the threshold c, the best terms are linear
in σ, and the objective at them is Aσ + R/σ. So a step fits two outputs: the working response, for
the terms at this σ, and u, for their slope in σ. Without a ridge it lands on the minimum for the
rows as they lie.

σ falls gradually, so that enough rows stay within the threshold. A given scale is approached in the
same way: it bounds σ below, and the 1 in the objective becomes so large that σ falls to the bound.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.arguments import Weights
from linreg_fn._data.precision import as_float
from linreg_fn._data.reading import check_flag, read_table
from linreg_fn._data.rows import Rows, read_penalty
from linreg_fn._data.status import Status
from linreg_fn._data.table import ArrayLike
from linreg_fn._estimators.losses.newton import (
    ROUNDING_EPS,
    Step,
    concluded,
    lent_curvature,
    minimise,
)
from linreg_fn._estimators.losses.problem import Point, Problem, problem_of
from linreg_fn._estimators.losses.reading import read_one_output
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.linalg import epsilon, matmul, norm, reciprocal, root, tree_sum
from linreg_fn._runtime.namespace import as_operand, stop_gradient, xp, zero_unless
from linreg_fn._runtime.placement import is_readable, unsplit
from linreg_fn._runtime.records import register_record
from linreg_fn._solver.conclusion import conclude
from linreg_fn._solver.estimator import Estimator
from linreg_fn._solver.fit import Fit, Minimum, geometry, updated

HUBER = Estimator(
    name="huber",
    loss="huber",
    same_rows="Pass the same x, y and weights as to `fit_huber`, in the same order.",
    ambiguity=(
        "The rows within the threshold do not determine the terms of {terms}. This is one of many "
        "minima."
    ),
)
# A step multiplies or divides σ by at most this.
_PACE = 16


class _Path(NamedTuple):
    """How the best terms move with σ, while no row crosses the threshold.

    Attributes:
        model: The fit of the working response, and that of u.
        fitted: Their values. The first is the best η at this σ, and the second is −dη/dσ.
        weights: Those of the fit.
        scale: The σ to go to.
        ends: Whether the path holds down to σ = 0, and its end is the minimum. σ then stays.
    """

    model: Fit
    fitted: Float[Array, "n 2"]
    weights: Float[Array, " n"]
    scale: Float[Array, ""]
    ends: Bool[Array, ""]


@register_record
@dataclass(frozen=True, eq=False)
class Huber:
    """The `Loss`, with its threshold c, and with σ if that is given."""

    trusted: ClassVar[float] = 0.0

    threshold: Float[Array, ""]
    scale: Float[Array, ""] | None

    @property
    def least(self) -> Float[Array, ""]:
        """The bound on σ."""
        return xp.zeros_like(self.threshold) if self.scale is None else self.scale

    @property
    def price(self) -> Float[Array, ""] | float:
        """What σ costs. No ψ² is above c², so with a given scale the objective falls with σ."""
        return 1.0 if self.scale is None else 2 * self.threshold**2

    def pull(self, residual: Array, scale: Array) -> tuple[Array, Bool[Array, " n"]]:
        """σψ, and which rows are within the threshold. One that is on it is, however it rounds."""
        limit = self.threshold * scale
        within = xp.abs(residual) <= limit * (1 + lent_curvature(residual))
        return xp.where(within, residual, xp.sign(residual) * limit), within

    def objective(self, problem: Problem, residual: Array, scale: Array) -> Float[Array, ""]:
        """Σ weight·σ·(1 + H(u)), where σ·H(u) = ψ·(2·residual − σψ). At σ = 0, |ψ| is c."""
        pull, within = self.pull(residual, scale)
        psi = xp.where(within, pull * reciprocal(scale), xp.sign(residual) * self.threshold)
        return problem.total(scale + psi * (2 * residual - pull))

    def working(self, problem: Problem, eta: Array, scale: Array) -> tuple[Array, Array]:
        """The working weights, and the working response."""
        pull, within = self.pull(problem.y - eta, scale)
        lent = self._lent(problem, within)
        weights = problem.weigh(xp.where(within, 1, lent))
        return weights, xp.where(within, problem.y, eta + pull / lent)

    def start(self, problem: Problem) -> tuple[Point, Fit]:
        model, fitted = problem.solve(problem.posing(problem.rows.weights, problem.y), self.least)
        kept = geometry(model)
        # Far above the rounding of an exact fit, so that u is no noise.
        size = xp.maximum(kept.residual_norm[0], kept.y_norm[0] / _PACE) / xp.sqrt(kept.weight_sum)
        size = xp.maximum(size, epsilon(size) ** 0.5 * xp.abs(kept.y_mean[0]))
        scale = xp.maximum(xp.where(size > 0, size, 1), self.least)
        return Point(fitted[:, 0], model.coef[:, 0], scale), model

    def step(self, problem: Problem, at: Point) -> Step:
        path = self.path(problem, at)
        along = xp.stack([xp.ones_like(at.scale), at.scale - path.scale])
        eta = path.fitted[:, 0] + along[1] * path.fitted[:, 1]
        return Step(
            Point(eta, matmul(path.model.coef, along), path.scale), path.model, path.weights
        )

    def slope(self, problem: Problem, at: Point, along: Point) -> Float[Array, ""]:
        psi = xp.clip((problem.y - at.eta) / at.scale, -self.threshold, self.threshold)
        return problem.total((self.price - psi * psi) * (along.scale / 2) - psi * along.eta)

    def strain(self, problem: Problem, at: Point, to: Point) -> Float[Array, ""]:
        pull, within = self.pull(problem.y - at.eta, at.scale)
        lent, there = self._lent(problem, within), (problem.y - to.eta) / to.scale
        model = xp.where(within, there, (pull - lent * (to.eta - at.eta)) / at.scale)
        errors = problem.if_live(xp.abs(xp.clip(there, -self.threshold, self.threshold) - model))
        return xp.max(errors) / self.threshold + (to.scale / at.scale - 1) ** 2

    def sides(self, problem: Problem) -> None:
        return None

    def path(self, problem: Problem, at: Point) -> _Path:
        """The line of the best terms, and the best σ on it."""
        y, scale = problem.y, at.scale
        pull, within = self.pull(y - at.eta, scale)
        weights, response = self.working(problem, at.eta, scale)
        u = zero_unless(pull, within) / scale
        model, fitted = problem.solve(problem.posing(weights, response, u), scale)

        # At the best terms the slope in σ is A − R/σ², and the least value of u's fit is R/σ².
        psi = xp.where(within, y - fitted[:, 0], pull) / scale
        ridge = 0.0 if problem.ridge is None else problem.ridge * scale
        misfit = model.rss[1] + xp.sum(ridge * model.coef[:, 1] ** 2)
        price = problem.total(self.price - psi * psi) + misfit
        ratio = xp.where(price > 0, root(misfit * reciprocal(price)), _PACE)
        best = scale * xp.clip(ratio, 1 / _PACE, _PACE)
        best = xp.where(best > self.least, best, self.least)

        limit = y - (fitted[:, 0] + scale * fitted[:, 1])
        noise = _rounding(problem, model, scale)
        holds = xp.where(within, xp.abs(limit), -xp.sign(pull) * limit) <= noise + epsilon(
            y
        ) * xp.abs(y)
        ends = (
            (self.least <= noise) & (ratio < 1) & (xp.all(holds | ~problem.live) | (scale <= noise))
        )
        return _Path(model, fitted, weights, xp.where(ends, scale, best), ends)

    def _lent(self, problem: Problem, within: Bool[Array, " n"]) -> Float[Array, ""]:
        """The curvature of a row beyond the threshold. All of them add little to those within."""
        weights = stop_gradient(problem.rows.row_weights)
        share = tree_sum(zero_unless(weights, within)) * reciprocal(tree_sum(weights))
        return lent_curvature(share) * xp.maximum(share, 1 / len(weights))


def _rounding(problem: Problem, model: Fit, scale: Array) -> Float[Array, ""]:
    """That of a typical fitted value. Where those are 0, it is that of the least other y."""
    kept, y = geometry(model), xp.abs(problem.if_live(problem.y))
    spread = xp.hypot(kept.x_norm * reciprocal(xp.sqrt(kept.weight_sum)), kept.x_mean)
    size = xp.abs(kept.y_mean[0]) + matmul(spread, xp.abs(model.coef[:, 0]))
    least = xp.min(xp.where(y > 0, y, xp.where(xp.any(y > 0), np.inf, scale)))
    return stop_gradient(ROUNDING_EPS * epsilon(y) * (size + least))


def fit_huber(
    x: ArrayLike,
    y: ArrayLike,
    *,
    threshold: ArrayLike = 1.35,
    scale: ArrayLike | None = None,
    weights: Weights = None,
    ridge: ArrayLike = 0.0,
    columns: ArrayLike | None = None,
    intercept: bool = True,
) -> Fit:
    """Fit robustly, by minimising Σ weightsᵢ·σ·(1 + H(residualᵢ/σ)) + Σ ridgeⱼ·coefⱼ².

    H(z) is z² up to the threshold c, and 2c|z| − c² beyond. That is convex in the terms and σ
    together, and the result is its minimum to rounding. It is differentiable in every array.
    Tests need a robust or a clustered covariance.

    Args:
        x: As for `fit`, but not sparse.
        y: `(n,)`.
        threshold: c, in units of σ. It must be positive, and without `scale` above 1.
        scale: σ, if it is not to be estimated.
        weights: As for `fit`. They weigh a row's loss, and leave its threshold as it is.
        ridge: As for `fit`.
        columns: As for `fit`.
        intercept: As for `fit`.

    Returns:
        The model, with σ as its `scale`. Where the least value is at σ = 0, as for an exact line
        with one outlier, it is that limit, and has no inference.

    Raises:
        ValueError: As `fit` does, for a bad threshold or scale, or if the steps do not converge. A
            traced call has the status `INVALID_INPUT` or `NOT_CONVERGED`.

    Warns:
        RankWarning: If the rows within the threshold do not determine every term.

    Examples:
        >>> from linreg_fn import fit_huber
        >>> model = fit_huber([1, 2, 3, 4, 5, 6, 7, 8], [2, 5, 5, 9, 30, 11, 15, 16])
        >>> print(f"{model.coef[0]:.3f}, {model.scale:.3f}")
        2.005, 0.745
    """
    intercept = check_flag(intercept, "intercept")
    rows, _ = read_one_output("fit_huber", x, y, weights, None, columns)
    penalty = read_penalty(ridge, rows)
    given = None if scale is None else _read_above(scale, "scale", 0, rows)
    least = int(scale is None)
    loss = Huber(_read_above(threshold, "threshold", least, rows), given)
    model = solve_huber(pose(rows, penalty, loss, intercept=intercept), loss)
    return conclude(model, rows.source, HUBER, ridge=penalty, explain=_why)


@intermediate
def pose(rows: Rows, ridge: Array | None, loss: Huber, *, intercept: bool) -> Problem:
    """The problem, which is invalid if a traced threshold or scale is."""
    valid = xp.isfinite(loss.threshold + loss.least) & (loss.threshold > int(loss.scale is None))
    valid = valid if loss.scale is None else valid & (loss.scale > 0)
    return problem_of(rows, None, ridge, (), xp.broadcast_to(valid, len(rows)), intercept=intercept)


@intermediate
def solve_huber(problem: Problem, loss: Huber) -> Fit:
    """The minimum, with the geometry of the rows within the threshold."""
    end, first = minimise(problem, loss)
    reached, path = end.point.scale, loss.path(problem, end.point)
    scale = xp.where(path.ends | (end.status == Status.EMPTY.value), loss.least, reached)
    along = xp.stack([xp.ones_like(scale), zero_unless(reached - scale, path.ends)])[:, None]
    coef, intercept = matmul(path.model.coef, along), matmul(path.model.intercept, along)
    residual = problem.y - (path.fitted[:, 0] + along[1] * path.fitted[:, 1])
    pull, within = loss.pull(problem.y - end.point.eta, reached)

    model = problem.fit(
        problem.posing(problem.weigh(within.astype(pull.dtype)), problem.y), reached
    )
    kept, origin = geometry(model), geometry(path.model)
    level = matmul(origin.y_mean, along) + matmul(kept.x_mean - origin.x_mean, coef)
    # With no row within the threshold, only a ridge determines anything.
    status = xp.minimum(model.status, Status.RANK_DEFICIENT.value)
    model = updated(
        model,
        coef=coef,
        intercept=intercept,
        y_mean=level if problem.intercept else kept.y_mean,
        rss=xp.sum(problem.weigh(residual) * residual)[None],
        residual_norm=stop_gradient(norm(xp.sqrt(problem.rows.row_weights) * pull))[None],
        status=status,
    )
    minimum = Minimum(
        deviance=loss.objective(problem, residual, scale),
        scale=scale,
        threshold=loss.threshold,
        has_given_scale=loss.scale is not None,
    )
    return concluded(model, problem, end, first, pull, minimum)


def _read_above(value: object, argument: str, least: int, rows: Rows) -> Array:
    table = read_table(value, argument)
    if table.values.ndim:
        raise ValueError(f"{argument} must be a scalar, not of shape {table.values.shape}.")
    number = as_float(table, rows.y.dtype)
    if is_readable(number) and not least < np.asarray(number) < np.inf:
        reason = " Up to 1, the objective falls all the way to σ = 0: give a scale." * least
        raise ValueError(f"{argument} must be finite and above {least}, not {number}.{reason}")
    return as_operand(unsplit(number))


def _why(status: Status) -> str | None:
    if status != Status.NOT_CONVERGED:
        return None
    return (
        "Newton's method did not converge. Too few rows stay within the threshold for this "
        "precision, or the columns are nearly dependent. Raise the threshold or the scale, centre "
        "the columns, or add a ridge."
    )
