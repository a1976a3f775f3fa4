"""With `effects=`, a covariance takes the data as they were fitted."""

import jax
import numpy as np
import pytest

import linreg_fn as lr
from panel.support import N, assert_close, make_panel

X, Y, Z, GROUPS, WEIGHTS = PANEL = make_panel()
CLUSTERS = np.arange(N) % 7
MODEL = lr.fit_effects(X, Y, GROUPS, weights=WEIGHTS)


def robust(model, x=X, y=Y, weights=WEIGHTS, **options):
    return lr.robust_covariance(model, x, y, kind="HC1", weights=weights, **options).matrix


def sandwiches(model, x, y, **options):
    return np.array(
        [
            robust(model, x, y, **options),
            lr.cluster_covariance(model, x, y, CLUSTERS, weights=WEIGHTS, **options).matrix,
            lr.hac_covariance(model, x, y, lags=2, weights=WEIGHTS, **options).matrix,
        ]
    )


def test_raw_data_give_what_demeaned_data_do():
    x, y, z = (lr.demean(a, GROUPS, weights=WEIGHTS) for a in (X, Y, Z))
    assert_close(sandwiches(MODEL, X, Y, effects=GROUPS), sandwiches(MODEL, x, y))
    model = lr.fit_iv(X, Y, Z, groups=GROUPS, weights=WEIGHTS)
    redundant = np.column_stack([Z, Z[:, 2] + 1e8 * GROUPS[:, 0]])
    expected = sandwiches(model, x, y, instruments=z)
    assert_close(sandwiches(model, X, Y, instruments=Z, effects=GROUPS), expected)
    found = sandwiches(model, X, Y, instruments=redundant, effects=GROUPS)
    assert_close(found, expected, eps=1e9)


@pytest.mark.parametrize("transform", [lambda f: f, pytest.param(jax.jit, marks=pytest.mark.slow)])
def test_masked_rows_and_columns_may_hold_nan(transform):
    x = np.column_stack([X, np.full(N, np.nan)])
    x[WEIGHTS == 0] = np.nan
    model = lr.fit_effects(x, Y, GROUPS, weights=WEIGHTS, columns=[True, True, False])
    found = transform(lambda model: robust(model, x, effects=GROUPS))(model)
    assert_close(found[:2, :2], robust(MODEL, effects=GROUPS))


@pytest.mark.parametrize("effects", [False, True])
def test_counts_are_repeated_rows_in_both_stages(effects):
    def covariance(x, y, z, groups, weights):
        groups = groups if effects else None
        model = lr.fit_iv(x, y, z, groups=groups, weights=weights)
        return robust(model, x, y, weights, instruments=z, effects=groups)

    copies = np.arange(N) % 4
    repeated = covariance(*(np.repeat(a, copies, axis=0) for a in PANEL))
    assert_close(covariance(X, Y, Z, GROUPS, lr.Counts(copies, WEIGHTS)), repeated)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "effects=groups"),
        ({"effects": GROUPS[:, 0]}, "take 6 degrees of freedom, but those of model took 14"),
        ({"effects": GROUPS[1:]}, r"effects must have shape \(60,\)"),
        ({"effects": GROUPS, "num_effects": 6}, "column 1 of effects has .*num_effects is 6"),
        ({"num_effects": 6}, "num_effects was given without effects"),
    ],
)
def test_other_effects_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        robust(MODEL, **options)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_model_without_effects_refuses_them(intercept):
    with pytest.raises(ValueError, match="fitted without any"):
        robust(lr.fit(X, Y, weights=WEIGHTS, intercept=intercept), effects=GROUPS)


@pytest.mark.slow
def test_other_effects_are_nan_when_traced():
    traced = jax.jit(jax.vmap(lambda groups: robust(MODEL, effects=groups, num_effects=10)))
    same, other = traced(np.stack([GROUPS, GROUPS // 2]))
    assert_close(same, robust(MODEL, effects=GROUPS))
    assert np.isnan(other).all()
