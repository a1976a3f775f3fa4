"""Linear restrictions in words, such as "a = b, c = 0", as a matrix and its right-hand side."""

import re
from itertools import pairwise

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from linreg_fn.formula._frames import Floats, listed

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_PARSING_ERRORS = (FormulaicError, ArithmeticError, RuntimeError, SyntaxError, ValueError)


def read_hypothesis(text: object, terms: tuple[str, ...]) -> tuple[Floats, Floats]:
    """C and d of the restrictions C·estimate = d. An expression by itself is set to 0."""
    if not isinstance(text, str):
        raise ValueError(f'A hypothesis is text, such as "a = b, c = 0", not {text!r:.40}.')
    symbols = [f"term{at}" for at in range(len(terms))]

    def linear(side: str) -> Floats:
        """The multiple of each term in an expression, and then its constant."""
        try:
            parsed = LinearConstraints.from_spec(side, symbols)
            return np.append(parsed.constraint_matrix[0], -parsed.constraint_values[0])
        except (*_PARSING_ERRORS, LookupError):
            raise ValueError(
                f"The hypothesis {text!r} cannot be read. It must be linear equations in the "
                'terms, with commas between them, such as "a = b, a + 2*c = 1".'
            ) from None

    rows = []
    for equation in _with_symbols(text, terms, symbols).split(","):
        sides = equation.split("=") if "=" in equation else [equation, "0"]
        rows += [left - right for left, right in pairwise(map(linear, sides))]
    matrix = np.array(rows)
    return matrix[:, :-1], -matrix[:, -1]


def _with_symbols(text: str, terms: tuple[str, ...], symbols: list[str]) -> str:
    """Put a plain symbol for each term, whose own name may hold any sign. Spaces in it are free."""
    symbol_of = {"Intercept": symbols[0]} if terms[:1] == ("(Intercept)",) else {}
    symbol_of |= {_squeeze(term): symbol for term, symbol in zip(terms, symbols, strict=True)}
    symbol_of |= dict(zip(terms, symbols, strict=True))
    spellings = [
        r"\s*".join(map(re.escape, re.findall(r"\w+|\S", name)))
        for name in sorted(symbol_of, key=len, reverse=True)
    ]
    pattern = (
        rf"(?P<number>{_NUMBER})(?![\w.:])|(?P<quote>`?)(?P<term>{'|'.join(spellings)})(?P=quote)"
        r"(?![\w.:(\[])|(?P<unknown>`[^`]*`|(?:[\w.:]|(?<=\w)\([^()]*\)|\[[^\]]*\])+)"
    )

    def substitute(match: re.Match[str]) -> str:
        if match["number"]:
            return np.format_float_positional(float(match["number"]), trim="0")
        if name := match["term"]:
            return f" {symbol_of.get(name) or symbol_of[_squeeze(name)]} "
        raise ValueError(f"The model has no term {match[0]!r}. It has {listed(terms) or 'none'}.")

    plain = re.sub(pattern, substitute, text).replace("==", "=")
    # formulaic would take the two signs of 2*-a for one operator.
    return re.sub(r"([*/])\s*-", r"*(-1)\1", plain)


def _squeeze(name: str) -> str:
    return "".join(name.split())
