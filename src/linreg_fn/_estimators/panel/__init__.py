"""Fixed effects and instruments: least squares after a projection."""

from linreg_fn._estimators.panel.effects import demean, fit_effects, group_effects
from linreg_fn._estimators.panel.identification import (
    Columns,
    as_given,
    fit_on_nothing,
    independent_columns,
)
from linreg_fn._estimators.panel.instruments import fit_iv

__all__ = [
    "Columns",
    "as_given",
    "demean",
    "fit_effects",
    "fit_iv",
    "fit_on_nothing",
    "group_effects",
    "independent_columns",
]
