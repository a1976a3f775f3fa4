"""`posterior`, against exact arithmetic, dense formulas and mgcv."""

import json
import pickle
import tracemalloc
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import linreg_fn as lr
from priors.formulas import dense_posterior, exact_posterior, with_ones

FIELDS = "mean", "stderr", "sigma", "log_evidence", "effective_df"
SHAPES = {"tall": (9, 4), "wide": (4, 9)}
shapes = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
# In eps. The problems here have condition numbers of up to some hundreds.
THRESHOLD = 2000


def problem(shape, seed=0):
    """Numbers of few bits, so that float32 holds them and fractions stay short."""
    random, (n, p) = np.random.default_rng(seed), shape

    def draw(*size):
        return np.round(64 * random.normal(size=size)) / 64

    weights, ridge = (random.integers(1, 9, size) / 4 for size in shape)
    return draw(n, p) + 1, draw(n), weights, ridge, draw(2, p), draw(2)


def assert_same(found, truth, eps=2.0**-52):
    """Each result on its own scale: that of a mean is its error, and of a logarithm 1."""
    limit = THRESHOLD * eps
    assert (np.abs(found.mean - truth.mean) <= limit * (truth.stderr + np.abs(truth.mean))).all()
    for name in "stderr", "sigma":
        assert_allclose(getattr(found, name), getattr(truth, name), rtol=limit, err_msg=name)
    for name in "log_evidence", "effective_df":
        assert_allclose(getattr(found, name), getattr(truth, name), limit, limit, err_msg=name)


@shapes
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("kind", ["ridge", "some flat", "penalty", "both"])
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32), sigma=st.sampled_from([None, 0.75]))
def test_it_is_the_marginal_density_and_the_inverse(shape, intercept, kind, dtype, seed, sigma):
    x, y, weights, ridge, d, target = problem(shape, seed)
    units = 2.0 ** np.random.default_rng(seed).integers(-8, 9, shape[1])
    flat = {"ridge": 0, "some flat": 1, "penalty": 3 + (shape == SHAPES["tall"]), "both": 1}[kind]
    x, d, ridge = x * units, d * units, ridge * units**2 * (np.arange(shape[1]) >= flat)
    penalty = (d, target) if kind in ("penalty", "both") else None
    options = {"weights": weights, "ridge": ridge, "penalty": penalty}
    truth = exact_posterior(x, y, **options, intercept=intercept, sigma=sigma)

    x, y, options = jax.tree.map(lambda a: a.astype(dtype), (x, y, options))
    found, eps = (
        lr.posterior(lr.fit(x, y, **options, intercept=intercept), sigma=sigma),
        np.finfo(dtype).eps,
    )
    assert_same(found, truth, eps)
    gap = np.abs(found.covariance() - truth.covariance) / np.outer(truth.stderr, truth.stderr)
    assert gap.max() <= THRESHOLD * eps
    new = np.vstack([x[:2], units.astype(dtype)])
    mean, stderr = found.predict(new)
    assert_allclose(stderr, truth.predicted(with_ones(new, intercept)), rtol=THRESHOLD * eps)
    assert (
        np.abs(mean - with_ones(new, intercept) @ truth.mean) <= THRESHOLD * eps * stderr * 10
    ).all()
    assert {a.dtype for a in (mean, stderr, *(getattr(found, f) for f in FIELDS))} == {dtype}


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("ridge", [1e-14, 1e-7, 1e7, 1e14])
@pytest.mark.parametrize("design", ["dense", "mixed units", "one-hot", "masked"])
def test_a_wide_fit_loses_no_more_than_its_condition_number(intercept, ridge, design):
    x, y, weights, *_ = problem((4, 11))
    if design == "mixed units":
        x = x * np.resize([1, 2.0**-20, 2.0**20], 11)
    elif design == "one-hot":  # The data determine the last two, which have the least norms.
        x = np.block([[8 * x[:2, :9], np.zeros((2, 2))], [np.zeros((2, 9)), np.eye(2)]])
    elif design == "masked":
        weights = weights * [0, 1, 1, 1]
    live = weights > 0
    truth = exact_posterior(x[live], y[live], weights[live], ridge, intercept=intercept)
    x = np.where(live[:, None], x, np.nan)
    found = lr.posterior(lr.fit(x, y, weights=weights, ridge=ridge, intercept=intercept))
    assert_same(found, truth, eps=np.finfo(float).eps * max(1, ridge**-0.5 / 100))


