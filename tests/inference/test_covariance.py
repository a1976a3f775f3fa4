"""`Covariance`: what it knows, that it passes for its matrix, and the rows that it is made from."""

import operator
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import linreg_fn as lr
from inference.support import (
    GROUPS,
    OF_ROWS,
    PER_ROW,
    WEIGHTS,
    N,
    P,
    X,
    Y,
    assert_agree,
    clustered,
    fitted,
    sample,
    textbook,
)
from linreg_fn._data.labels import read_labels
from linreg_fn._data.rows import read_rows
from linreg_fn._inference.clusters import Clustered
from linreg_fn._inference.sandwich import sandwich

LINE = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
COUNTS = np.arange(N) % 4


def test_clusters_keep_their_count():
    model = lr.fit(*LINE)
    covariance = lr.cluster_covariance(model, *LINE, list("aabbc"))
    table = lr.infer(model, covariance=covariance)
    assert round(float(table.p[1]), 5) == 0.06135
    assert_allclose(lr.wald_test(model, [0, 1], covariance=covariance).p, table.p[1])
    assert "from the CR1 covariance" in str(table)
    assert "t with 2 degrees of freedom" in str(table)
    for given, df, expected in [(covariance, 7, 7), (covariance.matrix, None, 3)]:
        p = 2 * stats.t.sf(float(table.t[1]), expected)
        assert_allclose(lr.infer(model, covariance=given, df=df).p[1], p)
        assert_allclose(lr.wald_test(model, [0, 1], covariance=given, df=df).p, p)
    assert "CR1" not in str(lr.infer(model, covariance=covariance.matrix))


def test_kinds_and_degrees_of_freedom():
    data = fitted(), X, Y
    found = [
        lr.robust_covariance(*data, weights=WEIGHTS, kind="HC0"),
        lr.robust_covariance(*data, weights=WEIGHTS),
        lr.hac_covariance(*data, weights=WEIGHTS, lags=2),
        clustered(GROUPS[:, 0]),
        clustered(GROUPS),
        clustered(GROUPS[:, 0], WEIGHTS * (GROUPS[:, 0] > 1)),
    ]
    assert [each.kind for each in found] == ["HC0", "HC3", "HAC", "CR1", "CR1", "CR1"]
    assert [float(each.df) for each in found] == [N - P - 1] * 3 + [4, 3, 2]
    assert {each.df.dtype for each in found} == {data[0].coef.dtype}


def uses(V, other):
    """What a program may do with a matrix, under `jit` as well."""
    operators = [getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "matmul")]
    operators += [operator.lt, operator.eq]
    return [
        *(f(V, a) for f in operators for a in (other, np.full((4, 4), 2.0), V)),
        *(f(a, V) for f in operators for a in (other, np.full((4, 4), 2.0))),
        *(2 * V, np.float64(2) * V, V**2, 2**V, -V, abs(V), V[1, 1], V[1:], *V, len(V)),
        *(V.T, V.diagonal(), V.at[0].set(0), V.sum(), V.shape, V.ndim),
        *(jnp.asarray(V), jnp.sqrt(jnp.diag(V)), jnp.linalg.inv(V), jnp.stack([V, V])),
    ]


@pytest.mark.parametrize("transform", [lambda f: f, pytest.param(jax.jit, marks=pytest.mark.slow)])
def test_it_does_what_its_matrix_does(transform):
    V, other = clustered(GROUPS[:, 0]), jnp.ones((4, 4))
    for a, b in zip(transform(uses)(V, other), transform(uses)(V.matrix, other), strict=True):
        assert type(a) is type(b)
        assert_array_equal(a, b)


def test_numpy_takes_it_for_its_matrix():
    V = clustered(GROUPS[:, 0])
    for use in (np.asarray, np.diag, np.abs, np.linalg.inv, pd.DataFrame, lambda a: np.array([a])):
        assert_array_equal(use(V), use(V.matrix))
    assert_array_equal(V, V.matrix)
    assert np.asarray(V, np.float32).dtype == np.float32
    assert np.array(V).flags.writeable
    assert V.dtype == V.matrix.dtype
    assert not hasattr(V, "stderr")
    with pytest.raises(ValueError, match="ambiguous"):
        bool(V)


