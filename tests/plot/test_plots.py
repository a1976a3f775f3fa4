"""What the plots draw, read back from their artists. One file, so that it shares compilations."""

import json
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from linreg_fn import Counts, RankWarning, fit, infer, plot, ridge_path

# Mean 3, Σ(x − x̄)² = 10, and the fit 0.4 + 0.8x leaves an rss of 2.4 on 3 degrees of freedom.
LINE_X, LINE_Y = np.arange(1.0, 6), np.array([1.0, 3, 2, 3, 5])
RNG = np.random.default_rng(0)
X = RNG.normal(size=(32, 3))
Y = X @ [1, -2, 3] + RNG.normal(size=32)
ONES = np.ones(32)
AWKWARD = ["_private", r"$\nosuchcommand$", "cost in $ or US$"]


def points(ax):
    """Every point of every scatter."""
    scatters = [c for c in ax.collections if type(c).__name__ == "PathCollection"]
    return np.concatenate([np.asarray(c.get_offsets()) for c in scatters])


def texts(artists):
    return [text.get_text() for text in artists]


def line_fit():
    return fit(LINE_X, LINE_Y)


def test_fitted_line_draws_the_data_and_the_line():
    ax = plot.fitted_line(line_fit(), LINE_X, LINE_Y)
    assert_array_equal(points(ax), np.c_[LINE_X, LINE_Y])
    x, y = ax.lines[0].get_data()
    assert (x[0], x[-1]) == (1, 5)
    assert_allclose(y, 0.4 + 0.8 * x)


@pytest.mark.parametrize(("bands", "new_noise"), [("confidence", 0), ("prediction", 1)])
def test_bands_follow_the_textbook_formula(bands, new_noise):
    ax = plot.fitted_line(line_fit(), LINE_X, LINE_Y, bands=bands, level=0.9)
    (band,) = ax.collections[1:]
    x, y = band.get_paths()[0].vertices.T
    half_width = stats.t.ppf(0.95, 3) * np.sqrt(0.8 * (new_noise + 1 / 5 + (x - 3) ** 2 / 10))
    assert_allclose(np.abs(y - (0.4 + 0.8 * x)), half_width)
    assert texts(ax.get_legend().get_texts()) == ["fitted line", f"90% {bands} band"]


@pytest.mark.parametrize("given", [True, False])
def test_the_prediction_band_of_a_weighted_fit_ignores_the_scale_of_the_weights(given):
    weights = np.full(5, 1e4)
    model = fit(LINE_X, LINE_Y, weights=weights)
    ax = plot.fitted_line(model, LINE_X, LINE_Y, weights=weights if given else None, bands="both")
    x, y = ax.collections[-1].get_paths()[0].vertices.T
    half_width = stats.t.ppf(0.975, 3) * np.sqrt(0.8 * (1 + 1 / 5 + (x - 3) ** 2 / 10))
    assert_allclose(np.abs(y - (0.4 + 0.8 * x)), half_width)


def test_the_prediction_band_follows_the_weights_of_the_rows():
    weights = 1e4 / LINE_X
    model = fit(LINE_X, LINE_Y, weights=weights)
    ax = plot.fitted_line(model, LINE_X, LINE_Y, weights=weights, bands="both")
    (x, mean), (_, new) = (band.get_paths()[0].vertices.T for band in ax.collections[1:])
    line = np.asarray(model.intercept) + np.asarray(model.coef) * x
    noise = stats.t.ppf(0.975, 3) ** 2 * float(model.rss) / 3 * x / 1e4
    assert_allclose((new - line) ** 2 - (mean - line) ** 2, noise)


def test_diagnostics_have_titles_and_name_points_by_the_index():
    y = pd.Series(LINE_Y, index=["a", AWKWARD[1], "c", "d", "e"])
    panels = plot.diagnostics(line_fit(), LINE_X, y)
    assert len({ax.get_title() for ax in panels} - {""}) == 4
    assert texts(panels[0].texts)[-2:] == ["c", AWKWARD[1]]
    assert texts(panels[1].texts)[-1] == AWKWARD[1]
    panels[0].figure.canvas.draw()


