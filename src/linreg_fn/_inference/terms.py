"""A `Fit` term by term, the intercept first: the form that every statistic starts from.

Arrays here always have an axis of outputs. `with_outputs` gives a result the caller's shape.
"""

import math
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._inputs import Status
from linreg_fn._model import Fit, geometry
from linreg_fn._numerics import is_numpy, stop_gradient, xp
from linreg_fn._numerics.linalg import epsilon, matmul, norm

# The Rank contract calls a column independent, on any engine, once this many eps of it are left.
RANK_EPS = 200
# Residuals are sums of a few rounded terms. Within this many eps of those terms they are noise.
_EXACT_FIT_EPS = 4


class Terms(NamedTuple):
    """The estimates of a fit and what their classical covariance σ²TTᵀ is made of.

    Attributes:
        estimate: The intercept, if one was fitted, and the coefficients.
        estimable: Whether the data determine each term. A masked column is no such term.
        factor: T. It takes coordinates in an orthonormal basis of the design to terms.
        residual_norm: √rss.
        sigma: √(rss / df).
        df: The residual degrees of freedom, or 1 where there are none, so that it can divide.
        defined: Whether the fit is unpenalised, of valid data and has residual degrees of freedom.
    """

    estimate: Float[Array, "q k"]
    estimable: Bool[Array, " q"]
    factor: Float[Array, "q r"]
    residual_norm: Float[Array, " k"]
    sigma: Float[Array, " k"]
    df: Float[Array, ""]
    defined: Bool[Array, ""]


def terms_of(model: Fit) -> Terms:
    """Lay `model` out by terms."""
    estimate, estimable = by_output(model, model.coef), model.estimable & geometry(model).columns
    if geometry(model).has_intercept:
        estimate = xp.concatenate([by_output(model, model.intercept)[None], estimate])
        estimable = xp.concatenate([model.intercept_estimable[None], estimable])
    intercept_row = combine(model, xp.ones(1, estimate.dtype), -geometry(model).x_mean[None])
    factor = geometry(model).whitener.T
    if geometry(model).has_intercept:
        factor = xp.concatenate([intercept_row, xp.pad(factor, ((0, 0), (1, 0)))])
    df = residual_df(model)
    defined = is_least_squares(model) & (df > 0)
    df = xp.where(df > 0, df, 1)
    residual_norm = invalidate(
        by_output(model, geometry(model).residual_norm), geometry(model).penalised
    )
    sigma = residual_norm / xp.sqrt(df)
    return Terms(estimate, estimable, factor, residual_norm, sigma, df, defined)


def residual_df(model: Fit) -> Float[Array, ""]:
    """Live rows, less the rank and whatever fixed effects took."""
    dtype = model.n_obs.dtype
    return model.n_obs - model.rank.astype(dtype) - model.absorbed.astype(dtype)


def combine(
    model: Fit, constant: Float[Array, " c"], centred: Float[Array, "c p"]
) -> Float[Array, "c r"]:
    """The rows of T for the combinations constant·ȳ + centred·coef.

    The mean ȳ has variance σ²/Σweight and is uncorrelated with the coefficients.
    """
    slopes = matmul(centred, geometry(model).whitener.T)
    if not geometry(model).has_intercept:
        return slopes
    return xp.concatenate([constant[:, None] / xp.sqrt(total_weight(model)), slopes], axis=1)


def is_estimable(
    model: Fit, constant: Float[Array, " c"], centred: Float[Array, "c p"]
) -> Bool[Array, " c"]:
    """Whether the data determine each constant·ȳ + centred·coef."""
    shape = stop_gradient(geometry(model))
    eps = epsilon(centred)
    # The null vector is computed, and is granted half the digits. The mean is only rounded.
    spread = shape.x_norm / xp.sqrt(total_weight(model))
    of_mean = eps**0.5 * spread + RANK_EPS * eps * xp.abs(shape.x_mean)
    slack = eps**0.5 * xp.abs(centred) + xp.outer(xp.abs(constant), of_mean)
    overlap = xp.abs(matmul(centred, shape.null_vector))
    return overlap <= matmul(slack, xp.abs(shape.null_vector))