def test_it_is_a_pytree_that_prints_and_pickles():
    V = clustered(GROUPS[:, 0])
    for twin in (jax.device_get(V), pickle.loads(pickle.dumps(V))):
        assert (twin.kind, float(twin.df), repr(twin)) == ("CR1", 4, repr(V))
        assert_array_equal(jnp.diag(twin), np.diag(V))
    hollow = jax.eval_shape(lambda V: V, V)
    assert repr(hollow) == "Covariance(kind='CR1', df=float64[], matrix=float64[4,4])"


def test_one_scaling_for_two_ways():
    """fixest scales all three sums by the smaller G, and counts the parameters in its own way."""

    def unscaled(labels):
        count = len(set(labels))
        return np.asarray(clustered(labels)) * (count - 1) / count * (N - P - 1) / (N - 1)

    first, second = GROUPS.T
    total = unscaled(first) + unscaled(second) - unscaled(first * N + second)
    pairs = Clustered.by([read_labels(way, "way", N) for way in GROUPS.T], parameters=7)
    found = sandwich(fitted(), read_rows(X, Y, WEIGHTS), pairs)
    assert_agree({"V": found}, {"V": 4 / 3 * (N - 1) / (N - 7) * total})
    assert found.df == 3


def of_rows(x, y, weights, groups):
    data, given = (lr.fit(x, y, weights=weights), x, y), {"weights": weights}
    kinds = ("HC0", "HC1", "HC2", "HC3")
    found = {kind: lr.robust_covariance(*data, kind=kind, **given) for kind in kinds}
    found["one_way"] = lr.cluster_covariance(*data, groups[:, 0], **given)
    found["two_way"] = lr.cluster_covariance(*data, groups, **given)
    found["p"] = lr.infer(data[0], covariance=found["HC3"]).p
    return found, vars(lr.influence(*data, **given))


def test_frequency_weights():
    x, y, counts = [0, 0, 1, 1], [0, 2, 1, 5], lr.Counts([3, 3, 2, 2])
    model = lr.fit(x, y, weights=counts)
    covariance = lr.robust_covariance(model, x, y, weights=counts, kind="HC1")
    assert_allclose(lr.infer(model, covariance=covariance).stderr[1], np.sqrt(35 / 24))


@pytest.mark.parametrize("n", [N, 2500])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("transform", [lambda f: f, pytest.param(jax.jit, marks=pytest.mark.slow)])
def test_counts_equal_repeated_rows(n, weighted, transform):
    x, y, weights = sample(n=n)
    # The worst row of one output has three copies, and that of the other has one.
    y = np.c_[y + 50 * (np.arange(n) == 3), y + 50 * (np.arange(n) == 5)]
    counts, groups = np.resize(COUNTS, n), np.resize(GROUPS, (n, 2))
    copies = np.repeat(np.arange(n), counts)
    x[counts == 0] = np.nan
    found, each = transform(of_rows)(x, y, lr.Counts(counts, weights if weighted else None), groups)
    repeated = of_rows(x[copies], y[copies], weights[copies] if weighted else None, groups[copies])
    assert_agree(found, repeated[0], 1e-10)
    assert_agree({name: np.asarray(each[name])[copies] for name in PER_ROW}, repeated[1], 1e-10)
    assert not np.asarray(each["leverage"])[counts == 0].any()


@pytest.mark.slow
def test_counts_have_the_derivatives_of_repeated_rows():
    copies = np.repeat(np.arange(N), COUNTS)

    def counted(y, weights):
        found, each = of_rows(X, y, lr.Counts(COUNTS, weights), GROUPS)
        return found["HC3"].sum() + each["studentized"][copies] @ Y[copies]

    def repeated(y, weights):
        found = textbook(X[copies], y[copies], weights[copies])
        return found["HC3"].sum() + found["studentized"] @ Y[copies]

    found, expected = (jax.jit(jax.grad(f, (0, 1)))(Y, WEIGHTS) for f in (counted, repeated))
    assert_allclose(found, expected, rtol=1e-8, atol=1e-12)


