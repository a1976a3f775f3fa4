"""The printed table of a model, and `compare`, read back cell by cell."""

import re
import runpy
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot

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


@pytest.mark.parametrize("format", ["text", "markdown", "latex", "html"])
def test_compare_takes_names_terms_labels_and_decimals(format):
    """By hand: 8/10 ± √0.08, and without an intercept 50/55 ± √(140/55/4/55)."""
    data = {"x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 3, 5]}
    options = {"keep": "^x", "labels": {"x": "Dose", "y": "Gain", "z": "Absent"}, "digits": 2}
    models = lm("y ~ x", data), lm("y ~ 0 + x", data)
    table = compare(*models, format=format, names=("Line", "Ray"), **options)
    rows = cells(table, format)
    start = rows.index(["Dose", "0.80", "0.91**"])
    assert rows[start + 1] == ["(0.28)", "(0.11)"]
    assert re.search("Line.*Ray", table)
    assert (table.count("Gain"), "Intercept" in table, "(1)" in table) == (2, False, False)


def test_names_and_labels_stay_text(panel):
    model = lm("y ~ x | firm", panel)
    options = {"names": [LABEL], "labels": dict.fromkeys(["x", "y", "firm"], LABEL)}
    assert compare(model, format="markdown", **options).count(IN_MARKDOWN) == 4
    assert compare(model, format="latex", **options).count(IN_LATEX) == 4
    assert (
        "".join(parse_html(compare(model, format="html", **options)).itertext()).count(LABEL) == 4
    )


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("names", ["a", [], ["a", "b"], [1], {"a"}, 3]),
        ("keep", [["x"], "x(", "nothing"]),
        ("labels", [["x"], {"x": 1}]),
        ("digits", [-1, 2.0, True, 10**9]),
    ],
)
def test_compare_refuses_bad_options(panel, option, values):
    model = lm("y ~ x", panel)
    for value in values:
        with pytest.raises(ValueError, match=f"^{option}"):
            compare(model, **{option: value})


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


def test_event_study(capsys, monkeypatch, tmp_path):
    """With one treated state, each estimate is a difference of differences of means."""
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("Agg")
    data = runpy.run_path(str(EXAMPLE.with_stem("event_study")), run_name="__main__")["donations"]
    means = data.pivot_table("Rate", "Quarter_Num", "california")
    gap = means[True] - means[False]
    drawn = pyplot.gca().lines[-1].get_xdata()
    pyplot.close()
    np.testing.assert_allclose(drawn, gap.drop(3) - gap[3], 1e-10)
    assert (tmp_path / "event_study.png").stat().st_size
    average = f"{gap.loc[4:].mean() - gap.loc[:3].mean():.4f}"
    tables = {"text": capsys.readouterr().out, "latex": (tmp_path / "event_study.tex").read_text()}
    for format, table in tables.items():
        assert ["California, after the change", average] in cells(table, format)
        assert ["California, 2011 Q3", f"{gap[4] - gap[3]:.4f}"] in cells(table, format)


def test_an_interaction_has_one_row_in_either_order(panel):
    one, other = lm("y ~ x * g | state:year", panel), lm("y ~ g * x | year^state", panel)
    assert compare(one, other) == compare(one, one)
    both = lm("y ~ `a:b` + `b:a`", panel.rename(columns={"x": "a:b", "z": "b:a"}))
    assert all(term in compare(both) for term in ("a:b", "b:a"))
