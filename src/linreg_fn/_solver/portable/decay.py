"""Decay on the portable engine: the sums of its factors d, and what they mean for a fit.

Decay is not precision. With errors of variance σ², a mean that is weighted by d has the variance
σ²·Σd²/(Σd)², which is that of (Σd)²/Σd² rows. So a fit counts so many effective rows, and its
geometry is that of the weights times Σd/Σd², whose factors then add up to that number.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int32

from linreg_fn._runtime.double_word import DoubleWord, two_sum
from linreg_fn._runtime.linalg import epsilon
from linreg_fn._runtime.scaling import ZERO_EXPONENT, exponent_of, ldexp
from linreg_fn._solver.fit import Fit, geometry, updated
from linreg_fn._solver.sums import (
    DECAYED,
    LEAST_DECAY_EXPONENT,
    ROUNDED,
    Census,
    Sums,
    only_columns,
)

# A window's decayed weight is a product of several rounded factors. This many eps allow for it.
DECAY_ROUNDINGS = 8


def in_unit(census: Census, exponent: Int32[Array, ""]) -> Float[Array, "3 2"]:
    """The totals for another decay exponent, which is no smaller unless there are no rows.

    Their derivatives are finite even then, since the square of the ratio is kept in range.
    """
    shift = jnp.minimum(census.decay_exponent - exponent, np.finfo(census.totals.dtype).maxexp // 8)
    return ldexp(census.totals, shift * np.array([[0], [2], [4]], np.int32))


def add_censuses(a: Census, b: Census) -> Census:
    """The census of the rows of both."""
    (a_high, a_low), (b_high, b_low) = a.count, b.count
    low = a_low + b_low
    count = jnp.stack([a_high + b_high + (low < a_low).astype(np.uint32), low])
    of_a, of_b = (jnp.where(c.count.any(), c.decay_exponent, ZERO_EXPONENT) for c in (a, b))
    exponent = jnp.where(count.any(), jnp.maximum(of_a, of_b), 0)
    totals = DoubleWord(*in_unit(a, exponent).T) + DoubleWord(*in_unit(b, exponent).T)
    return Census(count, jnp.stack([totals.hi, totals.lo], axis=1), exponent, a.marks | b.marks)


def discount_census(census: Census, fraction: Array, power: Int32[Array, ""]) -> Census:
    """The census with every d times fraction·4^power, for a fraction from ½ to 2."""
    logs, first, second = (DoubleWord(*words) for words in census.totals)
    first, second = first * fraction, second * fraction * fraction
    unit = census.decay_exponent + power
    exponent = jnp.minimum(unit + (exponent_of(second.hi) >> 2), 0)
    totals = jnp.stack([jnp.stack(two_sum(a.hi, a.lo)) for a in (logs, first, second)])
    totals = ldexp(totals, (unit - exponent) * np.array([[0], [2], [4]], np.int32))
    exponent = jnp.where(census.count.any(), jnp.maximum(exponent, ZERO_EXPONENT), 0)
    changed = census.count.any() & ((fraction != 1) | (power != 0))
    marks = jnp.where(changed, census.marks | DECAYED, census.marks)
    return Census(census.count, totals, exponent, marks)


def overlap(sums: Sums) -> Float[Array, " q"]:
    """About the cosine of each term with the ones, or if that is more, its least with an output.

    A feature that is zero in all recent rows fades: its norm and these cosines shrink as √d. Its
    coefficient is a ratio of such sums, and keeps its digits until they underflow.
    """
    cosines, q = jnp.abs(sums.words[0]), 1 + sums.p
    return jnp.maximum(cosines[0, :q], jnp.min(cosines[:q, q:], axis=1))


def is_fading(sums: Sums) -> Bool[Array, " q"]:
    """The terms whose coefficients are no noise, though they add next to nothing to the fit."""
    return sums.census.has(DECAYED) & (overlap(sums) < epsilon(sums.words))


def without_faded(sums: Sums) -> Sums:
    """The sums with zeros for a feature that is about to underflow, which is then not estimable.

    One that is merely orthogonal to the ones and to y is told apart by its size.
    """
    info, q = np.finfo(sums.words.dtype), 1 + sums.p
    exponent = sums.exponent[:q]
    faded = (overlap(sums) < float(info.tiny / info.eps)) & (exponent - exponent[0] < -info.nmant)
    faded |= (exponent < 2 * LEAST_DECAY_EXPONENT) & (np.arange(q) > 0)
    faded &= sums.census.has(DECAYED) & (sums.words[0, -1, :q] > 0)
    return only_columns(sums, ~jnp.pad(faded, (0, sums.k)))


def weight_error(census: Census) -> Float[Array, ""]:
    """The relative error of the weights that were summed."""
    roundings = jnp.where(census.has(DECAYED), DECAY_ROUNDINGS, 1) * census.has(ROUNDED).astype(int)
    return roundings.astype(census.totals.dtype) * epsilon(census.totals)


def of_effective_rows(model: Fit, census: Census) -> Fit:
    """The fit of the sums that `census` counts, given that of their weights over 4^exponent."""
    kept, decayed = geometry(model), census.has(DECAYED)
    first, second = (DoubleWord(*words) for words in census.totals[1:])
    # In double words, equal factors give exactly the number of rows.
    rows = first * (first * second.reciprocal())
    mean = jnp.where(decayed, second.hi / jnp.where(decayed, first.hi, 1), 1)
    root = jnp.sqrt(mean)
    return updated(
        model,
        rss=ldexp(model.rss, 2 * census.decay_exponent),
        n_obs=census.n_obs,
        effective_rows=jnp.where(
            decayed, jnp.minimum(rows.hi + rows.lo, kept.effective_rows), kept.effective_rows
        ),
        mean_decay=ldexp(mean * kept.mean_decay, 2 * census.decay_exponent),
        x_norm=kept.x_norm / root,
        y_norm=kept.y_norm / root,
        explained_norm=kept.explained_norm / root,
        residual_norm=kept.residual_norm / root,
        weight_sum=kept.weight_sum / mean,
        whitener=kept.whitener * root,
    )
