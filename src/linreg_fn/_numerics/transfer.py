"""Results that were computed on the host, as JAX arrays."""

from functools import cache, lru_cache
from typing import Any, TypeVar

import jax
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import Sharding
from jaxlib.xla_client import batched_device_put

T = TypeVar("T")


def as_jax(results: T) -> T:
    """`jax.device_put(results)`, for a pytree of NumPy arrays that nothing else will write to.

    The checks of `device_put` take longer for each array than a small fit does, and a fit has two
    dozen arrays. So the common case goes straight to the function of jaxlib that it ends in.
    """
    moved: T
    if is_staging() or jax.default_device.value is not None:
        moved = jax.device_put(results)
        return moved
    (leaves, tree), (sharding, devices) = jax.tree.flatten(results), _first_device()
    with jax.transfer_guard_host_to_device("allow"):
        arrays = [
            batched_device_put(_type(a.shape, a.dtype), sharding, [a], devices, committed=False)
            for a in leaves
        ]
    moved = jax.tree.unflatten(tree, arrays)
    return moved


_type = lru_cache(256)(jax.core.ShapedArray)


def is_staging() -> bool:
    """Whether `jit` or the like is recording, when even the identity of a constant is traced."""
    identity = checkpoint_name(np.False_, "constant")  # type: ignore[no-untyped-call]
    return isinstance(identity, jax.core.Tracer)


@cache
def _first_device() -> tuple[Sharding, list[Any]]:
    devices = jax.local_devices()[:1]
    return jax.device_put(False, *devices).sharding, devices
