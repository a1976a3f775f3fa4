"""A formula's parts, `response ~ terms | effects | endogenous ~ instruments`, and their checks."""

import re
from typing import NamedTuple

from formulaic.parser.types import Factor, Term

from linreg_fn.formula._expressions import SCOPE_ADVICE, Expression
from linreg_fn.formula._frames import check_present
from linreg_fn.formula._terms import (
    Sum,
    TermReader,
    Token,
    as_code,
    check_distinct,
    depth_change,
    expressions,
    read_factor,
    spelled,
    term_name,
    tokenize,
    written_factors,
)

# The parts that each sequence of separators makes.
_LAYOUTS = {
    "~": ("response", "terms"),
    "~|": ("response", "terms", "effects"),
    "~|~": ("response", "terms", "endogenous", "instruments"),
    "~||~": ("response", "terms", "effects", "endogenous", "instruments"),
}
_FORMS = '"y ~ x", "y ~ x | effects", "y ~ x | w ~ z" or "y ~ x | effects | w ~ z"'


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
        offsets: The terms whose coefficient is 1.
    """

    text: str
    response: Expression
    intercept: bool
    exogenous: list[Term]
    endogenous: list[Term]
    instruments: list[Term]
    effects: dict[str, list[Expression]]
    offsets: list[Expression]

    def factors(self) -> list[Expression]:
        """Those of the regressors, the instruments and the offsets."""
        return [*expressions([*self.exogenous, *self.endogenous, *self.instruments]), *self.offsets]

    def labels(self) -> list[Expression]:
        """The factors of the fixed effects."""
        return [factor for way in self.effects.values() for factor in way]


def parse(text: str, columns: list[str]) -> Formula:
    """Read a formula on data that has these `columns`."""
    try:
        parts = _split(text)
        response = _response(parts["response"], columns)
        if "effects" in parts:  # fixest writes the levels of a:b as a^b.
            parts["effects"] = [
                Token("sign", ":") if t.text == "^" else t for t in parts["effects"]
            ]
        effects, endogenous, instruments = (
            TermReader(parts[name], columns, None).read() if name in parts else Sum([])
            for name in ("effects", "endogenous", "instruments")
        )
        others = [response, *expressions([*effects.terms, *endogenous.terms, *instruments.terms])]
        taken = {name for factor in others for name in factor.columns(columns)}
        right = TermReader(parts["terms"], columns, [c for c in columns if c not in taken]).read()
    except (SyntaxError, RecursionError) as error:
        reason = getattr(error, "msg", "it is nested too deeply")
        raise ValueError(f"The formula {text!r} cannot be read: {reason}.") from None

    offsets = [term for term in right.terms if len(term.factors) == 1 and _has_offset(term)]
    formula = Formula(
        re.sub(r"\s*\n\s*", " ", text.strip()),
        response,
        right.intercept is not False or bool(effects.terms),
        [term for term in right.terms if term not in offsets],
        endogenous.terms,
        instruments.terms,
        {term_name(term): _way(term) for term in effects.terms},
        expressions(offsets),
    )
    _check_terms(formula, effects.terms)
    if "endogenous" in parts:
        if False in (endogenous.intercept, instruments.intercept) and right.intercept is not False:
            raise ValueError(
                'Take the intercept out before the first bar, as in "y ~ 0 + x | w ~ z".'
            )
        _check_stages(formula)
    return formula


def _split(text: str) -> dict[str, list[Token]]:
    """The tokens of each part. A separator inside brackets or quotes is none."""
    parts: list[list[Token]] = [[]]
    separators, depth = "", 0
    for token in tokenize(text):
        depth += depth_change(token)
        if token.text in ("~", "|") and not depth:
            separators += token.text
            parts.append([])
        else:
            parts[-1].append(token)
    if separators not in _LAYOUTS or not all(parts):
        raise ValueError(f"The formula {text!r} must have the form {_FORMS}.")
    return dict(zip(_LAYOUTS[separators], parts, strict=True))


def _response(tokens: list[Token], columns: list[str]) -> Expression:
    """The left side is arithmetic."""
    if len(tokens) == 1 and tokens[0].kind == "name":
        tokens = [Token("name", f"`{tokens[0].text.strip('`')}`")]
    response = read_factor(as_code(tokens), columns)
    check_present(response.columns(columns), columns, SCOPE_ADVICE)
    return response


def _has_offset(term: Term) -> bool:
    return any(factor.function() == "offset" for factor in expressions([term]))


def _check_terms(formula: Formula, effects: list[Term]) -> None:
    if not (formula.intercept or formula.exogenous or formula.endogenous):
        raise ValueError(f'{formula.text!r} has no terms. The model of the mean is "y ~ 1".')
    check_distinct([formula.response, *formula.factors()])
    terms = [*formula.exogenous, *formula.endogenous, *formula.instruments]
    for term in filter(_has_offset, [*terms, *effects]):
        raise ValueError(
            f"In {term_name(term)!r}, an offset must be a term of its own before the first bar, as "
            'in "y ~ x + offset(a * b)".'
        )
    if any(expressions([term]) == [formula.response] for term in terms):
        raise ValueError(
            f"{formula.response.text!r} is the response, so it cannot be a term too. Take it out "
            "of the right side."
        )


def _check_stages(formula: Formula) -> None:
    """Refuse an exogenous term or an instrument that holds an endogenous variable.

    Of the variables of an endogenous term, those that stand alone in an exogenous one are not to
    blame, as x is not in `x:e`. The rest are endogenous together, as p and q are in `log(p / q)`.
    """
    if not (formula.endogenous and formula.instruments):
        raise ValueError('The last part of the formula must be "endogenous terms ~ instruments".')
    held = {term: _variables(term) for term in [*formula.exogenous, *formula.instruments]}
    alone = {name for names in held.values() if len(names) == 1 for name in names}
    for term in formula.endogenous:
        name = term_name(term)
        if term in held:
            raise ValueError(
                f"{name!r} is endogenous, so it cannot be an exogenous term or an instrument too. "
                'Name it once, as w is in "y ~ x | w ~ z".'
            )
        blamed = _variables(term) - alone or _variables(term)
        holders = [other for other, names in held.items() if blamed and blamed <= names]
        for other in (other for other in holders if other not in formula.exogenous):
            raise ValueError(
                f"{name!r} is endogenous, so {term_name(other)!r}, which holds it, is no "
                "instrument."
            )
        if holders:
            raise ValueError(
                f"{name!r} is endogenous, but {term_name(holders[0])!r} holds it, and exogenous "
                "terms may not hold or span it. Such a term needs instruments of its own: write "
                f'"{_with_instruments(formula, holders, blamed)}".'
            )


def _variables(term: Term) -> set[str]:
    return {name for factor in expressions([term]) for name in factor.variables()}


def _with_instruments(formula: Formula, holders: list[Term], blamed: set[str]) -> str:
    """The formula with the `holders` as endogenous, and the same terms of each instrument."""

    def product(term: Term, instrument: str | None = None) -> str:
        def swapped(factor: Factor) -> str:
            if instrument is None or not blamed & _variables(Term([factor])):
                return spelled(factor)
            if not factor.metadata["expression"].is_code or ":" in instrument:
                return instrument
            names = "|".join(map(re.escape, blamed))
            return re.sub(
                rf"`({names})`|\b({names})\b(?!\()", lambda _: instrument, spelled(factor)
            )

        return ":".join(map(swapped, written_factors(term)))

    response = formula.response
    left = (
        response.text if response.is_code or response.text.isidentifier() else f"`{response.text}`"
    )
    exogenous = [product(term) for term in formula.exogenous if term not in holders]
    exogenous += [offset.text for offset in formula.offsets]
    instruments = [product(term) for term in formula.instruments]
    instruments += [product(term, instrument) for term in holders for instrument in instruments]
    parts = [
        " + ".join(["0"] * (not formula.intercept) + exogenous) or "1",
        " + ".join(formula.effects),
        " + ".join(map(product, [*formula.endogenous, *holders])),
    ]
    return f"{left} ~ {' | '.join(filter(None, parts))} ~ {' + '.join(dict.fromkeys(instruments))}"


def _way(term: Term) -> list[Expression]:
    factors = expressions([term])
    if slopes := [factor.text for factor in factors if re.fullmatch(r"[\w.]+\[.*\]", factor.text)]:
        raise ValueError(
            f"Slopes that vary by level, as in {slopes[0]!r}, cannot be absorbed. Put them among "
            "the terms, as x:C(g)."
        )
    if len(written_factors(term)) != len(factors):
        raise ValueError(f"{term_name(term)!r} is no set of levels, so it cannot be absorbed.")
    return factors
