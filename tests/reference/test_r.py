"""Every figure of R's `lm` and `sandwich` that the interface offers, on 15 fits of real data."""

import json
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import linreg_fn as lr

NAMES = [
    *("airquality", "auto", "auto_horsepower", "diamonds", "duncan", "duncan_type", "mtcars"),
    *("mtcars_no_intercept", "mtcars_rank_deficient", "mtcars_weighted", "mtcars_zero_weights"),
    *("mtcars_zero_weights_dropped", "petersen", "usmacro", "wine_red"),
]
TOLERANCE = 1e-8


@cache
def load(folder, name):
    golden = json.loads((folder / "golden" / f"{name}.json").read_text())
    data = pd.read_csv(
        folder / golden["data_file"],
        sep=golden["separator"],
        na_values=golden["na_strings"],
    ).drop(index=golden["rows_dropped"])
    columns = {}
    for predictor in golden["predictors"]:
        if levels := (golden["factor_levels"] or {}).get(predictor):
            columns |= {predictor + level: data[predictor] == level for level in levels[1:]}
        elif predictor.startswith("I("):
            columns[predictor] = data.eval(predictor[1:])
        else:
            columns[predictor] = data[predictor.strip("`")]
    assert list(columns) == golden["terms"][golden["intercept"] :]
    x, y, weights = pd.DataFrame(columns), data[golden["response"]], golden["weights"]
    with pytest.warns(lr.RankWarning) if golden["aliased"] else nullcontext():
        model = lr.fit(x, y, weights=weights, intercept=golden["intercept"])
    # R drops the last dependent column and reports the others. We report none of them.
    dependent = ["hp", "I(hp + cyl)", "cyl"] if golden["aliased"] else []
    return SimpleNamespace(
        golden=golden,
        data=data,
        model=model,
        x=x,
        y=y,
        weights=weights,
        estimable=~np.isin(golden["terms"], dependent),
        in_r=~np.isin(golden["terms"], golden["aliased"]),
    )


@pytest.fixture(params=NAMES)
def case(request, reference):
    return load(reference, request.param)


def agree(found, expected, scale=None):
    expected = np.array(expected, float)
    scale = np.abs(expected) if scale is None else scale
    assert np.shape(found) == expected.shape
    assert np.all(np.abs(np.asarray(found) - expected) <= TOLERANCE * scale), (found, expected)


def agree_by_term(case, result, golden):
    """Compare a coefficient table and its covariance. R leaves aliased terms out of some."""

    def of_r(values):
        values = np.array(values, float)
        return values[
            case.estimable if len(values) == len(case.in_r) else case.estimable[case.in_r]
        ]

    for field in ("stderr", "t", "p"):
        found, expected = np.asarray(getattr(result, field)), of_r(golden[field])
        assert np.isnan(found[~case.estimable]).all()
        scale = np.abs(expected) + 1e-290
        if field == "p" and "r_call" in golden and case.golden["name"] == "wine_red":
            # R's own robust errors are 3e-9 off here, and a p-value magnifies that by about t².
            scale *= np.maximum(1, of_r(golden["t"]) ** 2)
        agree(found[case.estimable], expected, scale)
    stderr = of_r(golden["stderr"])
    covariance = np.asarray(result.covariance)[np.ix_(case.estimable, case.estimable)]
    agree(covariance, of_r(of_r(golden["vcov"]).T), np.outer(stderr, stderr))


def test_every_golden_fit_is_listed(reference):
    assert sorted(NAMES) == sorted(path.stem for path in (reference / "golden").iterdir())


def test_summary(case):
    golden, result, kept = case.golden, lr.infer(case.model), case.estimable
    agree_by_term(case, result, golden)
    agree(np.asarray(result.estimate)[kept], np.array(golden["coef"], float)[kept])
    limits = np.stack([result.lower, result.upper], axis=1)
    agree(limits[kept], np.array(golden["ci95"], float)[kept])
    names = {"adjusted_r2": "adj_r2", "log_likelihood": "loglik"}
    for field in ("sigma", "df_residual", "r2", "f", "f_p", "aic", "bic", *names):
        agree(getattr(result, field), golden[names.get(field, field)])
    for field, name in {"rss": "rss", "rank": "rank", "n_obs": "nobs"}.items():
        agree(getattr(case.model, field), golden[name])