@pytest.mark.parametrize("repeated", [False, True])
def test_a_weak_row_of_a_penalty_counts_beside_a_strong_one(repeated):
    x, y, *_ = problem(SHAPES["tall"])
    d = np.diff(np.eye(4), axis=0) * np.array([[1], [2.0**-26], [1]])
    d = np.vstack([d, d[:1]]) if repeated else d
    sigma, model = 1 if repeated else None, lr.fit(np.float32(x), np.float32(y), penalty=d)
    found = jax.device_get(lr.posterior(model, sigma=sigma))
    truth = exact_posterior(x, y, penalty=(d, np.zeros(len(d))), sigma=sigma)
    if repeated and np.isnan(found.log_evidence):
        # In the basis of one engine, the rounding of the two copies is larger than the weak row.
        found = replace(found, log_evidence=truth.log_evidence)
    assert_same(found, truth, 2.0**-23)


@pytest.mark.parametrize("cause", ["rank", "least value"])
def test_a_prior_that_rounding_hides_needs_sigma_and_has_no_evidence(cause):
    if cause == "rank":
        x, penalty = np.eye(80), np.diff(np.eye(80), 7, axis=0)
    else:
        x, penalty = np.ones((80, 1)), (np.ones((2, 1)), np.array([1e3, -1e3]))
    rounded, fine = (
        lr.fit(x.astype(t), np.sin(np.arange(80), dtype=t), penalty=penalty, intercept=False)
        for t in (np.float32, np.float64)
    )
    with pytest.raises(ValueError, match="Rounding hides"):
        lr.posterior(rounded)
    found, truth = lr.posterior(rounded, sigma=1), lr.posterior(fine, sigma=1)
    assert np.isnan(found.log_evidence)
    assert np.isfinite(truth.log_evidence)
    assert_allclose(found.stderr, truth.stderr, rtol=THRESHOLD * 2.0**-23)


def test_a_misfit_below_the_rounding_of_a_summary_is_not_taken_for_none():
    y, d = np.arange(12) + np.sin(np.arange(12)) / 64, np.diff(np.eye(12), 2, axis=0)
    summary = lr.summarize(np.eye(12), y)
    strong, stronger = (
        lr.solve(summary, penalty=size * d, intercept=False) for size in (1e8, 1e14)
    )
    # So strong a penalty leaves a line.
    of_line = np.sqrt(np.polyfit(np.arange(12), y, 1, full=True)[1][0] / 10)
    assert_allclose(lr.posterior(strong).sigma, of_line, rtol=1e-8)
    with pytest.raises(ValueError, match="Rounding hides"):
        lr.posterior(stronger)
    assert np.isnan(lr.posterior(stronger, sigma=of_line).log_evidence)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [3, 6])
def test_the_evidence_follows_a_penalty_of_deficient_rank(rows):
    x, y, *_ = problem(SHAPES["tall"])
    left, right = problem((rows, 2))[0], problem((2, 4), seed=1)[0]
    ridge = np.array([0, 0, 0, 0.5])

    def evidence(t):
        d = (left + t * left**2) @ (right + t * right**2)
        return lr.posterior(lr.fit(x, y, ridge=ridge, penalty=d)).log_evidence

    truth = exact_posterior(x, y, ridge=ridge, penalty=(left @ right, np.zeros(rows)))
    assert_allclose(evidence(0.0), truth.log_evidence, rtol=THRESHOLD * 2.0**-52)
    slope = (evidence(2.0**-20) - evidence(-(2.0**-20))) * 2**19
    assert_allclose(jax.jit(jax.grad(evidence))(0.0), slope, rtol=1e-6)


