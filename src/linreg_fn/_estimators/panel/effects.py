"""Fixed effects: `demean`, `group_effects` and `fit_effects`."""

from dataclasses import replace

import numpy as np
from jax import Array

from linreg_fn._data.arguments import Weights
from linreg_fn._data.labels import Labels
from linreg_fn._data.reading import check_indexes, read_table
from linreg_fn._data.rows import Rows, read_penalty, read_rows, rows_of
from linreg_fn._data.status import is_fault
from linreg_fn._data.table import ArrayLike, Table
from linreg_fn._estimators.panel.identification import regress
from linreg_fn._estimators.panel.within import Effects, NumGroups, absorb, read_ways
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._runtime.linear import linear
from linreg_fn._runtime.namespace import invalidate
from linreg_fn._solver.conclusion import conclude, linear_in_y
from linreg_fn._solver.estimator import Estimator
from linreg_fn._solver.fit import Fit

EFFECTS = Estimator(
    name="effects",
    no_leverages="a fit with fixed effects keeps none: they depend on the absorbed dummies",
    same_rows=(
        "Pass the same x, y and weights as to `fit_effects`, and its groups as effects=groups. "
        "Without effects=, x and y must be demeaned, as by demean(x, groups, weights=weights)."
    ),
)


def demean(
    a: ArrayLike,
    groups: Labels,
    *,
    weights: Weights = None,
    num_groups: NumGroups = None,
) -> Array:
    """`a` less its least-squares fit on a dummy for every level of `groups`.

    With one way that is `a` less its group's mean. No dummy is formed. The result is
    differentiable in `a` and `weights`, to any order. A column that the effects absorb is 0.

    Args:
        a: `(n,)` or `(n, k)`.
        groups: `(n,)`, or `(n, q)` for q ways: labels such as text, numbers, dates or categories.
            When traced they are codes, from 0 to num_groups − 1.
        weights: `(n,)` precision weights, a boolean mask, or `Counts`. A row of weight zero moves
            no effect, and may hold NaN or lack a label. It gets its residual from the live rows'
            effects, or 0 if it has none.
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
    rows = _read_targets(a, groups, weights)
    ways = read_ways(groups, num_groups, rows)

    def of(y: Array) -> Array:
        within, _ = absorb(replace(rows, y=y), ways)
        return _returned(within.y, within.status, single=not rows.source.outputs)

    return linear(of, rows.y)


def group_effects(
    a: ArrayLike,
    groups: Labels,
    *,
    weights: Weights = None,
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
        For each way, `(levels,)` or `(levels, k)`, in the order of `numpy.unique` over its labels.
        With `num_groups`, numbers are codes, and index it directly.

    Raises:
        ValueError: As `demean` does.

    Examples:
        >>> from linreg_fn import group_effects
        >>> groups = [["a", "early"], ["a", "late"], ["b", "early"], ["b", "late"]]
        >>> [way.tolist() for way in group_effects([1, 3, 10, 14], groups)]
        [[0.5, 10.5], [0.0, 3.0]]
    """
    rows = _read_targets(a, groups, weights)
    ways = read_ways(groups, num_groups, rows)

    def of(y: Array) -> tuple[Array, ...]:
        within, effects = absorb(replace(rows, y=y), ways)
        return _returned_effects(effects, within.status, single=not rows.source.outputs)

    return linear(of, rows.y)


def fit_effects(
    x: ArrayLike,
    y: ArrayLike,
    groups: Labels,
    *,
    weights: Weights = None,
    num_groups: NumGroups = None,
    ridge: ArrayLike = 0.0,
    columns: ArrayLike | None = None,
) -> Fit:
    """Fit y ≈ x·coef + an effect for each level of `groups`, without forming the dummies.

    It is the fit of `demean(y)` on `demean(x)` with no intercept, so `predict` takes demeaned
    features. The covariances take the data as they are here, with `effects=groups`. The slopes,
    their derivatives and their classical, HC0, HC1 and clustered errors are those of the regression
    on the dummies.

    A feature is not estimable if the effects and the other features leave no more of it than the
    projection's error: 16·eps of its norm before, plus (256 + s)·eps of its norm after. The s steps
    of the iteration are 0 for one way, and some tens on a well-connected panel. A feature
    that has a ridge is estimable.

    Args:
        x: Features, `(n,)` or `(n, p)`.
        y: Targets, `(n,)` or `(n, k)`.
        groups: As in `demean`.
        weights: As in `fit`.
        num_groups: As in `demean`.
        ridge: The penalty of the slopes, a scalar or one value a feature. The effects have none.
        columns: As in `fit`.

    Returns:
        The model of the slopes. `absorbed` is the rank of the dummies: exact for one way, for two,
        and for nested ones, and otherwise an upper bound.

    Raises:
        ValueError: As `demean` does, and if a ridge is negative. A traced call reports faults in
            `Fit.status`.

    Warns:
        RankWarning: If a feature of concrete data is not estimable.

    Examples:
        >>> from linreg_fn import fit_effects
        >>> model = fit_effects([1, 2, 5, 7], [12, 14, 0, 4], ["a", "a", "b", "b"])
        >>> model.coef.tolist(), int(model.absorbed)
        ([2.0], 2)
    """
    rows = read_rows(x, y, weights, columns=columns, groups=groups)
    penalty = read_penalty(ridge, rows)
    ways = read_ways(groups, num_groups, rows)
    model = linear_in_y(lambda rows: regress(absorb(rows, ways)[0], penalty), rows)
    return conclude(model, rows.source, EFFECTS, ridge=penalty)


def _read_targets(a: object, groups: object, weights: object) -> Rows:
    """`a` as the outputs of rows that have no features."""
    table = read_table(a, "a")
    table.check_fixed()
    if table.values.ndim not in (1, 2):
        raise ValueError(f"a must have shape (n,) or (n, k), not {table.values.shape}.")
    check_indexes(a=a, groups=groups, weights=weights)
    return rows_of(Table("a", np.zeros((len(table.values), 0), table.values.dtype)), table, weights)


@at_once
def _returned(values: Array, status: Array, *, single: bool) -> Array:
    return _shaped(values, status, single)


@at_once
def _returned_effects(effects: Effects, status: Array, *, single: bool) -> tuple[Array, ...]:
    return tuple(_shaped(way, status, single) for way in effects.by_way())


def _shaped(values: Array, status: Array, single: bool) -> Array:
    """In the shape of `a`, and NaN after a fault."""
    return invalidate(values[:, 0] if single else values, is_fault(status))
