"""`lm`: from a formula and a data frame to a `LinearModel`."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import jax
import numpy as np

from linreg_fn._inference import Inference, infer
from linreg_fn._inputs import RankWarning, caller_level
from linreg_fn._model import Fit
from linreg_fn.formula import _covariance, _design, _rows
from linreg_fn.formula._design import Design
from linreg_fn.formula._expressions import SCOPE_ADVICE, Expression
from linreg_fn.formula._factors import Learnt, Values, as_numbers, warn_if_numbers
from linreg_fn.formula._frames import Frame, check_present, listed, read_data
from linreg_fn.formula._groups import Way
from linreg_fn.formula._model import LinearModel
from linreg_fn.formula._prediction import Effect, Encoding, solutions
from linreg_fn.formula._report import Description
from linreg_fn.formula._sample import Sample, as_numpy, residual_df
from linreg_fn.formula._statistics import summarise
from linreg_fn.formula._syntax import Formula, expressions, parse, term_name


def lm(
    formula: str,
    data: Frame,
    *,
    weights: str | None = None,
    covariance: Literal["classical", "HC0", "HC1", "HC2", "HC3"] | None = None,
    cluster: str | Sequence[str] | None = None,
    lags: int | None = None,
    missing: Literal["raise", "drop"] = "raise",
) -> LinearModel:
    """Fit a linear model to a data frame, with fixed effects and instruments if it has any.

    Conventions are those of R's `lm`, and for effects, instruments and clusters those of fixest.
    Rows that are alone in a level of an effect are dropped, repeatedly. A formula runs Python code.

    Args:
        formula: `"y ~ x"` in formulaic's language, `"y ~ x | firm + year"` with fixed effects, and
            `"y ~ x | w ~ z"` or `"y ~ x | firm | w ~ z"` where z is an instrument for w.
        data: A frame of pandas, Polars or Arrow. Frames that the model returns are of its library.
        weights: The column of precision weights. A row of weight zero does not exist.
        covariance: "classical", the default, or "HC0" to "HC3". With effects or instruments there
            is no HC2 or HC3.
        cluster: The column to cluster the errors by, or a list of two.
        lags: The longest lag of Newey-West errors, for rows in time order. Give at most one of
            `covariance`, `cluster` and `lags`.
        missing: "raise" refuses a missing value in any column that the model uses. "drop" leaves
            its row out, before any transform learns from it.

    Raises:
        ValueError: For any fault in the formula, the data or the options.

    Warns:
        RankWarning: If a term is not estimable.

    Examples:
        >>> import pandas as pd
        >>> from linreg_fn.formula import lm
        >>> data = pd.DataFrame({"y": [1, 3, 6, 8], "g": ["p", "p", "q", "q"]})
        >>> lm("y ~ g", data).tidy()[["term", "estimate"]]
                  term  estimate
        0  (Intercept)       2.0
        1       g[T.q]       5.0
    """
    if not (isinstance(missing, str) and missing in ("raise", "drop")):
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r:.40}.')
    if not isinstance(weights, str | None):
        raise ValueError(f"weights must name a column of data, not be {type(weights).__name__}.")
    if not isinstance(formula, str):
        raise ValueError(
            f'formula must be text, as in lm("y ~ x", data), not {type(formula).__name__}.'
        )
    frame = read_data(data)
    present = frame.names
    parsed = parse(formula, present)
    plain = not (parsed.effects or parsed.endogenous)
    choice = _covariance.read_choice(covariance, cluster, lags, plain=plain)
    named = _columns_of([parsed.response, *parsed.factors(), *parsed.labels()], present)
    check_present(named, present, SCOPE_ADVICE)
    columns = frame.columns([*named, *choice.cluster, *([] if weights is None else [weights])])

    rows = _rows.select(parsed, columns, len(frame), weights, choice.cluster, missing == "drop")
    ways = {name: rows.way([f.text for f in way]) for name, way in parsed.effects.items()}
    clusters = {name: rows.way([name]) for name in choice.cluster}
    design, sample = _build_sample(parsed, rows, list(ways.values()))
    with jax.enable_x64(True):
        model = sample.solve()
        _check_degrees_of_freedom(model)
        errors = _covariance.estimate(choice, model, sample, clusters, list(ways.values()))
        model = replace(model, feature_names=design.names)
        inference = as_numpy(infer(model, covariance=errors.matrix, df=errors.df))
        function, null = solutions(model, sample)
        residuals = sample.y - function(sample.x, sample.groups)
        statistics, fitted = summarise(model, inference, sample, residuals)
    _warn_if_not_estimable(inference, parsed)

    description = Description(
        formula=parsed.text,
        response=parsed.response.text,
        weights=weights,
        covariance=errors.name,
        clusters={name: len(way.levels) for name, way in clusters.items()},
        effects={name: len(way.levels) for name, way in ways.items()},
        endogenous=design.names[: design.further],
        instruments=tuple(map(term_name, parsed.instruments)),
        dropped=rows.dropped,
    )
    return LinearModel(
        fit=model,
        inference=inference,
        _description=description,
        _statistics=statistics,
        _rows=rows.used,
        _fitted=fitted,
        _residuals=residuals,
        _sample=sample,
        _covariance=errors,
        _encoding=_remember(parsed, rows, design, ways, present),
        _function=function,
        _null=null,
        _library=frame.library,
    )


def _columns_of(factors: list[Expression], present: list[str]) -> list[str]:
    return [name for factor in factors for name in factor.columns(present)]


def _build_sample(formula: Formula, rows: _rows.Rows, ways: list[Way]) -> tuple[Design, Sample]:
    response = formula.response.text
    # A copy, since the column may be the caller's own.
    y = as_numbers(rows.factors[response], f"The response {response!r}").copy()
    for name in (factor.text for factor in formula.factors() if not factor.is_code):
        warn_if_numbers(name, rows.factors[name])
    design, x = _design.learn(formula, formula.endogenous, rows.factors, len(y))
    z = None
    if formula.endogenous:
        _refuse_spanned(formula, design)
        first_stage, z = _design.learn(formula, formula.instruments, rows.factors, len(y))
        if first_stage.further < design.further:
            raise ValueError(
                f"The endogenous terms make {design.further} columns, "
                f"{listed(design.names[: design.further])}, and need as many instruments "
                f"that are not among the other terms. There are {first_stage.further}."
            )
    groups = np.column_stack([way.codes for way in ways]) if ways else None
    intercept = formula.intercept and not ways
    return design, Sample(x, y, z, rows.weights, groups, intercept, design.further)


def _refuse_spanned(formula: Formula, design: Design) -> None:
    """An endogenous term makes no column if the others span it, as `w:g` does `w`."""
    for name in map(term_name, formula.endogenous):
        if name not in design.terms:
            raise ValueError(
                f"{name!r} is endogenous, but the terms before it already span it. Make its "
                'interactions endogenous too, as in "y ~ x | w + w:g ~ z + z:g".'
            )


def _remember(
    formula: Formula, rows: _rows.Rows, design: Design, ways: dict[str, Way], present: list[str]
) -> Encoding:
    def learnt(factors: list[Expression], values: dict[str, Values]) -> list[Learnt]:
        return [Learnt(f, values[f.text].state, values[f.text].levels) for f in factors]

    regressors = expressions([*formula.exogenous, *formula.endogenous])
    effects = {
        name: Effect(learnt(factors, rows.labels), ways[name].levels)
        for name, factors in formula.effects.items()
    }
    columns = _columns_of([*regressors, *formula.labels()], present)
    return Encoding(columns, learnt(regressors, rows.factors), design, effects)


def _check_degrees_of_freedom(model: Fit) -> None:
    if residual_df(model) <= 0:
        effects = f" and {int(model.absorbed)} fixed effects" if model.absorbed else ""
        raise ValueError(
            f"The model has no residual degrees of freedom: its {int(model.rank)} independent "
            f"terms{effects} fit the {int(model.n_obs)} rows exactly. Use more rows or fewer terms."
        )


def _warn_if_not_estimable(inference: Inference, formula: Formula) -> None:
    unknown = np.isnan(inference.estimate)
    if terms := [term for term, is_open in zip(inference.terms, unknown, strict=True) if is_open]:
        others = "the other terms or the fixed effects" if formula.effects else "the other terms"
        cause = ", or the instruments do not move it" if formula.endogenous else ""
        warnings.warn(
            f"Not estimable from these data: {listed(terms)}. Each is a combination of "
            f"{others}{cause}. The other estimates hold.",
            RankWarning,
            stacklevel=caller_level(),
        )
