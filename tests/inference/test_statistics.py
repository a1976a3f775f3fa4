"""The statistics against the textbook's formulas, the theorems that they obey, and their table."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import linreg_fn as lr
from inference.support import (
    CONTRAST,
    GROUPS,
    PER_ROW,
    WEIGHTS,
    N,
    P,
    X,
    Y,
    assert_agree,
    fitted,
    fitted_statistics,
    sample,
    statistics,
    textbook,
)

seeds = st.integers(0, 2**32)


def test_statistics_equal_the_textbook():
    assert_agree(fitted_statistics(X, Y, WEIGHTS), textbook(X, Y, WEIGHTS))


def test_zero_weights_count_in_no_degrees_of_freedom():
    y = [1, 3, 2, 6, 0, 0, 0, 0, 0, 0]
    result = lr.infer(lr.fit(range(10), y, weights=[1] * 4 + [0] * 6))
    # rss = 4.2 on two degrees of freedom, and Σ(x − x̄)² = 5.
    np.testing.assert_allclose(result.stderr[1], np.sqrt(4.2 / 2 / 5), rtol=1e-14)


@given(seeds, st.lists(st.integers(-60, 60), min_size=P + 2, max_size=P + 2))
def test_t_statistics_ignore_units(seed, exponents):
    x, y, weights = sample(seed)
    *of_x, of_y, of_weights = 10.0 ** np.array(exponents)
    plain = fitted_statistics(x, y, weights)
    scaled = fitted_statistics(x * of_x, y * of_y, weights * of_weights, GROUPS, np.eye(2, P + 1))
    unitless = ("t", "p", "robust_t", "r2", "f", "vif", "leverage", "studentized", "cooks_distance")
    assert_agree(scaled, {name: plain[name] for name in unitless})


@given(seeds, st.sampled_from([np.nan, np.inf, 1e300, 0.0]))
def test_a_zero_weight_equals_a_dropped_row(seed, filler):
    x, y, weights = sample(seed)
    live = np.random.default_rng(seed).permutation(N + 8) < N

    def spread(values, fill):
        padded = np.full((N + 8, *values.shape[1:]), fill)
        padded[live] = values
        return padded

    # The dead rows form a cluster of their own, which must not count.
    masked = fitted_statistics(
        spread(x, filler), spread(y, filler), spread(weights, 0.0), spread(GROUPS, 99)
    )
    by_row = {name: np.asarray(masked[name]) for name in PER_ROW}
    assert_agree(
        masked | {name: values[live] for name, values in by_row.items()},
        fitted_statistics(x, y, weights),
    )
    dead = [by_row[name][~live] for name in PER_ROW]
    np.testing.assert_array_equal(dead, np.tile([[0], [np.nan], [0], [np.nan]], 8))


@given(seeds)
def test_clusters_of_one_row_equal_hc1_and_no_lag_equals_hc0(seed):
    x, y, weights = sample(seed)
    data = fitted(x, y, weights), x, y
    found = {
        "HC1": lr.cluster_covariance(*data, np.arange(N), weights=weights),
        "HC0": lr.hac_covariance(*data, lags=0, weights=weights),
    }
    assert_agree(found, {k: lr.robust_covariance(*data, weights=weights, kind=k) for k in found})


@given(seeds, st.integers(0, P), st.booleans())
def test_one_term_wald_f_is_t_squared(seed, term, robust):
    x, y, weights = sample(seed)
    model = fitted(x, y, weights)
    options = {"covariance": lr.robust_covariance(model, x, y, weights=weights)} if robust else {}
    table, test = lr.infer(model, **options), lr.wald_test(model, np.eye(P + 1)[term], **options)
    t, p = np.asarray(table.t)[term], np.asarray(table.p)[term]
    np.testing.assert_allclose([test.f, test.p, test.df], [t**2, p, 1], rtol=1e-10)


@given(seeds, st.integers(0, N - 1))
def test_leave_one_out_equals_a_refit(seed, row):
    x, y, weights = sample(seed)
    model, without = fitted(x, y, weights), fitted(x, y, weights * (np.arange(N) != row))
    found = jax.device_get(lr.influence(model, x, y, weights=weights))
    whole, left = np.asarray(lr.predict(model, x)), np.asarray(lr.predict(without, x))
    miss, sigma = y[row] - left[row], float(lr.infer(without).sigma)
    expected = [
        miss,
        miss * np.sqrt(weights[row] * (1 - found.leverage[row])) / sigma,
        weights @ (whole - left) ** 2 / ((P + 1) * float(lr.infer(model).sigma) ** 2),
    ]
    actual = [found.loo_residual[row], found.studentized[row], found.cooks_distance[row]]
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-13)


@pytest.mark.slow
def test_intervals_cover_at_their_level():
    rng, sets = np.random.default_rng(5), 10_000
    x, weights = rng.normal(size=(sets, 9, 2)), rng.uniform(0.2, 5, (sets, 9))
    mean = 1 + x @ [2, -1]
    y = mean + rng.normal(size=(sets, 9)) / np.sqrt(weights)

    def limits(x, y, weights):
        model = lr.fit(x[1:], y[1:], weights=weights[1:])
        table = lr.infer(model)
        of_mean = lr.predict_interval(model, x[0], kind="confidence")
        return (
            (table.lower, table.upper),
            of_mean,
            lr.predict_interval(model, x[0], weights=weights[0]),
        )

    found = jax.device_get(jax.jit(jax.vmap(limits))(x, y, weights))
    for (lower, upper), truth in zip(found, ([1, 2, -1], mean[:, 0], y[:, 0]), strict=True):
        coverage = ((lower < truth) & (truth < upper)).mean(axis=0)
        assert np.all((coverage > 0.94) & (coverage < 0.96)), coverage


@pytest.mark.slow
def test_df_and_level_change_the_tests_alone():
    usual, normal = lr.infer(fitted()), lr.infer(fitted(), df=np.inf, level=0.6826894921370859)
    np.testing.assert_allclose(normal.upper - normal.estimate, usual.stderr, rtol=1e-12)
    assert (normal.df_residual, normal.f_p) == (usual.df_residual, usual.f_p)
    test = lr.wald_test(fitted(), CONTRAST, [3, 0], df=np.inf)
    np.testing.assert_allclose(test.p, np.exp(-test.f), rtol=1e-12)


@pytest.mark.slow
def test_each_output_is_its_own_regression():
    outputs = np.stack([Y, 1e9 * sample(1)[1]], axis=1)
    together = jax.device_get(jax.jit(fitted_statistics)(X, outputs, WEIGHTS))
    for j, y in enumerate(outputs.T):
        shared = ("df_residual", "leverage", "vif")
        found = {name: v if name in shared else v[..., j] for name, v in together.items()}
        assert_agree(found, fitted_statistics(X, y, WEIGHTS))
    model = fitted(y=outputs)
    at_estimate = CONTRAST @ np.asarray(lr.infer(model).estimate)
    np.testing.assert_allclose(lr.wald_test(model, CONTRAST, at_estimate).f, [0, 0], atol=1e-20)
    assert "Coefficients of output 1:" in str(lr.infer(model))


@pytest.mark.slow
def test_a_summary_gives_the_same_statistics():
    parts = [lr.summarize(X[at], Y[at], weights=WEIGHTS[at]) for at in np.split(np.arange(N), 2)]
    found = statistics(lr.solve(lr.merge(*parts)), X, Y, WEIGHTS)
    assert_agree(found, fitted_statistics(X, Y, WEIGHTS))


def test_table_of_the_small_example():
    result = lr.infer(lr.fit(pd.DataFrame({"dose": [1, 2, 3, 4, 5]}), [1, 3, 2, 3, 5]))
    # rss = 2.4, Σ(x − x̄)² = 10, Σ(y − ȳ)² = 8.8, and t(0.975, 3) = 3.18245.
    assert str(result).splitlines() == [
        "Coefficients:",
        "             Estimate  Std. Error    2.5 %  97.5 %  t value  Pr(>|t|)",
        "(Intercept)    0.4000      0.9381  -2.5854   3.385    0.426     0.699",
        "dose           0.8000      0.2828  -0.1001   1.700    2.828    0.0663 .",
        "---",
        "Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1",
        "",
        "Residual standard error: 0.8944 on 3 degrees of freedom (5 rows)",
        "Multiple R-squared: 0.7273, Adjusted R-squared: 0.6364",
        "F-statistic: 8 on 1 and 3 DF, p-value: 0.0663",
        "Log-likelihood: -5.26, AIC: 16.52, BIC: 15.35",
    ]


def test_names_stay_text():
    names = ["<script>&", "two\nlines\x1b[0m", "$a$ 価格"]
    result = lr.infer(fitted(pd.DataFrame(X, columns=names)), covariance=np.eye(4), df=4, level=0.9)
    page, text = result._repr_html_(), str(result)
    assert "&lt;script&gt;&amp;" in page
    assert "<script" not in page
    assert "$a$" not in page
    assert r"two\nlines\x1b[0m" in text
    for words in ("5 %", "95 %", "F-statistic (classical)", "t with 4 degrees of freedom"):
        assert words in text
        assert words in page
