"""Intervals around predictions, under the model's covariance."""

from numbers import Real
from typing import Any, Literal

import numpy as np

from linreg_fn._data.foreign import join_masks
from linreg_fn._inference.distributions import t_critical
from linreg_fn._inference.intervals import predict_interval
from linreg_fn._runtime.namespace import as_operand
from linreg_fn._solver.fit import Fit, geometry
from linreg_fn.formula._combinations import Combinations
from linreg_fn.formula._frames import Data, Floats, Mask
from linreg_fn.formula._regressions import residual_df


def read_level(level: object) -> float:
    """A confidence level."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r:.40}.")
    return float(level)


def check_kind(interval: object, model: Fit) -> None:
    """Refuse an unknown kind of interval, and any for a model whose leverages are not known."""
    if interval is None:
        return
    if not (isinstance(interval, str) and interval in ("confidence", "prediction")):
        raise ValueError(f'interval must be "confidence" or "prediction", not {interval!r:.40}.')
    check_leverages("An interval", model)
    if interval == "prediction" and (family := geometry(model).estimator.loss):
        raise ValueError(
            f"A {family} model has no interval of prediction, since its errors are not normal. "
            'The "confidence" interval covers its mean.'
        )


def check_leverages(what: str, model: Fit) -> None:
    """Refuse `what` for a model whose leverages are not known."""
    if geometry(model).estimator.no_leverages:
        raise ValueError(
            f"{what} needs leverages, which a model with fixed effects or instruments does not "
            "have. Effects with few levels can be terms instead, as in C(year)."
        )


def read_precision(weights: Any, frame: Data, rows: Mask) -> Floats | None:
    """The weights of the chosen new `rows`. A missing one is 0, which gives no interval."""
    if weights is None:
        return None
    given = frame.columns([weights])[weights] if isinstance(weights, str) else weights
    try:
        filled = np.ma.filled(np.ma.asarray(join_masks(given), np.float64), np.nan)
        values = np.broadcast_to(filled, rows.shape)
    except (TypeError, ValueError):
        raise ValueError(
            f"weights must be a column of numbers, one number, or one for each of {len(rows)} rows."
        ) from None
    return np.where(np.isnan(values), 0, values)[rows]


def half_width(
    errors: Combinations,
    x: Floats,
    weights: Floats | None,
    level: float,
    kind: Literal["confidence", "prediction"],
) -> Floats:
    """t·√(xᵀVx + σ²/weight) on the link, where a confidence interval lacks the second term."""
    model, covariance = errors.model, errors.covariance
    terms = np.column_stack([np.ones(len(x)), x]) if geometry(model).has_intercept else x
    if geometry(model).estimator.loss:
        return np.asarray(errors.estimate(np.zeros(len(x)), terms, level).upper)
    lower, upper = predict_interval(model, x, weights=weights, level=level, kind=kind)
    classical: Floats = (np.asarray(upper) - np.asarray(lower)) / 2
    if covariance is None:
        return classical
    with np.errstate(all="ignore"):
        terms = errors.rotated(terms)
        # A term's covariance that is NaN matters only to a row that has the term.
        known = ~np.isnan(classical) & ~terms[:, np.isnan(np.diagonal(covariance))].any(axis=1)
        variance = np.sum(terms @ np.nan_to_num(covariance.matrix) * terms, axis=1)
        if kind == "prediction":
            variance += float(model.rss) / residual_df(model) / (1 if weights is None else weights)
        t = t_critical(as_operand(np.array(1 - level)), covariance.df)
        half: Floats = np.asarray(t) * np.sqrt(variance)
        return np.where(known & ~errors.has_vanished(half, classical), half, np.nan)
