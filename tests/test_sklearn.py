"""The estimator stands in for scikit-learn's, which is a fair oracle on well-scaled data."""

import inspect
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from linreg_fn import Counts, RankWarning
from linreg_fn.sklearn import LinearRegression

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 3)) * [1, 10, 0.1] + [0, 5, 1]
Y = X @ RNG.normal(size=(3, 2)) + RNG.normal(size=(30, 2))
y = Y[:, 0]
WEIGHTS = RNG.uniform(0.5, 2, 30)
COLUMNS = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2]}
FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]
FITTED = ["coef_", "intercept_", "rank_", "singular_", "n_features_in_"]


def assert_same_fit(*data, **parameters):
    ours = LinearRegression(**parameters).fit(*data)
    theirs = linear_model.LinearRegression(**parameters).fit(*data)
    for name in FITTED:
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-9, 1e-12, strict=True)
    assert type(ours.intercept_) is type(theirs.intercept_)
    assert_allclose(ours.predict(data[0]), theirs.predict(data[0]), 1e-9, 1e-12, strict=True)


# Some of the checks are deficient on purpose.
@pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")
@pytest.mark.parametrize("positive", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_check_estimator_passes(x64_off, positive):
    results = check_estimator(LinearRegression(positive=positive), on_skip=None)
    not_passed = {result["check_name"] for result in results if result["status"] != "passed"}
    # That one runs only where SCIPY_ARRAY_API was set before SciPy was imported.
    assert not_passed <= {"check_array_api_input"}
    assert len(results) > 40


def test_takes_every_parameter_of_scikit_learn_with_its_default():
    theirs = linear_model.LinearRegression
    assert LinearRegression().get_params() == {"tol": 1e-6, **theirs().get_params(), "ridge": 0.0}
    for method in ("fit", "predict", "score"):
        ours, expected = (inspect.signature(getattr(c, method)) for c in (LinearRegression, theirs))
        assert list(ours.parameters) == list(expected.parameters)


@pytest.mark.parametrize(
    ("data", "parameters"),
    [
        ((X, y), {}),
        ((X, y), {"fit_intercept": False}),
        ((X, y), {"fit_intercept": np.True_, "copy_X": True, "n_jobs": -1}),
        ((X, y[:, None]), {}),
        ((X, Y), {}),
        ((X, y, WEIGHTS), {}),
        ((X, y, 2.5), {}),
        ((X, y, list(WEIGHTS > 1)), {}),
        ((X.tolist(), tuple(y)), {}),
        (((10 * X).astype(np.int16), y > 0), {}),
        ((X.astype(object), y.astype(object)), {}),
    ],
)
def test_fits_as_scikit_learn_does(data, parameters):
    assert_same_fit(*data, **parameters)


def test_takes_the_numbers_that_scikit_learn_finds_in_categories_and_text():
    frame = pd.DataFrame(COLUMNS).round(1).astype({"a": "category", "b": str})
    expected = linear_model.LinearRegression().fit(frame, y).coef_
    assert_allclose(LinearRegression().fit(frame, y).coef_, expected, rtol=1e-9)


def test_a_deficient_design_has_the_same_minimum_norm_and_names_its_columns():
    frame = pd.DataFrame({**COLUMNS, "c": 2 * X[:, 0]})
    with pytest.warns(RankWarning, match="'a', 'c'"):
        assert_same_fit(frame, y, WEIGHTS)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_wide_design_is_fitted_as_in_scikit_learn(rows):
    assert_same_fit(X[:rows], y[:rows])


def test_keeps_a_column_in_small_units():
    money = np.array([3, 1, 4, 8, 5, 9, 2, 6]) * 1e7
    flag = np.array([0, 1, 1, 0, 1, 0, 0, 1])
    features = np.c_[money, flag, np.arange(8) * 1e-12]
    model = LinearRegression().fit(features, 5 + money / 1e7 + 20 * flag + np.arange(8))
    assert_allclose([model.intercept_, *model.coef_], [5, 1e-7, 20, 1e12], rtol=1e-12)
    assert model.rank_ == 3
    expected = np.linalg.svdvals(features - features.mean(axis=0))
    assert_allclose(model.singular_, expected, rtol=1e-9)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("kind", [np.int64, np.float64])
def test_answers_in_float64_and_leaves_jax_alone(x64, kind):
    features = np.c_[1_700_000_000_000 + 60_000 * np.arange(30), (100 * X[:, 1:]).round()]
    with jax.enable_x64(x64):
        model = LinearRegression().fit(features.astype(kind), 20 + 30 * np.arange(30))
        with pytest.raises(ValueError, match="NaN"):
            LinearRegression().fit(X, np.nan * y)
        assert jax.config.jax_enable_x64 is x64
    assert_allclose(model.coef_, [0.0005, 0, 0], rtol=1e-14, atol=1e-14)


def test_float32_and_jax_input_give_writable_float64_numpy(x64_off):
    model = LinearRegression().fit(jax.numpy.asarray(X, "float32"), Y.astype(np.float32))
    for values in (model.coef_, model.intercept_, model.singular_, model.predict(X.astype("f4"))):
        assert type(values) is np.ndarray
        assert values.dtype == np.float64
        assert values.flags.writeable


CELSIUS = np.float32([11.3, 14.9, 9.2, 21.7, 18.4, 25.1, 16.6])
TWICE = {"celsius": CELSIUS, "kelvin": CELSIUS + np.float32(273.15)}
SALES = np.array([3, 5, 2, 9, 6, 11, 5])


@pytest.mark.parametrize("hold", [*FRAMES, lambda columns: np.column_stack([*columns.values()])])
def test_float32_features_are_dependent_at_their_own_precision(hold):
    with pytest.warns(RankWarning, match=r"LinearRegression\(ridge="):
        model = LinearRegression().fit(hold(TWICE), SALES)
    assert_allclose(model.coef_, [0.28098, 0.28098], rtol=2e-5)
    assert model.rank_ == 1
    assert_allclose(model.predict(hold(TWICE)).mean(), SALES.mean())


def test_beside_dependent_float32_features_the_float64_data_keep_their_spread():
    seconds = 1.7e9 + np.array([0, 3, 1, 7, 4, 2, 9])
    outputs = np.c_[1e12 + SALES, 1e-50 * SALES]
    weights = 1e60 * np.arange(7)
    frame = pd.DataFrame(TWICE | {"seconds": seconds})
    with pytest.warns(RankWarning, match="'celsius', 'kelvin' and the intercept"):
        model = LinearRegression().fit(frame, outputs, weights)
    once = LinearRegression().fit(frame[["celsius", "seconds"]], outputs, weights)
    assert_allclose(model.coef_, once.coef_[:, [0, 0, 1]] * [0.5, 0.5, 1], rtol=1e-3)


def test_independent_features_beside_float32_ones_are_solved_in_float64():
    a = X[:, 0]
    frame = pd.DataFrame({"a": a, "near": a + 1e-9 * X[:, 1], "single": np.float32(X[:, 2])})
    assert_array_equal(
        LinearRegression().fit(frame, y).coef_, LinearRegression().fit(frame.to_numpy(), y).coef_
    )


@pytest.mark.parametrize("data", [(X, y), (X, y, WEIGHTS), (X, Y), (X, Y[:, :1])])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_positive_fits_as_scikit_learn_does(data, fit_intercept):
    ours = LinearRegression(fit_intercept=fit_intercept).fit(*data)
    ours.set_params(positive=True).fit(*data)
    theirs = linear_model.LinearRegression(fit_intercept=fit_intercept, positive=True).fit(*data)
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-9, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-9, strict=True)
    assert (ours.coef_ == 0).any()
    assert not {"rank_", "singular_"} & set(vars(ours))


@pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")
@pytest.mark.parametrize("sign", [1, -1])
def test_positive_does_not_fit_the_rounding_of_float32(sign):
    features = np.c_[CELSIUS, np.float32(273.15) - CELSIUS]
    coef = LinearRegression(positive=True).fit(features, sign * SALES).coef_
    assert_allclose(coef[0] - coef[1], sign * 2 * 0.28098, rtol=1e-4)
    assert 0 <= coef.min() <= coef.max() < 1


def test_the_advice_for_a_column_of_ones_is_in_the_words_of_the_estimator():
    design = np.c_[np.ones(30), X]
    with pytest.warns(RankWarning, match="pass fit_intercept=False"):
        LinearRegression().fit(design, y)
    assert LinearRegression(fit_intercept=False).fit(design, y).rank_ == 4


def test_predicts_from_coefficients_set_by_hand():
    model = LinearRegression()
    model.coef_, model.intercept_ = np.array([1.0, 2.0]), 3.0
    assert_array_equal(model.predict([[10, 100]]), [213])


def test_ridge_is_the_alpha_of_scikit_learn():
    model = LinearRegression().fit(X, y).set_params(ridge=3).fit(X, y)
    expected = linear_model.Ridge(alpha=3).fit(X, y)
    assert_allclose([model.intercept_, *model.coef_], [expected.intercept_, *expected.coef_])
    assert not hasattr(model, "singular_")


