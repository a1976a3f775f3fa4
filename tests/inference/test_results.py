"""What results print, and the columns that they give a data frame."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import linreg_fn as lr
from inference.support import CONTRAST, WEIGHTS, X, Y, fitted

COLUMNS = ["term", "estimate", "stderr", "t", "p", "lower", "upper"]
LINE = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]


def stack(*results):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def results_of(y):
    model = fitted(y=y)
    return [
        lr.infer(model),
        lr.wald_test(model, CONTRAST),
        lr.influence(model, X, y, weights=WEIGHTS),
        lr.ridge_path(X, y, [0.5, 2.0]),
    ]


def test_terms_are_static_names():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    assert lr.infer(fitted(frame)).terms == ("(Intercept)", "a", "b", "c")
    assert jax.eval_shape(lr.infer, fitted(intercept=False)).terms == ("x0", "x1", "x2")


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_any_data_frame_takes_the_columns(library):
    table = lr.infer(fitted())
    columns = table.to_dict()
    assert list(columns) == COLUMNS
    assert all(type(column) is np.ndarray for column in columns.values())
    frame = library(columns)
    assert tuple(np.asarray(frame["term"])) == table.terms
    for name in COLUMNS[1:]:
        np.testing.assert_array_equal(frame[name], getattr(table, name))


def test_terms_vary_fastest_then_outputs_then_members():
    tables = [lr.infer(fitted(y=np.c_[Y, Y**2] + shift)) for shift in range(3)]
    frame = pd.DataFrame(stack(*tables).to_dict())
    assert list(frame) == ["member", "output", *COLUMNS]
    for row, (member, output, term) in zip(frame.itertuples(), np.ndindex(3, 2, 4), strict=True):
        assert (row.member, row.output, row.term) == (member, output, tables[0].terms[term])
        assert row.t == np.asarray(tables[member].t)[term, output]
    assert list(tables[0].to_dict()) == ["output", *COLUMNS]
    nested = stack(stack(*tables), stack(*tables)).to_dict()
    np.testing.assert_array_equal(nested["member"], np.repeat(range(6), 8))


def test_small_results_print_their_numbers():
    model = lr.fit(*LINE)
    # t² = 8 for the slope. The leverage of x is 1/5 + (x − 3)²/10, and the residuals sum to zero.
    assert repr(lr.wald_test(model, [0, 1])) == "WaldTest(f=8, df=1, p=0.0662756)"
    assert repr(lr.influence(model, *LINE)).splitlines()[:3] == [
        "Influence of 5 rows:",
        "row  leverage  studentized  cooks_distance  loo_residual",
        "  0       0.6      -0.2949         0.09375          -0.5",
    ]
    path = lr.ridge_path(pd.DataFrame({"dose": LINE[0]}), LINE[1], [0.0, 10.0])
    header, *rows = (line.split() for line in repr(path).splitlines()[1:])
    assert header == ["step", "ridge", "loo_mse", "intercept", "dose"]
    assert [row[:2] + row[3:] for row in rows] == [
        ["0", "0", "0.4", "0.8"],
        ["1", "10", "1.6", "0.4"],
    ]


@pytest.mark.parametrize("y", [Y, np.c_[Y, -Y]])
def test_every_result_prints_in_any_form(y):
    for result in results_of(y):
        batch = stack(*[result] * 50)
        assert "member" in repr(batch)
        assert ("output" in repr(batch)) == (y.ndim == 2)
        assert len(repr(batch).splitlines()) == 15
        hollow = [jax.tree.map(f, result) for f in (jax.typeof, lambda _: None, lambda _: 0)]
        for text in map(repr, [result, batch, jax.tree.map(lambda a: a[:0], batch), *hollow]):
            assert "Array(" not in text
            assert "dtype=" not in text
    assert stack(*results_of(y)[:1])._repr_html_() is None
