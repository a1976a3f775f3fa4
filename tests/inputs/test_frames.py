"""pandas, Polars and PyArrow."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from linreg_fn._data.arguments import read_features
from linreg_fn._data.rows import read_penalty, read_rows

Y = [1.0, 2.0, 3.0]
COEF = np.zeros(2)


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def frame(request):
    return lambda **columns: request.param(columns)


def test_numeric_columns_keep_their_names_and_values(frame, dtype):
    data = frame(
        real=[0.5, 1.5, 2.5],
        count=[1, 2, 2**40],
        flag=[True, False, True],
        price=[Decimal("1.25")] * 3,
    )
    problem = read_rows(data, data["real"], data["flag"])
    assert problem.source.feature_names == ("real", "count", "flag", "price")
    assert problem.x.dtype == dtype
    assert_array_equal(problem.x.T, [[0.5, 1.5, 2.5], [1, 2, 2**40], [1, 0, 1], [1.25] * 3])
    assert_array_equal(problem.y[:, 0], [0.5, 1.5, 2.5])
    assert_array_equal(problem.weights, [1, 0, 1])


def test_float32_columns_stay_float32(frame):
    data = frame(a=np.float32(Y), b=np.float32(Y))
    assert read_rows(data, data["a"]).x.dtype == np.float32


def test_nulls_are_nan(frame):
    data = frame(a=[1.0, None, 3.0], b=[1, None, 3], c=[True, None, False], d=[None] * 3)
    expected = [[1, np.nan, 3], [1, np.nan, 3], [1, np.nan, 0], [np.nan] * 3]
    assert_array_equal(read_rows(data, Y).x.T, expected)


@pytest.mark.parametrize(
    "column",
    [
        *(
            pd.Series([1, None, 0], dtype=name)
            for name in ("Int8", "UInt64", "Float64", "boolean", "int32[pyarrow]", "bool[pyarrow]")
        ),
        pd.Series([1, pd.NA, 0], dtype=object),
        pd.Series([1, np.nan, 0], dtype="Sparse[float64]"),
        pd.array([1, None, 0]),
        pl.Series([1, None, 0], dtype=pl.Int8),
        pl.Series([1, None, 0], dtype=pl.Int128),
        pa.chunked_array([[1], [None, 0]]),
    ],
    ids=lambda column: str(getattr(column, "dtype", "arrow")),
)
def test_nullable_series(column):
    x = read_rows(column, np.float32(Y)).x
    assert x.dtype == np.float64
    assert_array_equal(x[:, 0], [1, np.nan, 0])


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("7", "get_dummies"),
        (date(2020, 1, 1), "days since an origin"),
        (datetime(2020, 1, 1), "days since an origin"),
        (timedelta(1), "days since an origin"),
        ([1, 2], "Encode"),
    ],
)
def test_other_columns_are_named_with_a_way_to_encode_them(frame, value, advice):
    with pytest.raises(TypeError, match=f"column 'odd' of x .*{advice}"):
        read_rows(frame(a=Y, odd=[value] * 3), Y)


@pytest.mark.parametrize("value", [pd.Period("2020-01"), timedelta(1)])
def test_times_held_as_objects_get_the_advice_for_times(value):
    with pytest.raises(TypeError, match="days since an origin"):
        read_rows(pd.Series([value] * 3, dtype=object), Y)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([4, 6, 8], dtype="category"),
        pd.Categorical([4, 6, 8]),
        pd.cut(pd.Series([4, 6, 8]), 2),
        pl.Series(["4", "6", "8"], dtype=pl.Categorical),
        pa.array([4, 6, 8]).dictionary_encode(),
    ],
)
def test_categories_are_refused_even_when_they_look_like_numbers(column):
    with pytest.raises(TypeError, match=r"categorical.*get_dummies"):
        read_rows(column, Y)


def test_repeated_names_and_lazy_frames_are_refused():
    for names in (["a", "a"], [1, "1"]):
        with pytest.raises(ValueError, match="repeated column names"):
            read_rows(pd.DataFrame(np.ones((3, 2)), columns=names), Y)
    with pytest.raises(TypeError, match="Collect it first"):
        read_rows(pl.LazyFrame({"a": Y}), Y)


def test_names_are_text():
    assert read_rows(pd.DataFrame(np.ones((3, 2))), Y).source.feature_names == ("0", "1")
    assert read_rows(pl.Series("a", Y), Y).source.feature_names == ("a",)
    assert read_rows(pd.Series(Y), Y).source.feature_names is None


def test_pandas_indexes_must_agree():
    column = pd.Series(Y)
    with pytest.raises(ValueError, match="x and y have different pandas indexes"):
        read_rows(column.to_frame(), column[::-1])
    with pytest.raises(ValueError, match="y and weights have different pandas indexes"):
        read_rows(np.ones(3), column, column[::-1])
    assert_array_equal(read_rows(column[::-1], column[::-1], Y).y[:, 0], Y[::-1])


def test_new_rows_are_matched_by_name(frame):
    data = frame(note=["p", "q"], b=[3, 4], a=[1, 2])
    assert_array_equal(read_features(data, COEF, ("a", "b")), [[1, 3], [2, 4]])
    with pytest.raises(ValueError, match="x is missing the column 'c'"):
        read_features(data, COEF, ("a", "c"))


def test_a_pandas_row_is_matched_by_name():
    row = pd.DataFrame({"note": ["p"], "b": [3], "a": [True]}).iloc[0]
    assert_array_equal(read_features(row, COEF, ("a", "b")), [1, 3])
    assert_array_equal(read_features(row, COEF[:1], ("b",)), [[3]])
    with pytest.raises(ValueError, match="missing the columns 'c', 'd'"):
        read_features(row, COEF, ("c", "d"))
    with pytest.raises(TypeError, match="column 'note'"):
        read_features(row, COEF, ("a", "note"))


def test_a_series_is_the_column_of_its_name():
    assert_array_equal(read_features(pd.Series(Y, name="a"), COEF[:1], ("a",))[:, 0], Y)
    assert_array_equal(read_features(pd.Series(Y), COEF[:1], ("a",))[:, 0], Y)
    with pytest.raises(ValueError, match="missing the column 'a'"):
        read_features(pd.Series(Y, name="b"), COEF[:1], ("a",))
    with pytest.raises(ValueError, match="missing the column 'b'"):
        read_features(pl.Series("a", [1, 2]), COEF, ("a", "b"))


def test_a_ridge_with_names_is_matched_by_name():
    x = pd.DataFrame({"a": Y, "b": Y})
    assert_array_equal(read_penalty(pd.Series({"b": 2, "a": 1}), read_rows(x, Y)), [1, 2])
    assert_array_equal(read_penalty(pl.Series("ridge", [1, 2]), read_rows(x, Y)), [1, 2])


@pytest.mark.parametrize("library", [pd, pl])
def test_a_block_of_floats_is_read_in_place(library, dtype):
    block = np.asfortranarray(np.arange(12, dtype=dtype).reshape(4, 3))
    frame = pd.DataFrame(block, copy=False) if library is pd else pl.from_numpy(block)
    x = read_rows(frame, block[:, 0]).x
    assert np.shares_memory(x, frame.to_numpy())
    assert_array_equal(x, block)
