"""NIST's linear regression sets: every coefficient, against the exact solution for the floats."""

import json
from fractions import Fraction

import jax
import numpy as np
import pytest

import exact
from linreg_fn import fit, normal_equation

NAMES = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NAMES += [f"Wampler{i}" for i in range(1, 6)]
DIGITS = 14.5


def load(reference, name):
    data = json.loads((reference / "nist" / f"{name}.json").read_text())
    x, model = np.array(data["x"], float), data["model"]
    powers = np.column_stack([x**k for k in range(1, model["degree"] + 1)])
    ones = np.ones((len(x), int(model["intercept"])))
    return np.column_stack([ones, powers]), np.array(data["y"], float), model["intercept"]


def assert_every_digit(w, design, y):
    for found, truth in zip(np.asarray(w), exact.solve(design, y), strict=True):
        assert abs(Fraction(found) / truth - 1) <= 10**-DIGITS


@pytest.mark.parametrize("name", NAMES)
def test_normal_equation(reference, name):
    design, y, _ = load(reference, name)
    assert_every_digit(normal_equation(design, y), design, y)


@pytest.mark.parametrize("name", NAMES)
def test_fit(reference, name):
    design, y, intercept = load(reference, name)
    model = fit(design[:, int(intercept) :], y, intercept=intercept)
    assert_every_digit(np.r_[[model.intercept] * intercept, model.coef], design, y)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Norris", "Filip", "Wampler5"])
def test_data_that_the_compiler_sees_as_constants(reference, name):
    design, y, _ = load(reference, name)
    assert_every_digit(jax.jit(lambda: normal_equation(design, y))(), design, y)
