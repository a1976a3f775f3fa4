"""Data as people hold it, missing values, and bad input."""

import datetime
import decimal

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linreg_fn import RankWarning
from linreg_fn.formula import lm

Y = [1.0, 3, 6, 8, 2, 4]


def same(a, b):
    assert a.inference.terms == b.inference.terms
    assert_allclose(a.inference.estimate, b.inference.estimate, 1e-12)
    assert_allclose(a.inference.stderr, b.inference.stderr, 1e-12)


def test_a_row_with_a_missing_value_is_dropped_before_a_transform_learns(frame):
    data = frame({"x": [1, 2, None, 6], "y": [2, 3, 9, 10]})
    model = lm("y ~ center(x)", data, missing="drop")
    assert_allclose(model.inference.estimate, [5, 23 / 14], 1e-15)
    assert model.rows.tolist() == [True, True, False, True]
    assert "Rows: 3; dropped 1 with missing values" in repr(model)


@pytest.mark.parametrize("column", ["y", "x", "g", "firm", "size", "state", "z"])
def test_a_missing_value_is_named_and_counted_or_dropped(panel, column):
    formula = "y ~ scale(x) + g + I(u - u.mean()) | firm | w ~ poly(z, 2)"
    options = {"weights": "size", "cluster": "state"}
    gaps = panel.assign(unused=np.nan, **{column: panel[column].where(np.arange(60) % 20 != 7)})
    with pytest.raises(
        ValueError, match=f"'{column}' has 3 missing values.*row 7.*missing=\"drop\""
    ):
        lm(formula, gaps, **options)
    complete = gaps.dropna(subset=column)
    same(lm(formula, gaps, missing="drop", **options), lm(formula, complete, **options))


@pytest.mark.parametrize(
    "x",
    [
        [1.0, None, 4, 2, 7, 3],
        [1.0, np.nan, 4, 2, 7, 3],
        [True, None, False, True, False, True],
        ["a", None, "b", "a", "b", "c"],
        [decimal.Decimal(1), None, *map(decimal.Decimal, "4273")],
    ],
)
def test_every_type_has_its_missing_value(frame, x):
    x = [float(v) if type(v) is int else v for v in x]
    clean = pd.DataFrame({"y": Y, "x": x}).dropna().infer_objects()
    if isinstance(x[0], decimal.Decimal | bool):
        clean = clean.astype(float)
    same(lm("y ~ x", frame({"y": Y, "x": x}), missing="drop"), lm("y ~ x", clean))


def test_a_value_that_a_transform_leaves_undefined_is_missing(panel):
    count = (panel.x < 0).sum()
    with pytest.raises(ValueError, match=rf"'log\(x\)' has {count} missing or undefined.*drop"):
        lm("y ~ log(x) + center(z)", panel)
    for term in (
        "log(x)",
        "center(log(x))",
        "scale(log(x))",
        "poly(log(x), 2)",
        "bs(log(x), df=4)",
    ):
        formula = f"y ~ {term} + center(z)"
        same(lm(formula, panel, missing="drop"), lm(formula, panel[panel.x > 0]))


def test_a_lag_reaches_into_dropped_rows_and_never_over_them(panel):
    data = panel.assign(y=panel.y.where(np.arange(60) != 9), x=panel.x.where(np.arange(60) != 20))
    model = lm("y ~ lag(x)", data, missing="drop")
    assert np.flatnonzero(~model.rows).tolist() == [0, 9, 21]
    shifted = lm("y ~ x", data.assign(x=data.x.shift()), missing="drop")
    assert_array_equal(model.inference.estimate, shifted.inference.estimate)


def test_a_row_of_weight_zero_does_not_exist(panel):
    keep = panel.g != "b"
    data = panel.assign(keep=keep, x=panel.x.where(keep), z=panel.z.where(keep, np.inf))
    model = lm("y ~ center(x) + g + z", data, weights="keep")
    same(model, lm("y ~ center(x) + g + z", panel[keep]))
    assert_array_equal(model.rows, keep)
    assert f"dropped {(~keep).sum()} of weight zero" in repr(model)


