"""`fit_huber`: regression that a few wild values of y do not move.

For u = residual/σ and ψ = clip(u, −c, c), half the objective has the slope −Σ weight·ψ·δη in the
terms and ½Σ weight·(1 − ψ²) in σ. While no row crosses the threshold c, the best terms are linear
in σ, and the objective at them is Aσ + R/σ. So a step fits two outputs: the working response, for
the terms at this σ, and u, for their slope in σ. Without a ridge it lands on the minimum for the
rows as they lie.

σ falls gradually, so that enough rows stay within the threshold. A given scale is approached in the
same way: it bounds σ below, and the 1 in the objective becomes so large that σ falls to the bound.
Only the product cσ then shapes the loss, so it is fitted with c = 1, and σ is the residuals' limit.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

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
    End,
    Step,
    concluded,
    lent_curvature,
    minimise,
)
from linreg_fn._estimators.losses.problem import Point, Problem, problem_of
from linreg_fn._estimators.losses.reading import read_one_output
from linreg_fn._estimators.panel.identification import sensitivity_of
from linreg_fn._runtime.control import when
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.linalg import epsilon, matmul, norm, quotient, reciprocal, root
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
        "minima. Drop a dependent column, merge a level of few rows, or add a ridge."
    ),
    has_all_rows=False,
)
# A step multiplies or divides σ by at most this.
_PACE = 16
# Below this ratio σ is on its way to 0. Where the objective is level there, the ratio is 1/√3.
_FALLING = 3 / 4


class _Path(NamedTuple):
    """The best terms for each σ, while no row crosses the threshold. They lie on a line.

    Attributes:
        model: Its outputs are the fit at this σ, and that at σ = 0.
        fitted: Their values.
        weights: Those of the fit.
        scale: The σ to go to.
        ratio: The best σ on the line, over this one.
    """

    model: Fit
    fitted: Float[Array, "n 2"]
    weights: Float[Array, " n"]
    scale: Float[Array, ""]
    ratio: Float[Array, ""]


def _between(here: Array, limit: Array, share: Array) -> Array:
    """What a `_Path` has at this share of its σ."""
    return share * here + (1 - share) * limit


@register_record
@dataclass(frozen=True, eq=False)
class Huber:
    """The `Loss`, with its threshold c, and with σ if that is given."""

    threshold: Float[Array, ""]
    scale: Float[Array, ""] | None

    @property
    def least(self) -> Float[Array, ""]:
        """The bound on σ."""
        return xp.zeros_like(self.threshold) if self.scale is None else self.scale

    @property
    def price(self) -> float:
        """What σ costs. Just above c² = 1, it falls to a given scale, but waits for the terms."""
        return 1.0 if self.scale is None else 1 + 2.0**-12

    def pull(self, y: Array, eta: Array, scale: Array) -> tuple[Array, Bool[Array, " n"]]:
        """σψ, and which rows are within the threshold. One that is on it is, however it rounds."""
        limit, residual = self.threshold * scale, y - eta
        return xp.clip(residual, -limit, limit), xp.abs(residual) <= limit + _margin(y, limit)

    def objective(self, problem: Problem, residual: Array, scale: Array) -> Float[Array, ""]:
        """Σ weight·σ·(1 + H(u)), where σ·H(u) = ψ·(2·residual − σψ). At σ = 0, |ψ| is c."""
        limit = self.threshold * scale
        pull, beyond = xp.clip(residual, -limit, limit), xp.sign(residual) * self.threshold
        u = quotient(pull, xp.where(scale > 0, scale, 1))
        psi = xp.where(xp.abs(residual) < limit, u, beyond)
        return problem.total(scale + psi * (2 * residual - pull))

    def working(self, problem: Problem, eta: Array, scale: Array) -> tuple[Array, Array]:
        """The working weights, and the working response."""
        pull, within = self.pull(problem.y, eta, scale)
        lent = self._lent(problem, within, scale)
        weights = problem.weigh(xp.maximum(within.astype(lent.dtype), lent))
        return weights, xp.where(within, problem.y, eta + pull / lent)

    def start(self, problem: Problem) -> tuple[Point, Fit]:
        """Least squares. The ridge counts by σ, which the fit without it gives."""
        rows = problem.posing(problem.rows.weights, problem.y)
        first, fitted = problem.solve(rows, 0.0)
        model, kept = first, geometry(first)
        size = xp.maximum(kept.residual_norm[0], kept.y_norm[0] / _PACE) / xp.sqrt(kept.weight_sum)
        # Far above the rounding of an exact fit, so that u is no noise.
        size = xp.maximum(size, epsilon(size) ** 0.5 * xp.abs(kept.y_mean[0]))
        scale = xp.maximum(xp.where(size > 0, size, 1), self.least)
        if problem.ridge is not None:
            model, fitted = problem.solve(rows, scale)
        first = updated(first, status=xp.maximum(first.status, model.status))
        return Point(fitted[:, 0], model.coef[:, 0], scale), first

    def step(self, problem: Problem, at: Point) -> Step:
        path = self.path(problem, at)
        share = quotient(path.scale, at.scale)
        eta, coef = (_between(a[:, 0], a[:, 1], share) for a in (path.fitted, path.model.coef))
        return Step(Point(eta, coef, path.scale), path.model, path.weights)

    def slope(self, problem: Problem, at: Point, along: Point) -> Float[Array, ""]:
        psi = xp.clip((problem.y - at.eta) / at.scale, -self.threshold, self.threshold)
        return problem.total((self.price - psi * psi) * (along.scale / 2) - psi * along.eta)

    def strain(self, problem: Problem, at: Point, to: Point) -> Float[Array, ""]:
        """What a row's ψ misses by crossing the threshold. The slope in σ has squares as well."""
        pull, within = self.pull(problem.y, at.eta, at.scale)
        lent, u = self._lent(problem, within, at.scale), (problem.y - to.eta) / to.scale
        psi = xp.clip(u, -self.threshold, self.threshold)
        expected = xp.where(within, u, (pull - lent * (to.eta - at.eta)) / at.scale)
        errors = problem.if_live(xp.abs(psi - expected) + (psi - pull / at.scale) ** 2)
        bent = problem.penalty(to.coef - at.coef, (to.coef - at.coef) / at.scale)
        squares = (to.scale / at.scale - 1) ** 2 + bent / problem.total_weight
        return xp.max(errors) / self.threshold + squares

    def sure_share(self, strain: Array) -> Array:
        """All of a step whose model holds so well that slopes would show only their rounding."""
        return (strain <= 1 / _PACE**2).astype(strain.dtype)

    def sides(self, problem: Problem) -> None:
        return None

    def path(self, problem: Problem, at: Point) -> _Path:
        """The line of the best terms, and the best σ on it."""
        y, scale = problem.y, at.scale
        pull, within = self.pull(y, at.eta, scale)
        weights, response = self.working(problem, at.eta, scale)
        u = quotient(zero_unless(pull, within), scale)
        model = problem.fit(problem.posing(weights, response, u), scale)
        misfit = model.rss[1] + problem.penalty(scale * model.coef[:, 1], model.coef[:, 1])

        # At σ = 0, η has gained the fit of σu. Taken from the terms, it has no old rounding.
        kept = geometry(model)
        coef = xp.stack([model.coef[:, 0], at.coef + scale * model.coef[:, 1]], axis=1)
        level = problem.mean(at.eta, weights) + scale * kept.y_mean[1]
        model = updated(model, coef=coef, y_mean=xp.stack([kept.y_mean[0], level]))
        fitted = problem.fitted(model)

        # At the best terms the slope in σ is A − R/σ², and the `misfit` of u is R/σ².
        psi = quotient(xp.where(within, y - fitted[:, 0], pull), scale)
        linear = problem.total(self.price - psi * psi) + misfit
        ratio = xp.where(linear > 0, root(misfit * reciprocal(linear)), _PACE)
        best = scale * xp.clip(ratio, 1 / _PACE, _PACE)
        best = xp.where(best > self.least, best, self.least)

        # The end is the minimum if it fits the rows within, and passes none of the others.
        # σ then stays, since a smaller one would only make u noisy.
        left, noise = y - fitted[:, 1], _rounding(problem, model, scale)
        errors = xp.where(within, xp.abs(left), -xp.sign(pull) * left) - epsilon(y) * xp.abs(y)
        holds = xp.max(problem.if_live(errors)) <= noise
        ends = (self.least <= noise) & (ratio < _FALLING) & (holds | (scale <= noise))
        return _Path(model, fitted, weights, xp.where(ends, scale, best), ratio)

    def _lent(self, problem: Problem, within: Bool[Array, " n"], scale: Array) -> Float[Array, ""]:
        """The curvature of a row beyond the threshold. All of them add little to those within.

        It is more only where the working response would overflow.
        """
        total = problem.total(within.astype(problem.y.dtype))
        share = xp.maximum(total * reciprocal(problem.total_weight), 1 / len(within))
        least = xp.minimum(self.threshold * scale / (np.finfo(share.dtype).max / 4), 1)
        return stop_gradient(xp.maximum(lent_curvature(share) * share, least))


