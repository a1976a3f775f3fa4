"""Linear regression as pure, typed JAX functions."""

from linreg_fn._inputs import RankWarning, Status
from linreg_fn._model.result import Fit
from linreg_fn._scale.groups import fit_groups
from linreg_fn._scale.rolling import fit_rolling
from linreg_fn._scale.sharded import fit_sharded
from linreg_fn._scale.stream import fit_stream
from linreg_fn._scale.summary import Summary, merge, solve, summarize
from linreg_fn._storage import load, save

__all__ = [
    "Fit",
    "RankWarning",
    "Status",
    "Summary",
    "fit_groups",
    "fit_rolling",
    "fit_sharded",
    "fit_stream",
    "load",
    "merge",
    "save",
    "solve",
    "summarize",
]
