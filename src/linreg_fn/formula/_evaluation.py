"""The value of a factor's code, by R's rules where Python's differ.

Booleans add as 0 and 1. What is missing stays missing, through comparisons and calls too, unless a
call is there to fill it. A transform remembers what it learnt, and so does any part of the code
that sums up a column, as `x.mean()` does.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval

from linreg_fn.formula._expressions import (
    TIMED,
    Expression,
    called,
    column_of,
    function_of,
    in_module,
    sees_gaps,
)
from linreg_fn.formula._frames import Column, Columns, Mask
from linreg_fn.formula._functions import RELEASED_SCOPE, SCOPE, State
from linreg_fn.formula._time import MAX_PERIOD, Clock

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_LOGIC: dict[type, Callable[..., Any]] = {
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.Invert: operator.invert,
}
# Beside NumPy's ufuncs, the calls that would take a sum of booleans for "or", or round a logarithm.
_NUMERIC = ("log", "exp10", "add", "radd", "sub", "rsub", "subtract", "dot")


def evaluate(expression: Expression, columns: Columns, state: State, clock: Clock | None) -> Any:
    """The value of a factor. It uses `state`, or fills it if it is empty.

    The `columns` have the placed rows of the `clock`, if the factor goes by it.
    """
    if not expression.is_code:
        return columns[expression.text]
    data = {
        name: _operand(columns[name], name in expression.labels, expression.is_whole)
        for name in expression.names
        if name in columns
    }
    try:
        with np.errstate(all="ignore"):  # The caller looks for NaN and inf, and names them.
            if expression.by_formulaic:
                scope = LayeredMapping(LayeredMapping(data, name="data"), RELEASED_SCOPE)
                return stateful_eval(expression.text, scope, None, state, None)
            n = max(map(len, data.values()), default=-1)
            return _Evaluation(data, columns, n, expression.is_whole, state, clock).value(
                expression.tree()
            )
    except NameError as error:
        advice = (
            "It knows C, i, I, offset, lag, lead, diff, formulaic's transforms, such as log, poly, "
            "bs and scale, and NumPy as np."
        )
        if isinstance(getattr(np, str(error.name), None), np.ufunc):
            advice = f"Write np.{error.name}."
        raise ValueError(
            f"{expression.text!r} calls {error.name!r}, which a formula does not know. {advice}"
        ) from None
    except Exception as error:  # The caller's code may raise anything.
        held = ", ".join(f"{name!r} holds {_describe(column)}" for name, column in data.items())
        reason = str(error).rstrip(".")
        if reason.startswith("The truth value of"):
            reason = "and, or, not, if and max take single values. For columns write &, |, ~, "
            reason += "np.where and np.maximum, as in I((0 < x) & (x < 1))"
        raise ValueError(
            f"{expression.text!r} cannot be computed: {reason}.{f' Column {held}.' * bool(held)}"
        ) from None


@dataclass(frozen=True)
class _Evaluation:
    """One run of one factor's code on `n` rows. With `is_whole`, integers stay integers.

    `data` has the columns as operands, and `given` as they came.
    """

    data: Columns
    given: Columns
    n: int
    is_whole: bool
    state: State
    clock: Clock | None

    def value(self, node: ast.expr) -> Any:
        """That of any part of the code."""
        if (name := column_of(node)) is not None and name in self.data:
            return self.data[name]
        match node:
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._operate(node, type(op), left, right)
            case ast.UnaryOp(op, operand):
                return self._operate(node, type(op), operand)
            case ast.List(items) | ast.Tuple(items) if not any(map(_is_starred, items)):
                return (list if isinstance(node, ast.List) else tuple)(map(self.value, items))
            case ast.Call() | ast.Attribute() | ast.Subscript() if not in_module(node):
                return self._remembered(node)
        return self._as_python(node)

    def _exactly(self, node: ast.expr) -> Any:
        """A value to compare. As floats, long ids would merge."""
        column = self.given.get(column_of(node) or "")
        return column if _kind(column) in "iu" else self.value(node)

    def _as_python(self, node: ast.expr, *, with_columns: bool = True) -> Any:
        quoted = {f"`{name}`": column for name, column in self.data.items()}
        scope = {**SCOPE, **self.data, **quoted} if with_columns else dict(SCOPE)
        return eval(compile(ast.Expression(node), "<formula>", "eval"), scope)

    def _operate(self, node: ast.expr, op: type, *sides: ast.expr) -> Any:
        if op in _ARITHMETIC:
            return _ARITHMETIC[op](*(_number(self.value(side), self.is_whole) for side in sides))
        if op in _COMPARISONS:
            return self._where_present(
                _COMPARISONS[op], [self._exactly(side) for side in sides], {}
            )
        if op in _LOGIC:
            return _LOGIC[op](*(_logical(self.value(side)) for side in sides))
        return self._as_python(node)

    def _remembered(self, node: ast.Call | ast.Attribute | ast.Subscript) -> Any:
        """A number or an array that comes from the rows, but is not one for each, is learnt."""
        key = f"= {ast.unparse(node)}"
        if key in self.state:
            return self.state[key]
        if isinstance(node, ast.Call):
            value = self._call(node)
        elif isinstance(node, ast.Attribute):
            owner, path = _owner_and_path(node)
            getter, arguments = operator.attrgetter(path), [self.value(owner)]
            value = (
                self._where_present(getter, arguments, {}) if "." in path else getter(*arguments)
            )
        else:
            value = self.value(node.value)[self.value(node.slice)]
        is_data = pd.api.types.is_scalar(value) or isinstance(value, np.ndarray | pd.Series)
        reads_rows = any(column_of(part) in self.data for part in ast.walk(node))
        if (
            is_data
            and reads_rows
            and not (self._is_by_row(value) or isinstance(value, FactorValues))
        ):
            self.state[key] = value
        return value

    def _call(self, call: ast.Call) -> Any:
        if any(map(_is_starred, call.args)) or any(option.arg is None for option in call.keywords):
            return self._as_python(call)
        name, arguments = called(call), [self.value(argument) for argument in call.args]
        options = {str(option.arg): self.value(option.value) for option in call.keywords}
        if function_of(call) in TIMED:
            return self._in_time(call, *arguments, **options)
        if isinstance(call.func, ast.Attribute) and not in_module(call.func):
            owner, path = _owner_and_path(call.func)
            first = self._exactly(owner) if name == "isin" else self.value(owner)
            function, arguments = partial(_method, path), [first, *arguments]
        else:
            function = self._as_python(call.func, with_columns=False)

        if function_of(call) == "i":
            label = call.args[0] if call.args else call
            return function(*arguments, **options, name=column_of(label) or ast.unparse(label))
        if getattr(function, "__is_stateful_transform__", False):
            return self._transform(call, function, arguments, options)
        if isinstance(function, np.ufunc):
            _check_ufunc(function, arguments, options)
        elif function_of(call) in SCOPE and name not in _NUMERIC:
            return function(*arguments, **options)
        if sees_gaps(call):
            return self._with_gaps(call, function, arguments, options)
        is_bitwise = name == "invert" or name.startswith("bitwise")
        if name in _NUMERIC or (isinstance(function, np.ufunc) and not is_bitwise):
            arguments = [_number(argument, True) for argument in arguments]
        return self._where_present(function, arguments, options)

    def _transform(
        self, call: ast.Call, function: Any, arguments: list[Any], options: Mapping[str, Any]
    ) -> Any:
        others = [*arguments[1:], *(value for key, value in options.items() if key != "x")]
        if any(isinstance(other, pd.Series) and self._is_by_row(other) for other in others):
            raise ValueError(f"{called(call)} takes one variable, and no other column")
        state = self.state.setdefault(ast.unparse(call), {})
        return function(
            *(_number(a, False) for a in arguments[:1]), *arguments[1:], **options, _state=state
        )

    def _where_present(
        self, function: Any, arguments: list[Any], options: Mapping[str, Any]
    ) -> Any:
        """Call a function on the rows that have all its arguments. The others stay missing."""
        missing = self._missing([*arguments, *options.values()])

        def present(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(present, value))
            return (
                _plain(value[~missing] if missing.any() else value)
                if self._is_by_row(value)
                else value
            )

        value = function(*map(present, arguments), **{k: present(v) for k, v in options.items()})
        if not missing.any() or np.shape(value)[:1] != ((~missing).sum(),):
            return value
        return _nullable(value).set_axis(np.flatnonzero(~missing)).reindex(range(self.n))

    def _with_gaps(
        self, call: ast.Call, function: Any, arguments: list[Any], options: Mapping[str, Any]
    ) -> Any:
        """Call a function that has its own rule for what is missing, but for its condition."""
        arguments, name = [_number(a, self.is_whole) for a in arguments], called(call)
        if name == "fillna":  # A column of booleans is numbers by now.
            arguments = [int(a) if isinstance(a, bool) else a for a in arguments]
        at = 0 if function is np.where else 1
        if name not in ("where", "mask") or len(arguments) <= at or callable(arguments[at]):
            return function(*arguments, **options)
        missing = self._missing([arguments[at]])
        arguments[at] = arguments[at] != 0
        value = function(*arguments, **options)
        return _nullable(value).mask(missing) if missing.any() else value

    def _in_time(self, call: ast.Call, x: Any, k: Any = 1, *, offset: Any = None) -> Any:
        """`lag`, `lead` or `diff`. formulaic's name for k is `offset`."""
        name, k = called(call), k if offset is None else offset
        if not (isinstance(k, Integral) and abs(int(k)) < MAX_PERIOD and self._is_by_row(x)):
            raise ValueError(f"{name} takes a column, and one whole number of periods")
        now, back = _nullable(x), -int(k) if name == "lead" else int(k)
        if self.clock is None:
            then = now.shift(max(-self.n, min(back, self.n)))
        else:  # New rows find what they lack of their past among the rows of the fit.
            known = now.set_axis(self.clock.pairs())
            fitted: Any = self.state.setdefault(ast.unparse(call), known)
            if fitted is not known:
                known = pd.concat([known, fitted[known.index.get_indexer(fitted.index) < 0]])
            then = known.reindex(self.clock.pairs(back)).reset_index(drop=True)
        return _number(now, False) - _number(then, False) if name == "diff" else then

    def _is_by_row(self, value: Any) -> bool:
        is_array = isinstance(value, np.ndarray | pd.Series | pd.DataFrame)
        return is_array and value.shape[:1] == (self.n,)

    def _missing(self, values: Any) -> Mask:
        """The rows in which any of some values, or of those in a list among them, is missing."""
        missing = np.zeros(max(self.n, 0), bool)
        for value in values:
            if type(value) in (list, tuple):
                missing |= self._missing(value)
            elif self._is_by_row(value):
                missing |= np.asarray(pd.isna(value)).reshape(self.n, -1).any(axis=1)
        return missing


