"""The native engine: the algorithm of `portable`, in C++. `solve.cc` is the place to start."""

from linreg_fn._solver.native.call import call
from linreg_fn._solver.native.library import LIBRARY
from linreg_fn._solver.native.solve import as_solution, solve

__all__ = ["LIBRARY", "as_solution", "call", "solve"]
