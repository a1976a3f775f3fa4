"""Oracles for sparse and bounded fits: the optimality conditions, and exact enumeration."""

from fractions import Fraction
from itertools import product

import numpy as np
from scipy.optimize import linprog

from exact import products, reduce_rows


def _per_feature(p, *values):
    return [np.broadcast_to(np.asarray(value, float), p) for value in values]


def _equalities(equal, p):
    matrix, target = (np.zeros((0, p)), []) if equal is None else equal
    return np.asarray(matrix, float).reshape(-1, p), np.asarray(target, float).reshape(-1)


def violation(
    coef,
    offset,
    x,
    y,
    *,
    lasso=0,
    lower=-np.inf,
    upper=np.inf,
    equal=None,
    ridge=0,
    weights=None,
    intercept=True,
):
    """How far the optimality conditions are from holding, in eps of the size of their terms.

    Rounding the exact solution leaves about 1. A coefficient outside its bounds gives inf.
    """
    eps, p = np.finfo(np.asarray(coef).dtype).eps, len(coef)
    lasso, lower, upper, ridge = _per_feature(p, lasso, lower, upper, ridge)
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    live, coef = weights > 0, np.asarray(coef, float)
    if not np.all((lower <= coef) & (coef <= upper)):
        return np.inf
    a = np.column_stack([np.ones(len(y)), x, y])[live].astype(np.longdouble)
    a *= np.sqrt(weights[live, None].astype(np.longdouble))
    terms = np.concatenate([[-float(offset)], -coef, [1]])
    norms = np.sqrt((a * a).sum(axis=0) + np.pad(ridge, 1))
    size = norms @ np.abs(terms) or 1
    unit = np.where(norms > 0, norms, 1)[:-1] * size
    descent = a[:, :-1].T @ (a @ terms) - np.pad(ridge * coef, (1, 0))
    of_intercept = abs(descent[0]) / unit[0] if intercept else 0

    # What a step up, and a step down, would gain.
    up = (descent[1:] - np.where(coef < 0, -lasso, lasso) / 2) / unit[1:]
    down = (np.where(coef > 0, lasso, -lasso) / 2 - descent[1:]) / unit[1:]
    gains = np.concatenate([up[coef < upper], down[coef > lower]])
    matrix, target = _equalities(equal, p)
    if not (len(target) and len(gains)):
        return float(max(of_intercept, gains.max(initial=0)) / eps)

    missed = np.abs(matrix @ coef - target).sum() / ((np.abs(matrix) @ np.abs(coef)).sum() or 1)
    normals = matrix.T / unit[1:, None]
    free = (lower < coef) & (coef < upper)
    guess = np.linalg.lstsq(normals[free].astype(float), up[free].astype(float))[0]
    normals = np.concatenate([normals[coef < upper], -normals[coef > lower]])
    gains = min(gains, gains - normals @ guess, key=np.max)
    normals /= np.abs(normals).max(axis=0) + 1e-300
    for _ in range(3):  # The multipliers that leave the least gain. Each round adds digits.
        scale = max(gains.max(), eps)
        rows = np.column_stack([-normals, -np.ones(len(gains))]).astype(float)
        bounds = [(None, None)] * len(target) + [(0, None)]
        right = np.minimum(-gains / scale, 1e6).astype(float)
        best = linprog(np.eye(len(bounds))[-1], rows, right, bounds=bounds)
        gains = gains - normals @ (best.x[:-1] * scale)
    return float(max(of_intercept, gains.max(), missed) / eps)


def best_of_all_patterns(
    x,
    y,
    *,
    lasso=0,
    lower=-np.inf,
    upper=np.inf,
    equal=None,
    ridge=0,
    weights=None,
    intercept=True,
):
    """Every minimiser that is a vertex of the set of them, as fractions, with the intercept first.

    Each feature is at a kink, or free on one side of zero. Each such pattern has linear equations.
    """
    p = np.shape(x)[1]
    lasso, lower, upper, ridge = _per_feature(p, lasso, lower, upper, ridge)
    matrix, target = _equalities(equal, p)
    gram = np.array(products(np.column_stack([np.ones(len(y)), x, y]), weights), object)
    gram[range(1, p + 1), range(1, p + 1)] += [Fraction(value) for value in ridge]
    halves = np.array([Fraction(0)] + [Fraction(value) / 2 for value in lasso])
    equalities = [[0, *map(Fraction, row)] for row in np.column_stack([matrix, target])]

    def choices(j):
        kinks = {lower[j], upper[j], 0.0 if lasso[j] else np.inf} - {-np.inf, np.inf}
        return [("at", Fraction(kink)) for kink in kinks] + [("free", 1), ("free", -1)][
            : 1 + bool(lasso[j])
        ]

    found, q = {}, len(target)
    first = [("free", 1) if intercept else ("at", Fraction(0))]
    for pattern in product(first, *map(choices, range(p))):
        system = [[*row[:-1], *[0] * q, row[-1]] for row in equalities]
        for j, (kind, value) in enumerate(pattern):
            normal = [row[j] for row in equalities]
            free = [*gram[j, :-1], *normal, gram[j, -1] - value * halves[j]]
            held = [*(int(i == j) for i in range(p + 1 + q)), value]
            system.append(free if kind == "free" else held)
        rows, pivots = reduce_rows([list(map(Fraction, row)) for row in system])
        if p + 1 + q in pivots:
            continue
        values = dict(zip(pivots, (row[-1] for row in rows), strict=True))
        w = np.array([values.get(j, Fraction(0)) for j in range(p + 1)])
        if all(low <= value <= high for low, value, high in zip(lower, w[1:], upper, strict=True)):
            terms = np.append(-w, 1)
            found[tuple(w)] = terms @ gram @ terms + 2 * halves @ np.abs(w)
    least = min(found.values(), default=None)
    return [w for w, objective in found.items() if objective == least]


def undetermined(coef, x, y, *, weights=None, intercept=True, ridge=0, lasso=0, **limits):
    """The features in which the minimisers differ, given one of them, for small integer data.

    They all have its fit, its ridge terms and its lasso term, so they form a polyhedron. Linear
    programs in the coefficients and their magnitudes find its extent along each axis.
    """
    p, coef = len(coef), np.asarray(coef, float)
    bounds = limits.get("lower", -np.inf), limits.get("upper", np.inf)
    ridge, lasso, lower, upper = _per_feature(p, ridge, lasso, *bounds)
    live = np.asarray(x, float)[slice(None) if weights is None else weights > 0]
    eye, zeros = np.eye(p), np.zeros(p)
    same = np.vstack(
        [live - live[0] * intercept, eye[ridge > 0], _equalities(limits.get("equal"), p)[0]]
    )
    below = np.block([[eye, -eye], [-eye, -eye], [zeros, lasso]])
    program = (
        *(below, np.r_[zeros, zeros, lasso @ np.abs(coef)]),
        *(np.hstack([same, 0 * same]), same @ coef),
        [*zip(np.maximum(lower, coef - 1), np.minimum(upper, coef + 1), strict=True)]
        + [(0, None)] * p,
    )
    ends = [[linprog(np.r_[side * axis, zeros], *program).fun for side in (1, -1)] for axis in eye]
    return -np.sum(ends, axis=1) > 1e-6
