"""The one least-squares solver: two engines for values, and one rule for their derivatives."""

from linreg_fn._solver import native
from linreg_fn._solver.derivative import with_solution_derivatives
from linreg_fn._solver.dispatch import compiled, on_engine, runs_in_place
from linreg_fn._solver.engine import engine
from linreg_fn._solver.least_squares import least_squares, least_squares_in_place
from linreg_fn._solver.results import Geometry, Method, Solution, Solved
from linreg_fn._solver.scaled_problem import Design
from linreg_fn._solver.solutions import failed, single_output

__all__ = [
    "Design",
    "Geometry",
    "Method",
    "Solution",
    "Solved",
    "compiled",
    "engine",
    "failed",
    "least_squares",
    "least_squares_in_place",
    "native",
    "on_engine",
    "runs_in_place",
    "single_output",
    "with_solution_derivatives",
]
