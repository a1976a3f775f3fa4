"""Whether a call is concrete, so that its numbers can be looked at, or traced by JAX."""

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
