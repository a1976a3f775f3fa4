"""Picking rows of an argument while keeping its kind, names and dtype."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from linreg_fn._inputs.frames import as_frame
from linreg_fn._inputs.precision import as_float, default_float
from linreg_fn._inputs.reading import as_array, read_table


def as_rows(value: object, argument: str) -> Any:
    """`value` as something with a length, whose rows need not be numbers."""
    if isinstance(value, np.ndarray | jax.Array):
        rows = value
    elif as_frame(value, argument) is not None:
        return value
    else:
        rows = as_array(value, argument)
    if rows.ndim == 0:
        raise ValueError(f"{argument} must have a leading axis of rows, but has shape ().")
    return rows


def take_rows(rows: Any, index: Array, argument: str) -> Any:
    """`rows[index]`. Host data stays on the host, with all its digits, unless `index` is traced."""
    if isinstance(rows, jax.Array):
        return rows[index]
    if isinstance(index, jax.core.Tracer):
        return _to_device(rows, argument)[index]
    frame = None if isinstance(rows, np.ndarray) else as_frame(rows, argument)
    return rows[np.asarray(index)] if frame is None else frame[np.asarray(index)].to_native()


def _to_device(rows: object, argument: str) -> Array:
    """Keep the dtype where JAX has it. Refuse what would wrap or blur where it has not."""
    table = read_table(rows, argument)
    values = np.asarray(table.values)
    dtype = jax.dtypes.canonicalize_dtype(values.dtype)
    if dtype == values.dtype or (dtype.kind in "iu" and (values.astype(dtype) == values).all()):
        return jnp.asarray(values.astype(dtype, copy=False))
    return jnp.asarray(as_float(table, default_float(), keep="spread"))
