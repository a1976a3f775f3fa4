"""What a search is given, and what it gives back. Every column has a norm of about 1 here."""

from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._data.rows import Rows
from linreg_fn._runtime.linalg import epsilon
from linreg_fn._runtime.namespace import xp
from linreg_fn._runtime.scaling import ldexp
from linreg_fn._solver.sums import Sums

# A factor of this many rows is small beside any problem's other arrays.
LEAST_ROOM = 200
# A column depends on others if they leave less than this many eps of it: the Rank contract.
RANK_TOLERANCE = 64
# An equality holds, and a gradient ties with its slope, to this many eps of the size of its terms.
ROUNDING = 16

Data: TypeAlias = Sums | Rows
"""The columns √weight·[1, x, y] of one output: their sums, or a wide problem's `clean` rows."""


class Program(NamedTuple):
    """Minimise (rss + Σ ridge·coef²)/2 + Σ slope·|coef|, subject to the bounds and equalities.

    The equalities are `matrix @ coef = target`. A feature with a slope has no upper bound, and a
    lower one of 0 or none. `slope` is `(p,)`, or `(m, p)` for m programs with falling slopes. Where
    there are equalities, it is zero.
    """

    ridge: Float[Array, " p"]
    slope: Float[Array, "*m p"]
    lower: Float[Array, " p"]
    upper: Float[Array, " p"]
    matrix: Float[Array, "q p"]
    target: Float[Array, " q"]


class Scaled(NamedTuple):
    """The data of a search, and the way to and from its units.

    Attributes:
        data: Finite numbers, with no derivatives.
        factor: What multiplies each column of `data`, as it is stored, to bring it to these units.
        scale: The powers of two that divide the caller's columns.
        norm: The norms of the scaled columns, with their ridge rows.
        row_exponent: That of the power of two that multiplies each equality.
    """

    data: Data
    factor: Float[Array, " c"]
    scale: Float[Array, " c"]
    norm: Float[Array, " c"]
    row_exponent: Int[Array, " q"]

    @property
    def unit_exponent(self) -> Int[Array, " p"]:
        """That of the caller's coefficient for which a scaled one is 1. It may be out of range."""
        exponents = xp.frexp(self.scale)[1]
        return exponents[-1] - exponents[1:-1]

    def inward(self, coef: Float[Array, "*m p"]) -> Float[Array, "*m p"]:
        """The caller's coefficients in these units."""
        return shifted(coef, -self.unit_exponent)

    def outward(self, coef: Float[Array, "*m p"]) -> Float[Array, "*m p"]:
        """Scaled coefficients in the caller's units."""
        return shifted(coef, self.unit_exponent)

    def rounding(self, multiple: int) -> Float[Array, ""]:
        """So many eps, or the larger part of a column's norm that may be noise in the sums."""
        least = xp.full_like(self.norm, multiple * epsilon(self.norm), shape=())
        return xp.maximum(least, self.data.cutoff) if isinstance(self.data, Sums) else least

    def terms(self, coef: Float[Array, "*m p"]) -> Float[Array, "*m"]:
        """Σ ‖xⱼ‖·|coefⱼ|."""
        return (xp.abs(coef) * xp.broadcast_to(self.norm[1:-1], coef.shape)).sum(-1)

    def size(self, coef: Float[Array, "*m p"]) -> Float[Array, "*m"]:
        """‖y‖ + Σ ‖xⱼ‖·|coefⱼ|, of which rounding leaves eps in a residual."""
        return self.norm[-1] + self.terms(coef)

    def program(self, program: Program) -> Program:
        """The caller's program in these units."""
        exponents = xp.frexp(self.scale)[1] - 1
        slope = shifted(program.slope, -exponents[1:-1] - exponents[-1])
        return Program(
            ridge=shifted(program.ridge, -2 * exponents[1:-1]),
            slope=xp.minimum(slope, np.finfo(slope.dtype).max / 4),
            lower=self.inward(program.lower),
            upper=self.inward(program.upper),
            matrix=shifted(program.matrix, self.row_exponent[:, None] + self.unit_exponent[None]),
            target=shifted(program.target, self.row_exponent),
        )


def shifted(values: Array, exponent: Array) -> Array:
    """values·2^exponent, where the exponents are those of the last axes. It has a derivative."""
    return ldexp(values, xp.broadcast_to(exponent, values.shape))


class Outcome(IntEnum):
    """Where a search stands. The native engine has the same codes."""

    SOLVED = 0
    UNFINISHED = 1
    CROWDED = 2  # More features are free than the factor has room for.
    INFEASIBLE = 3


class Point(NamedTuple):
    """Where a search ended. It has a leading axis if the program has several slopes.

    Attributes:
        coef: The minimiser.
        intercept: The coefficient of the ones column.
        rss: The residual sum of squares.
        descent: The negative gradient of the smooth terms, less `multipliers @ matrix`. With
            several slopes it may be an estimate for a feature that is far from entering.
        multipliers: Those of the equalities. If they are infeasible, weights that show it.
        sensitivity: How far `descent` can move if each feature's gradient moves by its norm.
        free: The features that the last step solved for.
        parked: Those that were left where they stood, as they depend on the free ones.
        change: Σ norm·|the last step|, where norm is that of each feature's column, and as much
            again as the rounding of the equalities can move the point.
        amplification: A bound on normᵀ·|H⁻¹|·norm, for the Hessian H of the free features.
        outcome: An `Outcome` code.
    """

    coef: Float[Array, "*m p"]
    intercept: Float[Array, "*m"]
    rss: Float[Array, "*m"]
    descent: Float[Array, "*m p"]
    multipliers: Float[Array, "*m q"]
    sensitivity: Float[Array, "*m p"]
    free: Bool[Array, "*m p"]
    parked: Bool[Array, "*m p"]
    change: Float[Array, "*m"]
    amplification: Float[Array, "*m"]
    outcome: Int[Array, "*m"]


def step_limit(p: int) -> int:
    """The most steps for one program. A feature is seldom freed more than three times."""
    return 200 + 30 * p


def room_for(data: Data, ridged: bool) -> int:
    """The rows of a search's factor: one for each free feature, and one for an exchange.

    Without a ridge, no more features than rows are independent. With one, all may be free, and a
    wide problem's factor stops short of p×p.
    """
    if isinstance(data, Sums):
        return data.p + 1
    n, p = data.x.shape
    return min(p, max(2 * n, LEAST_ROOM) if ridged else n) + 1


def may_crowd(data: Data, ridged: bool) -> bool:
    """Whether the factor can be too small."""
    return ridged and isinstance(data, Rows) and room_for(data, ridged) <= data.x.shape[1]
