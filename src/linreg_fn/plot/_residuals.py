"""The four residual diagnostics of R's `plot.lm`."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy.special import ndtri

from linreg_fn._core.predict import predict
from linreg_fn._data.arguments import Weights
from linreg_fn._data.table import ArrayLike, RowLabels
from linreg_fn._inference.arguments import check_is_squares
from linreg_fn._inference.diagnostics import influence
from linreg_fn._inference.formula_model import FormulaModel
from linreg_fn._solver.fit import Fit, geometry
from linreg_fn.plot import _data, _drawing
from linreg_fn.plot._data import Floats

# R names this many extreme rows, and draws Cook's distance at these levels.
_NAMED = 3
_COOK_LEVELS = (0.5, 1.0)
# The trend joins the means of bins of rows. Fewer rows to a bin would show noise as a trend.
_MIN_BIN_ROWS, _MAX_BINS = 8, 25
# Each copy of a row has its own quantile. Beyond this many, a figure cannot tell them apart.
_MAX_COPIES = 100_000


class _Measures(NamedTuple):
    """The live rows of one output, and the measures of one copy of each.

    `standardized` and `cooks_distance` are NaN at leverage 1.
    """

    position: NDArray[np.intp]
    counts: Floats
    fitted: Floats
    residual: Floats
    standardized: Floats
    leverage: Floats
    cooks_distance: Floats
    rank: int
    name: str
    labels: RowLabels | None

    def label(self, at: int) -> str:
        """What to call one of these rows: its label in a pandas index, or else its position."""
        row = int(self.position[at])
        return str(row if self.labels is None else self.labels[row])


def residuals(
    model: Fit | FormulaModel,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    kind: Literal["fitted", "qq", "scale", "leverage"] = "fitted",
    weights: Weights = None,
    output: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One of the four residual diagnostics. The three most extreme rows are named.

    | `kind` | Draws | Shows |
    | --- | --- | --- |
    | `"fitted"` | √weight·residual against the fitted value | curvature |
    | `"qq"` | standardized residuals against normal quantiles | heavy tails and skew |
    | `"scale"` | the root of their size against the fitted value | unequal variance |
    | `"leverage"` | them against leverage, with Cook's distance | rows that move the fit |

    A row is named by its label in a pandas index, or else by its position.

    A standardized residual is √weight·residual / (σ·√(1 − leverage)), R's `rstandard`. A row of
    leverage 1 has none, and the plot counts such rows in a note. Only `"fitted"` can be drawn for
    a fit with a penalty, fixed effects, instruments or another loss, or for rows other than those
    fitted. A GLM's residual is y less its mean.

    Args:
        model: The fit, or a `LinearModel`, which takes no `x`, `y`, `weights` or `output`.
        x: The features that were fitted.
        y: The outputs that were fitted.
        kind: Which diagnostic to draw.
        weights: The weights that were fitted. With `Counts`, each copy of a row is a row.
        output: Which output to draw, where there are several.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> from linreg_fn import fit, plot
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> plot.residuals(fit(x, y), x, y)
        <Axes: title={'center': 'Residuals vs fitted'}, xlabel='fitted y', ylabel='residual'>
    """
    _data.check_choice(kind, list(_PANELS), "kind")
    rows = _read(model, x, y, weights, output, "plot.residuals", standardize=kind != "fitted")
    ax = _drawing.axes(ax)
    _PANELS[kind](ax, rows)
    return ax


def diagnostics(
    model: Fit | FormulaModel,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    weights: Weights = None,
    output: int | None = None,
    ax: Iterable[Axes] | Iterable[Iterable[Axes]] | None = None,
) -> tuple[Axes, Axes, Axes, Axes]:
    """All four kinds of `residuals`, as R's `plot(model)` draws them. Returns their axes.

    Args:
        model: The fit, without a penalty, or a `LinearModel` alone. Neither may have fixed effects,
            instruments or another loss.
        x: The features that were fitted.
        y: The outputs that were fitted.
        weights: The weights that were fitted. With `Counts`, each copy of a row is a row.
        output: Which output to draw, where there are several.
        ax: Four axes, such as those of `pyplot.subplots(2, 2)`. By default, a new figure's.

    Examples:
        >>> from linreg_fn import fit, plot
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> [ax.get_xlabel() for ax in plot.diagnostics(fit(x, y), x, y)]
        ['fitted y', 'normal quantile', 'fitted y', 'leverage']
    """
    rows = _read(model, x, y, weights, output, "plot.diagnostics", standardize=True)
    if ax is None:
        ax = pyplot.subplots(2, 2, figsize=(9, 7), layout="constrained")[1]
    panels = np.array(list(ax) if isinstance(ax, Iterable) else ax, object).ravel()
    if len(panels) != len(_PANELS):
        raise ValueError(f"ax must hold 4 axes, not {len(panels)}. residuals draws on one.")
    for draw, panel in zip(_PANELS.values(), panels, strict=True):
        draw(panel, rows)
    return panels[0], panels[1], panels[2], panels[3]


