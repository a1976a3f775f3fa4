"""`compare`: several models side by side."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Literal, TypeVar, cast

import numpy as np

from linreg_fn._data.table import kept_terms
from linreg_fn.formula._markup import FORMATS, THRESHOLDS, Figure, Grid, Row
from linreg_fn.formula._model import LinearModel, check_models

# An estimate and its error end at the same decimal place, the error's third digit.
_ERROR_DIGITS = 3
# An exact fit has an error of 0 or of rounding, which would ask for every digit.
_MAX_DIGITS = 8
# Enough for all 17 digits of an estimate of 1e-13.
_MAX_DECIMALS = 30
# The colon of an interaction: neither one in brackets, nor the two of `t::1`.
_TIMES = re.compile(r"(?<!:):(?!:|[^(\[]*[)\]])")

T = TypeVar("T")


def compare(
    *models: LinearModel,
    format: Literal["text", "markdown", "latex", "html"] = "text",
    names: Sequence[str] | None = None,
    keep: str | re.Pattern[str] | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
) -> str:
    """A table with a column for each model: estimates, errors, fixed effects, rows and R².

    Names and labels stay text in every format. The LaTeX is a `tabular` that needs no package.

    Args:
        models: Those of `lm` or `glm`. One of `glm` has its family and deviance, and no R².
        format: The language of the table.
        names: The heading of each column, in place of (1), (2), …
        keep: A regular expression. Only the terms in whose names it is found are shown.
        labels: The text to show for a term, a response or a way of effects, by its name. It may
            hold names that these models lack, so that one mapping serves every table.
        digits: The decimals of estimates and errors. By default each pair ends at the third digit
            of its error.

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
    headings, texts = _read_names(names, len(models)), _read_labels(labels)
    whole = isinstance(digits, Integral) and not isinstance(digits, bool)
    if digits is not None and not (whole and 0 <= digits <= _MAX_DECIMALS):
        raise ValueError(
            f"digits must be a whole number from 0 to {_MAX_DECIMALS}, not {digits!r:.40}."
        )

    def label(name: str) -> str:
        return texts.get(name, name)

    head = [Row("", headings), Row("", [label(model._description.response) for model in models])]
    estimates = _estimates(models, keep, label, digits)
    sections = [estimates, _effects(models, label), _summary(models, label)]
    return FORMATS[format](Grid(head, [rows for rows in sections if rows]))


def _read_names(names: object, count: int) -> list[str]:
    if names is None:
        return [f"({at + 1})" for at in range(count)]
    ordered = isinstance(names, Iterable) and not isinstance(names, str | set | frozenset)
    given = list(cast(Iterable[str], names)) if ordered else []
    if len(given) != count or not all(isinstance(name, str) for name in given):
        raise ValueError(
            f"names must be a list of {count} text{'s' * (count > 1)}, one for each model, not "
            f"{names!r:.60}."
        )
    return given


def _read_labels(labels: object) -> Mapping[str, str]:
    if labels is None:
        return {}
    if not (
        isinstance(labels, Mapping)
        and all(isinstance(each, str) for pair in labels.items() for each in pair)
    ):
        raise ValueError(
            f'labels must map names to text, as in {{"wt": "Weight"}}, not {labels!r:.60}.'
        )
    return labels


def _estimates(
    models: Sequence[LinearModel], keep: object, label: Callable[[str], str], digits: int | None
) -> list[Row]:
    columns = _spelt_alike([_cells(model, digits) for model in models])
    terms = list(dict.fromkeys(term for column in columns for term in column))
    kept = [terms[at] for at in kept_terms(terms, keep)]
    rows = []
    for term in sorted(kept, key=lambda term: term != "(Intercept)"):
        estimates, errors = zip(*(column.get(term, ("", "")) for column in columns), strict=True)
        rows += [Row(label(term), estimates), Row("", errors)]
    return rows


def _spelt_alike(columns: Sequence[Mapping[str, T]]) -> list[dict[str, T]]:
    """Each model's entries, with `b:a` named `a:b` if an earlier model has that."""
    first: dict[tuple[str, ...], str] = {}
    renamed = []
    for column in columns:
        names = [first.setdefault(tuple(sorted(_TIMES.split(name))), name) for name in column]
        are_distinct = len(set(names)) == len(names)
        renamed.append(dict(zip(names if are_distinct else column, column.values(), strict=True)))
    return renamed


def _cells(model: LinearModel, digits: int | None) -> dict[str, tuple[Figure | str, Figure | str]]:
    """The estimate of each term, and its standard error."""
    table = model.inference
    numbers = zip(table.estimate.tolist(), table.stderr.tolist(), table.p.tolist(), strict=True)
    return {term: _pair(*row, digits) for term, row in zip(table.terms, numbers, strict=True)}


def _pair(
    estimate: float, stderr: float, p: float, digits: int | None
) -> tuple[Figure | str, Figure | str]:
    if math.isnan(estimate):
        return "not estimable", ""
    spec = _to_its_error(abs(estimate), stderr) if digits is None else f"z.{digits}f"
    stars = sum(p < threshold for threshold in THRESHOLDS)
    error = "no error" if math.isnan(stderr) else Figure(format(stderr, spec), bracketed=True)
    return Figure(format(estimate, spec), stars), error


def _to_its_error(size: float, stderr: float) -> str:
    """The format that shows an estimate of this `size` as far as its error gives it meaning."""
    scale = max(stderr, size * 10.0 ** (_ERROR_DIGITS - _MAX_DIGITS)) if stderr > 0 else size
    decimals = _ERROR_DIGITS - 1 - math.floor(math.log10(scale)) if 0 < scale < math.inf else 0
    # Beyond these the exponent form is the shorter.
    return f"z.{max(decimals, 0)}f" if decimals <= _MAX_DIGITS and size < 1e9 else ".2e"


def _effects(models: Sequence[LinearModel], label: Callable[[str], str]) -> list[Row]:
    absorbed = _spelt_alike([model._description.effects for model in models])
    return [
        Row(f"{label(way)} effects", ["Yes" if way in ways else "No" for ways in absorbed])
        for way in dict.fromkeys(way for ways in absorbed for way in ways)
    ]


def _summary(models: Sequence[LinearModel], label: Callable[[str], str]) -> list[Row]:
    def figures(name: str, spec: str) -> list[Figure | str]:
        """Of several first stages, the weakest."""
        values = [model.statistics.get(name, math.nan) for model in models]
        values = [np.min(value) if isinstance(value, tuple) else value for value in values]
        return [Figure(format(value, spec)) if math.isfinite(value) else "" for value in values]

    about = [model._description for model in models]
    dropped = [sum(each.dropped) for each in about]
    families = [each.family for each in about]
    rows = [
        Row("Family", [family or "linear" for family in families] if any(families) else []),
        Row("Instrumented", [", ".join(map(label, each.endogenous)) for each in about]),
        Row("Weights", [each.weights or "" for each in about]),
        Row("Counts", [each.counts or "" for each in about]),
        Row("Standard errors", [each.covariance for each in about]),
        Row("Observations", figures("n_obs", "d")),
        Row("Rows dropped", [Figure(str(n)) for n in dropped] if any(dropped) else []),
        Row("R²", figures("r2", "z.3f")),
        Row("Within R²", figures("within_r2", "z.3f")),
        Row("Deviance", figures("deviance", "z.2f")),
        Row("First-stage F", figures("first_stage_f", ".1f")),
    ]
    return [row for row in rows if any(row.cells)]
