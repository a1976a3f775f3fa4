"""Covariances of the terms that hold when the noise is uneven or correlated."""

from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from linreg_fn._data.arguments import Weights
from linreg_fn._data.labels import Labels, first_live, read_labels, split_ways
from linreg_fn._data.reading import read_table
from linreg_fn._data.rows import Rows
from linreg_fn._data.table import ArrayLike
from linreg_fn._estimators.panel.within import NumGroups
from linreg_fn._inference import arguments
from linreg_fn._inference.clusters import Clustered
from linreg_fn._inference.instruments import as_fitted, read_fitted_with
from linreg_fn._inference.jackknife import Jackknife
from linreg_fn._inference.lags import LAGS_RANGE, Lagged, Timed, longest_period
from linreg_fn._inference.results import Covariance
from linreg_fn._inference.sandwich import Pairs, Robust, RobustKind, sandwich
from linreg_fn._runtime.namespace import as_operand
from linreg_fn._runtime.placement import is_readable, is_traced, unsplit
from linreg_fn._solver.fit import Fit


def robust_covariance(
    model: Fit,
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: Weights = None,
    kind: RobustKind = "HC3",
    instruments: ArrayLike | None = None,
    effects: Labels | None = None,
    num_effects: NumGroups = None,
    offset: ArrayLike | None = None,
) -> Covariance:
    """The heteroskedasticity-consistent covariance Σ cᵢψᵢψᵢᵀ, as R's `vcovHC`.

    The score of row i is ψᵢ = (XᵀWX)⁻¹xᵢ·weightᵢ·eᵢ. The result is what `infer` and `wald_test`
    take as `covariance`. A variance that is only rounding error is 0. For `fit_glm` and
    `fit_huber`, XᵀWX is the Hessian in the terms, and weightᵢ·eᵢ is the row's part of the gradient.

    Args:
        model: A fit, as for `infer`.
        x: The features that were fitted. Other data raise a `ValueError`, or give NaN if traced.
        y: The outputs that were fitted.
        weights: The weights of the fit. With `Counts`, each copy of a row is a row.
        kind: cᵢ is 1 for HC0, n/df for HC1, 1/(1 − hᵢ) for HC2 and 1/(1 − hᵢ)² for HC3. With a
            row of leverage h = 1 the last two raise a `ValueError`, or give NaN if traced. They
            always raise for a fit with fixed effects or instruments.
        instruments: The `z` of a `fit_iv`, which needs them.
        effects: The `groups` of a fit with fixed effects. Without them, `x`, `y` and `instruments`
            must be demeaned.
        num_effects: That fit's `num_groups`. It is static.
        offset: That of a `fit_glm`, if it had one.

    Examples:
        >>> from linreg_fn import fit, infer, robust_covariance
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> model = fit(x, y)
        >>> result = infer(model, covariance=robust_covariance(model, x, y))
        >>> print(f"{result.stderr[1]:.3f}")
        0.357
    """
    arguments.check_not_batch(model, "robust_covariance")
    arguments.check_model(model, "robust_covariance")
    if kind not in (kinds := get_args(RobustKind)):
        raise ValueError(f"kind must be one of {', '.join(map(repr, kinds))}, not {kind!r}.")
    if kind in ("HC2", "HC3"):
        arguments.check_has_leverages(model, kind, 'Use kind="HC1".')
    rows = arguments.read_fitted_rows(
        model, x, y, weights, instruments=instruments, effects=effects, offset=offset
    )
    given = read_fitted_with(model, rows, instruments, effects, num_effects, offset)
    rows, projected = as_fitted(model, rows, given)
    return sandwich(model, rows, Robust(kind), projected)


