"""With x64 off, 64-bit data either survives float32 or is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from linreg_fn import design_matrix, fit, normal_equation, simple_regression
from linreg_fn._data.rows import read_penalty, read_rows

pytestmark = pytest.mark.usefixtures("x64_off")

K = np.arange(10)
SECONDS = 1.7e9 + 60 * K
REMEDIES = "jax_enable_x64.*subtract an origin"


@pytest.mark.parametrize(
    "times",
    [SECONDS, SECONDS.tolist(), (1000 * SECONDS).astype(np.int64), SECONDS.astype(np.int32)],
    ids=["seconds", "list", "milliseconds", "int32"],
)
@pytest.mark.parametrize(
    "call",
    [
        lambda times: fit(times, K),
        lambda times: fit(K, times),
        lambda times: simple_regression(times, K),
        lambda times: normal_equation(np.column_stack([np.ones(10, int), times]), K),
        design_matrix,
    ],
)
def test_timestamps_get_the_error_with_both_remedies(call, times):
    with pytest.raises(ValueError, match=REMEDIES):
        call(times)


def test_the_error_names_the_column():
    with pytest.raises(ValueError, match="column 1 of x"):
        fit(np.column_stack([K, SECONDS]), K)


@pytest.mark.parametrize("times", [jnp.asarray(SECONDS, jnp.int32), 2**60 + K])
def test_integers_are_checked_on_a_device_and_past_float64(times):
    with pytest.raises(ValueError, match=REMEDIES):
        read_rows(times, K)


@pytest.mark.parametrize("filler", [0.0, np.nan, np.inf, 1e300])
def test_dead_rows_neither_hide_nor_cause_the_error(filler):
    live = K < 8
    with pytest.raises(ValueError, match=REMEDIES):
        read_rows(np.where(live, SECONDS, filler), K, live)
    assert_array_equal(read_rows(np.where(live, K, filler), K, live).x[live, 0], K[live])


def test_concrete_data_is_checked_under_traced_weights():
    with pytest.raises(ValueError, match=REMEDIES):
        jax.eval_shape(lambda weights: read_rows(SECONDS, K, weights).x, K)
    padded = np.where(K < 8, K, 1e300)
    assert jax.eval_shape(lambda weights: read_rows(padded, K, weights).x, K).shape == (10, 1)


@pytest.mark.parametrize(
    ("x", "weights"), [(np.full(10, 1.7e9 + 1), None), (SECONDS[1:2], None), (SECONDS, K == 1)]
)
def test_a_constant_column_and_one_row_are_exempt(x, weights):
    assert_array_equal(read_rows(x, x, weights).x[:, 0], x.astype(np.float32))


@pytest.mark.parametrize("unit", [1e39, 1e300, 1e-40, 1e-300])
def test_units_outside_float32_are_refused(unit):
    for *data, ridge in [(K * unit, K, 0), (K, K * unit, 0), (K, K, K * unit, 0), (K, K, unit)]:
        with pytest.raises(ValueError, match=r"range of float32.*jax_enable_x64.*units"):
            read_penalty(ridge, read_rows(*data))


@pytest.mark.parametrize("weighted", [False, True])
def test_one_row_of_a_long_column_is_enough_to_refuse_it(weighted):
    n = 10_000
    rest, weights = np.random.default_rng(0).normal(size=n), np.ones(n) if weighted else None
    for column, remedy in [
        (np.where(np.arange(n) == 7, 1e39, rest), "range of float32"),
        (np.where(np.arange(n) == 7, 1e-50, 0), "range of float32"),
        (np.where(np.arange(n) == 7, 1 + 1e-9, 1), "does not fit"),
    ]:
        with pytest.raises(ValueError, match=f"column 1 of x.*{remedy}"):
            read_rows(np.c_[rest, column], rest, weights)


def test_negligible_entries_may_vanish_but_never_change_sign():
    kernel = np.exp(-4.0 * K**2)
    assert_array_equal(read_rows(kernel, K, kernel).weights, kernel.astype(np.float32))
    assert read_rows(K, K, np.where(K == 3, -1e-60, 1)).weights[3] < 0


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_weight_that_counts_may_not_underflow(kind):
    weights = np.where(K < 5, 1e-37, 1e-40).astype(kind)
    with pytest.raises(ValueError, match=r"weights has 1e-40 in row 5.*Divide"):
        fit(K, K**2, weights=weights)
    weights[:5] = 1e-20
    assert fit(K, K**2, weights=weights).coef[0] == pytest.approx(4)


@settings(max_examples=200)
@given(st.integers(0, 2**32), st.floats(3, 6), st.sampled_from([2, 10, 1000, 5000]), st.booleans())
def test_the_verdict_is_that_of_the_definition(seed, digits, n, spike):
    rng = np.random.default_rng(seed)
    x = 10**digits + (np.arange(n) == 0 if spike else rng.normal(size=n)) + rng.random()
    if np.abs(x - x.astype(np.float32)).max() > 1e-3 * x.std():
        with pytest.raises(ValueError, match=REMEDIES):
            read_rows(x, np.zeros(n))
    else:
        assert_array_equal(read_rows(x, np.zeros(n)).x[:, 0], x.astype(np.float32))
