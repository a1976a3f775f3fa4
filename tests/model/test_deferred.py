"""A plain fit moves each array to JAX when it is read. Nothing else may show of that."""

import copy
import dataclasses
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from linreg_fn import Fit, fit

X, Y = np.array([0.0, 1, 2]), np.array([1.0, 3, 5]) / 3


@pytest.mark.parametrize(
    "use",
    [
        lambda a: a,
        copy.copy,
        copy.deepcopy,
        dataclasses.replace,
        lambda a: pickle.loads(pickle.dumps(a)),
    ],
    ids=["itself", "copy", "deepcopy", "replace", "pickle"],
)
def test_every_leaf_is_a_jax_array_and_the_same_one_each_time(use):
    model = use(fit(X, Y))
    assert model.coef is model.coef
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(model))
    assert model.coef.tolist() == pytest.approx([2 / 3], rel=1e-15)


def test_a_field_is_the_same_wherever_it_is_first_read():
    model, expected = fit(X, Y), jax.device_get(fit(X, Y))
    with jax.enable_x64(False):
        coef = model.coef
    with jax.transfer_guard("disallow"):
        rss = model.rss
    jax.jit(lambda a: a + model.intercept)(1.0)
    for found, value in (coef, expected.coef), (rss, expected.rss), (model.intercept, 1 / 3):
        assert not isinstance(found, jax.core.Tracer)
        assert found.dtype == np.float64
        assert_allclose(found, value, rtol=1e-15)


@pytest.mark.parametrize("name", ["coefs", "x_mean"])
def test_other_names_are_no_attributes(name):
    for model in fit(X, Y), object.__new__(Fit):
        with pytest.raises(AttributeError, match=f"'Fit' object has no attribute '{name}'"):
            getattr(model, name)


def test_fields_are_listed_before_they_are_read():
    assert {field.name for field in dataclasses.fields(Fit)} <= set(dir(fit(X, Y)))