def test_ridge_may_differ_by_feature():
    ridge, centred = [0.0, 5.0, 2.0], X - X.mean(axis=0)
    expected = np.linalg.solve(centred.T @ centred + np.diag(ridge), centred.T @ y)
    assert_allclose(clone(LinearRegression(ridge=ridge)).fit(X, y).coef_, expected)
    by_name = LinearRegression(ridge=pd.Series({"c": 2.0, "a": 0.0, "b": 5.0}))
    assert_allclose(by_name.fit(pd.DataFrame(COLUMNS), y).coef_, expected)


def test_a_masked_row_may_hold_nan_in_fit_and_score():
    holed, mask = X.copy(), np.arange(30) != 4
    holed[4, 1] = np.nan
    model = LinearRegression().fit(holed, y, mask)
    expected = linear_model.LinearRegression().fit(X[mask], y[mask])
    assert_allclose(model.coef_, expected.coef_)
    assert_allclose(model.score(holed, y, mask), expected.score(X[mask], y[mask]))


@pytest.mark.parametrize(
    ("parameters", "data", "error", "message"),
    [
        ({"positive": True}, (X, np.nan * Y), ValueError, "NaN.*y.*sample_weight=mask"),
        ({}, (pd.DataFrame(COLUMNS), "a"), TypeError, r"y must be data.*frame\['a'\]"),
        ({}, (X, y, "a"), TypeError, "sample_weight must be data"),
        ({}, (X, y, Counts(np.ones(30))), TypeError, "not Counts. Pass the counts themselves"),
        ({"positive": True}, (sparse.csr_array(X), y), TypeError, "Sparse"),
        ({"ridge": -1}, (X, y), ValueError, "ridge must be finite and not negative"),
        ({"ridge": [1, 2]}, (X, y), ValueError, "ridge must be a scalar or have shape"),
        ({"ridge": "strong"}, (X, y), ValueError, "'ridge' parameter"),
        ({"fit_intercept": "no"}, (X, y), ValueError, "'fit_intercept' parameter"),
        ({}, (X, y, -WEIGHTS), ValueError, "sample_weight must be finite and not negative"),
        ({}, (X, y, WEIGHTS[1:]), ValueError, r"sample_weight .*\(30,\).*\(29,\)"),
        ({}, (X, pd.Series(["red"] * 30, name="kind")), TypeError, "'kind' of y holds text"),
        ({}, (X[:, 0], y), ValueError, "Expected 2D array"),
        ({}, (pd.DataFrame(COLUMNS).assign(b="red"), y), TypeError, "'b' of X.*get_dummies"),
        ({}, (pd.DataFrame(COLUMNS).assign(b=pd.Timestamp(0)), y), TypeError, "'b' of X.*dates"),
        ({}, (pd.DataFrame({"b": pd.date_range("2020", periods=30)}), y), TypeError, "'b' of X"),
        ({}, (pd.DataFrame(COLUMNS).assign(c=np.nan), y), ValueError, "row 0 of column 'c' of X"),
    ],
)
def test_refuses_by_name(parameters, data, error, message):
    with pytest.raises(error, match=message):
        LinearRegression(**parameters).fit(*data)


