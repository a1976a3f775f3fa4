"""What a search is given, and what it gives back. Every column has a norm of about 1 here."""

from enum import IntEnum
from typing import NamedTuple

from jax import Array
from jaxtyping import Bool, Float, Int

# A factor of this many rows is small beside any problem's other arrays.
LEAST_ROOM = 200


class Tall(NamedTuple):
    """A tall problem's data: the Gram matrix of √weight·[1, x, y], in two words."""

    hi: Float[Array, "c c"]
    lo: Float[Array, "c c"]


class Wide(NamedTuple):
    """A wide problem's data: [1, x, y], with zeros in the dead rows, and the weights."""

    table: Float[Array, "n c"]
    weights: Float[Array, " n"]


class Program(NamedTuple):
    """Minimise (rss + Σ ridge·coef²)/2 + Σ slope·|coef|, subject to the bounds and equalities.

    The equalities are `matrix @ coef = target`. A feature with a slope has no upper bound, and a
    lower one of 0 or none. `slope` is `(p,)`, or `(m, p)` for m programs with falling slopes.
    """

    ridge: Float[Array, " p"]
    slope: Float[Array, "*m p"]
    lower: Float[Array, " p"]
    upper: Float[Array, " p"]
    matrix: Float[Array, "q p"]
    target: Float[Array, " q"]


class Outcome(IntEnum):
    """Where a search stands. The native engine has the same codes."""

    SOLVED = 0
    UNFINISHED = 1
    CROWDED = 2  # More features are free than the factor has room for.


class Point(NamedTuple):
    """Where a search ended. It has a leading axis if the program has several slopes.

    Attributes:
        coef: The minimiser.
        intercept: The coefficient of the ones column.
        rss: The residual sum of squares.
        descent: The negative gradient of the smooth terms, less `multipliers @ matrix`.
        multipliers: Those of the equalities.
        sensitivity: How far they can move if each free feature's gradient moves by its norm.
        free: The features that the last step solved for.
        parked: Those that were left where they stood, as they depend on the free ones.
        error: A bound on the error of any term, times the norm of its column.
        outcome: An `Outcome` code.
    """

    coef: Float[Array, "*m p"]
    intercept: Float[Array, "*m"]
    rss: Float[Array, "*m"]
    descent: Float[Array, "*m p"]
    multipliers: Float[Array, "*m q"]
    sensitivity: Float[Array, "*m q"]
    free: Bool[Array, "*m p"]
    parked: Bool[Array, "*m p"]
    error: Float[Array, "*m"]
    outcome: Int[Array, "*m"]


def step_limit(p: int) -> int:
    """The most steps for one program. A feature is seldom freed more than three times."""
    return 200 + 30 * p


def room_for(data: Tall | Wide, ridged: bool) -> int:
    """The rows of a search's factor: one for each free feature, and one for an exchange.

    Without a ridge, no more features than rows are independent. With one, all may be free, and a
    wide problem's factor stops short of p×p.
    """
    p = data[0].shape[1] - 2
    if isinstance(data, Tall):
        return p + 1
    n = len(data.table)
    return min(p, max(2 * n, LEAST_ROOM) if ridged else n) + 1


def may_crowd(data: Tall | Wide, ridged: bool) -> bool:
    """Whether the factor can be too small."""
    return ridged and room_for(data, ridged) <= data[0].shape[1] - 2
