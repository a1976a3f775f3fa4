"""Labels and codes, from every kind of column."""

import datetime

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from linreg_fn._data.labels import is_nested, read_groups, read_labels, split_ways

TEXT = ["b", "B", "é", "a", "b", "10", "9"]
IDS = [2**60 + 1, 7, 2**60, -3, 7, 7, 0]
DAYS = [datetime.date(2020, month, 1) for month in (5, 1, 12, 5, 2, 1, 3)]
HOLDERS = {
    "list": list,
    "objects": lambda values: np.array(values, object),
    "pandas": lambda values: pd.Series(pd.array(values)),
    "pandas categorical": lambda values: pd.Categorical(pd.array(values)),
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow dictionary": lambda values: pa.array(values).dictionary_encode(),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("labels", [TEXT, IDS, DAYS], ids=["text", "ids", "dates"])
def test_labels_come_in_the_order_of_unique(labels, hold):
    levels, codes = np.unique(labels, return_inverse=True)
    grouping = read_labels(hold(labels), "groups", 7)
    assert grouping.codes.tolist() == codes.tolist()
    assert (grouping.count, grouping.levels.tolist()) == (len(levels), levels.tolist())

    gap = hold([*labels, None])
    with pytest.raises(ValueError, match="groups has no label for row 7"):
        read_labels(gap, "groups", 8)
    masked = read_labels(gap, "groups", 8, np.arange(8) < 7)
    assert masked.codes.tolist() == [*codes, len(levels)]


@pytest.mark.parametrize(
    "labels",
    [
        np.array(TEXT),
        np.array(DAYS, "M8[D]"),
        np.array([100, -100, 3, 3, 127, -128, 0] * 9, np.int8),
        np.array([2**64 - 1, 2**64 - 3, 2**64 - 1], np.uint64),
        np.array([0.5, -1.0, 0.5]),
        np.array([True, False, True]),
    ],
    ids=lambda labels: labels.dtype.name,
)
def test_arrays_of_every_dtype(labels):
    levels, codes = np.unique(labels, return_inverse=True)
    grouping = read_labels(labels, "by", len(labels))
    assert grouping.codes.tolist() == codes.tolist()
    assert grouping.levels.tolist() == levels.tolist()


@pytest.mark.parametrize(
    "labels",
    [
        ["a", float("nan")],
        np.array([1.0, np.nan]),
        np.array(["2020", "NaT"], "M8[D]"),
        np.ma.array(["a", "b"], mask=[False, True]),
        pl.Series([1.0, float("nan")]),
        pl.Series(["a", None], dtype=pl.Categorical),
    ],
)
def test_every_kind_of_missing_label_is_found(labels):
    with pytest.raises(ValueError, match="by has no label for row 1"):
        read_labels(labels, "by", 2)


def test_the_order_and_the_unused_levels_of_a_categorical_do_not_count():
    order = ["low", "unused", "high"]
    for column in (
        pd.Categorical(["low", "high"], order, ordered=True),
        pl.Series(["low", "high"], dtype=pl.Enum(order)),
    ):
        assert read_groups(column, "groups", 2).codes.tolist() == [1, 0]


@pytest.mark.parametrize("hold", [list, np.array, jnp.array, pd.Series, pl.Series, pa.array])
def test_numbers_are_codes_or_labels_as_asked(hold):
    codes, count, _ = read_groups(hold([3, 0, 3]), "groups", 3, count=4)
    assert (codes.tolist(), count) == ([3, 0, 3], 4)
    codes, count, _ = read_groups(hold([3, 0, 3]), "groups", 3)
    assert (codes.tolist(), count) == ([1, 0, 1], 2)


def test_a_categorical_of_numbers_holds_labels():
    assert read_groups(pd.Categorical([1954, 1935]), "groups", 2, count=2).codes.tolist() == [1, 0]


@pytest.mark.parametrize("bad", [-1, 0.5, 2**40, None])
def test_a_bad_code_is_an_error_unless_its_row_is_masked(bad):
    with pytest.raises(ValueError, match=r"groups has \S+ in row 1"):
        read_groups([1, bad], "groups", 2, count=2)
    assert read_groups([1, bad], "groups", 2, np.array([1.0, 0.0]), 2).codes.tolist() == [1, 2]


def test_traced_labels_are_ranked_and_traced_codes_checked():
    values = np.array([7.0, 1.0, np.nan, 7.0, 0.5])
    assert jax.jit(lambda v: read_labels(v, "by", 5).codes)(values).tolist() == [2, 1, 5, 2, 0]
    codes = jax.jit(lambda v: read_groups(v, "groups", 5, count=3).codes)(values)
    assert codes.tolist() == [3, 1, 3, 3, 3]


def test_ways_are_named_for_messages():
    frame = pd.DataFrame({"firm": ["b", "a"], "year": [1, None]})
    for groups in (frame, pl.from_pandas(frame), pd.MultiIndex.from_frame(frame)):
        (first, firm), (second, year) = split_ways(groups, "groups", 2).items()
        assert read_labels(firm, first, 2).codes.tolist() == [1, 0]
        with pytest.raises(ValueError, match="column 'year' of groups has no label"):
            read_labels(year, second, 2)


def test_a_multiindex_is_as_many_columns_as_it_has_levels():
    index = pd.MultiIndex.from_product([["a", "b"], [1, 2]])
    with pytest.raises(ValueError, match=r"groups must have shape \(4,\).*not \(4, 2\)"):
        read_labels(index, "groups", 4)


def test_a_way_is_nested_in_another_only_if_its_last_row_is_too():
    inner = np.arange(20_000) // 4
    outer = inner // 10
    assert is_nested(inner, outer)
    assert not is_nested(outer, inner)
    outer[-1] = 0
    assert not is_nested(inner, outer)
