"""From a plot's arguments to float64 arrays on the host."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from linreg_fn._core.predict import has_offset
from linreg_fn._data.faults import check_rows
from linreg_fn._data.rows import Rows
from linreg_fn._data.table import Names
from linreg_fn._inference.arguments import read_fitted_rows
from linreg_fn._inference.formula_model import FormulaModel, Observations
from linreg_fn._solver.fit import Fit, check_single, geometry

Floats = NDArray[np.float64]


def observations_of(model: FormulaModel, caller: str, **others: object) -> Observations:
    """The rows of a model that holds them, which takes none of the `others`."""
    if given := [name for name, value in others.items() if value is not None]:
        raise TypeError(
            f"A LinearModel holds its own rows, so {caller} takes it without {' or '.join(given)}."
        )
    return model._observations()


def read_data(model: Fit, x: object, y: object, weights: object, caller: str) -> Rows:
    """Data that go with `model`, with a frame's columns in the model's order."""
    if isinstance(model, Fit) and np.ndim(model.status):
        raise ValueError(
            f"model is a batch. {caller} takes one member, model[i], with its own rows."
        )
    check_single(model, caller)
    if geometry(model).estimator.no_prediction or has_offset(model):
        raise ValueError(
            f"{caller} needs the means of the rows, and a Fit keeps no offset or fixed effects. "
            "Draw the model of linreg_fn.formula.glm, which does."
        )
    if x is None or y is None:
        raise TypeError(f"A Fit holds no rows, so it needs them: {caller}(model, x, y).")
    rows = read_fitted_rows(model, x, y, weights)
    check_rows(rows.source.tables, rows.weights, rows.source.spelling)
    return rows


def check_type(value: object, expected: type, argument: str, source: str) -> None:
    """Refuse a `value` that is not what the function `source` returns."""
    if not isinstance(value, expected):
        raise TypeError(f"{argument} must be the result of {source}, not {type(value).__name__}.")


def check_choice(value: object, choices: Sequence[str | None], argument: str) -> None:
    """Refuse a `value` that is not among `choices`."""
    if value not in choices:
        raise ValueError(f"{argument} must be one of {tuple(choices)}, not {value!r}.")


def live_rows(rows: Rows) -> tuple[NDArray[np.intp], Floats, Floats]:
    """The positions of the rows of positive weight, their counts, and the weight of one copy."""
    weights, counts = (
        np.ones(len(rows)) if a is None else np.asarray(a, np.float64)
        for a in (rows.weights, rows.counts)
    )
    live = np.flatnonzero(weights > 0)
    return live, counts[live], weights[live] / counts[live]


def means_by(bins: NDArray[np.intp], counts: Floats, *columns: Floats) -> list[Floats]:
    """The mean of each column over the copies in each bin that has any."""
    sizes = np.bincount(bins, counts)
    return [np.bincount(bins, counts * values)[sizes > 0] / sizes[sizes > 0] for values in columns]


def one_output(values: object, output: int | None) -> Floats:
    """Column `output` of an `(m, k)` array. An `(m,)` array is one output."""
    columns = np.asarray(values, np.float64)
    if columns.ndim == 1:
        columns = columns[:, None]
    k = columns.shape[1]
    if output is None and k == 1:
        return columns[:, 0]
    if not isinstance(output, Integral) or not -k <= output < k:
        raise ValueError(
            f"output must say which of the {k} outputs to draw, from 0 to {k - 1}, not {output!r}."
        )
    return columns[:, output]


def output_name(names: Names, output: int | None) -> str:
    """What to call the output that is drawn."""
    if names is not None:
        return names[output or 0]
    return "y" if output is None else f"y{output}"
