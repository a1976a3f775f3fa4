"""The families of generalised linear models, each with its canonical link.

Under that link a row's pull is y − μ and its curvature is dμ/dη, for the mean μ.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.rows import Rows
from linreg_fn._data.status import Status
from linreg_fn._estimators.losses.newton import ROUNDING_EPS, Step, lent_curvature, shortened
from linreg_fn._estimators.losses.problem import Point, Problem
from linreg_fn._estimators.panel.dummies import level_sums
from linreg_fn._runtime.control import when
from linreg_fn._runtime.linalg import epsilon, quotient, reciprocal
from linreg_fn._runtime.namespace import as_operand, only, stop_gradient, xp, zero_unless
from linreg_fn._runtime.records import register_record
from linreg_fn._solver.fit import Fit, geometry

# Past this, exp(η) is out of range in any precision, and only a relative change of η matters.
_SATURATED = 1024
# From an η that is too high, a step gains only 1. So a start may be off by at most this.
_ASTRAY = 12
# Past this, five terms of Stirling's series have all the digits of float64.
_STIRLING_FROM = 16
_STIRLING = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
# Counts below this are looked up.
_TABULATED = 1024


def least_mean(like: Array) -> float:
    """What is added to a mean that may underflow, so that no row dies and 1/μ has derivatives."""
    return math.pow(np.finfo(like.dtype).tiny, 2 / 3)


class Family(ABC):
    """A distribution of y, as a `Loss`.

    Attributes:
        name: The caller's word for it.
        range: What y may be, for a message.
    """

    name: ClassVar[str]
    range: ClassVar[str]

    @staticmethod
    @abstractmethod
    def mean(eta: Array) -> Array:
        """The inverse of the link."""

    @abstractmethod
    def admits(self, y: Array) -> Bool[Array, "..."]:
        """Whether y is in the range."""

    @abstractmethod
    def sides(self, problem: Problem) -> Float[Array, " n"]:
        """As in `Loss`."""

    @abstractmethod
    def guess(self, problem: Problem) -> Float[Array, " n"]:
        """A finite η for each y."""

    @abstractmethod
    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """The pull and the curvature, each to its own digits."""

    @abstractmethod
    def deviances(self, y: Array, eta: Array) -> Array:
        """Twice the log-likelihood that a row of weight 1 loses against μ = y."""

    @abstractmethod
    def saturated(self, problem: Problem) -> Float[Array, ""]:
        """The log-likelihood at μ = y. It is NaN unless the counts are whole."""

    def start(self, problem: Problem) -> tuple[Point, Fit]:
        """The fit of the `guess`. If it strays, as in a light row far out, only a part of it."""
        guess = problem.less_offset(self.guess(problem))
        model, fitted = problem.solve(problem.posing(problem.rows.weights, guess))
        point = _point(problem, model, fitted)

        def from_level(point: Point) -> Point:
            level = problem.plus_offset(xp.broadcast_to(geometry(model).y_mean, len(guess)))
            start = Point(level, 0 * point.coef, point.scale)
            return shortened(point, problem, self, start, 0 * point.scale)

        strays = xp.max(problem.if_live(xp.abs(fitted[:, 0] - guess))) > _ASTRAY
        return when(strays & (model.status < Status.EMPTY.value), from_level, point), model

    def working(self, problem: Problem, eta: Float[Array, " n"]) -> Rows:
        """The working response less the offset, and its weights."""
        pull, curvature = self.derivatives(problem.y, eta)
        curvature = xp.maximum(curvature, lent_curvature(eta) * xp.abs(stop_gradient(pull)))
        response = problem.less_offset(eta) + quotient(pull, curvature)
        return problem.posing(problem.weigh(curvature), response)

    def step(self, problem: Problem, at: Point) -> Step:
        rows = self.working(problem, at.eta)
        model, fitted = problem.solve(rows)
        return Step(_point(problem, model, fitted), model, rows.row_weights)

    def slope(self, problem: Problem, at: Point, along: Point) -> Float[Array, ""]:
        return -problem.total(self.derivatives(problem.y, at.eta)[0] * along.eta)

    def strain(self, problem: Problem, at: Point, to: Point) -> Float[Array, ""]:
        """δη², since the third derivative is at most the second."""
        moves = problem.if_live(xp.abs(to.eta - at.eta) / (_SATURATED + xp.abs(at.eta)))
        return (_SATURATED * xp.max(moves)) ** 2

    def sure_share(self, strain: Array) -> Array:
        """A curvature grows by at most exp|δη|, so a step goes down as far as |δη| = 1."""
        return 1 / xp.sqrt(xp.maximum(2 * strain, 1))


@register_record
@dataclass(frozen=True)
class Logistic(Family):
    """y is the share of successes in as many trials as its weight."""

    name = "logistic"
    range = "from 0 to 1. For k successes in m trials, pass k / m, and m as its weight"

    @staticmethod
    def mean(eta: Array) -> Array:
        sign = _sign(eta)
        odds = xp.exp(-sign * eta)
        return xp.where(sign > 0, 1, odds) / (1 + odds)

    def admits(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def sides(self, problem: Problem) -> Array:
        return (problem.y == 1).astype(problem.y.dtype) - (problem.y == 0).astype(problem.y.dtype)

    def guess(self, problem: Problem) -> Array:
        """The working response at η = 0."""
        return 4 * problem.y - 2

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        sign = _sign(eta)
        odds = xp.exp(-sign * eta) + least_mean(eta)  # Of the less likely outcome.
        likely = 1 / (1 + odds)
        unlikely = odds * likely
        return (y - (sign + 1) / 2) + sign * unlikely, unlikely * likely

    def deviances(self, y: Array, eta: Array) -> Array:
        sign = _sign(eta)
        shared = xp.log1p(xp.exp(-sign * eta))

        def of_shares(_: Array) -> Array:
            log_mean, log_rest = (eta * (side - sign) / 2 - shared for side in (1, -1))
            return _divergence(y, log_mean) + _divergence(1 - y, log_rest)

        of_outcomes = 2 * (shared + eta * ((sign + 1) / 2 - y))
        return when(xp.any((y > 0) & (y < 1)), of_shares, of_outcomes)

    def saturated(self, problem: Problem) -> Array:
        rows, y = stop_gradient((problem.rows, problem.y))
        if rows.weights is None:
            return only(xp.zeros_like(y, shape=()), xp.all((y == 0) | (y == 1)))
        trials = rows.weights * reciprocal(rows.row_counts)
        of_all, of_successes = _peak(trials), _peak(trials * y)
        of_failures = _peak(xp.rint(trials) - xp.rint(trials * y))
        return xp.sum(rows.row_counts * (of_successes + of_failures - of_all))


@register_record
@dataclass(frozen=True)
class Poisson(Family):
    """y is a count, or any other number from 0."""

    name = "poisson"
    range = "at least 0"

    @staticmethod
    def mean(eta: Array) -> Array:
        return xp.exp(eta)

    def admits(self, y: Array) -> Array:
        return y >= 0

    def sides(self, problem: Problem) -> Array:
        return -(problem.y == 0).astype(problem.y.dtype)

    def guess(self, problem: Problem) -> Array:
        """log(y + ½), with less than ½ where y is in smaller units."""
        mean = problem.total(problem.y) * reciprocal(problem.total_weight)
        return xp.log(problem.y + xp.where((mean > 0) & (mean < 1), mean, 1) / 2)

    def start(self, problem: Problem) -> tuple[Point, Fit]:
        """Given the rest, a level's best effect has a closed form, which saves steps."""
        point, model = super().start(problem)
        eta = point.eta
        for way in problem.ways:
            means = problem.weigh(self.derivatives(problem.y, eta)[1])
            totals = level_sums((way,), xp.stack([problem.weigh(problem.y), means]).T)
            gains = xp.log(totals[:, 0]) - xp.log(totals[:, 1])
            eta = eta + zero_unless(gains, xp.isfinite(gains))[way.codes]
        return point._replace(eta=eta), model

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        mean = xp.exp(_in_range(eta)) + least_mean(eta)
        return y - mean, mean

    def deviances(self, y: Array, eta: Array) -> Array:
        return _divergence(y, _in_range(eta))

    def saturated(self, problem: Problem) -> Array:
        return problem.total(problem.if_live(_peak(stop_gradient(problem.y))))


