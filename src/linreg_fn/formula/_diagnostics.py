"""Which rows move a model, and which of its terms the others nearly span."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from linreg_fn._data.arguments import Counts
from linreg_fn._estimators.panel.instruments import centred
from linreg_fn._inference.diagnostics import influence
from linreg_fn._inference.results import Influence
from linreg_fn._solver.fit import Fit, geometry
from linreg_fn.formula._design import Design
from linreg_fn.formula._frames import Floats
from linreg_fn.formula._regressions import ModelMatrix, as_numpy, solve_model, take_out_effects


def row_influence(model: Fit, matrix: ModelMatrix) -> Influence:
    """The core's `influence` of a model without effects or instruments."""
    weights: Any = matrix.weights
    if matrix.counts is not None:
        weights = Counts(matrix.counts, weights / matrix.counts)
    return as_numpy(influence(model, matrix.x, matrix.y, weights=weights))


def inflation(model: Fit, matrix: ModelMatrix, design: Design) -> dict[str, NDArray[Any]]:
    """Fox and Monette's factor of each term, det V·det G.

    V is the term's block of (XᵀWX)⁻¹, and G that of XᵀWX, so G⁻¹ is what V would be if the other
    terms were orthogonal to it. X is less its means or effects, and as any instruments predict it.
    """
    within = take_out_effects(matrix)
    if within.whitened is not None:
        series = within.whitened.rows
        matrix = matrix._replace(weights=np.asarray(series.weights))
        within = within._replace(rows=series)
    x = np.asarray(within.rows.x)
    if within.z is not None:
        stages = solve_model(within, design.names).stages
        assert stages is not None
        x = np.asarray(centred(stages.predicted))
    elif matrix.intercept and x.size:
        x = x - np.average(x, axis=0, weights=matrix.weights)
        x -= np.average(x, axis=0, weights=matrix.weights)  # What rounding left of the means.
    x, whitener = matrix.scaled(x.T).T, np.asarray(geometry(model).whitener)
    columns: dict[str, list[int]] = {}
    for at, term in enumerate(design.terms):
        columns.setdefault(term, []).append(at)

    def factor(own: list[int]) -> float:
        if not np.asarray(model.estimable)[own].all():
            return np.nan
        return float(np.prod((_heights(x[:, own]) * _heights(whitener[:, own])) ** 2))

    with np.errstate(over="ignore"):
        factors = np.array([factor(own) for own in columns.values()])
    sizes = np.array([len(own) for own in columns.values()], np.int64)
    return {"term": np.array(list(columns), str), "df": sizes, "vif": factors}


def _heights(a: Floats) -> Floats:
    """That of each column over those before it, up to sign. Their product is √det(aᵀa)."""
    return np.diagonal(np.linalg.qr(a, mode="r"))
