"""`Rows`: the data of a regression, as every estimator takes them.

`read_rows` makes them of whatever the caller holds. It checks types and shapes, and neither copies
nor scans host data of the right dtype: the solver finds bad numbers in its own pass, and reports
them in a status. A step that does its own arithmetic on the rows takes them `clean`.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._data.arguments import as_column, read_mask, read_ridge, read_weights
from linreg_fn._data.faults import COUNT_ROWS, FUNCTIONS, Source, Spelling
from linreg_fn._data.precision import Keep, as_float
from linreg_fn._data.reading import check_indexes, read_tables
from linreg_fn._data.sparse import Sparse, check_concrete, map_rows
from linreg_fn._data.status import Status, is_fault
from linreg_fn._data.table import Names, Table
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.namespace import stop_gradient, xp, zero_unless
from linreg_fn._runtime.placement import Numbers, is_numpy, on_host, with_last_axis
from linreg_fn._runtime.records import register_record


@register_record
@dataclass(frozen=True, eq=False)
class Rows:
    """Features, outputs and weights in one float dtype, as NumPy or JAX arrays. It is a pytree.

    A row of weight zero and a masked column do not exist, and may hold anything.

    Attributes:
        x: Features, with no column of ones. `least_squares` and `sum_rows` also take a `Sparse`.
        y: Outputs, with an axis for them even if there is one.
        weights: The weight of each row, with all its copies. None stands for ones.
        counts: How many identical rows each stands for. None stands for ones.
        columns: False for the features that are masked. None stands for true.
        status: What earlier steps have found, which a fit inherits. None if none has looked.
        source: The caller's names and arguments, for results and messages. It is no part of the
            pytree, so new names compile nothing, and a transformation drops it.
    """

    x: Float[Array, "n p"]
    y: Float[Array, "n k"]
    weights: Float[Array, " n"] | None = None
    counts: Float[Array, " n"] | None = None
    columns: Bool[Array, " p"] | None = None
    status: Int[Array, ""] | None = None
    source: Source = field(default=Source(), metadata={"dropped": True})

    def __len__(self) -> int:
        return len(self.x)

    @property
    def row_weights(self) -> Float[Array, " n"]:
        """The weights, or ones."""
        return self._ones() if self.weights is None else self.weights

    @property
    def row_counts(self) -> Float[Array, " n"]:
        """The counts, or ones."""
        return self._ones() if self.counts is None else self.counts

    def _ones(self) -> Float[Array, " n"]:
        return xp.ones_like(self.y if isinstance(self.x, Sparse) else self.x, shape=len(self))

    def map(self, function: Callable[[Array], Array]) -> "Rows":
        """Apply to each array that has a row axis a function that picks or pads along it."""
        arrays = self.x, self.y, self.weights, self.counts
        x, y, weights, counts = (map_rows(function, a) for a in arrays)
        return Rows(x, y, weights, counts, self.columns, self.status, self.source)


def read_rows(
    x: object,
    y: object,
    weights: object = None,
    *,
    columns: object = None,
    feature_names: Names = None,
    like: Numbers | None = None,
    design: bool = False,
    spelling: Spelling = FUNCTIONS,
    **beside: object,
) -> Rows:
    """Read the data of a fit. Wrong types and shapes raise here; NaN is left to the status.

    Args:
        x: `(n,)` or `(n, p)`.
        y: `(n,)` or `(n, k)`.
        weights: `(n,)` numbers or a mask, `Counts`, or None.
        columns: A boolean for each feature, or None.
        feature_names: The columns to take from x if it is a frame, such as a model's.
        like: An array that the dtype must hold too, such as a model's `coef`.
        design: Whether x is a design matrix, which is called X and must have two axes.
        spelling: The caller's words for the other arguments.
        **beside: The call's other arguments that have a value for each row. A pandas index among
            them must be that of the data.
    """
    name = "X" if design else "x"
    features, targets = read_tables((x, name, feature_names), (y, "y", None))
    check_shapes(features, targets, design=design)
    if beside or weights is not None or type(x) is not np.ndarray:
        check_indexes(**{name: x}, y=y, weights=weights, **beside)
    return rows_of(features, targets, weights, columns=columns, like=like, spelling=spelling)


def check_shapes(x: Table, y: Table, *, design: bool = False) -> None:
    """Refuse features and outputs that are not those of the same rows."""
    name, shape, outputs = x.argument, x.values.shape, y.values.shape
    if design and len(shape) != 2:
        raise ValueError(f"X must have shape (n, p), not {shape}. design_matrix(x) builds one.")
    if len(shape) not in (1, 2):
        raise ValueError(f"x must have shape (n,) or (n, p), not {shape}.")
    if len(outputs) not in (1, 2) or outputs[0] != shape[0]:
        turned = len(shape) == 2 and outputs[:1] == shape[1:]
        hint = f" If each column of {name} is an observation, pass {name}.T." if turned else ""
        raise ValueError(
            f"y must have shape ({shape[0]},) or ({shape[0]}, k) to match {name} of shape {shape}, "
            f"not {outputs}.{hint}"
        )
    if outputs[1:] == (0,):
        raise ValueError(f"y must have at least one column, but has shape {outputs}.")


def rows_of(
    x: Table,
    y: Table,
    weights: object,
    *,
    columns: object = None,
    like: Numbers | None = None,
    spelling: Spelling = FUNCTIONS,
    keep: Keep = "spread",
) -> Rows:
    """The second half of `read_rows`, for tables whose shapes agree. `keep` is as in `as_float`."""
    x.check_fixed()
    y.check_fixed()
    n, *width = x.values.shape
    data = [x.values, y.values] + ([] if like is None else [like])
    row_weights, counts, dtype = read_weights(weights, n, *data, argument=spelling.weights)
    mask = read_mask(columns, width[0] if width else 1, x.names)
    check_concrete(x.values, y.values, row_weights, mask)
    features = as_float(x, dtype, keep=keep, weights=row_weights, columns=mask)
    features = features if width else as_column(features)
    targets = as_float(y, dtype, keep=keep, weights=row_weights)
    index = y.row_labels if x.row_labels is None else x.row_labels
    tables = (
        Table(x.argument, features, x.names, index, mask, x.masked),
        Table(y.argument, targets, y.names, index, None, y.masked),
    )
    if counts is not None:
        spelling = spelling._replace(leave_out=COUNT_ROWS)
    source = Source(x.names, y.names, targets.shape[1:], tables, row_weights, spelling)
    outputs = targets if targets.ndim == 2 else with_last_axis(targets)
    fields: Any = features, outputs, row_weights, counts, mask, None, source
    return Rows(*fields)


def read_penalty(ridge: object, rows: Rows, argument: str = "ridge") -> Numbers | None:
    """`read_ridge`, for the features of `rows`."""
    return read_ridge(ridge, rows.x.shape[1], rows.x.dtype, rows.source.feature_names, argument)


def padded(rows: Rows, size: int = 1) -> Rows:
    """The same problem in at least `size` rows, by dead ones. An engine needs one row to read."""
    if len(rows) >= size:
        return rows
    missing, given = size - len(rows), rows
    if on_host(rows):
        given = replace(jax.tree.map(np.asarray, rows), source=rows.source)
    given = replace(given, weights=given.row_weights)
    return given.map(lambda a: xp.pad(a, [(0, missing)] + [(0, 0)] * (a.ndim - 1)))


def densified(rows: Rows) -> Rows:
    """The same rows, with x as an array."""
    return replace(rows, x=rows.x.dense()) if isinstance(rows.x, Sparse) else rows


def unmasked(rows: Rows) -> Float[Array, "n p"]:
    """x, with zeros in the masked columns."""
    return rows.x if rows.columns is None else zero_unless(rows.x, rows.columns[None])


def without_mask(rows: Rows) -> Rows:
    """The rows with zeros in the masked columns, for a step that reads them all."""
    if rows.columns is None:
        return rows
    x: Any = rows.x
    x = x.only(rows.columns) if isinstance(x, Sparse) else intermediate(unmasked)(rows)
    return replace(rows, x=x)


def usable_rows(rows: Rows) -> Bool[Array, " n"]:
    """Which rows are finite, and have a weight that is not negative."""
    finite, weights = _finite_rows(unmasked(rows), rows.y), rows.weights
    return finite if weights is None else finite & xp.isfinite(weights) & (weights >= 0)


def status_of(rows: Rows, usable: Bool[Array, " n"]) -> Int[Array, ""]:
    """INVALID_INPUT if a row of any weight is not `usable`, EMPTY if none is live, and else OK."""
    weights = rows.row_weights
    status = xp.where(xp.any(weights > 0), Status.OK.value, Status.EMPTY.value)
    status = xp.where(xp.all(usable | (weights == 0)), status, Status.INVALID_INPUT.value)
    if rows.status is not None:
        status = xp.where(is_fault(rows.status), rows.status, status)
    return status.astype(np.int32)


@intermediate
def clean(rows: Rows, usable: Bool[Array, " n"] | None = None) -> Rows:
    """The same problem in numbers that any arithmetic can take, with its weights and its status.

    Masked columns are zero, and so are the rows that are not `usable`, by default `usable_rows`.
    If one of those is live, the status is INVALID_INPUT, and the row keeps a weight of 1 to count
    in `n_obs`. Every other dead row stays, for the derivative in its weight.
    """
    weights = rows.row_weights
    usable = usable_rows(rows) if usable is None else usable
    x, y = (zero_unless(a, usable[:, None]) for a in (unmasked(rows), rows.y))
    status = status_of(replace(rows, weights=weights), usable)
    if not (is_numpy(usable) and usable.all()):
        weights = xp.where(usable, weights, (weights > 0).astype(weights.dtype))
    return Rows(x, y, weights, rows.counts, rows.columns, status)


def differentiable_rows(weights: Array, *scaled: Float[Array, "n _"]) -> Bool[Array, " n"]:
    """The rows that take part in a derivative, given their columns in units of about their size.

    A dead row has a one-sided derivative in its weight, unless it is NaN or so far out that its
    squares overflow. Then weight·square would be NaN in place of 0, so the caller makes it zero.
    """
    squares = (xp.sum(a * a, axis=1, keepdims=True) for a in stop_gradient(scaled))
    return (weights != 0) | _finite_rows(*squares)


def _finite_rows(*arrays: Float[Array, "n _"]) -> Bool[Array, " n"]:
    def of(a: Array) -> Array:
        finite = xp.isfinite(a)
        # NumPy reduces short rows many times more slowly than a whole array.
        return xp.ones(len(a), bool) if is_numpy(a) and finite.all() else finite.all(axis=1)

    return reduce(operator.and_, map(of, arrays))
