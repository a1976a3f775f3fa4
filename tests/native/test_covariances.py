"""Sizes that reach each path of the kernels of `Scores`, against the textbook's sandwich."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import sparse
from scipy.signal import fftconvolve

import linreg_fn as lr
from linreg_fn._data.rows import read_rows
from linreg_fn._inference.scores import scores_of
from linreg_fn._inference.squares import Windows, square_clusters, square_windows

pytestmark = pytest.mark.skipif(lr.engine() == "portable", reason="needs the native engine")

# One block, several blocks, and several parts. The widths end inside a tile and at its edge.
SHAPES = [(40, 1), (700, 11), (700, 12), (900, 26), (30_000, 5)]
# The textbook's own rounding, in a sum over 30,000 rows, is most of this.
THRESHOLD_EPS = 300


def problem(n, p, dtype, *, weighted=True, intercept=True):
    """Two outputs, uneven noise, and with weights a masked column and dead rows that hold NaN."""
    random = np.random.default_rng(n + p)
    x = random.normal(size=(n, p + weighted)).astype(dtype)
    y = (x[:, :1] + random.normal(size=(n, 2)) * (1 + np.abs(x[:, :1]))).astype(dtype)
    weights = random.choice([0, 0.5, 2], n).astype(dtype) if weighted else None
    columns, w = np.arange(p + weighted) < p, np.ones(n) if weights is None else weights
    design = np.column_stack([np.ones((n, int(intercept))), x[:, :p].astype(float)])
    breaded = np.linalg.solve(design.T @ (w[:, None] * design), design.T).T
    residual = y - design @ (breaded.T @ (w[:, None] * y))
    x[w == 0], x[:, p:] = np.nan, np.nan
    model = lr.fit(x, y, weights=weights, columns=columns, intercept=intercept)
    return SimpleNamespace(
        data=(model, x, y),
        weights=weights,
        live=w > 0,
        psi=breaded[:, :, None] * (w[:, None] * residual)[:, None],
        leverage=w * (breaded * design).sum(axis=1),
    )


def assert_is_sum_of_products(found, a, b=None, scale=1):
    expected = scale * np.einsum("nik,njk->ijk", a, a if b is None else b)
    q, roots = len(expected), np.sqrt(np.einsum("iik->ik", expected))
    error = np.abs(np.asarray(found)[:q, :q] - expected) / (roots[:, None] * roots[None])
    assert error.max() <= THRESHOLD_EPS * np.finfo(found.dtype).eps


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("kind", "power"), [("HC0", 0), ("HC2", 0.5), ("HC3", 1)])
@pytest.mark.parametrize("option", [False, True])
def test_single_rows(shape, kind, power, option, dtype):
    case = problem(*shape, dtype, weighted=option, intercept=not option)
    found = lr.robust_covariance(*case.data, weights=case.weights, kind=kind)
    assert_is_sum_of_products(found, case.psi / (1 - case.leverage[:, None, None]) ** power)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rows_a_cluster", [2, 300, 3000])
@pytest.mark.parametrize("layout", ["sorted", "shuffled", "by columns"])
def test_clusters(shape, rows_a_cluster, layout, dtype):
    case, n = problem(*shape, dtype), shape[0]
    codes = np.random.default_rng(0).integers(0, max(n // rows_a_cluster, 5), n)
    codes = np.sort(codes) if layout == "sorted" else codes
    model, x, y = case.data
    x, y = (np.asarray(a, order="F" if layout == "by columns" else "C") for a in (x, y))
    found = lr.cluster_covariance(model, x, y, codes, weights=case.weights)
    members = sparse.csr_array((np.ones(n), (codes, np.arange(n))))
    totals = (members @ case.psi.reshape(n, -1)).reshape(-1, *case.psi.shape[1:])
    live, count = case.live.sum(), len(np.unique(codes[case.live]))
    scale = (live - 1) / (live - totals.shape[1]) * count / (count - 1)
    assert_is_sum_of_products(found, totals, scale=scale)
    assert found.df == count - 1


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("share", [0, 0.01, 0.4])
@pytest.mark.parametrize("weighted", [False, True])
def test_windows(shape, share, weighted, dtype):
    case, lags = problem(*shape, dtype, weighted=weighted), int(share * shape[0])
    psi = case.psi[case.live]
    kernel = 1 - np.abs(np.arange(-lags, lags + 1)) / (lags + 1)
    smoothed = fftconvolve(psi, kernel[:, None, None], "full", axes=0)[lags : lags + len(psi)]
    times = np.cumsum(case.live)
    for options in {}, {"times": times}:
        found = lr.hac_covariance(*case.data, lags=lags, weights=case.weights, **options)
        assert_is_sum_of_products(found, psi, smoothed)


CODES = np.random.default_rng(1).integers(0, 5000, 30_000)
COVARIANCES = [
    lr.robust_covariance,
    lambda *data, weights: lr.cluster_covariance(*data, CODES, weights=weights),
    lambda *data, weights: lr.cluster_covariance(*data, CODES % 7, weights=weights),
    lambda *data, weights: lr.hac_covariance(*data, lags=300, weights=weights),
]


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_neither_threads_nor_the_layout_change_a_bit(covariance, monkeypatch):
    case, results = problem(30_000, 5, np.float64), set()
    model, x, y = case.data
    for count, order in (1, "C"), (3, "C"), (3, "F"):
        monkeypatch.setattr("linreg_fn._native.call.threads", lambda count=count: count)
        found = covariance(model, np.asarray(x, order=order), y, weights=case.weights)
        results.add(np.asarray(found).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("unit", [1e-150, 1e150])
@pytest.mark.parametrize("covariance", COVARIANCES)
def test_the_sums_stay_in_range(covariance, unit):
    case = problem(30_000, 5, np.float64, weighted=False)
    _, x, y = case.data
    x, y = x * unit, y * unit
    found, expected = (covariance(*d, weights=None) for d in [(lr.fit(x, y), x, y), case.data])
    variances = (np.einsum("iik->ik", a)[1:] for a in (found, expected))
    np.testing.assert_allclose(*variances, rtol=THRESHOLD_EPS * np.finfo(float).eps)


def test_a_traced_covariance_agrees_with_its_fit_that_a_subnormal_weight_is_zero():
    case = problem(40, 1, np.float64)
    _, x, y = case.data

    @jax.jit
    def covariance(weights):
        model = lr.fit(rows := np.nan_to_num(x[:, 0]), y, weights=weights)
        return lr.robust_covariance(model, rows, y, weights=weights).matrix

    assert_is_sum_of_products(
        covariance(np.where(case.live, case.weights, 1e-320)),
        case.psi / (1 - case.leverage[:, None, None]),
    )


@pytest.mark.parametrize("unit", [0.5, 2])
@pytest.mark.parametrize("covariance", COVARIANCES)
def test_a_column_in_other_units_is_refused_though_it_moves_no_residual(covariance, unit):
    half = np.random.default_rng(0).normal(size=(15_000, 4))
    x = np.column_stack([np.tile(half[:, :3], (2, 1)), np.append(half[:, 0], -half[:, 0])])
    y = np.tile(half[:, 3], 2)
    model = lr.fit(x, y)
    with pytest.raises(ValueError, match="not the data that model was fitted to"):
        covariance(model, x * [1, 1, 1, unit], y, weights=None)


@pytest.mark.parametrize(
    ("order", "first", "last"),
    [
        (np.arange(1, 41), [0], [1]),
        (np.arange(-1, 39), [0], [1]),
        (None, [0], [41]),
        (None, [-1], [3]),
        (None, [2], [1]),
        (None, [1, 0], [2, 2]),
        (None, [0, 0], [2, 1]),
    ],
)
def test_windows_outside_the_rows_are_refused(order, first, last):
    model, x, y = jax.device_get(problem(40, 1, np.float64, weighted=False).data)
    scores = scores_of(model, read_rows(x, y))
    windows = Windows(*(a if a is None else np.array(a, np.int32) for a in (order, first, last)))
    with pytest.raises(ValueError, match=r"order must|windows must"):
        square_windows(scores, windows)


def test_a_code_out_of_range_is_in_no_cluster():
    model, x, y = jax.device_get(problem(40, 1, np.float64, weighted=False).data)
    codes = np.resize(np.array([-1, 3, 2**31 - 1], np.int32), 40)
    squares = square_clusters(scores_of(model, read_rows(x, y)), codes, size=3)
    assert squares.total.live == 40
    assert not squares.covariance.any()
