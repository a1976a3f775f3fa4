"""Group codes: reading them, refusing labels that are not codes, and sorting rows by them."""

import operator
from contextlib import suppress
from typing import SupportsIndex

import jax.numpy as jnp
import numpy as np
from jax import Array

from linreg_fn._inputs import Numbers, is_readable, read_table

# Every code up to the largest gets a fit. Far more of them than rows means raw ids, and would
# exhaust memory. These are the most allowed beyond the number of rows: inferred, and asked for.
MAX_INFERRED, MAX_REQUESTED = 2**16, 2**24
# NumPy's stable sort is a radix sort on keys of this many bits, and ten times slower on longer.
_RADIX_BITS = 16

_FACTORISE = (
    "groups takes codes from 0 to num_groups - 1. Factorise other labels first: "
    "labels, codes = numpy.unique(groups, return_inverse=True), or pandas.factorize(groups)."
)


def static_integer(value: object, argument: str) -> int:
    """A whole number that decides the shape of a result, and so cannot be traced."""
    concrete = not isinstance(value, Array) or is_readable(value)
    if isinstance(value, SupportsIndex) and concrete and not isinstance(value, bool):
        with suppress(TypeError):
            return operator.index(value)
    raise TypeError(f"{argument} must be an integer, static under jit, not {type(value).__name__}.")


def read_codes(
    groups: object, num_groups: object, n: int, weights: Numbers | None
) -> tuple[Numbers, int]:
    """Each row's code, and the number of groups. That number is the code of a row in no group."""
    try:
        codes = read_table(groups, "groups").values
    except TypeError as error:
        raise ValueError(f"{str(error).partition('. ')[0].rstrip('.')}. {_FACTORISE}") from None
    if codes.shape != (n,):
        raise ValueError(f"groups must have shape ({n},), one code a row, not {codes.shape}.")
    count = None if num_groups is None else static_integer(num_groups, "num_groups")
    if count is not None and not 1 <= count <= (most := max(n, MAX_REQUESTED)):
        raise ValueError(f"num_groups must be from 1 to {most}, not {count}. {_FACTORISE}")
    if is_readable(codes):
        return _host_codes(np.asarray(codes), count, weights)
    if count is None:
        raise ValueError("num_groups is needed when groups is traced, and is static under jit.")
    whole = jnp.asarray(codes).astype(int)
    # The round trip fails for a fraction, NaN, and an unsigned code too large for its new type.
    valid = (whole >= 0) & (whole < count) & (whole.astype(codes.dtype) == codes)
    return jnp.where(valid, whole, count), count


def sort_codes(codes: Numbers, count: int) -> tuple[Numbers, Numbers]:
    """The rows in the order of their groups, and the size of each group."""
    if isinstance(codes, Array):
        return jnp.argsort(codes, stable=True), jnp.bincount(codes, length=count + 1)[:count]
    shifts = range(0, count.bit_length(), _RADIX_BITS)
    order = np.lexsort([(codes >> shift).astype(np.uint16) for shift in shifts])
    return order, np.bincount(codes, minlength=count + 1)[:count]


def _host_codes(codes: Numbers, count: int | None, weights: Numbers | None) -> tuple[Numbers, int]:
    limit = max(len(codes), MAX_INFERRED) if count is None else count
    with np.errstate(invalid="ignore"):
        whole = codes.astype(np.intp)
    valid = (whole >= 0) & (whole < limit)
    if codes.dtype.kind not in "biu":
        valid &= whole == codes
    if valid.all():
        return whole, count or int(whole.max(initial=0)) + 1
    # Traced weights may mask any row. With `num_groups` given, bad codes then count as traced ones.
    if weights is None or is_readable(weights) or count is None:
        live = np.asarray(weights) != 0 if weights is not None and is_readable(weights) else True
        for row in np.flatnonzero(~valid & live)[:1]:
            given = "" if count is None else f", and num_groups is {count}"
            raise ValueError(f"groups has {codes[row]} in row {row}{given}. {_FACTORISE}")
    count = count or int(whole[valid].max(initial=0)) + 1
    return np.where(valid, whole, count), count
