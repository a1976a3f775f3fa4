"""The statistics of a whole model, from auxiliary regressions."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import norm

from linreg_fn._data.rows import Rows
from linreg_fn._estimators.panel.identification import regress
from linreg_fn._estimators.panel.instruments import TwoStages, residuals
from linreg_fn._estimators.panel.noise import NoisyColumns, NoisyRows
from linreg_fn._inference.results import Inference
from linreg_fn._solver.fit import Fit, geometry, take_outputs
from linreg_fn._solver.least_squares import least_squares
from linreg_fn.formula._combinations import Combinations, combinations_of
from linreg_fn.formula._errors import Errors
from linreg_fn.formula._families import summarise_family
from linreg_fn.formula._frames import Floats
from linreg_fn.formula._regressions import Estimation, ModelMatrix, Within, as_numpy, residual_df
from linreg_fn.formula._restrictions import f_statistic, left_over, restrictions

Statistics = dict[str, Any]


def summarise(
    found: Estimation, inference: Inference, errors: Errors, within: Within
) -> tuple[Statistics, Floats, Floats]:
    """The statistics, the fitted values and the residuals.

    With instruments, fixest's fitted values and R² are those of the second stage, y on x̂.
    """
    model, rows, matrix = found.fit, within.rows, errors.matrix
    if matrix.outcomes is not None:
        return summarise_family(model, inference, matrix)
    left: Floats = np.asarray(rows.x @ model.coef)
    left += model.intercept
    np.subtract(rows.y[:, 0], left, out=left)
    tests: Statistics = {} if matrix.ar is None else {"ar": tuple(matrix.ar.tolist())}
    unexplained = left
    if found.stages is not None:
        tests, first_residuals = _test_instruments(found.stages, within, errors)
        unexplained = left + first_residuals @ np.asarray(model.coef[: matrix.endogenous])
    with np.errstate(all="ignore"):  # An exact fit or a constant response gives NaN.
        statistics = {
            "n_obs": int(model.n_obs),
            **_explained(model, inference, matrix, unexplained),
            **{name: float(getattr(inference, name)) for name in ("f", "aic", "bic")},
            **_test_residuals(matrix, matrix.scaled(left)),
        }
    fitted = matrix.y - unexplained
    return statistics | tests, fitted if matrix.offset is None else fitted + matrix.offset, left


def _f_statistic(smaller: Fit, larger: Fit) -> Floats:
    """The classical F for the terms that `larger` adds, for each output."""
    added = residual_df(smaller) - residual_df(larger)
    gain = np.maximum(np.asarray(smaller.rss) - np.asarray(larger.rss), 0)
    if added <= 0 or residual_df(larger) <= 0:
        return np.full(np.shape(gain), np.nan)
    with np.errstate(all="ignore"):
        return np.asarray(gain / added / (np.asarray(larger.rss) / residual_df(larger)))


def _explained(model: Fit, inference: Inference, matrix: ModelMatrix, misfit: Floats) -> Statistics:
    """R's R², or with effects or instruments fixest's, which counts the effects as explaining."""
    if matrix.instruments is None and matrix.groups is None:
        return {"r2": float(inference.r2), "adjusted_r2": float(inference.adjusted_r2)}
    left = np.float64(norm(matrix.scaled(misfit)))
    total = norm(matrix.scaled(matrix.y - np.average(matrix.y, weights=matrix.weights)))
    unexplained = float((left / total) ** 2) if np.ptp(matrix.y) else np.nan
    df_total = int(model.n_obs) - (matrix.intercept or matrix.groups is not None)
    r2 = {"r2": 1 - unexplained, "adjusted_r2": 1 - unexplained * df_total / residual_df(model)}
    if matrix.groups is None:
        return r2
    # The core's R² is within the effects. With instruments it is that of y − x·coef.
    within = (
        inference.r2 if matrix.instruments is None else 1 - (left / geometry(model).y_norm) ** 2
    )
    return r2 | {"within_r2": float(within)}


def _test_residuals(matrix: ModelMatrix, scaled: Floats) -> Statistics:
    """Koenker's n·R² of the squares on the exogenous variables, and Durbin and Watson's d."""
    if not (size := max(scaled.max(), -scaled.min())):
        return {"breusch_pagan": np.nan, "durbin_watson": np.nan}
    copies = matrix.counts
    scaled = scaled / size if copies is None else scaled / size / np.sqrt(copies)
    squares: Any = matrix.exogenous, scaled[:, None] ** 2, copies
    model = as_numpy(least_squares(Rows(*squares), intercept=True))
    kept = geometry(model)
    n, unexplained = kept.weight_sum, model.rss[0] / kept.y_norm[0] ** 2
    steps = np.diff(scaled)
    if matrix.periods is not None:  # In the order of time, within each unit.
        units = np.zeros(len(scaled)) if matrix.units is None else matrix.units
        order = np.lexsort((matrix.periods, units))
        steps = np.diff(scaled[order])[np.diff(units[order]) == 0]
    return {
        "breusch_pagan": float(n * np.maximum(1 - unexplained, 0)),
        "durbin_watson": float(steps @ steps / (n * kept.y_mean[0])),
    }


def _test_instruments(
    stages: TwoStages, within: Within, errors: Errors
) -> tuple[Statistics, Floats]:
    """The tests of instruments, and the first stage's residuals of the endogenous regressors."""
    rows, z, count = within.rows, within.z, errors.matrix.endogenous
    assert isinstance(rows, NoisyRows)
    assert z is not None
    (endogenous, exogenous), y, first = rows.features.split(count), rows.targets, stages.first

    def fit_of(outputs: NoisyColumns, on: NoisyColumns) -> Fit:
        return as_numpy(regress(rows.posing(on, outputs)))

    ordinary = fit_of(y, on=rows.features)
    augmented = fit_of(y, on=rows.features.beside(stages.predicted.features.split(count)[0]))
    sargan = np.nan
    if first.rank > ordinary.rank and (total := stages.fit.rss.item()):
        left = fit_of(residuals(stages.fit, rows), on=z).rss.item()
        sargan = int(stages.fit.n_obs) * max(1 - left / total, 0)
    strengths = _strengths(
        take_outputs(first, slice(count)), rows.posing(z, endogenous), exogenous, errors
    )
    tests = {
        "first_stage_f": tuple(strengths),
        "sargan": float(sargan),
        "wu_hausman": _f_statistic(ordinary, augmented).item(),
    }
    return tests, np.asarray(
        residuals(first, rows.posing(stages.instruments, rows.features)).values
    )[:, :count]


