"""SciPy's sparse arrays and matrices are read as their dense forms are, or refused."""

import pickle
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import linreg_fn as lr
from linreg_fn._scale import chunks
from linreg_fn._solver import least_squares
from linreg_fn.sklearn import LinearRegression
from sparse_forms import FORMS, scrambled

RNG = np.random.default_rng(0)
X = RNG.integers(1, 9, (24, 4)) * (RNG.random((24, 4)) < 0.5) * 1.0
Y = X @ RNG.normal(size=(4, 2)) + RNG.normal(size=(24, 2))
y, WEIGHTS = Y[:, 0], RNG.uniform(0.5, 2, 24) * (np.arange(24) != 3)
COLUMNS = np.array([True, False, True, True])
ALL_FORMS = (*FORMS, "bsr", "dia", "dok", "lil")

READERS = {
    "fit": lambda x: lr.fit(x, y),
    "summarize": lambda x: lr.summarize(x, y),
    "fit_stream": lambda x: lr.fit_stream([(x, y)]),
    "predict": lambda x: lr.predict(np.ones(x.shape[1]), x),
    "estimator": lambda x: LinearRegression().fit(x, y),
    "its predict": lambda x: LinearRegression().fit(X, y).predict(x),
    "its score": lambda x: LinearRegression().fit(X, y).score(x, y, WEIGHTS),
}


def assert_same(actual, expected):
    assert actual.coef.dtype == expected.coef.dtype
    tolerance = 100 * np.finfo(expected.coef.dtype).eps
    for name in ("coef", "intercept", "rss", "n_obs", "rank", "status", "estimable"):
        found, wanted = (np.asarray(getattr(model, name), float) for model in (actual, expected))
        assert_allclose(found, wanted, tolerance, tolerance, strict=True)


def message_of(call):
    with pytest.raises(ValueError, match=r"Found|live row|float32") as caught:
        call()
    return str(caught.value)


def test_mixed_units_keep_every_digit():
    i = np.arange(12)
    x = np.column_stack([1e6 * (i % 4), i % 3, i**2 % 5 == 1])
    model = lr.fit(sparse.csr_array(x), x @ [1e-6, 2, 3])
    assert_allclose(model.coef, [1e-6, 2, 3], rtol=1e-15)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ALL_FORMS)
def test_every_format_gives_the_dense_fit(form, kind):
    matrix = getattr(sparse, f"{form}_{kind}")(X)
    model = lr.fit(matrix, y)
    assert_same(model, lr.fit(X, y))
    assert_allclose(lr.predict(model, matrix), lr.predict(model, X), 1e-13, strict=True)


def test_blocks_and_diagonals_beyond_the_matrix_are_read():
    diagonals = sparse.dia_array((RNG.normal(size=(5, 6)), [0, -2, -9, 3, 50]), X.shape)
    for matrix in sparse.bsr_array(X, blocksize=(3, 2)), diagonals:
        assert_array_equal(lr.predict(np.eye(4), matrix), matrix.toarray())


OPTIONS = [
    {"weights": WEIGHTS},
    {"weights": lr.Counts(np.arange(24) % 3, WEIGHTS)},
    {"ridge": [1, 0, 2, 3], "columns": COLUMNS, "intercept": False},
]


@pytest.mark.parametrize("options", OPTIONS)
def test_options_and_outputs_are_those_of_a_dense_call(any_dtype, options):
    x, outputs, options = X.astype(any_dtype), Y.astype(any_dtype), dict(options)
    model, matrix = lr.fit(x, outputs, **options), scrambled(x, "coo")
    assert_same(lr.fit(matrix, outputs, **options), model)
    assert_allclose(lr.predict(model, matrix), lr.predict(model, x), 1e-4, 1e-5, strict=True)
    weights = options.pop("weights", None)
    assert_same(lr.solve(lr.summarize(matrix, outputs, weights=weights), **options), model)
    assert_same(lr.fit_stream([(matrix, outputs, weights)], **options), model)


