"""Exact least squares in integers: the oracle that the solver is tested against."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np


class Truth(NamedTuple):
    """The exact solution for the stored floats, with any intercept first.

    Where it is not unique, `numerators / denominator` is the one whose coefficients have the least
    norm. `leftover` is the least share of a column's norm that the others leave, or 0.
    """

    numerators: list[int]
    denominator: int
    rank: int
    estimable: np.ndarray
    leftover: float


class Measured(NamedTuple):
    """Each term's error by the contract, the design's scaled singular values, and ‖r‖/‖y‖.

    `drift` is the norm of the error in the fitted values, over the same size as the terms' errors.
    """

    errors: np.ndarray
    singular_values: np.ndarray
    misfit: float
    drift: float


def _integers(a):
    """Integers and a shift for each column, with a = integers / 2^shift."""
    mantissas, exponents = np.frexp(np.asarray(a, float))
    whole = np.ldexp(mantissas, 53).astype(np.int64)
    spare = np.frexp(whole & -whole)[1].clip(min=1) - 1  # Trailing zeros would only cost time.
    exponents = exponents - 53 + spare
    lowest = np.min(exponents, axis=0, where=whole != 0, initial=2**20)
    lowest = np.where(whole.any(axis=0), lowest, 0)
    return (whole >> spare).astype(object) << (exponents - lowest).clip(min=0), -lowest


def _gram(a, weights):
    """Integers g and shifts s, with (aᵀ·diag(weights)·a)ᵢⱼ = gᵢⱼ / 2^(sᵢ + sⱼ)."""
    whole, shifts = _integers(a)
    if weights is None:
        return whole.T.dot(whole), shifts
    w, shift = _integers(weights)
    shift = int(shift)
    return (whole.T * (w << shift % 2)).dot(whole), shifts + (shift + 1) // 2


def products(a, weights=None):
    """aᵀ·diag(weights)·a, exactly, as rows of fractions."""
    gram, shifts = _gram(a, weights)
    units = np.array([Fraction(2) ** -int(shift) for shift in shifts])
    return (gram * np.outer(units, units)).tolist()


def reduce_rows(rows):
    """The reduced row echelon form without its zero rows, and its pivot columns."""
    rows, pivots = [list(row) for row in rows], []
    for j in range(len(rows[0])):
        top = len(pivots)
        i = next((i for i in range(top, len(rows)) if rows[i][j]), None)
        if i is None:
            continue
        rows[top], rows[i] = rows[i], rows[top]
        lead = rows[top] = [value / rows[top][j] for value in rows[top]]
        for i, row in enumerate(rows):
            if i != top and row[j]:
                rows[i] = [a - row[j] * b for a, b in zip(row, lead, strict=True)]
        pivots.append(j)
    return rows[: len(pivots)], pivots


def _sweep(rows, count):
    """Gauss-Jordan without fractions (Bareiss) on the first columns of a Gram matrix, in place.

    Returns the independent columns B and det G_BB. Over that, the rows of B end as G_BB⁻¹ in the
    columns of B, and elsewhere as the coefficients of each column's regression on B.
    """
    basic, determinant = [], 1
    for j in range(count):
        lead, pivot = rows[j], rows[j][j]
        if pivot == 0:
            continue
        for i, row in enumerate(rows[:count]):
            if i != j:
                by = row[j]
                rows[i] = [
                    (a * pivot - by * b) // determinant for a, b in zip(row, lead, strict=True)
                ]
                rows[i][j] = -by
        lead[j], determinant = determinant, pivot
        basic.append(j)
    return basic, determinant


def truth(x, y, weights=None, ridge=0.0, intercept=False):
    """All that exact arithmetic says of a problem."""
    first, p = int(intercept), np.shape(x)[1]
    q, a = first + p, np.column_stack([np.ones((len(x), first)), x, y])
    if weights is not None:
        live = np.asarray(weights) > 0
        a, weights = a[live], np.asarray(weights)[live]
    gram, shifts = _gram(a, weights)
    shifts = shifts.tolist()
    for j, penalty in enumerate(np.broadcast_to(np.asarray(ridge, float), p), start=first):
        if penalty:
            scaled = Fraction(penalty) * Fraction(4) ** shifts[j]
            more = scaled.denominator.bit_length() // 2
            gram[j] <<= more
            gram[:, j] <<= more
            gram[j, j] += int(scaled * 4**more)
            shifts[j] += more
    rows = gram[:q].tolist()
    basic, denominator = _sweep(rows, q)

    # Each term in the caller's units is its integer times 2^(shift − the output's shift).
    lowest = min(shifts)
    units = np.array([1 << shift - lowest for shift in shifts], dtype=object)
    w = np.array([rows[i][q] if i in basic else 0 for i in range(q)], dtype=object) * units[:q]
    if len(basic) == q:
        shares = [denominator / (rows[j][j] * gram[j, j]) for j in basic]
        return Truth(
            list(w), denominator * units[q], q, np.ones(q, bool), min(shares, default=1) ** 0.5
        )

    # The shortest solution is what is left of w's coefficients after regression on the null space.
    dependent = [j for j in range(q) if j not in basic]
    null = [
        [rows[i][j] if i in basic else -denominator * (i == j) for j in dependent] for i in range(q)
    ]
    null = np.array(null, dtype=object) * units[:q, None]
    rows = null[first:].T.dot(np.column_stack([null, w])[first:]).tolist()
    _, determinant = _sweep(rows, len(dependent))
    w = w * determinant - null.dot(np.array([row[-1] for row in rows], dtype=object))
    estimable = np.all(null == 0, axis=1)
    return Truth(list(w), denominator * determinant * units[q], len(basic), estimable, 0.0)


def solve(x, y, weights=None, ridge=0.0, intercept=False):
    """The terms of `truth`, as fractions."""
    found = truth(x, y, weights, ridge, intercept)
    return [Fraction(numerator, found.denominator) for numerator in found.numerators]


def design(x, weights=None, ridge=0.0, intercept=False):
    """The design of the Accuracy contract: weighted live rows, the ones column, the ridge rows."""
    x = np.asarray(x, float)
    weights = np.ones(len(x)) if weights is None else np.asarray(weights, float)
    first, p, live = int(intercept), x.shape[1], weights > 0
    rows = np.column_stack([np.ones((len(x), first)), x])[live] * np.sqrt(weights[live])[:, None]
    roots = np.sqrt(np.broadcast_to(np.asarray(ridge, float), p))
    return np.vstack([rows, np.column_stack([np.zeros((p, first)), np.diag(roots)])])


def compare(w, found, x, y, weights=None, ridge=0.0, intercept=False):
    """How `w`, with any intercept first, compares with the `truth` that was `found`."""
    both = design(
        np.column_stack([x, y]),
        weights,
        np.append(np.broadcast_to(ridge, np.shape(x)[1]), 0),
        intercept,
    )
    a, b, norms = both[:-1, :-1], both[:-1, -1], np.hypot.reduce(both, axis=0)
    norms, y_norm, d = norms[:-1], norms[-1], found.denominator
    exact = np.array([numerator / d for numerator in found.numerators])
    ratios = (float(term).as_integer_ratio() for term in np.asarray(w))
    gaps = [(u * d - n * v) / (v * d) for (u, v), n in zip(ratios, found.numerators, strict=True)]
    size = max(np.max(np.abs(norms * exact)), y_norm) or 1.0
    values = np.linalg.svd(a / np.where(norms > 0, norms, 1), compute_uv=False)
    misfit = np.hypot.reduce(b - a @ exact) / (y_norm or 1.0)
    return Measured(np.abs(norms * gaps) / size, values, misfit, np.hypot.reduce(a @ gaps) / size)


def measure(w, x, y, weights=None, ridge=0.0, intercept=False, terms=slice(None)):
    """The contract's error of `w` (any intercept first) over `terms`, κ, and ‖r‖/‖y‖."""
    problem = x, y, weights, ridge, intercept
    errors, values, misfit, _ = compare(w, truth(*problem), *problem)
    kappa = values[0] / values[-1] if values[-1] > 0 and len(values) == len(errors) else np.inf
    return np.max(errors[terms], initial=0), kappa, misfit
