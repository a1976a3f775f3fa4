"""What the rest of the package does with a fit of another loss."""

import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import chi2, norm

import linreg_fn as lr
from losses.oracles import design, terms

N = 60
RNG = np.random.default_rng(1)
X, WEIGHTS, OFFSET = RNG.normal(size=(N, 2)), RNG.uniform(0.5, 2, N), RNG.normal(size=N)
YS = {
    "logistic": (RNG.random(N) < expit(X[:, 0])).astype(float),
    "poisson": RNG.poisson(np.exp(1 + X[:, 0] / 2)).astype(float),
    "huber": X[:, 0] + RNG.standard_t(2, N),
}
CLUSTERS = np.arange(N) % 6
LOSSES = pytest.mark.parametrize("loss", YS)


def fitted(loss, **options):
    if loss == "huber":
        return lr.fit_huber(X, YS[loss], **options)
    return lr.fit_glm(X, YS[loss], loss, **options)


def influences(loss, model):
    """Each row's share of the gradient, times the inverse Hessian; and its leverage."""
    mean = np.asarray(lr.predict(model, X))
    pull, curvature = YS[loss] - mean, mean * (1 - mean) if loss == "logistic" else mean
    if loss == "huber":
        limit = 1.35 * float(model.scale)
        pull, curvature = pull.clip(-limit, limit), np.abs(pull) <= limit
    A, weights = design(X), WEIGHTS * curvature
    breaded = A @ np.linalg.inv(A.T @ (weights[:, None] * A))
    return (WEIGHTS * pull)[:, None] * breaded, weights * (breaded * A).sum(axis=1)


@LOSSES
def test_covariances_are_the_sandwich_of_the_objective(loss):
    model = fitted(loss, weights=WEIGHTS)
    (psi, leverage), rows = influences(loss, model), (model, X, YS[loss])
    left_out, sums = psi / (1 - leverage[:, None]), np.eye(6)[CLUSTERS].T @ psi
    window = np.maximum(1 - np.abs(np.subtract.outer(range(N), range(N))) / 3, 0)
    for found, expected in (
        (lr.robust_covariance(*rows, weights=WEIGHTS, kind="HC1"), psi.T @ psi * N / (N - 3)),
        (lr.robust_covariance(*rows, weights=WEIGHTS), left_out.T @ left_out),
        (lr.cluster_covariance(*rows, CLUSTERS, weights=WEIGHTS), sums.T @ sums * 1.2 * 59 / 57),
        (lr.hac_covariance(*rows, lags=2, weights=WEIGHTS), psi.T @ window @ psi),
    ):
        assert_allclose(found, expected, rtol=1e-9)
        assert np.isinf(found.df) == (loss != "huber")


@LOSSES
def test_the_jackknife_fits_again(loss):
    model = fitted(loss)
    shifts = np.array([terms(fitted(loss, weights=g != CLUSTERS)) for g in range(6)]) - terms(model)
    found = lr.cluster_covariance(model, X, YS[loss], CLUSTERS, kind="CR3")
    assert_allclose(found, shifts.T @ shifts * 5 / 6, rtol=1e-11)


@LOSSES
def test_other_data_are_refused(loss):
    model, y = fitted(loss, weights=WEIGHTS), YS[loss]
    for x_given, y_given, weights in (X, y[::-1], WEIGHTS), (X[:, ::-1], y, WEIGHTS), (X, y, None):
        with pytest.raises(ValueError, match="Pass the same x, y"):
            lr.robust_covariance(model, x_given, y_given, weights=weights)


def test_the_tests_of_a_family_are_normal():
    model = fitted("logistic")
    table = lr.infer(model)
    estimate, stderr, covariance = map(np.asarray, (table.estimate, table.stderr, table.covariance))
    assert_allclose(table.p, 2 * norm.sf(np.abs(estimate / stderr)), rtol=1e-12)
    assert "z value" in str(table)
    distance = estimate[1:] @ np.linalg.solve(covariance[1:, 1:], estimate[1:])
    assert_allclose(lr.wald_test(model, np.eye(3)[1:]).p, chi2.sf(distance, 2), rtol=1e-11)
    A = design(X[:4])
    half = norm.isf(0.025) * ((A @ covariance) * A).sum(axis=1) ** 0.5
    limits = lr.predict_interval(model, X[:4], kind="confidence")
    assert_allclose(limits, expit([A @ estimate - half, A @ estimate + half]), rtol=1e-12)


