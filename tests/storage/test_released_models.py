"""A `LinearModel` that a release pickled answers as one that is fitted today."""

import pickle
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import exact
from linreg_fn.formula import anova, compare, lm
from storage import unpickling
from storage.samples import MODELS, PANEL, POLARS_PANEL, make

FOLDER = Path(__file__).parent / "fixtures" / "format-2"
# In eps of the largest figure: the Accuracy contract's 100, times a condition number of up to 100,
# which a covariance carries.
THRESHOLD = 100 * 100
WITH_EFFECTS = [name for name in MODELS if "effects" in name]
WITH_INSTRUMENTS = [name for name in MODELS if "instruments" in name]
WITH_INTERVALS = [name for name in MODELS if name not in WITH_EFFECTS + WITH_INSTRUMENTS]


@cache
def fresh(name):
    """The model as it is fitted today, but for its first stage's F, which was always classical."""
    model = make(name)
    if name != "lm-effects-instruments":
        return model
    return replace(model, _statistics=lm(model._description.formula, PANEL)._statistics)


def opened(name):
    return unpickling.load(FOLDER / f"{name}.pkl")


def new_rows(name):
    """Too few of the fitted rows for a transform or a category to learn the same from them."""
    return POLARS_PANEL[[7, 1, 3]] if "polars" in name else PANEL.iloc[[7, 1, 3]]


def assert_same(old, new):
    """Arrays, or mappings and frames of them."""
    if hasattr(new, "columns"):
        assert (type(old), list(old.columns)) == (type(new), list(new.columns))
        old, new = ({name: frame[name].to_numpy() for name in new.columns} for frame in (old, new))
    if isinstance(new, Mapping):
        assert old.keys() == new.keys()
        for key in new:
            assert_same(old[key], new[key])
    elif np.asarray(new).dtype.kind == "f":
        unit = np.finfo(float).eps * np.nanmax(np.abs(new), initial=1)
        np.testing.assert_allclose(old, new, rtol=0, atol=THRESHOLD * unit)
    else:
        np.testing.assert_array_equal(old, new)


def assert_answers_alike(name, question):
    assert_same(question(opened(name)), question(fresh(name)))


@pytest.mark.parametrize("name", MODELS)
def test_it_prints_the_same_tables(name):
    old, new = opened(name), fresh(name)
    assert repr(old) == repr(new)
    assert old._repr_html_() == new._repr_html_()
    assert compare(old, new) == compare(new, new)


@pytest.mark.parametrize("name", MODELS)
def test_it_has_the_same_figures(name):
    for attribute in ("rows", "fitted", "residuals", "effects", "statistics"):
        assert_answers_alike(name, attrgetter(attribute))
    assert_answers_alike(name, lambda model: model.tidy(level=0.9))


@pytest.mark.parametrize("name", MODELS)
def test_it_predicts_with_what_it_learned(name):
    assert_answers_alike(name, lambda model: model.predict(new_rows(name)))


@pytest.mark.parametrize("name", WITH_INTERVALS)
def test_it_gives_the_same_intervals(name):
    rows = new_rows(name)
    assert_answers_alike(name, lambda model: model.predict(rows, interval="confidence"))
    assert_answers_alike(
        name, lambda model: model.predict(rows, interval="prediction", weights="weight")
    )


@pytest.mark.parametrize("name", MODELS)
def test_it_tests_a_hypothesis_under_its_covariance(name):
    hypothesis = f"{fresh(name).inference.terms[1]} = 1"
    assert_answers_alike(name, lambda model: attrgetter("f", "df", "p")(model.test(hypothesis)))


@pytest.mark.parametrize("name", [name for name in MODELS if name not in WITH_INSTRUMENTS])
def test_it_has_the_same_analysis_of_variance(name):
    assert_answers_alike(name, anova)


def test_it_nests_with_a_new_model():
    smaller = lm("y ~ x", PANEL)
    assert_answers_alike("lm", lambda model: anova(smaller, model))
    assert_answers_alike("lm-effects", lambda model: anova(fresh("lm"), model))


@pytest.mark.parametrize("name", MODELS)
def test_it_pickles_again(name):
    old = opened(name)
    again = pickle.loads(pickle.dumps(old))
    assert repr(again) == repr(old)
    np.testing.assert_array_equal(again.predict(new_rows(name)), old.predict(new_rows(name)))


@pytest.mark.parametrize("name", ["lm", "lm-power"])
def test_it_keeps_its_terms_and_coefficients_however_its_formula_reads_today(name):
    model, x = opened(name), PANEL[["x", "w"]].to_numpy()
    expected = np.float64(exact.solve(x, PANEL["y"], intercept=True))
    assert model.inference.terms == ("(Intercept)", "x", "w")
    assert_same(model.tidy()["estimate"].to_numpy(), expected)
    assert_same(model.predict(PANEL), expected[0] + x @ expected[1:])


@pytest.mark.slow
def test_it_opens_in_a_process_that_has_not_imported_the_package():
    command = [sys.executable, unpickling.__file__, FOLDER / "lm-effects-instruments.pkl"]
    assert subprocess.check_output(command).split() == [b"LinearModel"]
