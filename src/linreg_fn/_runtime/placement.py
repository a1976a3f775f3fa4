"""Where arrays are: in a trace, on devices or on the host. And the moves between those."""

from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import jax
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import NamedSharding, PartitionSpec
from numpy.typing import NDArray

from linreg_fn._native.allowance import Layout, TooLargeError, check_memory
from linreg_fn._runtime.process import backend, enter_jax

T = TypeVar("T")

Numbers: TypeAlias = Array | NDArray[Any]
"""An array on the host or a device, or a tracer."""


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


def is_traced(*trees: object) -> bool:
    """Whether any leaf of `trees` is a tracer. Such a call reports faults in its results."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_readable(values: Numbers) -> bool:
    """Whether this process can look at the numbers."""
    if isinstance(values, np.ndarray | np.generic):
        return True
    if isinstance(values, jax.core.Tracer):
        return False
    return values.is_fully_addressable or values.is_fully_replicated


def on_host(*trees: object) -> bool:
    """Whether JAX runs on a CPU, and every array of `trees` is concrete and on one CPU device."""
    return backend() == "cpu" and all(
        not isinstance(a, jax.core.Tracer) and len(a.sharding.device_set) == 1
        for a in jax.tree.leaves(trees)
        if not is_numpy(a)
    )


def check_room(*layouts: Any) -> None:
    """Refuse a result of these arrays or `(shape, dtype)`, if it cannot fit in the host's memory.

    Other devices refuse for themselves.
    """
    planned = [Layout(*a) if isinstance(a, tuple) else Layout(a.shape, a.dtype) for a in layouts]
    try:
        check_memory(planned)
    except TooLargeError:
        if backend() == "cpu" and jax.process_count() == 1:
            raise


def without_compiling(function: Callable[[Numbers], Numbers], values: Numbers) -> Numbers:
    """`function(values)`, by NumPy if they lie on one CPU. JAX would compile it for each shape."""
    if not isinstance(values, jax.Array) or is_traced(values):
        return function(values)
    enter_jax()
    device, *others = values.devices()
    if others or device.platform != "cpu":
        return function(values)
    result: jax.Array = jax.device_put(
        function(np.asarray(values)), device if values.committed else None
    )
    return result


def unsplit(values: Numbers) -> Numbers:
    """`values`, gathered if they are split over an explicit mesh axis.

    JAX refuses to sum over such an axis, though it partitions a sum over an automatic one.
    """
    if not isinstance(values, jax.Array) or not any(jax.typeof(values).sharding.spec):
        return values
    placed: Any = (
        jax.typeof(values).sharding if isinstance(values, jax.core.Tracer) else values.sharding
    )
    gathered: jax.Array = jax.reshard(values, _whole(placed))  # type: ignore[no-untyped-call]
    return gathered


def on_each_shard(function: Callable[..., T], *arrays: Array) -> T:
    """`function(*arrays)`, on each device's own members. Results keep the leading batch axes."""
    sharding = jax.typeof(arrays[0]).sharding
    split = [axis for axis, name in enumerate(sharding.spec) if name]
    if not split:
        return function(*arrays)
    spec = PartitionSpec(*sharding.spec[: split[-1] + 1])  # type: ignore[no-untyped-call]
    return jax.shard_map(function, mesh=sharding.mesh, in_specs=spec, out_specs=spec)(*arrays)


def as_jax(results: T) -> T:
    """`results` with JAX arrays in place of its NumPy ones, which nothing else may write to.

    The checks of `device_put` take longer for each array than a small fit does. So the common case
    takes a short cut, if there is one.
    """
    leaves, tree = jax.tree.flatten(results)
    on_the_host = [a for a in leaves if isinstance(a, np.ndarray | np.generic)]
    if not on_the_host:
        return results
    with jax.transfer_guard_host_to_device("allow"):
        put = _short_cut() if can_defer() and not is_staging() else None
        arrays = put(on_the_host) if put else jax.device_put(on_the_host)
    if len(arrays) < len(leaves):
        fresh = iter(arrays)
        arrays = [next(fresh) if isinstance(a, np.ndarray | np.generic) else a for a in leaves]
    moved: T = jax.tree.unflatten(tree, arrays)
    return moved


def can_defer() -> bool:
    """Whether a result would go to the first device by the short cut, as it can at any time."""
    enter_jax()
    return jax.default_device.value is None and _short_cut() is not None


class Deferring:
    """A dataclass that may hold its arrays in `_deferred`, and moves each to JAX when it is read.

    Even by the short cut, moving the two dozen arrays of a small fit takes ten times the solve.
    """

    if not TYPE_CHECKING:  # It would make any name an attribute to them.

        def __getattr__(self, name: str) -> object:
            own = vars(self)
            if name not in self.__dataclass_fields__ or "_deferred" not in own:
                return object.__getattribute__(self, name)
            value = own["_deferred"][name]
            if isinstance(value, np.ndarray | np.generic):
                with jax.transfer_guard_host_to_device("allow"):
                    (value,) = _short_cut()([value])
            return own.setdefault(name, value)

        def __dir__(self) -> set[str]:
            return {*super().__dir__(), *self.__dataclass_fields__}


def fetched(tree: T) -> T:
    """`jax.device_get`, which leaves tracers as they are, but is slow to leave NumPy arrays so."""
    result: T = tree if is_numpy(jax.tree.leaves(tree)) else jax.device_get(tree)
    return result


def placed_like(arguments: object, results: T) -> T:
    """`results` on the device that one of `arguments` is committed to, if there is one."""
    for leaf in jax.tree.leaves(arguments):
        if not is_numpy(leaf) and leaf.committed:
            place = leaf.sharding
            place = _whole(place) if isinstance(place, NamedSharding) else place
            placed: T = jax.device_put(jax.tree.map(np.array, results), place)
            return placed
    return results


def with_last_axis(values: Numbers) -> Numbers:
    """`values[..., None]`. On the host that is a view in NumPy, which compiles nothing."""
    return (np.asarray(values) if is_numpy(values) or on_host(values) else values)[..., None]


def is_staging() -> bool:
    """Whether `jit` or the like is recording, when even the identity of a constant is traced."""
    identity = checkpoint_name(np.False_, "constant")  # type: ignore[no-untyped-call]
    return isinstance(identity, jax.core.Tracer)


@cache
def _short_cut() -> Callable[[list[Any]], list[Array]] | None:
    """The function of jaxlib that `device_put` ends in. It is private, so it is tried out first."""
    sample, devices = np.arange(2, dtype=np.float32), jax.local_devices()[:1]
    with jax.transfer_guard("allow"), jax.ensure_compile_time_eval():
        sharding = jax.device_put(sample, *devices).sharding
    try:
        of_jaxlib = import_module("jaxlib.xla_client").batched_device_put
        kind = lru_cache(256)(jax.core.ShapedArray)

        def put(arrays: list[Any]) -> list[Array]:
            return [
                of_jaxlib(
                    kind(a.shape, a.dtype), sharding, [a], devices, committed=False, enable_x64=True
                )
                for a in arrays
            ]

        with jax.transfer_guard("allow"):
            (tried,) = put([sample])
            return put if tried.tolist() == sample.tolist() and not tried.committed else None
    except Exception:
        return None


def _whole(sharding: NamedSharding) -> NamedSharding:
    """A copy on each device of the same mesh."""
    return NamedSharding(sharding.mesh, PartitionSpec())  # type: ignore[no-untyped-call]
