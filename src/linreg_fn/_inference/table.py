"""An `Inference` as a coefficient table, in text and in HTML."""

import html
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from numpy.typing import NDArray

from linreg_fn._data.display import align, printable, show
from linreg_fn._runtime.records import register_record

# R's marks, and the p-value below which R prints a bound.
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_SMALLEST_P = 2e-16
_LEGEND = "Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"

_CAPTION_NUMBERS = ("level", "df", "df_model", "n_obs", "exact", "masked", "absorbed")
_Numbers = Mapping[str, NDArray[np.float64]]


@register_record
@dataclass(frozen=True, kw_only=True, eq=False)
class Caption:
    """What the table says beyond the public fields of an `Inference`.

    Attributes:
        level: The confidence level.
        df: The degrees of freedom of the t tests.
        df_model: The numerator degrees of freedom of F.
        n_obs: The number of live rows.
        exact: For each output, whether the residuals are rounding error.
        masked: The number of features that `columns` left out.
        absorbed: The degrees of freedom that fixed effects took.
        terms: The label of each term.
        classical: Whether the covariance is the classical one.
        instrumented: Whether the fit is two-stage least squares.
        known_sigma: Whether σ was given.
        loss: What the fit minimised, if not the square.
        kind: That of the `Covariance`, if one was given.
        labels: Those of the fit. They are no part of the pytree.
    """

    level: Array
    df: Array
    df_model: Array
    n_obs: Array
    exact: Array
    masked: Array
    absorbed: Array
    terms: tuple[str, ...] = field(metadata={"static": True})
    classical: bool = field(metadata={"static": True})
    instrumented: bool = field(metadata={"static": True})
    known_sigma: bool = field(default=False, metadata={"static": True})
    loss: str | None = field(default=None, metadata={"static": True})
    kind: str | None = field(default=None, metadata={"static": True})
    labels: NDArray[Any] | None = field(default=None, metadata={"dropped": True})


class CoefficientTable(NamedTuple):
    """The cells and lines of one output's table.

    Attributes:
        title: One line or several.
        header: The columns' names. The first holds the terms, and the last the marks of the legend.
        rows: One for each term.
        footer: The legend, and then the whole model's statistics and any notes.
    """

    title: str
    header: list[str]
    rows: list[list[str]]
    footer: list[str]


def lay_out(caption: Caption, fields: Mapping[str, Array]) -> list[CoefficientTable]:
    """One table for each output of a single, concrete `Inference`."""
    public = {name: value for name, value in fields.items() if not name.startswith("_")}
    values = {**public, **{name: getattr(caption, name) for name in _CAPTION_NUMBERS}}
    numbers = {name: np.asarray(value, np.float64) for name, value in values.items()}
    if numbers["sigma"].ndim == 0:
        return [_table("Coefficients:", caption, numbers)]
    return [
        _table(
            f"Coefficients of output {j}:",
            caption,
            {name: value[..., j] if value.ndim else value for name, value in numbers.items()},
        )
        for j in range(numbers["sigma"].size)
    ]


def _table(title: str, caption: Caption, numbers: _Numbers) -> CoefficientTable:
    tail = 50 * (1 - float(numbers["level"]))
    limits = [f"{round(percent, 4):g} %" for percent in (tail, 100 - tail)]
    columns = [
        [printable(term) for term in caption.terms],
        _column(numbers["estimate"]),
        _column(numbers["stderr"]),
        _column(numbers["lower"]),
        _column(numbers["upper"]),
        [show(t, ".3f" if abs(t) < 1e6 else ".3e") for t in numbers["t"]],
        [show_p(p) for p in numbers["p"]],
        [next((mark for bound, mark in _STARS if p < bound), "") for p in numbers["p"]],
    ]
    letter = "z" if caption.loss and np.isinf(numbers["df"]) else "t"
    header = ["", "Estimate", "Std. Error", *limits, f"{letter} value", f"Pr(>|{letter}|)", ""]
    rows = [list(row) for row in zip(*columns, strict=True)]
    return CoefficientTable(title, header, rows, _footer(caption, numbers))


