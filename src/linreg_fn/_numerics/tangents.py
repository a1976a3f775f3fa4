"""Derivative rules that are written by hand, and spend nothing on what does not move.

`jax.custom_jvp` is meant for this, but JAX drops its rule when it linearises a `scan`. A second
derivative through the loop would then be silently zero. A primitive is kept whole by every
transformation.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from linreg_fn._inputs import is_traced

T = TypeVar("T")
U = TypeVar("U")
_Leaves = Sequence[Array]
_Moving = list[Array | None]
_FlatRule = Callable[[_Leaves, _Leaves, _Moving], _Moving]


class _Zero:
    """Zeros of any shape. A product with them is never formed, nor even traced."""

    ndim = 1
    __array_ufunc__ = None  # NumPy defers to the operators below.

    def _absorb(self, *_: object) -> Self:
        return self

    def __add__(self, other: Array) -> Array:
        return other

    def __sub__(self, other: Array) -> Array:
        return -other

    __radd__ = __rsub__ = __add__
    __mul__ = __rmul__ = __matmul__ = __rmatmul__ = __neg__ = __getitem__ = sum = _absorb
    T = property(_absorb)


ZERO = cast(Array, _Zero())


def masked(keep: Array, a: Array) -> Array:
    """`a` where `keep`, and elsewhere 0, even in place of NaN."""
    return ZERO if a is ZERO else jnp.where(keep, a, 0)


def with_tangents(rule: Callable[[T, U, U], T], value: T, inputs: U) -> T:
    """`value`, whose tangent is `rule(value, inputs, tangent of inputs)`.

    The rule is linear in its last argument, where `ZERO` stands for a leaf that does not move, as
    it may in the result. The `value` that it gets has this same derivative, so one rule gives
    every order. It must not read traced arrays other than its arguments.
    """
    if not is_traced(value, inputs):
        return value
    (values, value_tree), (leaves, input_tree) = jax.tree.flatten(value), jax.tree.flatten(inputs)

    def flat_rule(values: _Leaves, leaves: _Leaves, moving: _Moving) -> _Moving:
        tangent = jax.tree.unflatten(input_tree, [ZERO if a is None else a for a in moving])
        moved = rule(
            jax.tree.unflatten(value_tree, values), jax.tree.unflatten(input_tree, leaves), tangent
        )
        return [None if a is ZERO else a for a in jax.tree.leaves(moved)]

    results = _with_tangents_p.bind(*values, *leaves, count=len(values), rule=flat_rule)
    return cast(T, jax.tree.unflatten(value_tree, results))


def _values(*leaves: Any, count: int, rule: _FlatRule) -> Any:
    return leaves[:count]


def _differentiate(leaves: Any, tangents: Any, *, count: int, rule: _FlatRule) -> Any:
    values = _with_tangents_p.bind(*leaves, count=count, rule=rule)
    moving = [None if isinstance(a, ad.Zero) else a for a in tangents[count:]]
    moved = zip(values, rule(values, leaves[count:], moving), strict=True)
    return values, [ad.Zero(jax.typeof(v).to_tangent_aval()) if a is None else a for v, a in moved]


def _batch(leaves: Any, axes: Any, *, count: int, rule: _FlatRule) -> Any:
    # Each member has tangents of its own, so it needs values of its own too.
    values = jax.vmap(lambda *leaves: leaves[:count], tuple(axes))(*leaves)
    input_axes = list(axes[count:])

    def mapped(values: _Leaves, leaves: _Leaves, moving: _Moving) -> _Moving:
        return jax.vmap(rule, (0, input_axes, input_axes))(values, list(leaves), moving)

    return _with_tangents_p.bind(*values, *leaves[count:], count=count, rule=mapped), [0] * count


_with_tangents_p: Any = Primitive("linreg_fn_with_tangents")
_with_tangents_p.multiple_results = True
_with_tangents_p.def_impl(_values)
_with_tangents_p.def_abstract_eval(_values)
mlir.register_lowering(_with_tangents_p, lambda _, *leaves, count, rule: leaves[:count])
ad.primitive_jvps[_with_tangents_p] = _differentiate
batching.primitive_batchers[_with_tangents_p] = _batch
