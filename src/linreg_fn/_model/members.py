"""Members of a batched result, whose arrays all begin with the batch's axes."""

from types import EllipsisType
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from linreg_fn._inputs import ArrayLike, is_traced, unsplit
from linreg_fn._numerics import on_host

T = TypeVar("T")
_Part: TypeAlias = int | slice | EllipsisType | ArrayLike
Index: TypeAlias = _Part | tuple[_Part, ...]


def take_members(result: T, batch: tuple[int, ...], index: Index) -> T:
    """`result` at `index` along the axes `batch`, as in NumPy. On the host, nothing compiles."""
    parts = tuple(map(_read_part, index if isinstance(index, tuple) else (index,)))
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
    if on_host((result, parts)):
        members = jax.tree.map(take_on_host, result)
    else:
        members = jax.tree.map(lambda leaf: take(unsplit(jnp.asarray(leaf))), result)
    return members


def _is_tracer(part: object) -> bool:
    return isinstance(part, Array) and is_traced(part)


def _read_part(part: object) -> Any:
    if isinstance(part, slice | EllipsisType) or _is_tracer(part):
        return part
    positions = np.asarray(part)
    if positions.size == 0 and positions.dtype != bool:
        return positions.astype(int)
    if positions.dtype.kind not in ("iub" if positions.ndim else "iu"):
        raise TypeError(
            f"A batch is indexed by position: an int, a slice, or an array of ints or booleans, "
            f"not {type(part).__name__}. Groups come in the order of numpy.unique(groups)."
        )
    return positions if positions.ndim else positions.item()
