"""One matrix in the many forms that SciPy allows."""

import numpy as np
from scipy import sparse

FORMS = ("csr", "csc", "coo")


def scrambled(x, form, index=np.int32, seed=0):
    """`x`, with its entries in any order, some of them as two halves, and some zeros stored."""
    rng = np.random.default_rng(seed)
    rows, columns = np.nonzero((x != 0) | (rng.random(x.shape) < 0.2))
    values = x[rows, columns]
    halves = np.where(rng.random(len(values)) < 0.3, values / 2, 0).astype(x.dtype)
    halves[~np.isfinite(values)] = 0
    twice = halves != 0
    rows, columns = (np.append(a, a[twice]) for a in (rows, columns))
    values = np.append(values - halves, halves[twice])
    order = rng.permutation(len(values))
    rows, columns, values = rows[order].astype(index), columns[order].astype(index), values[order]
    if form == "coo":
        matrix = sparse.coo_array((values, (rows, columns)), x.shape)
        matrix.coords = rows, columns
        return matrix
    major, minor, lines = (rows, columns, len(x)) if form == "csr" else (columns, rows, x.shape[1])
    order = np.argsort(major, kind="stable")
    bounds = np.append(0, np.bincount(major, minlength=lines).cumsum()).astype(index)
    matrix = getattr(sparse, f"{form}_array")((values[order], minor[order], bounds), x.shape)
    matrix.indices, matrix.indptr = minor[order], bounds
    return matrix