LABELS = ["mid", "low", "high", "mid", "low", "high"]
ORDER = ["unused", "mid", "low", "high"]
CODES = pa.array([ORDER.index(label) for label in LABELS])


@pytest.mark.parametrize("term", ["g", "C(g)"])
@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame({"y": Y, "g": pd.Categorical(LABELS, ORDER, ordered=True)}),
        pd.DataFrame({"y": Y, "g": pd.Categorical(LABELS, ORDER)}),
        pl.DataFrame({"y": Y, "g": pl.Series(LABELS, dtype=pl.Enum(ORDER))}),
        pa.table({"y": Y, "g": pa.DictionaryArray.from_arrays(CODES, ORDER, ordered=True)}),
    ],
)
def test_categories_keep_their_order_and_unused_levels_make_no_columns(data, term):
    model = lm(f"y ~ {term}", data)
    assert model.inference.terms == ("(Intercept)", f"{term}[T.low]", f"{term}[T.high]")
    assert_allclose(model.inference.estimate, [4.5, -2, 0.5], 1e-14)


@pytest.mark.parametrize(
    "data",
    [
        *(pd.DataFrame({"y": Y, "g": pd.Series(LABELS, dtype=t)}) for t in (object, "string")),
        pd.DataFrame({"y": Y, "g": pd.Series(LABELS, dtype=pd.ArrowDtype(pa.string()))}),
        pl.DataFrame({"y": Y, "g": pl.Series(LABELS, dtype=pl.Categorical)}),
        pa.table({"y": Y, "g": pa.array(LABELS).dictionary_encode()}),
        pa.record_batch({"y": Y, "g": LABELS}),
        {"y": Y, "g": LABELS},
    ],
)
def test_labels_without_an_order_are_sorted(data):
    assert lm("y ~ g", data).inference.terms == ("(Intercept)", "g[T.low]", "g[T.mid]")


def test_integers_and_booleans_do_not_wrap_and_labels_keep_their_digits(frame):
    small, a, b = np.int8([100, 20, 120, 7, 90, 60]), np.arange(6) % 2 > 0, np.arange(6) > 2
    ids = [2**60 + 1, 2**60, 2**60 + 1, 2**60, None, 2**60]
    data = {"y": Y, "x": small, "a": a, "b": b, "id": np.array(ids, object).tolist()}
    data = pd.DataFrame(data | {"id": pd.array(ids)}) if frame is pd.DataFrame else frame(data)
    floats = pd.DataFrame({"y": Y, "x": small, "a": a, "b": b}, dtype=float)
    same(lm("y ~ I(x**2) + I(a + b)", data), lm("y ~ I(x**2) + I(a + b)", floats))
    assert_array_equal(lm("y ~ I(a & ~b)", data).fitted, lm("y ~ I(a * (1 - b))", floats).fitted)
    assert lm("y ~ C(id)", data, missing="drop").inference.terms[1] == f"C(id)[T.{2**60 + 1}]"
    assert list(lm("y ~ x | id", data, missing="drop").effects["id"]) == [2**60, 2**60 + 1]


def test_float32_columns_are_fitted_in_float64_and_jax_is_left_alone(frame):
    model = lm("y ~ x", frame({"x": np.float32([1, 2, 6]), "y": np.float32([2, 3, 10])}))
    assert_allclose(model.fit.coef, [23 / 14], 1e-15)
    results = [model.fitted, model.residuals, model.fit.coef, model.inference.p, model.test("x").f]
    assert all(type(each) is np.ndarray and each.dtype == np.float64 for each in results)
    assert not jax.config.jax_enable_x64


