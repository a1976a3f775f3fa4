"""SciPy's sparse arrays and matrices, as `Sparse`.

Their index is in public arrays, which SciPy's compiled code trusts, as it does the flags that say
whether they are sorted. So none of the caller's methods is called: the arrays are checked here, and
SciPy converts only a new matrix over them. The caller's arrays are never written to.
"""

from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linreg_fn._data.foreign import with_plain_dtype
from linreg_fn._data.sparse import Sparse
from linreg_fn._runtime.placement import check_room

# The sums and the factor are dense. For this many columns they take gigabytes, and a minute.
MAX_COLUMNS = 10_000
# So that every place in the entries, and a row's length past it, is an int32.
MAX_ENTRIES = 2**31 - 1 - MAX_COLUMNS


class _Damaged(ValueError):
    """Says what is wrong with an index."""


def is_scipy_sparse(value: object) -> bool:
    """Whether `value` is one. Dense data never wait for the import."""
    if not hasattr(value, "toarray"):
        return False
    from scipy.sparse import issparse

    return issparse(value)


def read_sparse(matrix: Any, argument: str) -> Any:
    """A matrix as `Sparse`. A vector or an empty one takes no more room as an array, and is one."""
    csr = checked_csr(matrix, argument)
    if matrix.ndim == 1 or not all(csr.shape):
        return csr.toarray().reshape(matrix.shape)
    return from_csr(csr)


def from_csr(csr: Any) -> Sparse:
    """The matrix that `checked_csr` gave, over the same arrays. An engine needs one entry."""
    values, indices = (a if csr.nnz else np.zeros(1, a.dtype) for a in (csr.data, csr.indices))
    indices, bounds = (a.astype(np.int32, copy=False) for a in (indices, csr.indptr))
    return Sparse(values, indices, bounds[:-1], bounds[1:], int(csr.shape[1]))


def sparse_product(x: Sparse, w: NDArray[Any]) -> Any:
    """x·w as a dense x gives it, for all the rows that `from_csr` gave."""
    from scipy.sparse import csr_array

    check_room(((len(x), *w.shape[1:]), x.dtype))
    index = x.indices, np.append(x.starts, x.ends[-1])
    product = csr_array((x.values, *index), x.shape) @ w
    if (beyond := ~np.isfinite(w)).any():
        # A zero that is not stored makes NaN of such a coefficient, as any zero does.
        met = csr_array((np.ones_like(x.indices), *index), x.shape) @ beyond.astype(np.int32)
        product[met < beyond.sum(axis=0)] = np.nan
    return product


def checked_csr(matrix: Any, argument: str) -> Any:
    """A CSR array of the numbers of `matrix.toarray()`, with sorted indices and no duplicates.

    A vector is one row. Arrays that are in this form already are shared.
    """
    from scipy.sparse import csr_array

    if matrix.ndim > 2:
        raise ValueError(f"{argument} is sparse, so it needs one or two axes, not {matrix.shape}.")
    if matrix.dtype.kind not in "fiub":
        raise TypeError(f"{argument} holds {matrix.dtype} values, not real numbers.")
    if matrix.ndim == 2 and matrix.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"{argument} is sparse and has {matrix.shape[1]:,} columns, but at most "
            f"{MAX_COLUMNS:,} are supported, since the solver holds dense p×p matrices. For the "
            "dummies of a factor with many levels, use fit_effects."
        )
    shape = (matrix.shape[0] if matrix.ndim == 2 else 1, matrix.shape[-1])
    try:
        read = _compressed if matrix.format in ("csr", "csc", "bsr") else _by_coordinates
        csr = read(matrix, shape)
    except _Damaged as error:
        raise ValueError(f"{argument} is sparse, and its index is damaged: {error}.") from None
    csr = csr_array((csr.data, csr.indices, csr.indptr), shape)  # With no flags.
    if not csr.has_canonical_format:
        # A round trip sorts stably, so duplicates are added in the order that `toarray` adds them.
        csr = csr.copy() if csr.has_sorted_indices else csr.tocsc().tocsr()
        csr.sum_duplicates()
    if csr.nnz > MAX_ENTRIES:
        raise ValueError(
            f"{argument} has {csr.nnz:,} stored entries, but at most {MAX_ENTRIES:,} are supported "
            "at once. Pass its rows in chunks, as fit_stream takes them."
        )
    return csr