def cluster_covariance(
    model: Fit,
    x: ArrayLike,
    y: ArrayLike,
    groups: Labels,
    *,
    weights: Weights = None,
    kind: Literal["CR1", "CR3"] = "CR1",
    num_groups: int | tuple[int, int] | None = None,
    instruments: ArrayLike | None = None,
    effects: Labels | None = None,
    num_effects: NumGroups = None,
    offset: ArrayLike | None = None,
) -> Covariance:
    """The cluster-robust covariance (n − 1)/df · G/(G − 1) · Σ ψ_g ψ_gᵀ, as R's `vcovCL`.

    ψ_g sums the scores of `robust_covariance` over one of the G clusters that have a live row.
    Clustering two ways adds both ways' covariances and subtracts that of their intersection. Tests
    have G − 1 degrees of freedom, with the smaller G of two ways. With fewer than two clusters, a
    concrete call raises a `ValueError` and a traced one gives NaN.

    Args:
        model: A fit, as for `infer`.
        x: The features that were fitted. Other data raise a `ValueError`, or give NaN if traced.
        y: The outputs that were fitted.
        groups: A label for each row, `(n,)`, or `(n, 2)` to cluster two ways: numbers, text or
            dates, in any order. Only a row of weight zero may lack its label.
        weights: The weights of the fit. With `Counts`, all copies of a row are in its cluster.
        kind: "CR1" is the above. "CR3" is the jackknife (G − 1)/G · Σ (b₋g − b)(b₋g − b)ᵀ over one
            way, which holds better with few or uneven clusters. b₋g is the whole fit without
            cluster g, so a fit with fixed effects needs `effects`. A term that is not estimable
            without some cluster is NaN.
        num_groups: An upper bound on G, or one for each way. It is never needed, but saves work
            where `groups` is traced. It is static.
        instruments: The `z` of a `fit_iv`, which needs them.
        effects: The `groups` of a fit with fixed effects. Without them, `x`, `y` and `instruments`
            must be demeaned.
        num_effects: That fit's `num_groups`. It is static.
        offset: That of a `fit_glm`, if it had one.

    Examples:
        >>> from linreg_fn import cluster_covariance, fit, infer
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> model = fit(x, y)
        >>> covariance = cluster_covariance(model, x, y, ["a", "a", "b", "b", "c"])
        >>> result = infer(model, covariance=covariance)
        >>> print(f"{result.stderr[1]:.3f}, df = {covariance.df:g}, p = {result.p[1]:.5f}")
        0.208, df = 2, p = 0.06135
    """
    arguments.check_not_batch(model, "cluster_covariance", ", groups")
    arguments.check_model(model, "cluster_covariance")
    if not (isinstance(kind, str) and kind in ("CR1", "CR3")):
        raise ValueError(f'kind must be "CR1" or "CR3", not {kind!r}.')
    rows = arguments.read_fitted_rows(
        model, x, y, weights, groups=groups, instruments=instruments, effects=effects, offset=offset
    )
    n = len(rows)
    columns = split_ways(groups, "groups", n)
    if len(columns) > 2:
        raise ValueError(
            f"groups must have shape ({n},), or ({n}, 2) to cluster two ways, "
            f"not {(n, len(columns))}."
        )
    if kind == "CR3" and len(columns) > 1:
        raise ValueError('CR3 leaves out the clusters of one way. For two, use kind="CR1".')
    ways = [read_labels(column, name, n, rows.weights) for name, column in columns.items()]
    clusters = Clustered.by(ways, num_groups=num_groups)
    given = read_fitted_with(model, rows, instruments, effects, num_effects, offset)
    pairs: Pairs = clusters if kind == "CR1" else Jackknife.of(clusters, rows, *given)
    rows, projected = as_fitted(model, rows, given)
    return sandwich(model, rows, pairs, projected)


