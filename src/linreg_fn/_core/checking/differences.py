"""Derivatives from the values of f, which a rule that was written by hand cannot deceive.

Autodiff is exact, unless f tells it otherwise by a custom rule or a `stop_gradient`. Differences of
values are less sharp, but come with a bound on their error. So autodiff stays the reference, but in
the entries where the values refute it.

A difference is taken from every side, at steps that shrink to the rounding of the point, and is
extrapolated to a step of zero. Noise, a kink or a term that the extrapolation leaves shows as
disagreement between sides or steps. What shows at one step is in the values at all the larger ones.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from linreg_fn._core.checking.probes import Floats, Space, probe_points

Entries: TypeAlias = NDArray[np.bool_]

# Between steps. It is irrational, as halved steps would round alike and hide their noise.
RATIO = 5**0.5
# The powers of the step that extrapolation removes.
POWERS = (1, 2, 3)
# A bound is this many times the disagreement, or the rounding of the values, that was seen.
MARGIN = 4
# Multiples of the steps at which autodiff is tested too, since a small term shows only far out.
FAR_REACHES = (2.0**4, 2.0**10)
# Directions that are taken at once, which bounds the memory.
DIRECTIONS = 16


def refuted(space: Space, points: Floats, steps: Floats) -> Entries:
    """The entries whose autodiff the values of f contradict, at `points` or further out.

    A Hessian is tested by its product with one generic direction, which judges whole rows. All
    directions keep a symmetric matrix symmetric, since a rule may assume so.
    """
    wrong = np.zeros(space.shape, bool)
    if not space.has_rules:
        return wrong
    mirror = space.mirror
    generic = (np.random.default_rng(0).uniform(0.5, 1, len(steps)) * steps)[mirror]
    first = (mirror[:, None] == mirror[None]) * steps[mirror]
    directions = np.stack([first, np.broadcast_to(generic, first.shape)][: space.order], axis=1)

    def along(z: Floats) -> Floats:
        derivative = space.derivative(z)
        derivative = derivative if space.order == 1 else derivative @ generic
        scaled = derivative * steps[mirror]
        totals = np.zeros_like(scaled.T)
        np.add.at(totals, mirror, scaled.T)
        return totals[mirror]

    places = [(z, 1.0) for z in points]
    places += [(probe_points(space, reach * steps)[1, 0], reach) for reach in FAR_REACHES]
    with np.errstate(all="ignore"):
        for z, reach in places:
            stride = reach * space.eps**0.25 * np.copysign(generic, z)
            automatic, *beside = (along(z + i * stride) * reach**space.order for i in range(7))
            slope, bound = _measure(space, z, reach * directions, automatic)
            # The values average out a ripple that is finer than their steps. Autodiff shows it.
            bound += MARGIN * np.nan_to_num(np.abs(np.diff(beside, 3, axis=0)).max(axis=0))
            agrees = np.abs(automatic - slope) <= bound
            wrong[(~agrees & np.isfinite(bound)).T] = True
    return wrong


def compare(
    space: Space, claimed: Callable[[Any], Any], points: Floats, steps: Floats, doubted: Entries
) -> tuple[Floats, Floats, Floats]:
    """`Space.compare` by values in the `doubted` entries, and a bound for each point's truth.

    Where the values say nothing the bound is infinite, and the claim stands in for the truth.
    """
    truths, claims = space.compare(claimed, points)
    bounds = np.zeros_like(truths[:, 0])
    entries = np.argwhere(doubted.any(axis=0))
    if not len(entries):
        return truths, claims, bounds
    at, unit = (slice(None), *entries.T), steps[entries].prod(axis=1)
    directions = (entries[..., None] == np.arange(len(steps))) * steps
    slopes = np.zeros_like(bounds)
    with np.errstate(all="ignore"):
        for i, z in enumerate(points[:, 0]):
            slope, bound = _measure(space, z, directions, (truths[i, 0][at] * unit).T)
            slopes[i][at], bounds[i][at] = slope.T / unit, bound.T / unit
        slopes = np.where(np.isfinite(bounds), slopes, claims[:, 0])
        # Between neighbouring floats, autodiff still shows the noise that any formula may have.
        noise = np.nan_to_num(truths - truths[:, :1], posinf=0, neginf=0)
    return np.where(doubted, slopes[:, None] + noise, truths), claims, np.where(doubted, bounds, 0)


def _measure(
    space: Space, z: Floats, directions: Floats, automatic: Floats
) -> tuple[Floats, Floats]:
    """The derivatives along `(count, order, entries)` directions, `(count, outputs)`, and bounds.

    The step of the least bound decides, unless another sides with `automatic` against it. A larger
    one does so where f rounds coarsely, and a smaller one where f has a fine ripple. But small
    steps also see no slope in what rounding has flattened, so they must be far surer.
    """
    slopes, bounds = np.concatenate([*_ladders(space, z, directions)], axis=2)
    best = bounds.argmin(axis=0)[None]
    slope, bound = (np.take_along_axis(a, best, axis=0)[0] for a in (slopes, bounds))
    smaller = np.arange(len(slopes))[:, None, None] > best
    needed = np.where(smaller, space.eps**-0.25, 1) * bounds + bound
    dissents = (np.abs(slopes - automatic) <= bounds) & (np.abs(slopes - slope) > needed)
    return slope, np.where(dissents.any(axis=0), np.inf, bound)


def _ladders(space: Space, z: Floats, directions: Floats) -> Iterator[Floats]:
    """For a few directions at a time, the derivative and its bound at each step, largest first."""
    order, eps = space.order, space.eps
    sizes = RATIO ** -np.arange(-2, 2 - np.log(eps) / np.log(RATIO))
    corners = np.array(list(product((0, 1, -1), repeat=order)))
    h = sizes[:, None, None]
    for few in np.split(directions, range(DIRECTIONS, len(directions), DIRECTIONS)):
        points = z + np.einsum("s,co,don->csdn", sizes, corners, few)
        values = space.values(points.reshape(-1, len(z)))
        sides = values = values.reshape(*[3] * order, len(sizes), len(few), -1)
        for axis in range(order):
            centre, up, down = np.moveaxis(sides, axis, 0)
            sides = np.stack([up - centre, centre - down], axis) / h
        sides = sides.reshape(-1, *sides.shape[order:])
        for power in POWERS:
            sides = sides[:, 1:] + np.diff(sides, axis=1) / (RATIO**power - 1)
        slopes, least = sides.mean(axis=0), h[len(POWERS) : -1]
        seen = np.abs(sides[:, :-1] - slopes[1:]).max(axis=0) * least**order

        # Steps near the spacing of the floats at z are not the steps that f took.
        grain = eps * np.abs(z / few).max(axis=(1, 2), where=few != 0, initial=0)[:, None]
        taken = least > MARGIN * RATIO * grain
        seen = np.where(taken, np.where(np.isnan(seen), np.inf, seen), 0)
        noise = np.maximum.accumulate(seen[::-1])[::-1]
        near = np.abs(values[..., sizes <= 1, :, :]).reshape(-1, *values.shape[-2:])
        noise += 2**order * eps * near.max(axis=0, where=np.isfinite(near), initial=0)
        bounds = MARGIN * (noise / least**order + np.abs(slopes[:-1]) * grain / least)
        yield np.stack([slopes[:-1], np.where(taken & np.isfinite(bounds), bounds, np.inf)])
