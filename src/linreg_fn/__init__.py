"""Linear regression as pure, typed JAX functions."""

from importlib import import_module
from typing import TYPE_CHECKING

from linreg_fn._core.checking.derivative_check import DerivativeCheck, check_derivative
from linreg_fn._core.design import design_matrix
from linreg_fn._core.equation import normal_equation, simple_regression
from linreg_fn._core.fit import fit
from linreg_fn._core.metrics import mae, mse, r2, rmse
from linreg_fn._core.objective import gradient, hessian, squared_error
from linreg_fn._core.predict import predict
from linreg_fn._core.split import train_test_split
from linreg_fn._data.arguments import Counts
from linreg_fn._data.status import RankWarning, Status
from linreg_fn._estimators.constrained.fits import fit_bounded, fit_lasso
from linreg_fn._estimators.constrained.path import LassoPath, lasso_path
from linreg_fn._estimators.gls import fit_gls
from linreg_fn._estimators.losses.glm import fit_glm
from linreg_fn._estimators.losses.huber import fit_huber
from linreg_fn._estimators.panel.effects import demean, fit_effects, group_effects
from linreg_fn._estimators.panel.instruments import fit_iv
from linreg_fn._estimators.ridge.path import RidgePath, ridge_path
from linreg_fn._estimators.solve import solve
from linreg_fn._inference.classical import infer, vif
from linreg_fn._inference.covariance import cluster_covariance, hac_covariance, robust_covariance
from linreg_fn._inference.delta import delta_method
from linreg_fn._inference.diagnostics import influence
from linreg_fn._inference.intervals import predict_interval
from linreg_fn._inference.posterior import Posterior, posterior
from linreg_fn._inference.results import Covariance, Estimate, Inference, Influence, WaldTest
from linreg_fn._inference.wald import wald_test
from linreg_fn._runtime.kernel import engine
from linreg_fn._scale.groups import fit_groups
from linreg_fn._scale.sharded import fit_sharded
from linreg_fn._scale.stream import fit_stream
from linreg_fn._scale.summary import Summary, discount, merge, summarize
from linreg_fn._scale.windows import fit_rolling, fit_trailing
from linreg_fn._solver.fit import Fit
from linreg_fn._storage.files import load, save
from linreg_fn._storage.pickles import publish

__version__ = "0.1.0"

__all__ = [
    "Counts",
    "Covariance",
    "DerivativeCheck",
    "Estimate",
    "Fit",
    "Inference",
    "Influence",
    "LassoPath",
    "Posterior",
    "RankWarning",
    "RidgePath",
    "Status",
    "Summary",
    "WaldTest",
    "check_derivative",
    "cluster_covariance",
    "delta_method",
    "demean",
    "design_matrix",
    "discount",
    "engine",
    "fit",
    "fit_bounded",
    "fit_effects",
    "fit_glm",
    "fit_gls",
    "fit_groups",
    "fit_huber",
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
    "posterior",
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

publish(__name__)

if TYPE_CHECKING:
    from linreg_fn import formula as formula
    from linreg_fn import plot as plot
else:

    def __getattr__(name: str) -> object:
        """Import `formula` and `plot` on first use, since they need optional packages."""
        if name in ("formula", "plot"):
            return import_module(f"linreg_fn.{name}")
        raise AttributeError(f"module 'linreg_fn' has no attribute {name!r}")
