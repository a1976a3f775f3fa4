"""One formula for two array libraries: NumPy for concrete data on a CPU, and JAX for the rest.

A formula serves both if it calls `xp` in place of `jax.numpy`, and is wrapped in `at_once` in place
of `jax.jit`. It must not depend on JAX's dtype promotion: integers are cast before they meet
floats, and a `where` has an array in at least one of its branches.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from linreg_fn._runtime.placement import Numbers, is_numpy

T = TypeVar("T")


class _Namespace:
    """`xp.f(...)` is `jax.numpy.f(...)` if an argument is a JAX array, and else `numpy.f(...)`."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        of_numpy, of_jax = getattr(np, name), getattr(jnp, name)

        def function(*arguments: object, **options: object) -> object:
            return (of_numpy if is_numpy(*arguments) else of_jax)(*arguments, **options)

        setattr(self, name, function)
        return function


if TYPE_CHECKING:
    xp = jnp
else:
    xp = _Namespace()


def as_operand(values: Numbers) -> Array:
    """`values` itself, typed for a formula in `xp`, where `Array` stands for either library's."""
    return cast(Array, values)


def stop_gradient(tree: T) -> T:
    """`lax.stop_gradient`, which leaves NumPy arrays to NumPy."""
    if type(tree) is np.ndarray:
        return tree
    fixed: T = jax.tree.map(lambda a: a if is_numpy(a) else lax.stop_gradient(a), tree)
    return fixed


def in_row_order(a: Array) -> Array:
    """NumPy's order of summation follows the layout, and a frame must give an array's bits."""
    return cast(Array, np.asarray(a, order="C")) if is_numpy(a) else a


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


def only(value: Array, where: Array) -> Array:
    """NaN outside `where`. Those entries pass no derivative, so they disturb no other's."""
    return xp.where(where, value, np.nan)


def zero_unless(value: Array, where: Array) -> Array:
    """Zero outside `where`. NumPy is spared the copy if that is nowhere."""
    return value if is_numpy(where) and where.all() else xp.where(where, value, 0)


def invalidate(value: Array, fault: Array) -> Array:
    """NaN in value and in derivative if there is a `fault`. A `where` would spare the latter."""
    if is_numpy(value, fault) and not fault.any():
        return value
    return value * xp.where(fault, np.nan, (~fault).astype(value.dtype))
