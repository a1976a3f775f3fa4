"""`anova`: F tests of whole terms, or between nested models, under the model's covariance."""

from itertools import pairwise
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from scipy import special
from scipy.linalg import norm

from linreg_fn._data.rows import Rows
from linreg_fn._estimators.panel.noise import as_given
from linreg_fn._estimators.panel.within import absorb
from linreg_fn._solver.fit import Fit
from linreg_fn.formula._frames import Floats, Frame, Mask, write_frame
from linreg_fn.formula._margins import factors_of, marginal_contrasts
from linreg_fn.formula._model import LinearModel, check_models
from linreg_fn.formula._prediction import random_effects
from linreg_fn.formula._regressions import ModelMatrix, Within, residual_df, take_out_effects
from linreg_fn.formula._restrictions import f_statistic, left_over, restrictions, uncorrelated

# Residuals are computed, and their angles are granted half the digits.
_ANGLE = np.finfo(np.float64).eps ** 0.5
# A residual is off by a few eps of its terms. The effects' iteration may leave this many.
_ROUNDING = 1e4 * np.finfo(np.float64).eps
# That of a generic response. A small one might also have made a column of simulated data.
_SEED = 2_654_435_761


class _Test(NamedTuple):
    """A row of the table."""

    df: float
    sum_sq: float = np.nan
    f: float = np.nan
    p: float = np.nan


def anova(*models: LinearModel, type: Literal[1, 2, 3] | None = None) -> Frame:
    """The analysis of variance, as in R and car: a frame of `term`, `df`, `sum_sq`, `f` and `p`.

    One model has a row for each term, which is tested beside the fixed effects. With classical
    errors the last row is "Residuals". With others the tests are Wald's, and `sum_sq` is NaN. A
    test that the data or the covariance do not determine is NaN.

    Several models each have a row that tests it against the one before, under the covariance of
    the larger, so the first row is NaN. A classical test has the variance of the largest model. A
    step that adds fixed effects has only that test, and its `term` says so. With `ar`, a test takes
    the larger model's autoregression for known.

    Models of `glm` have only Wald's tests, as if their errors were not classical. There `f` is
    χ²/df, and `p` is that of χ².

    Args:
        *models: One model, or nested ones of the same rows.
        type: For one model, what a term is tested after. 1: the terms before it. 2: all that do
            not contain it. 3: all the others, as if every factor had sum-to-zero contrasts. The
            default is 1 with classical errors. With others it is 2, and 1 is refused.

    Raises:
        ValueError: If a model has instruments, or if the models are not nested or differ in their
            rows, family, response or weights.

    Examples:
        >>> import pandas as pd
        >>> from linreg_fn.formula import anova, lm
        >>> data = pd.DataFrame({"y": [1, 3, 6, 8], "g": ["p", "p", "q", "q"]})
        >>> anova(lm("y ~ g", data)).round(3)
                term  df  sum_sq     f      p
        0          g   1    25.0  12.5  0.072
        1  Residuals   2     4.0   NaN    NaN
    """
    check_models(models, "anova")
    if any(model._matrix.instruments is not None for model in models):
        raise ValueError(
            "anova is not defined with instruments, whose sums of squares do not add up. Use "
            'model.test("a = 0, b = 0").'
        )
    if type is not None and len(models) > 1:
        raise ValueError("type is for the terms of one model. Leave it out to compare several.")
    with jax.enable_x64(True):
        rows = _of_terms(models[0], type) if len(models) == 1 else _nested(models)
    columns = {name: np.array([getattr(test, name) for _, test in rows]) for name in _Test._fields}
    terms = np.array([term for term, _ in rows], str)
    return write_frame({"term": terms, **columns}, models[0]._library)


def _has_squares(model: LinearModel) -> bool:
    """Whether its tests are those of sums of squares."""
    return model._covariance is None and model._description.family is None


def _of_terms(model: LinearModel, kind: object) -> list[tuple[str, _Test]]:
    classical, about = _has_squares(model), model._description
    if kind is None:
        kind = 1 if classical else 2
    if isinstance(kind, bool) or not isinstance(kind, int | np.integer) or kind not in (1, 2, 3):
        raise ValueError(f"type must be 1, 2 or 3, not {kind!r:.40}.")
    if kind == 1 and not classical:
        lack = (
            f"a {about.family} model does not have"
            if about.family
            else f"needs classical errors, and those of the model are {about.covariance}"
        )
        raise ValueError(f"Type 1 splits the sum of squares, which {lack}. Use type=2 or type=3.")
    design, rows = model._encoding.design, []
    tester = _Tester(model, take_out_effects(model._matrix), {})
    factors = factors_of(model._encoding)
    contrasts = marginal_contrasts(model._encoding) if kind == 3 else {}
    for term in dict.fromkeys(design.terms):
        own, first = np.array(design.terms) == term, design.terms.index(term)
        if kind == 1:
            test = tester.columns(own, ~own & (np.arange(len(own)) > first))
        elif kind == 2:
            test = tester.columns(own, np.array([factors[first] < each for each in factors]))
        elif contrasts[term][:, ~own].any():
            test = tester.contrast(contrasts[term])
        else:
            test = tester.columns(own, np.zeros_like(own))
        rows.append((term, test))
    return rows + [("Residuals", _Test(residual_df(model.fit), float(model.fit.rss)))] * classical


