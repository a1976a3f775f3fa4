"""The plot of coefficients with their intervals."""

import re

import numpy as np
from matplotlib.axes import Axes

from linreg_fn._data.table import kept_terms
from linreg_fn._inference.formula_model import FormulaModel
from linreg_fn._inference.results import Inference, confidence_level
from linreg_fn.plot import _data, _drawing

# In inches: what a line of default text needs, and the most that a figure grows to.
_TERM_HEIGHT, _MAX_HEIGHT = 0.22, 40.0


def coefficients(
    inference: Inference | FormulaModel,
    *,
    keep: str | re.Pattern[str] | None = None,
    intercept: bool = False,
    output: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each term's estimate and confidence interval, with the first term at the top.

    A term that the data do not determine is marked "not estimable".

    Args:
        inference: The result of `infer`, whose level and covariance set the intervals, or a
            `LinearModel`, for 95% intervals under its covariance.
        keep: A regular expression. Only the terms in whose names it is found are drawn.
        intercept: Whether to draw the intercept too. Its size often dwarfs the other terms.
        output: Which output to draw, where there are several.
        ax: Where to draw. By default, in a new figure that is tall enough for the names.

    Examples:
        >>> from linreg_fn import fit, infer, plot
        >>> plot.coefficients(infer(fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5])))
        <Axes: xlabel='estimate, with its 95% confidence interval'>
    """
    if isinstance(inference, FormulaModel):
        inference = inference.inference
    _data.check_type(inference, Inference, "inference", "infer(model) or of lm or glm")
    if np.ndim(inference.df_residual):
        raise ValueError("inference is a batch. Draw one member, as from infer(models[i]).")
    first = int(inference.terms[:1] == ("(Intercept)",) and not intercept)
    drawn = [first + at for at in kept_terms(inference.terms[first:], keep)]
    names = [inference.terms[at] for at in drawn]
    estimate, lower, upper = (
        _data.one_output(values, output)[drawn]
        for values in (inference.estimate, inference.lower, inference.upper)
    )

    ax = _drawing.axes(ax, min(1.5 + _TERM_HEIGHT * len(names), _MAX_HEIGHT))
    rows = np.arange(len(names))
    ax.axvline(0, color=_drawing.GUIDE_COLOUR, linestyle="--", linewidth=1)
    ax.hlines(rows, lower, upper, color="C0")
    ax.plot(estimate, rows, "o", color="C0", markersize=5)
    for row in rows[np.isnan(estimate)]:
        note = ax.text(0.02, row, "not estimable", transform=ax.get_yaxis_transform())
        note.set(backgroundcolor=ax.get_facecolor(), **_drawing.NOTE)
    ax.set_yticks(rows, names, parse_math=False, usetex=False)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    level = 100 * float(confidence_level(inference))
    _drawing.label(ax, f"estimate, with its {level:g}% confidence interval", "")
    return ax
