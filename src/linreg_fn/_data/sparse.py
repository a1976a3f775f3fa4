"""`Sparse`: features as their stored entries, row by row."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass
from numpy.typing import NDArray

from linreg_fn._runtime.placement import Numbers, check_room, is_numpy, is_traced


class SparseMatrix(Protocol):
    """A sparse array or matrix of SciPy's, in any format."""

    def tocsr(self) -> object: ...


@register_dataclass
@dataclass(frozen=True, eq=False)
class Sparse:
    """An `(n, p)` matrix, which stands in for the array `Rows.x`. It is a pytree.

    Row i has the `values` from starts[i] to ends[i], in the columns `indices`, which rise. So rows
    are picked and padded without moving an entry. The index is int32, and has been checked.
    """

    values: NDArray[Any]
    indices: NDArray[np.int32]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    p: int = field(metadata={"static": True})

    ndim = 2

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.p

    @property
    def size(self) -> int:
        return len(self) * self.p

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def astype(self, dtype: np.dtype[Any]) -> "Sparse":
        return replace(self, values=self.values.astype(dtype))

    def map_rows(self, function: Callable[[Any], Any]) -> "Sparse":
        """Apply a function that picks rows, or pads them with zeros."""
        return replace(self, starts=function(self.starts), ends=function(self.ends))

    def only(self, columns: Numbers) -> "Sparse":
        """With zeros where the concrete mask `columns` is false."""
        kept = np.asarray(columns)
        if kept.all():
            return self
        return replace(self, values=np.where(kept[self.indices], self.values, self.dtype.type(0)))

    def above(self, rows: NDArray[Any]) -> "Sparse":
        """These rows, and then some dense ones."""
        at, columns = np.nonzero(rows)
        edges = (len(self.values) + np.searchsorted(at, np.arange(len(rows) + 1))).astype(np.int32)
        more = rows[at, columns], columns.astype(np.int32), edges[:-1], edges[1:]
        own = self.values, self.indices, self.starts, self.ends
        values, indices, starts, ends = map(np.concatenate, zip(own, more, strict=True))
        return Sparse(values, indices, starts, ends, self.p)

    def entries(self, live: NDArray[np.bool_] | None = None) -> tuple[NDArray[Any], ...]:
        """The row, the column and the value of each entry in the `live` rows, in order."""
        counts = (self.ends - self.starts) * (True if live is None else live)
        rows = np.repeat(np.arange(len(self), dtype=np.int32), counts)
        at = np.repeat(self.ends - np.cumsum(counts), counts) + np.arange(len(rows))
        return rows, self.indices[at], self.values[at]

    def dense(self) -> Any:
        """The whole matrix, in the library of its arrays."""
        if is_numpy(self.values, self.starts):
            check_room((self.shape, self.dtype))
            whole, (rows, columns, values) = np.zeros(self.shape, self.dtype), self.entries()
            whole[rows, columns] = values
            return whole
        # No row has over p entries. The places that it does not use write beyond the last column.
        at = self.starts[:, None] + jnp.arange(self.p, dtype=np.int32)[None]
        places = jnp.where(at < self.ends[:, None], jnp.asarray(self.indices)[at], self.p)
        targets = jnp.zeros(self.shape, self.dtype).at[np.arange(len(self))[:, None], places]
        return targets.set(jnp.asarray(self.values)[at], mode="drop")


def map_rows(function: Callable[[Array], Array], values: Any) -> Any:
    """Pick or pad the rows of an array, of a `Sparse`, or of None."""
    if isinstance(values, Sparse):
        return values.map_rows(function)
    return None if values is None else function(values)


def check_concrete(x: object, *beside: object) -> None:
    """Refuse traced arguments `beside` a sparse x."""
    if isinstance(x, Sparse) and is_traced(beside):
        raise TypeError(
            "x is sparse, which only a concrete call takes, and another argument is traced. "
            "Under jit, vmap or grad, pass x.toarray()."
        )