class _Tester(NamedTuple):
    """Tests within one model. `fits` keeps those without some columns, by their mask."""

    model: LinearModel
    within: Within
    fits: dict[bytes, Fit]

    def columns(self, own: Mask, later: Mask) -> _Test:
        """The test of some columns after all the others, but for the `later` ones."""
        smaller, larger = self._without(own | later), self._without(later)
        if _has_squares(self.model):
            return _classical(smaller, larger, self.model.fit)
        errors, df = self.model._combinations, int(larger.rank - smaller.rank)
        if not df:
            return _Test(0)
        tested = self._leaving_out(own | later)
        if len(tested) == df:
            return _wald(self.model, tested)
        if np.isnan(f_statistic(errors, tested)):
            return _Test(df)
        return _wald(self.model, uncorrelated(errors, tested, self._leaving_out(later)))

    def contrast(self, rows: Floats) -> _Test:
        """The test of combinations of the columns. Contrasts of one's own may span fewer."""
        if (rank := np.linalg.matrix_rank(rows)) < len(rows):
            rows = np.linalg.svd(rows, full_matrices=False)[0][:, :rank].T @ rows
        return _wald(self.model, np.pad(rows, ((0, 0), (int(self.model._matrix.intercept), 0))))

    def _leaving_out(self, columns: Mask) -> Floats:
        """The restrictions under which the fit needs none of these columns."""
        full, matrix = self.model.fit, self.model._matrix
        df, estimable = int(full.rank - self._without(columns).rank), columns & full.estimable
        if estimable.sum() == df:
            return np.eye(len(columns) + matrix.intercept)[int(matrix.intercept) :][estimable]
        found = _restrictions(matrix._replace(x=matrix.x[:, ~columns]), matrix, df)
        assert found is not None
        return found[0]

    def _without(self, columns: Mask) -> Fit:
        if (key := columns.tobytes()) not in self.fits:
            self.fits[key] = self.within.regress(~columns) if columns.any() else self.model.fit
        return self.fits[key]


def _classical(before: Fit, after: Fit, largest: Fit) -> _Test:
    """The test of a fit against the one before. A step to a smaller one is negative, as in R."""
    df, change = residual_df(before) - residual_df(after), before.rss.item() - after.rss.item()
    sum_sq = np.float64(change if np.sign(df) * change > 0 else 0)
    with np.errstate(all="ignore"):  # A term that adds nothing has no test.
        f = sum_sq / df / (largest.rss.item() / residual_df(largest))
    return _Test(df, sum_sq, f, special.fdtrc(abs(df), residual_df(largest), f))


def _wald(model: LinearModel, contrast: Floats, value: Floats | float = 0.0) -> _Test:
    errors, df = model._combinations, len(contrast)
    f = f_statistic(errors, contrast, value)
    sum_sq = f * df * float(model.inference.sigma) ** 2 if _has_squares(model) else np.nan
    p = special.chdtrc(df, df * f) if np.isinf(errors.df) else special.fdtrc(df, errors.df, f)
    return _Test(df, sum_sq, f, float(p))


def _nested(models: tuple[LinearModel, ...]) -> list[tuple[str, _Test]]:
    largest = min((model.fit for model in models), key=residual_df)
    rows = [(models[0]._description.formula, _Test(np.nan))]
    for before, after in pairwise(models):
        _check_comparable(before, after)
        smaller, larger = sorted((before, after), key=lambda model: -residual_df(model.fit))
        _check_nested(smaller, larger)
        term, df = after._description.formula, residual_df(before.fit) - residual_df(after.fit)
        if _has_squares(larger) and larger._matrix.ar is None:
            test = _classical(before.fit, after.fit, largest)
        elif found := _restrictions(smaller._matrix, larger._matrix, abs(df)):
            test = _wald(larger, *found)._replace(df=df)
        elif larger._description.family:
            raise ValueError(
                f"The fixed effects of {larger._description.formula!r} have no covariance, so no "
                "Wald test can add them. Make them terms, as in C(year), or compare the models' "
                'statistics["deviance"].'
            )
        else:
            term += " (classical test: the fixed effects differ)"
            test = _classical(before.fit, after.fit, largest)
        rows.append((term, test))
    return rows