def _footer(caption: Caption, numbers: _Numbers) -> list[str]:
    def figure(name: str, spec: str = ".4g") -> str:
        return show(float(numbers[name]), spec)

    # Effective rows need not be a whole number.
    df_residual = figure("df_residual", ".2f").removesuffix(".00")
    lines = [
        _LEGEND,
        f"Residual standard error: {figure('sigma')} on {df_residual} degrees of freedom"
        f" ({figure('n_obs', '.0f')} rows)",
        f"Multiple R-squared: {figure('r2')}, Adjusted R-squared: {figure('adjusted_r2')}",
    ]
    if caption.known_sigma:
        lines[1] = f"Known standard deviation: {figure('sigma')} ({figure('n_obs', '.0f')} rows)"
    if caption.loss:
        lines[1:] = [f"Loss: {caption.loss} ({figure('n_obs', '.0f')} rows)"]
    elif numbers["df_model"] > 0:
        lines.append(
            f"F-statistic{'' if caption.classical else ' (classical)'}: {figure('f')} on"
            f" {figure('df_model', '.0f')} and {'Inf' if caption.known_sigma else df_residual} DF,"
            f" p-value: {show_p(float(numbers['f_p']))}"
        )
    if not (caption.loss and np.isnan(numbers["log_likelihood"])):
        lines.append(
            f"Log-likelihood: {figure('log_likelihood', '.2f')}, AIC: {figure('aic', '.2f')},"
            f" BIC: {figure('bic', '.2f')}"
        )
    if caption.instrumented:
        lines.append("Two-stage least squares: F is the Wald statistic.")
    if numbers["absorbed"]:
        lines.append(
            f"Fixed effects took {figure('absorbed', '.0f')} degrees of freedom."
            + " R-squared and F are those within them." * (not caption.loss)
        )
    if not caption.classical:
        named = f"{caption.kind} covariance" if caption.kind else "covariance"
        lines.append(f"Standard errors come from the {named} that was given.")
    if (caption.known_sigma or caption.loss) and np.isinf(numbers["df"]):
        lines.append("Tests and intervals are normal.")
    elif numbers["df"] != numbers["df_residual"] and not np.isnan(numbers["df_residual"]):
        lines.append(f"Tests and intervals use t with {figure('df', '.10g')} degrees of freedom.")
    if masked := int(numbers["masked"]):
        lines.append(f"Left out by columns: {masked} of {len(caption.terms)} terms.")
    if undetermined := int(np.isnan(numbers["estimate"]).sum()) - masked:
        lines.append(
            f"Not estimable from these data: {undetermined} of {len(caption.terms)} terms."
        )
    if untested := int((np.isnan(numbers["stderr"]) & ~np.isnan(numbers["estimate"])).sum()):
        lines.append(f"{why_untested(caption)}: {untested} of {len(caption.terms)} terms.")
    if numbers["exact"]:
        lines.append("The fit is exact to rounding error, so the tests mean little.")
    return lines


def why_untested(caption: Caption) -> str:
    """The words for terms that have an estimate and no standard error."""
    other = ", or no estimate without some cluster" * (caption.kind == "CR3")
    return f"No positive variance{other}, and so no test"


def _column(values: NDArray[np.float64]) -> list[str]:
    """Format with aligned decimal points and at least four significant digits in each entry."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    spec = ".3f"
    if sizes.size:
        decimals = max(0, 3 - math.floor(math.log10(sizes.min())))
        whole_digits = max(1, 1 + math.floor(math.log10(sizes.max())))
        # Past this width the exponent form is the shorter and the easier to read.
        spec = f".{decimals}f" if whole_digits + decimals <= 9 else ".3e"
    return [show(value, spec) for value in values]


def show_p(p: float) -> str:
    """A p-value as R prints it."""
    return f"<{_SMALLEST_P:g}" if p < _SMALLEST_P else show(p, "#.3g")


def table_text(table: CoefficientTable) -> str:
    """The table for a terminal."""
    grid = [table.header, *table.rows]
    figures = align([row[:-1] for row in grid], flush_left=1)
    lines = (
        f"{'  '.join(cells)} {row[-1]}".rstrip() for cells, row in zip(figures, grid, strict=True)
    )
    legend, *summary = table.footer
    return "\n".join([table.title, *lines, "---", legend, "", *summary])


def escape_html(text: str) -> str:
    """Text that stays text. Notebooks typeset what lies between two dollar signs of one node."""
    return html.escape(text).replace("$", "<span>$</span>")


def table_html(table: CoefficientTable) -> str:
    """The table for a notebook."""
    title = "<br>".join(map(escape_html, table.title.splitlines()))
    header = "".join(f"<th>{escape_html(cell)}</th>" for cell in table.header)
    rows = [
        f'<tr><th style="text-align: left">{escape_html(name)}</th>'
        + "".join(f"<td>{escape_html(cell)}</td>" for cell in cells)
        + "</tr>"
        for name, *cells in table.rows
    ]
    return "\n".join(
        [
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{title}</caption>',
            f"<thead><tr>{header}</tr></thead>",
            "<tbody>",
            *rows,
            "</tbody></table>",
            f"<p>{'<br>'.join(map(escape_html, table.footer))}</p>",
        ]
    )
