"""A batch that is split over explicit mesh axes, for the operations that JAX cannot split."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array
from jax.sharding import PartitionSpec

T = TypeVar("T")


def on_each_shard(function: Callable[..., T], *arrays: Array) -> T:
    """`function(*arrays)`, on each device's own members. Results keep the leading batch axes."""
    sharding = jax.typeof(arrays[0]).sharding
    split = [axis for axis, name in enumerate(sharding.spec) if name]
    if not split:
        return function(*arrays)
    spec = PartitionSpec(*sharding.spec[: split[-1] + 1])  # type: ignore[no-untyped-call]
    return jax.shard_map(function, mesh=sharding.mesh, in_specs=spec, out_specs=spec)(*arrays)
