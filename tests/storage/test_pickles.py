"""Today's pickles hold public names and plain values, and open whole."""

import copy
import dataclasses
import io
import pickle
import pickletools
import subprocess
import sys
from importlib import import_module
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import linreg_fn as lr
from linreg_fn._runtime import records
from linreg_fn._storage.pickles import RELEASED
from storage.samples import SAMPLES, X, Y, make

NEWER = {
    "counts": lambda: lr.Counts(jnp.arange(3), np.ones(3)),
    "counts-list": lambda: lr.Counts([1, 2, 3]),
    "fit-labelled": lambda: lr.fit_groups(X, Y, np.array(["a", "b"] * 6)),
    "inference-labelled": lambda: lr.infer(sample("fit-labelled")),
    "covariance": lambda: lr.cluster_covariance(make("fit"), X, Y, np.arange(12) % 3),
    "fit-in-numpy": lambda: jax.device_get(make("fit")),
    "derivative-check-tree": lambda: lr.check_derivative(
        lambda w: w["a"][0] @ w["a"][0], lambda w: w, {"a": [X[1]]}
    ),
    "methods": lambda: [lr.Inference.to_dict, lr.formula.LinearModel.tidy],
}
QUICK = [
    *("fit", "fit-lasso", "summary-named-outputs", "inference-robust", "lm-effects", "estimator"),
    *("statuses", "rank-warning", "names", "names-formula", "names-plot", *NEWER),
]


def sample(name):
    return NEWER[name]() if name in NEWER else make(name)


def modules_named(pickled):
    """Up to protocol 3, each opcode that looks a name up has its module beside it."""
    found = {argument for code, argument, _ in pickletools.genops(pickled) if code.name == "GLOBAL"}
    return {name.split()[0] for name in found}


def assert_same(copied, value):
    """The same classes, libraries and bits, throughout our own values."""
    assert type(copied) is type(value)
    if isinstance(value, jax.Array | np.ndarray):
        np.testing.assert_array_equal(copied, value, strict=True)
    elif isinstance(value, dict):
        assert_same(list(copied.items()), list(value.items()))
    elif isinstance(value, list | tuple):
        for pair in zip(copied, value, strict=True):
            assert_same(*pair)
    elif dataclasses.is_dataclass(type(value)) and "linreg_fn" in type(value).__module__:
        for field in dataclasses.fields(value):
            assert_same(getattr(copied, field.name), getattr(value, field.name))
    elif isinstance(value, str | int | float | None):
        np.testing.assert_equal(copied, value)


@pytest.mark.parametrize(
    "name",
    [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in SAMPLES if n not in QUICK)],
)
def test_a_pickle_names_no_private_module_and_opens_whole(name):
    value = sample(name)
    named = modules_named(pickle.dumps(value, protocol=3))
    ours = {module for module in named if module.startswith(("linreg_fn", "jax"))}
    assert ours <= {"linreg_fn", "linreg_fn.formula", "linreg_fn.plot", "linreg_fn.sklearn"}
    assert_same(pickle.loads(pickle.dumps(value)), value)


@pytest.mark.slow
def test_pickles_open_in_a_process_that_has_not_imported_the_package():
    values = [sample(name) for name in [*SAMPLES, *NEWER]]
    program = (
        "import jax, pickle, sys; jax.config.update('jax_enable_x64', True); "
        "pickle.dump(pickle.load(sys.stdin.buffer), sys.stdout.buffer)"
    )
    echo = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(values))
    assert_same(pickle.loads(echo), values)


@pytest.mark.parametrize("name", ["fit", "summary", "inference"])
def test_float64_is_never_rounded_where_x64_is_off(name):
    value = make(name)
    in_numpy = jax.device_get(value)
    pickled = pickle.dumps(value)
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match=r"float64.*jax_enable_x64"):
            pickle.loads(pickled)
        assert_same(pickle.loads(pickle.dumps(in_numpy)), in_numpy)


def test_a_model_in_numpy_opens_where_x64_is_off(x64_off):
    model = make("lm")
    assert model.fit.coef.dtype == np.float64
    assert_same(pickle.loads(pickle.dumps(model)), model)


def test_float32_opens_whatever_the_setting_was():
    model = lr.fit(np.float32(X), np.float32(Y))
    values = [model, lr.infer(model), lr.summarize(np.float32(X), np.float32(Y))]
    pickled = pickle.dumps(values)
    with jax.enable_x64(False):
        assert_same(pickle.loads(pickled), values)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_labels_tracers_and_placeholders(duplicate):
    models = sample("fit-labelled")
    assert_same(duplicate(models), models)
    assert (duplicate(models).labels is models.labels) == (duplicate is copy.copy)
    for value in (make("fit"), make("summary")):
        shapes = jax.eval_shape(duplicate, value)
        assert jax.tree.structure(shapes) == jax.tree.structure(value)
        assert jax.tree.leaves(duplicate(shapes)) == jax.tree.leaves(shapes)


def test_a_newer_pickle_is_refused():
    version, fields = make("fit").__getstate__()
    with pytest.raises(ValueError, match="Upgrade linreg_fn"):
        object.__new__(lr.Fit).__setstate__((version + 1, fields))


class Leaf(NamedTuple):
    values: Any
    note: str = ""


class Branch(NamedTuple):
    leaves: dict[str, list[Leaf]]
    either: "tuple[Leaf | Branch | None, ...]"


@dataclasses.dataclass(frozen=True)
class Tree:
    branch: Branch | None
    anything: Any = None


@pytest.fixture
def private(monkeypatch):
    for kind in (Leaf, Branch):
        monkeypatch.setattr(kind, "__module__", "linreg_fn._tree")
    monkeypatch.setitem(sys.modules, "linreg_fn._tree", sys.modules[__name__])
    records.pickle_plainly(Tree, {})


@pytest.mark.usefixtures("private")
def test_private_records_are_rebuilt_from_the_annotations():
    leaf = Leaf(("jax", jnp.ones(2), {"values": np.ones(2), "note": [None]}))
    branch = Branch({"values": [leaf], "note": []}, (leaf, None, Branch({}, ())))
    pickled = pickle.dumps(Tree(branch, make("fit")), protocol=3)
    assert "linreg_fn._tree" not in modules_named(pickled)
    opened = pickle.loads(pickled)
    assert_same([opened.branch, opened.anything], [branch, make("fit")])
    with pytest.raises(TypeError, match="Leaf cannot be pickled"):
        pickle.dumps(Tree(None, leaf))


@pytest.mark.parametrize("module", RELEASED)
def test_a_released_name_that_is_still_there_means_what_it_meant(module):
    today, find = import_module(module), pickle.Unpickler(io.BytesIO()).find_class
    for path, names in RELEASED[module].items():
        for name, holder in names.items():
            found = find(f"{module}.{path}", name)
            if holder is None:
                assert found is getattr(today, name)
            elif holder is records.Fields:
                assert found is holder or dataclasses.is_dataclass(found)
            elif found is not holder:
                released = tuple(holder.fields)
                assert found._fields[: len(released)] == released
                assert set(found._fields[len(released) :]) <= set(found._field_defaults)
