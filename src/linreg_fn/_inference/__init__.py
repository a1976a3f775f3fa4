"""Statistics of a `Fit`: tests, covariances, intervals, diagnostics and the printed table."""

from linreg_fn._inference.classical import infer, predict_interval, vif
from linreg_fn._inference.covariance import cluster_covariance, hac_covariance, robust_covariance
from linreg_fn._inference.diagnostics import influence
from linreg_fn._inference.results import Inference, Influence, WaldTest
from linreg_fn._inference.wald import wald_test

__all__ = [
    "Inference",
    "Influence",
    "WaldTest",
    "cluster_covariance",
    "hac_covariance",
    "infer",
    "influence",
    "predict_interval",
    "robust_covariance",
    "vif",
    "wald_test",
]