FAMILIES: dict[str, Family] = {family.name: family for family in (Logistic(), Poisson())}


def _point(problem: Problem, model: Fit, fitted: Float[Array, "n 1"]) -> Point:
    eta = problem.plus_offset(fitted[:, 0])
    return Point(eta, model.coef[:, 0], xp.ones_like(eta, shape=()))


def _sign(eta: Array) -> Array:
    """±1. Each formula above holds for either, so derivatives are right at η = 0 too."""
    return xp.copysign(xp.ones_like(eta, shape=()), stop_gradient(eta))


def _in_range(eta: Array) -> Array:
    """η, short of where its exponential overflows. Only a dead row or a trial gets that far."""
    return xp.minimum(eta, math.log(np.finfo(eta.dtype).max) - 2)


def _divergence(y: Array, log_mean: Array) -> Array:
    """2(y·log(y/μ) − y + μ). Near μ = y, 2y(eᵗ − 1 − t) for t = log(μ/y) keeps its digits."""
    t = log_mean - xp.log(xp.where(y > 0, y, 1))
    near = y * (xp.expm1(xp.minimum(t, 2)) - t)
    return 2 * xp.where((y > 0) & (t < 1), near, xp.exp(log_mean) - y * (1 + t))


def _peak(count: Array) -> Array:
    """log P(k) for a Poisson variable of mean k. It is NaN unless k is whole, up to rounding."""
    k = xp.rint(count)
    peak = xp.take(_PEAKS.astype(k.dtype), xp.clip(k, 0, _TABULATED).astype(np.int32), mode="clip")
    large = k >= _TABULATED
    peak = when(xp.any(large), lambda peak: xp.where(large, _stirling(k), peak), peak)
    return only(peak, xp.abs(count - k) <= xp.minimum(ROUNDING_EPS * epsilon(k) * k, 1 / 8))


def _stirling(k: Array) -> Array:
    """k·log k − k − log k!, whose terms would cancel."""
    k = xp.maximum(k, _STIRLING_FROM)
    return -xp.log(2 * math.pi * k) / 2 - xp.polyval(np.array(_STIRLING, k.dtype), 1 / k**2) / k


_PEAKS = np.array(_stirling(as_operand(np.arange(float(_TABULATED)))))
_PEAKS[:_STIRLING_FROM] = [math.log(k**k / math.factorial(k)) - k for k in range(_STIRLING_FROM)]
