"""How a fit ended."""

from enum import IntEnum


class Status(IntEnum):
    """The codes in `Fit.status`. A concrete call raises instead of returning the last two.

    Attributes:
        OK: The data determine every term.
        RANK_DEFICIENT: Some columns depend on others. The solution is the one of minimum norm,
            and `Fit.estimable` marks the terms that the data determine.
        EMPTY: No row has positive weight. The results are zero.
        INVALID_INPUT: A live row holds NaN or inf, or a weight or ridge is negative. The results
            and their derivatives are NaN.
    """

    OK = 0
    RANK_DEFICIENT = 1
    EMPTY = 2
    INVALID_INPUT = 3


class RankWarning(UserWarning):
    """The columns of a design depend on each other, so the data do not determine every term."""
