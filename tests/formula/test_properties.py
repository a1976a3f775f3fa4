"""Generated formulas on generated panels, against designs that are built by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from linreg_fn.formula import lm

pytestmark = pytest.mark.parametrize("seed", range(8))

PLAIN = {name: name for name in "yabcmgut"}
AWKWARD = ["net pay", "net_pay", "CD4+", "CD4-", "class", "log", "np", "i", "1", "a:b", "C", "x.y"]
AWKWARD += ["\xb5", "\u03bc", "(", "~|", "it's", "True", "__x", "lag"]


def earlier(d, name, k):
    values = dict(zip(zip(d.u, d.t, strict=True), d[name], strict=True))
    return np.array([values.get((u, t - 5 * k), np.nan) for u, t in zip(d.u, d.t, strict=True)])


# Each term, and its columns. No choice of them is collinear.
TERMS = {
    "{a}": lambda d: [d.a],
    "{a}**2": lambda d: [d.a**2],
    "log({c}, 2)^3": lambda d: [np.log2(d.c) ** 3],
    "{a}:{b}": lambda d: [d.a * d.b],
    "{g}": lambda d: [d.g == "q", d.g == "r"],
    "i({g}, {b}, ref='q')": lambda d: [(d.g == "p") * d.b, (d.g == "r") * d.b],
    "{c}:C({g})": lambda d: [(d.g == level) * d.c for level in "pqr"],
    "I(({a} > 0) + ({b} > {a}))": lambda d: [1 * (d.a > 0) + (d.b > d.a)],
    "I({m}.fillna(1))": lambda d: [d.m.fillna(1)],
    "I({m} > 0)": lambda d: [np.where(d.m.isna(), np.nan, d.m > 0)],
    "np.maximum({b}, {c})": lambda d: [np.maximum(d.b, d.c)],
    "lag({a})": lambda d: [earlier(d, "a", 1)],
    "lead({b}, 2)": lambda d: [earlier(d, "b", -2)],
    "diff(log({c}))": lambda d: [np.log(d.c / earlier(d, "c", 1))],
    "lag(diff({b}))": lambda d: [earlier(d, "b", 1) - earlier(d, "b", 2)],
}
# These learn from the rows that are used.
LEARNING = {
    "I(exp({b}) - exp({b}).mean())": lambda d: np.exp(d.b) - np.exp(d.b).mean(),
    "I(scale({c}) + scale({c})**3)": lambda d: (z := (d.c - d.c.mean()) / d.c.std()) + z**3,
}
RESPONSES = {
    "{y}": lambda d: d.y,
    "{y} - {b}^2": lambda d: d.y - d.b**2,
    "{y} / {c}": lambda d: d.y / d.c,
}


class Case:
    """Four units over 24 periods five apart, less a few rows."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        y, a, b, m = rng.standard_normal((4, 96))
        columns = {"y": y, "a": a, "b": b, "c": rng.uniform(0.5, 3, 96)}
        columns |= {"m": np.where(rng.random(96) < 0.1, np.nan, m), "g": rng.choice([*"pqr"], 96)}
        columns |= {"u": np.arange(96) // 24, "t": 1900 + 5 * (np.arange(96) % 24)}
        self.data = pd.DataFrame(columns).drop(rng.choice(96, 6, replace=False))
        self.library = pl.from_pandas if seed % 2 else pd.DataFrame
        self.terms = sorted(rng.choice([*TERMS], 6, replace=False), key=lambda term: ":" in term)
        self.learning, self.response = rng.choice([*LEARNING]), rng.choice([*RESPONSES])
        self.has_effects = seed % 4 == 3

    def fit(self, data, names=PLAIN):
        right = " + ".join([self.learning, *self.terms, "offset({a} * {c})"])
        formula = f"{self.response} ~ {right}{' | {u}' * self.has_effects}"
        formula = formula.format(**{old: f"`{new}`" for old, new in names.items()})
        frame = self.library(data.rename(columns=names))
        return lm(formula, frame, unit=names["u"], time=names["t"], missing="drop")


def test_the_fit_is_that_of_a_design_built_by_hand(seed):
    case = Case(seed)
    d = case.data
    x = np.column_stack([column for term in case.terms for column in TERMS[term](d)]).astype(float)
    rows = ~np.isnan(x).any(axis=1)
    d = d[rows]
    constants = np.eye(4)[d.u] if case.has_effects else np.ones((len(d), 1))
    x = np.column_stack([constants, LEARNING[case.learning](d), x[rows]])
    coef = np.linalg.lstsq(x, RESPONSES[case.response](d) - d.a * d.c)[0]
    model = case.fit(case.data)
    assert model.rows.tolist() == rows.tolist()
    assert_allclose(model.inference.estimate, coef[4 * case.has_effects :], 1e-9)
    assert_allclose(model.fitted, x @ coef + d.a * d.c, 1e-9)


def test_renaming_the_columns_and_shuffling_the_rows_change_nothing(seed):
    case = Case(seed)
    names = dict(zip(PLAIN, map(str, case.rng.permutation(AWKWARD)), strict=False))
    order = case.rng.permutation(len(case.data))
    model, other = case.fit(case.data), case.fit(case.data.iloc[order], names)
    assert model.rows[order].tolist() == other.rows.tolist()
    assert_allclose(other.inference.estimate, model.inference.estimate, 1e-9)
    assert_allclose(other.inference.stderr, model.inference.stderr, 1e-9)


def test_any_of_the_fitted_rows_get_their_fitted_values(seed):
    case = Case(seed)
    model = case.fit(case.data)
    for size in (1, 9):
        some = case.rng.choice(len(model.fitted), size, replace=False)
        rows = case.library(case.data[model.rows].iloc[some])
        assert_allclose(model.predict(rows), model.fitted[some], 1e-9)
