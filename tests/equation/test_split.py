"""train_test_split."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn import model_selection

from linreg_fn import train_test_split

KEY = jax.random.key(0)
ROWS = np.arange(10)


def test_the_parts_are_a_partition_shared_by_all_arrays():
    x = jnp.column_stack([ROWS, -ROWS])
    x_train, x_test, y_train, y_test = train_test_split(KEY, x, ROWS.tolist())
    assert sorted([*y_train, *y_test]) == list(ROWS)
    assert_array_equal(x_train, x[y_train])
    assert_array_equal(x_test, x[y_test])


def test_the_key_alone_decides_the_split():
    test = train_test_split(KEY, ROWS)[1]
    assert_array_equal(train_test_split(jax.random.PRNGKey(0), ROWS)[1], test)
    assert_array_equal(jax.jit(train_test_split)(KEY, ROWS)[1], test)
    assert set(train_test_split(jax.random.key(1), ROWS)[1]) != set(test)


@pytest.mark.parametrize("test_size", [0.25, 0.3, 0.01, 3])
def test_sizes_are_those_of_scikit_learn(test_size):
    expected = model_selection.train_test_split(ROWS, test_size=test_size)
    parts = train_test_split(KEY, ROWS, test_size=test_size)
    assert [len(part) for part in parts] == [len(part) for part in expected]


def test_a_float32_share_is_not_rounded_up_for_its_own_rounding():
    assert len(train_test_split(KEY, ROWS, test_size=np.float32(0.1))[1]) == 1


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_and_series_keep_their_kind(frame):
    data = frame({"row": ROWS, "text": list("abcdefghij")})
    _, test, _, rows, _, expected = train_test_split(KEY, data, data["row"], ROWS)
    assert (type(test), type(rows)) == (type(data), type(data["row"]))
    assert list(np.asarray(test["text"])) == ["abcdefghij"[row] for row in expected]
    assert_array_equal(rows, expected)


def test_64_bit_data_keeps_its_digits_or_is_refused(x64_off):
    times = 1_700_000_000_000 + ROWS
    _, test, _, rows = train_test_split(KEY, times, ROWS)
    assert_array_equal(test, times[rows])
    assert jax.eval_shape(lambda key: train_test_split(key, ROWS), KEY)[0].dtype == np.int32
    with pytest.raises(ValueError, match="subtract an origin"):
        jax.eval_shape(lambda key: train_test_split(key, times), KEY)


@pytest.mark.parametrize(
    ("arguments", "test_size", "error", "message"),
    [
        ((ROWS, ROWS), 0.25, TypeError, "key, the first argument"),
        ((0, ROWS), 0.25, TypeError, "key, the first argument"),
        ((KEY,), 0.25, TypeError, "at least one array"),
        ((KEY, 1.0), 0.25, ValueError, "leading axis"),
        ((KEY, ROWS, ROWS[1:]), 0.25, ValueError, r"\(10,\), \(9,\)"),
        ((KEY, pd.Series(ROWS), pd.Series(ROWS)[::-1]), 0.25, ValueError, "pandas indexes"),
        ((KEY, ROWS), "0.25", TypeError, "test_size"),
        *(((KEY, ROWS), size, ValueError, "test_size") for size in (0, 0.99, 1.0, 10, np.nan)),
    ],
)
def test_wrong_arguments(arguments, test_size, error, message):
    with pytest.raises(error, match=message):
        train_test_split(*arguments, test_size=test_size)


@pytest.mark.parametrize("n", [10, pytest.param(5000, marks=pytest.mark.slow)])
def test_the_shuffle_is_that_of_jax(n):
    train, test = train_test_split(KEY, np.arange(n))
    assert_array_equal(np.r_[test, train], jax.random.permutation(KEY, n))
