"""Arguments as people hold them, and data of which some statistics mean nothing."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import linreg_fn as lr
from inference.support import (
    CONTRAST,
    GROUPS,
    NEW_ROWS,
    OF_MODEL,
    OF_ROWS,
    PER_ROW,
    WEIGHTS,
    N,
    P,
    X,
    Y,
    clustered,
    fitted,
)

LABELS = GROUPS[:, 0]


@pytest.mark.parametrize(
    "groups",
    [
        [f"firm {label}" for label in LABELS],
        2**62 + LABELS,
        LABELS / 10 - 7,
        np.datetime64("2020-01-01") + LABELS,
        pd.Series(pd.Categorical(LABELS, categories=range(9, -1, -1))),
        pd.DataFrame({"firm": LABELS.astype(str)}),
        pl.Series(LABELS.astype(str)),
        [("a", 1, 1.5, b"a", True + 1)[label] for label in LABELS],
    ],
)
def test_cluster_labels_are_only_names(groups):
    np.testing.assert_allclose(clustered(groups), clustered(LABELS), rtol=1e-12)


def test_two_ways_from_a_frame_of_mixed_types():
    frame = pl.DataFrame({"firm": LABELS.astype(str), "year": 2000 + GROUPS[:, 1]})
    for groups in (frame, pd.MultiIndex.from_arrays(GROUPS.T)):
        np.testing.assert_allclose(clustered(groups), clustered(GROUPS), rtol=1e-12)


@pytest.mark.parametrize(
    "groups",
    [
        [None, *LABELS[1:].astype(str)],
        [np.nan, *LABELS[1:].astype(str)],
        np.array([np.nan, *LABELS[1:]]),
        np.ma.array(LABELS, mask=np.arange(N) == 0),
        pd.Series([pd.NA, *(2**62 + LABELS[1:])], dtype="Int64"),
        pl.Series([None, *(2**62 + LABELS[1:]).tolist()]),
    ],
)
def test_only_a_dead_row_may_lack_its_label(groups):
    weights = WEIGHTS * (np.arange(N) > 0)
    np.testing.assert_allclose(clustered(groups, weights), clustered(LABELS, weights), rtol=1e-12)
    with pytest.raises(ValueError, match=r"groups has .* row 0"):
        clustered(groups)


@pytest.mark.slow
def test_traced_labels_need_no_bound_and_respect_one():
    weights = WEIGHTS * (LABELS != 2)
    ids = np.where(LABELS[:, None] == 2, np.nan, GROUPS * 1e9 - 5)
    traced = jax.jit(clustered, static_argnames="num_groups")
    for bound in (None, (4, 4)):
        found = traced(ids, weights, num_groups=bound)
        np.testing.assert_allclose(found, clustered(GROUPS, weights), rtol=1e-12)
    assert np.isnan(traced(GROUPS * 1.0, WEIGHTS, num_groups=(4, 4))).all()
    assert np.isnan(traced(ids, WEIGHTS, num_groups=None)).all()


def test_frames_are_matched_by_name():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model, shuffled = fitted(frame), frame[["c", "a", "b"]].assign(note="text")
    found = lr.robust_covariance(model, shuffled, Y, weights=WEIGHTS)
    np.testing.assert_allclose(found, lr.robust_covariance(fitted(), X, Y, weights=WEIGHTS))
    contrast = pd.DataFrame(CONTRAST, columns=["(Intercept)", *frame]).iloc[:, ::-1]
    assert lr.wald_test(model, contrast).f == lr.wald_test(model, CONTRAST).f
    with pytest.raises(ValueError, match="in the order"):
        lr.infer(model, covariance=pd.DataFrame(np.eye(P + 1), columns=contrast.columns))
    with pytest.raises(ValueError, match="missing the column 'b'"):
        lr.influence(model, frame[["a", "c"]], Y, weights=WEIGHTS)
    with pytest.raises(ValueError, match="different pandas indexes"):
        lr.cluster_covariance(model, frame, Y, pd.Series(LABELS)[::-1], weights=WEIGHTS)


def test_a_weighted_fit_asks_for_the_weights_of_new_rows():
    line = lr.fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5], weights=[1e4] * 5)
    with pytest.raises(ValueError, match="Pass weights="):
        lr.predict_interval(line, [3])
    for weights in (WEIGHTS / WEIGHTS.mean(), lr.Counts(LABELS, WEIGHTS)):
        with pytest.raises(ValueError, match="Pass weights="):
            lr.predict_interval(fitted(weights=weights), NEW_ROWS)
    assert np.isfinite(lr.predict_interval(fitted(), NEW_ROWS, weights=1)).all()
    assert np.isfinite(lr.predict_interval(fitted(), NEW_ROWS, kind="confidence")).all()


def test_masks_counts_and_decay_are_no_weights():
    decayed = lr.solve(lr.discount(lr.summarize(X, Y), 0.5))
    for model in (fitted(weights=LABELS > 0), fitted(weights=lr.Counts(LABELS)), decayed):
        assert np.isfinite(lr.predict_interval(model, NEW_ROWS)).all()


@pytest.mark.slow
def test_a_traced_fit_with_weights_has_no_prediction_interval_without_them():
    traced = jax.jit(lambda model: lr.predict_interval(model, NEW_ROWS))
    assert np.isnan(traced(fitted())).all()
    plain = fitted(weights=np.ones(N))
    np.testing.assert_allclose(traced(plain), lr.predict_interval(plain, NEW_ROWS, weights=1))


def test_new_rows_may_have_more_axes():
    rows, weights = X.reshape(2, 4, 3, P), WEIGHTS.reshape(2, 4, 3)
    flat = lr.predict_interval(fitted(), X, weights=WEIGHTS)
    found = lr.predict_interval(fitted(), rows, weights=weights)
    np.testing.assert_array_equal(found, np.reshape(flat, (2, *weights.shape)))


@pytest.mark.parametrize("function", OF_ROWS)
@pytest.mark.parametrize(
    ("x", "y", "weights", "message"),
    [
        (X, Y, np.ones(N), "weights differ"),
        (X, Y, 2 * WEIGHTS, "weights differ"),
        (X, Y, WEIGHTS[::-1], "not the data"),
        (X[:, ::-1], Y, WEIGHTS, "not the data"),
        (X, Y + 1, WEIGHTS, "not the data"),
        (X, np.where(np.arange(N) == 3, np.nan, Y), WEIGHTS, "row 3 of y"),
        (X, Y, -WEIGHTS, "not negative"),
        (X[:, :2], Y, WEIGHTS, r"x must have shape \(n, 3\)"),
        (X, Y[:, None], WEIGHTS, r"y must have shape \(24,\)"),
    ],
)
def test_other_rows_than_the_fitted_ones_are_refused(function, x, y, weights, message):
    with pytest.raises(ValueError, match=message):
        function(fitted(), x, y, weights=weights)


@pytest.mark.parametrize("function", OF_MODEL)
def test_fits_without_statistics_say_why(function):
    with pytest.raises(ValueError, match="penalised"):
        function(fitted(ridge=0.1))
    with pytest.raises(ValueError, match="no residual degrees of freedom"):
        function(fitted(weights=np.arange(N) <= P))
    with pytest.raises(ValueError, match="status TOO_FEW_ROWS"):
        function(lr.fit_groups(X, Y, np.arange(N) > 0, min_rows=2)[0])
    if function is not lr.infer:
        with pytest.raises(ValueError, match="vmap"):
            function(jax.tree.map(lambda leaf: np.stack([leaf, leaf]), fitted()))
    with pytest.raises(TypeError, match="takes a Fit"):
        function(np.ones(P))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: lr.infer(m, level=95), "level must lie between 0 and 1"),
        (lambda m: lr.infer(m, level=[0.9, 0.95]), "level must be a scalar"),
        (lambda m: lr.infer(m, df=0), "df must be positive"),
        (lambda m: lr.infer(m, covariance=np.eye(P)), r"shape \(4, 4\), for the intercept and"),
        (lambda m: lr.infer(m, covariance="HC3"), "robust_covariance"),
        (lambda m: lr.robust_covariance(m, X, Y, kind="HC4"), "kind must be"),
        (lambda m: lr.predict_interval(m, X, kind="mean"), "kind must be"),
        (lambda m: lr.predict_interval(m, X, weights=[1, 2]), r"weights must have shape \(24,\)"),
        (lambda m: lr.predict_interval(m, X, weights=-WEIGHTS), "not negative"),
        (lambda m: lr.predict_interval(m, X, weights=lr.Counts(LABELS)), "not Counts"),
        (lambda m: lr.hac_covariance(m, X, Y, lags=-1), "at least 0"),
        (lambda m: lr.hac_covariance(m, X, Y, lags=2**32), "less than the number"),
        (lambda m: lr.hac_covariance(m, X, Y, lags=1.5), "must be an integer"),
        (lambda m: clustered(np.zeros(N)), "only one cluster"),
        (lambda m: clustered(np.zeros((N, 3))), r"groups must have shape \(24,\)"),
        (lambda m: clustered(LABELS, num_groups=4), "more clusters than num_groups=4"),
        (lambda m: clustered(LABELS, num_groups=5.0), "integer, static"),
        (lambda m: lr.wald_test(m, np.ones(P)), r"contrast must have shape \(4,\)"),
        (lambda m: lr.wald_test(m, np.ones((5, 4))), "1 to 4 rows"),
        (lambda m: lr.wald_test(m, CONTRAST, [1, 2, 3]), "value must have shape"),
        (lambda m: lr.wald_test(m, CONTRAST, np.nan), "must be finite"),
        (lambda m: lr.wald_test(m, [CONTRAST[1], CONTRAST[1] / 3]), "depend on each other"),
        (lambda m: lr.wald_test(m, np.zeros(4)), "are zero"),
        (lambda m: lr.wald_test(m, CONTRAST, covariance=clustered(LABELS < 2)), "singular"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(fitted())


def test_a_row_of_leverage_one():
    x = np.column_stack([X[:, :2], np.arange(N) == 7])
    model = fitted(x)
    rows = jax.device_get(lr.influence(model, x, Y, weights=WEIGHTS))
    assert rows.leverage[7] == 1
    for name in PER_ROW[1:]:
        assert np.flatnonzero(np.isnan(getattr(rows, name))).tolist() == [7]
    assert np.isfinite(lr.robust_covariance(model, x, Y, weights=WEIGHTS, kind="HC1")).all()
    for kind in ("HC2", "HC3"):
        with pytest.raises(ValueError, match="leverage 1"):
            lr.robust_covariance(model, x, Y, weights=WEIGHTS, kind=kind)


def test_an_exact_fit_has_no_studentized_residuals():
    y = X @ [0.1, 0.2, 0.3]
    assert np.isnan(lr.influence(fitted(y=y), X, y, weights=WEIGHTS).studentized).all()
    y[5] -= 1
    found = np.asarray(lr.influence(fitted(y=y), X, y, weights=WEIGHTS).studentized)
    assert found[5] == -np.inf
    assert np.isfinite(np.delete(found, 5)).all()
    constant = lr.infer(fitted(y=np.full(N, 0.1)))
    assert np.isnan([constant.r2, constant.f, *np.asarray(constant.t)[1:]]).all()


@pytest.mark.parametrize("size", [1e3, 1e9])
def test_a_gross_outlier_keeps_its_studentized_residual(size):
    y = Y + size * (np.arange(N) == 5)
    found = jax.device_get(lr.influence(fitted(y=y), X, y, weights=WEIGHTS))
    without = fitted(weights=WEIGHTS * (np.arange(N) != 5))
    miss = y[5] - without.intercept.item() - X[5] @ np.asarray(without.coef)
    expected = miss * np.sqrt(WEIGHTS[5] * (1 - found.leverage[5]) * (N - P - 2) / without.rss)
    np.testing.assert_allclose(found.studentized[5], expected, rtol=1e-14 * size)


def test_weights_whose_sum_overflows_are_refused():
    with pytest.raises(ValueError, match="Divide them by a constant"):
        lr.infer(fitted(weights=WEIGHTS * 1e307))


def test_a_deficient_fit_answers_what_the_data_determine():
    flag = (np.arange(N) % 3 == 0) * 1.0
    x = np.column_stack([X[:, 0], flag, 1 - flag])
    with pytest.warns(lr.RankWarning):
        model = fitted(x)
    with pytest.warns(lr.RankWarning):  # A column of zeros stands for a dropped one.
        reduced = fitted(x * [1, 1, 0])
    table, expected = jax.device_get((lr.infer(model), lr.infer(reduced)))
    for name in ("estimate", "stderr", "t", "p", "lower", "upper"):
        slope = getattr(expected, name)[1]
        np.testing.assert_allclose(getattr(table, name), [np.nan, slope, np.nan, np.nan])
    assert np.isnan(lr.vif(model)).tolist() == [False, True, True]
    assert "Not estimable from these data: 3 of 4 terms" in str(table)

    np.testing.assert_allclose(lr.wald_test(model, [0, 0, 1, -1]).f, expected.t[2] ** 2)
    with pytest.raises(ValueError, match="not estimable"):
        lr.wald_test(model, [0, 0, 1, 0])
    robust = lr.robust_covariance(model, x, Y, weights=WEIGHTS)
    assert np.isfinite(lr.wald_test(model, [0, 1, 0, 0], covariance=robust).f)
    with pytest.raises(ValueError, match="covariance is NaN"):
        lr.wald_test(model, [0, 0, 1, -1], covariance=robust)

    lower, _ = lr.predict_interval(model, [[5.0, 1, 0], [5, 1, 1]], weights=1)
    seen, _ = lr.predict_interval(reduced, [[5.0, 1, 0], [5, 1, 0]], weights=1)
    np.testing.assert_allclose(lower, [np.asarray(seen)[0], np.nan])


def test_a_negative_variance_gives_nan_for_its_term():
    result = lr.infer(fitted(), covariance=np.diag([1.0, -1, np.inf, 4]))
    np.testing.assert_array_equal(result.stderr, [1, np.nan, np.nan, 2])
    assert np.isnan(result.p).tolist() == [False, True, True, False]
