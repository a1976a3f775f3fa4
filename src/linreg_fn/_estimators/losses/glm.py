"""`fit_glm`: logistic and Poisson regression."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._data.arguments import Weights
from linreg_fn._data.faults import Source, check_status
from linreg_fn._data.labels import Labels, first_live
from linreg_fn._data.reading import check_flag
from linreg_fn._data.rows import Rows, read_penalty
from linreg_fn._data.status import Status, caller_level
from linreg_fn._data.table import ArrayLike, describe_row
from linreg_fn._estimators.losses.families import FAMILIES, Family, least_mean
from linreg_fn._estimators.losses.newton import concluded, minimise
from linreg_fn._estimators.losses.problem import Problem, problem_of
from linreg_fn._estimators.losses.reading import read_one_output
from linreg_fn._estimators.losses.separation import Separation, in_finite_levels
from linreg_fn._estimators.panel.dummies import Ways
from linreg_fn._estimators.panel.effects import EFFECTS
from linreg_fn._estimators.panel.identification import sensitivity_of
from linreg_fn._estimators.panel.within import NumGroups, read_ways
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.linalg import epsilon
from linreg_fn._runtime.namespace import as_operand, stop_gradient, xp, zero_unless
from linreg_fn._runtime.placement import is_numpy, is_readable, is_traced
from linreg_fn._solver.conclusion import conclude
from linreg_fn._solver.estimator import Estimator
from linreg_fn._solver.fit import Fit, Minimum, geometry, updated
from linreg_fn._solver.least_squares import SMALL

_SAME_ROWS = "Pass the same x, y, weights and offset as to `fit_glm`, in the same order."
_NO_PREDICTION = (
    "it keeps no fixed effects. The model of linreg_fn.formula.glm does, and predicts with them"
)


def _estimator(family: Family, *, effects: bool) -> Estimator:
    return Estimator(
        name=family.name + " with effects" * effects,
        loss=family.name,
        inverse_link=family.mean,
        no_leverages=EFFECTS.no_leverages if effects else None,
        no_prediction=_NO_PREDICTION if effects else None,
        same_rows=_SAME_ROWS + " Pass its groups as effects=groups." * effects,
    )


# By family, and by whether there are fixed effects.
GLMS = {
    (name, effects): _estimator(family, effects=effects)
    for name, family in FAMILIES.items()
    for effects in (False, True)
}


class Solution(NamedTuple):
    """A fit in the form of the package's insides, its η, and why it may have failed."""

    fit: Fit
    eta: Float[Array, " n"]
    separation: Separation


