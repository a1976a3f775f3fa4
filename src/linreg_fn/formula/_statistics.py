"""The statistics of a whole model, from auxiliary regressions."""

from typing import Any

import numpy as np
from scipy.linalg import norm

from linreg_fn._inference import Inference
from linreg_fn._model import Fit, geometry, predict
from linreg_fn.formula._frames import Floats
from linreg_fn.formula._sample import Sample, residual_df

Statistics = dict[str, Any]


def summarise(
    model: Fit, inference: Inference, sample: Sample, residuals: Floats
) -> tuple[Statistics, Floats]:
    """The statistics, and the fitted values.

    With instruments, fixest's fitted values and R² are those of the second stage, y on x̂.
    """
    tests: Statistics = {}
    unexplained = residuals
    if sample.z is not None:
        tests, first_residuals = _test_instruments(sample, sample.z, residuals)
        unexplained = residuals + first_residuals @ np.asarray(model.coef[: sample.endogenous])
    with np.errstate(all="ignore"):  # An exact fit or a constant response gives NaN.
        statistics = {
            "n_obs": len(residuals),
            **_explained(model, inference, sample, unexplained),
            **{name: float(getattr(inference, name)) for name in ("f", "aic", "bic")},
            **_test_residuals(sample, sample.scaled(residuals)),
        }
    return statistics | tests, sample.y - unexplained


def _f_statistic(smaller: Fit, larger: Fit) -> Floats:
    """The classical F for the terms that `larger` adds, for each output."""
    added = residual_df(smaller) - residual_df(larger)
    gain = np.maximum(np.asarray(smaller.rss) - np.asarray(larger.rss), 0)
    if added <= 0 or residual_df(larger) <= 0:
        return np.full(np.shape(gain), np.nan)
    with np.errstate(all="ignore"):
        return np.asarray(gain / added / (np.asarray(larger.rss) / residual_df(larger)))


def _explained(model: Fit, inference: Inference, sample: Sample, residuals: Floats) -> Statistics:
    """R's R², or with effects or instruments fixest's, which counts the effects as explaining."""
    if sample.z is None and sample.groups is None:
        return {"r2": float(inference.r2), "adjusted_r2": float(inference.adjusted_r2)}
    left = np.float64(norm(sample.scaled(residuals)))
    total = norm(sample.scaled(sample.y - np.average(sample.y, weights=sample.weights)))
    unexplained = float((left / total) ** 2) if np.ptp(sample.y) else np.nan
    df_total = len(residuals) - (sample.intercept or sample.groups is not None)
    r2 = {"r2": 1 - unexplained, "adjusted_r2": 1 - unexplained * df_total / residual_df(model)}
    if sample.groups is None:
        return r2
    # The core's R² is within the effects. With instruments it is that of y − x·coef.
    within = inference.r2 if sample.z is None else 1 - (left / geometry(model).y_norm) ** 2
    return r2 | {"within_r2": float(within)}


def _test_residuals(sample: Sample, scaled: Floats) -> Statistics:
    """Koenker's n·R² of the squares on the exogenous variables, and Durbin and Watson's d."""
    if not (size := np.abs(scaled).max()):
        return {"breusch_pagan": np.nan, "durbin_watson": np.nan}
    scaled = scaled / size
    plain = sample._replace(weights=None, groups=None, intercept=True)
    rss = np.asarray(plain.regress(sample.x if sample.z is None else sample.z, scaled**2).rss)
    n = len(scaled)
    return {
        "breusch_pagan": float(n * np.maximum(1 - rss / (n * np.var(scaled**2)), 0)),
        "durbin_watson": float(np.sum(np.diff(scaled) ** 2) / np.sum(scaled**2)),
    }


def _test_instruments(sample: Sample, z: Floats, residuals: Floats) -> tuple[Statistics, Floats]:
    """The classical tests of instruments, and the residuals of the first stage."""
    endogenous, exogenous = np.split(sample.x, [sample.endogenous], axis=1)
    first, within = sample.regress(z, endogenous), sample.within()
    assert within.z is not None
    first_residuals = within.x[:, : sample.endogenous] - np.asarray(predict(first, within.z))

    ordinary = sample.regress(sample.x, sample.y)
    augmented = sample.regress(np.column_stack([sample.x, endogenous - first_residuals]), sample.y)
    sargan = np.nan
    if first.rank > ordinary.rank and (total := norm(sample.scaled(residuals)) ** 2):
        sargan = len(residuals) * max(1 - float(sample.regress(z, residuals).rss) / total, 0)
    tests = {
        "first_stage_f": tuple(_f_statistic(sample.regress(exogenous, endogenous), first).tolist()),
        "sargan": float(sargan),
        "wu_hausman": float(_f_statistic(ordinary, augmented)),
    }
    return tests, first_residuals
