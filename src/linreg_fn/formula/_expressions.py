"""A factor's Python code: which columns it reads, in what types, and its value."""

import ast
import builtins
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, C
from formulaic.utils.code import sanitize_variable_names
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval, stateful_transform

from linreg_fn.formula._frames import Column, Columns, listed

SCOPE_ADVICE = (
    "A formula sees the columns of data, and none of your variables. Put a name with spaces or "
    "signs in `backticks`."
)

State = dict[str, Any]
"""What formulaic's transforms in one factor have learnt, such as a mean or knots."""

# Calls whose value in a row comes from the rows before it.
_LOOKING_BACK = frozenset({"lag", "shift", "diff", "pct_change", "rolling", "cumsum"})


class Expression(NamedTuple):
    """One factor of a term.

    Attributes:
        text: formulaic's name for it.
        is_code: Whether it is Python code, and not just the name of a column.
        names: The variables that it reads.
        labels: Those of them that it marks as categories, as `C(g)` does.
        is_whole: Whether it needs integers and booleans as such: for labels, or for `&` and `|`.
        looks_back: Whether it reads earlier rows, as `lag(x)` does.
    """

    text: str
    is_code: bool
    names: tuple[str, ...]
    labels: tuple[str, ...] = ()
    is_whole: bool = True
    looks_back: bool = False

    def columns(self, present: Container[str]) -> list[str]:
        """The names that must be columns: those that are, and those that are nothing else."""
        return [
            name
            for name in self.names
            if name in present or not (self.is_code and (name in _SCOPE or name in vars(builtins)))
        ]


def read_expression(text: str, *, is_code: bool) -> Expression:
    """Inspect a factor without running it."""
    if not is_code:
        return Expression(text, False, (text,))
    aliases: dict[str, str] = {}
    nodes = list(ast.walk(ast.parse(sanitize_variable_names(text, {}, aliases), mode="eval")))
    if any(isinstance(node, ast.BitXor) for node in nodes):
        raise ValueError(f"In {text!r}, ^ is Python's exclusive or. Write ** for a power.")
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    functions = {id(call.func) for call in calls}
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    variables = [node for node in nodes if isinstance(node, ast.Name) and id(node) not in functions]
    bound |= {node.id for node in variables if isinstance(node.ctx, ast.Store)}
    names = [node.id for node in variables if node.id not in bound]
    names += [str(a.value) for a in _first_arguments(calls, "Q") if isinstance(a, ast.Constant)]
    categories = _first_arguments(calls, "C")
    labels = [argument.id for argument in categories if isinstance(argument, ast.Name)]
    logical = any(isinstance(node, ast.BitAnd | ast.BitOr | ast.Invert) for node in nodes)
    return Expression(
        text,
        True,
        tuple(aliases.get(name, name) for name in dict.fromkeys(names)),
        tuple(aliases.get(name, name) for name in labels),
        is_whole=logical or bool(categories),
        looks_back=any(_called(call) in _LOOKING_BACK for call in calls),
    )


def evaluate(expression: Expression, columns: Columns, state: State) -> Any:
    """The value of a factor. Its transforms use `state`, or fill it if it is empty."""
    if not expression.is_code:
        return columns[expression.text]
    data = {
        name: _operand(columns[name], name in expression.labels, expression.is_whole)
        for name in expression.names
        if name in columns
    }
    scope = LayeredMapping(LayeredMapping(data, name="data"), _SCOPE)
    try:
        with np.errstate(all="ignore"):  # The caller looks for NaN and inf, and names them.
            return stateful_eval(expression.text, scope, None, state, None)
    except NameError as error:
        raise ValueError(
            f"{expression.text!r} calls {error.name!r}, which a formula does not know. It knows "
            "formulaic's transforms, such as C, I, log, poly, bs and scale, and NumPy as np."
        ) from None
    except Exception as error:  # The caller's code may raise anything.
        held = ", ".join(f"{name!r} holds {_describe(column)}" for name, column in data.items())
        reason = str(error).rstrip(".")
        raise ValueError(
            f"{expression.text!r} cannot be computed: {reason}.{f' Column {held}.' * bool(held)}"
        ) from None


def _called(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else ast.unparse(call.func)


def _first_arguments(calls: list[ast.Call], function: str) -> list[ast.expr]:
    return [call.args[0] for call in calls if _called(call) == function and call.args]


def _operand(column: Column, is_label: bool, is_whole: bool) -> Column:
    """A column as code expects it: text as text, and numbers in a type that does not wrap."""
    if is_label:
        return column
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.dtype.ordered:
            return column
        column = pd.Series(np.asarray(column))
    if column.dtype.kind not in "biu":
        return column
    if is_whole and not column.hasnans:
        return column.astype(bool if column.dtype.kind == "b" else np.int64)
    return column.astype(np.float64)


def _describe(column: Column) -> str:
    kinds = {"O": "text or categories", "M": "dates", "m": "durations"}
    return kinds.get(column.dtype.kind, "numbers")


def _categorical(data: Any, *options: Any, levels: Iterable[Any] | None = None, **more: Any) -> Any:
    """formulaic's `C`, which would count a label that `levels` omits as the first level."""
    if levels is not None:
        levels = list(levels)
        found = pd.Series(data).dropna().drop_duplicates().tolist()
        if omitted := [label for label in found if label not in levels]:
            raise ValueError(f"levels lacks {listed(omitted)}")
    return C(data, *options, levels=levels, **more)


def _learning_from_finite(transform: Callable[..., Any]) -> Callable[..., Any]:
    """A transform of formulaic's, which would spread the NaN of one `log(x)` over every row."""

    def apply(data: Any, *options: Any, _state: State, **more: Any) -> Any:
        if not _state:
            values = np.asarray(data, np.float64)
            finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
            transform(values[finite] if finite.any() else values, *options, _state=_state, **more)
        return transform(data, *options, _state=_state, **more)

    return stateful_transform(apply)


def _exp10(x: Any) -> Any:
    return 10.0**x


# formulaic's own exp10 is x¹⁰, and it lacks these functions of R's.
_SCOPE: dict[str, Any] = TRANSFORMS | {"C": _categorical, "exp10": _exp10}
_SCOPE |= {name: getattr(np, name) for name in ("sqrt", "log1p", "sin", "cos")}
_SCOPE |= {name: _learning_from_finite(_SCOPE[name]) for name in ("center", "scale", "standardize")}