def _restrictions(
    smaller: ModelMatrix, larger: ModelMatrix, df: int
) -> tuple[Floats, Floats] | None:
    """Those on the terms of the larger that give the smaller, or None if they involve effects."""
    n, alpha = len(larger.y), random_effects(larger)
    sums_of_effects = [alpha(larger.x, larger.groups)] if alpha.effects else []
    offsets = [np.zeros(n) if each.offset is None else each.offset for each in (smaller, larger)]
    terms = np.column_stack([*[np.ones(n)] * larger.intercept, larger.x])
    outputs = np.column_stack([terms, offsets[0] - offsets[1], *sums_of_effects])
    arrays: Any = smaller.x, outputs, smaller.weights
    rows, ways = Rows(*arrays), smaller.ways
    noisy = absorb(rows, ways)[0] if ways else as_given(rows, intercept=smaller.intercept)
    left, target, of_effects = np.split(
        left_over(jax.device_get(noisy))[0], [terms.shape[1], terms.shape[1] + 1], axis=1
    )
    if of_effects.any():
        return None
    return restrictions(left, df, target[:, 0] if target.any() else None)


def _check_comparable(a: LinearModel, b: LinearModel) -> None:
    first, second = a._description, b._description
    both = f"{first.formula!r} and {second.formula!r}"
    same_mask = len(a.rows) != len(b.rows) or np.array_equal(a.rows, b.rows)
    one, other = a._matrix.as_given, b._matrix.as_given
    same_y = _same_response(one, other)
    counts = len(a.fitted), len(b.fitted)
    if (
        not same_mask
        or counts[0] != counts[1]
        or (first.response == second.response and not same_y)
    ):
        raise ValueError(
            f"{both} were fitted to different rows, {counts[0]} and {counts[1]} of them, so they "
            "cannot be tested against each other. Fit both to the rows that are in both, such as "
            "data[a.rows & b.rows]."
        )
    if first.family != second.family:
        raise ValueError(f"{both} have different families, so they cannot be tested together.")
    if len(a.statistics.get("ar", ())) != len(b.statistics.get("ar", ())):
        raise ValueError(f'{both} have different orders of ar. Compare their statistics["aic"].')
    if not same_y:
        raise ValueError(f"{both} have different responses, so they cannot be tested together.")
    if a.fit.n_obs != b.fit.n_obs or not np.array_equal(
        one.scaled(np.ones(counts[0])), other.scaled(np.ones(counts[0]))
    ):
        raise ValueError(f"{both} have different weights, so they cannot be tested together.")


def _same_response(a: ModelMatrix, b: ModelMatrix) -> bool:
    """But for the rounding of taking an offset out and putting it back."""
    if len(a.y) != len(b.y) or (a.offset is None and b.offset is None):
        return np.array_equal(a.y, b.y)
    parts = np.array(
        [a.y, -b.y, *(s * m.offset for s, m in ((1, a), (-1, b)) if m.offset is not None)]
    )
    return bool((np.abs(parts.sum(0)) <= 4 * np.finfo(float).eps * np.abs(parts).sum(0)).all())


def _check_nested(smaller: LinearModel, larger: LinearModel) -> None:
    """The residuals of the larger are orthogonal to all that it spans, the smaller's fit too."""
    (before, size_before), (residuals, size) = map(_ordinary_residuals, (smaller, larger))
    step = before - residuals
    allowance = _ROUNDING * (size_before + size) * (norm(residuals) + norm(step))
    if abs(residuals @ step) > _ANGLE * norm(residuals) * norm(step) + allowance:
        raise ValueError(
            f"{smaller._description.formula!r} is not nested in {larger._description.formula!r}, "
            'so no F test compares them. Compare their statistics["aic"].'
        )


def _ordinary_residuals(model: LinearModel) -> tuple[Floats, float]:
    """√weight·residual of least squares on its columns, and the norm of what cancels in that.

    An autoregression is left out. A family's working rows differ from model to model, and one of
    them may outweigh all others. So a generic response takes their place, on the scale of the link.
    """
    matrix, coef, residuals = model._matrix, np.asarray(model.fit.coef), model.residuals
    if matrix.outcomes is not None:
        y = np.random.default_rng(_SEED).standard_normal(len(residuals))
        y = y if matrix.offset is None else y - matrix.offset
        matrix = matrix._replace(y=y, weights=None, counts=None)
    if matrix.outcomes is not None or matrix.ar is not None:
        within = take_out_effects(matrix._replace(ar=None))
        rows, ordinary = within.rows, within.regress()
        coef = np.asarray(ordinary.coef[:, 0])
        residuals = np.asarray(rows.y[:, 0] - rows.x @ coef - ordinary.intercept)
    summands = np.abs(matrix.y) + np.abs(matrix.x) @ np.abs(coef)
    return matrix.scaled(residuals), norm(matrix.scaled(summands))
