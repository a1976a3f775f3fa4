"""Intervals for new rows."""

import math
import warnings
from functools import partial
from typing import Literal

import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._inference import arguments
from linreg_fn._inference.distributions import critical_value
from linreg_fn._inference.terms import by_output, combine, is_estimable, only, terms_of, zero_unless
from linreg_fn._inputs import (
    ArrayLike,
    Numbers,
    caller_level,
    check_indexes,
    is_traced,
    read_features,
    unsplit,
)
from linreg_fn._model import Fit, geometry
from linreg_fn._numerics import at_once, xp
from linreg_fn._numerics.linalg import epsilon, matmul, norm

# Sums of weights of 0 and 1 are exact but for a few roundings of the total.
_UNIT_WEIGHT_EPS = 8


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
        model: A fit, as for `infer`, without fixed effects or instruments.
        x: New rows, as for `predict`.
        weights: The precision of each new row, 1 by default, on the scale of the fit's weights.
        level: The confidence level.
        kind: "prediction" covers a new observation. "confidence" covers its mean, and so lacks
            the term 1/weight.

    Warns:
        UserWarning: If a concrete fit had weights, and a prediction interval is given none.

    Examples:
        >>> from linreg_fn import fit, predict_interval
        >>> model = fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5])
        >>> lower, upper = predict_interval(model, [6])
        >>> print(f"{lower[0]:.2f} to {upper[0]:.2f}")
        1.08 to 9.32
    """
    arguments.check_model(model, "predict_interval")
    arguments.check_has_leverages(
        model, "predict_interval", "`infer` gives intervals for the coefficients."
    )
    if kind not in ("prediction", "confidence"):
        raise ValueError(f'kind must be "prediction" or "confidence", not {kind!r}.')
    rows = unsplit(read_features(x, model.coef, model.feature_names))
    check_indexes(x=x, weights=weights)
    precision = _read_precision(1.0 if weights is None else weights, model, rows.shape[:-1])
    tail = arguments.read_tail(level, model)
    if weights is None and kind == "prediction" and _had_weights(model):
        warnings.warn(
            "model was fitted with weights, and predict_interval was given none, so it takes each "
            "new row to have weight 1. Pass weights=, on the scale of the fit's, or weights=1 to "
            'confirm it. kind="confidence" needs none.',
            stacklevel=caller_level(),
        )
    return _interval(arguments.unnamed(model), rows, precision, tail, noisy=kind == "prediction")


def _read_precision(weights: object, model: Fit, shape: tuple[int, ...]) -> Numbers:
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


def _had_weights(model: Fit) -> bool:
    """Whether a concrete fit had a live row of a weight other than 1.

    The arithmetic and the geometric mean are both 1 only if every weight is.
    """
    sums = model.n_obs, geometry(model).weight_sum, geometry(model).log_weight_sum
    if is_traced(sums):
        return False
    n, total, log_total = (float(np.asarray(value)) for value in sums)
    return max(abs(total - n), abs(log_total)) > _UNIT_WEIGHT_EPS * epsilon(model.coef) * n


@partial(at_once, static_argnames=["noisy"])
def _interval(
    model: Fit,
    x: Float[Array, "*n p"],
    weights: Float[Array, "..."],
    tail: Float[Array, ""],
    *,
    noisy: bool,
) -> tuple[Array, Array]:
    shape, terms = geometry(model), terms_of(model)
    rows = zero_unless(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), shape.columns[None])
    weights = xp.broadcast_to(weights, x.shape[:-1]).ravel()
    live = xp.isfinite(rows).all(axis=1) & xp.isfinite(weights) & (weights > 0)
    # Like `predict`, this answers in the precision of x where that is more than the model's.
    x_mean, y_mean, coef = (a.astype(x.dtype) for a in (shape.x_mean, shape.y_mean, model.coef))
    centred = zero_unless(rows - x_mean[None], live[:, None])
    prediction = by_output(model, y_mean)[None] + matmul(centred, by_output(model, coef))

    centred, ones = centred.astype(tail.dtype), xp.ones_like(weights)
    noise = float(noisy) / xp.sqrt(xp.where(live, weights, 1))
    sources = xp.concatenate([combine(model, ones, centred), noise[:, None]], axis=1)
    critical, has_critical = critical_value(tail, terms.df)
    half_width = (critical * xp.outer(norm(sources, axis=1), terms.sigma)).astype(x.dtype)
    known = live & is_estimable(model, ones, centred) & terms.defined & has_critical
    lower, upper = (
        only(limit, known[:, None]).reshape(x.shape[:-1] + model.rss.shape)
        for limit in (prediction - half_width, prediction + half_width)
    )
    return lower, upper
