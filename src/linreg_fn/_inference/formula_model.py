"""What the plots read of a formula's model. They do not import it, since it needs formulaic."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linreg_fn._data.rows import Rows
from linreg_fn._data.table import RowLabels
from linreg_fn._inference.results import Inference, Influence
from linreg_fn._solver.fit import Fit

_Floats = NDArray[np.float64]


class Observations(NamedTuple):
    """The rows that a model used, in NumPy arrays.

    Attributes:
        rows: Less any fixed effects, and without a family, y less any offset.
        taken_out: What the terms leave out of x and of y, in words, or "".
        response: The name of y.
        y: The response itself.
        fitted: Its fitted values.
        residuals: The response less its prediction.
        position: Where each row stood in the data.
        labels: The data's pandas index, if they had one.
    """

    rows: Rows
    taken_out: tuple[str, str]
    response: str
    y: _Floats
    fitted: _Floats
    residuals: _Floats
    position: NDArray[np.intp]
    labels: RowLabels | None


class FormulaModel(ABC):
    """A `linreg_fn.formula.LinearModel`: a fit that holds its rows and its covariance."""

    fit: Fit
    inference: Inference

    @abstractmethod
    def _observations(self) -> Observations:
        """The rows used."""

    @abstractmethod
    def _influence(self, what: str) -> Influence:
        """That of the rows used. Where there are no leverages, the error says `what` needs them."""

    @abstractmethod
    def _mean(self, eta: _Floats) -> _Floats:
        """That of the response, at these values of the linear predictor."""

    @abstractmethod
    def _half_width(
        self, x: _Floats, weights: _Floats, level: float, kind: Literal["confidence", "prediction"]
    ) -> _Floats:
        """That of the interval at new rows of the design, on the link and under its covariance."""