def test_robust_covariances(case, reference):
    robust = case.golden["robust"]
    if case.golden["name"] == "mtcars_zero_weights":  # sandwich would count the dead rows.
        robust = load(reference, "mtcars_zero_weights_dropped").golden["robust"]
    assert len(robust) >= 5
    data, weights = (case.model, case.x, case.y), case.weights
    for name, golden in robust.items():
        if name.startswith("HC"):
            covariance = lr.robust_covariance(*data, weights=weights, kind=name)
        elif name.startswith("cluster"):
            covariance = lr.cluster_covariance(*data, case.data[golden["columns"]], weights=weights)
        else:
            covariance = lr.hac_covariance(*data, lags=golden["lag"], weights=weights)
        # R's coeftest has the residual degrees of freedom, whatever the covariance.
        agree_by_term(case, lr.infer(case.model, covariance=covariance.matrix), golden)


def test_wine_p_values_against_a_centred_design(reference):
    """Density is 0.997 ± 0.002, which costs R's sandwich digits. Centred, it costs none."""
    case = load(reference, "wine_red")
    x, y = case.x.to_numpy(float), case.y.to_numpy(float)
    centred, (n, p) = x - x.mean(axis=0), x.shape
    slopes = np.linalg.pinv(centred / x.std(axis=0)) / x.std(axis=0)[:, None]
    pull = np.vstack([1 / n - x.mean(axis=0) @ slopes, slopes])
    residual = y - y.mean() - centred @ (slopes @ (y - y.mean()))
    slack = 1 - 1 / n - (centred * slopes.T).sum(axis=1)
    factors = {"HC0": 1, "HC1": n / (n - p - 1), "HC2": 1 / slack, "HC3": 1 / slack**2}
    for kind, factor in factors.items():
        t = pull @ y / np.sqrt(((pull * residual) ** 2 * factor).sum(axis=1))
        covariance = lr.robust_covariance(case.model, case.x, case.y, kind=kind)
        found = lr.infer(case.model, covariance=covariance).p
        np.testing.assert_allclose(found, 2 * stats.t.sf(np.abs(t), n - p - 1), rtol=1e-9)


def test_diagnostics(case):
    golden = case.golden["diagnostics"]
    rows = case.data.index.get_indexer(golden["rows"])
    result = lr.influence(case.model, case.x, case.y, weights=case.weights)
    leverage = np.array(golden["hatvalues"])
    agree(np.asarray(lr.predict(case.model, case.x))[rows], golden["fitted"])
    agree(np.asarray(result.leverage)[rows], leverage)
    agree(np.asarray(result.studentized)[rows], golden["rstudent"])
    agree(np.asarray(result.cooks_distance)[rows], golden["cooks_distance"])
    agree(np.asarray(result.loo_residual)[rows], golden["residuals"] / (1 - leverage))


def test_intervals(case):
    golden = case.golden["predictions"]
    x = np.array(golden["design"], float)[:, int(case.golden["intercept"]) :]
    agree(lr.predict(case.model, x), golden["fit"])
    for kind in ("confidence", "prediction"):
        limits = lr.predict_interval(case.model, x, kind=kind, weights=golden["prediction_weights"])
        agree(np.stack(limits, axis=1), golden[f"{kind}95"])


def test_wald_test_of_all_slopes_is_the_f_statistic(case):
    golden = case.golden
    # In the deficient fit the rows of the design span what can be tested.
    contrast = np.eye(len(golden["terms"]))[int(golden["intercept"]) :]
    if golden["aliased"]:
        contrast = np.pad(
            np.diff(case.x.to_numpy(float)[[0, 2, 4, 5, 7]], axis=0), ((0, 0), (1, 0))
        )
    test = lr.wald_test(case.model, contrast)
    agree([test.f, test.df, test.p], [golden["f"], golden["f_df"][0], golden["f_p"]])
