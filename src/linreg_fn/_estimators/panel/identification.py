"""Least squares on columns that a projection has left, and that are known only to within noise.

The solver judges a column against its own norm, so it would take what is left of an absorbed
feature for data. Here a set of columns is dependent if some combination of them is no larger than
its noise. The solver fits an independent subset, and the others get the minimum-norm solution.
"""

from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._estimators.panel.dummies import DATA_ROUNDING, Projection
from linreg_fn._inputs import Status
from linreg_fn._numerics import at_once, positions, stop_gradient, while_loop, xp
from linreg_fn._numerics.control import when
from linreg_fn._numerics.linalg import epsilon, matmul, norm, reciprocal
from linreg_fn._solver import Geometry, Solution, least_squares

# In eps of a column's norm: just above what the solver is sure to find independent on any engine.
RESOLUTION = 256


class Columns(NamedTuple):
    """Columns of data, and how well they are known. Norms are weighted.

    Attributes:
        values: With an intercept, each column may be measured from any origin.
        mean: Their true means, or 0 without an intercept.
        spread: At least the norm of each about its mean.
        noise: The norm of the error in each.
    """

    values: Float[Array, "n c"]
    mean: Float[Array, " c"]
    spread: Float[Array, " c"]
    noise: Float[Array, " c"]


@partial(at_once, static_argnames=["widths"], intermediate=True)
def projected(projection: Projection, *, widths: tuple[int, ...]) -> list[Columns]:
    """The residuals of a projection, in blocks of `widths` columns."""
    spread, noise = projection.residual_norm, projection.noise
    return _split(Columns(projection.residual, xp.zeros_like(spread), spread, noise), widths)


@partial(at_once, static_argnames=["widths"], intermediate=True)
def as_given(values: Array, about: Geometry, *, widths: tuple[int, ...]) -> list[Columns]:
    """Raw data in blocks of `widths` columns. `about` is from a fit that had them as outputs."""
    noise = DATA_ROUNDING * epsilon(values) * _uncentred(about.y_norm, about.y_mean, about)
    return _split(Columns(values, about.y_mean, *stop_gradient((about.y_norm, noise))), widths)


def fit_on_nothing(y: Array, weights: Array, intercept: bool) -> Solution:
    """The means and norms of `y`, by the solver's own sums."""
    return least_squares(np.zeros((len(y), 0), y.dtype), y, weights, None, intercept=intercept)


def fitted_noise(solution: Solution, x: Columns, y: Columns) -> Float[Array, " k"]:
    """How far noise moves the fitted values: ‖δy‖ + ‖δX·coef‖ + ‖δX·X⁺‖‖residual‖ (Wedin)."""
    geometry = solution.geometry
    turn = xp.sum(x.noise * norm(geometry.whitener))
    return y.noise + matmul(x.noise, xp.abs(solution.coef)) + turn * geometry.residual_norm


def independent_columns(x: Columns, weights: Array, intercept: bool) -> Bool[Array, " p"]:
    """As many columns as can be kept with no combination of them as small as its noise.

    In units of their noise, let the columns have singular values σ. With a ridge of 1 their
    whitener F has FᵀF = (XᵀWX + I)⁻¹, of eigenvalues 1/(σ² + 1): nearly a projector on the
    combinations that are noise. Its trace counts them, and its largest diagonal entry names a
    column to drop.
    """
    scaled, weights = _in_units_of_noise(*stop_gradient((x, weights)), intercept=intercept)
    nothing, ridge = np.zeros(len(scaled), scaled.dtype), np.ones(len(x.noise), scaled.dtype)
    ridged = least_squares(scaled, nothing, weights, ridge, intercept=intercept)
    return _eliminate(ridged.geometry.whitener)


def solve_identified(x: Columns, y: Columns, weights: Array, intercept: bool) -> Solution:
    """The minimum-norm fit of y on x, with a rank and an error bound that allow for their noise."""
    kept = independent_columns(x, weights, intercept)
    solution = least_squares(x.values, y.values, weights, None, intercept=intercept, columns=kept)
    solution, deficient = _with_noise(solution, x, y)
    return when(deficient, _with_dropped_columns, solution, x, weights, kept)


def _split(columns: Columns, widths: tuple[int, ...]) -> list[Columns]:
    fields = [xp.split(field, list(accumulate(widths[:-1])), axis=-1) for field in columns]
    return [Columns(*block) for block in zip(*fields, strict=True)]


def _uncentred(spread: Array, mean: Array, geometry: Geometry) -> Array:
    return xp.hypot(spread, mean * xp.sqrt(geometry.weight_sum))


def _tolerance(x: Columns) -> Array:
    return x.noise + RESOLUTION * epsilon(x.noise) * x.spread


