"""The native engine's kernels for sums."""

from functools import partial

from linreg_fn._scale import sums
from linreg_fn._solver.dispatch import compiled

sum_rows = partial(compiled, sums.sum_rows)
add_sums = partial(compiled, sums.add_sums)
discount_sums = partial(compiled, sums.discount_sums)
solve_sums = partial(compiled, sums.solve_sums)
