"""Byte orders, metadata and masks inside lists, in every argument.

Each spelling of an argument must give what its plain array gives, which other tests hold to exact
answers.
"""

import ctypes
import pickle
from collections import deque
from contextlib import nullcontext
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest

import linreg_fn as lr
from linreg_fn._data.labels import read_groups, read_labels
from linreg_fn._data.reading import read_table
from linreg_fn._data.rows import Rows
from linreg_fn._native.call import call
from linreg_fn.formula import lm
from linreg_fn.sklearn import LinearRegression

masked = np.ma.masked
X = np.array([[0.0, 1], [1, 0], [2, 2], [3, 1], [4, 5], [5, 2], [6, 7], [7, 3]])
Y = np.array([1.0, 3, 2, 6, 5, 9, 7, 12])
W = np.array([1.0, 2, 1, 3, 1, 2, 1, 1])
G = np.array([3, 3, 3, 3, 1, 1, 1, 1])
DAYS = np.datetime64("2020-01-01", "s") + np.arange(8) * np.timedelta64(1, "D")
native_only = pytest.mark.skipif(lr.engine() == "portable", reason="needs the native engine")


def swapped(a):
    return np.asarray(a).astype(np.asarray(a).dtype.newbyteorder())


def explicit(a):
    return np.asarray(a).view(np.asarray(a).dtype.newbyteorder().newbyteorder())


def with_metadata(a):
    a = np.asarray(a)
    return a if a.dtype.kind == "M" else a.view(np.dtype(a.dtype, metadata={"unit": "m"}))


def in_pandas(spell):
    def spelled(a):
        return {0: np.asarray, 1: pd.Series, 2: pd.DataFrame}[np.ndim(a)](spell(a))

    return spelled


SPELLINGS = {
    "swapped": swapped,
    "explicit": explicit,
    "metadata": with_metadata,
    "swapped, masked": lambda a: np.ma.array(swapped(a)),
    "swapped, in pandas": in_pandas(swapped),
    "explicit, in pandas": in_pandas(explicit),
    "swapped rows": lambda a: [np.ma.array(swapped(row)) for row in a] if np.ndim(a) else a,
}


def model():
    return lr.fit(X, Y)


def table(s):
    return {"a": s(X[:, 0]), "y": s(Y), "g": s(G), "w": s(W)}


# These compile nothing on the portable engine but the one shape of a small `fit`.
LIGHT = {
    "fit": lambda s: lr.fit(s(X), s(Y), weights=s(W), ridge=s([1.0, 2]), columns=s([True, True])),
    "integers": lambda s: lr.fit(s(X.astype(int)), s(Y.astype(np.int16)), ridge=s(0.5)),
    "normal_equation": lambda s: lr.normal_equation(s(X), s(Y)),
    "predict": lambda s: (lr.predict(model(), s(X)), lr.predict(s([1.0, 2]), s(X))),
    "objective": lambda s: (lr.gradient(s([1.0, 2]), s(X), s(Y)), lr.hessian(s(X))),
    "design_matrix": lambda s: lr.design_matrix(s(X), degree=2),
    "metrics": lambda s: lr.r2(s(Y), s(W), weights=s(W)),
    "infer": lambda s: lr.infer(model(), covariance=s(np.eye(3)), df=s(4), level=s(0.9)),
    "wald_test": lambda s: lr.wald_test(model(), s(np.eye(3)[1:])),
    "clusters": lambda s: lr.cluster_covariance(model(), s(X), s(Y), s(G)),
    "lags": lambda s: lr.hac_covariance(model(), s(X), s(Y), lags=s(2)),
    "interval": lambda s: lr.predict_interval(model(), s(X), weights=s(W)),
    "ridge_path": lambda s: lr.ridge_path(s(X), s(Y), s([1.0, 2])),
    "estimator": lambda s: LinearRegression().fit(s(X), s(Y), s(W)).predict(s(X)),
    "split": lambda s: np.asarray(lr.train_test_split(jax.random.key(0), s(X))[0], float),
}
HEAVY = {
    "counts": lambda s: lr.fit(X, Y, weights=lr.Counts(s(G), s(W))),
    "traced": lambda s: jax.jit(lambda y: lr.fit(s(X), y, weights=s(W)))(Y),
    "labels": lambda s: (m := lr.fit_groups(s(X), s(Y), s(G)), m.labels, m[s([1, 0])]),
    "codes": lambda s: lr.fit_groups(X, Y, s(G), num_groups=4),
    "dates as labels": lambda s: lr.fit_groups(X, Y, s(DAYS[G])),
    "times": lambda s: lr.fit_trailing(X, Y, times=s(np.arange(8)), by=s(G), window=s(3.5)),
    "dates": lambda s: lr.fit_trailing(X, Y, times=s(DAYS), window=np.timedelta64(4, "D")),
    "summary": lambda s: lr.solve(lr.discount(lr.summarize(s(X), s(Y)), s(0.5)), ridge=s(1.0)),
    "stream": lambda s: lr.fit_stream([(s(X), s(Y), s(W))]),
    "effects": lambda s: lr.group_effects(s(Y), s(np.c_[G, np.arange(8) % 2])),
    "instruments": lambda s: lr.fit_iv(s(X), s(Y), s(X * X)),
    "bounds": lambda s: lr.fit_bounded(X, Y, lower=s([0.0, 0]), equal=(s([[1.0, 1]]), s([2.0]))),
    "folds": lambda s: lr.lasso_path(s(X), s(Y), s([1.0, 0.1]), folds=s(G)),
    "formula": lambda s: lm("y ~ a | g", table(s), weights="w").fit,
    "categories": lambda s: lm("y ~ a + C(g)", table(s)).fit,
}
CALLS = [
    *(pytest.param(run, id=name) for name, run in LIGHT.items()),
    *(
        pytest.param(run, id=name, marks=[pytest.mark.slow] * (lr.engine() == "portable"))
        for name, run in HEAVY.items()
    ),
]


