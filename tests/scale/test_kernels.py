"""The paths of the native kernels: lanes and their fallback, long windows, and extreme rows."""

import jax
import numpy as np
import pytest

import linreg_fn as lr
from linreg_fn._solver.fit import updated
from scale.checks import assert_within_contract, member, rows

pytestmark = [
    pytest.mark.skipif(lr.engine() == "portable", reason="each shape would compile for seconds"),
    pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning"),
]


def fields(model):
    """What a fit says. Its whitener counts up to a rotation, and its condition is an estimate."""
    named = vars(jax.device_get(model)) | vars(jax.device_get(model._geometry))
    named["whitener"] = named["whitener"].T @ named["whitener"]
    unique = {"_geometry", "feature_names", "estimator", "labels", "error_bound", "null_vector"}
    return {name: v for name, v in named.items() if name not in {*unique, "penalty", "minimum"}}


def assert_same_fit(actual, expected, tolerance):
    actual, expected = fields(actual), fields(expected)
    for name, value in expected.items():
        value = np.asarray(value, float)
        size = np.abs(value[np.isfinite(value)]).max(initial=0)
        np.testing.assert_allclose(actual[name], value, 0, tolerance * size + 1e-20, err_msg=name)


@pytest.mark.parametrize(("p", "k"), [(0, 1), (1, 1), (6, 3), (7, 9), (2, 40), (17, 1), (50, 2)])
@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"ridge": 0.7}])
def test_every_field_of_a_member_is_that_of_its_plain_fit(dtype, p, k, options):
    rng, n = np.random.default_rng(p), 8 * p + 30
    x, y = (rng.normal(3, size=(3 * n, width)).astype(dtype) for width in (p, k))
    w, codes = rng.uniform(0.5, 2, 3 * n).astype(dtype), np.arange(3 * n) // n
    w[::7], x[::7], x[n : 2 * n, -1:] = 0, np.nan, 0.3
    x = np.asfortranarray(x)
    groups = lr.fit_groups(x, y, codes, weights=w, **options)
    windows = lr.fit_rolling(x, y, window=n, weights=w, **options)
    for g, at in enumerate(codes == g for g in range(3)):
        expected = lr.fit(x[at], y[at], weights=w[at], **options)
        solved = lr.solve(lr.summarize(x[at], y[at], weights=w[at]), **options)
        for model in (member(groups, g), member(windows, g * n), solved):
            assert_same_fit(model, expected, 1e4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("window", [None, 3, 700, 5000])
@pytest.mark.parametrize("halflife", [None, 900.0])
def test_long_histories_with_ties_and_labels(window, halflife):
    rng, n = np.random.default_rng(0), 20_000
    (x, y, w), by = rows(n), rng.random(n) < 0.2
    x[:, 1] += rng.normal(size=n)
    times = np.cumsum(rng.random(n) < 0.6)
    times[9000:14_000] = times[9000]
    options = {"times": times, "by": by, "window": window, "halflife": halflife}
    models = lr.fit_trailing(x, y, weights=w, ridge=0.1, min_rows=1, **options)
    for i in [0, 1, 9000, 14_000, n - 1, *rng.integers(n, size=10)]:
        age = times[i] - times
        inside = (by == by[i]) & (age >= 0) & (age < (window or np.inf))
        decay = inside * 2 ** (-np.abs(age) / (halflife or np.inf))
        mean = decay @ decay / decay.sum()
        expected = lr.fit(x, y, weights=w * decay / mean, ridge=0.1 / mean)
        expected = updated(
            expected,
            rss=expected.rss * mean,
            log_weight_sum=np.log(w) @ inside,
            effective_rows=decay.sum() / mean,
            mean_decay=mean,
            ridge=np.full(2, 0.1),
        )
        if inside.sum() > 3:
            assert_same_fit(member(models, i), expected, 1e-11)
        assert np.asarray(models.n_obs)[i] == inside.sum()
    tied = np.asarray(models.coef)[9000:14_000][by[9000:14_000]]
    assert (tied == tied[:1]).all()


def test_rows_and_weights_over_the_whole_range_of_floats():
    rng, n, window = np.random.default_rng(0), 200, 12
    x, y, w = rows(n)
    x[:, 1] += rng.normal(size=n)
    units = np.repeat(10.0 ** rng.uniform(-140, 140, (n // 20, 3)), 20, axis=0)
    x, w = x * units[:, :2], w * units[:, 2] ** 2
    models = lr.fit_rolling(x, y, window=window, weights=w)
    groups = lr.fit_groups(x, y, np.arange(n) // 20, weights=w)
    for i in range(n // 20):
        assert_within_contract(member(groups, i), *(a[20 * i : 20 * i + 20] for a in (x, y, w)))
        at = slice(20 * i + i % 9, 20 * i + i % 9 + window)
        assert_within_contract(member(models, at.start), x[at], y[at], w[at])


def test_a_column_that_has_decayed_past_the_range_of_floats_harms_no_other():
    x, y, _ = rows(30_000)
    x[20:, 1], y = 0, 1 + 2 * x[:, 0]
    models = lr.fit_trailing(x, y, halflife=0.5)
    np.testing.assert_allclose(np.asarray(models.coef)[100:, 0], 2, rtol=1e-10)
    assert models.estimable[-1].tolist() == [True, False]


def test_a_constant_target_has_no_slope_and_a_line_through_zero_no_intercept():
    x = rows(50)[0]
    for y, coef, intercept in [(np.full(50, 0.1), [0, 0], 0.1), (2 * x[:, 0], [2, 0], 0)]:
        for model in (lr.solve(lr.summarize(x, y)), lr.fit_rolling(x, y, window=30)[7]):
            assert (model.coef.tolist(), model.intercept, model.rss) == (coef, intercept, 0)
            assert (model._geometry.y_norm == 0) == (intercept == 0.1)


CALLS = {
    "summary": lambda x, y: lr.solve(lr.merge(*[lr.discount(lr.summarize(x, y), 0.5)] * 3)),
    "stream": lambda x, y: lr.fit_stream([(x, y), (x, y)]),
    "groups": lambda x, y: lr.fit_groups(x, y, np.arange(len(x)) % 3, min_rows=2),
    "rolling": lambda x, y: lr.fit_rolling(x, y, window=len(x) // 2),
    "trailing": lambda x, y: lr.fit_trailing(
        x, y, window=9, halflife=4, times=np.arange(len(x)) // 2, by=np.arange(len(x)) % 2
    ),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("place", [np.asarray, jax.device_put])
def test_a_concrete_call_compiles_nothing(any_dtype, name, place, caplog):
    first, second = ([place(a) for a in rows(n, any_dtype, p=n // 20)[:2]] for n in (41, 83))
    CALLS[name](*first)
    with jax.log_compiles():
        CALLS[name](*second)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("name", ["summary", "groups", "trailing"])
def test_jit_and_vmap_give_the_bits_of_a_concrete_call(name):
    x, y, _ = rows(6000)
    mapped = jax.jit(jax.vmap(CALLS[name], (None, 0)))(x, np.stack([-y, y]))
    jax.tree.map(np.testing.assert_array_equal, member(mapped, 1), CALLS[name](x, y))
