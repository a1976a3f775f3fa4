"""Ordinary slips. Each message names the cause, and each test follows its remedy to a fit."""

import re

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import linreg_fn as lr
from linreg_fn import RankWarning, Status, design_matrix, fit, mse, predict, squared_error

# mpg = 1 + 2·wt + 3·hp
CARS = pd.DataFrame(
    {"wt": [1.0, 2, 3, 5, 4, 7, 6], "hp": [2.0, 1, 5, 3, 8, 4, 9]}, index=list("abcdefg")
).eval("mpg = 1 + 2 * wt + 3 * hp")
X, Y = CARS[["wt", "hp"]], CARS["mpg"]


def message(error, function, *arguments, **options):
    with pytest.raises(error) as caught:
        function(*arguments, **options)
    return str(caught.value)


def follow(text, pattern, **names):
    """Run the Python that a message offers."""
    return eval(re.search(pattern, text)[1], {"numpy": np, "pandas": pd, "polars": pl, **names})


def assert_is_the_plane(model):
    assert model.status == Status.OK
    assert_allclose([model.intercept, *model.coef], [1, 2, 3], atol=1e-12)


@pytest.mark.parametrize(
    ("argument", "name"), [("y", "mpg"), ("weights", "hp"), ("x", ["wt", "hp"])]
)
def test_a_name_in_place_of_a_column(argument, name):
    text = message(TypeError, fit, **{"x": X, "y": Y, argument: name})
    assert text.startswith(argument)
    column = follow(text, r"as in (frame\[.*\])", frame=CARS)
    assert_is_the_plane(fit(**{"x": X, "y": Y, argument: column}))


@pytest.mark.parametrize(
    ("function", "names", "error"),
    [
        (lr.fit_groups, "kind", TypeError),
        (lr.fit_groups, ["kind"], ValueError),
        (lr.fit_effects, ["kind", "same"], ValueError),
    ],
)
def test_names_in_place_of_labels(function, names, error):
    frame = pd.DataFrame({"kind": list("aaabbbb"), "same": "s"}, index=CARS.index)
    groups = follow(message(error, function, X, Y, names), r"as in (frame\[.*\])", frame=frame)
    assert_allclose(np.reshape(function(X, Y, groups).coef, (-1, 2))[-1], [2, 3])


def test_a_dictionary_of_columns_and_a_transposed_array():
    x = X.to_dict("list")
    frame = follow(message(TypeError, fit, x, Y), r"(pandas.*\))", x=x)
    assert_is_the_plane(fit(frame, Y.to_numpy()))
    x = X.to_numpy().T
    assert_is_the_plane(fit(follow(message(ValueError, fit, x, Y), r"pass (x.T)", x=x), Y))


def test_predict_asks_for_a_fit_first():
    model, summary = fit(X, Y), lr.summarize(X, Y)
    for other in (lr.infer(model), summary, lr.ridge_path(X, Y, [1]), fit, None, "mpg ~ wt"):
        text = message(TypeError, predict, other, X)
        assert text.startswith("predict takes a Fit")
        assert type(other).__name__ in text
    text = message(TypeError, predict, summary, X)
    assert_is_the_plane(follow(text, r"(solve\(.*\))", solve=lr.solve, summary=summary))
    text = message(TypeError, predict, X, model)
    assert_allclose(follow(text, r": (predict.*\))", predict=predict, model=model, x=X), Y)
    assert "column of ones" in message(ValueError, predict, model, design_matrix(X))


def test_save_names_the_order_of_its_arguments(tmp_path):
    model, path = fit(X, Y), tmp_path / "model.npz"
    text = message(TypeError, lr.save, model, path)
    follow(text, r": (save.*\))", save=lr.save, path=path, value=model)
    assert_is_the_plane(lr.load(path))


def test_a_name_is_reported_before_the_text_columns_of_its_frame():
    text = message(TypeError, fit, CARS.reset_index(), "mpg")
    assert "leave it out of x" in text
    assert "0/1" not in text
    assert "formula.lm('mpg ~ wt', frame)" in message(TypeError, fit, "mpg ~ wt", CARS)


