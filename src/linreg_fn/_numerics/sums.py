"""A sum over rows whose rounding does not grow with their number."""

from jax import Array
from jaxtyping import Float

from linreg_fn._numerics.control import opaque
from linreg_fn._numerics.namespace import is_numpy, xp

# Equal terms round one way, so a running sum of m of them errs by up to m/4 eps.
_BLOCK = 128


def sum_rows(values: Float[Array, "n *k"]) -> Float[Array, "*k"]:
    """The sum over the first axis, as a tree. A plain float32 sum of 2²² rows loses 4 digits."""
    while len(values) > _BLOCK:
        padded = xp.pad(values, [(0, -len(values) % _BLOCK)] + [(0, 0)] * (values.ndim - 1))
        blocks = padded.reshape(len(padded) // _BLOCK, _BLOCK, *values.shape[1:])
        values = blocks.sum(axis=1)
        if not is_numpy(values):
            values = opaque(values)  # The compiler would merge a sum of sums into one.
    return values.sum(axis=0)
