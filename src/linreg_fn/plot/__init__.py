"""Plots of fits, on Matplotlib, which they need.

Each takes an optional `ax` and returns it. Names are drawn as plain text, and rows of weight zero
are left out. Past 10,000 points a scatter is thinned where its markers would cover each other, so
every outlier stays.
"""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "linreg_fn.plot needs Matplotlib. Run `pip install matplotlib`, or "
        '`pip install ".[plot]"` in the checkout of linreg_fn.',
        name=error.name,
    ) from error

from linreg_fn._storage.pickles import publish
from linreg_fn.plot._coefficients import coefficients
from linreg_fn.plot._paths import lasso_path, ridge_path
from linreg_fn.plot._predictions import fitted_line, predicted_vs_observed
from linreg_fn.plot._residuals import diagnostics, residuals

__all__ = [
    "coefficients",
    "diagnostics",
    "fitted_line",
    "lasso_path",
    "predicted_vs_observed",
    "residuals",
    "ridge_path",
]

publish(__name__)
