"""Calling a C++ kernel: in place on concrete arrays, and through XLA on traced ones.

A kernel's signature, which `kernel.h` explains, gives the shapes of its results. The binding checks
every array against it before the kernel runs.
"""

import math
import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from linreg_fn._inputs import Numbers
from linreg_fn._solver.native.library import LIBRARY, TARGET

_DTYPES = {"b": np.bool_, "i": np.int32, "u": np.uint32, "l": np.int64, "d": np.float64}
# JAX takes an array that starts at a multiple of this many bytes without copying it.
_ALIGNMENT = 64
# Below this many bytes, that copy costs less than aligning.
_LEAST_ALIGNED = 1 << 14


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class _Plan(NamedTuple):
    """The results that are present, a flag for each result, and the bits of the absent arrays."""

    layouts: tuple[_Layout, ...]
    present: tuple[bool, ...]
    absent: int
    large: bool


def call(
    kernel: str,
    *arguments: Numbers | None,
    options: Sequence[int] = (),
    lengths: Mapping[str, int] | None = None,
    optional: bool = False,
    dtype: np.dtype[Any] | None = None,
) -> list[Any]:
    """The results of a kernel: NumPy arrays for concrete arguments, which compiles nothing.

    Args:
        kernel: Its name in `kernels.cc`.
        *arguments: Its arrays, with None for one that is absent. Concrete ones may have any
            strides. In a batch all have as many leading axes, of length 1 where one is shared.
        options: Its integers.
        lengths: The lengths of axes that only results have.
        optional: Whether to compute the optional results. Otherwise they are None.
        dtype: The float type, if only results have it.
    """
    assert LIBRARY.module is not None
    layouts = tuple(None if a is None else (a.shape, a.dtype) for a in arguments)
    plan = _plan(kernel, layouts, tuple((lengths or {}).items()), optional, dtype)
    given = [a for a in arguments if a is not None]
    results: Sequence[Any]
    if any(isinstance(a, jax.core.Tracer) for a in given):
        shapes = [jax.ShapeDtypeStruct(*layout) for layout in plan.layouts]  # type: ignore[no-untyped-call]
        # `expand_dims` gives an argument that a batch shares an axis of length 1, and no copy.
        results = jax.ffi.ffi_call(TARGET, shapes, vmap_method="expand_dims")(
            *given, kernel=kernel, absent=np.int64(plan.absent), options=np.array(options, np.int64)
        )
    else:
        empty = _aligned_empty if plan.large else np.empty
        results = tuple([empty(*layout) for layout in plan.layouts])
        arrays = tuple(map(_readable, given))
        LIBRARY.module.run(kernel, arrays, results, plan.absent, tuple(options), _cores())
    remaining = iter(results)
    return [next(remaining) if present else None for present in plan.present]


@lru_cache(256)
def _plan(
    kernel: str,
    arguments: tuple[tuple[tuple[int, ...], np.dtype[Any]] | None, ...],
    lengths: tuple[tuple[str, int], ...],
    optional: bool,
    dtype: np.dtype[Any] | None,
) -> _Plan:
    assert LIBRARY.module is not None
    takes, gives = (
        re.findall(r"(\w)\(([\w,]*)\)(\??)", side.replace(",", ""))
        for side in LIBRARY.module.signature(kernel).split("->")
    )
    known = {digit: int(digit) for digit in "0123456789"} | dict(lengths)
    batches = []
    for (letter, axes, _), argument in zip(takes, arguments, strict=True):
        if argument is not None:
            shape, own = argument[0], len(argument[0]) - len(axes)
            batches.append(shape[:own])
            known = dict(zip(axes, shape[own:], strict=True)) | known
            dtype = argument[1] if letter == "f" and dtype is None else dtype
    batch = np.broadcast_shapes(*batches)
    present = tuple(optional or not mark for _, _, mark in gives)
    layouts = tuple(
        _Layout((*batch, *(known[axis] for axis in axes)), np.dtype(_DTYPES.get(letter, dtype)))
        for (letter, axes, _), wanted in zip(gives, present, strict=True)
        if wanted
    )
    flags = [argument is not None for argument in arguments] + list(present)
    absent = sum(1 << i for i, flag in enumerate(flags) if not flag)
    large = any(_size(layout) >= _LEAST_ALIGNED for layout in layouts)
    return _Plan(layouts, present, absent, large)


def _size(layout: _Layout) -> int:
    return math.prod(layout.shape) * layout.dtype.itemsize


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    memory = np.empty(_size(_Layout(shape, dtype)) + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def _readable(array: Numbers) -> NDArray[Any]:
    """The array itself, unless it is misaligned, as a field of a packed record is."""
    view = np.asarray(array)
    return view if view.flags.aligned else view.copy()


def _cores() -> int:
    """How many this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
