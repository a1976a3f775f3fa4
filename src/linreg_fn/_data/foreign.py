"""What NumPy's own conversion would lose or keep: the masks inside a list, and a byte order."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

# NumPy refuses more axes, as those of a list that holds itself.
_MAX_AXES = 64


def plain_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The same type of number or date, with no byte order of its own and no metadata."""
    return dtype if dtype.isbuiltin or dtype.kind not in "biufmM" else np.dtype(dtype.name)


def with_plain_dtype(array: NDArray[Any]) -> NDArray[Any]:
    """The same values in `plain_dtype`. Only a foreign byte order needs a copy."""
    plain = plain_dtype(array.dtype)
    if plain is array.dtype:
        return array
    return array.view(plain) if array.dtype.isnative else array.astype(plain)


def join_masks(value: Any) -> Any:
    """A list that holds masked arrays or `numpy.ma.masked`, at any depth, as one masked array.

    If it holds tracers too, the masked entries become NaN. Anything else stays as it is.
    """
    if not _is_nested(type(value)) or not _holds_masks(value):
        return value
    # The constant has no type of its own, so it takes that of some other entry.
    data, mask = _split(value, next(_entries(value), np.nan))
    try:
        array = np.asarray(data)
    except jax.errors.TracerArrayConversionError:
        with jax.numpy_dtype_promotion("standard"):
            return jnp.where(np.array(mask), np.nan, jnp.asarray(data))
    except ValueError:  # It is ragged, which its reader will say.
        return data
    return np.ma.MaskedArray(np.asarray(data, object) if is_lossy(array) else array, mask)


def is_lossy(array: NDArray[Any]) -> bool:
    """Whether NumPy may have made text of a list's numbers, or rounded its ids beside a float."""
    rounded = array.dtype == np.float64 and bool((np.abs(array) >= 2.0**53).any())
    return rounded or array.dtype.kind in "US"


def _is_nested(kind: type) -> bool:
    return issubclass(kind, Sequence) and not issubclass(kind, str | bytes | range | memoryview)


def _holds_masks(value: Sequence[Any]) -> bool:
    """A level at a time, so that no loop of Python visits each number."""
    lists = [value]
    for _ in range(_MAX_AXES):
        kinds = set(map(type, chain.from_iterable(lists)))
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
            return True
        if not (nested := set(filter(_is_nested, kinds))):
            break
        lists = list({id(a): a for a in chain.from_iterable(lists) if type(a) in nested}.values())
    return False


def _entries(value: Any) -> Iterator[object]:
    if _is_nested(type(value)):
        yield from chain.from_iterable(map(_entries, value))
    elif value is not np.ma.masked and not isinstance(value, jax.Array):
        yield from np.asarray(value).flat


def _split(value: Any, filler: object) -> tuple[Any, Any]:
    """The data and the mask, both nested as `value` is."""
    if value is np.ma.masked:
        return filler, True
    if isinstance(value, np.ma.MaskedArray):
        return value.data[()], np.ma.getmaskarray(value)
    if not _is_nested(type(value)):
        return value, np.zeros(np.shape(value), bool)
    parts = [_split(item, filler) for item in value]
    return [data for data, _ in parts], [mask for _, mask in parts]