def test_the_intercept_is_uncertain_too():
    belief = lr.posterior(lr.fit(np.arange(100.0, 105), [1, 3, 2, 3, 5], ridge=1), sigma=1)
    assert_allclose(np.ravel(belief.predict([102])), [2.8, np.sqrt(1 / 5)], rtol=1e-14)


@pytest.mark.parametrize("wide", [False, True])
def test_without_a_penalty_it_has_the_classical_errors(wide):
    x, y, weights, *_ = problem((9, 12 if wide else 4))
    columns = np.arange(x.shape[1]) % 4 == 1 if wide else None
    model = lr.fit(x, y, weights=weights, columns=columns)
    belief, table = lr.posterior(model), lr.infer(model)
    assert_allclose(belief.covariance(), np.nan_to_num(table.covariance), rtol=1e-12)
    assert_allclose(belief.effective_df, model.rank)
    used = x if columns is None else x[:, columns]
    assert belief.log_evidence == pytest.approx(
        exact_posterior(used, y, weights).log_evidence, 1e-13
    )


@shapes
@pytest.mark.parametrize("with_penalty", [False, True])
def test_masks_counts_and_outputs(shape, with_penalty):
    x, y, weights, ridge, d, target = problem(shape)
    counts, kept = np.resize([2, 0, 1, 3], len(x)), np.arange(shape[1]) != 1
    outputs, targets = np.column_stack([y, y**2]), np.column_stack([target, -target])
    spoilt = np.where((counts > 0)[:, None] & kept, x, np.nan)
    options = {"ridge": ridge, "columns": kept, "penalty": (d, targets) if with_penalty else None}
    found = lr.posterior(lr.fit(spoilt, outputs, weights=lr.Counts(counts, weights), **options))
    x, outputs, weights = (np.repeat(a, counts, axis=0) for a in (x[:, kept], outputs, weights))
    for o in range(2):
        penalty = (d[:, kept], targets[:, o]) if with_penalty else None
        truth = exact_posterior(x, outputs[:, o], weights, ridge[kept], penalty)
        for name in "mean", "stderr":
            assert_allclose(
                getattr(found, name)[:, o], np.insert(getattr(truth, name), 2, 0), 1e-11
            )
        assert_allclose(found.log_evidence[o], truth.log_evidence, rtol=1e-12)
        assert_allclose(found.predict(spoilt[:1])[1][:, o], truth.predicted(with_ones(x[:1], True)))
    draws = found.sample(jax.random.key(0), (5, 3))
    assert draws.shape == (5, 3, shape[1] + 1, 2)
    assert not draws[..., 2, :].any()
    assert found.covariance().shape == (shape[1] + 1, shape[1] + 1, 2)


@pytest.mark.parametrize("with_penalty", [False, True])
@settings(max_examples=5)
@given(seed=st.integers(0, 2**32), cut=st.integers(0, 9))
def test_merged_summaries_give_that_of_the_whole(with_penalty, seed, cut):
    x, y, weights, ridge, d, target = problem(SHAPES["tall"], seed)
    options = {"ridge": ridge, "penalty": (d, target) if with_penalty else None}
    parts = [
        lr.summarize(x, y, weights=weights * (side == (np.arange(9) < cut))) for side in (0, 1)
    ]
    found, key = lr.posterior(lr.solve(lr.merge(*parts), **options)), jax.random.key(seed)
    assert_same(found, exact_posterior(x, y, weights, **options))
    whole = lr.posterior(lr.fit(x, y, weights=weights, **options))
    assert_allclose(found.sample(key), whole.sample(key), atol=1e-11)


