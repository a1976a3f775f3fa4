"""Plots of coefficients along a path of penalties."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from linreg_fn._data.table import Names
from linreg_fn._estimators.constrained.path import LassoPath
from linreg_fn._estimators.ridge.path import RidgePath
from linreg_fn.plot import _data, _drawing
from linreg_fn.plot._data import Floats

# Matplotlib's cycle has this many colours. A legend of more would repeat them.
_MAX_NAMED = 10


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
    ridges = _penalties(path._ridges)
    by_feature = np.asarray(path.coef).swapaxes(0, 1)
    curves = [_data.one_output(values, output) for values in by_feature]
    loo_mse = _data.one_output(path.loo_mse, output)

    ax = _drawing.axes(ax)
    handles = _draw_curves(ax, ridges, dict(enumerate(curves)), path._feature_names)
    handles += _mark_least(ax, ridges, loo_mse, "least leave-one-out error")
    _drawing.legend(ax, handles)
    _drawing.label(ax, "ridge penalty", "coefficient")
    return ax


def lasso_path(path: LassoPath, *, ax: Axes | None = None) -> Axes:
    """Each coefficient against the penalty, and with folds, the cross-validated error.

    The ten coefficients that grow largest are named, and any others that leave zero are grey. The
    error has its own scale, on the right, and a line marks where it is least.

    Args:
        path: The result of `linreg_fn.lasso_path`. Its penalties may be in any order, and hold 0.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> from linreg_fn import lasso_path, plot
        >>> plot.lasso_path(lasso_path([1, 2, 3, 4], [1, 3, 2, 5], folds=[0, 1, 0, 1]))
        <Axes: xlabel='lasso penalty', ylabel='coefficient'>
    """
    _data.check_type(path, LassoPath, "path", "linreg_fn.lasso_path")
    lassos, by_feature = _penalties(path.lassos), np.asarray(path.coef, np.float64).T
    unused = np.flatnonzero(~by_feature.any(axis=1))
    hidden = set(unused.tolist() if len(by_feature) > _MAX_NAMED else [])
    curves = {at: curve for at, curve in enumerate(by_feature) if at not in hidden}

    ax = _drawing.axes(ax)
    handles = _draw_curves(ax, lassos, curves, path._feature_names)
    if path.cv_mse is not None:
        cv_mse, order, right = np.asarray(path.cv_mse, np.float64), np.argsort(lassos), ax.twinx()
        handles += right.plot(lassos[order], cv_mse[order], "k:", label="cross-validated error")
        handles += _mark_least(ax, lassos, cv_mse, "least cross-validated error")
        right.set_ylabel("cross-validated mean squared error")
    if handles:
        _drawing.legend(ax, handles)
    _drawing.label(ax, "lasso penalty", "coefficient")
    return ax


def _penalties(values: object) -> Floats:
    penalties = np.asarray(values, np.float64)
    if penalties.ndim != 1:
        raise ValueError("path is a batch. Take one with jax.tree.map(lambda a: a[i], path).")
    return penalties


def _draw_curves(
    ax: Axes, penalties: Floats, curves: dict[int, Floats], names: Names
) -> list[Artist]:
    """Draw each feature's curve over a logarithmic axis, and return the named ones."""
    order = np.argsort(penalties)
    by_size = sorted(curves, key=lambda at: -np.abs(curves[at]).max(initial=0))
    for at in by_size[_MAX_NAMED:]:
        ax.plot(penalties[order], curves[at][order], color="0.8", linewidth=0.8)
    handles: list[Artist] = []
    marker = "o" if len(penalties) == 1 else ""
    for colour, at in enumerate(sorted(by_size[:_MAX_NAMED])):
        name, points = names[at] if names else f"x{at}", (penalties[order], curves[at][order])
        handles += ax.plot(*points, color=f"C{colour}", marker=marker, label=name)

    positive = penalties[penalties > 0]
    if len(positive) == len(penalties):
        ax.set_xscale("log")
    elif len(positive):
        # Linear up to the decade of the least positive penalty, so that zero has a place.
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min()) + 0.5))
    ax.margins(x=0.02)
    return handles


def _mark_least(ax: Axes, penalties: Floats, errors: Floats, name: str) -> list[Artist]:
    """A line at the penalty of the least error, if any is known."""
    if not np.isfinite(errors).any():
        return []
    best = penalties[np.nanargmin(errors)]
    return [ax.axvline(best, color=_drawing.GUIDE_COLOUR, linestyle="--", label=name)]
