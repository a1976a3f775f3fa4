"""The 15 fits of R and fixest, in every figure that they hold, from each library of frames."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pytest

from linreg_fn.formula import anova, glm, lm

READERS = {
    "pandas": pd.read_csv,
    "polars": lambda path: pl.read_csv(path, infer_schema_length=None),
    "arrow": pyarrow.csv.read_csv,
}
PANELS = [("effects", at) for at in range(5)] + [("instruments", at) for at in range(3)]


def load(reference, kind, at, library):
    expected = json.loads((reference / "models" / f"{kind}.json").read_text())["fits"][at]
    return expected, READERS[library](reference / expected["data"])


def agrees(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), np.array(expected, float), 1e-8, 1e-300)


def in_r(term):
    """One of formulaic's names as R spells it."""
    for ours, theirs in [("C(", "factor("), ("[T.", ""), ("[", ""), ("]", ""), (" ** ", "^")]:
        term = term.replace(ours, theirs)
    return term.replace(" / ", "/")


def terms(frame):
    return [in_r(str(term)) for term in frame["term"]]


@pytest.mark.parametrize("library", READERS)
@pytest.mark.parametrize("at", range(4))
def test_formulas_agree_with_r(reference, at, library):
    expected, data = load(reference, "formulas", at, library)
    model = lm(expected["formula"], data, missing="drop")
    table, variance = model.tidy(), anova(model)
    bands = model.predict(data[:3], interval="prediction")

    assert type(table) is type(variance) is type(bands) is type(data)
    assert terms(table) == expected["terms"]
    for name in ("estimate", "stderr"):
        agrees(table[name], expected[name])
    for name in ("n_obs", "r2", "f", "breusch_pagan", "durbin_watson"):
        agrees(model.statistics[name], expected[name])
    assert terms(variance) == expected["anova"]["term"]
    for name in ("df", "sum_sq", "f", "p"):
        agrees(variance[name], expected["anova"][name])
    agrees(
        np.stack([bands[c] for c in ("fit", "lower", "upper")], 1), expected["prediction_first_3"]
    )


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize(("kind", "at"), PANELS)
def test_effects_and_instruments_agree_with_fixest(reference, kind, at, library):
    expected, data = load(reference, kind, at, library)
    choices = [({"covariance": name}, expected.pop(name)) for name in ("classical", "HC1")]
    clusters = expected.pop("cluster", {})
    if strengths := expected.pop("first_stage_f", None):  # The file has the classical ones.
        agrees(
            lm(expected["formula"], data, weights=expected["weights"]).statistics["first_stage_f"],
            strengths,
        )
    choices += [({"cluster": ways.split(" + ")}, errors) for ways, errors in clusters.items()]
    for options, errors in choices:
        model = lm(expected["formula"], data, weights=expected["weights"], **options)
        table = model.tidy()
        agrees(table["stderr"], errors["stderr"])
        agrees(table["p"], errors["p"])

    assert terms(table) == expected.pop("terms")
    agrees(table["estimate"], expected.pop("estimate"))
    agrees(model.fitted[:5], expected.pop("fitted_first_5"))
    for name in expected.keys() - {"data", "formula", "weights"}:
        agrees(model.statistics[name], expected[name])


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("at", range(3))
def test_families_agree_with_r_and_fixest(reference, at, library):
    expected, data = load(reference, "glm", at, library)
    arguments = expected.pop("formula"), data, expected.pop("family")
    model = glm(*arguments, cluster=expected.pop("cluster", None))
    table = model.tidy()
    found = {name: table[name] for name in ("estimate", "stderr", "p")} | dict(model.statistics)
    found["fitted_first_5"] = model.fitted[:5]
    for kind in ("HC0", "HC3") if "stderr_HC0" in expected else ():
        found[f"stderr_{kind}"] = glm(*arguments, covariance=kind).inference.stderr

    assert type(table) is type(data)
    assert terms(table) == expected.pop("terms")
    for name in expected.keys() - {"data"}:
        agrees(found[name], expected[name])
