"""Arithmetic in twice the precision of the data, in whichever way the platform does it best.

Where a twin has float64, float32 data are `Promoted` to it: an operation is then one instruction,
and a product of matrices is the library's. Float64 data, and any data on other platforms, take
double words. Either way an operation errs by at most about eps², for the eps of the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Protocol, Self, runtime_checkable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

from linreg_fn._runtime.double_word import DoubleWord, Guarded, Index
from linreg_fn._runtime.linalg import matmul, reciprocal
from linreg_fn._runtime.target import has_float64


@runtime_checkable
class Twice(Protocol):
    """An array in twice the precision. `DoubleWord` says what each operation means."""

    @property
    def hi(self) -> Array: ...
    def rounded(self) -> Array: ...
    def map(self, exact: Callable[[Array], Array]) -> Self: ...
    def where(self, kept: Array, other: Array | Self | None = None) -> Self: ...
    def __getitem__(self, index: Index | tuple[Index, ...]) -> Self: ...
    def __neg__(self) -> Self: ...
    def __add__(self, other: Array | Self) -> Self: ...
    def __sub__(self, other: Array | Self) -> Self: ...
    def __mul__(self, other: Array | Self) -> Self: ...
    def __matmul__(self, other: Self) -> Self: ...
    def inner(self, other: Self) -> Self: ...
    def reciprocal(self) -> Self: ...
    def sqrt(self) -> Self: ...
    def sum(self, axis: int = 0) -> Self: ...


def is_promoted(like: Array) -> bool:
    """Whether twice the precision of `like` is plain float64."""
    return like.dtype == np.float32 and has_float64()


def twice(hi: Array, *lower: Array) -> Twice:
    """The sum of up to three words, of which each is within the rounding of the one before."""
    if is_promoted(hi):
        return Promoted(reduce(jnp.add, map(_value, reversed((hi, *lower)))))
    return DoubleWord(hi, lower[0]) if lower else DoubleWord.of(hi)


@register_dataclass
@dataclass(frozen=True, eq=False)
class Promoted:
    """Float32 data in float64, whose eps is 64 times below their eps²."""

    value: Array

    @property
    def hi(self) -> Array:
        return self.value.astype(np.float32)

    def rounded(self) -> Array:
        return self.hi

    def words(self) -> Guarded:
        """Three float32 words with exactly this sum, if it is in their range."""

        def head(a: Array) -> Array:  # The compiler may skip a conversion that is undone at once.
            rounded: Array = lax.reduce_precision(a, exponent_bits=8, mantissa_bits=23)
            return rounded

        rest = self.value - head(self.value)
        return self.hi, rest.astype(np.float32), (rest - head(rest)).astype(np.float32)

    def map(self, exact: Callable[[Array], Array]) -> "Promoted":
        return Promoted(exact(self.value))

    def where(self, kept: Array, other: "Array | Promoted | None" = None) -> "Promoted":
        return Promoted(jnp.where(kept, self.value, 0 if other is None else _value(other)))

    def __getitem__(self, index: Index | tuple[Index, ...]) -> "Promoted":
        return Promoted(self.value[index])

    def __neg__(self) -> "Promoted":
        return Promoted(-self.value)

    def __add__(self, other: "Array | Promoted") -> "Promoted":
        return Promoted(self.value + _value(other))

    def __sub__(self, other: "Array | Promoted") -> "Promoted":
        return Promoted(self.value - _value(other))

    def __mul__(self, other: "Array | Promoted") -> "Promoted":
        return Promoted(self.value * _value(other))

    def __matmul__(self, other: "Promoted") -> "Promoted":
        return Promoted(matmul(self.value, other.value))

    def inner(self, other: "Promoted") -> "Promoted":
        return Promoted(matmul(self.value.T, other.value))

    def reciprocal(self) -> "Promoted":
        return self.map(reciprocal)

    def sqrt(self) -> "Promoted":
        return Promoted(jnp.sqrt(self.value))

    def sum(self, axis: int = 0) -> "Promoted":
        return Promoted(self.value.sum(axis))


def _value(a: Array | Promoted) -> Array:
    return a.value if isinstance(a, Promoted) else jnp.asarray(a, np.float64)
