"""The data, read a block of rows at a time so that no pass copies it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass
from jaxtyping import Float, Int
from numpy.typing import NDArray

from linreg_fn._numerics.control import repeat

T = TypeVar("T")
HostOrDevice = Array | NDArray[Any]

# The CPU back end shares a host buffer, instead of copying it, when it starts on this boundary.
ALIGNMENT = 64
# Below this many entries a copy takes less time than setting up the shared view.
SHARED_FROM = 2**20
# Small host problems are padded with dead rows to one of these lengths, so that problems of
# different lengths share a compilation. Up to this many entries the padding takes microseconds.
PADDED_LENGTHS, PADDED_UP_TO = (128, 1024, 4096), 2**16


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class HostMatrix:
    """A row-major host matrix, shared from its first aligned entry on; `head` is a copy."""

    head: Float[Array, "rows p"]
    tail: Float[Array, " entries"]
    skipped: Int[Array, ""]
    shape: tuple[int, int] = field(metadata={"static": True})


class Rows(NamedTuple):
    """Features, outputs and weights. `None` stands for weights of 1."""

    x: Float[Array, "n p"] | HostMatrix
    y: Float[Array, "n k"]
    weights: Float[Array, " n"] | None


class Block(NamedTuple):
    """Some rows in memory. Those of weight zero hold zeros, whatever the data held."""

    x: Float[Array, "b p"]
    y: Float[Array, "b k"]
    weights: Float[Array, " b"] | None


def entries(rows: Rows) -> int:
    """The size of x and y together."""
    return len(rows.y) * (rows.x.shape[1] + rows.y.shape[1])


def rows_in_cache(width: int) -> int:
    """The rows in a block of elementwise work: 1 MiB on a CPU, and more on an accelerator."""
    return max((2**17 if jax.default_backend() == "cpu" else 2**24) // max(width, 1), 1)


def fold(rows: Rows, size: int, step: Callable[[T, Array, Block], T], state: T, reads: object) -> T:
    """Carry `state` through `step(state, index, block)` for each block of `size` rows."""
    n = len(rows.y)
    if n <= size:
        return step(state, jnp.zeros((), int), _block(_slice(rows.x, 0, n), rows.y, rows.weights))

    def visit(i: Array, state: T) -> T:
        start = jnp.minimum(i * size, n - size)
        x, y = _slice(rows.x, start, size), _slice(rows.y, start, size)
        weights = None if rows.weights is None else _slice(rows.weights, start, size)
        if n % size:  # The last block overlaps the one before, whose rows count only once.
            fresh = jnp.arange(size) >= i * size - start
            weights = fresh.astype(y.dtype) if weights is None else jnp.where(fresh, weights, 0)
        return step(state, i, _block(x, y, weights))

    return repeat(-(-n // size), visit, state, reads=(rows, reads))


def take(rows: Rows, indices: Int[Array, " b"]) -> Block:
    """The rows at `indices`."""
    x = jax.vmap(lambda i: _slice(rows.x, i, 1)[0])(indices)
    return _block(x, rows.y[indices], None if rows.weights is None else rows.weights[indices])


def from_host(x: HostOrDevice, y: HostOrDevice, weights: HostOrDevice | None) -> Rows:
    """Concrete arrays in the form that is quickest to hand to a compiled program."""
    (n, p), k = x.shape, y.shape[1]
    arrays: tuple[Any, ...] = x, y, weights
    if all(map(_on_host, arrays)) and p <= n <= PADDED_LENGTHS[-1]:
        length = next(length for length in PADDED_LENGTHS if length >= n)
        if length * (p + k) <= PADDED_UP_TO:
            arrays = tuple(np.zeros((length, *s), x.dtype) for s in ((p,), (k,), ()))
            arrays[0][:n], arrays[1][:n], arrays[2][:n] = x, y, 1 if weights is None else weights
            return Rows(*arrays)
    return Rows(_shared(x), *jax.device_put(arrays[1:]))


def _on_host(a: HostOrDevice | None) -> bool:
    """Whether the results would be where they belong if `a` were a NumPy array."""
    return not isinstance(a, Array) or (jax.default_backend() == "cpu" and not a.committed)


def _shared(x: HostOrDevice) -> Array | HostMatrix:
    """`x` on the device. Copying a large host matrix would take longer than fitting it."""
    whole: Array
    if isinstance(x, np.ndarray) and x.flags.c_contiguous and x.flags.aligned:
        (n, p), skipped = x.shape, -x.ctypes.data % ALIGNMENT // x.itemsize
        # Flat indices are int32 when x64 is off.
        if skipped and n > p and SHARED_FROM <= x.size < 2**31 and jax.default_backend() == "cpu":
            spare = ALIGNMENT // x.itemsize
            tail = x.reshape(-1)[skipped:]
            head, tail, skipped = jax.device_put((x[: -(-spare // p)], tail, skipped))
            return HostMatrix(head=head, tail=tail, skipped=skipped, shape=(n, p))
    whole = jax.device_put(x)
    return whole


def _slice(a: Array | HostMatrix, start: Array | int, size: int) -> Array:
    if not isinstance(a, HostMatrix):
        return lax.dynamic_slice_in_dim(a, start, size, allow_negative_indices=False)
    p = a.shape[1]
    first = start * p - a.skipped

    def from_head() -> Array:
        count = min(size * p, len(a.tail))
        joined = (
            jnp.zeros(a.head.size + size * p, a.head.dtype).at[: a.head.size].set(a.head.ravel())
        )
        joined = lax.dynamic_update_slice(joined, a.tail[:count], (a.skipped,))
        return lax.dynamic_slice_in_dim(joined, start * p, size * p)

    if size * p > len(a.tail):
        return from_head().reshape(size, p)
    entries: Array = lax.cond(first < 0, from_head, lambda: _slice(a.tail, first, size * p))
    return entries.reshape(size, p)


def _block(x: Array, y: Array, weights: Array | None) -> Block:
    if weights is None:
        return Block(x, y, None)
    live = (weights != 0)[:, None]
    return Block(jnp.where(live, x, 0), jnp.where(live, y, 0), weights)
