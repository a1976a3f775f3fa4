"""From what users hold to arrays of one float dtype, and from a status to errors and warnings.

A fitting function reads `problem = read_problem(x, y, weights, ridge)`, solves, and then calls
`check_status(problem, status)` and `warn_if_deficient(solution, problem.feature_names)`. A function
of a model's new rows uses `read_features`. `read_table`, `float_dtype` and `as_float` are the
parts, for any other argument. Host data stays NumPy, and is neither copied nor scanned when its
dtype is already right.
"""

from linreg_fn._inputs.faults import (
    check_penalty,
    check_rows,
    check_status,
    is_traced,
    warn_if_deficient,
)
from linreg_fn._inputs.precision import as_float, default_float, float_dtype, is_readable
from linreg_fn._inputs.predictions import read_predictions
from linreg_fn._inputs.problem import Problem, read_features, read_problem, read_ridge, read_weights
from linreg_fn._inputs.reading import check_flag, check_indexes, read_table
from linreg_fn._inputs.status import RankWarning, Status
from linreg_fn._inputs.table import ArrayLike, Names, Numbers, Table

__all__ = [
    "ArrayLike",
    "Names",
    "Numbers",
    "Problem",
    "RankWarning",
    "Status",
    "Table",
    "as_float",
    "check_flag",
    "check_indexes",
    "check_penalty",
    "check_rows",
    "check_status",
    "default_float",
    "float_dtype",
    "is_readable",
    "is_traced",
    "read_features",
    "read_predictions",
    "read_problem",
    "read_ridge",
    "read_table",
    "read_weights",
    "warn_if_deficient",
]
