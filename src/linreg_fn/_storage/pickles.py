"""Pickles: the public names that today's ask for, and the private ones that releases wrote.

Releases 674f34a and 93cbe8c pickled each function and class under its private module. `RELEASED`
has all those names, and `UPGRADES` brings the fields of each public class up to date.
"""

import inspect
import math
import sys
from collections.abc import Mapping
from dataclasses import is_dataclass
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, TypeVar

import jax
import numpy as np

from linreg_fn._inference.results import Covariance
from linreg_fn._runtime.namespace import as_operand
from linreg_fn._runtime.records import UNNUMBERED, Fields, Named, Upgrade, pickle_plainly
from linreg_fn._scale.seal import seal_of
from linreg_fn._solver.estimator import LEAST_SQUARES
from linreg_fn._solver.sums import Sums
from linreg_fn._storage.migration import (
    Factored,
    added_to_fit,
    old_census,
    sums_of_factor,
    without_output_products,
)

T = TypeVar("T")


def public(names: str) -> dict[str, type | None]:
    """Names that stand for the public ones of today."""
    return dict.fromkeys(names.split())


def named_tuple(names: str) -> type:
    """What stands in for a named tuple that had these fields."""

    class Holder:
        fields = names.split()

        def __new__(cls, *values: object) -> Any:
            return Fields(zip(cls.fields, values, strict=True))

    return Holder


# For each public module, its released private ones, and what stands for each name in them. A name
# that is still there stands for itself, so a named tuple may only gain fields that have defaults,
# at its end. For any other change it must move.
RELEASED: dict[str, dict[str, Mapping[str, type | None]]] = {
    "linreg_fn": {
        "_checking.derivative_check": public("DerivativeCheck check_derivative"),
        "_equation.derivative_check": public("DerivativeCheck check_derivative"),
        "_equation.design": public("design_matrix"),
        "_equation.metrics": public("mae mse r2 rmse"),
        "_equation.objective": public("gradient hessian squared_error"),
        "_equation.solution": public("normal_equation simple_regression"),
        "_equation.split": public("train_test_split"),
        "_estimators.panel.effects": public("demean fit_effects group_effects"),
        "_estimators.panel.instruments": public("fit_iv"),
        "_estimators.ridge.path": public("RidgePath ridge_path"),
        "_estimators.sparse.bounded": public("fit_bounded"),
        "_estimators.sparse.lasso": public("fit_lasso"),
        "_estimators.sparse.path": public("LassoPath lasso_path"),
        "_inference.classical": public("infer predict_interval vif"),
        "_inference.covariance": public("cluster_covariance hac_covariance robust_covariance"),
        "_inference.diagnostics": public("influence"),
        "_inference.intervals": public("predict_interval"),
        "_inference.results": public("Inference Influence WaldTest"),
        "_inference.table": {"Caption": Fields},
        "_inference.wald": public("wald_test"),
        "_inputs.status": public("RankWarning Status"),
        "_model.fit": public("fit"),
        "_model.predict": public("predict"),
        "_model.result": public("Fit"),
        "_model.ridge_path": public("RidgePath ridge_path"),
        "_scale.groups": public("fit_groups"),
        "_scale.rolling": public("fit_rolling"),
        "_scale.sharded": public("fit_sharded"),
        "_scale.stream": public("fit_stream"),
        "_scale.summary": public("Summary discount merge solve summarize"),
        "_scale.sums": {"Sums": named_tuple("words exponent count log_weight_sum cutoff")},
        "_scale.tally": {"Tally": Fields},
        "_scale.trailing": public("fit_trailing"),
        "_solver.engine": public("engine"),
        "_solver.results": {"Geometry": Fields, "Moments": Fields},
        "_storage.files": public("load save"),
    },
    "linreg_fn.formula": {
        "_anova": public("anova"),
        "_compare": public("compare"),
        "_covariance": {"Covariance": named_tuple("matrix df name")},
        "_design": {"Design": named_tuple("spec order names terms further")},
        "_expressions": {
            "Expression": named_tuple("text is_code names labels is_whole looks_back")
        },
        "_factors": {"Learnt": named_tuple("expression state levels")},
        "_lm": public("lm"),
        "_model": public("LinearModel"),
        "_prediction": {
            "Effect": named_tuple("factors levels"),
            "Encoding": named_tuple("columns factors design effects"),
            "Linear": named_tuple("intercept coef effects"),
        },
        "_report": {
            "Description": named_tuple(
                "formula response weights covariance clusters effects "
                "endogenous instruments dropped"
            )
        },
        "_rows": {"Dropped": named_tuple("weightless missing lone")},
        "_sample": {"Sample": named_tuple("x y z weights groups intercept endogenous")},
    },
    "linreg_fn.plot": {
        "_coefficients": public("coefficients"),
        "_paths": public("lasso_path ridge_path"),
        "_predictions": public("fitted_line predicted_vs_observed"),
        "_residuals": public("diagnostics residuals"),
    },
}


