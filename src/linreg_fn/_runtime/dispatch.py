"""The two ways to run a computation: at once on the host, or compiled by XLA.

XLA takes tens of milliseconds to compile an operation at a new shape, and keeps each program for
good. NumPy and the native engine answer at once. So they take whatever is concrete and on a CPU,
and XLA takes the rest. Arrays are passed by position, and keywords are static.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial, wraps
from typing import Any, Literal, TypeVar

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from linreg_fn._runtime.placement import (
    as_jax,
    check_room,
    is_staging,
    is_traced,
    on_host,
    placed_like,
)

T = TypeVar("T")
_Options = tuple[tuple[str, Hashable], ...]

# A compiled program holds megabytes and hundreds of memory mappings, of which Linux allows 65,530.
# Concrete calls on a CPU keep those of this many recent shapes.
KEPT_PROGRAMS = 32


def at_once(function: Callable[..., T]) -> Callable[..., T]:
    """`jax.jit` for a formula in `xp`, except that NumPy evaluates arguments that are `on_host`.

    Either way the results are JAX arrays, NaN and inf arise without a warning, and a concrete call
    has finished reading its NumPy arguments when it returns.
    """

    @wraps(function)
    def call(*arguments: object, **options: Hashable) -> T:
        if not on_host(arguments):
            return compiled(function, *arguments, **options)
        # NumPy's order of summation follows the layout, and a frame must give an array's bits.
        results = _by_numpy(function, arguments, options, "C")
        # JAX may adopt a NumPy buffer, and a result may be a view of the caller's: so copy it.
        copies: T = jax.tree.map(_copied, results)
        return as_jax(placed_like(arguments, copies))

    return call


def intermediate(function: Callable[..., T]) -> Callable[..., T]:
    """`at_once` for a step whose results no user sees. They stay NumPy's, which saves a copy."""

    @wraps(function)
    def call(*arguments: object, **options: Hashable) -> T:
        if not on_host(arguments):
            return compiled(function, *arguments, **options)
        return placed_like(arguments, _by_numpy(function, arguments, options, "K"))

    return call


def compiled(function: Callable[..., T], *arguments: Any, **options: Hashable) -> T:
    """`function(*arguments, **options)` under `jit`.

    Calls at ever new shapes on the host keep memory flat, and finish reading their NumPy arguments.
    """
    leaves, static = jax.tree.leaves(arguments), tuple(options.items())
    program = partial(_jitted, function, static)
    if on_host(leaves):
        program = _recent_program(function, static, tuple(map(np.shape, leaves)))
    elif is_traced(leaves) and not is_staging():
        # An eager `grad` or `vmap` may read them later, and has no result to wait for.
        arguments = jax.tree.map(
            lambda a: _copied(a) if isinstance(a, np.ndarray) else a, arguments
        )
    # An option such as `ridge=0.5` arrives as a NumPy array, and is no transfer of the caller's.
    with jax.transfer_guard_host_to_device("allow"):
        results: T = program(*arguments)
    if any(isinstance(leaf, np.ndarray) for leaf in leaves):
        jax.block_until_ready(results)  # type: ignore[no-untyped-call]
    return results


def _call(function: Callable[..., T], options: _Options, *arguments: Any) -> T:
    results = function(*arguments, **dict(options))
    check_room(*(leaf for leaf in jax.tree.leaves(results) if isinstance(leaf, Array)))
    return results


_jitted = jax.jit(_call, static_argnums=(0, 1))


@lru_cache(KEPT_PROGRAMS)
def _recent_program(function: Callable[..., T], options: _Options, shapes: Hashable) -> Any:
    """A function of its own for each of `shapes`, since JAX frees a program with its function."""
    return jax.jit(partial(_call, function, options))


def _by_numpy(
    function: Callable[..., T],
    arguments: tuple[object, ...],
    options: Mapping[str, Hashable],
    order: Literal["C", "K"],
) -> T:
    def as_numpy(leaf: object) -> object:
        """An array in the dtype that `jit` would give it. Python's scalars stay weakly typed."""
        if not isinstance(leaf, np.ndarray | np.generic | Array):
            return leaf
        return np.asarray(leaf, jax.dtypes.canonicalize_dtype(leaf.dtype), order)

    with np.errstate(all="ignore"):
        return function(*jax.tree.map(as_numpy, arguments), **options)


def _copied(leaf: object) -> NDArray[Any]:
    array = np.asarray(leaf)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
