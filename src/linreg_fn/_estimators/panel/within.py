"""The within transformation of data as users hold it: labels, masked rows and faults."""

import operator
from functools import partial, reduce
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._estimators.panel.connection import (
    References,
    count_free,
    find_references,
    is_determined,
)
from linreg_fn._estimators.panel.dummies import Projection, Way, Ways, row_sums
from linreg_fn._estimators.panel.projection import project
from linreg_fn._inputs import Status, unsplit
from linreg_fn._numerics import at_once, stop_gradient, xp
from linreg_fn._numerics.control import when
from linreg_fn._numerics.linalg import epsilon


class Rows(NamedTuple):
    """Data that any arithmetic can take: all finite, and with a level in every way.

    Attributes:
        columns: The caller's arrays side by side. A row that was not usable is zero.
        weights: Ones if there were none. In a dead row that is not usable they have no derivative.
        ways: With level 0 in place of a missing label.
        live: Where the weight is positive.
        usable: False for a row with NaN, inf, a missing label or a negative weight.
        status: INVALID_INPUT if such a row is live, EMPTY if no row is, and otherwise OK.
    """

    columns: Float[Array, "n c"]
    weights: Float[Array, " n"]
    ways: Ways
    live: Bool[Array, " n"]
    usable: Bool[Array, " n"]
    status: Int[Array, ""]


class Within(NamedTuple):
    """Rows after the effects have been taken out.

    Attributes:
        projection: Its residual is 0 in a column that the effects absorb, and in a dead row whose
            fit the live rows do not determine.
        weights: Those of the rows. In such a row they have no derivative.
        ways: Those of the rows.
        references: What `normalised` needs.
        absorbed: The degrees of freedom that the effects took.
        status: That of the rows, or NOT_CONVERGED.
    """

    projection: Projection
    weights: Float[Array, " n"]
    ways: Ways
    references: References
    absorbed: Int[Array, ""]
    status: Int[Array, ""]


@partial(at_once, intermediate=True)
def clean(arrays: list[Array], weights: Array | None, ways: Ways) -> Rows:
    """Join arrays of shape `(n,)` or `(n, k)`, and blank the rows that cannot be used."""
    arrays, weights, ways = jax.tree.map(unsplit, (arrays, weights, ways))
    columns = xp.column_stack(arrays)
    if weights is None:
        weights = xp.ones_like(columns, shape=len(columns))
    live = weights > 0
    labelled = [way.codes < way.count for way in ways]
    finite = xp.isfinite(columns).all(1) & xp.isfinite(weights)
    usable = reduce(operator.and_, labelled, finite & (weights >= 0))
    status = xp.where(xp.any(live), Status.OK.value, Status.EMPTY.value)
    status = xp.where(xp.all(usable | (weights == 0)), status, Status.INVALID_INPUT.value)
    return Rows(
        xp.where(usable[:, None], columns, 0),
        # A bad row that is live still counts in `n_obs`.
        xp.where(usable, weights, live.astype(weights.dtype)),
        tuple(Way(xp.where(usable, way.codes, 0), max(way.count, 1)) for way in ways),
        live,
        usable,
        status.astype(np.int32),
    )


def within(rows: Rows) -> Within:
    """Take the effects out of every column."""
    references = find_references(rows.ways, rows.live)
    determined, weights = _determined(rows, references)
    projection = project(rows.columns, weights, rows.ways)
    return _conclude(projection, rows._replace(weights=weights), determined, references)


@partial(at_once, intermediate=True)
def _determined(rows: Rows, references: References) -> tuple[Array, Array]:
    """Given any weight, an undetermined row would be fitted exactly, and change no other."""
    determined = rows.live | (rows.usable & is_determined(rows.ways, references))
    return determined, xp.where(determined, rows.weights, 0)


@partial(at_once, intermediate=True)
def _conclude(
    projection: Projection, rows: Rows, determined: Array, references: References
) -> Within:
    stalled = (rows.status == Status.OK.value) & ~xp.all(xp.isfinite(projection.error))
    status = xp.where(stalled, Status.NOT_CONVERGED.value, rows.status)
    residual = xp.where(determined[:, None], projection.residual, 0)
    absorbed = projection.residual_norm <= projection.noise
    residual = when(xp.any(absorbed), _without_noise, residual, absorbed, projection.effects, rows)
    projection = projection._replace(residual=residual)
    return Within(projection, rows.weights, rows.ways, references, count_free(references), status)


def _without_noise(residual: Array, absorbed: Array, effects: Array, rows: Rows) -> Array:
    """Make an absorbed column 0, or a fit would take its noise for data. Derivatives stay.

    Beside one huge level, all the others are below the column's noise. So each live row must also
    have lost half of the digits of its own effects.
    """
    fixed, effects = stop_gradient((residual, effects))
    lost = xp.abs(fixed) <= epsilon(fixed) ** 0.5 * row_sums(rows.ways, xp.abs(effects))
    absorbed = absorbed & xp.all(lost | ~rows.live[:, None], 0)
    return residual - xp.where(absorbed[None] & lost, fixed, 0)
