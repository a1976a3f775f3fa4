"""Features that were stored in float32, in a problem that is otherwise in float64.

A temperature in Celsius and in Kelvin differ by a constant, and by the rounding of each. float64
takes that rounding for data, and fits it with huge coefficients. So the solver judges such features
in float32 as well, and where they are dependent only there, the fit is made there.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linreg_fn._data.precision import FLOAT32
from linreg_fn._data.rows import Rows
from linreg_fn._data.status import Status
from linreg_fn._runtime.placement import Numbers
from linreg_fn._solver.fit import Fit, Geometry, geometry
from linreg_fn._solver.least_squares import least_squares_in_numpy

_Floats = NDArray[np.float64]


class Rounded(NamedTuple):
    """A problem in float32 and its solution, with the geometry of the original in float64."""

    rows: Rows
    ridge: Numbers | None
    model: Fit
    original: Geometry

    def restore(self, coef: _Floats) -> tuple[_Floats, _Floats]:
        """The original's coefficients and intercept, from coefficients for `rows`."""
        coef = coef * _y_unit(self.original)
        return coef, np.asarray(self.original.y_mean) - np.asarray(self.original.x_mean) @ coef


def dependent_in_float32(
    rows: Rows, ridge: Numbers | None, model: Fit, single: NDArray[np.bool_]
) -> Rounded | None:
    """The problem in float32, if the features in `single` have less rank there than in `model`.

    That is the fit of `rows` and `ridge`, and all arrays are NumPy's.
    """
    if not single.any():
        return None
    rounded = _in_float32(rows, ridge, geometry(model), single)
    there = least_squares_in_numpy(*rounded, intercept=geometry(model).has_intercept)
    lower = there.status == Status.RANK_DEFICIENT and there.rank < model.rank
    # Features that came in float64 may not have survived the cast, which proves nothing.
    if lower and (single & ~there.estimable).any():
        return Rounded(*rounded, there, geometry(model))
    return None


def _in_float32(
    rows: Rows, ridge: Numbers | None, kept: Geometry, single: NDArray[np.bool_]
) -> tuple[Rows, Numbers | None]:
    """What came in float64 is centred, to keep its spread. y and the weights get units near 1."""
    weight_unit = np.asarray(kept.weight_sum) / len(rows.x)
    with np.errstate(all="ignore"):
        x: Any = rows.x.astype(FLOAT32)
        if not single.all():
            x[:, ~single] = np.asarray(rows.x)[:, ~single] - np.asarray(kept.x_mean)[~single]
        y = ((np.asarray(rows.y) - kept.y_mean) / _y_unit(kept)).astype(FLOAT32)
        weights, ridge = (
            None if values is None else np.asarray(np.asarray(values) / weight_unit, FLOAT32)
            for values in (rows.weights, ridge)
        )
    arrays: dict[str, Any] = {"x": x, "y": y, "weights": weights}
    return replace(rows, **arrays), ridge


def _y_unit(kept: Geometry) -> _Floats:
    norm = np.asarray(kept.y_norm)
    return np.where(norm > 0, norm / np.sqrt(kept.weight_sum), 1)
