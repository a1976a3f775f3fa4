"""Sandwich covariances, made from a bread (XᵀWX)⁻¹ and the rows' scores xᵢ·weightᵢ·eᵢ.

The bread goes onto each score before the products are summed: ψᵢ = (XᵀWX)⁻¹xᵢ·weightᵢ·eᵢ.
A variance is then a sum of squares, which cannot cancel as the product bread·meat·bread does. The
estimators differ in which ψ they add before squaring. With instruments X is the projected features.
"""

from functools import partial
from typing import NamedTuple

from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._inference import audit
from linreg_fn._inference.audit import Checksums, Faults
from linreg_fn._inference.clusters import cluster_sums, intersect, live_clusters, window_sums
from linreg_fn._inference.residuals import (
    Centring,
    Sample,
    Standardised,
    centring_of,
    standardise,
    sum_over_blocks,
)
from linreg_fn._inference.terms import (
    demeaning_error,
    invalidate,
    is_exact,
    rescale,
    rounding_norm,
    terms_of,
    total_weight,
    with_outputs,
)
from linreg_fn._model import Fit, geometry
from linreg_fn._numerics import at_once, map_over, stop_gradient, xp
from linreg_fn._numerics.linalg import epsilon, matmul, norm

# A difference of sums of squares is off by a few eps of what was subtracted.
_CANCELLATION_EPS = 16


class _Bread(NamedTuple):
    """The factor T of `Terms` with rows of length 1, and the units that undo the scaling.

    In these units every classical variance is about 1/n.
    """

    centring: Centring
    direction: Float[Array, "q r"]
    unit: Float[Array, "q k"]


class _Products(NamedTuple):
    """A covariance in the units of `_Bread`, and what its rounding error depends on.

    Attributes:
        covariance: The sum of the products of the ψ.
        span: About how many ψ were added before squaring.
        subtracted: What was subtracted from each variance.
    """

    covariance: Float[Array, "q q k"]
    span: Float[Array, ""] | float = 1.0
    subtracted: Float[Array, "q k"] | float = 0.0


@partial(at_once, static_argnames=["kind"])
def heteroskedastic(model: Fit, sample: Sample, *, kind: str) -> tuple[Array, Faults]:
    """Σ cᵢψᵢψᵢᵀ, where cᵢ is 1, n/df, 1/(1 − hᵢ) or 1/(1 − hᵢ)² for HC0 to HC3."""
    power = {"HC2": 0.5, "HC3": 1}.get(kind, 0)

    def of_block(bread: _Bread, block: Sample) -> tuple[Array, Checksums]:
        rows = standardise(bread.centring, block)
        amount = rows.share / xp.where(rows.leverage < 1, 1 - rows.leverage, 1) ** power
        breaded, weighted = _breaded(bread, rows), amount[:, None] * rows.residual
        return map_over(lambda e: _gram(breaded * e[:, None]), weighted.T), audit.checksums(rows)

    def merge(a: tuple[Array, Checksums], b: tuple[Array, Checksums]) -> tuple[Array, Checksums]:
        return a[0] + b[0], audit.merge_checksums(a[1], b[1])

    bread = _bread(model, sample)
    grams, total = sum_over_blocks(of_block, bread, sample, merge)
    if kind == "HC1":
        grams = grams * model.n_obs / terms_of(model).df
    alone = (1 - total.top_leverage <= audit.leverage_error(model, total)) & (power > 0)
    return _assemble(bread, _Products(xp.moveaxis(grams, 0, -1)), total, {"leverage": alone})


@partial(at_once, static_argnames=["counts", "limits"])
def clustered(
    model: Fit,
    sample: Sample,
    codes: list[Int[Array, " n"]],
    *,
    counts: tuple[int, ...],
    limits: tuple[int, ...],
) -> tuple[Array, Faults]:
    """(n − 1)/df · G/(G − 1) · Σ ψ_g ψ_gᵀ over the clusters' sums; two ways less their overlap.

    Each way has `Grouping.codes`, `Grouping.count`, and a limit on its live clusters.
    """
    bread = _bread(model, sample)
    rows = standardise(bread.centring, sample)
    breaded, weighted = _breaded(bread, rows), rows.share[:, None] * rows.residual
    ways = [live_clusters(way, rows.live, size) for way, size in zip(codes, limits, strict=True)]
    overlap = [intersect(ways[0], ways[1], rows.live)] if len(ways) == 2 else []

    def of_output(e: Float[Array, " n"]) -> list[Float[Array, "q q"]]:
        scores, grams = breaded * e[:, None], []
        for way in ways + overlap:
            number = xp.maximum(way.number, 2).astype(e.dtype)
            adjustment = (model.n_obs - 1) / terms_of(model).df * number / (number - 1)
            grams.append(adjustment * _gram(cluster_sums(scores, way)))
        return grams

    first, *others = (xp.moveaxis(grams, 0, -1) for grams in map_over(of_output, weighted.T))
    fewest = xp.stack([way.number for way in ways]).min()
    products = _Products(first, model.n_obs / xp.maximum(fewest, 1).astype(first.dtype))
    if others:
        products = _Products(first + others[0] - others[1], products.span, xp.diagonal(others[1]).T)
    missing = [rows.live & (way == count) for way, count in zip(codes, counts, strict=True)]
    faults = {
        "missing": xp.stack(missing).any(),
        "too many": xp.stack([way.number > way.size for way in ways]).any(),
        "one cluster": fewest < 2,
    }
    return _assemble(bread, products, audit.checksums(rows), faults)


