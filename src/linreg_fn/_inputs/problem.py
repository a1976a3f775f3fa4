"""The arguments of a regression, read together and checked against each other."""

from typing import Any, NamedTuple

import numpy as np

from linreg_fn._inputs.precision import FLOAT32, as_float, float_dtype, is_float
from linreg_fn._inputs.reading import check_indexes, read_table, read_tables
from linreg_fn._inputs.table import Names, Numbers, RowLabels, Table
from linreg_fn._inputs.tracing import without_compiling


class Spelling(NamedTuple):
    """How the caller's interface writes what a message may advise."""

    weights: str = "weights"
    no_intercept: str = "intercept=False"
    ridge: str = "fit(x, y, ridge=...)"


FUNCTIONS = Spelling()


class Problem(NamedTuple):
    """What the solver takes, all in one float dtype, and the names for messages.

    Attributes:
        x: `(n, p)`.
        y: `(n,)` or `(n, k)`.
        weights: `(n,)`, or None.
        ridge: `()` or `(p,)`, or None for a plain zero.
        feature_names: The columns of x, if it had names.
        output_names: The columns of y, if it had names.
        x_argument: What the caller's signature calls x.
        row_labels: The pandas index of x or y, if either had one.
        columns: `(p,)` booleans, false for the features that do not exist, or None.
        spelling: The caller's words for the other arguments.
        masked: Whether x, and whether y, was a masked array of NumPy's.
    """

    x: Numbers
    y: Numbers
    weights: Numbers | None
    ridge: Numbers | None
    feature_names: Names
    output_names: Names
    x_argument: str
    row_labels: RowLabels | None = None
    columns: Numbers | None = None
    spelling: Spelling = FUNCTIONS
    masked: tuple[bool, bool] = False, False

    @property
    def tables(self) -> list[Table]:
        """x and y, as `check_rows` takes them."""
        x = Table(self.x_argument, self.x, self.feature_names, self.row_labels, self.columns)
        y = Table("y", self.y, self.output_names, self.row_labels)
        return [x._replace(masked=self.masked[0]), y._replace(masked=self.masked[1])]


def read_problem(
    x: object,
    y: object,
    weights: object = None,
    ridge: object = 0.0,
    *,
    columns: Names = None,
    outputs: Names = None,
    mask: object = None,
    like: Numbers | None = None,
    design: bool = False,
    spelling: Spelling = FUNCTIONS,
) -> Problem:
    """Read the data of a fit. Wrong types and shapes raise here; NaN is left to the status.

    Args:
        x: `(n,)` or `(n, p)`.
        y: `(n,)` or `(n, k)`.
        weights: `(n,)` numbers or a mask, or None.
        ridge: A scalar, or one value a feature.
        columns: The columns to take from x if it is a frame, such as a model's `feature_names`.
        outputs: The same for y.
        mask: The caller's `columns=`, a boolean for each feature, or None.
        like: An array that the dtype must hold too, such as a model's `coef`.
        design: Whether x is a design matrix, which is called X and must have two axes.
        spelling: The caller's words for the other arguments.
    """
    name = "X" if design else "x"
    features, target = read_tables((x, name, columns), (y, "y", outputs))
    shape = features.values.shape
    if design and len(shape) != 2:
        raise ValueError(f"X must have shape (n, p), not {shape}. design_matrix(x) builds one.")
    if len(shape) not in (1, 2):
        raise ValueError(f"x must have shape (n,) or (n, p), not {shape}.")
    if target.values.ndim not in (1, 2) or target.values.shape[0] != shape[0]:
        turned = len(shape) == 2 and target.values.shape[:1] == shape[1:]
        hint = f" If each column of {name} is an observation, pass {name}.T." if turned else ""
        raise ValueError(
            f"y must have shape ({shape[0]},) or ({shape[0]}, k) to match {name} of shape {shape}, "
            f"not {target.values.shape}.{hint}"
        )
    if target.values.shape[1:] == (0,):
        raise ValueError(f"y must have at least one column, but has shape {target.values.shape}.")
    if type(x) is not np.ndarray or weights is not None:
        check_indexes(**{name: x}, y=y, weights=weights)
    data = [features.values, target.values] + ([] if like is None else [like])
    row_weights, dtype = read_weights(weights, shape[0], *data, argument=spelling.weights)
    used = read_mask(mask, shape[1] if len(shape) == 2 else 1, features.names)
    matrix = as_float(features, dtype, keep="spread", weights=row_weights, columns=used)
    if matrix.ndim == 1:
        matrix = _as_column(matrix)
    return Problem(
        matrix,
        as_float(target, dtype, keep="spread", weights=row_weights),
        row_weights,
        read_ridge(ridge, matrix.shape[1], dtype, features.names),
        features.names,
        target.names,
        name,
        target.row_labels if features.row_labels is None else features.row_labels,
        used,
        spelling,
        (features.masked, target.masked),
    )


