"""Effects, instruments and covariances, against the textbook's formulas on dense dummies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from linreg_fn import RankWarning
from linreg_fn.formula import lm


def dummies(data, *ways):
    return np.column_stack([np.ones(len(data)), *(pd.get_dummies(data[way]) for way in ways)])


def projection(design, a):
    return design @ np.linalg.pinv(design, rcond=1e-10) @ a


def rss(design, a):
    return np.sum((a - projection(design, a)) ** 2, axis=0)


def scores(design, y):
    """A column for each row: (XᵀX)⁻¹xᵢeᵢ."""
    return np.linalg.pinv(design, rcond=1e-10) * (y - projection(design, y))


@pytest.mark.parametrize(
    ("effects", "cluster", "parameters", "fewest"),
    [
        ([], ["firm"], 3, 12),
        ([], ["firm", "year"], 3, 5),
        (["firm"], ["state"], 3, 4),
        (["firm"], ["year"], 2 + 12, 5),
        (["firm", "year"], ["firm"], 2 + 5, 12),
        (["firm", "g"], ["state", "year"], 2 + 3, 4),
        (["firm", "state"], ["state"], 3, 4),
    ],
)
def test_clustered_errors_do_not_count_nested_effects(panel, effects, cluster, parameters, fewest):
    root = np.sqrt(panel["size"].to_numpy())
    design = root[:, None] * np.column_stack([panel.x, panel.w, dummies(panel, *effects)])
    psi = pd.DataFrame(scores(design, root * panel.y.to_numpy())[:2].T, panel.index)

    def products(ways):
        sums = psi.groupby([panel[way].to_numpy() for way in ways]).sum().to_numpy()
        return sums.T @ sums

    total = sum(products([way]) for way in cluster) - (len(cluster) - 1) * products(cluster)
    expected = total * fewest / (fewest - 1) * 59 / (60 - parameters)
    formula = f"y ~ x + w | {' + '.join(effects) or 0}"
    model = lm(formula, panel, weights="size", cluster=cluster)
    assert_allclose(model.inference.covariance[-2:, -2:], expected, 1e-9)

    row = model.tidy(0.9).iloc[-1]
    assert_allclose(row.upper - row.estimate, stats.t.isf(0.05, fewest - 1) * row.stderr)
    assert_allclose([row.p, model.test("w").p], 2 * stats.t.sf(abs(row.t), fewest - 1))


def test_robust_and_newey_west_errors(panel):
    design = np.column_stack([np.ones(60), panel.x])
    psi, leverage = scores(design, panel.y.to_numpy()), np.diag(projection(design, np.eye(60)))
    kinds = {"HC0": 1, "HC1": 60 / 58, "HC2": 1 / (1 - leverage), "HC3": (1 - leverage) ** -2}
    for kind, factor in kinds.items():
        model = lm("y ~ x", panel, covariance=kind)
        assert_allclose(model.inference.covariance, factor * psi @ psi.T)
    kernel = np.maximum(1 - np.abs(np.subtract.outer(range(60), range(60))) / 3, 0)
    assert_allclose(lm("y ~ x", panel, lags=2).inference.covariance, psi @ kernel @ psi.T)


def test_effects_give_the_regression_on_their_dummies(panel):
    absorbed = lm("y ~ x + g | firm + year", panel, weights="size")
    dense = lm("y ~ x + g + firm + C(year)", panel, weights="size")
    assert_allclose(absorbed.tidy().iloc[:, 1:], dense.tidy().iloc[1:4, 1:])
    assert_allclose(absorbed.fitted, dense.fitted)
    assert_allclose(absorbed.residuals, panel.y - dense.fitted)
    for name in ("n_obs", "r2", "adjusted_r2", "aic", "bic", "durbin_watson"):
        assert_allclose(absorbed.statistics[name], dense.statistics[name])

    estimate = dict(zip(dense.inference.terms, dense.inference.estimate, strict=True))
    assert absorbed.effects["year"][2001] == 0
    assert_allclose(absorbed.effects["year"][2004], estimate["C(year)[T.2004]"])
    assert_allclose(absorbed.effects["firm"]["f00"], estimate["(Intercept)"])
    assert lm("y ~ 0 + x + g | firm", panel).inference.terms == ("x", "g[T.b]", "g[T.c]")


@pytest.mark.parametrize("way", ["state:year", "state^year", "C(state):C(year)"])
def test_an_effect_may_be_a_combination_of_columns(panel, way):
    model = lm(f"y ~ x | {way}", panel)
    cells = lm("y ~ x | cell", panel.assign(cell=panel.state * 10_000 + panel.year))
    assert_allclose(model.predict(panel[::-1]), cells.fitted[::-1])
    (effects,) = model.effects.values()
    assert_allclose(effects[2, 2003], cells.effects["cell"][22_003])


def test_lone_rows_are_dropped_repeatedly_before_anything_learns_from_them(panel):
    # Only the last is alone at first. Each that goes leaves the one before it alone.
    chain = panel[:4].assign(firm=["p", "p", "q", "q"], year=[2001, 1, 1, 2], g="new")
    formula = "y ~ scale(x) + g | firm + year"
    model, expected = lm(formula, pd.concat([chain, panel])), lm(formula, panel)
    assert model.rows.tolist() == [False] * 4 + [True] * 60
    assert repr(model).replace("; dropped 4 alone in a level of an effect", "") == repr(expected)
    assert model.effects == expected.effects


def test_a_term_that_the_effects_absorb_is_not_estimable(panel):
    with pytest.warns(RankWarning, match="'state'.*fixed effects"):
        model = lm("y ~ x + state | firm", panel, cluster="firm")
    expected = lm("y ~ x | firm", panel, cluster="firm")
    assert_allclose(model.inference.stderr, [*expected.inference.stderr, np.nan])
    assert_allclose(model.predict(panel), expected.fitted)
    assert np.isnan(model.predict(panel.assign(state=9))).all()


@pytest.mark.parametrize("effects", [[], ["firm", "year"]])
def test_weighted_instruments(panel, effects):
    """The instrument z + year is redundant beside the effects."""
    third = "I(z + year)" if effects else "I(2 * z)"
    formula = f"y ~ x | {' + '.join(effects) or 0} | w ~ z + u + {third}"
    model = lm(formula, panel, weights="size")

    root = np.sqrt(panel["size"].to_numpy())
    y, w, x, z, u = (root * panel[name].to_numpy() for name in "ywxzu")
    exogenous = np.column_stack([x, root[:, None] * dummies(panel, *effects)])
    regressors, instruments = np.column_stack([w, exogenous]), np.column_stack([z, u, exogenous])
    projected = projection(instruments, regressors)
    coef = np.linalg.pinv(projected, rcond=1e-10) @ y
    e, df = y - regressors @ coef, 60 - np.linalg.matrix_rank(regressors)
    assert_allclose(model.fit.coef, coef[:2])
    assert_allclose(root * model.residuals, e)
    assert_allclose(root * model.predict(panel), regressors @ coef)
    assert_allclose(root * model.fitted, projected @ coef)

    first, controlled = rss(instruments, w), rss(np.column_stack([projected[:, 0], regressors]), y)
    expected = {
        "first_stage_f": [(rss(exogenous, w) - first) / 2 / (first / (df - 1))],
        "sargan": 60 * (1 - rss(instruments, e) / (e @ e)),
        "wu_hausman": (rss(regressors, y) - controlled) / (controlled / (df - 1)),
        "r2": 1 - rss(projected, y) / rss(root[:, None], y),
    }
    for name, value in expected.items():
        assert_allclose(model.statistics[name], value, err_msg=name)


def test_one_instrument_gives_the_ratio_of_covariances_and_no_sargan_test(panel):
    model = lm("y ~ 1 | w ~ z", panel)
    assert_allclose(
        model.fit.coef, [np.cov(panel.y, panel.z)[0, 1] / np.cov(panel.w, panel.z)[0, 1]]
    )
    assert np.isnan(model.statistics["sargan"])


def test_models_without_slopes_or_without_noise(panel):
    mean = lm("y ~ 1", panel, covariance="HC1")
    assert_allclose(mean.inference.stderr, [panel.y.sem()])
    assert_allclose(mean.predict(panel[[]]), np.full(60, panel.y.mean()))
    means = lm("y ~ 1 | firm", panel, cluster="year")
    assert_allclose(means.fitted, panel.groupby("firm").y.transform("mean"))
    assert means.tidy().empty
    assert "firm (12 levels)" in repr(means)
    assert "exact to rounding error" in repr(lm("I(3 * year) ~ year", panel))
    assert np.isnan(lm("I(0 * y + 0.1) ~ x | firm", panel).statistics["r2"])
