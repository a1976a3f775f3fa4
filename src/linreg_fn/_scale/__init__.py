"""Summaries, streams, groups, windows and shards: sums of Gram matrices, which are solved.

`sums.py` has the numbers of a summary, `algebra.py` what is done to them, and `ranges.py` how many
fits share their sums.
"""

from linreg_fn._scale.algebra import solve_tally, tally_rows
from linreg_fn._scale.factors import Factored, sums_of_factor
from linreg_fn._scale.groups import fit_groups
from linreg_fn._scale.rolling import fit_rolling
from linreg_fn._scale.sharded import fit_sharded
from linreg_fn._scale.stream import fit_stream
from linreg_fn._scale.summary import Summary, discount, merge, solve, summarize
from linreg_fn._scale.sums import COUNT_BASE, Sums
from linreg_fn._scale.tally import Tally
from linreg_fn._scale.trailing import fit_trailing

__all__ = [
    "COUNT_BASE",
    "Factored",
    "Summary",
    "Sums",
    "Tally",
    "discount",
    "fit_groups",
    "fit_rolling",
    "fit_sharded",
    "fit_stream",
    "fit_trailing",
    "merge",
    "solve",
    "solve_tally",
    "summarize",
    "sums_of_factor",
    "tally_rows",
]
