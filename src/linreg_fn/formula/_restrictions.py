"""Wald tests of a larger model against a smaller one that lies within it.

The larger one's fit X·b is one of the smaller's exactly where the smaller's columns leave nothing
of it: M·X·b = 0. So the restrictions are a basis of the rows of M·X, however either is written.
"""

import numpy as np
import scipy.linalg

from linreg_fn._estimators.panel.identification import regress
from linreg_fn._estimators.panel.instruments import residuals
from linreg_fn._estimators.panel.noise import NoisyRows
from linreg_fn._inference.terms import terms_of
from linreg_fn._solver.fit import Fit, geometry
from linreg_fn.formula._combinations import Combinations
from linreg_fn.formula._frames import Floats
from linreg_fn.formula._regressions import as_numpy

# Pivoting writes a column in multiples of about 1 of the others. One this small is rounding, and
# would involve a term that the restriction does not, which may not be estimable.
_DUST = 1e4 * np.finfo(np.float64).eps


def f_statistic(errors: Combinations, contrast: Floats, value: Floats | float = 0.0) -> float:
    """Wald's, or NaN where there is none, as with more restrictions than clusters."""
    try:
        return float(np.ravel(errors.test(contrast, value).f)[0])
    except ValueError:
        return np.nan


def uncorrelated(errors: Combinations, contrast: Floats, given: Floats) -> Floats:
    """The part of a testable `contrast` that is uncorrelated with another part of it, as in car.

    Its statistic is what `contrast` adds to that of `given`, without a difference that cancels.
    """
    contrast, given = (errors.balance(rows) @ rows for rows in (contrast, given))
    if errors.covariance is None:
        factor = np.asarray(terms_of(errors.model).factor)
        between = (given @ factor) @ (contrast @ factor).T
    else:
        matrix = np.nan_to_num(errors.covariance.matrix)
        between = errors.rotated(given) @ matrix @ errors.rotated(contrast).T
    return np.asarray(np.linalg.svd(between)[2][len(given) :] @ contrast)


def left_over(rows: NoisyRows) -> tuple[Floats, Fit]:
    """√weight·M·y for the features of `rows`, with 0 where that is only noise, and their fit."""
    model = as_numpy(regress(rows))
    left = as_numpy(residuals(model, rows))
    values = np.sqrt(rows.row_weights)[:, None] * left.values
    return np.where(geometry(model).residual_norm > left.noise, values, 0), model


def restrictions(left: Floats, df: int, target: Floats | None = None) -> tuple[Floats, Floats]:
    """C and d, for which C·b = d says what left·b = target does. `left` has the rank `df`.

    Each row of C gives one term by others. So terms that are simply left out give rows of I.
    """
    involved = np.flatnonzero(left.any(axis=0))
    sizes = np.abs(left[:, involved]).max(axis=0)
    columns, contrast = left[:, involved] / sizes, np.eye(left.shape[1])[involved]
    if len(involved) < df:  # They are lost in noise, and no test takes NaN.
        return np.full((df, left.shape[1]), np.nan), np.zeros(df)
    if len(involved) == df and target is None:
        return contrast, np.zeros(df)
    q, triangle, order = scipy.linalg.qr(columns, mode="economic", pivoting=True)
    right = np.zeros(df) if target is None else q[:, :df].T @ target
    solved = scipy.linalg.solve_triangular(triangle[:df, :df], np.c_[triangle[:df], right])
    multiples = np.where(np.abs(solved[:, :-1]) > _DUST, solved[:, :-1], 0)
    return multiples @ (sizes[:, None] * contrast)[order], solved[:, -1]
