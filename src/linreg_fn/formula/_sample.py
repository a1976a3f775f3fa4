"""A model's rows as arrays, and the regressions on them that the core runs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self, TypeVar

import jax
import numpy as np

from linreg_fn._estimators.panel import demean, fit_effects, fit_iv
from linreg_fn._inputs import RankWarning
from linreg_fn._model import Fit, fit
from linreg_fn.formula._frames import Floats
from linreg_fn.formula._groups import Codes

T = TypeVar("T")


class Sample(NamedTuple):
    """What the core is given.

    Attributes:
        x: The regressors, the endogenous ones first, without a constant.
        y: The response.
        z: All the instruments, the exogenous regressors among them, or None.
        weights: Positive weights, or None.
        groups: `(n, q)` codes of the fixed effects, or None.
        intercept: Whether to fit one. It is false beside effects.
        endogenous: How many columns of `x` are.
    """

    x: Floats
    y: Floats
    z: Floats | None
    weights: Floats | None
    groups: Codes | None
    intercept: bool
    endogenous: int

    def solve(self) -> Fit:
        """The model's own fit."""
        x, y, z, weights, groups, intercept, _ = self
        if z is None:
            return self.regress(x, y)
        with _without_rank_warnings():
            return as_numpy(fit_iv(x, y, z, groups=groups, weights=weights, intercept=intercept))

    def regress(self, x: Floats, y: Floats) -> Fit:
        """Least squares on other columns of these rows, with the same weights and effects."""
        with _without_rank_warnings():
            if self.groups is None:
                return as_numpy(fit(x, y, weights=self.weights, intercept=self.intercept))
            return as_numpy(fit_effects(x, y, self.groups, weights=self.weights))

    def within(self) -> Self:
        """The rows with the effects taken out, as the covariances take them."""
        if self.groups is None:
            return self
        columns = np.column_stack([self.y, self.x, *([] if self.z is None else [self.z])])
        rest = np.asarray(demean(columns, self.groups, weights=self.weights))
        y, x, z = np.split(rest, [1, 1 + self.x.shape[1]], axis=1)
        return self._replace(x=x, y=y[:, 0], z=None if self.z is None else z, groups=None)

    def scaled(self, values: Floats) -> Floats:
        """√weight·values, of shape `(n,)`."""
        return values if self.weights is None else np.sqrt(self.weights) * values


def residual_df(model: Fit) -> int:
    """Rows, less the rank and whatever the effects took."""
    return int(model.n_obs) - int(model.rank) - int(model.absorbed)


def as_numpy(result: T) -> T:
    """A result of the core in read-only NumPy arrays, which stay float64 where x64 is off."""
    converted: T = jax.tree.map(read_only, result)
    return converted


def read_only(values: T) -> T:
    """A view that cannot be written to."""
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view  # type: ignore[return-value]


@contextmanager
def _without_rank_warnings() -> Iterator[None]:
    """The core's would name columns by number, and once for each auxiliary regression."""
    with warnings.catch_warnings(action="ignore", category=RankWarning):
        yield
