"""The lasso, the elastic net and bounded fits. One search finds the free features of them all.

`finish.py` has the steps of a fit in order, and `search/active_set.py` the search.
"""

from linreg_fn._estimators.sparse.arguments import read_limits
from linreg_fn._estimators.sparse.bounded import fit_bounded
from linreg_fn._estimators.sparse.finish import fit_within
from linreg_fn._estimators.sparse.lasso import fit_lasso
from linreg_fn._estimators.sparse.path import LassoPath, lasso_path

__all__ = ["LassoPath", "fit_bounded", "fit_lasso", "fit_within", "lasso_path", "read_limits"]