def test_rows_that_are_too_many_to_pad_are_read_in_blocks(monkeypatch, dtype):
    monkeypatch.setattr(least_squares, "PADDED_UP_TO", 0)
    monkeypatch.setattr(chunks, "SIZES", (256,))
    x, outputs = np.tile(X, (100, 1))[:-1].astype(dtype), np.tile(y, 100)[:-1].astype(dtype)
    model, matrix = lr.fit(x, outputs, columns=COLUMNS), sparse.csr_array(x)
    assert_same(lr.fit(matrix, outputs, columns=COLUMNS), model)
    assert_same(lr.solve(lr.summarize(matrix, outputs), columns=COLUMNS), model)
    assert_same(lr.fit_stream([(matrix, outputs)], columns=COLUMNS), model)


@pytest.mark.parametrize("stored", [bool, np.int8, np.uint64, np.float32, np.longdouble])
def test_any_type_of_number_has_the_precision_of_its_dense_form(dtype, stored):
    x = (X * 15).astype(stored)
    assert_same(lr.fit(sparse.csc_array(x), y), lr.fit(x, y))
    assert_same(lr.fit_stream([(sparse.csc_array(x), y)]), lr.fit(x, y))


def test_duplicates_are_added_as_toarray_adds_them():
    places = RNG.integers(0, 3, (2, 500))
    for values in RNG.normal(size=500) * 10.0 ** RNG.integers(-9, 9, 500), np.ones(500, bool):
        matrix = sparse.coo_array((values, places), (3, 3))
        assert_array_equal(lr.predict(np.eye(3), matrix), matrix.toarray())


def test_inference_takes_the_fit():
    tables = [lr.infer(lr.fit(x, y, weights=WEIGHTS)) for x in (sparse.csr_array(X), X)]
    assert_allclose(tables[0].stderr, tables[1].stderr, 1e-12)


@pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")
@pytest.mark.parametrize("x", [0 * X, X[:, :0], X[:, 0], X[:3]], ids=lambda x: str(x.shape))
def test_no_entries_no_columns_a_vector_and_few_rows(x):
    for ridge in 0, 1:
        model = lr.fit(sparse.coo_array(x), y[: len(x)], ridge=ridge)
        assert_same(model, lr.fit(x, y[: len(x)], ridge=ridge))
    assert_allclose(lr.predict(model, sparse.csr_array(x)), lr.predict(model, x), strict=True)


def test_a_sparse_vector_is_one_row_to_predict():
    model = lr.fit(X, y)
    assert lr.predict(model, sparse.coo_array(X[0])) == lr.predict(model, X[0])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("reader", READERS)
def test_the_matrix_is_never_changed_and_its_flags_are_not_trusted(reader, form):
    matrix = scrambled(X, form, np.int64)
    matrix.has_canonical_format = True
    before = pickle.dumps(matrix)
    READERS[reader](matrix)
    assert pickle.dumps(matrix) == before
    assert_array_equal(lr.predict(np.eye(4), matrix), X)


def test_arrays_may_be_read_only_strided_or_in_another_byte_order():
    matrix = sparse.csr_array(X)
    matrix.data, matrix.indptr = np.repeat(matrix.data, 2)[::2], matrix.indptr.astype(">u2")
    matrix.indices = np.repeat(matrix.indices, 2)[::2]
    matrix.data.flags.writeable = matrix.indices.flags.writeable = False
    assert_same(lr.fit(matrix, y), lr.fit(X, y))


def changed(array, at, value):
    array = array.astype(np.int64)
    array[at] = value
    return array


DAMAGE = [
    *(
        (form, *damage)
        for form in ("csr", "csc", "bsr")
        for damage in [
            ("indices", lambda a: changed(a, 1, -1)),
            ("indices", lambda a: changed(a, 1, 24)),
            ("indices", lambda a: changed(a, 1, 2**32)),
            ("indices", lambda a: a[:-1]),
            ("indices", lambda a: a + 0.5),
            ("indptr", lambda a: changed(a, 0, 1)),
            ("indptr", lambda a: changed(a, -2, 0)),
            ("indptr", lambda a: changed(a, -1, 10**6)),
            ("indptr", lambda a: a[:-1]),
            ("data", lambda a: a[:-1]),
            ("data", lambda a: a[None]),
        ]
    ),
    ("csr", "indices", lambda a: changed(a, 0, 4)),
    ("bsr", "data", lambda a: np.ones((len(a), 5, 3))),
    ("coo", "coords", lambda a: (changed(a[0], 0, 24), a[1])),
    ("coo", "coords", lambda a: (a[0], changed(a[1], 0, -1))),
    ("coo", "coords", lambda a: (a[0], a[1][1:])),
    ("dia", "offsets", lambda a: a[1:]),
    ("dok", "_dict", lambda a: {**a, (0, 4): 1.0}),
    ("lil", "rows", lambda a: [[9] * len(row) for row in a]),
    ("lil", "data", lambda a: [[*row, 1.0] for row in a]),
]


