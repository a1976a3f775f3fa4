"""Covariances of the terms that hold when the noise is uneven or correlated."""

import operator
from collections.abc import Hashable, Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from linreg_fn._inference import arguments, audit, sandwich
from linreg_fn._inference.clusters import read_clusters
from linreg_fn._inputs import ArrayLike, Numbers, check_indexes, read_table
from linreg_fn._model.result import Fit
from linreg_fn._solver.old.rows import Rows, from_host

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
) -> Array:
    """The heteroskedasticity-consistent covariance Σ cᵢψᵢψᵢᵀ, as R's `vcovHC`.

    The score of row i is ψᵢ = (XᵀWX)⁻¹xᵢ·weightᵢ·eᵢ. The result is `(q, q)` or `(q, q, k)`, the
    intercept first, and is what `infer` and `wald_test` take as `covariance`.

    Args:
        model: A fit, as for `infer`.
        x: The features that were fitted. Other data raise a `ValueError`, or give NaN if traced.
        y: The outputs that were fitted.
        weights: The weights of the fit.
        kind: cᵢ is 1 for HC0, n/df for HC1, 1/(1 − hᵢ) for HC2 and 1/(1 − hᵢ)² for HC3. With a
            row of leverage h = 1 the last two raise a `ValueError`, or give NaN if traced.

    Examples:
        >>> from linreg_fn import fit, infer, robust_covariance
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> model = fit(x, y)
        >>> result = infer(model, covariance=robust_covariance(model, x, y))
        >>> print(f"{result.stderr[1]:.3f}")
        0.357
    """
    arguments.check_model(model, "robust_covariance")
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {', '.join(map(repr, _KINDS))}, not {kind!r}.")
    problem = audit.read_rows(model, x, y, weights)
    result: Array
    data: Any = problem.x, problem.y if problem.y.ndim == 2 else problem.y[:, None], problem.weights
    source = from_host(*data) if arguments.is_concrete(model, data) else Rows(*data)
    code = np.int32(_KINDS.index(kind))
    result, faults = sandwich.heteroskedastic(arguments.unnamed(model), source, code)
    audit.check_belongs(problem, faults, result)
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

    Examples:
        >>> from linreg_fn import cluster_covariance, fit, infer
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> model = fit(x, y)
        >>> covariance = cluster_covariance(model, x, y, ["a", "a", "b", "b", "c"])
        >>> print(f"{infer(model, covariance=covariance, df=2).stderr[1]:.3f}")
        0.208
    """
    arguments.check_model(model, "cluster_covariance")
    problem = audit.read_rows(model, x, y, weights)
    check_indexes(x=x, y=y, weights=weights, groups=groups)
    limits = _read_limits(num_groups, len(problem.x))
    codes, sizes = read_clusters(groups, len(problem.x), problem.weights, limits)
    result: Array
    result, faults = sandwich.clustered(
        arguments.unnamed(model), *problem[:3], codes, np.array(limits, np.int32), sizes=sizes
    )
    audit.check_belongs(problem, faults, result)
    if arguments.is_concrete(faults, result) and faults["missing"]:
        missing = np.min(codes, axis=0) < 0
        live = True if problem.weights is None else np.asarray(problem.weights) > 0
        raise ValueError(
            f"groups has no label for row {np.argmax(missing & live)}. Give it one, or leave the "
            "row out of the fit with a weight of zero."
        )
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
    model: Fit, x: ArrayLike, y: ArrayLike, *, lags: int | Array, weights: ArrayLike | None = None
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

    Examples:
        >>> from linreg_fn import fit, hac_covariance, infer
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> model = fit(x, y)
        >>> result = infer(model, covariance=hac_covariance(model, x, y, lags=1))
        >>> print(f"{result.stderr[1]:.3f}")
        0.136
    """
    arguments.check_model(model, "hac_covariance")
    problem = audit.read_rows(model, x, y, weights)
    result: Array
    longest = _read_lags(lags, len(problem.x))
    result, faults = sandwich.autocorrelated(arguments.unnamed(model), *problem[:3], longest)
    audit.check_belongs(problem, faults, result)
    arguments.refuse(faults, {"lags": _LAGS_RANGE}, result)
    return result


def _read_limits(num_groups: object, n: int) -> tuple[int, ...]:
    if num_groups is None:
        return n, n
    pair = num_groups if isinstance(num_groups, tuple | list) else (num_groups, num_groups)
    try:
        first, second = map(operator.index, pair)
    except (TypeError, ValueError):
        raise TypeError(
            f"num_groups must be a static integer or a pair of them, not {num_groups!r}."
        ) from None
    if min(first, second) < 1:
        raise ValueError(f"num_groups must be positive, not {num_groups}.")
    return min(first, n), min(second, n)


def _read_lags(lags: object, n: int) -> Numbers:
    value = read_table(lags, "lags").values
    if value.ndim or not jnp.issubdtype(value.dtype, jnp.integer):
        raise TypeError(f"lags must be an integer, not {lags!r}.")
    if arguments.is_concrete(value) and not 0 <= np.asarray(value) < n:
        raise ValueError(f"{_LAGS_RANGE} It is {lags}, and x has {n} rows.")
    return value.astype(np.int32)
