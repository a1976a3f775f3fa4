"""The algebra of terms, as in R. What would make a part of a formula vanish is refused.

A term is a product of factors, and a factor is a column or Python code. From the loosest to the
tightest, the operators are `+` and `-`, `*` and `/`, `%in%`, `:`, and `**` or `^`.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import product
from typing import Literal, NamedTuple, cast

from formulaic.parser.types import Factor, Term

from linreg_fn.formula._expressions import (
    SCOPE_ADVICE,
    STRING,
    Expression,
    column_of,
    read_expression,
)
from linreg_fn.formula._frames import check_present

_TOKEN = re.compile(
    r"(?P<number>(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?(?![\w.]))"
    r"|(?P<name>`[^`]*`|\.?\w[\w.]*)"
    rf"|(?P<sign>{STRING}|\*\*|//|[<>=!]=|%in%|\S)"
)
_CONTINUED = re.compile(r"(\.\w+)*[(\[]|(\.\w+)+")
_DEPTH = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)
_LEVELS = (("*", "/"), ("%in%",), (":",))
# The factors that these make are not one numeric variable.
_NO_POWER = ("C", "i", "offset", "hashed", "poly", "bs", "cr", "cs", "cc")


class Token(NamedTuple):
    """A name, with its backticks if it has any, a number, a piece of code, or any other sign."""

    kind: Literal["name", "number", "code", "sign"]
    text: str


class Sum(NamedTuple):
    """Distinct terms, and whether a 0 or a 1 among them asks for an intercept."""

    terms: list[Term]
    intercept: bool | None = None


def tokenize(text: str) -> Iterator[Token]:
    """A call is one token, whatever it holds, and so is code in braces."""
    at = 0
    while match := _TOKEN.search(text, at):
        at = match.end()
        if match[0] == "{":
            at = _closing(text, match.start())
            yield Token("code", f"({text[match.end() : at - 1]})")
            continue
        while match["name"] and (more := _CONTINUED.match(text, at)):
            at = _closing(text, more.end() - 1) if more[0][-1] in _DEPTH else more.end()
        kind = "code" if at > match.end() else match.lastgroup
        yield Token(cast(Literal["sign"], kind), text[match.start() : at])


def depth_change(token: Token) -> int:
    """1 for a bracket that opens, and -1 for one that closes."""
    return _DEPTH.get(token.text, 0)


def as_code(tokens: Iterable[Token]) -> str:
    """Arithmetic in R's signs, for Python."""

    def spelling(token: Token) -> str:
        if token.kind == "name" and token.text[0] != "`" and not token.text[0].isalpha():
            return f"`{token.text}`"
        return "**" if token.text == "^" else token.text

    return " ".join(map(spelling, tokens))


def read_factor(code: str, columns: list[str]) -> Expression:
    """Code, or the column that is all there is to it."""
    expression = read_expression(code, is_code=True, columns=columns)
    if isinstance(tree := expression.tree(), ast.Name):
        return read_expression(str(column_of(tree)), is_code=False)
    return expression


def expressions(terms: Iterable[Term]) -> list[Expression]:
    """The distinct factors of some terms, but for the numbers that scale them."""
    factors = (factor for term in terms for factor in term.factors if not is_number(factor))
    return list(dict.fromkeys(factor.metadata["expression"] for factor in factors))


def is_number(factor: Factor) -> bool:
    """Whether it only scales its term, as in `2:x`."""
    return factor.eval_method is Factor.EvalMethod.LITERAL


def written_factors(term: Term) -> list[Factor]:
    """Those of a term, but for the x that `i(t, x)` brings with it."""
    implied = {factor.metadata.get("times") for factor in term.factors}
    return [factor for factor in term.factors if factor.expr not in implied]


def term_name(term: Term) -> str:
    """A term as tables show it."""
    return ":".join(factor.expr for factor in written_factors(term))


def spelled(factor: Factor) -> str:
    """A factor as a formula must have it."""
    if is_number(factor):
        return factor.expr
    expression: Expression = factor.metadata["expression"]
    if expression.is_code:
        return factor.expr if expression.function() else f"I({factor.expr})"
    return factor.expr if factor.expr.isidentifier() else f"`{factor.expr}`"


