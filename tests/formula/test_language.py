"""A formula means what it means in R and fixest, or is refused with the spelling that works."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from linreg_fn import fit_groups
from linreg_fn.formula import anova, lm

N = None
# Each has a formula, its columns, and the coefficients.
EXACT = [
    ("a - b ~ x", {"x": [0, 1, 2], "a": [1, 4, 7], "b": [0, 1, 2]}, [1, 2]),
    ("a^2 ~ x", {"x": [0, 4, 12], "a": [1, 3, 5]}, [1, 2]),
    ("-a^2 / 2 ~ x", {"x": [0, 4, 12], "a": [1, 3, 5]}, [-0.5, -1]),
    ("yield / a.b ~ x", {"x": [0, 1, 2], "yield": [2, 6, 10], "a.b": [2, 2, 2]}, [1, 2]),
    ("y ~ x + x**2", {"x": [0, 1, 2, 3, 4], "y": [0, 1, 4, 9, 16]}, [0, 0, 1]),
    ("y ~ x^-1 + x**(1/2)", {"x": [1, 4, 16, 64], "y": [65, 18, 8, 9]}, [0, 64, 1]),
    *(
        (f"y ~ 0 + I(`{a}` * `{b}`)", {a: [1, 2, 3], b: [2, 1, 4], "y": [2, 2, 12]}, [1])
        for a, b in [("net pay", "net_pay"), ("CD4+", "CD4-"), ("if", "None"), ("\xb5", "\u03bc")]
    ),
    ("y ~ I((a > 0) + (b > 0))", {"a": [0, 1, 0, 1], "b": [0, 0, 1, 1], "y": [0, 1, 1, 2]}, [0, 1]),
    ("y ~ I(~a - (b > 0))", {"a": [0, 1, 0, 1], "b": [0, 0, 1, 1], "y": [1, 0, 0, -1]}, [0, 1]),
    ("y ~ exp(x > 0)", {"x": [0, 1, 1], "y": [1, np.e, np.e]}, [0, 1]),
    *(
        (f"y ~ {term}", {"x": [1, 2, 1, 3, 2], "y": [9, 1, 0, 1, 0]}, [0, 1])
        for term in (
            "I(x > lag(x))",
            "C(x > lag(x))",
            "I((x > lag(x)).astype(int))",
            "np.where(diff(x) > 0, 1, 0)",
            "I(~(x <= x.shift()))",
            "I(diff(x).isin([1, 2]))",
            "np.select([diff(x) > 0], [1], 0)",
        )
    ),
    ("y ~ I(log(x) > 0)", {"x": [-1, 2, 1, 3, 1], "y": [9, 1, 0, 1, 0]}, [0, 1]),
    ("y ~ I((a > 0) | (b > 0))", {"a": [1, 0, 0, 0], "b": [N, N, 0, 0], "y": [1, 9, 0, 0]}, [0, 1]),
    *(
        (f"y ~ {term}", {"x": [1, 2, N, 3], "y": [3, 5, 7, 7]}, [5.2, 0.2])
        for term in ("I(x.fillna(0))", "np.nan_to_num(x)", "np.where(x.isna(), 0, x)")
    ),
    ("y ~ I(g.fillna('b') == 'b')", {"g": ["a", "a", N, "b"], "y": [1, 1, 2, 4]}, [1, 2]),
    ("y ~ I(g == ')')", {"g": ["a", "a", N, ")"], "y": [1, 1, 2, 4]}, [1, 3]),
    *(
        (f"y ~ {term}", {"x": [1, 2, 4, 8], "base": [2] * 4, "y": [0, 1, 2, 3]}, [0, 1])
        for term in ("log(x, base)", "log(x, 2)", "log(x, base=2)")
    ),
    *(
        (f"y ~ {term}", {"id": [2**60, 2**60 + 1, 2**60 + 2], "y": [1, 3, 1]}, [1, 2])
        for term in (f"I(id == {2**60 + 1})", f"I(id.isin([{2**60 + 1}]))")
    ),
    ("y ~ I(NA * (g != 'c(!'))", {"NA": [1, 2, 3], "g": ["c(!", "a", "a"], "y": [1, 5, 7]}, [1, 2]),
    ("y ~ .", {"0": [1, 0, 0, 2], "1": [0, 1, 0, 2], "y": [3, 4, 1, 11]}, [1, 2, 3]),
    ("y ~ x + offset(2 * z)", {"x": [0, 1, 2], "z": [5, 1, 3], "y": [11, 6, 13]}, [1, 3]),
]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("formula", "columns", "expected"), EXACT, ids=[row[0] for row in EXACT])
def test_small_cases(library, formula, columns, expected):
    data = library(columns, strict=False) if library is pl.DataFrame else library(columns)
    model = lm(formula, data, missing="drop")
    assert_allclose(model.inference.estimate, expected, atol=1e-12)
    predicted = pickle.loads(pickle.dumps(model)).predict(data)
    assert_allclose(predicted[model.rows], model.fitted, atol=1e-12)
    assert np.isnan(predicted[~model.rows]).all()


def test_a_bare_power_extrapolates(frame):
    model = lm("y ~ x + x**2", frame({"x": [0, 1, 2, 3, 4], "y": [0, 1, 4, 9, 16]}))
    assert model.inference.terms == ("(Intercept)", "x", "I(x ** 2)")
    assert_allclose(model.predict(frame({"x": [10]})), [100])


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ (x + z + u)^2 - x:u - 1", "x z u x:z z:u"),
        ("y ~ 0 + (x + z) / u", "x z x:z:u"),
        ("y ~ -1 + x %in% z", "x:z"),
        ("y ~ x * z - z:x + -z + 0", "x"),
        ("y ~ 0 + x + 1", "(Intercept) x"),
        ("y ~ i(g) + x", "(Intercept) g::b g::c x"),
        ("y ~ 0 + i(g)", "g::a g::b g::c"),
        ("y ~ i(g, x) + z | firm", "g::a:x g::b:x g::c:x z"),
        ("y ~ i(g, x) + x | firm", "g::b:x g::c:x x"),
        ("y ~ i(g, x, ref=['a', 'c']) + i(year, keep=2002) | firm", "g::b:x year::2002"),
        ("y ~ state:g | firm", "state:g[T.b] state:g[T.c]"),
        ("y ~ I(year - state):g | firm + year", "I(year-state):g[T.b] I(year-state):g[T.c]"),
        ("y ~ 1 | firm | w:g ~ z:g + state:g", "w:g[a] w:g[b] w:g[c]"),
        ("y ~ x | w + x:w ~ z + x:z", "(Intercept) w x:w x"),
        ("y ~ log(size) | I(w / size) ~ I(z / size)", "(Intercept) I(w/size) log(size)"),
    ],
)
def test_the_terms_of_a_formula(panel, formula, terms):
    table = lm(formula, panel).inference
    assert [term.replace(" ", "") for term in table.terms] == terms.split()
    assert np.isfinite(table.estimate).all()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x - z", r"I\(a - b\)"),
        ("y ~ x * x", r"I\(x \*\* 2\)"),
        ("y ~ x:z:x", r"I\(x \*\* 2\)"),
        ("y ~ (x - 1)**2", r"I\(\( x - 1 \) \*\* 2\)"),
        ("y ~ (x:z)**2", r"I\(\( x \* z \) \*\* 2\)"),
        ("y ~ (x + z)**0.5", "For arithmetic"),
        ("y ~ x**z", "exponent must be a number"),
        ("y ~ C(year)**2", "not one numeric variable"),
        ("y ~ g**2", "'g' holds text"),
        ("y ~ x / 2", "inside I"),
        ("y ~ x * 1", "inside I"),
        ("y ~ x + 2:x", "already span"),
        ("y ~ 0 + 2:g", "cannot scale categories"),
        ("y ~ x + y", "is the response"),
        ("y ~ x | firm^2", "cannot be absorbed"),
        ("y ~ x | i(firm, x)", "cannot be absorbed"),
        ("y ~ I(2 * C(year))", "whole factor"),
        ("y ~ x:offset(z)", "term of its own"),
        ("y ~ x | w ~ offset(z)", "term of its own"),
        ("y ~ offset(g)", "must be numbers"),
        ("y ~ x | w ~ z - 1", "before the first bar"),
        ("y ~ I(x > 0 & state)", "in parentheses"),
        ("y ~ I(0 < x < 1)", r"\(0 < x\) & \(x < 1\)"),
        ("y ~ l(x)", r"Write lag\(x\)"),
        ("y ~ as.factor(year)", r"Write C\(g\)"),
        ("y ~ is.na(x)", r"Write x.isna\(\)"),
        ("y ~ poly(x, 2, raw = TRUE)", "Write True"),
        ("y ~ I(state %in% c(1, 2))", "Write x.isin"),
        ("y %% 2 ~ x", "Write % or //"),
        ("y ~ I(x > 0 && z > 0)", "Write ~, &"),
        ("y ~ I(!(x > 0))", "Write ~, &"),
        ("y ~ floor(x)", "Write np.floor"),
        ("y ~ I(state & 2)", "Compare first"),
        ("y ~ np.log(size, x)", r"log\(x, base\)"),
        ("y ~ sqrt(size, x)", "takes 1 argument"),
        ("y ~ scale(x, z)", "one variable"),
        ("y ~ lag(x, 0.5)", "whole number"),
        ("y ~ i(year, ref=1999)", "ref has 1999"),
        ("y ~ i(year, g)", r"i\(a\):i\(b\)"),
        ("y ~ C(g.replace('a', '__a'))", "two underscores"),
        ("y ~ x + x:w | w ~ z", r'"y ~ x \| w \+ x:w ~ z \+ x:z"'),
        ("y ~ w**2 | firm | w ~ z", r'"y ~ 1 \| firm \| w \+ I\(w \*\* 2\) ~ z \+ I\(z \*\* 2\)"'),
        ("y ~ x + u:w | x:w ~ x:z", "'u:w' holds it"),
        ("y ~ x | w ~ z + z:w", "is no instrument"),
    ],
)
def test_what_would_vanish_or_mislead_is_refused(panel, formula, message):
    with pytest.raises(ValueError, match=message):
        lm(formula, panel)


def test_a_column_is_not_taken_for_code_of_the_same_text(panel):
    with pytest.raises(ValueError, match="both a column and code"):
        lm("y ~ `exp(x)` + exp(x)", panel.rename(columns={"z": "exp(x)"}))


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x - x.mean())", [0, 1]),
        ("I(x / np.max(x) + len(x))", [0, 1]),
        ("I(scale(x) + scale(x)**2)", [1.52879, 0.953554]),
    ],
)
def test_code_remembers_what_it_learnt_of_a_column(frame, term, expected):
    data = frame({"x": [0, 1, 2, 3, 4], "y": [0, 1, 2, 3, 4]})
    assert_allclose(lm(f"y ~ {term}", data).predict(data[:2]), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        ("I(x.rank())", "center"),
        ("I(x - x.groupby(g).transform('mean'))", "center"),
        ("I(g.astype('category').cat.codes)", "center"),
        ("I(state.duplicated() + x.rank())", "center"),
        ("I(x.cumsum())", "time="),
        ("lag(x)", "time="),
    ],
)
def test_code_that_reads_other_rows_predicts_only_where_it_means_the_same(panel, term, advice):
    model = lm(f"y ~ {term}", panel, missing="drop")
    assert_allclose(model.predict(panel)[model.rows], model.fitted)
    with pytest.raises(ValueError, match=advice):
        model.predict(panel[panel.g != "a"][::2].drop(columns="y"))


@pytest.mark.parametrize("term", ["lag(g)", "diff(x)", "I((x > 0).cumsum())", "lag(poly(x, 2))"])
def test_without_time_fitted_rows_are_known_by_their_response(panel, term):
    model = lm(f"y ~ {term}", panel, missing="drop")
    assert_allclose(model.predict(panel[model.rows][::-7]), model.fitted[::-7])


def test_without_time_new_rows_are_a_series_of_their_own(panel):
    model = lm("y ~ 0 + lag(x)", panel, missing="drop")
    assert_allclose(model.predict({"x": [3, 1, 2]}), model.fit.coef * [np.nan, 3, 1])


def test_categories_that_are_named_by_numbers_have_no_power(panel):
    with pytest.raises(ValueError, match="'year' holds text or categories"):
        lm("y ~ year**2", panel.astype({"year": "category"}))


@pytest.mark.parametrize("term", ["treated:C(t, contr.treatment(1))", "i(t, treated, ref=1)"])
def test_an_event_study(frame, term):
    u, t = np.arange(12) // 3, np.arange(12) % 3 + 1
    data = frame({"u": u, "t": t, "treated": u > 1, "y": u + t**2 + 4 * (u > 1) * (t == 3)})
    model = lm(f"y ~ {term} | u + t", data)
    assert_allclose(model.inference.estimate, [0, 4], atol=1e-12)
    assert_allclose(model.predict(data[10:]), model.fitted[10:])


@pytest.mark.parametrize("formula", ["y ~ x | u", "y ~ bs(x, degree=1) | u", "y ~ x | a:b"])
def test_a_singleton_predicts_nan_and_a_new_level_is_refused(frame, formula):
    levels = {"u": [1, 1, 2, 2, 3], "a": [1, 1, 2, 2, 1], "b": [1, 1, 2, 2, 2]}
    columns = levels | {"x": [1, 2, 4, 3, 9], "y": [1, 3, 2, 7, 5]}
    model = lm(formula, frame(columns))
    assert_allclose(model.predict(frame(columns)), [*model.fitted, np.nan])
    assert np.isnan(model.predict(frame(columns)[4:])).all()
    with pytest.raises(ValueError, match="no row of the fit had"):
        model.predict(frame({"u": [4], "a": [2], "b": [1], "x": [2]}))


def test_an_offset_is_a_term_whose_coefficient_is_1(panel):
    model, moved = lm("y ~ x + offset(z) + offset(-u)", panel), lm("y - z + u ~ x", panel)
    assert_allclose(model.tidy().iloc[:, 1:], moved.tidy().iloc[:, 1:])
    assert_allclose(model.fitted + model.residuals, panel.y)
    bands = [each.predict(panel, interval="prediction") for each in (model, moved)]
    assert_allclose(bands[0], bands[1].to_numpy() + (panel.z - panel.u).to_numpy()[:, None])


TEXT = pa.array(["mid", "low", "mid", "high", "low", None])
DECIMALS = pa.array([*map(decimal.Decimal, ["1.5", "2", "4", "3", "9"]), None])
DAYS = pa.array([*(datetime.date(2020, month, 1) for month in (1, 2, 2, 4, 1)), None])
ORDERED = pa.DictionaryArray.from_arrays(
    [1, 0, 1, 2, 0, None], ["low", "mid", "high"], ordered=True
)


@pytest.mark.parametrize("in_pandas", [False, True])
@pytest.mark.parametrize(
    ("term", "newer", "older"),
    [
        ("x", TEXT.cast(pa.string_view()), TEXT),
        ("x", DECIMALS.cast(pa.decimal64(9, 2)), DECIMALS),
        ("x", DECIMALS.cast(pa.decimal32(9, 2)), DECIMALS),
        ("x", DECIMALS.cast(pa.decimal256(50, 2)), DECIMALS),
        ("I(x.dt.month)", DAYS.cast(pa.date64()), DAYS),
        ("x", ORDERED, ORDERED),
    ],
)
def test_arrows_newer_types_are_read_as_the_older(term, newer, older, in_pandas):
    y = pa.array([1.0, 3, 6, 8, 2, 4])
    data = pa.table({"y": y, "x": newer})
    if in_pandas:
        data = pd.DataFrame({"y": y.to_numpy(), "x": pd.arrays.ArrowExtensionArray(newer)})
    found, expected = (
        lm(f"y ~ {term}", each, missing="drop").inference
        for each in (data, pa.table({"y": y, "x": older}))
    )
    assert found.terms == expected.terms
    assert_allclose(found.estimate, expected.estimate)


@pytest.mark.parametrize("hold", [pa.array, lambda a: pd.Series(pd.arrays.ArrowExtensionArray(a))])
def test_arrows_views_of_text_label_groups_of_arrays_too(hold):
    groups = hold(pa.array([*"bbbaaa"], pa.string_view()))
    assert fit_groups(np.arange(6.0), np.arange(6.0), groups).labels.tolist() == ["a", "b"]


def test_a_baseline_of_i_changes_no_test_of_type_3(panel):
    ours, usual = (anova(lm(f"y ~ {g} * x", panel), type=3) for g in ("i(g, ref='b')", "g"))
    assert_allclose(ours.f, usual.f)
