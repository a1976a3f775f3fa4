"""`Kernel`: a computation that has two engines, and the choice between them.

The platform is known only when a program is lowered, and `lax.platform_dependent` would trace both
engines first. A primitive with a lowering for each platform traces only the one in use.
"""

import inspect
import logging
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from types import SimpleNamespace
from typing import Any, Generic, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec
from jax.tree_util import PyTreeDef

from linreg_fn._native.call import call
from linreg_fn._native.library import LIBRARY
from linreg_fn._runtime.autodiff import differentiated_as
from linreg_fn._runtime.control import opaque, varying_with
from linreg_fn._runtime.dispatch import compiled
from linreg_fn._runtime.placement import check_room, is_numpy, on_host, placed_like, unsplit
from linreg_fn._runtime.target import tracing_for

T = TypeVar("T")

# Earlier, a process that only runs a serialised program crashes at its first call of LAPACK. The
# twin for any other platform calls none.
_EXPORTS_LOAD_LAPACK = jax.__version_info__ >= (0, 10, 2)


@dataclass(frozen=True, kw_only=True, eq=False)
class Kernel(Generic[T]):
    """A computation that has two engines. Call it with pytrees of arrays, and static keywords.

    A CPU runs the native engine if there is one: in place on concrete arrays, which gives NumPy
    arrays, and through XLA on traced ones. Other devices and exported programs run the portable
    twin. Under `vmap` both get a leading axis, and what the batch shares stays one array.

    Attributes:
        symbol: Its row in `_native/kernels.cc`, whose signature has its shapes.
        portable: The twin in JAX. The signature refers to its parameters by name. It is traced for
            each platform apart, as `target.py` describes.
        result: Builds the twin's result from the native `(arrays, *arguments, **options)`.
        lengths: Gives those of the axes that only results have, from `(*arguments, **options)`.
        derivative: Attaches derivatives to the values, from `(values, *arguments, **options)`.
        fold: May compute a batch as one problem. It is asked, with `(kernel, *arguments)`, if just
            one array has the batch's leading axis. It gives that axis to the results that need it,
            or returns None to have each member computed apart.
        in_xp: Whether the twin is a formula in `xp`. Then NumPy arrays never need the compiler.
    """

    symbol: str
    portable: Callable[..., T]
    result: Callable[..., T]
    lengths: Callable[..., Mapping[str, int]] = lambda *_, **__: {}
    derivative: Callable[..., T] = lambda values, *_, **__: values
    fold: Callable[..., T | None] = lambda *_: None
    in_xp: bool = False

    @classmethod
    def of_formula(cls, symbol: str, formula: Callable[..., T], result: Callable[..., T]) -> Self:
        """A kernel whose twin is a formula in `xp`, and gives the derivatives too."""

        def derivative(values: T, *arguments: Any, **options: Hashable) -> T:
            return differentiated_as(lambda _, *a: formula(*a, **options), values, *arguments)

        return cls(
            symbol=symbol, portable=formula, result=result, derivative=derivative, in_xp=True
        )

    def __call__(self, *arguments: Any, **options: Hashable) -> T:
        if runs_in_place(arguments):
            return placed_like(arguments, self.native(*arguments, **options))
        if self.in_xp and is_numpy(jax.tree.leaves(arguments)):
            return self.portable(*arguments, **options)
        return compiled(self._staged, *jax.tree.map(unsplit, arguments), **options)

    def native(self, *arguments: Any, **options: Hashable) -> T:
        """The native engine's values. On NumPy arrays it starts no backend of JAX."""
        given = SimpleNamespace(**dict(zip(self._parameters, arguments, strict=False)), **options)
        arrays = call(self.symbol, given, self.lengths(*arguments, **options))
        return self.result(arrays, *arguments, **options)

    @cached_property
    def _parameters(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.portable).parameters)

    def _staged(self, *arguments: Any, **options: Hashable) -> T:
        _log_missing_engine()
        portable = partial(self.portable, **options)
        chosen: Callable[..., T] = partial(self.native, **options)
        if engine() == "portable":
            chosen = tracing_for(jax.default_backend())(portable)
        values = _Engines(chosen, portable, self.fold)(*arguments)
        return self.derivative(values, *arguments, **options)


def runs_in_place(*arguments: object) -> bool:
    """Whether a kernel hands these arguments straight to the native engine, with no compiling."""
    return engine() != "portable" and on_host(arguments)


def engine() -> str:
    """The engine that fits on a CPU: `"avx512"`, `"avx2"`, `"baseline"` or `"portable"`.

    The first three are builds of the native engine, in C++, and importing the package picks the
    best that the processor can run. The portable engine is JAX alone. It gives the same answers
    more slowly, and serves GPUs, TPUs, `jax.export` and installs that found no compiler.

    To choose one, set the environment variable `LINREG_FN_ENGINE` before the import. An engine that
    cannot run is then an error.

    Examples:
        >>> from linreg_fn import engine
        >>> engine() in ("avx512", "avx2", "baseline", "portable")
        True
    """
    return LIBRARY.name


@cache
def _log_missing_engine() -> None:
    """Say why fits are slow, once, if a CPU has to do without the native engine."""
    if LIBRARY.obstacle and jax.default_backend() == "cpu":
        logging.getLogger("linreg_fn").warning(
            "linreg_fn is on its slower portable engine, as the native one cannot run: %s.",
            LIBRARY.obstacle,
        )


