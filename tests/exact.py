"""Exact rational least squares: the oracle that the solver is tested against."""

from fractions import Fraction

import numpy as np


def _integers(column):
    """Floats as Python integers over one common denominator."""
    mantissas, exponents = np.frexp(np.asarray(column, float))
    lowest = min(int(exponents.min()) - 53, 0)
    whole = np.ldexp(mantissas, 53).astype(np.int64).astype(object)
    return whole << (exponents - 53 - lowest).astype(object), 1 << -lowest


def products(a, weights=None):
    """aᵀ·diag(weights)·a, exactly, as rows of fractions."""
    columns = [_integers(column) for column in np.asarray(a).T]
    w, w_denominator = (1, 1) if weights is None else _integers(weights)
    weighted = [(w * u, w_denominator * d) for u, d in columns]
    return [[Fraction(u.dot(v), d * e) for v, e in columns] for u, d in weighted]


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


def solve(x, y, weights=None, ridge=0.0, intercept=False):
    """The exact solution for the stored floats, as fractions, with any intercept first.

    Where it is not unique, this is the one whose coefficients have the least norm.
    """
    x, y = np.asarray(x, float), np.asarray(y, float)
    if weights is not None:
        live = np.asarray(weights) > 0
        x, y, weights = x[live], y[live], np.asarray(weights)[live]
    first, p = int(intercept), x.shape[1]
    system = products(np.column_stack([np.ones((len(x), first)), x, y]), weights)[:-1]
    for j, penalty in enumerate(np.broadcast_to(ridge, p), start=first):
        system[j][j] += Fraction(float(penalty))
    rows = np.array(reduce_rows(system)[0] or np.zeros((0, first + p + 1)), dtype=object)
    c, z = rows[first:, first:-1], rows[first:, -1]
    if len(c) == p:
        coef = z
    elif len(c) == 0:
        coef = np.array([Fraction(0)] * p)
    else:
        dual = reduce_rows(np.column_stack([c.dot(c.T), z]))[0]
        coef = c.T.dot([row[-1] for row in dual])
    return [row[-1] - row[1:-1].dot(coef) for row in rows[:first]] + list(coef)


def design(x, weights=None, ridge=0.0, intercept=False):
    """The design of the Accuracy contract: weighted live rows, the ones column, the ridge rows."""
    x = np.asarray(x, float)
    weights = np.ones(len(x)) if weights is None else np.asarray(weights, float)
    first, p, live = int(intercept), x.shape[1], weights > 0
    rows = np.column_stack([np.ones((len(x), first)), x])[live] * np.sqrt(weights[live])[:, None]
    roots = np.sqrt(np.broadcast_to(np.asarray(ridge, float), p))
    return np.vstack([rows, np.column_stack([np.zeros((p, first)), np.diag(roots)])])


def measure(w, x, y, weights=None, ridge=0.0, intercept=False, terms=slice(None)):
    """The contract's error of `w` (any intercept first) over `terms`, κ, and ‖r‖/‖y‖."""
    truth = solve(x, y, weights, ridge, intercept)
    a = design(x, weights, ridge, intercept)
    b = np.zeros(len(a))
    b[: len(a) - np.shape(x)[1]] = design(np.asarray(y)[:, None], weights)[:-1, 0]
    norms, y_norm = np.hypot.reduce(a, axis=0), np.hypot.reduce(b)
    gaps = np.array([float(Fraction(float(u)) - v) for u, v in zip(w, truth, strict=True)])
    truth = np.array(truth, float)
    size = max(np.max(np.abs(norms * truth)), y_norm) or 1.0
    error = np.max(np.abs(norms * gaps)[terms], initial=0) / size
    kappa = np.linalg.cond(a / np.where(norms > 0, norms, 1))
    return error, kappa, np.hypot.reduce(b - a @ truth) / (y_norm or 1.0)
