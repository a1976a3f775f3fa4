"""Plots of coefficients: with their intervals, and along a ridge path."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from linreg_fn._estimators.ridge import RidgePath
from linreg_fn._inference import Inference, confidence_level
from linreg_fn.plot import _data, _drawing

# Matplotlib's cycle has this many colours. A legend of more would repeat them.
_MAX_NAMED = 10
# In inches: what a line of default text needs, and the most that a figure grows to.
_TERM_HEIGHT, _MAX_HEIGHT = 0.22, 40.0


def coefficients(
    inference: Inference,
    *,
    intercept: bool = False,
    output: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each term's estimate and confidence interval, with the first term at the top.

    A term that the data do not determine is marked "not estimable".

    Args:
        inference: The result of `infer`, whose level and covariance set the intervals.
        intercept: Whether to draw the intercept too. Its size often dwarfs the other terms.
        output: Which output to draw, where there are several.
        ax: Where to draw. By default, in a new figure that is tall enough for the names.

    Examples:
        >>> from linreg_fn import fit, infer, plot
        >>> plot.coefficients(infer(fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5])))
        <Axes: xlabel='estimate, with its 95% confidence interval'>
    """
    _data.check_type(inference, Inference, "inference", "infer(model)")
    if np.ndim(inference.df_residual):
        raise ValueError("inference is a batch. Take one with jax.tree.map(lambda a: a[i], ...).")
    first = int(inference.terms[:1] == ("(Intercept)",) and not intercept)
    names = inference.terms[first:]
    estimate, lower, upper = (
        _data.one_output(values, output)[first:]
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


def ridge_path(path: RidgePath, *, output: int | None = None, ax: Axes | None = None) -> Axes:
    """Each coefficient against the penalty, with a line at the least leave-one-out error.

    The ten coefficients that grow largest are named, and any others are grey.

    Args:
        path: The result of `linreg_fn.ridge_path`. Its penalties may be in any order, and hold 0.
        output: Which output to draw, where there are several.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> from linreg_fn import plot, ridge_path
        >>> plot.ridge_path(ridge_path([1, 2, 3, 4, 5], [1, 3, 2, 3, 5], [0.1, 1, 10]))
        <Axes: xlabel='ridge penalty', ylabel='coefficient'>
    """
    _data.check_type(path, RidgePath, "path", "linreg_fn.ridge_path")
    if np.ndim(path._ridges) != 1:
        raise ValueError("path is a batch. Take one with jax.tree.map(lambda a: a[i], path).")
    order = np.argsort(np.asarray(path._ridges))
    ridges = np.asarray(path._ridges, np.float64)[order]
    loo_mse = _data.one_output(path.loo_mse, output)[order]
    by_feature = np.asarray(path.coef)[order].swapaxes(0, 1)
    curves = [_data.one_output(values, output) for values in by_feature]
    names = path._feature_names or [f"x{at}" for at in range(len(curves))]
    by_size = np.argsort([-np.abs(curve).max(initial=0) for curve in curves], kind="stable")

    ax = _drawing.axes(ax)
    for at in by_size[_MAX_NAMED:]:
        ax.plot(ridges, curves[at], color="0.8", linewidth=0.8)
    handles: list[Artist] = []
    for colour, at in enumerate(np.sort(by_size[:_MAX_NAMED])):
        marker = "o" if len(ridges) == 1 else ""
        handles += ax.plot(ridges, curves[at], color=f"C{colour}", marker=marker, label=names[at])
    if np.isfinite(loo_mse).any():
        best, name = ridges[np.nanargmin(loo_mse)], "least leave-one-out error"
        handles.append(ax.axvline(best, color=_drawing.GUIDE_COLOUR, linestyle="--", label=name))

    positive = ridges[ridges > 0]
    if len(positive) == len(ridges):
        ax.set_xscale("log")
    elif len(positive):
        # Linear up to the decade of the least positive penalty, so that zero has a place.
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive[0]) + 0.5))
    ax.margins(x=0.02)
    _drawing.legend(ax, handles)
    _drawing.label(ax, "ridge penalty", "coefficient")
    return ax