class TermReader:
    """Reads one part of a formula. A dot stands for the `unused` among the `columns`."""

    def __init__(self, tokens: list[Token], columns: list[str], unused: list[str] | None) -> None:
        self._tokens, self._columns, self._unused = tokens[::-1], columns, unused
        self._has_dot = Token("sign", ".") in tokens
        self._seen: dict[str, Expression] = {}

    def read(self) -> Sum:
        """The terms in R's order: by their number of factors, and then as they were written."""
        terms, intercept = self._sum()
        if self._tokens:
            raise SyntaxError(f"an operator is missing or misplaced at {self._tokens[-1].text!r}")
        return Sum(sorted(terms, key=_written_degree), intercept)

    def _take(self, *signs: str) -> str | None:
        return self._tokens.pop().text if self._tokens and self._tokens[-1].text in signs else None

    def _next(self) -> Token:
        if not self._tokens:
            raise SyntaxError("it ends too soon")
        return self._tokens.pop()

    def _sum(self) -> Sum:
        terms: dict[Term, None] = {}
        intercept = None
        while True:
            adds = True
            while sign := self._take("+", "-"):
                adds ^= sign == "-"
            part = self._product(0)
            for term in (term for term in part.terms if not term.degree):
                raise SyntaxError(f"{term} is no term. Write arithmetic inside I(...)")
            intercept = intercept if part.intercept is None else part.intercept == adds
            if adds:
                terms |= dict.fromkeys(part.terms)
            else:
                self._check_removal(part.terms, terms)
                terms = {term: None for term in terms if term not in part.terms}
            if not (self._tokens and self._tokens[-1].text in ("+", "-")):
                return Sum(list(terms), intercept)

    def _check_removal(self, removed: list[Term], present: dict[Term, None]) -> None:
        """Beside a dot, one may take out a column that it never stood for."""
        is_column = self._has_dot and not any(factor.is_code for factor in expressions(removed))
        if removed and not is_column and not any(term in present for term in removed):
            raise ValueError(
                f"A minus takes a term out, but {term_name(removed[0])!r} is not among those "
                "before it. Write arithmetic inside a call, as in I(a - b) or offset(-b)."
            )

    def _product(self, level: int) -> Sum:
        if level == len(_LEVELS):
            return self._power()
        left = self._product(level + 1)
        while sign := self._take(*_LEVELS[level]):
            left = _multiply(sign, left, self._product(level + 1))
        return left

    def _power(self) -> Sum:
        before = self._tokens[::-1]
        base = self._atom()
        if not self._take("**", "^"):
            return base
        written = before[: len(before) - len(self._tokens) - 1]
        exponent = self._exponent()
        arithmetic = f"I({as_code(written)} ** {as_code(exponent)})"
        variable = [token for token in written if not depth_change(token)]
        if len(variable) == 1 and variable[0].kind in ("name", "code"):
            if (factor := expressions(base.terms)[0]).function() in _NO_POWER:
                raise ValueError(
                    f"{factor.text!r} is not one numeric variable, so it has no power."
                )
            power = read_factor(arithmetic, self._columns)
            # As labels, categories are not turned into the numbers that name them.
            return Sum(
                [self._term(power if factor.is_code else power._replace(labels=factor.names))]
            )
        order = "".join(token.text for token in exponent if not depth_change(token))
        if (
            len(base.terms) < 2
            or base.intercept is not None
            or not order.isdigit()
            or not int(order)
        ):
            raise ValueError(
                "A power of several terms gives their interactions, up to a whole number of "
                f"factors. For arithmetic, write {arithmetic.replace(' : ', ' * ')}."
            )
        terms = base.terms
        for _ in range(min(int(order), len(terms)) - 1):
            terms = _pairs(terms, base.terms)
        return Sum(terms)

    def _exponent(self) -> list[Token]:
        tokens = [self._next()]
        while tokens[-1].text in ("+", "-") or sum(map(depth_change, tokens)) > 0:
            tokens.append(self._next())
        if any(token.kind in ("name", "code") for token in tokens):
            raise ValueError("An exponent must be a number. For arithmetic, write I(a ** b).")
        return tokens

    def _atom(self) -> Sum:
        token = self._next()
        if token.text == "(":
            inner = self._sum()
            if not self._take(")"):
                raise SyntaxError("a parenthesis is not closed after its terms")
            return inner
        if token.text in ("0", "1"):
            return Sum([], token.text == "1")
        if token.text == ".":
            if self._unused is None:
                raise ValueError(
                    "In a formula, a dot may stand only among the terms before the first bar."
                )
            return Sum([self._term(read_expression(name, is_code=False)) for name in self._unused])
        if token.kind == "code":
            return Sum([self._term(read_factor(token.text, self._columns))])
        if token.kind == "number":
            return Sum([Term([Factor(token.text, eval_method="literal")])])
        if token.kind != "name":
            raise SyntaxError(f"{token.text!r} is no term. Write arithmetic inside I(...)")
        return Sum([self._term(read_expression(token.text.strip("`"), is_code=False))])

    def _term(self, expression: Expression) -> Term:
        """That of one factor, or the two of `i(t, x)`."""
        # Even a factor that is taken out again, and so is never computed.
        check_present(expression.columns(self._columns), self._columns, SCOPE_ADVICE)
        check_distinct([self._seen.setdefault(expression.text, expression), expression])
        factor = Factor(expression.text, metadata={"expression": expression})
        if expression.function() == "i":
            call = expression.calls()[0]
            for var in call.args[1:2] or [
                each.value for each in call.keywords if each.arg == "var"
            ]:
                times = self._term(read_factor(ast.unparse(var), self._columns))
                factor.metadata["times"] = times.factors[0].expr
                return Term([factor, *times.factors])
        return Term([factor])