@dataclass(frozen=True, eq=False)
class _Engines(Generic[T]):
    """The primitive. It traces `chosen`, the engine in use, and keeps `portable` for any other."""

    chosen: Callable[..., T]
    portable: Callable[..., T]
    fold: Callable[..., T | None] = lambda *_: None

    def __call__(self, *arguments: Any) -> T:
        leaves, tree = jax.tree.flatten(arguments)
        trace = jax.make_jaxpr(lambda *a: varying_with(self.chosen(*a), a), return_shape=True)
        program, shapes = trace(*arguments)
        check_room(*jax.tree.leaves(shapes))
        results = _kernel_p.bind(*leaves, program=program, engines=self, tree=tree)
        result: T = jax.tree.unflatten(jax.tree.structure(shapes), results)
        return result


def _flat(function: Callable[..., object], tree: PyTreeDef) -> Callable[..., list[Array]]:
    return lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(tree, leaves)))


def _types(*leaves: Any, program: ClosedJaxpr, **_: object) -> list[Any]:
    """Those of `program`. A constant is on no mesh, so a `vmap` could not split it over one."""
    meshes = [a.sharding.mesh for a in leaves if not a.sharding.mesh.empty]
    return [
        a.update(sharding=a.sharding.update(mesh=meshes[0])) if meshes else a
        for a in program.out_avals
    ]


def _evaluate(*leaves: Array, program: ClosedJaxpr, engines: _Engines[Any], tree: PyTreeDef) -> Any:
    portable = tracing_for(jax.default_backend())(engines.portable)
    return _flat(engines.chosen if on_host(leaves) else portable, tree)(*leaves)


def _lower(
    context: Any,
    *leaves: Any,
    program: ClosedJaxpr,
    engines: _Engines[Any],
    tree: PyTreeDef,
    platform: str,
) -> Any:
    exported = context.module_context.lowering_parameters.for_export
    as_traced = platform == "cpu" and not exported
    if engine() == "portable":
        as_traced = platform == jax.default_backend()
    if exported and platform == "cpu" and not _EXPORTS_LOAD_LAPACK:
        as_traced, platform = False, "other"
    function = jaxpr_as_fun(program) if as_traced else _flat(engines.portable, tree)
    # Given constant data, the compiler would run the function itself, far more slowly. One
    # barrier for all would make an array that shards share vary as the others do.
    lower, x64 = mlir.lower_fun(lambda *a: function(*map(opaque, a))), jax.enable_x64.value
    with tracing_for(platform):
        return lower(context if x64 == jax.enable_x64.value else _widened(context), *leaves)


def _widened(context: Any) -> Any:
    """A lowering's context, once x64 is on.

    An export passes each function its platform's index and its symbolic sizes, as default integers.
    Those are now wider, so a function that was lowered with the narrow ones cannot be called again.
    """
    if not context.dim_var_values:
        return context
    wide = ir.RankedTensorType.get((), ir.IntegerType.get_signless(64))
    return context.replace(
        dim_var_values=tuple(stablehlo.convert(wide, size) for size in context.dim_var_values),
        module_context=context.module_context.replace(
            lowering_cache={}, cached_primitive_lowerings={}
        ),
    )


def _no_derivative(leaves: Any, _: Any, **parameters: Any) -> Any:
    results = _kernel_p.bind(*leaves, **parameters)
    return results, [ad.Zero(jax.typeof(a).to_tangent_aval()) for a in results]


def _batch(
    leaves: Any, axes: Any, *, program: ClosedJaxpr, engines: _Engines[Any], tree: PyTreeDef
) -> Any:
    """Fold the batch, or map both engines. An argument that the batch shares stays one array."""
    pairs = zip(leaves, axes, strict=True)
    leaves = [a if axis is None else jnp.moveaxis(a, axis, 0) for a, axis in pairs]
    axes = tuple(None if axis is None else 0 for axis in axes)
    sharding = jax.typeof(leaves[axes.index(0)]).sharding
    if any(sharding.spec[:1]):
        # The batch is split over an explicit mesh axis, so each device takes its own members.
        members, whole = (PartitionSpec(*sharding.spec[:i]) for i in (1, 0))  # type: ignore[no-untyped-call]
        results = jax.shard_map(
            jax.vmap(_flat(engines, tree), axes),
            mesh=sharding.mesh,
            in_specs=tuple(whole if axis is None else members for axis in axes),
            out_specs=members,
            check_vma=False,
        )(*leaves)
        return results, [0] * len(results)
    size, results = leaves[axes.index(0)].shape[0], []
    if axes.count(0) == 1 and isinstance(size, int) and size > 1:  # An export's may be a symbol.
        results = varying_with(_flat(partial(engines.fold, engines), tree)(*leaves), leaves)
        check_room(*results)
    if not results:
        mapped = (jax.vmap(_flat(f, tree), axes) for f in (engines.chosen, engines.portable))
        results = _Engines(*mapped)(*leaves)
    pairs = zip(results, program.out_avals, strict=True)
    return results, [0 if a.ndim > one.ndim else None for a, one in pairs]


_kernel_p: Any = Primitive("linreg_fn_kernel")
_kernel_p.multiple_results = True
_kernel_p.def_impl(_evaluate)
_kernel_p.def_abstract_eval(_types)
# JAX would ask for a rule to expand this primitive if `program` holds high-level operations.
# `lower_fun` expands those itself.
_kernel_p.is_high = lambda *_, **__: False
mlir.register_lowering(_kernel_p, partial(_lower, platform="other"))
for _platform in "cpu", "gpu", "tpu":
    mlir.register_lowering(_kernel_p, partial(_lower, platform=_platform), platform=_platform)
ad.primitive_jvps[_kernel_p] = _no_derivative
batching.primitive_batchers[_kernel_p] = _batch
