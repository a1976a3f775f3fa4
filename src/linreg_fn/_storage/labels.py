"""`Fit.labels` without pickle: NumPy's own types as they are, and each Python object as JSON.

Text, numbers, booleans and None are JSON's own. Any other label is `[kind, *parts]`, where each
part is written as a label is.
"""

import json
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from linreg_fn._storage.layout import PLAIN_KINDS, Arrays


def labels_to_arrays(labels: NDArray[Any] | None) -> Arrays:
    """The array that holds the labels, if there are any. Each will come back equal."""
    if labels is None:
        return {}
    labels = np.asarray(labels)
    if labels.dtype.kind in PLAIN_KINDS:
        return {"labels": labels}
    texts = [_checked_text(label) for label in labels.flat]
    return {"label_objects": np.array(texts, str).reshape(labels.shape)}


def labels_from_arrays(arrays: Arrays) -> NDArray[Any] | None:
    """The labels that `labels_to_arrays` was given."""
    if (texts := arrays.get("label_objects")) is None:
        return arrays.get("labels")
    try:
        labels = [_joined(json.loads(text)) for text in texts.flat]
    except (ImportError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"its labels cannot be rebuilt here: {error!r}") from None
    return np.fromiter(labels, object, len(labels)).reshape(texts.shape)


def _checked_text(label: object) -> str:
    try:
        text = json.dumps(_split(label))
        if _joined(json.loads(text)) == label:
            return text
        cause = "would not come back equal"
    except (LookupError, TypeError, ValueError) as error:
        cause = f"cannot be written ({error})"
    raise ValueError(
        f"its label {label!r} {cause}. Save dataclasses.replace(model, labels=...) with text or "
        "None in their place, or pickle the model"
    )


def _split(label: object) -> object:
    kind = type(label)
    if label is None or kind in (bool, int, float, str):
        return label
    package = kind.__module__.partition(".")[0]
    name = package if isinstance(label, np.generic) else f"{package}.{kind.__name__}"
    if (name := name.removeprefix("builtins.")) not in KINDS:
        raise TypeError(f"a file holds no {kind.__name__}")
    return [name, *map(_split, KINDS[name].split(label))]


def _joined(written: Any) -> Any:
    if isinstance(written, dict):
        raise TypeError("no label is a JSON object")
    if not isinstance(written, list):
        return written
    name, *parts = written
    return KINDS[name].join(*map(_joined, parts))


def _zone_of(moment: Any) -> str | timedelta | None:
    """The name of a time's zone, as zoneinfo or pytz has it, or else its fixed offset."""
    if (zone := moment.tzinfo) is None:
        return None
    known = getattr(zone, "key", None) or getattr(zone, "zone", None) or zone.utcoffset(None)
    if not isinstance(known, str | timedelta):
        raise TypeError("its time zone has neither a name nor a fixed offset")
    return known


def _zone(known: str | timedelta | None) -> ZoneInfo | timezone | None:
    if known is None:
        return None
    return ZoneInfo(known) if isinstance(known, str) else timezone(known)


def _clock(kind: type[datetime | time]) -> "Kind":
    return Kind(
        lambda t: (t.replace(tzinfo=None).isoformat(), _zone_of(t), t.fold),
        lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=_zone(zone), fold=fold),
    )


def _scalar(dtype: str, content: bytes) -> Any:
    if np.dtype(dtype).kind not in PLAIN_KINDS:
        raise TypeError("a file holds no such type of NumPy's")
    (value,) = np.frombuffer(content, dtype)
    return value


def _pandas() -> Any:
    return import_module("pandas")


def _timestamp(utc: np.datetime64, zone: str | timedelta | None) -> Any:
    return _pandas().Timestamp(utc).tz_localize("UTC").tz_convert(_zone(zone))


class Kind(NamedTuple):
    """How one type of label is taken apart, and put together again."""

    split: Callable[[Any], tuple[Any, ...]]
    join: Callable[..., Any]


# Files name these, and `load` builds nothing else.
KINDS = {
    "tuple": Kind(tuple, lambda *parts: parts),
    "bytes": Kind(lambda b: (b.hex(),), bytes.fromhex),
    "decimal.Decimal": Kind(lambda d: (str(d),), Decimal),
    "fractions.Fraction": Kind(Fraction.as_integer_ratio, lambda a, b: Fraction(a, b)),
    "uuid.UUID": Kind(lambda u: (str(u),), UUID),
    "datetime.date": Kind(lambda d: (d.isoformat(),), date.fromisoformat),
    "datetime.datetime": _clock(datetime),
    "datetime.time": _clock(time),
    "datetime.timedelta": Kind(lambda t: (t.days, t.seconds, t.microseconds), timedelta),
    "numpy": Kind(lambda a: (a.dtype.str, a.tobytes()), _scalar),
    "pandas.Timestamp": Kind(lambda t: (t.to_datetime64(), _zone_of(t)), _timestamp),
    "pandas.Timedelta": Kind(lambda t: (t.to_timedelta64(),), lambda t: _pandas().Timedelta(t)),
    "pandas.Period": Kind(
        lambda p: (p.ordinal, p.freqstr), lambda at, freq: _pandas().Period(ordinal=at, freq=freq)
    ),
    "pandas.Interval": Kind(
        lambda i: (i.left, i.right, i.closed), lambda *parts: _pandas().Interval(*parts)
    ),
}
