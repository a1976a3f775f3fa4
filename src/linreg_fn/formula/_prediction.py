"""The fitted function, terms and effects together, and its value in new rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from linreg_fn._estimators.panel.connection import cancelling
from linreg_fn._solver.fit import Fit, geometry
from linreg_fn.formula._design import Design
from linreg_fn.formula._expressions import Expression
from linreg_fn.formula._factors import Values, as_numbers
from linreg_fn.formula._frames import Data, Floats, Mask
from linreg_fn.formula._groups import Codes, combine
from linreg_fn.formula._learning import Learnt, recompute, unseen_levels
from linreg_fn.formula._regressions import ModelMatrix, Within
from linreg_fn.formula._selection import direct_columns, union
from linreg_fn.formula._time import Calendar

# A null vector is computed, and is granted half the digits.
_NULL_TOLERANCE = np.finfo(np.float64).eps ** 0.5
# Up to this many ways, the connected sets give every null vector of the dummies.
_WAYS_OF_SETS = 2


class Linear(NamedTuple):
    """The function intercept + x·coef + each way's effect at the row's level."""

    intercept: float
    coef: Floats
    effects: list[Floats]

    def __call__(self, x: Floats, groups: Codes | None) -> Floats:
        with np.errstate(all="ignore"):  # A new row may hold inf.
            total: Floats = self.intercept + x @ self.coef
        for way, effects in enumerate(self.effects):
            assert groups is not None
            total += effects[groups[:, way]]
        return total


class Effect(NamedTuple):
    """One way of fixed effects: its factors, and pandas indexes of its levels and lost ones."""

    factors: list[Learnt]
    levels: Any
    lost: Any = None


class NewRows(NamedTuple):
    """The regressors, the effects' codes and the offset of the rows that are `complete`."""

    complete: Mask
    x: Floats
    groups: Codes | None
    offset: Floats | float = 0.0

    def spread(self, values: Floats) -> Floats:
        """A value for every row, with NaN where one is incomplete."""
        result = np.full(len(self.complete), np.nan)
        result[self.complete] = values
        return result


class Encoding(NamedTuple):
    """What turns new data into the columns of the fit.

    Attributes:
        columns: The columns of data that it reads.
        factors: Those of the regressors.
        design: How they become regressors.
        effects: The fixed effects, by name.
        offsets: The terms whose coefficient is 1.
        calendar: What places the rows in time, if a factor goes by it.
    """

    columns: list[str]
    factors: list[Learnt]
    design: Design
    effects: Mapping[str, Effect]
    offsets: Sequence[Learnt] = ()
    calendar: Calendar | None = None

    def read(self, frame: Data) -> NewRows:
        """Encode the rows that have all their values."""
        labels = [factor for effect in self.effects.values() for factor in effect.factors]
        factors = [*self.factors, *self.offsets]
        telling = [name for f in factors + labels if f.trace is not None for name in f.trace.hashes]
        columns = frame.columns([*self.columns, *(name for name in telling if name in frame.names)])
        needed = direct_columns([factor.expression for factor in factors + labels], columns)
        complete = ~union({name: columns[name].isna().to_numpy() for name in needed}, len(frame))
        clock = None
        if self.calendar is not None:
            clock = self.calendar.place(columns, np.ones(len(frame), bool))
            complete &= clock.placed

        def values_of(some: list[Learnt], *, as_labels: bool) -> dict[str, Values]:
            """In the rows that are complete, which from now on are those that have them all."""
            values = {
                f.expression.text: recompute(f, columns, complete, as_labels=as_labels, clock=clock)
                for f in some
                if complete.any()
            }
            gaps = {name: each.undefined() for name, each in values.items()}
            complete[np.flatnonzero(complete)] = defined = ~union(gaps, int(complete.sum()))
            return {name: each.take(defined) for name, each in values.items()}

        # The effects come first, since a singleton may lie beyond the range of a spline.
        groups, codes = (
            values_of(labels, as_labels=True),
            np.zeros((len(frame), len(self.effects)), np.int32),
        )
        for way, (name, effect) in enumerate(self.effects.items() if complete.any() else ()):
            codes[complete, way] = _find(
                name, effect, [groups[f.expression.text].data for f in effect.factors]
            )
        complete &= (codes >= 0).all(axis=1)
        values = values_of(factors, as_labels=False)
        if not complete.any():
            return NewRows(complete, np.empty((0, len(self.design.names))), codes[complete])
        x = self.design.encode(values, int(complete.sum()))
        offset = total_offset([f.expression for f in self.offsets], values)
        return NewRows(complete, x, codes[complete] if self.effects else None, offset)


