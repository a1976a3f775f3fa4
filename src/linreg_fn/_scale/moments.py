"""The derivatives of groups and windows, in a few passes over the rows.

A kernel has solved each member, so the rule lacks only its S of `coordinates.py`, in one word. A
first pass finds the mean and the units of every running sum. A second adds up S in those, and only
that one is differentiated. So S keeps its digits far from zero, under drift and in any units, and
no row touches a member that lacks it. Runs of rows lie along the last axes, as in `scans.py`.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int32

from linreg_fn._data.rows import Rows
from linreg_fn._data.status import Status
from linreg_fn._runtime.autodiff import variation
from linreg_fn._runtime.control import varying_with
from linreg_fn._runtime.scaling import ZERO_EXPONENT, exponent_of, ldexp
from linreg_fn._scale.ranges import map_slabs, slab_size, slabs, take
from linreg_fn._scale.scans import Scan, at, choose, cuts, recomputed
from linreg_fn._solver.coordinates import (
    Coordinates,
    Move,
    is_moderate,
    moving_with,
    outer,
    row_products,
)
from linreg_fn._solver.fit import Fit, geometry, updated
from linreg_fn._solver.portable.gram import census_of


class _Frame(NamedTuple):
    """The coordinates of S, and the e of the unit 4ᵉ of its decay factors."""

    coordinates: Coordinates
    power: Int32[Array, "1 *runs"]


class _Products(NamedTuple):
    """The rows of S for the terms, its diagonal, and the totals of a `Census` in one word."""

    terms: Float[Array, "q c *runs"]
    squares: Float[Array, "c *runs"]
    totals: Float[Array, "3 *runs"]


class Moments(NamedTuple):
    """What the derivatives of the members' fits need of their rows.

    Attributes:
        frames: Those of some runs of rows.
        products: The same.
        runs: Which of them each member is.
        common: A factor of all the weights of each member, which is 1 but has derivatives.
    """

    frames: _Frame
    products: _Products
    runs: Int32[Array, " m"]
    common: Float[Array, " m"] | None = None


def with_derivatives(models: Fit, moments: Moments, ridge: Array | None) -> Fit:
    """`models`, with the derivatives that their `moments` and the ridge give them."""

    def of_member(model: Fit, common: Array | None, frame: _Frame, products: _Products) -> Fit:
        # A series starts with short windows, so their NaN must stay out of the rows' gradients.
        gone = (model.status == Status.EMPTY.value) & (model.n_obs > 0)
        still = gone | (model.status == Status.TOO_FEW_ROWS.value)
        given = products, ridge, common
        (terms, squares, totals), penalty, common = choose(still, lax.stop_gradient(given), given)
        moving = moving_with(
            # One member that seems deficient would make its whole slab look for null spaces.
            updated(model, estimable=model.estimable | still),
            frame.coordinates,
            jnp.vstack([terms, squares]),
            totals,
            jnp.where(totals[1] > 0, frame.power[0], 0),
            penalty if penalty is None or common is None else penalty / common,
        )
        if common is not None:
            mean_decay = geometry(moving).mean_decay * common
            moving = updated(moving, rss=moving.rss * common, mean_decay=mean_decay)
        return choose(still, model, moving)

    count, c = len(models), len(moments.products.squares)
    members = slabs(count, slab_size(c * c))
    by_run = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), (moments.frames, moments.products))
    stacked = *take((models, moments.common), members), *take(by_run, take(moments.runs, members))
    return map_slabs(recomputed(lambda slab: jax.vmap(of_member)(*slab)), stacked, count)


def group_moments(tiles: Rows, ridge: Array | None, start: Array, end: Array) -> Moments:
    """Those of the groups `tiles[start:end]`, which follow one another. The last tile is dead."""
    (a, weights), count, q = _entries(tiles), len(tiles), 1 + tiles.x.shape[-1]
    scan = Scan(jnp.zeros(count, bool).at[end].set(True))
    spread = _Spread.of(jnp.moveaxis(a, -1, 0), weights[None]).pooled()
    last = jnp.where(start < end, end, count) - 1
    frames = scan(at(spread, scan.target), _Spread.after).frame(ridge, q)

    def of_tile(coordinates: Coordinates, tile: Rows, a: Array, weights: Array) -> _Products:
        products = row_products(coordinates, a, weights, q)
        totals = census_of(replace(tile, weights=weights)).totals
        return _Products(products[:q], products[q], totals[:, 0])

    group = jnp.searchsorted(end, jnp.arange(count, dtype=np.int32), side="right")
    coordinates = at(frames.coordinates, at(last, group))
    parts = jax.vmap(of_tile, (-1, 0, 0, 0), -1)(coordinates, tiles, a, weights)
    return Moments(frames, scan(at(parts, scan.target)), last)


def window_moments(
    rows: Rows,
    ridge: Array | None,
    start: Array,
    end: Array,
    halvings: Array | None,
    *,
    expanding: bool,
) -> Moments:
    """Those of the windows `rows[start:end]`. If `expanding`, any that overlap start together."""
    n, common = len(rows), None
    if halvings is not None and rows.weights is not None:
        # The decay since the last live row scales all weights alike. In S its derivative would have
        # to cancel, and a long gap would magnify what is left. So it waits for the next live row.
        live, change = rows.weights != 0, variation(halvings)
        scan = Scan(live)
        waiting: Array = scan(at(jnp.where(live, 0, change), scan.target))[:n]
        due = jnp.where(live, change + jnp.pad(waiting[:-1], (1, 0)), 0)
        rows = replace(rows, weights=rows.weights * jnp.exp2(waiting))
        halvings, common = lax.stop_gradient(halvings) + due, jnp.exp2(-waiting[end - 1])
    if expanding:
        scan = Scan(jnp.zeros(n, bool).at[start].set(True))
        return Moments(*_running(rows, ridge, scan, halvings, None)[1:], end - 1, common)
    return Moments(*_sliding(rows, ridge, start, end, halvings), jnp.arange(len(end)), common)


def _sliding(
    rows: Rows, ridge: Array | None, start: Array, end: Array, halvings: Array | None
) -> tuple[_Frame, _Products]:
    """Those of any windows `rows[start:end]` that move forward.

    Each is a right part that is summed forwards from a cut, and a left part that is summed
    backwards from it. One scan does both, over the rows and then over their mirror image.
    """
    n, ages, spans = len(rows), None, None
    opens = jnp.zeros(n, bool).at[cuts(start, end, n)].set(True, mode="drop")
    scan, segment = Scan(jnp.append(opens, jnp.roll(opens[::-1], 1))), jnp.cumsum(opens)
    has_right, ends = segment[start] < segment[end - 1], jnp.stack([2 * n - 1 - start, end - 1])
    if halvings is not None:
        # A left part is weighted as at its last row, so its rows come with their ages.
        back = jnp.roll(jnp.where(opens, 0, halvings)[::-1], 1)
        elapsed: Array = scan(at(jnp.append(halvings, back), scan.target))
        ages, halvings = jnp.pad(elapsed[n : 2 * n], (n, 0)), jnp.pad(halvings, (0, n))
        since_cut = jnp.where(has_right, elapsed[end - 1], 0)
        spans = jnp.stack([since_cut, jnp.zeros_like(since_cut)])[None]
    mirrored = rows.map(lambda a: jnp.concatenate([a, a[::-1]]))
    spreads, frames, parts = at(_running(mirrored, ridge, scan, halvings, ages), ends)

    left, right = (_Spread(*(a[:, side] for a in spreads)) for side in range(2))
    both = right.after(left, None if spans is None else lax.stop_gradient(spans[:, 0]))
    frame = choose(has_right, both, left).frame(ridge, 1 + rows.x.shape[1])
    links = _Link.between(frames, jax.tree.map(lambda a: a[:, None], frame), spans)

    def add(total: _Products, side: Any) -> tuple[_Products, None]:
        part, link, is_there = side
        return varying_with(choose(is_there, _added(total, part, link), total), ()), None

    # Only a loop keeps XLA from computing a link again for each entry of S.
    there = jnp.stack([jnp.ones_like(has_right), has_right])
    sides = jax.tree.map(lambda a: jnp.moveaxis(a, -2, 0), (parts, links, there))
    zero = varying_with(jax.tree.map(lambda a: jnp.zeros_like(a[0]), sides[0]), sides)
    return frame, lax.scan(recomputed(add), zero, sides)[0]


def _running(
    rows: Rows, ridge: Array | None, scan: Scan, halvings: Array | None, ages: Array | None
) -> tuple["_Spread", _Frame, _Products]:
    """The running sums of rows whose weights are halved `ages` times, and then as in `Windows`."""
    (a, weights), q = _entries(rows), 1 + rows.x.shape[1]
    given = a.T, weights[None], None if ages is None else ages[None]
    spans = None if halvings is None else scan.spans(halvings)[None]
    spreads = scan(at(_Spread.of(*given), scan.target), _Spread.after, lax.stop_gradient(spans))
    frames = spreads.frame(ridge, q)
    frame = at(frames, scan.target)

    # b takes the root of its weight's power of two, so that both stay in range.
    a, weights, ages = at(given, scan.target)
    (factor, fours), live = _decay(ages, weights), weights > 0
    half = jnp.where(live, exponent_of(weights) >> 1, 0)
    b = ldexp(a - frame.coordinates.origin, half - fours - frame.coordinates.exponent)
    if rows.weights is not None:  # As in `differentiable_rows`.
        kept = live | is_moderate(b * b).all(axis=0, keepdims=True)
        b, weights = jnp.where(kept, b, 0), jnp.where(kept, weights, 0)
    d = ldexp(jnp.where(live, factor, 0), -2 * (fours + frame.power))
    totals = jnp.concatenate([jnp.log(jnp.where(live, weights, 1)), d, d * d])

    def expand(row: tuple[Array, Array, Array]) -> _Products:
        b, weight, totals = row
        return _Products(outer(b[:q], weight * b), b * (weight * b), totals)

    links = _Link.between(at(frames, scan.source), frame, spans)
    products = scan((b, ldexp(weights, -2 * half) * factor, totals), _added, links, expand)
    return spreads, frames, products


def _entries(rows: Rows) -> tuple[Array, Array]:
    """[1, x, y] and the weights, with finite stand-ins for a live row's faults.

    A member that holds one is NaN by its own values. Any other would meet them as 0·NaN.
    """
    weights = jnp.ones_like(rows.y[..., 0]) if rows.weights is None else rows.weights
    weights = jnp.where(jnp.isfinite(weights) & (weights >= 0), weights, 1 + variation(weights))
    a = jnp.concatenate([jnp.ones_like(rows.y[..., :1]), rows.x, rows.y], axis=-1)
    return jnp.where(jnp.isfinite(a) | (weights == 0)[..., None], a, variation(a)), weights


class _Spread(NamedTuple):
    """Where the rows of a run lie. All but the mean are logarithms to base 2, to stay in range.

    Attributes:
        mean: Their weighted mean, and 0 for the ones.
        mass: The sum of their weights.
        sizes: The largest √weight·|a| of each column, or ZERO_EXPONENT.
        decay: The largest √d of a live row, or ZERO_EXPONENT.
    """

    mean: Float[Array, "c *runs"]
    mass: Float[Array, "1 *runs"]
    sizes: Float[Array, "c *runs"]
    decay: Float[Array, "1 *runs"]

    @staticmethod
    def of(a: Array, weights: Array, ages: Array | None = None) -> "_Spread":
        """That of single rows."""
        ages = jnp.zeros_like(weights) if ages is None else ages
        a, weights, ages = lax.stop_gradient((a, weights, ages))
        a, live = jnp.where(jnp.isfinite(a), a, 0), weights > 0
        exponent, mean = exponent_of(a).astype(a.dtype), a.at[0].set(0)
        # Dead rows have derivatives in their weights, so they need a mean while no row is live.
        # Those that are huge or zero are likely to be padding, and count least in it.
        least = 2 * (ZERO_EXPONENT - jnp.abs(exponent[1:].max(axis=0, keepdims=True)))
        mass = jnp.where(live, jnp.log2(weights) - ages, least)
        sizes = jnp.where(live & (a != 0), exponent + mass / 2, ZERO_EXPONENT)
        decay = jnp.where(live, -ages / 2, ZERO_EXPONENT)
        return _Spread(mean, mass, *(jnp.maximum(a, ZERO_EXPONENT) for a in (sizes, decay)))

    def after(self, earlier: "_Spread", halvings: Array | None) -> "_Spread":
        """That of both runs, once the weights of the `earlier` have been halved."""
        drop = 0.0 if halvings is None else halvings
        mass = earlier.mass - drop
        odds = jnp.exp2(-jnp.abs(self.mass - mass))
        heavy, light = choose(
            self.mass > mass, (self.mean, earlier.mean), (earlier.mean, self.mean)
        )
        return _Spread(
            heavy + 2 * odds / (1 + odds) * (light / 2 - heavy / 2),
            jnp.maximum(self.mass, mass) + jnp.log2(1 + odds),
            jnp.maximum(self.sizes, earlier.sizes - drop / 2),
            jnp.maximum(self.decay, earlier.decay - drop / 2),
        )

    def pooled(self) -> "_Spread":
        """That of all the runs along the last axis."""
        most = jax.tree.map(lambda a: a.max(axis=-1), self)
        odds = jnp.exp2(self.mass - most.mass[..., None])
        heavy = jnp.take_along_axis(self.mean, self.mass.argmax(axis=-1, keepdims=True), axis=-1)
        total = odds.sum(axis=-1, keepdims=True)
        mean = heavy[..., 0] + 2 * jnp.sum(odds / total * (self.mean / 2 - heavy / 2), axis=-1)
        return _Spread(mean, most.mass + jnp.log2(total[..., 0]), most.sizes, most.decay)

    def frame(self, ridge: Array | None, q: int) -> _Frame:
        """Its mean and units.

        A column that is zero in all recent rows fades, but its derivatives do not. So its unit
        stops short of where they would overflow, or at that of its ridge. Once it has underflowed,
        it is a column of zeros.
        """
        info, c = np.finfo(self.mean.dtype), len(self.mean)
        exponent, power = (jnp.ceil(a).astype(np.int32) for a in (self.sizes, self.decay))
        ones = exponent[:1]
        zero = exponent < ones + info.minexp
        exponent = jnp.maximum(exponent, ones + info.minexp + info.nmant + 1)
        exponent = jnp.where(zero, ZERO_EXPONENT, exponent)
        if ridge is not None:
            floor = jnp.pad(jnp.broadcast_to(ridge, q - 1), (1, c - q))[:, None]
            floor = jnp.where(floor > 0, exponent_of(floor) >> 1, ZERO_EXPONENT)
            exponent = jnp.maximum(exponent, jnp.minimum(floor, ones))
        return _Frame(Coordinates.about(jnp.where(zero, 0, self.mean), exponent), power)


class _Link(NamedTuple):
    """How products go from one frame to another: S is also times `factor`, the totals `scales`."""

    move: Move
    factor: Float[Array, "1 *runs"]
    scales: Float[Array, "3 *runs"]

    @staticmethod
    def between(old: _Frame, new: _Frame, halvings: Array | None) -> "_Link":
        """That on which the weights are halved so often."""
        origin, exponent = old.coordinates
        factor, fours = _decay(halvings, origin[:1])
        # Between two segments the powers are unrelated, and an overflow would meet a zero.
        d = ldexp(factor, 2 * jnp.minimum(old.power - fours - new.power, 2))
        move = Move.between(Coordinates(origin, exponent - fours), new.coordinates)
        return _Link(move, factor, jnp.concatenate([jnp.ones_like(d), d, d * d]))


def _added(total: _Products, part: _Products, link: _Link) -> _Products:
    terms, squares = link.move.of(link.factor[None] * part.terms, link.factor * part.squares)
    totals = link.scales * part.totals
    return _Products(total.terms + terms, total.squares + squares, total.totals + totals)


def _decay(halvings: Array | None, like: Array) -> tuple[Array, Array]:
    """2^−halvings as factor/4^fours. The fours go into the units, where they cannot underflow."""
    halvings = jnp.zeros_like(like) if halvings is None else halvings
    fours = jnp.minimum(jnp.floor(lax.stop_gradient(halvings) / 2), -ZERO_EXPONENT)
    return jnp.exp2(2 * fours - halvings), fours.astype(np.int32)
