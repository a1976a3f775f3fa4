"""Generated problems, and reference solutions that owe nothing to the library."""

from functools import cache

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

# The reference is refined until its estimated relative error is below this, a twentieth of eps.
REFERENCE_ERROR = 1e-17
TALL = [(2**20, 10), (2**20, 50), (2**17, 200), (2**14, 1000)]


def generate(n, p, kind="plain"):
    """x and y. The kinds are plain, float32, table (κ = 1e3, then offset by 10) and κ=1e8."""
    random = np.random.default_rng(0)
    x = random.standard_normal((n, p))
    if kind in ("table", "κ=1e8"):
        rotation = np.linalg.qr(random.standard_normal((p, p)))[0]
        x = x @ (np.geomspace(1, 1e-8 if kind == "κ=1e8" else 1e-3, p)[:, None] * rotation)
    if kind == "table":
        x += 10
    y = 3 + x @ random.uniform(1, 2, p) + 0.1 * random.standard_normal(n)
    return (x.astype(np.float32), y.astype(np.float32)) if kind == "float32" else (x, y)


def with_ones(x):
    return np.concatenate([np.ones((*x.shape[:-1], 1), x.dtype), x], axis=-1)


@cache
def solution(n, p, kind="plain"):
    """The reference terms of a generated problem, intercept first."""
    x, y = generate(n, p, kind)
    return reference(with_ones(x), y)


def reference(X, y, extra=0.0):
    """The w with XᵀXw = Xᵀy + extra, as two rows whose sum has 17 digits or more.

    Householder QR gives a start, and residuals in double-double arithmetic refine it.
    """
    X, y = np.asarray(X, np.float64), np.asarray(y, np.float64)
    triangle = triangular_factor(np.column_stack([X, y]))
    factor = triangle[:-1, :-1]
    contraction = min(1, np.finfo(float).eps * condition(factor) ** 2)
    high = solve_triangular(factor, triangle[:-1, -1])
    low = np.zeros_like(high)
    for _ in range(30):
        step = cho_solve((factor, False), _normal_residual(X, y, high, low, extra))
        high, low = _two_sum(high, low + step)
        if contraction * np.abs(step).max() <= REFERENCE_ERROR * np.abs(high).max():
            return np.stack([high, low])
    raise ArithmeticError("The reference solution did not converge.")


def triangular_factor(a):
    """R of a QR factorisation, by blocks of rows."""
    triangle, rows = a[:0], max(4096, 16 * a.shape[1])
    for start in range(0, len(a), rows):
        triangle = np.linalg.qr(np.vstack([triangle, a[start : start + rows]]), mode="r")
    return triangle


def condition(factor):
    """κ of the design with columns of unit norm."""
    return np.linalg.cond(factor / np.linalg.norm(factor, axis=0))


def digits(answer, truth):
    """−log₁₀ of the largest relative error of a term, from 0 to 16. `truth` is as `reference`'s."""
    high, low = truth
    return _as_digits(np.abs(((np.asarray(answer, np.float64) - high) - low) / high).max())


def normwise_digits(answer, truth):
    """As `digits`, but relative to the largest entry of a plain array that may hold zeros."""
    return _as_digits(np.abs(np.asarray(answer, np.float64) - truth).max() / np.abs(truth).max())


def _as_digits(error):
    return float(-np.log10(np.clip(np.nan_to_num(error, nan=1), 1e-16, 1))) + 0.0


def _normal_residual(X, y, high, low, extra):
    """Xᵀ(y − X·(high + low)) + extra, to about eps² of its terms."""
    total, carry = np.zeros_like(high) + extra, np.zeros_like(high)
    rows = max(1, 2**15 // X.shape[1])
    for start in range(0, len(X), rows):
        block = X[start : start + rows]
        halves = _split(block)
        fitted, fitted_low = _dot(block, halves, high[None, :], axis=1)
        r, r_low = _two_sum(y[start : start + rows], -fitted)
        r, r_low = _two_sum(r, r_low - fitted_low - block @ low)
        part, part_low = _dot(block, halves, r[:, None], axis=0)
        total, lost = _two_sum(total, part)
        carry += lost + part_low + r_low @ block
    return total + carry


def _dot(a, halves, b, axis):
    """Σ a·b along `axis`, as a high and a low part. NumPy fuses no operations, so this is exact."""
    (a_high, a_low), (b_high, b_low), product = halves, _split(b), a * b
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    # Rounded to a grid this coarse, the products sum without error.
    grid = 2.0 ** np.ceil(np.log2(4 * product.shape[axis] * np.abs(product).max() + 1e-300))
    coarse = (product + grid) - grid
    return _two_sum(coarse.sum(axis), ((product - coarse) + error).sum(axis))


def _split(a):
    """Veltkamp's split into two halves of 26 bits."""
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def _two_sum(a, b):
    total = a + b
    virtual = total - a
    return total, (a - (total - virtual)) + (b - virtual)
