"""From the values of factors to the columns of a design, by formulaic's encoder."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from operator import attrgetter
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.materializers import NAAction, PandasMaterializer
from formulaic.parser.types import Factor, Term
from numpy.typing import NDArray

from linreg_fn._data.precision import FLOAT64
from linreg_fn._native.allowance import Layout, check_memory
from linreg_fn.formula._factors import Values
from linreg_fn.formula._frames import Floats, listed
from linreg_fn.formula._syntax import Formula
from linreg_fn.formula._terms import expressions, is_number, term_name


class Design(NamedTuple):
    """How factors become columns. The constant is no column: the core fits it.

    Attributes:
        spec: formulaic's record of the constant, the exogenous terms and then some further ones.
            Before a term come those of its margins that the effects absorb.
        order: Which of its columns are ours. The further terms come first, as in fixest.
        names: The name of each of ours.
        terms: The name of the term that each belongs to.
        further: How many belong to the further terms.
    """

    spec: ModelSpec
    order: NDArray[np.intp]
    names: tuple[str, ...]
    terms: tuple[str, ...]
    further: int

    def encode(self, factors: Mapping[str, Values], n: int) -> Floats:
        """The columns for `n` new rows."""
        return _columns(_materialise(self.spec, factors, n)[0], self.order, n)


def learn(
    formula: Formula,
    further: list[Term],
    factors: Mapping[str, Values],
    n: int,
    is_absorbed: Callable[[Floats], bool] | None = None,
) -> tuple[Design, Floats]:
    """The design of the exogenous and some `further` terms, and its columns in the `n` rows.

    `is_absorbed` says whether the effects span a column, if there are any.
    """
    further = [term for term in further if term not in formula.exogenous]
    ours = [*formula.exogenous, *further]
    # formulaic leaves a baseline out of a term for each margin that comes before it.
    coded: dict[Term, None] = {}
    for term in [
        *sorted(formula.exogenous, key=attrgetter("degree")),
        *sorted(further, key=attrgetter("degree")),
    ]:
        for margin in _margins(term, factors):
            is_absent = not (margin in coded or margin in ours)
            if is_absorbed and is_absent and is_absorbed(_generic(margin, factors)):
                coded[margin] = None
        coded[term] = None
    terms = [*[_constant(factors)] * formula.intercept, *map(_looked_up, coded)]
    blank = ModelSpec(
        SimpleFormula(terms, _ordering="none"), output="numpy", na_action=NAAction.IGNORE
    )
    _check_levels(ours, factors)
    made, spec = _materialise(blank, factors, n)

    places: dict[Term, list[int]] = {term: [] for term in terms}
    for at, owner in enumerate(term for term, _, columns in spec.structure or () for _ in columns):
        places[owner].append(at)
    for term in ours:
        if not places[term]:
            _refuse_single_level(term, factors)
            if term not in formula.instruments:
                raise ValueError(f"The other terms already span {term_name(term)!r}. Take it out.")
    owners = {at: term for term in [*further, *formula.exogenous] for at in places[term]}
    names = tuple(spec.column_names[at] for at in owners)
    counts = Counter([*names, *["(Intercept)"] * formula.intercept])
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(
            f"Several terms are named {listed(repeated)}. Rename a column, or take one out."
        )
    labels, first = tuple(map(term_name, owners.values())), sum(len(places[t]) for t in further)
    design = Design(spec, np.array(list(owners), np.intp), names, labels, first)
    return design, _columns(made, design.order, n)


def _constant(factors: Mapping[str, Values]) -> Term:
    """formulaic would take a column named "1" for it."""
    one = "1"
    while one in factors:
        one += "0" if "." in one else "."
    return Term([Factor(one, eval_method="literal")])


def _margins(term: Term, factors: Mapping[str, Values]) -> list[Term]:
    """The term without one or more of its factors of categories, the smallest first."""
    parts = [factor for factor in term.factors if not is_number(factor)]
    categories = [factor for factor in parts if factors[factor.expr].metadata.spans_intercept]
    if categories and len(parts) < len(term.factors):  # formulaic may apply the number twice.
        raise ValueError(f"In {term_name(term)!r}, a number cannot scale categories. Take it out.")
    margins = [
        Term(factor for factor in parts if factor not in left_out)
        for count in range(len(categories), 0, -1)
        for left_out in combinations(categories, count)
    ]
    return [margin for margin in margins if margin.factors]


def _generic(term: Term, factors: Mapping[str, Values]) -> Floats:
    """A random combination of a term's columns, which lies in a space only if they all do."""
    generator, column = np.random.default_rng(0), np.ones(1)
    for values in (factors[factor.expr] for factor in term.factors):
        if values.levels is not None:
            column = column * generator.standard_normal(len(values.levels))[values.data.codes]
        else:
            numbers = values.data.reshape(len(values.data), -1)
            sizes = np.abs(numbers).max(axis=0)
            # A power of two rounds nothing.
            numbers = np.ldexp(numbers, -np.frexp(sizes)[1])
            mix = generator.standard_normal(len(sizes)) if len(sizes) > 1 else np.ones(1)
            column = column * (numbers @ mix)
    return column


