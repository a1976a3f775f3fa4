"""The rows of a problem as a search reads them: their Gram matrix, unless they are wide."""

from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from linreg_fn._estimators.sparse.search import Tall, Wide, to_numpy
from linreg_fn._inputs import Problem, Status, unsplit
from linreg_fn._numerics import stop_gradient, xp
from linreg_fn._numerics.linalg import norm
from linreg_fn._scale import Tally, solve_tally, tally_rows
from linreg_fn._solver import Solution, least_squares, single_output


class Observations(NamedTuple):
    """The caller's rows."""

    x: Float[Array, "n p"]
    y: Float[Array, " n"]
    weights: Float[Array, " n"] | None

    @staticmethod
    def of(problem: Problem) -> "Observations":
        """Those of `problem`. No row at all poses the same problem as one of weight zero."""
        x, y, weights = problem.x, problem.y, problem.weights
        if not len(y):
            x, y, weights = (np.zeros(shape, x.dtype) for shape in ((1, x.shape[1]), 1, 1))
        return Observations._make(None if a is None else unsplit(a) for a in (x, y, weights))

    def table(self, kept: Array) -> Float[Array, "n c"]:
        """[1, x, y], with zeros in the rows that are not `kept`."""
        y = self.y[:, None]
        return xp.where(kept[:, None], xp.concatenate([xp.ones_like(y), self.x, y], axis=1), 0)

    def row_weights(self) -> Float[Array, " n"]:
        """The weights, or ones."""
        return xp.ones_like(self.y) if self.weights is None else self.weights


class Sample(NamedTuple):
    """The columns √weight·[1, x, y], without derivatives. They are zero unless `status` is OK.

    Attributes:
        data: The columns, each divided by its `scale`.
        scale: Powers of two.
        norm: The norms of the columns, in the caller's units.
        status: OK, EMPTY or INVALID_INPUT.
        tally: The sums of a tall problem as the solver takes them. They alone have derivatives.
    """

    data: Tall | Wide
    scale: Float[Array, " c"]
    norm: Float[Array, " c"]
    status: Int[Array, ""]
    tally: Tally | None

    def times(self, factor: Float[Array, " c"]) -> Tall | Wide:
        """`data` with each column multiplied by its `factor`."""
        if isinstance(self.data, Wide):
            return self.data._replace(table=self.data.table * factor[None])
        return Tall(*(word * factor[:, None] * factor[None] for word in self.data))

    def in_units(self, scale: Float[Array, " c"]) -> Tall | Wide:
        """The columns, each divided by another `scale`."""
        return self.times(xp.where(self.norm > 0, self.scale / scale, 0))


def sample_of(rows: Observations) -> Sample:
    """Read the rows once."""
    if len(rows.y) < rows.x.shape[1]:
        return wide_sample(stop_gradient(rows))
    tally = to_numpy(tally_rows(rows.x, rows.y[:, None], rows.weights))
    hi, lo, _, exponent = stop_gradient(tally.sums).gram
    valid = xp.isfinite(hi).all()
    data = Tall(xp.where(valid, hi, 0), xp.where(valid, lo, 0))
    scale = xp.ldexp(xp.ones_like(hi[0]), xp.where(xp.diagonal(data.hi) > 0, exponent, 0))
    norms = xp.sqrt(xp.diagonal(data.hi)) * scale
    return Sample(data, scale, norms, _status(norms, valid), tally)


def wide_sample(rows: Observations) -> Sample:
    """Keep the rows."""
    weights = rows.row_weights()
    table = rows.table(weights != 0)
    valid = xp.isfinite(table).all() & xp.all(xp.isfinite(weights) & (weights >= 0))
    data = Wide(xp.where(valid, table, 0), xp.where(valid, weights, 0))
    norms = norm(xp.sqrt(data.weights)[:, None] * data.table)
    return Sample(data, xp.ones_like(norms), norms, _status(norms, valid), None)


def last_solve(
    rows: Observations, sample: Sample, ridge: Array | None, columns: Array, *, intercept: bool
) -> Solution:
    """The solver's fit of `columns`, from the Gram matrix if there is one."""
    if sample.tally is None:
        return to_numpy(least_squares(*rows, ridge, intercept=intercept, columns=columns))
    solution = solve_tally(sample.tally, ridge, columns, p=len(columns), intercept=intercept)
    return single_output(to_numpy(solution))


def _status(norms: Array, valid: Array) -> Int[Array, ""]:
    status = xp.where(norms[0] > 0, Status.OK.value, Status.EMPTY.value)
    return xp.where(valid, status, Status.INVALID_INPUT.value).astype(np.int32)
