"""Statistics of a `Fit`: tests, covariances, intervals, diagnostics and the printed table."""

from linreg_fn._inference.audit import read_rows
from linreg_fn._inference.classical import infer, vif
from linreg_fn._inference.covariance import cluster_covariance, hac_covariance, robust_covariance
from linreg_fn._inference.diagnostics import influence
from linreg_fn._inference.intervals import predict_interval
from linreg_fn._inference.results import Inference, Influence, WaldTest, confidence_level, tables_of
from linreg_fn._inference.table import CoefficientTable, escape_html, show_p, table_html, table_text
from linreg_fn._inference.wald import wald_test

__all__ = [
    "CoefficientTable",
    "Inference",
    "Influence",
    "WaldTest",
    "cluster_covariance",
    "confidence_level",
    "escape_html",
    "hac_covariance",
    "infer",
    "influence",
    "predict_interval",
    "read_rows",
    "robust_covariance",
    "show_p",
    "table_html",
    "table_text",
    "tables_of",
    "vif",
    "wald_test",
]