def _margin(y: Array, limit: Array) -> Float[Array, " n"]:
    """So near the `limit`, rounding decides on which side a residual lies."""
    return lent_curvature(y) * limit + 2 * epsilon(y) * xp.abs(y)


def _rounding(problem: Problem, model: Fit, scale: Array) -> Float[Array, ""]:
    """That of a typical value at the end of a `_Path`, or if those are 0 of the least other y."""
    kept, y = geometry(model), xp.abs(problem.if_live(problem.y))
    spread = xp.hypot(kept.x_norm * reciprocal(xp.sqrt(kept.weight_sum)), kept.x_mean)
    size = xp.abs(kept.y_mean[1]) / 8 + matmul(spread, xp.abs(model.coef[:, 1]))
    least = xp.min(xp.where(y > 0, y, xp.where(xp.any(y > 0), np.inf, scale)))
    return stop_gradient(ROUNDING_EPS * epsilon(y) * (size + least / 8))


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
    c, fitted_as = xp.ones_like(loss.threshold), loss
    if loss.scale is not None:  # Up to a constant, this objective is the caller's over c.
        c = xp.minimum(loss.threshold, np.finfo(c.dtype).max / 4 / xp.maximum(loss.scale, 1))
        fitted_as = Huber(xp.ones_like(c), c * loss.scale)
    end = minimise(replace(problem, ridge=problem.scaled_ridge(1 / c)), fitted_as)
    model, residual, pull, found = _at_last_scale(end, fitted_as)
    scale = found if loss.scale is None else loss.scale
    minimum = Minimum(
        deviance=loss.objective(problem, residual, scale),
        scale=scale,
        threshold=loss.threshold,
        has_given_scale=loss.scale is not None,
    )
    doubt = _doubt(*stop_gradient((model, end, fitted_as)))
    point = end.point._replace(scale=end.point.scale / c)
    end = end._replace(point=point, problem=replace(end.problem, ridge=problem.ridge))
    model = concluded(model, end, pull, minimum)
    return updated(model, error_bound=model.error_bound * doubt)


