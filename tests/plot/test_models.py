"""A `LinearModel` alone gives the plots of its `Fit` and rows, under its own covariance."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

from linreg_fn import Counts, fit, fit_glm, fit_huber, plot, predict
from linreg_fn.formula import glm, lm

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.standard_normal((24, 3)), [f"${i}$" for i in range(24)], ["x", "y", "z"])
DATA = DATA.assign(g=np.arange(24) % 6, size=RNG.uniform(1, 2, 24), n=np.arange(24) % 3)
DATA.loc["$1$", "y"], DATA.loc["$20$", "y"] = np.nan, 9


def points(ax):
    return np.asarray(ax.collections[0].get_offsets())


def names(ax):
    return [text.get_text() for text in ax.texts]


def test_diagnostics_are_those_of_the_fit_and_its_rows(request):
    model = lm("y ~ x + z", DATA, weights="size", counts="n", missing="drop")
    rows = DATA[["x", "z"]], DATA.y
    weights = Counts(DATA.n * DATA.y.notna(), DATA["size"])
    expected = plot.diagnostics(fit(*rows, weights=weights), *rows, weights=weights)
    request.getfixturevalue("x64_off")
    for ours, theirs in zip(plot.diagnostics(model), expected, strict=True):
        assert_allclose(points(ours), points(theirs), 1e-12)
        assert (names(ours), ours.get_xlabel()) == (names(theirs), theirs.get_xlabel())
        assert "$20$" in names(ours)


@pytest.mark.parametrize("formula", ["y ~ x | g", "y ~ 1 | x ~ z"])
def test_residuals_beside_effects_or_instruments(x64_off, formula):
    model = lm(formula, pl.DataFrame(DATA.to_dict("list")), missing="drop")
    ax = plot.residuals(model)
    assert_allclose(points(ax), np.c_[model.fitted, model.residuals])
    assert str(np.flatnonzero(model.rows)[np.abs(model.residuals).argmax()]) in names(ax)
    observed = DATA.y.dropna()
    drawn = points(plot.predicted_vs_observed(model, ax=ax.figure.add_subplot()))
    assert_allclose(drawn, np.c_[observed, model.predict(DATA.dropna())])


def test_the_bands_of_a_line_use_the_covariance_of_the_model(x64_off):
    model = lm("y ~ x", DATA, cluster="g", missing="drop")
    ax = plot.fitted_line(model, bands="both", level=0.9)
    grid, line = ax.lines[0].get_data()
    assert_allclose(points(ax), DATA.dropna()[["x", "y"]])
    for band, kind in zip(ax.collections[1:], ["confidence", "prediction"], strict=True):
        expected = model.predict(pd.DataFrame({"x": grid}), interval=kind, level=0.9)
        assert_allclose(line, expected.fit)
        assert_allclose(band.get_paths()[0].vertices[1:201, 1], expected.lower)


def test_a_line_beside_effects_runs_through_what_they_leave(x64_off):
    data = DATA.dropna()
    ax = plot.fitted_line(lm("y ~ x | g", data))
    within = data[["x", "y"]] - data.groupby("g")[["x", "y"]].transform("mean")
    grid, line = ax.lines[0].get_data()
    assert_allclose(points(ax), within)
    assert_allclose(line, grid * (within.x @ within.y) / (within.x @ within.x))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x, less the effects", "y, less the effects")


def test_coefficients_keeps_the_terms_that_match(x64_off):
    model = lm("y ~ x + C(g)", DATA, covariance="HC1", missing="drop")
    ax, table = plot.coefficients(model, keep=r"T\.[23]|t"), model.tidy().iloc[3:5]
    assert [label.get_text() for label in ax.get_yticklabels()] == list(table.term)
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], table[["lower", "upper"]])


@pytest.mark.parametrize(
    ("formula", "call", "message"),
    [
        ("y ~ x", lambda model: plot.residuals(model, DATA.x, DATA.y), "without x or y"),
        ("y ~ x", lambda model: plot.fitted_line(model, weights=DATA.n), "without weights"),
        ("y ~ x", lambda model: plot.diagnostics(model.fit), "holds no rows"),
        ("y ~ x", lambda model: plot.predicted_vs_observed(model.fitted), "takes y and y_pred"),
        ("y ~ x", lambda model: plot.coefficients(model, keep="z"), "found in no term of 'x'"),
        ("y ~ x", lambda model: plot.coefficients(model, keep="C(g"), "re.escape"),
        ("y ~ x + z", plot.fitted_line, r"has 2. Use predicted_vs_observed\(model\)"),
        ("y ~ x | g", plot.diagnostics, "needs leverages"),
        ("y ~ x | g", lambda model: plot.fitted_line(model, bands="both"), "needs leverages"),
    ],
)
def test_a_wrong_call_says_why_and_opens_no_figure(formula, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(lm(formula, DATA, missing="drop"))
    assert not pyplot.get_fignums()


def test_a_family_is_drawn_on_the_scale_of_its_response():
    data = DATA[DATA.g > 0]
    model, rows = glm("n ~ x", data, "poisson", weights="size"), (data.x, data.n)
    core = fit_glm(*rows, "poisson", weights=data["size"])
    for given, options in [((model,), {}), ((core, *rows), {"weights": data["size"]})]:
        ax = plot.fitted_line(*given, bands="confidence", **options)
        grid, line = ax.lines[0].get_data()
        expected = model.predict(pd.DataFrame({"x": grid}), interval="confidence")
        assert_allclose(points(ax), data[["x", "n"]])
        assert_allclose(line, expected.fit)
        assert_allclose(ax.collections[1].get_paths()[0].vertices[1:201, 1], expected.lower)
        residuals = np.sqrt(data["size"]) * model.residuals
        assert_allclose(points(plot.residuals(*given, **options)), np.c_[model.fitted, residuals])
    model = glm("n ~ x + offset(z) | I(g % 2)", data, "poisson")
    assert_allclose(points(plot.predicted_vs_observed(model)), np.c_[data.n, model.fitted])


def test_the_residuals_of_a_huber_fit_are_not_cut_off():
    x, y = DATA.dropna().x, DATA.dropna().y
    model = fit_huber(x, y)
    assert_allclose(points(plot.residuals(model, x, y))[:, 1], y - np.asarray(predict(model, x)))


def test_another_loss_refuses_what_needs_least_squares_or_what_it_does_not_keep():
    model, rows = glm("n ~ x", DATA, "poisson"), (DATA.x, DATA.n)
    for draw, given, message in [
        (plot.diagnostics, [model], "defined for least squares"),
        (plot.diagnostics, [fit_huber(*rows), *rows], "defined for least squares"),
        (lambda m: plot.fitted_line(m, bands="both"), [model], "no interval of prediction"),
        (plot.fitted_line, [glm("n ~ x + offset(z)", DATA, "poisson")], "share no curve"),
        (plot.residuals, [fit_glm(*rows, "poisson", offset=DATA.z), *rows], "keeps no offset"),
        (plot.residuals, [fit_glm(*rows, "poisson", groups=DATA.g % 2), *rows], "fixed effects"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw(*given)
    assert not pyplot.get_fignums()
