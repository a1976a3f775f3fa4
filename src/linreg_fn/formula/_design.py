"""From the values of factors to the columns of a design, by formulaic's encoder."""

from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.materializers import NAAction, PandasMaterializer
from formulaic.parser.types import Factor, Term
from numpy.typing import NDArray

from linreg_fn.formula._factors import Values
from linreg_fn.formula._frames import Floats
from linreg_fn.formula._syntax import Formula, term_name

_CONSTANT = Term([Factor("1", eval_method="literal")])


class Design(NamedTuple):
    """How factors become columns. The constant is no column: the core fits it.

    Attributes:
        spec: formulaic's record of the constant, the exogenous terms and then some further ones.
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
        return _columns(_materialise(self.spec, factors, n)[0], self.order)


def learn(
    formula: Formula, further: list[Term], factors: Mapping[str, Values], n: int
) -> tuple[Design, Floats]:
    """The design of the exogenous and some `further` terms, and its columns in the `n` rows."""
    further = [term for term in further if term not in formula.exogenous]
    terms = [*[_CONSTANT] * formula.intercept, *map(_looked_up, [*formula.exogenous, *further])]
    blank = ModelSpec(
        SimpleFormula(terms, _ordering="none"), output="numpy", na_action=NAAction.IGNORE
    )
    matrix, spec = _materialise(blank, factors, n)

    owners = [term for term, _, columns in spec.structure or () for _ in columns]
    for term in terms:
        if term not in owners:
            _refuse_single_level(term, factors)
    first = [at for at, term in enumerate(owners) if term in further]
    order = first + [at for at, term in enumerate(owners) if term in formula.exogenous]
    names = tuple(spec.column_names[at] for at in order)
    labels = tuple(term_name(owners[at]) for at in order)
    design = Design(spec, np.array(order, np.intp), names, labels, len(first))
    return design, _columns(matrix, design.order)


def _looked_up(term: Term) -> Term:
    """The same term, whose factors formulaic finds by name and does not evaluate again."""
    return Term(
        factor if factor.eval_method is Factor.EvalMethod.LITERAL else Factor(factor.expr)
        for factor in term.factors
    )


def _materialise(
    spec: ModelSpec, factors: Mapping[str, Values], n: int
) -> tuple[Floats, ModelSpec]:
    context = {name: values.for_formulaic() for name, values in factors.items()}
    try:
        matrix = PandasMaterializer(pd.DataFrame(index=range(n)), context).get_model_matrix(spec)
    except Exception as error:  # Contrasts are the caller's code, and may raise anything.
        raise ValueError(f"The terms {spec.formula} cannot be encoded: {error}") from None
    return np.asarray(matrix, np.float64), cast(ModelSpec, matrix.model_spec)


def _columns(matrix: Floats, order: NDArray[np.intp]) -> Floats:
    """A view, where the columns lie side by side."""
    if len(order) and (np.diff(order) == 1).all():
        return matrix[:, order[0] : order[-1] + 1]
    return matrix[:, order]


def _refuse_single_level(term: Term, factors: Mapping[str, Values]) -> None:
    for name in (factor.expr for factor in term.factors if factor.expr in factors):
        if (levels := factors[name].levels) is not None and len(levels) == 1:
            raise ValueError(
                f"{name!r} has only the level {levels.tolist()[0]!r} in the rows that are used, so "
                "there is nothing to contrast it with. Take it out of the formula."
            )
