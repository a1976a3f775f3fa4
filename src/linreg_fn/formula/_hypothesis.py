"""Arithmetic on the terms of a model, as `estimate` and `test` read it. Nothing is run as code.

    sum     = product (("+" | "-") product)*
    product = signed (("*" | "/") signed)*
    signed  = ("+" | "-") signed | atom (("**" | "^") signed)?
    atom    = term | `term` | number | function "(" sum ")" | "(" sum ")"

A term's own name may hold any of these signs, so it is looked up in the model's table of terms.
"""

import re
from collections.abc import Callable
from difflib import get_close_matches
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from linreg_fn._runtime.namespace import xp
from linreg_fn.formula._frames import Floats, listed

_TOKEN = re.compile(r"\w+|\S")
_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.:])", re.ASCII)
# What the writer of an unknown name will have meant by it: a word with its brackets, or quotes.
_NAME = re.compile(r"`[^`]*`|(?:[\w.:]|(?<=\w)\((?:[^()]|\([^()]*\))*\)|\[[^\]]*\])+")
# What may follow an operand, beside the end of the text.
_FOLLOWS = re.compile(r"\s*(?:[-+*/^)=,<>]|\Z)")
_FUNCTIONS = ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "abs")


class _Operation(NamedTuple):
    """A function of NumPy and of JAX, and the number of its operands."""

    name: str
    arity: int


Program: TypeAlias = list[int | np.float64 | _Operation]
"""An expression in postfix order: positions of terms, numbers, and operations on them."""


def read_arithmetic(text: object, terms: tuple[str, ...]) -> Program:
    """One expression in the `terms`."""
    if not isinstance(text, str):
        raise ValueError(f'An expression is text, such as "a + 2*b", not {text!r:.40}.')
    unreadable = (
        f"The expression {text!r} cannot be read{{}}. It must be arithmetic on the terms, such as "
        f'"-a / (2*b)", with + - * / **, and the functions {", ".join(_FUNCTIONS)}.'
    )
    parser = _Parser(text, terms, unreadable)
    program = parser.expression()
    parser.finish()
    return program


def read_hypothesis(text: object, terms: tuple[str, ...]) -> tuple[Floats, Floats]:
    """C and d of the restrictions C·estimate = d. An expression by itself is set to 0."""
    if not isinstance(text, str):
        raise ValueError(f'A hypothesis is text, such as "a = b, c = 0", not {text!r:.40}.')
    unreadable = (
        f"The hypothesis {text!r} cannot be read{{}}. It must be linear equations in the terms, "
        'with commas between them, such as "a = b, a + 2*c = 1". `estimate` takes other functions.'
    )
    parser = _Parser(text, terms, unreadable)
    rows: list[Floats] = []

    def side() -> Floats:
        form = linear_form(parser.expression(), len(terms))
        if form is None or not np.isfinite(form).all():
            raise parser.fault(located=False)
        return form

    while not rows or parser.accept(","):
        sides = [side()]
        while parser.accept("==", "="):
            sides.append(side())
        rows += [left - right for left, right in pairwise(sides)] or sides
    parser.finish()
    matrix = np.array(rows)
    return matrix[:, :-1], -matrix[:, -1]


def evaluate(program: Program, terms: Any) -> Any:
    """The value of an expression, in the library of `terms`."""
    return _run(program, terms.__getitem__, lambda name, *operands: getattr(xp, name)(*operands))


def linear_form(program: Program, q: int) -> Floats | None:
    """The multiple of each of q terms and then the constant, or None if it is not linear."""
    one = np.eye(1, q + 1, q)[0]

    def apply(name: str, *operands: Any) -> Any:
        if any(each is None for each in operands):
            return None
        varies = [each.ndim > 0 for each in operands]
        scales = (name == "multiply" and not all(varies)) or (name == "divide" and not varies[1])
        if any(varies) and not scales:
            if name not in ("add", "subtract", "negative"):
                return None
            operands = tuple(each if each.ndim else each * one for each in operands)
        return getattr(np, name)(*operands)

    form = _run(program, lambda at: np.eye(1, q + 1, at)[0], apply)
    return form if form is None or form.ndim else np.append(np.zeros(q), form)


def _run(program: Program, term: Callable[[int], Any], apply: Callable[..., Any]) -> Any:
    stack: list[Any] = []
    with np.errstate(all="ignore"):
        for step in program:
            if isinstance(step, _Operation):
                stack[-step.arity :] = [apply(step.name, *stack[-step.arity :])]
            else:
                stack.append(term(step) if isinstance(step, int) else step)
    return stack[0]


def spelling(name: str) -> tuple[str, ...]:
    """What is left of a name where spaces, the kind of quotes and the sign of a power are free."""
    return tuple(_TOKEN.findall(name.replace('"', "'").replace("^", "**")))