@pytest.mark.parametrize("run", CALLS)
def test_every_argument_may_have_any_byte_order_or_metadata(run):
    expected = jax.tree.leaves(run(np.asarray))
    for name, spell in SPELLINGS.items():
        for found, plain in zip(jax.tree.leaves(run(spell)), expected, strict=True):
            np.testing.assert_array_equal(found, plain, name, strict=True)


def test_an_array_from_ctypes_fits_and_spoils_no_later_fit():
    x, y = (np.ctypeslib.as_array((ctypes.c_double * 3)(*a)) for a in ([0, 1, 2], [1, 3, 5]))
    for given in (x, y), (np.arange(3.0), 1 + 2 * np.arange(3.0)):
        found = lr.fit(*given)
        assert (found.intercept, *found.coef) == (1, 2)


@pytest.mark.parametrize(
    "spell", [explicit, with_metadata, lambda a: pickle.loads(pickle.dumps(a))]
)
def test_only_a_foreign_byte_order_is_copied(spell, dtype):
    given = spell(X.astype(dtype))
    values = read_table(given, "x").values
    assert values.dtype is dtype
    assert np.shares_memory(values, given)


@native_only
@pytest.mark.parametrize(("spell", "n"), [(explicit, 5), (with_metadata, 6), (swapped, 7)])
def test_no_spelling_of_a_dtype_stays_in_a_kernels_plan(spell, n):
    def coef(spell):
        rows = Rows(spell(X[:n]), spell(X[:n] @ [[2.0], [3]]))
        given = SimpleNamespace(rows=rows, ridge=None, intercept=True, small=False)
        return call("solve_rows", given, {"m": 2})["coef"]

    with pytest.raises(ValueError, match="dtype") if spell is swapped else nullcontext():
        assert coef(spell).dtype is np.dtype(float)
    np.testing.assert_array_equal(coef(np.asarray), [[2], [3]])


def hidden(value):
    return np.ma.array(value, mask=True)


ROWS = [np.ma.array([a]) for a in (0.0, 1.0, 2.0)]
WITH_A_MASK = {
    "rows": [*ROWS, hidden([99.0])],
    "a tuple": (*ROWS, hidden([99.0])),
    "a deque": deque([*ROWS, hidden([99.0])]),
    "one masked row": [[0], (1,), np.array([2]), hidden([99])],
    "the constant": [0, 1, 2, masked],
    "the constant in a row": [[0], [1], [2], (masked,)],
    "a scalar in a row": [[0], [1], [2], [hidden(99)]],
    "objects": np.array([0, 1, 2, None], object),
}
WITH_A_MASK["objects"][3:] = np.fromiter([masked], object)


