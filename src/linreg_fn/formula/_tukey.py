"""Tukey's test of all pairs among k means: the range of k normals, over an estimate of their σ.

SciPy integrates each value by itself, in a hundredth of a second, and takes a small tail from 1.
"""

import math

import numpy as np
from scipy import special
from scipy.optimize import brentq

from linreg_fn.formula._frames import Floats

# An integrand is cut where it has fallen by this many powers of e, which is below rounding.
_DEPTH = 37
# The trapezoid rule converges geometrically in an integrand's width over its step. The extremes of
# many normals have a width of about 0.3, and the logarithm of their range one of 0.08.
_STEP, _LOG_STEP = 0.1, 0.025
# Here the tail is that of a known σ to ten digits, and a step of the lattice is far above rounding.
_MAX_DF = 1e14


def tukey_tail(t: Floats, k: int, df: float) -> Floats:
    """P(the largest |T| among the pairs > |t|). NaN stays NaN.

    With S² ~ χ²/df and R the range, that is E P(R > q·S) at q = √2·|t|, an integral over log S.
    It is summed on one lattice of log(q·S), so that the values of t share their P(R > ·).
    """
    size, df = np.abs(t), min(df, _MAX_DF)
    tail = np.where(np.isnan(size), np.nan, size == 0)
    inner = np.isfinite(size) & (size > 0)
    log_q = np.log(size[inner])[:, None] + math.log(2) / 2
    # P(R > w) is between the tail of one pair, which falls as exp(−w²/4), and k² times that. With
    # that tail the integrand peaks at S² = df/(df + t²), and falls from there as the density does.
    peak = -np.log(np.hypot(1, size[inner, None] / math.sqrt(df)))
    step, fall = min(_LOG_STEP, 0.5 / math.sqrt(df)), (_DEPTH + 2 * math.log(k)) / df
    around = np.arange(-math.ceil((fall + fall**0.5) / step), math.ceil(fall**0.5 / step) + 1)
    lattice = np.rint((log_q + peak) / step) + around
    points, which = np.unique(lattice, return_inverse=True)
    beyond = _range_tail(np.exp(points * step), k)[which.reshape(lattice.shape)]
    total = (_density(lattice * step - log_q, df) * beyond).sum(axis=1)
    tail[inner] = np.minimum(total / _density(around * step, df).sum(), 1)
    return tail


def tukey_critical(tail: float, k: int, df: float) -> float:
    """The t whose `tukey_tail` is `tail`. It lies between that of one pair and Bonferroni's."""
    single, bound = -special.stdtrit(df, tail / np.array([2, k * (k - 1)]))

    def excess(t: float) -> float:
        return float(tukey_tail(np.array([t]), k, df)[0] / tail - 1)

    return float(brentq(excess, single / 2, 2 * bound, xtol=1e-300, rtol=1e-13))


def _density(u: Floats, df: float) -> Floats:
    """That of log S, as a share of its peak."""
    return np.exp(df * (u - np.expm1(2 * u) / 2))


def _range_tail(w: Floats, k: int) -> Floats:
    """P(R > w): that the largest is at z, and the others are not all within w of it.

    That is k∫φ(z)·Φ(z)ᵏ⁻¹·(1 − (1 − Φ(z − w)/Φ(z))ᵏ⁻¹)dz, whose mass moves to w/2 as w grows.
    """
    total, reach = np.zeros_like(w), math.sqrt(2 * (_DEPTH + math.log(k)))
    with np.errstate(divide="ignore", over="ignore"):
        for shift in np.arange(-reach, reach, _STEP):
            z = w / 2 + shift
            below = special.ndtr(z)
            far = np.minimum(special.ndtr(z - w) / below, 1)
            total -= np.exp(-z * z / 2) * below ** (k - 1) * np.expm1((k - 1) * np.log1p(-far))
    return k * _STEP / math.sqrt(2 * math.pi) * total