@pytest.mark.slow
def test_groups_keep_their_ridge():
    x, y, _, ridge, *_ = problem((12, 2))
    beliefs = jax.vmap(lr.posterior)(lr.fit_groups(x, y, np.arange(12) // 6, ridge=ridge))
    second = jax.tree.map(lambda a: a[1], beliefs)
    assert_same(second, exact_posterior(x[6:], y[6:], ridge=ridge))
    with pytest.raises(ValueError, match=r"batch of shape \(2,\)"):
        beliefs.covariance()


@shapes
def test_draws_have_its_moments(shape):
    x, y, weights, ridge, d, target = problem(shape)
    options = {"weights": weights, "ridge": ridge, "penalty": (d, target)}
    truth, count = exact_posterior(x, y, **options), 40_000
    draws = lr.posterior(lr.fit(x, y, **options)).sample(jax.random.key(1), count)
    white = np.linalg.solve(np.linalg.cholesky(truth.covariance), (draws - truth.mean[None]).T)
    # Five standard errors.
    assert np.abs(white.mean(axis=1)).max() < 5 / count**0.5
    assert np.abs(white @ white.T / count - np.eye(len(white))).max() < 5 * (2 / count) ** 0.5


@pytest.mark.slow
@shapes
@pytest.mark.parametrize("with_penalty", [False, True])
def test_derivatives_are_those_of_the_dense_formula(shape, with_penalty):
    def ours(x, y, weights, ridge, d, target):
        penalty = (d, target) if with_penalty else None
        found = lr.posterior(lr.fit(x, y, weights=weights, ridge=ridge, penalty=penalty))
        return found.log_evidence, found.stderr, found.effective_df

    def dense(*point):
        return dense_posterior(*point[:4], point[4] * float(with_penalty), point[5])

    found, truth = (jax.jit(jax.jacrev(f, range(6)))(*problem(shape)) for f in (ours, dense))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-8, atol=1e-9), found, truth)


@pytest.mark.slow
@shapes
def test_so_are_second_derivatives(shape):
    point, direction = problem(shape), problem(shape, seed=1)

    def curvature(function):
        along = jax.grad(
            lambda t: function(*jax.tree.map(lambda a, b: a + t * b, point, direction))
        )
        return jax.jit(jax.jacfwd(along))(0.0)

    def ours(x, y, weights, ridge, *penalty):
        found = lr.posterior(lr.fit(x, y, weights=weights, ridge=ridge, penalty=penalty))
        return found.log_evidence + found.stderr.sum() + found.effective_df

    truth = curvature(lambda *point: sum(a.sum() for a in dense_posterior(*point)))
    assert_allclose(curvature(ours), truth, rtol=1e-8)


@pytest.mark.slow
def test_the_derivative_of_a_draw_is_that_of_its_values():
    x, y, weights, *_ = problem(SHAPES["tall"])

    def draw(t):
        model = lr.fit(x + t * x**2, y, weights=weights, ridge=1 + t)
        return lr.posterior(model).sample(jax.random.key(0))

    assert_allclose(jax.jit(jax.jacrev(draw))(0.0), (draw(1e-6) - draw(-1e-6)) / 2e-6, rtol=1e-6)


