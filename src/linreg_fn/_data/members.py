"""Members of a batched result, whose arrays all begin with the batch's axes."""

from types import EllipsisType
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from linreg_fn._data.foreign import join_masks
from linreg_fn._data.table import ArrayLike
from linreg_fn._runtime.placement import is_traced, on_host, unsplit

T = TypeVar("T")
_Part: TypeAlias = int | slice | EllipsisType | ArrayLike
Index: TypeAlias = _Part | tuple[_Part, ...]


def take_members(result: T, batch: tuple[int, ...], index: Index) -> T:
    """`result` at `index` along the axes `batch`, as in NumPy. On the host, nothing compiles."""
    parts = _read_index(index)
    # JAX would clamp an index that is out of range, as it must a traced one.
    known = [np.zeros(part.shape, int) if _is_tracer(part) else part for part in parts]
    np.broadcast_to(False, batch)[*known]

    def take(leaf: Any) -> Any:
        return leaf[*parts, *[slice(None)] * (leaf.ndim - len(batch))]

    def take_on_host(leaf: Any) -> Any:
        # A view would keep the whole batch in memory.
        member = np.array(take(np.asarray(leaf)))
        return jax.device_put(member) if isinstance(leaf, Array) else member

    members: T
    if on_host(result, parts):
        members = jax.tree.map(take_on_host, result)
    else:
        members = jax.tree.map(lambda leaf: take(unsplit(jnp.asarray(leaf))), result)
    return members


def take_labels(labels: NDArray[Any] | None, index: Index) -> NDArray[Any] | None:
    """The labels of the members at `index`, unless that is traced. One label has shape `()`."""
    parts = _read_index(index)
    if labels is None or is_traced(parts):
        return None
    return np.array(labels[parts if any(part is ... for part in parts) else (*parts, ...)])


def _read_index(index: Index) -> tuple[Any, ...]:
    return tuple(map(_read_part, index if isinstance(index, tuple) else (index,)))


def _is_tracer(part: object) -> bool:
    return isinstance(part, Array) and is_traced(part)


def _read_part(part: object) -> Any:
    if isinstance(part, slice | EllipsisType) or _is_tracer(part):
        return part
    if np.ma.is_masked(part := join_masks(part)):
        raise ValueError("An index of a batch has masked entries. Fill them in, or drop them.")
    positions = np.asarray(part)
    if positions.size == 0 and positions.dtype != bool:
        return positions.astype(int)
    if positions.dtype.kind not in ("iub" if positions.ndim else "iu"):
        raise TypeError(
            f"A batch is indexed by position: an int, a slice, or an array of ints or booleans, "
            f"not {type(part).__name__}. The groups of fit_groups are in its .labels."
        )
    return positions if positions.ndim else positions.item()
