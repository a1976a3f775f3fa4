"""Plots of predictions beside the data."""

from typing import Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from linreg_fn._inference import predict_interval
from linreg_fn._inputs import ArrayLike, Numbers, check_rows, read_predictions, read_table
from linreg_fn._model import Fit, geometry, predict
from linreg_fn.plot import _data, _drawing
from linreg_fn.plot._data import Floats

# Enough for the curve of a band to look smooth at any size of figure.
_GRID_POINTS = 200


def fitted_line(
    model: Fit,
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    bands: Literal["confidence", "prediction", "both"] | None = None,
    level: float = 0.95,
    output: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The data of a model of one feature, with its fitted line.

    Args:
        model: A fit of one feature.
        x: `(n,)` or `(n, 1)`. They need not be the rows that were fitted.
        y: `(n,)` or `(n, k)`.
        weights: The rows' weights, on the scale of the fit's. Rows of weight zero are not drawn.
        bands: Which of `predict_interval`'s intervals to shade. The prediction band is that of
            a new row as precise as the rows near it, or without `weights`, of the fit's mean
            weight. A penalised fit has neither.
        level: The bands' probability.
        output: Which output to draw, where there are several.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> from linreg_fn import fit, plot
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> plot.fitted_line(fit(x, y), x, y)
        <Axes: xlabel='x', ylabel='y'>
    """
    _data.check_choice(bands, ("confidence", "prediction", "both", None), "bands")
    problem = _data.read_data(model, x, y, weights, "plot.fitted_line")
    if problem.x.shape[1] != 1:
        raise ValueError(
            f"fitted_line draws a model of one feature, and this one has {problem.x.shape[1]}. "
            "Use predicted_vs_observed(y, predict(model, x))."
        )
    live = _data.live_rows(problem.weights, len(problem.x))
    feature = np.asarray(problem.x, np.float64)[live, 0]
    observed = _data.one_output(problem.y, output)[live]
    grid = np.linspace(feature.min(), feature.max(), _GRID_POINTS).astype(problem.x.dtype)
    line = _data.one_output(predict(model, grid), output)
    kinds: tuple[Literal["confidence", "prediction"], ...] = ("confidence", "prediction")
    precision = _precision_along(grid, feature, problem.weights, model)
    intervals = {
        kind: predict_interval(model, grid, weights=precision, level=level, kind=kind)
        for kind in kinds
        if bands in (kind, "both")
    }

    ax = _drawing.axes(ax)
    _drawing.scatter(ax, feature, observed)
    handles: list[Artist] = [*ax.plot(grid, line, color="C1", label="fitted line")]
    for kind, limits in intervals.items():
        lower, upper = (_data.one_output(limit, output) for limit in limits)
        alpha = 0.35 if kind == "confidence" else 0.13
        band = ax.fill_between(grid, lower, upper, color="C1", alpha=alpha, lw=0, zorder=0.5)
        band.set_label(f"{100 * level:g}% {kind} band")
        handles.append(band)
    if intervals:
        _drawing.legend(ax, handles)
    (feature_name,) = problem.feature_names or model.feature_names or ("x",)
    _drawing.label(ax, feature_name, _data.output_name(problem.output_names, output))
    return ax


def _precision_along(grid: Floats, feature: Floats, weights: Numbers | None, model: Fit) -> Floats:
    """The weight of a new row at each point of `grid`: one over the mean variance of those near."""
    if weights is None:
        return np.full(len(grid), float(geometry(model).weight_sum) / float(model.n_obs))
    given = np.asarray(weights, np.float64)
    cell = np.searchsorted(grid, feature)
    counts = np.bincount(cell)
    centres, variances = (
        np.bincount(cell, values)[counts > 0] / counts[counts > 0]
        for values in (feature, 1 / given[given > 0])
    )
    return 1 / np.interp(grid, centres, variances)


def predicted_vs_observed(
    y: ArrayLike,
    y_pred: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    output: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Predictions against the truth, with the diagonal on which a perfect model lies.

    Args:
        y: `(n,)` or `(n, k)`.
        y_pred: The same shape.
        weights: Rows of weight zero are not drawn.
        output: Which output to draw, where there are several.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> from linreg_fn import plot
        >>> plot.predicted_vs_observed([1, 3, 2], [1.5, 2.5, 2.0])
        <Axes: xlabel='observed y', ylabel='predicted y'>
    """
    truth, prediction, row_weights = read_predictions(y, y_pred, weights)
    check_rows([truth, prediction], row_weights)
    live = _data.live_rows(row_weights, len(truth.values))
    # A score may move both to another origin. A plot shows them where they are.
    truth, prediction = read_table(y, "y"), read_table(y_pred, "y_pred", prediction.names)
    observed = _data.one_output(truth.values, output)[live]
    predicted = _data.one_output(prediction.values, output)[live]

    ax = _drawing.axes(ax)
    _drawing.scatter(ax, observed, predicted)
    ends = [min(observed.min(), predicted.min()), max(observed.max(), predicted.max())]
    ax.plot(ends, ends, color="C1")
    name = _data.output_name(truth.names, output)
    _drawing.label(ax, f"observed {name}", f"predicted {name}")
    return ax
