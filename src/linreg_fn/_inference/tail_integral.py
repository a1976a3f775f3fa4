"""The tail of the F distribution as an integral that JAX can differentiate, to any order.

Let F have 2a and 2b degrees of freedom, and write α = 1/a, β = 1/b and μ = β/(α + β). Relative to
its mode, which is at f = 1, the density of log F is

    D(f) = exp(a·(log f − (f − 1)·φ(μ(f − 1)))),            φ(z) = log(1 + z)/z.

In the variable s = b·log(1 + F·a/b), counted from its value at f, the tail beyond f is in
proportion to D(f)·(α/f + β)·U(α, β, 1/f), where

    U(α, β, g) = ∫₀^∞ exp((1 − α)·y·φ(αy) − s) ds,          y = g·s·ψ(βs),  ψ(z) = (1 − e⁻ᶻ)/z.

The other tail is that of 1/F, in which α and β trade places, and the two at f = 1 sum to the whole.
Taken away from the mode, the integrand falls from 1, and U varies slowly however small the tail.
So no derivative is a difference of large terms. At infinite degrees of freedom β is simply 0.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from linreg_fn._runtime.autodiff import with_tangents

# The trapezoidal rule in τ, where s = exp(τ − exp(−τ)), on which a falling exponential or Gaussian
# of scale 1 converges to float64's eps (Ooura and Mori).
_SPACING = 1 / 8
_TAU = np.arange(-3.5, 4.5, _SPACING)
_NODES = np.exp(_TAU - np.exp(-_TAU))
_WEIGHTS = _SPACING * _NODES * (1 + np.exp(-_TAU))

# The quotients φ and ψ lose a factor of 1/z with each derivative. Below this they are series, whose
# first omitted term is under 1e-17.
_SMALL = 1 / 4
_ARTANH = [1 / (2 * n + 1) for n in range(10)]
_EXPM1 = [(-1) ** n / math.factorial(n + 1) for n in range(12)]


@partial(jax.jit, static_argnames="power")
def log_tail(x: Array, numerator: Array, denominator: Array, *, power: int) -> tuple[Array, Array]:
    """log P(F > x^power) and its slope in x, which is positive and finite.

    The arrays have the same number of axes. A t statistic comes unsquared, since its square may
    overflow, and its tail is smooth in it down to 0.
    """
    a, beta = numerator / 2, 2 / denominator
    alpha, beta = jnp.broadcast_arrays(1 / a, beta)
    mu, above = beta / (alpha + beta), x >= 1
    both = jnp.stack([alpha, beta])
    whole = (alpha + beta) * _integral(both, both[::-1], jnp.ones_like(both)).sum(axis=0)

    # g is f or 1/f, whichever is at most 1.
    large, small = jnp.where(above, x, 1), jnp.where(above, 1, x)
    g = jnp.where(above, 1 / large, small) ** power
    first, second = jnp.where(above, alpha, beta), jnp.where(above, beta, alpha)
    width = (first * g + second) * _integral(first, second, g)

    # decline = (f − 1)·φ(μ(f − 1)). Far out it is taken from log f, as f itself may overflow.
    log_f, far = power * jnp.log(large), above & (g < mu)
    excess, steep = jnp.where(far, 1, x) ** power - 1, jnp.where(far, mu, 1)
    of_far = (log_f + jnp.log(steep + (1 - steep) * g)) / steep
    decline = jnp.where(far, of_far, excess * _phi(mu * excess))

    # Below the mode D/x is written as one power, whose derivatives keep their digits near 0.
    root = jnp.exp(jnp.where(above, 0, -decline) / power)
    density = (small * root) ** (a * power - 1) * root / whole
    lower = jnp.where(above, 0, density * small * width)
    return (
        jnp.where(above, a * (log_f - decline) + jnp.log(width / whole), jnp.log1p(-lower)),
        -power * jnp.where(above, 1 / (large * width), density / (1 - lower)),
    )


def _integral(alpha: Array, beta: Array, g: Array) -> Array:
    """U(α, β, g), for g ≤ 1."""
    # The slope of the integrand's logarithm at 0, plus the root of its curvature. Its last is 1.
    rate = 1 - (1 - alpha) * g + jnp.sqrt(g * (alpha * g + beta))
    scale = 1 / jnp.minimum(lax.stop_gradient(rate), 1)[..., None]
    nodes, weights = (jnp.array(a, g.dtype, ndmin=g.ndim + 1) for a in (_NODES, _WEIGHTS))
    alpha, beta, g, s = alpha[..., None], beta[..., None], g[..., None], scale * nodes
    y = g * s * _psi(beta * s)
    return jnp.sum(scale * weights * jnp.exp((1 - alpha) * y * _phi(alpha * y) - s), axis=-1)


def _phi(z: Array) -> Array:
    """log(1 + z)/z. The logarithm is 2·artanh(z/(2 + z))."""
    return _quotient(jnp.log1p, lambda z: 2 / (2 + z) * _polynomial(_ARTANH, (z / (2 + z)) ** 2), z)


def _psi(z: Array) -> Array:
    """(1 − e⁻ᶻ)/z."""
    return _quotient(lambda z: 1 - jnp.exp(-z), lambda z: _polynomial(_EXPM1, z), z)


def _quotient(top: Callable[[Array], Array], series: Callable[[Array], Array], z: Array) -> Array:
    """top(z)/z, which is series(z) near 0."""
    near = jnp.abs(z) < _SMALL
    away = jnp.where(near, 1, z)
    return jnp.where(near, series(jnp.where(near, z, 0)), top(away) / away)


def _polynomial(coefficients: Sequence[float], z: Array) -> Array:
    """Horner's rule. Autodiff would double its length with each order, so it has a derivative."""
    fixed, total = lax.stop_gradient(z), jnp.zeros_like(z)
    for coefficient in reversed(coefficients):
        total = lax.add(lax.mul(total, fixed), z.dtype.type(coefficient))
    derived = [n * coefficient for n, coefficient in enumerate(coefficients)][1:]
    return with_tangents(lambda _, z, dz: dz * _polynomial(derived, z), total, z)
