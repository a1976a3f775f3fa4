"""`Rows` → `Sums` → `Fit`: rows are summed, and sums are added, discounted and solved.

Each operation is a kernel. Its rule, which runs only under differentiation, does the same to the
perturbation.
"""

from collections.abc import Mapping
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from linreg_fn._data.rows import Rows, padded, without_mask
from linreg_fn._data.sparse import Sparse
from linreg_fn._runtime.autodiff import differentiated_as, variation
from linreg_fn._runtime.control import varying_with
from linreg_fn._runtime.kernel import Kernel
from linreg_fn._runtime.placement import Numbers, check_room
from linreg_fn._runtime.scaling import exponent_of, ldexp
from linreg_fn._solver.coordinates import (
    Coordinates,
    centred_gram,
    moved,
    moving_with,
    row_products,
)
from linreg_fn._solver.fit import Fit
from linreg_fn._solver.folding import fold_sums
from linreg_fn._solver.least_squares import as_vector, native_fit
from linreg_fn._solver.portable import gram, one_pass
from linreg_fn._solver.portable.decay import in_unit
from linreg_fn._solver.sums import Census, Sums


def sum_rows(rows: Rows) -> Sums:
    """The sums of `rows`, in which a masked column is one of zeros."""
    check_room_for_sums(rows)
    kernel = _SUM_SPARSE_ROWS if isinstance(rows.x, Sparse) else _SUM_ROWS
    return kernel(without_mask(padded(rows)))


def check_room_for_sums(rows: Rows) -> None:
    """Refuse sums that memory cannot hold. Even tracing their kernel allocates some of them."""
    p, k = rows.x.shape[1], rows.y.shape[1]
    check_room(((3, p + 2, 1 + p + k), rows.x.dtype))


def add(a: Sums, b: Sums) -> Sums:
    """The sums of the rows of both."""
    return _ADD_SUMS(a, b)


def decayed(sums: Sums, factor: Numbers, power: Numbers | None = None) -> Sums:
    """The sums with every weight times factor·4^power, which is from 0 to 1."""
    return _DISCOUNT_SUMS(sums, factor, np.zeros((), np.int32) if power is None else power)


def solve_sums(
    sums: Sums, ridge: Numbers | None = None, columns: Numbers | None = None, *, intercept: bool
) -> Fit:
    """As `least_squares`, for rows that are gone. `columns` is their `(p,)` mask."""
    return _SOLVE_SUMS(sums, as_vector(ridge), columns, intercept=intercept)


def _native_sums(arrays: Mapping[str, Array], given: Rows | Sums, *_: object) -> Sums:
    census = Census(*(arrays[name] for name in Census._fields))
    values = arrays["words"], arrays["exponent"], census, arrays["cutoff"]
    # Zeros that are on a device already need not be moved there again.
    return Sums.of(*values) if isinstance(given, Rows) else Sums(*values, *given[-2:])


@jax.jit
def _sum_rule(sums: Sums, rows: Rows) -> Sums:
    a = jnp.concatenate([jnp.ones((len(rows), 1), rows.x.dtype), rows.x, rows.y], axis=1)
    anchor = lax.stop_gradient(a)[jnp.argmax(jnp.isfinite(a).all(axis=1))].at[0].set(0)
    sums = sums._replace(anchor=jnp.where(jnp.isfinite(anchor), anchor, 0))
    # A feature that has taken in NaN may still be masked, and must then spoil no other.
    spoilt = ~jnp.isfinite(sums.words[0, -1]) & (np.arange(a.shape[1]) <= sums.p)
    a = jnp.where(spoilt[None], 0, a)
    products = row_products(Coordinates.of(sums), a, rows.row_weights, 1 + sums.p)
    return _moving_as(sums, products, gram.census_of(rows).totals)


@jax.jit
def _add_rule(both: Sums, a: Sums, b: Sums) -> Sums:
    anchor = jnp.where(jnp.abs(a.anchor) < jnp.abs(b.anchor), b.anchor, a.anchor)
    both = both._replace(anchor=lax.stop_gradient(anchor))
    at, unit = Coordinates.of(both), both.census.decay_exponent
    first, second = (moved(each.perturbation, Coordinates.of(each), at) for each in (a, b))
    return _moving_as(both, first + second, in_unit(a.census, unit) + in_unit(b.census, unit))


@jax.jit
def _discount_rule(result: Sums, sums: Sums, factor: Array, power: Array) -> Sums:
    # What a factor of 0 leaves has no mean, so the last one is its anchor.
    at = Coordinates.of(sums)
    result = result._replace(anchor=at.origin)
    # The factor's power of two goes into the units, where it cannot underflow.
    half = jnp.where(factor > 0, exponent_of(factor) >> 1, 0)
    products = jnp.nan_to_num(centred_gram(sums)) * ldexp(factor, -2 * half)
    older = at._replace(exponent=at.exponent + half + power)
    ratio = ldexp(factor, 2 * (sums.census.decay_exponent + power - result.census.decay_exponent))
    scales = jnp.stack([(factor > 0).astype(ratio.dtype), ratio, ratio * ratio])
    products = moved(products, older, Coordinates.of(result))
    return _moving_as(result, products, sums.census.totals * scales[:, None])


def _solve_rule(model: Fit, sums: Sums, ridge: Array | None, _: object, **__: object) -> Fit:
    words = jnp.where(jnp.isfinite(sums.words), sums.words, 0)  # Those of a masked feature.
    sums, census = sums._replace(words=words), sums.census
    at, products = Coordinates.of(sums), centred_gram(sums)
    return moving_with(model, at, products, census.totals[:, 0], census.decay_exponent, ridge)


def _moving_as(sums: Sums, products: Array, totals: Array) -> Sums:
    """`sums`, with the derivatives of these two. A double word has those of its high word."""
    totals = sums.census.totals + jnp.pad(variation(totals[:, :1]), ((0, 0), (0, 1)))
    census = sums.census._replace(totals=totals)
    # Inside `shard_map`, every field varies over the devices that any does.
    return varying_with(sums._replace(census=census, perturbation=variation(products)), ())


_SUM_ROWS = Kernel(
    symbol="sum_rows",
    portable=gram.sum_rows,
    result=_native_sums,
    lengths=lambda rows: {"r": rows.x.shape[1] + 2, "c": 1 + rows.x.shape[1] + rows.y.shape[1]},
    derivative=partial(differentiated_as, _sum_rule),
    fold=fold_sums,
)
# Sparse rows are concrete, so they need no derivative and no batch.
_SUM_SPARSE_ROWS = Kernel(
    symbol="sum_sparse_rows", portable=gram.sum_rows, result=_native_sums, lengths=_SUM_ROWS.lengths
)
_ADD_SUMS = Kernel(
    symbol="add_sums",
    portable=gram.add_sums,
    result=_native_sums,
    derivative=partial(differentiated_as, _add_rule),
)
_DISCOUNT_SUMS = Kernel(
    symbol="discount_sums",
    portable=gram.discount_sums,
    result=_native_sums,
    derivative=partial(differentiated_as, _discount_rule),
)
_SOLVE_SUMS = Kernel(
    symbol="solve_sums",
    portable=one_pass.solve_sums,
    result=native_fit,
    lengths=lambda sums, *_, **__: {"p": sums.p, "m": sums.p, "k": sums.k},
    derivative=partial(differentiated_as, _solve_rule),
)