STRAY = {"wt": ["1", "2", "?", "5", "4", "7", "6"], "hp": ["2", "1", "5", "3", "", "4", "n/a"]}


@pytest.mark.parametrize(
    "x",
    [
        pd.DataFrame(STRAY),
        pd.DataFrame(STRAY, dtype=object),
        pl.DataFrame(STRAY),
        pa.table(STRAY),
        np.transpose([*STRAY.values()]),
        [[1, 2], [2, 1], ["?", 5], [5, 3], [4, ""], [7, 4], [6, "n/a"]],
    ],
    ids=lambda x: type(x).__module__,
)
def test_stray_text_is_shown_in_every_column_that_has_some(x):
    text = message(TypeError, fit, x, [*Y[:-1], "-"])
    assert re.search(r"column ('wt'|0) of x holds numbers, but '\?' in row 2", text)
    assert re.search(
        r"column ('hp'|1) of x holds numbers, but '' in row 4, and text in 1 more", text
    )
    assert "y holds numbers, but '-' in row 6" in text
    assert "0/1" not in text


@pytest.mark.parametrize(
    ("library", "pattern"), [(pd, r"with (pandas.*?\))"), (pl, r"in Polars (column.*?\))")]
)
def test_stray_text_is_converted_and_masked_as_advised(library, pattern):
    frame, y = library.DataFrame(STRAY), Y.to_numpy()
    text = message(TypeError, fit, frame, y)
    x = library.DataFrame({name: follow(text, pattern, column=frame[name]) for name in STRAY})
    mask = follow(message(ValueError, fit, x, y), "mask = (.*)", x=x, y=y)
    assert_is_the_plane(fit(x, y, weights=mask))


def test_every_bad_column_gets_the_remedy_of_its_kind():
    x = X.assign(make=list("ppqqrrp"), sold=pd.Timestamp(0), fuel=list("ddddgdg"))
    text, dates = message(TypeError, fit, x, Y).splitlines()
    assert re.search("'make'.*'fuel'.*get_dummies.*drop_first=True", text)
    assert re.search("'sold'.*drop it", dates)
    model = fit(pd.get_dummies(x.drop(columns="sold"), drop_first=True), Y)
    assert model.status == Status.OK


def holed(values, row, filler=np.nan):
    values = np.asarray(values).astype(float if isinstance(filler, float) else object)
    values[(row, 0)[: values.ndim]] = filler
    return values


HOLED = {
    "numpy": (holed(X, 1), holed(Y, 3, np.inf)),
    "lists": (holed(X, 1, None).tolist(), holed(Y, 3, None).tolist()),
    "pandas": (pd.DataFrame(holed(X, 1)), pd.Series(holed(Y, 3, -np.inf))),
    "nullable": (pd.DataFrame(holed(X, 1)).convert_dtypes(), pd.Series(holed(Y, 3), dtype="Int8")),
    "nullable, inf": (pd.DataFrame(holed(X, 1), dtype="Float64"), pd.Series(holed(Y, 3, np.inf))),
    "masked": (
        np.ma.masked_equal(holed(X, 1, -9.0), -9),
        np.ma.masked_equal(holed(Y, 3, -9.0), -9),
    ),
    "polars": (pl.DataFrame(holed(X, 1)).fill_nan(None), pl.Series(holed(Y, 3))),
    "arrow": (pa.table(pd.DataFrame(holed(X, 1))), pa.array(holed(Y, 3))),
}


@pytest.mark.parametrize("weights", [None, [1, 2, 3, 4, 5, 0, 1], [1, 2, 3, 4, 5, np.nan, 1]])
@pytest.mark.parametrize(("x", "y"), HOLED.values(), ids=HOLED)
def test_one_error_names_x_and_y_and_its_mask_works(x, y, weights):
    text = message(ValueError, fit, x, y, weights=weights)
    assert re.search(r"row 1 of column \S+ of x\..*row 3 of y\.", text)
    model = fit(x, y, weights=follow(text, "mask = (.*)", x=x, y=y, weights=weights))
    assert_is_the_plane(model)
    assert model.n_obs == (5 if weights is None else 4)