def _compressed(matrix: Any, shape: tuple[int, int]) -> Any:
    """CSR, CSC or BSR, as CSR."""
    from scipy import sparse

    data = _values(matrix.data, 3 if matrix.format == "bsr" else 1)
    block = data.shape[1:] or (1, 1)
    if not all(size and not length % size for length, size in zip(shape, block, strict=True)):
        raise _Damaged(f"blocks of shape {block} do not tile it")
    lines, length = shape[0] // block[0], shape[1] // block[1]
    if matrix.format == "csc":
        lines, length = length, lines
    bounds = _index(matrix.indptr, "indptr", lines + 1, len(data) + 1)
    if bounds[0] or (bounds[1:] < bounds[:-1]).any():
        raise _Damaged("indptr must start at 0 and never fall")
    # What lies past the last bound is spare room.
    indices = _index(matrix.indices, "indices", len(data), length, used=bounds[-1])
    kind = getattr(sparse, f"{matrix.format}_array")
    return kind((data[: bounds[-1]], indices, bounds), shape).tocsr()


def _by_coordinates(matrix: Any, shape: tuple[int, int]) -> Any:
    """COO, DIA, DOK or LIL, as CSR with its entries in their order."""
    from scipy.sparse import coo_array

    data, coordinates = _entries(matrix)
    data = _values(data, 1)
    if len(coordinates) != matrix.ndim:
        raise _Damaged(f"an entry must have {matrix.ndim} coordinates")
    if matrix.ndim == 1:
        coordinates = np.zeros(len(data), np.int32), *coordinates
    axes = zip(coordinates, ("the row index", "the column index"), shape, strict=True)
    rows, columns = (_index(index, name, len(data), length) for index, name, length in axes)
    coo = coo_array((data, (rows, columns)), shape)
    coo.has_canonical_format = True  # Or it would add duplicates in an order of its own.
    return coo.tocsr()


def _entries(matrix: Any) -> tuple[Any, Any]:
    """The values, and their coordinates on each axis."""
    if matrix.format == "coo":
        return matrix.data, matrix.coords
    if matrix.format == "dok":
        keys = [key if isinstance(key, tuple) else (key,) for key in matrix.keys()]  # noqa: SIM118
        if any(len(key) != matrix.ndim for key in keys):
            raise _Damaged(f"an entry must have {matrix.ndim} coordinates")
        coordinates = [[key[axis] for key in keys] for axis in range(matrix.ndim)]
        return np.array(list(matrix.values()), matrix.dtype), coordinates
    n, p = matrix.shape
    if matrix.format == "lil":
        counts = list(map(len, matrix.rows))
        if len(counts) != n or counts != list(map(len, matrix.data)):
            raise _Damaged("rows and data must have a list of the same length for each row")
        values, columns = (list(chain.from_iterable(a)) for a in (matrix.data, matrix.rows))
        return np.array(values, matrix.dtype), (np.repeat(np.arange(n), counts), columns)
    diagonals, offsets = _values(matrix.data, 2)[:, :p], np.asarray(matrix.offsets)
    if offsets.shape != diagonals.shape[:1] or offsets.dtype.kind != "i":
        raise _Damaged("offsets must have an integer for each diagonal")
    # An offset may lie outside the matrix, and its diagonal is then empty.
    rows = np.arange(diagonals.shape[1]) - offsets.astype(np.int64).clip(-n, p)[:, None]
    inside = (rows >= 0) & (rows < n)
    return diagonals[inside], (rows[inside], np.nonzero(inside)[1])


def _values(data: object, axes: int) -> NDArray[Any]:
    """The stored numbers, in a dtype that SciPy converts."""
    values = with_plain_dtype(np.asarray(data))
    if values.ndim != axes:
        raise _Damaged(f"data has the shape {values.shape}")
    return values.astype(np.float32) if values.dtype == np.float16 else values


def _index(given: object, name: str, size: int, end: int, used: int | None = None) -> NDArray[Any]:
    """The first `used` of `size` integers, which must be from 0 to `end` − 1."""
    index = np.asarray(given)
    if index.shape != (size,):
        raise _Damaged(f"{name} must have the shape ({size},), not {index.shape}")
    if size and index.dtype.kind not in "iu":
        raise _Damaged(f"{name} must hold integers, not {index.dtype}")
    index = index[:used]
    for extreme in (index.min(), index.max()) if len(index) else ():
        if not 0 <= extreme < end:
            raise _Damaged(f"{name} must be from 0 to {end - 1}, but has {extreme}")
    return index if index.dtype == np.int32 else index.astype(np.int64, copy=False)
