"""The residuals and leverages of the fitted rows, from the fit's whitener and no hat matrix."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from linreg_fn._inference.terms import by_output, total_weight, zero_unless
from linreg_fn._inputs import Problem
from linreg_fn._model import Fit, geometry
from linreg_fn._numerics import is_numpy, stop_gradient, while_loop, xp
from linreg_fn._numerics.autodiff import differentiated_as
from linreg_fn._numerics.linalg import epsilon, matmul

# A block of this many rows stays in cache, and a float32 sum over it keeps its digits.
BLOCK_ROWS = 2048
# A mean is rounded a few times on its way into a fit.
_MEAN_EPS = 4

_Shared = TypeVar("_Shared")
_Rows = TypeVar("_Rows")
_Total = TypeVar("_Total")


class Sample(NamedTuple):
    """The rows that were fitted.

    Attributes:
        x: The features.
        y: The outputs.
        weights: None stands for ones.
        projected: With instruments, the centred features as the first stage predicts them.
    """

    x: Float[Array, "n p"]
    y: Float[Array, "n *k"]
    weights: Float[Array, " n"] | None
    projected: Float[Array, "n p"] | None = None

    @classmethod
    def of(cls, problem: Problem) -> "Sample":
        """The rows of a problem that has been read."""
        return cls._make([problem.x, problem.y, problem.weights, None])


class Centring(NamedTuple):
    """A fit, and what every block of its rows is measured against.

    Attributes:
        model: The fit.
        x_correction: What rounding took from the means of x. Far from zero it is a visible part of
            a centred row.
        y_correction: The same for y.
        unit: About the size of a residual. It carries no derivative.
    """

    model: Fit
    x_correction: Float[Array, " p"]
    y_correction: Float[Array, " k"]
    unit: Float[Array, " k"]


class Standardised(NamedTuple):
    """Rows in units in which nothing overflows.

    Attributes:
        weights: As given, or ones.
        share: weight / Σ weight.
        residual: (y − ŷ) / unit.
        basis: Coordinates whose columns are orthonormal under `share`, the constant one left out.
        leverage: share·‖basis‖², with the constant column put back.
    """

    weights: Float[Array, " n"]
    share: Float[Array, " n"]
    residual: Float[Array, "n k"]
    basis: Float[Array, "n m"]
    leverage: Float[Array, " n"]

    @property
    def live(self) -> Bool[Array, " n"]:
        """Whether the weight is positive."""
        return self.weights > 0


def centring_of(model: Fit, sample: Sample) -> Centring:
    """Prepare to read the rows of `model`. With an intercept this takes one pass over them."""
    fixed, sample = stop_gradient((model, sample))
    shape, eps = geometry(fixed), epsilon(sample.y)
    means = shape.x_mean, by_output(fixed, shape.y_mean)
    offsets = xp.zeros_like(means[0]), xp.zeros_like(means[1])
    if shape.has_intercept:
        offsets = sum_over_blocks(_mean_offsets, fixed, sample)
    x_correction, y_correction = (
        xp.clip(offset, -_MEAN_EPS * eps * xp.abs(mean), _MEAN_EPS * eps * xp.abs(mean))
        for offset, mean in zip(offsets, means, strict=True)
    )
    size = by_output(fixed, xp.maximum(shape.residual_norm, eps * shape.y_norm))
    unit = size / xp.sqrt(total_weight(fixed))
    return Centring(model, x_correction, y_correction, xp.where(unit > 0, unit, 1))


def standardise(centring: Centring, sample: Sample) -> Standardised:
    """Residuals and leverages of any of the fitted rows."""
    model, shape = centring.model, geometry(centring.model)
    weights, root = weights_of(sample), xp.sqrt(total_weight(model))
    x, y = _centred(model, sample)
    x, y = x - centring.x_correction[None], y - centring.y_correction[None]
    kept = weights != 0
    if sample.weights is not None:
        # A dead row keeps its values, for the one-sided derivative in its weight, unless they are
        # NaN or so far out that their squares could overflow.
        reach = 1 / (epsilon(x) * root)
        kept |= _within(x, reach * shape.x_norm) & _within(y, reach * shape.y_norm.ravel())
        x, y = zero_unless(x, kept[:, None]), zero_unless(y, kept[:, None])
        weights = zero_unless(weights, kept)
    share = weights / total_weight(model)
    residual = (y - matmul(x, by_output(model, model.coef))) / centring.unit[None]
    regressors = x if sample.projected is None else zero_unless(sample.projected, kept[:, None])
    basis = matmul(regressors, root * shape.whitener.T)
    leverage = share * (int(shape.has_intercept) + (basis * basis).sum(axis=1))
    return Standardised(weights, share, residual, basis, leverage)


def weights_of(sample: Sample) -> Float[Array, " n"]:
    """The weights, or ones."""
    if sample.weights is None:
        return xp.ones_like(sample.y, shape=len(sample.y))
    return sample.weights


def add(a: _Total, b: _Total) -> _Total:
    """The sum of two pytrees."""
    total: _Total = jax.tree.map(xp.add, a, b)
    return total


def sum_over_blocks(
    function: Callable[[_Shared, _Rows], _Total],
    shared: _Shared,
    rows: _Rows,
    merge: Callable[[_Total, _Total], _Total] = add,
) -> _Total:
    """`function(shared, rows)`, a block of rows at a time. `merge` joins the blocks' results.

    It is differentiated whole: transposed, each slice of a loop would add an array, O(n²) in all.
    """
    n = len(jax.tree.leaves(rows)[0])
    if n <= BLOCK_ROWS:
        return function(shared, rows)

    def blockwise(shared: _Shared, rows: _Rows) -> _Total:
        def add_block(state: tuple[Array, _Total]) -> tuple[Array, _Total]:
            start, total = state
            block = jax.tree.map(partial(_block, start), rows)
            return start + BLOCK_ROWS, merge(total, function(shared, block))

        first = n % BLOCK_ROWS
        total = function(shared, jax.tree.map(lambda a: a[:first], rows))
        return while_loop(lambda state: state[0] < n, add_block, (xp.asarray(first), total))[1]

    return differentiated_as(blockwise, function, shared, rows)


def _block(start: Array, a: Array) -> Array:
    if not is_numpy(start):
        return lax.dynamic_slice_in_dim(a, start, BLOCK_ROWS)
    return a[start : start + BLOCK_ROWS]


def _centred(model: Fit, sample: Sample) -> tuple[Float[Array, "n p"], Float[Array, "n k"]]:
    """x and y less the fit's means. A masked column is zero, whatever it held."""
    shape = geometry(model)
    x = zero_unless(sample.x, shape.columns[None]) - shape.x_mean[None]
    return x, by_output(model, sample.y) - by_output(model, shape.y_mean)[None]


def _mean_offsets(model: Fit, sample: Sample) -> tuple[Array, Array]:
    share = weights_of(sample) / total_weight(model)
    x, y = (matmul(share, zero_unless(a, share[:, None] > 0)) for a in _centred(model, sample))
    return x, y


def _within(values: Float[Array, "n c"], limit: Float[Array, " c"]) -> Bool[Array, " n"]:
    return (xp.abs(values) <= xp.minimum(limit, np.finfo(limit.dtype).max)[None]).all(axis=1)
