"""A formula's parts, `response ~ terms | effects | endogenous ~ instruments`.

formulaic reads each part. A term is a product of factors, and a factor is a column or Python code.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Factor, Term, Token

from linreg_fn.formula._expressions import SCOPE_ADVICE, Expression, read_expression
from linreg_fn.formula._frames import check_present

# The parts that each sequence of separators makes.
_LAYOUTS = {
    "~": ("response", "terms"),
    "~|": ("response", "terms", "effects"),
    "~|~": ("response", "terms", "endogenous", "instruments"),
    "~||~": ("response", "terms", "effects", "endogenous", "instruments"),
}
_FORMS = '"y ~ x", "y ~ x | effects", "y ~ x | w ~ z" or "y ~ x | effects | w ~ z"'
_PARSING_ERRORS = (FormulaicError, SyntaxError, ValueError, TypeError, IndexError, StopIteration)


class Formula(NamedTuple):
    """A parsed formula. No list of terms holds the intercept.

    Attributes:
        text: What the caller wrote, on one line.
        response: The left-hand side.
        intercept: Whether the terms are coded beside a constant, as they are with effects.
        exogenous: The terms before the first bar.
        endogenous: The terms that are instrumented.
        instruments: Their instruments, without the exogenous terms.
        effects: For each way of fixed effects, the factors whose combinations are its levels.
    """

    text: str
    response: Expression
    intercept: bool
    exogenous: list[Term]
    endogenous: list[Term]
    instruments: list[Term]
    effects: dict[str, list[Expression]]

    def factors(self) -> list[Expression]:
        """Those of the regressors and the instruments."""
        return expressions([*self.exogenous, *self.endogenous, *self.instruments])

    def labels(self) -> list[Expression]:
        """The factors of the fixed effects."""
        return [factor for way in self.effects.values() for factor in way]


def parse(text: str, columns: list[str]) -> Formula:
    """Read a formula on data that has these `columns`."""
    parts = _split(text, columns)
    if any(
        token.token == "." for name in parts.keys() - {"terms"} for token in tokenize(parts[name])
    ):
        raise ValueError(f"In {text!r}, a dot may stand only among the terms before the first bar.")
    if "effects" in parts:  # fixest writes the levels of a:b as a^b.
        parts["effects"] = _replace_operator(parts["effects"], "^", ":")
    response, effects, endogenous, instruments = (
        _terms(parts[name], text, [])[1] if name in parts else []
        for name in ("response", "effects", "endogenous", "instruments")
    )
    others = expressions([*response, *effects, *endogenous, *instruments])
    taken = {name for factor in others for name in factor.columns(columns)}
    intercept, exogenous = _terms(parts["terms"], text, [c for c in columns if c not in taken])

    if len(response) != 1 or len(response[0].factors) != 1:
        raise ValueError(
            f"The left of {text!r} must be one column or expression. Write arithmetic inside "
            "I(...), as in I(a / b) ~ x, and fit several responses one at a time."
        )
    if not (intercept or exogenous or effects or endogenous):
        raise ValueError(f'{text!r} has no terms. The model of the mean is "y ~ 1".')
    if "endogenous" in parts:
        _check_stages(exogenous, endogenous, instruments)
    return Formula(
        re.sub(r"\s*\n\s*", " ", text.strip()),
        expressions(response)[0],
        intercept or bool(effects),
        exogenous,
        endogenous,
        instruments,
        {term_name(term): _way(term) for term in effects},
    )


def expressions(terms: Iterable[Term]) -> list[Expression]:
    """The distinct factors of some terms, but for the numbers that scale them."""
    factors = dict.fromkeys(factor for term in terms for factor in term.factors)
    return [
        read_expression(factor.expr, is_code=factor.eval_method is Factor.EvalMethod.PYTHON)
        for factor in factors
        if factor.eval_method is not Factor.EvalMethod.LITERAL
    ]


def term_name(term: Term) -> str:
    """A term as tables show it."""
    return ":".join(factor.expr for factor in term.factors)


def _split(text: str, columns: list[str]) -> dict[str, str]:
    """The text of each part. A separator inside a call or quotes is none."""
    try:
        cuts = _find_operators(text, "~|")
        names = [token.token for token in tokenize(text) if token.kind is Token.Kind.NAME]
    except _PARSING_ERRORS as error:
        raise _unreadable(text, error) from None
    layout = _LAYOUTS.get("".join(text[at] for at in cuts))
    parts = [text[a + 1 : b] for a, b in zip([-1, *cuts], [*cuts, len(text)], strict=True)]
    if layout is None or not all(part.strip() for part in parts):
        raise ValueError(f"The formula {text!r} must have the form {_FORMS}.")
    # Even a name that is subtracted, and so is never looked up.
    check_present(names, columns, SCOPE_ADVICE)
    return dict(zip(layout, parts, strict=True))


def _find_operators(text: str, symbols: str) -> list[int]:
    return [
        at
        for token in tokenize(text)
        if token.kind is Token.Kind.OPERATOR
        for at in range(token.source_start or 0, (token.source_end or 0) + 1)
        if text[at] in symbols
    ]


def _replace_operator(text: str, old: str, new: str) -> str:
    places = _find_operators(text, old)
    return "".join(new if at in places else char for at, char in enumerate(text))


def _terms(part: str, text: str, unused: list[str]) -> tuple[bool, list[Term]]:
    """Whether a part has an intercept, and its other terms. A dot stands for the `unused`."""
    context = {"__formulaic_variables_available__": unused}
    try:
        terms = list(SimpleFormula(DefaultFormulaParser().get_terms(part, context=context).root))
    except _PARSING_ERRORS as error:
        raise _unreadable(text, error) from None
    others = [term for term in terms if term.degree]
    return len(others) < len(terms), others


def _unreadable(text: str, error: Exception) -> ValueError:
    # After its first line, formulaic draws the place in terminal colours.
    reason = error.msg if isinstance(error, SyntaxError) else str(error).partition("\n")[0]
    return ValueError(f"The formula {text!r} cannot be read: {reason or 'invalid syntax'}")


def _check_stages(exogenous: list[Term], endogenous: list[Term], instruments: list[Term]) -> None:
    if not (endogenous and instruments):
        raise ValueError('The last part of the formula must be "endogenous terms ~ instruments".')
    for term in endogenous:
        if term in exogenous or term in instruments:
            raise ValueError(
                f"{term_name(term)!r} is endogenous, so it cannot be an exogenous term or an "
                'instrument too. Name it once, as w is in "y ~ x | w ~ z".'
            )


def _way(term: Term) -> list[Expression]:
    factors = expressions([term])
    if slopes := [factor.text for factor in factors if re.fullmatch(r"[\w.]+\[.*\]", factor.text)]:
        raise ValueError(
            f"Slopes that vary by level, as in {slopes[0]!r}, cannot be absorbed. Put them among "
            "the terms, as x:C(g)."
        )
    return factors
