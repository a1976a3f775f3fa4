"""What a release saved or pickled opens whole, and still works."""

import dataclasses
import io
import pickle
import subprocess
import sys
from fractions import Fraction
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
import pytest

import exact
import linreg_fn as lr
from linreg_fn._storage.migration import had_weights
from optimality import best_of_all_patterns
from storage.samples import (
    DEPENDENT,
    FITS,
    FRAME,
    GROUPS,
    INSTRUMENTS,
    MASK,
    OUTPUTS,
    PENALTIES,
    RESULTS,
    SUMMARIES,
    WEIGHTS,
    WIDE,
    X,
    Y,
    halves,
    make,
)

FIXTURES = Path(__file__).parent / "fixtures"
RELEASES = ["format-1", "format-2"]
# The Accuracy contract's figure, in eps.
THRESHOLD = 100
# What the solver did not refine has an error that grows with this: X lies far from the origin.
CONDITION = np.linalg.cond(np.c_[np.ones(12), X] / np.linalg.norm(np.c_[np.ones(12), X], axis=0))


def files(names):
    """The files and pickles of these samples, from every release that had them."""
    paths = sorted(FIXTURES.glob("format-*/*"))
    return [f"{path.parent.name}/{path.name}" for path in paths if path.stem in names]


def opened(file):
    path = FIXTURES / file
    return lr.load(path) if path.suffix == ".npz" else pickle.loads(path.read_bytes())


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(params=["npz", "pkl"])
def released(release, request):
    return lambda name: opened(f"{release}/{name}.{request.param}")


@pytest.fixture
def pickled(release):
    return lambda name: opened(f"{release}/{name}.pkl")


def assert_close(actual, expected, growth=1):
    """To the threshold, in eps of the largest entry, times `growth`."""
    expected = np.asarray(expected, float)
    unit = np.finfo(float).eps * growth * np.nanmax(np.abs(expected), initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=THRESHOLD * unit)


def terms(model):
    return np.concatenate([np.asarray(model.intercept)[None], model.coef])


def types(value):
    return [(np.shape(leaf), np.asarray(leaf).dtype) for leaf in jax.tree.leaves(value)]


@pytest.mark.parametrize("file", files(FITS | SUMMARIES | RESULTS))
def test_every_field_is_there(file):
    """A pickle restores what it holds, and says nothing of a field that was added since."""

    def check(node):
        for field in dataclasses.fields(node):
            if dataclasses.is_dataclass(value := getattr(node, field.name)):
                check(value)

    value = opened(file)
    check(value)
    assert repr(value)


@pytest.mark.slow
@pytest.mark.parametrize("name", FITS | SUMMARIES | RESULTS)
def test_an_old_value_can_stand_in_for_a_new_one(name):
    new = make(name)
    if isinstance(new, lr.Inference):  # A release took plain matrices, which have no kind.
        new = dataclasses.replace(new, _caption=dataclasses.replace(new._caption, kind=None))
    for old in map(opened, files([name])):
        assert jax.tree.structure(old) == jax.tree.structure(new)
        assert types(old) == types(new)


@pytest.mark.parametrize("file", files(FITS))
def test_a_fit_holds_the_arrays_of_its_file(file):
    model = opened(file)
    public = [field.name for field in dataclasses.fields(model) if field.name[0] != "_"]
    with np.load((FIXTURES / file).with_suffix(".npz")) as arrays:
        assert {"coef", "intercept", "rss", "status"} <= arrays.keys() & public
        for field in arrays.keys() & public:
            np.testing.assert_array_equal(getattr(model, field), arrays[field])


@pytest.mark.parametrize("file", files(FITS))
def test_saving_a_fit_again_keeps_every_array_of_its_file(file, tmp_path):
    """That covers what no public field shows, such as the factor that inference reads."""
    lr.save(tmp_path / "again.npz", opened(file))
    with (
        np.load((FIXTURES / file).with_suffix(".npz")) as old,
        np.load(tmp_path / "again.npz") as new,
    ):
        for field in old.keys() - {"format", "version"}:
            np.testing.assert_array_equal(new[field], old[field], err_msg=field)