def test_float32_counts_beyond_its_whole_numbers(x64_off):
    x, y, _ = (a.astype(np.float32) for a in sample(n=5000))
    counts = lr.Counts(np.full(5000, 10**9 + 7))
    found = lr.robust_covariance(lr.fit(x, y, weights=counts), x, y, weights=counts)
    once = lr.robust_covariance(lr.fit(x, y), x, y, kind="HC0")
    assert_agree({"V": np.asarray(found) * 1e9}, {"V": once}, 1e-4)


@pytest.mark.parametrize("function", OF_ROWS[:3])
def test_counts_are_not_taken_for_weights(function):
    for of_fit, given in [(lr.Counts(COUNTS), COUNTS), (COUNTS, lr.Counts(COUNTS))]:
        with pytest.raises(ValueError, match=r"Counts\(n\) are not the weights n"):
            function(fitted(weights=of_fit), X, Y, weights=given)


def test_lags_refuse_counts():
    counts = lr.Counts(COUNTS)
    with pytest.raises(ValueError, match="Repeat the rows"):
        lr.hac_covariance(fitted(weights=counts), X, Y, lags=1, weights=counts)


@pytest.mark.parametrize("weights", [None, WEIGHTS, lr.Counts(COUNTS, WEIGHTS)])
@pytest.mark.parametrize("instrumented", [False, True])
@pytest.mark.parametrize("transform", [lambda f: f, pytest.param(jax.jit, marks=pytest.mark.slow)])
def test_effects_give_the_covariances_of_the_dummies(weights, instrumented, transform):
    z = X + 0.3 * sample(1)[0]
    dummies = np.c_[np.eye(5)[GROUPS[:, 0], 1:], np.eye(4)[GROUPS[:, 1], 1:]]

    def covariances(x, z, **effects):
        of_fit = {"groups": effects.get("effects"), "num_groups": effects.get("num_effects")}
        if instrumented:
            model = lr.fit_iv(x, Y, z, weights=weights, **of_fit)
        else:
            model = (
                lr.fit_effects(x, Y, weights=weights, **of_fit)
                if effects
                else fitted(x, Y, weights)
            )
        given = {"weights": weights, "instruments": z if instrumented else None, **effects}
        found = {
            "HC1": lr.robust_covariance(model, x, Y, kind="HC1", **given),
            "CR1": lr.cluster_covariance(model, x, Y, np.arange(N) % 7, **given),
        }
        if not isinstance(weights, lr.Counts):
            found["HAC"] = lr.hac_covariance(model, x, Y, lags=2, **given)
        return found

    found = transform(lambda groups: covariances(X, z, effects=groups, num_effects=(5, 4)))(GROUPS)
    expected = covariances(np.c_[X, dummies], np.c_[z, dummies])
    slopes = slice(1, P + 1)
    assert_agree(found, {kind: V[slopes, slopes] for kind, V in expected.items()}, 1e-9)
    assert all(found[kind].df == V.df for kind, V in expected.items())


def test_effects_must_be_those_of_the_fit():
    model = lr.fit_effects(X, Y, GROUPS)
    labelled = lr.robust_covariance(model, X, Y, kind="HC1", effects=GROUPS.astype(str))
    within = lr.demean(X, GROUPS), lr.demean(Y, GROUPS)
    assert_agree({"V": labelled}, {"V": lr.robust_covariance(model, *within, kind="HC1")})
    for effects in (None, GROUPS[:, 0]):
        with pytest.raises(ValueError, match="effects"):
            lr.robust_covariance(model, X, Y, kind="HC1", effects=effects)
    with pytest.raises(ValueError, match="effects"):
        lr.robust_covariance(fitted(weights=None), X, Y, effects=GROUPS)
