"""`fit_gls` and `infer(sigma=)`, against exact arithmetic, dense formulas and nlme."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import linreg_fn as lr
from linreg_fn._estimators.autoregression import coefficients_of
from priors.formulas import correlation_of, exact_gls, exact_posterior, terms, with_ones

RANDOM = np.random.default_rng(0)
X, Y, AR = RANDOM.normal(size=(10, 3)) + 2, RANDOM.normal(size=10), np.array([0.5, -0.25])
WAYS = {"ar": lambda n=10: {"ar": AR}, "errors": lambda n=10: {"errors": correlation_of(AR, n)}}
ways = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
ERRORS = correlation_of(AR, 10)


def assert_within_bound(model, truth, x, y, errors, intercept=True):
    """The contract's error, with the whitened columns' norms."""
    lower = np.linalg.cholesky(np.asarray(errors, float))
    norms = np.linalg.norm(np.linalg.solve(lower, np.c_[with_ones(x, intercept), y]), axis=0)
    gap = np.abs(norms[:-1] * (terms(model)[1 - intercept :] - truth)).max()
    error = gap / max(np.abs(norms[:-1] * truth).max(), norms[-1])
    assert error <= model.error_bound
    return error / np.finfo(model.coef.dtype).eps


@pytest.mark.parametrize("intercept", [False, True])
@settings(max_examples=10)
@given(seed=st.integers(0, 2**32), ridged=st.booleans())
def test_it_minimises_the_weighted_residuals(intercept, dtype, seed, ridged):
    random = np.random.default_rng(seed)
    units, mixing = 10.0 ** random.integers(-5, 6, 3), random.normal(size=(8, 12))
    mixing *= 10.0 ** random.uniform(-1, 1, (8, 1))
    given = (random.normal(size=(8, 3)) + 1) * units, random.normal(size=8), mixing @ mixing.T
    x, y, errors, ridge = (a.astype(dtype) for a in (*given, ridged * units**2))
    model = lr.fit_gls(x, y, errors=errors, ridge=ridge, intercept=intercept)
    truth, rss, _ = exact_gls(x, y, errors, ridge, intercept)
    assert assert_within_bound(model, truth, x, y, errors, intercept) <= 100
    assert_allclose(model.rss, rss, rtol=1000 * np.finfo(dtype).eps)
    assert (model.n_obs, model.rank, model.coef.dtype) == (8, 3 + intercept, dtype)


@pytest.mark.parametrize(("n", "order"), [(10, 1), (10, 3), (5, 6)])
@settings(max_examples=10)
@given(seed=st.integers(0, 2**32))
def test_an_autoregression_is_its_correlation_matrix(n, order, seed):
    ar = coefficients_of(np.random.default_rng(seed).uniform(-0.8, 0.8, order))
    x, y = X[:n, :2], Y[:n]
    found, truth = (
        lr.infer(lr.fit_gls(x, y, **way)) for way in ({"ar": ar}, {"errors": correlation_of(ar, n)})
    )
    for name in "estimate", "stderr", "sigma", "r2", "f", "log_likelihood", "df_residual":
        assert_allclose(getattr(found, name), getattr(truth, name), 1e-9, 1e-11, err_msg=name)


@ways
def test_its_statistics_are_the_textbooks(way):
    table, (truth, rss, inverse) = lr.infer(lr.fit_gls(X, Y, **way())), exact_gls(X, Y, ERRORS)
    assert_allclose(table.covariance, inverse * rss / 6, rtol=1e-12)
    assert_allclose(table.r2, 1 - rss / exact_gls(X[:, :0], Y, ERRORS)[1], rtol=1e-12)
    density = stats.multivariate_normal(with_ones(X, True) @ truth, ERRORS * rss / 10)
    assert_allclose(table.log_likelihood, density.logpdf(Y), rtol=1e-12)


def test_the_first_row_of_a_series_counts():
    model = lr.fit_gls(range(4), [1, 3, 2, 6], ar=0.5)
    assert_allclose(terms(model), [74 / 93, 49 / 31], rtol=1e-14)
    assert lr.infer(model).r2 == pytest.approx(0.562603, abs=1e-6)


def test_it_agrees_with_nlme(reference):
    for case in json.loads((reference / "models" / "errors.json").read_text())["fits"]:
        data = pd.read_csv(reference / case["data"])
        table = lr.infer(lr.fit_gls(data[["year"]], data["level"], ar=case["ar"]))
        for name in case.keys() & {"estimate", "stderr", "sigma", "log_likelihood"}:
            assert_allclose(getattr(table, name), case[name], rtol=1e-9, err_msg=name)


@ways
def test_columns_far_from_zero_keep_their_digits(way, dtype):
    far = 2.0 ** (np.finfo(dtype).nmant // 2 - 2)
    x, y = np.round(16 * X), np.round(16 * Y)
    options = jax.tree.map(lambda a: a.astype(dtype), way())
    model = lr.fit_gls((x + far).astype(dtype), (y + far).astype(dtype), **options)
    assert_allclose(model.coef, exact_gls(x, y, ERRORS)[0][1:], rtol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("ar", [1 - 2.0**-30, -1 + 2.0**-30])
def test_so_does_a_process_near_a_unit_root(ar):
    walk = np.cumsum(np.column_stack([X, Y]), axis=0)
    whitened = np.vstack(
        [
            np.r_[1, walk[0]] * ((1 - ar) * (1 + ar)) ** 0.5,
            np.diff(with_ones(walk, True), axis=0) + (1 - ar) * with_ones(walk, True)[:-1],
        ]
    )
    norms = np.linalg.norm(whitened[:, :-1], axis=0)
    truth = np.linalg.lstsq(whitened[:, :-1] / norms, whitened[:, -1])[0] / norms
    assert_allclose(lr.fit_gls(walk[:, :3], walk[:, 3], ar=ar).coef, truth[1:], rtol=1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_long_series_is_its_filtered_rows(order):
    z, ar = np.asarray(np.random.default_rng(0).normal(size=(60_000, 6)), order=order), AR
    design = with_ones(z, True)
    white = signal.lfilter([1, *-ar], 1, design, axis=0) / np.linalg.cholesky(ERRORS)[2, 2]
    white[:2] = np.linalg.solve(np.linalg.cholesky(ERRORS[:2, :2]), design[:2])
    truth = np.linalg.lstsq(white[:, :-1], white[:, -1])[0]
    assert_allclose(terms(lr.fit_gls(z[:, :5], z[:, 5], ar=ar)), truth, atol=1e-14)


@ways
@pytest.mark.parametrize("ridge", [0.0, 1e-20])
def test_a_dependence_survives_the_whitening(way, ridge):
    dummies = np.eye(3)[np.arange(10) % 3]
    x = np.column_stack([dummies, X[:, 0]])
    if ridge:
        model = lr.fit_gls(x, Y, **way(), ridge=ridge)
    else:
        with pytest.warns(lr.RankWarning, match="columns 0, 1, 2 and the intercept"):
            model = lr.fit_gls(x, Y, **way())
        assert model.rank == 4
    *levels, slope = exact_gls(x, Y, ERRORS, intercept=False)[0]
    mean = np.mean(levels)
    assert_allclose(terms(model), [mean, *levels - mean, slope], atol=1e-12)


@ways
def test_a_constant_column_leaves_the_intercept_open(way):
    with pytest.warns(lr.RankWarning, match="no column of ones"):
        model = lr.fit_gls(np.column_stack([np.ones(10), X]), Y, **way())
    assert not model.intercept_estimable
    assert_allclose(terms(model), np.insert(exact_gls(X, Y, ERRORS)[0], 1, 0), atol=1e-12)


@ways
def test_masks_outputs_frames_and_files(way, tmp_path):
    frame = pd.DataFrame(X, columns=list("abc")).assign(d=np.nan)
    outputs = np.column_stack([Y, Y**2])
    model = lr.fit_gls(frame, outputs, **way(), columns=np.arange(4) < 3)
    for found, y in zip(terms(model).T, outputs.T, strict=True):
        assert_allclose(found, [*exact_gls(X, y, ERRORS)[0], 0], rtol=1e-12)
    lr.save(tmp_path / "fit", model)
    for copy in lr.load(tmp_path / "fit"), pickle.loads(pickle.dumps(model)):
        jax.tree.map(assert_array_equal, copy, model)
        assert_array_equal(lr.predict(copy, frame.iloc[:, ::-1]), lr.predict(model, frame))


@ways
@pytest.mark.parametrize("shape", [(10, 3), (4, 7)])
def test_its_posterior_is_that_of_whitened_rows(way, shape):
    n, p = shape
    x, y, lower = np.resize(X, shape), Y[:n], np.linalg.cholesky(ERRORS[:n, :n])
    found = lr.posterior(lr.fit_gls(x, y, **way(n), ridge=0.5))
    white = np.linalg.solve(lower, np.c_[with_ones(x, True), y])
    truth = exact_posterior(white[:, :-1], white[:, -1], None, np.r_[0, [0.5] * p], intercept=False)
    assert_allclose([found.mean, found.stderr], [truth.mean, truth.stderr], rtol=1e-11)
    assert_allclose(found.log_evidence, truth.log_evidence - np.log(np.diag(lower)).sum(), 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_derivatives_are_those_of_the_dense_formula(way):
    def errors(phi):
        return phi ** np.abs(np.subtract.outer(np.arange(10.0), np.arange(10.0)))

    def ours(x, y, phi):
        model = lr.fit_gls(x, y, **{way: phi if way == "ar" else errors(phi)})
        table = lr.infer(model)
        return table.estimate, table.stderr, table.log_likelihood, table.r2

    def dense(x, y, phi):
        precision = jnp.linalg.inv(errors(phi))

        def regress(a):
            inverse = jnp.linalg.inv(a.T @ precision @ a)
            w = inverse @ a.T @ precision @ y
            return w, (y - a @ w) @ precision @ (y - a @ w), inverse

        ones = jnp.ones((10, 1))
        w, rss, inverse = regress(jnp.hstack([ones, x]))
        logs = jnp.linalg.slogdet(precision)[1] - 10 * (jnp.log(2 * np.pi * rss / 10) + 1)
        return w, jnp.sqrt(jnp.diag(inverse) * rss / 6), logs / 2, 1 - rss / regress(ones)[1]

    found, truth = (jax.jit(jax.jacrev(f, range(3)))(X, Y, 0.6) for f in (ours, dense))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-8, atol=1e-10), found, truth)


BAD = {
    "not stationary": [{"ar": 1.0}, {"ar": [0.5, 0.6]}, {"ar": [0, -1.5]}, {"ar": np.nan}],
    "must be symmetric": [{"errors": np.tril(ERRORS)}],
    "positive definite": [{"errors": e} for e in (-ERRORS, X @ X.T, ERRORS - 0.9 * np.eye(10))],
    "must be finite": [{"errors": np.where(np.eye(10, k=1), np.nan, ERRORS)}],
    r"shape \(10, 10\)": [{"errors": ERRORS[1:, 1:]}],
    "weights=1 / variance": [{"errors": np.ones(10)}],
    "ar must be a number": [{"ar": [[0.5]]}, {"ar": np.zeros(1001)}],
    "either errors": [{}, {"ar": 0.5, "errors": ERRORS}],
}


@pytest.mark.parametrize(("message", "options"), [(m, o) for m, each in BAD.items() for o in each])
def test_bad_errors_are_refused(message, options):
    with pytest.raises(ValueError, match=message):
        lr.fit_gls(X, Y, **options)


@ways
def test_so_are_bad_rows(way):
    with pytest.raises(ValueError, match=r"row 4 of y.*fit_gls has no masks"):
        lr.fit_gls(X, np.where(np.arange(10) == 4, np.nan, Y), **way())
    with pytest.raises(ValueError, match="no live row"):
        lr.fit_gls(X[:0], Y[:0], **way(0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "values"),
    [("ar", [AR, [0.5, 0.6], [0, 1]]), ("errors", [ERRORS, np.tril(ERRORS), X @ X.T])],
)
def test_traced_they_are_nan_and_a_status(name, values):
    models = jax.jit(jax.vmap(lambda a: lr.fit_gls(X, Y, **{name: a})))(np.array(values))
    assert_array_equal(models.status, [lr.Status.OK, *2 * [lr.Status.INVALID_INPUT]])
    assert_allclose(terms(models[0]), exact_gls(X, Y, ERRORS)[0], rtol=1e-12)
    assert np.isnan(models.coef[1:]).all()


def test_what_takes_the_rows_one_by_one_refuses_it():
    model = lr.fit_gls(X, Y, ar=AR)
    calls = [
        lambda: lr.robust_covariance(model, X, Y, kind="HC1"),
        lambda: lr.cluster_covariance(model, X, Y, np.arange(10) % 3),
        lambda: lr.hac_covariance(model, X, Y, lags=1),
        lambda: lr.influence(model, X, Y),
        lambda: lr.predict_interval(model, X),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="errors are correlated"):
            call()
    lower, upper = lr.predict_interval(model, X[:1], kind="confidence")
    _, rss, inverse = exact_gls(X, Y, ERRORS)
    variance = np.r_[1, X[0]] @ inverse @ np.r_[1, X[0]] * rss / 6
    assert_allclose(upper - lower, 2 * stats.t.isf(0.025, 6) * variance**0.5, rtol=1e-10)


@pytest.mark.parametrize("n", [4, 10])
@pytest.mark.parametrize("run", [lambda f: f, jax.jit])
def test_a_known_sigma_gives_normal_tests_even_without_residuals(n, run):
    x, y, bars = X[:n], Y[:n], np.linspace(1, 2, n)
    table = run(lambda sigma: lr.infer(lr.fit(x, y, weights=bars**-2), sigma=sigma))(1.5)
    truth, rss, inverse = exact_gls(x, y, np.diag(bars**2))
    stderr = 1.5 * np.sqrt(np.diag(inverse))
    assert_allclose(table.covariance, 1.5**2 * inverse, rtol=1e-11)
    assert_allclose(table.p, 2 * stats.norm.sf(np.abs(truth / stderr)), rtol=1e-10)
    assert_allclose(table.upper, truth + stats.norm.isf(0.025) * stderr, rtol=1e-10)
    chi2 = (exact_gls(x[:, :0], y, np.diag(bars**2))[1] - rss) / 1.5**2
    assert_allclose(table.f_p, stats.chi2.sf(chi2, 3), rtol=1e-10)
    density = stats.norm(with_ones(x, True) @ truth, 1.5 * bars).logpdf(y).sum()
    assert_allclose([table.log_likelihood, table.aic], [density, 8 - 2 * density], rtol=1e-11)
    assert (table.sigma, table.df_residual) == (1.5, n - 4)
    assert "Known standard deviation: 1.5" in str(table)
    assert "normal" in str(table)


def test_a_known_sigma_goes_with_outputs_and_batches_but_no_covariance():
    models = lr.fit_groups(X[:, 0], np.column_stack([Y, 2 * Y]), np.arange(10) // 5)
    stderr = lr.infer(models, sigma=[[1, 2], [3, 4]]).stderr
    assert_allclose(
        stderr[1, :, 0], 3 * np.sqrt(np.diag(exact_gls(X[5:, :1], Y[5:], np.eye(5))[2]))
    )
    assert_allclose(lr.infer(models[0], sigma=2).stderr[:, 1], stderr[0, :, 1])
    with pytest.raises(ValueError, match="not both"):
        lr.infer(models[0], sigma=1, covariance=np.ones((2, 2, 2)))