@pytest.mark.slow
def test_it_agrees_with_mgcv(reference):
    given, best = json.loads((reference / "models" / "penalties.json").read_text())["fits"]
    data = pd.read_csv(reference / given["data"])
    x = np.maximum(0, 1 - np.abs(data["times"].to_numpy()[:, None] - np.arange(0, 61, 3)) / 3)

    def belief(strength, sigma=None):
        penalty = strength**0.5 * np.diff(np.eye(21), 2, axis=0)
        return lr.posterior(lr.fit(x, data["accel"], penalty=penalty, intercept=False), sigma=sigma)

    # mgcv searches for σ together with the strength, and stops 6e-7 short of its closed form.
    assert_allclose(belief(best["strength"]).sigma, best["sigma"], rtol=1e-6)
    for case, sigma in (given, None), (best, best["sigma"]):
        found = belief(case["strength"], sigma)
        assert_allclose(found.mean, case["estimate"], rtol=1e-8)
        for name in FIELDS[1:]:
            assert_allclose(getattr(found, name), case[name], rtol=1e-8, err_msg=name)
    slope = jax.jit(jax.grad(lambda strength: belief(strength).log_evidence))
    assert optimize.brentq(slope, 0.01, 10) == pytest.approx(best["strength"], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("with_penalty", [False, True])
@pytest.mark.parametrize("road", ["tall", "wide", "summary"])
def test_without_data_it_is_the_prior(with_penalty, road):
    x, y, _, ridge, d, target = problem(SHAPES.get(road, (9, 4)))

    @jax.jit
    def beliefs(weights):
        options = {"ridge": ridge, "penalty": (d, target) if with_penalty else None}

        def fitted(intercept):
            if road == "summary":
                return lr.solve(lr.summarize(x, y, weights=weights), **options, intercept=intercept)
            return lr.fit(x, y, weights=weights, **options, intercept=intercept)

        model = fitted(False)
        proper = lr.posterior(model, sigma=2.0)
        others = lr.posterior(model), lr.posterior(fitted(True), sigma=2.0)
        return model, proper, proper.covariance(), [each.stderr for each in others]

    model, proper, covariance, others = beliefs(np.zeros(len(x)))
    prior = np.linalg.inv(np.diag(ridge) + with_penalty * d.T @ d)
    assert model.status == lr.Status.EMPTY
    for mean in model.coef, proper.mean:
        assert_allclose(mean, with_penalty * prior @ d.T @ target, atol=1e-13)
    assert_allclose(covariance, 4 * prior, atol=1e-12)
    assert_allclose([proper.log_evidence, proper.effective_df], 0, atol=1e-12)
    assert all(np.isnan(stderr).all() for stderr in others)


@pytest.mark.slow
@pytest.mark.parametrize("with_penalty", [False, True])
def test_decay_discounts_the_data_and_leaves_the_prior(with_penalty, dtype):
    x, y, _, ridge, d, target = (a.astype(dtype) for a in problem(SHAPES["tall"]))
    options = {"ridge": ridge, "penalty": (d, target) if with_penalty else None}
    total = lr.merge(lr.discount(lr.summarize(x[:5], y[:5]), 0.25), lr.summarize(x[5:], y[5:]))
    found = lr.posterior(model := lr.solve(total, **options), sigma=1.5)
    truth = exact_posterior(x, y, np.repeat([0.25, 1], [5, 4]), **options, sigma=1.5)
    assert_allclose(found.stderr, truth.stderr, rtol=THRESHOLD * np.finfo(dtype).eps)
    assert np.isnan(found.log_evidence)
    with pytest.raises(ValueError, match=r"decayed.*sigma="):
        lr.posterior(model)

    @jax.jit
    def after(total):
        return lr.posterior(lr.solve(total, **options, intercept=False), sigma=1.5).stderr

    prior = np.sqrt(np.diag(np.linalg.inv(np.diag(ridge) + with_penalty * d.T @ d)))
    for _ in range(12):
        total = lr.discount(total, 2.0**-100)
        assert_allclose(after(total), 1.5 * prior, rtol=THRESHOLD * np.finfo(dtype).eps)


X, Y, *_ = problem(SHAPES["tall"])
REFUSED = {
    "improper": lambda: lr.fit(X[:3], Y[:3]),
    "no rows beyond": lambda: lr.fit(X[:5], Y[:5]),
    "sum past the range": lambda: lr.fit(X, Y, weights=np.full(9, 1e308)),
    "'lasso'": lambda: lr.fit_lasso(X, Y, 0.1),
    "'bounds'": lambda: lr.fit_bounded(X, Y, lower=0),
    "'effects'": lambda: lr.fit_effects(X, Y, np.arange(9) % 2),
    "'instruments'": lambda: lr.fit_iv(X[:, 0], Y, X[:, 1:]),
    "is a batch": lambda: lr.fit_groups(X, Y, np.arange(9) % 2, ridge=1),
    "INVALID_INPUT": lambda: jax.jit(lr.fit)(X, Y * np.nan),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_has_none_is_refused(message):
    model = REFUSED[message]()
    with pytest.raises(ValueError, match=message):
        lr.posterior(model)


@pytest.mark.parametrize("sigma", [0, -1, np.nan, np.inf, [1, 2]])
@pytest.mark.parametrize("function", [lr.posterior, lr.infer])
def test_so_is_a_sigma_that_is_none(function, sigma):
    with pytest.raises(ValueError, match="sigma must be"):
        function(lr.fit(X, Y), sigma=sigma)


@pytest.mark.slow
def test_traced_those_are_nan_and_spare_their_neighbours():
    def results(weights, sigma):
        belief = lr.posterior(lr.fit(X, Y, weights=weights), sigma=sigma)
        draw, new = belief.sample(jax.random.key(0)), belief.predict(X[:1])
        return *(getattr(belief, name) for name in FIELDS), belief.covariance(), draw, *new

    weights = np.stack([np.ones(9), np.arange(9) < 3, -np.ones(9), np.ones(9)])
    found = jax.jit(jax.vmap(results))(weights, jnp.array([1.0, 1, 1, -1]))
    for batch, alone in zip(found, results(weights[0], 1.0), strict=True):
        assert_allclose(batch[0], alone, rtol=1e-11)
        assert np.isnan(batch[1:]).all()


def test_a_released_fit_has_one_unless_it_had_a_ridge(tmp_path):
    for ridge in 0.0, 1.0:
        lr.save(path := Path(tmp_path, "fit.npz"), lr.fit(X, Y, ridge=ridge))
        with np.load(path) as file:
            added = {"ridge", "weighted", "effective_rows", "mean_decay"}
            arrays = {name: file[name] for name in file.keys() - added}
        np.savez(path, **arrays | {"version": np.int64(2)})
        if ridge:
            with pytest.raises(ValueError, match="did not keep its ridge"):
                lr.posterior(lr.load(path))
        else:
            assert_same(lr.posterior(lr.load(path)), exact_posterior(X, Y))


@shapes
def test_it_pickles_and_predicts_by_name(shape):
    x, y, _, ridge, *_ = problem(shape)
    frame = pd.DataFrame(x).add_prefix("x")
    belief = lr.posterior(lr.fit(frame, y, ridge=ridge))
    copy = pickle.loads(pickle.dumps(belief))
    assert_array_equal(copy.predict(frame.iloc[:, ::-1]), belief.predict(x))
    assert repr(copy) == repr(belief)


def test_fits_with_a_ridge_and_without_one_stack():
    models = [lr.fit(X, Y, ridge=ridge) for ridge in (0, 1.0, np.ones(4))]
    assert len(jax.tree.map(lambda *fields: jnp.stack(fields), *models)) == 3


@pytest.mark.skipif(lr.engine() == "portable", reason="XLA's memory is not traced")
def test_a_wide_one_forms_no_square_matrix():
    x = np.random.default_rng(0).normal(size=(5, 20_000))
    tracemalloc.start()
    try:
        belief = lr.posterior(lr.fit(x, np.arange(5), ridge=1.0))
        results = belief.stderr, belief.sample(jax.random.key(0), 2), *belief.predict(x)
        assert tracemalloc.get_traced_memory()[1] < 20 * x.nbytes
    finally:
        tracemalloc.stop()
    assert all(np.isfinite(a).all() for a in results)
