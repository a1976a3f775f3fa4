"""The names that pickles of earlier releases ask for, and that have since moved or gone.

A pickle names the module of each class and function in it. A class whose fields have changed
brings them up to date in its own `__setstate__`.
"""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

from linreg_fn._checking import DerivativeCheck, check_derivative
from linreg_fn._estimators.ridge import RidgePath, ridge_path
from linreg_fn._inference import predict_interval


class Fields:
    """The fields of a private class that is gone, for the `__setstate__` of what held it."""


FORMER_NAMES: dict[str, object] = {
    "linreg_fn._equation.derivative_check.DerivativeCheck": DerivativeCheck,
    "linreg_fn._equation.derivative_check.check_derivative": check_derivative,
    "linreg_fn._inference.classical.predict_interval": predict_interval,
    "linreg_fn._model.ridge_path.RidgePath": RidgePath,
    "linreg_fn._model.ridge_path.ridge_path": ridge_path,
    "linreg_fn._solver.results.Moments": Fields,
}


def restore_former_names() -> None:
    """Let `pickle` find each former name. A module that is gone comes back with only those."""
    for former, value in FORMER_NAMES.items():
        path, _, name = former.rpartition(".")
        module = sys.modules.setdefault(path, module_from_spec(ModuleSpec(path, loader=None)))
        vars(module).setdefault(name, value)
