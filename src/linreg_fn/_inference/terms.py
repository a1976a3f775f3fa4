"""A `Fit` term by term, the intercept first: the form that every statistic starts from.

Arrays here always have an axis of outputs. `with_outputs` gives a result the caller's shape. All
but `is_estimable` and `inflation_root` also take a batch of fits, whose axes come first.
"""

from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.status import Status
from linreg_fn._runtime.linalg import epsilon, matmul, norm
from linreg_fn._runtime.namespace import invalidate, only, stop_gradient, xp
from linreg_fn._solver.fit import Fit, geometry

# The Rank contract calls a column independent, on any engine, once this many eps of it are left.
RANK_EPS = 200
# Residuals are sums of a few rounded terms. Within this many eps of those terms they are noise.
_EXACT_FIT_EPS = 4
# A matrix counts as singular within this many eps of one that is, each entry being measured
# against the terms that were summed to give it. Such a sum is usually off by a few eps.
SINGULAR_EPS = 16


class Terms(NamedTuple):
    """The estimates of a fit and what their classical covariance σ²TTᵀ is made of.

    Attributes:
        estimate: The intercept, if one was fitted, and the coefficients.
        estimable: Whether the data determine each term. A masked column is no such term.
        factor: T. It takes coordinates in an orthonormal basis of the design to terms.
        residual_norm: √rss.
        sigma: √(rss / df), or 1 for a family.
        df: The residual degrees of freedom, or 1 where there are none, so that it can divide. A
            family knows σ, so it has infinitely many.
        defined: Whether the fit is unpenalised, of valid data and has residual degrees of freedom.
    """

    estimate: Float[Array, "*batch q k"]
    estimable: Bool[Array, "*batch q"]
    factor: Float[Array, "*batch q r"]
    residual_norm: Float[Array, "*batch k"]
    sigma: Float[Array, "*batch k"]
    df: Float[Array, "*batch"]
    defined: Bool[Array, "*batch"]


def terms_of(model: Fit) -> Terms:
    """Lay `model` out by terms."""
    kept = geometry(model)
    estimate, estimable = by_output(model, model.coef), model.estimable & kept.columns
    factor = kept.whitener.mT
    if kept.has_intercept:
        intercept = by_output(model, model.intercept)[..., None, :]
        estimate = xp.concatenate([intercept, estimate], axis=-2)
        estimable = xp.concatenate([model.intercept_estimable[..., None], estimable], axis=-1)
        first = combine(model, xp.ones_like(model.n_obs)[..., None], -kept.x_mean[..., None, :])
        others = xp.concatenate([xp.zeros_like(kept.x_mean)[..., None], factor], axis=-1)
        factor = xp.concatenate([first, others], axis=-2)
    df = residual_df(model)
    if is_family := kept.estimator.inverse_link is not None:
        df = xp.full_like(df, np.inf)
    defined = is_least_squares(model) & (df > 0)
    df = xp.where(df > 0, df, 1)
    residual_norm = invalidate(by_output(model, kept.residual_norm), kept.penalised[..., None])
    sigma = residual_norm / xp.sqrt(df)[..., None]
    if is_family:
        sigma = invalidate(xp.ones_like(sigma), kept.penalised[..., None])
    return Terms(estimate, estimable, factor, residual_norm, sigma, df, defined)


def residual_df(model: Fit) -> Float[Array, "*batch"]:
    """Live rows, or under decay effective ones, less the rank and whatever fixed effects took."""
    dtype = model.n_obs.dtype
    return geometry(model).effective_rows - model.rank.astype(dtype) - model.absorbed.astype(dtype)


def about_mean(
    model: Fit, contrast: Float[Array, "c q"]
) -> tuple[Float[Array, " c"], Float[Array, "c p"]]:
    """Combinations of the terms of one fit, as constant·ȳ + centred·coef."""
    if not geometry(model).has_intercept:
        return xp.zeros_like(contrast, shape=len(contrast)), contrast
    return contrast[:, 0], contrast[:, 1:] - xp.outer(contrast[:, 0], geometry(model).x_mean)


def combine(
    model: Fit, constant: Float[Array, "*batch c"], centred: Float[Array, "*batch c p"]
) -> Float[Array, "*batch c r"]:
    """The rows of T for the combinations constant·ȳ + centred·coef.

    The mean ȳ has variance σ²/Σweight and is uncorrelated with the coefficients.
    """
    slopes = matmul(centred, geometry(model).whitener.mT)
    if not geometry(model).has_intercept:
        return slopes
    of_mean = constant / xp.sqrt(total_weight(model))[..., None]
    return xp.concatenate([of_mean[..., None], slopes], axis=-1)


