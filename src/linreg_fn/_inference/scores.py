"""`Scores`: each row's share of the gradient of a fit, and the bread that takes it to the terms.

The score of row i is xᵢ·weightᵢ·eᵢ, and the bread is (XᵀWX)⁻¹. Both are written in the basis that
the fit's whitener makes orthonormal, so no XᵀWX is inverted and no hat matrix is formed. With
instruments, X is the features as they predict them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Real

from linreg_fn._data.rows import Rows, differentiable_rows, unmasked
from linreg_fn._inference.terms import (
    Terms,
    by_output,
    inflation_root,
    residual_df,
    terms_of,
    total_weight,
)
from linreg_fn._runtime.autodiff import differentiated_as
from linreg_fn._runtime.control import Span, fold_spans
from linreg_fn._runtime.kernel import Kernel
from linreg_fn._runtime.linalg import epsilon, matmul, norm, row_products
from linreg_fn._runtime.namespace import in_row_order, stop_gradient, xp, zero_unless
from linreg_fn._runtime.placement import is_numpy
from linreg_fn._runtime.records import register_record
from linreg_fn._solver.fit import Fit, geometry

# A block of this many rows stays in cache, and a float32 sum over it keeps its digits.
BLOCK_ROWS = 2048
# A mean is rounded a few times on its way into a fit.
_MEAN_EPS = 4

_Total = TypeVar("_Total")


@register_record
@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of `Scores`, evaluated in units in which nothing overflows.

    Attributes:
        weights: As given, or ones.
        counts: How many identical rows each stands for, and 1 for a count of 0. None for ones.
        share: weight / Σ weight, of all of a row's copies together.
        residual: (y − ŷ) / unit.
        basis: Coordinates whose columns are orthonormal under `share`, the constant one left out.
        leverage: That of one copy of each row: its share·‖basis‖², with the constant column put
            back. Unless leverages were asked for, (basis·probe)² stands in for ‖basis‖². As the
            basis is orthonormal, that has the same sum over the rows, and it costs O(p) a row.
        has_intercept: Whether there is that constant column. Static.
    """

    weights: Float[Array, " n"]
    counts: Float[Array, " n"] | None
    share: Float[Array, " n"]
    residual: Float[Array, "n k"]
    basis: Float[Array, "n m"]
    leverage: Float[Array, " n"]
    has_intercept: bool = field(metadata={"static": True})

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def live(self) -> Bool[Array, " n"]:
        """Whether the weight is positive."""
        return self.weights > 0

    def of_one(self, total: Float[Array, " n"]) -> Float[Array, " n"]:
        """What falls to one copy of each row."""
        return total if self.counts is None else total / self.counts

    def of_all(self, each: Real[Array, " n"]) -> Real[Array, " n"]:
        """What all the copies of each row add up to."""
        return each if self.counts is None else each * self.counts


