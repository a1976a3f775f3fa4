"""What a `Fit` tells without its data: the coefficient table, and collinearity."""

import math
from dataclasses import replace

import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._data.table import ArrayLike
from linreg_fn._inference import arguments
from linreg_fn._inference.distributions import critical_value, f_tail, t_log_tail, t_tail
from linreg_fn._inference.results import Covariance, Inference
from linreg_fn._inference.table import Caption
from linreg_fn._inference.terms import (
    Terms,
    both,
    by_output,
    for_each_output,
    inflation_root,
    is_exact,
    is_least_squares,
    ratio,
    rescale,
    residual_df,
    terms_of,
    variances,
    with_outputs,
)
from linreg_fn._runtime.autodiff import variation
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._runtime.linalg import matmul, norm, root
from linreg_fn._runtime.namespace import invalidate, only, xp
from linreg_fn._runtime.placement import is_traced
from linreg_fn._solver.fit import Fit, Minimum, geometry, has_decayed


def infer(
    model: Fit,
    *,
    covariance: ArrayLike | None = None,
    df: ArrayLike | None = None,
    level: ArrayLike = 0.95,
    sigma: ArrayLike | None = None,
) -> Inference:
    """Standard errors, t tests, confidence intervals and fit statistics, as in R's `summary`.

    The classical covariance is σ²(XᵀWX)⁻¹, with σ² = rss / (n − rank − absorbed).

    Under decay factors d, n is the (Σd)²/Σd² effective rows, and the weights are multiplied by
    Σd/Σd². The likelihood, AIC and BIC are then NaN.

    For `fit_glm` it is the inverse of the Hessian, and tests are normal. `fit_huber` needs a
    `covariance`. Both have NaN for σ, R² and F, and only the former has a likelihood.

    Args:
        model: An unpenalised fit with more live rows than its rank. For any other, a concrete
            call raises a `ValueError` and a traced one gives NaN. A lasso or a bounded fit
            always raises. A batch, as from `fit_groups`, gives a batch of tables, with NaN for a
            member that has no statistics.
        covariance: In place of the classical one: a `Covariance`, as from `robust_covariance`, or
            a matrix, `(q, q)` or `(q, q, k)`. For a batch, it begins with the batch's axes.
        df: The degrees of freedom of the t tests and intervals, by default those of a
            `Covariance`, or else the residual ones. `inf` gives normal tests. A batch takes one
            number, or one for each member.
        level: The confidence level of `lower` and `upper`.
        sigma: σ, if it is known, as it is 1 for weights of 1/(error bar)². Tests are then normal,
            and need no residual degrees of freedom. F and the likelihood use it too. One number,
            or one for each output.

    Examples:
        >>> from linreg_fn import fit, infer
        >>> result = infer(fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5]))
        >>> print(f"{result.estimate[1]:.2f} ± {result.stderr[1]:.2f}, p = {result.p[1]:.3f}")
        0.80 ± 0.28, p = 0.066
    """
    arguments.check_model(
        model,
        "infer",
        needs_residuals=sigma is None,
        takes_batch=True,
        classical=covariance is None,
    )
    if sigma is not None:
        arguments.check_is_squares(model, "sigma")
    if covariance is not None and sigma is not None:
        raise ValueError("infer takes a covariance, or the sigma of the classical one, not both.")
    given, known = arguments.read_covariance(covariance, model), arguments.read_sigma(sigma, model)
    df, tail = arguments.read_df(df, covariance, model), arguments.read_tail(level, model)
    arguments.check_room_for_covariance(model)
    result = _infer(arguments.unnamed(model), given, known, df, tail)
    kind = covariance.kind if isinstance(covariance, Covariance) else None
    terms = arguments.name_terms(model)
    caption = replace(result._caption, terms=terms, kind=kind, labels=model.labels)
    return replace(result, _caption=caption)


