"""The search for a forgotten term that is below √eps of the derivative near `at`.

In float32 that is as much as a ridge of 0.1 beside 1,000 rows. Such a term parts the claim from the
truth by a gap that keeps its sign and grows smoothly along a ray. Rounding changes sign at random,
and the other branch of a piecewise function opens a gap all at once.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from linreg_fn._core.checking.differences import Entries, compare
from linreg_fn._core.checking.probes import PROBES, Floats, Space, probe_points

# The multiples of the steps at which each ray is probed.
REACHES = 4.0 ** np.arange(-2, 8)
# The most that a smooth gap grows between two reaches: a little over that of a quadratic.
MAX_GROWTH = 20
# The rays end where the derivative is this many times its size near `at`, which it has forgotten.
FAR = 16
# In eps, the rounding allowed for: of the derivative's largest entry, and of the value of f.
ENTRY_ROUNDING, VALUE_ROUNDING = 256, 32
# How many times the noise of the gap between neighbouring floats is allowed for.
NOISE_MULTIPLE = 8
# A claim need never be closer than float64's √eps, so that it may come from an iteration.
LEAST_TOLERANCE = 2.0**-26


def steady_gap(
    space: Space, claimed: Callable[[Any], Any], steps: Floats, rounding: Floats, doubted: Entries
) -> Floats:
    """Each entry's gap over its allowance, where that first passes 1 smoothly on most rays, or 0.

    `rounding` is the allowance near `at`, which holds along the rays too. The values of f judge
    the `doubted` entries.
    """
    tolerance = max(ENTRY_ROUNDING * space.eps, LEAST_TOLERANCE)
    excess = np.zeros((PROBES, *space.shape))
    passed = np.zeros(excess.shape, bool)
    gaps: list[Floats] = []
    sizes: list[Floats] = []
    with np.errstate(all="ignore"):
        for reach in REACHES:
            points = probe_points(space, reach * steps)[1:]
            values = np.abs([space.values(cluster[:1])[0] for cluster in points])
            if not np.isfinite(values).all():
                break
            truths, claims, bounds = compare(space, claimed, points, reach * steps, doubted)
            gaps.append(np.median(claims - truths, axis=1))
            sizes.append(space.largest_change(truths, steps))
            if len(gaps) < 3:
                continue
            # A term that f's own rounding hides is no term of f.
            hidden = np.divide.outer(
                VALUE_ROUNDING * space.eps * values, space.units(reach * steps)
            )
            noise = NOISE_MULTIPLE * np.ptp(claims - truths, axis=1).max(axis=0)
            ratio = np.abs(gaps[-1]) / (
                rounding + tolerance * np.max(sizes, axis=0) + hidden + noise + bounds
            )
            smooth = (gaps[-2] / gaps[-1] > 1 / MAX_GROWTH) & (gaps[-3] / gaps[-2] > 1 / MAX_GROWTH)
            excess = np.where((ratio > 1) & smooth & ~passed, np.nan_to_num(ratio), excess)
            passed |= ratio > 1
            if (sizes[-1] >= FAR * sizes[2]).all():
                break
    median: Floats = np.median(excess, axis=0)
    return median