def _doubt(model: Fit, end: End, loss: Huber) -> Float[Array, ""]:
    """By how much the terms' sensitivity grows without the rows that may lie beyond after all.

    It is infinite if the others leave a term open, since the objective may then be level far on.
    """
    problem, at = end.problem, end.point
    limit, size = loss.threshold * at.scale, xp.abs(problem.y - at.eta)
    within = loss.pull(problem.y, at.eta, at.scale)[1]
    # The last step moved no ψ by more than the root of its strain.
    sure = size < limit - _margin(problem.y, limit) - root(end.strain) * at.scale

    def without_them(_: Array) -> Array:
        rest = problem.fit(problem.posing(problem.weigh(sure.astype(size.dtype)), size), at.scale)
        before, after = (sensitivity_of(m, problem.scaled_ridge(at.scale)) for m in (model, rest))
        growth = xp.max(after * reciprocal(before), initial=1)
        return xp.where(rest.rank < model.rank, np.inf, growth)

    matters = xp.any(problem.live & within & ~sure) & xp.any(problem.live & ~within)
    return when(matters, without_them, xp.ones_like(limit))


def _at_last_scale(end: End, loss: Huber) -> tuple[Fit, Array, Array, Float[Array, ""]]:
    """The fit, its residuals and their pulls, and σ: where the steps ended, or at its bound."""
    problem, at, path = end.problem, end.point, loss.path(end.problem, end.point)
    pull, within = loss.pull(problem.y, at.eta, at.scale)
    weights = problem.weigh(within.astype(pull.dtype))
    model, line = problem.fit(problem.posing(weights, problem.y), at.scale), geometry(path.model)

    # If σ has stayed though it should fall, the path holds to its end.
    scale = xp.where(
        (path.ratio < _FALLING) | (end.status != Status.OK.value), loss.least, at.scale
    )
    share = xp.where(scale < at.scale, quotient(scale, at.scale), 1)
    eta = _between(at.eta, path.fitted[:, 1], share)
    coef = _between(at.coef[:, None], path.model.coef[:, 1:], share)
    intercept = problem.mean(eta, path.weights) - matmul(line.x_mean, coef)
    if problem.ridge is None:  # Where the rows within determine the limit, it is their own fit.
        theirs = (scale == 0) & (model.rank == end.first.rank)
        coef = xp.where(theirs, model.coef, coef)
        intercept = xp.where(theirs, model.intercept, intercept)
    residual = problem.y - eta
    model = updated(
        model,
        coef=coef,
        intercept=intercept,
        y_mean=intercept + matmul(geometry(model).x_mean, coef),
        rss=xp.sum(problem.weigh(residual) * residual)[None],
        residual_norm=stop_gradient(norm(xp.sqrt(problem.rows.row_weights) * pull))[None],
    )
    return model, residual, pull, scale


def _read_above(value: object, argument: str, least: int, rows: Rows) -> Array:
    table = read_table(value, argument)
    if table.values.ndim:
        raise ValueError(f"{argument} must be a scalar, not of shape {table.values.shape}.")
    number = as_float(table, rows.y.dtype)
    if is_readable(number) and not least < np.asarray(number) < np.inf:
        reason = " Up to 1, the objective falls all the way to σ = 0: give a scale."
        reason *= bool(least and np.asarray(number) <= 1)
        raise ValueError(f"{argument} must be finite and above {least}, not {number}.{reason}")
    return as_operand(unsplit(number))


def _why(status: Status) -> str | None:
    if status != Status.NOT_CONVERGED:
        return None
    return (
        "Newton's method did not converge. Too few rows stay within the threshold for this "
        "precision, the columns are nearly dependent, or the sums are out of range. Raise the "
        "threshold or the scale, centre the columns, add a ridge, or bring y and the weights "
        "nearer to 1."
    )
