"""Intervals around predictions, under the model's covariance."""

from numbers import Real
from typing import Any, Literal

import numpy as np
from scipy import special

from linreg_fn._inference import predict_interval
from linreg_fn._model import Fit, geometry
from linreg_fn.formula._covariance import Covariance
from linreg_fn.formula._frames import Data, Floats, Mask
from linreg_fn.formula._sample import Sample, residual_df


def read_level(level: object) -> float:
    """A confidence level."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r:.40}.")
    return float(level)


def check_kind(interval: object, sample: Sample) -> None:
    """Refuse an unknown kind of interval, and any for a model whose leverages are not known."""
    if interval is None:
        return
    if not (isinstance(interval, str) and interval in ("confidence", "prediction")):
        raise ValueError(f'interval must be "confidence" or "prediction", not {interval!r:.40}.')
    if sample.groups is not None or sample.z is not None:
        raise ValueError(
            "An interval needs leverages, which a model with fixed effects or instruments does not "
            "have. Effects with few levels can be terms instead, as in C(year)."
        )


def read_precision(weights: Any, frame: Data, rows: Mask) -> Floats | None:
    """The weights of the chosen new `rows`. A missing one is 0, which gives no interval."""
    if weights is None:
        return None
    given = frame.columns([weights])[weights] if isinstance(weights, str) else weights
    try:
        values = np.broadcast_to(np.asarray(given, np.float64), rows.shape)
    except (TypeError, ValueError):
        raise ValueError(
            f"weights must be a column of numbers, one number, or one for each of {len(rows)} rows."
        ) from None
    return np.where(np.isnan(values), 0, values)[rows]


def half_width(
    model: Fit,
    covariance: Covariance,
    x: Floats,
    weights: Floats | None,
    level: float,
    kind: Literal["confidence", "prediction"],
) -> Floats:
    """t·√(xᵀVx + σ²/weight), where a confidence interval lacks the second term."""
    lower, upper = predict_interval(model, x, weights=weights, level=level, kind=kind)
    classical: Floats = (np.asarray(upper) - np.asarray(lower)) / 2
    if covariance.matrix is None:
        return classical
    terms = np.column_stack([np.ones(len(x)), x]) if geometry(model).has_intercept else x
    # The covariance of a term that is not estimable is NaN, and matters only to a row that has it.
    unknown = np.isnan(np.diagonal(covariance.matrix))
    known = ~np.isnan(classical) & ~terms[:, unknown].any(axis=1)
    with np.errstate(all="ignore"):
        variance = np.sum(terms @ np.nan_to_num(covariance.matrix) * terms, axis=1)
        if kind == "prediction":
            variance += float(model.rss) / residual_df(model) / (1 if weights is None else weights)
        t = -special.stdtrit(covariance.df or residual_df(model), (1 - level) / 2)
        return np.where(known, t * np.sqrt(variance), np.nan)
