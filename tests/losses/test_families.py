"""`fit_glm` against R, closed forms, 80 digits and a linear program."""

import json
import math
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import binom, poisson

import linreg_fn as lr
from losses import oracles
from losses.oracles import design, terms

FAMILIES = st.sampled_from(["logistic", "poisson"])
SEEDS = st.integers(0, 2**32)
# In eps times the condition number, by the norm of the Accuracy contract.
THRESHOLD = 100


def outcomes(rng, eta, family):
    drawn = rng.random(len(eta)) < expit(eta) if family == "logistic" else rng.poisson(np.exp(eta))
    return drawn.astype(float)


def sample(family, n=60, p=2, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    return x, outcomes(rng, 0.3 + x @ rng.normal(size=p) / p, family)


def test_the_fits_of_r(reference):
    logistic, counts, panel = json.loads((reference / "models/glm.json").read_text())["fits"]
    women, claims, deaths = (pd.read_csv(reference / f["data"]) for f in (logistic, counts, panel))
    factors = pd.get_dummies(claims[["District", "Group", "Age"]].astype(str), drop_first=True)
    for wanted, x, y, offset in (
        (logistic, women[logistic["terms"][1:]], women["participation"] == "yes", None),
        (counts, factors, claims["Claims"], np.log(claims["Holders"])),
    ):
        model = lr.fit_glm(x, y, wanted["family"], offset=offset)
        null = lr.fit_glm(x.iloc[:, :0], y, wanted["family"], offset=offset)
        table = lr.infer(model)
        found = {name: getattr(table, name) for name in ("estimate", "stderr", "p", "aic")}
        found |= {"deviance": model.deviance, "null_deviance": null.deviance}
        found["fitted_first_5"] = lr.predict(model, x, offset=offset)[:5]
        for kind in "HC0", "HC3":
            robust = lr.robust_covariance(model, x, y, kind=kind, offset=offset)
            found[f"stderr_{kind}"] = lr.infer(model, covariance=robust).stderr
        for name, value in found.items():
            assert_allclose(value, wanted[name], rtol=1e-8, err_msg=name)
    options = {"offset": np.log(deaths["pop"]), "groups": deaths[["state", "year"]]}
    model = lr.fit_glm(deaths[panel["terms"]], deaths["fatal"], "poisson", **options)
    assert_allclose([*model.coef, model.deviance], [*panel["estimate"], panel["deviance"]], 1e-8)


def test_a_step_that_overshoots_is_shortened():
    x, y, counts = [0, 0, 1, 1, -100, 50], [0, 1, 0, 1, 1, 0], [2, 2, 100, 2, 1, 1]
    model = lr.fit_glm(x, y, "logistic", weights=lr.Counts(counts))
    assert_allclose(terms(model), [0, -math.log(50)], rtol=1e-15, atol=1e-15)


@pytest.mark.parametrize("count", [5000, 1e15])
def test_one_large_count_is_no_separation(count):
    model = lr.fit_glm([0] * 49 + [1], [1] * 49 + [count], "poisson")
    assert_allclose(terms(model), [0, math.log(count)], rtol=1e-15, atol=1e-14)


def test_the_null_model_has_the_offset():
    model = lr.fit_glm(np.zeros((4, 0)), [2, 6, 9, 15], "poisson", offset=np.log([1, 3, 2, 4]))
    assert_allclose([model.intercept, model.deviance], [math.log(3.2), 3.3747714028], rtol=1e-10)


@settings(max_examples=60)
@given(
    seed=SEEDS,
    family=FAMILIES,
    single=st.booleans(),
    far=st.booleans(),
    ridge=st.sampled_from([0, 1e-3, 10]),
    extras=st.booleans(),
)
def test_the_gradient_is_zero_to_rounding_in_any_units(seed, family, single, far, ridge, extras):
    rng, dtype = np.random.default_rng(seed), np.float32 if single else np.float64
    x, y = sample(family, 40, 3, seed)
    assume(ridge or not oracles.is_separated(design(x), y, family))
    units = 10 ** rng.uniform(-12, 12, 3)
    x = (x + far * (1e4 if single else 1e12)) * units
    x, y, ridge = (a.astype(dtype) for a in (x, y, ridge * units**2))
    weights, offset = rng.lognormal(size=(2, 40)).astype(dtype) if extras else (None, None)
    model = lr.fit_glm(x, y, family, weights=weights, offset=offset, ridge=ridge)
    X = design(x)
    exact = oracles.glm_minimum(X, y, family, terms(model), weights, offset, np.r_[0, ridge])
    error = oracles.error_of(terms(model), exact, X)
    assert error <= float(min(model.error_bound, THRESHOLD * np.finfo(dtype).eps * model.condition))
    # Far from zero the intercept would hide the slopes.
    assert (
        oracles.error_of(model.coef, exact[1:], X[:, 1:] - X[0, 1:]) <= 1000 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_a_large_fit_starts_from_a_sample_and_ends_at_the_minimum(family):
    x, y = sample(family, 50_000, 3)
    rare = np.arange(len(y)) % 1300 == 1  # No sample has it.
    for X in design(x), design(np.c_[x, rare]):
        model = lr.fit_glm(X[:, 1:], y, family)
        mean = np.asarray(lr.predict(model, X[:, 1:]))
        assert np.abs(X.T @ (y - mean)).max() < 1e-10
        curvature = mean * (1 - mean) if family == "logistic" else mean
        inverse = np.linalg.inv(X.T @ (curvature[:, None] * X))
        assert_allclose(lr.infer(model).stderr, np.diag(inverse) ** 0.5, rtol=1e-10)


@pytest.mark.parametrize("far", [1e3, 1e9, 1e30])
def test_a_row_whose_probability_underflows_does_not_count(far, dtype):
    x, y = np.array([0, 0, 0, 1, 1, 1, far], dtype), np.array([0, 0, 1, 0, 1, 1, 1], dtype)
    if far > 1e10 and dtype == np.float32:
        with pytest.raises(ValueError, match="did not converge"):
            lr.fit_glm(x, y, "logistic")
        return
    model = lr.fit_glm(x, y, "logistic")
    assert_allclose(terms(model), np.log([0.5, 4]), rtol=8 * np.finfo(dtype).eps)
    assert model.n_obs == 7


def test_a_row_may_have_no_weight_and_still_pull():
    """The last row is wrong by 1,000 in η, so it adds exactly 1 to the successes."""
    y, offset = [0, 0, 0, 1, 1], [0, 0, 0, 0, -1000]
    model = lr.fit_glm(np.zeros((5, 0)), y, "logistic", offset=offset)
    assert_allclose(model.intercept, 0, atol=1e-14)
    robust = lr.robust_covariance(model, np.zeros((5, 0)), y, kind="HC0", offset=offset)
    assert_allclose([lr.infer(model).covariance[0, 0], robust[0, 0]], [1, 2], rtol=1e-11)


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_a_wide_fit_with_a_ridge(family):
    x, y = sample(family, 8, 20)
    model = lr.fit_glm(x, y, family, ridge=0.01)
    exact = oracles.glm_minimum(design(x), y, family, terms(model), ridge=np.r_[0, [0.01] * 20])
    assert_allclose(terms(model), exact, atol=1e-13)


def test_dependent_columns_get_the_least_norm_and_a_warning():
    x, y = sample("logistic")
    with pytest.warns(lr.RankWarning, match="columns 0, 2"):
        model = lr.fit_glm(np.c_[x, 2 * x[:, 0]], y, "logistic")
    a, b = lr.fit_glm(x, y, "logistic").coef
    assert_allclose(model.coef, [a / 5, b, 2 * a / 5], rtol=1e-13)


@given(seed=SEEDS, family=FAMILIES, ways=st.integers(1, 3), ridge=st.sampled_from([0.0, 2.0]))
def test_effects_equal_dummies(seed, family, ways, ridge):
    rng = np.random.default_rng(seed)
    (x, y), groups = sample(family, 90, 2, seed), rng.integers(0, 3, (90, ways))
    weights, offset = rng.uniform(0.5, 2, (2, 90))
    both = np.c_[x, oracles.dummies(groups)]
    assume(not oracles.is_separated(both, y, family))
    options, penalty = {"weights": weights, "offset": offset}, np.r_[[ridge] * 2, 0 * both[0, 2:]]
    model = lr.fit_glm(x, y, family, groups=groups, ridge=ridge, **options)
    dense = lr.fit_glm(both, y, family, ridge=penalty, intercept=False, **options)
    assert_allclose([*model.coef, model.deviance], [*dense.coef[:2], dense.deviance], atol=1e-12)
    assert model.rank + model.absorbed == dense.rank
    if not ridge:
        assert_allclose(lr.infer(model).stderr, lr.infer(dense).stderr[:2], rtol=1e-11)
        clusters = np.arange(90) % 9
        absorbed = lr.cluster_covariance(model, x, y, clusters, effects=groups, **options)
        expected = lr.cluster_covariance(dense, both, y, clusters, **options)[:2, :2]
        assert_allclose(absorbed, expected, atol=1e-12)


def test_a_dropped_row_counts_as_its_copies():
    x, y, counts = np.arange(5), [0, 0, 1, 2, 1], lr.Counts([3, 4, 1, 2, 1])
    with pytest.warns(UserWarning, match="Dropped 7 rows"):
        assert lr.fit_glm(x, y, "poisson", groups=[0, 0, 1, 1, 1], weights=counts).n_obs == 4


def test_a_level_with_no_finite_effect_is_dropped_again_and_again():
    x, y = sample("logistic")
    groups = np.c_[np.arange(60) % 3, np.arange(60) % 2]
    # Level 3 has only zeros. Without its row, level 2 of the second way has only a one.
    more = np.r_[x, x[:3]], np.r_[y, 0, 0, 1], np.r_[groups, [[3, 0], [3, 2], [0, 2]]]
    with pytest.warns(UserWarning, match="Dropped 3 rows"):
        model = lr.fit_glm(*more[:2], "logistic", groups=more[2])
    kept = lr.fit_glm(x, y, "logistic", groups=groups)
    assert (model.n_obs, model.absorbed) == (60, 4)
    assert_allclose(
        lr.robust_covariance(model, *more[:2], kind="HC1", effects=more[2]),
        lr.robust_covariance(kept, x, y, kind="HC1", effects=groups),
        rtol=1e-12,
    )


def verdict(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.RankWarning)
        try:
            return not lr.fit_glm(*arguments, **options)
        except ValueError as error:
            return "separated" in str(error) or error


@settings(max_examples=150)
@given(seed=SEEDS, family=FAMILIES, single=st.booleans(), intercept=st.booleans())
def test_the_verdict_of_separation_is_that_of_a_linear_program(seed, family, single, intercept):
    rng, dtype = np.random.default_rng(seed), np.float32 if single else np.float64
    n, p = rng.choice([4, 8, 16, 30]), rng.choice([1, 2, 4])
    x = rng.integers(-2, 3, (n, p)) if seed % 2 else rng.random((n, p)) < 0.3
    y = outcomes(rng, np.minimum(2 * x @ rng.normal(size=p) - 1, 5), family)
    y[0] /= 1 + (seed % 3 == 0)
    ridge = (rng.random(p) < 0.2) * 1.0
    expected = oracles.is_separated(design(x[:, ridge == 0], intercept), y, family)
    x = (x + 1024 * intercept * (seed % 5 == 0)) * 2.0 ** rng.integers(-9, 9, p)
    options = {"ridge": ridge.astype(dtype), "intercept": intercept}
    assert verdict(x.astype(dtype), y.astype(dtype), family, **options) is expected


def test_separation_is_named():
    x = pd.DataFrame({"age": [1, 2, 3, 4, 5, 6, 7], "dose": [0, 0, 0, 0, 1, 1, 1]})
    y = [0, 1, 0, 0, 1, 1, 1]
    for features in x, x[["dose"]]:
        with pytest.raises(ValueError, match=r"separated.* of column 'dose', which"):
            lr.fit_glm(features, y, "logistic")
    with pytest.raises(ValueError, match=r"separated.* of column 'dose', which"):
        lr.fit_glm(x.assign(age=[1, 7, 3, 5, 4, 2, 6]), x["dose"], "logistic")
    with pytest.raises(ValueError, match=r"separated.* of columns '(age|dose)', '(age|dose)'"):
        lr.fit_glm(x.assign(dose=x["age"] + x["dose"]), y, "logistic")
    many = pd.DataFrame(sample("logistic", 200, 4)[0], columns=[*"abcd"])
    with pytest.raises(ValueError, match="of column 'c', which"):
        lr.fit_glm(many, many["c"] > 0.3, "logistic")
    with pytest.raises(ValueError, match=r"of columns '[ef]', '[ef]', which"):
        lr.fit_glm(x.assign(e=np.eye(7)[0], f=np.eye(7)[1]), [0, 0, 2, 1, 3, 1, 2], "poisson")
    with pytest.raises(ValueError, match="the intercept is infinite"):
        lr.fit_glm(x, [0] * 7, "poisson", ridge=1.0)
    with pytest.raises(ValueError, match="fixed effects predict every row"):
        lr.fit_glm(x["age"], x["dose"], "logistic", groups=x["dose"], ridge=1.0)
    # No level is all zeros, but a's effect and q's can part without end.
    groups = [["a", "p"], ["a", "q"], ["b", "q"]]
    with pytest.raises(ValueError, match="fixed effects predict rows"):
        lr.fit_glm(np.zeros((3, 0)), [1, 0, 1], "poisson", groups=groups)


def test_three_ways_may_separate_though_no_two_do():
    """a + b − c is 0 in the rows that have counts, and 1 in the last."""
    groups = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 2], [0, 2, 2], [1, 1, 1]] * 2)
    with pytest.raises(ValueError, match="fixed effects predict rows"):
        lr.fit_glm(np.arange(12) ** 2, [1, 2, 3, 4, 5, 0] * 2, "poisson", groups=groups)


