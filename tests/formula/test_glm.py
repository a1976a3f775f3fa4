"""`glm` against the textbook's dense formulas, and against other spellings of the same model."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from linreg_fn import RankWarning, load, save
from linreg_fn.formula import anova, compare, glm, lm

RTOL = 1e-9
FAMILIES = pytest.mark.parametrize(("family", "y"), [("logistic", "share"), ("poisson", "k")])
MEANS = {"logistic": special.expit, "poisson": np.exp}


@pytest.fixture
def data(panel):
    """With `k` successes in `m` trials. No level of a factor has a share of 0 or 1 throughout."""
    rng = np.random.default_rng(1)
    m = rng.integers(3, 9, len(panel))
    k = rng.binomial(m, special.expit(panel.x / 2 + panel.state / 4 - 0.5))
    return panel.assign(k=k, m=m, share=k / m, n=rng.integers(0, 4, len(panel)))


def numbers(frame):
    return frame.drop(columns="term", errors="ignore").to_numpy(float)


def dense(model, data, family, y):
    """The design, each row's score and curvature, and the inverse Hessian, with `m` as weights."""
    x, mean, m = model.design.to_numpy(), model.fitted, data.m.to_numpy()
    curvature = m * (mean * (1 - mean) if family == "logistic" else mean)
    scores = x * (m * (data[y].to_numpy() - mean))[:, None]
    return x, scores, curvature, np.linalg.inv(x.T * curvature @ x)


def chi_squared(model, terms):
    at = [model.inference.terms.index(term) for term in terms]
    b = model.inference.estimate[at]
    return b @ np.linalg.solve(model.inference.covariance[np.ix_(at, at)], b)


@FAMILIES
def test_every_covariance_is_a_sandwich_of_the_scores(data, family, y):
    def fit(**options):
        return glm(f"{y} ~ x + g + offset(z / 4)", data, family, weights="m", **options)

    x, scores, curvature, bread = dense(fit(), data, family, y)
    assert_allclose(scores.sum(axis=0), 0, atol=1e-11)
    assert_allclose(fit().inference.covariance, bread, RTOL)
    slack = 1 - curvature * np.sum(x @ bread * x, axis=1)
    firm, year = (np.equal.outer(*2 * [data[name].to_numpy()]) for name in ("firm", "year"))
    near = np.maximum(1 - np.abs(np.subtract.outer(*2 * [data.year.to_numpy()])) / 3, 0)
    small, timed = 59 / 56, {"lags": 2, "time": "year"}
    for options, pairs in [
        ({"covariance": "HC1"}, np.eye(60) * 60 / 56),
        ({"covariance": "HC2"}, np.diag(1 / slack)),
        ({"cluster": "firm"}, firm * 12 / 11 * small),
        ({"cluster": ["firm", "year"]}, (firm | year) * 5 / 4 * small),
        (timed | {"unit": "firm"}, near * firm * 5 / 4 * small),
        (timed | {"covariance": "driscoll-kraay"}, near * 5 / 4 * small),
    ]:
        table = fit(**options).inference
        assert_allclose(table.covariance, bread @ scores.T @ pairs @ scores @ bread, RTOL)
        assert_allclose(table.p, 2 * stats.norm.sf(np.abs(table.t)), RTOL)


@FAMILIES
@pytest.mark.parametrize("effects", ["", "| firm + year"])
def test_the_jackknife_fits_the_family_again(data, family, y, effects):
    formula = f"{y} ~ x + w + offset(z / 4) {effects}"
    table = glm(formula, data, family, weights="m", cluster="state", covariance="CR3").inference
    refits = [glm(formula, data[data.state != g], family, weights="m") for g in range(4)]
    shifts = np.array([each.inference.estimate for each in refits]) - table.estimate
    assert_allclose(table.covariance, 3 / 4 * shifts.T @ shifts, RTOL)


