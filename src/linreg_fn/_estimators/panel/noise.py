"""Columns that were computed, and so are known only to within their noise."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from linreg_fn._data.faults import check_status
from linreg_fn._data.rows import Rows, clean
from linreg_fn._estimators.panel.dummies import DATA_ROUNDING
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.linalg import epsilon
from linreg_fn._runtime.namespace import as_operand, stop_gradient, xp
from linreg_fn._runtime.placement import unsplit
from linreg_fn._runtime.records import register_record
from linreg_fn._solver.fit import Fit, geometry
from linreg_fn._solver.least_squares import least_squares


class NoisyColumns(NamedTuple):
    """Columns of data, and how well they are known. Norms are weighted.

    Attributes:
        values: With an intercept, each column may be measured from any origin.
        mean: Their true means, or 0 without an intercept.
        spread: At least the norm of each about its mean.
        noise: The norm of the error in each.
    """

    values: Float[Array, "n c"]
    mean: Float[Array, " c"]
    spread: Float[Array, " c"]
    noise: Float[Array, " c"]

    def take(self, which: Any) -> "NoisyColumns":
        """The columns at a slice, which copies nothing, or at an array of positions."""
        return NoisyColumns(*(each[..., which] for each in self))

    def beside(self, others: "NoisyColumns") -> "NoisyColumns":
        """These columns, and then the `others`."""
        return NoisyColumns(
            *(xp.concatenate(pair, axis=-1) for pair in zip(self, others, strict=True))
        )

    def split(self, at: int) -> tuple["NoisyColumns", "NoisyColumns"]:
        """The first `at` columns, and the others."""
        return self.take(slice(at)), self.take(slice(at, None))


@register_record
@dataclass(frozen=True, eq=False, kw_only=True)
class NoisyRows(Rows):
    """Clean rows that know the noise in their columns.

    Attributes:
        status: As in `Rows`, and always known.
        about_x: The mean, spread and noise of x, as in `NoisyColumns`.
        about_y: The same for y.
        absorbed: The degrees of freedom that fixed effects took.
        intercept: Whether their fits have one. Static.
    """

    status: Int[Array, ""]
    about_x: tuple[Array, Array, Array]
    about_y: tuple[Array, Array, Array]
    absorbed: Int[Array, ""]
    intercept: bool = field(metadata={"static": True})

    @classmethod
    def of(
        cls, rows: Rows, x: NoisyColumns, y: NoisyColumns, absorbed: Array, *, intercept: bool
    ) -> Self:
        """Clean `rows`, with these columns in place of their own."""
        given = vars(replace(rows, x=x.values, y=y.values))
        return cls(**given, about_x=x[1:], about_y=y[1:], absorbed=absorbed, intercept=intercept)

    @property
    def features(self) -> NoisyColumns:
        """x."""
        return NoisyColumns(self.x, *self.about_x)

    @property
    def targets(self) -> NoisyColumns:
        """y."""
        return NoisyColumns(self.y, *self.about_y)

    def posing(self, x: NoisyColumns, y: NoisyColumns) -> Self:
        """The regression of other columns of the same rows. Any mask of columns must fit them."""
        return replace(self, x=x.values, y=y.values, about_x=x[1:], about_y=y[1:])


@intermediate
def side_by_side(*arrays: Float[Array, "n _"]) -> Float[Array, "n c"]:
    """The columns of them all."""
    return xp.concatenate([unsplit(a) for a in arrays], axis=1)


def as_given(rows: Rows, *, intercept: bool) -> NoisyRows:
    """The caller's own data, whose noise is their rounding. A concrete fault raises."""
    cleaned = clean(jax.tree.map(unsplit, rows))
    x, y = (_rounded(a, cleaned.weights, intercept) for a in (cleaned.x, cleaned.y))
    given = NoisyRows.of(cleaned, x, y, as_operand(np.zeros((), np.int32)), intercept=intercept)
    check_status(given.status, rows.source, given)
    return replace(given, source=rows.source)


def fit_on_nothing(y: Array, weights: Array | None, *, intercept: bool) -> Fit:
    """The means and norms of `y`, by the solver's own sums."""
    nothing = as_operand(np.zeros((len(y), 0), y.dtype))
    return least_squares(Rows(nothing, y, weights), intercept=intercept)


def _rounded(values: Array, weights: Array | None, intercept: bool) -> NoisyColumns:
    sizes = fit_on_nothing(values, weights, intercept=intercept)
    return NoisyColumns(values, geometry(sizes).y_mean, *_spread_and_rounding(stop_gradient(sizes)))


@intermediate
def _spread_and_rounding(sizes: Fit) -> tuple[Array, Array]:
    spread, mean = geometry(sizes).y_norm, geometry(sizes).y_mean
    return spread, DATA_ROUNDING * epsilon(spread) * uncentred(spread, mean, sizes)


def uncentred(spread: Array, mean: Array, model: Fit) -> Array:
    """The norms of columns about zero, from those about their means, in the rows of `model`."""
    return xp.hypot(spread, mean * xp.sqrt(geometry(model).weight_sum))