@pytest.mark.parametrize("file", files((FITS | SUMMARIES).keys() - {"summary-invalid"}))
def test_weights_are_remembered_and_decay_counts_as_weights(file):
    value, name = opened(file), Path(file).stem
    if isinstance(value, lr.Fit):
        flag = value._geometry.weighted
        expected = name.endswith(("weighted", "named-outputs", "trailing", "discounted"))
    else:
        flag = value._sums.census.weighted
        expected = not name.endswith(("empty", "batched", "unweighted", "rows", "y-outputs"))
    assert isinstance(flag, jax.Array)
    assert np.any(flag) == expected


@pytest.mark.parametrize("odd", [[5], [2, 0.5], [1.5, 0.5]])
def test_a_few_weights_among_millions_are_remembered(odd):
    n = 4_000_000
    sums = np.float32([n, n - len(odd) + sum(odd), np.log(odd).sum()])
    assert had_weights(*sums)
    assert not had_weights(*np.float32([n, n, 0]))


def test_values_that_shared_their_parts_in_one_pickle_both_open():
    state = vars(Unupgraded(io.BytesIO((FIXTURES / "format-2/fit-lasso.pkl").read_bytes())).load())
    for model in (object.__new__(lr.Fit), object.__new__(lr.Fit)):
        model.__setstate__(state)
        assert model._geometry.estimator.name == "lasso"


class Unupgraded(pickle.Unpickler):
    def find_class(self, module, name):
        return type(name, (), {}) if name == "Fit" else super().find_class(module, name)


def dummies(groups):
    return np.eye(groups.max() + 1)[groups]


def two_stages(controls, intercept):
    """The terms of Y on X, by INSTRUMENTS. Only the first stage's fitted values are rounded."""
    z = np.c_[INSTRUMENTS, controls]
    whole = np.vectorize(Fraction)(np.c_[np.ones((12, int(intercept))), z])
    fitted = np.float64([whole @ exact.solve(z, x, intercept=intercept) for x in X.T]).T
    return exact.solve(np.c_[fitted, controls], Y, intercept=intercept)


def plain(x=X, y=Y, **options):
    return exact.solve(x, y, intercept=True, **options)


DECAY = np.repeat([0.5, 1.0], 6)
EXACT_TERMS = {
    "fit-weighted": lambda: plain(weights=WEIGHTS),
    "fit-masked-rows": lambda: plain(X[MASK], Y[MASK]),
    "fit-masked-columns": lambda: plain(DEPENDENT * [1, 0, 1]),
    "fit-wide": lambda: plain(WIDE, Y[:4]),
    "fit-wide-ridge": lambda: plain(WIDE, Y[:4], ridge=0.5),
    "fit-lasso": lambda: best_of_all_patterns(X, Y, lasso=60, ridge=0.5)[0],
    "fit-bounded": lambda: best_of_all_patterns(X, Y, lower=-2)[0],
    "fit-effects": lambda: [0, *exact.solve(np.c_[X, dummies(GROUPS)], Y)[:2]],
    "fit-instruments": lambda: two_stages(X[:, :0], intercept=True),
    "fit-instruments-effects": lambda: [0, *two_stages(dummies(GROUPS), intercept=False)[:2]],
    "fit-discounted": lambda: plain(weights=DECAY),
    "summary-unweighted": plain,
    "summary-masked-rows": lambda: plain(X[MASK], Y[MASK]),
    "summary-outputs": lambda: np.transpose(
        [plain(y=y) for y in (Y, OUTPUTS["down"], np.arange(12.0) ** 2)]
    ),
    "summary-discounted": lambda: plain(weights=DECAY),
}


