"""The covariance that the arguments of `lm` choose, with fixest's corrections for clusters."""

from collections.abc import Mapping
from numbers import Integral
from typing import Literal, NamedTuple, cast

import numpy as np

from linreg_fn._inference import cluster_covariance, hac_covariance, robust_covariance
from linreg_fn._model import Fit
from linreg_fn.formula._frames import Floats
from linreg_fn.formula._groups import Codes, Way, intersect, is_nested
from linreg_fn.formula._sample import Sample, residual_df

Robust = Literal["HC0", "HC1", "HC2", "HC3"]
_KINDS = ("classical", "HC0", "HC1", "HC2", "HC3")


class Choice(NamedTuple):
    """The checked arguments. At most one differs from its default."""

    robust: Robust | None
    cluster: list[str]
    lags: int | None


class Covariance(NamedTuple):
    """What `infer` and `wald_test` take, and its name in a table. None is the classical choice."""

    matrix: Floats | None
    df: int | None
    name: str


def read_choice(covariance: object, cluster: object, lags: object, *, plain: bool) -> Choice:
    """Check the arguments. A `plain` model has neither effects nor instruments."""
    arguments = {"covariance": covariance, "cluster": cluster, "lags": lags}
    if len(given := [name for name, value in arguments.items() if value is not None]) > 1:
        raise ValueError(
            f"Give at most one of covariance, cluster and lags, not {' and '.join(given)}."
        )
    if covariance is not None and not (isinstance(covariance, str) and covariance in _KINDS):
        raise ValueError(
            f"covariance must be one of {', '.join(map(repr, _KINDS))}, not {covariance!r:.40}. "
            "For clusters pass cluster=, and for Newey-West lags=."
        )
    if covariance in ("HC2", "HC3") and not plain:
        raise ValueError(
            f"{covariance} needs leverages, which a model with fixed effects or instruments does "
            'not have. Use covariance="HC1".'
        )
    if lags is not None and (isinstance(lags, bool) or not isinstance(lags, Integral) or lags < 0):
        raise ValueError(f"lags must be a whole number of at least 0, not {lags!r:.40}.")
    names = list(cluster) if isinstance(cluster, list | tuple) else [cluster]
    if cluster is not None and not (
        all(isinstance(name, str) for name in names) and len(set(names)) == len(names) in (1, 2)
    ):
        raise ValueError("cluster must name a column of data, or be a list of two different ones.")
    return Choice(
        None if covariance == "classical" else cast(Robust | None, covariance),
        [] if cluster is None else cast(list[str], names),
        None if lags is None else int(lags),
    )


def estimate(
    choice: Choice, model: Fit, sample: Sample, clusters: Mapping[str, Way], effects: list[Way]
) -> Covariance:
    """The covariance of the terms of `model`."""
    if not (clusters or choice.robust or choice.lags is not None):
        return Covariance(None, None, "classical")
    rows = sample.within()
    if clusters:
        return _clustered(model, rows, clusters, effects)
    if choice.lags is not None:
        if choice.lags >= len(rows.y):
            raise ValueError(f"lags must be less than the {len(rows.y)} rows, not {choice.lags}.")
        matrix = hac_covariance(
            model, rows.x, rows.y, lags=choice.lags, weights=rows.weights, instruments=rows.z
        )
        name = f"Newey-West, {choice.lags} lag{'s' * (choice.lags != 1)}"
        return Covariance(np.asarray(matrix), None, name)
    kind = cast(Robust, choice.robust)
    try:
        matrix = robust_covariance(
            model, rows.x, rows.y, kind=kind, weights=rows.weights, instruments=rows.z
        )
    except ValueError as error:  # A row of leverage 1. The advice names the core's argument.
        raise ValueError(str(error).replace("kind=", "covariance=")) from None
    return Covariance(np.asarray(matrix), None, kind)


def _clustered(
    model: Fit, rows: Sample, clusters: Mapping[str, Way], effects: list[Way]
) -> Covariance:
    """G/(G − 1) · (n − 1)/(n − K) · Σ ψ_g ψ_gᵀ, where G is the smaller count of clusters.

    Two ways add their sums, and subtract that of their intersection.
    """
    for name, way in clusters.items():
        if len(way.levels) < 2:
            raise ValueError(f"The rows used are all in one cluster of {name!r}. Two are needed.")
    n, ways = len(rows.y), list(clusters.values())

    def products(codes: Codes) -> Floats:
        """Σ ψ_g ψ_gᵀ: the core's covariance, without its own correction."""
        count = int(codes.max()) + 1
        matrix = cluster_covariance(
            model, rows.x, rows.y, codes, weights=rows.weights, instruments=rows.z
        )
        return np.asarray(matrix, np.float64) * ((count - 1) / count * residual_df(model) / (n - 1))

    total = products(ways[0].codes)
    if len(ways) == 2:
        total += products(ways[1].codes) - products(intersect(ways[0].codes, ways[1].codes))
    fewest = min(len(way.levels) for way in ways)
    parameters = int(model.rank) + _counted_effects(int(model.absorbed), effects, ways)
    correction = fewest / (fewest - 1) * (n - 1) / (n - parameters)
    return Covariance(correction * total, fewest - 1, f"clustered by {' and '.join(clusters)}")


def _counted_effects(absorbed: int, effects: list[Way], clusters: list[Way]) -> int:
    """The effects' part of K. One that is nested in a cluster costs no degrees of freedom.

    Nested ways may overlap in more than the constant, which always counts.
    """
    nested = [way for way in effects if any(is_nested(way, cluster) for cluster in clusters)]
    return max(absorbed - sum(len(way.levels) - 1 for way in nested), min(absorbed, 1))
