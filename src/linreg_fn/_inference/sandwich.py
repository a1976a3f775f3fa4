"""Sandwich covariances: sums of products of the rows' scores ψᵢ = (XᵀWX)⁻¹xᵢ·weightᵢ·eᵢ.

The bread goes onto each score before the products are summed. A variance is then a sum of
squares, which cannot cancel as the product bread·meat·bread does.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from linreg_fn._inference import audit
from linreg_fn._inference.audit import Tally
from linreg_fn._inference.rows import Anchor, Data, View, anchor_of, total_over, view_of
from linreg_fn._inference.terms import (
    by_output,
    rescale,
    spoil,
    terms_of,
    total_weight,
    with_outputs,
)
from linreg_fn._model.result import Fit, geometry
from linreg_fn._numerics.linalg import matmul, norm
from linreg_fn._solver.old.rows import Rows

Faults = dict[str, Bool[Array, ""]]


class _Bread(NamedTuple):
    """The factor T of `Terms` with rows of length 1, and the units that undo the scaling."""

    anchor: Anchor
    direction: Float[Array, "q r"]
    unit: Float[Array, "q k"]


@jax.jit
def heteroskedastic(
    model: Fit, source: Rows, kind: Int[Array, ""]
) -> tuple[Float[Array, "q q ..."], Faults]:
    """Σ cᵢψᵢψᵢᵀ, where cᵢ is 1, n/df, 1/(1 − hᵢ) or 1/(1 − hᵢ)² for `kind` 0 to 3."""
    bread = _bread(model, source)
    relative, total = total_over(_block_products, (bread, kind), source, _merge_blocks)
    relative = relative * jnp.where(kind == 1, model.n_obs / terms_of(model).df, 1)
    alone = (kind > 1) & (1 - total.top_leverage <= audit.leverage_error(model, total))
    return _finish(bread, relative, total, {"leverage": alone})


@partial(jax.jit, static_argnames="sizes")
def clustered(
    model: Fit,
    x: Array,
    y: Array,
    weights: Array | None,
    codes: list[Int[Array, " n"]],
    limits: Int[Array, " 2"],
    *,
    sizes: tuple[int, ...],
) -> tuple[Float[Array, "q q ..."], Faults]:
    """(n − 1)/df · G/(G − 1) · Σ ψ_g ψ_gᵀ over the clusters' sums; two ways less their overlap."""
    data = Data(x, by_output(model, y), weights)
    bread = _bread(model, Rows(*data))
    rows = view_of(bread.anchor, data)
    pull = _pull(bread, rows)
    counts = [
        (jax.ops.segment_sum(rows.live.astype(jnp.int32), way, size) > 0).sum().astype(x.dtype)
        for way, size in zip(codes, sizes, strict=True)
    ]

    def of_output(residual: Float[Array, " n"]) -> Float[Array, "q q"]:
        scores = pull * (rows.share * residual)[:, None]
        first, *others = (
            count / jnp.maximum(count - 1, 1) * _gram(_cluster_sums(scores, way, size))
            for way, size, count in zip(codes, sizes, counts, strict=True)
        )
        return first + others[0] - others[1] if others else first

    relative = jnp.moveaxis(lax.map(of_output, rows.residual.T), 0, -1)
    relative = relative * (model.n_obs - 1) / terms_of(model).df
    ways = list(zip(codes, sizes, counts, limits.astype(x.dtype), strict=False))
    checks = {
        "missing": [(rows.live & (way < 0)).any() for way, *_ in ways],
        "too many": [
            (rows.live & (way >= size)).any() | (count > limit) for way, size, count, limit in ways
        ],
        "one cluster": [count < 2 for count in counts],
    }
    faults = {name: jnp.stack(found).any() for name, found in checks.items()}
    return _finish(bread, relative, audit.tally(data, rows), faults)


