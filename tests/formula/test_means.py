"""Marginal means against emmeans, and against predictions on a grid that is laid out by hand."""

import json
import pickle
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from linreg_fn import RankWarning
from linreg_fn.formula import lm
from linreg_fn.formula._tukey import tukey_critical, tukey_tail


def numbers(table):
    return table.drop(columns="term").to_numpy()


def on_grid(model, data, *factors):
    """The mean prediction for each level of the first factor."""
    grid = pd.DataFrame(product(*(sorted(set(data[name])) for name in factors)), columns=factors)
    grid = grid.assign(**data.drop(columns=list(factors)).mean(numeric_only=True))
    return pd.Series(model.predict(grid)).groupby(grid[factors[0]]).mean(), grid


def test_means_and_pairs_agree_with_emmeans(reference, frame):
    expected = json.loads((reference / "models" / "terms.json").read_text())["fits"][0]
    data = frame(pd.read_csv(reference / expected["data"]).to_dict("list"))
    model, factor = lm(expected["formula"], data), expected["means"].pop("of")
    for name, term in [("means", "level"), ("pairs", "contrast")]:
        table = model.means(factor, pairs=name == "pairs")
        assert type(table) is type(data)
        assert list(np.asarray(table["term"])) == expected[name].pop(term)
        for column, values in expected[name].items():
            assert_allclose(table[column], values, 1e-8)


@pytest.mark.parametrize(
    ("terms", "factors"),
    [
        ("g * log(size) + x**2 + poly(z, 2):g", ["g"]),
        ("0 + g:C(state, contr.poly) + I(x * z) + scale(u)", ["state", "g"]),
        ("g + offset(log(size) * (1 + (g == 'b'))) + I(x - x.mean())", ["g"]),
        ("C(year) + year:x + I((g == 'a') * u)", ["year", "g"]),
        ("I(g == 'a') + i(year, x, ref=2003)", ["g", "year"]),
        ("g + x | w ~ z", ["g"]),
        ("g * b + I(b * x)", ["g"]),
        ("g + np.where(b, x, 1) + I(~b & (z < 1))", ["g", "b"]),
    ],
)
def test_a_mean_is_that_of_the_predictions_on_the_grid(panel, terms, factors):
    data = panel.assign(y=panel.y.where(panel.u > -1.5), b=panel.w > 1)
    model = lm(f"y ~ {terms}", data, weights="size", missing="drop")
    expected, _ = on_grid(model, data.dropna(), *factors)
    table = pickle.loads(pickle.dumps(model)).means(factors[0])
    assert list(table.term) == list(map(str, expected.index))
    assert_allclose(table.estimate, expected, 1e-10)


def test_errors_use_the_covariance_of_the_model_and_pairs_tukeys_range(panel):
    model = lm("y ~ g * log(size)", panel, cluster="firm")
    means, grid = on_grid(model, panel, "g")
    bands = model.predict(grid, interval="confidence", level=0.9)
    assert_allclose(model.means("g", level=0.9)[["estimate", "lower", "upper"]], bands)

    table, at = model.means("g", pairs=True, level=0.9), np.log(panel["size"].mean())
    b, c = (f"(g[T.{level}] + {at} * g[T.{level}]:log(size))" for level in "bc")
    plain = model.estimate(f"-{b}", f"-{c}", f"{b} - {c}")
    assert list(table.term) == ["a - b", "a - c", "b - c"]
    assert_allclose(table.estimate, [a - b for a, b in combinations(means, 2)])
    assert_allclose(table[["stderr", "t"]], plain[["stderr", "t"]])
    assert_allclose(table.p, stats.studentized_range.sf(2**0.5 * plain.t.abs(), 3, 11), 1e-9)
    reach = (table.upper - table.lower) / 2 / table.stderr
    assert_allclose(stats.studentized_range.sf(2**0.5 * reach, 3, 11), 0.1, 1e-9)


def test_levels_keep_their_order_and_a_factor_may_be_code(panel):
    expected = lm("y ~ g + x", panel).means("g").set_index("term").loc[list("cab")]
    ordered = panel.assign(g=pd.Categorical(panel.g, list("cxab")))
    for terms, data in [("g", ordered), ("C(g, levels=['c', 'a', 'b'])", panel)]:
        for name in ("g", terms):
            table = lm(f"y ~ {terms} + x", data).means(name)
            assert list(table.term) == list("cab")
            assert_allclose(numbers(table), expected)
    coded, plain = lm("y ~ g * C(x > 1)", panel), lm("y ~ g * C(h)", panel.assign(h=panel.x > 1))
    assert coded.means("g").equals(plain.means("g"))
    assert coded.means("C(x>1)", pairs=True).equals(plain.means("h", pairs=True))


def test_counts_dates_and_gaps_in_the_means_of_variables(panel):
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(60) ** 2, "D")
    data = panel.assign(n=np.arange(60) % 4, day=day, z=panel.z.where(panel.u > -1))
    formula = "y ~ g * log(size) + I(z.fillna(0)) + I((day - day.min()).dt.days)"
    repeated = data.iloc[np.repeat(np.arange(60), data.n)]
    expected = lm(formula, repeated)
    assert_allclose(numbers(lm(formula, data, counts="n").means("g")), numbers(expected.means("g")))
    at = repeated[["size", "z", "day"]].mean()
    grid = pd.DataFrame({"g": list("abc"), **at})
    assert_allclose(expected.means("g").estimate, expected.predict(grid))