def total_offset(offsets: list[Expression], values: Mapping[str, Values]) -> Floats | float:
    """The sum of the terms whose coefficient is 1."""
    return sum((as_numbers(values[f.text], f"The offset {f.text!r}") for f in offsets), 0.0)


def random_effects(matrix: ModelMatrix) -> Linear:
    """Generic effects α. Their sums lie in a space only if all the dummies do."""
    generator, p = np.random.default_rng(0), matrix.x.shape[1]
    return Linear(0, np.zeros(p), [generator.standard_normal(way.count) for way in matrix.ways])


def sums_to_fit(alpha: Linear, matrix: ModelMatrix) -> list[Floats]:
    """The column of α's sums, if `solutions` needs the effects that fit it."""
    return [alpha(matrix.x, matrix.groups)] if len(alpha.effects) > _WAYS_OF_SETS else []


def solutions(
    model: Fit, matrix: ModelMatrix, within: Within, alpha: Linear
) -> tuple[Linear, Linear]:
    """The fitted function, and a generic one that is 0 in every row of the fit.

    Any multiple of the second can be added to the first, so the data determine a prediction exactly
    where the second is 0. Its slopes are the fit's null vector v. Its effects are generic ones
    that cancel in every row, less those that fit x·v, which they do exactly.

    For one way or two, the connected sets say which effects cancel. For more, they are α less the
    effects that fit its sums, which are the last column of `within.effects`.
    """
    effects: Any = within.effects
    idle: Any = alpha.effects
    if len(effects) > _WAYS_OF_SETS:
        idle = [a - way[:, -1] for a, way in zip(idle, effects, strict=True)]
    elif effects:
        idle = cancelling(idle, within.sets)
    coef, v, p = np.asarray(model.coef), np.asarray(geometry(model).null_vector), len(model.coef)
    if effects and v.any():
        v = v / ((np.abs(matrix.x) @ np.abs(v)).max() or 1)
    of_fit = [way[:, p] - way[:, :p] @ coef for way in effects]
    of_null = [a - way[:, :p] @ v for a, way in zip(idle, effects, strict=True)]
    constant = -float(np.asarray(geometry(model).x_mean) @ v)
    return Linear(float(model.intercept), coef, of_fit), Linear(constant, v, of_null)


def is_determined(null: Linear, rows: NewRows) -> Mask:
    """Whether the data of the fit determine each row's prediction."""
    # The random effects are of size 1, and so is what cancelled in those of `null`.
    constant = abs(null.intercept) + bool(null.effects)
    size = Linear(constant, np.abs(null.coef), [np.abs(way) for way in null.effects])
    limit = _NULL_TOLERANCE * size(np.abs(rows.x), rows.groups)
    return np.abs(null(rows.x, rows.groups)) <= limit


def _find(name: str, effect: Effect, labels: list[Any]) -> Codes:
    """The codes of the fit, or -1 for a singleton. Known labels may make a new combination."""
    codes, _, levels = combine(labels)
    assert levels is not None
    positions: Codes = effect.levels.get_indexer(levels)
    unseen: Any = levels[positions < 0]
    if len(unseen := unseen if effect.lost is None else unseen.difference(effect.lost, sort=False)):
        raise unseen_levels(name, unseen.tolist(), effect.levels.tolist())
    return positions[codes]
