"""Exact scaling by powers of two, whose exponents are integers and so never leave their range.

These are `frexp` and `ldexp` in a few operations each. Subnormal numbers count as zero.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from linreg_fn._runtime.namespace import xp
from linreg_fn._runtime.placement import is_numpy

# The exponent of zero: below that of any product of floats, so that it never wins a maximum.
ZERO_EXPONENT = -(2**14)


def exponent_of(a: Array) -> Array:
    """The int32 e with |a| = m·2ᵉ and ½ ≤ m < 1."""
    info = np.finfo(a.dtype)
    bits = lax.bitcast_convert_type(jnp.abs(a), np.dtype(f"uint{info.bits}"))
    biased = (bits >> info.nmant).astype(np.int32)
    return jnp.where(biased == 0, ZERO_EXPONENT, biased + info.minexp)


def ldexp(a: Array, exponent: ArrayLike) -> Array:
    """a·2^exponent. It takes two factors, as the result may be in range where one is not."""
    if is_numpy(a, exponent):
        return xp.ldexp(a, exponent)
    info = np.finfo(a.dtype)

    def power(e: Array) -> Array:
        biased = jnp.clip(e, info.minexp, info.maxexp - 1) + (1 - info.minexp)
        return lax.bitcast_convert_type(biased.astype(f"uint{info.bits}") << info.nmant, a.dtype)

    whole = jnp.asarray(exponent)
    return a * power(whole >> 1) * power(whole - (whole >> 1))