@FAMILIES
@pytest.mark.parametrize("ways", [["firm"], ["firm", "year", "g"]])
def test_effects_equal_dummies(data, family, y, ways):
    start, options = f"{y} ~ x + w + offset(z / 4)", {"weights": "m", "covariance": "HC1"}
    absorbed = glm(f"{start} | {' + '.join(ways)}", data, family, **options)
    dummies = glm(start + "".join(f" + C({way})" for way in ways), data, family, **options)
    assert_allclose(numbers(absorbed.tidy()), numbers(dummies.tidy())[1:3], RTOL)
    assert dict(absorbed.statistics) == pytest.approx(dict(dummies.statistics), RTOL)
    new = data.assign(x=data.u, z=data.x)
    assert_allclose(absorbed.predict(new), dummies.predict(new), RTOL)
    effects = sum(data[way].map(dict(absorbed.effects[way])) for way in ways)
    eta = data[["x", "w"]] @ absorbed.fit.coef + data.z / 4 + effects
    assert_allclose(absorbed.fitted, MEANS[family](eta), RTOL)
    assert_array_equal(absorbed.residuals, data[y] - absorbed.fitted)


@FAMILIES
@pytest.mark.parametrize(
    ("effects", "options"), [("", {"covariance": "HC3"}), ("| year", {"cluster": "state"})]
)
def test_counts_equal_repeated_rows(data, family, y, effects, options):
    formula, options = f"{y} ~ center(x) + g + offset(z / 4) {effects}", options | {"weights": "m"}
    counted = glm(formula, data, family, counts="n", **options)
    repeated = glm(formula, data.iloc[np.repeat(np.arange(60), data.n)], family, **options)
    assert_allclose(numbers(counted.tidy()), numbers(repeated.tidy()), RTOL)
    assert dict(counted.statistics) == pytest.approx(dict(repeated.statistics), RTOL)


def test_the_null_model_has_the_offset(frame):
    y, exposure = np.array([2, 6, 9, 15]), np.array([1, 3, 2, 4])
    data = frame({"y": y, "exposure": exposure, "x": [0, 1, 0, 1]})
    for right in ("x + offset(log(exposure))", "offset(log(exposure)) | x"):
        statistics = glm(f"y ~ {right}", data, "poisson").statistics
        assert list(statistics) == ["n_obs", "deviance", "null_deviance", "aic", "bic"]
        assert statistics["null_deviance"] == pytest.approx(3.3747714028, abs=1e-10)
    alone = glm("y ~ 0 + x + offset(log(exposure))", data, "poisson").statistics
    assert_allclose(alone["null_deviance"], 2 * special.kl_div(y, exposure).sum(), RTOL)


def test_a_saturated_model_has_the_errors_of_a_table_of_counts():
    table = pd.DataFrame({"n": [10, 20, 30, 15], "a": [*"ppqq"], "b": [*"rsrs"]})
    model = glm("n ~ a * b", table, "poisson")
    assert_allclose(numbers(model.tidy())[-1, :2], [np.log(1 / 4), (1 / table.n).sum() ** 0.5])
    with pytest.raises(ValueError, match="no residual degrees of freedom"):
        glm("n ~ a * b", table, "poisson", covariance="HC0")


def test_infinite_levels_and_singletons_go_by_turns_before_transforms_learn(data):
    """Firm p has only zeros. That leaves one row in 1, then zeros in q, and then one row in 2."""
    chain = {"firm": [*"ppqqq", "f00"], "year": [2001, 1, 1, 2001, 2, 2], "k": [0, 0, 3, 0, 0, 2]}
    more = pd.concat([data, pd.DataFrame(chain).assign(x=9)])
    formula = "k ~ I(scale(x) ** 2) | firm + year"
    with pytest.warns(UserWarning, match="Dropped 4 rows, in levels whose fixed effect is") as seen:
        model = glm(formula, more, "poisson", cluster="firm")
    assert seen[0].filename == __file__
    expected = glm(formula, data, "poisson", cluster="firm")
    assert_allclose(numbers(model.tidy()), numbers(expected.tidy()), RTOL)
    assert_array_equal(model.rows, np.arange(66) < 60)
    assert_allclose(model.predict(more), [*expected.fitted, *6 * [np.nan]], RTOL)
    assert "dropped 2 alone in a level of an effect, 4 in levels whose effect is" in repr(model)


