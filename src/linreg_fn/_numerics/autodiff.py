"""A function with two implementations: one that is evaluated, and one that is differentiated.

`jax.custom_jvp` is meant for this, but JAX drops its rule when it linearises a `scan`. A second
derivative through the loop would then come from the plain implementation, and be silently zero.
A primitive is kept whole by every transformation.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from linreg_fn._inputs import is_traced
from linreg_fn._numerics.linalg import matmul

T = TypeVar("T")
_Flat = Callable[..., Sequence[Array]]


def differentiated_as(plain: Callable[..., T], rule: Callable[..., T], *arguments: Any) -> T:
    """`plain(*arguments)`, or under differentiation `rule(*arguments)`, which has the same value.

    Neither function may read traced arrays other than its arguments.
    """
    if not is_traced(*jax.tree.leaves(arguments)):
        return plain(*arguments)
    leaves, tree = jax.tree.flatten(arguments)
    program, shapes = jax.make_jaxpr(plain, return_shape=True)(*arguments)

    def flat_rule(*leaves: Array) -> Sequence[Array]:
        return jax.tree.leaves(rule(*jax.tree.unflatten(tree, leaves)))

    results = _differentiated_as_p.bind(*leaves, program=program, rule=flat_rule)
    value: T = jax.tree.unflatten(jax.tree.structure(shapes), results)
    return value


def variation(value: Array) -> Array:
    """Zero, with the derivatives of `value`, which need not be finite and is never computed."""
    zero: Array = _variation_p.bind(value)
    return zero


def variation_times(a: Array, b: Array, v: Array) -> Array:
    """`variation(a.mT @ b) @ v`, with no product computed, for `a` and `b` of one shape."""
    zero: Array = _variation_times_p.bind(a, b, v)
    return zero


def with_derivatives_of(function: Callable[..., T], value: T, *arguments: Any) -> T:
    """`value`, with the derivatives of `function(*arguments)`, which runs only for those."""

    def rule(value: T, *arguments: Any) -> T:
        moving = jax.tree.map(variation, function(*arguments))
        total: T = jax.tree.map(operator.add, lax.stop_gradient(value), moving)
        return total

    return differentiated_as(lambda value, *_: value, rule, value, *arguments)


def _evaluate(*leaves: Array, program: Any, rule: _Flat) -> Any:
    return jaxpr_as_fun(program)(*leaves)


def _differentiate(primals: Any, tangents: Any, *, program: Any, rule: _Flat) -> Any:
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def of_moving(*values: Array) -> Sequence[Array]:
        changed = dict(zip(moving, values, strict=True))
        return rule(*(changed.get(i, primal) for i, primal in enumerate(primals)))

    values, slopes = jax.jvp(of_moving, [primals[i] for i in moving], [tangents[i] for i in moving])
    return values, [ad.Zero(jax.typeof(s)) if s.dtype == jax.dtypes.float0 else s for s in slopes]


def _batch(leaves: Any, axes: Any, *, program: Any, rule: _Flat) -> Any:
    plain, rule = (jax.vmap(f, tuple(axes)) for f in (jaxpr_as_fun(program), rule))
    results = differentiated_as(plain, rule, *leaves)
    return results, [0] * len(results)


_differentiated_as_p: Any = Primitive("linreg_fn_differentiated_as")
_differentiated_as_p.multiple_results = True
_differentiated_as_p.def_impl(_evaluate)
_differentiated_as_p.def_abstract_eval(lambda *_, program, rule: program.out_avals)
# JAX would ask for a rule to expand this primitive if `program` holds high-level operations.
# `lower_fun` expands those itself, once no derivative can follow.
_differentiated_as_p.is_high = lambda *_, **__: False
mlir.register_lowering(_differentiated_as_p, mlir.lower_fun(_evaluate, multiple_results=True))
ad.primitive_jvps[_differentiated_as_p] = _differentiate
batching.primitive_batchers[_differentiated_as_p] = _batch

_variation_p: Any = Primitive("linreg_fn_variation")
_variation_p.def_impl(jnp.zeros_like)
_variation_p.def_abstract_eval(lambda value: value)
mlir.register_lowering(_variation_p, mlir.lower_fun(jnp.zeros_like, multiple_results=False))
ad.primitive_jvps[_variation_p] = lambda values, tangents: (variation(*values), *tangents)
batching.primitive_batchers[_variation_p] = lambda values, axes: (variation(*values), *axes)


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