@pytest.mark.slow
@pytest.mark.parametrize("precision", [None, 1 + X[:, 1] ** 2])
def test_counts_draw_what_the_repeated_rows_do(precision):
    def drawn(x, y, weights):
        model = fit(x, y, weights=weights)
        line = plot.fitted_line(model, x, y, weights=weights, bands="both")
        panels = plot.diagnostics(model, x, y, weights=weights)
        scores = plot.predicted_vs_observed(y, x, weights=weights)
        return [
            *(band.get_paths()[0].vertices for band in line.collections[1:]),
            *(np.unique(points(ax).round(9), axis=0) for ax in (line, *panels, scores)),
            *(curve.get_xydata() for ax in panels for curve in ax.lines),
            panels[1].lines[0].get_xy1() + panels[1].lines[0].get_xy2(),
        ]

    counts = np.arange(32) % 4
    copies = np.repeat(np.arange(32), counts)
    expected = drawn(X[copies, 0], Y[copies], None if precision is None else precision[copies])
    found = drawn(np.where(counts, X[:, 0], np.nan), Y, Counts(counts, precision))
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, atol=2e-9)


def test_huge_counts_draw_few_points():
    counts = Counts([10**11] * 5)
    model = fit(LINE_X, LINE_Y, weights=counts)
    ax = plot.residuals(model, LINE_X, LINE_Y, weights=counts, kind="qq")
    assert sorted(texts(ax.texts)) == ["1", "2", "4"]
    assert_allclose(points(ax)[:, 0].min(), stats.norm.ppf(1e-12))