def _looked_up(term: Term) -> Term:
    """The same term in formulaic's own types, whose factors it finds by name."""
    return Term(
        f if is_number(f) else Factor(f.expr, metadata={"times": f.metadata.get("times")})
        for f in term.factors
    )


def _check_levels(terms: list[Term], factors: Mapping[str, Values]) -> None:
    """formulaic keeps columns by their levels' text, and skips any that starts with "__"."""
    for name in (factor.text for factor in expressions(terms)):
        if (levels := factors[name].levels) is not None and levels.dtype.kind == "O":
            texts = Counter(map(str, levels))
            if lost := [text for text, count in texts.items() if count > 1 or text[:2] == "__"]:
                raise ValueError(
                    f"{name!r} has the level {listed(lost)}, which cannot name a column: it starts "
                    "with two underscores, or another level reads the same. Rename it."
                )


class _Encoder(PandasMaterializer):
    """formulaic's, but it gives a list of columns, and copies no factor that is a term alone."""

    INTERFACE_EXPLICIT_OVERRIDES = False

    def _get_columns_for_term(
        self, factors: list[dict[str, Any]], spec: ModelSpec, scale: float = 1
    ) -> dict[str, Any]:
        if len(factors) == 1 and scale == 1:
            return factors[0]
        return super()._get_columns_for_term(factors, spec, scale)

    def _combine_columns(
        self, cols: Sequence[tuple[str, Any]], spec: ModelSpec, drop_rows: Sequence[int]
    ) -> list[Any]:
        return [column for _, column in cols]


def _materialise(
    spec: ModelSpec, factors: Mapping[str, Values], n: int
) -> tuple[list[Any], ModelSpec]:
    check_memory([Layout((n, sum(_least_columns(term, factors) for term in spec.terms)), FLOAT64)])
    context = {name: values.for_formulaic() for name, values in factors.items()}
    try:
        made = _Encoder(pd.DataFrame(index=range(n)), context).get_model_matrix(spec)
    except Exception as error:  # Contrasts are the caller's code, and may raise anything.
        raise ValueError(f"The terms {spec.formula} cannot be encoded: {error}") from None
    return list(made), cast(ModelSpec, made.model_spec)


def _least_columns(term: Term, factors: Mapping[str, Values]) -> int:
    """With a baseline left out of each factor of categories."""
    parts = [factors[factor.expr] for factor in term.factors if factor.expr in factors]
    return math.prod(
        math.prod(a.data.shape[1:]) if a.levels is None else len(a.levels) - 1 for a in parts
    )


def _columns(made: list[Any], order: NDArray[np.intp], n: int) -> Floats:
    """A copy of some of them, in column order, which reads and writes each in one sweep."""
    matrix = np.empty((n, len(order)), order="F")
    for column, at in zip(matrix.T, order, strict=True):
        column[:] = made[at]
    return matrix


def _refuse_single_level(term: Term, factors: Mapping[str, Values]) -> None:
    for name in (factor.expr for factor in term.factors if factor.expr in factors):
        if (levels := factors[name].levels) is not None and len(levels) == 1:
            raise ValueError(
                f"{name!r} has only the level {levels.tolist()[0]!r} in the rows that are used, so "
                "there is nothing to contrast it with. Take it out of the formula."
            )