@pytest.mark.parametrize(("form", "name", "damage"), DAMAGE)
def test_a_damaged_index_is_an_error(form, name, damage):
    matrix = getattr(sparse, f"{form}_array")(X)
    setattr(matrix, name, damage(getattr(matrix, name)))
    for read in READERS.values():
        with pytest.raises(ValueError, match="is sparse, and its index is damaged"):
            read(matrix)


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("columns", [None, COLUMNS])
def test_what_is_not_finite_has_the_dense_message_and_a_mask_that_works(bad, columns):
    x = X.copy()
    x[[3, 5, 7, 7], [0, 2, 1, 3]] = bad
    x, dense = scrambled(x, "coo"), x
    calls = [
        lambda x: lr.fit(x, y, weights=WEIGHTS, columns=columns),
        lambda x: lr.summarize(x, y, weights=WEIGHTS),
        lambda x: lr.fit_stream([(x, y, WEIGHTS)], columns=columns),
    ]
    for call in calls:
        ours, theirs = (message_of(lambda: call(a)).split("mask = ") for a in (x, dense))  # noqa: B023
        assert ours[0] == theirs[0]
    names = {"numpy": np, "x": x, "weights": WEIGHTS, "columns": columns}
    mask = eval(message_of(lambda: calls[0](x)).split("mask = ")[1], names)
    assert np.flatnonzero(mask == 0).tolist() == [3, 5, 7]
    assert_same(*(lr.fit(a, y, weights=mask, columns=columns) for a in (x, X)))


def test_a_masked_column_may_hold_nan_and_predict_passes_the_rest_by_row():
    x = X.copy()
    x[:, 1] = np.nan
    model = lr.fit(X, y, columns=COLUMNS)
    assert_same(lr.fit(sparse.csr_array(x), y, columns=COLUMNS), model)
    assert_same(lr.fit_stream([(sparse.csr_array(x), y)], columns=COLUMNS), model)
    x[2, 0] = np.nan
    assert_allclose(lr.predict(model, sparse.csr_array(x)), lr.predict(model, x), 1e-13)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_coefficient_that_is_not_finite_meets_the_zeros_that_are_not_stored(bad):
    w = np.array([[bad, 1, 1], [1, 1, -np.inf], [1, 1, bad], [1, 1, 1]])
    for x in X, 0 * X:
        for coef in w, w[:, 0]:
            assert_array_equal(lr.predict(coef, sparse.csr_array(x)), lr.predict(coef, x))


def test_no_live_row_is_the_same_error():
    for x, weights in (X, np.zeros(24)), (X[:0], None):
        found = {
            message_of(lambda: lr.fit(a, y[: len(x)], weights=weights))  # noqa: B023
            for a in (x, sparse.csr_array(x))
        }
        assert len(found) == 1


@pytest.mark.parametrize("column", [1.7e9 + np.arange(24), X[:, 1] * 1e40, X[:, 1] * 1e-44])
def test_float32_refuses_the_same_columns(x64_off, column):
    x = np.column_stack([X[:, 0], column, X[:, 2:]])
    x[3, 1] = 0  # A dead row's zero gives the column no spread.
    for call in lambda a: lr.fit(a, y, weights=WEIGHTS), lambda a: lr.fit_stream([(a, y, WEIGHTS)]):
        assert message_of(lambda: call(sparse.csr_array(x))) == message_of(lambda: call(x))  # noqa: B023
    assert_same(*(lr.fit(a, y, columns=COLUMNS) for a in (sparse.csr_array(x), X)))


@pytest.mark.parametrize("reader", READERS)
def test_over_ten_thousand_columns_and_complex_numbers_are_refused(reader):
    with pytest.raises(ValueError, match="10,001 columns, but at most 10,000"):
        READERS[reader](sparse.csr_array((24, 10_001)))
    with pytest.raises(TypeError, match="complex128 values, not real numbers"):
        READERS[reader](sparse.csr_array(X + 1j))


