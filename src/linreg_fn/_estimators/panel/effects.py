"""Fixed effects: `demean`, `group_effects` and `fit_effects`."""

import math
from functools import partial

import numpy as np
from jax import Array

from linreg_fn._estimators.panel.arguments import NumGroups, raise_faults, read_columns, read_ways
from linreg_fn._estimators.panel.conclusion import conclude
from linreg_fn._estimators.panel.connection import normalised
from linreg_fn._estimators.panel.dummies import Ways
from linreg_fn._estimators.panel.identification import projected, solve_identified
from linreg_fn._estimators.panel.within import Within, clean, within
from linreg_fn._inputs import ArrayLike, Labels, Numbers, Status, Table, check_indexes, read_problem
from linreg_fn._model import Fit
from linreg_fn._numerics import at_once, xp


def demean(
    a: ArrayLike,
    groups: Labels,
    *,
    weights: ArrayLike | None = None,
    num_groups: NumGroups = None,
) -> Array:
    """`a` less its least-squares fit on a dummy for every level of `groups`.

    With one way that is `a` less its group's mean. No dummy is formed. The result is
    differentiable in `a` and `weights`, to any order. A column that the effects absorb is 0.

    Args:
        a: `(n,)` or `(n, k)`.
        groups: `(n,)`, or `(n, q)` for q ways: labels such as text, numbers, dates or categories.
            When traced they are codes, from 0 to num_groups − 1.
        weights: `(n,)` precision weights, or a boolean mask. A row of weight zero moves no effect,
            and may hold NaN or lack a label. It gets its residual from the live rows' effects, or
            0 if it has none.
        num_groups: The number of levels, as one integer or one for each way. It is needed only if
            `groups` is traced, and is then static. It makes numbers codes.

    Returns:
        An array of the shape of `a`.

    Raises:
        ValueError: If shapes disagree, a live row holds NaN or inf or lacks a label, a weight is
            negative, no row is live, or the iteration does not converge. A traced call gives NaN
            for all but the first, and zeros if no row is live.

    Examples:
        >>> from linreg_fn import demean
        >>> demean([1, 3, 10, 14], ["a", "a", "b", "b"]).tolist()
        [-1.0, 1.0, -2.0, 2.0]
    """
    table, row_weights = read_columns(a, groups, weights)
    ways = read_ways(groups, num_groups, len(table.values), row_weights)
    return _residual(take_out_effects([table], row_weights, ways), single=table.values.ndim == 1)


def group_effects(
    a: ArrayLike,
    groups: Labels,
    *,
    weights: ArrayLike | None = None,
    num_groups: NumGroups = None,
) -> tuple[Array, ...]:
    """The coefficients of the dummies in the fit that `demean` takes out, for each way.

    Only a row's sum of effects is unique. So each way after the first has 0 at its first level,
    and the second has 0 at its first level in each connected set. A level with no live row has 0.
    For the effects of a model, pass `y - predict(model, x)`.

    Args:
        a: `(n,)` or `(n, k)`.
        groups: As in `demean`.
        weights: As in `demean`.
        num_groups: As in `demean`.

    Returns:
        For each way, `(levels,)` or `(levels, k)`, in the order of `fit_groups`: codes index it
        directly, and labels come in the order of `numpy.unique`. Numbers that `fit_groups` would
        refuse as codes, such as negative ones or long ids, are labels.

    Raises:
        ValueError: As `demean` does.

    Examples:
        >>> from linreg_fn import group_effects
        >>> groups = [["a", "early"], ["a", "late"], ["b", "early"], ["b", "late"]]
        >>> [way.tolist() for way in group_effects([1, 3, 10, 14], groups)]
        [[0.5, 10.5], [0.0, 3.0]]
    """
    table, row_weights = read_columns(a, groups, weights)
    ways = read_ways(groups, num_groups, len(table.values), row_weights, keep_codes=True)
    return _effects(take_out_effects([table], row_weights, ways), single=table.values.ndim == 1)


def fit_effects(
    x: ArrayLike,
    y: ArrayLike,
    groups: Labels,
    *,
    weights: ArrayLike | None = None,
    num_groups: NumGroups = None,
) -> Fit:
    """Fit y ≈ x·coef + an effect for each level of `groups`, without forming the dummies.

    It is the fit of `demean(y)` on `demean(x)` with no intercept, so `predict` and the covariances
    take demeaned data. The slopes, their derivatives and their classical, HC0, HC1 and clustered
    errors are those of the regression on the dummies.

    A feature is not estimable if the effects and the other features leave no more of it than the
    projection's error: 16·eps of its norm before, plus (256 + s)·eps of its norm after. The s steps
    of the iteration are 0 for one way, and some tens on a well-connected panel.

    Args:
        x: Features, `(n,)` or `(n, p)`.
        y: Targets, `(n,)` or `(n, k)`.
        groups: As in `demean`.
        weights: As in `fit`.
        num_groups: As in `demean`.

    Returns:
        The model of the slopes. `absorbed` is the rank of the dummies: exact for one and two ways,
        and for more an upper bound that takes one off for each further way.

    Raises:
        ValueError: As `demean` does. A traced call reports faults in `Fit.status`.

    Warns:
        RankWarning: If a feature of concrete data is not estimable.

    Examples:
        >>> from linreg_fn import fit_effects
        >>> model = fit_effects([1, 2, 5, 7], [12, 14, 0, 4], ["a", "a", "b", "b"])
        >>> model.coef.tolist(), int(model.absorbed)
        ([2.0], 2)
    """
    problem = read_problem(x, y, weights)
    check_indexes(x=x, y=y, groups=groups, weights=weights)
    ways = read_ways(groups, num_groups, len(problem.x), problem.weights)
    rows = take_out_effects(problem.tables, problem.weights, ways)
    features, targets = projected(rows.projection, widths=widths(problem.tables))
    solution = solve_identified(features, targets, rows.weights, intercept=False)
    return conclude(problem, solution, rows.status, rows.absorbed, "effects")


def take_out_effects(tables: list[Table], weights: Numbers | None, ways: Ways) -> Within:
    """The within transformation of several arguments at once. Concrete faults raise."""
    rows = clean([table.values for table in tables], weights, ways)
    raise_faults(rows.status, tables, weights, ways)
    result = within(rows)
    raise_faults(result.status, tables, weights, ways)
    return result


def widths(tables: list[Table]) -> tuple[int, ...]:
    """The number of columns in each."""
    return tuple(math.prod(table.values.shape[1:]) for table in tables)


@partial(at_once, static_argnames=["single"])
def _residual(rows: Within, *, single: bool) -> Array:
    return _returned(rows.projection.residual, rows.status, single)


@partial(at_once, static_argnames=["single"])
def _effects(rows: Within, *, single: bool) -> tuple[Array, ...]:
    effects = normalised(rows.projection.effects, rows.ways, rows.references)
    return tuple(_returned(way, rows.status, single) for way in effects)


def _returned(values: Array, status: Array, single: bool) -> Array:
    """NaN after a fault, by a product so that derivatives are too; and in the shape of `a`."""
    one = np.ones((), values.dtype)
    usable = (status == Status.OK.value) | (status == Status.EMPTY.value)
    return (values[:, 0] if single else values) * xp.where(usable, one, one * np.nan)
