"""Plots of predictions beside the data."""

from typing import Literal, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import NDArray

from linreg_fn._core.metrics import read_predictions
from linreg_fn._core.predict import predict
from linreg_fn._data.arguments import Counts, Weights
from linreg_fn._data.faults import check_rows
from linreg_fn._data.reading import read_table
from linreg_fn._data.rows import Rows
from linreg_fn._data.table import ArrayLike
from linreg_fn._inference.formula_model import FormulaModel, Observations
from linreg_fn._inference.intervals import predict_interval
from linreg_fn._solver.fit import Fit, geometry
from linreg_fn.plot import _data, _drawing
from linreg_fn.plot._data import Floats

# Enough for the curve of a band to look smooth at any size of figure.
_GRID_POINTS = 200
_LINE = "plot.fitted_line"

_Kind = Literal["confidence", "prediction"]
_KINDS: tuple[_Kind, ...] = ("confidence", "prediction")


class _Line(NamedTuple):
    """The points, the line and each band's limits over a grid, and the names of the two axes."""

    feature: Floats
    observed: Floats
    grid: Floats
    values: Floats
    limits: list[list[Floats]]
    names: list[str]


def fitted_line(
    model: Fit | FormulaModel,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    weights: Weights = None,
    bands: Literal["confidence", "prediction", "both"] | None = None,
    level: float = 0.95,
    output: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The data of a model of one feature, with its fitted line, or a GLM's curve of the mean.

    Args:
        model: A fit of one feature, or a `LinearModel` of one column, which takes no `x`, `y`,
            `weights` or `output`. Its bands use its covariance, and its rows are drawn less any
            fixed effects and offset. A GLM may have neither.
        x: `(n,)` or `(n, 1)`. They need not be the rows that were fitted.
        y: `(n,)` or `(n, k)`.
        weights: The rows' weights, on the scale of the fit's. Rows of weight zero are not drawn.
        bands: Which of `predict_interval`'s intervals to shade. The prediction band is that of
            a new row as precise as the rows near it, or without `weights`, of the fit's mean
            weight. A penalised or Huber fit has neither, and a GLM only the confidence band.
        level: The bands' probability.
        output: Which output to draw, where there are several.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> from linreg_fn import fit, plot
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> plot.fitted_line(fit(x, y), x, y)
        <Axes: xlabel='x', ylabel='y'>
    """
    _data.check_choice(bands, (*_KINDS, "both", None), "bands")
    kinds: list[_Kind] = [kind for kind in _KINDS if bands in (kind, "both")]
    if isinstance(model, FormulaModel):
        own = _data.observations_of(model, _LINE, x=x, y=y, weights=weights, output=output)
        line = _line_of_formula(model, own, kinds, level)
    else:
        line = _line_of_fit(model, x, y, weights, output, kinds, level)

    ax = _drawing.axes(ax)
    _drawing.scatter(ax, line.feature, line.observed)
    handles: list[Artist] = [*ax.plot(line.grid, line.values, color="C1", label="fitted line")]
    for kind, (lower, upper) in zip(kinds, line.limits, strict=True):
        alpha = 0.35 if kind == "confidence" else 0.13
        band = ax.fill_between(line.grid, lower, upper, color="C1", alpha=alpha, lw=0, zorder=0.5)
        band.set_label(f"{100 * level:g}% {kind} band")
        handles.append(band)
    if kinds:
        _drawing.legend(ax, handles)
    _drawing.label(ax, *line.names)
    return ax


def _line_of_fit(
    model: Fit,
    x: ArrayLike | None,
    y: ArrayLike | None,
    weights: Weights,
    output: int | None,
    kinds: list[_Kind],
    level: float,
) -> _Line:
    rows = _data.read_data(model, x, y, weights, _LINE)
    live, feature, grid, along = _lay_out(rows, "y, predict(model, x)")
    observed = _data.one_output(rows.source.tables[1].values, output)[live]
    if (weights.weights if isinstance(weights, Counts) else weights) is None:
        kept = geometry(model)
        along = np.full(len(grid), float(kept.weight_sum) / float(kept.effective_rows))
    values = _data.one_output(predict(model, grid), output)
    intervals = (predict_interval(model, grid, weights=along, level=level, kind=k) for k in kinds)
    limits = [[_data.one_output(limit, output) for limit in pair] for pair in intervals]
    (name,) = rows.source.feature_names or model.feature_names or ("x",)
    names = [name, _data.output_name(rows.source.output_names, output)]
    return _Line(feature, observed, grid, values, limits, names)


def _line_of_formula(
    model: FormulaModel, own: Observations, kinds: list[_Kind], level: float
) -> _Line:
    _, feature, grid, along = _lay_out(own.rows, "model")
    if (family := geometry(model.fit).estimator.loss) and own.taken_out[1]:
        raise ValueError(
            f"The rows of a {family} model share no curve, since {own.taken_out[1]} cannot be "
            "taken out of y. Use predicted_vs_observed(model)."
        )
    # The table's slope is NaN where the data do not determine it, and then no line is drawn.
    values = float(model.fit.intercept) + float(model.inference.estimate[-1]) * grid
    widths = (model._half_width(grid[:, None], along, level, kind) for kind in kinds)
    limits = [[model._mean(values - half), model._mean(values + half)] for half in widths]
    named = zip((model.inference.terms[-1], own.response), own.taken_out, strict=True)
    names = [f"{name}, less {part}" if part else name for name, part in named]
    return _Line(feature, np.asarray(own.rows.y)[:, 0], grid, model._mean(values), limits, names)


def _lay_out(rows: Rows, arguments: str) -> tuple[NDArray[np.intp], Floats, Floats, Floats]:
    """The live rows, their one feature, a grid over it, and the weight of a new row along that."""
    if rows.x.shape[1] != 1:
        raise ValueError(
            f"fitted_line draws a model of one feature, and this one has {rows.x.shape[1]}. "
            f"Use predicted_vs_observed({arguments})."
        )
    live, counts, precision = _data.live_rows(rows)
    feature = np.asarray(rows.x, np.float64)[live, 0]
    grid = np.linspace(feature.min(), feature.max(), _GRID_POINTS).astype(rows.x.dtype)
    return live, feature, grid, _precision_along(grid, feature, counts, precision)


def _precision_along(grid: Floats, feature: Floats, counts: Floats, precision: Floats) -> Floats:
    """The weight of a new row at each point of `grid`: one over the mean variance of those near."""
    centres, variances = _data.means_by(
        np.searchsorted(grid, feature), counts, feature, 1 / precision
    )
    return 1 / np.interp(grid, centres, variances)


def predicted_vs_observed(
    y: ArrayLike | FormulaModel,
    y_pred: ArrayLike | None = None,
    *,
    weights: Weights = None,
    output: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Predictions against the truth, with the diagonal on which a perfect model lies.

    Args:
        y: `(n,)` or `(n, k)`. Or a `LinearModel` alone, for the rows that it used.
        y_pred: The same shape.
        weights: Rows of weight zero are not drawn.
        output: Which output to draw, where there are several.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> from linreg_fn import plot
        >>> plot.predicted_vs_observed([1, 3, 2], [1.5, 2.5, 2.0])
        <Axes: xlabel='observed y', ylabel='predicted y'>
    """
    if isinstance(y, FormulaModel):
        others = {"y_pred": y_pred, "weights": weights, "output": output}
        own = _data.observations_of(y, "plot.predicted_vs_observed", **others)
        observed, predicted, name = own.y, own.y - own.residuals, own.response
    elif y_pred is None:
        raise TypeError("predicted_vs_observed takes y and y_pred, or a LinearModel alone.")
    else:
        rows = read_predictions(y, y_pred, weights)
        source, (live, _, _) = rows.source, _data.live_rows(rows)
        check_rows(source.tables, source.weights, source.spelling)
        # A score may move both to another origin. A plot shows them where they are.
        truth, prediction = read_table(y, "y"), read_table(y_pred, "y_pred", source.tables[1].names)
        observed = _data.one_output(truth.values, output)[live]
        predicted = _data.one_output(prediction.values, output)[live]
        name = _data.output_name(truth.names, output)

    ax = _drawing.axes(ax)
    _drawing.scatter(ax, observed, predicted)
    ends = [min(observed.min(), predicted.min()), max(observed.max(), predicted.max())]
    ax.plot(ends, ends, color="C1")
    _drawing.label(ax, f"observed {name}", f"predicted {name}")
    return ax
