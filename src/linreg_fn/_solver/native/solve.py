"""The native engine's answer to a least-squares problem, in the form of the portable one's."""

from collections.abc import Sequence
from typing import Any

from linreg_fn._inputs import Numbers
from linreg_fn._solver.native.call import call
from linreg_fn._solver.results import Geometry, Solution, Solved

# The order of `Field` in report.h.
_SOLUTION = (
    *("coef", "intercept", "rss", "n_obs", "rank", "estimable", "intercept_estimable"),
    *("condition", "error_bound", "status"),
)
_GEOMETRY = (
    *("x_mean", "y_mean", "x_norm", "y_norm", "explained_norm", "residual_norm", "weight_sum"),
    *("log_weight_sum", "whitener", "null_vector", "penalised", "columns", "absorbed"),
)


def solve(
    x: Numbers,
    y: Numbers,
    weights: Numbers | None,
    ridge: Numbers | None,
    columns: Numbers | None,
    *,
    intercept: bool,
) -> Solved:
    """As `portable.solve`. Concrete arrays are read in place, and give NumPy arrays."""
    n, p = x.shape
    *fields, pseudoinverse, residual = call(
        "least_squares",
        *(x, y, weights, ridge, columns),
        options=[intercept],
        lengths={"m": min(n, p)},
        optional=n < p and ridge is not None,
    )
    return Solved(as_solution(fields, intercept=intercept), pseudoinverse, residual)


def as_solution(fields: Sequence[Any], *, intercept: bool) -> Solution:
    """The solution whose arrays a kernel returned, as `LINREG_SOLUTION` lists them."""
    own, rest = fields[: len(_SOLUTION)], fields[len(_SOLUTION) :]
    geometry = Geometry(**dict(zip(_GEOMETRY, rest, strict=True)), has_intercept=intercept)
    return Solution(**dict(zip(_SOLUTION, own, strict=True)), geometry=geometry)
