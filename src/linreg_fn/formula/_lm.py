"""`lm` and `glm`: from a formula and a data frame to a `LinearModel`."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Literal

import jax
import numpy as np

from linreg_fn._data.labels import Grouping, is_nested
from linreg_fn._data.status import RankWarning, caller_level
from linreg_fn._estimators.losses.families import Family
from linreg_fn._estimators.losses.glm import read_family
from linreg_fn._estimators.panel.dummies import Way
from linreg_fn._inference.classical import infer
from linreg_fn._inference.results import Inference
from linreg_fn._runtime.namespace import as_operand
from linreg_fn._solver.fit import Fit
from linreg_fn.formula import _design
from linreg_fn.formula._design import Design
from linreg_fn.formula._errors import Choice, Errors, Kind, read_choice
from linreg_fn.formula._expressions import Expression
from linreg_fn.formula._factors import Values, as_numbers, warn_if_numbers
from linreg_fn.formula._families import solve_family
from linreg_fn.formula._frames import Columns, Frame, listed, read_data
from linreg_fn.formula._learning import Learnt, remember
from linreg_fn.formula._means import typical_values
from linreg_fn.formula._model import LinearModel
from linreg_fn.formula._prediction import (
    Effect,
    Encoding,
    random_effects,
    solutions,
    sums_to_fit,
    total_offset,
)
from linreg_fn.formula._regressions import (
    ModelMatrix,
    as_numpy,
    is_absorbed,
    residual_df,
    solve_model,
    take_out_effects,
)
from linreg_fn.formula._report import Description
from linreg_fn.formula._selection import Roles, Selection, select
from linreg_fn.formula._series import check_series, counting, read_order, with_autoregression
from linreg_fn.formula._statistics import summarise
from linreg_fn.formula._syntax import Formula, parse
from linreg_fn.formula._terms import expressions, term_name
from linreg_fn.formula._time import warn_if_misordered


def lm(
    formula: str,
    data: Frame,
    *,
    weights: str | None = None,
    counts: str | None = None,
    covariance: Kind | None = None,
    cluster: str | Sequence[str] | None = None,
    lags: int | None = None,
    unit: str | None = None,
    time: str | None = None,
    ar: int | None = None,
    missing: Literal["raise", "drop"] = "raise",
) -> LinearModel:
    """Fit a linear model to a data frame, with fixed effects and instruments if it has any.

    Conventions are those of R's `lm`, and for effects, instruments and clusters those of fixest.
    Rows that are alone in a level of an effect are dropped, repeatedly. A formula runs Python code.

    Args:
        formula: `"y ~ x"` as in R, `"y ~ x | firm + year"` with fixed effects, and
            `"y ~ x | w ~ z"` or `"y ~ x | firm | w ~ z"` where z is an instrument for w.
            The left side is arithmetic. Terms may be `offset(x)`, fixest's `i(t, x, ref=1)`, and
            `lag(x)`, `lead(x)` and `diff(x)`.
        data: A frame of pandas, Polars or Arrow. Frames that the model returns are of its library.
        weights: The column of precision weights. A row of weight zero does not exist.
        counts: The column that says how many identical rows each stands for.
        covariance: "classical", the default, or "HC0" to "HC3". With effects or instruments there
            is no HC2 or HC3. "CR3", the jackknife, goes with one `cluster`, and "driscoll-kraay"
            with `lags` and `time`.
        cluster: The column to cluster the errors by, or a list of two.
        lags: The longest lag of Newey-West errors: by `time` within each `unit`, or else in the
            order of the rows.
        unit: The column that tells the units of a panel apart. It needs `time`.
        time: The column of times. Whole numbers are periods, whose step is the greatest common
            divisor of their differences, so gaps count. Other times are ranked.
        ar: The order of an autoregression in the errors of one series, in the order of `time` or
            else of the rows. Its coefficients are estimated by REML, and the fit is `fit_gls`'s.
            It goes with no weights, effects, instruments or other covariance.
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
    roles = Roles(weights, counts, unit, time)
    return _fit(formula, data, roles, covariance, cluster, lags, missing, ar=ar)