def test_a_saturated_table_has_woolfs_error():
    model = lr.fit_glm([0, 1], [3 / 10, 8 / 12], "logistic", weights=[10, 12])
    assert_allclose(lr.infer(model).stderr[1] ** 2, 1 / 3 + 1 / 7 + 1 / 8 + 1 / 4, rtol=1e-14)


def test_an_exact_fit_says_so_where_its_errors_come_from_the_residuals():
    y = np.exp(X[:, 0])
    model = lr.fit_glm(X, y, "poisson")
    assert "fit is exact" in str(lr.infer(model, covariance=lr.robust_covariance(model, X, y)))
    assert "fit is exact" not in str(lr.infer(model))


def test_the_jackknife_says_why_rows_that_separate_give_no_error():
    y = (X[:, 0] > 0) != (CLUSTERS == 0)
    model = lr.fit_glm(X, y, "logistic")
    table = lr.infer(model, covariance=lr.cluster_covariance(model, X, y, CLUSTERS, kind="CR3"))
    assert np.isnan(table.stderr).all()
    assert "no estimate without some cluster" in str(table)


def test_predictions_are_means_and_need_the_offset():
    model = fitted("poisson", offset=OFFSET)
    eta = design(X) @ terms(model) + OFFSET
    assert_allclose(lr.predict(model, X, offset=OFFSET, link=True), eta, atol=1e-14)
    assert_allclose(lr.predict(model, X, offset=OFFSET), np.exp(eta), rtol=1e-14)
    assert_allclose(lr.predict(model, X[0], offset=OFFSET[0]), np.exp(eta[0]), rtol=1e-14)
    assert lr.predict(fitted("logistic"), [[1e6, 0], [-1e6, 0]]).tolist() == [1, 0]


def test_least_squares_has_its_rss_for_deviance_and_no_scale():
    model = lr.fit(X, YS["huber"])
    assert model.deviance == model.rss
    assert np.isnan([model.scale, fitted("poisson").scale]).all()


Y = YS["poisson"]
REFUSED = {
    "needs that of the new rows": lambda: lr.predict(fitted("poisson", offset=OFFSET), X),
    "offset must have shape": lambda: lr.predict(fitted("poisson"), X, offset=1.0),
    "keeps no fixed effects": lambda: lr.predict(fitted("poisson", groups=CLUSTERS), X),
    "needs it. Pass it as offset": lambda: lr.robust_covariance(
        fitted("poisson", offset=OFFSET), X, Y
    ),
    "fitted without one": lambda: lr.robust_covariance(lr.fit(X, Y), X, Y, offset=OFFSET),
    "groups as effects=": lambda: lr.robust_covariance(
        fitted("poisson", groups=CLUSTERS), X, Y, kind="HC1"
    ),
    "infer has no classical covariance": lambda: lr.infer(fitted("huber")),
    "wald_test has no classical": lambda: lr.wald_test(fitted("huber"), [0, 1, 0]),
    "delta_method has no classical": lambda: lr.delta_method(fitted("huber"), sum),
    "sigma is defined for least squares": lambda: lr.infer(fitted("poisson"), sigma=1),
    "influence is defined for least squares": lambda: lr.influence(fitted("poisson"), X, Y),
    "interval of prediction is defined": lambda: lr.predict_interval(fitted("poisson"), X),
    "predict_interval does not take": lambda: lr.predict_interval(
        fitted("poisson", offset=OFFSET), X, kind="confidence"
    ),
    r"penalised fit.* no penalty\.$": lambda: lr.infer(fitted("poisson", ridge=1.0)),
    "posterior": lambda: lr.posterior(fitted("huber", ridge=1.0)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_has_no_meaning_is_refused(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("logistic", {}),
        ("poisson", {"offset": OFFSET, "groups": CLUSTERS}),
        ("huber", {"threshold": 2.0}),
        ("huber", {"scale": 0.5, "ridge": 1.0}),
    ],
)
def test_they_save_and_pickle_whole(loss, options, tmp_path):
    model = fitted(loss, **options)
    lr.save(tmp_path / "model.npz", model)
    for copy in lr.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert jax.tree.structure(copy) == jax.tree.structure(model)
        jax.tree.map(np.testing.assert_array_equal, copy, model)


def test_a_file_that_lacks_a_part_of_its_loss_is_refused(tmp_path):
    lr.save(tmp_path / "model.npz", fitted("huber"))
    with np.load(tmp_path / "model.npz") as arrays:
        np.savez(tmp_path / "part.npz", **{n: a for n, a in arrays.items() if n != "threshold"})
    with pytest.raises(ValueError, match="not those of the method 'huber'"):
        lr.load(tmp_path / "part.npz")
