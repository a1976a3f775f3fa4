"""Intervals for new rows."""

import math
from typing import Literal

import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._core.predict import has_offset
from linreg_fn._data.arguments import Counts, read_features
from linreg_fn._data.reading import check_indexes
from linreg_fn._data.table import ArrayLike
from linreg_fn._inference import arguments
from linreg_fn._inference.distributions import critical_value
from linreg_fn._inference.terms import by_output, combine, is_estimable, terms_of
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._runtime.linalg import matmul, norm
from linreg_fn._runtime.namespace import invalidate, only, xp, zero_unless
from linreg_fn._runtime.placement import Numbers, check_room, is_traced, unsplit
from linreg_fn._solver.fit import Fit, geometry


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
    its prediction. `fit_glm` has only the confidence interval, made on the link and mapped back.

    Args:
        model: A fit, as for `infer`, without fixed effects or instruments.
        x: New rows, as for `predict`.
        weights: The precision of each new row, on the scale of the fit's weights, or one for all.
            It is 1 by default, but a prediction interval needs it if the fit had a live weight
            other than 1. Masks, counts and decay are no weights. It cannot be `Counts`.
        level: The confidence level.
        kind: "prediction" covers a new observation. "confidence" covers its mean, and so lacks
            the term 1/weight.

    Raises:
        ValueError: If `weights` is needed and missing. A traced fit gives NaN.

    Examples:
        >>> from linreg_fn import fit, predict_interval
        >>> model = fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5])
        >>> lower, upper = predict_interval(model, [6])
        >>> print(f"{lower[0]:.2f} to {upper[0]:.2f}")
        1.08 to 9.32
    """
    arguments.check_model(model, "predict_interval", classical=True)
    arguments.check_has_leverages(
        model, "predict_interval", "`infer` gives intervals for the coefficients."
    )
    if kind not in ("prediction", "confidence"):
        raise ValueError(f'kind must be "prediction" or "confidence", not {kind!r}.')
    if kind == "prediction":
        arguments.check_has_scores(model, "An interval of prediction")
        arguments.check_is_squares(model, 'Unlike kind="confidence", an interval of prediction')
    if has_offset(model):
        raise ValueError(
            "model was fitted with an offset, which predict_interval does not take. Use "
            "delta_method, or the predict method of linreg_fn.formula.glm's model."
        )
    rows = unsplit(read_features(x, model.coef, model.feature_names))
    check_indexes(x=x, weights=weights)
    precision = None if weights is None else _read_precision(weights, model, rows.shape[:-1])
    tail, noisy = arguments.read_tail(level, model), kind == "prediction"
    if weights is None and noisy and not is_traced(model) and np.asarray(geometry(model).weighted):
        raise ValueError(
            "model was fitted with weights, so a prediction interval needs those of the new rows. "
            "Pass weights=, on the scale of the fit's. A confidence interval needs none."
        )
    check_room(*2 * [(rows.shape[:-1] + model.rss.shape, rows.dtype)])
    return _interval(arguments.unnamed(model), rows, precision, tail, noisy=noisy)


def _read_precision(weights: object, model: Fit, shape: tuple[int, ...]) -> Numbers:
    if isinstance(weights, Counts):
        raise TypeError(
            "The weights of new rows are precisions, not Counts: all copies of a row have the same "
            "interval. Pass the precision of one copy, or m times that for the mean of m copies."
        )
    precision = arguments.read_numbers(weights, "weights", model)
    if precision.shape not in ((), shape):
        raise ValueError(
            f"weights must have shape {shape}, one for each row of x, not {precision.shape}."
        )
    if not is_traced(precision):
        values = np.ravel(np.asarray(precision))
        for row in np.flatnonzero(~np.isfinite(values) | (values < 0))[:1]:
            raise ValueError(
                f"weights must be finite and not negative, but row {row} has {values[row]:g}."
            )
    return precision


@at_once
def _interval(
    model: Fit,
    x: Float[Array, "*n p"],
    given: Float[Array, "..."] | None,
    tail: Float[Array, ""],
    *,
    noisy: bool,
) -> tuple[Array, Array]:
    kept, terms = geometry(model), terms_of(model)
    rows = zero_unless(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), kept.columns[None])
    weights = xp.broadcast_to(xp.ones_like(tail) if given is None else given, x.shape[:-1]).ravel()
    live = xp.isfinite(rows).all(axis=1) & xp.isfinite(weights) & (weights > 0)
    # Like `predict`, this answers in the precision of x where that is more than the model's.
    x_mean, y_mean, coef = (a.astype(x.dtype) for a in (kept.x_mean, kept.y_mean, model.coef))
    centred = zero_unless(rows - x_mean[None], live[:, None])
    prediction = by_output(model, y_mean)[None] + matmul(centred, by_output(model, coef))

    centred, ones = centred.astype(tail.dtype), xp.ones_like(weights)
    noise = float(noisy) / xp.sqrt(xp.where(live, weights, 1))
    sources = xp.concatenate([combine(model, ones, centred), noise[:, None]], axis=1)
    critical, has_critical = critical_value(tail, terms.df)
    half_width = (critical * xp.outer(norm(sources, axis=1), terms.sigma)).astype(x.dtype)
    if noisy and given is None:
        half_width = invalidate(half_width, kept.weighted)
    known = live & is_estimable(model, ones, centred) & terms.defined & has_critical
    mean = kept.estimator.inverse_link or (lambda eta: eta)
    lower, upper = (
        only(mean(limit), known[:, None]).reshape(x.shape[:-1] + model.rss.shape)
        for limit in (prediction - half_width, prediction + half_width)
    )
    return lower, upper
