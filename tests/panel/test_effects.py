"""Fixed effects give the regression on the dummies."""

import numpy as np
import pytest
from hypothesis import assume, given

import exact
import linreg_fn as lr
from panel.support import (
    N,
    assert_close,
    exact_residual,
    independent,
    make_panel,
    panels,
)


@given(panels)
def test_residuals_and_sums_of_effects_are_those_of_the_dummies(dtype, panel):
    panel = panel.astype(dtype)
    live, residual = panel.weights > 0, exact_residual(panel.y, panel.dummies, panel.weights)
    assert_close(
        np.asarray(lr.demean(panel.y, panel.groups, **panel.options))[live], residual[live]
    )
    effects = lr.group_effects(panel.y, panel.groups, **panel.options)
    sums = sum(np.asarray(way)[codes] for way, codes in zip(effects, panel.groups.T, strict=True))
    assert_close(sums[live], (panel.y - residual)[live])


@given(panels)
def test_slopes_are_those_of_the_dummies_within_the_error_bound(dtype, panel):
    panel = panel.astype(dtype)
    model = lr.fit_effects(panel.x, panel.y, panel.groups, **panel.options)
    dummies = independent(panel.dummies, panel.weights)
    slopes = np.array(exact.solve(np.hstack([panel.x, dummies]), panel.y, panel.weights)[:2], float)
    assert_close(model.coef, slopes, eps=100)
    assert np.abs(model.coef - slopes.astype(dtype)).max() <= model.error_bound * abs(slopes).max()
    assert model.absorbed >= dummies.shape[1]
    assert model.absorbed == dummies.shape[1] or len(panel.counts) == 3


@given(panels)
def test_standard_errors_are_those_of_the_dummies(panel):
    x, y, _, groups, weights = panel
    model = lr.fit_effects(x, y, groups, **panel.options)
    design = np.hstack([x, independent(panel.dummies, weights)]) * np.sqrt(weights)[:, None]
    n, terms = np.count_nonzero(weights), design.shape[1]
    assume(model.absorbed == terms - 2)

    influence = np.linalg.pinv(design)
    residual = np.sqrt(weights) * y - design @ (influence @ (np.sqrt(weights) * y))
    scores, clusters = influence[:2] * residual, np.arange(N) % 7
    sums = scores @ np.eye(7)[clusters]
    within = [lr.demean(a, groups, **panel.options) for a in (x, y)]
    for actual, expected in [
        (lr.infer(model).covariance, influence[:2] @ influence[:2].T * (residual @ residual) / n),
        (lr.robust_covariance(model, *within, weights=weights, kind="HC1"), scores @ scores.T),
        (
            lr.cluster_covariance(model, *within, clusters, weights=weights),
            sums @ sums.T * 7 / 6 * (n - 1) / n,
        ),
    ]:
        assert_close(actual, expected * n / (n - terms), eps=1e4)


def test_the_fit_is_that_of_demeaned_data_for_each_output():
    x, y, z, groups, weights = panel = make_panel()
    outputs = np.column_stack([y, z[:, 2]])
    model = lr.fit_effects(x, outputs, groups, **panel.options)
    within = [lr.demean(a, groups, **panel.options) for a in (x, outputs)]
    plain = lr.fit(*within, weights=weights, intercept=False)
    assert_close(model.coef, plain.coef)
    assert_close(model.rss, plain.rss)
    assert_close(lr.predict(model, within[0]), lr.predict(plain, within[0]))
    assert (model.rank, model.n_obs, model.status) == (plain.rank, plain.n_obs, lr.Status.OK)