def _is_starred(node: ast.expr) -> bool:
    return isinstance(node, ast.Starred)


def _owner_and_path(node: ast.Attribute) -> tuple[ast.expr, str]:
    """`day.dt.month` is "dt.month" of the column `day`."""
    if isinstance(node.value, ast.Attribute) and node.value.attr in ("str", "dt", "cat"):
        return node.value.value, f"{node.value.attr}.{node.attr}"
    return node.value, node.attr


def _method(path: str, owner: Any, /, *arguments: Any, **options: Any) -> Any:
    return operator.attrgetter(path)(owner)(*arguments, **options)


def _check_ufunc(function: np.ufunc, arguments: list[Any], options: Mapping[str, Any]) -> None:
    """NumPy takes one argument too many for the place to write the result."""
    if len(arguments) > function.nin or options.keys() & {"out", "where"}:
        advice = ". For a base, write log(x, base)" * function.__name__.startswith("log")
        raise ValueError(
            f"{function.__name__} takes {function.nin} argument{'s' * (function.nin > 1)}{advice}"
        )


def _kind(value: Any) -> str:
    return str(getattr(getattr(value, "dtype", None), "kind", "O"))


def _number(value: Any, is_whole: bool) -> Any:
    """Booleans and integers as float64, or if `is_whole` and none is missing, as int64."""
    if _kind(value) not in "biu":
        return value
    return value.astype(np.int64 if is_whole and not np.any(pd.isna(value)) else np.float64)


