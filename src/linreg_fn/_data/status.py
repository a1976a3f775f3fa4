"""How a fit ended."""

import inspect
from enum import IntEnum

from jax import Array


class Status(IntEnum):
    """The codes in `Fit.status`. A concrete call for one fit raises for all but the first two.

    Attributes:
        OK: The data determine every term.
        RANK_DEFICIENT: Some columns depend on others. The solution is the one of minimum norm,
            and `Fit.estimable` marks the terms that the data determine.
        EMPTY: No row has positive weight. The results are zero.
        INVALID_INPUT: A live row holds NaN or inf, or a weight or ridge is negative. The results
            and their derivatives are NaN.
        TOO_FEW_ROWS: A group or window has fewer live rows than `min_rows`, or too many of them
            have decayed away. The results are NaN.
        NOT_CONVERGED: A search or an iteration reached its limit. The results are NaN.
        SEPARATED: A logistic or Poisson fit has no finite solution. The results are NaN.
    """

    OK = 0
    RANK_DEFICIENT = 1
    EMPTY = 2
    INVALID_INPUT = 3
    TOO_FEW_ROWS = 4
    NOT_CONVERGED = 5
    SEPARATED = 6


class RankWarning(UserWarning):
    """The columns of a design depend on each other, so the data do not determine every term."""


def is_fault(status: Array) -> Array:
    """Whether results of this status are NaN."""
    return status >= Status.INVALID_INPUT.value


_PACKAGE = __name__.partition(".")[0]


def caller_level() -> int:
    """The `stacklevel`, for our caller, of the first frame outside this package."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        level, frame = level + 1, frame.f_back
    return level
