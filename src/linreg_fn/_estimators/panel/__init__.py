"""Fixed effects and instruments: least squares after a projection."""

from linreg_fn._estimators.panel.effects import demean, fit_effects, group_effects
from linreg_fn._estimators.panel.instruments import fit_iv

__all__ = ["demean", "fit_effects", "fit_iv", "group_effects"]
