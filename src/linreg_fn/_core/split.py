"""A random split of rows into a training set and a test set."""

import math
from functools import partial
from numbers import Integral, Real
from typing import Any, TypeVar, cast, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from linreg_fn._data.foreign import join_masks
from linreg_fn._data.frames import as_frame
from linreg_fn._data.precision import as_float, default_float
from linreg_fn._data.reading import as_array, check_indexes, read_table
from linreg_fn._data.table import ArrayLike, SupportsArray
from linreg_fn._data.text import refuse_names
from linreg_fn._runtime.namespace import xp
from linreg_fn._runtime.placement import Numbers, is_traced, on_host, without_compiling
from linreg_fn._runtime.process import enter_jax

# Random bits are drawn for a power of two of rows, and at least this many, so few shapes compile.
_LEAST_DRAW = 2**12

_A = TypeVar("_A", bound=SupportsArray)
_B = TypeVar("_B", bound=SupportsArray)
_C = TypeVar("_C", bound=SupportsArray)


@overload
def train_test_split(key: Array, a: _A, /, *, test_size: float = 0.25) -> tuple[_A, _A]: ...
@overload
def train_test_split(
    key: Array, a: _A, b: _B, /, *, test_size: float = 0.25
) -> tuple[_A, _A, _B, _B]: ...
@overload
def train_test_split(
    key: Array, a: _A, b: _B, c: _C, /, *, test_size: float = 0.25
) -> tuple[_A, _A, _B, _B, _C, _C]: ...
@overload
def train_test_split(
    key: Array, *arrays: ArrayLike, test_size: float = 0.25
) -> tuple[SupportsArray, ...]: ...
def train_test_split(
    key: Array, *arrays: ArrayLike, test_size: float = 0.25
) -> tuple[SupportsArray, ...]:
    """Shuffle the rows of all `arrays` alike, and split each into a training and a test part.

    A part has the kind and dtype of its input, so a data frame keeps its names and 64-bit data
    its digits. A list gives NumPy arrays, and under `jit` everything gives JAX arrays.

    Args:
        key: A JAX random key, such as `jax.random.key(0)`.
        *arrays: Arrays, frames or series with the same number of rows.
        test_size: The test set's share of the rows, rounded up as in scikit-learn, or their number
            as an int. Static under `jit`.

    Returns:
        `x_train, x_test, y_train, y_test, ...`

    Examples:
        >>> import jax
        >>> from linreg_fn import train_test_split
        >>> x = jax.numpy.arange(10)
        >>> x_train, x_test, y_train, y_test = train_test_split(jax.random.key(0), x, 2 * x)
        >>> len(x_train), len(x_test), bool((y_test == 2 * x_test).all())
        (7, 3, True)
    """
    _check_key(key)
    if not arrays:
        raise TypeError("train_test_split needs at least one array after the key.")
    named = {f"arrays[{at}]": _as_rows(array, f"arrays[{at}]") for at, array in enumerate(arrays)}
    n, *others = (len(rows) for rows in named.values())
    if any(other != n for other in others):
        shapes = ", ".join(str(getattr(rows, "shape", (len(rows),))) for rows in named.values())
        raise ValueError(f"arrays must have the same number of rows, but have shapes {shapes}.")
    check_indexes(**named)
    n_test = _count_test_rows(test_size, n)
    order = _shuffle(key, n)
    parts = order[n_test:], order[:n_test]
    return tuple(_take_rows(rows, part, name) for name, rows in named.items() for part in parts)


def _shuffle(key: Array, n: int) -> Numbers:
    """`jax.random.permutation(key, n)`, with the sorts in NumPy where the bits are concrete."""
    # Enough sorts by 32 random bits that two rows seldom tie in all of them.
    rounds = math.ceil(3 * math.log(n) / math.log(2**32 - 1))
    enter_jax()
    bits = _draw(key, rounds, max(_LEAST_DRAW, 1 << (n - 1).bit_length()))
    order: Numbers = np.arange(n)
    for draw in np.asarray(bits) if on_host(bits) else bits:
        order = xp.take(order, xp.argsort(draw[:n], stable=True))
    return order


@partial(jax.jit, static_argnums=(1, 2))
def _draw(key: Array, rounds: int, size: int) -> Array:
    draws = []
    for _ in range(rounds):
        key, subkey = jax.random.split(key)
        draws.append(jax.random.bits(subkey, (size,), np.uint32))
    return jnp.stack(draws)


def _as_rows(value: object, argument: str) -> Any:
    """`value` as something with a length, whose rows need not be numbers."""
    if isinstance(value, str):
        refuse_names(value, argument)
    if as_frame(value, argument) is not None:
        return value
    value = join_masks(value)
    rows = value if isinstance(value, np.ndarray) else as_array(value, argument)
    if rows.ndim == 0:
        raise ValueError(f"{argument} must have a leading axis of rows, but has shape ().")
    return rows


def _take_rows(rows: Any, index: Numbers, argument: str) -> Any:
    """`rows[index]`. Host data stays on the host, with all its digits, unless `index` is traced."""
    if isinstance(rows, Array):
        if not on_host(index) or jnp.issubdtype(rows.dtype, jax.dtypes.prng_key):
            return rows[index]
        return without_compiling(lambda array: array[index], rows)
    if is_traced(index):
        return _to_device(rows, argument)[index]
    frame = as_frame(rows, argument)
    return rows[np.asarray(index)] if frame is None else frame[np.asarray(index)].to_native()


def _to_device(rows: object, argument: str) -> Array:
    """A copy, in its own dtype where JAX has that. What would wrap or blur is refused."""
    table = read_table(rows, argument)
    values = np.asarray(table.values)
    dtype = jax.dtypes.canonicalize_dtype(values.dtype)
    if dtype == values.dtype or (dtype.kind in "iu" and (values.astype(dtype) == values).all()):
        return jnp.asarray(values.astype(dtype))
    return jnp.asarray(as_float(table, default_float(), keep="spread"))


def _check_key(key: object) -> None:
    if isinstance(key, Array | np.ndarray):
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0:
            return
        if key.dtype == np.uint32 and key.ndim == 1:
            return
    raise TypeError("key, the first argument, must be one random key, such as jax.random.key(0).")


def _count_test_rows(test_size: object, n: int) -> int:
    if isinstance(test_size, bool) or not isinstance(test_size, Real):
        kind = type(test_size).__name__
        raise TypeError(f"test_size must be a float or an int, static under jit, not {kind}.")
    if isinstance(test_size, Integral):
        count = int(test_size)
    elif 0 < float(test_size) < 1:
        # In the share's own type, so that float32(0.1) of 10 rows is 1, not 2.
        count = math.ceil(cast("float", test_size) * n)
    else:
        raise ValueError(f"test_size must be a share between 0 and 1, or an int, not {test_size}.")
    if not 0 < count < n:
        raise ValueError(
            f"test_size={test_size} of {n} rows leaves the training or test set empty."
        )
    return count
