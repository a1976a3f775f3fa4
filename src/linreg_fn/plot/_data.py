"""From a plot's arguments to float64 arrays on the host."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from linreg_fn._inference import read_rows
from linreg_fn._inputs import Names, Problem, check_rows
from linreg_fn._model import Fit, check_single

Floats = NDArray[np.float64]


def read_data(model: Fit, x: object, y: object, weights: object, caller: str) -> Problem:
    """Data that go with `model`, with a frame's columns in the model's order."""
    if isinstance(model, Fit) and np.ndim(model.status):
        raise ValueError(
            f"model is a batch. {caller} takes one member, model[i], with its own rows."
        )
    check_single(model, caller)
    problem = read_rows(model, x, y, weights)
    check_rows(problem.tables, problem.weights)
    return problem


def check_type(value: object, expected: type, argument: str, source: str) -> None:
    """Refuse a `value` that is not what the function `source` returns."""
    if not isinstance(value, expected):
        raise TypeError(f"{argument} must be the result of {source}, not {type(value).__name__}.")


def check_choice(value: object, choices: Sequence[str | None], argument: str) -> None:
    """Refuse a `value` that is not among `choices`."""
    if value not in choices:
        raise ValueError(f"{argument} must be one of {tuple(choices)}, not {value!r}.")


def live_rows(weights: object, n: int) -> NDArray[np.intp]:
    """The positions of the rows of positive weight."""
    return np.arange(n) if weights is None else np.flatnonzero(np.asarray(weights) > 0)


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
