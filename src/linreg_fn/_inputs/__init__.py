"""From what users hold to arrays of one float dtype, and from a status to errors and warnings.

A fitting function reads `problem = read_problem(x, y, weights, ridge)`, solves, and then calls
`check_status(problem, status)` and `warn_if_deficient(solution, problem.feature_names)`. A function
of a model's new rows uses `read_features`. `read_table`, `float_dtype` and `as_float` are the
parts, for any other argument. Host data stays NumPy, and is neither copied nor scanned when its
dtype is already right.
"""

from linreg_fn._inputs import lenient
from linreg_fn._inputs.deficiency import (
    advise_on_rank,
    caller_level,
    warn_if_constant,
    warn_if_deficient,
)
from linreg_fn._inputs.faults import DROP_ROWS, MASK_ROWS, check_penalty, check_rows, check_status
from linreg_fn._inputs.frames import as_frame
from linreg_fn._inputs.labels import Grouping, Labels, read_codes, read_labels, split_ways
from linreg_fn._inputs.precision import (
    FLOAT32,
    FLOAT64,
    MAX_MOVE,
    as_float,
    default_float,
    float_dtype,
)
from linreg_fn._inputs.predictions import read_predictions
from linreg_fn._inputs.problem import (
    Problem,
    Spelling,
    read_features,
    read_mask,
    read_problem,
    read_ridge,
    read_weights,
)
from linreg_fn._inputs.reading import (
    as_array,
    check_flag,
    check_indexes,
    read_table,
    static_integer,
    unsplit,
)
from linreg_fn._inputs.status import RankWarning, Status
from linreg_fn._inputs.table import (
    ArrayLike,
    Names,
    Numbers,
    RowLabels,
    SupportsArray,
    Table,
    label,
    listing,
)
from linreg_fn._inputs.text import refuse_names
from linreg_fn._inputs.tracing import backend, is_readable, is_traced, without_compiling

__all__ = [
    "DROP_ROWS",
    "FLOAT32",
    "FLOAT64",
    "MASK_ROWS",
    "MAX_MOVE",
    "ArrayLike",
    "Grouping",
    "Labels",
    "Names",
    "Numbers",
    "Problem",
    "RankWarning",
    "RowLabels",
    "Spelling",
    "Status",
    "SupportsArray",
    "Table",
    "advise_on_rank",
    "as_array",
    "as_float",
    "as_frame",
    "backend",
    "caller_level",
    "check_flag",
    "check_indexes",
    "check_penalty",
    "check_rows",
    "check_status",
    "default_float",
    "float_dtype",
    "is_readable",
    "is_traced",
    "label",
    "lenient",
    "listing",
    "read_codes",
    "read_features",
    "read_labels",
    "read_mask",
    "read_predictions",
    "read_problem",
    "read_ridge",
    "read_table",
    "read_weights",
    "refuse_names",
    "split_ways",
    "static_integer",
    "unsplit",
    "warn_if_constant",
    "warn_if_deficient",
    "without_compiling",
]
