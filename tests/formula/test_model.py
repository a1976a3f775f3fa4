"""What a fitted model does: predictions, tests, `anova`, and pickling."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from linreg_fn import RankWarning, wald_test
from linreg_fn.formula import anova, lm

RICH = "y ~ scale(x) * g + poly(z, 2) + bs(u, df=4) + C(year, contr.sum) + 2:sqrt(size)"


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ C(g)", "y ~ 1 | g"])
def test_an_unseen_level_is_an_error_that_names_the_column_and_the_level(frame, formula):
    model = lm(formula, frame({"g": list("ppqq"), "y": [1, 3, 6, 8]}))
    assert_allclose(model.predict(frame({"g": ["q", None, "p"]})), [7, np.nan, 2], 1e-15)
    with pytest.raises(ValueError, match=r"g\)?' has the level 'r'"):
        model.predict(frame({"g": ["p", "r"]}))


@pytest.mark.parametrize("formula", [RICH, f"{RICH} | firm"])
def test_new_rows_get_the_transforms_and_levels_of_the_fit(panel, frame, formula):
    model = lm(formula, panel)
    for rows in ([7], [59, 3, 3], []):
        new = panel.iloc[rows, :0:-1]
        assert_allclose(model.predict(frame(new.to_dict("list"))), model.fitted[rows])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.drop(columns="x"), "no column 'x'"),
        (lambda data: data.assign(x="1.5"), "'x' held numbers in the fit"),
        (lambda data: data.assign(g=1), "'g' has the level 1"),
        (lambda data: data.assign(year=1990), "'state:year' has|'year' has the level 1990"),
        (lambda data: data.assign(year=2001, state=0), r"'state:year' has the level \(0, 2001\)"),
        (lambda data: data.assign(u=99), r"'bs\(u, df=4\)' cannot be computed"),
    ],
)
def test_bad_new_rows(panel, change, message):
    data = panel[(panel.state > 0) | (panel.year > 2001)]
    with pytest.raises(ValueError, match=message):
        lm("y ~ x + g + bs(u, df=4) | state:year", data).predict(change(data))


def test_a_row_that_joins_disconnected_sets_is_nan(panel):
    data = panel.assign(year=panel.year + 100 * (panel.state > 1))
    new = pd.DataFrame({"x": 0, "firm": ["f00", "f11"] * 2, "year": [2001, 2101, 2101, 2001]})
    for effects in ("firm + year", "g + firm + year"):
        predicted = lm(f"y ~ x | {effects}", data).predict(new.assign(g="a"))
        assert np.isnan(predicted).tolist() == [False, False, True, True]


def test_an_empty_cell_has_no_prediction(panel):
    empty = ((panel.g == "a") & (panel.state == 0)).to_numpy()
    with pytest.warns(RankWarning):
        model = lm("y ~ g * C(state)", panel[~empty])
    assert_array_equal(np.isnan(model.predict(panel)), empty)
    assert_array_equal(model.predict(panel, interval="confidence").isna().all(axis=1), empty)


@pytest.mark.parametrize(("options", "df"), [({}, 58), ({"cluster": "firm"}, 11)])
def test_intervals_use_the_models_covariance_and_the_new_weights(panel, options, df):
    model = lm("y ~ x", panel, weights="size", **options)
    new = pd.DataFrame({"x": [0.5, np.nan, -2], "size": [2, 1, 0.5]}, index=list("abc"))
    rows = np.column_stack([np.ones(3), new.x])
    of_mean = np.diag(rows @ model.inference.covariance @ rows.T)
    noise = model.inference.sigma**2 / new["size"]
    for kind, variance in {"confidence": of_mean, "prediction": of_mean + noise}.items():
        for weights in ("size", [2, 1, 0.5]):
            bands = model.predict(new, interval=kind, level=0.8, weights=weights)
            assert list(bands.index) == list("abc")
            assert_allclose(bands.fit, rows @ model.inference.estimate)
            assert_allclose(bands.upper - bands.fit, stats.t.isf(0.1, df) * np.sqrt(variance))
            assert_allclose(bands.upper + bands.lower, 2 * bands.fit)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"interval": "both"}, "interval must be"),
        ("y ~ x", {"interval": "confidence", "level": 95}, "level must lie"),
        ("y ~ x", {"interval": "prediction", "weights": [1, 2]}, "each of 60 rows"),
        ("y ~ x", {"interval": "prediction", "weights": -1}, "not negative"),
        ("y ~ x | firm", {"interval": "confidence"}, "needs leverages"),
        ("y ~ x | w ~ z", {"interval": "prediction"}, "needs leverages"),
    ],
)
def test_bad_intervals(panel, formula, options, message):
    with pytest.raises(ValueError, match=message):
        lm(formula, panel).predict(panel, **options)


@pytest.mark.parametrize(
    ("hypothesis", "contrast", "value"),
    [
        ("x = g[T.b c], (Intercept) = 0", [{1: 1, 2: -1}, {0: 1}], [0, 0]),
        ("x:g[T.b c] = -1e-2", [{6: 1}], [-0.01]),
        ("I(z**2) = poly(u, 1)[1] = 1", [{4: 1}, {5: 1}], [1, 1]),
        ("`x:g[T.c,d]`, Intercept", [{7: 1}, {0: 1}], [0, 0]),
        ("2*-x + 3 == (g[T.c,d] - x) / 4 - .5", [{1: -1.75, 3: -0.25}], [-3.5]),
    ],
)
def test_a_hypothesis_names_terms_as_the_table_does(panel, hypothesis, contrast, value):
    data = panel.assign(g=panel.g.replace({"b": "b c", "c": "c,d"}))
    model = lm("y ~ x * g + I(z**2) + poly(u, 1)", data, covariance="HC1")
    matrix = np.array([[row.get(at, 0) for at in range(8)] for row in contrast], float)
    gap = matrix @ model.inference.estimate - value
    f = gap @ np.linalg.solve(matrix @ model.inference.covariance @ matrix.T, gap) / len(gap)
    test = model.test(hypothesis)
    assert_allclose([test.f, test.df, test.p], [f, len(gap), stats.f.sf(f, len(gap), 52)])


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("xx = 0", "no term 'xx'"),
        ("g[T.a] = 0", r"no term 'g\[T.a\]'"),
        ("x:z = 0", "no term 'x:z'"),
        *((text, "cannot be read") for text in ("", "x =", "x * z = 1", "x > 0", "x / 0", "x z")),
        ("x = 0, 2*x = 1", "depend on each other"),
        ([0, 1, 0], "is text"),
    ],
)
def test_bad_hypotheses(panel, hypothesis, message):
    with pytest.raises(ValueError, match=message):
        lm("y ~ x + z + g", panel).test(hypothesis)


def test_anova_of_nested_models_is_the_sequential_one(panel):
    formulas = ["y ~ 1 | firm", "y ~ x | firm", "y ~ x + g | firm"]
    models = [lm(formula, panel, weights="size") for formula in formulas]
    nested, sequential = anova(*models), anova(models[-1])
    assert list(nested.term) == formulas
    assert nested.iloc[0, 1:].isna().all()
    assert_allclose(nested.iloc[1:, 1:], sequential.iloc[:2, 1:])
    test = models[-1].test("g[T.b] = g[T.c] = 0")
    assert_allclose(nested.iloc[-1, 3:].astype(float), [test.f, test.p])
    assert_allclose(
        anova(*models[:0:-1]).iloc[1, 1:].astype(float).abs(), sequential.iloc[1, 1:].astype(float)
    )


def test_anova_tests_effects_and_sees_nesting_in_other_words(panel):
    pooled, absorbed = lm("y ~ x + state", panel), lm("y ~ poly(x, 2) | firm", panel)
    dense = lm("y ~ x + I(x**2) + firm", panel)
    assert_allclose(anova(pooled, absorbed).iloc[1:, 1:], anova(pooled, dense).iloc[1:, 1:])
    assert anova(absorbed, dense).df[1] == 0


def test_a_term_that_adds_nothing_has_no_test(panel):
    with pytest.warns(RankWarning):
        table = anova(lm("y ~ x + I(x / 2) + z", panel))
    assert table.df.tolist() == [1, 0, 1, 57]
    assert table.f.isna().tolist() == [False, True, False, True]


def test_anova_refuses_models_that_cannot_be_tested_against_each_other(panel):
    gaps = panel.assign(x=panel.x.where(np.arange(60) != 1), z=panel.z.where(np.arange(60) != 2))
    base = lm("y ~ x", panel)
    refusals = [
        ([lm("y ~ 1", gaps), lm("y ~ x", gaps, missing="drop")], "different rows, 60 and 59"),
        ([lm(f"y ~ {term}", gaps, missing="drop") for term in "xz"], "different rows"),
        ([lm("y ~ 1", panel[:30]), lm("y ~ x", panel[30:])], "different rows"),
        ([base, lm("w ~ x + z", panel)], "different responses"),
        ([base, lm("y ~ x + z", panel, weights="size")], "different weights"),
        ([base, lm("y ~ z + u", panel)], "not nested"),
        ([lm("y ~ x | w ~ z", panel)], "instruments"),
        ([[base, base]], "not list"),
        ([], "takes models"),
    ]
    for models, message in refusals:
        with pytest.raises(ValueError, match=message):
            anova(*models)


@pytest.mark.parametrize("formula", [RICH, "y ~ center(x) + g | firm + state:year | w ~ z"])
def test_a_model_pickles_and_predicts_the_same(panel, frame, formula):
    data = frame(panel.to_dict("list"))
    model = lm(formula, data, cluster="firm")
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict(data), model.predict(data))
    assert (repr(copy), copy.effects) == (repr(model), model.effects)
    assert copy.tidy().equals(model.tidy())
    assert copy.test("g[T.b]").p == model.test("g[T.b]").p


def test_a_model_keeps_no_view_of_the_arrays_behind_a_frame(panel):
    names = ["y", "x", "w", "z", "size", "state", "year"]
    arrays = {name: panel[name].to_numpy(copy=True) for name in names}
    data = pd.DataFrame(arrays, copy=False)
    options = {"weights": "size", "cluster": "year"}
    model = lm("y ~ x + C(year) + offset(x) | state | w ~ z", data, **options)
    before = pickle.dumps(model)
    for array in arrays.values():
        array[:] = 0
    assert not data.to_numpy().any()
    assert pickle.dumps(model) == before


def test_a_model_is_immutable_and_shares_nothing_with_the_data(panel):
    values = panel[["y", "x", "size"]].to_numpy(copy=True)
    model = lm("y ~ x", pd.DataFrame(values, columns=["y", "x", "n"], copy=False), weights="n")
    before = pickle.dumps(model)
    values[:] = 0
    with pytest.raises(AttributeError):
        model.fit = None
    with pytest.raises(TypeError):
        model.statistics["r2"] = 1
    for array in (model.rows, model.fitted, model.residuals, model.fit.coef, model.inference.p):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    assert pickle.dumps(model) == before


def test_the_core_takes_the_fit(panel):
    model = lm("y ~ x + g", panel)
    assert model.fit.feature_names == ("x", "g[T.b]", "g[T.c]")
    assert_allclose(wald_test(model.fit, [0, 1, 0, 0]).f, model.inference.t[1] ** 2, 1e-5)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ i(g, x)", "y ~ x | g", "y ~ x | g:year"])
def test_a_level_whose_rows_all_lack_the_response_predicts_nan(panel, frame, formula):
    gone = (panel["g"] == "c").to_numpy()
    data = frame(panel.assign(y=panel["y"].mask(gone), size=1.0 * ~gone).to_dict("list"))
    model = lm(formula, data, missing="drop")
    predicted = model.predict(data)
    assert np.isnan(predicted[gone]).all()
    assert_allclose(predicted[model.rows], model.fitted, 1e-10)
    with pytest.raises(ValueError, match="has the level"):  # Rows of weight zero do not exist.
        lm(formula, data, weights="size").predict(data)