@pytest.mark.parametrize("options", [{"unit": "firm", "time": "year"}, {}])
def test_a_lag_stands_at_the_mean_of_its_variable(panel, options):
    model = lm("y ~ g + log(lag(size)) + diff(x)", panel, missing="drop", **options)
    one, b, c, slope, _ = model.inference.estimate
    expected = one + np.array([0, b, c]) + slope * np.log(panel["size"][model.rows].mean())
    assert_allclose(model.means("g").estimate, expected)


def test_pairs_beside_absorbed_effects_are_those_beside_dummies(panel):
    absorbed, dummies = (lm(f"y ~ g * x {each}", panel) for each in ("| firm", "+ firm"))
    assert_allclose(*(numbers(model.means("g", pairs=True)) for model in (absorbed, dummies)))


@pytest.mark.parametrize("covariance", ["classical", "HC1"])
def test_a_level_with_an_empty_cell_has_no_mean(panel, covariance):
    data = panel.assign(h=np.arange(60) % 2)
    data = data[(data.state > 0) | (data.h > 0)]
    with pytest.warns(RankWarning):
        model = lm("y ~ C(state) * C(h)", data, covariance=covariance)
    means, pairs = model.means("state"), model.means("state", pairs=True)
    assert np.isnan(numbers(means)[0]).all()
    assert np.isnan(numbers(pairs)[:3]).all()
    cells = lm("y ~ 0 + C(2 * state + h)", data, covariance=covariance)
    halves = np.c_[np.zeros(3), np.kron(np.eye(3), [0.5, 0.5])]
    assert_allclose(means.estimate[1:], halves @ cells.inference.estimate)
    assert_allclose(means.stderr[1:] ** 2, np.diag(halves @ cells.inference.covariance @ halves.T))
    assert_allclose(pairs.p[3:], stats.studentized_range.sf(2**0.5 * pairs.t[3:].abs(), 3, 45))


@pytest.mark.parametrize("options", [{}, {"covariance": "HC1"}, {"cluster": "firm"}])
@pytest.mark.parametrize("origin", [2**20, 2**32])
def test_means_do_not_depend_on_the_origin_of_a_variable(panel, options, origin):
    data = panel.assign(x=panel.x.mul(8).round() / 8)
    near, far = (lm("y ~ g + x", data.assign(x=data.x + at), **options) for at in (0, origin))
    limit = 100 * np.finfo(float).eps * origin
    assert_allclose(far.means("g").stderr, near.means("g").stderr, limit)


@pytest.mark.parametrize(
    ("formula", "factor", "options", "message"),
    [
        ("y ~ g + state", "state", {}, r"no factor 'state'. They have 'g'.*write C\(state\)"),
        ("y ~ x", "g", {}, "They have none"),
        ("y ~ g", ["g"], {}, "name of one factor"),
        ("y ~ g", "g", {"pairs": "tukey"}, "True or False"),
        ("y ~ g", "g", {"level": 0}, "level"),
        ("y ~ g | firm", "g", {}, "pairs=True"),
        ("y ~ g | firm", "firm", {"pairs": True}, "effects 'firm' change with"),
        ("y ~ i(year, x) | year", "year", {"pairs": True}, "effects 'year' change with"),
        ("y ~ g + I(x.rank())", "g", {}, "no value where its variables stand"),
        ("y ~ g + I(1 / (state - 1.5))", "g", {}, "no value where its variables stand"),
    ],
)
def test_means_that_cannot_be_given(panel, formula, factor, options, message):
    with pytest.raises(ValueError, match=message):
        lm(formula, panel).means(factor, **options)


@pytest.mark.parametrize("df", [1, 7, 1e6, np.inf])
def test_the_range_of_two_is_students_t_far_into_its_tail(df):
    t = np.array([0, 1e-3, -1, 4, 30, np.inf, np.nan])
    assert_allclose(tukey_tail(t, 2, df), 2 * stats.t.sf(np.abs(t), df), 1e-8)


@pytest.mark.parametrize(("k", "df"), [(3, 2), (12, 30), (300, 1000)])
def test_the_range_of_many_agrees_with_scipy(k, df):
    t = np.array([0.5, 3, tukey_critical(0.01, k, df)])
    tail = tukey_tail(t, k, df)
    assert_allclose(tail, stats.studentized_range.sf(2**0.5 * t, k, df), 1e-8)
    assert_allclose(tail[-1], 0.01, 1e-10)


@pytest.mark.parametrize("terms", ["g + g:C(state)", "x:C(state)", "i(state, x)"])
def test_levels_that_differ_in_their_absorbed_effects_have_no_difference(panel, terms):
    table = lm(f"y ~ {terms} | firm", panel).means("state", pairs=True)
    assert table.drop(columns="term").isna().all(axis=None)