def _read(
    model: Fit | FormulaModel,
    x: ArrayLike | None,
    y: ArrayLike | None,
    weights: Weights,
    output: int | None,
    caller: str,
    *,
    standardize: bool,
) -> _Measures:
    what = f'{caller}, beyond residuals(model, kind="fitted"),'
    if isinstance(model, FormulaModel):
        measures = model._influence(what) if standardize else None
        own = _data.observations_of(model, caller, x=x, y=y, weights=weights, output=output)
        live, counts, precision = _data.live_rows(own.rows)
        model, position, name, labels = model.fit, own.position, own.response, own.labels
        fitted, residual = own.fitted, own.residuals
    else:
        rows = _data.read_data(model, x, y, weights, caller)
        if standardize:
            check_is_squares(model, what)
        live, counts, precision = _data.live_rows(rows)
        observed = rows.source.tables[1].values
        fitted = _data.one_output(predict(model, rows.x), output)[live]
        residual = _data.one_output(observed, output)[live] - fitted
        measures = influence(model, rows.x, observed, weights=weights) if standardize else None
        name = _data.output_name(rows.source.output_names, output)
        position, labels = live, rows.source.tables[0].row_labels
    residual, rank = np.sqrt(precision) * residual, int(model.rank)
    standardized = leverage = cooks_distance = np.full(len(live), np.nan)
    if measures is not None:
        leverage = np.asarray(measures.leverage, np.float64)[live]
        cooks_distance = _data.one_output(measures.cooks_distance, output)[live]
        norm = _data.one_output(np.asarray(geometry(model).residual_norm)[None], output)
        with np.errstate(divide="ignore", invalid="ignore"):
            sigma = norm / np.sqrt(counts.sum() - rank)
            standardized = residual / (sigma * np.sqrt(1 - leverage))
        standardized[np.isnan(cooks_distance)] = np.nan
    return _Measures(
        position,
        counts,
        fitted,
        residual,
        standardized,
        leverage,
        cooks_distance,
        rank,
        name,
        labels,
    )


def _against_fitted(ax: Axes, rows: _Measures) -> None:
    ax.axhline(0, color=_drawing.GUIDE_COLOUR, linestyle="--", linewidth=1)
    _points(ax, rows.fitted, rows.residual, rows, np.abs(rows.residual))
    _trend(ax, rows.fitted, rows.residual, rows.counts)
    _drawing.label(ax, f"fitted {rows.name}", "residual", "Residuals vs fitted")


def _normal_quantiles(ax: Axes, rows: _Measures) -> None:
    order, known = np.argsort(rows.standardized), np.isfinite(rows.standardized)
    ends, n = np.cumsum(rows.counts[order]), rows.counts[known].sum()
    # The ranks of the copies to draw: the first and last of each row, and those between.
    between = np.linspace(0, ends[-1] - 1, int(min(ends[-1], _MAX_COPIES))).round()
    ranks = np.unique(np.concatenate([ends - rows.counts[order], between, ends - 1]))
    row = order[np.searchsorted(ends, ranks, side="right")]
    # The plotting positions of R's `ppoints`. NaN sorts last, and gets no quantile.
    offset = 3 / 8 if n <= 10 else 1 / 2
    quantiles = ndtri(np.where(ranks < n, ranks + 1 - offset, np.nan) / (n + 1 - 2 * offset))
    copies = rows._replace(position=rows.position[row], counts=np.diff(ranks, prepend=-1))
    named_once = np.where(np.diff(row, append=-1) != 0, np.abs(rows.standardized[row]), -1)
    _points(ax, quantiles, rows.standardized[row], copies, named_once)
    if n > 1:
        low, high = _quantiles(rows.standardized[known], rows.counts[known], np.array([0.25, 0.75]))
        ax.axline((ndtri(0.25), low), (ndtri(0.75), high), color="C1")
    _drawing.label(ax, "normal quantile", "standardized residual", "Normal Q-Q")


