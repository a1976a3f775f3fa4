"""`counts`, `unit` and `time`, and the terms that go by time."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from linreg_fn.formula import lm


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (
            "y ~ scale(x) + g + poly(z, 2) + bs(u, df=4) + I(w - w.median())",
            {"covariance": "HC3", "weights": "size"},
        ),
        ("y ~ x | firm + year", {"cluster": "state"}),
        ("y ~ x | firm | w ~ z + u", {"covariance": "HC1"}),
    ],
)
def test_counts_are_repeated_rows(panel, formula, options):
    data = panel.assign(n=np.r_[2, 0, 0, 0, 0, 1, 0, 0, 0, 0, np.arange(50) % 4])
    short = lm(formula, data, counts="n", **options)
    long = lm(formula, data.iloc[np.repeat(np.arange(60), data.n)], **options)
    assert_allclose(short.tidy().iloc[:, 1:], long.tidy().iloc[:, 1:], 1e-9)
    for name, value in long.statistics.items():
        assert_allclose(short.statistics[name], value, 1e-9, err_msg=name)
    assert_allclose(np.repeat(short.fitted, data.n[short.rows]), long.fitted, 1e-9)


def test_given_time_the_order_of_rows_changes_no_statistic(panel):
    first, second = (
        lm("y ~ x", data, unit="firm", time="year").statistics
        for data in (panel, panel.sort_values("x"))
    )
    assert dict(first) == pytest.approx(dict(second), 1e-12)


PANEL = {"unit": "firm", "time": "year", "missing": "drop"}


def test_a_lag_stays_within_its_unit(frame):
    columns = {"u": [0] * 4 + [1] * 4, "t": [1, 2, 3, 4] * 2, "x": [1, 2, 4, 9, 3, 1, 2, 5]}
    data = frame(columns | {"y": [0, 2, 4, 8, 1, 7, 3, 5]})
    model = lm("y ~ lag(x) | u", data, unit="u", time="t", missing="drop")
    assert_allclose(model.inference.estimate, [2])
    with pytest.raises(ValueError, match=r"unit=.*time="):
        lm("y ~ lag(x) | u", data, missing="drop")


@pytest.mark.parametrize(
    ("times", "used"),
    [
        ([1990, 1995, 2005, 2010, 2015], [1, 3, 4]),
        ([1990.0, 1995.0, 2005.0, 2010.0, 2015.0], [1, 3, 4]),
        (["8", "9", "11", "12", "13"], [1, 3, 4]),
        (pd.Categorical([8, 9, 11, 12, 13]), [1, 3, 4]),
        (np.int8([-120, -80, 0, 40, 80]), [1, 3, 4]),
        (np.uint64([1, 2, 4, 5, 6]) + np.uint64(2**63), [1, 3, 4]),
        (["2000Q4", "2001Q1", "2001Q2", "2001Q4", "2002Q1"], [1, 2, 3, 4]),
        ([0.5, 1, 7, 8, 9], [1, 2, 3, 4]),
        (pd.to_datetime(["2020-01", "2020-02", "2020-05", "2020-06", "2021-01"]), [1, 2, 3, 4]),
        (pd.Categorical([*"zyxba"], [*"zyxcba"]), [1, 2, 3, 4]),
    ],
)
def test_whole_times_have_gaps_and_others_are_ranked(times, used):
    data = pd.DataFrame({"t": times, "x": [1, 4, 2, 8, 5], "y": [0, 1, 4, 2, 8]})[::-1]
    model = lm("y ~ lag(x)", data, time="t", missing="drop")
    assert np.flatnonzero(model.rows[::-1]).tolist() == used
    assert_allclose(model.inference.estimate, [0, 1], atol=1e-13)
    assert_allclose(model.predict(data[:1]), [8])


def test_new_rows_find_their_past_in_the_fit_unless_they_bring_it(panel):
    model = lm("y ~ 0 + lag(x)", panel, **PANEL)
    new = pd.DataFrame({"firm": ["f00", "f00", "f01", "new"], "year": [2006, 2007, 2008, 2006]})
    expected = model.fit.coef[0] * np.array([panel.x.iloc[4], 7, np.nan, np.nan])
    assert_allclose(model.predict(new.assign(x=7)), expected)


def test_a_lag_reads_a_dropped_row_but_none_of_weight_zero(panel):
    row = np.arange(60)
    data = panel.assign(y=panel.y.where(row != 1), size=1 * (row != 7))
    model = lm("y ~ lag(x)", data, weights="size", **PANEL)
    assert np.flatnonzero(~model.rows[:10]).tolist() == [0, 1, 5, 7, 8]


def test_a_lag_may_instrument_its_own_variable(panel):
    data = panel.assign(before=panel.groupby("firm").w.shift().to_numpy())
    lagged, by_hand = (lm(f"y ~ x | w ~ {z}", data, **PANEL) for z in ("lag(w)", "before"))
    assert_allclose(lagged.inference.estimate, by_hand.inference.estimate)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"unit": "firm"}, "unit needs time"),
        ("y ~ x", {"time": "year"}, "Row 5 repeats the year 2001.*pass unit"),
        ("y ~ x", {"unit": "state", "time": "year"}, "repeats the state 0 and year 2001"),
        ("y ~ x", {"time": np.ones(60)}, "time must name a column"),
        ("y ~ x", {"counts": "size"}, "whole numbers"),
        ("y ~ x", {"counts": "state", "lags": 1}, "counts cannot go with lags"),
        ("y ~ lag(x)", {"counts": "state"}, "counts cannot go with lag"),
        ("y ~ I(x.rank())", {"counts": "state"}, "would not see their counts"),
        ("y ~ x | firm", {"lags": 1}, "unit=.*time="),
        ("diff(y) ~ x | firm", {}, "unit=.*time="),
        ("y ~ lead(x)", {"cluster": "firm"}, "unit=.*time="),
        ("y ~ I(x.shift()) | firm", {}, "unit=.*time="),
        ("y ~ I(x.shift())", PANEL, "Use lag, lead or diff"),
    ],
)
def test_what_has_no_order_in_time_is_refused(panel, formula, options, message):
    with pytest.raises(ValueError, match=message):
        lm(formula, panel, **options)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("at", [0, 1, 4])
def test_lags_and_event_studies_agree_with_fixest(reference, at, library):
    expected = json.loads((reference / "models" / "panels.json").read_text())["fits"][at]
    data = pd.read_csv(reference / expected["data"]).sample(frac=1, random_state=0)
    if "rows" in expected:
        data = data[(data.firm.str.lower().rank(method="dense") + data.year) % 7 != 0]
    options = {name: expected.get(name) for name in ("unit", "time", "cluster")}
    model = lm(expected["formula"], library(data), missing="drop", **options)
    assert model.statistics["n_obs"] == expected["n_obs"]
    for name in ("estimate", "stderr", "p"):
        assert_allclose(getattr(model.inference, name), expected[name], 1e-8)
    if "i(" in expected["formula"]:
        assert list(model.inference.terms) == expected["terms"]


def test_a_combination_that_lost_its_rows_to_a_lag_predicts_nan(panel):
    data = panel.assign(late=panel.year > 2001)
    model = lm("y ~ lag(x) | state:late", data, **PANEL)
    assert np.isnan(model.predict(data)).tolist() == (~data.late).tolist()


@pytest.mark.parametrize(
    "times",
    [
        ["t8", "t9", "t10", "t11", "t12"],
        ["Q42010", "Q12011", "Q22011", "Q32011", "Q42011"],
        ["11/30/1999", "12/31/1999", "01/31/2000", "02/29/2000", "03/31/2000"],
        ["2001 Jan", "2001 Feb", "2001 Mar", "2001 Apr", "2001 May"],
    ],
)
def test_text_that_does_not_sort_as_time_does_is_not_ranked_in_silence(frame, times):
    columns = {"t": times, "x": [1, 4, 2, 8, 5], "y": [0, 1, 4, 2, 8]}
    for formula, options in [("y ~ lag(x)", {}), ("y ~ x", {"lags": 1})]:
        with pytest.warns(UserWarning, match="counts as the period before"):
            lm(formula, frame(columns), time="t", missing="drop", **options)
    data = pd.DataFrame(columns | {"t": pd.Categorical(times, times)})
    model = lm("y ~ lag(x)", data, time="t", missing="drop")
    assert_allclose(model.inference.estimate, [0, 1], atol=1e-13)
