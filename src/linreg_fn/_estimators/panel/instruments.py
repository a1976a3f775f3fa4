"""Instrumental variables: `fit_iv`."""

from dataclasses import replace
from functools import partial

from jax import Array

from linreg_fn._estimators.panel.arguments import (
    NumGroups,
    raise_faults,
    read_instrumented,
    read_ways,
)
from linreg_fn._estimators.panel.conclusion import conclude
from linreg_fn._estimators.panel.effects import take_out_effects, widths
from linreg_fn._estimators.panel.identification import (
    Columns,
    as_given,
    fit_on_nothing,
    fitted_noise,
    independent_columns,
    projected,
    solve_identified,
)
from linreg_fn._estimators.panel.within import clean
from linreg_fn._inputs import ArrayLike, Labels, check_flag, check_indexes
from linreg_fn._model import Fit
from linreg_fn._numerics import at_once, stop_gradient, xp
from linreg_fn._numerics.linalg import epsilon, matmul
from linreg_fn._solver import Solution, least_squares


def fit_iv(
    x: ArrayLike,
    y: ArrayLike,
    z: ArrayLike,
    *,
    groups: Labels | None = None,
    weights: ArrayLike | None = None,
    num_groups: NumGroups = None,
    intercept: bool = True,
) -> Fit:
    """Two-stage least squares: the fit of `y` on x̂, the projection of `x` on the instruments.

    Residuals are y − intercept − x·coef, and `infer` gives the classical errors of 2SLS. The other
    covariances need `instruments=z`. The result is differentiable in `x`, `y`, `z` and `weights`.

    A regressor is not estimable if the other columns of x̂ leave no more of its own than rounding
    could: about 256·eps of the norm that it had before the projection. A redundant instrument is
    harmless.

    Args:
        x: All the regressors, `(n,)` or `(n, p)`.
        y: Targets, `(n,)` or `(n, k)`.
        z: All the instruments, the exogenous regressors among them: `(n,)` or `(n, m)`, m ≥ p.
        groups: Fixed effects, as in `demean`. They take the place of the intercept, and `predict`
            and the covariances then take `x`, `y` and `instruments` demeaned.
        weights: As in `fit`.
        num_groups: As in `demean`.
        intercept: Whether both stages have one. Static under `jit`.

    Raises:
        ValueError: If there are fewer instruments than regressors, and as `fit` and `demean` do.

    Warns:
        RankWarning: If concrete instruments do not identify every regressor.

    Examples:
        >>> from linreg_fn import fit_iv
        >>> fit_iv([1, 3, 4, 8], [4, 2, 9, 13], [0, 0, 1, 1])
        Fit(coef=[2], intercept=-1, n_obs=4, rank=2, error_bound=..., status=OK)
    """
    intercept = check_flag(intercept, "intercept") and groups is None
    problem, instruments = read_instrumented(x, y, z, weights)
    check_indexes(x=x, y=y, z=z, groups=groups, weights=weights)
    tables = [*problem.tables, instruments]
    if groups is None:
        if num_groups is not None:
            raise ValueError("num_groups was given without groups.")
        rows = clean([table.values for table in tables], problem.weights, ())
        raise_faults(rows.status, tables, problem.weights, ())
        about = fit_on_nothing(rows.columns, rows.weights, intercept).geometry
        columns = as_given(rows.columns, about, widths=widths(tables))
        row_weights, status, absorbed = rows.weights, rows.status, about.absorbed
    else:
        ways = read_ways(groups, num_groups, len(problem.x), problem.weights)
        demeaned = take_out_effects(tables, problem.weights, ways)
        columns = projected(demeaned.projection, widths=widths(tables))
        row_weights, status, absorbed = demeaned.weights, demeaned.status, demeaned.absorbed
    solution = _two_stages(*columns, weights=row_weights, intercept=intercept)
    return conclude(problem, solution, status, absorbed, "instruments")


def _two_stages(x: Columns, y: Columns, z: Columns, *, weights: Array, intercept: bool) -> Solution:
    kept = independent_columns(z, weights, intercept)
    first = least_squares(z.values, x.values, weights, None, intercept=intercept, columns=kept)
    second = solve_identified(_fitted(first, z, x), y, weights, intercept)
    return _with_rss(second, fit_on_nothing(_residual(second.coef, x, y), weights, intercept))


@partial(at_once, intermediate=True)
def _fitted(first: Solution, z: Columns, x: Columns) -> Columns:
    """x̂, measured from its mean so that an offset costs no digits.

    An exogenous regressor is its own projection, and keeps its own bits. Its derivatives are still
    those of the projection, since x may move while z does not.
    """
    fitted = matmul(z.values - z.mean[None], first.coef)
    fixed, first, z, given = stop_gradient((fitted, first, z, x))
    exogenous = first.geometry.residual_norm <= epsilon(fixed) * given.spread
    return x._replace(
        values=xp.where(exogenous[None], given.values, fixed) + (fitted - fixed),
        noise=xp.where(exogenous, given.noise, fitted_noise(first, z, given)),
    )


@partial(at_once, intermediate=True)
def _residual(coef: Array, x: Columns, y: Columns) -> Array:
    return (y.values - y.mean[None]) - matmul(x.values - x.mean[None], coef)


def _with_rss(solution: Solution, of_residual: Solution) -> Solution:
    geometry = replace(solution.geometry, residual_norm=of_residual.geometry.residual_norm)
    return replace(solution, rss=of_residual.rss, geometry=geometry)
