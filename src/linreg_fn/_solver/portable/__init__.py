"""The portable engine, in plain JAX: values only. `solve.py` has the whole algorithm."""

from linreg_fn._solver.portable.gram import Gram, merge_grams, sum_gram
from linreg_fn._solver.portable.rows import Rows
from linreg_fn._solver.portable.solve import solve, solve_gram

__all__ = ["Gram", "Rows", "merge_grams", "solve", "solve_gram", "sum_gram"]
