"""mse, rmse, mae and r2."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from linreg_fn import mae, mse, r2, rmse

Y = np.array([3.0, -1.0, 2.0, 8.0])
PRED = np.array([2.0, 1.0, 2.5, 4.0])
WEIGHTS = np.array([1.0, 2.0, 0.0, 0.5])

each_metric = pytest.mark.parametrize("metric", [mse, rmse, mae, r2])


def plain(metric, y, y_pred, weights):
    """The textbook formula, which JAX can differentiate at a weight of zero."""

    def mean(values):
        return (weights * values).sum() / weights.sum()

    error = mean((y - y_pred) ** 2)
    scores = {mse: error, rmse: error**0.5, mae: mean(abs(y - y_pred))}
    return scores.get(metric, 1 - error / mean((y - mean(y)) ** 2))


def with_gradients(metric):
    return jax.jit(jax.value_and_grad(lambda y, p, w: metric(y, p, weights=w), (0, 1, 2)))


DIFFERENTIATED = {metric: with_gradients(metric) for metric in (mse, rmse, mae, r2)}


@pytest.mark.parametrize(
    ("metric", "peer"),
    [
        (mse, metrics.mean_squared_error),
        (rmse, metrics.root_mean_squared_error),
        (mae, metrics.mean_absolute_error),
        (r2, metrics.r2_score),
    ],
)
def test_several_weighted_outputs_are_averaged_as_in_scikit_learn(metric, peer):
    y, y_pred = np.column_stack([Y, 10 * PRED]), np.column_stack([PRED, Y])
    expected = peer(y, y_pred, sample_weight=WEIGHTS)
    assert_allclose(metric(y, y_pred, weights=WEIGHTS), expected, rtol=1e-14)


def test_a_constant_target_scores_zero_or_one(dtype):
    y = [0.1] * 3
    assert r2(y, [0.1, 0.1, 0.2]) == 0
    assert r2(y, y) == 1
    assert r2([5, 0.1, 0.1, 0.1], [0, *y], weights=[0, 1, 3, 0.7]) == 1


def test_small_integers_do_not_wrap(dtype):
    assert mse(np.uint8([10, 200]), np.uint8([30, 100])) == 5200


@each_metric
def test_nothing_broadcasts(metric):
    with pytest.raises(ValueError, match=r"\(3,\).*\(3, 1\)"):
        metric(np.ones(3), np.ones((3, 1)))


def test_frames_are_matched_by_name_and_by_index():
    y = pd.DataFrame({"a": Y, "b": PRED})
    assert mae(y, y[["b", "a"]], weights=WEIGHTS) == 0
    with pytest.raises(ValueError, match="different pandas indexes"):
        mae(y, y[::-1])


@pytest.mark.slow
@each_metric
def test_timestamps_keep_their_differences_with_x64_off(metric, x64_off):
    score = metric(Y + 1.7e9, PRED + 1.7e9, weights=WEIGHTS)
    assert_allclose(score, plain(metric, Y, PRED, WEIGHTS), rtol=1e-6)


@each_metric
def test_derivatives_are_those_of_the_formula_even_at_a_zero_weight(metric):
    expected = jax.jit(jax.grad(plain, (1, 2, 3)), static_argnums=0)(metric, Y, PRED, WEIGHTS)
    assert_allclose(DIFFERENTIATED[metric](Y, PRED, WEIGHTS)[1], expected, rtol=1e-13)


@each_metric
@pytest.mark.parametrize("filler", [np.nan, np.inf, 1e308])
def test_a_dead_row_may_hold_anything(metric, filler):
    live = WEIGHTS > 0
    score, gradients = DIFFERENTIATED[metric](Y, PRED, WEIGHTS)
    masked = DIFFERENTIATED[metric](*np.where(live, [Y, PRED], [[filler], [-filler]]), WEIGHTS)
    assert masked[0] == score
    assert_array_equal(masked[1][:2], gradients[:2])
    assert_array_equal(masked[1][2][live], gradients[2][live])
    assert masked[1][2][2] == 0 if not np.isfinite(filler) else np.isfinite(masked[1][2][2])


@each_metric
def test_a_perfect_fit_is_a_stationary_point(metric):
    score, gradients = DIFFERENTIATED[metric](Y, Y, WEIGHTS)
    assert score == float(metric is r2)
    assert_array_equal(gradients, 0)


@pytest.mark.parametrize(
    ("metric", "power"),
    [(mse, 2), *(pytest.param(*c, marks=pytest.mark.slow) for c in [(rmse, 1), (mae, 1), (r2, 0)])],
)
@pytest.mark.parametrize("unit", [1e-25, 1e-18, 1e18, 1e25, 1e35])
def test_float32_survives_any_units_that_the_answer_does(metric, power, unit):
    score, gradients = DIFFERENTIATED[metric](Y, PRED, WEIGHTS)
    scaled = DIFFERENTIATED[metric](*np.float32([Y * unit, PRED * unit, WEIGHTS / unit]))
    assert scaled[0].dtype == np.float32
    if 1e-37 < unit**power < 1e37:
        assert_allclose(scaled[0], float(score) * unit**power, rtol=1e-6)
    assert_allclose(scaled[1][1], np.asarray(gradients[1]) * unit ** (power - 1), rtol=1e-6)


@pytest.mark.parametrize(
    ("metric", "power"), [(mse, 2), pytest.param(mae, 1, marks=pytest.mark.slow)]
)
def test_a_long_float32_sum_keeps_its_digits(metric, power):
    for size in (1e-18, 0.1, 1e18):
        errors = np.full(2**20 + 1, size, np.float32)
        score = metric(errors, np.zeros_like(errors))
        assert_allclose(score, size**power, rtol=100 * np.finfo(np.float32).eps)


@pytest.mark.slow
def test_a_long_sum_is_differentiated_and_batched():
    y = np.arange(300.0)
    slopes = jax.jit(jax.vmap(jax.grad(lambda y_pred: mse(y, y_pred))))(np.stack([0 * y, 2 * y]))
    assert_allclose(slopes, [-2 * y / 300, 2 * y / 300], rtol=1e-14)
    curvature = jax.jit(jax.hessian(lambda level: mse(y, level + 0 * y)))(1.0)
    assert_allclose(curvature, 2, rtol=1e-14)


FAULTS = [
    (np.where(Y == 8, np.nan, Y), PRED, WEIGHTS, r"NaN\) in row 3 of y\."),
    (Y, np.where(Y == 8, -np.inf, Y), WEIGHTS, "-inf in row 3 of y_pred"),
    (Y, PRED, -WEIGHTS, "weights .* row 0 has -1"),
    (Y, PRED, np.where(Y == 8, np.nan, WEIGHTS), "weights .* row 3 has nan"),
]


@each_metric
@pytest.mark.parametrize(("y", "y_pred", "weights", "message"), FAULTS)
def test_bad_data_raises_or_gives_nan(metric, y, y_pred, weights, message):
    with pytest.raises(ValueError, match=message):
        metric(y, y_pred, weights=weights)
    score, gradients = DIFFERENTIATED[metric](y, y_pred, weights)
    assert np.isnan(score)
    assert np.isnan(gradients).all()


@each_metric
def test_no_live_row_raises_or_gives_zero(metric):
    with pytest.raises(ValueError, match="every weight is zero"):
        metric(Y, PRED, weights=0 * WEIGHTS)
    with pytest.raises(ValueError, match="y is empty"):
        metric([], [])
    score, gradients = DIFFERENTIATED[metric](Y, PRED, 0 * WEIGHTS)
    assert score == 0
    assert np.isfinite(gradients).all()
