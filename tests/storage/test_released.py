"""What a release saved or pickled opens whole, and still works."""

import dataclasses
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import exact
import linreg_fn as lr
from storage.samples import (
    DEPENDENT,
    FITS,
    FRAME,
    OUTPUTS,
    RESULTS,
    SUMMARIES,
    WEIGHTS,
    X,
    Y,
    halves,
    make,
)

FOLDER = Path(__file__).parent / "fixtures" / "0.1.0"
SAVED = [f"{name}.{kind}" for name in FITS | SUMMARIES for kind in ("npz", "pkl")]
PICKLED = [f"{name}.pkl" for name in RESULTS]


def opened(file):
    path = FOLDER / file
    return lr.load(path) if path.suffix == ".npz" else pickle.loads(path.read_bytes())


@pytest.fixture(params=["npz", "pkl"])
def released(request):
    return lambda name: opened(f"{name}.{request.param}")


def terms(model):
    return np.concatenate([np.asarray(model.intercept)[None], model.coef])


def types(value):
    return [(np.shape(leaf), np.asarray(leaf).dtype) for leaf in jax.tree.leaves(value)]


@pytest.mark.parametrize("file", SAVED + PICKLED)
def test_every_field_is_there(file):
    """A pickle restores what it holds, and says nothing of a field that was added since."""

    def check(node):
        for field in dataclasses.fields(node):
            if dataclasses.is_dataclass(value := vars(node)[field.name]):
                check(value)

    value = opened(file)
    check(value)
    assert repr(value)


@pytest.mark.slow
@pytest.mark.parametrize("name", FITS | SUMMARIES | RESULTS)
def test_an_old_value_can_stand_in_for_a_new_one(name):
    new = make(name)
    for path in FOLDER.glob(f"{name}.*"):
        old = opened(path.name)
        assert jax.tree.structure(old) == jax.tree.structure(new)
        assert types(old) == types(new)


@pytest.mark.parametrize("name", FITS)
def test_a_fit_holds_the_arrays_of_its_file_and_is_a_plain_one(released, name):
    model = released(name)
    fields = vars(model) | vars(model._geometry)
    with np.load(FOLDER / f"{name}.npz") as arrays:
        for field in arrays.keys() - {"format", "version", "kind"}:
            np.testing.assert_array_equal(fields[field], arrays[field])
    assert fields["method"] == "least squares"
    assert np.all(fields["columns"])
    assert not np.any(model.absorbed)


def test_a_fit_predicts_by_name(released):
    expected = [np.float64(exact.solve(X, OUTPUTS[y], WEIGHTS, intercept=True)) for y in OUTPUTS]
    predicted = lr.predict(released("fit-named-outputs"), FRAME.iloc[:, ::-1])
    np.testing.assert_allclose(
        predicted, np.c_[np.ones(12), X] @ np.transpose(expected), rtol=1e-11
    )


def test_a_fit_gives_the_table_that_it_gave(released):
    old, new = opened("inference.pkl"), lr.infer(released("fit"))
    for field in ("estimate", "stderr", "p", "lower", "covariance", "r2", "f", "aic"):
        np.testing.assert_allclose(getattr(new, field), getattr(old, field), rtol=1e-10)
    assert repr(new) == repr(old)
    test = lr.wald_test(released("fit"), [[0.0, 3.0, 2.0]])
    np.testing.assert_allclose(test.f, opened("wald-test.pkl").f, rtol=1e-10)
    leverage = lr.influence(released("fit"), X, Y).leverage
    np.testing.assert_allclose(leverage, opened("influence.pkl").leverage, rtol=1e-10)


def test_a_deficient_fit_has_no_error_for_a_term_that_is_not_estimable(released):
    stderr = lr.infer(released("fit-deficient")).stderr
    assert np.isnan(stderr).tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    "name", ["summary", pytest.param("summary-float32", marks=pytest.mark.slow)]
)
def test_a_summary_solves_and_merges_with_a_new_one(released, name):
    old, dtype = released(name), np.float32 if "float32" in name else np.float64
    x, y, weights = dtype(X), dtype(Y), dtype(WEIGHTS)
    both = lr.merge(old, lr.summarize(x[::-1], y, weights=weights))
    assert (old.n_obs, both.n_obs) == (12, 24)
    all_rows = np.r_[x, x[::-1]], np.r_[y, y], np.r_[weights, weights]
    for summary, rows in ((old, (x, y, weights)), (both, all_rows)):
        model = lr.solve(summary)
        error, _, _ = exact.measure(terms(model), *rows, intercept=True)
        assert error <= 100 * np.finfo(dtype).eps
        assert error <= float(model.error_bound)
    # It is Σ log(weight) that the likelihood needs beside the sums.
    whole = lr.infer(lr.fit(*all_rows[:2], weights=all_rows[2]))
    np.testing.assert_allclose(lr.infer(model).log_likelihood, whole.log_likelihood, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["summary-dependent", "summary-dependent-float32"])
