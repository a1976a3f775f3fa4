"""The fields of a result as short text. JAX also fills them with tracers, shapes and axes."""

import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from linreg_fn._inputs import Status, is_readable

# The entries shown at each end of an axis. Six numbers and their names fit in about two lines.
_EDGE = 3


def show_numbers(leaf: object, digits: int = 6) -> str:
    """An array as nested lists, with the middle of a long axis left out, or else its type."""
    if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
        return reprlib.repr(leaf)
    if not is_numbers(leaf):
        return f"{leaf.dtype}[{','.join(map(str, leaf.shape))}]"
    edge = max(1, _EDGE + 1 - len(leaf.shape))

    def show(values: Any) -> str:
        return _show_list(values, show, edge) if values.ndim else f"{values.item():.{digits}g}"

    return show(np.asarray(leaf))


def show_names(names: tuple[str, ...]) -> str:
    """A list of names, each cut short if it is long."""
    return _show_list(names, reprlib.repr, _EDGE)


def show_status(status: object) -> str:
    """The name of a status, or how many members of a batch have each."""
    if not (is_numbers(status) and np.isin(codes := np.asarray(status), list(Status)).all()):
        return show_numbers(status)
    if codes.ndim == 0:
        return Status(codes.item()).name
    counts = {code.name: np.count_nonzero(codes == code) for code in Status}
    return f"{{{', '.join(f'{name}: {count}' for name, count in counts.items() if count)}}}"


def is_numbers(leaf: object) -> bool:
    """Whether `leaf` is an array of numbers that this process can read."""
    if isinstance(leaf, Array):
        return is_readable(leaf) and not leaf.is_deleted() and leaf.dtype.kind in "fiub"
    return isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "fiub"


def _show_list(items: Any, show: Callable[[Any], str], edge: int) -> str:
    if len(items) <= 2 * edge:
        return f"[{', '.join(map(show, items))}]"
    return f"[{', '.join([*map(show, items[:edge]), '...', *map(show, items[-edge:])])}]"
