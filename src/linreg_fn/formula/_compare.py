"""`compare`: several models side by side."""

import math
from collections.abc import Sequence
from typing import Literal

from linreg_fn.formula._markup import FORMATS, THRESHOLDS, Figure, Grid, Row
from linreg_fn.formula._model import LinearModel, check_models

# An estimate and its error end at the same decimal place, the error's third digit.
_ERROR_DIGITS = 3
# An exact fit has an error of 0 or of rounding, which would ask for every digit.
_MAX_DIGITS = 8


def compare(
    *models: LinearModel, format: Literal["text", "markdown", "latex", "html"] = "text"
) -> str:
    """A table with a column for each model: estimates, errors, fixed effects, rows and R².

    Labels stay text in every format. The LaTeX is a `tabular` that needs no package.

    Examples:
        >>> import pandas as pd
        >>> from linreg_fn.formula import compare, lm
        >>> data = pd.DataFrame({"y": [1, 3, 2, 3, 5], "x": [1, 2, 3, 4, 5]})
        >>> print(compare(lm("y ~ 1", data), lm("y ~ x", data)))
        --------------------------------------------
                                 (1)          (2)
                                   y            y
        --------------------------------------------
        (Intercept)            2.800*       0.400
                              (0.663)      (0.938)
        x                                   0.800
                                           (0.283)
        --------------------------------------------
        Standard errors    classical    classical
        Observations               5            5
        R²                     0.000        0.727
        --------------------------------------------
        Standard errors in parentheses.
        * p < 0.05, ** p < 0.01, *** p < 0.001
    """
    check_models(models, "compare")
    if not (isinstance(format, str) and format in FORMATS):
        raise ValueError(f"format must be one of {', '.join(map(repr, FORMATS))}, not {format!r}.")
    head = [
        Row("", [f"({at + 1})" for at in range(len(models))]),
        Row("", [model._description.response for model in models]),
    ]
    sections = [_estimates(models), _effects(models), _summary(models)]
    return FORMATS[format](Grid(head, [rows for rows in sections if rows]))


def _estimates(models: Sequence[LinearModel]) -> list[Row]:
    columns = [_cells(model) for model in models]
    terms = dict.fromkeys(term for column in columns for term in column)
    rows = []
    for term in sorted(terms, key=lambda term: term != "(Intercept)"):
        estimates, errors = zip(*(column.get(term, ("", "")) for column in columns), strict=True)
        rows += [Row(term, estimates), Row("", errors)]
    return rows


def _cells(model: LinearModel) -> dict[str, tuple[Figure | str, Figure | str]]:
    """The estimate of each term, and its standard error."""
    table = model.inference
    numbers = (values.tolist() for values in (table.estimate, table.stderr, table.p))
    return {term: _pair(*row) for term, *row in zip(table.terms, *numbers, strict=True)}


def _pair(estimate: float, stderr: float, p: float) -> tuple[Figure | str, Figure | str]:
    if math.isnan(estimate):
        return "not estimable", ""
    size = abs(estimate)
    scale = max(stderr, size * 10.0 ** (_ERROR_DIGITS - _MAX_DIGITS)) if stderr > 0 else size
    decimals = _ERROR_DIGITS - 1 - math.floor(math.log10(scale)) if 0 < scale < math.inf else 0
    # Beyond these the exponent form is the shorter.
    spec = f"z.{max(decimals, 0)}f" if decimals <= _MAX_DIGITS and size < 1e9 else ".2e"
    stars = sum(p < threshold for threshold in THRESHOLDS)
    error = "no error" if math.isnan(stderr) else Figure(format(stderr, spec), bracketed=True)
    return Figure(format(estimate, spec), stars), error


def _effects(models: Sequence[LinearModel]) -> list[Row]:
    absorbed = [model._description.effects for model in models]
    return [
        Row(f"{way} effects", ["Yes" if way in ways else "No" for ways in absorbed])
        for way in dict.fromkeys(way for ways in absorbed for way in ways)
    ]


def _summary(models: Sequence[LinearModel]) -> list[Row]:
    def figures(name: str, spec: str) -> list[Figure | str]:
        """Of several first stages, the weakest."""
        values = [model.statistics.get(name, math.nan) for model in models]
        values = [min(value) if isinstance(value, tuple) else value for value in values]
        return [Figure(format(value, spec)) if math.isfinite(value) else "" for value in values]

    about = [model._description for model in models]
    dropped = [sum(each.dropped) for each in about]
    rows = [
        Row("Instrumented", [", ".join(each.endogenous) for each in about]),
        Row("Weights", [each.weights or "" for each in about]),
        Row("Standard errors", [each.covariance for each in about]),
        Row("Observations", figures("n_obs", "d")),
        Row("Rows dropped", [Figure(str(n)) for n in dropped] if any(dropped) else []),
        Row("R²", figures("r2", "z.3f")),
        Row("Within R²", figures("within_r2", "z.3f")),
        Row("First-stage F", figures("first_stage_f", ".1f")),
    ]
    return [row for row in rows if any(row.cells)]