@pytest.mark.parametrize("file", files(EXACT_TERMS))
def test_each_kind_of_fit_and_summary_has_the_exact_terms_and_predicts(file):
    model, expected = opened(file), np.float64(EXACT_TERMS[Path(file).stem]())
    if isinstance(model, lr.Summary):
        # Twice the rows have the same solution.
        assert_close(terms(lr.solve(lr.merge(model, make(Path(file).stem)))), expected)
        model = lr.solve(model)
    # A second stage fits rounded values, so its error grows with the condition number.
    growth = CONDITION if "instruments" in file else 1
    assert_close(terms(model), expected, growth)
    assert_close(lr.predict(model, np.eye(len(model.coef))), expected[0] + expected[1:], growth)


@pytest.mark.parametrize("file", files(["fit-rolling"]))
def test_rolling_fits_keep_their_members(file):
    models = opened(file)
    for i in range(5):
        assert_close(terms(models[i]), plain(X[i : i + 8], Y[i : i + 8]))


@pytest.mark.parametrize("file", files(["fit-trailing"]))
def test_trailing_fits_keep_their_members(file):
    models = opened(file)
    assert models.status[:2].tolist() == [lr.Status.TOO_FEW_ROWS] * 2
    for n in range(3, 13):
        assert_close(terms(models[n - 1]), plain(X[:n], Y[:n], weights=2.0 ** np.arange(n)))


WITH_INFERENCE = [
    *("fit-weighted", "fit-masked-rows", "fit-masked-columns", "fit-effects", "fit-instruments"),
    *("fit-instruments-effects", "summary-unweighted", "summary-masked-rows", "summary-outputs"),
]


@pytest.mark.parametrize("file", files(WITH_INFERENCE))
def test_inference_is_that_of_a_new_fit(file):
    values = opened(file), make(Path(file).stem)
    old, new = (lr.infer(lr.solve(v) if isinstance(v, lr.Summary) else v) for v in values)
    for field in ("estimate", "stderr", "sigma", "df_residual", "r2", "f", "log_likelihood"):
        assert_close(getattr(old, field), getattr(new, field), CONDITION)
    assert repr(old) == repr(new)


@pytest.mark.parametrize("file", files(["fit-lasso", "fit-bounded", "fit-ridge", "fit-wide-ridge"]))
def test_inference_still_refuses_a_penalised_or_bounded_fit(file):
    with pytest.raises(ValueError, match=r"lasso|bound|ridge"):
        lr.infer(opened(file))


@pytest.mark.parametrize("file", files(["inference-effects", "inference-instruments"]))
def test_a_table_of_effects_or_instruments_is_that_of_its_fit(file):
    old, new = opened(file), lr.infer(opened(file.replace("inference", "fit")))
    assert repr(old) == repr(new)
    assert_close(old.to_dict()["stderr"], new.stderr)


def test_a_clustered_table_keeps_its_errors_and_their_degrees_of_freedom():
    old, new = opened("format-2/inference-clustered.pkl"), make("inference-clustered")
    for field in ("stderr", "t", "p"):
        assert_close(old.to_dict()[field], getattr(new, field), CONDITION)


@pytest.mark.parametrize("file", files(["lasso-path", "lasso-path-folds"]))
def test_a_lasso_path_holds_the_exact_fits(file):
    path = opened(file)
    assert path.lassos.tolist() == PENALTIES
    for at, lasso in enumerate(PENALTIES):
        (expected,) = best_of_all_patterns(X, Y, lasso=lasso)
        assert_close(np.r_[path.intercept[at], path.coef[at]], expected)
    if "folds" in file:
        assert_close(path.cv_mse, make("lasso-path-folds").cv_mse, CONDITION)
    else:
        assert path.cv_mse is None


def test_a_fit_predicts_by_name(released):
    expected = [np.float64(exact.solve(X, OUTPUTS[y], WEIGHTS, intercept=True)) for y in OUTPUTS]
    predicted = lr.predict(released("fit-named-outputs"), FRAME.iloc[:, ::-1])
    np.testing.assert_allclose(
        predicted, np.c_[np.ones(12), X] @ np.transpose(expected), rtol=1e-11
    )