def fit_glm(
    x: ArrayLike,
    y: ArrayLike,
    family: Literal["logistic", "poisson"],
    *,
    weights: Weights = None,
    offset: ArrayLike | None = None,
    ridge: ArrayLike = 0.0,
    groups: Labels | None = None,
    num_groups: NumGroups = None,
    columns: ArrayLike | None = None,
    intercept: bool = True,
) -> Fit:
    """Fit a logistic or Poisson regression, by minimising deviance + Σ ridgeⱼ·coefⱼ².

    The linear predictor is η = offset + intercept + x·coef, and the mean of y is 1/(1 + e^−η) or
    e^η. The result is the minimum to rounding, so there is no tolerance to choose. It is
    differentiable in `x`, `y`, `weights`, `offset` and `ridge`, to any order.

    Args:
        x: As for `fit`, but not sparse.
        y: `(n,)`. For "logistic" it is from 0 to 1: an outcome, or the share of successes. For
            "poisson" it is any number from 0.
        family: "logistic" or "poisson". Static under `jit`.
        weights: As for `fit`. Those of a logistic fit are the numbers of trials.
        offset: `(n,)`, a part of η that is known, such as the logarithm of an exposure. `predict`
            and the covariances then need one too.
        ridge: As for `fit`.
        groups: Labels of fixed effects, as in `fit_effects`. They take the intercept's place, and
            no ridge. A level whose effect is infinite is dropped, and `n_obs` leaves its rows out.
        num_groups: As in `fit_effects`.
        columns: As for `fit`.
        intercept: As for `fit`.

    Returns:
        The model, with its `deviance`. Its `rss` is that of y less its mean.

    Raises:
        ValueError: As `fit` does; if a live y is outside its family's range; if the data are
            separated, so that no finite solution exists; or if the steps do not converge. A traced
            call has the status `INVALID_INPUT`, `SEPARATED` or `NOT_CONVERGED`.

    Warns:
        RankWarning: As `fit` does.
        UserWarning: If a concrete call drops a level of `groups`.

    Examples:
        The odds are 1 to 3 at x = 0, and 2 to 1 at x = 1.

        >>> from linreg_fn import fit_glm, predict
        >>> model = fit_glm([0, 0, 0, 0, 1, 1, 1], [0, 1, 0, 0, 1, 1, 0], "logistic")
        >>> print(f"{model.intercept:.4f}, {model.coef[0]:.4f}, {predict(model, [0])[0]:.2f}")
        -1.0986, 1.7918, 0.25
    """
    intercept, chosen = check_flag(intercept, "intercept"), read_family(family)
    rows, known = read_one_output("fit_glm", x, y, weights, offset, columns, groups=groups)
    penalty = read_penalty(ridge, rows)
    if groups is None and num_groups is not None:
        raise ValueError("num_groups was given without groups.")
    ways = () if groups is None else read_ways(groups, num_groups, rows)
    check_range(chosen, rows)
    problem, dropped = pose(rows, known, penalty, ways, chosen, intercept=intercept)
    check_posed(problem, rows.source)
    found = solve_glm(problem, chosen)
    explain = partial(why, found, rows.source)
    model = conclude(
        found.fit, rows.source, GLMS[family, bool(ways)], ridge=penalty, explain=explain
    )
    if not is_traced(model, dropped) and (count := int(dropped)):
        warnings.warn(
            f"Dropped {count:,} row{'s' * (count > 1)}, in levels of groups whose effect is "
            "infinite: every y in such a level is at one edge of its range. n_obs leaves them out.",
            stacklevel=caller_level(),
        )
    return model


def read_family(family: object) -> Family:
    """The argument `family`."""
    if not (isinstance(family, str) and family in FAMILIES):
        raise ValueError(f'family must be "logistic" or "poisson", not {family!r:.40}.')
    return FAMILIES[family]


def check_range(family: Family, rows: Rows, name: str = "y") -> None:
    """Raise if a live row of a concrete y is finite, and outside the range."""
    if not is_readable(rows.y):
        return
    y = np.asarray(rows.y)[:, 0]
    index = rows.source.tables[1].row_labels if rows.source.tables else None
    for row in first_live(~np.asarray(family.admits(y)) & np.isfinite(y), rows.weights):  # type: ignore[arg-type]
        raise ValueError(
            f"Found {y[row]:g} in {describe_row(row, index, name)}, but in a {family.name} fit it "
            f"must be {family.range}."
        )


@intermediate
def pose(
    rows: Rows,
    offset: Array | None,
    ridge: Array | None,
    ways: Ways,
    family: Family,
    *,
    intercept: bool,
) -> tuple[Problem, Float[Array, ""]]:
    """The problem without the levels whose effect is infinite, and how many rows those have."""
    problem = problem_of(
        rows, offset, ridge, ways, family.admits(rows.y[:, 0]), intercept=intercept
    )
    rows, live = problem.rows, problem.live
    if not ways:
        return problem, xp.zeros_like(rows.y, shape=())
    kept = in_finite_levels(problem.ways, family.sides(problem), live)
    dropped = live & ~kept
    none_left = (rows.status == Status.OK.value) & ~xp.any(kept)
    status = xp.where(none_left, Status.SEPARATED.value, rows.status)  # type: ignore[arg-type]
    rows = replace(rows, weights=zero_unless(rows.row_weights, ~dropped), status=status)
    return replace(problem, rows=rows), xp.sum(zero_unless(rows.row_counts, dropped))