@pytest.mark.slow
def test_plot_is_imported_on_first_use():
    program = (
        "import sys, linreg_fn as lr; assert 'matplotlib' not in sys.modules; lr.plot.residuals"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_masked_rows_are_not_drawn_and_do_not_stretch_the_line():
    x, y, mask = np.r_[1e9, LINE_X, np.nan], np.r_[np.nan, LINE_Y, 0], [0, 1, 1, 1, 1, 1, 0]
    ax = plot.fitted_line(line_fit(), x, y, weights=mask)
    assert_array_equal(points(ax), np.c_[LINE_X, LINE_Y])
    assert ax.get_xlim()[1] < 6
    assert_array_equal(
        points(plot.predicted_vs_observed(y, x, weights=mask)), np.c_[LINE_Y, LINE_X]
    )
    ax = plot.residuals(line_fit(), x, y, weights=mask)
    assert_allclose(points(ax)[:, 1], [-0.2, 1, -0.8, -0.6, 0.6])
    assert texts(ax.texts)[-1] == "2"


def test_predictions_stay_where_they_are_with_x64_off(x64_off):
    times = 1.7e9 + LINE_X
    assert_array_equal(
        points(plot.predicted_vs_observed(times, times + 1)), np.c_[times, times + 1]
    )


def test_output_picks_a_column_and_frames_are_matched_by_name():
    y = pd.DataFrame({"a": LINE_X, "b": LINE_Y})
    ax = plot.predicted_vs_observed(y, 2 * y[["b", "a"]], output=1)
    assert_array_equal(points(ax), np.c_[LINE_Y, 2 * LINE_Y])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("observed b", "predicted b")


def test_every_plot_of_several_outputs_equals_that_of_one(x64_off):
    x, both = LINE_X, np.c_[LINE_X**2, LINE_Y]
    calls = [
        lambda y, **k: plot.fitted_line(fit(x, y), x, y, bands="both", **k),
        lambda y, **k: plot.residuals(fit(x, y), x, y, kind="leverage", **k),
        lambda y, **k: plot.coefficients(infer(fit(x, y)), **k),
        lambda y, **k: plot.ridge_path(ridge_path(x, y, [1, 10]), **k),
    ]
    for call in calls:
        several, one = call(both, output=1), call(LINE_Y)
        assert_allclose(several.dataLim.get_points(), one.dataLim.get_points(), rtol=1e-4)


def test_coefficients_are_drawn_with_their_intervals():
    table = infer(line_fit(), level=0.9)
    ax = plot.coefficients(table)
    half_width = stats.t.ppf(0.95, 3) * np.sqrt(0.08)
    assert_allclose(ax.collections[0].get_segments()[0][:, 0], [0.8 - half_width, 0.8 + half_width])
    assert texts(ax.get_yticklabels()) == ["x0"]
    assert "90%" in ax.get_xlabel()
    ax = plot.coefficients(table, intercept=True)
    assert_allclose(ax.lines[-1].get_xdata(), [0.4, 0.8])
    assert texts(ax.get_yticklabels()) == ["(Intercept)", "x0"]


def test_a_term_that_is_not_estimable_is_marked():
    with pytest.warns(RankWarning):
        model = fit(X[:, [0, 1, 1]], Y, weights=ONES)
    notes = plot.coefficients(infer(model)).texts
    assert [(note.get_text(), note.get_position()[1]) for note in notes] == [
        ("not estimable", 1),
        ("not estimable", 2),
    ]


def test_ridge_path_sorts_its_penalties_and_gives_zero_a_place():
    path = ridge_path(X, Y, [100.0, 0.0, 1.0])
    ax = plot.ridge_path(path)
    centred = X - X.mean(axis=0)
    expected = [
        np.linalg.solve(centred.T @ centred + r * np.eye(3), centred.T @ Y) for r in (0, 1, 100)
    ]
    assert_array_equal(ax.lines[0].get_xdata(), [0, 1, 100])
    assert_allclose([line.get_ydata() for line in ax.lines[:3]], np.transpose(expected))
    assert ax.lines[3].get_xdata()[0] == [100, 0, 1][np.argmin(path.loo_mse)]
    assert ax.get_xscale() == "symlog"
    assert plot.ridge_path(ridge_path(X, Y, [100.0, 0.1, 1.0])).get_xscale() == "log"


def test_a_long_ridge_path_names_only_its_largest_coefficients():
    ax = plot.ridge_path(ridge_path(np.eye(12), np.arange(12.0), [1.0, 2.0], intercept=False))
    assert texts(ax.get_legend().get_texts())[:-1] == [f"x{at}" for at in range(2, 12)]
    assert len(ax.lines) == 12 + 1


@pytest.mark.slow
def test_diagnostics_are_those_of_r(reference):
    expected = json.loads((reference / "golden" / "mtcars_weighted.json").read_text())
    r = {name: np.array(values) for name, values in expected["diagnostics"].items()}
    cars = pd.read_csv(reference / expected["data_file"])
    model = fit(cars[expected["predictors"]], cars.mpg, weights=cars.gear)
    fitted, qq, scale, leverage = plot.diagnostics(model, cars, cars.mpg, weights=cars.gear)

    assert_allclose(points(fitted), np.c_[r["fitted"], r["residuals"] * np.sqrt(cars.gear)])
    quantiles = stats.norm.ppf((np.arange(32) + 0.5) / 32)
    assert_allclose(points(qq), np.c_[quantiles, np.sort(r["rstandard"])])
    assert_allclose(points(scale), np.c_[r["fitted"], np.sqrt(np.abs(r["rstandard"]))])
    assert_allclose(points(leverage), np.c_[r["hatvalues"], r["rstandard"]])
    assert texts(qq.texts) == list(map(str, np.argsort(np.abs(r["rstandard"]))[-3:]))
    assert texts(leverage.texts) == list(map(str, np.argsort(r["cooks_distance"])[-3:]))
    (contour,) = (line for line in leverage.lines if line.get_label() == "Cook's distance 0.5")
    h, size = contour.get_data()
    assert_allclose(size**2 * h / (4 * (1 - h)), 0.5)


@pytest.mark.slow
def test_rows_without_a_standardized_residual_are_counted():
    lone = np.c_[X[:, :2], np.arange(32) == 7]
    for y, missing in [(Y, 1), (lone @ [1, 2, 3], 32)]:
        _, *panels = plot.diagnostics(fit(lone, y, weights=ONES), lone, y, weights=ONES)
        for ax in panels:
            assert len(points(ax)) == 32 - missing
            assert texts(ax.texts)[-1].startswith(f"{missing} of 32 rows not drawn")


def test_the_trend_shows_curvature():
    x = np.linspace(-1, 1, 400)
    ax = plot.residuals(line_fit(), x, 0.4 + 0.8 * x + x**2)
    fitted, trend = ax.lines[-1].get_data()
    assert_allclose(trend, ((fitted - 0.4) / 0.8) ** 2, atol=0.01)


@pytest.mark.slow
def test_names_are_plain_text_and_given_axes_are_used():
    x, y = pd.DataFrame(X, columns=AWKWARD), pd.Series(Y, name=AWKWARD[1])
    model, one = fit(x, y, weights=ONES), x[AWKWARD[1]]
    figure, ax = pyplot.subplots(4, 2)
    assert plot.fitted_line(fit(one, y), one, y, ax=ax[0, 0]) is ax[0, 0]
    assert plot.predicted_vs_observed(y, Y, ax=ax[0, 1]) is ax[0, 1]
    assert plot.coefficients(infer(model), ax=ax[1, 0]) is ax[1, 0]
    assert plot.ridge_path(ridge_path(x, y, [1.0, 2.0, 3.0]), ax=ax[1, 1]) is ax[1, 1]
    assert plot.diagnostics(model, x, y, weights=ONES, ax=ax[2:]) == tuple(ax[2:].flat)
    assert pyplot.get_fignums() == [figure.number]

    # Read as TeX, the second name would raise here.
    figure.canvas.draw()
    assert (ax[0, 0].get_xlabel(), ax[0, 0].get_ylabel()) == (AWKWARD[1], AWKWARD[1])
    assert texts(ax[1, 0].get_yticklabels()) == AWKWARD
    assert texts(ax[1, 1].get_legend().get_texts())[:3] == AWKWARD


def test_a_million_points_are_thinned_and_every_outlier_stays():
    rng = np.random.default_rng(1)
    cloud = rng.normal(size=(1_000_000, 2))
    # On a ring, so that most are extreme in neither coordinate.
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    outliers = 9 * np.c_[np.cos(angles), np.sin(angles)]
    cloud[rng.choice(len(cloud), 40, replace=False)] = outliers
    drawn = points(plot.predicted_vs_observed(*cloud.T))
    assert len(drawn) < 40_000
    assert set(map(tuple, outliers)) <= set(map(tuple, drawn))


def test_a_constant_column_can_be_thinned():
    drawn = points(plot.predicted_vs_observed(np.arange(20_000), np.ones(20_000)))
    assert (drawn[:, 0].min(), drawn[:, 0].max()) == (0, 19_999)


def batch_of(result):
    return jax.tree.map(lambda leaf: np.stack([leaf, leaf]), result)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.fitted_line(fit(X, Y, weights=ONES), X, Y), "one feature.* has 3"),
        (lambda: plot.fitted_line(line_fit(), LINE_X, LINE_Y, bands=True), "bands must be one of"),
        (lambda: plot.fitted_line(line_fit(), LINE_X, LINE_Y, bands="both", level=95), "level"),
        (lambda: plot.fitted_line(line_fit(), X, Y), r"x must have shape \(n, 1\)"),
        (lambda: plot.fitted_line(line_fit(), LINE_X, LINE_Y * np.nan), "row 0 of y"),
        (lambda: plot.fitted_line(batch_of(line_fit()), LINE_X, LINE_Y), "batch"),
        (lambda: plot.fitted_line(LINE_X, LINE_X, LINE_Y), "takes a Fit"),
        (lambda: plot.predicted_vs_observed(Y, Y[:, None]), r"\(32,\), not \(32, 1\)"),
        (lambda: plot.predicted_vs_observed(X, X), "which of the 3 outputs"),
        (lambda: plot.predicted_vs_observed(X, X, output=3), "which of the 3 outputs"),
        (lambda: plot.predicted_vs_observed(Y, Y, weights=0 * ONES), "no live row"),
        (lambda: plot.coefficients(line_fit()), "result of infer"),
        (lambda: plot.coefficients(batch_of(infer(line_fit()))), "batch"),
        (lambda: plot.ridge_path(line_fit()), "result of linreg_fn.ridge_path"),
        (lambda: plot.residuals(line_fit(), LINE_X, LINE_Y, kind="QQ"), "kind must be one of"),
    ],
)
def test_a_wrong_call_says_why_and_opens_no_figure(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert not pyplot.get_fignums()