def test_a_dependent_column_of_a_summary_stays_dependent(released, name):
    old, dtype = released(name), np.float32 if "float32" in name else np.float64
    new = lr.summarize(dtype(DEPENDENT), dtype(Y), weights=dtype(WEIGHTS))
    expected = np.float64(exact.solve(dtype(DEPENDENT), dtype(Y), dtype(WEIGHTS), intercept=True))
    for summary in (old, lr.merge(old, new), lr.merge(new, old)):
        with pytest.warns(lr.RankWarning):
            model = lr.solve(summary)
        assert model.rank == 3
        np.testing.assert_allclose(terms(model), expected, rtol=1000 * np.finfo(dtype).eps)


@pytest.mark.slow
def test_a_summary_matches_features_and_outputs_by_name(released):
    new = lr.summarize(FRAME.iloc[:, ::-1], OUTPUTS.iloc[:, ::-1], weights=WEIGHTS)
    model = lr.solve(lr.merge(released("summary-named-outputs"), new))
    assert model.feature_names == tuple(FRAME)
    np.testing.assert_allclose(terms(model), terms(released("fit-named-outputs")), rtol=1e-11)


@pytest.mark.slow
def test_a_batch_of_summaries_solves(released):
    models = jax.vmap(lr.solve)(released("summary-batched"))
    for coef, x, y in zip(models.coef, halves(X), halves(Y), strict=True):
        np.testing.assert_allclose(coef, np.float64(exact.solve(x, y, intercept=True)[1:]), 1e-11)


@pytest.mark.slow
def test_an_empty_summary_adds_nothing_and_an_invalid_one_spoils_the_fit(released):
    status = jax.jit(lambda *parts: lr.solve(lr.merge(*parts)).status)
    empty, invalid, whole = (released(f"summary{kind}") for kind in ("-empty", "-invalid", ""))
    assert status(empty, empty) == lr.Status.EMPTY
    assert status(whole, invalid) == lr.Status.INVALID_INPUT
    coef = lr.solve(lr.merge(empty, whole)).coef
    np.testing.assert_allclose(coef, lr.solve(whole).coef, rtol=1e-13)


def test_other_results_keep_their_meaning():
    assert "größe" in opened("inference-robust.pkl")._repr_html_()
    assert opened("inference-robust.pkl").terms == ("(Intercept)", "größe", "age")
    assert opened("inference-batched.pkl").to_dict()["member"].tolist() == [0, 0, 0, 1, 1, 1]
    expected = np.float64(exact.solve(X, Y, ridge=10.0, intercept=True)[1:])
    np.testing.assert_allclose(opened("ridge-path.pkl").coef[-1], expected, rtol=1e-12)
    check = opened("derivative-check.pkl")
    assert not check
    assert "multiply it by 2" in str(check)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_estimator_predicts_and_fits_again():
    estimator = opened("estimator.pkl")
    expected = np.c_[np.ones(12), X] @ np.float64(exact.solve(X, Y, WEIGHTS, intercept=True))
    np.testing.assert_allclose(estimator.predict(FRAME.iloc[:, ::-1]), expected, rtol=1e-12)
    refitted = estimator.fit(FRAME, -Y, sample_weight=WEIGHTS)
    np.testing.assert_allclose(refitted.predict(FRAME), -expected, rtol=1e-12)


def test_a_pickled_function_or_class_is_the_one_of_today():
    """When one moves, its former name goes in `_storage/pickles.py`."""
    names = opened("names.pkl")
    assert names == {name: getattr(lr, name) for name in names}


def test_a_pickle_opens_in_a_process_that_has_not_imported_the_package():
    program = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    pickled = (FOLDER / "ridge-path.pkl").read_bytes()
    printed = subprocess.check_output([sys.executable, "-c", program], input=pickled)
    assert printed.split() == [b"RidgePath"]