def _fit(old: Fields) -> Mapping[str, Any]:
    """At first every fit was plain least squares on all of its columns."""
    geometry = dict(old["_geometry"])
    sums = old["status"], old["n_obs"], geometry["weight_sum"], geometry["log_weight_sum"]
    added = {
        "columns": np.ones(np.shape(old["estimable"]), bool),
        "absorbed": np.zeros(np.shape(old["rank"]), np.int32),
        **added_to_fit(*sums, geometry["x_mean"]),
    }
    geometry["estimator"] = Named(geometry.pop("method", LEAST_SQUARES.name))
    return old | {"_geometry": Fields(_like(old["coef"], added) | geometry)}


def _summary(old: Fields) -> Mapping[str, Any]:
    """Its tally held a mean and a triangular factor, and later a square Gram matrix."""
    new, k = dict(old), math.prod(old["_outputs"])
    tally = new.pop("_tally")
    if "moments" in tally:
        count, moments = tally["count"], tally["moments"]
        mean = np.asarray(moments["origin"]) + np.asarray(moments["offset"])
        others = (moments[name] for name in ("weight_sum", "log_weight_sum", "invalid"))
        sums = sums_of_factor(Factored(moments["factor"], mean, *others), count, k)
    else:
        count = tally["sums"]["count"]
        words, exponent, digits, logs, cutoff = map(np.asarray, tally["sums"].values())
        total = np.ldexp(words[..., 0, 0, 0], 2 * exponent[..., 0])
        gram = without_output_products(words, words.shape[-1] - k)
        parts: Any = gram, exponent, old_census(digits, total, logs), cutoff
        sums = Sums.of(*parts)
    sums = _like(count, sums)
    return new | {"_sums": sums, "_seal": _like(count, np.asarray(seal_of(sums)))}


def _inference(old: Fields) -> Mapping[str, Any]:
    """At first every table was that of a plain fit."""
    n_obs = old["_caption"]["n_obs"]
    zero = _like(n_obs, np.zeros_like(n_obs))
    added = {"masked": zero, "absorbed": zero, "instrumented": False}
    return old | {"_caption": Fields(added | old["_caption"])}


def _linear_model(old: Fields) -> Mapping[str, Any]:
    """It kept the exogenous columns twice, a covariance of its own kind, and Narwhals' library."""
    new = {name: value for name, value in old.items() if name not in ("_effects", "_sample")}
    columns, (matrix, df, name) = Fields(old["_sample"]), old["_covariance"].values()
    z, exogenous = columns.pop("z"), columns["x"].shape[1] - columns["endogenous"]
    columns["instruments"] = None if z is None else z[:, : z.shape[1] - exogenous]
    covariance = None
    if matrix is not None:
        df = np.asarray(old["inference"].df_residual if df is None else df, np.float64)
        kind = {"clustered": "CR1", "Newey-West,": "HAC"}.get(name.split()[0], name)
        covariance = Covariance(matrix, as_operand(df), kind)
    library = old["_library"].name.lower()
    return new | {"_matrix": columns, "_covariance": covariance, "_library": library}


def _like(old: object, new: T) -> T:
    """NumPy arrays in the library of `old`."""
    placed: T = jax.device_put(new) if isinstance(old, jax.Array) else new
    return placed


# For each public class, what takes its fields from each version to the next.
UPGRADES: dict[str, dict[int, Upgrade]] = {
    "Fit": {UNNUMBERED: _fit},
    "Summary": {UNNUMBERED: _summary},
    "Inference": {UNNUMBERED: _inference},
    "LinearModel": {UNNUMBERED: _linear_model},
}


def publish(module: str) -> None:
    """Make each name in the `__all__` of a public module pickle as that module's own.

    Its dataclasses then pickle as plain values, and its released names are found again.
    """
    today = vars(sys.modules[module])
    for name in today["__all__"]:
        value = today[name]
        if isinstance(value, type):
            # A method is pickled by reference too, and doctest looks for it beside its class.
            for member in vars(value).values():
                method = inspect.unwrap(getattr(member, "fget", member))
                if inspect.isfunction(method) and method.__module__ == value.__module__:
                    method.__module__ = module
            if is_dataclass(value):
                pickle_plainly(value, UPGRADES.get(name, {}))
        value.__module__ = module
    for path, names in RELEASED[module].items():
        home = vars(_real_or_empty(f"{module}.{path}"))
        for name, holder in names.items():
            home.setdefault(name, holder or today[name])


def _real_or_empty(path: str) -> ModuleType:
    """The module of this name. One that is gone comes back with nothing in it."""
    if path not in sys.modules:
        _real_or_empty(path.rpartition(".")[0])
        try:
            import_module(path)
        except ModuleNotFoundError as error:
            if error.name != path:
                raise
            sys.modules[path] = module_from_spec(ModuleSpec(path, loader=None, is_package=True))
    return sys.modules[path]
