"""Derivative rules that are written by hand, and spend nothing on what does not move.

`jax.custom_jvp` is meant for this, but JAX drops its rule when it linearises a `scan`. A second
derivative through the loop would then be silently zero. A primitive is kept whole by every
transformation. No rule may read traced arrays other than its arguments.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from linreg_fn._runtime.linalg import matmul
from linreg_fn._runtime.placement import is_traced

T = TypeVar("T")
U = TypeVar("U")
_Leaves = Sequence[Array]
_Moving = list[Array | None]
_FlatRule = Callable[[_Leaves, _Leaves, _Moving], tuple[_Leaves, _Moving]]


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
    every order. If a batch shares only some leaves of `value`, it must share their tangents too.
    """

    def with_its_tangent(value: T, inputs: U, tangent: U) -> tuple[T, T]:
        value = with_tangents(rule, value, inputs)
        return value, rule(value, inputs, tangent)

    return _with_rule(with_its_tangent, value, inputs, shares=True)


def differentiated_as(function: Callable[..., T], value: T, *arguments: Any, **options: Any) -> T:
    """`value`, or under differentiation `function(value, *arguments, **options)`."""

    def with_its_tangent(value: T, arguments: Any, tangent: Any) -> tuple[T, T]:
        return _jvp(partial(function, lax.stop_gradient(value), **options), arguments, tangent)

    return _with_rule(with_its_tangent, value, arguments, shares=False)


def at_fixed_point(step: Callable[..., T], value: T, *arguments: Any) -> T:
    """`value`, which is `step(value, *arguments)`, where `step` is flat in its first argument.

    Its tangent is then that of `step` in the others, as for Newton's step at a root.
    """
    return with_tangents(lambda at, *moving: _jvp(partial(step, at), *moving)[1], value, arguments)


def _jvp(function: Callable[..., T], arguments: Any, tangent: Any) -> tuple[T, T]:
    """`jax.jvp`, where `ZERO` stands for what does not move."""
    leaves, tree = jax.tree.flatten(arguments)
    slopes = {i: a for i, a in enumerate(jax.tree.leaves(tangent)) if a is not ZERO}

    def of_moving(moving: dict[int, Array]) -> T:
        return function(*jax.tree.unflatten(tree, [moving.get(i, a) for i, a in enumerate(leaves)]))

    result, moved = jax.jvp(of_moving, [{i: leaves[i] for i in slopes}], [slopes])
    return result, jax.tree.map(lambda a: ZERO if a.dtype == jax.dtypes.float0 else a, moved)


def with_derivatives_of(function: Callable[..., T], value: T, *arguments: Any) -> T:
    """`value`, with the derivatives of `function(*arguments)`, which runs only for those."""

    def moving(value: T, *arguments: Any) -> T:
        total: T = jax.tree.map(lambda a, b: a + variation(b), value, function(*arguments))
        return total

    return differentiated_as(moving, value, *arguments)


def variation(value: Array) -> Array:
    """Zero, with the derivatives of `value`, which need not be finite and is never computed."""
    return with_tangents(lambda _, __, tangent: tangent, jnp.zeros_like(value), value)


def variation_times(a: Array, b: Array, v: Array) -> Array:
    """`variation(a.mT @ b) @ v`, with no product computed, for `a` and `b` of one shape."""
    zero: Array = _variation_times_p.bind(a, b, v)
    return zero


def _with_rule(rule: Callable[[T, U, U], tuple[T, T]], value: T, inputs: U, *, shares: bool) -> T:
    """`value`. Under differentiation, `rule(value, inputs, tangent)` gives it and its tangent."""
    if not is_traced(value, inputs):
        return value
    (values, value_tree), (leaves, input_tree) = jax.tree.flatten(value), jax.tree.flatten(inputs)

    def flat_rule(values: _Leaves, leaves: _Leaves, moving: _Moving) -> tuple[_Leaves, _Moving]:
        tangent = jax.tree.unflatten(input_tree, [ZERO if a is None else a for a in moving])
        result, moved = rule(
            jax.tree.unflatten(value_tree, values), jax.tree.unflatten(input_tree, leaves), tangent
        )
        return jax.tree.leaves(result), [None if a is ZERO else a for a in jax.tree.leaves(moved)]

    results = _with_rule_p.bind(*values, *leaves, count=len(values), rule=flat_rule, shares=shares)
    return cast(T, jax.tree.unflatten(value_tree, results))


def _values(*leaves: Any, count: int, **_: object) -> Any:
    return leaves[:count]


def _differentiate(leaves: Any, tangents: Any, *, count: int, rule: _FlatRule, shares: bool) -> Any:
    moving = [None if isinstance(a, ad.Zero) else a for a in tangents[count:]]
    values, moved = rule(leaves[:count], leaves[count:], moving)
    pairs = zip(values, moved, strict=True)
    return values, [ad.Zero(jax.typeof(v).to_tangent_aval()) if a is None else a for v, a in pairs]


def _batch(leaves: Any, axes: Any, *, count: int, rule: _FlatRule, shares: bool) -> Any:
    # A member needs a value of its own wherever it has a tangent of its own.
    some = shares and any(axis is not None for axis in axes[:count])
    own = [None if some and axis is None else 0 for axis in axes[:count]]
    values = jax.vmap(lambda *leaves: list(leaves[:count]), tuple(axes), own)(*leaves)
    input_axes = list(axes[count:])

    def mapped(values: _Leaves, leaves: _Leaves, moving: _Moving) -> tuple[_Leaves, _Moving]:
        each = jax.vmap(rule, (own, input_axes, input_axes), (own, own))
        return each(list(values), list(leaves), moving)

    results = _with_rule_p.bind(*values, *leaves[count:], count=count, rule=mapped, shares=shares)
    return results, own


_with_rule_p: Any = Primitive("linreg_fn_with_rule")
_with_rule_p.multiple_results = True
_with_rule_p.def_impl(_values)
_with_rule_p.def_abstract_eval(_values)
mlir.register_lowering(
    _with_rule_p, lambda _, *leaves, **parameters: _values(*leaves, **parameters)
)
ad.primitive_jvps[_with_rule_p] = _differentiate
batching.primitive_batchers[_with_rule_p] = _batch


def _zeros(a: Array, b: Array, v: Array) -> Array:
    return jnp.zeros_like(v)


def _batch_product(operands: Any, axes: Any) -> Any:
    pairs = list(zip(operands, axes, strict=True))
    size = next(a.shape[axis] for a, axis in pairs if axis is not None)
    return variation_times(*(batching.bdim_at_front(a, axis, size) for a, axis in pairs)), 0  # type: ignore[no-untyped-call]


_variation_times_p: Any = Primitive("linreg_fn_variation_times")
_variation_times_p.def_impl(_zeros)
_variation_times_p.def_abstract_eval(lambda a, b, v: v)
mlir.register_lowering(_variation_times_p, mlir.lower_fun(_zeros, multiple_results=False))
ad.defjvp(  # type: ignore[no-untyped-call]
    _variation_times_p,
    lambda da, a, b, v: matmul(da.mT, matmul(b, v)),
    lambda db, a, b, v: matmul(a.mT, matmul(db, v)),
    lambda dv, a, b, v: variation_times(a, b, dv),
)
ad.primitive_transposes[_variation_times_p] = lambda cotangent, a, b, v: (
    None,
    None,
    variation_times(b, a, ad.instantiate_zeros(cotangent)),  # type: ignore[no-untyped-call]
)
batching.primitive_batchers[_variation_times_p] = _batch_product
