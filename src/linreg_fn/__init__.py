"""Linear regression as pure, typed JAX functions."""

from importlib import import_module
from typing import TYPE_CHECKING

from linreg_fn._checking import DerivativeCheck, check_derivative
from linreg_fn._equation import (
    design_matrix,
    gradient,
    hessian,
    mae,
    mse,
    normal_equation,
    r2,
    rmse,
    simple_regression,
    squared_error,
    train_test_split,
)
from linreg_fn._estimators.panel import demean, fit_effects, fit_iv, group_effects
from linreg_fn._estimators.ridge import RidgePath, ridge_path
from linreg_fn._estimators.sparse import LassoPath, fit_bounded, fit_lasso, lasso_path
from linreg_fn._inference import (
    Inference,
    Influence,
    WaldTest,
    cluster_covariance,
    hac_covariance,
    infer,
    influence,
    predict_interval,
    robust_covariance,
    vif,
    wald_test,
)
from linreg_fn._inputs import RankWarning, Status
from linreg_fn._model import Fit, fit, predict
from linreg_fn._scale import (
    Summary,
    discount,
    fit_groups,
    fit_rolling,
    fit_sharded,
    fit_stream,
    fit_trailing,
    merge,
    solve,
    summarize,
)
from linreg_fn._solver import engine
from linreg_fn._storage import load, save

__version__ = "0.1.0"

__all__ = [
    "DerivativeCheck",
    "Fit",
    "Inference",
    "Influence",
    "LassoPath",
    "RankWarning",
    "RidgePath",
    "Status",
    "Summary",
    "WaldTest",
    "check_derivative",
    "cluster_covariance",
    "demean",
    "design_matrix",
    "discount",
    "engine",
    "fit",
    "fit_bounded",
    "fit_effects",
    "fit_groups",
    "fit_iv",
    "fit_lasso",
    "fit_rolling",
    "fit_sharded",
    "fit_stream",
    "fit_trailing",
    "gradient",
    "group_effects",
    "hac_covariance",
    "hessian",
    "infer",
    "influence",
    "lasso_path",
    "load",
    "mae",
    "merge",
    "mse",
    "normal_equation",
    "predict",
    "predict_interval",
    "r2",
    "ridge_path",
    "rmse",
    "robust_covariance",
    "save",
    "simple_regression",
    "solve",
    "squared_error",
    "summarize",
    "train_test_split",
    "vif",
    "wald_test",
]

if TYPE_CHECKING:
    from linreg_fn import formula as formula
    from linreg_fn import plot as plot
else:

    def __getattr__(name: str) -> object:
        """Import `formula` and `plot` on first use, since they need optional packages."""
        if name in ("formula", "plot"):
            return import_module(f"linreg_fn.{name}")
        raise AttributeError(f"module 'linreg_fn' has no attribute {name!r}")
