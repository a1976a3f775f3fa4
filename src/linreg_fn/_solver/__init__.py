"""The one least-squares solver. `solve.py` tells the story; each other file is one of its steps."""

from linreg_fn._solver.old.moments import moments, solve_moments
from linreg_fn._solver.old.solve import least_squares
from linreg_fn._solver.results import Geometry, Moments, Solution

__all__ = ["Geometry", "Moments", "Solution", "least_squares", "moments", "solve_moments"]
