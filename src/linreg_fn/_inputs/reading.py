"""Any argument as real numbers, in the dtype that it came in."""

import operator
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from narwhals.stable.v2.dependencies import is_pandas_like_dataframe, is_pandas_like_series

from linreg_fn._inputs.frames import ENCODE_TEXT, ENCODE_TIME, as_frame, read_frame, read_objects
from linreg_fn._inputs.table import Names, Numbers, Table
from linreg_fn._inputs.tracing import is_traced

_PLAIN = (np.ndarray, jax.Array, list, tuple, range, int, float, np.generic, type(None))


def read_table(value: object, argument: str, columns: Names = None) -> Table:
    """Read an array, list, number, frame or series. A frame gives `columns` alone, in order."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return Table(argument, value)
    if not isinstance(value, _PLAIN) and (frame := as_frame(value, argument)) is not None:
        return read_frame(frame, argument, columns)
    return _real(Table(argument, as_array(value, argument)))


def check_indexes(**arguments: Any) -> None:
    """Refuse pandas arguments whose indexes differ: pairing them by position would be a guess."""
    indexes = [
        (name, value.index)
        for name, value in arguments.items()
        if not isinstance(value, _PLAIN)
        and (is_pandas_like_dataframe(value) or is_pandas_like_series(value))
    ]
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
    if isinstance(value, SupportsIndex) and not isinstance(value, bool) and not is_traced(value):
        with suppress(TypeError):
            return operator.index(value)
    raise TypeError(f"{argument} must be an integer, static under jit, not {type(value).__name__}.")


def as_array(value: Any, argument: str) -> Numbers:
    """Anything but a frame as an array, of whatever dtype. Masked entries become NaN."""
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, np.ma.MaskedArray):
        data = np.asarray(value.data)
        if data.dtype.kind in "fiubO" and np.ma.is_masked(value):
            return np.where(np.ma.getmaskarray(value), np.nan, data)
        return data
    if hasattr(value, "toarray"):
        raise TypeError(f"{argument} is sparse, which is not supported. Pass {argument}.toarray().")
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
    return array


def _not_data(value: object, argument: str) -> TypeError:
    return TypeError(
        f"{argument} must be an array, a list or a data frame, not {type(value).__name__}."
    )


def _real(table: Table) -> Table:
    argument, values = table.argument, table.values
    kind = getattr(values.dtype, "kind", None)
    if kind in ("f", "i", "u", "b"):
        return table
    if kind == "O":
        objects = np.asarray(values)
        if objects.ndim != 2:
            return Table(argument, read_objects(objects, argument))
        numbers = np.empty(objects.shape)
        for at, column in enumerate(objects.T):
            numbers[:, at] = read_objects(column, table.place(at))
        return Table(argument, numbers)
    # NumPy does not know bfloat16 and its kin as numbers.
    if jnp.issubdtype(values.dtype, jnp.floating) or jnp.issubdtype(values.dtype, jnp.integer):
        return table
    advice = {"U": ENCODE_TEXT, "S": ENCODE_TEXT, "M": ENCODE_TIME, "m": ENCODE_TIME}.get(str(kind))
    raise TypeError(
        f"{argument} holds {values.dtype} values, not real numbers. {advice or ''}".strip()
    )


def unsplit(values: Numbers) -> Numbers:
    """`values`, gathered if they are split over an explicit mesh axis.

    JAX refuses to sum over such an axis, though it partitions a sum over an automatic one.
    """
    if not isinstance(values, jax.Array) or not any(jax.typeof(values).sharding.spec):
        return values
    placed: Any = (
        jax.typeof(values).sharding if isinstance(values, jax.core.Tracer) else values.sharding
    )
    whole = NamedSharding(placed.mesh, PartitionSpec())  # type: ignore[no-untyped-call]
    gathered: jax.Array = jax.reshard(values, whole)  # type: ignore[no-untyped-call]
    return gathered