@FAMILIES
@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}])
def test_intervals_are_made_on_the_link(data, family, y, options):
    model = glm(f"{y} ~ x + w + offset(z)", data, family, weights="m", **options)
    x, table = model.design.to_numpy(), model.inference
    half = stats.norm.ppf(0.95) * np.sqrt(np.sum(x @ table.covariance * x, axis=1))
    expected = (x @ table.estimate + data.z.to_numpy())[:, None] + np.outer(half, [0, -1, 1])
    assert_allclose(model.predict(data, link=True), expected[:, 0], RTOL)
    for link, limits in [(True, expected), (False, MEANS[family](expected))]:
        assert_allclose(model.predict(data, interval="confidence", level=0.9, link=link), limits)


@pytest.mark.parametrize("options", [{}, {"cluster": "state", "covariance": "CR3"}])
def test_dependent_columns_far_from_zero_change_no_interval(data, options):
    with pytest.warns(RankWarning):
        awkward = glm("k ~ I(x + 1e5) + w + I(2 * w)", data, "poisson", **options)
    plain = glm("k ~ x + w", data, "poisson", **options)
    assert_allclose(*(m.predict(data, interval="confidence") for m in (awkward, plain)), RTOL)
    assert_allclose(numbers(awkward.estimate("w + 2 * I(2 * w)")), numbers(plain.tidy())[2:], RTOL)


def test_means_stay_on_the_link_with_normal_tests(data):
    model, totals = glm("k ~ g", data, "poisson"), data.groupby("g").k
    assert_allclose(model.means("g").estimate, np.log(totals.mean()), RTOL)
    assert_allclose(model.means("g").stderr, totals.sum() ** -0.5, RTOL)
    pairs = model.means("g", pairs=True)
    assert_allclose(pairs.p, stats.studentized_range.sf(pairs.t.abs() * 2**0.5, 3, np.inf), 1e-8)


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}])
def test_anova_is_by_wald_tests(data, options):
    def fit(right):
        return glm(f"k ~ {right} + offset(log(m))", data, "poisson", **options)

    model, of_g, of_both = fit("x * g"), ["g[T.b]", "g[T.c]"], ["x:g[T.b]", "x:g[T.c]"]
    last = chi_squared(model, of_both)
    expected = np.array([*(chi_squared(model, t + of_both) - last for t in (["x"], of_g)), last])
    df = np.array([1, 2, 2])
    columns = df, 3 * [np.nan], expected / df, stats.chi2.sf(expected, df)
    assert_allclose(numbers(anova(model)), np.column_stack(columns), RTOL)
    assert_allclose(anova(model, type=3).f[0], fit("x * C(g, contr.sum)").test("x = 0").f, RTOL)
    steps = anova(fit("w"), fit("w + g"), fit("I(w + x) + x + g"))
    expected = np.array([chi_squared(fit("w + g"), of_g), chi_squared(fit("w + x + g"), ["x"])])
    assert_allclose(steps.p[1:], stats.chi2.sf(expected, [2, 1]), RTOL)


def test_anova_tests_against_a_saturated_model():
    table = pd.DataFrame({"n": [10, 20, 30, 15], "a": [*"ppqq"], "b": [*"rsrs"]})
    step = anova(glm("n ~ a + b", table, "poisson"), glm("n ~ a * b", table, "poisson"))
    assert_allclose(step.f[1], np.log(4) ** 2 / (1 / table.n).sum(), RTOL)


@pytest.mark.parametrize("effects", ["", "| year"])
def test_a_count_whose_mean_is_nearly_zero_hides_no_lack_of_nesting(data, effects):
    wild = data.assign(k=np.rint(1000 * np.exp(data.x / 2)))
    wild.loc[wild.index[0], ["x", "k"]] = -200, 1
    small, other, large = (
        glm(f"k ~ x + {right} {effects}", wild, "poisson") for right in ("w", "z + u", "w + z")
    )
    assert_allclose(anova(small, large).p[1], large.inference.p[-1], RTOL)
    with pytest.raises(ValueError, match="not nested"):
        anova(small, other)


def test_an_offset_is_nested_in_its_term(data):
    free = glm("k ~ x + log(m)", data, "poisson")
    step = anova(glm("k ~ x + offset(log(m))", data, "poisson"), free)
    assert_allclose(step.p[1], free.test("log(m) = 1").p, RTOL)


def test_variance_inflation_is_that_of_the_hessian(data):
    model = glm("share ~ x + w + z", data, "logistic", weights="m")
    covariance = dense(model, data, "logistic", "share")[3][1:, 1:]
    assert_allclose(model.vif().vif, np.diag(covariance) * np.diag(np.linalg.inv(covariance)), RTOL)