def is_least_squares(model: Fit) -> Bool[Array, ""]:
    """Whether `model` is an unpenalised fit of at least one valid row, with Σ weight in range."""
    solved = (model.status == Status.OK.value) | (model.status == Status.RANK_DEFICIENT.value)
    return solved & ~geometry(model).penalised & xp.isfinite(geometry(model).weight_sum)


def is_exact(model: Fit) -> Bool[Array, " k"]:
    """Whether the residuals of each output are only rounding error."""
    return by_output(model, geometry(model).residual_norm) <= rounding_norm(model)


def rounding_norm(model: Fit) -> Float[Array, " k"]:
    """The norm of the rounding errors in each output's residuals."""
    return _EXACT_FIT_EPS * epsilon(model.coef) * summand_norm(model, geometry(model).x_norm)


def demeaning_error(like: Array) -> float:
    """The relative error granted to rows that were computed, as by `demean`: eps^¾.

    Their error is some eps of a norm that they no longer show, and this lets that be eps^−¼ larger.
    """
    return float(epsilon(like) ** 0.75)


def summand_norm(model: Fit, x_norm: Float[Array, " p"]) -> Float[Array, " k"]:
    """‖y‖ + Σⱼ‖xⱼ‖·|coefⱼ|: the size of what cancels in a residual."""
    coef = xp.abs(by_output(model, model.coef))
    return by_output(model, geometry(model).y_norm) + matmul(x_norm, coef)


def total_weight(model: Fit) -> Float[Array, ""]:
    """Σ weight, or 1 for an empty fit."""
    total = geometry(model).weight_sum
    return xp.where(total > 0, total, 1)


def inflation_root(model: Fit) -> Float[Array, " p"]:
    """The square root of each feature's variance inflation factor, ‖x̃ⱼ‖·‖Fⱼ‖."""
    return geometry(model).x_norm * norm(geometry(model).whitener, axis=0)


def rescale(
    relative: Float[Array, "q q k"], unit: Float[Array, "q k"], known: Bool[Array, " q"]
) -> Float[Array, "q q k"]:
    """The covariance unitᵢ·relativeᵢⱼ·unitⱼ, with NaN for the terms that are not `known`.

    A variance out of the dtype's range is NaN too: as 0 or inf it would give a plausible t.
    """
    covariance = unit[:, None] * relative * unit[None]
    relative_variance, variance = xp.diagonal(relative).T, xp.abs(xp.diagonal(covariance).T)
    underflow = (variance < np.finfo(unit.dtype).tiny) & (relative_variance != 0) & (unit != 0)
    keep = known[:, None] & xp.isfinite(variance) & ~underflow
    symmetric = covariance / 2 + covariance.swapaxes(0, 1) / 2
    return only(symmetric, keep[:, None] & keep[None])


def by_output(model: Fit, value: Array) -> Array:
    """Give a field of `model` one trailing axis of outputs, whether or not y had one."""
    outputs = model.rss.shape
    return value.reshape(*value.shape[: value.ndim - len(outputs)], math.prod(outputs))


def with_outputs(model: Fit, value: Array) -> Array:
    """Undo `by_output`."""
    return value.reshape(value.shape[:-1] + model.rss.shape)


def only(value: Array, where: Array) -> Array:
    """NaN outside `where`. Those entries pass no derivative, so they disturb no other's."""
    return xp.where(where, value, np.nan)


def zero_unless(value: Array, where: Array) -> Array:
    """Zero outside `where`. NumPy is spared the copy if that is nowhere."""
    return value if is_numpy(where) and where.all() else xp.where(where, value, 0)


def invalidate(value: Array, fault: Array) -> Array:
    """NaN in value and in derivative if there is a `fault`."""
    return value * xp.where(fault, np.nan, (~fault).astype(value.dtype))


def ratio(a: Array, b: Array) -> Array:
    """a / b. Where b is zero it is ±inf or NaN as usual, but passes no derivative."""
    return xp.where(b == 0, stop_gradient(a / b), a / xp.where(b == 0, 1, b))
