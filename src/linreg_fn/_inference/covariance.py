"""Covariances of the terms that hold when the noise is uneven or correlated."""

from collections.abc import Hashable, Sequence
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from linreg_fn._inference import arguments, audit, sandwich
from linreg_fn._inference.instruments import project
from linreg_fn._inference.residuals import Sample
from linreg_fn._inputs import (
    ArrayLike,
    Numbers,
    Problem,
    check_indexes,
    is_traced,
    read_labels,
    read_table,
    split_ways,
    static_integer,
)
from linreg_fn._model import Fit

Labels = ArrayLike | Sequence[Hashable] | Sequence[Sequence[Hashable]]

_KINDS = ("HC0", "HC1", "HC2", "HC3")
_LAGS_RANGE = "lags must be at least 0 and less than the number of live rows."


def robust_covariance(
    model: Fit,
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    kind: Literal["HC0", "HC1", "HC2", "HC3"] = "HC3",
    instruments: ArrayLike | None = None,
) -> Array:
    """The heteroskedasticity-consistent covariance Σ cᵢψᵢψᵢᵀ, as R's `vcovHC`.

    The score of row i is ψᵢ = (XᵀWX)⁻¹xᵢ·weightᵢ·eᵢ. The result is `(q, q)` or `(q, q, k)`, the
    intercept first, and is what `infer` and `wald_test` take as `covariance`. A variance that is
    only rounding error is 0. With fixed effects, pass `x`, `y` and `instruments` demeaned.

    Args:
        model: A fit, as for `infer`.
        x: The features that were fitted. Other data raise a `ValueError`, or give NaN if traced.
        y: The outputs that were fitted.
        weights: The weights of the fit.
        kind: cᵢ is 1 for HC0, n/df for HC1, 1/(1 − hᵢ) for HC2 and 1/(1 − hᵢ)² for HC3. With a
            row of leverage h = 1 the last two raise a `ValueError`, or give NaN if traced. They
            always raise for a fit with fixed effects or instruments.
        instruments: The `z` of a `fit_iv`, which needs them.

    Examples:
        >>> from linreg_fn import fit, infer, robust_covariance
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> model = fit(x, y)
        >>> result = infer(model, covariance=robust_covariance(model, x, y))
        >>> print(f"{result.stderr[1]:.3f}")
        0.357
    """
    audit.check_not_batch(model, "robust_covariance")
    arguments.check_model(model, "robust_covariance")
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {', '.join(map(repr, _KINDS))}, not {kind!r}.")
    if kind in ("HC2", "HC3"):
        arguments.check_has_leverages(model, kind, 'Use kind="HC1".')
    problem, sample = _read_sample(model, x, y, weights, instruments)
    result, faults = sandwich.heteroskedastic(arguments.unnamed(model), sample, kind=kind)
    audit.check_belongs(model, problem, faults, result)
    message = (
        f"{kind} divides by 1 − leverage, and a row has leverage 1: it alone determines a term, as "
        'the only member of a category does. `influence` shows which. Drop it, or use kind="HC1".'
    )
    arguments.refuse(faults, {"leverage": message}, result)
    return result


def cluster_covariance(
    model: Fit,
    x: ArrayLike,
    y: ArrayLike,
    groups: Labels,
    *,
    weights: ArrayLike | None = None,
    num_groups: int | tuple[int, int] | None = None,
    instruments: ArrayLike | None = None,
) -> Array:
    """The cluster-robust covariance (n − 1)/df · G/(G − 1) · Σ ψ_g ψ_gᵀ, as R's `vcovCL`.

    ψ_g sums the scores of `robust_covariance` over one of the G clusters that have a live row.
    Clustering two ways adds both ways' covariances and subtracts that of their intersection. With
    fewer than two clusters, a concrete call raises a `ValueError` and a traced one gives NaN.

    Args:
        model: A fit, as for `infer`.
        x: The features that were fitted. Other data raise a `ValueError`, or give NaN if traced.
        y: The outputs that were fitted.
        groups: A label for each row, `(n,)`, or `(n, 2)` to cluster two ways: numbers, text or
            dates, in any order. Only a row of weight zero may lack its label.
        weights: The weights of the fit.
        num_groups: An upper bound on G, or one for each way. It is never needed, but saves work
            where `groups` is traced. It is static.
        instruments: The `z` of a `fit_iv`, which needs them.

    Examples:
        >>> from linreg_fn import cluster_covariance, fit, infer
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> model = fit(x, y)
        >>> covariance = cluster_covariance(model, x, y, ["a", "a", "b", "b", "c"])
        >>> print(f"{infer(model, covariance=covariance, df=2).stderr[1]:.3f}")
        0.208
    """
    audit.check_not_batch(model, "cluster_covariance", ", groups")
    arguments.check_model(model, "cluster_covariance")
    problem, sample = _read_sample(model, x, y, weights, instruments)
    check_indexes(x=x, y=y, weights=weights, groups=groups)
    n = len(problem.x)
    columns = split_ways(groups, "groups", n)
    if len(columns) > 2:
        raise ValueError(
            f"groups must have shape ({n},), or ({n}, 2) to cluster two ways, "
            f"not {(n, len(columns))}."
        )
    ways = [read_labels(column, name, n, problem.weights) for name, column in columns.items()]
    limits = zip(ways, _read_limits(num_groups, n), strict=False)
    result, faults = sandwich.clustered(
        arguments.unnamed(model),
        sample,
        [way.codes for way in ways],
        counts=tuple(way.count for way in ways),
        limits=tuple(max(min(way.count, limit), 1) for way, limit in limits),
    )
    audit.check_belongs(model, problem, faults, result)
    messages = {
        "too many": f"groups has more clusters than num_groups={num_groups} allows.",
        "one cluster": (
            "groups has only one cluster with live rows, and its scores sum to zero. "
            "Each way of clustering needs at least two."
        ),
    }
    arguments.refuse(faults, messages, result)
    return result


