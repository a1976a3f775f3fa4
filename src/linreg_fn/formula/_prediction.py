"""The fitted function, terms and effects together, and its value in new rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from linreg_fn._estimators.panel import group_effects
from linreg_fn._model import Fit, geometry
from linreg_fn.formula._design import Design
from linreg_fn.formula._factors import Learnt, recompute, unseen_levels
from linreg_fn.formula._frames import Data, Floats, Mask
from linreg_fn.formula._groups import Codes, combine
from linreg_fn.formula._rows import direct_columns, union
from linreg_fn.formula._sample import Sample

# A null vector is computed, and is granted half the digits.
_NULL_TOLERANCE = np.finfo(np.float64).eps ** 0.5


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
    """One way of fixed effects: its factors, and the pandas index of its levels."""

    factors: list[Learnt]
    levels: Any


class NewRows(NamedTuple):
    """The regressors and the effects' codes of the rows that are `complete`."""

    complete: Mask
    x: Floats
    groups: Codes | None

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
    """

    columns: list[str]
    factors: list[Learnt]
    design: Design
    effects: Mapping[str, Effect]

    def read(self, frame: Data) -> NewRows:
        """Encode the rows that have all their values."""
        columns = frame.columns(self.columns)
        labels = [factor for effect in self.effects.values() for factor in effect.factors]
        needed = direct_columns([factor.expression for factor in self.factors + labels], columns)
        complete = ~union({name: columns[name].isna().to_numpy() for name in needed}, len(frame))
        if complete.any():
            values = {f.expression.text: recompute(f, columns, complete) for f in self.factors}
            groups = {
                f.expression.text: recompute(f, columns, complete, as_labels=True) for f in labels
            }
            gaps = {name: each.undefined() for name, each in (values | groups).items()}
            defined = ~union(gaps, int(complete.sum()))
            complete[np.flatnonzero(complete)[~defined]] = False
        if not complete.any():
            nothing = np.empty((0, len(self.effects)), np.int32)
            return NewRows(complete, np.empty((0, len(self.design.names))), nothing)
        values = {name: each.take(defined) for name, each in values.items()}
        codes = [
            _find(name, effect, [groups[f.expression.text].data[defined] for f in effect.factors])
            for name, effect in self.effects.items()
        ]
        x = self.design.encode(values, int(complete.sum()))
        return NewRows(complete, x, np.column_stack(codes) if codes else None)


def solutions(model: Fit, sample: Sample) -> tuple[Linear, Linear]:
    """The fitted function, and a generic one that is 0 in every row of the fit.

    Any multiple of the second can be added to the first, so the data determine a prediction exactly
    where the second is 0. Its slopes are the fit's null vector v. Its effects are random ones α,
    less the effects that fit x·v + α, which they do exactly.
    """
    fitted = Linear(float(model.intercept), np.asarray(model.coef), [])
    v = np.asarray(geometry(model).null_vector)
    if sample.groups is None:
        return fitted, Linear(-float(np.asarray(geometry(model).x_mean) @ v), v, [])
    if v.any():
        v = v / ((np.abs(sample.x) @ np.abs(v)).max() or 1)
    generator = np.random.default_rng(0)
    random = [generator.standard_normal(codes.max() + 1) for codes in sample.groups.T]
    targets = [sample.y - fitted(sample.x, None), Linear(0, v, random)(sample.x, sample.groups)]
    found = group_effects(np.column_stack(targets), sample.groups, weights=sample.weights)
    effects = [np.asarray(way) for way in found]
    null = [alpha - way[:, 1] for alpha, way in zip(random, effects, strict=True)]
    return fitted._replace(effects=[way[:, 0] for way in effects]), Linear(0, v, null)


def is_determined(null: Linear, rows: NewRows) -> Mask:
    """Whether the data of the fit determine each row's prediction."""
    # The random effects are of size 1, and so is what cancelled in those of `null`.
    constant = abs(null.intercept) + bool(null.effects)
    size = Linear(constant, np.abs(null.coef), [np.abs(way) for way in null.effects])
    limit = _NULL_TOLERANCE * size(np.abs(rows.x), rows.groups)
    return np.abs(null(rows.x, rows.groups)) <= limit


def _find(name: str, effect: Effect, labels: list[Any]) -> Codes:
    """The codes of the fit for new rows. Their labels are known, but not each combination is."""
    codes, levels = combine(labels)
    positions: Codes = effect.levels.get_indexer(levels)
    if (positions < 0).any():
        raise unseen_levels(name, levels[positions < 0].tolist(), effect.levels.tolist())
    return positions[codes]