def hac_covariance(
    model: Fit,
    x: ArrayLike,
    y: ArrayLike,
    *,
    lags: int | Array,
    times: ArrayLike | None = None,
    by: Labels | None = None,
    weights: Weights = None,
    instruments: ArrayLike | None = None,
    effects: Labels | None = None,
    num_effects: NumGroups = None,
    offset: ArrayLike | None = None,
) -> Covariance:
    """The Newey-West covariance Σ (1 − |s − t|/(lags + 1))₊ ψ_s ψ_tᵀ, of a series or a panel.

    The scores ψ are those of `robust_covariance`. This is R's `NeweyWest` with `prewhite = FALSE`
    and `adjust = FALSE`: it is never scaled. Where a period holds several live rows, tests have
    T − 1 degrees of freedom, for the T periods that have any.

    Args:
        model: A fit, as for `infer`.
        x: The features that were fitted. Other data raise a `ValueError`, or give NaN if traced.
        y: The outputs that were fitted.
        lags: The longest lag that counts, below the number of live rows or the span of `times`.
            It may be traced, and the cost does not depend on it.
        times: Each row's period, a whole number, in any order. Gaps count. Rows that share periods,
            without `by`, give Driscoll and Kraay's covariance. By default the rows are in time
            order, and the neighbours of a row of weight zero are one lag apart.
        by: A label for each row, such as its firm. Rows pair only within a label.
        weights: The weights of the fit, which cannot be `Counts`.
        instruments: The `z` of a `fit_iv`, which needs them.
        effects: The `groups` of a fit with fixed effects. Without them, `x`, `y` and `instruments`
            must be demeaned.
        num_effects: That fit's `num_groups`. It is static.
        offset: That of a `fit_glm`, if it had one.

    Examples:
        >>> from linreg_fn import fit, hac_covariance, infer
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> model = fit(x, y)
        >>> result = infer(model, covariance=hac_covariance(model, x, y, lags=1))
        >>> print(f"{result.stderr[1]:.3f}")
        0.136
    """
    arguments.check_not_batch(model, "hac_covariance", ", lags=lags")
    arguments.check_model(model, "hac_covariance")
    rows = arguments.read_fitted_rows(
        model,
        x,
        y,
        weights,
        times=times,
        by=by,
        instruments=instruments,
        effects=effects,
        offset=offset,
    )
    pairs: Pairs
    if times is None and by is None:
        pairs = Lagged(_read_lags(lags, len(rows)))
    else:
        periods, placed = (None, True) if times is None else _read_periods(times, rows)
        units = None
        if by is not None:
            codes, count, _ = read_labels(by, "by", len(rows), rows.weights)
            units, placed = as_operand(unsplit(codes)), placed & as_operand(codes < count)
        pairs = Timed(_read_lags(lags, None), periods, units, placed)
    given = read_fitted_with(model, rows, instruments, effects, num_effects, offset)
    rows, projected = as_fitted(model, rows, given)
    return sandwich(model, rows, pairs, projected)


def _read_lags(lags: object, n: int | None) -> Array:
    """`n` is the number of rows, where that is what lags are counted in."""
    value = read_table(lags, "lags").values
    if value.ndim or not jnp.issubdtype(value.dtype, jnp.integer):
        raise TypeError(f"lags must be an integer, not {lags!r}.")
    if is_traced(value):
        return as_operand(value).astype(int)
    if not 0 <= np.asarray(value) < (longest_period(_default_int()) if n is None else n):
        rows = "" if n is None else f", and x has {n} rows"
        raise ValueError(f"{LAGS_RANGE} It is {lags}{rows}.")
    return as_operand(np.asarray(value, _default_int()))


def _read_periods(times: object, rows: Rows) -> tuple[Int[Array, " n"], Bool[Array, " n"]]:
    """`times` as integers of JAX's default width, and which of them are such."""
    try:
        values = read_table(times, "times").values
    except TypeError:
        raise TypeError(
            "times must be whole numbers, in the unit of lags. Count dates in their step, as in "
            "12 * dates.dt.year + dates.dt.month."
        ) from None
    if values.shape != (len(rows),):
        raise ValueError(
            f"times must have shape ({len(rows)},), one for each row, not {values.shape}."
        )
    if not is_readable(values):
        periods = as_operand(unsplit(values)).astype(int)
        return periods, periods.astype(values.dtype) == unsplit(values)
    numbers = np.asarray(values).astype(np.int64 if values.dtype.kind in "biu" else np.float64)
    whole = np.isfinite(numbers) & (np.rint(numbers) == numbers)
    for row in first_live(~whole, rows.weights):
        raise ValueError(
            f"times must be whole numbers, in the unit of lags, but row {row} has {numbers[row]}."
        )
    # They are counted from a typical one, since JAX may have only 32 bits.
    known = rows.weights is not None and is_readable(rows.weights)
    typical = np.sort(numbers[whole & (np.asarray(rows.weights) > 0) if known else whole])
    origin = typical[len(typical) // 2] if len(typical) else 0
    placed = whole & (np.abs(numbers - float(origin)) <= longest_period(_default_int()))
    steps = (np.where(placed, numbers, origin) - origin).astype(_default_int())
    return as_operand(steps), as_operand(placed)


def _default_int() -> np.dtype[np.integer]:
    return jax.dtypes.canonicalize_dtype(np.int64)