def _strengths(first: Fit, rows: NoisyRows, exogenous: NoisyColumns, errors: Errors) -> list[float]:
    """The F of the instruments in the `first` stage of each output, with the model's errors."""
    if errors.choice.name == "classical" or residual_df(first) <= 0:
        return _f_statistic(as_numpy(regress(rows.posing(exogenous, rows.targets))), first).tolist()  # type: ignore[no-any-return]
    left, without = left_over(rows.posing(exogenous, rows.features))
    df = int(first.rank) - int(without.rank)
    contrast = restrictions(np.where(geometry(first).columns, left, 0), df)[0]
    contrast = np.pad(contrast, ((0, 0), (int(rows.intercept), 0)))
    matrix = errors.matrix._replace(x=errors.matrix.exogenous, instruments=None, endogenous=0)
    covariance = errors.covariance(first, rows, matrix.x)
    assert covariance is not None

    def of_output(at: int) -> Combinations:
        stage = errors._replace(matrix=matrix._replace(y=errors.matrix.x[:, at]))
        own = replace(covariance, matrix=covariance.matrix[..., at : at + 1])
        return combinations_of(take_outputs(first, slice(at, at + 1)), own, stage)

    return [f_statistic(of_output(at), contrast) for at in range(rows.y.shape[1])]