class _Parser:
    """Recursive descent over `text`. `unreadable` is the message of a fault, with {} for where."""

    def __init__(self, text: str, terms: tuple[str, ...], unreadable: str) -> None:
        self.text, self.terms, self.unreadable = text, terms, unreadable
        self.at, self.has_term = 0, False
        self.exactly = {"Intercept": 0} if terms[:1] == ("(Intercept)",) else {}
        self.exactly |= {name: at for at, name in enumerate(terms)}
        self.loosely: dict[tuple[str, ...], list[int]] = {}
        for name, at in self.exactly.items():
            self.loosely.setdefault(spelling(name), []).append(at)
        self.longest = max(map(len, self.loosely), default=0)

    def expression(self) -> Program:
        """Read a sum."""
        try:
            return self._sum()
        except RecursionError:
            raise self.fault() from None

    def accept(self, *signs: str) -> str | None:
        """Pass over the first of `signs` that comes next, if one does."""
        while self.text[self.at : self.at + 1].isspace():
            self.at += 1
        for sign in signs:
            if self.text.startswith(sign, self.at):
                self.at += len(sign)
                return sign
        return None

    def finish(self) -> None:
        """Refuse text that is left over, and text of numbers alone."""
        if self.text[self.at :].strip():
            raise self.fault()
        if not self.has_term:
            raise ValueError(
                f"{self.text!r} names no term. Put a name that is a number in `backticks`."
            )

    def fault(self, *, located: bool = True) -> ValueError:
        """The error for what comes next."""
        rest = self.text[self.at :].strip()
        place = f" at {rest[:20]!r}" if rest else " at its end"
        before, _, after = self.unreadable.rpartition("{}")
        return ValueError(before + place * located + after)

    def _sum(self) -> Program:
        return self._chain(self._product, {"+": "add", "-": "subtract"})

    def _product(self) -> Program:
        return self._chain(self._signed, {"*": "multiply", "/": "divide"})

    def _chain(self, operand: Callable[[], Program], names: dict[str, str]) -> Program:
        program = operand()
        while sign := self.accept(*names):
            program += [*operand(), _Operation(names[sign], 2)]
        return program

    def _signed(self) -> Program:
        start, base = self.at, self._operand()
        if base is None:
            if sign := self.accept("+", "-"):
                return self._signed() + [_Operation("negative", 1)] * (sign == "-")
            base = self._brackets()
        if not self.accept("**", "^"):
            return base
        exponent, written = self._signed(), self.text[start : self.at].strip()
        if (term := self._find(f"I({written})")) is not None:  # As a formula's own x**2 is named.
            raise ValueError(
                f"{written!r} may be the term {self.terms[term]!r}, or a power of a coefficient. "
                "Write the term as the table does, or put the base in brackets, as in (x)**2."
            )
        return [*base, *exponent, _Operation("power", 2)]

    def _operand(self) -> Program | None:
        """A term or a number, if one comes next. Of the two the longer wins, or else the number."""
        self.accept()
        number, (term, end) = _NUMBER.match(self.text, self.at), self._term()
        if number and number.end() >= end:
            self.at = number.end()
            return [np.float64(number[0])]
        if term is None:
            return None
        self.at, self.has_term = end, True
        return [term]

    def _term(self) -> tuple[int | None, int]:
        """The term that comes next, and its end: the longest that an operand's end follows."""
        text, start = self.text, self.at
        if text.startswith("`", start) and (end := text.find("`", start + 1)) > 0:
            found = self._find(text[start + 1 : end])
            if found is not None:
                return found, end + 1
        tokens = zip(range(self.longest), _TOKEN.finditer(text, start), strict=False)
        ends = [token.end() for _, token in tokens if _FOLLOWS.match(text, token.end())]
        matches = [(at, end) for end in ends if (at := self._find(text[start:end])) is not None]
        if not matches:
            return None, start
        *shorter, (found, end) = matches
        rests = (text[middle:end].lstrip(" +-*/") for _, middle in shorter)
        if text[start:end] not in self.exactly and any(self._find(a) is not None for a in rests):
            raise ValueError(
                f"{text[start:end]!r} may be the term {self.terms[found]!r}, or arithmetic on two "
                "others. Put each name in `backticks`."
            )
        return found, end

    def _find(self, name: str) -> int | None:
        alike = self.loosely.get(spelling(name), [])
        return self.exactly.get(name, alike[0] if len(alike) == 1 else None)

    def _brackets(self) -> Program:
        """A sum in brackets, or a function of one. Any other name is that of an unknown term."""
        name = _NAME.match(self.text, self.at)
        opening = self.accept("(", *(f"{function}(" for function in _FUNCTIONS))
        if opening is None:
            if name is None or self._find(name[0].strip("`")) is not None:
                self.at = name.end() if name else self.at
                raise self.fault()
            raise self._unknown(name[0].strip("`"))
        program = self._sum()
        if not self.accept(")"):
            raise self.fault()
        return program + [_Operation(opening[:-1], 1)] * (opening != "(")

    def _unknown(self, name: str) -> ValueError:
        folded = [term.casefold() for term in self.terms]
        # A factor's name is far from those of its columns in spelling, but lies inside them.
        inside = [term for term in folded if set(spelling(name.casefold())) <= set(spelling(term))]
        close = get_close_matches(name.casefold(), folded, n=5, cutoff=0)
        order = {term: at for at, term in enumerate(dict.fromkeys([*inside[:5], *close]))}
        nearest = sorted(
            (term for term in self.terms if term.casefold() in order),
            key=lambda term: order[term.casefold()],
        )
        others = f"The nearest are {listed(nearest[:5])}." if nearest else "It has none."
        return ValueError(f"The model has no term {name!r}. {others}")
