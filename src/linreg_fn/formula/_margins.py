"""What each term of a design stands for, whatever the contrasts that code it.

A column is a product of numbers and of a function of each of its factors' levels. Split each such
function into its plain mean over the levels and the rest. The column is then a sum of parts, one
for each subset of its factors. Under sum-to-zero contrasts, each part lies in the columns of a
single term, its owner. So that term is 0 exactly where the parts that it owns are 0 in the fit.
"""

import math
import re
from collections.abc import Hashable
from functools import reduce
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from linreg_fn.formula._frames import Floats
from linreg_fn.formula._prediction import Encoding


class Column(NamedTuple):
    """How one column of a design is made.

    Attributes:
        numbers: Its numeric factors, each with its field.
        codes: For each factor of categories, the column's value at each level.
        whole: Those of them that are coded by all their levels, without a baseline.
        scale: The constant that multiplies it.
    """

    numbers: frozenset[Hashable]
    codes: dict[str, Floats]
    whole: frozenset[str]
    scale: float

    def owned(self) -> list[tuple[frozenset[Hashable], tuple[str, ...]]]:
        """The part of all its factors, and then those at the mean over some `whole` ones."""
        means = (c for size in range(len(self.whole) + 1) for c in combinations(self.whole, size))
        return [(self.numbers, tuple(sorted(self.codes.keys() - set(mean)))) for mean in means]

    def part(self, factors: tuple[str, ...]) -> Floats:
        """The differences between the levels of these, at the mean over those of the others."""
        means = (code.mean() for name, code in self.codes.items() if name not in factors)
        differences = (np.diff(self.codes[name]) for name in factors)
        return np.asarray(reduce(np.kron, differences, np.array([self.scale * math.prod(means)])))


def factors_of(encoding: Encoding) -> list[frozenset[str]]:
    """Those of the term that each column belongs to."""
    design, names = encoding.design, _names(encoding)
    terms = [term for term, _, columns in design.spec.structure or () for _ in columns]
    return [
        frozenset(names[f.expr] for f in terms[at].factors if f.expr in names)
        for at in design.order
    ]


def _names(encoding: Encoding) -> dict[str, str]:
    """One for all the spellings of a factor: `g`, `C(g)` and `i(g, x)` have the same levels."""
    return {
        f.expression.text: f.expression.text if f.variable is None else f"C({f.variable})"
        for f in encoding.factors
    }


def marginal_contrasts(encoding: Encoding) -> dict[str, Floats]:
    """For each term, the combinations of the columns that sum-to-zero contrasts would test."""
    design, alike = encoding.design, _names(encoding)
    states = design.spec.encoder_state
    every = [c for term in design.spec.structure or () for c in _columns(*term[1:], states, alike)]
    columns = [every[at] for at in design.order]
    owned: dict[str, set[Any]] = {term: set() for term in design.terms}
    # Where two spellings of a factor meet, a margin is coded again. It stays with its own term.
    margins = {(column.numbers, tuple(sorted(column.codes))) for column in columns}
    for term, column in zip(design.terms, columns, strict=True):
        own, *means = column.owned()
        owned[term].update([own, *(part for part in means if part not in margins)])

    def rows(numbers: frozenset[Hashable], factors: tuple[str, ...]) -> Floats:
        parts = {
            at: column.part(factors)
            for at, column in enumerate(columns)
            if column.numbers == numbers and column.codes.keys() >= set(factors)
        }
        contrast = np.zeros((max(map(len, parts.values())), len(columns)))
        contrast[:, list(parts)] = np.column_stack(list(parts.values()))
        return contrast

    return {
        term: np.vstack([rows(*part) for part in sorted(parts, key=lambda part: part[1])])
        for term, parts in owned.items()
    }


def _columns(
    scoped_terms: Any, names: list[str], states: Any, alike: dict[str, str]
) -> list[Column]:
    """Those of one of formulaic's terms, in its order: the first factor varies fastest."""
    columns = []
    for scoped in scoped_terms:
        choices: dict[str, Any] = {}
        is_whole: dict[str, bool] = {}
        for name, reduced in ((each.factor.expr, each.reduced) for each in scoped.factors):
            if (how := states[name][1].get("contrasts")) is None:
                choices[name] = _fields(name, names)
                continue
            # Each spelling may order the levels in its own way.
            coding = np.asarray(how.get_coding_matrix(reduced), float)
            coding = coding[np.argsort([str(level) for level in how.levels])]
            levels, count = coding.shape
            # A coding of only some levels, as with `keep`, is another factor.
            key = alike[name] if count >= levels - 1 and alike[name] not in choices else name
            choices[key], is_whole[key] = coding.T, count == levels
        whole = frozenset(name for name in is_whole if is_whole[name])
        for chosen in product(*reversed(choices.values())):
            values = dict(zip(choices, reversed(chosen), strict=True))
            codes = {name: values[name] for name in is_whole}
            numbers = frozenset(pair for pair in values.items() if pair[0] not in codes)
            columns.append(Column(numbers, codes, whole, scoped.scale))
    if len(columns) != len(names):
        raise ValueError(
            f"Type 3 cannot tell how {names[0]!r} is coded, as where a spline has an intercept of "
            "its own. Leave that out, or use type=2."
        )
    return columns


def _fields(factor: str, names: list[str]) -> list[str]:
    """What tells the columns of a numeric factor apart, such as the degrees of a polynomial."""
    pattern = re.compile(rf"(?:^|:){re.escape(factor)}\[(.*?)\](?::|$)")
    return list(dict.fromkeys(found[1] for name in names if (found := pattern.search(name)))) or [
        ""
    ]
