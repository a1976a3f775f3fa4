"""The `Pairs` of clustered errors: rows pair up within a cluster, in one way or two."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from linreg_fn._data.labels import Grouping
from linreg_fn._inference import arguments
from linreg_fn._inference.checksums import Faults
from linreg_fn._inference.sandwich import Products
from linreg_fn._inference.scores import Scores
from linreg_fn._inference.squares import square_clusters
from linreg_fn._inference.terms import (
    variances,
)
from linreg_fn._runtime.namespace import as_operand, set_at, xp
from linreg_fn._runtime.records import register_record
from linreg_fn._solver.fit import geometry


@register_record
@dataclass(frozen=True, eq=False)
class Clustered:
    """The rows of a cluster pair up: G/(G − 1) · (n − 1)/(n − K) · Σ ψ_g ψ_gᵀ over their sums.

    Two ways add their sums, and subtract that of their intersection.

    Attributes:
        codes: Each way's `Grouping.codes`.
        parameters: None scales as R's sandwich does: each sum has its own G, and n − K is the
            residual degrees of freedom. A number is K, and scales as fixest does: the smaller G of
            the ways serves all three sums.
        counts: Each way's `Grouping.count`. Static.
        limits: A bound on each way's live clusters. Static.
        num_groups: The caller's bound, for a message.
    """

    kind: ClassVar[str] = "CR1"

    codes: tuple[Int[Array, " n"], ...]
    parameters: float | None
    counts: tuple[int, ...] = field(metadata={"static": True})
    limits: tuple[int, ...] = field(metadata={"static": True})
    num_groups: object = field(default=None, metadata={"dropped": True})

    @classmethod
    def by(
        cls,
        ways: Sequence[Grouping],
        *,
        parameters: int | None = None,
        num_groups: int | tuple[int, int] | None = None,
    ) -> Self:
        """Clusters in one way or two. `num_groups` is that of `cluster_covariance`."""
        counts = tuple(way.count for way in ways)
        bounds = counts if num_groups is None else arguments.read_num_groups(num_groups)
        return cls(
            codes=tuple(as_operand(way.codes) for way in ways),
            parameters=None if parameters is None else float(parameters),
            counts=counts,
            limits=tuple(max(min(pair), 1) for pair in zip(counts, bounds, strict=False)),
            num_groups=num_groups,
        )

    def ways(self, live: Bool[Array, " n"]) -> tuple[list["Clusters"], Faults]:
        """Each way's clusters that have a `live` row, and what is wrong with them."""
        each = zip(self.codes, self.counts, self.limits, strict=True)
        ways = [_live_clusters(*way, live) for way in each]
        missing = [live & (way == last) for way, last in zip(self.codes, self.counts, strict=True)]
        return ways, {
            "missing": xp.stack(missing).any(),
            "too many": xp.stack([way.number > way.size for way in ways]).any(),
            "one cluster": xp.stack([way.number < 2 for way in ways]).any(),
        }

    def products(self, scores: Scores) -> Products:
        n = geometry(scores.model).effective_rows
        ways, faults = self.ways(live := scores.live)
        overlap = [_intersect(ways[0], ways[1], live)] if len(ways) == 2 else []
        fewest = xp.stack([way.number for way in ways]).min()

        def adjustment(way: Clusters) -> Array:
            if self.parameters is None:
                number, df = way.number, scores.df_residual
            else:
                number, df = fewest, n - self.parameters
            number = xp.maximum(number, 2).astype(n.dtype)
            return (n - 1) / df * number / (number - 1)

        squares = [square_clusters(scores, c.codes, size=c.size) for c in ways + overlap]
        pairs = zip(ways + overlap, squares, strict=True)
        first, *others = (adjustment(c) * its.covariance for c, its in pairs)
        number = xp.maximum(fewest, 1).astype(n.dtype)
        products = Products(first, number - 1, squares[0].total, faults, span=n / number)
        if not others:
            return products
        second, shared = others
        return products._replace(covariance=first + second - shared, subtracted=variances(shared))

    def messages(self) -> dict[str, str]:
        return {
            "too many": f"groups has more clusters than num_groups={self.num_groups} allows.",
            "one cluster": (
                "groups has only one cluster with live rows, and its scores sum to zero. "
                "Each way of clustering needs at least two."
            ),
        }


class Clusters(NamedTuple):
    """One way of clustering.

    Attributes:
        codes: Each row's cluster, from 0. It is `size` where the cluster has no live row.
        number: How many clusters have a live row.
        size: A static bound on `number`. Codes from there on are dropped from sums.
    """

    codes: Int[Array, " n"]
    number: Int[Array, ""]
    size: int


def _live_clusters(
    codes: Int[Array, " n"], count: int, size: int, live: Bool[Array, " n"]
) -> Clusters:
    """Renumber codes of at most `count`, so that a cluster of dead rows uses up none."""
    slots = xp.zeros_like(live, shape=count + 2)
    occupied = set_at(slots, xp.where(live, codes, count + 1), True)[:-1]
    ranks = xp.cumsum(occupied, dtype=np.int32)
    return Clusters(xp.where(occupied, ranks - 1, size)[codes], ranks[-1], size)


def _intersect(a: Clusters, b: Clusters, live: Bool[Array, " n"]) -> Clusters:
    """The clusters of rows that are together in both ways."""
    n, cells = len(live), (a.size + 1) * (b.size + 1)
    if cells <= n:
        codes = a.codes * (b.size + 1) + b.codes
    else:
        order = xp.lexsort((a.codes, b.codes)).astype(np.int32)
        starts = _changes(a.codes[order]) | _changes(b.codes[order])
        codes = set_at(a.codes, order, xp.cumsum(starts, dtype=np.int32))
    return _live_clusters(codes, min(cells, n), min(n, a.size * b.size), live)


def _changes(codes: Int[Array, " n"]) -> Bool[Array, " n"]:
    return codes != xp.roll(codes, 1)
