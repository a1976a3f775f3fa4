"""Labels as people hold them, rows that do not exist, errors, and files."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import linreg_fn as lr
from panel.support import N, assert_close, make_panel

X, Y, Z, GROUPS, WEIGHTS = make_panel(masked=False)
FIRST, SECOND = GROUPS.T
TEXT = np.array([f"firm {code}" for code in FIRST], object)
DATES = np.datetime64("2020-01-01") + 7 * SECOND
CALLS = {
    "demean": lambda y, groups, **options: lr.demean(y, groups, **options),
    "group_effects": lambda y, groups, **options: lr.group_effects(y, groups, **options)[-1],
    "fit_effects": lambda y, groups, **options: lr.fit_effects(X, y, groups, **options).coef,
    "fit_iv": lambda y, groups, **options: lr.fit_iv(X, y, Z, groups=groups, **options).coef,
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def changed(values, row, value):
    values = values.astype(np.result_type(values, np.asarray(value)))
    values[row] = value
    return values


@pytest.mark.parametrize(
    "labels",
    [
        GROUPS.tolist(),
        GROUPS.astype(np.uint8),
        10**15 * GROUPS - 7,
        GROUPS + 0.5,
        GROUPS.astype(str),
        list(zip(TEXT, DATES.tolist(), strict=True)),
        pd.DataFrame({"firm": TEXT, "day": DATES}),
        pd.DataFrame({"firm": pd.Categorical(TEXT), "day": pd.Categorical(SECOND - 5)}),
        pd.MultiIndex.from_arrays([TEXT, DATES]),
        pl.DataFrame({"firm": pl.Series(list(TEXT), dtype=pl.Categorical), "day": DATES}),
    ],
    ids=[
        "list",
        "bytes",
        "ids",
        "floats",
        "text",
        "pairs",
        "frame",
        "categories",
        "index",
        "polars",
    ],
)
def test_labels_of_any_kind_are_their_ranks(labels):
    ranks = np.column_stack([np.unique(way, return_inverse=True)[1] for way in GROUPS.T])
    for call in CALLS.values():
        np.testing.assert_array_equal(call(Y, labels), call(Y, ranks))


@each_call
@pytest.mark.parametrize(
    "labels",
    [changed(TEXT, 4, None), changed(FIRST, 4, np.nan), changed(DATES, 4, np.datetime64("NaT"))],
    ids=["text", "numbers", "dates"],
)
def test_a_live_row_needs_its_label(call, labels):
    with pytest.raises(ValueError, match="column 'firm' of groups has no label for row 4"):
        call(Y, pd.DataFrame({"day": SECOND, "firm": labels}))


@each_call
def test_a_dead_row_may_hold_anything(call):
    weights = changed(WEIGHTS, 4, 0)
    found = call(changed(Y, 4, np.nan), changed(GROUPS, 4, np.nan), weights=weights)
    expected = np.asarray(call(Y, GROUPS, weights=weights))
    assert_close(found, changed(expected, 4, 0) if len(expected) == N else expected)


def test_a_dead_row_takes_the_effects_that_live_rows_determine():
    groups = [[0, 0], [0, 1], [1, 0], [2, 2], [1, 1], [2, 1], [3, 0]]
    weights = [1, 1, 1, 1, 0, 0, 0]
    assert_close(lr.demean([1, 2, 4, 9, 7, 7, 7], groups, weights=weights), [0, 0, 0, 0, 2, 0, 0])


@each_call
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": changed(Y, 3, np.inf)}, "inf in row 3"),
        ({"weights": changed(WEIGHTS, 5, -1)}, "not negative, but row 5"),
        ({"weights": np.zeros(N)}, "no live row"),
        ({"groups": GROUPS[1:]}, r"groups must have shape \(60,\), or \(60, q\)"),
        ({"groups": GROUPS.T}, r"not \(2, 60\)"),
        ({"num_groups": 6}, "column 1 of groups has .*num_groups is 6"),
        ({"num_groups": (6, 10, 3)}, "one for each of the 2 columns"),
        ({"num_groups": 0}, "num_groups must be from 1"),
        ({"num_groups": 2**24}, "num_groups must be from 1"),
    ],
)
def test_faults_are_named(call, change, message):
    with pytest.raises(ValueError, match=message):
        call(**{"y": Y, "groups": GROUPS} | change)


@each_call
def test_traced_codes_need_their_number(call):
    with pytest.raises(ValueError, match="num_groups is needed"):
        jax.jit(call)(Y, GROUPS)


@pytest.mark.parametrize(
    ("z", "options", "message"),
    [
        (Z[:, 0], {}, "fewer instruments than regressors: z has 1 column, and x has 2"),
        (Z[1:], {}, r"z must have shape \(60,\) or \(60, m\)"),
        (changed(Z, (2, 1), np.nan), {}, r"NaN\) in row 2.* of z"),
        (Z, {"num_groups": 3}, "num_groups was given without groups"),
    ],
)
def test_faults_of_instruments_are_named(z, options, message):
    with pytest.raises(ValueError, match=message):
        lr.fit_iv(X, Y, z, **options)


def test_rows_in_another_order_are_refused():
    with pytest.raises(ValueError, match="index"):
        lr.fit_effects(X, pd.Series(Y), pd.Series(TEXT).iloc[::-1])


@pytest.mark.slow
def test_a_chain_too_long_to_converge_is_a_fault():
    i = np.arange(2 * 20_500)
    groups, y = np.column_stack([i // 2, (i + 1) // 2]), np.sin(i)
    with pytest.raises(ValueError, match="did not converge"):
        lr.demean(y, groups)
    model = jax.jit(lambda y: lr.fit_effects(np.zeros_like(i), y, groups))(y)
    assert model.status == lr.Status.NOT_CONVERGED
    assert np.isnan(model.coef).all()


@pytest.mark.parametrize(
    "fit",
    [
        lambda x: lr.fit_effects(x, Y, GROUPS, weights=WEIGHTS),
        lambda x: lr.fit_iv(x, Y, Z, weights=WEIGHTS),
        lambda x: lr.fit_iv(x, Y, Z, groups=GROUPS, weights=WEIGHTS),
    ],
    ids=["effects", "instruments", "both"],
)
def test_a_saved_fit_is_the_same_kind_of_fit(fit, tmp_path):
    model = fit(pd.DataFrame(X, columns=["tenure", "school"]))
    lr.save(tmp_path / "model.npz", model)
    for again in (lr.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert jax.tree.structure(again) == jax.tree.structure(model)
        jax.tree.map(np.testing.assert_array_equal, again, model)
        assert repr(lr.infer(again)) == repr(lr.infer(model))
        with pytest.raises(ValueError, match="leverage"):
            lr.influence(again, X, Y, weights=WEIGHTS)


@pytest.mark.skipif(lr.engine() == "portable", reason="the portable engine is compiled")
def test_a_concrete_call_at_a_new_shape_compiles_nothing(caplog):
    def call_all(n):
        x, y, z, groups = np.column_stack([X, FIRST])[:n], Y[:n], Z[:n], GROUPS[:n]
        lr.demean(jax.device_put(x), jax.device_put(groups))
        lr.group_effects(x, groups)
        lr.fit_iv(x, y, z)
        with pytest.warns(lr.RankWarning):
            lr.fit_iv(x, y, z, groups=groups)

    call_all(N - 1)
    with jax.log_compiles():
        call_all(N - 2)
    assert "Compiling" not in caplog.text
