"""A fitted model: `Fit`, and the functions that make one or use one."""

from linreg_fn._model.display import (
    align,
    has_numbers,
    long_form,
    outline,
    printable,
    show,
    tabulate,
    tabulate_path,
)
from linreg_fn._model.fit import checked_fit, fit
from linreg_fn._model.predict import predict
from linreg_fn._model.printing import show_numbers
from linreg_fn._model.result import Fit, as_fit, check_single, geometry
from linreg_fn._model.stored_precision import dependent_in_float32

__all__ = [
    "Fit",
    "align",
    "as_fit",
    "check_single",
    "checked_fit",
    "dependent_in_float32",
    "fit",
    "geometry",
    "has_numbers",
    "long_form",
    "outline",
    "predict",
    "printable",
    "show",
    "show_numbers",
    "tabulate",
    "tabulate_path",
]
