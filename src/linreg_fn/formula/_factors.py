"""The values of factors in some rows, as float64 numbers or as categories."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.materializers.types.factor_values import FactorValuesMetadata
from formulaic.parser.types import Factor
from formulaic.utils.cast import as_columns

from linreg_fn._data.factorise import factorise, occurring
from linreg_fn._data.status import caller_level
from linreg_fn.formula._evaluation import evaluate
from linreg_fn.formula._expressions import Expression
from linreg_fn.formula._frames import Columns, Floats, Mask, as_floats, listed, unreadable
from linreg_fn.formula._functions import State
from linreg_fn.formula._time import Clock

# Fewer levels than this may well be grades, such as 1, 2 and "3+". A file has few marks of a gap.
_MANY_LEVELS = 12
_FEW_MARKS = 3


class Values(NamedTuple):
    """A factor's value in each row.

    Attributes:
        data: A pandas categorical, or `(n,)` numbers, or `(n, k)` numbers with `fields`.
        fields: What tells the k columns apart, such as the degrees of a polynomial.
        metadata: How formulaic is to encode it.
        state: What its transforms learnt.
    """

    data: Any
    fields: tuple[Hashable, ...] | None
    metadata: FactorValuesMetadata
    state: State

    @property
    def levels(self) -> Any:
        """A pandas index of the categories, or None for numbers."""
        return self.data.categories if isinstance(self.data, pd.Categorical) else None

    def undefined(self) -> Mask:
        """The rows that have no value."""
        return in_any_column(pd.isna(self.data))

    def take(self, rows: Mask) -> Self:
        """The values in some of the rows."""
        return self if rows.all() else self._replace(data=self.data[rows])

    def for_formulaic(self) -> Any:
        """The values as formulaic's encoder takes them."""
        if self.fields is not None:
            return FactorValues(dict(zip(self.fields, self.data.T, strict=True)), self.metadata)
        data = self.data if self.levels is None else pd.Series(self.data)
        return FactorValues(data, self.metadata)


def compute(
    expression: Expression,
    columns: Columns,
    rows: Mask,
    state: State,
    *,
    as_labels: bool,
    clock: Clock | None = None,
) -> Values:
    """A factor in the chosen `rows`. One that looks back sees all that are placed in time."""
    seen = rows
    if expression.looks_back:
        seen = np.ones_like(rows) if clock is None else clock.placed
    used = {name: columns[name] for name in expression.names if name in columns}
    if not seen.all():
        used = {name: column[seen].reset_index(drop=True) for name, column in used.items()}
    expression = expression._replace(is_whole=expression.is_whole or as_labels)
    value = evaluate(expression, used, state, clock)
    values = _normalise(value, expression.text, count(seen), state, as_labels)
    return values.take(rows[seen]) if expression.looks_back else values


def count(rows: Mask) -> int:
    """How many rows a mask holds. Its `sum` would first widen each to an integer."""
    return int(np.count_nonzero(rows))


def in_any_column(flags: Mask) -> Mask:
    """The rows of `(n,)` or `(n, k)` flags that have one set."""
    return flags if flags.ndim == 1 else np.asarray(flags.any(axis=1))


def without_unused_levels(values: Values) -> Values:
    """The same values. The levels that remain keep their order."""
    if values.levels is None:
        return values
    occurs = occurring(values.data.codes, len(values.levels))
    if occurs.all():
        return values
    return values._replace(data=values.data.set_categories(values.levels[occurs]))


def as_numbers(values: Values, role: str) -> Floats:
    """The one column of numbers that a response or a weight must be."""
    if values.levels is not None:
        shown = listed(values.levels.tolist()[-3:])
        raise ValueError(f"{role} must be numbers, but holds text or categories, such as {shown}.")
    if values.fields is not None:
        raise ValueError(f"{role} must be one column, not {len(values.fields)}.")
    return np.asarray(values.data)


def warn_if_numbers(name: str, values: Values) -> None:
    """Warn of a column of numbers that a stray mark has made text, and so into many dummies."""
    if values.levels is None or len(values.levels) < _MANY_LEVELS:
        return
    marks = values.levels[pd.isna(pd.to_numeric(values.levels.astype(str), errors="coerce"))]
    if 0 < len(marks) <= _FEW_MARKS:
        warnings.warn(
            f"{name!r} holds numbers, but also {listed(marks)}, so it is taken as "
            f"{len(values.levels)} categories. Read such marks as missing values, or write "
            f"C({name}) if they are categories.",
            stacklevel=caller_level(),
        )


def _normalise(value: Any, name: str, n: int, state: State, as_labels: bool) -> Values:
    metadata = getattr(value, "__formulaic_metadata__", FactorValuesMetadata())
    parts = _unwrap(as_columns(value))
    fields = tuple(parts) if isinstance(parts, Mapping) else None
    columns = [_column(part, name, n) for part in (parts.values() if fields else [parts])]
    marked = as_labels or metadata.kind is Factor.Kind.CATEGORICAL
    if not marked and (fields or columns[0].dtype.kind != "O"):
        numbers = [_numbers(column, name) for column in columns]
        data = np.stack(numbers).T if fields else numbers[0]
        return Values(data, fields, metadata.replace(kind=Factor.Kind.NUMERICAL), state)
    if fields:
        raise ValueError(f"{name!r} must be one column of labels, not {len(fields)}.")
    if metadata.kind is not Factor.Kind.CATEGORICAL:
        metadata = metadata.replace(kind=Factor.Kind.CATEGORICAL, spans_intercept=True)
    try:
        return Values(_categories(columns[0]), None, metadata, state)
    except TypeError as error:
        raise unreadable(name, error) from None


def _categories(column: Any) -> Any:
    """Categories keep their order, and other labels are sorted. Integers need no hashing."""
    if not (isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu"):
        return pd.Categorical(column)
    levels, codes = factorise(column.to_numpy())
    return pd.Categorical.from_codes(codes, pd.Index(levels), validate=False)


def _unwrap(value: Any) -> Any:
    return value.__wrapped__ if isinstance(value, FactorValues) else value


def _column(value: Any, name: str, n: int) -> Any:
    value = _unwrap(value)
    if np.shape(value) != (n,):
        raise ValueError(
            f"{name!r} must give a value for each of {n} rows, but has shape {np.shape(value)}."
        )
    column = pd.Series(value, copy=False)
    return column.infer_objects() if column.dtype == object else column


def _numbers(column: Any, name: str) -> Floats:
    if column.dtype.kind in "mM":
        raise ValueError(
            f"{name!r} holds dates or times. Encode it as a number, such as days since an origin, "
            f"or as categories with C({name})."
        )
    if column.dtype.kind not in "biuf":
        raise ValueError(f"{name!r} holds {column.dtype} values, not real numbers.")
    return as_floats(column)
