"""From the solution of a projected problem to its `Fit`."""

from dataclasses import replace
from functools import partial

from jax import Array

from linreg_fn._inputs import Problem, Status, is_traced, warn_if_deficient
from linreg_fn._model import Fit, as_fit
from linreg_fn._numerics import at_once
from linreg_fn._solver import Method, Solution, failed, single_output


def conclude(
    problem: Problem, solution: Solution, status: Array, absorbed: Array, method: Method
) -> Fit:
    """The `Fit`, or NaN if `status`, that of the rows and their projection, is a fault."""
    solution = _labelled(solution, status, absorbed, method=method, single=problem.y.ndim == 1)
    if not is_traced(solution):
        warn_if_deficient(solution, problem.feature_names)
    return as_fit(solution, problem.feature_names)


@partial(at_once, static_argnames=["method", "single"])
def _labelled(
    solution: Solution, status: Array, absorbed: Array, *, method: Method, single: bool
) -> Solution:
    geometry = replace(solution.geometry, absorbed=absorbed, method=method)
    solution = replace(solution, geometry=geometry)
    for fault in (Status.INVALID_INPUT, Status.NOT_CONVERGED):
        solution = failed(solution, status == fault.value, fault)
    return single_output(solution) if single else solution