@pytest.mark.parametrize("frame", FRAMES)
def test_matches_columns_by_name(frame):
    model = LinearRegression().fit(frame(COLUMNS), y)
    assert_array_equal(model.feature_names_in_, ["a", "b", "c"])
    shuffled = frame({"c": X[:, 2], "note": ["text"] * 30, "a": X[:, 0], "b": X[:, 1]})
    assert_allclose(model.predict(shuffled), X @ model.coef_ + model.intercept_)
    with pytest.raises(ValueError, match="missing:\n- b"):
        model.predict(frame({"a": X[:, 0], "c": X[:, 2], "note": ["text"] * 30}))
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_a_missing_value_is_located_in_fit_and_in_predict():
    holed = pd.DataFrame(COLUMNS, index=range(100, 130))
    model = LinearRegression().fit(holed, y)
    holed.loc[104, "b"] = np.nan
    place = r"NaN\) in row 4 of column 'b' of X \(index label 104\)"
    with pytest.raises(ValueError, match=place):
        model.predict(holed[["c", "b", "a"]])
    with pytest.raises(ValueError, match=f"{place}.*sample_weight=mask") as caught:
        model.fit(holed, y, WEIGHTS)
    names = {"numpy": np, "pandas": pd, "X": holed, "sample_weight": WEIGHTS}
    mask = eval(str(caught.value).partition("mask = ")[2], names)
    assert_array_equal(mask, WEIGHTS * (np.arange(30) != 4))


def test_refuses_pandas_rows_in_another_order():
    frame, target = pd.DataFrame(COLUMNS), pd.Series(y)
    model = LinearRegression().fit(frame, target)
    for method in (model.fit, model.score):
        with pytest.raises(ValueError, match="X and y have different pandas indexes"):
            method(frame, target[::-1])
        with pytest.raises(ValueError, match="X and sample_weight have different"):
            method(frame, target, pd.Series(WEIGHTS)[::-1])


def renumbered(frame):
    return frame.reset_index(drop=True)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_pipeline(StandardScaler(), model),
        lambda model: make_pipeline(FunctionTransformer(renumbered), model),
        lambda model: TransformedTargetRegressor(model, transformer=StandardScaler()),
        lambda model: linear_model.RANSACRegressor(model, max_trials=5, random_state=0),
        lambda model: RFE(model, n_features_to_select=2),
    ],
    ids=["pipeline", "new index", "target", "ransac", "rfe"],
)
def test_scores_as_scikit_learn_does_inside_other_estimators(wrap):
    ours, theirs = (
        cross_val_score(wrap(model), pd.DataFrame(COLUMNS), pd.Series(y), cv=3, error_score="raise")
        for model in (LinearRegression(), linear_model.LinearRegression())
    )
    assert_allclose(ours, theirs, rtol=1e-9)


def test_grid_search_finds_the_ridge_that_scikit_learn_finds():
    ours = GridSearchCV(LinearRegression(), {"ridge": [0, 0.1, 100]}, cv=3).fit(X, y)
    theirs = GridSearchCV(linear_model.Ridge(), {"alpha": [0, 0.1, 100]}, cv=3).fit(X, y)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_weights_are_routed_as_metadata():
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs = (
            cross_validate(
                model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True),
                X,
                y,
                cv=3,
                params={"sample_weight": WEIGHTS},
            )["test_score"]
            for model in (LinearRegression(), linear_model.LinearRegression())
        )
    assert_allclose(ours, theirs, rtol=1e-9)


def test_a_pickle_holds_neither_jax_arrays_nor_the_data(x64_off):
    model = LinearRegression().fit(pd.DataFrame(COLUMNS), y)
    stored = pickle.dumps(model)
    assert b"jax" not in stored
    assert y.tobytes() not in stored
    assert len(stored) < 1000
    frame = pd.DataFrame(COLUMNS)
    assert_array_equal(pickle.loads(stored).predict(frame), model.predict(frame))