def glm(
    formula: str,
    data: Frame,
    family: Literal["logistic", "poisson"],
    *,
    weights: str | None = None,
    counts: str | None = None,
    covariance: Kind | None = None,
    cluster: str | Sequence[str] | None = None,
    lags: int | None = None,
    unit: str | None = None,
    time: str | None = None,
    missing: Literal["raise", "drop"] = "raise",
) -> LinearModel:
    """Fit a logistic or Poisson regression to a data frame, with fixed effects if it has any.

    Conventions are those of R's `glm`, and for effects and clusters those of fixest. Tests are
    normal. A level whose effect is infinite is dropped, repeatedly, as rows that are alone in a
    level are. A formula runs Python code.

    Args:
        formula: As for `lm`, without instruments. `offset(x)` is a part of the linear predictor.
        data: As for `lm`.
        family: "logistic", for a response that is boolean or from 0 to 1, or "poisson", for one
            that is at least 0.
        weights: The column of weights. Those of a logistic fit are the numbers of trials, and the
            response is then the share of successes.
        counts: As for `lm`.
        covariance: As for `lm`. "classical" is the inverse of the Hessian.
        cluster: As for `lm`.
        lags: As for `lm`.
        unit: As for `lm`.
        time: As for `lm`.
        missing: As for `lm`.

    Raises:
        ValueError: As `lm` does; if a response is outside its family's range; if the data are
            separated, so that no finite solution exists; or if the steps do not converge.

    Warns:
        RankWarning: If a term is not estimable.
        UserWarning: If a level is dropped because its effect is infinite.

    Examples:
        The odds are 1 to 3 in p, and 2 to 1 in q.

        >>> import pandas as pd
        >>> from linreg_fn.formula import glm
        >>> data = pd.DataFrame({"y": [0, 1, 0, 0, 1, 1, 0], "g": [*"ppppqqq"]})
        >>> glm("y ~ g", data, "logistic").estimate("exp(g[T.q])")[["term", "estimate"]]
                  term  estimate
        0  exp(g[T.q])       6.0
    """
    roles = Roles(weights, counts, unit, time)
    return _fit(formula, data, roles, covariance, cluster, lags, missing, read_family(family))


def _fit(
    formula: str,
    data: Frame,
    roles: Roles,
    covariance: object,
    cluster: object,
    lags: object,
    missing: object,
    family: Family | None = None,
    ar: object = None,
) -> LinearModel:
    if not (isinstance(missing, str) and missing in ("raise", "drop")):
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r:.40}.')
    if not isinstance(formula, str):
        raise ValueError(
            f'formula must be text, as in lm("y ~ x", data), not {type(formula).__name__}.'
        )
    frame = read_data(data)
    present = frame.names
    parsed = parse(formula, present)
    if family is not None and parsed.endogenous:
        raise ValueError("glm takes no instruments. Only lm fits two stages.")
    plain = not (parsed.effects or parsed.endogenous)
    choice = read_choice(covariance, cluster, lags, unit=roles.unit, time=roles.time, plain=plain)
    order = read_order(ar, parsed, roles, choice)
    _check_roles(roles, parsed, choice)
    named = _columns_of([parsed.response, *parsed.factors(), *parsed.labels()], present)
    columns = frame.columns([*named, *choice.cluster, *roles.columns])

    # Driscoll and Kraay's sum over the rows of each period needs no units.
    lagged = any(f.looks_back for f in [parsed.response, *parsed.factors(), *parsed.labels()])
    repeats = roles.unit is None and choice.kind == "driscoll-kraay" and not lagged
    n, drop = len(frame), missing == "drop"
    rows = select(parsed, columns, n, roles, choice.cluster, family, drop=drop, repeats=repeats)
    if rows.calendar is not None and (lagged or choice.lags or order):
        warn_if_misordered(rows.calendar)
    ways = {name: rows.way([f.text for f in way]) for name, way in parsed.effects.items()}
    clusters = {name: rows.way([name]) for name in choice.cluster}
    design, matrix = _model_matrix(parsed, rows, list(ways.values()))
    alpha = random_effects(matrix)
    with jax.enable_x64(True):
        if order:
            check_series(rows)
            matrix = with_autoregression(matrix, order)
        found = None
        if family is not None:
            y = np.array(rows.factors[parsed.response.text].data)  # It may be the caller's own.
            matrix, found = solve_family(matrix, family, y, design.names)
        within = take_out_effects(matrix, *sums_to_fit(alpha, matrix))
        found = found or solve_model(within, design.names)
        if family is None or choice.name != "classical":  # A family's own errors need no residuals.
            _check_degrees_of_freedom(found.fit)
        chosen = Errors(choice, [*clusters.values()], matrix)
        errors = chosen.covariance(found.fit, within.rows, matrix.x, found.stages)
        inference = counting(order, as_numpy(infer(found.fit, covariance=errors)))
        statistics, fitted, residuals = summarise(found, inference, chosen, within)
    function, null = solutions(found.fit, matrix, within, alpha)
    _warn_if_not_estimable(inference, parsed)
    if count := rows.dropped.infinite:
        warnings.warn(
            f"Dropped {count:,} row{'s' * (count > 1)}, in levels whose fixed effect is infinite: "
            f"throughout such a level, {parsed.response.text!r} is at one edge of its range.",
            stacklevel=caller_level(),
        )

    description = Description(
        formula=parsed.text,
        response=parsed.response.text,
        weights=roles.weights,
        covariance=f"AR({order})" if order else choice.name,
        clusters={name: way.count for name, way in clusters.items()},
        effects={name: way.count for name, way in ways.items()},
        endogenous=design.names[: design.further],
        instruments=tuple(map(term_name, parsed.instruments)),
        dropped=rows.dropped,
        counts=roles.counts,
        family=None if family is None else family.name,
    )
    encoding = _remember(parsed, rows, design, ways, columns)
    return LinearModel(
        fit=found.fit,
        inference=inference,
        _description=description,
        _statistics=statistics,
        _rows=rows.used,
        _fitted=fitted,
        _residuals=residuals,
        _matrix=matrix,
        _covariance=errors,
        _errors=chosen,
        _encoding=encoding,
        _typical=typical_values(encoding, columns, rows.used, rows.counts),
        _function=function,
        _null=null,
        _library=frame.library,
        _index=frame.frame.index.copy(deep=True) if frame.library == "pandas" else None,
    )


