"""What every plot shares: its axes, names as plain text, and a scatter of any size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import NDArray

from linreg_fn.plot._data import Floats

# Matplotlib draws this many markers in a few hundredths of a second.
_MAX_POINTS = 10_000
# Up to this many points, markers seldom overlap and can be bolder.
_FEW_POINTS = 200
# Cells along each axis when thinning. On default axes a cell is then about as wide as a marker,
# so every point that is left out lies under one that is drawn.
_CELLS = 160
# A legend of more entries finds no empty corner among curves.
_MAX_INSIDE = 5

GUIDE_COLOUR = "0.45"
NOTE: dict[str, Any] = {"fontsize": "small", "color": "0.3", "verticalalignment": "center"}


def axes(ax: Axes | None, height: float = 0.0) -> Axes:
    """`ax`, or the axes of a new figure that is at least `height` inches tall."""
    if ax is None:
        figure, ax = pyplot.subplots(layout="constrained")
        figure.set_figheight(max(figure.get_figheight(), height))
    return ax


def label(ax: Axes, x: str, y: str, title: str = "") -> None:
    """Name the axes. Left to itself, Matplotlib reads a name such as "$ in, $ out" as TeX."""
    ax.set_xlabel(x, parse_math=False, usetex=False)
    ax.set_ylabel(y, parse_math=False, usetex=False)
    if title:
        ax.set_title(title, fontsize="medium")


def legend(ax: Axes, handles: Sequence[Artist]) -> None:
    """Add a legend of plain text, where it covers least. A long one goes below the axes."""
    place: dict[str, Any] = {"loc": "best"}
    # Without a layout engine, the figure would make no room for it there.
    if len(handles) > _MAX_INSIDE and ax.figure.get_layout_engine() is not None:
        place = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, -0.16),
            "ncols": 3,
            "frameon": False,
        }
    # The labels go in afterwards, since Matplotlib drops those that start with an underscore.
    box = ax.legend(handles, ["label"] * len(handles), fontsize="small", **place)
    for text, handle in zip(box.get_texts(), handles, strict=True):
        text.set(text=handle.get_label(), parse_math=False, usetex=False)


def scatter(ax: Axes, x: Floats, y: Floats) -> None:
    """Draw finite points, thinned where they would cover each other."""
    if len(x) <= _MAX_POINTS:
        few = len(x) <= _FEW_POINTS
        ax.scatter(x, y, s=22 if few else 10, alpha=0.8 if few else 0.45, color="C0", linewidths=0)
        return
    # One point from every occupied cell shows the extent, and a random sample shows the density.
    extent = _one_per_cell(x, y)
    ax.scatter(x[extent], y[extent], s=10, alpha=0.6, color="C0", linewidths=0, rasterized=True)
    sample = np.random.default_rng(0).choice(len(x), _MAX_POINTS, replace=False)
    ax.scatter(x[sample], y[sample], s=4, alpha=0.12, color="navy", linewidths=0, rasterized=True)


def _one_per_cell(x: Floats, y: Floats) -> NDArray[np.intp]:
    """The rows of the four extreme points, and of one point in each occupied cell of a grid."""
    row_in_cell = np.full((_CELLS + 1, _CELLS + 1), -1)
    row_in_cell[_cell(x), _cell(y)] = np.arange(len(x))
    extremes = [x.argmin(), x.argmax(), y.argmin(), y.argmax()]
    return np.union1d(row_in_cell[row_in_cell >= 0], extremes)


def _cell(values: Floats) -> NDArray[np.intp]:
    above_least = values - values.min()
    return np.asarray(above_least / (above_least.max() or 1.0) * _CELLS, np.intp)