@register_record
@dataclass(frozen=True, eq=False)
class Scores:
    """The scores of a fit's rows, as what they are evaluated from. `scores_of` makes it.

    The effect of row i on the terms is ψᵢ = (XᵀWX)⁻¹xᵢ·weightᵢ·eᵢ, which for a `Block` is
    `term_unit` · `breaded` · share · residual. In those units a classical variance is about 1/n.

    Attributes:
        model: The fit.
        terms: The same, term by term.
        rows: The rows that the solver saw, with the fit's mask of columns.
        projected: With instruments, the centred features as the first stage predicts them.
        bread: The factor T of `terms`, with rows of length 1.
        unit: About the size of a residual. It carries no derivative.
        term_unit: What undoes the scaling of `bread` and of the residuals. Likewise.
        condition: About the condition number of the independent features: finite, unlike
            `Fit.condition`. Likewise.
        x_correction: What rounding took from the means of x. Far from zero it is a visible part of
            a centred row.
        y_correction: The same for y.
    """

    model: Fit
    terms: Terms
    rows: Rows
    projected: Float[Array, "n p"] | None
    bread: Float[Array, "q r"]
    unit: Float[Array, " k"]
    term_unit: Float[Array, "q k"]
    condition: Float[Array, ""]
    x_correction: Float[Array, " p"]
    y_correction: Float[Array, " k"]

    def __len__(self) -> int:
        return len(self.rows)

    def map(self, pick: Callable[[Array], Array]) -> "Scores":
        """The scores of the rows that `pick` takes from an array."""
        return replace(self, rows=self.rows.map(pick), projected=jax.tree.map(pick, self.projected))

    @property
    def weights(self) -> Float[Array, " n"] | None:
        """The rows' own. To a traced fit, a subnormal weight is zero."""
        weights = self.rows.weights
        if weights is None or is_numpy(weights):
            return weights
        return xp.where(xp.abs(weights) < np.finfo(weights.dtype).tiny, 0, weights)

    @property
    def live(self) -> Bool[Array, " n"]:
        """Whether each weight is positive."""
        weights = self.rows.weights
        return xp.ones_like(self.rows.y, bool, shape=len(self)) if weights is None else weights > 0

    @property
    def given_weight(self) -> Float[Array, ""]:
        """Σ weight of the rows as the caller passes them, which is with their decay."""
        decay = geometry(self.model).mean_decay
        return total_weight(self.model) * xp.where(decay > 0, decay, 1)

    @property
    def df_residual(self) -> Float[Array, ""]:
        """The residual degrees of freedom, or 1 where there are none, so that it can divide."""
        df = residual_df(self.model)
        return xp.where(df > 0, df, 1)

    @property
    def x_mean(self) -> Float[Array, " p"]:
        return geometry(self.model).x_mean

    @property
    def y_mean(self) -> Float[Array, " k"]:
        return by_output(self.model, geometry(self.model).y_mean)

    @property
    def coef(self) -> Float[Array, "p k"]:
        return by_output(self.model, self.model.coef)

    @property
    def whitener(self) -> Float[Array, "m p"]:
        """What takes a centred row to the basis."""
        return xp.sqrt(total_weight(self.model)) * geometry(self.model).whitener

    @property
    def probe(self) -> Float[Array, " m"]:
        """A generic direction in the basis, whose squared length is the number of its columns."""
        used = (geometry(self.model).whitener != 0).any(axis=1)
        turn = np.sin(1.0 + np.arange(len(used)) ** 2)
        direction = xp.where(used, (turn + np.sign(turn)).astype(self.unit.dtype), 0)
        square = xp.maximum((direction * direction).sum(), 1)
        return direction * xp.sqrt(used.sum().astype(square.dtype) / square)

    def evaluate(self, *, leverages: bool = False) -> Block:
        """All the rows as one block."""
        rows, has_intercept = self.rows, geometry(self.model).has_intercept
        x, y = _centred(self)
        x, y = x - self.x_correction[None], y - self.y_correction[None]
        design = x if self.projected is None else in_row_order(self.projected)
        weights = rows.row_weights
        if rows.weights is not None:
            present = _taking_part(self, x, y, design)[:, None]
            x, y = zero_unless(x, present), zero_unless(y, present)
            design = x if self.projected is None else zero_unless(design, present)
            weights = zero_unless(weights, present[:, 0])
        counts = None if rows.counts is None else xp.maximum(rows.counts, 1)
        share, basis = weights / self.given_weight, matmul(design, self.whitener.T)
        square = row_products(basis, basis) if leverages else matmul(basis, self.probe) ** 2
        return Block(
            weights=weights,
            counts=counts,
            share=share,
            residual=(y - matmul(x, self.coef)) / self.unit[None],
            basis=basis,
            leverage=(share if counts is None else share / counts) * (int(has_intercept) + square),
            has_intercept=has_intercept,
        )

    def breaded(self, block: Block) -> Float[Array, "n q"]:
        """(XᵀWX)⁻¹xᵢ for each row, scaled."""
        if not block.has_intercept:
            return matmul(block.basis, self.bread.T)
        return self.bread[None, :, 0] + matmul(block.basis, self.bread[:, 1:].T)


