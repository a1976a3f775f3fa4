"""The posterior and generalised least squares by the textbook's formulas, exact or dense."""

import math
from fractions import Fraction
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
from scipy import linalg

from exact import reduce_rows


def fractions(a):
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(a, float))


def inverse(a):
    rows, pivots = reduce_rows(np.hstack([a, fractions(np.eye(len(a)))]))
    assert pivots == list(range(len(a))), "singular"
    return np.array(rows)[:, len(a) :]


def log_det(a):
    """Of a positive definite matrix of fractions."""
    a, total = np.array(a), Fraction(1)
    while len(a):
        total *= a[0, 0]
        a = a[1:, 1:] - np.outer(a[1:, 0], a[0, 1:]) / a[0, 0]
    return math.log(total.numerator) - math.log(total.denominator)


def with_ones(x, intercept):
    return np.column_stack([np.ones((len(x), int(intercept))), x])


def exact_posterior(x, y, weights=None, ridge=0.0, penalty=None, intercept=True, sigma=None):
    """By fractions. The evidence is the density of y in its own space, and no formula of ours.

    For a basis R of the range of S, the prior gives y the covariance σ²V, where
    V = W⁻¹ + XR(RᵀSR)⁻¹RᵀXᵀ. The terms along a basis N of the null space are then integrated out.
    """
    (n, p), first = np.shape(x), int(intercept)
    weights = fractions(np.ones(n) if weights is None else weights)
    d, target = (np.zeros((0, p)), np.zeros(0)) if penalty is None else penalty
    a, y, target = fractions(with_ones(x, intercept)), fractions(y), fractions(target)
    d = fractions(np.pad(d, ((0, 0), (first, 0))))
    s = d.T @ d + fractions(np.diag(np.pad(np.broadcast_to(ridge, p), (first, 0))))
    gram = a.T @ (weights[:, None] * a)
    covariance = inverse(gram + s)
    mean = covariance @ (a.T @ (weights * y) + d.T @ target)

    echelon, pivots = reduce_rows(s)
    free = [j for j in range(len(s)) if j not in pivots]
    span, null = np.array(echelon).reshape(-1, len(s)).T, fractions(np.eye(len(s)))[:, free]
    null[pivots] = -span.T[:, free]
    prior = span @ inverse(span.T @ s @ span) @ span.T if pivots else 0 * s
    v = np.diag(1 / weights) + a @ prior @ a.T
    precision, shifted, flat = inverse(v), y - a @ prior @ d.T @ target, a @ null
    logs = log_det(v)
    if free:
        logs += log_det(flat.T @ precision @ flat) - log_det(null.T @ null)
        precision -= precision @ flat @ inverse(flat.T @ precision @ flat) @ flat.T @ precision
    least, df = float(shifted @ precision @ shifted), n - len(free)
    variance = least / df if sigma is None else sigma**2
    residual = y - a @ mean
    return SimpleNamespace(
        mean=mean.astype(float),
        rss=float(residual @ (weights * residual)),
        sigma=variance**0.5,
        covariance=variance * covariance.astype(float),
        stderr=np.sqrt(variance * np.diag(covariance).astype(float)),
        log_evidence=-(df * math.log(2 * math.pi * variance) + logs + least / variance) / 2,
        effective_df=float(np.trace(covariance @ gram)),
        predicted=lambda new: np.array(
            [float(variance * (row @ covariance @ row)) ** 0.5 for row in fractions(new)]
        ),
    )


def dense_posterior(x, y, weights, ridge, d, target):
    """The evidence, errors and df of a fit with an intercept, whose S has full rank in the rest."""
    a, s = jnp.column_stack([jnp.ones(len(x)), x]), d.T @ d + jnp.diag(ridge)
    gram, pull = a.T @ (weights[:, None] * a), d.T @ target
    g = gram + jnp.pad(s, ((1, 0), (1, 0)))
    right = a.T @ (weights * y) + jnp.pad(pull, (1, 0))
    least = (
        y @ (weights * y) - right @ jnp.linalg.solve(g, right) + pull @ jnp.linalg.solve(s, pull)
    )
    df, covariance = len(x) - 1, jnp.linalg.inv(g)
    logs = jnp.log(weights).sum() + jnp.linalg.slogdet(s)[1] - jnp.linalg.slogdet(g)[1]
    evidence = (logs - df * (jnp.log(2 * np.pi * least / df) + 1)) / 2
    return evidence, jnp.sqrt(jnp.diag(covariance) * least / df), jnp.trace(covariance @ gram)


def correlation_of(ar, n):
    """That of n rows of an autoregression, by the equations of Yule and Walker."""
    m = len(ar)
    system, rho = np.eye(m), [1.0]
    for i in range(m):
        for j in range(m):
            if i != j:
                system[i, abs(i - j) - 1] -= ar[j]
    rho += list(np.linalg.solve(system, ar))
    while len(rho) < n:
        rho.append(np.dot(ar, rho[: -m - 1 : -1]))
    return linalg.toeplitz(rho[:n])


def exact_gls(x, y, errors, ridge=0.0, intercept=True):
    """The terms, rᵀΣ⁻¹r, and the inverse of XᵀΣ⁻¹X + ridge, by fractions."""
    a, y, precision = fractions(with_ones(x, intercept)), fractions(y), inverse(fractions(errors))
    diagonal = np.pad(np.broadcast_to(ridge, np.shape(x)[1]), (int(intercept), 0))
    covariance = inverse(a.T @ precision @ a + fractions(np.diag(diagonal)))
    terms = covariance @ (a.T @ (precision @ y))
    residual = y - a @ terms
    return terms.astype(float), float(residual @ precision @ residual), covariance.astype(float)


def terms(model):
    return np.concatenate([np.asarray(model.intercept)[None], model.coef])