def test_dates_are_labels_or_operands_but_not_regressors(frame):
    days = [datetime.date(2020, month, 1) for month in (1, 1, 2, 2, 4, 4)]
    data = frame({"y": Y, "day": days, "month": [day.month for day in days]})
    assert_array_equal(lm("y ~ I(day.dt.month)", data).fitted, lm("y ~ month", data).fitted)
    for formula in ("y ~ C(day)", "y ~ 1 | day"):
        assert_allclose(lm(formula, data).predict(data), [2, 2, 7, 7, 3, 3], 1e-14)
    with pytest.raises(ValueError, match="'day' holds dates"):
        lm("y ~ day", data)


def test_any_column_name_will_do(panel):
    names = {"x": "a | b ~ c", "z": "scale", "u": "Intercept", "w": 7, "g": "C", "y": "in $"}
    formula = "`in $` ~ center(`a | b ~ c`) + scale + Intercept + Q('7') + C + C(state)"
    expected = lm("y ~ center(x) + z + u + w + g + C(state)", panel)
    assert_array_equal(lm(formula, panel.rename(columns=names)).fitted, expected.fitted)


def test_the_functions_that_a_formula_adds_to_formulaic(panel):
    same_fit = lm("y ~ np.power(10, x) + np.sqrt(size)", panel)
    assert_allclose(lm("y ~ exp10(x) + sqrt(size)", panel).fitted, same_fit.fitted)


def test_a_dot_is_every_column_that_the_formula_does_not_name(panel):
    data = panel[["y", "x", "u", "firm", "w", "z"]]
    assert lm("y ~ . | firm | w ~ z", data).inference.terms == ("w", "x", "u")
    assert lm("exp(y) ~ . - firm - 1", data).inference.terms == ("x", "u", "w", "z")


def test_numbers_that_a_stray_mark_made_text_are_not_taken_for_categories_in_silence(panel):
    text = [*(f"{value % 20}" for value in range(59)), "?"]
    with pytest.warns(UserWarning, match=r"'x' holds numbers.*'\?'"):
        lm("y ~ x", panel.assign(x=text))
    assert len(lm("y ~ C(x)", panel.assign(x=text)).inference.terms) == 21


