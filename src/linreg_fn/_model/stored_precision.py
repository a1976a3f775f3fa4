"""Features that were stored in float32, in a problem that is otherwise in float64.

A temperature in Celsius and in Kelvin differ by a constant, and by the rounding of each. float64
takes that rounding for data, and fits it with huge coefficients. So the solver judges such features
in float32 as well, and where they are dependent only there, the fit is made there.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from linreg_fn._inputs import FLOAT32, Problem, Status
from linreg_fn._solver import Geometry, Solution

_Floats = NDArray[np.float64]


class Rounded(NamedTuple):
    """A problem in float32 and its solution, with the geometry of the original in float64."""

    problem: Problem
    solution: Solution
    original: Geometry

    def restore(self, coef: _Floats) -> tuple[_Floats, _Floats]:
        """The original's coefficients and intercept, from coefficients for `problem`."""
        coef = coef * _y_unit(self.original)
        return coef, np.asarray(self.original.y_mean) - np.asarray(self.original.x_mean) @ coef


def dependent_in_float32(
    problem: Problem,
    solution: Solution,
    single: NDArray[np.bool_],
    solve: Callable[[Problem], Solution],
) -> Rounded | None:
    """`problem` in float32, if the features in `single` have less rank there than in `solution`.

    `solve` gave that solution, and its arrays are NumPy's.
    """
    if not single.any():
        return None
    rounded = _in_float32(problem, solution.geometry, single)
    there = solve(rounded)
    lower = there.status == Status.RANK_DEFICIENT and there.rank < solution.rank
    # Features that came in float64 may not have survived the cast, which proves nothing.
    if lower and (single & ~there.estimable).any():
        return Rounded(rounded, there, solution.geometry)
    return None


def _in_float32(problem: Problem, geometry: Geometry, single: NDArray[np.bool_]) -> Problem:
    """What came in float64 is centred, to keep its spread. y and the weights get units near 1."""
    weight_unit = np.asarray(geometry.weight_sum) / len(problem.x)
    with np.errstate(all="ignore"):
        x = np.array(problem.x, FLOAT32)
        x[:, ~single] = np.asarray(problem.x)[:, ~single] - np.asarray(geometry.x_mean)[~single]
        y = ((np.asarray(problem.y) - geometry.y_mean) / _y_unit(geometry)).astype(FLOAT32)
        weights, ridge = (
            None if values is None else np.asarray(np.asarray(values) / weight_unit, FLOAT32)
            for values in (problem.weights, problem.ridge)
        )
    return problem._replace(x=x, y=y, weights=weights, ridge=ridge)


def _y_unit(geometry: Geometry) -> _Floats:
    norm = np.asarray(geometry.y_norm)
    return np.where(norm > 0, norm / np.sqrt(geometry.weight_sum), 1)
