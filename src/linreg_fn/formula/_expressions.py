"""A factor's Python code, read but not run: its name, its columns, and the rows that it needs."""

import ast
import builtins
import keyword
import re
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from linreg_fn.formula._functions import MODULES, SCOPE

SCOPE_ADVICE = (
    "A formula sees the columns of data, and none of your variables. Put a name with spaces or "
    "signs in `backticks`."
)

STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_WORDS = re.compile(rf"{STRING}|`[^`]*`|(?<![\w.])[^\W\d][\w.]*")
# Python's other keywords, such as `class` and `yield`, can be nothing here but columns.
_KEYWORDS = ("and", "or", "not", "in", "is", "if", "else", "for", "lambda", "True", "False", "None")

TIMED = ("lag", "lead", "diff")
"""Our functions that go by time within a unit."""
_BY_POSITION = re.compile(
    "shift|diff|pct_change|rolling|expanding|ewm|[bf]fill|interpolate|roll|(nan)?cum.*"
)
_FILLING = re.compile(
    "fillna|combine_first|replace|where|mask|(is|not)(na|null)|isnan|isfinite|fmax|fmin|nan.*"
)
# Each of these says what kind of term the whole factor is.
_OUTERMOST = ("C", "i", "offset")
# What R or fixest would take in code, and the spelling that works. A bracket marks a function.
_FROM_R = {
    "factor( as.factor(": "C(g)",
    "relevel(": 'C(g, contr.treatment("b"))',
    "as.numeric( as.integer(": "x.astype(float)",
    "ifelse(": "np.where(condition, a, b)",
    "is.na(": "x.isna()",
    "pmax( pmin(": "np.maximum(a, b) or np.minimum(a, b)",
    "mean( median( sd(": "x.mean(), x.median() or x.std()",
    "cut(": "C(np.digitize(x, [0, 10], right=True))",
    "interaction(": "a:b",
    "ns(": "cr(x, df=3, constraints='center')",
    "c(": "a list, as in [1, 2]",
    "cbind(": "one call of lm for each response, or in glm a / (a + b) with a + b as weights",
    "sw( sw0( csw( csw0(": "one call of lm for each model",
    "l(": "lag(x)",
    "f(": "lead(x)",
    "d(": "diff(x)",
    "TRUE FALSE": "True or False",
    "NA": "np.nan",
    "%in%": "x.isin([1, 2])",
    "%% %/%": "% or //",
    "! && ||": "~, & or |, as in I(~a & (b > 0))",
}
_R_WORDS = re.compile(rf"{STRING}|`[^`]*`|[\w.]+\s*\(?|%\s*(?:in|/)?\s*%|!(?!=)|&\s*&|\|\s*\|")


class Expression(NamedTuple):
    """One factor of a term.

    Attributes:
        text: Its name in tables, and its code.
        is_code: Whether it is Python code, and not just the name of a column.
        names: The variables that it reads.
        labels: Those of them that it marks as categories, as `C(g)` does.
        is_whole: Whether it needs integers and booleans as such, for labels.
        looks_back: Whether it reads other rows by their order, as `lag(x)` and `x.cumsum()` do.
        fills: Whether it may have a value where a column has none, as `x.fillna(0)` does.
        by_formulaic: Whether a release fitted it, and so formulaic gave it its meaning.
    """

    text: str
    is_code: bool
    names: tuple[str, ...]
    labels: tuple[str, ...] = ()
    is_whole: bool = True
    looks_back: bool = False
    fills: bool = False
    by_formulaic: bool = True

    def columns(self, present: Container[str]) -> list[str]:
        """The names that must be columns: those that are, and those that are nothing else."""
        return [
            name
            for name in self.names
            if name in present or not (self.is_code and (name in SCOPE or name in vars(builtins)))
        ]

    def tree(self) -> ast.expr:
        """Its syntax. A name keeps the backticks that it needs."""
        return _parse(self.text, self.names) if self.is_code else ast.Name(f"`{self.text}`")

    def function(self) -> str | None:
        """The name of the function whose call it is, if it is one."""
        return function_of(self.tree())

    def calls(self) -> list[ast.Call]:
        """All the calls in it."""
        return [node for node in ast.walk(self.tree()) if isinstance(node, ast.Call)]

    def is_timed(self) -> bool:
        """Whether it calls `lag`, `lead` or `diff`."""
        return self.looks_back and any(function_of(call) in TIMED for call in self.calls())

    def is_by_position(self) -> bool:
        """Whether it has a method of pandas or NumPy that goes by the order of the rows."""
        return self.looks_back and any(map(_is_by_position, self.calls()))

    def is_grouped(self) -> bool:
        """Whether it makes its own groups of rows."""
        return any(called(call) == "groupby" for call in self.calls())

    def is_transparent(self) -> bool:
        """Whether it has only operators and functions that are known to go row by row."""
        return all(map(_is_transparent, ast.walk(self.tree())))

    def variables(self) -> set[str]:
        """What it holds of its own row. A lag is another variable than the one it is a lag of."""
        return _variables(self.tree()) & {*self.names, *map(ast.unparse, self.calls())}


