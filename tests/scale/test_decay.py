"""Decay is not precision: effective rows, gaps, underflow and resets."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import exact
import linreg_fn as lr
from linreg_fn import Status
from scale.checks import CONTRACT, assert_trees_close, dense, member, rows

N = 60
NATIVE = lr.engine() != "portable"
# The portable engine compiles each shape of windows for many seconds.
slow_if_portable = (lambda test: test) if NATIVE else pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")


def by_the_definition(x, y, precision, decay, counts=1):
    """Standard errors, σ and the degrees of freedom of (Σd)²/Σd² rows, for autodiff too."""
    first, second = jnp.sum(counts * decay), jnp.sum(counts * decay**2)
    design = jnp.column_stack([jnp.ones(len(x)), x - x[-1:]])
    weights, df = counts * precision * decay * first / second, first**2 / second - x.shape[1] - 1
    inverse = jnp.linalg.inv(design.T @ (design * weights[:, None]))
    sigma = jnp.sqrt(weights @ (y - design @ inverse @ design.T @ (weights * y)) ** 2 / df)
    return sigma * jnp.sqrt(jnp.diag(inverse))[1:], sigma, df


def statistics(model):
    table = lr.infer(model)
    return table.stderr[..., 1:], table.sigma, table.df_residual


def aged(x, y, w, factor):
    """Three parts, of which the first has decayed twice and the last not at all."""
    old, middle, new = (lr.summarize(x[i::3], y[i::3], weights=w[i::3]) for i in range(3))
    return lr.merge(new, lr.discount(lr.merge(lr.discount(old, factor), middle), factor))


def test_inference_is_that_of_the_effective_rows_with_counts_and_precisions(dtype):
    (x, y, w), n = rows(40, dtype), np.arange(40) % 4
    old, new = (
        lr.summarize(x[at], y[at], weights=lr.Counts(n[at], w[at])) for at in np.s_[:25, 25:]
    )
    model, decay = lr.solve(lr.merge(lr.discount(old, 0.375), new)), np.repeat([0.375, 1], [25, 15])
    table, tolerance = lr.infer(model), 100 * np.finfo(dtype).eps
    test = lr.wald_test(model, [0, 1, 0])
    lower, upper = lr.predict_interval(model, x[:1], weights=1e-12)
    with jax.enable_x64(True):
        stderr, sigma, df = jax.device_get(by_the_definition(*map(np.float64, (x, y, w, decay, n))))
    assert_trees_close(statistics(model), (stderr, sigma, df), tolerance)
    assert int(model.n_obs) == n.sum()
    np.testing.assert_allclose(model.rss, sigma**2 * df * (n @ decay**2) / (n @ decay), tolerance)
    np.testing.assert_allclose(test.p, 2 * stats.t.sf(float(model.coef[0]) / stderr[0], df), 1e-2)
    np.testing.assert_allclose((upper - lower) / 2, 1e6 * sigma * stats.t.isf(0.025, df), 1e-4)
    assert np.isnan([table.log_likelihood, table.aic, table.bic]).all()
    assert f"on {df:.2f} degrees of freedom (60 rows)" in repr(table)


def test_a_factor_of_one_and_the_decay_of_no_rows_are_no_decay():
    x, y, _ = rows(40)
    part, nothing = lr.summarize(x, y), lr.summarize(x[:0], y[:0])
    expected = lr.infer(lr.solve(part))
    for same in (lr.discount(part, 1), lr.merge(lr.discount(nothing, 1e-200), part)):
        assert_trees_close(lr.infer(lr.solve(same)).aic, expected.aic, 1e-15)
    old = lr.merge(*[lr.discount(part, 0.01)] * 20)
    assert_trees_close(*(statistics(lr.solve(s)) for s in (lr.discount(old, 1), old)), 1e-14)


def test_too_few_effective_rows_have_no_statistics():
    x, y, _ = rows(40)
    total = lr.merge(lr.discount(lr.summarize(x, y), 1e-3), lr.summarize(x[:2], y[:2]))
    with pytest.raises(ValueError, match=r"decayed to 2\.08 effective"):
        lr.infer(lr.solve(total))


def test_a_summary_that_a_gap_has_left_deficient_says_why():
    x, y, _ = rows(40)
    total = lr.merge(lr.discount(lr.summarize(x, y), 1e-40), lr.summarize(x[:1], y[:1]))
    with pytest.warns(lr.RankWarning, match="decayed away"):
        assert not lr.solve(total).estimable.any()


def test_a_robust_covariance_takes_the_decayed_weights():
    x, y, w = rows(N)
    model, decay = lr.solve(aged(x, y, w, 0.25)), np.resize([1 / 16, 1 / 4, 1], N)
    design = np.c_[np.ones(N), x]
    pull = np.linalg.pinv(design * np.sqrt(w * decay)[:, None]) * np.sqrt(w * decay)
    scores, n = pull * (y - design @ pull @ y), decay.sum() ** 2 / (decay @ decay)
    covariance = lr.robust_covariance(model, x, y, weights=w * decay, kind="HC1")
    assert_trees_close(
        (covariance.matrix, covariance.df), (scores @ scores.T * n / (n - 3), n - 3), 1e-11
    )
    with pytest.raises(ValueError, match="decay factors"):
        lr.robust_covariance(model, x, y, weights=w)


@slow_if_portable
def test_intervals_cover_what_they_claim():
    """Each draw has a label of its own. Three standard errors of the coverage are 0.02."""
    draws, n = 1000, 100
    x, y, fresh = np.random.default_rng(0).normal(size=(3, draws * n))
    models = lr.fit_trailing(x, y, halflife=10, by=np.arange(draws * n) // n)
    last = member(models, np.s_[n - 1 :: n])
    table = jax.device_get(lr.infer(last))
    assert abs(np.mean((table.lower < 0) & (table.upper > 0)) - 0.955) < 0.02
    limits = np.array([lr.predict_interval(member(last, i), [0.5]) for i in range(0, draws, 20)])
    assert abs(np.mean((limits[:, 0] < fresh[:n]) & (fresh[:n] < limits[:, 1])) - 0.955) < 0.05


@pytest.mark.parametrize(("times", "factor"), [(160, 0.5), (40, 1e-60)])
def test_decay_past_the_range_of_floats_changes_no_statistic(dtype, times, factor):
    total = lr.summarize(*np.array([[-1, 0, 1], [1, 3, 6]], dtype))
    for _ in range(times):
        total = lr.discount(total, factor)
    model = lr.solve(total)
    table, expected = lr.infer(model), np.sqrt([1 / 18, 1 / 12, 1 / 6])
    assert_trees_close(np.r_[table.stderr, table.sigma], expected, 100 * np.finfo(dtype).eps)
    assert (table.df_residual, model.n_obs) == (1, 3)


def test_rows_that_have_decayed_to_nothing_are_refused(x64_off):
    part = total = lr.summarize(*np.float32([[-1, 0, 1], [1e-20, 3e-20, 6e-20]]))
    for step in range(1, 40):
        total = lr.discount(total, 2.0**-1000)
        if step <= 8:
            np.testing.assert_allclose(lr.solve(total).coef, 2.5e-20, rtol=1e-6)
        else:
            with pytest.raises(ValueError, match="discounted to nothing"):
                lr.solve(total)
    assert lr.infer(lr.solve(lr.merge(total, part))).df_residual == 1


@slow_if_portable
@pytest.mark.parametrize("times", [1, 12])
def test_bounds_and_the_lasso_survive_decay_past_the_range_of_floats(x64_off, times):
    total = lr.summarize(*np.float32([[-1, 0, 1], [1, 3, 6]]))
    for _ in range(times):
        total = lr.discount(total, 2.0**-100)
    for options, slope in [({"lower": 0.0}, 2.5), ({"upper": 2.0}, 2), ({"lasso": 1.0}, 0)]:
        model = lr.solve(total, **options)
        np.testing.assert_allclose([model.intercept, *model.coef], [10 / 3, slope], rtol=1e-6)


@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["concrete", "traced"])
def test_a_factor_of_zero_is_a_reset(run):
    x, y, w = rows(20)
    new, bad = lr.summarize(x, y), jax.jit(lr.summarize)(x * np.nan, y, weights=w)
    restart = run(lambda total, factor: lr.merge(lr.discount(total, factor), new))
    for old in (lr.discount(lr.summarize(x, -y, weights=w), 0.5), bad):
        assert_trees_close(*(lr.infer(lr.solve(s)) for s in (restart(old, 0.0), new)), 1e-14)
        assert lr.discount(old, 0).n_obs == 0


def test_files_and_pickles_keep_the_decay(tmp_path):
    x, y, w = rows(N)
    total = lr.discount(aged(x, y, w, 0.25), 1e-300)
    for value in (total, lr.solve(total)):
        lr.save(tmp_path / "value.npz", value)
        for again in (lr.load(tmp_path / "value.npz"), pickle.loads(pickle.dumps(value))):
            jax.tree.map(np.testing.assert_array_equal, again, value)


@slow_if_portable
def test_one_row_after_a_long_gap_is_too_few(dtype):
    i = np.arange(391)
    x = np.c_[i % 7, i**2 % 11].astype(dtype)
    model = lr.fit_trailing(
        x, 1 + x @ np.array([2, 3], dtype), times=np.r_[:390, 1440], halflife=15
    )[-1]
    assert model.n_obs == 391
    if model.status == Status.OK:
        np.testing.assert_allclose([model.intercept, *model.coef], [1, 2, 3], rtol=1e-6)
    else:
        assert (model.status, np.isnan(model.coef).all()) == (Status.TOO_FEW_ROWS, True)


@slow_if_portable
@given(
    seed=st.integers(0, 10**6),
    halflife=st.sampled_from([1.0, 3.0, 15.0]),
    gaps=st.lists(st.integers(0, 130) | st.integers(0, 400), min_size=2, max_size=2),
    after=st.sampled_from(["as before", "a zero column", "masked"]),
)
def test_decay_over_gaps_is_right_or_refused(dtype, seed, halflife, gaps, after):
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    x, w = rng.normal(size=(N, 2)) + rng.choice([0, 10]), rng.uniform(0.5, 2, N)
    steps, starts = np.ones(N, int), np.sort(rng.choice(np.arange(10, N - 5), 2, replace=False))
    steps[starts] += np.array(gaps) * int(halflife)
    x[starts[0] :, 1] *= after != "a zero column"
    w[starts[1] :] *= after != "masked"
    y = 1 + x @ [2, 3] + rng.choice([0, 1]) * rng.normal(size=N)
    (x, y, w), times = (a.astype(dtype) for a in (x, y, w)), np.cumsum(steps)
    models = jax.device_get(
        lr.fit_trailing(x, y, weights=w, times=times, halflife=halflife, by=np.zeros(N, int))
    )
    df = np.asarray(lr.infer(models).df_residual)
    for i in {*(starts[:, None] + np.arange(4)).ravel(), N - 1}:
        live, model = np.flatnonzero(w[: i + 1]), member(models, i)
        ages = (times[i] - times[live]).astype(np.longdouble) / halflife
        decay = np.float64(np.exp2(ages[-1] - ages))
        recent = np.sum(decay >= info.eps**0.5)
        assert model.n_obs == len(live)
        if model.status == Status.TOO_FEW_ROWS:
            assert recent < 3
            continue
        terms, data = np.r_[model.intercept, model.coef], (x[live], y[live], w[live] * decay)
        truth = exact.truth(*data, 0.0, True)
        errors, values, misfit, _ = exact.compare(terms, truth, *data, 0.0, True)
        np.testing.assert_allclose(
            df[i] + model.rank, decay.sum() ** 2 / (decay @ decay), CONTRACT * info.eps
        )
        if model.status == Status.RANK_DEFICIENT:
            faded = decay[x[live, 1] != 0].max() < float(info.tiny / info.eps**2) ** 2
            assert recent >= 3
            assert faded or truth.leftover < 200 * info.eps
            continue
        kappa = values[0] / values[-1]
        assert errors.max() <= min(
            model.error_bound, CONTRACT * info.eps * (kappa + kappa**2 * misfit)
        )
        # The contract forgives any coefficient of a column that has faded. A user does not.
        if recent < 3 or kappa < 100:
            expected = np.array(truth.numerators, object) / truth.denominator
            assert_trees_close(terms, expected.astype(float), 10 * info.eps**0.5)


def test_a_feature_that_stays_zero_keeps_its_coefficient_until_it_is_not_estimable(dtype):
    x = rows(40, dtype)[0]
    total, quiet = lr.summarize(x, 1 + x @ dtype.type([2, 3])), x * dtype.type([1, 0])
    new, step = lr.summarize(quiet, 1 + 2 * quiet[:, 0]), -np.finfo(dtype).minexp // 10
    for at in range(1, 25):
        total = lr.merge(lr.discount(total, 2.0**-step), new)
        model = lr.solve(total)
        assert model.estimable[1] or at > 15
        np.testing.assert_allclose(model.coef, [2, 3 * bool(model.estimable[1])], rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("factor", [0.0, 0.6, 1.0])
def test_two_derivatives_of_inference_in_a_factor(factor):
    assert_trees_close(*(f(factor, rows(N)[2]) for f in DERIVATIVES_IN_A_FACTOR), 1e-8)


def twice(f):
    def total(*arguments):
        return sum(map(jnp.sum, f(*arguments)))

    return jax.jit(lambda *a: (jax.grad(total, (0, 1))(*a), jax.grad(jax.grad(total))(*a)))


def by_merging(factor, w):
    """At a factor of 0 the two old parts are gone, but for their derivatives."""
    model = lr.solve(lr.discount(aged(*rows(N)[:2], w, factor), 0.01))
    return *statistics(model), 100 * model.rss


def by_formula(factor, w):
    decay = jnp.tile(jnp.stack([factor * factor, factor, 1.0]), N // 3)
    stderr, sigma, df = by_the_definition(*rows(N)[:2], w, decay)
    return stderr, sigma, df, sigma**2 * df * (decay @ decay) / decay.sum()


DERIVATIVES_IN_A_FACTOR = twice(by_merging), twice(by_formula)


@pytest.mark.slow
def test_the_gradient_survives_decay_past_the_range_of_floats(x64_off):
    def stderr(y, factor):
        total = lr.summarize(np.float32([-1, 0, 1]), y)
        return lr.infer(lr.solve(lr.discount(lr.discount(total, 1e-90), factor))).stderr[0]

    # It is |y₀ − 2y₁ + y₂|/√18.
    in_y, in_factor = jax.jit(jax.grad(stderr, (0, 1)))(np.float32([1, 3, 6]), 0.5)
    np.testing.assert_allclose([*in_y, in_factor], np.array([1, -2, 1, 0]) / 18**0.5, atol=1e-5)


@pytest.mark.slow
def test_the_derivative_of_inference_in_a_halflife():
    x, y, w = rows(N)

    def by_windows(halflife):
        return statistics(lr.fit_trailing(x, y, weights=w, halflife=halflife)[-1])

    def by_weights(halflife):
        return by_the_definition(x, y, w, 2 ** (np.arange(1.0 - N, 1) / halflife))

    assert_trees_close(*(jax.jit(jax.jacrev(f))(6.0) for f in (by_windows, by_weights)), 1e-9)


@pytest.mark.slow
def test_gradients_across_gaps_are_those_of_the_rows_that_count(x64_off):
    """The rows after the first gap replace all others. Those after the second are masked."""
    x, y, w = rows(N, np.float32)
    times, w[40:] = np.arange(N) + 3000 * (np.arange(N) // 20), 0

    def slopes(x, y, halflife):
        models = lr.fit_trailing(x, y, weights=w, times=times, halflife=halflife)
        return models.coef[-1].sum(), models.status

    def by_weights(x, y, halflife):
        decay = 2 ** (np.arange(-19.0, 1) / halflife)
        return dense(x[20:40], y[20:40], np.float64(w[20:40]) * decay)[0].sum()

    actual, status = jax.jit(jax.grad(slopes, (0, 1, 2), has_aux=True))(x, y, 6.0)
    assert np.flatnonzero(status).tolist()[-2:] == [20, 21]
    with jax.enable_x64(True):
        expected = jax.jit(jax.grad(by_weights, (0, 1, 2)))(np.float64(x), np.float64(y), 6.0)
    assert_trees_close(*jax.device_get((actual, expected)), 1e-5)
