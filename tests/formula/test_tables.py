"""The printed table of a model, and `compare`, read back cell by cell."""

import re
import runpy
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from linreg_fn import RankWarning
from linreg_fn.formula import compare, lm

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "three_models.py"
LABEL = "*[a](b) <i>&amp; $1_x$ | 5% #{~^\\}"
IN_MARKDOWN = r"\*\[a\](b) &lt;i&gt;&amp;amp; \$1\_x\$ \| 5% #{\~\^\\}"
IN_LATEX = (
    r"{*}{[}a{]}(b) \textless{}i\textgreater{}\&amp; \$1\_x\$ \textbar{} 5\% "
    r"\#\{\textasciitilde{}\textasciicircum{}\textbackslash{}\}"
)


def parse_html(text):
    return ElementTree.fromstring(f"<div>{text.replace('<br>', '<br/>')}</div>")


def cells(table, format):
    """The cells of each row that has any, without the markup of numbers."""
    if format == "html":
        rows = [["".join(cell.itertext()) for cell in row] for row in parse_html(table).iter("tr")]
    elif format == "markdown":
        rows = [line.replace("\\*", "*")[1:-1].split("|") for line in table.splitlines()]
    elif format == "latex":
        table = re.sub(r"\\rlap\{\$\^\{(\*+)\}\$\}", r"\1", table).replace("$", "")
        table = table.replace(r"\textsuperscript{2}", "²")
        rows = [line.removesuffix(r"\\").split("&") for line in table.splitlines()]
    else:
        rows = [re.split(" {2,}|(?<=[*)]) +", line) for line in table.splitlines()]
    return [[cell.strip() for cell in row if cell.strip()] for row in rows]


@pytest.mark.parametrize("format", ["text", "markdown", "latex", "html"])
def test_compare_sets_models_side_by_side(format):
    """By hand: the slopes are 8/10 and 3/1, and the sums of squares 8.8 → 2.4, and 10 → 1."""
    line = lm("y ~ x", {"x": [1, 2, 3, 4, 5, None], "y": [1, 3, 2, 3, 5, 0]}, missing="drop")
    data = {"x": [0, 1, 0, 1], "y": [1, 3, 10, 14], "g": list("aabb"), "c": [1, 1, 2, 2]}
    with pytest.warns(RankWarning):
        within = lm("y ~ x + c | g", data)
    rows = cells(compare(line, within, format=format), format)
    start = rows.index(["(Intercept)", "0.400"])
    assert [row for row in rows[start:] if len(row) > 1 or row[:1] == ["(0.938)"]][:11] == [
        ["(Intercept)", "0.400"],
        ["(0.938)"],
        ["x", "0.800", "3.00"],
        ["(0.283)", "(1.00)"],
        ["c", "not estimable"],
        ["g effects", "No", "Yes"],
        ["Standard errors", "classical", "classical"],
        ["Observations", "5", "4"],
        ["Rows dropped", "1", "0"],
        ["R²", "0.727", "0.991"],
        ["Within R²", "0.900"],
    ]


@pytest.mark.parametrize("unit", [1e-12, 1e-4, 1, 1e5, 1e15])
def test_compare_keeps_three_digits_and_the_stars_in_any_units(panel, unit):
    model = lm("y ~ x", panel.assign(x=panel.x / unit))
    rows = cells(compare(model, format="html"), "html")
    (_, estimate), (error,) = rows[4:6]
    np.testing.assert_allclose(float(estimate.rstrip("*")), model.inference.estimate[1], 6e-3)
    np.testing.assert_allclose(float(error.strip("()")), model.inference.stderr[1], 6e-3)
    assert estimate.count("*") == sum(model.inference.p[1] < [0.05, 0.01, 0.001]) > 0


def test_a_label_stays_text(panel):
    names = {name: f"{name}{LABEL}." for name in ("y", "w", "z", "firm", "size")}
    data = panel.assign(g=panel.g.replace({"b": f"b{LABEL}", "c": "two\nlines"})).rename(
        columns=names
    )
    formula = "`{y}` ~ g | `{firm}` | `{w}` ~ `{z}`".format(**names)
    model = lm(formula, data, weights=names["size"], cluster=names["firm"])

    # The response, a term, a level, the effects, what is instrumented, the weights, the clusters.
    places = 7
    assert compare(model).count(LABEL) == places
    assert compare(model, format="markdown").count(IN_MARKDOWN) == places
    assert compare(model, format="latex").count(IN_LATEX) == places
    assert "".join(parse_html(compare(model, format="html")).itertext()).count(LABEL) == places
    assert "".join(parse_html(model._repr_html_()).itertext()).count(LABEL) == repr(model).count(
        LABEL
    )
    assert all(r"g[T.two\nlines]" in text for text in (compare(model), repr(model)))


def test_the_table_says_what_was_fitted(panel):
    model = lm("y ~ x | firm + year | w ~ z + u", panel, weights="size", cluster=["firm", "g"])
    lines = repr(model).splitlines()
    assert lines[:6] == [
        "Formula: y ~ x | firm + year | w ~ z + u",
        "Rows: 60",
        "Weights: size",
        "Fixed effects: firm (12 levels), year (5 levels)",
        "Instruments: z, u for w",
        "Standard errors: clustered by firm and g (12 and 3 clusters)",
    ]
    assert f"First-stage F: {model.statistics['first_stage_f'][0]:.4g} for w" in lines
    assert "Tests and intervals use t with 2 degrees of freedom." in lines


def test_compare_refuses_bad_arguments(panel):
    with pytest.raises(ValueError, match="format must be one of"):
        compare(lm("y ~ x", panel), format="tex")
    with pytest.raises(ValueError, match="not DataFrame"):
        compare(panel)


def test_example(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(EXAMPLE)])
    cars = runpy.run_path(str(EXAMPLE), run_name="__main__")["cars"]
    slope = np.polyfit(np.log(cars.weight), np.log(cars.mpg), 1)[0]
    rows = cells(capsys.readouterr().out, "text")
    assert ["Observations", "392", "392", "392"] in rows
    assert any(row[1:2] == [f"{slope:.4f}***"] for row in rows)