def _scale_location(ax: Axes, rows: _Measures) -> None:
    root = np.sqrt(np.abs(rows.standardized))
    _points(ax, rows.fitted, root, rows, root)
    _trend(ax, rows.fitted, root, rows.counts)
    ax.set_ylim(bottom=0)
    _drawing.label(ax, f"fitted {rows.name}", "√|standardized residual|", "Scale-location")


def _against_leverage(ax: Axes, rows: _Measures) -> None:
    ax.axhline(0, color=_drawing.GUIDE_COLOUR, linestyle="--", linewidth=1)
    _points(ax, rows.leverage, rows.standardized, rows, rows.cooks_distance)
    # The data set the limits. The contours would stretch them, as they run to infinity.
    _, right = ax.set_xlim(0, ax.get_xlim()[1])
    bottom, top = ax.set_ylim(*ax.get_ylim())
    leverage = np.linspace(0, min(right, 1), 400)[1:]
    handles = []
    for level, style in zip(_COOK_LEVELS, (":", "--"), strict=True):
        # Cook's distance is standardized²·leverage / (rank·(1 − leverage)).
        size = np.sqrt(level * rows.rank * (1 - leverage) / leverage)
        if size[-1] < max(top, -bottom):
            ax.plot(leverage, -size, style, color="C1")
            name = f"Cook's distance {level:g}"
            handles += ax.plot(leverage, size, style, color="C1", label=name)
    if handles:
        _drawing.legend(ax, handles)
    _drawing.label(ax, "leverage", "standardized residual", "Residuals vs leverage")


_PANELS: dict[str, Callable[[Axes, _Measures], None]] = {
    "fitted": _against_fitted,
    "qq": _normal_quantiles,
    "scale": _scale_location,
    "leverage": _against_leverage,
}


def _points(ax: Axes, x: Floats, y: Floats, rows: _Measures, size: Floats) -> None:
    """Draw the rows, name those of the largest `size`, and count those that have no `y`."""
    drawn = np.flatnonzero(np.isfinite(y))
    _drawing.scatter(ax, x[drawn], y[drawn])
    ax.margins(0.07, 0.09)
    extreme = drawn[np.argsort(size[drawn])[-_NAMED:]]
    # The names fan out by height, so that those of close points do not cover each other.
    for at, height in zip(extreme, np.argsort(np.argsort(y[extreme])), strict=True):
        shift, side = (-4, "right") if x[at] > np.mean(ax.get_xlim()) else (4, "left")
        offset = (shift, 8 * (height - 1))
        name = ax.annotate(rows.label(at), (x[at], y[at]), offset, textcoords="offset points")
        name.set(horizontalalignment=side, parse_math=False, usetex=False, **_drawing.NOTE)
    if missing := int(rows.counts[~np.isfinite(y)].sum()):
        note = f"{missing} of {int(rows.counts.sum())} rows not drawn: leverage 1, or an exact fit"
        ax.text(0.02, 0.97, note, transform=ax.transAxes, **_drawing.NOTE)


def _trend(ax: Axes, x: Floats, y: Floats, counts: Floats) -> None:
    """Join the mean points of bins along `x` that hold about equally many rows."""
    x, y, counts = (a[np.isfinite(y)] for a in (x, y, counts))
    n = int(counts.sum())
    bins = min(n // _MIN_BIN_ROWS, round(n ** (1 / 3)), _MAX_BINS)
    if bins < 2:
        return
    # Bins are cut by value, so that tied rows stay together whatever their order.
    which = np.searchsorted(_quantiles(x, counts, np.arange(1, bins) / bins), x)
    ax.plot(*_data.means_by(which, counts, x, y), color="C1")


def _quantiles(values: Floats, counts: Floats, shares: Floats) -> Floats:
    """`numpy.quantile` of the repeated values."""
    order = np.argsort(values)
    ends = np.cumsum(counts[order])
    part, rank = np.modf(shares * (ends[-1] - 1))
    low, high = values[order[np.searchsorted(ends, [rank, rank + (part > 0)], side="right")]]
    between: Floats = low + part * (high - low)
    return between