def read_expression(text: str, *, is_code: bool, columns: Container[str] = ()) -> Expression:
    """Inspect a factor. The data's `columns` tell a name with a dot from an attribute."""
    if not is_code:
        return Expression(text, False, (text,), by_formulaic=False)
    _refuse_r(text, columns)
    tree = _parse(text, columns)
    nodes = list(ast.walk(tree))
    _check_operators(text, nodes)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    for call in calls:
        if call is not tree and function_of(call) in _OUTERMOST:
            raise ValueError(
                f"In {text!r}, {ast.unparse(call)} cannot be computed with. It must be a whole "
                "factor, as in C(g):x, i(t, x) and offset(2 * x)."
            )
    others = {id(call.func) for call in calls} | {id(n.value) for n in nodes if in_module(n)}  # type: ignore[attr-defined]
    variables = [node for node in nodes if isinstance(node, ast.Name) and id(node) not in others]
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.id for node in variables if isinstance(node.ctx, ast.Store)}
    names = [column_of(node) for node in [*variables, *calls]]
    marks = isinstance(tree, ast.Call) and function_of(tree) in ("C", "i")
    labels = [column_of(first) for first in calls[0].args[:1]] if marks else []
    return Expression(
        ast.unparse(tree),
        True,
        tuple(name for name in dict.fromkeys(names) if name is not None and name not in bound),
        tuple(name for name in labels if name is not None),
        is_whole=marks,
        looks_back=any(function_of(call) in TIMED or _is_by_position(call) for call in calls),
        # True or a missing value is true, and false and a missing value is false.
        fills=any(map(_fills, calls)) or any(isinstance(n, ast.BitAnd | ast.BitOr) for n in nodes),
        by_formulaic=False,
    )


def column_of(node: ast.AST) -> str | None:
    """The column that a node would name: `a`, `` `a b` `` or `Q("a b")`."""
    match node:
        case ast.Name(id=name):
            return name[1:-1] if name.startswith("`") else name
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=value)]):
            return str(value)
    return None


def function_of(node: ast.AST) -> str | None:
    """The name of the plain function that a node calls, if it does."""
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def called(call: ast.Call) -> str:
    """The name of a function or a method."""
    return call.func.attr if isinstance(call.func, ast.Attribute) else ast.unparse(call.func)


def in_module(node: ast.AST) -> bool:
    """Whether a node is a member of `np` or `contr`, whatever the columns are called."""
    match node:
        case ast.Attribute(value=ast.Name(id=name), attr=member) if name in MODULES:
            return hasattr(SCOPE[name], member)
    return False


def sees_gaps(call: ast.Call) -> bool:
    """Whether a call is to be given the rows in which an argument is missing."""
    return _fills(call) or _is_by_position(call) or called(call) == "groupby"


def _fills(call: ast.Call) -> bool:
    options = {option.arg for option in call.keywords}
    return bool(_FILLING.fullmatch(called(call)) or options & {"fill_value", "na"})


def _is_by_position(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Attribute) and bool(_BY_POSITION.fullmatch(call.func.attr))


def _is_transparent(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(value=ast.Name(id="np"), attr=name):
            member = getattr(np, name, None)
            return member is np.where or (isinstance(member, np.ufunc) and not member.signature)
        case ast.Attribute():
            return in_module(node)
        case ast.Call(func=ast.Name(id=name)):
            return name in SCOPE or name in TIMED
    return not isinstance(node, ast.Subscript | ast.Lambda | ast.comprehension | ast.MatMult)


def _variables(node: ast.AST) -> set[str]:
    if (name := column_of(node)) is not None:
        return {name}
    if isinstance(node, ast.Call) and called(node) in ("lag", "lead", "shift"):
        return {ast.unparse(node)}
    return {name for child in ast.iter_child_nodes(node) for name in _variables(child)}


def _parse(text: str, columns: Container[str]) -> ast.expr:
    """Python reads a stand-in for each name that it would refuse or change, and we put it back."""
    prefix = "_"
    while prefix in text:
        prefix += "_"
    spellings: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        name = _awkward_name(match[0], columns, is_called=text.startswith("(", match.end()))
        if name is None:
            return match[0]
        alias, inner = f"{prefix}{len(spellings)}", name.strip("`")
        spellings[alias] = inner if inner.isidentifier() and not keyword.iskeyword(inner) else name
        return f" {alias}{match[0][len(name) :]} "

    tree = ast.parse(f"({_WORDS.sub(stand_in, text)}\n)", mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = spellings.get(node.id, node.id)
    return tree


def _awkward_name(word: str, columns: Container[str], *, is_called: bool) -> str | None:
    """The start of a word, if it is a column that Python cannot name: `Sepal.Length`, or `µ`."""
    if word[0] in "`'\"":
        return word if word[0] == "`" else None
    parts = word.split(".")
    for count in range(len(parts) - is_called, 0, -1):
        name = ".".join(parts[:count])
        is_free = keyword.iskeyword(name) and name not in _KEYWORDS
        if is_free or (name in columns and (count > 1 or not name.isascii())):
            return name
    return None


def _refuse_r(text: str, columns: Container[str]) -> None:
    for word in ("".join(match.split()) for match in _R_WORDS.findall(text)):
        for words, spelling in _FROM_R.items():
            if word in words.split() and word not in columns:
                raise ValueError(
                    f"{text!r} has {word.rstrip('(')!r}, which a formula does not know: its code "
                    f"is Python. Write {spelling}."
                )


def _check_operators(text: str, nodes: list[ast.AST]) -> None:
    """Refuse what Python reads in one way and R in another."""
    if any(isinstance(node, ast.BitXor) for node in nodes):
        raise ValueError(f"In {text!r}, ^ is Python's exclusive or. Write ** for a power.")
    for test in (node for node in nodes if isinstance(node, ast.Compare)):
        for side in (test.left, *test.comparators):
            # Parentheses would keep a side from the ends of the comparison.
            is_bare = (
                side.col_offset == test.col_offset or side.end_col_offset == test.end_col_offset
            )
            is_logical = isinstance(getattr(side, "op", None), ast.BitAnd | ast.BitOr | ast.Invert)
            if is_logical and (is_bare or len(test.ops) > 1):
                raise ValueError(
                    f"In {text!r}, Python would apply &, | and ~ before it compares. Put each "
                    "comparison in parentheses, as in I((a > 0) & (b > 0))."
                )