def test_other_functions_and_other_arguments_refuse_it():
    matrix, model = sparse.csr_array(X), lr.fit(X, y)
    for call in [
        lambda: lr.fit(X, sparse.csr_array(Y)),
        lambda: lr.normal_equation(matrix, y),
        lambda: lr.fit_lasso(matrix, y, lasso=1.0),
        lambda: lr.fit_groups(matrix, y, np.arange(24) % 2),
        lambda: lr.robust_covariance(model, matrix, y),
        lambda: lr.design_matrix(matrix),
    ]:
        with pytest.raises(TypeError, match=r"is sparse.*toarray\(\)"):
            call()


def test_a_traced_argument_beside_it_is_refused():
    matrix = sparse.csr_array(X)
    for call, argument in [
        (lambda y: lr.fit(matrix, y), y),
        (lambda weights: lr.summarize(matrix, y, weights=weights), WEIGHTS),
        (lambda ridge: lr.fit(matrix, y, ridge=ridge), 1.0),
        (lambda columns: lr.fit_stream([(matrix, y)], columns=columns), COLUMNS),
        (lambda model: lr.predict(model, matrix), lr.fit(X, y)),
    ]:
        with pytest.raises(TypeError, match="only a concrete call"):
            jax.jit(call)(argument)


def test_the_rows_are_never_dense_on_the_host():
    n, p = 40_000, 120
    x = sparse.csr_array((RNG.normal(size=n), RNG.integers(0, p, n), np.arange(n + 1)))
    outputs = RNG.normal(size=n)
    model = lr.fit(x, outputs)
    tracemalloc.start()
    try:
        lr.predict(lr.fit(x, outputs), x)
        x.data[7] = np.nan
        assert "row 7" in message_of(lambda: lr.fit(x, outputs))
        assert tracemalloc.get_traced_memory()[1] < n * p
    finally:
        tracemalloc.stop()
    assert model.status == lr.Status.OK


@pytest.mark.parametrize("stored", [float, np.float32, np.longdouble, bool])
def test_the_estimator_gives_its_dense_answers_in_float64(x64_off, stored):
    x = X.astype(stored)
    matrix = sparse.csc_matrix(x)
    ours, dense = (LinearRegression().fit(a, Y, WEIGHTS) for a in (matrix, x))
    for name in ("coef_", "intercept_", "rank_", "n_features_in_"):
        assert_allclose(getattr(ours, name), getattr(dense, name), 1e-13, strict=True)
    assert not hasattr(ours, "singular_")
    assert_allclose(ours.predict(matrix), dense.predict(x), 1e-13, strict=True)
    assert ours.score(matrix, Y, WEIGHTS) == pytest.approx(dense.score(x, Y, WEIGHTS))
    with pytest.raises(ValueError, match=r"NaN.*row 0 of column \d of X"):
        ours.predict(sparse.csr_array(np.where(x, np.nan, 0)))


@pytest.mark.parametrize(
    ("stored", "fill"), [(float, 0), (bool, False), (float, 3), (float, np.nan)]
)
def test_the_estimator_reads_a_frame_of_sparse_columns_as_their_values(stored, fill):
    plain = pd.DataFrame(X.astype(stored), columns=list("abcd"))
    frame = plain.astype(pd.SparseDtype(stored, fill))
    ours, dense = (LinearRegression().fit(a, y) for a in (frame, plain))
    assert_allclose(ours.coef_, dense.coef_, 1e-13)
    assert_array_equal(ours.feature_names_in_, list("abcd"))
    assert_allclose(ours.predict(frame[list("dcba")]), dense.predict(plain), 1e-13)
    assert ours.score(frame, y, WEIGHTS) == pytest.approx(dense.score(plain, y, WEIGHTS))


def test_the_estimator_takes_no_missing_value_of_a_sparse_column_for_zero():
    frame = pd.DataFrame(np.where(X, X, np.nan)).astype(pd.SparseDtype(float, np.nan))
    with pytest.raises(ValueError, match="missing value"):
        LinearRegression().fit(frame, y)


def test_the_estimator_judges_the_rank_of_float32_columns_in_float32():
    x = np.column_stack([X, X[:, 0] * 0.1 + X[:, 1] * 0.7]).astype(np.float32)
    with pytest.warns(lr.RankWarning):
        assert LinearRegression().fit(sparse.csr_array(x), y).rank_ == 4