def test_disconnected_effects():
    groups = np.column_stack([np.arange(12) // 3, [0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5]])
    x, y = [1, 4, 2, 3, 3, 7, 5, 1, 2, 2, 6, 4], [2, 7, 3, 4, 6, 12, 9, 1, 5, 3, 9, 8]
    model = lr.fit_effects(x, y, groups)
    result = lr.infer(model)
    assert_close(model.coef, [131 / 76])
    assert (model.absorbed, result.df_residual) == (8, 3)
    assert result.stderr.tolist() == pytest.approx([0.135682], abs=1e-6)


def test_each_connected_set_has_a_reference_and_unused_levels_are_zero():
    groups = [[0, 3], [0, 1], [2, 1], [3, 4], [3, 2], [2, 0]]
    options = {"weights": [1, 1, 1, 1, 1, 0], "num_groups": (4, 5)}
    first, second = lr.group_effects([5, 2, 7, 1, 9, 99], groups, **options)
    assert_close(first, [2, 0, 7, 9])
    assert_close(second, [0, 0, 0, 3, -8])
    assert second.tolist()[:3] == [0, 0, 0]


def test_a_third_way_starts_at_zero_and_adds_nothing_if_nested():
    panel = make_panel(ways=3, disconnected=False, masked=False)
    _, second, third = lr.group_effects(panel.y, panel.groups, **panel.options)
    assert second.tolist()[0] == third.tolist()[0] == 0
    nested = np.column_stack([panel.groups[:, :2], panel.groups[:, 0] // 2])
    assert lr.fit_effects(panel.x, panel.y, nested, **panel.options).absorbed == 6 + 9


def test_a_feature_that_the_effects_absorb(dtype):
    i = np.arange(80)
    a, b = i // 4, i // 4 + i % 2
    x = np.column_stack([i**2 % 7, 1000 * (a + b**2)]).astype(dtype)
    with pytest.warns(lr.RankWarning, match="column 1"):
        model = lr.fit_effects(x, (i**3 % 11).astype(dtype), np.column_stack([a, b]))
    assert_close(model.coef, [47 / 247, 0])
    assert model.estimable.tolist() == [True, False]
    assert (model.rank, model.status) == (1, lr.Status.RANK_DEFICIENT)
    assert np.isnan(lr.infer(model).stderr).tolist() == [False, True]
    assert not np.any(np.asarray(lr.demean(x, np.column_stack([a, b])))[:, 1])


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_a_combination_that_the_effects_absorb_gets_the_minimum_norm(dtype, unit):
    x, y, _, groups, _ = panel = make_panel().astype(dtype)
    twin = 2 * x[:, 0] + (100 * np.sin(groups).sum(1)).astype(dtype)
    features = np.column_stack([x[:, 0], dtype.type(unit) * x[:, 1], twin])
    a, b = np.asarray(lr.fit_effects(x, y, groups, **panel.options).coef)
    with pytest.warns(lr.RankWarning, match="columns 0, 2"):
        model = lr.fit_effects(features, y, groups, **panel.options)
    assert model.estimable.tolist() == [False, True, False]
    assert_close(model.coef * np.array([1, unit, 1], dtype), [a / 5, b, 2 * a / 5], eps=1e3)


def test_a_little_variation_on_large_effects_keeps_its_digits():
    x, y, _, groups, _ = panel = make_panel()
    x = np.round(16 * x)
    model = lr.fit_effects(x + 1e12 * groups.sum(1, keepdims=True), y, groups, **panel.options)
    assert_close(model.coef, lr.fit_effects(x, y, groups, **panel.options).coef, eps=20)


def test_a_huge_level_leaves_the_others_alone():
    assert lr.demean([1e20, 1e20, 1, 3], [0, 0, 1, 1]).tolist() == [0, 0, -1, 1]


def test_extreme_units_change_nothing(dtype):
    x, y, _, groups, weights = panel = make_panel().astype(dtype)
    unit = dtype.type(2.0 ** (np.finfo(dtype).maxexp * 3 // 5))
    plain = np.asarray(lr.fit_effects(x, y, groups, **panel.options).coef)
    for scale in (unit, 1 / unit):
        options = panel._replace(weights=weights / scale).options
        assert_close(lr.fit_effects(x * scale, y * scale, groups, **options).coef, plain)


def test_more_features_than_rows():
    x = np.array([[1, 0, 2, 5], [2, 2, 4, 5], [7, 7, 7, 7]])
    model = lr.fit_effects(x, [0, 9, 4], [0, 0, 1])
    assert_close(model.coef, [1, 2, 2, 0])
    assert model.rank == 1


def test_a_chain_of_levels_is_solved_to_rounding(dtype):
    i = np.arange(1200)
    groups = np.column_stack([i // 4, i // 4 + i % 2])
    # Each pair of rows with the same levels differs from its mean by this, and a chain fits means.
    expected = np.where(i % 4 < 2, 1, -1) * (1 + i // 4 % 5)
    effects = np.random.default_rng(0).integers(-9, 9, 301)
    a = (expected + effects[groups].sum(1)).astype(dtype)
    assert_close(lr.demean(a, groups), expected, eps=100)


@pytest.mark.slow
def test_long_runs_of_equal_values_keep_their_digits(dtype):
    i = np.arange(210_000)
    groups = np.column_stack([i % 7, i * 5 // len(i)])
    a = (0.1 * (i >= 70_000)).astype(dtype)
    # The panel is balanced, and `a` is balanced over its first way.
    means = np.repeat([0, 1 / 3, 1, 1, 1], 42_000) * float(a[-1])
    assert_close(lr.demean(a, groups), a - means, eps=10)


def test_weights_may_span_twelve_orders():
    panel = make_panel(ways=3, masked=False)
    panel = panel._replace(weights=panel.weights**6)
    residual = exact_residual(panel.y, panel.dummies, panel.weights)
    found, roots = np.asarray(lr.demean(panel.y, panel.groups, **panel.options)), panel.weights**0.5
    assert np.linalg.norm(roots * (found - residual)) <= 1e-13 * np.linalg.norm(roots * panel.y)


@pytest.mark.parametrize("run", [1, 2, 4], ids=["scattered", "in pairs", "by worker"])
def test_a_large_panel_leaves_what_is_orthogonal_to_its_dummies(run):
    """Each worker has +e and −e at each of two firms, so every level sums to 0."""
    random, workers = np.random.default_rng(0), 70_000
    firms = np.repeat(random.integers(0, 50, 2 * workers), 2)
    groups = np.column_stack([np.arange(4 * workers) // 4, firms])
    expected = np.kron(random.integers(1, 9, (workers, 2)), [[1], [-1], [-1], [1]])
    a = expected + random.normal(size=(workers, 2)).astype(np.float16)[groups].sum(1, float)
    order = random.permutation(np.arange(len(a)).reshape(-1, run)).ravel()
    assert_close(lr.demean(a[order], groups[order]), expected[order], eps=100)


@pytest.mark.skipif(lr.engine() == "portable", reason="it has no threads or lanes of its own")
@pytest.mark.parametrize(("n", "k", "by_way"), [(5000, 11, False), (150_000, 5, True)])
def test_a_column_has_the_same_bits_alone_as_among_others_on_threads(n, k, by_way):
    random = np.random.default_rng(0)
    a, groups = random.normal(size=(n, k)), random.integers(0, [900, 70, 5], (n, 3))
    if by_way:
        groups[:, 0].sort()
    # These need no step, more rounds and other units than their neighbours.
    a[:, 0], a[:, 1], a[:, 2] = 0, np.sin(groups).sum(1), 1e200 * a[:, 2]
    alone = np.column_stack([lr.demean(column, groups) for column in a.T])
    np.testing.assert_array_equal(lr.demean(a, groups), alone)