def test_a_model_keeps_its_own_response(data):
    y = data.share.to_numpy(copy=True)
    model = glm("y ~ x", pd.DataFrame({"y": y, "x": data.x.to_numpy()}, copy=False), "logistic")
    before = pickle.dumps(model)
    y[:] = 0
    assert pickle.dumps(model) == before


def test_a_boolean_response_with_a_gap(frame):
    data = frame({"y": [False, True, False, False, True, True, False, None], "x": [*"ppppqqqq"]})
    model = glm("y ~ x", data, "logistic", missing="drop")
    assert_allclose(model.inference.estimate, np.log([1 / 3, 6]), RTOL)


def test_tables_say_what_was_fitted(data):
    model = glm("k ~ x | year", data, "poisson", cluster="firm")
    for text in (repr(model), model._repr_html_()):
        assert all(part in text for part in ("Family: poisson", "z value", "Null deviance: "))
        assert not any(part in text for part in ("NaN", "R-squared", "use t with"))
    assert "No AIC or BIC" in repr(glm("size ~ x", data, "poisson"))
    linear, deviance = lm("k ~ x", data), f"{model.statistics['deviance']:.2f}"
    lines = [line.split() for line in compare(linear, model).splitlines()]
    assert ["Family", "linear", "poisson"] in lines
    assert ["Deviance", deviance] in lines
    for language in ("markdown", "html", "latex"):
        assert deviance in compare(linear, model, format=language)


def test_a_model_pickles_and_its_fit_saves(data, tmp_path):
    model = glm("k ~ I(x + 1e5) + offset(z) | year", data, "poisson", cluster="state")
    again = pickle.loads(pickle.dumps(model))
    assert repr(again) == repr(model)
    assert_array_equal(again.predict(data), model.predict(data))
    assert anova(again).equals(anova(model))
    save(tmp_path / "fit.npz", model.fit)
    with jax.enable_x64(True):
        assert load(tmp_path / "fit.npz").deviance == model.statistics["deviance"]


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("k ~ x", "gamma", 'family must be "logistic" or "poisson"'),
        ("k ~ 1 | w ~ z", "poisson", "no instruments"),
        ("g ~ x", "logistic", r"as in I\(g == 'c'\)"),
        ("cbind(k, m - k) ~ x", "logistic", r"a / \(a \+ b\) with a \+ b as weights"),
        ("k * (g != 'b') ~ x + g", "poisson", r"separated.* column 'g\[T.b\]', .*fit_glm"),
        ("0 * k ~ x | firm", "poisson", "No rows are left.* one edge of their range"),
        ("I(state > state.min()) * k ~ x | state", "poisson", "changes when rows are dropped"),
    ],
)
def test_a_model_that_cannot_be_fitted_says_why(data, formula, family, message):
    with pytest.raises(ValueError, match=message):
        glm(formula, data, family)


def test_a_response_out_of_range_is_named_by_its_row_in_the_data():
    data = pd.DataFrame({"y": [-5, None, 0, 1, 2], "w": [0, 1, 1, 1, 1], "g": [*"aaaab"]})
    with pytest.raises(ValueError, match="Found 2 in row 4 of 'y'"):
        glm("y ~ 1 | g", data, "logistic", weights="w", missing="drop")


def test_what_has_no_meaning_is_refused(data):
    def fit(formula, **options):
        return glm(formula, data, "poisson", **options)

    model = fit("k ~ x")
    for call, message in [
        (model.influence, "defined for least squares"),
        (lambda: model.predict(data, interval="prediction"), "no interval of prediction"),
        (lambda: fit("k ~ x | g").predict(data, interval="confidence"), "needs leverages"),
        (lambda: anova(model, type=1), "which a poisson model does not have"),
        (lambda: anova(lm("k ~ 1", data), model), "different families"),
        (lambda: anova(fit("m ~ 1"), model), "different responses"),
        (lambda: anova(fit("k ~ 1", weights="m"), model), "different weights"),
        (lambda: anova(fit("k ~ w"), fit("k ~ x + z")), "not nested"),
        (lambda: anova(fit("k ~ offset(z)"), model), "not nested"),
        (lambda: anova(model, fit("k ~ x | g")), "no Wald test can add them"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
