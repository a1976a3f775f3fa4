"""Any argument as real numbers, in the dtype that it came in."""

import operator
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, SupportsIndex, cast

import jax
import jax.numpy as jnp
import numpy as np
from narwhals.stable.v1.dependencies import is_pandas_like_dataframe, is_pandas_like_series

from linreg_fn._data.foreign import join_masks, with_plain_dtype
from linreg_fn._data.frames import as_frame, read_frame
from linreg_fn._data.scipy_sparse import is_scipy_sparse, read_sparse
from linreg_fn._data.sparse import Sparse
from linreg_fn._data.table import Names, Table
from linreg_fn._data.text import (
    ENCODE_TEXT,
    ENCODE_TIME,
    NotNumbers,
    read_each,
    read_objects,
    refuse_names,
)
from linreg_fn._runtime.placement import Numbers, is_traced

_PLAIN = (np.ndarray, jax.Array, list, tuple, range, int, float, np.generic, type(None))


def read_table(value: object, argument: str, columns: Names = None) -> Table:
    """Read an array, list, number, frame or series. A frame gives `columns` alone, in order."""
    return read_tables((value, argument, columns))[0]


def read_tables(*arguments: tuple[object, str, Names]) -> list[Table]:
    """`read_table` of each, with one TypeError for all the columns that are not numbers."""
    for value, argument, _ in arguments:
        if isinstance(value, str | list | tuple):
            first = arguments[0][1]
            refuse_names(value, argument, first if argument == "y" != first else "")
    try:
        return read_each(_read_table, arguments)
    except NotNumbers as error:
        raise TypeError(str(error)) from None


def read_if_sparse(value: object, argument: str = "x") -> Any:
    """For the functions that take sparse features. The readers pass its result on as it is."""
    return read_sparse(value, argument) if is_scipy_sparse(value) else value


def is_pandas_like(value: object) -> bool:
    """Whether `value` is a frame or a series that has an index."""
    plain = isinstance(value, _PLAIN)
    return not plain and (is_pandas_like_dataframe(value) or is_pandas_like_series(value))


def check_indexes(**arguments: Any) -> None:
    """Refuse pandas arguments whose indexes differ: pairing them by position would be a guess."""
    for name, value in list(arguments.items()):
        if is_dataclass(value):  # Counts.
            arguments |= {f"{name}.{part}": column for part, column in vars(value).items()}
    indexes = [(name, value.index) for name, value in arguments.items() if is_pandas_like(value)]
    for name, index in indexes[1:]:
        first, expected = indexes[0]
        if not index.equals(expected):
            raise ValueError(
                f"{first} and {name} have different pandas indexes. Align them, as with "
                f"{name}.loc[{first}.index], or pass {name}.to_numpy() to pair rows by position."
            )


def check_flag(value: object, argument: str) -> bool:
    """A switch that decides the shape of a result, and so cannot be traced."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(
            f"{argument} must be True or False, static under jit, not {type(value).__name__}."
        )
    return bool(value)


def static_integer(value: object, argument: str) -> int:
    """A whole number that decides the shape of a result, and so cannot be traced."""
    known = not (is_traced(value) or np.ma.is_masked(value))
    if isinstance(value, SupportsIndex) and not isinstance(value, bool) and known:
        with suppress(TypeError):
            return operator.index(value)
    raise TypeError(f"{argument} must be an integer, static under jit, not {type(value).__name__}.")


def as_array(value: Any, argument: str) -> Numbers:
    """Anything but a frame, after `join_masks`, as an array. Masked entries become NaN."""
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, np.ma.MaskedArray):
        data = with_plain_dtype(np.asarray(value.data))
        if data.dtype.kind in "fiubO" and np.ma.is_masked(value):
            return np.where(np.ma.getmaskarray(value), np.nan, data)
        return data
    if hasattr(value, "toarray") or hasattr(value, "todense"):  # SciPy's, or JAX's.
        dense = "toarray" if hasattr(value, "toarray") else "todense"
        raise TypeError(
            f"{argument} is sparse, which is not supported here. Pass {argument}.{dense}(). Only "
            "the features of fit, predict, summarize and fit_stream may be SciPy's sparse arrays."
        )
    if is_dataclass(value) and not hasattr(value, "__array__"):  # NumPy would unpack a batch.
        raise _not_data(value, argument)
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        with jax.numpy_dtype_promotion("standard"):
            return jnp.asarray(value)
    except ValueError as error:
        raise ValueError(f"{argument} is not a rectangular array: {error}") from None
    if array.dtype.kind == "O" and array.ndim == 0 and not hasattr(value, "__float__"):
        raise _not_data(value, argument)
    return with_plain_dtype(array)


def _not_data(value: object, argument: str) -> TypeError:
    remedy = f" pandas.DataFrame({argument}) makes one." if isinstance(value, dict) else ""
    return TypeError(
        f"{argument} must be an array, a list or a data frame, not {type(value).__name__}.{remedy}"
    )


def _read_table(value: object, argument: str, columns: Names) -> Table:
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return Table(argument, with_plain_dtype(value))
    if isinstance(value, Sparse):
        return Table(argument, cast(Numbers, value))
    if not isinstance(value, _PLAIN) and (frame := as_frame(value, argument)) is not None:
        return read_frame(frame, argument, columns)
    value = join_masks(value)
    values = as_array(value, argument)
    kind = getattr(values.dtype, "kind", "")
    if kind in ("O", "U", "T"):
        # Beside one word, NumPy makes text of all the numbers in a list.
        cells = np.asarray(value if isinstance(value, list | tuple) else values, object)
        if cells.ndim != 2:
            return Table(argument, read_objects(cells, argument))
        calls = [(column, f"column {at} of {argument}") for at, column in enumerate(cells.T)]
        return Table(argument, np.reshape(read_each(read_objects, calls), cells.shape[::-1]).T)
    # NumPy does not know bfloat16 and its kin as numbers.
    if kind in ("f", "i", "u", "b") or jnp.issubdtype(values.dtype, jnp.floating):
        return Table(argument, values, masked=isinstance(value, np.ma.MaskedArray))
    if kind != "m" and jnp.issubdtype(values.dtype, jnp.integer):
        return Table(argument, values)
    remedy = {"S": ENCODE_TEXT, "M": ENCODE_TIME, "m": ENCODE_TIME}.get(kind, "")
    raise NotNumbers((f"{argument} holds {values.dtype} values, not real numbers", remedy))