def test_a_column_without_a_value_is_left_out_and_not_masked():
    text = message(ValueError, fit, X.assign(lost=np.nan), Y)
    assert re.search("'lost'.*leave it out", text)
    assert "mask" not in text


def test_the_mask_is_in_the_names_of_each_function():
    y, y_pred = [1, np.nan, 3, 4], [np.nan, 2, 3, 6]
    mask = follow(message(ValueError, mse, y, y_pred), "mask = (.*)", y=y, y_pred=y_pred)
    assert mse(y, y_pred, weights=mask) == 2
    X, y = HOLED["numpy"]
    text = message(ValueError, squared_error, [2, 3], X, y)
    assert "weights" not in text
    mask = follow(text, "mask = (.*)", X=X, y=y)
    assert squared_error([2, 3], X[mask], y[mask]) == 5


def test_a_function_without_weights_is_told_to_drop_the_rows():
    x, y = holed([0, 1, 2, 3], 1), holed([1, 3, 5, 7], 2)
    text = message(ValueError, lr.simple_regression, x, y)
    assert "weights" not in text
    mask = follow(text, "mask = (.*)", x=x, y=y)
    assert lr.simple_regression(x[mask], y[mask]) == (2, 1)


def test_the_mask_also_clears_a_negative_weight():
    (x, y), weights = HOLED["numpy"], [1, 1, 1, 1, 1, 1, -1]
    text = message(ValueError, fit, x, y, weights=weights)
    assert_is_the_plane(fit(x, y, weights=follow(text, "mask = (.*)", x=x, y=y, weights=weights)))


def test_a_column_of_zeros():
    with pytest.warns(RankWarning, match="zero in column 'unused', so leave that out.$"):
        fit(X.assign(unused=0).astype("float32"), Y.astype("float32"))


def test_the_ridge_for_a_deficient_design_adds_no_intercept():
    design = np.c_[design_matrix(X), X["wt"]]
    with pytest.warns(RankWarning) as caught:
        lr.normal_equation(design, Y)
    advice = str(caught[0].message).replace("...", "1e-9")
    model = follow(advice, r"with (fit.*\))", fit=fit, X=design, y=Y)
    assert_allclose(model.coef, [1, 1, 3, 1], rtol=1e-6)


def test_a_column_of_ones():
    with pytest.warns(RankWarning, match="fit adds the intercept.*drop column 0") as caught:
        fit(design_matrix(X), Y)
    assert "ridge" not in str(caught[0].message)
    assert_is_the_plane(fit(design_matrix(X)[:, 1:], Y))
    assert_allclose(fit(design_matrix(X), Y, intercept=False).coef, [1, 2, 3])


def test_a_fit_that_is_deficient_only_in_float32():
    year = 20_000 + np.arange(7.0)
    y = (year - 20_003) ** 2

    def quadratic(year, dtype):
        return fit(design_matrix(year.astype(dtype), intercept=False, degree=2), y.astype(dtype))

    with pytest.warns(RankWarning, match="Centre them.*jax_enable_x64"):
        quadratic(year, np.float32)
    assert_allclose(quadratic(year - year.mean(), np.float32).coef, [0, 1], atol=1e-6)
    with jax.enable_x64(True):
        assert_allclose(quadratic(year, np.float64).coef, [-40_006, 1])


@pytest.mark.parametrize(
    "column", [X["wt"], Y, X["wt"].reset_index(drop=True), pl.Series("wt", X["wt"]), Y.to_numpy()]
)
def test_one_column_for_a_model_of_two(column):
    model = fit(X, Y)
    text = message(ValueError, predict, model, column)
    assert "ne column is too few" in text
    assert "'a'" not in text
    assert_allclose(predict(model, X), Y)
