"""A checksum that shows whether the leaves of a `Summary` still belong together.

Sums have exponents, counts and three words, so the sum of their leaves is not that of their rows.
But a pytree invites `psum` and `tree.map(jnp.add, ...)`. Whatever moves whole summaries keeps their
checksums right, and arithmetic leaves one right by a chance of 2⁻³². Zeros have the checksum zero,
and are the summary of no rows.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from jax import Array
from jaxtyping import Bool, UInt32

from linreg_fn._runtime.dispatch import compiled
from linreg_fn._runtime.namespace import stop_gradient, xp
from linreg_fn._runtime.placement import is_readable, on_host, placed_like
from linreg_fn._runtime.scaling import ZERO_EXPONENT
from linreg_fn._solver.sums import Sums

T = TypeVar("T")

ALTERED = (
    "The leaves of this summary were changed by arithmetic or a cast, as by psum or "
    "jax.tree.map(jnp.add, ...), which does not add its rows. Join summaries with merge, or across "
    "devices with summarize(..., axis_name=...), and scale one with discount."
)
# An odd number near 2³² over the golden ratio, which carries each bit into all the higher ones.
_MIXER = np.uint32(0x9E3779B1)


def seal_of(sums: Sums) -> UInt32[Array, "*batch"]:
    """The checksum of the high words, the exponents and the count."""
    return _run(_checksum, sums.words, sums.exponent, sums.census.count)


def is_well_typed(sums: Sums, seal: Array) -> bool:
    """Whether the leaves have their types and axes. A mean, for one, makes floats of them all."""
    dtypes: tuple[object, ...] = sums.exponent.dtype, sums.census.count.dtype, seal.dtype
    return dtypes == (np.int32, np.uint32, np.uint32) and sums.words.ndim == seal.ndim + 3


def opened(sums: Sums, seal: UInt32[Array, "*batch"]) -> Sums:
    """`sums`, if this is their seal. If not, that is an error, or where it is traced NaN."""
    words, exponent, whole = _run(_opened, sums.words, sums.exponent, sums.census.count, seal)
    if is_readable(whole) and not np.asarray(whole).all():
        raise ValueError(ALTERED)
    return sums._replace(words=words, exponent=exponent)


def _run(formula: Callable[..., T], *arrays: Array) -> T:
    """As `intermediate` does, but a float64 summary keeps its bits where x64 is off."""
    if on_host(arrays):
        return placed_like(arrays, formula(*map(np.asarray, arrays)))
    return compiled(formula, *arrays)


def _opened(
    words: Array, exponent: Array, count: Array, seal: Array
) -> tuple[Array, Array, Bool[Array, "*batch"]]:
    whole = _checksum(words, exponent, count) == seal
    exponent = xp.where(words[..., 0, -1, :] == 0, ZERO_EXPONENT, exponent)
    return xp.where(whole[..., None, None, None], words, np.nan), exponent, whole


def _checksum(words: Array, exponent: Array, count: Array) -> UInt32[Array, "*batch"]:
    *batch, _, r, c = words.shape
    high = stop_gradient(words)[..., 0, :, :].reshape(*batch, r * c)
    # Moving a number may drop the sign of a zero, or flush one that is subnormal.
    high = xp.where(xp.abs(high) < np.finfo(high.dtype).tiny, 0, high)
    bits = xp.concatenate([high.view(np.uint32), exponent.astype(np.uint32), count], axis=-1)
    bits = (bits ^ bits >> 16) * _MIXER
    return (bits ^ bits >> 15).sum(axis=-1, dtype=np.uint32)
