"""The whitening of a stationary autoregression, eₜ = φ₁eₜ₋₁ + … + φₘeₜ₋ₘ + noise.

Row t is predicted from the o = min(t, m) rows before it, so none is lost. Levinson's recursion
gives the coefficients φ⁽ᵒ⁾ of each order from the next. The last of each is the partial correlation
κₒ, and the process is stationary if all of those are within ±1. A prediction of order o then leaves

    the share Π (1 − κ²) of the variance,   and   g = 1 − Σφ⁽ᵒ⁾ = Π (1 − κ) of a constant.

So the whitened row over that of the ones is zₜ + Σ (φ⁽ᵒ⁾ⱼ/g)·(zₜ − zₜ₋ⱼ), with the weight
Π (1 − κ)/(1 + κ). Differences keep the digits of a smooth series far from zero.
"""

from typing import NamedTuple

from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._runtime.kernel import Kernel
from linreg_fn._runtime.namespace import in_row_order, positions, stop_gradient, xp


class Autoregression(NamedTuple):
    """The predictions of each order from 0 to m.

    Attributes:
        steps: φ⁽ᵒ⁾/g, with zeros beyond the order.
        weights: Those of a row of each order.
        log_variances: The logarithm of the share that each leaves.
        gain: A bound on the norm of the whitening.
        stationary: If not, the rest means nothing.
    """

    steps: Float[Array, "m+1 m"]
    weights: Float[Array, " m+1"]
    log_variances: Float[Array, " m+1"]
    gain: Float[Array, ""]
    stationary: Bool[Array, ""]

    def weights_of(self, n: int) -> Float[Array, " n"]:
        """The weights of a series of n rows."""
        later = xp.broadcast_to(self.weights[-1], max(n - len(self.weights), 0))
        return xp.concatenate([self.weights[:n], later])

    def log_det_of(self, n: int) -> Float[Array, ""]:
        """That of its correlation matrix."""
        later = max(n - len(self.weights), 0) * self.log_variances[-1]
        return self.log_variances[:n].sum() + later


def autoregression_of(ar: Float[Array, " m"]) -> Autoregression:
    """The process of these coefficients."""
    orders, m = [ar], len(ar)
    while len(phi := orders[0]):
        kappa = phi[-1]
        orders.insert(0, (phi[:-1] + kappa * phi[:-1][::-1]) / ((1 - kappa) * (1 + kappa)))
    table = xp.stack([xp.pad(phi, (0, m - len(phi))) for phi in orders])
    kappa = xp.pad(xp.diagonal(table[1:]), (1, 0))
    log_variances = xp.cumsum(xp.log1p(-kappa) + xp.log1p(kappa))
    return Autoregression(
        steps=table / xp.cumprod(1 - kappa)[:, None],
        weights=xp.cumprod((1 - kappa) / (1 + kappa)),
        log_variances=log_variances,
        gain=((1 + xp.abs(table).sum(axis=1)) * xp.exp(-log_variances / 2)).max(),
        stationary=(xp.abs(kappa) < 1).all(),
    )


def coefficients_of(partial_correlations: Float[Array, " m"]) -> Float[Array, " m"]:
    """The φ that has these κ."""
    phi = partial_correlations[:0]
    for kappa in partial_correlations:
        phi = xp.append(phi - kappa * phi[::-1], kappa)
    return phi


class Filtered(NamedTuple):
    """The rows less their origin, and a bound on the norm of each column before."""

    values: Float[Array, "n c"]
    size: Float[Array, " c"]


def _filter(z: Float[Array, "n c"], origin: Float[Array, " c"], steps: Array) -> Filtered:
    z, m = in_row_order(z), steps.shape[1]
    values, order = z - origin[None], xp.minimum(positions(z), m)
    for lag in range(1, min(m + 1, len(z))):
        values = values + steps[order, lag - 1][:, None] * (z - xp.roll(z, lag, axis=0))
    # ‖z‖₂² ≤ ‖z‖₁‖z‖∞, which squares nothing.
    sizes = xp.abs(stop_gradient(z))
    return Filtered(values, xp.sqrt(sizes.sum(axis=0)) * xp.sqrt(sizes.max(axis=0)))


filter_series = Kernel.of_formula("filter_series", _filter, lambda arrays, *_: Filtered(**arrays))
