"""Each label of a saved fit comes back equal, or `save` says why it would not."""

import enum
import sys
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import linreg_fn as lr
from storage.samples import X, Y
from storage.test_files import rewritten

OSLO = ZoneInfo("Europe/Oslo")
# Clocks went back that night, so the last two are both half past two.
NIGHT = pd.date_range("2024-10-26 23:30:00.000000001", periods=3, freq="h", tz="UTC")


def objects(*labels):
    return np.fromiter(labels, object, len(labels))


COLUMNS = {
    "text": np.array(["öl", "", "a\0b"]),
    "text-with-a-null-at-its-end": objects("a", "a\0", "\ud800"),
    "bytes": np.array([b"\xff", b"", b"a"]),
    "bytes-with-a-null-at-their-end": objects(b"a", b"a\0", b"\xff"),
    "int8": np.int8([-128, 0, 127]),
    "uint64": np.uint64([0, 2**63 + 1, 2**64 - 1]),
    "big": objects(-(10**30), 1, 10**30 + 1),
    "float": np.array([0.1, 5e-324, np.inf]),
    "float16": np.float16([0.1, 1, 2]),
    "bool": np.array([True, False, True]),
    "days": np.array([0, 1, 10**6], "M8[D]"),
    "nanoseconds": np.array([1, 2, 10**18 + 1], "m8[ns]"),
    "date": objects(date.min, date(2024, 2, 29), date.max),
    "time": objects(time(1), time(1, 2, 3, 4), time(23, tzinfo=UTC)),
    "timedelta": objects(timedelta.min, timedelta(microseconds=1), timedelta(3)),
    "datetime": objects(
        datetime(2024, 10, 27, 2, 30, tzinfo=OSLO, fold=1),
        datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=-3.5))),
        datetime(2024, 1, 1, microsecond=1),
    ),
    "decimal": objects(Decimal("1.10"), Decimal("1e-40"), Decimal(10**40 + 1)),
    "tuple": objects(("a", 1), ("a", (date(2024, 1, 1), None)), (np.int16(3), np.str_("b"))),
    "mixed": objects(1, "1", 0.1),
    "others": objects(Fraction(1, 3), UUID(int=5), True),
    "pandas-zone": pd.Series(NIGHT.tz_convert("Europe/Oslo")),
    "pandas-utc": pd.Series(NIGHT),
    "pandas-mixed": objects(pd.Timestamp("2024-01-01"), pd.Timedelta(1), "total"),
    "pandas-period": pd.Series(pd.period_range("2024Q1", periods=3, freq="Q")),
    "pandas-cut": pd.cut(pd.Series([0.1, 0.5, 0.9]), 3),
    "polars-decimal": pl.Series([Decimal("0.10"), Decimal("0.20"), Decimal("0.30")]),
}


def fitted(column):
    rows = np.arange(12) % 3
    return lr.fit_groups(X, Y, column.iloc[rows] if hasattr(column, "iloc") else column[rows])


@pytest.mark.parametrize("name", COLUMNS)
def test_labels_come_back_for_a_batch_a_slice_and_a_member(name, tmp_path):
    models = fitted(COLUMNS[name])
    for model in (models, models[1:], models[:0], models[-1], models[np.array([[0], [1]])]):
        lr.save(tmp_path / "a", model)
        again = lr.load(tmp_path / "a").labels
        assert (again.shape, again.dtype) == (model.labels.shape, model.labels.dtype)
        for new, old in zip(again.flat, model.labels.flat, strict=True):
            assert (new, type(new), str(new)) == (old, type(old), str(old))


def test_64_bit_labels_stay_whole_with_x64_off(x64_off, tmp_path):
    labels = COLUMNS["uint64"]
    lr.save(tmp_path / "a", lr.fit_groups(np.float32(X), np.float32(Y), np.tile(labels, 4)))
    np.testing.assert_array_equal(lr.load(tmp_path / "a").labels, labels, strict=True)


class Size(enum.IntEnum):
    SMALL = 1


class Seasonal(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=moment.month)


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        (Size.SMALL, "holds no Size"),
        (("a", frozenset()), "holds no frozenset"),
        (("a", np.nan), "would not come back equal"),
        (datetime(2024, 1, 1, tzinfo=Seasonal()), "neither a name nor a fixed offset"),
        (jnp.bfloat16.dtype.type(1), "holds no bfloat16"),
    ],
)
def test_another_label_is_refused_with_the_remedy(label, cause, tmp_path):
    models = fitted(objects("a", "b", label))
    with pytest.raises(ValueError, match=rf"Cannot save.*{cause}.*labels=.*pickle"):
        lr.save(tmp_path / "a", models)
    assert not list(tmp_path.iterdir())
    lr.save(tmp_path / "a", replace(models, labels=None))
    assert lr.load(tmp_path / "a").labels is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": np.arange(3)}, "two sets of labels"),
        ({"label_objects": None, "labels": np.arange(2)}, r"labels is int64 \(2,\)"),
        ({"label_objects": None, "labels": objects(1, 2, 3)}, "not numbers or text"),
        ({"label_objects": np.arange(3)}, "not text"),
        ({"label_objects": ["1", "2", "["]}, "labels cannot be rebuilt"),
        ({"label_objects": ["1", "2", "{}"]}, "labels cannot be rebuilt"),
        ({"label_objects": ["1", "2", '["set", 1]']}, "labels cannot be rebuilt"),
    ],
)
def test_other_arrays_of_labels_are_refused(changes, message, tmp_path):
    lr.save(tmp_path / "a", fitted(COLUMNS["mixed"]))
    with pytest.raises(ValueError, match=rf"b\.npz.*{message}"):
        lr.load(rewritten(tmp_path / "a", tmp_path / "b.npz", **changes))


def test_labels_of_pandas_say_that_they_need_it(monkeypatch, tmp_path):
    lr.save(tmp_path / "a", fitted(COLUMNS["pandas-period"]))
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ValueError, match=r"labels cannot be rebuilt.*pandas"):
        lr.load(tmp_path / "a")