def read_weights(
    weights: object, n: int, *data: Numbers, argument: str = "weights"
) -> tuple[Numbers | None, np.dtype[Any]]:
    """Weights of shape `(n,)` or None, and the dtype that they share with `data`.

    Only a float64 array of weights widens float32 data: a mask, counts or a list follow the data.
    """
    dtype = float_dtype(*data)
    if weights is None:
        return None, dtype
    table = read_table(weights, argument)
    values = table.values
    if values.shape != (n,):
        raise ValueError(
            f"{argument} must have shape ({n},), one for each row, not {values.shape}."
        )
    if dtype == FLOAT32 and is_float(values) and not isinstance(weights, list | tuple):
        dtype = float_dtype(*data, values)
    return _as_penalty(table, dtype), dtype


def read_ridge(
    ridge: object, p: int, dtype: np.dtype[Any], names: Names = None, argument: str = "ridge"
) -> Numbers | None:
    """A penalty of shape `()` or `(p,)` in the data's dtype, or None for a Python or NumPy zero.

    A pandas series that is indexed by the features' names is matched by name.
    """
    if isinstance(ridge, int | float | np.floating | np.integer) and ridge == 0:
        return None
    table = read_table(ridge, argument, names if p > 1 else None)
    if table.values.shape not in ((), (p,)):
        raise ValueError(
            f"{argument} must be a scalar or have shape ({p},), one for each feature, "
            f"not {table.values.shape}."
        )
    return _as_penalty(table, dtype)


def read_mask(columns: object, p: int, names: Names = None) -> Numbers | None:
    """The argument `columns`: `(p,)` booleans, or None. A pandas series is matched by name."""
    if columns is None:
        return None
    wrong = TypeError(
        f"columns must be a mask of {p} booleans, one for each feature. For names or positions, "
        "pass numpy.isin(all_of_them, chosen)."
    )
    try:
        mask = read_table(columns, "columns", names if p > 1 else None).values
    except TypeError:
        raise wrong from None
    if mask.dtype != bool and mask.size:
        raise wrong
    if mask.shape != (p,):
        raise ValueError(f"columns must have shape ({p},), one for each feature, not {mask.shape}.")
    return mask if p else np.zeros(0, bool)


def read_features(x: object, coef: Numbers, names: Names, argument: str = "x") -> Numbers:
    """New rows for `coef`, of shape `(p,)` or `(p, k)`, in a dtype that holds both.

    The result is `(..., p)`. With several features a 1-D `x` is one row, and with one it is a
    column. A frame is matched to `names` if there are any. NaN passes.
    """
    table = read_table(x, argument, names)
    p, shape = coef.shape[0], table.values.shape
    values = as_float(table, float_dtype(table.values, coef))
    if p == 1 and len(shape) < 2:
        return _as_column(values)
    if shape[-1:] != (p,):
        hint = " One column is too few." if p > 1 and shape[1:] in ((), (1,)) else ""
        if shape[1:] == (p + 1,):
            hint = " A Fit adds its intercept itself, so leave out any column of ones."
        raise ValueError(
            f"{argument} must have shape (n, {p}) or (..., {p}), or ({p},) for one row, to match "
            f"coefficients of shape {coef.shape}, not {shape}.{hint}"
        )
    return values


def _as_column(values: Numbers) -> Numbers:
    return without_compiling(lambda array: array[..., None], values)


def _as_penalty(table: Table, dtype: np.dtype[Any]) -> Numbers:
    """Cast weights or a ridge. A negative entry stays negative, however small it is."""
    values = table.values
    cast = as_float(table, dtype, keep="range")
    if isinstance(values, np.ndarray) and values.dtype.itemsize > dtype.itemsize:
        return np.where(values < 0, np.minimum(cast, -np.finfo(dtype).tiny), cast)
    return cast
