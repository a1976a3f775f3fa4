"""From a data frame and a formula to a table for a paper. It needs formulaic.

Everything here works in float64 and answers in NumPy, whatever JAX's x64 setting. A formula runs
Python code, so never take one from a source that you do not trust.
"""

try:
    import formulaic  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "linreg_fn.formula needs formulaic. Run `pip install formulaic`, or "
        '`pip install ".[formula]"` in the checkout of linreg_fn.',
        name=error.name,
    ) from error

from linreg_fn._storage.pickles import publish
from linreg_fn.formula._anova import anova
from linreg_fn.formula._compare import compare
from linreg_fn.formula._lm import glm, lm
from linreg_fn.formula._model import LinearModel

__all__ = ["LinearModel", "anova", "compare", "glm", "lm"]

publish(__name__)
