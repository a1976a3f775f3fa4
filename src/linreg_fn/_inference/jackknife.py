"""The cluster jackknife, (G − 1)/G · Σ (b₋g − b)(b₋g − b)ᵀ, where b₋g is the fit without cluster g.

The fit solves symmetric equations K·u = c, which are sums over the rows. Without a cluster's own
part, the solution moves by the d for which

    (K − K_g)·d = K_g·u − c_g,    so    d = Σⱼ (K⁻¹K_g)ʲ · K⁻¹(K_g·u − c_g).

In the basis of `Scores`, K is the identity and the right side is minus the cluster's score. One
pass over the rows gives the next term of every cluster's series, and forms no matrix for any.

Where the terms do not halve, the cluster knows more of some direction than all the others do, and
K − K_g may be singular. The estimator then fits the other rows again, and decides what they
determine. The K_g of least squares add up to the identity, so under 2q clusters need that.

An effect that is nested in the clusters leaves with its cluster, and the others' rows stay as they
were demeaned. The dummies of any other effect join the basis, unless it is cheaper to fit again for
every cluster.
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import jax
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from linreg_fn._data.labels import is_nested
from linreg_fn._data.rows import Rows
from linreg_fn._data.status import Status
from linreg_fn._data.table import Table
from linreg_fn._estimators.panel.dummies import Ways
from linreg_fn._estimators.panel.identification import fit_independent, regress
from linreg_fn._estimators.panel.instruments import centred, two_stages, with_instruments
from linreg_fn._estimators.panel.noise import as_given
from linreg_fn._estimators.panel.within import absorb
from linreg_fn._inference.checksums import checksums
from linreg_fn._inference.clusters import Clustered, Clusters
from linreg_fn._inference.losses import Sample
from linreg_fn._inference.sandwich import Products
from linreg_fn._inference.scores import Block, Scores
from linreg_fn._inference.squares import cluster_sums, gram
from linreg_fn._inference.terms import terms_of
from linreg_fn._runtime.control import iterate, map_over, when
from linreg_fn._runtime.linalg import epsilon, matmul, reciprocal, row_products
from linreg_fn._runtime.namespace import (
    as_operand,
    in_row_order,
    positions,
    set_at,
    stop_gradient,
    xp,
    zero_unless,
)
from linreg_fn._runtime.placement import fetched, is_numpy, is_readable, unsplit
from linreg_fn._runtime.records import register_record
from linreg_fn._solver.fit import geometry
from linreg_fn._solver.least_squares import least_squares

# A column of dummies is demeaned and then read once for each term of the series. That takes about
# as long as this many fits.
_FITS_PER_DUMMY = 4
# The dummies are stored, in at most a gigabyte.
_MOST_DUMMY_ENTRIES = 2**27
# Terms that halve are below rounding after 53 steps. This leaves room for a slow start.
_MOST_TERMS = 200


@register_record
@dataclass(frozen=True, eq=False)
class Jackknife:
    """The `Pairs` of the jackknife. It holds the data as they were fitted, to fit them again.

    Attributes:
        clusters: One way of them.
        x: The features, with their effects.
        z: All the instruments likewise, or None.
        effects: The fixed effects.
        nested: Whether each of those is nested in the clusters. None if every cluster is to be
            fitted again. Static.
        sample: The data of a loss other than the square. Every cluster is then fitted again.
    """

    kind: ClassVar[str] = "CR3"

    clusters: Clustered
    x: Float[Array, "n p"]
    z: Float[Array, "n ..."] | None
    effects: Ways
    nested: tuple[bool, ...] | None = field(metadata={"static": True})
    sample: Sample | None = None

    @classmethod
    def of(
        cls,
        clusters: Clustered,
        rows: Rows,
        z: Table | None,
        effects: Ways,
        sample: Sample | None = None,
    ) -> Self:
        """Choose the cheaper way. Of traced labels, it is not known which effects are nested."""
        if sample is not None:
            return cls(clusters, rows.x, None, effects, None, sample)
        (codes,), (count,) = clusters.codes, clusters.counts
        nested: tuple[bool, ...] | None = None if effects else ()
        if effects and all(is_readable(a) for a in (codes, *(way.codes for way in effects))):
            outer = np.asarray(codes)
            labelled = outer < count
            if rows.weights is not None and is_readable(rows.weights):
                labelled &= np.asarray(rows.weights) != 0
            inside = [is_nested(np.asarray(w.codes)[labelled], outer[labelled]) for w in effects]
            dummies = sum(way.count for way, its in zip(effects, inside, strict=True) if not its)
            if _FITS_PER_DUMMY * dummies <= count and dummies * len(rows) <= _MOST_DUMMY_ENTRIES:
                nested = tuple(inside)
        instruments = None if z is None else as_operand(unsplit(z.values))
        return cls(clusters, rows.x, instruments, effects, nested)

    def products(self, scores: Scores) -> Products:
        block, kept = scores.evaluate(), geometry(scores.model)
        (clusters,), faults = self.clusters.ways(block.live)
        faults["no effects"] = (kept.absorbed > 0) & (not self.effects)
        q, k = scores.term_unit.shape
        shifts, most = xp.zeros_like(scores.unit, shape=(clusters.size, q, k)), clusters.size
        doubtful = xp.ones_like(block.live, shape=clusters.size)
        if self.nested is not None:
            equations = self._equations(scores, block, clusters)
            doubtful = _does_not_halve(stop_gradient(equations))
            if self.z is None:
                most = min(most, 2 * equations.x.shape[1] + 1)
            else:  # Without a cluster, the instruments may move a direction that the basis lacks.
                doubtful |= scores.model.status == Status.RANK_DEFICIENT.value
            moves = map_over(lambda e: _solve(equations, e, doubtful), block.residual.T)
            of_terms = matmul(moves[..., : scores.bread.shape[1]], scores.bread.T)
            shifts = xp.moveaxis(of_terms, 0, -1)
        doubtful &= (positions(doubtful) < clusters.number) & ~xp.stack([*faults.values()]).any()

        def shift_of(cluster: Int[Array, ""]) -> tuple[Array, Array]:
            found = shifts[cluster], xp.ones_like(scores.terms.estimable)
            left_out = clusters.codes == cluster
            return when(doubtful[cluster], _fit_again, found, self, scores, block, left_out)

        if is_numpy(doubtful):
            each, most = shift_of, max(int(doubtful.sum()), 1)
        else:  # Under differentiation, each fit would keep its own copy of the rows.
            each = jax.checkpoint(shift_of)
        chosen = xp.argsort(~doubtful, stable=True)[:most].astype(np.int32)
        again, estimable = map_over(each, chosen)
        known, number = estimable.all(axis=0), xp.maximum(clusters.number, 1).astype(shifts.dtype)
        shifts = xp.where(known[None, :, None], set_at(shifts, chosen, again), 0)
        squares = xp.moveaxis(map_over(gram, xp.moveaxis(shifts, -1, 0)), 0, -1)
        covariance, span = (number - 1) / number * squares, kept.effective_rows / number
        return Products(covariance, number - 1, checksums(block), faults, span, known=known)

    def messages(self) -> dict[str, str]:
        return self.clusters.messages() | {
            "no effects": (
                "CR3 takes the fixed effects out again without each cluster, which demeaned data "
                "do not allow. Pass the data as they were fitted, and their groups as effects=."
            )
        }

    def _equations(self, scores: Scores, block: Block, clusters: Clusters) -> "_Equations":
        """Demeaned columns are orthogonal to all the dummies, so their bases stand side by side."""
        ways = list(zip(self.effects, self.nested or (), strict=True))
        nested = tuple(way for way, is_inside in ways if is_inside)
        dummies = [
            (way.codes[:, None] == np.arange(way.count, dtype=np.int32)[None]).astype(self.x.dtype)
            for way, is_inside in ways
            if not is_inside
        ]
        ones = [xp.ones_like(block.share)[:, None]] * block.has_intercept

        def orthonormal(columns: list[Array]) -> Array:
            rows = Rows(
                in_row_order(xp.column_stack(columns)), block.residual[:, :1], block.weights
            )
            given = absorb(rows, nested)[0] if nested else as_given(rows, intercept=bool(ones))
            model, used = fit_independent(given)
            values, kept = fetched((centred(used), geometry(model)))
            return matmul(values, xp.sqrt(kept.weight_sum) * kept.whitener.T)

        own = block if self.z is None else replace(scores, projected=None).evaluate()
        x = xp.concatenate([*ones, own.basis, *([orthonormal(dummies)] if dummies else [])], axis=1)
        if self.z is None:
            return _Equations(x, None, None, block.share, clusters.codes, clusters.size)
        z = xp.concatenate([*ones, orthonormal([self.z, *dummies])], axis=1)
        a = matmul(z.T, block.share[:, None] * x)
        return _Equations(x, z, a, block.share, clusters.codes, clusters.size)


def _fit_again(
    _: object, data: Jackknife, scores: Scores, block: Block, left_out: Bool[Array, " n"]
) -> tuple[Float[Array, "q k"], Bool[Array, " q"]]:
    """b₋g − b in the units of `Scores`, and which terms the other rows determine.

    Least squares is linear in y, so its fit of the residuals is the difference itself.
    """
    if data.sample is not None:
        terms = terms_of(fetched(data.sample.without(left_out)))
        shift = zero_unless(terms.estimate - scores.terms.estimate, terms.estimable[:, None])
        return shift * reciprocal(scores.term_unit), terms.estimable
    weights, intercept = xp.where(left_out, 0, block.weights), block.has_intercept
    rows = Rows(data.x, block.residual, weights)
    if data.z is not None:
        z = Table("instruments", data.z)
        model = two_stages(*with_instruments(rows, z, data.effects, intercept=intercept)).fit
    elif data.effects:
        model = regress(absorb(replace(rows, columns=scores.rows.columns), data.effects)[0])
    else:
        model = least_squares(replace(rows, columns=scores.rows.columns), intercept=intercept)
    terms = terms_of(fetched(model))
    return terms.estimate * reciprocal(scores.term_unit / scores.unit[None]), terms.estimable


@register_record
@dataclass(frozen=True, eq=False)
class _Equations:
    """K and each K_g, as products with a vector for each cluster.

    Least squares has K = XᵀWX = I. With instruments Z, the unknowns are the coefficients of X and
    then those of the residuals on Z. Then K = [0 Aᵀ; A I], where A = ZᵀWX and AᵀA = I.

    Attributes:
        x: The regressors. They, or their projections on `z`, are orthonormal under `share`.
        z: An orthonormal basis of the instruments, or None.
        a: A, or None.
        share: W.
        codes: As in `Clusters`.
        size: Likewise. Static.
    """

    x: Float[Array, "n r"]
    z: Float[Array, "n m"] | None
    a: Float[Array, "m r"] | None
    share: Float[Array, " n"]
    codes: Int[Array, " n"]
    size: int = field(metadata={"static": True})

    def whole(self, d: Array) -> Array:
        """K·d."""
        if self.a is None:
            return d
        of_x, of_z = self._parts(d)
        return xp.hstack([matmul(of_z, self.a), matmul(of_x, self.a.T) + of_z])

    def inverse(self, d: Array) -> Array:
        """K⁻¹·d."""
        if self.a is None:
            return d
        of_x, of_z = self._parts(d)
        first = matmul(of_z, self.a) - of_x
        return xp.hstack([first, of_z - matmul(first, self.a.T)])

    def own(self, d: Array) -> Array:
        """K_g·d."""
        if self.z is None:
            return self.sums(self.x, self._at_rows(self.x, d))
        of_x, of_z = map(self._at_rows, (self.x, self.z), self._parts(d))
        return xp.hstack([self.sums(self.x, of_z), self.sums(self.z, of_x + of_z)])

    def right(self, residual: Float[Array, " n"]) -> Array:
        """K_g·u − c_g."""
        if self.z is None:
            return -self.sums(self.x, residual)
        fitted = matmul(self.z, matmul(self.share * residual, self.z))
        return xp.hstack([self.sums(self.x, fitted), self.sums(self.z, fitted - residual)])

    def sums(self, basis: Array, values: Float[Array, " n"]) -> Array:
        """Σ share·basis·value over each cluster."""
        return cluster_sums(basis * (self.share * values)[:, None], self.codes, self.size)

    def _at_rows(self, basis: Array, d: Array) -> Float[Array, " n"]:
        return row_products(basis, xp.take(d, self.codes, axis=0, mode="clip"))

    def _parts(self, d: Array) -> tuple[Array, Array]:
        return d[:, : self.x.shape[1]], d[:, self.x.shape[1] :]


def _does_not_halve(equations: _Equations) -> Bool[Array, " size"]:
    """The clusters whose K⁻¹K_g fails to halve a generic vector, at some step down to rounding."""
    x, z, size = equations.x, equations.z, equations.size
    generic = np.random.default_rng(0).standard_normal(
        x.shape[1] + (0 if z is None else z.shape[1])
    )
    start = xp.zeros_like(x, shape=(size, 1)) + generic.astype(x.dtype)[None]
    if z is None:  # No eigenvalue of K_g is above its trace, which is the cluster's leverage.
        leverage = equations.sums(row_products(x, x)[:, None], xp.ones_like(equations.share))
        start = xp.where(leverage > 1 / 2, start, 0)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        old, doubtful = state
        new = equations.inverse(equations.own(old))
        square = row_products(new, new)
        doubtful = doubtful | (4 * square > row_products(old, old))
        return xp.where((~doubtful & (square > epsilon(x) ** 2))[:, None], new, 0), doubtful

    state = start, xp.zeros_like(x, bool, shape=size)
    return iterate(lambda state: state[0].any(), step, state, reads=equations)[1]


def _solve(equations: _Equations, residual: Array, doubtful: Bool[Array, " size"]) -> Array:
    """Each cluster's d. That of a `doubtful` one means nothing, but is finite."""

    def own(d: Array) -> Array:
        return xp.where(doubtful[:, None], 0, equations.own(d))

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        total, term, count = state
        size, last = (xp.abs(a).max(axis=1, initial=0) for a in (total, term))
        return (last > epsilon(size) * size).any() & (count < _MOST_TERMS)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        term = equations.inverse(own(state[1]))
        return state[0] + term, term, state[2] + 1

    def series(_: object, right: Array) -> Array:
        first = equations.inverse(right)
        start = first, first, xp.zeros_like(equations.codes, shape=())
        return iterate(unfinished, step, start, reads=(equations, doubtful))[0]

    right = equations.right(residual)
    if is_numpy(right):
        return series(None, right)
    moves: Array = lax.custom_linear_solve(
        lambda d: equations.whole(d) - own(d), right, series, symmetric=True
    )
    return moves
