import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

from linreg_fn import fit_stream
from linreg_fn._data.rows import read_rows
from linreg_fn._scale import chunks as chunking
from scale.checks import assert_trees_close, assert_within_contract, dense, rows


def test_uneven_chunks_give_the_whole_fit(dtype):
    x, y, w = rows(200, dtype)
    w[5], x[5], w[100:] = 0, np.nan, 1
    parts = np.split(np.arange(200), [0, 1, 1, 4, 17, 100, 163])
    model = fit_stream((x[i], y[i]) if i[:1].sum() >= 100 else (x[i], y[i], w[i]) for i in parts)
    assert model.coef.dtype == dtype
    assert_within_contract(model, x, y, w)


@pytest.mark.parametrize("k", [1, 2**14, 2**20])
def test_no_chunk_is_padded_past_the_limit(k, monkeypatch):
    monkeypatch.setattr(chunking, "runs_in_place", lambda _: False)
    sizes = chunking.sizes(read_rows(np.ones(1), np.ones((1, k))))
    assert 0 < max(sizes) * (1 + k) <= chunking.MAX_ENTRIES


def test_a_long_stream_keeps_no_rows_and_may_reuse_its_buffer():
    x, y, _ = rows(50_001)

    def chunks(count):
        target = np.empty_like(y)
        for i in range(count):
            np.multiply(y, 1 + (-1) ** i, out=target)
            yield x, target

    fit_stream(chunks(40))
    tracemalloc.start()
    model = fit_stream(chunks(40))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * x.nbytes / 3
    assert model.n_obs == 40 * len(x)
    assert_trees_close(model.coef, np.linalg.lstsq(x - x.mean(axis=0), y - y.mean())[0], 1e-12)


def test_frames_lists_and_mixed_dtypes():
    x, y, _ = rows(30)
    x[:10], y[:10] = x[:10].astype("f4"), y[:10].astype("f4")
    chunks = [
        (pd.DataFrame(x[:10].astype("f4"), columns=["a", "b"]), y[:10].astype("f4")),
        ([], []),
        [pl.DataFrame({"b": x[10:20, 1], "a": x[10:20, 0]}), pl.Series("y", y[10:20]), None],
        (x[20:].tolist(), y[20:].tolist()),
    ]
    model = fit_stream(chunks)
    assert model.feature_names == ("a", "b")
    assert_within_contract(model, x, y)


@pytest.mark.slow
def test_float32_chunks_give_float32_with_x64_on():
    x, y, _ = rows(30, np.float32)
    model = fit_stream([(x, y)])
    assert model.coef.dtype == np.float32
    assert_within_contract(model, x, y)


def test_rounding_is_judged_across_chunks(x64_off):
    with pytest.raises(ValueError, match="subtract an origin"):
        fit_stream(([[1.7e9 + 60 * k, k % 2]], [30.0 * k]) for k in range(10))
    x, y, _ = rows(20)
    x[1] = x[0] + 1e-6
    assert fit_stream([(x[:2], y[:2]), (x[2:], y[2:])]).n_obs == 20
    with pytest.raises(ValueError, match=r"column 1 of x .* change its units"):
        fit_stream([(x * [1, 1e-50], y)])
    with pytest.raises(ValueError, match=r"^y does not fit"):
        fit_stream([(x, y + 1e9)])


@pytest.mark.parametrize("library", [np, jnp])
def test_rounding_is_judged_on_the_columns_that_a_mask_keeps(x64_off, library):
    x, y, _ = rows(20)
    x[:, 0] += 1.7e9
    with pytest.raises(ValueError, match=r"column 0 of x .* subtract an origin"):
        fit_stream([(x, y)], columns=library.array([True, False]))
    assert fit_stream([(x, y)], columns=library.array([False, True])).rank == 2


def test_rounding_is_judged_on_the_whole_column(x64_off):
    x, y, _ = rows(1000)

    def chunks(step, jitter):
        for k in range(3):
            yield np.column_stack([1.7e9 + step * k + jitter * x[:, 0], x[:, 1]]), y + k

    # Each chunk is constant, but the column is not.
    with pytest.raises(ValueError, match=r"column 0 of x .* enable x64 .* subtract an origin"):
        fit_stream(chunks(60, 0))
    # Each chunk is blurred, but the column is not.
    model = fit_stream(chunks(1e8, 100))
    np.testing.assert_allclose(np.asarray(model.coef)[0], 1e-8, rtol=1e-4)


def test_the_chunk_that_overflows_float32_is_named(x64_off):
    x, y, _ = rows(20)
    with pytest.raises(ValueError, match=r"chunk 1 .* y has values .* outside the range"):
        fit_stream([(x, y), (x, y * 1e39), (x, y)])
    assert fit_stream([(x, y), (x, y * 1e39, np.zeros(20)), (x, y)]).n_obs == 40


def test_jax_arrays_of_new_lengths_compile_nothing(caplog):
    x, y, _ = rows(30)
    chunks = jax.device_put([(x[:n], y[:n], np.ones(n, bool)) for n in range(5, 12)])
    fit_stream(chunks[:2])
    with jax.log_compiles():
        assert np.asarray(fit_stream(chunks[2:]).n_obs) == sum(range(7, 12))
    assert "Compiling" not in caplog.text


X, Y = np.array([[1.0, 0], [2, 1], [4, 0], [3, 1]]), np.array([1.0, 2, 3, 5])
FRAME = pd.DataFrame(X, columns=["a", "b"])


@pytest.mark.parametrize(
    ("chunk", "error", "message"),
    [
        ((X, [1, 2, np.nan, 4]), ValueError, r"row 2 of y.* make the chunk \(x, y, mask\)"),
        ((X, Y, [0, -1, 0, 0]), ValueError, "row 1 has -1"),
        ((X, Y[:3]), ValueError, "y must have shape"),
        ((X[:, :1], Y), ValueError, r"x has shape \(4, 1\)"),
        ((X, Y[:, None]), ValueError, r"y has shape \(4, 1\)"),
        ((FRAME.assign(c=1), Y), ValueError, "adds 'c'"),
        ((FRAME.assign(b="text"), Y), TypeError, "column 'b'"),
        ((FRAME, pd.Series(Y, index=[3, 2, 1, 0])), ValueError, "indexes"),
        ((X,), ValueError, "not 1 items"),
        (X, TypeError, "not ndarray"),
    ],
)
def test_a_bad_chunk_is_named(chunk, error, message):
    with pytest.raises(error, match=rf"chunk 2 .*{message}"):
        fit_stream([(FRAME, Y), (X, Y), chunk])


@pytest.mark.parametrize("chunks", [[], [(X[:0], Y[:0])], [(X, Y, np.zeros(4))]])
def test_no_live_row(chunks):
    with pytest.raises(ValueError, match="no live row"):
        fit_stream(chunks)


def test_progress(capsys):
    fit_stream([(X, Y)] * 3)
    assert capsys.readouterr().err == ""
    fit_stream([(X, Y)] * 3, progress=True)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.slow
def test_traced_chunks_have_derivatives():
    x, y, w = rows(12)
    actual = jax.grad(lambda v: fit_stream([(v, y[:5], w[:5]), (x[5:], y[5:], w[5:])]).rss)(x[:5])
    assert_trees_close(actual, jax.jit(jax.grad(lambda x: dense(x, y, w)[1]))(x)[:5], 1e-10)