def test_a_term_that_is_not_estimable_is_never_a_number(panel):
    with pytest.warns(RankWarning, match=r"'x', 'I\(2 \* x\)'"):
        model = lm("y ~ x + I(2 * x) + z", panel)
    table = model.tidy().set_index("term")
    assert table.isna().all(axis=1).tolist() == [False, True, True, False]
    assert_allclose(table.loc["z"], lm("y ~ x + z", panel).tidy().set_index("term").loc["z"])
    assert "Not estimable from these data: x, I(2 * x)" in repr(model)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ yaer", {}, "no column 'yaer'. Did you mean 'year'"),
        ("y ~ log(wage)", {}, "no column 'wage'"),
        ("y ~ center(wage)", {}, "no column 'wage'"),
        ("y ~ scale", {}, "no column 'scale'"),
        ("y ~ . - wage", {}, "no column 'wage'"),
        ("y ~ x | plant", {}, "no column 'plant'"),
        ("y ~ x", {"weights": "n"}, "no column 'n'"),
        ("y ~ x", {"cluster": ["firm", "n"]}, "no column 'n'"),
        ("y ~ factor(g)", {}, "has 'factor'"),
        ("y ~ I(year^2)", {}, r"Write \*\* for a power"),
        ("y ~ log(g)", {}, "'g' holds text"),
        ("y ~ poly(x)[3]", {}, "a value for each of 60 rows"),
        ("y ~ I(3)", {}, "a value for each of 60 rows"),
        ("y ~ I(x + 1j)", {}, "not real numbers"),
        ("y ~ log(state)", {"missing": "drop"}, r"'log\(state\)' has 15 infinite values"),
        ("y ~ center(log(state))", {}, "has 15 infinite values"),
        ("y ~ log(-size)", {"missing": "drop"}, "No rows are left"),
        ("y ~ x | .", {}, "a dot may stand only"),
        ("y ~ C(g, levels=['a', 'b'])", {}, "levels lacks 'c'"),
        ("y ~ C(g, contr.treatment('q'))", {}, "cannot be encoded"),
        ("y ~ C(year > 0)", {}, "only the level True"),
        ("g ~ x", {}, "response 'g' must be numbers"),
        ("poly(y, 2) ~ x", {}, "must be one column"),
        ("y ~ 0", {}, "no terms"),
        *((text, {}, "must have the form") for text in ("", "x", "~ x", "y ~", "y ~ x |", "y~x~z")),
        ("y ~ x | firm | year", {}, "must have the form"),
        *((text, {}, "cannot be read") for text in ("y ~ x +", "y ~ log(x", "y ~ (x", "y ~ x z")),
        *((text, {}, "cannot be read") for text in ("y ~ I(x +)", "y ~ x + 2", "y ~ (x | firm)")),
        ("y ~ x | firm[year]", {}, "cannot be absorbed"),
        ("y ~ x | x", {}, "each is alone"),
        ("y ~ x | w + u ~ z", {}, "need as many instruments"),
        ("y ~ x | w ~ x", {}, "need as many instruments"),
        ("y ~ x + w | w ~ z", {}, "'w' is endogenous"),
        ("y ~ w:g | w ~ z", {}, "'w' is endogenous, but .* span it"),
        ("y ~ x:g | w + x ~ z + u", {}, "'x' is endogenous, but .* span it"),
        ("y ~ x | w ~ 1", {}, "endogenous terms ~ instruments"),
        ("y ~ firm * C(year)", {}, "no residual degrees of freedom"),
        ("y ~ x", {"weights": "x"}, "'x' must not be negative"),
        ("y ~ x", {"weights": "g"}, "'g' must be numbers"),
        ("y ~ x", {"weights": np.ones(60)}, "must name a column"),
        ("y ~ x", {"cluster": np.ones(60)}, "must name a column"),
        ("y ~ x", {"cluster": ["firm", "year", "g"]}, "list of two"),
        ("y ~ x", {"cluster": "firm", "lags": 0}, "at most one"),
        ("y ~ x", {"covariance": "robust"}, "must be one of"),
        ("y ~ x | firm", {"covariance": "HC3"}, 'covariance="HC1"'),
        ("y ~ I(x == x.max())", {"covariance": "HC3"}, 'leverage 1.*covariance="HC1"'),
        *(("y ~ x", {"lags": lags}, "lags must") for lags in (-1, 1.5, True, 60)),
        ("y ~ x", {"missing": "omit"}, "missing must be"),
        (None, {}, "formula must be text"),
    ],
)
def test_bad_input_is_a_value_error_of_our_own(panel, formula, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        lm(formula, panel, **options)
    assert type(caught.value) is ValueError
    assert caught.value.__context__ is None or caught.value.__suppress_context__


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((6, 2)), "must be a data frame"),
        (pl.LazyFrame({"y": Y, "x": Y}), "Collect it"),
        (pd.DataFrame([[1, 2, 3]], columns=["y", "x", "x"]), "repeated column"),
        (pd.DataFrame({"y": [], "x": []}), "No rows"),
        (pl.DataFrame({"y": Y, "x": [None] * 6}), "'x' has 6 missing"),
        (pd.DataFrame({"y": Y, "x": [[1]] * 6}), "'x' holds neither"),
        (pl.DataFrame({"y": Y, "x": [[1]] * 6}), "'x' holds neither.*List"),
        (pd.DataFrame({"y": Y, "x": [np.inf, *Y[1:]]}), "'x' has 1 infinite value, in row 0"),
    ],
)
def test_bad_data_is_a_value_error(data, message):
    with pytest.raises(ValueError, match=message):
        lm("y ~ center(x)", data)
