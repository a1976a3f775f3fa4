"""Dataclasses as pytrees, and as pickles that name no private class.

A public record is pickled as its class and `(VERSION, fields)`, where the fields are plain values:

    a private dataclass or named tuple    {field: value}
    one with a static method `named`      ("named", its name)
    a JAX array                           ("jax", a NumPy array)
    a tuple, a dict                       ("tuple", [value]), ("dict", {key: value})
    a list                                [value]

Anything else, such as a NumPy array or another public record, pickles itself. The annotations say
which private class each set of fields belongs to, so such a class may be moved or renamed freely.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar, get_args, get_type_hints

import jax
import numpy as np
from jax.tree_util import register_dataclass

T = TypeVar("T")

# A release that changes the fields of any record takes the next number, and upgrades the last.
VERSION = 3
# The number given to the pickles of the releases that wrote none.
UNNUMBERED = 2


def register_record(kind: type[T]) -> type[T]:
    """`register_dataclass`, where a field may also be marked "dropped" in its metadata.

    Such a field is no part of the pytree. It compiles nothing, and takes its default in the result
    of a transformation.
    """
    marks = {each.name: each.metadata for each in fields(kind)}  # type: ignore[arg-type]
    static, dropped = (
        [name for name in marks if mark in marks[name]] for mark in ("static", "dropped")
    )
    arrays = [name for name in marks if name not in static + dropped]
    # JAX 0.9.2 takes each item for a collection of names, and later releases for a name.
    either_way: list[Any] = [*dropped, tuple(dropped)]
    return register_dataclass(kind, arrays, static, either_way)


class Fields(dict[str, Any]):
    """The fields of a record by name, between its pickle and its class. Others may share them."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Stand in for a dataclass that a pickle names."""
        self.update(state)


class Named(NamedTuple):
    """A record of which only the name is kept, between its pickle and its class."""

    name: str


Upgrade: TypeAlias = Callable[[Fields], Mapping[str, Any]]


def pickle_plainly(kind: Any, upgrades: Mapping[int, Upgrade]) -> None:
    """Give a public dataclass its pickling. `upgrades[v]` takes the fields of version v to v + 1.

    Call it before the class leaves the module in which its annotations are to be read.
    """
    _annotations(kind)

    def __getstate__(self: object) -> tuple[int, dict[str, Any]]:
        return VERSION, _plain_fields(self)

    def __setstate__(self: object, state: tuple[int, dict[str, Any]] | dict[str, Any]) -> None:
        if isinstance(state, dict):
            version, named = UNNUMBERED, Fields(_each(_as_fields, state))
        elif state[0] <= VERSION:
            version, named = state[0], _opened(state[1])
        else:
            raise ValueError(f"A newer release pickled this {kind.__name__}. Upgrade linreg_fn.")
        for step in range(version, VERSION):
            named = Fields(upgrades.get(step, dict)(named))
        vars(self).update(vars(_record(type(self), named)))

    kind.__getstate__, kind.__setstate__ = __getstate__, __setstate__
    # A copy takes the leaves as they are, which may be tracers, or lie on other devices.
    kind.__copy__, kind.__deepcopy__ = _copy, _deep_copy


def check_width(dtype: np.dtype[Any], holder: str) -> None:
    """Refuse stored numbers that a JAX array would round."""
    if (narrow := jax.dtypes.canonicalize_dtype(dtype)) != dtype:
        raise ValueError(
            f"{holder} holds {dtype}, which would be rounded to {narrow} with x64 off. Enable x64 "
            'with jax.config.update("jax_enable_x64", True)'
        )


def _plain_fields(record: Any) -> dict[str, Any]:
    hints = _annotations(record.__class__)
    return {name: _plain(getattr(record, name), hint) for name, hint in hints.items()}


def _plain(value: Any, hint: object) -> Any:
    kind = type(value)
    if _is_private(kind):
        if kind not in _private_kinds(hint):
            raise TypeError(f"A {kind.__name__} cannot be pickled in a field of the type {hint}.")
        return ("named", value.name) if hasattr(kind, "named") else _plain_fields(value)
    if isinstance(value, jax.Array):
        return "jax", np.asarray(value)
    items = _each(lambda item: _plain(item, hint), value)
    return ("tuple", list(items)) if kind is tuple else ("dict", items) if kind is dict else items


def _opened(plain: Any) -> Any:
    """The inverse of `_plain`, but that a private record is still `Fields`, or `Named`."""
    if type(plain) is dict:
        return Fields(_each(_opened, plain))
    if type(plain) is not tuple:
        return _each(_opened, plain)
    tag, content = plain
    if tag == "named":
        return Named(content)
    if tag == "jax":
        check_width(content.dtype, "The pickle")
        return jax.device_put(content)
    items = _each(_opened, content)
    return tuple(items) if tag == "tuple" else items


def _as_fields(value: Any) -> Any:
    """An unnumbered pickle fills a private class that is still there with the fields it had."""
    if _is_private(type(value)):
        value = Fields(vars(value) if is_dataclass(value) else value._asdict())
    if isinstance(value, Fields):
        return Fields(_each(_as_fields, dict(value)))
    return _each(_as_fields, value)


def _record(kind: Any, named: Fields) -> Any:
    hints = _annotations(kind)
    return kind(**{name: _built(value, hints.get(name)) for name, value in named.items()})


def _built(value: Any, hint: object) -> Any:
    """`value`, with the private records that `hint` names in the place of their fields."""
    if isinstance(value, Named):
        return next(kind for kind in _private_kinds(hint) if hasattr(kind, "named")).named(*value)
    if isinstance(value, Fields):
        kinds = _private_kinds(hint)
        return _record(min(kinds, key=lambda kind: len(_annotations(kind).keys() ^ value)), value)
    return _each(lambda item: _built(item, hint), value)


def _each(function: Callable[[Any], Any], value: Any) -> Any:
    """Map over a plain dict, list or tuple. Anything else stays as it is."""
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    return type(value)(map(function, value)) if type(value) in (list, tuple) else value


def _is_private(kind: object) -> bool:
    """Whether `kind` is a dataclass or a named tuple in a private module of this package."""
    if not (isinstance(kind, type) and (is_dataclass(kind) or hasattr(kind, "_fields"))):
        return False
    return kind.__module__.startswith("linreg_fn.") and "._" in kind.__module__


def _private_kinds(hint: Any) -> list[Any]:
    """The private records anywhere in an annotation, as in `dict[str, list[X]] | None`."""
    if _is_private(hint):
        return [hint]
    return [kind for part in get_args(hint) for kind in _private_kinds(part)]


@cache
def _annotations(kind: Any) -> dict[str, Any]:
    names = [each.name for each in fields(kind)] if is_dataclass(kind) else kind._fields
    hints = get_type_hints(kind)
    return {name: hints[name] for name in names}


def _copy(record: T) -> T:
    twin = object.__new__(type(record))
    vars(twin).update(vars(record))
    return twin


def _deep_copy(record: T, memo: dict[int, Any]) -> T:
    twin = memo[id(record)] = object.__new__(type(record))
    vars(twin).update(copy.deepcopy(vars(record), memo))
    return twin