def _check_roles(roles: Roles, formula: Formula, choice: Choice) -> None:
    for role, name in roles._asdict().items():
        if not isinstance(name, str | None):
            raise ValueError(f"{role} must name a column of data, not be {type(name).__name__}.")
    if roles.unit is not None and roles.time is None:
        raise ValueError("unit needs time, the column that orders the rows of each unit.")
    factors = [formula.response, *formula.factors(), *formula.labels()]
    ordered = [f.text for f in factors if f.is_timed() or (f.looks_back and not f.is_grouped())]
    ordered += ["lags"] * (choice.lags is not None)
    in_order = [*ordered, *(f.text for f in factors if f.looks_back)]
    if roles.counts is not None and (needs := in_order + ["time"] * (roles.time is not None)):
        raise ValueError(
            f"counts cannot go with {needs[0]}, since the copies of a row have no order in time."
        )
    if ordered and roles.time is None and (formula.effects or choice.cluster):
        raise ValueError(
            f"With fixed effects or clusters, {ordered[0]} would run from one unit into the next. "
            'Name the columns of the panel, as in unit="firm", time="year", or for one series '
            "only time."
        )


def _columns_of(factors: list[Expression], present: list[str]) -> list[str]:
    return [name for factor in factors for name in factor.columns(present)]


def _model_matrix(
    formula: Formula, rows: Selection, ways: list[Grouping]
) -> tuple[Design, ModelMatrix]:
    response = formula.response.text
    offset = total_offset(formula.offsets, rows.factors)
    y = as_numbers(rows.factors[response], f"The response {response!r}") - offset
    for name in (factor.text for factor in formula.factors() if not factor.is_code):
        warn_if_numbers(name, rows.factors[name])
    dummies = tuple(Way(as_operand(way.codes), way.count) for way in ways)
    absorbs = partial(is_absorbed, dummies) if ways else None
    design, x = _design.learn(formula, formula.endogenous, rows.factors, len(y), absorbs)
    z = None
    if formula.endogenous:
        first_stage, z = _design.learn(formula, formula.instruments, rows.factors, len(y), absorbs)
        if first_stage.further < design.further:
            raise ValueError(
                f"The endogenous terms make {design.further} columns, "
                f"{listed(design.names[: design.further])}, and need as many instruments "
                f"that are not among the other terms. There are {first_stage.further}."
            )
        z = z[:, : first_stage.further].copy()  # The rest are the exogenous columns of x.
    groups = np.stack([way.codes for way in ways]).T if ways else None
    intercept = formula.intercept and not ways
    by_row = rows.counts, rows.units, rows.periods, np.asarray(offset) if formula.offsets else None
    return design, ModelMatrix(x, y, z, rows.weights, groups, intercept, design.further, *by_row)


def _remember(
    formula: Formula, rows: Selection, design: Design, ways: dict[str, Grouping], columns: Columns
) -> Encoding:
    def learnt(factor: Expression, values: Values) -> Learnt:
        return remember(factor, values, columns, rows.used, rows.clock, formula.response)

    def of_term(factor: Expression) -> Learnt:
        values = rows.factors[factor.text]
        if values.levels is None:
            return learnt(factor, values)
        return learnt(factor, values)._replace(
            lost=rows.lost([factor], rows.factors, columns),
            is_held=any(is_nested(way.codes, values.data.codes) for way in ways.values()),
        )

    def of_way(name: str, factors: list[Expression]) -> Effect:
        labels = [
            learnt(f, rows.labels[f.text])._replace(lost=rows.lost([f], rows.labels, columns))
            for f in factors
        ]
        lost = labels[0].lost if len(labels) == 1 else rows.lost(factors, rows.labels, columns)
        return Effect(labels, ways[name].levels, lost if len(lost) else None)

    regressors = expressions([*formula.exogenous, *formula.endogenous])
    effects = {name: of_way(name, factors) for name, factors in formula.effects.items()}
    read = [*regressors, *formula.offsets, *formula.labels()]
    calendar = rows.calendar if any(factor.looks_back for factor in read) else None
    names = _columns_of(read, list(columns)) + ([] if calendar is None else calendar.columns)
    offsets = list(map(of_term, formula.offsets))
    return Encoding(names, list(map(of_term, regressors)), design, effects, offsets, calendar)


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
