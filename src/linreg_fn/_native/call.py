"""Calling a C++ kernel: in place on concrete arrays, and through XLA on traced ones.

A kernel's signature, which `kernel.h` explains, names its arguments and gives the shapes of its
results. The binding checks every array against it before the kernel runs.
"""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from linreg_fn._native.allowance import Layout, check_memory, threads
from linreg_fn._native.library import LIBRARY, TARGET

_DTYPES = {"b": np.bool_, "i": np.int32, "u": np.uint32, "l": np.int64, "d": np.float64}
# JAX takes an array that starts at a multiple of this many bytes without copying it.
_ALIGNMENT = 64
# Below this many bytes, that copy costs less than aligning.
_LEAST_ALIGNED = 1 << 14


class _Signature(NamedTuple):
    """The name, type and axes of each array, and a reader of the arrays and then the options."""

    takes: list[tuple[str, str, str]]
    gives: list[tuple[str, str, str]]
    read: Callable[[object], tuple[Any, ...]]


class _Plan(NamedTuple):
    """The results that are present, and a bit for each array that is absent."""

    names: tuple[str, ...]
    layouts: tuple[Layout, ...]
    absent: int
    large: bool


def call(symbol: str, given: object, lengths: Mapping[str, int]) -> dict[str, Any]:
    """The results of a kernel, by name. Concrete arguments give NumPy arrays, and compile nothing.

    Args:
        symbol: Its name in `kernels.cc`.
        given: Has each array and option of the signature as an attribute, with None for an array
            that is absent. Concrete ones may have any strides.
        lengths: Those of the axes that only results have. An optional result is left out unless
            all of its axes have one.
    """
    assert LIBRARY.module is not None
    signature = _signature(symbol)
    values, count = signature.read(given), len(signature.takes)
    layouts = tuple([None if a is None else (a.shape, a.dtype) for a in values[:count]])
    plan = _plan(symbol, layouts, tuple(lengths.items()))
    arrays, options = [a for a in values[:count] if a is not None], values[count:]
    results: Sequence[Any]
    if any(isinstance(a, jax.core.Tracer) for a in arrays):
        shapes = [jax.ShapeDtypeStruct(*layout) for layout in plan.layouts]  # type: ignore[no-untyped-call]
        # `expand_dims` gives an argument that a batch shares an axis of length 1, and no copy.
        results = jax.ffi.ffi_call(TARGET, shapes, vmap_method="expand_dims")(
            *arrays,
            kernel=symbol,
            absent=np.int64(plan.absent),
            options=np.array(options, np.int64),
        )
    else:
        if plan.large:
            check_memory(plan.layouts)
        empty = _aligned_empty if plan.large else np.empty
        results = tuple([empty(*layout) for layout in plan.layouts])
        readable = tuple(map(_readable, arrays))
        signals = threading.get_ident() == threading.main_thread().ident
        LIBRARY.module.run(symbol, readable, results, plan.absent, options, threads(), signals)
    return dict(zip(plan.names, results, strict=True))


@cache
def _signature(symbol: str) -> _Signature:
    assert LIBRARY.module is not None
    inputs, outputs = LIBRARY.module.signature(symbol).replace(",", "").split("->")
    takes, gives = (re.findall(r"([\w.]+):(\w)\((\w*)\)", side) for side in (inputs, outputs))
    options = [word for word in inputs.split() if ":" not in word]
    return _Signature(takes, gives, attrgetter(*(name for name, *_ in takes), *options))


@lru_cache(256)
def _plan(
    symbol: str,
    arguments: tuple[tuple[tuple[int, ...], np.dtype[Any]] | None, ...],
    lengths: tuple[tuple[str, int], ...],
) -> _Plan:
    takes, gives, _ = _signature(symbol)
    known = {digit: int(digit) for digit in "0123456789"} | dict(lengths)
    dtypes: dict[str, Any] = dict(_DTYPES)
    for (_, letter, axes), argument in zip(takes, arguments, strict=True):
        if argument is not None:
            known = dict(zip(axes, argument[0], strict=True)) | known
            # Equal dtypes share a plan, which must not keep the byte order or metadata of one.
            dtypes.setdefault(letter, argument[1].type)
    layouts = {
        name: Layout(tuple(known[axis] for axis in axes), np.dtype(dtypes[letter]))
        for name, letter, axes in gives
        if known.keys() >= set(axes)
    }
    present = [a is not None for a in arguments] + [name in layouts for name, *_ in gives]
    absent = sum(1 << at for at, flag in enumerate(present) if not flag)
    large = any(layout.bytes >= _LEAST_ALIGNED for layout in layouts.values())
    return _Plan(tuple(layouts), tuple(layouts.values()), absent, large)


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    memory = np.empty(Layout(shape, dtype).bytes + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def _readable(array: Any) -> NDArray[Any]:
    """The array itself, unless it is misaligned, as a field of a packed record is."""
    view = np.asarray(array)
    return view if view.flags.aligned else view.copy()
