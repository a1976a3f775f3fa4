"""What a `Fit` tells without its data: the coefficient table, intervals and collinearity."""

import math
from dataclasses import replace
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._inference import arguments
from linreg_fn._inference.distributions import f_tail, t_critical, t_log_tail, t_tail
from linreg_fn._inference.results import Inference
from linreg_fn._inference.table import Caption
from linreg_fn._inference.terms import (
    Terms,
    by_output,
    combine,
    inflation_root,
    is_estimable,
    is_exact,
    is_least_squares,
    only,
    ratio,
    rescale,
    spoil,
    terms_of,
    with_outputs,
)
from linreg_fn._inputs import ArrayLike, check_indexes, read_features
from linreg_fn._inputs.reading import unsplit
from linreg_fn._model.result import Fit, geometry
from linreg_fn._numerics.linalg import matmul, norm


def infer(
    model: Fit,
    *,
    covariance: ArrayLike | None = None,
    df: ArrayLike | None = None,
    level: ArrayLike = 0.95,
) -> Inference:
    """Standard errors, t tests, confidence intervals and fit statistics, as in R's `summary`.

    The classical covariance is σ²(XᵀWX)⁻¹, with σ² = rss / (n − rank). The fields `p`, `log_p` and
    `f_p` have no derivative: differentiation takes them for constants.

    Args:
        model: An unpenalised fit with more live rows than its rank. For any other, a concrete
            call raises a `ValueError` and a traced one gives NaN.
        covariance: `(q, q)` or `(q, q, k)`, in place of the classical one: see `robust_covariance`.
        df: The degrees of freedom of the t tests and intervals, by default the residual ones.
            `inf` gives normal tests.
        level: The confidence level of `lower` and `upper`.

    Examples:
        >>> from linreg_fn import fit, infer
        >>> result = infer(fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5]))
        >>> print(f"{result.estimate[1]:.2f} ± {result.stderr[1]:.2f}, p = {result.p[1]:.3f}")
        0.80 ± 0.28, p = 0.066
    """
    arguments.check_model(model, "infer")
    given = arguments.read_covariance(covariance, model)
    df, tail = arguments.read_df(df, model), arguments.read_tail(level, model)
    result: Inference = _infer(arguments.unnamed(model), given, df, tail)
    return replace(result, _caption=replace(result._caption, terms=arguments.name_terms(model)))


def predict_interval(
    model: Fit,
    x: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    level: ArrayLike = 0.95,
    kind: Literal["prediction", "confidence"] = "prediction",
) -> tuple[Array, Array]:
    """The interval ŷ ± t·σ·√(xᵀ(XᵀWX)⁻¹x + 1/weight), as `(lower, upper)`, shaped as by `predict`.

    A row is NaN if it holds NaN, if its weight is zero, or if a deficient fit does not determine
    its prediction.

    Args:
        model: A fit, as for `infer`.
        x: New rows, as for `predict`.
        weights: The precision of each new row, 1 by default, on the scale of the fit's weights.
        level: The confidence level.
        kind: "prediction" covers a new observation. "confidence" covers its mean, and so lacks
            the term 1/weight.

    Examples:
        >>> from linreg_fn import fit, predict_interval
        >>> model = fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5])
        >>> lower, upper = predict_interval(model, [6])
        >>> print(f"{lower[0]:.2f} to {upper[0]:.2f}")
        1.08 to 9.32
    """
    arguments.check_model(model, "predict_interval")
    if kind not in ("prediction", "confidence"):
        raise ValueError(f'kind must be "prediction" or "confidence", not {kind!r}.')
    rows = unsplit(read_features(x, model.coef, model.feature_names))
    precision = None
    if weights is not None:
        check_indexes(x=x, weights=weights)
        precision = arguments.read_numbers(weights, "weights", model)
        if precision.shape not in ((), rows.shape[:-1]):
            raise ValueError(
                f"weights must have shape {rows.shape[:-1]}, one for each row of x, "
                f"not {precision.shape}."
            )
        if arguments.is_concrete(precision):
            values = np.ravel(precision)
            for row in np.flatnonzero(~np.isfinite(values) | (values < 0))[:1]:
                raise ValueError(
                    f"weights must be finite and not negative, but row {row} has {values[row]:g}."
                )
    tail = arguments.read_tail(level, model)
    limits: tuple[Array, Array] = _interval(
        arguments.unnamed(model), rows, precision, tail, kind == "prediction"
    )
    return limits


def vif(model: Fit) -> Array:
    """Variance inflation factors, 1 / (1 − Rⱼ²), of shape `(p,)`.

    Rⱼ² is that of feature j on the other terms, with the fit's weights; it is uncentred without
    an intercept. A feature that is not estimable gets NaN.

    Examples:
        >>> from linreg_fn import fit, vif
        >>> model = fit([[1, 1], [2, 3], [3, 2], [4, 4]], [1, 0, 2, 5])
        >>> print(f"{vif(model)[0]:.3f}")
        2.778
    """
    arguments.check_model(model, "vif", needs_residuals=False)
    factors: Array = _vif(arguments.unnamed(model))
    return factors


