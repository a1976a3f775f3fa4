"""`anova`: classical F tests of terms in turn, or between nested models."""

from itertools import pairwise

import jax
import numpy as np
from scipy import special
from scipy.linalg import norm

from linreg_fn._model import Fit
from linreg_fn.formula._frames import Floats, Frame, write_frame
from linreg_fn.formula._model import LinearModel, check_models
from linreg_fn.formula._sample import residual_df

# Residuals are computed, and their angles are granted half the digits.
_ANGLE = np.finfo(np.float64).eps ** 0.5
# A residual is off by a few eps of its terms. The effects' iteration may leave this many.
_ROUNDING = 1e4 * np.finfo(np.float64).eps


def anova(*models: LinearModel) -> Frame:
    """The analysis of variance, as in R: a frame of `term`, `df`, `sum_sq`, `f` and `p`.

    For one model, each term is tested after those before it and the fixed effects, and the last
    row is "Residuals". For several, each has a row that tests it against the one before, so the
    first row is NaN. The variance is that of the largest model. The tests are classical: for one
    under another covariance, use `LinearModel.test`.

    Raises:
        ValueError: If a model has instruments, or if the models are not nested or differ in their
            rows, response or weights.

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
    if any(model._sample.z is not None for model in models):
        raise ValueError(
            "anova is not defined with instruments, whose sums of squares do not add up. Use "
            'model.test("a = 0, b = 0").'
        )
    columns = _sequential(models[0]) if len(models) == 1 else _nested(models)
    return write_frame(columns, models[0]._library)


def _sequential(model: LinearModel) -> dict[str, Floats]:
    sample, owners = model._sample, model._encoding.design.terms
    terms = list(dict.fromkeys(owners))
    with jax.enable_x64(True):
        fits = [sample.regress(sample.x[:, : owners.index(term)], sample.y) for term in terms]
    last = {"df": residual_df(model.fit), "sum_sq": float(model.fit.rss), "f": np.nan, "p": np.nan}
    steps = _test_steps([*fits, model.fit])
    columns = {name: np.append(values, last[name]) for name, values in steps.items()}
    return {"term": np.array([*terms, "Residuals"]), **columns}


def _nested(models: tuple[LinearModel, ...]) -> dict[str, Floats]:
    for a, b in pairwise(models):
        _check_comparable(a, b)
        _check_nested(*sorted((a, b), key=lambda model: -residual_df(model.fit)))
    steps = _test_steps([model.fit for model in models])
    columns = {name: np.append(np.nan, values) for name, values in steps.items()}
    return {"term": np.array([model._description.formula for model in models]), **columns}


def _test_steps(fits: list[Fit]) -> dict[str, Floats]:
    """The test of each fit against the one before. A step to a smaller one is negative, as in R."""
    largest = min(fits, key=residual_df)
    df = -np.diff([residual_df(each) for each in fits])
    change = -np.diff([float(each.rss) for each in fits])
    sum_sq = np.where(np.sign(df) * change > 0, change, 0)
    with np.errstate(all="ignore"):  # A term that adds nothing has no test.
        f = sum_sq / df / (float(largest.rss) / residual_df(largest))
    p = special.fdtrc(np.abs(df), residual_df(largest), f)
    return {"df": df, "sum_sq": sum_sq, "f": f, "p": p}


def _check_comparable(a: LinearModel, b: LinearModel) -> None:
    first, second = a._description, b._description
    both = f"{first.formula!r} and {second.formula!r}"
    same_mask = len(a.rows) != len(b.rows) or np.array_equal(a.rows, b.rows)
    same_y = np.array_equal(a._sample.y, b._sample.y)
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
    if not same_y:
        raise ValueError(f"{both} have different responses, so they cannot be tested together.")
    if not np.array_equal(
        a._sample.scaled(np.ones(counts[0])), b._sample.scaled(np.ones(counts[0]))
    ):
        raise ValueError(f"{both} have different weights, so they cannot be tested together.")


def _check_nested(smaller: LinearModel, larger: LinearModel) -> None:
    """The residuals of the larger are orthogonal to all that it spans, the smaller's fit too."""
    scaled = larger._sample.scaled
    residuals, step = scaled(larger.residuals), scaled(smaller.residuals - larger.residuals)
    terms = sum(
        norm(scaled(np.abs(model._sample.y) + np.abs(model._sample.x) @ np.abs(model.fit.coef)))
        for model in (smaller, larger)
    )
    allowance = _ROUNDING * terms * (norm(residuals) + norm(step))
    if abs(residuals @ step) > _ANGLE * norm(residuals) * norm(step) + allowance:
        raise ValueError(
            f"{smaller._description.formula!r} is not nested in {larger._description.formula!r}, "
            'so no F test compares them. Compare their statistics["aic"].'
        )
