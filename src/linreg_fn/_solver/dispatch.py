"""One computation with two implementations, and the choice between them.

The platform is known only when a program is lowered, and `lax.platform_dependent` would trace both
implementations first. A primitive with a lowering for each platform traces only the one in use.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from linreg_fn._inputs import is_traced
from linreg_fn._numerics import on_host
from linreg_fn._numerics.control import opaque, varying_with
from linreg_fn._solver.engine import engine, log_missing_engine

T = TypeVar("T")
_Flat = Callable[..., Sequence[Array]]
_Options = tuple[tuple[str, Hashable], ...]

# A compiled program holds megabytes and hundreds of memory mappings, of which Linux allows 65,530.
# Concrete calls keep those of this many recent shapes.
KEPT_PROGRAMS = 32


def on_engine(
    portable: Callable[..., T], native: Callable[..., T], *arguments: Any, **options: Hashable
) -> T:
    """`native(*arguments, **options)` on a CPU with the native engine, else `portable(...)`.

    An exported program is always portable. The result has no derivative: `with_derivatives_of`
    gives it one.

    Args:
        portable: A JAX function. It is a key of JAX's caches, so not a fresh lambda or partial.
        native: The same function, with results of the same shapes and dtypes. It is traced, or
            given concrete host arrays as they are, and then its results are returned as they are.
        *arguments: Pytrees of arrays.
        **options: Static arguments of both functions.
    """
    if runs_in_place(*arguments):
        return native(*arguments, **options)
    result: T = compiled(staged_on_engine, *arguments, portable=portable, native=native, **options)
    return result


def runs_in_place(*arguments: Any) -> bool:
    """Whether `on_engine` hands these arguments straight to the native function."""
    return engine() != "portable" and is_unplaced(*arguments)


def is_unplaced(*arguments: Any) -> bool:
    """Whether the arrays are concrete, on the host, and commit their results to no device."""
    leaves = jax.tree.leaves(arguments)
    return on_host(leaves) and not any(isinstance(a, Array) and a.committed for a in leaves)


def compiled(function: Callable[..., T], *arguments: Any, **options: Hashable) -> T:
    """`function(*arguments, **options)` under `jit`, with static options.

    Concrete calls at ever new shapes keep memory flat, and finish reading their NumPy arguments.
    """
    leaves, static = jax.tree.leaves(arguments), tuple(options.items())
    result: T
    if is_traced(leaves):
        result = _traced(function, static, *arguments)
        return result
    # An option such as `ridge=0.5` arrives as a NumPy array, and is no transfer of the caller's.
    with jax.transfer_guard_host_to_device("allow"):
        result = _program(function, static, tuple(map(np.shape, leaves)))(*arguments)
    if any(isinstance(leaf, np.ndarray) for leaf in leaves):
        jax.block_until_ready(result)  # type: ignore[no-untyped-call]
    return result


def _call(function: Callable[..., T], options: _Options, *arguments: Any) -> T:
    return function(*arguments, **dict(options))


_traced = jax.jit(_call, static_argnums=(0, 1))


@lru_cache(KEPT_PROGRAMS)
def _program(function: Callable[..., T], options: _Options, shapes: Hashable) -> Callable[..., T]:
    """A function of its own for each of `shapes`, since JAX frees a program with its function."""
    return jax.jit(partial(_call, function, options))


def staged_on_engine(
    *arguments: Any, portable: Callable[..., T], native: Callable[..., T], **options: Hashable
) -> T:
    """`on_engine`, for a function that is being `compiled` already."""
    log_missing_engine()
    fallback = partial(portable, **options)
    chosen = fallback if engine() == "portable" else partial(native, **options)
    return varying_with(_bind(chosen, fallback, *arguments), arguments)


def _bind(chosen: Callable[..., T], portable: Callable[..., T], *arguments: Any) -> T:
    """Trace `chosen`, which a CPU runs, and keep `portable` for any other lowering."""
    leaves, tree = jax.tree.flatten(arguments)
    program, shapes = jax.make_jaxpr(chosen, return_shape=True)(*arguments)

    def flat(function: Callable[..., T]) -> _Flat:
        return lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(tree, leaves)))

    results = _engine_p.bind(*leaves, program=program, chosen=flat(chosen), portable=flat(portable))
    result: T = jax.tree.unflatten(jax.tree.structure(shapes), results)
    return result


def _evaluate(*leaves: Array, program: ClosedJaxpr, chosen: _Flat, portable: _Flat) -> Any:
    return (chosen if on_host(leaves) else portable)(*leaves)


def _lower(
    context: Any, *leaves: Any, program: ClosedJaxpr, chosen: _Flat, portable: _Flat, cpu: bool
) -> Any:
    exported = context.module_context.lowering_parameters.for_export
    as_traced = engine() == "portable" or (cpu and not exported)
    function = jaxpr_as_fun(program) if as_traced else portable
    # Given constant data, the compiler would run the function itself, far more slowly. One
    # barrier for all would make an array that shards share vary as the others do.
    return mlir.lower_fun(lambda *a: function(*map(opaque, a)))(context, *leaves)


def _no_derivative(leaves: Any, _: Any, **parameters: Any) -> Any:
    results = _engine_p.bind(*leaves, **parameters)
    return results, [ad.Zero(jax.typeof(a).to_tangent_aval()) for a in results]


def _batch(leaves: Any, axes: Any, *, program: ClosedJaxpr, chosen: _Flat, portable: _Flat) -> Any:
    """Map both functions. An argument that the batch shares stays one array."""
    pairs = zip(leaves, axes, strict=True)
    leaves = [a if axis is None else jnp.moveaxis(a, axis, 0) for a, axis in pairs]
    axes = tuple(None if axis is None else 0 for axis in axes)
    sharding = jax.typeof(leaves[axes.index(0)]).sharding

    def mapped(function: _Flat) -> _Flat:
        if not any(sharding.spec[:1]):
            return jax.vmap(function, axes)
        # The batch is split over an explicit mesh axis, so each device takes its own members.
        members, whole = (PartitionSpec(*sharding.spec[:i]) for i in (1, 0))  # type: ignore[no-untyped-call]
        return jax.shard_map(
            jax.vmap(function, axes),
            mesh=sharding.mesh,
            in_specs=tuple(whole if axis is None else members for axis in axes),
            out_specs=members,
            check_vma=False,
        )

    results = _bind(mapped(chosen), mapped(portable), *leaves)
    return results, [0] * len(results)


_engine_p: Any = Primitive("linreg_fn_on_engine")
_engine_p.multiple_results = True
_engine_p.def_impl(_evaluate)
_engine_p.def_abstract_eval(lambda *_, program, **__: program.out_avals)
# JAX would ask for a rule to expand this primitive if `program` holds high-level operations.
# `lower_fun` expands those itself.
_engine_p.is_high = lambda *_, **__: False
mlir.register_lowering(_engine_p, partial(_lower, cpu=False))
mlir.register_lowering(_engine_p, partial(_lower, cpu=True), platform="cpu")
ad.primitive_jvps[_engine_p] = _no_derivative
batching.primitive_batchers[_engine_p] = _batch