@pytest.mark.parametrize("ridge", [1.0, 1e-12, 1e-100])
def test_a_ridge_cures_separation(ridge):
    """By symmetry the intercept is 0, and the slope solves 2/(1 + eᵇ) = ridge·b."""
    (slope,) = lr.fit_glm([-1, 1], [0, 1], "logistic", ridge=ridge).coef
    assert_allclose(2 * expit(-float(slope)), ridge * slope, rtol=1e-12)


@pytest.mark.parametrize("overlap", [1e-3, 1e-7, 1e-11])
def test_large_terms_are_no_evidence_of_separation(overlap):
    x, y = np.array([-2, -1, overlap, -overlap, 1, 2]), np.array([0, 0, 0, 1, 1, 1.0])
    model = lr.fit_glm(x, y, "logistic")
    exact = oracles.glm_minimum(design(x), y, "logistic", terms(model))
    assert_allclose(model.coef, exact[1:], rtol=1e-4 * np.finfo(float).eps / overlap + 1e-11)


def test_the_likelihood_is_that_of_the_distribution():
    rng = np.random.default_rng(0)
    x, trials, copies = rng.normal(size=30), rng.integers(1, 3000, 30), rng.integers(0, 3, 30)
    k = rng.binomial(trials, expit(x))
    model = lr.fit_glm(x, k / trials, "logistic", weights=lr.Counts(copies, trials))
    logs = binom.logpmf(k, trials, lr.predict(model, x))
    assert_allclose(lr.infer(model).log_likelihood, copies @ logs, rtol=1e-11)
    model = lr.fit_glm(x, k, "poisson", weights=copies / 2)
    logs = poisson.logpmf(k, lr.predict(model, x))
    assert_allclose(lr.infer(model).log_likelihood, copies @ logs / 2, rtol=1e-12)
    for model in (
        lr.fit_glm(x, k + 0.5, "poisson"),
        lr.fit_glm(x, k / trials, "logistic"),
        lr.fit_glm(x, k % 2, "logistic", weights=trials + 0.5),
    ):
        table = lr.infer(model)
        assert np.isnan([table.log_likelihood, table.aic, table.r2, table.sigma, table.f]).all()
        assert np.isfinite(table.p).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [0, 1, 2, 0]}, "Found 2 in row 2 of y, but in a logistic fit it must be from 0 to"),
        ({"y": [0, -1, 2, 0], "family": "poisson"}, "Found -1 in row 1 of y"),
        ({"y": [0, 1, np.nan, 0]}, "NaN. in row 2 of y"),
        ({"x": [0, np.inf, 2, 0]}, "inf in row 1 of column 0 of x"),
        ({"x": [0, np.nan, 2, 0], "groups": [0] * 4}, "in row 1 of column 0 of x"),
        ({"offset": [0, 0, 0, -np.inf]}, "-inf in row 3 of offset"),
        ({"offset": 1.0}, r"offset must have shape \(4,\)"),
        ({"weights": [1, 1, -1, 1]}, "row 2 has -1"),
        ({"weights": [0] * 4}, "no live row"),
        ({"x": [], "y": []}, "no live row"),
        ({"ridge": -1.0}, "ridge must be finite"),
        ({"family": "binomial"}, 'must be "logistic" or "poisson"'),
        ({"y": np.eye(4)[:, :2]}, "takes one output"),
        ({"num_groups": 2}, "without groups"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        lr.fit_glm(**{"x": [1, 2, 3, 4], "y": [0, 1, 1, 0], "family": "logistic"} | arguments)


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_a_dead_row_may_hold_anything(family):
    x, y = sample(family)
    wild = np.r_[x, [[1e300, -1e300], [1e5, 0], [0, 0], [0, 0]]], np.r_[y, 1, 0, -7, 1]
    offset = np.r_[0 * y, 0, 0, 0, np.nan]
    model = lr.fit_glm(*wild, family, weights=np.arange(64) < 60, offset=offset)
    clean = lr.fit_glm(x, y, family)
    assert_allclose([*terms(model), model.deviance], [*terms(clean), clean.deviance], rtol=1e-13)
