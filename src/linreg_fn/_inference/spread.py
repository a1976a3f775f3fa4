"""`Spread`: a square root of G⁻¹ for G = X̃ᵀX̃ + S, the precision of a penalised fit's coefficients.

A tall fit has one in its whitener. A wide fit has R with G = RᵀR + Λ, and no p×p matrix may be
formed. So its n features that the data hold most, among them all that have no ridge, are a basis B,
and the others N are integrated out. With Z = R_N·Λ^−½ and K = I + ZZᵀ = (FᵀF)⁻¹, write Q = FZ and
M = F·R_B. Then

    w_B has the precision H = MᵀM + Λ_B,
    w_N given w_B has the mean −Λ^−½QᵀM·w_B, and the covariance Λ^−½(I − QᵀQ)Λ^−½,
    det G = det Λ_N · det K · det H.

I − QᵀQ cancels where the data outweigh the prior. But it is the square of [I − QᵀQ, QᵀF], which
loses only half as many digits.
"""

from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._data.status import Status
from linreg_fn._runtime.linalg import matmul, norm, reciprocal, root
from linreg_fn._runtime.namespace import positions, set_at, stop_gradient, xp
from linreg_fn._runtime.triangle import triangle_of_rows
from linreg_fn._solver.fit import Fit, Geometry, geometry


class Others(NamedTuple):
    """The features N of a wide fit: where B is, Λ^−½ with zeros in B, and Q, F and M."""

    basis: Int[Array, " n"]
    deviation: Float[Array, " p"]
    q: Float[Array, "n p"]
    f: Float[Array, "n n"]
    m: Float[Array, "n n"]


class Spread(NamedTuple):
    """A matrix A with AAᵀ = G⁻¹: the coefficients are A times independent normal sources.

    Attributes:
        root: Its transpose in a tall fit. In a wide one, the same for the basis alone.
        others: None in a tall fit.
    """

    root: Float[Array, "b b"]
    others: Others | None

    @property
    def size(self) -> int:
        """The number of sources."""
        return len(self.root) + (0 if self.others is None else sum(self.others.q.shape))

    def sources(self, combinations: Float[Array, "c p"]) -> Float[Array, "c s"]:
        """What each source adds to these combinations of the coefficients."""
        if self.others is None:
            return matmul(combinations, self.root.T)
        basis, deviation, q, f, m = self.others
        z = combinations * deviation[None]
        t = matmul(z, q.T)
        of_basis = matmul(combinations[:, basis] - matmul(t, m), self.root.T)
        return xp.hstack([of_basis, matmul(t, f), z - matmul(t, q)])

    def coefficients(self, sources: Float[Array, "c s"]) -> Float[Array, "c p"]:
        """What these values of the sources add to the coefficients."""
        b = len(self.root)
        of_basis = matmul(sources[:, :b], self.root)
        if self.others is None:
            return of_basis
        basis, deviation, q, f, m = self.others
        z = sources[:, 2 * b :]
        t = matmul(sources[:, b : 2 * b], f.T) - matmul(z, q.T) - matmul(of_basis, m.T)
        return set_at((z + matmul(t, q)) * deviation[None], (slice(None), basis), of_basis)

    def lengths(self) -> Float[Array, " p"]:
        """√diag G⁻¹."""
        if self.others is None:
            return norm(self.root)
        basis, deviation, q, _, m = self.others
        leverage, through = (q * q).sum(axis=0), matmul(self.root, matmul(m.T, q))
        lengths = deviation * root(1 - leverage + (through * through).sum(axis=0))
        # The leverages add up to less than n, so beyond these none is within 1/(n + 1) of 1.
        most = xp.argsort(-stop_gradient(leverage))[: len(q) + 1].astype(np.int32)
        each = (most[:, None] == positions(leverage)[None]).astype(q.dtype)
        lengths = set_at(lengths, most, norm(self.sources(each), axis=1))
        return set_at(lengths, basis, norm(self.root))


def spread_of(model: Fit) -> tuple[Spread, Float[Array, ""], Float[Array, ""]]:
    """The spread of a fit of full rank, log det G, and tr G⁻¹(G − Λ). The last two skip masks."""
    kept = geometry(model)
    assert kept.ridge is not None
    if len(kept.whitener) < len(kept.ridge):
        return _of_wide(kept, kept.ridge)
    # The geometry is that of the weights over their mean decay. With none left, G is the ridge.
    gone = kept.mean_decay < np.finfo(kept.ridge.dtype).tiny
    prior = xp.diag(reciprocal(root(kept.ridge)))
    # The whitener of an empty fit is zero, but has the derivatives of this one.
    prior = xp.where(
        model.status == Status.EMPTY.value, kept.whitener + stop_gradient(prior), prior
    )
    whitener = xp.where(gone, prior, kept.whitener / xp.sqrt(xp.where(gone, 1, kept.mean_decay)))
    upper, log_det = _triangular(whitener, kept.columns)
    lengths = norm(whitener)
    held = (kept.ridge * lengths * lengths).sum()
    return Spread(upper, None), log_det, kept.columns.sum().astype(held.dtype) - held


def _triangular(
    whitener: Float[Array, "b b"], columns: Bool[Array, " b"]
) -> tuple[Float[Array, "b b"], Float[Array, ""]]:
    """The one whitener of the same G that is an upper triangle, and log det G.

    So the draws do not depend on how an engine has pivoted.
    """
    # Each masked column takes one of the rows of zeros, which are as many.
    spare = (whitener == 0).all(axis=1)
    ranks = (
        xp.where(a, xp.cumsum(a, dtype=np.int32), none) for a, none in ((spare, 0), (~columns, -1))
    )
    of_row, of_column = ranks
    found = triangle_of_rows(whitener + (of_row[:, None] == of_column[None]).astype(whitener.dtype))
    return xp.where(columns[None], found.lower.T, 0), -found.log_det


def _of_wide(kept: Geometry, ridge: Float[Array, " p"]) -> tuple[Spread, Array, Array]:
    """Without a penalty, the basis has all the columns, and the fit has their whitener."""
    r, n = xp.where(kept.penalised, kept.whitener, 0), len(kept.whitener)
    deviation = reciprocal(root(ridge))
    share = xp.where(ridge > 0, stop_gradient(norm(r) * deviation), np.inf)
    basis = xp.argsort(-xp.where(kept.columns, share, -1))[:n].astype(np.int32)
    deviation, live = set_at(deviation, basis, 0.0), kept.columns[basis]
    z = r * deviation[None]
    k = triangle_of_rows(z.T, xp.ones_like(r, shape=n))
    m = matmul(k.whitener, r[:, basis])
    penalised = kept.penalised | (ridge > 0).any()
    h = triangle_of_rows(m, xp.where(live & penalised, ridge[basis], 1))
    whitener = xp.where(penalised, xp.where(live[None], h.whitener, 0), kept.whitener[:, basis])
    upper, log_det = _triangular(whitener, live)
    q = matmul(k.whitener, z)
    log_det += k.log_det + xp.log(xp.where(deviation > 0, ridge, 1)).sum()
    # RG⁻¹Rᵀ is I − K⁻¹ for the others, and K⁻¹R_B·H⁻¹·R_BᵀK⁻¹ more for the basis.
    fitted = (q * q).sum() + xp.square(matmul(upper, matmul(m.T, k.whitener))).sum()
    spread = Spread(upper, Others(basis, deviation, q, k.whitener, m))
    return spread, log_det, xp.where(penalised, fitted, live.sum().astype(fitted.dtype))