@pytest.mark.parametrize("x", WITH_A_MASK.values(), ids=WITH_A_MASK)
def test_a_masked_entry_of_a_list_is_missing(x):
    with pytest.raises(ValueError, match="row 3"):
        lr.fit(x, [1, 3, 5, 7])
    found = lr.fit(x, [1, 3, 5, 70], weights=[1, 1, 1, 0])
    assert (found.intercept, *found.coef) == (1, 2)


def test_masks_are_found_at_any_depth_and_keep_the_dtype():
    row = np.ma.array(np.float32([1, 2]), mask=[False, True])
    values = read_table([[[row], [(masked, np.float32(3))]]], "x").values
    expected = np.float32([[[[1, np.nan]], [[np.nan, 3]]]])
    np.testing.assert_array_equal(values, expected, strict=True)


def test_a_list_may_hold_tracers_beside_masks():
    values = jax.jit(lambda a: read_table([[a, masked], hidden([1.0, 2])], "x").values)(5.0)
    np.testing.assert_array_equal(values, [[5, np.nan], [np.nan, np.nan]])


def test_a_ragged_or_endless_list_is_refused():
    endless = []
    endless.append(endless)
    for x in [np.ma.array([1.0]), hidden([1.0, 2])], endless:
        with pytest.raises(ValueError, match="not a rectangular array"):
            read_table(x, "x")


@pytest.mark.parametrize(
    "labels", [[2**60, 2**60 + 1], ["a", "b"], [0.5, 1.5], [False, True], list(DAYS[:2])]
)
def test_a_masked_label_is_missing_and_changes_no_other(labels):
    for last in masked, hidden(labels[0]):
        codes, count, levels = read_labels([*labels, last], "groups", 3, np.array([1, 1, 0]))
        assert (codes.tolist(), count, list(levels)) == ([0, 1, 2], 2, labels)
        with pytest.raises(ValueError, match="no label for row 2"):
            read_labels([*labels, last], "groups", 3)


def test_a_masked_code_is_no_code():
    with pytest.raises(ValueError, match="row 2"):
        read_groups([0, 1, hidden(0)], "groups", 3, count=2)


def last_masked(a):
    """A list whose last entry hides a value that would do."""
    return [*a[:-1], hidden(a[-1])]


REFUSED = {
    "y": lambda m: lr.fit(X, m(Y)),
    "weights": lambda m: lr.fit(X, Y, weights=m(W)),
    "counts": lambda m: lr.fit(X, Y, weights=lr.Counts(m(G))),
    "ridge": lambda m: lr.fit(X, Y, ridge=m([1.0, 1.0])),
    "columns": lambda m: lr.fit(X, Y, columns=m([True, True])),
    "groups": lambda m: lr.fit_groups(X, Y, m(G)),
    "two ways": lambda m: lr.cluster_covariance(model(), X, Y, m(np.c_[G, G])),
    "num_groups": lambda _: lr.fit_groups(X, Y, G, num_groups=hidden(4)),
    "times": lambda m: lr.fit_trailing(X, Y, times=m(np.arange(8)), window=3),
    "dates": lambda m: lr.fit_trailing(X, Y, times=m(DAYS), window=np.timedelta64(3, "D")),
    "halflife": lambda _: lr.fit_trailing(X, Y, halflife=hidden(3.0)),
    "metric": lambda m: lr.mse(m(Y), Y),
    "hessian": lambda m: lr.hessian(m(X)),
    "estimator's X": lambda m: LinearRegression().fit(m(X), Y),
    "estimator's y": lambda m: LinearRegression().fit(X, np.ma.array(Y, mask=Y > 10)),
    "estimator's new rows": lambda m: LinearRegression().fit(X, Y).predict(m(X)),
    "estimator's score": lambda m: LinearRegression().fit(X, Y).score(X, m(Y)),
    "formula": lambda m: lm("y ~ a", {"a": m(X[:, 0]), "y": Y}),
    "member": lambda m: jax.tree.map(lambda a: a[None], model())[m([0])],
}


@pytest.mark.parametrize("run", REFUSED.values(), ids=REFUSED)
def test_no_argument_reads_what_a_mask_hides(run):
    with pytest.raises((ValueError, TypeError), match=r"(?i)nan|missing|mask"):
        run(last_masked)


def test_a_masked_row_stays_masked_in_a_split_and_predicts_nan():
    parts = lr.train_test_split(jax.random.key(0), last_masked(X))
    assert sum(np.ma.count_masked(part) for part in parts) == 2
    assert np.isnan(lr.predict(model(), last_masked(X))).tolist() == [False] * 7 + [True]