@jax.jit
def _infer(
    model: Fit,
    given: Float[Array, "q q ..."] | None,
    df: Float[Array, ""] | None,
    tail: Float[Array, ""],
) -> Inference:
    terms = terms_of(model)
    known = terms.estimable & terms.defined
    if given is None:
        length = norm(terms.factor, axis=1)
        direction = terms.factor / jnp.where(length > 0, length, 1)[:, None]
        stderr, has_stderr = jnp.outer(length, terms.sigma), known[:, None]
        covariance = rescale(matmul(direction, direction.T)[..., None], stderr, known)
    else:
        covariance = only(by_output(model, given), (known[:, None] & known[None])[..., None])
        variance = jnp.diagonal(covariance).T
        has_stderr = jnp.isfinite(variance) & (variance >= 0)
        positive = has_stderr & (variance > 0)
        stderr = jnp.where(positive, jnp.sqrt(jnp.where(positive, variance, 1)), 0)
    df = terms.df if df is None else only(df, df > 0)
    t = only(ratio(terms.estimate, stderr), has_stderr)
    critical, has_critical = _critical(tail, df)
    df_model = model.rank.astype(df.dtype) - int(geometry(model).has_intercept)
    fields = {
        "estimate": only(terms.estimate, (terms.estimable & is_least_squares(model))[:, None]),
        "stderr": only(stderr, has_stderr),
        "t": t,
        "p": t_tail(t, df),
        "log_p": t_log_tail(t, df),
        "lower": only(terms.estimate - critical * stderr, has_stderr & has_critical),
        "upper": only(terms.estimate + critical * stderr, has_stderr & has_critical),
        "covariance": covariance,
        **_whole_model(model, terms, df_model),
    }
    return Inference(
        **{name: with_outputs(model, value) for name, value in fields.items()},
        df_residual=only(model.n_obs - model.rank.astype(df.dtype), is_least_squares(model)),
        _caption=Caption(
            level=1 - tail,
            df=only(df, terms.defined),
            df_model=df_model,
            n_obs=model.n_obs,
            exact=with_outputs(model, is_exact(model) & terms.defined),
            terms=(),
            classical=given is None,
        ),
    )


def _whole_model(model: Fit, terms: Terms, df_model: Float[Array, ""]) -> dict[str, Array]:
    """The statistics of each output that no covariance changes."""
    shape, residual = geometry(model), terms.residual_norm
    explained = by_output(model, shape.explained_norm)
    total = norm(jnp.stack([explained, residual]), axis=0)
    divisor = jnp.where(total > 0, total, 1)
    unexplained = (residual / divisor) ** 2
    # An exact fit has infinite F and likelihood. Stand-ins keep that out of the derivatives.
    exact = residual == 0
    sigma, residual = jnp.where(exact, 1, terms.sigma), jnp.where(exact, 1, residual)
    f = jnp.where(exact, jnp.inf, (explained / sigma) ** 2 / jnp.maximum(df_model, 1))
    f = only(f, (df_model > 0) & (total > 0))
    n = jnp.maximum(model.n_obs, 1)
    log_variance = 2 * jnp.log(residual) - jnp.log(n)
    deviance = n * (math.log(2 * math.pi) + 1 + log_variance) - shape.log_weight_sum
    deviance = jnp.where(exact, -jnp.inf, deviance)
    parameters = model.rank.astype(n.dtype) + 1
    statistics = {
        "sigma": terms.sigma,
        "r2": only((explained / divisor) ** 2, total > 0),
        "adjusted_r2": only(1 - unexplained * (terms.df + df_model) / terms.df, total > 0),
        "f": f,
        "f_p": f_tail(f, df_model, terms.df),
        "log_likelihood": -deviance / 2,
        "aic": deviance + 2 * parameters,
        "bic": deviance + jnp.log(n) * parameters,
    }
    return {name: only(value, terms.defined) for name, value in statistics.items()}


def _critical(tail: Float[Array, ""], df: Float[Array, ""]) -> tuple[Array, Array]:
    """The half-width of an interval in standard errors, and whether there is one."""
    critical = t_critical(tail, df)
    exists = (tail > 0) & (tail < 1) & (df > 0)
    return jnp.where(exists, critical, 0), exists


@jax.jit
def _interval(
    model: Fit,
    x: Float[Array, "*n p"],
    weights: Float[Array, "..."] | None,
    tail: Float[Array, ""],
    noisy: Bool[Array, ""],
) -> tuple[Array, Array]:
    shape, terms = geometry(model), terms_of(model)
    rows = jnp.atleast_2d(x)
    ones = jnp.ones(len(rows), tail.dtype)
    weights = ones if weights is None else jnp.broadcast_to(weights, ones.shape)
    live = jnp.isfinite(rows).all(axis=1) & jnp.isfinite(weights) & (weights > 0)
    # Like `predict`, this answers in the precision of x where that is more than the model's.
    wide = partial(jnp.asarray, dtype=x.dtype)
    centred = jnp.where(live[:, None], rows - wide(shape.x_mean)[None], 0)
    prediction = wide(by_output(model, shape.y_mean))[None] + matmul(
        centred, wide(by_output(model, model.coef))
    )
    centred = centred.astype(tail.dtype)
    noise = jnp.where(noisy, jax.lax.rsqrt(jnp.where(live, weights, 1)), 0)
    sources = jnp.concatenate([combine(model, ones, centred), noise[:, None]], axis=1)
    critical, has_critical = _critical(tail, terms.df)
    half_width = wide(critical * jnp.outer(norm(sources, axis=1), terms.sigma))
    known = live & is_estimable(model, ones, centred) & terms.defined & has_critical
    lower, upper = (
        only(limit, known[:, None]).reshape(x.shape[:-1] + model.rss.shape)
        for limit in (prediction - half_width, prediction + half_width)
    )
    return lower, upper


@jax.jit
def _vif(model: Fit) -> Float[Array, " p"]:
    root = spoil(inflation_root(model), geometry(model).penalised)
    return only(root**2, model.estimable & is_least_squares(model))
