"""What `glm` adds to the steps of `lm`.

At its minimum a family is least squares on working rows, which have its scores and its Hessian.
They take the place of the data in the `ModelMatrix`, so the later steps need not know the family.
"""

from functools import partial
from typing import Any

import numpy as np

from linreg_fn._data.faults import Source, Spelling, check_status
from linreg_fn._data.rows import Rows
from linreg_fn._estimators.losses.families import FAMILIES, Family
from linreg_fn._estimators.losses.glm import GLMS, check_range, pose, solve_glm, why
from linreg_fn._estimators.losses.problem import Problem
from linreg_fn._inference.losses import Sample
from linreg_fn._inference.results import Inference
from linreg_fn._runtime.namespace import as_operand
from linreg_fn._solver.conclusion import in_callers_form
from linreg_fn._solver.fit import Fit, geometry
from linreg_fn.formula._factors import Values, as_numbers
from linreg_fn.formula._frames import Floats, Mask
from linreg_fn.formula._regressions import Estimation, ModelMatrix, Outcomes, as_numpy

_SPELLING = Spelling(ridge="linreg_fn.fit_glm(..., ridge=...)")


def read_sides(family: Family, name: str, response: Values, rows: Mask) -> Floats:
    """Check the response in these `rows` of the data. ±1 where it is at an edge of its range."""
    if response.levels is not None and family.name == "logistic":
        raise ValueError(
            f"The response {name!r} holds text or categories. Say which is a success, as in "
            f"I({name if name.isidentifier() else 'y'} == {response.levels.tolist()[-1]!r})."
        )
    y = np.full(len(rows), np.nan)
    y[rows] = as_numbers(response, f"The response {name!r}")
    every = Rows(as_operand(np.empty((len(y), 0))), as_operand(y[:, None]))
    check_range(family, every, repr(name))
    return np.asarray(family.sides(Problem(every, None, None, (), intercept=False)))[rows]


def sample_of(matrix: ModelMatrix) -> Sample:
    """The data of a family as the core takes them, with the columns of `matrix`."""
    assert matrix.outcomes is not None
    name, y, weights, _ = matrix.outcomes
    arrays: Any = matrix.x, y[:, None], weights, matrix.counts
    offset: Any = matrix.offset
    family = FAMILIES[name]
    problem, _ = pose(Rows(*arrays), offset, None, matrix.ways, family, intercept=matrix.intercept)
    return Sample(problem, family)


def solve_family(
    matrix: ModelMatrix, family: Family, y: Floats, names: tuple[str, ...]
) -> tuple[ModelMatrix, Estimation]:
    """The working rows at the minimum, and the fit."""
    outcomes, source = Outcomes(family.name, y, matrix.weights), Source(names, spelling=_SPELLING)
    problem = sample_of(matrix._replace(outcomes=outcomes)).problem
    if not (np.all(problem.live) and np.all(family.admits(as_operand(y)))):
        raise ValueError(
            "The response changes when rows are dropped, and then has no finite fit. Compute it as "
            "a column of data."
        )
    found = solve_glm(problem, family)
    check_status(found.fit.status, source, found.fit, explain=partial(why, found, source))
    model = in_callers_form(found.fit, source, GLMS[family.name, bool(problem.ways)])
    eta = np.asarray(found.eta)
    with np.errstate(all="ignore"):
        working: Any = as_numpy(family.working(problem, found.eta))
    matrix = matrix._replace(y=working.y[:, 0], weights=working.weights)
    return matrix._replace(outcomes=outcomes._replace(eta=eta)), Estimation(as_numpy(model), None)


def summarise_family(
    model: Fit, inference: Inference, matrix: ModelMatrix
) -> tuple[dict[str, Any], Floats, Floats]:
    """The statistics, the means and the residuals. As in R, the null model keeps the offset."""
    assert matrix.outcomes is not None
    constant = matrix.intercept or matrix.groups is not None
    null = sample_of(matrix._replace(x=matrix.x[:, :0], groups=None, intercept=constant))
    statistics = {
        "n_obs": int(model.n_obs),
        "deviance": float(model.deviance),
        "null_deviance": float(solve_glm(*null).fit.deviance),
        "aic": float(inference.aic),
        "bic": float(inference.bic),
    }
    means = mean_of(model, matrix.outcomes.eta)
    return statistics, means, matrix.outcomes.y - means


def mean_of(model: Fit, eta: Floats) -> Floats:
    """The mean of the response at the linear predictor `eta`, which without a family is itself."""
    inverse_link = geometry(model).estimator.inverse_link
    with np.errstate(all="ignore"):
        return eta if inverse_link is None else np.asarray(inverse_link(as_operand(eta)))
