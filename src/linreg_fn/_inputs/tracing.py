"""Whether a call is concrete, so that its numbers can be looked at, or traced by JAX."""

import os
from collections.abc import Callable
from functools import cache

import jax
import numpy as np

from linreg_fn._inputs.table import Numbers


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


def backend() -> str:
    """`jax.default_backend()`, or an error where JAX would never answer.

    A forked process inherits JAX's pools of threads without the threads, and waits for them.
    """
    if _first_process() != os.getpid():
        raise RuntimeError(
            "JAX cannot run in a process that was forked after JAX had started. Start the workers "
            'afresh, as multiprocessing.get_context("spawn").Pool() does, or use threads.'
        )
    return jax.default_backend()


@cache
def _first_process() -> int:
    return os.getpid()


def without_compiling(function: Callable[[Numbers], Numbers], values: Numbers) -> Numbers:
    """`function(values)`, by NumPy if they lie on one CPU. JAX would compile it for each shape."""
    if not isinstance(values, jax.Array) or is_traced(values):
        return function(values)
    device, *others = values.devices()
    if others or device.platform != "cpu":
        return function(values)
    result: jax.Array = jax.device_put(
        function(np.asarray(values)), device if values.committed else None
    )
    return result