def scores_of(model: Fit, rows: Rows, projected: Float[Array, "n p"] | None = None) -> Scores:
    """The scores of the rows that `model` was fitted to. It is a formula in `xp`, for `at_once`.

    With an intercept this takes one pass over the rows.
    """
    terms, kept, eps = terms_of(model), stop_gradient(geometry(model)), epsilon(rows.y)
    root = xp.sqrt(total_weight(model))
    size = by_output(model, xp.maximum(kept.residual_norm, eps * kept.y_norm)) / stop_gradient(root)
    unit = xp.where(size > 0, size, 1)
    factor = terms.factor * root
    length = stop_gradient(norm(factor, axis=1))
    means = kept.x_mean, by_output(model, kept.y_mean)
    scores = Scores(
        model=model,
        terms=terms,
        rows=replace(rows, columns=kept.columns),
        projected=projected,
        bread=factor / xp.where(length > 0, length, 1)[:, None],
        unit=unit,
        term_unit=xp.outer(length, unit),
        condition=1 + norm(stop_gradient(inflation_root(model)), axis=0),
        x_correction=xp.zeros_like(means[0]),
        y_correction=xp.zeros_like(means[1]),
    )
    if not kept.has_intercept:
        return scores
    offsets = _MEAN_OFFSETS(stop_gradient(scores))
    x_correction, y_correction = (
        xp.clip(offset, -_MEAN_EPS * eps * xp.abs(mean), _MEAN_EPS * eps * xp.abs(mean))
        for offset, mean in zip(offsets, means, strict=True)
    )
    return replace(scores, x_correction=x_correction, y_correction=y_correction)


def _centred(scores: Scores) -> tuple[Float[Array, "n p"], Float[Array, "n k"]]:
    """x and y less the fit's means. A masked column is zero, whatever it held."""
    x, y = map(in_row_order, (unmasked(scores.rows), scores.rows.y))
    return x - scores.x_mean[None], y - scores.y_mean[None]


def _mean_offsets(scores: Scores) -> tuple[Array, Array]:
    """The means of the centred x and y."""

    def of_block(scores: Scores) -> tuple[Array, Array]:
        share = scores.rows.row_weights / scores.given_weight
        x, y = (matmul(share, zero_unless(a, share[:, None] > 0)) for a in _centred(scores))
        return x, y

    return sum_over_blocks(of_block, scores)


_MEAN_OFFSETS = Kernel.of_formula("mean_offsets", _mean_offsets, lambda a, _: (a["x"], a["y"]))


def _taking_part(scores: Scores, x: Array, y: Array, design: Array) -> Bool[Array, " n"]:
    """`differentiable_rows`, with each column in units of the most that it adds to a `Block`."""
    weights, p = scores.rows.row_weights, x.shape[1]
    if is_numpy(weights, x, y):  # Nothing is differentiated.
        return weights != 0
    coef, whitener = stop_gradient((scores.coef, scores.whitener))
    of_residual = p * xp.max(xp.abs(coef) / scores.unit[None], axis=1)
    of_basis = p * norm(whitener, axis=0)
    scaled = x * of_residual[None], y / scores.unit[None], design * of_basis[None]
    return differentiable_rows(weights, *scaled)


_Whole = TypeVar("_Whole", Scores, Block, Array)


def add(a: _Total, b: _Total) -> _Total:
    """The sum of two pytrees."""
    total: _Total = jax.tree.map(xp.add, a, b)
    return total


def sum_over_blocks(
    function: Callable[[_Whole], _Total],
    whole: _Whole,
    merge: Callable[[_Total, _Total], _Total] = add,
) -> _Total:
    """`function(whole)`, a block of rows at a time. `merge` joins the blocks' results.

    It is differentiated whole: transposed, each slice of a loop would add an array, O(n²) in all.
    """
    n, first = len(whole), len(whole) % BLOCK_ROWS
    if n <= BLOCK_ROWS:
        return function(whole)
    fixed: Any = stop_gradient(whole)

    def of_rows(pick: Callable[[Array], Array]) -> _Total:
        return function(fixed.map(pick) if isinstance(whole, Scores) else jax.tree.map(pick, fixed))

    def add_block(total: _Total, span: Span) -> _Total:
        return merge(total, of_rows(span._replace(start=first + span.start).of))

    # The rows that fill no block come first, so that no span overlaps another.
    total = fold_spans(n - first, BLOCK_ROWS, add_block, of_rows(lambda a: a[:first]), reads=fixed)
    return differentiated_as(lambda _, whole: function(whole), total, whole)
