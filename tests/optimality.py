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


def _stationary_points(
    x,
    y,
    near=None,
    *,
    lasso=0,
    lower=-np.inf,
    upper=np.inf,
    equal=None,
    ridge=0,
    weights=None,
    intercept=True,
):
    """The solution of each pattern that is within the bounds, and whether it is a minimum.

    Each feature is at a kink, or free on one side of zero. Each such pattern has linear equations.
    Those most like the pattern of the coefficients `near` come first.
    """
    p = np.shape(x)[1]
    lasso, lower, upper, ridge = _per_feature(p, lasso, lower, upper, ridge)
    rows = np.column_stack(_equalities(equal, p))
    gram = np.array(products(np.column_stack([np.ones(len(y)), x, y]), weights), object)
    gram[range(1, p + 1), range(1, p + 1)] += [Fraction(value) for value in ridge]
    halves = np.array([Fraction(0)] + [Fraction(value) / 2 for value in lasso])
    equalities = np.array([[0, *map(Fraction, row)] for row in rows], object).reshape(-1, p + 2)
    kinks = [
        {low, high, 0.0 if penalty else np.inf} - {-np.inf, np.inf}
        for low, high, penalty in zip(lower, upper, lasso, strict=True)
    ]

    def choices(j):
        sides = [1, -1] if lasso[j] else [1]
        return [("at", Fraction(kink)) for kink in kinks[j]] + [("free", side) for side in sides]

    def distance(pattern):
        return sum(
            value != given if kind == "at" else given in own or (penalty and value * given < 0)
            for (kind, value), given, own, penalty in zip(
                pattern[1:], map(float, near), kinks, lasso, strict=True
            )
        )

    first, q = [("free", 1) if intercept else ("at", Fraction(0))], len(rows)
    patterns = product(first, *map(choices, range(p)))
    for pattern in patterns if near is None else sorted(patterns, key=distance):
        free = [j for j, (kind, _) in enumerate(pattern) if kind == "free"]
        terms = np.array([-value if kind == "at" else 0 for kind, value in pattern] + [1], object)
        system = [[*row[free], *[0] * q, row @ terms] for row in equalities] + [
            [*gram[j, free], *equalities[:, j], gram[j] @ terms - pattern[j][1] * halves[j]]
            for j in free
        ]
        reduced, pivots = reduce_rows([list(map(Fraction, row)) for row in system] or [[0]])
        if len(free) + q in pivots:
            continue
        unknowns = np.zeros(len(free) + q, object)
        unknowns[pivots] = [row[-1] for row in reduced]
        terms[free] = -unknowns[: len(free)]
        w = -terms[:-1]
        if all(low <= value <= high for low, value, high in zip(lower, w[1:], upper, strict=True)):
            descent = (gram @ terms - unknowns[len(free) :] @ equalities)[1:-1]
            up = (descent > np.where(w[1:] < 0, -halves[1:], halves[1:])) & (w[1:] < upper)
            down = (descent < np.where(w[1:] > 0, halves[1:], -halves[1:])) & (w[1:] > lower)
            yield tuple(w), terms @ gram @ terms + 2 * halves @ np.abs(w), not np.any(up | down)


def best_of_all_patterns(x, y, **options):
    """Every minimiser that is a vertex of the set of them, as fractions, the intercept first."""
    found = {w: objective for w, objective, _ in _stationary_points(x, y, **options)}
    least = min(found.values(), default=None)
    return [w for w, objective in found.items() if objective == least]


def exact_minimum(x, y, near, **options):
    """One minimiser, or None if the problem is infeasible. `near` only shortens the search."""
    return next((w for w, _, optimal in _stationary_points(x, y, near, **options) if optimal), None)


def worst_equality(coef, equal):
    """The most that any equality is missed by, in eps of the size of its own terms."""
    matrix, target = _equalities(equal, len(coef))
    values = [*map(Fraction, np.asarray(coef, float)), -1]
    terms = [np.multiply([*map(Fraction, row)], values) for row in np.c_[matrix, target]]
    shares = [abs(sum(row)) / (sum(abs(row)) or 1) for row in terms]
    return float(max(shares, default=0)) / float(np.finfo(np.asarray(coef).dtype).eps)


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