def check_distinct(factors: Iterable[Expression]) -> None:
    """Refuse a column beside code of the same text, since factors go by their names."""
    seen: dict[str, Expression] = {}
    for factor in factors:
        if seen.setdefault(factor.text, factor).is_code != factor.is_code:
            raise ValueError(f"{factor.text!r} is both a column and code. Rename the column.")


def _written_degree(term: Term) -> int:
    return sum(not is_number(factor) for factor in written_factors(term))


def _closing(text: str, start: int) -> int:
    """The place after the bracket that closes the one at `start`."""
    depth = 0
    for match in _TOKEN.finditer(text, start):
        if not (depth := depth + _DEPTH.get(match[0], 0)):
            return match.end()
    raise SyntaxError(f"{text[start]!r} is not closed")


def _pairs(left: list[Term], right: list[Term]) -> list[Term]:
    return list(dict.fromkeys(a * b for a, b in product(left, right)))


def _multiply(sign: str, left: Sum, right: Sum) -> Sum:
    if any(side.intercept is not None for side in (left, right)):
        raise ValueError(
            f"The 0 or 1 of the intercept cannot take part in {sign!r}. Add it as a term of its "
            "own, and write arithmetic inside I(...)."
        )
    a, b = left.terms, right.terms
    if sign != ":" and not all(term.degree for term in [*a, *b]):
        raise SyntaxError(f"{sign!r} joins terms, not numbers. Write arithmetic inside I(...)")
    if sign == "*":
        terms = [*a, *b, *_pairs(a, b)]
    elif sign == ":":
        terms = _pairs(a, b)
    elif sign == "/":
        terms = [*a, *_pairs(_whole(a), b)]
    else:
        terms = _pairs(a, _whole(b))
    for one, others in ((a, b), (b, a)):
        if len(one) == 1 and set(terms) == set(others):
            name = spelled(one[0].factors[0])
            raise ValueError(
                f"{term_name(one[0])!r} is on both sides of {sign!r}, where it would count once. "
                f"For a square, write I({name} ** 2)."
            )
    return Sum(list(dict.fromkeys(terms)))


def _whole(terms: list[Term]) -> list[Term]:
    """The one term of all their factors."""
    return [reduce(Term.__mul__, terms)] if terms else []
