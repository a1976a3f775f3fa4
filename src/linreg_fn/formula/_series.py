"""`lm(ar=)`: one series without gaps, and the autoregression of its errors, by REML."""

from dataclasses import replace
from numbers import Integral

import numpy as np
from scipy import optimize

from linreg_fn._data.status import Status
from linreg_fn._estimators.autoregression import coefficients_of
from linreg_fn._estimators.gls import GLS
from linreg_fn._estimators.panel.identification import fit_independent
from linreg_fn._estimators.panel.noise import as_given
from linreg_fn._inference.posterior import posterior
from linreg_fn._inference.results import Inference
from linreg_fn._inference.terms import is_exact
from linreg_fn._runtime.namespace import as_operand
from linreg_fn._solver.conclusion import in_callers_form
from linreg_fn._solver.fit import Fit, geometry
from linreg_fn.formula._errors import Choice
from linreg_fn.formula._frames import Floats
from linreg_fn.formula._regressions import ModelMatrix, as_numpy, residual_df, take_out_effects
from linreg_fn.formula._selection import Roles, Selection
from linreg_fn.formula._syntax import Formula

# The search takes some m² fits for the order m.
MAX_ORDER = 52
# It works on atanh κ, for the partial correlations κ. This far out, 1 − |κ| is about 10⁻⁸.
_EDGE = 9.5
# The criterion is per row, and its curvature about 1. Its differences err by a hundredth of this.
_LEAST_SLOPE = 1e-9
# With several κ near the edge, φ may round to no stationary process. This is above any criterion.
_UNUSABLE = 1e3
# The search starts after so many fits, each with the κ of the last one's residuals, up to a limit.
_ROUNDS, _CLEAR = 3, 0.999


def read_order(ar: object, formula: Formula, roles: Roles, choice: Choice) -> int:
    """The order, or 0 for independent errors."""
    if ar is None:
        return 0
    if isinstance(ar, bool) or not isinstance(ar, Integral) or not 0 <= int(ar) <= MAX_ORDER:
        raise ValueError(
            f"ar must be the order of the autoregression, a whole number up to {MAX_ORDER}, not "
            f"{ar!r:.40}. For coefficients that are known, use fit_gls."
        )
    others = {
        "weights": roles.weights,
        "counts": roles.counts,
        "fixed effects": formula.effects,
        "instruments": formula.endogenous,
        "a robust covariance, clusters or lags": choice.name != "classical",
    }
    for name in (name for name, given in others.items() if given and ar):
        raise ValueError(f"ar models the errors of one plain series, and cannot go with {name}.")
    return int(ar)


def check_series(rows: Selection) -> None:
    """Refuse rows that are not consecutive periods of one series."""
    positions = np.flatnonzero(rows.used)
    if rows.units is not None and rows.units.any():
        raise ValueError("ar takes one series, but unit names several. Fit each apart.")
    periods = positions if rows.periods is None else rows.periods
    order = np.argsort(periods)
    for at in np.flatnonzero(np.diff(periods[order]) != 1)[:1]:
        before, after = positions[order[at : at + 2]]
        cause = "are dropped rows" if rows.periods is None else "is a gap in time or a dropped row"
        raise ValueError(
            f"ar takes a series without gaps, but there {cause} between rows {before} and "
            f"{after}. Fit one stretch of it, or use Newey-West errors by lags= and time=."
        )


def with_autoregression(matrix: ModelMatrix, order: int) -> ModelMatrix:
    """`matrix`, with the `ar` of most evidence under a flat prior on the terms. That is REML."""
    within, n = take_out_effects(matrix), len(matrix.y)
    ordinary = as_numpy(fit_independent(as_given(within.rows, intercept=matrix.intercept))[0])
    if residual_df(ordinary) <= order or np.asarray(is_exact(ordinary)).all():
        raise ValueError(
            f"ar={order} cannot be estimated: the terms leave nothing of the series, or only "
            f"{residual_df(ordinary)} degrees of freedom."
        )
    independent = np.asarray(geometry(ordinary).columns)
    # REML sees only the residuals. In their place and unit, y adds no rounding to the criterion.
    residuals = matrix.y - matrix.x @ ordinary.coef[:, 0] - ordinary.intercept
    series = matrix._replace(y=residuals / np.abs(residuals).max())

    def fit_at(point: Floats) -> Fit:
        ar = coefficients_of(as_operand(np.tanh(np.clip(point, -_EDGE, _EDGE))))
        return take_out_effects(series._replace(ar=np.asarray(ar))).regress(independent)

    def criterion(point: Floats) -> float:
        if (model := fit_at(point)).status != Status.OK:
            return _UNUSABLE
        return -float(posterior(in_callers_form(model, within.rows.source, GLS)).log_evidence) / n

    # The criterion is flat towards a unit root, where a search from afar may be stranded.
    start = np.zeros(order)
    for _ in range(_ROUNDS):
        if (model := fit_at(start)).status == Status.OK:
            left = series.y - series.x @ model.coef[:, 0] - model.intercept
            start = np.arctanh(_burg(left[matrix.in_time], order))
    found = optimize.minimize(criterion, start, method="BFGS", jac="3-point", tol=_LEAST_SLOPE)
    edges = np.where(np.eye(order, dtype=bool), np.copysign(_EDGE, found.x), found.x)
    if min(map(criterion, edges)) <= found.fun + _LEAST_SLOPE:
        raise ValueError(
            "The errors are not stationary: their likelihood is greatest at a unit root. Fit the "
            "differences instead, as in diff(y) ~ diff(x)."
        )
    if not found.jac @ found.hess_inv @ found.jac <= _LEAST_SLOPE:  # Twice what is left to gain.
        raise ValueError(f"The search for ar={order} did not converge. Try a lower order.")
    return matrix._replace(ar=np.asarray(coefficients_of(as_operand(np.tanh(found.x)))))


def _burg(series: Floats, order: int) -> Floats:
    """Burg's estimates of the partial correlations, kept clear of ±1."""
    forward, backward, found = series, series, []
    for _ in range(order):
        forward, backward = forward[1:], backward[:-1]
        squares = forward @ forward + backward @ backward
        found.append(kappa := np.clip(2 * (forward @ backward) / (squares or 1), -_CLEAR, _CLEAR))
        forward, backward = forward - kappa * backward, backward - kappa * forward
    return np.array(found)


def counting(order: int, table: Inference) -> Inference:
    """The table, with that many more parameters in its criteria."""
    bic = table.bic + order * np.log(table._caption.n_obs)
    return as_numpy(replace(table, aic=table.aic + 2 * order, bic=bic)) if order else table
