"""Sums of scores over clusters and over windows of time, with no digit lost to their length."""

from typing import NamedTuple, cast

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._numerics import is_numpy, positions, set_at, stop_gradient, xp


class Clusters(NamedTuple):
    """One way of clustering.

    Attributes:
        codes: Each row's cluster, from 0. It means nothing for a dead row.
        number: How many clusters have a live row.
        size: A static bound on `number`. Codes from there on are dropped from sums.
    """

    codes: Int[Array, " n"]
    number: Int[Array, ""]
    size: int


def live_clusters(codes: Int[Array, " n"], live: Bool[Array, " n"], size: int) -> Clusters:
    """Renumber codes of at most n, so that a cluster of dead rows uses up none."""
    n = len(codes)
    occupied = set_at(xp.zeros_like(live, shape=n + 2), xp.where(live, codes, n + 1), True)[:-1]
    ranks = xp.cumsum(occupied, dtype=np.int32)
    return Clusters(xp.where(live, ranks[codes] - 1, size), ranks[-1], size)


def intersect(a: Clusters, b: Clusters, live: Bool[Array, " n"]) -> Clusters:
    """The clusters of rows that are together in both ways."""
    order = xp.lexsort((a.codes, b.codes))
    pairs = xp.stack([a.codes[order], b.codes[order]])
    starts = (pairs != xp.roll(pairs, 1, axis=1)).any(axis=0)
    codes = set_at(a.codes, order, xp.cumsum(starts, dtype=np.int32))
    return live_clusters(codes, live, min(len(codes), a.size * b.size))


def cluster_sums(scores: Float[Array, "n q"], clusters: Clusters) -> Float[Array, "size q"]:
    """Each cluster's sum. Added one by one, a million float32 scores lose all but two digits."""
    codes, _, size = clusters
    if is_numpy(scores):  # NumPy counts in float64.
        sums = [np.bincount(codes, column, size)[:size] for column in scores.T]
        return cast(Array, np.array(sums, scores.dtype).reshape(-1, size).T)
    if scores.dtype == np.float64:
        return jax.ops.segment_sum(scores, codes, size)
    order = xp.argsort(codes)
    edges = xp.searchsorted(codes[order], positions(xp.zeros_like(codes, shape=size + 1)))
    return xp.diff(_running_sums(scores[order])[:, edges], axis=1).sum(axis=0)


def window_sums(scores: Float[Array, "n q"], lags: Int[Array, ""]) -> tuple[Array, Array]:
    """The sums over all windows of lags + 1 rows: those that end at a row, and after the last."""
    before, time, n = _running_sums(scores), positions(scores), len(scores)
    ending_inside = (before[:, 1:] - before[:, xp.clip(time - lags, 0, n)]).sum(axis=0)
    to_the_end = (before[:, -1:] - before[:, :-1]).sum(axis=0)
    return ending_inside, xp.where((time >= n - lags)[:, None], to_the_end, 0)


def _running_sums(scores: Float[Array, "n q"]) -> Float[Array, "2 n+1 q"]:
    """The sum of the scores before each row, in two words: a window is a small difference."""
    high = xp.pad(xp.cumsum(scores, axis=0), ((1, 0), (0, 0)))
    lost = stop_gradient(scores - xp.diff(high, axis=0))
    return xp.stack([high, xp.pad(xp.cumsum(lost, axis=0), ((1, 0), (0, 0)))])