@partial(at_once, static_argnames=["intercept"], intermediate=True)
def _in_units_of_noise(x: Columns, weights: Array, *, intercept: bool) -> tuple[Array, Array]:
    # Dead rows make a wide design square, since only then does the whitener take in the ridge.
    values, missing = x.values, len(x.noise) + 1 - len(weights)
    if missing > 0:
        values, weights = xp.pad(values, ((0, missing), (0, 0))), xp.pad(weights, (0, missing))
    if intercept:
        values = values - values[xp.argmax(weights)][None]
    return values * reciprocal(_tolerance(x))[None], weights


@partial(at_once, intermediate=True)
def _eliminate(whitener: Float[Array, "p p"]) -> Bool[Array, " p"]:
    """Backward elimination. Projecting a column out of F gives the whitener of the others."""

    def drop(state: tuple[Array, Array]) -> tuple[Array, Array]:
        f, kept = state
        worst = xp.argmax(xp.sum(f * f, 0)).astype(np.int32)
        direction = f[:, worst] / norm(f[:, worst])
        return f - xp.outer(direction, matmul(direction, f)), kept & (positions(kept) != worst)

    every = xp.ones_like(whitener, bool, shape=whitener.shape[1])
    if not len(every):
        return every
    return while_loop(lambda state: xp.sum(state[0] ** 2) > 0.5, drop, (whitener, every))[1]


@partial(at_once, intermediate=True)
def _with_noise(solution: Solution, x: Columns, y: Columns) -> tuple[Solution, Array]:
    """Move a fit of the kept columns to their true means, and widen its error bound."""
    geometry = solution.geometry
    # A term errs by at most the noise of the fitted values over what the others leave of it.
    sizes = _uncentred(geometry.x_norm, x.mean, geometry)
    error = (1 + xp.sum(sizes * norm(geometry.whitener))) * fitted_noise(solution, x, y)
    largest = xp.max(sizes[:, None] * xp.abs(solution.coef), 0, initial=0)
    error = error * reciprocal(xp.maximum(largest, _uncentred(y.spread, y.mean, geometry)))
    moved = replace(
        solution,
        intercept=solution.intercept + matmul(geometry.x_mean - x.mean, solution.coef),
        error_bound=solution.error_bound + stop_gradient(xp.max(error)),
        geometry=replace(geometry, x_mean=x.mean, columns=xp.ones_like(geometry.columns)),
    )
    return moved, ~xp.all(geometry.columns)


def _with_dropped_columns(solution: Solution, x: Columns, weights: Array, kept: Array) -> Solution:
    """With X = X_kept·R, every coef with R·coef = the kept columns' own gives the same fit."""
    intercept = solution.geometry.has_intercept
    on_kept = least_squares(x.values, x.values, weights, None, intercept=intercept, columns=kept)
    relation, right, intercept_estimable = _relation(on_kept, x, solution.coef)
    shortest = least_squares(relation, right, None, None, intercept=False)
    return _shortened(solution, shortest, on_kept.geometry.y_norm, intercept_estimable)


@partial(at_once, intermediate=True)
def _relation(on_kept: Solution, x: Columns, coef: Array) -> tuple[Array, Array, Array]:
    """R·coef = right, in rows of like size, and whether the ones column is free of every relation.

    An entry of R that adds no more than noise is 0, or every feature would seem to be involved.
    """
    geometry, r = on_kept.geometry, on_kept.coef
    kept, inverse_norms = geometry.columns, norm(geometry.whitener)
    slack = _tolerance(x) + matmul(x.noise, xp.abs(r))
    involved = xp.abs(r) > xp.outer(inverse_norms, slack)
    r = xp.where(kept[None], xp.diag(kept).astype(r.dtype), xp.where(involved, r, 0))

    offset = x.mean - matmul(x.mean, r)
    leverage = xp.sum(xp.where(involved, (inverse_norms * xp.abs(x.mean))[:, None], 0), 0)
    free = xp.all(xp.abs(offset) <= slack * (reciprocal(xp.sqrt(geometry.weight_sum)) + leverage))
    sizes = stop_gradient(geometry.x_norm)[:, None]
    return sizes * r, sizes * coef, free


@partial(at_once, intermediate=True)
def _shortened(solution: Solution, shortest: Solution, x_norm: Array, free: Array) -> Solution:
    geometry = solution.geometry
    # The solver may have found a dependence of its own, on the ones column.
    null_vector = geometry.null_vector + shortest.geometry.null_vector
    return replace(
        solution,
        coef=shortest.coef,
        intercept=solution.intercept + matmul(geometry.x_mean, solution.coef - shortest.coef),
        estimable=solution.estimable & shortest.estimable,
        intercept_estimable=solution.intercept_estimable & free,
        condition=xp.full_like(solution.condition, np.inf),
        status=xp.maximum(solution.status, Status.RANK_DEFICIENT.value),
        geometry=replace(geometry, x_norm=x_norm, null_vector=null_vector),
    )
