"""A fit of another loss as least squares: its working rows have its scores and its Hessian."""

from dataclasses import replace
from typing import NamedTuple

from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._core.predict import has_offset
from linreg_fn._data.rows import Rows
from linreg_fn._data.status import Status
from linreg_fn._estimators.losses import glm, huber
from linreg_fn._estimators.losses.families import FAMILIES, Family
from linreg_fn._estimators.losses.huber import Huber
from linreg_fn._estimators.losses.newton import minimise
from linreg_fn._estimators.losses.problem import Problem
from linreg_fn._estimators.losses.reading import with_offset
from linreg_fn._estimators.panel.dummies import Ways
from linreg_fn._inference.arguments import unnamed
from linreg_fn._inference.checksums import TOLERANCE, check_belongs
from linreg_fn._inference.terms import rounding_norm
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.linalg import epsilon
from linreg_fn._runtime.namespace import xp
from linreg_fn._solver.fit import Fit, geometry


class Sample(NamedTuple):
    """The data of such a fit, and its loss. It has no ridge, or it would have no inference."""

    problem: Problem
    loss: Family | Huber

    def without(self, left_out: Bool[Array, " n"]) -> Fit:
        """The whole fit again, without some rows. Its faults are in its status."""
        whole, loss = self
        rows = replace(whole.rows, weights=xp.where(left_out, 0, whole.rows.row_weights))
        if isinstance(loss, Huber):
            return huber.solve_huber(huber.pose(rows, None, loss, intercept=whole.intercept), loss)
        rest, _ = glm.pose(rows, whole.offset, None, whole.ways, loss, intercept=whole.intercept)
        return glm.solve_glm(rest, loss).fit

    def working_rows(self, model: Fit, given: Rows) -> Rows:
        """Those at the minimum that `model` found. Other data than its own are a fault."""
        working, foreign = _working_rows(unnamed(model), self)
        check_belongs(model, given, {"values": foreign}, working)
        return working


def read_sample(model: Fit, rows: Rows, offset: object, ways: Ways) -> Sample | None:
    """What the caller says that `model` was fitted to. It is None for least squares."""
    kept = geometry(model)
    minimum, intercept = kept.minimum, kept.has_intercept
    if (offset is not None) != has_offset(model):
        raise ValueError(
            "model was fitted with an offset, and its covariance needs it. Pass it as offset=."
            if offset is None
            else "offset was given, but model was fitted without one."
        )
    if minimum is None:
        return None
    if kept.estimator is glm.GLMS.get((str(kept.estimator.loss), True)) and not ways:
        raise ValueError(
            "model was fitted with fixed effects, and its covariance needs them. Pass the data as "
            "they were fitted, and their groups as effects=."
        )
    rows, known = with_offset(replace(rows, columns=kept.columns), offset)
    if minimum.threshold is not None:
        loss = Huber(minimum.threshold, minimum.scale if minimum.has_given_scale else None)
        return Sample(huber.pose(rows, None, loss, intercept=intercept), loss)
    family = FAMILIES[str(kept.estimator.loss)]
    glm.check_range(family, rows)
    problem, _ = glm.pose(rows, known, None, ways, family, intercept=intercept)
    glm.check_posed(problem, rows.source)
    return Sample(problem, family)


@intermediate
def _working_rows(model: Fit, sample: Sample) -> tuple[Rows, Bool[Array, ""]]:
    problem, loss = sample
    eta = _linear_predictor(model, problem, loss)
    if isinstance(loss, Huber):
        scale = xp.where(model.scale > 0, model.scale, 1)
        rows = problem.posing(*loss.working(problem, eta, scale))
        deviance = loss.objective(problem, problem.y - eta, scale)
    else:
        rows = loss.working(problem, eta)
        deviance = problem.total(loss.deviances(problem.y, eta))
    # An exact fit has a deviance of rounding alone.
    rounding = epsilon(eta) * geometry(model).weight_sum + rounding_norm(model)[0] ** 2
    foreign = ~(xp.abs(deviance - model.deviance) <= TOLERANCE * model.deviance + rounding)
    status = xp.where(foreign, Status.INVALID_INPUT.value, xp.zeros_like(model.status))
    return replace(rows, status=status), foreign


def _linear_predictor(model: Fit, problem: Problem, loss: Family | Huber) -> Float[Array, " n"]:
    """η. A fit keeps no fixed effects, so they are found again beside its slopes."""
    eta = problem.plus_offset(problem.fitted(model)[:, 0])
    if not problem.ways:
        return eta
    rows = replace(problem.rows, x=problem.rows.x[:, :0], columns=None)
    return minimise(replace(problem, rows=rows, offset=eta), loss).point.eta
