"""One formula for two array libraries: NumPy for concrete data on a CPU, and JAX for the rest.

XLA takes tens of milliseconds to compile an operation at a new shape, and keeps each program for
good. NumPy answers at once. A formula serves both if it calls `xp` in place of `jax.numpy`, and is
wrapped in `at_once` in place of `jax.jit`. It must not depend on JAX's dtype promotion: integers
are cast before they meet floats, and a `where` has an array in at least one of its branches.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from linreg_fn._inputs import Numbers, backend, is_traced
from linreg_fn._numerics.transfer import as_jax, is_staging

__all__ = [
    "as_operand",
    "at_once",
    "cond",
    "is_numpy",
    "map_over",
    "on_host",
    "positions",
    "set_at",
    "stop_gradient",
    "while_loop",
    "xp",
]

T = TypeVar("T")

# Ruling these out by type is several times quicker than asking whether they are JAX arrays.
_PLAIN = frozenset({np.ndarray, np.float32, np.float64, np.bool_, int, float})


def is_numpy(*values: object) -> bool:
    """Whether no JAX array, traced or concrete, is among `values` or in their lists and tuples."""
    for value in values:
        if type(value) in _PLAIN:
            continue
        if isinstance(value, Array) or (isinstance(value, list | tuple) and not is_numpy(*value)):
            return False
    return True


class _Namespace:
    """`xp.f(...)` is `jax.numpy.f(...)` if an argument is a JAX array, and else `numpy.f(...)`."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        of_numpy, of_jax = getattr(np, name), getattr(jnp, name)

        def function(*arguments: object, **options: object) -> object:
            return (of_numpy if is_numpy(*arguments) else of_jax)(*arguments, **options)

        setattr(self, name, function)
        return function


if TYPE_CHECKING:
    import jax.numpy as xp
else:
    xp = _Namespace()


def as_operand(values: Numbers) -> Array:
    """`values` itself, typed for a formula in `xp`, where `Array` stands for either library's."""
    return cast(Array, values)


def stop_gradient(tree: T) -> T:
    """`lax.stop_gradient`, which leaves NumPy arrays to NumPy."""
    if type(tree) in _PLAIN:
        return tree
    fixed: T = jax.tree.map(lambda a: a if is_numpy(a) else lax.stop_gradient(a), tree)
    return fixed


def positions(a: Array) -> Array:
    """0, 1, 2, … along the first axis of `a`, in its library."""
    return (xp if is_numpy(a) else jnp).arange(len(a), dtype=np.int32)  # type: ignore[no-any-return]


def set_at(a: Array, index: object, value: Array | float) -> Array:
    """`a.at[index].set(value)`."""
    if not is_numpy(a, index, value):
        return jnp.asarray(a).at[index].set(value)
    copy: Any = a.copy()
    copy[index] = value
    return cast(Array, copy)


def cond(holds: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """`lax.cond`."""
    if is_numpy(holds):
        return if_true() if holds else if_false()
    result: T = lax.cond(holds, if_true, if_false)
    return result


def while_loop(unfinished: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`."""
    if not is_numpy(jax.tree.leaves(state)):
        return lax.while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
    return state


def map_over(function: Callable[[Array], T], items: Array) -> T:
    """`lax.map` over the first axis of `items`, which is not empty."""
    results: T
    if is_numpy(items):
        results = jax.tree.map(lambda *parts: xp.stack(parts), *map(function, items))
    else:
        results = lax.map(function, items)
    return results


def on_host(tree: object) -> bool:
    """Whether JAX runs on a CPU, and every array of `tree` is concrete and on one CPU device."""
    return backend() == "cpu" and all(
        not isinstance(a, jax.core.Tracer) and len(a.sharding.device_set) == 1
        for a in jax.tree.leaves(tree)
        if isinstance(a, Array)
    )


def at_once(
    function: Callable[..., T], static_argnames: Iterable[str] = (), *, intermediate: bool = False
) -> Callable[..., T]:
    """`jax.jit(function)`, except that arguments `on_host` are evaluated by NumPy.

    Either way the results are JAX arrays, NaN and inf arise without a warning, and a concrete call
    has finished reading its NumPy arguments when it returns. The exception is an `intermediate`
    step, whose results no user sees: it leaves them to NumPy, which saves a copy of each.
    """
    compiled = jax.jit(function, static_argnames=tuple(static_argnames))

    @wraps(function)
    def call(*arguments: object, **options: object) -> T:
        leaves, tree = jax.tree.flatten((arguments, options))
        result: T
        if not on_host(leaves):
            if is_traced(leaves) and not is_staging():
                # An eager `grad` or `vmap` may read them later, and has no result to wait for.
                leaves = [_copied(a) if isinstance(a, np.ndarray) else a for a in leaves]
            given, given_options = jax.tree.unflatten(tree, leaves)
            result = compiled(*given, **given_options)
            if any(isinstance(a, np.ndarray) for a in leaves):
                jax.block_until_ready(result)  # type: ignore[no-untyped-call]
            return result
        # NumPy's order of summation follows the layout, and a frame must give an array's bits.
        arrays = (_as_numpy(a, "K" if intermediate else "C") for a in leaves)
        host_arguments, host_options = jax.tree.unflatten(tree, arrays)
        with np.errstate(all="ignore"):
            result = function(*host_arguments, **host_options)
        place = next((a.sharding for a in leaves if isinstance(a, Array) and a.committed), None)
        if intermediate and place is None:
            return result
        # JAX may adopt a NumPy buffer, and a result may be a view of the caller's: so copy it.
        copy = jax.tree.map(_copied, result)
        result = as_jax(copy) if place is None else jax.device_put(copy, place)
        return result

    return call


def _as_numpy(leaf: object, order: Literal["C", "K"]) -> object:
    """An array in the dtype that `jit` would give it. Python's scalars stay weakly typed."""
    if not isinstance(leaf, Array | np.ndarray | np.generic):
        return leaf
    return np.asarray(leaf).astype(jax.dtypes.canonicalize_dtype(leaf.dtype), order, copy=False)


def _copied(leaf: object) -> NDArray[Any]:
    array = np.asarray(leaf)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
