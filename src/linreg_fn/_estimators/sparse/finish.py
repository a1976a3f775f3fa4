"""From a program to its `Fit`: search, then hand the features that are not held to the solver."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from jax import Array

from linreg_fn._estimators.sparse.arguments import Limits, raise_fault
from linreg_fn._estimators.sparse.derivative import differentiable
from linreg_fn._estimators.sparse.minimum import error_bound, minimise, onto_kinks
from linreg_fn._estimators.sparse.sample import Observations, last_solve, sample_of
from linreg_fn._estimators.sparse.uniqueness import is_flat, loose_features
from linreg_fn._inputs import (
    Problem,
    RankWarning,
    Status,
    advise_on_rank,
    caller_level,
    is_traced,
    label,
    listing,
)
from linreg_fn._model import Fit, as_fit
from linreg_fn._numerics import at_once, xp
from linreg_fn._numerics.control import when
from linreg_fn._numerics.linalg import root
from linreg_fn._solver import Method, Solution, failed, least_squares


def fit_within(problem: Problem, limits: Limits, *, intercept: bool, method: Method) -> Fit:
    """The fit under `limits`, after the errors and the warning of a concrete call."""
    rows = Observations.of(problem)
    if limits.change_nothing():
        solution = least_squares(*rows, problem.ridge, intercept=intercept)
    else:
        solution = _solve(rows, limits, intercept=intercept)
    if not is_traced(solution.status, rows, limits):
        raise_fault(problem, limits, solution.status)
        _warn_if_not_unique(solution, problem)
    solution = replace(solution, geometry=replace(solution.geometry, method=method))
    return as_fit(solution, problem.feature_names)


@partial(at_once, static_argnames=["intercept"])
def _solve(rows: Observations, limits: Limits, *, intercept: bool) -> Solution:
    program, ridged = limits.program(), limits.ridge is not None
    sample = sample_of(rows)
    found = minimise(sample, program, intercept=intercept, ridged=ridged)
    found = differentiable(found, rows, program, intercept=intercept, ridged=ridged)
    coef, status = found.coef[0], found.status[0]

    # Every minimum has the same fit, so two differ by a dependence among the features in `loose`.
    rise, fall = loose_features(found, program)
    loose = rise | fall
    last = last_solve(rows, sample, limits.ridge, loose, intercept=intercept)
    parked = found.point.parked[0].any()
    suspect = loose & (~last.estimable | (parked & (program.ridge == 0)))

    def look(_: Array) -> Array:
        return is_flat(sample, program, rise & suspect, fall & suspect, intercept=intercept)

    flat = when(suspect.any() & (status == Status.OK.value), look, xp.zeros_like(parked))

    # If no penalty or limit acts on them, the solver's own choice is one too: that of least norm.
    untouched = xp.where(loose, program.slope[0] == 0, coef == 0).all() & (not len(program.target))
    within = xp.all((program.lower <= last.coef) & (last.coef <= program.upper))
    shortest = flat & untouched & within
    rss = xp.where(shortest, last.rss, found.rss[0])
    solution = replace(
        last,
        coef=xp.where(shortest, onto_kinks(last.coef, found.scaled, program), coef),
        intercept=xp.where(shortest, last.intercept, found.intercept[0]),
        rss=rss,
        estimable=~(flat & suspect),
        intercept_estimable=~flat | last.intercept_estimable,
        error_bound=xp.where(shortest, last.error_bound, error_bound(found)[0]),
        status=xp.where(flat, Status.RANK_DEFICIENT.value, xp.zeros_like(last.status)),
        geometry=replace(last.geometry, residual_norm=root(rss), columns=xp.ones_like(loose)),
    )
    return when(status != Status.OK.value, _unsolved, solution, last, status)


def _unsolved(_: Solution, last: Solution, status: Array) -> Solution:
    """The solver has said what an empty problem gives. Any other fault makes that NaN."""
    for fault in (Status.INVALID_INPUT, Status.NOT_CONVERGED):
        last = failed(last, status == fault.value, fault)
    return last


def _warn_if_not_unique(solution: Solution, problem: Problem) -> None:
    """As `fit` does, say nothing of a problem that has no more rows than columns."""
    undetermined = np.flatnonzero(~np.asarray(solution.estimable)).tolist()
    if undetermined and np.asarray(solution.n_obs) > problem.x.shape[1]:
        names = problem.feature_names
        columns = listing([label(names, at) for at in undetermined])
        advice = advise_on_rank(solution.geometry, names, undetermined, problem.spelling)
        warnings.warn(
            f"The solution is not unique: the data do not determine the terms of "
            f"column{'s' * (len(undetermined) > 1)} {columns}. This is one of the solutions, which "
            f"all give the same fitted values. {advice}",
            RankWarning,
            stacklevel=caller_level(),
        )
