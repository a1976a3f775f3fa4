"""The binding refuses what a kernel cannot take, and reads any layout in place."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from linreg_fn import engine, fit
from linreg_fn._data.rows import Rows
from linreg_fn._data.sparse import Sparse
from linreg_fn._native.call import call
from linreg_fn._native.library import LIBRARY, TARGET
from linreg_fn._solver.fit import ARRAYS

pytestmark = pytest.mark.skipif(engine() == "portable", reason="needs the native engine")

N, P = 12, 3
ONLY_X_AND_Y, NO_PSEUDOINVERSE = 0b111100, 0b11 << 7 + len(ARRAYS)


def problem(n=N, p=P, dtype=np.float64, seed=0):
    """Small integers, so that 7 and 1, 2, … are the exact solution in either precision."""
    x = np.random.default_rng(seed).integers(-9, 10, (n, p)).astype(dtype)
    return x, 7 + x @ np.arange(1, p + 1, dtype=dtype)


def solve(x, y, weights=None):
    lengths = {"m": min(x.shape[-2:])}
    given = SimpleNamespace(rows=Rows(x, y, weights), ridge=None, intercept=True, small=False)
    return list(call("solve_rows", given, lengths).values())


def valid_call():
    x, y = problem()
    return {
        "kernel": "solve_rows",
        "arguments": (x, y[:, None]),
        "results": tuple(np.zeros_like(a) for a in solve(x, y[:, None])),
        "absent": ONLY_X_AND_Y | NO_PSEUDOINVERSE,
        "options": (1, 0),
        "threads": 1,
    }


def test_the_call_that_the_next_test_spoils_is_valid():
    parts = valid_call()
    LIBRARY.module.run(*parts.values())
    np.testing.assert_array_equal(parts["results"][0], [[1], [2], [3]])


def misaligned(a):
    return np.ndarray(a.shape, a.dtype, np.zeros(a.nbytes + 1, np.uint8), offset=1)


def read_only(a):
    return np.broadcast_to(a, a.shape)


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("kernel", lambda _: "other", "no such kernel"),
        ("options", lambda _: (), "number of options"),
        ("threads", lambda _: 0, "needs a thread"),
        ("absent", lambda bits: bits | 1, "required array"),
        ("arguments", lambda a: a[:1], "number of arguments"),
        ("arguments", lambda a: (a[0], a[1][1:]), "wrong shape"),
        ("arguments", lambda a: (a[0], a[1][:, 0]), "number of axes"),
        ("arguments", lambda a: (a[0], a[1].astype(np.float32)), "dtype"),
        ("arguments", lambda a: (a[0].astype(int), a[1]), "dtype"),
        ("arguments", lambda a: (a[0].astype(np.float16), a[1]), "dtype"),
        ("arguments", lambda a: (a[0].astype(a[0].dtype.newbyteorder()), a[1]), "dtype"),
        ("arguments", lambda a: (misaligned(a[0]), a[1]), "misaligned|dtype"),
        ("results", lambda r: r[:-1], "number of results"),
        ("results", lambda r: (r[0][1:], *r[1:]), "wrong shape"),
        ("results", lambda r: (np.zeros((P, 2))[:, :1], *r[1:]), "not contiguous"),
        ("results", lambda r: (read_only(r[0]), *r[1:]), "read-only"),
        ("results", lambda r: (*r[:-1], np.zeros((2, 1))), "number of axes"),
    ],
)
def test_a_wrong_call_is_an_error(part, change, message):
    parts = valid_call()
    parts[part] = change(parts[part])
    with pytest.raises(ValueError, match=message):
        LIBRARY.module.run(*parts.values())


def test_a_wrong_call_through_xla_is_an_error():
    parts = valid_call()
    x, y = parts["arguments"]
    shapes = [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in parts["results"]]
    attributes = {"absent": np.int64(parts["absent"]), "options": np.ones(2, np.int64)}
    run = jax.ffi.ffi_call(TARGET, shapes)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="wrong shape"):
        jax.block_until_ready(run(x, y[1:], kernel="solve_rows", **attributes))


def test_members_of_a_batch_must_agree_in_number():
    x, y = problem()
    results = tuple(np.zeros((3, *a.shape), a.dtype) for a in solve(x, y[:, None]))
    parts = valid_call() | {"arguments": (np.stack([x, x]), y[None, :, None]), "results": results}
    with pytest.raises(ValueError, match="batches differ"):
        LIBRARY.module.run(*parts.values())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may promise any memory")
def test_a_failed_allocation_is_a_memory_error():
    """The Gram matrix of 2²³ features would fill more than the address space."""
    x = np.broadcast_to(1.0, (2**23, 2**23))
    given = SimpleNamespace(rows=Rows(x, x[:, :1]), ridge=None, intercept=True, small=False)
    with pytest.raises(MemoryError):
        call("solve_rows", given, {"m": 1})


LAYOUTS = {
    "column order": np.asfortranarray,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "every other entry": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "part of a wider array": lambda a: np.concatenate([a, a * np.nan], axis=-1)[..., : a.shape[-1]],
    "misaligned": lambda a: np.add(a, 0, out=misaligned(a)),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 1), (9, 7), (301, 17), (3001, 45), (5, 19)], ids=str)
@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_every_layout_gives_the_same_bits(layout, shape, precision):
    random = np.random.default_rng(0)
    n, _ = shape
    arrays = [random.normal(size=shape), random.normal(size=(n, 2)), random.poisson(2, n)]
    arrays = [a.astype(precision) for a in arrays]
    for found, expected in zip(solve(*map(layout, arrays)), solve(*arrays), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("shape", [(40_000, 6), (20_000, 40), (1500, 300), (40, 9000)], ids=str)
def test_the_number_of_threads_changes_no_bit(shape):
    random = np.random.default_rng(0)
    x, y = random.normal(size=shape), random.normal(size=(shape[0], 1))
    expected = solve(x, y)
    for threads in (1, 3, 16):
        results = tuple(map(np.zeros_like, expected))
        parts = valid_call() | {"arguments": (x, y), "results": results, "threads": threads}
        LIBRARY.module.run(*parts.values())
        for found, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(found, wanted)


def test_xla_and_python_give_the_same_bits_and_a_shared_input_serves_every_member():
    x, y = problem()
    y = (y + np.sin(np.arange(N)))[:, None]
    weights = np.random.default_rng(0).random((2, 5, N))
    batched = jax.jit(jax.vmap(jax.vmap(lambda each: solve(x, y, each))))(weights)
    for member in np.ndindex(2, 5):
        for found, expected in zip(batched, solve(x, y, weights[member]), strict=True):
            np.testing.assert_array_equal(np.asarray(found)[member], expected)


def test_eight_python_threads_get_their_own_answers():
    x, y = problem(50_000, 8)

    def slopes(scale):
        return [np.asarray(fit(x, scale * y).coef) for _ in range(3)]

    with ThreadPoolExecutor(8) as pool:
        for scale, found in enumerate(pool.map(slopes, range(1, 9)), start=1):
            np.testing.assert_allclose(found, [scale * np.arange(1, 9)] * 3, rtol=1e-14)


@pytest.mark.parametrize("kernel", ["solve_sparse_rows", "sum_sparse_rows"])
@pytest.mark.parametrize(
    ("indices", "starts", "ends"),
    [
        ([0, 2], [0, 1], [1, 2]),
        ([0, -1], [0, 1], [1, 2]),
        ([1, 1], [0, 2], [2, 2]),
        ([0, 1], [-1, 1], [1, 2]),
        ([0, 1], [0, 1], [1, 3]),
        ([0, 1], [0, 2], [1, 1]),
    ],
)
def test_a_sparse_kernel_checks_its_index_itself(kernel, indices, starts, ends):
    x = Sparse(np.ones(2), *np.array([indices, starts, ends], np.int32), p=2)
    given = SimpleNamespace(rows=Rows(x, np.ones((2, 1))), ridge=None, intercept=False, small=False)
    lengths = {"m": 2, "p": 2} if kernel == "solve_sparse_rows" else {"r": 4, "c": 4}
    with pytest.raises(ValueError, match="a sparse row"):
        call(kernel, given, lengths)
