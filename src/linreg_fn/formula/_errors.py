"""The covariance that the arguments of `lm` choose. Clusters and panels are scaled as in fixest."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, NamedTuple, cast, get_args

import numpy as np

from linreg_fn._data.labels import Grouping, is_nested
from linreg_fn._data.rows import Rows
from linreg_fn._data.table import Table
from linreg_fn._estimators.panel.connection import connect, count_free
from linreg_fn._estimators.panel.instruments import TwoStages, centred
from linreg_fn._inference.clusters import Clustered
from linreg_fn._inference.jackknife import Jackknife
from linreg_fn._inference.lags import Lagged, Timed
from linreg_fn._inference.results import Covariance
from linreg_fn._inference.sandwich import Pairs, Robust, RobustKind, sandwich
from linreg_fn._runtime.namespace import as_operand
from linreg_fn._solver.fit import Fit
from linreg_fn.formula._families import sample_of
from linreg_fn.formula._frames import Floats
from linreg_fn.formula._regressions import ModelMatrix, as_numpy, residual_df

Kind = Literal["classical", "HC0", "HC1", "HC2", "HC3", "CR3", "driscoll-kraay"]

# The argument that each kind goes with. The other kinds go with none.
_PARTNERS = {"CR3": "cluster", "driscoll-kraay": "lags"}


class Choice(NamedTuple):
    """The checked arguments. `kind` is None where `cluster` and `lags` say all."""

    kind: Kind | None
    cluster: list[str]
    lags: int | None
    unit: str | None

    @property
    def name(self) -> str:
        """What a table calls it."""
        if self.cluster:
            return "CR3, " * (self.kind == "CR3") + f"clustered by {' and '.join(self.cluster)}"
        if self.lags is None:
            return self.kind or "classical"
        lags = f"{self.lags} lag{'s' * (self.lags != 1)}"
        if self.kind:
            return f"Driscoll-Kraay, {lags}"
        return f"Newey-West, {lags}" + (f", within {self.unit}" if self.unit else "")


def read_choice(
    covariance: object,
    cluster: object,
    lags: object,
    *,
    unit: str | None,
    time: str | None,
    plain: bool,
) -> Choice:
    """Check the arguments. A `plain` model has neither effects nor instruments."""
    kinds = get_args(Kind)
    if covariance is not None and not (isinstance(covariance, str) and covariance in kinds):
        raise ValueError(
            f"covariance must be one of {', '.join(map(repr, kinds))}, not {covariance!r:.40}. "
            "For clusters pass cluster=, and for Newey-West lags=."
        )
    arguments = {"covariance": covariance, "cluster": cluster, "lags": lags}
    given = [name for name, value in arguments.items() if value is not None]
    if partner := _PARTNERS.get(str(covariance)):
        if partner not in given:
            raise ValueError(f'covariance="{covariance}" needs {partner}=.')
        given.remove("covariance")
    if len(given) > 1:
        raise ValueError(
            f"Give at most one of covariance, cluster and lags, not {' and '.join(given)}. Only "
            '"CR3" goes with cluster, and "driscoll-kraay" with lags.'
        )
    if covariance in ("HC2", "HC3") and not plain:
        raise ValueError(
            f"{covariance} needs leverages, which a model with fixed effects or instruments does "
            'not have. Use covariance="HC1".'
        )
    if covariance == "driscoll-kraay" and time is None:
        raise ValueError(
            "Driscoll-Kraay errors add up the rows of each period. Name the columns of the panel, "
            'as in unit="firm", time="year".'
        )
    if lags is not None and (isinstance(lags, bool) or not isinstance(lags, Integral) or lags < 0):
        raise ValueError(f"lags must be a whole number of at least 0, not {lags!r:.40}.")
    names = list(cluster) if isinstance(cluster, list | tuple) else [cluster]
    if cluster is not None and not (
        all(isinstance(name, str) for name in names) and len(set(names)) == len(names) in (1, 2)
    ):
        raise ValueError("cluster must name a column of data, or be a list of two different ones.")
    if covariance == "CR3" and len(names) > 1:
        raise ValueError("CR3 leaves out the clusters of one way, so cluster must be one column.")
    return Choice(
        None if covariance == "classical" else cast(Kind | None, covariance),
        [] if cluster is None else cast(list[str], names),
        None if lags is None else int(lags),
        unit,
    )


class Errors(NamedTuple):
    """A choice of covariance for the rows of a model, which serves its first stage too."""

    choice: Choice
    clusters: list[Grouping]
    matrix: ModelMatrix

    def covariance(
        self, model: Fit, rows: Rows, x: Floats, stages: TwoStages | None = None
    ) -> Covariance | None:
        """That of a fit on the columns `x`, from `rows` less their effects. None is classical."""
        choice, scale = self.choice, 1.0
        pairs: Pairs
        if self.clusters:
            pairs = self._clustered(model, replace(_plain(rows), x=as_operand(x)), stages)
        elif choice.lags is not None:
            pairs, scale = self._lagged(model, choice.lags)
        elif choice.kind:
            pairs = Robust(cast(RobustKind, choice.kind), argument="covariance")
        else:
            return None
        projected = None if stages is None else centred(stages.predicted)
        found = as_numpy(sandwich(model, _plain(rows), pairs, projected))
        return as_numpy(replace(found, matrix=scale * found.matrix))

    def _clustered(self, model: Fit, given: Rows, stages: TwoStages | None) -> Pairs:
        for name, way in zip(self.choice.cluster, self.clusters, strict=True):
            if way.count < 2:
                raise ValueError(
                    f"The rows used are all in one cluster of {name!r}. Two are needed."
                )
        ways = self.matrix.ways
        if self.choice.kind == "CR3":
            z = None if stages is None else Table("instruments", self.matrix.exogenous)
            sample = None if self.matrix.outcomes is None else sample_of(self.matrix)
            return Jackknife.of(Clustered.by(self.clusters), given, z, ways, sample)
        # Effects that are nested in a cluster cost no degrees of freedom, but for a constant.
        nested = tuple(w for w in ways if any(is_nested(w.codes, c.codes) for c in self.clusters))
        free = nested[0].count - 1 if nested else 0  # Each level occurs.
        if len(nested) > 1:
            free = int(count_free(connect(nested, as_operand(np.ones(len(given), bool))))) - 1
        return Clustered.by(self.clusters, parameters=int(model.rank) + int(model.absorbed) - free)

    def _lagged(self, model: Fit, lags: int) -> tuple[Pairs, float]:
        """The pairs, and the factor T/(T − 1) · (n − 1)/df of a panel. A series has none."""
        periods, n = self.matrix.periods, len(self.matrix.y)
        span = 0 if periods is None else int(np.ptp(periods)) + 1
        if lags >= max(n, span):
            limit = f"{span} periods" if span > n else f"{n} rows"
            raise ValueError(f"lags must be less than the {limit}, not {lags}.")
        if periods is None:
            return Lagged(lags), 1
        places: Any = periods, None if self.choice.kind else self.matrix.units
        count = len(np.unique(periods))
        scale = count / (count - 1) * (n - 1) / residual_df(model) if 1 < count < n else 1
        return Timed(lags, *places), scale


def _plain(rows: Rows) -> Rows:
    return Rows(rows.x, rows.y, rows.weights, rows.counts)