def hac_covariance(
    model: Fit,
    x: ArrayLike,
    y: ArrayLike,
    *,
    lags: int | Array,
    weights: ArrayLike | None = None,
    instruments: ArrayLike | None = None,
) -> Array:
    """The Newey-West covariance Σ (1 − |s − t|/(lags + 1))₊ ψ_s ψ_tᵀ, for rows in time order.

    The scores ψ are those of `robust_covariance`. This is R's `NeweyWest` with `prewhite = FALSE`
    and `adjust = FALSE`. A row of weight zero does not exist, so its neighbours are one lag apart.

    Args:
        model: A fit, as for `infer`.
        x: The features that were fitted. Other data raise a `ValueError`, or give NaN if traced.
        y: The outputs that were fitted.
        lags: The longest lag that counts, below the number of live rows. 0 gives HC0. It may be
            traced, and the cost does not depend on it.
        weights: The weights of the fit.
        instruments: The `z` of a `fit_iv`, which needs them.

    Examples:
        >>> from linreg_fn import fit, hac_covariance, infer
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> model = fit(x, y)
        >>> result = infer(model, covariance=hac_covariance(model, x, y, lags=1))
        >>> print(f"{result.stderr[1]:.3f}")
        0.136
    """
    audit.check_not_batch(model, "hac_covariance", ", lags=lags")
    arguments.check_model(model, "hac_covariance")
    problem, sample = _read_sample(model, x, y, weights, instruments)
    longest = _read_lags(lags, len(problem.x))
    result, faults = sandwich.autocorrelated(arguments.unnamed(model), sample, longest)
    audit.check_belongs(model, problem, faults, result)
    arguments.refuse(faults, {"lags": _LAGS_RANGE}, result)
    return result


def _read_sample(
    model: Fit, x: object, y: object, weights: object, instruments: object
) -> tuple[Problem, Sample]:
    """The fitted rows, as messages and as the sandwich take them."""
    problem = audit.read_rows(model, x, y, weights)
    check_indexes(x=x, y=y, weights=weights, instruments=instruments)
    projected = project(model, problem, instruments)
    return problem, Sample.of(problem)._replace(projected=projected)


def _read_limits(num_groups: object, n: int) -> list[int]:
    """A limit on the clusters of each of two ways."""
    if num_groups is None:
        return [n, n]
    pair = num_groups if isinstance(num_groups, tuple | list) else (num_groups, num_groups)
    if len(pair) != 2:
        raise TypeError(f"num_groups must be an integer or a pair of them, not {num_groups!r}.")
    limits = [static_integer(limit, "num_groups") for limit in pair]
    if min(limits) < 1:
        raise ValueError(f"num_groups must be positive, not {num_groups}.")
    return limits


def _read_lags(lags: object, n: int) -> Numbers:
    value = read_table(lags, "lags").values
    if value.ndim or not jnp.issubdtype(value.dtype, jnp.integer):
        raise TypeError(f"lags must be an integer, not {lags!r}.")
    if not is_traced(value) and not 0 <= np.asarray(value) < n:
        raise ValueError(f"{_LAGS_RANGE} It is {lags}, and x has {n} rows.")
    return (value if is_traced(value) else np.asarray(value)).astype(np.int32)
