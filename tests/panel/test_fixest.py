"""Real panels and real instruments give the coefficients and the errors of R's fixest."""

import json

import numpy as np
import pandas as pd
import pytest

import linreg_fn as lr

# For each fit of a file, in its order: y, x, the effects and z, as pandas evaluates them.
CIGARETTE_INCOME = "log(income / population / cpi)"
MODELS = {
    "effects": [
        ("invest", ["value", "capital"], ["firm"], None),
        ("invest", ["value", "capital"], ["firm", "year"], None),
        ("fatal / pop * 10000", ["beertax", "unemp", "log(income)"], ["state", "year"], None),
        ("y", ["x"], ["firm", "year"], None),
        ("log(price)", ["log(carat)"], ["cut", "color", "clarity"], None),
    ],
    "instruments": [
        (
            "hours",
            ["education", "experience", "experience**2"],
            [],
            ["meducation", "feducation", "experience", "experience**2"],
        ),
        (
            "hours",
            ["education", "experience", "age"],
            [],
            ["meducation", "feducation", "heducation", "youngkids", "age"],
        ),
        (
            "log(packs)",
            ["log(price / cpi)", CIGARETTE_INCOME],
            ["state", "year"],
            ["tax / cpi", "taxs / cpi", CIGARETTE_INCOME],
        ),
    ],
}


@pytest.mark.parametrize(
    ("file", "at"), [(file, at) for file, models in MODELS.items() for at in range(len(models))]
)
def test_coefficients_and_errors(reference, file, at):
    fits = json.loads((reference / "models" / f"{file}.json").read_text())["fits"]
    assert len(fits) == len(MODELS[file])
    expected, (target, features, ways, instruments) = fits[at], MODELS[file][at]
    data = pd.read_csv(reference / expected["data"])
    weights = expected["weights"] and data[expected["weights"]]

    def evaluate(terms):
        return pd.DataFrame({term: data.eval(term) for term in terms})

    rows = {"x": evaluate(features), "y": data.eval(target)}
    if instruments is None:
        model = lr.fit_effects(*rows.values(), data[ways], weights=weights)
    else:
        rows["instruments"] = evaluate(instruments)
        model = lr.fit_iv(*rows.values(), groups=data[ways] if ways else None, weights=weights)
    if ways:
        rows = {name: lr.demean(a, data[ways], weights=weights) for name, a in rows.items()}
    robust = lr.robust_covariance(model, **rows, weights=weights, kind="HC1")

    assert (model.n_obs, model.feature_names) == (expected["n_obs"], tuple(features))
    for kind, result in [
        ("classical", lr.infer(model)),
        ("HC1", lr.infer(model, covariance=robust)),
    ]:
        np.testing.assert_allclose(result.estimate, expected["estimate"], rtol=1e-8)
        np.testing.assert_allclose(result.stderr, expected[kind]["stderr"], rtol=1e-8)
        np.testing.assert_allclose(result.p, expected[kind]["p"], rtol=1e-8)