def is_estimable(
    model: Fit, constant: Float[Array, " c"], centred: Float[Array, "c p"]
) -> Bool[Array, " c"]:
    """Whether the data determine each constant·ȳ + centred·coef."""
    kept = stop_gradient(geometry(model))
    eps = epsilon(centred)
    # The null vector is computed, and is granted half the digits. The mean is only rounded.
    spread = kept.x_norm / xp.sqrt(total_weight(model))
    of_mean = eps**0.5 * spread + RANK_EPS * eps * xp.abs(kept.x_mean)
    slack = eps**0.5 * xp.abs(centred) + xp.outer(xp.abs(constant), of_mean)
    overlap = xp.abs(matmul(centred, kept.null_vector))
    return overlap <= matmul(slack, xp.abs(kept.null_vector))


def is_least_squares(model: Fit) -> Bool[Array, "*batch"]:
    """Whether `model` is an unpenalised fit of at least one valid row, with Σ weight in range.

    Another loss is least squares on its working rows, unless its scale is 0.
    """
    solved = (model.status == Status.OK.value) | (model.status == Status.RANK_DEFICIENT.value)
    if geometry(model).minimum is not None:
        solved &= model.scale != 0
    return solved & ~geometry(model).penalised & xp.isfinite(geometry(model).weight_sum)


def is_exact(model: Fit) -> Bool[Array, "*batch k"]:
    """Whether the residuals of each output are only rounding error."""
    return by_output(model, geometry(model).residual_norm) <= rounding_norm(model)


def rounding_norm(model: Fit) -> Float[Array, "*batch k"]:
    """The norm of the rounding errors in each output's residuals."""
    return _EXACT_FIT_EPS * epsilon(model.coef) * summand_norm(model, geometry(model).x_norm)


def demeaning_error(like: Array) -> float:
    """The relative error granted to rows that were computed, as by `demean`: eps^¾.

    Their error is some eps of a norm that they no longer show, and this lets that be eps^−¼ larger.
    """
    return float(epsilon(like) ** 0.75)


def summand_norm(model: Fit, x_norm: Float[Array, "*batch p"]) -> Float[Array, "*batch k"]:
    """‖y‖ + Σⱼ‖xⱼ‖·|coefⱼ|: the size of what cancels in a residual."""
    coef = xp.abs(by_output(model, model.coef))
    return by_output(model, geometry(model).y_norm) + matmul(x_norm[..., None, :], coef)[..., 0, :]


def total_weight(model: Fit) -> Float[Array, "*batch"]:
    """Σ weight, or 1 for an empty fit."""
    total = geometry(model).weight_sum
    return xp.where(total > 0, total, 1)


def inflation_root(model: Fit) -> Float[Array, " p"]:
    """The square root of each feature's variance inflation factor, ‖x̃ⱼ‖·‖Fⱼ‖."""
    return geometry(model).x_norm * norm(geometry(model).whitener, axis=0)


def rescale(
    relative: Float[Array, "*batch q q k"],
    unit: Float[Array, "*batch q k"],
    known: Bool[Array, "*batch q"],
) -> Float[Array, "*batch q q k"]:
    """The covariance unitᵢ·relativeᵢⱼ·unitⱼ, with NaN for the terms that are not `known`.

    A variance out of the dtype's range is NaN too: as 0 or inf it would give a plausible t.
    """
    covariance = unit[..., None, :] * relative * unit[..., None, :, :]
    variance = xp.abs(variances(covariance))
    underflow = (variance < np.finfo(unit.dtype).tiny) & (variances(relative) != 0) & (unit != 0)
    keep = known[..., None] & xp.isfinite(variance) & ~underflow
    return only(covariance / 2 + covariance.swapaxes(-3, -2) / 2, both(keep))


def variances(covariance: Float[Array, "*batch q q k"]) -> Float[Array, "*batch q k"]:
    """The diagonal of each output's covariance."""
    return xp.swapaxes(xp.diagonal(covariance, axis1=-3, axis2=-2), -2, -1)


def both(holds: Bool[Array, "*batch q k"]) -> Bool[Array, "*batch q q k"]:
    """The entries of a covariance for whose two terms something holds."""
    return holds[..., None, :] & holds[..., None, :, :]


def outputs_of(model: Fit) -> tuple[int, ...]:
    """The shape of a row of the y that was fitted."""
    return model.rss.shape[model.status.ndim :]


def by_output(model: Fit, value: Array) -> Array:
    """Give a field of `model` one trailing axis of outputs, whether or not y had one."""
    return value if outputs_of(model) else value[..., None]


def with_outputs(model: Fit, value: Array) -> Array:
    """Undo `by_output`."""
    return value if outputs_of(model) else value[..., 0]


def for_each_output(model: Fit, sigma: Array) -> Float[Array, "*batch k"]:
    """A known deviation of the noise, from `read_sigma`. One that is no such thing gives NaN."""
    sigma = by_output(model, xp.broadcast_to(sigma, model.rss.shape))
    return invalidate(sigma, ~((sigma > 0) & xp.isfinite(sigma)))


def ratio(a: Array, b: Array) -> Array:
    """a / b. Where b is zero it is ±inf or NaN as usual, but passes no derivative."""
    return xp.where(b == 0, stop_gradient(a / b), a / xp.where(b == 0, 1, b))