def check_posed(problem: Problem, source: Source) -> None:
    """Raise what is known to be wrong, before a projection does so without the data's names."""
    if problem.rows.status is not None:
        check_status(problem.rows.status, source, problem, explain=_all_dropped)


@intermediate
def solve_glm(problem: Problem, family: Family) -> Solution:
    """The minimum, with the geometry of the least-squares problem that it solves."""
    # The last fit is one more step, which squares the error of the terms. The statistics of a large
    # problem may lose a third of their digits, as those of least squares may.
    end = minimise(problem, family, digits=1 if problem.rows.x.size <= SMALL else 2 / 3)
    problem, eta, y = end.problem, end.point.eta, problem.y
    model = problem.fit(family.working(problem, eta))
    pull, deviance = family.derivatives(y, eta)[0], problem.total(family.deviances(y, eta))
    # The last fit has squared the strain, and `least_mean` has a share in its Hessian.
    share = _share_of_floor(model, end.first, problem)
    lost = (model.rank < end.first.rank) | ~(share <= epsilon(share) ** (2 / 3))
    status = xp.where(
        lost & (end.status == Status.OK.value), Status.NOT_CONVERGED.value, end.status
    )
    end = end._replace(status=status, strain=end.strain**2 + share)
    minimum = Minimum(
        deviance=deviance,
        log_likelihood=family.saturated(problem) - deviance / 2,
        has_offset=problem.offset is not None,
    )
    model = updated(model, rss=xp.sum(problem.weigh(pull) * pull)[None])
    separation = end.separation
    if is_numpy(eta) and separation.found:
        separation = _in_fewest_terms(separation, problem, family)
    return Solution(concluded(model, end, pull, minimum), eta, separation)


def _in_fewest_terms(found: Separation, problem: Problem, family: Family) -> Separation:
    """Once all rows are predicted, any term can join in. So try the main ones alone."""
    features = found.features
    for count in (2**power for power in range(max(len(features) - 1, 0).bit_length())):
        columns = as_operand(np.isin(np.arange(len(found.moves)), features[:count]))
        fewer = minimise(replace(problem, rows=replace(problem.rows, columns=columns)), family)
        if fewer.separation.found and fewer.separation.rows >= found.rows:
            return fewer.separation
    return found


def _share_of_floor(model: Fit, first: Fit, problem: Problem) -> Float[Array, ""]:
    """A bound on the share of `least_mean` in the Hessian. Near 1, underflow has decided a term.

    That floor adds a multiple of the `first` fit's Gram matrix, so its share is at most a trace.
    """
    model, first, ridge = stop_gradient((model, first, problem.ridge))
    kept, given = geometry(model), geometry(first)
    tiny = float(np.finfo(model.n_obs.dtype).tiny)
    floor = xp.maximum(least_mean(model.n_obs), tiny * len(problem.rows) / given.weight_sum)
    of_terms = xp.sum((xp.sqrt(floor) * given.x_norm * sensitivity_of(model, ridge)) ** 2)
    return floor * given.weight_sum / kept.weight_sum + of_terms


def why(found: Solution, source: Source, status: Status) -> str | None:
    """The words for the faults of a concrete call."""
    if status == Status.SEPARATED:
        effects = not geometry(found.fit).has_intercept
        return found.separation.describe(source, effects=effects)
    if status == Status.NOT_CONVERGED:
        return (
            f"Newton's method did not converge in {found.eta.dtype}. A term is held only by means "
            "that underflow or by a tiny ridge, or the columns are nearly dependent. Look for a "
            "wild value of x or of the offset, bring y and the weights nearer to 1, or add a ridge."
        )
    return None


def _all_dropped(status: Status) -> str | None:
    if status != Status.SEPARATED:
        return None
    return (
        "The data are separated, so no finite solution exists: the fixed effects predict every "
        "row perfectly, as y is at one edge of its range throughout each level."
    )