@at_once
def autocorrelated(model: Fit, sample: Sample, lags: Int[Array, ""]) -> tuple[Array, Faults]:
    """Σ (1 − |s − t|/(lags + 1))₊ ψ_s ψ_tᵀ, with time counted in live rows.

    Rows s and t share lags + 1 − |s − t| windows of lags + 1 rows. So this is the sum of the
    windows' squared totals over lags + 1, at the same cost for any number of lags.
    """
    bread = _bread(model, sample)
    rows = standardise(bread.centring, sample)
    breaded, weighted = _breaded(bread, rows), rows.share[:, None] * rows.residual
    order = slice(None) if sample.weights is None else xp.argsort(~rows.live, stable=True)
    span = (xp.maximum(lags, 0) + 1).astype(breaded.dtype)

    def of_output(e: Float[Array, " n"]) -> Float[Array, "q q"]:
        inside, after = window_sums((breaded * e[:, None])[order], lags)
        return (_gram(inside) + _gram(after)) / span

    products = _Products(xp.moveaxis(map_over(of_output, weighted.T), 0, -1), span)
    total = audit.checksums(rows)
    faults = {"lags": (lags < 0) | (lags >= total.live.astype(lags.dtype))}
    return _assemble(bread, products, total, faults)


def _bread(model: Fit, sample: Sample) -> _Bread:
    centring = centring_of(model, sample)
    factor = terms_of(model).factor * xp.sqrt(total_weight(model))
    length = stop_gradient(norm(factor, axis=1))
    direction = factor / xp.where(length > 0, length, 1)[:, None]
    return _Bread(centring, direction, xp.outer(length, centring.unit))


def _breaded(bread: _Bread, rows: Standardised) -> Float[Array, "n q"]:
    """(XᵀWX)⁻¹xᵢ for each row, scaled: ψᵢ is this times share·residual."""
    if not geometry(bread.centring.model).has_intercept:
        return matmul(rows.basis, bread.direction.T)
    return bread.direction[None, :, 0] + matmul(rows.basis, bread.direction[:, 1:].T)


def _gram(scores: Float[Array, "n q"]) -> Float[Array, "q q"]:
    return sum_over_blocks(lambda _, block: matmul(block.T, block), None, scores)


def _assemble(
    bread: _Bread, products: _Products, total: Checksums, undefined: Faults
) -> tuple[Float[Array, "q q ..."], Faults]:
    """Put the units back, 0 for what is only rounding, and NaN for what means nothing."""
    model = bread.centring.model
    terms, faults = terms_of(model), audit.mismatches(bread.centring, total)
    noise = _is_rounding(*stop_gradient((bread.centring, products)), total)
    relative = xp.where(noise[:, None] | noise[None], 0, products.covariance)
    foreign = faults["weights"] | faults["values"]
    relative = invalidate(relative, foreign | geometry(model).penalised)
    known = terms.estimable & terms.defined & ~xp.stack(list(undefined.values())).any()
    return with_outputs(model, rescale(relative, bread.unit, known)), faults | undefined


def _is_rounding(centring: Centring, products: _Products, total: Checksums) -> Bool[Array, "q k"]:
    """Which variances rounding could account for, as where each cluster's scores sum to zero.

    Residuals that are each off by δ add up to δ·(a cluster's share) in each cluster, and so about
    δ²·span·Σ share² to a variance. δ is the rounding of a residual's terms, and what the gradient
    shows of the coefficients' error. A relative error γ in the bread or the rows adds γ² of the
    other terms' variances.
    """
    model, eps = centring.model, epsilon(centring.unit)
    variance = xp.abs(xp.diagonal(products.covariance).T)
    rounding = rounding_norm(model) / (centring.unit * xp.sqrt(total_weight(model)))
    delta = rounding + 2 * norm(total.gradient, axis=0)
    gamma = xp.maximum(audit.leverage_error(model, total), demeaning_error(centring.unit))
    others = 1 / model.n_obs + variance.max(axis=0, initial=0)
    floor = delta**2 * products.span * total.squared_share + gamma**2 * others
    cancelled = _CANCELLATION_EPS * eps * products.subtracted
    return is_exact(model)[None] | (variance <= floor[None] + cancelled)
