"""One model's table: the core's coefficients, under what was fitted and over its statistics."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from linreg_fn._data.display import printable, show
from linreg_fn._inference.results import Inference, tables_of
from linreg_fn._inference.table import CoefficientTable, show_p, why_untested
from linreg_fn.formula._frames import Mask
from linreg_fn.formula._selection import Dropped
from linreg_fn.formula._statistics import Statistics


class Description(NamedTuple):
    """What tables say of a model beside its numbers.

    Attributes:
        formula: As it was given.
        response: The left-hand side.
        weights: The column of weights, if there is one.
        covariance: The covariance, in words.
        clusters: The number of clusters in each way.
        effects: The number of levels of each way of fixed effects.
        endogenous: The columns that were instrumented.
        instruments: The terms that instrumented them.
        dropped: The rows left out.
        counts: The column of counts, if there is one.
        family: That of `glm`, if it fitted the model.
    """

    formula: str
    response: str
    weights: str | None
    covariance: str
    clusters: Mapping[str, int]
    effects: Mapping[str, int]
    endogenous: tuple[str, ...]
    instruments: tuple[str, ...]
    dropped: Dropped
    counts: str | None = None
    family: str | None = None


def report(about: Description, inference: Inference, statistics: Statistics) -> CoefficientTable:
    """R's summary of a model."""
    (table,) = tables_of(inference)
    footer = [table.footer[0], *_summary(about, inference, statistics), *_notes(about, inference)]
    title = "\n".join(map(printable, _heading(about, statistics["n_obs"])))
    return table._replace(title=title + "\n", footer=list(map(printable, footer)))


def _heading(about: Description, n: int) -> list[str]:
    weightless, missing, lone, infinite = about.dropped
    reasons = {
        "with missing values": missing,
        "of weight zero": weightless,
        "alone in a level of an effect": lone,
        "in levels whose effect is infinite": infinite,
    }
    dropped = ", ".join(f"{count} {reason}" for reason, count in reasons.items() if count)
    clusters = " and ".join(map(str, about.clusters.values()))
    instrumented = f"{', '.join(about.instruments)} for {', '.join(about.endogenous)}"
    lines = {
        "Formula": about.formula,
        "Family": about.family,
        "Rows": f"{n}; dropped {dropped}" if dropped else str(n),
        "Weights": about.weights,
        "Counts": about.counts,
        "Fixed effects": ", ".join(f"{way} ({size} levels)" for way, size in about.effects.items()),
        "Instruments": about.endogenous and instrumented,
        "Standard errors": about.covariance + (f" ({clusters} clusters)" if clusters else ""),
    }
    return [f"{label}: {text}" for label, text in lines.items() if text]


def _summary(about: Description, inference: Inference, statistics: Statistics) -> list[str]:
    def figure(name: str, spec: str = ".4g") -> str:
        return show(statistics[name], spec)

    df = f"{inference.df_residual:.0f}"
    criteria = f"AIC: {figure('aic', '.2f')}, BIC: {figure('bic', '.2f')}"
    if about.family:
        return [
            f"Deviance: {figure('deviance', '.6g')} on {df} degrees of freedom,"
            f" Null deviance: {figure('null_deviance', '.6g')}",
            criteria if np.isfinite(inference.aic) else "No AIC or BIC: the counts are not whole.",
        ]
    r2 = "Second-stage" if about.endogenous else "Multiple"
    lines = [
        f"Residual standard error: {inference.sigma:.4g} on {df} degrees of freedom",
        f"{r2} R-squared: {figure('r2')}, Adjusted R-squared: {figure('adjusted_r2')}"
        + (f", Within: {figure('within_r2')}" if about.effects else ""),
    ]
    if (terms := inference._caption.df_model) > 0:
        kinds = ["classical"] * (not inference._caption.classical) + ["within"] * bool(
            about.effects
        )
        kind = f" ({', '.join(kinds)})" if kinds else ""
        lines.append(
            f"F-statistic{kind}: {figure('f')} on {terms:.0f} and {df} DF,"
            f" p-value: {show_p(float(inference.f_p))}"
        )
    if "ar" in statistics:
        coefficients = ", ".join(show(phi, ".4g") for phi in statistics["ar"])
        lines.append(f"Autoregression of the errors, by REML: {coefficients}")
    if not about.endogenous:
        return [*lines, criteria]
    stages = zip(about.endogenous, statistics["first_stage_f"], strict=True)
    strengths = ", ".join(f"{show(f, '.4g')} for {name}" for name, f in stages)
    return [
        *lines,
        f"First-stage F: {strengths}",
        f"Wu-Hausman F: {figure('wu_hausman')}, Sargan chi-squared: {figure('sargan')}",
    ]


def _notes(about: Description, inference: Inference) -> list[str]:
    def named(flags: Mask) -> str:
        return ", ".join(term for term, flag in zip(inference.terms, flags, strict=True) if flag)

    unknown, untested = np.isnan(inference.estimate), np.isnan(inference.stderr)
    df, cause = inference._caption.df, why_untested(inference._caption)
    has_own_df = not about.family and (about.clusters or df != inference.df_residual)
    notes = {
        f"Tests and intervals use t with {df:.0f} degrees of freedom.": has_own_df,
        f"Not estimable from these data: {named(unknown)}": unknown.any(),
        f"{cause}: {named(untested & ~unknown)}": any(untested & ~unknown),
        "The fit is exact to rounding error, so the tests mean little.": inference._caption.exact,
    }
    return [note for note, applies in notes.items() if applies]
