"""`design`, `influence` and `vif` of a model, against dense algebra and refits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linreg_fn import RankWarning
from linreg_fn.formula import lm


def dummies(labels):
    return pd.get_dummies(labels, dtype=float).to_numpy()


def left_of(a, on, weights):
    """√weight times the residuals of `a`."""
    a, on = (np.sqrt(weights)[:, None] * np.reshape(each, (len(weights), -1)) for each in (a, on))
    return a - on @ np.linalg.lstsq(on, a)[0]


def generalised_factors(x, blocks):
    """As car has them, from the correlations of the estimates."""
    covariance = np.linalg.inv(x.T @ x)
    r = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    rests = [np.setdiff1d(range(len(r)), own) for own in blocks]
    return [
        np.linalg.det(r[np.ix_(own, own)]) * np.linalg.det(r[np.ix_(rest, rest)]) / np.linalg.det(r)
        for own, rest in zip(blocks, rests, strict=True)
    ]


def test_the_design_has_the_terms_of_the_table_in_the_rows_used(frame):
    data = frame({"y": [1, 3, None, 8, 4], "x": [1, 2, 3, 4, 8], "g": list("pqpqp")})
    model = lm("y ~ log2(x) + g", data, missing="drop")
    assert type(model.design) is type(model.influence()) is type(model.vif()) is type(data)
    expected = {"(Intercept)": [1, 1, 1, 1], "log2(x)": [0, 1, 2, 3], "g[T.q]": [0, 1, 1, 0]}
    assert model.design.shape == (4, 3)
    for term, column in expected.items():
        assert_array_equal(model.design[term], column)


def test_frames_of_rows_keep_their_index_and_share_nothing(panel):
    data = panel.assign(x=panel.x.where(panel.u > -1))
    model = pickle.loads(pickle.dumps(lm("y ~ x", data, missing="drop")))
    assert model.design.index.equals(data.dropna().index)
    assert model.influence().index.equals(data.dropna().index)
    design = model.design
    design.iloc[0, 1] = 99
    assert model.design.iloc[0, 1] != 99


def test_the_design_beside_effects_and_instruments_is_the_regressors_themselves(panel):
    design = lm("y ~ x | firm | w ~ z", panel, weights="size").design
    assert design.equals(panel[["w", "x"]])
    assert lm("y ~ 1 | firm", panel).design.shape == (60, 0)


def test_influence_is_what_leaving_a_row_out_does(panel):
    data = panel.assign(size=panel["size"].where(np.arange(60) != 3, 0))
    table = lm("y ~ x + z", data, weights="size", cluster="firm").influence()
    assert list(table) == ["leverage", "studentized", "cooks_distance", "loo_residual"]
    data = data[data["size"] > 0]
    root = np.sqrt(data["size"].to_numpy())
    x, y = root[:, None] * np.c_[np.ones(59), data.x, data.z], root * data.y.to_numpy()
    coef, (rss,) = np.linalg.lstsq(x, y)[:2]
    for row in range(59):
        others = np.arange(59) != row
        without, (left,) = np.linalg.lstsq(x[others], y[others])[:2]
        h, miss = x[row] @ np.linalg.solve(x.T @ x, x[row]), y[row] - x[row] @ without
        cooks = np.sum((x @ (coef - without)) ** 2) / (3 * rss / 56)
        studentized = miss * np.sqrt((1 - h) / (left / 55))
        assert_allclose(table.iloc[row], [h, studentized, cooks, miss / root[row]], 1e-9)


@pytest.mark.parametrize("weights", [None, "size"])
def test_counts_give_the_diagnostics_of_repeated_rows(panel, weights):
    data = panel.assign(n=np.arange(60) % 4).reset_index(drop=True)
    model = lm("y ~ x + g", data, counts="n", weights=weights)
    repeated = lm("y ~ x + g", data.loc[data.index.repeat(data.n)], weights=weights)
    assert_allclose(model.influence().loc[repeated.design.index], repeated.influence(), 1e-9)
    assert_allclose(model.vif().vif, repeated.vif().vif, 1e-12)


@pytest.mark.parametrize("formula", ["y ~ x | firm", "y ~ x | w ~ z"])
def test_influence_needs_leverages(panel, formula):
    with pytest.raises(ValueError, match=r"influence needs leverages.*C\(year\)"):
        lm(formula, panel).influence()


@pytest.mark.parametrize("effects", ["", "| firm + year"])
@pytest.mark.parametrize("instrumented", [False, True])
def test_vif_is_the_generalised_factor(panel, effects, instrumented):
    formula = f"y ~ x + g {effects} | w ~ z + u" if instrumented else f"y ~ w + x + g {effects}"
    table = lm(formula, panel, weights="size", cluster="firm").vif()
    assert (list(table.term), list(table.df)) == (["w", "x", "g"], [1, 1, 2])
    absorbed = np.c_[dummies(panel.firm), dummies(panel.year)] if effects else np.ones(60)
    weights, exogenous = panel["size"].to_numpy(), np.c_[panel.x, dummies(panel.g)[:, 1:]]
    x = left_of(np.c_[panel.w, exogenous], absorbed, weights)
    if instrumented:
        x -= left_of(
            np.c_[panel.w, exogenous], np.c_[absorbed, exogenous, panel.z, panel.u], weights
        )
    assert_allclose(table.vif, generalised_factors(x, [[0], [1], [2, 3]]), 1e-10)


def test_vif_knows_no_coding_origin_or_unit(panel):
    data = panel.assign(x=panel.x.mul(64).round())
    moved = data.assign(x=data.x + 1e15, w=1e-150 * data.w)
    expected = lm("y ~ x + w + g", data).vif().vif
    assert_allclose(lm("y ~ x + w + C(g, contr.sum)", moved).vif().vif, expected, 1e-12)


def test_vif_is_nan_only_for_the_terms_that_are_not_estimable(panel):
    with pytest.warns(RankWarning):
        model = lm("y ~ x + I(2 * x) + w + g", panel)
    expected = lm("y ~ x + w + g", panel).vif().vif[1:]
    assert_allclose(model.vif().vif, [np.nan, np.nan, *expected], 1e-12)
    assert len(lm("y ~ 1", panel).vif()) == 0
