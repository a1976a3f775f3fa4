"""The one least-squares solver. `solve.py` tells the story; each other file is one of its steps."""

from linreg_fn._solver.moments import moments, solve_moments
from linreg_fn._solver.results import Geometry, Moments, Solution
from linreg_fn._solver.solve import least_squares

__all__ = ["Geometry", "Moments", "Solution", "least_squares", "moments", "solve_moments"]
