"""The types of an argument, before and after it is read."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias

from linreg_fn._runtime.placement import Numbers

# Enough to recognise a set of columns, and few enough for one line of a message.
_MAX_LISTED = 10


class SupportsArray(Protocol):
    """A NumPy or JAX array, a data frame or a series."""

    def __array__(self) -> object: ...


_Entry: TypeAlias = float | SupportsArray
# One Sequence in the union: given two, mypy infers list[object] for [[1, 2.5], [3, 4]].
ArrayLike: TypeAlias = _Entry | Sequence[_Entry | Sequence[_Entry]]
"""What public functions take: an array, a data frame, a series, a list of rows or a number."""


Names: TypeAlias = tuple[str, ...] | None


class RowLabels(Protocol):
    """A pandas index."""

    def __getitem__(self, position: int, /) -> object: ...


class Table(NamedTuple):
    """An argument's numbers, with what a message needs to point into them.

    Attributes:
        argument: The parameter's name.
        values: Real numbers of any shape, or a `Sparse` in their place. A missing value is NaN.
        names: The column names of a data frame, or the name of a series.
        row_labels: The index of a pandas frame or series.
        columns: A mask, false for the columns that do not exist.
        masked: Whether the caller gave a masked array of NumPy's.
    """

    argument: str
    values: Numbers
    names: Names = None
    row_labels: RowLabels | None = None
    columns: Numbers | None = None
    masked: bool = False

    def check_fixed(self) -> None:
        """Refuse the symbolic sizes of `jax.export`."""
        if type(self.values.size) is not int:
            raise ValueError(
                f"{self.argument} has the symbolic shape {self.values.shape}, but this function "
                "needs a fixed number of rows and columns. Export it for the most rows that you "
                "need, and pad shorter data with rows of weight zero."
            )

    def place(self, column: int) -> str:
        """How a message refers to one column."""
        if self.names is None and self.values.ndim < 2:
            return self.argument
        return f"column {label(self.names, column)} of {self.argument}"


def label(names: Names, column: int) -> str:
    """A column's quoted name, or else its position."""
    return str(column) if names is None else repr(names[column])


def describe_row(row: int, index: RowLabels | None, within: str = "") -> str:
    """A row's position. After a filter or a split, that is not the label that pandas prints."""
    text = f"row {row} of {within}" if within else f"row {row}"
    name = str(row if index is None else index[row])
    return text if name == str(row) else f"{text} (index label {name})"


def listing(labels: Sequence[str]) -> str:
    """The first few labels, and how many more there are."""
    hidden = len(labels) - _MAX_LISTED
    return ", ".join(labels[:_MAX_LISTED]) + (f" and {hidden} more" if hidden > 0 else "")


def kept_terms(terms: Sequence[str], keep: object) -> list[int]:
    """The positions of the terms in which the regular expression `keep` is found, or of all."""
    if keep is None:
        return list(range(len(terms)))
    advice = "re.escape makes a regular expression of a name."
    if not isinstance(keep, str | re.Pattern):
        raise ValueError(f'keep must be a regular expression, such as "a|b", not {keep!r:.40}.')
    try:
        kept = [at for at, term in enumerate(terms) if re.search(keep, term)]
    except re.error as error:
        raise ValueError(f"keep={keep!r} is no regular expression: {error}. {advice}") from None
    if not kept:
        shown = listing([repr(term) for term in terms])
        raise ValueError(f"keep={keep!r} is found in no term of {shown or 'none'}. {advice}")
    return kept
