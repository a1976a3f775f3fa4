"""Batches of fits: their tables, the advice on their rows, sharded ones, and no deadlock."""

import pickle
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy
import pandas as pd
import pytest

import linreg_fn as lr
from inference.support import N, P, X, Y, assert_agree

CODES = pd.Series(numpy.arange(N) % 2)
LABELS = CODES.map({0: "even", 1: "odd"})


def stack(results):
    return jax.tree.map(lambda *leaves: numpy.stack(leaves), *results)


def numbered(result):
    return {str(at): 1.0 * leaf for at, leaf in enumerate(jax.device_get(jax.tree.leaves(result)))}


@pytest.mark.parametrize("y", [Y, numpy.c_[Y, Y**2]])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_batch_has_the_tables_of_its_members(y, intercept):
    masks = [numpy.arange(N) % 6 != j for j in range(6)]
    fits = [lr.fit(X, y, weights=mask, intercept=intercept) for mask in masks]
    clustered = [
        lr.cluster_covariance(one, X, y, numpy.arange(N) % (4 + j), weights=masks[j])
        for j, one in enumerate(fits)
    ]

    def grid(results):
        return jax.tree.map(lambda a: a.reshape(2, 3, *a.shape[1:]), stack(results))

    for options in (
        [{}] * 6,
        [{"covariance": each} for each in clustered],
        [{"covariance": each.matrix, "df": 2.0 + j} for j, each in enumerate(clustered)],
    ):
        found = lr.infer(grid(fits), level=0.9, **grid(options))
        tables = [lr.infer(one, level=0.9, **own) for one, own in zip(fits, options, strict=True)]
        assert jax.tree.structure(found) == jax.tree.structure(tables[0])
        assert_agree(numbered(found), numbered(grid(tables)))
    assert_agree({"p": lr.infer(grid(fits), df=3).p[1, 2]}, {"p": lr.infer(fits[5], df=3).p})
    with pytest.raises(ValueError, match=r"covariance must have shape \(2, 3, "):
        lr.infer(grid(fits), covariance=clustered[0])
    with pytest.raises(ValueError, match=r"batch's shape \(2, 3\)"):
        lr.infer(grid(fits), df=[1, 2, 3])


def test_a_member_without_statistics_is_nan():
    # Healthy, too few rows, no residual degrees of freedom, invalid and empty.
    codes = numpy.repeat(range(4), [N - 2 * P - 3, 1, P + 1, P + 1])
    y = numpy.append(Y[:-1], numpy.nan)
    models = lr.fit_groups(X, y, codes, num_groups=5, min_rows=2)
    assert numpy.asarray(models.status)[:4].tolist() == [0, 4, 0, 3]
    table, healthy = jax.device_get(lr.infer(models)), lr.infer(models[0])
    for name in ("stderr", "t", "p", "lower", "upper", "covariance", "sigma", "r2", "f", "aic"):
        numpy.testing.assert_allclose(getattr(table, name)[0], getattr(healthy, name))
        assert numpy.isnan(getattr(table, name)[1:]).all()
    assert lr.infer(models[:0]).t.shape == (0, P + 1)


@pytest.mark.parametrize(
    "names", [["a", "b"], [20240101.5, 20240102.5], numpy.datetime64("2020-01-01") + range(2)]
)
def test_labels_stand_beside_the_members(names):
    models = lr.fit_groups(X, Y, numpy.asarray(names)[CODES])
    table = lr.infer(models)
    for columns in (table.to_dict(), pickle.loads(pickle.dumps(table)).to_dict()):
        assert list(columns)[:3] == ["member", "label", "term"]
        numpy.testing.assert_array_equal(columns["label"], numpy.repeat(names, P + 1))
    assert repr(table).splitlines()[-1].split()[:3] == ["1", str(names[1]), "x2"]
    assert "label" not in lr.infer(models[0]).to_dict()
    assert "label" not in jax.tree.map(lambda a: a, table).to_dict()


@pytest.mark.slow
def test_a_traced_batch_has_the_values_and_derivatives_of_vmap():
    models = lr.fit_groups(X, Y, CODES)

    def with_gradient(infer):
        def total(coef):
            table = infer(replace(models, coef=coef))
            return table.t.sum(), table

        return numbered(jax.jit(jax.grad(total, has_aux=True))(models.coef))

    assert_agree(with_gradient(lr.infer), with_gradient(jax.vmap(lr.infer)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "more"),
    [
        (lr.robust_covariance, {}),
        (lr.influence, {}),
        (lr.hac_covariance, {"lags": 1}),
        (lr.cluster_covariance, {"groups": numpy.arange(N) % 3}),
    ],
)
def test_the_recipe_for_a_batch_works(function, more):
    models = lr.fit_groups(X, Y, LABELS)
    with pytest.raises(ValueError, match="batch of shape") as refusal:
        function(models, X, Y, **more)
    message = str(refusal.value)
    names = {"jax": jax, "numpy": numpy, function.__name__: function, "models": models, **more}
    names |= {"x": X, "y": Y, "codes": CODES, "labels": LABELS}
    of_labels, of_codes = (eval(m, names) for m in re.findall(r"masks = (.*?None\])", message))
    numpy.testing.assert_array_equal(of_codes, of_labels)
    names["masks"] = of_codes
    found = eval(re.search(r"jax\.vmap.*?masks\)", message)[0], names)

    rows = of_codes[1]
    own = {name: value[rows] if name == "groups" else value for name, value in more.items()}
    expected = function(lr.fit(X[rows], Y[rows]), X[rows], Y[rows], **own)
    if function is lr.influence:
        numpy.testing.assert_allclose(found.studentized[1][rows], expected.studentized, rtol=1e-9)
    else:
        numpy.testing.assert_allclose(found[1], expected, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("check", ["sharded_batch", "batched_factorisations"])
def test_in_a_process(check):
    script = Path(__file__).with_name("in_a_process.py")
    subprocess.run([sys.executable, script, check], check=True, timeout=300)
