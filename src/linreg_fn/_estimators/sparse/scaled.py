"""A problem in units in which every column has a norm of about 1. Powers of two keep it exact."""

from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._estimators.sparse.sample import Sample
from linreg_fn._estimators.sparse.search import Program, Tall, Wide
from linreg_fn._numerics import xp
from linreg_fn._numerics.linalg import epsilon, power_of_two

# Alternate sweeps over rows and columns. Balance to a few powers of ten is enough.
SWEEPS = 3


class Scaled(NamedTuple):
    """The data of a search, and the way to and from its units.

    Attributes:
        data: The columns √weight·[1, x, y], each divided by its `scale`.
        scale: Powers of two.
        norm: The norms of the scaled columns, with their ridge rows.
        row_factor: What multiplies each equality.
    """

    data: Tall | Wide
    scale: Float[Array, " c"]
    norm: Float[Array, " c"]
    row_factor: Float[Array, " q"]

    @property
    def unit(self) -> Float[Array, " p"]:
        """The caller's coefficient for which a scaled one is 1."""
        return self.scale[-1] / self.scale[1:-1]

    def size(self, coef: Float[Array, "*m p"]) -> Float[Array, "*m"]:
        """‖y‖ + Σ ‖xⱼ‖·|coefⱼ|, of which rounding leaves eps in a residual."""
        return self.norm[-1] + (xp.abs(coef) * along(self.norm[1:-1], coef)).sum(-1)

    def program(self, program: Program) -> Program:
        """The caller's program in these units."""
        x_scale, unit = self.scale[1:-1], self.unit
        slope = program.slope / along(x_scale, program.slope) / self.scale[-1]
        return Program(
            ridge=program.ridge / x_scale / x_scale,
            slope=xp.minimum(slope, np.finfo(slope.dtype).max / 4),
            lower=program.lower / unit,
            upper=program.upper / unit,
            matrix=program.matrix * unit[None] * self.row_factor[:, None],
            target=program.target * self.row_factor,
        )


def scale_problem(sample: Sample, program: Program, start: Float[Array, " p"]) -> Scaled:
    """Choose the units. Those of y also keep in range a `start` that is far from zero."""
    norms = xp.hypot(sample.norm, xp.pad(xp.sqrt(program.ridge), 1))
    farthest = xp.max(xp.abs(start) * norms[1:-1]) * epsilon(start) ** 2
    scale = power_of_two(xp.append(norms[:-1], xp.maximum(norms[-1], farthest)))
    # Equalities that share no feature are balanced against each other only in the new units.
    in_range = balance(program.matrix)
    entries = xp.abs(program.matrix) * in_range[:, None] * (scale[-1] / scale[None, 1:-1])
    row_factor = balance(entries)
    row_factor *= in_range / power_of_two(xp.max(entries * row_factor[:, None], initial=0))
    return Scaled(sample.in_units(scale), scale, norms / scale, row_factor)


def balance(matrix: Float[Array, "q p"]) -> Float[Array, " q"]:
    """Factors for the rows that, with others for the columns, bring the nonzero entries near 1.

    They are least squares in the logarithms (Curtis and Reid, 1972), so no units change the result.
    """
    if len(matrix) < 2:
        return 1 / power_of_two(xp.max(xp.abs(matrix), axis=1))
    present = (matrix != 0).astype(matrix.dtype)
    logs = xp.log2(xp.where(matrix != 0, xp.abs(matrix), 1))

    def mean(values: Array, axis: int) -> Array:
        return (values * present).sum(axis) / xp.maximum(present.sum(axis), 1)

    rows = mean(logs, 1)
    for _ in range(SWEEPS):
        rows = mean(logs - mean(logs - rows[:, None], 0)[None], 1)
    return 1 / power_of_two(xp.exp2(rows))


def along(values: Float[Array, " p"], like: Float[Array, "*m p"]) -> Float[Array, "*m p"]:
    """One value a feature, for each row of `like`."""
    return xp.broadcast_to(values, like.shape)
