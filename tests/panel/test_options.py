"""Counts, a ridge and masked columns beside effects, and the number of effects."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
import linreg_fn as lr
from linreg_fn.formula import lm
from panel.support import COUNTS, N, assert_close, independent, make_panel, panels

X, Y, Z, GROUPS, WEIGHTS = PANEL = make_panel()
ABSORBED = np.sin(GROUPS).sum(1)
TWIN = 2 * X[:, 0] + 100 * ABSORBED
COPIES = np.arange(N) % 4


def ridge_on_dummies(x, panel, ridge):
    """The slopes, exactly. A ridge is a further row for each feature, of that weight."""
    design, p = np.hstack([x, independent(panel.dummies, panel.weights)]), x.shape[1]
    design, y = np.vstack([design, np.eye(p, design.shape[1])]), np.append(panel.y, np.zeros(p))
    weights = np.append(panel.weights, np.broadcast_to(ridge, p))
    return np.array(exact.solve(design, y, weights)[:p], float)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "fit",
    [
        lambda x, y, z, groups, weights: lr.fit_effects(x, y, groups, weights=weights),
        lambda x, y, z, groups, weights: lr.fit_iv(x, y, z, weights=weights),
        lambda x, y, z, groups, weights: lr.fit_iv(x, y, z, groups=groups, weights=weights),
    ],
    ids=["effects", "instruments", "both"],
)
def test_a_fit_with_counts_is_that_of_the_repeated_rows(fit, weighted):
    counted = fit(X, Y, Z, GROUPS, lr.Counts(COPIES, WEIGHTS if weighted else None))
    *data, weights = (np.repeat(a, COPIES, axis=0) for a in PANEL)
    repeated = fit(*data, weights if weighted else None)
    assert (counted.n_obs, counted.absorbed) == (repeated.n_obs, repeated.absorbed)
    for name in ("estimate", "stderr", "df_residual", "r2", "log_likelihood"):
        assert_close(*(getattr(lr.infer(model), name) for model in (counted, repeated)))


def test_effects_with_counts_are_those_of_the_repeated_rows():
    y, groups = (np.repeat(a, COPIES, axis=0) for a in (Y, GROUPS))
    counted = {"weights": lr.Counts(COPIES), "num_groups": PANEL.counts}
    assert_close(np.repeat(lr.demean(Y, GROUPS, **counted), COPIES), lr.demean(y, groups))
    repeated = lr.group_effects(y, groups, num_groups=PANEL.counts)
    assert_close(np.concatenate(lr.group_effects(Y, GROUPS, **counted)), np.concatenate(repeated))


@settings(max_examples=8)
@given(panels, st.sampled_from([3, [0, 40], [0.5, 0]]))
def test_a_ridge_touches_only_the_slopes(dtype, panel, ridge):
    panel = panel.astype(dtype)
    model = lr.fit_effects(panel.x, panel.y, panel.groups, ridge=ridge, **panel.options)
    slopes = ridge_on_dummies(panel.x, panel, ridge)
    assert_close(model.coef, slopes, eps=100)
    assert np.abs(model.coef - slopes.astype(dtype)).max() <= model.error_bound * abs(slopes).max()


def test_a_penalised_feature_is_estimable():
    x, ridge = np.column_stack([X, ABSORBED, TWIN]), [0, 0, 2, 5]
    model = lr.fit_effects(x, Y, GROUPS, ridge=ridge, **PANEL.options)
    assert (model.status, model.estimable.all()) == (lr.Status.OK, True)
    assert_close(model.coef, ridge_on_dummies(x, PANEL, ridge), eps=1e3)
    with pytest.raises(ValueError, match="penalised"):
        lr.infer(model)


def test_features_without_a_ridge_may_still_depend_on_each_other():
    x = np.column_stack([X, ABSORBED, TWIN])
    with pytest.warns(lr.RankWarning, match="columns 0, 3"):
        model = lr.fit_effects(x, Y, GROUPS, ridge=[0, 7, 2, 0], **PANEL.options)
    a, b = ridge_on_dummies(X, PANEL, [0, 7])
    assert model.estimable.tolist() == [False, True, True, False]
    assert_close(model.coef, [a / 5, b, 0, 2 * a / 5], eps=1e3)


def test_a_ridge_determines_more_features_than_rows():
    panel = make_panel(ways=1, masked=False)
    panel = panel._make(a[:8] for a in panel)
    x, ridge = np.random.default_rng(0).normal(size=(8, 12)), np.arange(12) / 4
    model = lr.fit_effects(x, panel.y, panel.groups, ridge=ridge, **panel.options)
    slopes = ridge_on_dummies(x, panel, ridge)
    assert model.estimable.all()
    assert np.abs(model.coef - slopes).max() / abs(slopes).max() <= model.error_bound < 1e-9


def test_a_bad_ridge_is_named():
    with pytest.raises(ValueError, match="ridge must be finite and not negative"):
        lr.fit_effects(X, Y, GROUPS, ridge=-1)


@pytest.mark.slow
def test_the_derivative_in_the_ridge():
    def slopes(ridge):
        return lr.fit_effects(X, Y, GROUPS, ridge=ridge, **PANEL.options).coef

    x, ridge = np.asarray(lr.demean(X, GROUPS, **PANEL.options)), np.array([3.0, 0.5])
    expected = -np.linalg.solve(x.T * WEIGHTS @ x + np.diag(ridge), np.diag(slopes(ridge)))
    assert_close(jax.jit(jax.jacfwd(slopes))(ridge), expected, eps=1e3)


@pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")
@pytest.mark.parametrize("more", [Z[:, 2], TWIN], ids=["full", "deficient"])
@pytest.mark.parametrize("transform", [lambda f: f, pytest.param(jax.jit, marks=pytest.mark.slow)])
def test_a_masked_column_does_not_exist(more, transform):
    x, columns = np.column_stack([X, np.full(N, np.nan), more]), np.array([1, 1, 0, 1], bool)
    model = transform(lambda c: lr.fit_effects(x, Y, GROUPS, columns=c, **PANEL.options))(columns)
    without = lr.fit_effects(x[:, columns], Y, GROUPS, **PANEL.options)
    assert model.coef[2] == 0
    assert_close(model.coef[columns], without.coef)
    assert (model.rank, model.status) == (without.rank, without.status)
    assert model.estimable[columns].tolist() == without.estimable.tolist()


def test_years_are_labels_unless_their_number_is_given():
    y, years = [1, 3, 10, 14], [1987, 1987, 1982, 1982]
    assert lr.group_effects(y, years)[0].tolist() == [12, 2]
    assert lr.group_effects(y, years, num_groups=1989)[0][1987] == 2


def test_an_effect_that_adds_nothing():
    i = np.arange(16)
    data = pd.DataFrame({"a": i % 2, "b": i // 2 % 2, "x": i**2 % 7, "y": i**3 % 11})
    groups = np.column_stack([i % 2, i // 2 % 2, i % 4])
    through_arrays = lr.infer(lr.fit_effects(data["x"], data["y"], groups))
    for result in (through_arrays, lm("y ~ x | a + b + a:b", data).inference):
        assert result.stderr.tolist() == pytest.approx([0.656771], abs=1e-6)


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(1, 4), st.booleans(), st.sampled_from([0.15, 0.9]))
def test_absorbed_is_the_rank_of_the_dummies_or_above(seed, ways, nested, share):
    random = np.random.default_rng(seed)
    groups, live = random.integers(0, 8, (N, ways)), (random.random(N) < share) | (np.arange(N) < 1)
    if nested:  # Each way is a function of an earlier one.
        for way in range(1, ways):
            groups[:, way] = random.integers(0, 8, 8)[groups[:, random.integers(way)]]
        groups = random.permutation(groups, axis=1)
    rank = independent(np.hstack(np.eye(8)[groups.T]), 1.0 * live).shape[1]
    absorbed = lr.fit_effects(X, Y, groups, weights=live, num_groups=8, ridge=1).absorbed
    assert absorbed == rank if nested or ways <= 2 else absorbed >= rank


@pytest.mark.slow
def test_traced_ways_are_counted_too():
    first = GROUPS[:, 0]
    groups = np.stack(
        [np.column_stack([first // 2, GROUPS[:, 1], way]) for way in (first, first % 2)]
    )

    def absorbed(groups):
        return lr.fit_effects(X, Y, groups, num_groups=max(COUNTS)).absorbed

    assert jax.jit(jax.vmap(absorbed))(jnp.array(groups)).tolist() == [*map(absorbed, groups)]
