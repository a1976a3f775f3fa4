"""`estimate`, and the arithmetic on terms that it shares with `test`."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from linreg_fn import RankWarning
from linreg_fn.formula import lm


def numbers(table):
    return table.drop(columns="term").to_numpy()


def test_estimates_agree_with_r(reference, frame):
    expected = json.loads((reference / "models" / "terms.json").read_text())["fits"][1]
    data = frame(pd.read_csv(reference / expected["data"]).to_dict("list"))
    model = lm(expected["formula"], data, covariance=expected["covariance"])
    table = model.estimate(*expected["estimates"])
    assert type(table) is type(data)
    assert list(np.asarray(table["term"])) == list(expected["estimates"])
    for name in ("estimate", "stderr", "p"):
        assert_allclose(table[name], [row[name] for row in expected["estimates"].values()], 1e-8)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * g + I(z**2)", {"weights": "size"}),
        ("y ~ x + g | firm | w ~ z", {"cluster": "state"}),
    ],
)
def test_a_term_by_itself_is_its_row_of_the_table(panel, formula, options):
    model = lm(formula, panel, **options)
    pd.testing.assert_frame_equal(
        model.estimate(*model.inference.terms, level=0.8), model.tidy(0.8)
    )


@pytest.mark.parametrize(
    ("text", "value", "gradient"),
    [
        ("x - w - 1", lambda a, b: a - b - 1, lambda a, b: [1, -1]),
        ("+-(x + 1e1*w) / 4 / 2", lambda a, b: -(a + 10 * b) / 8, lambda a, b: [-1 / 8, -10 / 8]),
        ("2**-1*x + log(4)*w", lambda a, b: a / 2 + np.log(4) * b, lambda a, b: [0.5, np.log(4)]),
        ("-w^2**1", lambda a, b: -(b**2), lambda a, b: [0, -2 * b]),
        ("x / w", lambda a, b: a / b, lambda a, b: [1 / b, -a / b**2]),
        ("exp(x) * w", lambda a, b: np.exp(a) * b, lambda a, b: np.exp(a) * np.array([b, 1])),
    ],
)
def test_arithmetic_has_the_error_of_its_tangent(panel, text, value, gradient):
    model = lm("y ~ x + w + z", panel, cluster="firm")
    a, b = model.inference.estimate[1:3]
    slope = np.array(gradient(a, b))
    estimate, stderr = value(a, b), np.sqrt(slope @ model.inference.covariance[1:3, 1:3] @ slope)
    t, half = estimate / stderr, stats.t.isf(0.025, 11) * stderr
    expected = [estimate, stderr, t, 2 * stats.t.sf(abs(t), 11), estimate - half, estimate + half]
    assert_allclose(numbers(model.estimate(text))[0], expected, 1e-9)


def test_what_the_data_do_not_determine_is_nan(panel):
    with pytest.warns(RankWarning):
        model = lm("y ~ x + copy + w", panel.assign(copy=panel.x))
    expected = numbers(lm("y ~ x + w", panel).estimate("x", "w"))
    assert_allclose(numbers(model.estimate("x + copy", "w")), expected, 1e-9)
    assert np.isnan(numbers(model.estimate("x", "x - copy"))).all()
    # At the estimates of least norm, the tangents of the first two happen to be estimable.
    table = numbers(model.estimate("x * copy", "(x - copy)**2 + w", "(x + copy) / w"))
    assert np.isnan(table[:2]).all()
    assert_allclose(table[2, 0], expected[0, 0] / expected[1, 0])


def test_a_name_may_hold_any_sign(panel):
    names = ["a", "b", "a-b", "CD4", "CD4+", "2", "2 x", "exp(a)", "{}"]
    values = np.random.default_rng(1).standard_normal((60, len(names)))
    model = lm("y ~ .", pd.DataFrame(values, columns=names).assign(y=panel.y.to_numpy()))
    coef = dict(zip(model.inference.terms, model.inference.estimate, strict=True))
    expected = {
        "a-b": coef["a-b"],
        "`a`-`b`": coef["a"] - coef["b"],
        "CD4 + a": coef["CD4"] + coef["a"],
        "CD4+ - CD4": coef["CD4+"] - coef["CD4"],
        "2*`2` + 2 x": 2 * coef["2"] + coef["2 x"],
        "exp(a) + {}": coef["exp(a)"] + coef["{}"],
        "Intercept + (Intercept)": 2 * coef["(Intercept)"],
        " + ".join(["a"] * 2000): 2000 * coef["a"],
    }
    assert_allclose(model.estimate(*expected).estimate, list(expected.values()))
    with pytest.raises(ValueError, match="may be the term 'a-b', or arithmetic"):
        model.estimate("a - b")


def test_a_power_that_the_formula_has_is_not_taken_for_that_of_a_coefficient(panel):
    model = lm("y ~ x + x**2", panel)
    _, slope, square = model.inference.estimate
    assert_allclose(model.estimate("I(x^2)", "(x)**2").estimate, [square, slope**2])
    with pytest.raises(ValueError, match=r"may be the term 'I\(x \*\* 2\)'"):
        model.estimate("-x / (2 * x**2)")


@pytest.mark.parametrize("method", ["estimate", "test"])
def test_an_expression_is_never_run(panel, method, tmp_path):
    path, ask = tmp_path / "made", getattr(lm("y ~ x", panel), method)
    code = [f"open({str(path)!r}, 'w')", "np.exp(x)", "x.real", "[x][0]", "(lambda: x)()", "x; x"]
    for text in [*code, "x if x else x", "(" * 5000 + "x", "x +", "", "(x", "x)", "1 + 2"]:
        with pytest.raises(ValueError, match=r"no term|cannot be read"):
            ask(text)
    assert not path.exists()


@pytest.mark.parametrize("method", ["estimate", "test"])
@pytest.mark.parametrize(
    ("text", "nearest"),
    [
        ("x + sise", r"log\(size\)"),
        ("log(Size)", r"log\(size\)"),
        ("2 * g", r"g\[T.b\]', 'g\[T.c\]"),
        ("firm[T.f1l]", r"firm\[T.f\d\d\]"),
        ("firm[f11]", r"firm\[T.f11\]"),
    ],
)
def test_an_unknown_term_is_answered_with_the_nearest(panel, method, text, nearest):
    with pytest.raises(ValueError, match=f"has no term .* The nearest are '{nearest}'"):
        getattr(lm("y ~ firm + x + g + log(size)", panel), method)(text)


def test_bad_arguments_of_estimate(panel):
    model = lm("y ~ x", panel)
    for expressions, message in [((), "needs an"), ((["x"],), "is text"), (("x = 1",), "at '= 1'")]:
        with pytest.raises(ValueError, match=message):
            model.estimate(*expressions)
    with pytest.raises(ValueError, match="level"):
        model.estimate("x", level=95)


PANEL = {"unit": "firm", "time": "year", "lags": 1}


@pytest.mark.parametrize(
    ("rest", "options"),
    [
        ("", {"covariance": "HC3", "weights": "size"}),
        pytest.param("", {"cluster": "firm", "covariance": "CR3"}, marks=pytest.mark.slow),
        pytest.param("| firm", {"cluster": "firm"}, marks=pytest.mark.slow),
        pytest.param("| firm | w ~ z", PANEL, marks=pytest.mark.slow),
        pytest.param(
            "| w ~ z + u", {"cluster": "firm", "covariance": "CR3"}, marks=pytest.mark.slow
        ),
    ],
)
def test_combinations_keep_their_errors_among_columns_that_nearly_or_wholly_depend(
    panel, rest, options
):
    data = panel.assign(t=np.arange(60) % 7)
    plain = lm(f"y ~ x + t + t**2 {rest}", data, **options)
    expected = numbers(plain.estimate("x", "t", "t / x"))
    far = lm(f"y ~ x + t + t**2 {rest}", data.assign(t=data.t + 1e6), **options)
    slope = "(t + 2e6 * I(t**2))"
    assert_allclose(numbers(far.estimate("x", slope, f"{slope} / x")), expected, 1e-6)
    assert_allclose(far.test(f"{slope} = x = 1").f, plain.test("t = x = 1").f, 1e-6)
    with pytest.warns(RankWarning):
        model = lm(f"y ~ x + t + t**2 + copy {rest}", data.assign(copy=data.t), **options)
    assert_allclose(numbers(model.estimate("x", "t + copy", "(t + copy) / x")), expected, 1e-9)
    assert np.isnan(numbers(model.estimate("t"))).all()
    assert_allclose(model.test("t + copy = x = 1").f, plain.test("t = x = 1").f, 1e-9)
    with pytest.raises(ValueError, match="not estimable"):
        model.test("t")


def test_robust_intervals_far_from_zero(panel):
    near = panel.assign(x=panel.x.mul(8).round())
    expected, found = (
        lm("y ~ x", data, covariance="HC1").predict(data, interval="confidence")
        for data in (near, near.assign(x=near.x + 1e9))
    )
    assert_allclose(found.upper - found.lower, expected.upper - expected.lower, 1e-6)


def test_a_variance_that_the_clusters_cancel_is_nan_in_any_basis(panel):
    """Each cluster's residuals sum to zero, so they say nothing of the error of its mean."""
    with pytest.warns(RankWarning):
        model = lm("y ~ 0 + C(state) + I(0 * x)", panel, cluster="state")
    assert np.isnan(model.estimate("C(state)[1]").stderr).all()
    with pytest.raises(ValueError, match="cannot be tested"):
        model.test("C(state)[1]")
    for each in (model, lm("y ~ 0 + C(state)", panel, cluster="state")):
        assert each.predict(panel, interval="confidence").lower.isna().all()
