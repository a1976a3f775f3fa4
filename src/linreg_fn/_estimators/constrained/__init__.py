"""The lasso, the elastic net and bounded fits. One search finds the free features of them all.

They go from `Sums` to a `Fit`, or from `Rows` if the problem is wide. `finish.py` has the steps of
a fit in order, and `search/active_set.py` the search.
"""
