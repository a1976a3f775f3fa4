"""A grid of labels and figures as text, Markdown, LaTeX and HTML. A label is never markup."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from linreg_fn._data.display import align, printable
from linreg_fn._inference.table import escape_html

# A star for each of these that p is below: those of R.
THRESHOLDS = (0.05, 0.01, 0.001)
_NOTE = "Standard errors in parentheses."

_MARKDOWN = {sign: f"\\{sign}" for sign in "\\`*_[]|$~^@"}
# Some dialects escape none of these with a backslash.
_MARKDOWN |= {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_LATEX = {sign: f"\\{sign}" for sign in "#$%&_{}"}
# After the \\ that ends a row, [ and * would be its options. The others form ligatures.
_LATEX |= {sign: f"{{{sign}}}" for sign in "[]*-"}
_LATEX |= {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "²": r"\textsuperscript{2}",
}


class Figure(NamedTuple):
    """A formatted number, with its stars or in parentheses."""

    digits: str
    stars: int = 0
    bracketed: bool = False

    def enclose(self, number: str) -> str:
        """`number`, in parentheses if this figure is."""
        return f"({number})" if self.bracketed else number


class Row(NamedTuple):
    """A label, and a cell for each model."""

    label: str
    cells: Sequence[Figure | str]


class Grid(NamedTuple):
    """The rows of the heading, and the sections that rules divide."""

    head: list[Row]
    sections: list[list[Row]]


def _render(
    rows: list[Row], text: Callable[[str], str], figure: Callable[[Figure], str]
) -> list[list[str]]:
    return [
        [figure(c) if isinstance(c, Figure) else text(printable(c)) for c in (label, *cells)]
        for label, cells in rows
    ]


def _legend(entry: Callable[[int, float], str]) -> str:
    return ", ".join(entry(at + 1, threshold) for at, threshold in enumerate(THRESHOLDS))


def _as_text(grid: Grid) -> str:
    """Stars and parentheses hang outside the numbers, which are flush right under a heading."""

    def figure(cell: Figure) -> str:
        marks = ")" if cell.bracketed else "*" * cell.stars
        return "(" * cell.bracketed + cell.digits + marks.ljust(len(THRESHOLDS))

    def text(cell: str) -> str:
        return cell + " " * len(THRESHOLDS)

    blocks = [_render(rows, text, figure) for rows in (grid.head, *grid.sections)]
    aligned = align([row for block in blocks for row in block], flush_left=1)
    rule, rows = "-" * len(" ".join(aligned[0])), iter(aligned)
    lines = [rule]
    for block in blocks:
        lines += [*(" ".join(next(rows)).rstrip() for _ in block), rule]
    return "\n".join([*lines, _NOTE, _legend(lambda stars, p: f"{'*' * stars} p < {p}")])


def _as_markdown(grid: Grid) -> str:
    """A pipe table has one row of headings, and no rules."""

    def text(cell: str) -> str:
        return cell.translate(str.maketrans(_MARKDOWN))

    def figure(cell: Figure) -> str:
        return cell.enclose(cell.digits) + r"\*" * cell.stars

    head = [
        " ".join(parts).strip() for parts in zip(*_render(grid.head, text, figure), strict=True)
    ]
    body = [row for rows in grid.sections for row in _render(rows, text, figure)]
    rule = [":--", *[":-:"] * (len(head) - 1)]
    lines = [f"| {' | '.join(row)} |" for row in align([head, rule, *body], flush_left=1)]
    legend = _legend(lambda stars, p: text(f"{'*' * stars} p < {p}"))
    return "\n".join([*lines, "", f"{_NOTE} {legend}"])


def _as_latex(grid: Grid) -> str:
    def text(cell: str) -> str:
        return cell.translate(str.maketrans(_LATEX))

    def figure(cell: Figure) -> str:
        number = cell.enclose(re.sub(r"e\+?(-?)0*(\d+)", r"\\times 10^{\1\2}", cell.digits))
        # Stars take no width, so that an estimate stays over its error.
        return f"${number}$" + (rf"\rlap{{$^{{{'*' * cell.stars}}}$}}" if cell.stars else "")

    count = len(grid.head[0].cells)
    lines = [rf"\begin{{tabular}}{{l*{{{count}}}{{c@{{\hspace{{2em}}}}}}}}", r"\hline"]
    for rows in (grid.head, *grid.sections):
        lines += [*(" & ".join(row) + r" \\" for row in _render(rows, text, figure)), r"\hline"]
    legend = _legend(lambda stars, p: f"$^{{{'*' * stars}}}p < {p}$")
    for note in (_NOTE, legend):
        lines.append(rf"\multicolumn{{{count + 1}}}{{l}}{{\footnotesize {note}}} \\")
    return "\n".join([*lines, r"\end{tabular}"])


def _as_html(grid: Grid) -> str:
    def figure(cell: Figure) -> str:
        return cell.enclose(cell.digits) + (f"<sup>{'*' * cell.stars}</sup>" if cell.stars else "")

    def section(tag: str, cell: str, rows: list[Row]) -> list[str]:
        lines = [
            f'<tr><th style="text-align: left; font-weight: normal">{label}</th>'
            + "".join(f'<{cell} style="{centred}">{each}</{cell}>' for each in cells)
            + "</tr>"
            for label, *cells in _render(rows, escape_html, figure)
        ]
        return [
            f'<{tag} style="border-top: 1px solid; border-bottom: 1px solid">',
            *lines,
            f"</{tag}>",
        ]

    centred = "text-align: center; padding: 0 1em"
    legend = _legend(lambda stars, p: f"{'*' * stars} p &lt; {p}")
    lines = ['<table class="tex2jax_ignore mathjax_ignore" style="border-collapse: collapse">']
    lines += section("thead", "th", grid.head)
    lines += [line for rows in grid.sections for line in section("tbody", "td", rows)]
    note = f'<td colspan="{len(grid.head[0].cells) + 1}" style="text-align: left">'
    lines.append(f"<tfoot><tr>{note}<small>{_NOTE} {legend}</small></td></tr></tfoot>")
    return "\n".join([*lines, "</table>"])


FORMATS = {"text": _as_text, "markdown": _as_markdown, "latex": _as_latex, "html": _as_html}
