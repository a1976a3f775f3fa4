"""Errors of panels and of few clusters, and the tests that use them: against R, and by theorems."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from linreg_fn import RankWarning
from linreg_fn.formula import anova, lm

both_libraries = pytest.mark.parametrize(
    "read", [pd.read_csv, pl.read_csv], ids=["pandas", "polars"]
)


def load(reference, name, at, read):
    expected = json.loads((reference / "models" / f"{name}.json").read_text())["fits"][at]
    return expected, read(reference / expected["data"])


def same_tests(a, b):
    assert_allclose(*(np.asarray(each[["df", "f", "p"]], float) for each in (a, b)), 1e-8)


@both_libraries
@pytest.mark.parametrize(
    "at", [2, 3, *(pytest.param(at, marks=pytest.mark.slow) for at in (5, 6, 7))]
)
def test_panels_agree_with_fixest_in_any_order_of_rows(reference, at, read):
    expected, data = load(reference, "panels", at, read)
    order = np.random.default_rng(0).permutation(len(data))
    data = data.iloc[order] if read is pd.read_csv else data[order]
    names = expected.keys() & {"unit", "time", "lags", "covariance", "cluster"}
    model = lm(expected["formula"], data, **{name: expected[name] for name in names})
    for name in ("estimate", "stderr", "p"):
        assert_allclose(model.tidy()[name], expected[name], 1e-8)
    if "first_stage_f" in expected:
        assert_allclose(model.statistics["first_stage_f"], [expected["first_stage_f"]], 1e-8)


@both_libraries
@pytest.mark.parametrize("name", ["type_2", "type_3", "type_2_HC3", "type_3_HC3"])
def test_terms_agree_with_car(reference, name, read):
    expected, data = load(reference, "terms", 0, read)
    robust = name.endswith("HC3")
    model = lm(expected["formula"], data, covariance="HC3" if robust else None)
    table = anova(model, type=int(name[5]))
    assert list(table["term"]) == expected[name]["term"] + ["Residuals"] * (not robust)
    for column in ("df", "f", "p"):
        assert_allclose(np.asarray(table[column])[:4], expected[name][column], 1e-8)
    mean_squares = np.asarray(table["sum_sq"]) / np.asarray(table["df"])
    ratios = np.full(4, np.nan) if robust else expected[name]["f"]
    assert_allclose(mean_squares[:4] / mean_squares[-1], ratios, 1e-8)


@both_libraries
def test_tests_use_the_covariance(reference, read):
    expected, data = load(reference, "terms", 1, read)
    larger = lm(expected["formula"], data, covariance="HC1")
    table = anova(lm(expected["against"]["formula"], data), larger)
    assert_allclose(table["f"][1], expected["against"]["f"], 1e-8)
    guns = lm("log(violent) ~ law", read(reference / "real" / "Guns.csv"), cluster="state")
    assert_allclose(anova(guns)["p"], [0.00685], 1e-3)
    assert_allclose(anova(guns)["p"], guns.inference.p[1:])


@pytest.mark.parametrize("covariance", [None, "HC1"])
@pytest.mark.parametrize(
    "formula",
    [
        "{g} * {s} + x",
        "{s} * poly(x, 2) * {g}",
        "{g} + {g}:{s} + x:{g} + x",
        "0 + {g} + {s}",
        "{g} * x + {s}:x | year",
    ],
)
@pytest.mark.slow
def test_type_3_drops_the_columns_of_sum_contrasts_whatever_the_coding(panel, formula, covariance):
    panel = panel.assign(g=np.arange(60) % 3, state=panel.state // 2)

    def fit(g, s):
        text = formula.format(g=f"C(g, contr.{g})", s=f"C(state, contr.{s})")
        return lm(f"y ~ {text}", panel, weights="size", covariance=covariance)

    summed = fit("sum", "sum")
    owners = ["(Intercept)"] * summed._matrix.intercept + list(summed._encoding.design.terms)
    terms = pd.Series(summed.inference.terms).groupby(owners, sort=False)
    tests = [summed.test(", ".join(names)) for term, names in terms if term != "(Intercept)"]
    for codings in [("treatment", "treatment"), ("poly", "helmert")]:
        table = anova(fit(*codings), type=3)[: len(tests)]
        assert_allclose(table[["df", "f", "p"]], [[t.df, t.f, t.p] for t in tests], 1e-8)


@pytest.mark.slow
def test_indicators_and_contrasts_of_ones_own_are_codings_too(panel):
    def tests(formula):
        return anova(lm(formula, panel.assign(s=panel.state // 2), cluster="firm"), type=3)

    same_tests(tests("y ~ i(g) * i(s)"), tests("y ~ g * C(s)"))
    same_tests(tests("y ~ x + i(g, x, ref='b') | g"), tests("y ~ x + x:g | g"))
    same_tests(tests("y ~ x * C(state, [[-3], [-1], [1], [3]])"), tests("y ~ x * center(state)"))


@pytest.mark.slow
def test_nearly_parallel_columns_lose_no_test(panel):
    """The powers of t and of t + 300 span the same space, and both are exact."""
    found = []
    for origin in (0, 300):
        t = np.arange(60) % 7 + origin
        data = panel.assign(t=t)
        powers = "t + I(t**2) + I(t**3)"
        a, b, c = (
            lm(f"y ~ {terms}", data, covariance="HC1")
            for terms in ("x", f"x + {powers}", f"x | w ~ {powers}")
        )
        d = lm("y ~ x * poly(t, 3, raw=True)", data, covariance="HC1")
        found.append([anova(a, b).f[1], *c.statistics["first_stage_f"], *anova(d).f])
    assert_allclose(*found, 1e-6)


@pytest.mark.slow
def test_type_2_is_the_same_whichever_cell_is_the_baseline_though_one_is_empty(panel):
    data = panel[(panel.g != "a") | (panel.state > 1)].assign(s=lambda d: d.state // 2)
    with pytest.warns(RankWarning):
        a, b = (
            anova(lm(f"y ~ C(g, contr.{how}) * C(s)", data, covariance="HC1"))
            for how in ("treatment('a')", "SAS")
        )
    assert a.df.tolist() == [2, 1, 1]
    assert a.f.notna().all()
    same_tests(a, b)


@pytest.mark.slow
def test_counts_give_the_tests_of_the_repeated_rows(panel):
    counted = panel.reset_index(drop=True).assign(n=np.arange(60) % 3 + 1)
    options = {"cluster": "firm", "covariance": "CR3"}
    found = []
    for data, counts in (counted, "n"), (counted.loc[counted.index.repeat(counted.n)], None):
        formulas = "y ~ x | year", "y ~ x * g | year", "y ~ x | w ~ z + u"
        a, b, c = (lm(each, data, counts=counts, **options) for each in formulas)
        tests = *anova(b).p, *anova(b, type=3).p, anova(a, b).p[1]
        found.append([*tests, *c.statistics["first_stage_f"]])
    assert_allclose(*found, 1e-9)


@pytest.mark.slow
def test_a_test_that_nothing_determines_is_nan_and_spoils_no_other(panel):
    table = anova(lm("y ~ x + C(year)", panel, cluster="state"))
    assert table.df.tolist() == [1, 4]
    assert table.f.isna().tolist() == [False, True]
    with pytest.warns(RankWarning):
        absorbed = lm("y ~ x + state + g | firm", panel, cluster="firm")
    table = anova(absorbed)
    assert table.df[1] == 0
    same_tests(table.drop(1), anova(lm("y ~ x + g | firm", panel, cluster="firm")))


@pytest.mark.parametrize(
    ("smaller", "larger", "hypothesis"),
    [
        ("y ~ x | firm", "y ~ x + g | firm", "g[T.b] = g[T.c] = 0"),
        ("y ~ I(x + 1e6 * z) + u", "y ~ x + z + u + w", "z = 1e6 * x, w = 0"),
        ("y ~ 0 + x", "y ~ x", "Intercept"),
        ("y ~ z + offset(2 * x)", "y ~ x + z + offset(x)", "x = 1"),
        ("y ~ x + C(state)", "y ~ x + z | state", "z"),
        ("y ~ x | state", "y ~ x + z + C(state)", "z"),
    ],
)
@pytest.mark.slow
def test_nested_models_test_the_restrictions_between_them(panel, smaller, larger, hypothesis):
    a, b = lm(smaller, panel, weights="size"), lm(larger, panel, weights="size", cluster="firm")
    test, forward, back = b.test(hypothesis), anova(a, b), anova(b, a)
    assert forward.term[1] == larger
    assert_allclose(forward.iloc[1, 1:].astype(float), [test.df, np.nan, test.f, test.p], 1e-8)
    assert_allclose(back.iloc[1, 1:].astype(float), [-test.df, np.nan, test.f, test.p], 1e-8)


def test_a_step_that_adds_effects_is_classical_and_says_so(panel):
    formulas = "y ~ x | firm", "y ~ x + z | firm + year"
    table = anova(*(lm(each, panel, cluster="firm") for each in formulas))
    assert "classical" in table.term[1]
    same_tests(table, anova(*(lm(each, panel) for each in formulas)))


@pytest.mark.parametrize(
    "options",
    [
        {"covariance": "HC1"},
        {"cluster": "firm", "covariance": "CR3"},
        {"lags": 1, "unit": "firm", "time": "year"},
        {"lags": 1, "time": "year", "covariance": "driscoll-kraay"},
    ],
)
@pytest.mark.parametrize("effects", ["", "| firm"])
@pytest.mark.slow
def test_first_stage_f_is_the_test_of_the_instruments_in_their_own_model(panel, effects, options):
    formula = f"y ~ x {effects} | w + size ~ z + u + I(3 * x + z)"
    found = lm(formula, panel, **options).statistics["first_stage_f"]
    stages = (lm(f"{name} ~ x + z + u {effects}", panel, **options) for name in ("w", "size"))
    assert_allclose(found, [stage.test("z = u = 0").f for stage in stages], 1e-8)


@pytest.mark.slow
def test_the_jackknife_fits_both_stages_again(panel):
    formula = "y ~ x | firm + year | w ~ z + u"
    model = lm(formula, panel, cluster="firm", covariance="CR3")
    fits = [lm(formula, panel[panel.firm != firm]).fit.coef for firm in panel.firm.unique()]
    shifts = np.array(fits) - model.fit.coef
    assert_allclose(model.inference.covariance, 11 / 12 * shifts.T @ shifts, 1e-9)
    assert "CR3, clustered by firm (12 clusters)" in repr(model)


def test_a_series_with_times_is_not_scaled_and_a_panel_names_its_degrees_of_freedom(panel):
    series = panel.assign(t=5 * np.arange(60))
    timed = lm("y ~ x", series.sample(frac=1, random_state=0), time="t", lags=2)
    assert_allclose(timed.inference.p, lm("y ~ x", series, lags=2).inference.p)
    text = repr(lm("y ~ x", panel, unit="firm", time="year", lags=2))
    assert "Newey-West, 2 lags, within firm" in text
    assert "t with 4 degrees of freedom" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": "CR3"}, "needs cluster="),
        ({"covariance": "CR3", "cluster": ["firm", "year"]}, "one column"),
        ({"covariance": "CR3", "cluster": "firm", "lags": 1}, "at most one"),
        ({"covariance": "driscoll-kraay", "time": "year"}, "needs lags="),
        ({"covariance": "driscoll-kraay", "lags": 1}, 'time="year"'),
        ({"lags": 60, "unit": "firm", "time": "year"}, "less than the 60 rows"),
    ],
)
def test_options_that_do_not_go_together_are_refused(panel, options, message):
    with pytest.raises(ValueError, match=message):
        lm("y ~ x", panel, **options)


def test_types_that_mean_nothing_are_refused(panel):
    model = lm("y ~ x", panel, covariance="HC1")
    for models, kind, message in [(1, 1, "type=2"), (1, "II", "1, 2 or 3"), (2, 2, "one model")]:
        with pytest.raises(ValueError, match=message):
            anova(*[model] * models, type=kind)


@pytest.mark.parametrize("kind", [2, 3])
@pytest.mark.parametrize("covariance", [None, "HC1"])
@pytest.mark.parametrize(
    ("mixed", "plain"),
    [
        ("g + x + i(g, x, ref='b')", "g * x"),
        ("C(g, levels=['c', 'a', 'b']) + C(state) + i(g, ref='b'):i(state, ref=2)", "g * C(state)"),
    ],
)
def test_all_spellings_of_a_factor_are_one_factor(panel, mixed, plain, covariance, kind):
    found, expected = (
        anova(lm(f"y ~ {terms}", panel, covariance=covariance), type=kind)
        for terms in (mixed, plain)
    )
    assert_allclose(np.sort(found["f"]), np.sort(expected["f"]), 1e-9)


def test_a_margin_that_is_coded_twice_stays_with_its_own_term(panel):
    with pytest.warns(RankWarning):
        twice = lm("y ~ g + C(state) + i(g, ref='b'):C(state)", panel)
    expected = anova(lm("y ~ g * C(state)", panel), type=3)
    assert_allclose(anova(twice, type=3)["f"], expected["f"], 1e-9)


@pytest.mark.parametrize("kind", [2, 3])
def test_two_sets_of_levels_are_tested_apart(panel, kind):
    model = lm("y ~ i(year, x, keep=[2001, 2002]) + i(year, x, keep=[2005])", panel, cluster="firm")
    tests = [model.test("year::2001:x, year::2002:x"), model.test("year::2005:x")]
    assert_allclose(anova(model, type=kind)["f"], [test.f for test in tests], 1e-10)
