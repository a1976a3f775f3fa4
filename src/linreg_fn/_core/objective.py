"""The objective E = ‖y − Xw‖², and its derivatives in closed form."""

from collections.abc import Callable

import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._data.faults import DROP_ROWS, Spelling, check_rows
from linreg_fn._data.precision import as_float, float_dtype
from linreg_fn._data.reading import check_indexes, read_table
from linreg_fn._data.table import ArrayLike, Table
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._runtime.linalg import matmul, tree_sum
from linreg_fn._runtime.linear import linear
from linreg_fn._runtime.namespace import invalidate, xp
from linreg_fn._runtime.placement import Numbers, check_room, is_readable, is_traced


def squared_error(w: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """E = ‖y − Xw‖², the objective of least squares. It is a scalar: several outputs are summed.

    Args:
        w: Coefficients, `(p,)` or `(p, k)`.
        X: The design matrix, `(n, p)`.
        y: Targets, `(n,)` or `(n, k)`.

    Examples:
        >>> from linreg_fn import squared_error
        >>> float(squared_error([0, 1], [[1, 1], [1, 2]], [2, 4]))
        5.0
    """
    return _evaluate(_squared_error, *_read_objective(w, X, y))


def gradient(w: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """∇E = −2Xᵀy + 2XᵀXw, in closed form. It has the shape of `w`, and is zero at the solution.

    Args:
        w: Coefficients, `(p,)` or `(p, k)`.
        X: The design matrix, `(n, p)`.
        y: Targets, `(n,)` or `(n, k)`.

    Examples:
        >>> from linreg_fn import gradient
        >>> gradient([0, 1], [[1, 1], [1, 2]], [2, 4]).tolist()
        [-6.0, -10.0]
    """
    return _evaluate(_gradient, *_read_objective(w, X, y))


def hessian(X: ArrayLike) -> Array:
    """∇²E = 2XᵀX, in closed form. It is `(p, p)`, and the same for every w, y and output.

    Args:
        X: The design matrix, `(n, p)`.

    Examples:
        >>> from linreg_fn import hessian
        >>> hessian([[1, 1], [1, 2]]).tolist()
        [[4.0, 6.0], [6.0, 10.0]]
    """
    return _evaluate(_hessian, _read_design(X))


@at_once
def _squared_error(
    w: Float[Array, "p *k"], X: Float[Array, "n p"], y: Float[Array, "n *k"]
) -> Float[Array, ""]:
    return invalidate(tree_sum((y - matmul(X, w)) ** 2).sum(), _is_bad(X, y))


@at_once
def _gradient(
    w: Float[Array, "p *k"], X: Float[Array, "n p"], y: Float[Array, "n *k"]
) -> Float[Array, "p *k"]:
    def of_both(both: tuple[Array, Array]) -> Array:
        w, y = both
        # With −2Xᵀ taken out, the terms cancel row by row, before any sum, and XᵀX is not needed.
        return invalidate(-2 * matmul(X.T, y - matmul(X, w)), _is_bad(X, y))

    return linear(of_both, (w, y))


@at_once
def _hessian(X: Float[Array, "n p"]) -> Float[Array, "p p"]:
    check_room(((X.shape[1], X.shape[1]), X.dtype))
    return invalidate(2 * matmul(X.T, X), _is_bad(X))


def _is_bad(*data: Array) -> Array:
    return ~xp.stack([xp.isfinite(values).all() for values in data]).all()


def read_product(w: ArrayLike, X: ArrayLike) -> tuple[Numbers, Numbers]:
    """The arguments of the product Xw. X is `(..., p)`."""
    coefficients = read_table(w, "w")
    design = _in_order_of(coefficients, read_table(X, "X"), X)
    _check_columns(coefficients.values.shape, design.values.shape)
    dtype = float_dtype(coefficients.values, design.values)
    return as_float(coefficients, dtype), as_float(design, dtype)


def _in_order_of(coefficients: Table, design: Table, X: ArrayLike) -> Table:
    """Match a frame by name to pandas coefficients that are indexed by its columns."""
    index, names = coefficients.row_labels, design.names
    if index is None or names is None or coefficients.values.shape[:1] != (len(names),):
        return design
    labels = tuple(str(index[at]) for at in range(len(names)))
    return read_table(X, "X", labels) if labels != names and set(labels) == set(names) else design


def _check_columns(w: tuple[int, ...], X: tuple[int, ...]) -> None:
    if len(w) not in (1, 2):
        raise ValueError(f"w must have shape (p,) or (p, k), not {w}.")
    if X[-1:] != w[:1]:
        raise ValueError(
            f"X must have shape (n, {w[0]}) to match w of shape {w}, not {X}. X is taken as it is: "
            "design_matrix(x) adds the column of ones."
        )


def _read_design(X: ArrayLike) -> Table:
    design = read_table(X, "X")
    if design.values.ndim != 2:
        raise ValueError(f"X must have shape (n, p), not {design.values.shape}.")
    return design


def _read_objective(w: ArrayLike, X: ArrayLike, y: ArrayLike) -> tuple[Table, Table, Table]:
    coefficients, target = read_table(w, "w"), read_table(y, "y")
    design = _in_order_of(coefficients, _read_design(X), X)
    w_shape, X_shape = coefficients.values.shape, design.values.shape
    _check_columns(w_shape, X_shape)
    if target.values.shape != (expected := X_shape[:1] + w_shape[1:]):
        raise ValueError(
            f"y must have shape {expected} to match X of shape {X_shape} and w of shape {w_shape}, "
            f"not {target.values.shape}."
        )
    check_indexes(X=X, y=y)
    return coefficients, design, target


def _evaluate(kernel: Callable[..., Array], *tables: Table) -> Array:
    """Run `kernel` in one dtype. A concrete call raises for a fault in the rows of X or y."""
    dtype = float_dtype(*(table.values for table in tables))
    cast = [table._replace(values=as_float(table, dtype, keep="range")) for table in tables]
    result = kernel(*(table.values for table in cast))
    rows = [table for table in cast if table.argument != "w"]
    concrete = is_readable(result) and not is_traced(*(table.values for table in cast))
    if concrete and (len(rows[0].values) == 0 or np.isnan(np.asarray(result)).any()):
        check_rows(rows, None, Spelling(leave_out=DROP_ROWS))
    return result
