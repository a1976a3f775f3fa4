"""`Scores` → `Covariance`: the sum Σ c_st ψ_s ψ_tᵀ, over different pairs of rows s and t.

The bread goes onto each score before the products are summed: ψᵢ = (XᵀWX)⁻¹xᵢ·weightᵢ·eᵢ. Each
kind of `Pairs` then adds up some ψ and squares the sums. So a variance is a sum of squares, which
cannot cancel as the product bread·meat·bread does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, Protocol, Self, TypeVar, cast

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._data.labels import Grouping
from linreg_fn._data.rows import Rows
from linreg_fn._inference import arguments
from linreg_fn._inference.results import Covariance
from linreg_fn._inference.scores import (
    Block,
    Checksums,
    Faults,
    Scores,
    check_belongs,
    checksums,
    leverage_error,
    mismatches,
    scores_of,
    sum_over_blocks,
    unless_foreign,
)
from linreg_fn._inference.terms import (
    both,
    demeaning_error,
    is_exact,
    rescale,
    rounding_norm,
    total_weight,
    variances,
    with_outputs,
)
from linreg_fn._runtime.control import map_over
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._runtime.linalg import epsilon, matmul, norm
from linreg_fn._runtime.namespace import as_operand, only, positions, set_at, stop_gradient, xp
from linreg_fn._runtime.placement import is_numpy
from linreg_fn._runtime.records import register_record
from linreg_fn._solver.fit import Fit, geometry

T = TypeVar("T")
RobustKind = Literal["HC0", "HC1", "HC2", "HC3"]

LAGS_RANGE = "lags must be at least 0 and less than the number of live rows."
TIMES_RANGE = (
    "times spans too many periods: at most 2³⁰ fit with x64 off, and 2⁶² with it on. Divide them "
    "by their step."
)
# A difference of sums of squares is off by a few eps of what was subtracted.
_CANCELLATION_EPS = 16


class Products(NamedTuple):
    """A covariance in the units of `Scores`, and what is needed to judge it.

    Attributes:
        covariance: The sum of the products of the ψ.
        df: The degrees of freedom of its tests.
        total: The checksums of the rows.
        faults: What would make it mean nothing.
        span: About how many ψ were added before squaring.
        subtracted: What was subtracted from each variance.
        known: False for a term that has no variance of this kind.
    """

    covariance: Float[Array, "q q k"]
    df: Float[Array, ""]
    total: Checksums
    faults: Faults
    span: Float[Array, ""] | float = 1.0
    subtracted: Float[Array, "q k"] | float = 0.0
    known: Bool[Array, " q"] | bool = True


class Pairs(Protocol):
    """Which rows pair up, and with what weights. It is a pytree."""

    @property
    def kind(self) -> str:
        """That of the `Covariance`."""

    def products(self, scores: Scores) -> Products:
        """The sum over the pairs."""

    def messages(self) -> dict[str, str]:
        """What a concrete call says of each fault of the `products`."""


@register_record
@dataclass(frozen=True, eq=False)
class Robust:
    """Each row pairs with itself: Σ cᵢψᵢψᵢᵀ, over every copy.

    Attributes:
        kind: cᵢ is 1, n/df, 1/(1 − hᵢ) or 1/(1 − hᵢ)² for HC0 to HC3. Static.
        argument: What the caller's interface calls `kind`.
    """

    kind: RobustKind = field(metadata={"static": True})
    argument: str = field(default="kind", metadata={"dropped": True})

    def products(self, scores: Scores) -> Products:
        power = {"HC2": 0.5, "HC3": 1}.get(self.kind, 0)

        def of_block(scores: Scores) -> tuple[Array, Checksums]:
            block = scores.evaluate(leverages=power > 0)
            # Each of c copies has 1/c of the share, and there are c squares.
            amount = block.share if block.counts is None else block.share / xp.sqrt(block.counts)
            if power:
                amount = amount / xp.where(block.leverage < 1, 1 - block.leverage, 1) ** power
            return _each_output(gram, scores, block, amount), checksums(block)

        grams, total = sum_over_blocks(
            of_block, scores, lambda a, b: (a[0] + b[0], a[1].merge(b[1]))
        )
        if self.kind == "HC1":
            grams = grams * geometry(scores.model).effective_rows / scores.terms.df
        alone = (1 - total.top_leverage <= leverage_error(scores, total)) & (power > 0)
        return Products(grams, scores.terms.df, total, {"leverage": alone})

    def messages(self) -> dict[str, str]:
        return {
            "leverage": (
                f"{self.kind} divides by 1 − leverage, and a row has leverage 1: it alone "
                "determines a term, as the only member of a category does. `influence` shows "
                f'which. Drop it, or use {self.argument}="HC1".'
            )
        }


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
        ways = [_live_clusters(*way, live) for way in zip(self.codes, self.limits, strict=True)]
        missing = [live & (way == last) for way, last in zip(self.codes, self.counts, strict=True)]
        return ways, {
            "missing": xp.stack(missing).any(),
            "too many": xp.stack([way.number > way.size for way in ways]).any(),
            "one cluster": xp.stack([way.number < 2 for way in ways]).any(),
        }

    def products(self, scores: Scores) -> Products:
        block, n = scores.evaluate(), geometry(scores.model).effective_rows
        ways, faults = self.ways(live := block.live)
        overlap = [_intersect(ways[0], ways[1], live)] if len(ways) == 2 else []
        fewest = xp.stack([way.number for way in ways]).min()

        def adjustment(way: Clusters) -> Array:
            if self.parameters is None:
                number, df = way.number, scores.terms.df
            else:
                number, df = fewest, n - self.parameters
            number = xp.maximum(number, 2).astype(n.dtype)
            return (n - 1) / df * number / (number - 1)

        def of_output(psi: Float[Array, "n q"]) -> list[Float[Array, "q q"]]:
            return [
                adjustment(c) * gram(cluster_sums(psi, c.codes, c.size)) for c in ways + overlap
            ]

        first, *others = _each_output(of_output, scores, block, block.share)
        number = xp.maximum(fewest, 1).astype(n.dtype)
        products = Products(first, number - 1, checksums(block), faults, span=n / number)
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


@register_record
@dataclass(frozen=True, eq=False)
class Lagged:
    """Rows near in time pair up: Σ (1 − |s − t|/(lags + 1))₊ ψ_s ψ_tᵀ, counted in live rows.

    Rows s and t share lags + 1 − |s − t| windows of lags + 1 rows. So this is the sum of the
    windows' squared totals over lags + 1, at the same cost for any number of lags.

    Attributes:
        lags: The longest lag that counts.
    """

    kind: ClassVar[str] = "HAC"

    lags: Int[Array, ""] | int

    def products(self, scores: Scores) -> Products:
        _refuse_counts(scores)
        if scores.rows.weights is not None:
            live_first = xp.argsort(~(scores.rows.weights > 0), stable=True)
            block = scores.map(lambda a: a[live_first]).evaluate()
        else:
            block = scores.evaluate()
        lags = xp.clip(xp.asarray(self.lags), -1, len(block)).astype(np.int32)
        span = (xp.maximum(lags, 0) + 1).astype(block.share.dtype)

        def of_output(psi: Float[Array, "n q"]) -> Float[Array, "q q"]:
            inside, after = _window_sums(psi, lags)
            return (gram(inside) + gram(after)) / span

        total = checksums(block)
        faults = {"lags": (lags < 0) | (lags >= total.live.astype(lags.dtype))}
        covariance = _each_output(of_output, scores, block, block.share)
        return Products(covariance, scores.terms.df, total, faults, span)

    def messages(self) -> dict[str, str]:
        return {"lags": LAGS_RANGE}


@register_record
@dataclass(frozen=True, eq=False)
class Timed:
    """`Lagged`, for rows in any order that know their periods and pair only within a unit.

    A row enters the window at its period, and leaves it lags + 1 periods later. So the total of a
    unit's window is constant between 2n events, however long the lags and the gaps are.

    Attributes:
        lags: The longest lag that counts.
        periods: Each row's, or None to count the live rows of each unit in their order.
        units: `Grouping.codes`, or None for one unit.
        placed: False for a row that lacks its period or its unit.
    """

    kind: ClassVar[str] = "HAC"

    lags: Int[Array, ""] | int
    periods: Int[Array, " n"] | None
    units: Int[Array, " n"] | None
    placed: Bool[Array, " n"] | bool = True

    def products(self, scores: Scores) -> Products:
        _refuse_counts(scores)
        block = scores.evaluate()
        live, dtype, total = block.live, block.share.dtype, checksums(block)
        units = xp.zeros_like(live, np.int32) if self.units is None else self.units
        lags = xp.asarray(self.lags)
        periods = _count_within(units, live) if self.periods is None else self.periods
        periods = periods.astype(lags.dtype)
        # From here on, no period plus a lag overflows. A difference that did is negative.
        most, highest = longest_period(periods.dtype), np.iinfo(periods.dtype).max
        periods = periods - xp.where(live, periods, highest).min()
        placed = self.placed & (periods >= 0) & (periods <= most)
        periods, width = xp.clip(periods, -most, most), xp.clip(lags, 0, most) + 1

        order = xp.lexsort((periods, units))
        first, last, repeats = _windows(units[order], periods[order], width)
        weight = repeats.astype(dtype) / width.astype(dtype)

        def of_output(psi: Float[Array, "n q"]) -> Float[Array, "q q"]:
            before = _running_sums(psi[order])
            return gram(xp.sqrt(weight)[:, None] * (before[:, last] - before[:, first]).sum(axis=0))

        ordered, n = xp.sort(xp.where(live, periods, -1)), total.live.astype(dtype)
        number = (ordered != xp.pad(ordered, (1, 0), constant_values=-1)[:-1]).sum().astype(dtype)
        live_before = xp.pad(xp.cumsum(live[order]), (1, 0))
        sizes = (live_before[last] - live_before[first]).astype(dtype)
        faults = {
            "unplaced": (live & ~placed).any(),
            "one period": number < 2,
            "lags": (lags < 0) | ((lags >= total.live.astype(lags.dtype)) & (lags > ordered[-1])),
        }
        return Products(
            _each_output(of_output, scores, block, block.share),
            xp.where(number < n, number - 1, scores.terms.df),
            total,
            faults,
            span=(weight * sizes * sizes).sum() / xp.maximum(n, 1),
        )

    def messages(self) -> dict[str, str]:
        return {
            "unplaced": TIMES_RANGE,
            "one period": "The live rows are all in one period. At least two are needed.",
            "lags": f"{LAGS_RANGE[:-1]}, or than that of the periods from the first to the last.",
        }


def longest_period(dtype: np.dtype[np.integer]) -> int:
    """The most steps from the first period to the last. Twice that and one more is in range."""
    return int(np.iinfo(dtype).max) // 2


def _refuse_counts(scores: Scores) -> None:
    if scores.rows.counts is not None:
        raise ValueError(
            "Newey-West lags count rows in time, and Counts do not say when the copies of a "
            "row were seen. Repeat the rows in their order, as by numpy.repeat, and fit those."
        )


def sandwich(
    model: Fit, rows: Rows, pairs: Pairs, projected: Float[Array, "n p"] | None = None
) -> Covariance:
    """The covariance of the terms of `model`, from the scores of its rows as the solver saw them.

    `projected` is as in `Scores`. A concrete call raises where a traced one gives NaN.
    """
    arguments.check_room_for_covariance(model)
    result, faults = _sandwich(arguments.unnamed(model), rows, pairs, projected)
    check_belongs(model, rows, faults, result)
    arguments.refuse(faults, pairs.messages(), result)
    return result


@at_once
def _sandwich(
    model: Fit, rows: Rows, pairs: Pairs, projected: Float[Array, "n p"] | None
) -> tuple[Covariance, Faults]:
    """Put the units back, 0 for what is only rounding, and NaN for what means nothing."""
    scores = scores_of(model, rows, projected)
    products = pairs.products(scores)
    faults, noise = mismatches(scores, products.total), _is_rounding(scores, products)
    relative = xp.where(both(~noise), products.covariance, 0)
    defined = scores.terms.defined & ~xp.stack(list(products.faults.values())).any()
    known = scores.terms.estimable & products.known & defined
    matrix = rescale(unless_foreign(relative, scores, faults), scores.term_unit, known)
    result = Covariance(with_outputs(model, matrix), only(products.df, defined), pairs.kind)
    return result, faults | products.faults


def _is_rounding(scores: Scores, products: Products) -> Bool[Array, "q k"]:
    """Which variances rounding could account for, as where each cluster's scores sum to zero.

    Residuals that are each off by δ add up to δ·(a cluster's share) in each cluster, and so about
    δ²·span·Σ share² to a variance. δ is the rounding of a residual's terms, and what the gradient
    shows of the coefficients' error. A relative error γ in the bread or the rows adds γ² of the
    other terms' variances.
    """
    model, products = stop_gradient((scores.model, products))
    unit, total = scores.unit, products.total
    variance = xp.abs(variances(products.covariance))
    rounding = rounding_norm(model) / (unit * xp.sqrt(total_weight(model)))
    delta = rounding + 2 * norm(total.gradient, axis=0)
    gamma = xp.maximum(leverage_error(scores, total), demeaning_error(unit))
    others = 1 / model.n_obs + variance.max(axis=0, initial=0)
    floor = delta**2 * products.span * total.squared_share + gamma**2 * others
    cancelled = _CANCELLATION_EPS * epsilon(unit) * products.subtracted
    return is_exact(model)[None] | (variance <= floor[None] + cancelled)


def _each_output(
    function: Callable[[Float[Array, "n q"]], T],
    scores: Scores,
    block: Block,
    share: Float[Array, " n"],
) -> T:
    """`function(ψ)` for one output at a time, along a last axis. A row counts by its `share`."""
    breaded, weighted = scores.breaded(block), share[:, None] * block.residual
    results = map_over(lambda e: function(breaded * e[:, None]), weighted.T)
    by_output: T = jax.tree.map(lambda a: xp.moveaxis(a, 0, -1), results)
    return by_output


def gram(psi: Float[Array, "n q"]) -> Float[Array, "q q"]:
    """Σ ψᵢψᵢᵀ."""
    total: Array = sum_over_blocks(lambda block: matmul(block.T, block), psi)
    return total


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


def _live_clusters(codes: Int[Array, " n"], size: int, live: Bool[Array, " n"]) -> Clusters:
    """Renumber codes of at most n, so that a cluster of dead rows uses up none."""
    n = len(codes)
    occupied = set_at(xp.zeros_like(live, shape=n + 2), xp.where(live, codes, n + 1), True)[:-1]
    ranks = xp.cumsum(occupied, dtype=np.int32)
    return Clusters(xp.where(occupied[codes], ranks[codes] - 1, size), ranks[-1], size)


def _intersect(a: Clusters, b: Clusters, live: Bool[Array, " n"]) -> Clusters:
    """The clusters of rows that are together in both ways."""
    order = xp.lexsort((a.codes, b.codes))
    pairs = xp.stack([a.codes[order], b.codes[order]])
    starts = (pairs != xp.roll(pairs, 1, axis=1)).any(axis=0)
    codes = set_at(a.codes, order, xp.cumsum(starts, dtype=np.int32))
    return _live_clusters(codes, min(len(codes), a.size * b.size), live)


def cluster_sums(
    psi: Float[Array, "n q"], codes: Int[Array, " n"], size: int
) -> Float[Array, "size q"]:
    """Each cluster's sum. Added one by one, a million float32 scores lose all but two digits."""
    if is_numpy(psi):  # NumPy counts in float64.
        sums = [np.bincount(codes, column, size)[:size] for column in psi.T]
        return cast(Array, np.array(sums, psi.dtype).reshape(-1, size).T)
    if psi.dtype == np.float64:
        return jax.ops.segment_sum(psi, codes, size)
    order = xp.argsort(codes)
    edges = xp.searchsorted(codes[order], positions(xp.zeros_like(codes, shape=size + 1)))
    return xp.diff(_running_sums(psi[order])[:, edges], axis=1).sum(axis=0)


def _window_sums(psi: Float[Array, "n q"], lags: Int[Array, ""]) -> tuple[Array, Array]:
    """The sums over all windows of lags + 1 rows: those that end at a row, and after the last."""
    before, time, n = _running_sums(psi), positions(psi), len(psi)
    ending_inside = (before[:, 1:] - before[:, xp.clip(time - lags, 0, n)]).sum(axis=0)
    to_the_end = (before[:, -1:] - before[:, :-1]).sum(axis=0)
    return ending_inside, xp.where((time >= n - lags)[:, None], to_the_end, 0)


def _count_within(units: Int[Array, " n"], live: Bool[Array, " n"]) -> Int[Array, " n"]:
    """How many live rows of its unit come before each. The dead ones come after them all."""
    order = xp.lexsort((~live, units))
    start = xp.searchsorted(units[order], units[order]).astype(np.int32)
    return set_at(units, order, positions(units) - start)


def _windows(
    units: Int[Array, " n"], periods: Int[Array, " n"], width: Int[Array, ""]
) -> tuple[Array, Array, Array]:
    """The rows `first:last` that a window holds after each event, and for how many periods.

    The rows are sorted, so they leave in the order in which they entered. Between two units the
    window is empty.
    """
    times = xp.concatenate([periods, periods + width])
    order = xp.lexsort((times, xp.concatenate([units, units])))
    first, last = xp.cumsum(order >= len(units))[:-1], xp.cumsum(order < len(units))[:-1]
    repeats = xp.where(first < last, xp.diff(times[order]), 0)
    some = repeats > 0 if is_numpy(repeats) else slice(None)
    return first[some], last[some], repeats[some]


def _running_sums(psi: Float[Array, "n q"]) -> Float[Array, "2 n+1 q"]:
    """The sum of the scores before each row, in two words: a window is a small difference."""
    high = xp.pad(xp.cumsum(psi, axis=0), ((1, 0), (0, 0)))
    lost = stop_gradient(psi - xp.diff(high, axis=0))
    return xp.stack([high, xp.pad(xp.cumsum(lost, axis=0), ((1, 0), (0, 0)))])