@jax.jit
def autocorrelated(
    model: Fit, x: Array, y: Array, weights: Array | None, lags: Int[Array, ""]
) -> tuple[Float[Array, "q q ..."], Faults]:
    """Σ (1 − |s − t|/(lags + 1))₊ ψ_s ψ_tᵀ, with time counted in live rows.

    Rows s and t share lags + 1 − |s − t| windows of lags + 1 rows. So this is the sum of the
    windows' squared totals over lags + 1, at the same cost for any number of lags.
    """
    data = Data(x, by_output(model, y), weights)
    bread = _bread(model, Rows(*data))
    rows = view_of(bread.anchor, data)
    pull, n = _pull(bread, rows), len(x)
    order = slice(None) if weights is None else jnp.argsort(~rows.live, stable=True)
    time = jnp.arange(n, dtype=lags.dtype)

    def of_output(residual: Float[Array, " n"]) -> Float[Array, "q q"]:
        scores = (pull * (rows.share * residual)[:, None])[order]
        before = _running_sums(scores)
        ending_inside = (before[:, 1:] - before[:, jnp.clip(time - lags, 0, n)]).sum(axis=0)
        to_the_end = (before[:, -1:] - before[:, :-1]).sum(axis=0)
        ending_after = jnp.where((time >= n - lags)[:, None], to_the_end, 0)
        return _gram(ending_inside) + _gram(ending_after)

    relative = jnp.moveaxis(lax.map(of_output, rows.residual.T), 0, -1)
    relative = relative / (jnp.maximum(lags, 0) + 1).astype(x.dtype)
    total = audit.tally(data, rows)
    faults = {"lags": (lags < 0) | (lags >= total.live.astype(lags.dtype))}
    return _finish(bread, relative, total, faults)


def _cluster_sums(
    scores: Float[Array, "n q"], codes: Int[Array, " n"], size: int
) -> Float[Array, "size q"]:
    """Each cluster's sum. Added one by one, a million float32 scores lose all but two digits."""
    if scores.dtype == jnp.float64:
        return jax.ops.segment_sum(scores, codes, size)
    ordered, order = lax.sort_key_val(codes, jnp.arange(len(codes), dtype=codes.dtype))
    edges = jnp.searchsorted(ordered, jnp.arange(size + 1, dtype=codes.dtype))
    return jnp.diff(_running_sums(scores[order])[:, edges], axis=1).sum(axis=0)


def _running_sums(scores: Float[Array, "n q"]) -> Float[Array, "2 n+1 q"]:
    """The sum of the scores before each row, in two words: a window is a small difference."""
    high = jnp.pad(jnp.cumsum(scores, axis=0), ((1, 0), (0, 0)))
    lost = lax.stop_gradient(scores - jnp.diff(high, axis=0))
    return jnp.stack([high, jnp.pad(jnp.cumsum(lost, axis=0), ((1, 0), (0, 0)))])


def _bread(model: Fit, source: Rows) -> _Bread:
    anchor = anchor_of(model, source)
    factor = terms_of(model).factor * jnp.sqrt(total_weight(model))
    length = lax.stop_gradient(norm(factor, axis=1))
    direction = factor / jnp.where(length > 0, length, 1)[:, None]
    return _Bread(anchor, direction, jnp.outer(length, anchor.unit))


def _pull(bread: _Bread, rows: View) -> Float[Array, "n q"]:
    """(XᵀWX)⁻¹xᵢ for each row, scaled: a score is this times share·residual."""
    if not geometry(bread.anchor.model).has_intercept:
        return matmul(rows.basis, bread.direction.T)
    return bread.direction[None, :, 0] + matmul(rows.basis, bread.direction[:, 1:].T)


def _block_products(
    shared: tuple[_Bread, Array], data: Data
) -> tuple[Float[Array, "q q k"], Tally]:
    bread, kind = shared
    rows = view_of(bread.anchor, data)
    slack = jnp.where((kind > 1) & (rows.leverage < 1), 1 - rows.leverage, 1)
    amount = rows.share / jnp.where(kind == 2, jnp.sqrt(slack), slack)
    pull = _pull(bread, rows)
    products = lax.map(lambda e: _products(pull * (amount * e)[:, None]), rows.residual.T)
    return jnp.moveaxis(products, 0, -1), audit.tally(data, rows)


def _merge_blocks(a: tuple[Array, Tally], b: tuple[Array, Tally]) -> tuple[Array, Tally]:
    return a[0] + b[0], audit.merge_tallies(a[1], b[1])


def _gram(scores: Float[Array, "n q"]) -> Float[Array, "q q"]:
    return total_over(lambda _, data: _products(data.x), None, Rows(scores, scores[:, :0], None))


def _products(scores: Float[Array, "n q"]) -> Float[Array, "q q"]:
    return matmul(scores.T, scores)


def _finish(
    bread: _Bread, relative: Float[Array, "q q k"], total: Tally, undefined: Faults
) -> tuple[Float[Array, "q q ..."], Faults]:
    """Put the units back, and NaN wherever the covariance means nothing."""
    model = bread.anchor.model
    terms, faults = terms_of(model), audit.mismatches(bread.anchor, total)
    relative = spoil(relative, faults["weights"] | faults["values"] | geometry(model).penalised)
    known = terms.estimable & terms.defined & ~jnp.stack(list(undefined.values())).any()
    return with_outputs(model, rescale(relative, bread.unit, known)), faults | undefined