def _logical(value: Any) -> Any:
    """pandas' booleans, whose `&` and `|` treat what is missing as R's do."""
    if not np.isin(pd.Series(np.ravel(_number(value, False))).dropna(), (0, 1)).all():
        raise ValueError(
            "&, | and ~ take true and false, or 1 and 0. Compare first, as in (a != 0)"
        )
    return pd.Series(value).astype("boolean") if np.ndim(value) else np.bool_(value)


def _nullable(value: Any) -> Any:
    """A series or a frame whose booleans and integers can be missing, and stay what they are."""
    table = pd.DataFrame(value) if np.ndim(value) == 2 else pd.Series(value)
    return table.convert_dtypes() if _kind(table) in "biu" else table


def _plain(value: Any) -> Any:
    """The way back, once nothing is missing."""
    return (
        value.astype(value.dtype.numpy_dtype)
        if hasattr(getattr(value, "dtype", None), "numpy_dtype")
        else value
    )


def _operand(column: Column, is_label: bool, is_whole: bool) -> Column:
    """A copy of a column as code expects it: text as text, and numbers that do not wrap."""
    if is_label:
        return column
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered:
        column = pd.Series(np.asarray(column))
    if column.dtype.kind not in "biu":
        return column.copy()
    if is_whole and not column.hasnans:
        return column.astype(bool if column.dtype.kind == "b" else np.int64)
    return column.astype(np.float64)


def _describe(column: Column) -> str:
    kinds = {"O": "text or categories", "M": "dates", "m": "durations"}
    return kinds.get(column.dtype.kind, "numbers")
