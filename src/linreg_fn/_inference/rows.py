"""The rows of a fit, seen through its factor: residuals and leverages, without a hat matrix."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from linreg_fn._inference.terms import by_output, total_weight
from linreg_fn._model.result import Fit, geometry
from linreg_fn._numerics.linalg import epsilon, matmul
from linreg_fn._solver.old.rows import Block, Rows, fold

# A block of this many rows stays in cache, where XLA's CPU products run several times faster.
BLOCK_ROWS = 2048
# A mean is rounded a few times on its way into a fit.
_MEAN_EPS = 4

_Shared = TypeVar("_Shared")
_Total = TypeVar("_Total")


class Data(NamedTuple):
    """The rows that were fitted."""

    x: Float[Array, "n p"]
    y: Float[Array, "n k"]
    weights: Float[Array, " n"] | None


class Anchor(NamedTuple):
    """A fit, and what every block of its rows is measured against.

    Attributes:
        model: The fit.
        x_drift: What rounding took from the means of x. Far from zero it is a visible part of a
            centred row.
        y_drift: The same for y.
        unit: About the size of a residual. It carries no derivative.
    """

    model: Fit
    x_drift: Float[Array, " p"]
    y_drift: Float[Array, " k"]
    unit: Float[Array, " k"]


class View(NamedTuple):
    """Rows in units in which nothing overflows.

    Attributes:
        live: Whether the weight is positive.
        share: weight / Σ weight.
        residual: (y − ŷ) / unit.
        basis: Coordinates whose columns are orthonormal under `share`, the constant one left out.
        leverage: share·‖basis‖², with the constant column put back.
    """

    live: Bool[Array, " n"]
    share: Float[Array, " n"]
    residual: Float[Array, "n k"]
    basis: Float[Array, "n m"]
    leverage: Float[Array, " n"]


def anchor_of(model: Fit, source: Rows) -> Anchor:
    """Prepare to read the rows of `model`. This takes one pass over them."""
    fixed, source = lax.stop_gradient((model, source))
    shape, eps = geometry(fixed), epsilon(source.y)
    means = shape.x_mean, by_output(fixed, shape.y_mean)
    drifts = jax.tree.map(jnp.zeros_like, means)
    if shape.has_intercept:
        drifts = total_over(_offsets, (means, total_weight(fixed)), source)
    x_drift, y_drift = (
        jnp.clip(drift, -_MEAN_EPS * eps * jnp.abs(mean), _MEAN_EPS * eps * jnp.abs(mean))
        for drift, mean in zip(drifts, means, strict=True)
    )
    size = by_output(fixed, jnp.maximum(shape.residual_norm, eps * shape.y_norm))
    unit = size / jnp.sqrt(total_weight(fixed))
    return Anchor(model, x_drift, y_drift, jnp.where(unit > 0, unit, 1))


def view_of(anchor: Anchor, data: Data) -> View:
    """Residuals and leverages of any of the fitted rows."""
    model, shape = anchor.model, geometry(anchor.model)
    weights, root = weights_of(data), jnp.sqrt(total_weight(model))
    x = (data.x - shape.x_mean[None]) - anchor.x_drift[None]
    y = (data.y - by_output(model, shape.y_mean)[None]) - anchor.y_drift[None]
    if data.weights is not None:
        # A dead row keeps its values, for the one-sided derivative in its weight, unless they are
        # NaN or so far out that their squares could overflow.
        reach = 1 / (epsilon(x) * root)
        x_near = (jnp.abs(x) <= reach * shape.x_norm[None]).all(axis=1)
        y_near = (jnp.abs(y) <= reach * by_output(model, shape.y_norm)[None]).all(axis=1)
        finite = jnp.isfinite(x).all(axis=1) & jnp.isfinite(y).all(axis=1)
        kept = (weights != 0) | (x_near & y_near & finite)
        x, y = jnp.where(kept[:, None], x, 0), jnp.where(kept[:, None], y, 0)
        weights = jnp.where(kept, weights, 0)
    share = weights / total_weight(model)
    residual = (y - matmul(x, by_output(model, model.coef))) / anchor.unit[None]
    basis = matmul(x, root * shape.whitener.T)
    leverage = share * (int(shape.has_intercept) + (basis**2).sum(axis=1))
    return View(weights > 0, share, residual, basis, leverage)


def weights_of(data: Data) -> Float[Array, " n"]:
    """The weights, or ones."""
    return jnp.ones(len(data.x), data.x.dtype) if data.weights is None else data.weights


def add(a: _Total, b: _Total) -> _Total:
    """The sum of two pytrees."""
    total: _Total = jax.tree.map(jnp.add, a, b)
    return total


def total_over(
    function: Callable[[_Shared, Data], _Total],
    shared: _Shared,
    source: Rows,
    merge: Callable[[_Total, _Total], _Total] = add,
) -> _Total:
    """`function(shared, rows)`, a block of rows at a time. `merge` joins the blocks' results."""
    if len(source.y) <= BLOCK_ROWS and isinstance(source.x, Array):
        return function(shared, Data(source.x, source.y, source.weights))
    total: _Total = _blockwise(function, merge, shared, source)
    return total


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _blockwise(
    function: Callable[[_Shared, Data], _Total],
    merge: Callable[[_Total, _Total], _Total],
    shared: _Shared,
    source: Rows,
) -> _Total:
    def step(total: _Total, _: Array, block: Block) -> _Total:
        return merge(total, function(shared, Data(*block)))

    y = source.y[:0]
    no_rows = Data(jnp.zeros((0, source.x.shape[1]), y.dtype), y, None)
    return fold(source, BLOCK_ROWS, step, function(shared, no_rows), reads=shared)


@_blockwise.defjvp
def _blockwise_jvp(
    function: Callable[[_Shared, Data], _Total],
    merge: Callable[[_Total, _Total], _Total],
    primals: tuple[_Shared, Rows],
    tangents: tuple[_Shared, Rows],
) -> tuple[_Total, _Total]:
    # All rows at once: transposed, each slice of a loop would add a whole array, O(n²) in all.
    total, tangent = jax.jvp(lambda shared, rows: function(shared, Data(*rows)), primals, tangents)
    return total, tangent


def _offsets(shared: tuple[tuple[Array, Array], Array], data: Data) -> tuple[Array, Array]:
    (x_mean, y_mean), total = shared
    share = weights_of(data) / total
    x, y = (
        matmul(share, jnp.where(share[:, None] > 0, values - mean[None], 0))
        for values, mean in ((data.x, x_mean), (data.y, y_mean))
    )
    return x, y
