"""Linear regression as pure, typed JAX functions."""

from linreg_fn._inputs import RankWarning, Status
from linreg_fn._model.result import Fit

__all__ = [
    "Fit",
    "RankWarning",
    "Status",
]
