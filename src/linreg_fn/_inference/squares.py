"""Σ ψψᵀ over single rows, or over the totals of clusters or of windows: one pass over `Scores`.

The bread goes onto each score before the products are summed: ψᵢ = (XᵀWX)⁻¹xᵢ·weightᵢ·eᵢ. So a
variance is a sum of squares, which cannot cancel as the product bread·meat·bread does.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from linreg_fn._inference.checksums import Checksums, checksums
from linreg_fn._inference.scores import Block, Scores, sum_over_blocks
from linreg_fn._runtime.control import map_over
from linreg_fn._runtime.kernel import Kernel
from linreg_fn._runtime.linalg import matmul
from linreg_fn._runtime.namespace import positions, stop_gradient, xp
from linreg_fn._runtime.placement import is_numpy


class Squares(NamedTuple):
    """Σ ψψᵀ for each output, and the checksums of the rows that the pass has read."""

    covariance: Float[Array, "q q k"]
    total: Checksums


class Windows(NamedTuple):
    """The rows `first:last` of an `order`, for each window. Neither end ever moves back.

    Attributes:
        order: None is that of the data.
        first: Where each window starts.
        last: Where it ends.
        weight: The factor of each square. None stands for ones.
    """

    order: Int[Array, " n"] | None
    first: Int[Array, " w"]
    last: Int[Array, " w"]
    weight: Float[Array, " w"] | None = None


def _of_rows(scores: Scores, *, power: int) -> Squares:
    """Over every copy of each row, and divided by (1 − leverage)^power."""

    def of_block(scores: Scores) -> Squares:
        block = scores.evaluate(leverages=power > 0)
        # Each of c copies has 1/c of the share, and there are c squares.
        amount = block.share if block.counts is None else block.share / xp.sqrt(block.counts)
        if power:
            amount = amount / xp.where(block.leverage < 1, 1 - block.leverage, 1) ** (power / 2)
        return _each_output(lambda psi: psi, scores, block, amount)

    def merge(a: Squares, b: Squares) -> Squares:
        return Squares(a.covariance + b.covariance, a.total.merge(b.total))

    return sum_over_blocks(of_block, scores, merge)


def _of_clusters(scores: Scores, codes: Int[Array, " n"], *, size: int) -> Squares:
    """Over the totals of the rows of each code below `size`."""
    block = scores.evaluate()
    return _each_output(lambda psi: cluster_sums(psi, codes, size), scores, block, block.share)


def _of_windows(scores: Scores, windows: Windows) -> Squares:
    """Over the totals of the windows, at the same cost for any width."""
    order, first, last, weight = windows

    def totals(psi: Float[Array, "n q"]) -> Float[Array, "w q"]:
        before = _running_sums(psi if order is None else psi[order])
        inside = (before[:, last] - before[:, first]).sum(axis=0)
        return inside if weight is None else xp.sqrt(weight)[:, None] * inside

    block = scores.evaluate()
    return _each_output(totals, scores, block, block.share)


def _each_output(
    totals: Callable[[Array], Array], scores: Scores, block: Block, share: Float[Array, " n"]
) -> Squares:
    """The squares of `totals(ψ)`, for one output at a time. A row counts by its `share`."""
    breaded, weighted = scores.breaded(block), share[:, None] * block.residual
    squares = map_over(lambda e: gram(totals(breaded * e[:, None])), weighted.T)
    return Squares(xp.moveaxis(squares, 0, -1), checksums(block))


def gram(psi: Float[Array, "n q"]) -> Float[Array, "q q"]:
    """Σ ψᵢψᵢᵀ."""
    total: Array = sum_over_blocks(lambda block: matmul(block.T, block), psi)
    return total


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


def _running_sums(psi: Float[Array, "n q"]) -> Float[Array, "2 n+1 q"]:
    """The sum of the scores before each row, in two words: a window is a small difference."""
    high = xp.pad(xp.cumsum(psi, axis=0), ((1, 0), (0, 0)))
    lost = stop_gradient(psi - xp.diff(high, axis=0))
    return xp.stack([high, xp.pad(xp.cumsum(lost, axis=0), ((1, 0), (0, 0)))])


def _native(arrays: Mapping[str, Array], scores: Scores, *_: object, **__: object) -> Squares:
    total = Checksums(*(arrays[name] for name in Checksums._fields))
    if scores.rows.counts is not None:
        total = total._replace(live=arrays["copies"])
    return Squares(arrays["covariance"], total)


square_rows = Kernel.of_formula("square_rows", _of_rows, _native)
square_clusters = Kernel.of_formula("square_clusters", _of_clusters, _native)
square_windows = Kernel.of_formula("square_windows", _of_windows, _native)
