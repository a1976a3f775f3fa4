"""The one least-squares solver: two engines for values, and one rule for their derivatives."""

from linreg_fn._solver.dispatch import on_engine, on_host, runs_in_place
from linreg_fn._solver.engine import engine
from linreg_fn._solver.least_squares import least_squares
from linreg_fn._solver.old.moments import moments, solve_moments
from linreg_fn._solver.results import Geometry, Method, Moments, Solution, Solved

__all__ = [
    "Geometry",
    "Method",
    "Moments",
    "Solution",
    "Solved",
    "engine",
    "least_squares",
    "moments",
    "on_engine",
    "on_host",
    "runs_in_place",
    "solve_moments",
]
