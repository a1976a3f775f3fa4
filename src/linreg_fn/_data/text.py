"""Values that are not numbers: what each column holds instead, and what to do about it."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from narwhals.stable.v1.dependencies import get_pandas
from numpy.typing import NDArray

from linreg_fn._data.table import RowLabels, describe_row

T = TypeVar("T")

# Nobody types a longer list of names.
_MAX_NAMES = 50

ENCODE_TEXT = (
    "Encode it as 0/1 columns (pandas.get_dummies, or to_dummies in Polars, with "
    "drop_first=True), or drop it."
)
ENCODE_TIME = "Encode it as a number, such as days since an origin, or drop it."
_CONVERT = (
    'Convert it with pandas.to_numeric(column, errors="coerce"), or in Polars '
    "column.cast(polars.Float64, strict=False)."
)
_CONVERT_STRAYS = f"{_CONVERT} That makes such values missing, so give their rows weight zero."
_CONVERT_ALL = f"{_CONVERT} Is it a category? {ENCODE_TEXT}"


class NotNumbers(Exception):
    """Pairs of what a column holds and its remedy. `read_tables` words them as one TypeError."""

    def __init__(self, *findings: tuple[str, str]) -> None:
        self.findings = findings

    def __str__(self) -> str:
        sentences = []
        for remedy in dict.fromkeys(remedy for _, remedy in self.findings):
            found = [finding for finding, its_remedy in self.findings if its_remedy == remedy]
            each = "For each: " if remedy and len(found) > 1 else ""
            sentences.append(f"{'; '.join(found)}. {each}{remedy}".strip())
        return "\n".join(sentences)


def read_each(read: Callable[..., T], calls: Iterable[Sequence[Any]]) -> list[T]:
    """`read(*call)` for each of `calls`, or one `NotNumbers` with the findings of them all."""
    results, findings = [], []
    for call in calls:
        try:
            results.append(read(*call))
        except NotNumbers as error:
            findings += [*error.findings]
    if findings:
        raise NotNumbers(*findings)
    return results


def read_objects(
    values: NDArray[Any], place: str, index: RowLabels | None = None
) -> NDArray[np.float64]:
    """Python objects as floats, with NaN for a missing one. Text is never taken for a number."""
    pandas = get_pandas()
    missing = {type(None), type(np.ma.masked), type(pandas.NA if pandas else None)}
    for kind in dict.fromkeys(map(type, values.flat)):
        if issubclass(kind, str):
            raise diagnose_text(values.ravel().tolist(), place, "str values", index)
        if kind not in missing and not issubclass(kind, Real | Decimal | np.bool_):
            temporal = hasattr(kind, "strftime") or hasattr(kind, "total_seconds")
            finding = f"{place} holds {kind.__name__} values, not real numbers"
            raise NotNumbers((finding, ENCODE_TIME if temporal else ENCODE_TEXT))
    numbers = [np.nan if type(item) in missing else float(item) for item in values.flat]
    return np.array(numbers, np.float64).reshape(values.shape)


def diagnose_text(cells: list[Any], place: str, kind: str, index: RowLabels | None) -> NotNumbers:
    """Tell a column of categories from one of numbers that a stray "?" has made text."""
    counts = Counter(cell for cell in cells if isinstance(cell, str | Real) and cell == cell)
    words = {cell for cell in counts if not _parses(cell)}
    strays = sum(counts[word] for word in words)
    if not words:
        return NotNumbers((f"{place} holds {kind}, in place of numbers", _CONVERT_ALL))
    if 2 * strays > counts.total() and 2 * len(words) > len(counts):
        return NotNumbers((f"{place} holds {kind}, not numbers", ENCODE_TEXT))
    row = next(at for at, cell in enumerate(cells) if isinstance(cell, str) and cell in words)
    others = f", and text in {strays - 1} more" if strays > 1 else ""
    finding = f"{place} holds numbers, but {cells[row]!r:.40} in {describe_row(row, index)}{others}"
    return NotNumbers((finding, _CONVERT_STRAYS))


def refuse_names(value: object, argument: str, beside: str = "") -> None:
    """Refuse what other libraries take in place of data: the names of columns, or a formula.

    `beside` names an argument that must not hold the same column.
    """
    if isinstance(value, list | tuple) and _are_names(value):
        raise TypeError(
            f"{argument} holds text, not numbers. If that names columns, pass the columns "
            f"themselves, as in frame[{list(value)}]. Is it a category? {ENCODE_TEXT}"
        )
    if not isinstance(value, str):
        return
    if "~" in value:
        remedy = f"For a formula, call linreg_fn.formula.lm({value!r}, frame)."
    else:
        remedy = f"If that names a column, pass the column itself, as in frame[{value!r}]"
        remedy += f", and leave it out of {beside}." if beside else "."
    raise TypeError(f"{argument} must be data, not the name {value!r}. {remedy}")


def refuse_names_of_labels(value: object, argument: str, n: int) -> None:
    """The same for labels, where only a list that is not one for each of `n` rows is names."""
    if isinstance(value, str):
        refuse_names(value, argument)
    if isinstance(value, list | tuple) and len(value) != n and _are_names(value):
        chosen = repr(value[0]) if len(value) == 1 else list(value)
        raise ValueError(
            f"{argument} must have shape ({n},), a label for each row, not ({len(value)},). If it "
            f"names columns, pass the columns themselves, as in frame[{chosen}]."
        )


def _are_names(items: Sequence[object]) -> bool:
    words = 0 < len(items) <= _MAX_NAMES and all(isinstance(item, str) for item in items)
    return words and len(set(items)) == len(items) and not any(map(_parses, items))


def _parses(cell: Any) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
