"""The arguments that stand beside the data: weights, counts, a ridge, a mask, and new rows."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from linreg_fn._data.labels import first_live
from linreg_fn._data.precision import FLOAT32, as_float, float_dtype, is_float
from linreg_fn._data.reading import read_table
from linreg_fn._data.table import ArrayLike, Names, Table
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.namespace import as_operand, only, stop_gradient, xp
from linreg_fn._runtime.placement import Numbers, is_readable, without_compiling

# More than there are people, and far below what a sum of many counts can hold exactly.
MAX_COUNT = 2**40


@register_dataclass
@dataclass(frozen=True, eq=False)
class Counts:
    """Frequencies, as `weights`: row i stands for `n[i]` identical rows. It is a pytree.

    Every result equals that of the repeated rows. So `n_obs` and the degrees of freedom count each
    copy, where precision weights count each row once. Windows and lags refuse counts.

    Attributes:
        n: `(n,)` whole numbers, from 0 to 2⁴⁰. A row of count zero does not exist.
        weights: `(n,)` precision weights of each copy, or a mask, or `None`.

    Examples:
        >>> from linreg_fn import Counts, fit
        >>> fit([0, 0, 1, 1], [0, 2, 1, 5], weights=Counts([3, 3, 2, 2]))
        Fit(coef=[2], intercept=1, n_obs=10, rank=2, error_bound=..., status=OK)
    """

    n: ArrayLike
    weights: ArrayLike | None = None


Weights: TypeAlias = ArrayLike | Counts | None
"""What public functions take as `weights`."""


def read_weights(
    weights: object, n: int, *data: Numbers, argument: str = "weights"
) -> tuple[Numbers | None, Numbers | None, np.dtype[Any]]:
    """The `weights` and `counts` of `Rows`, and the dtype that they share with `data`.

    Only a float64 array of weights widens float32 data: a mask, counts or a list follow the data.
    """
    if isinstance(weights, Counts):
        if isinstance(weights.weights, Counts):
            raise TypeError("The weights of Counts are numbers. Multiply the two sets of counts.")
        precision, _, dtype = read_weights(weights.weights, n, *data, argument=argument)
        counts = for_each_row(weights.n, "the n of Counts", n)
        return *_weigh_copies(_whole_numbers(counts, precision, dtype), precision), dtype
    dtype = float_dtype(*data)
    if weights is None:
        return None, None, dtype
    table = for_each_row(weights, argument, n)
    if dtype == FLOAT32 and is_float(table.values) and not isinstance(weights, list | tuple):
        dtype = float_dtype(*data, table.values)
    return _as_penalty(table, dtype), None, dtype


def for_each_row(value: object, argument: str, n: int) -> Table:
    """An argument that has one number for each of n rows."""
    table = read_table(value, argument)
    if (shape := table.values.shape) != (n,):
        raise ValueError(f"{argument} must have shape ({n},), one for each row, not {shape}.")
    return table


def _is_count(values: Array) -> Array:
    return (values >= 0) & (values <= MAX_COUNT * 1.0) & (xp.floor(values) == values)


def _whole_numbers(counts: Table, precision: Numbers | None, dtype: np.dtype[Any]) -> Numbers:
    """The counts in `dtype`. What is no count becomes NaN, unless its row is known to be live."""
    if not is_readable(counts.values):
        traced = as_operand(stop_gradient(counts.values)).astype(float_dtype(counts.values))
        return only(traced, _is_count(traced)).astype(dtype)
    values = np.asarray(counts.values, np.float64)
    whole = np.asarray(_is_count(as_operand(values)))
    for row in first_live(~whole, precision):
        raise ValueError(
            f"Counts are whole numbers from 0 to {MAX_COUNT:,}, but row {row} has {values[row]:g}. "
            "For precision weights, which may be fractions, pass the numbers themselves."
        )
    return np.where(whole, values, np.nan).astype(dtype)


@intermediate
def _weigh_copies(counts: Array, precision: Array | None) -> tuple[Array, Array]:
    """The weight of all of a row's copies together, and their number. A NaN moves to the weight."""
    weights = counts
    if precision is not None:
        counts = xp.where(xp.isnan(counts) & (precision == 0), 0, counts)
        weights = counts * xp.where(counts == 0, 0, precision)
    return weights, xp.where(counts > 0, counts, 0)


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


def read_path(penalties: object, dtype: np.dtype[Any], argument: str, single: str) -> Numbers:
    """The `(m,)` penalties of a path, in the data's dtype. `single` is the call that takes one."""
    table = read_table(penalties, argument)
    if table.values.ndim != 1 or not len(table.values):
        raise ValueError(
            f"{argument} must have shape (m,), with at least one penalty, not "
            f"{table.values.shape}. For a single penalty, or one for each feature, use {single}."
        )
    return _as_penalty(Table(argument, table.values), dtype)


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
        return as_column(values)
    if shape[-1:] != (p,):
        hint = " One column is too few." if p > 1 and shape[1:] in ((), (1,)) else ""
        if shape[1:] == (p + 1,):
            hint = " A Fit adds its intercept itself, so leave out any column of ones."
        raise ValueError(
            f"{argument} must have shape (n, {p}) or (..., {p}), or ({p},) for one row, to match "
            f"coefficients of shape {coef.shape}, not {shape}.{hint}"
        )
    return values


def as_column(values: Numbers) -> Numbers:
    return without_compiling(lambda array: array[..., None], values)


def _as_penalty(table: Table, dtype: np.dtype[Any]) -> Numbers:
    """Cast weights or a ridge. A negative entry stays negative, however small it is."""
    values = table.values
    cast = as_float(table, dtype, keep="range")
    if isinstance(values, np.ndarray) and values.dtype.itemsize > dtype.itemsize:
        return np.where(values < 0, np.minimum(cast, -np.finfo(dtype).tiny), cast)
    return cast