def vif(model: Fit) -> Array:
    """Variance inflation factors, 1 / (1 − Rⱼ²), of shape `(p,)`.

    Rⱼ² is that of feature j on the other terms, with the fit's weights; it is uncentred without
    an intercept. Under another loss each weight is times its row's curvature, as in the Hessian.
    A feature that is masked or not estimable gets NaN.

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
    given: Float[Array, "..."] | None,
    sigma: Float[Array, "..."] | None,
    df: Float[Array, "..."] | None,
    tail: Float[Array, ""],
) -> Inference:
    estimated, kept, exact = terms_of(model), geometry(model), is_exact(model)
    terms = estimated
    if sigma is not None:
        terms = _with_known(terms, model, sigma)
    # The errors owe nothing to the residuals where σ is given, or where a family fixes it.
    knows_sigma = given is None and (sigma is not None or kept.minimum is not None)
    known = terms.estimable & terms.defined[..., None]
    if given is None:
        length = norm(terms.factor, axis=-1)
        direction = terms.factor / xp.where(length > 0, length, 1)[..., None]
        stderr = length[..., None] * terms.sigma[..., None, :]
        has_stderr = has_test = known[..., None]
        correlation = matmul(direction, direction.mT)[..., None]
        covariance = rescale(correlation, stderr, known)
        if is_traced(model) and not knows_sigma:
            noise = (_squares_at_zero(model) / terms.df[..., None])[..., None, None, :]
            covariance += noise * length[..., None, None] * correlation * length[..., None, :, None]
    else:
        covariance = only(by_output(model, given), both(known[..., None]))
        variance = variances(covariance)
        # A variance of zero beside residuals that are not says that the estimator has failed.
        has_test = xp.isfinite(variance) & (variance > 0)
        has_stderr = has_test | ((variance == 0) & exact[..., None, :])
        stderr = root(xp.where(has_test, variance, 0))
    for_each_member = xp.zeros_like(terms.df)
    tail = tail + for_each_member
    df = terms.df if df is None else only(df, df > 0) + for_each_member
    df_of_t = df[..., None, None]
    t = only(ratio(terms.estimate, stderr), has_test)
    critical, has_critical = critical_value(tail[..., None, None], df_of_t)
    df_model = model.rank.astype(df.dtype) - int(kept.has_intercept)
    has_estimate = terms.estimable & is_least_squares(model)[..., None]
    fields = {
        "estimate": only(terms.estimate, has_estimate[..., None]),
        "stderr": only(stderr, has_stderr),
        "t": t,
        "p": t_tail(t, df_of_t),
        "log_p": t_log_tail(t, df_of_t),
        "lower": only(terms.estimate - critical * stderr, has_stderr & has_critical),
        "upper": only(terms.estimate + critical * stderr, has_stderr & has_critical),
        "covariance": covariance,
    }
    if kept.minimum is None:
        fields |= _whole_model(model, estimated, df_model[..., None])
    else:
        fields |= _of_other_loss(model, terms, kept.minimum)
    if sigma is not None:
        fields |= _at_known_sigma(model, terms, df_model[..., None])
    return Inference(
        **{name: with_outputs(model, value) for name, value in fields.items()},
        df_residual=only(residual_df(model), is_least_squares(model)),
        _caption=Caption(
            level=1 - tail,
            df=only(df, terms.defined),
            df_model=df_model,
            n_obs=model.n_obs,
            exact=with_outputs(model, exact & (not knows_sigma) & terms.defined[..., None]),
            masked=(~kept.columns).sum(axis=-1).astype(df.dtype),
            absorbed=model.absorbed.astype(df.dtype),
            terms=(),
            classical=given is None,
            instrumented=kept.estimator.instrumented,
            known_sigma=sigma is not None,
            loss=kept.estimator.loss,
        ),
    )


def _whole_model(model: Fit, terms: Terms, df_model: Float[Array, "*batch 1"]) -> dict[str, Array]:
    """The statistics of each output that no covariance changes."""
    kept, residual, df = geometry(model), terms.residual_norm, terms.df[..., None]
    explained = by_output(model, kept.explained_norm)
    # With instruments `explained` is that of the projected features, which makes F the Wald
    # statistic. It and the residuals then do not add up to y.
    instrumented = kept.estimator.instrumented
    parts = xp.stack([explained, residual], axis=-1)
    total = by_output(model, kept.y_norm) if instrumented else norm(parts, axis=-1)
    divisor = xp.where(total > 0, total, 1)
    r2, unexplained = (explained / divisor) ** 2, (residual / divisor) ** 2
    # An exact fit has infinite F and likelihood. Stand-ins keep that out of the derivatives.
    exact = residual == 0
    sigma, residual = xp.where(exact, 1, terms.sigma), xp.where(exact, 1, residual)
    f = xp.where(exact, np.inf, (explained / sigma) ** 2 / xp.maximum(df_model, 1))
    if is_traced(model):
        # A norm has no derivative at 0, but its square has a second one. The other part gives it.
        y_norm = by_output(model, xp.where(kept.y_norm > 0, kept.y_norm, 1))
        flat = (explained == 0) & (not instrumented)
        gained = -variation((xp.where(flat, terms.residual_norm, 0) / y_norm) ** 2)
        f += gained / (1 - gained) * df / xp.maximum(df_model, 1)
        gained -= _squares_at_zero(model) / y_norm / y_norm
        r2, unexplained = r2 + gained, unexplained - gained
    f = only(f, (df_model > 0) & (total > 0))
    n = xp.maximum(model.n_obs, 1)[..., None]
    deviance = xp.where(exact, -np.inf, n * (1 + 2 * xp.log(residual) - xp.log(n)))
    statistics = {
        "sigma": terms.sigma,
        "r2": only(1 - unexplained if instrumented else r2, total > 0),
        "adjusted_r2": only(1 - unexplained * (df + df_model) / df, total > 0),
        "f": f,
        "f_p": f_tail(f, df_model, df),
        **_criteria(model, deviance, estimates_sigma=True),
    }
    return {name: only(value, terms.defined[..., None]) for name, value in statistics.items()}


def _of_other_loss(model: Fit, terms: Terms, minimum: Minimum) -> dict[str, Array]:
    """What stands for `_whole_model`. Only a family has a likelihood."""
    unknown, likelihood = xp.full_like(terms.sigma, np.nan), minimum.log_likelihood
    statistics = dict.fromkeys(("sigma", "r2", "adjusted_r2", "f", "f_p"), unknown)
    deviance = unknown if likelihood is None else -2 * likelihood[..., None]
    deviance = only(deviance, terms.defined[..., None])
    return statistics | _information(model, deviance, estimates_sigma=False)


def _criteria(model: Fit, misfit: Array, *, estimates_sigma: bool) -> dict[str, Array]:
    """`_information` for normal errors, from rss/σ² + n·log σ²."""
    n = xp.maximum(model.n_obs, 1)[..., None]
    deviance = misfit + n * math.log(2 * math.pi) - geometry(model).log_weight_sum[..., None]
    # Decayed rows are no sample from any one model, so they have no likelihood.
    deviance = only(deviance, ~has_decayed(model)[..., None])
    return _information(model, deviance, estimates_sigma=estimates_sigma)


def _information(model: Fit, deviance: Array, *, estimates_sigma: bool) -> dict[str, Array]:
    """The likelihood, AIC and BIC, from −2·log-likelihood."""
    n = xp.maximum(model.n_obs, 1)[..., None]
    parameters = (model.rank + model.absorbed + int(estimates_sigma)).astype(n.dtype)[..., None]
    return {
        "log_likelihood": -deviance / 2,
        "aic": deviance + 2 * parameters,
        "bic": deviance + xp.log(n) * parameters,
    }


def _with_known(terms: Terms, model: Fit, sigma: Array) -> Terms:
    """A known σ is an estimate with infinitely many degrees of freedom."""
    sigma, df = for_each_output(model, sigma), xp.full_like(terms.df, np.inf)
    return terms._replace(sigma=sigma, df=df, defined=is_least_squares(model))


def _at_known_sigma(model: Fit, terms: Terms, df_model: Array) -> dict[str, Array]:
    """Those of `_whole_model` that depend on σ."""
    explained, sigma = by_output(model, geometry(model).explained_norm), terms.sigma
    f = only((explained / sigma) ** 2 / xp.maximum(df_model, 1), df_model > 0)
    misfit = (terms.residual_norm / sigma) ** 2 + 2 * model.n_obs[..., None] * xp.log(sigma)
    statistics = {"sigma": sigma, "f": f, "f_p": f_tail(f, df_model, terms.df[..., None])}
    statistics |= _criteria(model, misfit, estimates_sigma=False)
    return {name: only(value, terms.defined[..., None]) for name, value in statistics.items()}


def _squares_at_zero(model: Fit) -> Float[Array, "*batch k"]:
    """Zero, with the derivatives of the residual norm's square where that norm is 0."""
    kept = geometry(model)
    squares = xp.where(by_output(model, kept.residual_norm) == 0, by_output(model, model.rss), 0)
    return variation(squares) / xp.where(kept.mean_decay > 0, kept.mean_decay, 1)[..., None]


@at_once
def _vif(model: Fit) -> Float[Array, " p"]:
    factors = invalidate(inflation_root(model), geometry(model).penalised) ** 2
    return only(factors, model.estimable & geometry(model).columns & is_least_squares(model))
