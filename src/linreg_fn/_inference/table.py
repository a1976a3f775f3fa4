"""An `Inference` as a coefficient table, in text and in HTML."""

import html
import math
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass
from numpy.typing import NDArray

# R's marks, and the p-value below which R prints a bound.
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_SMALLEST_P = 2e-16
_LEGEND = "Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"

_CAPTION_NUMBERS = ("level", "df", "df_model", "n_obs", "exact")
_Numbers = Mapping[str, NDArray[np.float64]]


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class Caption:
    """What the table says beyond the public fields of an `Inference`.

    Attributes:
        level: The confidence level.
        df: The degrees of freedom of the t tests.
        df_model: The numerator degrees of freedom of F.
        n_obs: The number of live rows.
        exact: For each output, whether the residuals are rounding error.
        terms: The label of each term.
        classical: Whether the covariance is the classical one.
    """

    level: Array
    df: Array
    df_model: Array
    n_obs: Array
    exact: Array
    terms: tuple[str, ...] = field(metadata={"static": True})
    classical: bool = field(metadata={"static": True})


class _Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    footer: list[str]


def as_text(caption: Caption, fields: Mapping[str, object]) -> str:
    """One table for each output, or one line for a traced or batched `Inference`."""
    tables = _tables(caption, fields)
    if not tables:
        estimate = fields["estimate"]
        return f"Inference(terms={caption.terms}, shape={getattr(estimate, 'shape', None)})"
    return "\n\n".join(_text(table) for table in tables)


def as_html(caption: Caption, fields: Mapping[str, object]) -> str | None:
    """The same tables for a notebook, which falls back on the text when given `None`."""
    return "\n".join(_html(table) for table in _tables(caption, fields)) or None


def _tables(caption: Caption, fields: Mapping[str, object]) -> list[_Table]:
    public = {name: value for name, value in fields.items() if not name.startswith("_")}
    values = {**public, **{name: getattr(caption, name) for name in _CAPTION_NUMBERS}}
    if not all(map(_is_concrete, values.values())) or np.ndim(caption.n_obs) > 0:
        return []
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


def _is_concrete(value: object) -> bool:
    is_array = isinstance(value, Array | np.ndarray | np.generic)
    return is_array and not isinstance(value, jax.core.Tracer)


def _table(title: str, caption: Caption, numbers: _Numbers) -> _Table:
    tail = 50 * (1 - float(numbers["level"]))
    limits = [f"{round(percent, 4):g} %" for percent in (tail, 100 - tail)]
    columns = [
        [_printable(term) for term in caption.terms],
        _column(numbers["estimate"]),
        _column(numbers["stderr"]),
        _column(numbers["lower"]),
        _column(numbers["upper"]),
        [_number(t, ".3f" if abs(t) < 1e6 else ".3e") for t in numbers["t"]],
        [_p_value(p) for p in numbers["p"]],
        [next((mark for bound, mark in _STARS if p < bound), "") for p in numbers["p"]],
    ]
    header = ["", "Estimate", "Std. Error", *limits, "t value", "Pr(>|t|)", ""]
    rows = [list(row) for row in zip(*columns, strict=True)]
    return _Table(title, header, rows, _footer(caption, numbers))


def _footer(caption: Caption, numbers: _Numbers) -> list[str]:
    def show(name: str, spec: str = ".4g") -> str:
        return _number(float(numbers[name]), spec)

    df_residual = show("df_residual", ".0f")
    lines = [
        _LEGEND,
        f"Residual standard error: {show('sigma')} on {df_residual} degrees of freedom"
        f" ({show('n_obs', '.0f')} rows)",
        f"Multiple R-squared: {show('r2')}, Adjusted R-squared: {show('adjusted_r2')}",
    ]
    if numbers["df_model"] > 0:
        lines.append(
            f"F-statistic{'' if caption.classical else ' (classical)'}: {show('f')} on"
            f" {show('df_model', '.0f')} and {df_residual} DF,"
            f" p-value: {_p_value(float(numbers['f_p']))}"
        )
    lines.append(
        f"Log-likelihood: {show('log_likelihood', '.2f')}, AIC: {show('aic', '.2f')},"
        f" BIC: {show('bic', '.2f')}"
    )
    if not caption.classical:
        lines.append("Standard errors come from the covariance that was given.")
    if numbers["df"] != numbers["df_residual"] and not np.isnan(numbers["df_residual"]):
        lines.append(f"Tests and intervals use t with {show('df', '.10g')} degrees of freedom.")
    if undetermined := int(np.isnan(numbers["estimate"]).sum()):
        lines.append(
            f"Not estimable from these data: {undetermined} of {len(caption.terms)} terms."
        )
    if numbers["exact"]:
        lines.append("The fit is exact to rounding error, so the tests mean little.")
    return lines


def _column(values: NDArray[np.float64]) -> list[str]:
    """Format with aligned decimal points and at least four significant digits in each entry."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    spec = ".3f"
    if sizes.size:
        decimals = max(0, 3 - math.floor(math.log10(sizes.min())))
        whole_digits = max(1, 1 + math.floor(math.log10(sizes.max())))
        # Past this width the exponent form is the shorter and the easier to read.
        spec = f".{decimals}f" if whole_digits + decimals <= 9 else ".3e"
    return [_number(value, spec) for value in values]


def _number(value: float, spec: str) -> str:
    return "NaN" if math.isnan(value) else format(value, spec)


def _p_value(p: float) -> str:
    return f"<{_SMALLEST_P:g}" if p < _SMALLEST_P else _number(p, "#.3g")


def _printable(name: str) -> str:
    """Spell out line breaks and terminal escapes, which would otherwise act on the table."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in name)


def _width(text: str) -> int:
    """The number of terminal cells that `text` fills."""
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
        if not unicodedata.combining(char)
    )


def _text(table: _Table) -> str:
    grid = [table.header, *table.rows]
    widths = [max(map(_width, column)) for column in zip(*grid, strict=True)]

    def line(row: list[str]) -> str:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        figures = [gap + cell for gap, cell in zip(gaps[1:-1], row[1:-1], strict=True)]
        return f"{'  '.join([row[0] + gaps[0], *figures])} {row[-1]}".rstrip()

    legend, *summary = table.footer
    return "\n".join([table.title, *map(line, grid), "---", legend, "", *summary])


def _html(table: _Table) -> str:
    def escape(text: str) -> str:
        # Notebooks typeset whatever lies between two dollar signs of one text node.
        return html.escape(text).replace("$", "<span>$</span>")

    header = "".join(f"<th>{escape(cell)}</th>" for cell in table.header)
    rows = [
        f'<tr><th style="text-align: left">{escape(name)}</th>'
        + "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        + "</tr>"
        for name, *cells in table.rows
    ]
    return "\n".join(
        [
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{table.title}</caption>',
            f"<thead><tr>{header}</tr></thead>",
            "<tbody>",
            *rows,
            "</tbody></table>",
            f"<p>{'<br>'.join(map(escape, table.footer))}</p>",
        ]
    )
