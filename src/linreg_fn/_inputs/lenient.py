"""Data frames for an estimator, which leaves their conversion to scikit-learn's laxer rules."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
from narwhals.stable.v1.dependencies import is_into_dataframe, is_into_series
from numpy.typing import NDArray

from linreg_fn._inputs.reading import check_indexes, is_pandas_like, read_table
from linreg_fn._inputs.table import Names, RowLabels


def row_labels(X: Any) -> RowLabels | None:
    """The index of a pandas frame."""
    return X.index if is_pandas_like(X) else None


def select_columns(X: object, names: Names) -> object:
    """The named columns of a frame, in that order. scikit-learn reports any that it lacks."""
    if names and is_into_dataframe(X):
        frame = nw.from_native(X)
        position = {name: at for at, name in enumerate(frame.columns)}
        found = [position[name] for name in names if name in position]
        if found and tuple(frame.columns) != names:
            return frame[:, found].to_native()
    return X


def float32_columns(X: object, converted: NDArray[Any]) -> NDArray[np.bool_]:
    """Which columns of `X` had no more digits than a float32, before it became one array."""
    single = converted.dtype.kind == "f" and converted.dtype.itemsize <= 4
    if single or isinstance(X, np.ndarray) or not is_into_dataframe(X):
        return np.full(converted.shape[1], single)
    return np.array([dtype == nw.Float32 for dtype in nw.from_native(X).schema.dtypes()])


@contextmanager
def naming_bad_columns(**arguments: object) -> Iterator[None]:
    """Where scikit-learn cannot convert an argument, name the column at fault and its remedy."""
    try:
        yield
    except (TypeError, ValueError):
        for argument, value in arguments.items():
            if isinstance(value, str) or is_into_dataframe(value) or is_into_series(value):
                read_table(value, argument)
        raise


def check_row_order(**arguments: Any) -> None:
    """Refuse pandas arguments that hold the same labels in different orders.

    Those can be paired in two ways. Unrelated labels are paired by position, as in scikit-learn,
    where a transformer often gives X a new index and leaves y its old one.
    """
    labelled = [(name, value) for name, value in arguments.items() if is_pandas_like(value)]
    for name, value in labelled[1:]:
        first, reference = labelled[0]
        index = reference.index
        if not index.equals(value.index) and set(index) == set(value.index):
            check_indexes(**{first: reference, name: value})