def test_a_fit_gives_the_table_that_it_gave(released, pickled):
    old, new = pickled("inference"), lr.infer(released("fit"))
    for field in ("estimate", "stderr", "p", "lower", "covariance", "r2", "f", "aic"):
        np.testing.assert_allclose(getattr(new, field), getattr(old, field), rtol=1e-10)
    assert repr(new) == repr(old)
    test = lr.wald_test(released("fit"), [[0.0, 3.0, 2.0]])
    np.testing.assert_allclose(test.f, pickled("wald-test").f, rtol=1e-10)
    leverage = lr.influence(released("fit"), X, Y).leverage
    np.testing.assert_allclose(leverage, pickled("influence").leverage, rtol=1e-10)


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


def test_other_results_keep_their_meaning(pickled):
    assert "größe" in pickled("inference-robust")._repr_html_()
    assert pickled("inference-robust").terms == ("(Intercept)", "größe", "age")
    assert pickled("inference-batched").to_dict()["member"].tolist() == [0, 0, 0, 1, 1, 1]
    expected = np.float64(exact.solve(X, Y, ridge=10.0, intercept=True)[1:])
    np.testing.assert_allclose(pickled("ridge-path").coef[-1], expected, rtol=1e-12)
    check = pickled("derivative-check")
    assert not check
    assert "multiply it by 2" in str(check)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_estimator_predicts_and_fits_again(pickled):
    estimator = pickled("estimator")
    expected = np.c_[np.ones(12), X] @ np.float64(exact.solve(X, Y, WEIGHTS, intercept=True))
    np.testing.assert_allclose(estimator.predict(FRAME.iloc[:, ::-1]), expected, rtol=1e-12)
    refitted = estimator.fit(FRAME, -Y, sample_weight=WEIGHTS)
    np.testing.assert_allclose(refitted.predict(FRAME), -expected, rtol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    ("name", "options"), [("ridge", {"ridge": 0.5}), ("positive", {"lower": 0})]
)
def test_the_estimator_keeps_its_options(name, options):
    estimator = opened(f"format-2/estimator-{name}.pkl")
    (expected,) = np.float64(best_of_all_patterns(X, Y, **options))
    assert_close(estimator.predict(np.eye(2)), expected[0] + expected[1:])
    assert_close(estimator.fit(X, 2 * Y).coef_, 2 * expected[1:])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_an_estimator_that_was_never_fitted_fits():
    estimator = opened("format-2/estimator-unfitted.pkl")
    assert_close(estimator.fit(X, Y).coef_, exact.solve(X, Y, ridge=0.5))


def test_a_status_and_a_warning_are_those_of_today():
    statuses = opened("format-2/statuses.pkl")
    assert len(statuses) == 6
    assert all(status is lr.Status[name] for name, status in statuses.items())
    warning = opened("format-2/rank-warning.pkl")
    assert type(warning) is lr.RankWarning
    assert "rank" in str(warning)


@pytest.mark.parametrize("file", files(["names", "names-formula", "names-plot"]))
def test_a_pickled_function_or_class_is_the_one_of_today(file):
    names, module = (
        opened(file),
        import_module(Path(file).stem.replace("names", "linreg_fn").replace("-", ".")),
    )
    assert names == {name: getattr(module, name) for name in names}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "kind"),
    [("format-1/ridge-path.pkl", "RidgePath"), ("format-2/lasso-path.pkl", "LassoPath")],
)
def test_a_pickle_opens_in_a_process_that_has_not_imported_the_package(file, kind):
    program = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    pickled = (FIXTURES / file).read_bytes()
    printed = subprocess.check_output([sys.executable, "-c", program], input=pickled)
    assert printed.decode().split() == [kind]
