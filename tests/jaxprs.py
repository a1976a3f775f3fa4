"""Looking inside traced programs."""

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr


def inner_programs(equation):
    """The programs that an equation calls, such as the body of a loop."""
    for leaf in jax.tree.leaves(equation.params):
        if isinstance(leaf, Jaxpr | ClosedJaxpr):
            yield getattr(leaf, "jaxpr", leaf)
