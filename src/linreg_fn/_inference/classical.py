"""What a `Fit` tells without its data: the coefficient table, and collinearity."""

import math
from dataclasses import replace

import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._inference import arguments
from linreg_fn._inference.distributions import critical_value, f_tail, t_log_tail, t_tail
from linreg_fn._inference.results import Inference
from linreg_fn._inference.table import Caption
from linreg_fn._inference.terms import (
    Terms,
    by_output,
    inflation_root,
    invalidate,
    is_exact,
    is_least_squares,
    only,
    ratio,
    rescale,
    residual_df,
    terms_of,
    with_outputs,
)
from linreg_fn._inputs import ArrayLike
from linreg_fn._model import Fit, geometry
from linreg_fn._numerics import at_once, xp
from linreg_fn._numerics.linalg import matmul, norm, root


def infer(
    model: Fit,
    *,
    covariance: ArrayLike | None = None,
    df: ArrayLike | None = None,
    level: ArrayLike = 0.95,
) -> Inference:
    """Standard errors, t tests, confidence intervals and fit statistics, as in R's `summary`.

    The classical covariance is σ²(XᵀWX)⁻¹, with σ² = rss / (n − rank − absorbed). The fields `p`,
    `log_p` and `f_p` have no derivative: differentiation takes them for constants.

    Args:
        model: An unpenalised fit with more live rows than its rank. For any other, a concrete
            call raises a `ValueError` and a traced one gives NaN. A lasso or a bounded fit
            always raises.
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
    result = _infer(arguments.unnamed(model), given, df, tail)
    return replace(result, _caption=replace(result._caption, terms=arguments.name_terms(model)))


def vif(model: Fit) -> Array:
    """Variance inflation factors, 1 / (1 − Rⱼ²), of shape `(p,)`.

    Rⱼ² is that of feature j on the other terms, with the fit's weights; it is uncentred without
    an intercept. A feature that is masked or not estimable gets NaN.

    Examples:
        >>> from linreg_fn import fit, vif
        >>> model = fit([[1, 1], [2, 3], [3, 2], [4, 4]], [1, 0, 2, 5])
        >>> print(f"{vif(model)[0]:.3f}")
        2.778
    """
    arguments.check_model(model, "vif", needs_residuals=False)
    return _vif(arguments.unnamed(model))


@at_once
def _infer(
    model: Fit,
    given: Float[Array, "q q ..."] | None,
    df: Float[Array, ""] | None,
    tail: Float[Array, ""],
) -> Inference:
    terms = terms_of(model)
    known, exact = terms.estimable & terms.defined, is_exact(model)
    if given is None:
        length = norm(terms.factor, axis=1)
        direction = terms.factor / xp.where(length > 0, length, 1)[:, None]
        stderr = xp.outer(length, terms.sigma)
        has_stderr = has_test = known[:, None]
        covariance = rescale(matmul(direction, direction.T)[..., None], stderr, known)
    else:
        covariance = only(by_output(model, given), (known[:, None] & known[None])[..., None])
        variance = xp.diagonal(covariance).T
        # A variance of zero beside residuals that are not says that the estimator has failed.
        has_test = xp.isfinite(variance) & (variance > 0)
        has_stderr = has_test | ((variance == 0) & exact[None])
        stderr = root(xp.where(has_test, variance, 0))
    df = terms.df if df is None else only(df, df > 0)
    t = only(ratio(terms.estimate, stderr), has_test)
    critical, has_critical = critical_value(tail, df)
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
        df_residual=only(residual_df(model), is_least_squares(model)),
        _caption=Caption(
            level=1 - tail,
            df=only(df, terms.defined),
            df_model=df_model,
            n_obs=model.n_obs,
            exact=with_outputs(model, exact & terms.defined),
            masked=(~geometry(model).columns).sum().astype(df.dtype),
            absorbed=model.absorbed.astype(df.dtype),
            terms=(),
            classical=given is None,
            instrumented=geometry(model).method == "instruments",
        ),
    )


def _whole_model(model: Fit, terms: Terms, df_model: Float[Array, ""]) -> dict[str, Array]:
    """The statistics of each output that no covariance changes."""
    shape, residual = geometry(model), terms.residual_norm
    explained = by_output(model, shape.explained_norm)
    # With instruments `explained` is that of the projected features, which makes F the Wald
    # statistic. It and the residuals then do not add up to y.
    instrumented = shape.method == "instruments"
    parts = xp.stack([explained, residual])
    total = by_output(model, shape.y_norm) if instrumented else norm(parts, axis=0)
    divisor = xp.where(total > 0, total, 1)
    unexplained = (residual / divisor) ** 2
    # An exact fit has infinite F and likelihood. Stand-ins keep that out of the derivatives.
    exact = residual == 0
    sigma, residual = xp.where(exact, 1, terms.sigma), xp.where(exact, 1, residual)
    f = xp.where(exact, np.inf, (explained / sigma) ** 2 / xp.maximum(df_model, 1))
    f = only(f, (df_model > 0) & (total > 0))
    n = xp.maximum(model.n_obs, 1)
    log_variance = 2 * xp.log(residual) - xp.log(n)
    deviance = n * (math.log(2 * math.pi) + 1 + log_variance) - shape.log_weight_sum
    deviance = xp.where(exact, -np.inf, deviance)
    parameters = model.rank.astype(n.dtype) + model.absorbed.astype(n.dtype) + 1
    statistics = {
        "sigma": terms.sigma,
        "r2": only(1 - unexplained if instrumented else (explained / divisor) ** 2, total > 0),
        "adjusted_r2": only(1 - unexplained * (terms.df + df_model) / terms.df, total > 0),
        "f": f,
        "f_p": f_tail(f, df_model, terms.df),
        "log_likelihood": -deviance / 2,
        "aic": deviance + 2 * parameters,
        "bic": deviance + xp.log(n) * parameters,
    }
    return {name: only(value, terms.defined) for name, value in statistics.items()}


@at_once
def _vif(model: Fit) -> Float[Array, " p"]:
    factors = invalidate(inflation_root(model), geometry(model).penalised) ** 2
    return only(factors, model.estimable & geometry(model).columns & is_least_squares(model))
