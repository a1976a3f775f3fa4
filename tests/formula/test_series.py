"""`lm(ar=)`, against nlme and dense formulas."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

from linreg_fn import RankWarning
from linreg_fn.formula import anova, compare, lm
from priors.formulas import correlation_of

N, RANDOM = 40, np.random.default_rng(0)
DATA = pd.DataFrame({"t": 2 * np.arange(N), "a": RANDOM.normal(size=N), "b": RANDOM.normal(size=N)})
DATA["y"] = 1 + DATA.a + signal.lfilter([1], [1, -0.6], RANDOM.normal(size=N))


def dense(ar, columns=("a", "b")):
    """The terms, their covariance, the rss and the criterion of REML."""
    a, errors = np.column_stack([np.ones(N), DATA[list(columns)]]), correlation_of(ar, N)
    precision, df = np.linalg.inv(errors), N - 1 - len(columns)
    gram = a.T @ precision @ a
    terms = np.linalg.solve(gram, a.T @ precision @ DATA.y)
    rss = (DATA.y - a @ terms) @ precision @ (DATA.y - a @ terms)
    criterion = df * np.log(rss) + np.linalg.slogdet(errors)[1] + np.linalg.slogdet(gram)[1]
    return terms, np.linalg.inv(gram) * rss / df, rss, criterion


@pytest.fixture(scope="module")
def model():
    return lm("y ~ a + b", DATA, ar=2)


def test_it_agrees_with_nlme(reference):
    for case in json.loads((reference / "models" / "errors.json").read_text())["fits"][2:]:
        data = pd.read_csv(reference / case["data"])
        found = lm(case["formula"], data, ar=len(case["ar"]), time="year")
        assert_allclose(found.statistics["ar"], case["ar"], rtol=1e-6)
        for name in "estimate", "stderr", "sigma":
            assert_allclose(getattr(found.inference, name), case[name], rtol=1e-6, err_msg=name)


def test_it_is_the_fit_at_the_least_of_the_criterion(model):
    ar = np.array(model.statistics["ar"])
    terms, covariance, rss, least = dense(ar)
    for step in 1e-5 * np.vstack([np.eye(2), -np.eye(2)]):
        assert dense(ar + step)[3] > least
    assert_allclose(model.tidy().estimate, terms, rtol=1e-11)
    assert_allclose(model.inference.covariance, covariance, rtol=1e-10)
    assert_allclose(model.residuals, DATA.y - model.predict(DATA), atol=1e-13)
    density = stats.multivariate_normal(cov=correlation_of(ar, N) * rss / N).logpdf(model.residuals)
    criteria = [model.statistics[name] for name in ("aic", "bic")]
    assert_allclose(criteria, np.array([2, np.log(N)]) * (3 + 1 + 2) - 2 * density, rtol=1e-11)


def test_neither_the_order_of_rows_nor_units_nor_a_dependent_term_matter(model):
    shuffled = DATA.sample(frac=1, random_state=0).assign(y=lambda d: 1e30 * d.y)
    with pytest.warns(RankWarning):
        found = lm("y ~ a + b + I(2 * b)", shuffled, ar=2, time="t")
    assert_allclose(found.statistics["ar"], model.statistics["ar"], atol=1e-6)
    assert_allclose(found.fitted, 1e30 * model.fitted[shuffled.index], rtol=1e-5)


def test_its_tests_and_factors_take_the_autoregression_for_known(model):
    _, covariance, rss, _ = dense(ar := model.statistics["ar"])
    f = (dense(ar, ["a"])[2] - rss) / (rss / (N - 3))
    nested = anova(lm("y ~ a", DATA, ar=2), model)
    assert_allclose([anova(model).f[1], nested.f[1], model.test("b = 0").f], f, rtol=1e-9)
    square = covariance[1, 2] ** 2 / covariance[1, 1] / covariance[2, 2]
    assert_allclose(model.vif().vif, 1 / (1 - square), rtol=1e-9)
    with pytest.raises(ValueError, match="different orders of ar"):
        anova(lm("y ~ a", DATA), model)
    with pytest.raises(ValueError, match="not nested"):
        anova(lm("y ~ t", DATA, ar=2), model)


def test_it_prints_and_pickles(model):
    copy = pickle.loads(pickle.dumps(model))
    assert f"by REML: {model.statistics['ar'][0]:.4g}" in str(copy)
    assert "AR(2)" in compare(copy)
    pd.testing.assert_frame_equal(anova(copy), anova(model))


def test_it_has_intervals_of_confidence_alone(model):
    row = np.r_[1, DATA.a[0], DATA.b[0]]
    half = stats.t.isf(0.025, N - 3) * (row @ dense(model.statistics["ar"])[1] @ row) ** 0.5
    band = model.predict(DATA[:1], interval="confidence")
    assert_allclose(band.upper - band.fit, half, rtol=1e-9)
    for call in model.influence, lambda: model.predict(DATA, interval="prediction"):
        with pytest.raises(ValueError, match="errors are correlated"):
            call()


def test_terms_far_above_the_errors_do_not_hinder_the_search(model):
    found = lm("y ~ a + b", DATA.assign(y=DATA.y + 2.0**30 * DATA.a), ar=2)
    assert_allclose(found.statistics["ar"], model.statistics["ar"], atol=1e-5)


@pytest.mark.slow
def test_a_sharp_cycle_is_found():
    # A sinusoid of frequency ω is a root exp(iω) of the autoregression.
    ar = lm("I(sin(t) + a / 1000) ~ 1", DATA, ar=4).statistics["ar"]
    assert np.abs(np.roots([1, *np.negative(ar)]) - np.exp(2j)).min() < 1e-3


def test_rows_may_be_dropped_at_its_ends():
    found = lm("y ~ lag(a)", DATA, ar=1, time="t", missing="drop")
    expected = lm("y ~ before", DATA.assign(before=DATA.a.shift())[1:], ar=1)
    assert_allclose(found.statistics["ar"], expected.statistics["ar"], rtol=1e-7)


HOLE = DATA.assign(a=DATA.a.where(DATA.index != 7))


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ a", HOLE, {"missing": "drop"}, "dropped rows between rows 6 and 8"),
        ("y ~ a", HOLE, {"missing": "drop", "time": "t"}, "between rows 6 and 8"),
        ("y ~ a", DATA.drop(7), {"time": "t"}, "gap in time.* between rows 6 and 7"),
        ("y ~ a", DATA.assign(u=DATA.index // 20), {"time": "t", "unit": "u"}, "one series"),
        ("y ~ a", DATA, {"weights": "t"}, "cannot go with weights"),
        ("y ~ a", DATA, {"counts": "t"}, "cannot go with counts"),
        ("y ~ a | t", DATA, {}, "cannot go with fixed effects"),
        ("y ~ 1 | a ~ b", DATA, {}, "cannot go with instruments"),
        ("y ~ a", DATA, {"lags": 2}, "cannot go with a robust covariance"),
        ("y ~ a", DATA, {"ar": 0.5}, "use fit_gls"),
        ("y ~ a", DATA, {"ar": -1}, "whole number"),
        ("y ~ a", DATA[:4], {"ar": 2}, "cannot be estimated"),
        ("I(2 * t) ~ t", DATA, {}, "cannot be estimated"),
        ("I(t**2) ~ 1", DATA, {}, "unit root"),
    ],
)
def test_what_is_no_plain_series_is_refused(formula, data, options, message):
    with pytest.raises(ValueError, match=message):
        lm(formula, data, **{"ar": 1} | options)
