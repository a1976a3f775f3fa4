"""What the fits of other losses must equal. Nothing here uses the package."""

from decimal import Decimal, localcontext

import numpy as np
from scipy.optimize import linprog

DIGITS = 80


def design(x, intercept=True):
    x = np.asarray(x, np.float64).reshape(len(x), -1)
    return np.c_[np.ones(len(x)), x] if intercept else x


def terms(model, intercept=True):
    return np.r_[[model.intercept] * intercept, model.coef].astype(np.float64)


def error_of(found, exact, X, unit=1.0):
    """As in the Accuracy contract, with a constant `unit` in the place of y."""
    sizes, found = np.linalg.norm(X, axis=0), np.asarray(found)
    return np.abs(sizes * (found - exact)).max() / max(*np.abs(sizes * exact), unit * len(X) ** 0.5)


def dummies(groups):
    """Of every level of the first way, and all but the first of each other."""
    ways = np.reshape(groups, (len(groups), -1)).T
    parts = [way[:, None] == np.unique(way)[at > 0 :][None] for at, way in enumerate(ways)]
    return np.hstack(parts).astype(np.float64)


def is_separated(X, y, family):
    """Whether some direction moves rows only towards their own edge, by a linear program."""
    sides = (y == 1) * float(family == "logistic") - (y == 0)
    if not (sides.any() and X.shape[1]):
        return False
    outward, inner = (sides[:, None] * X)[sides != 0], X[sides == 0]
    limits = np.vstack([-outward, outward]), np.repeat([0, 1], len(outward))
    return linprog(-outward.sum(0), *limits, inner, np.zeros(len(inner)), (None, None)).fun < -0.5


def glm_minimum(X, y, family, start, weights=None, offset=None, ridge=0.0):
    """The root of the gradient in 80 digits. It is unique, so `start` decides only the time."""
    with localcontext(prec=DIGITS):
        X, y, w, known, penalty, at = _decimals(X, y, weights, offset, ridge, start)
        for _ in range(30):
            odds = np.array([min(eta, Decimal(10**5)).exp() for eta in X @ at + known])
            mean = odds / (1 + odds) if family == "logistic" else odds
            curvature = mean / (1 + odds) if family == "logistic" else mean
            hessian = X.T @ ((w * curvature)[:, None] * X) + np.diag(penalty)
            step = _solve(hessian, X.T @ (w * (y - mean)) - penalty * at)
            at = at + step
            if max(abs(X @ step)) < Decimal("1e-30"):
                return at.astype(np.float64)
    raise ArithmeticError("start is not near a minimum")


def huber_minimum(X, y, start, sigma, threshold=1.35, given=False, weights=None, ridge=0.0):
    """The terms and σ > 0 at which the gradient is zero, likewise."""
    with localcontext(prec=DIGITS):
        X, y, w, _, penalty, at = _decimals(X, y, weights, None, ridge, start)
        c, sigma = Decimal(float(threshold)), Decimal(float(sigma))
        for _ in range(30):
            u = (y - X @ at) / sigma
            psi, both = np.clip(u, -c, c), np.c_[X, u]
            hessian = both.T @ ((w * (abs(u) <= c))[:, None] * both) / sigma
            hessian[:-1, :-1] += np.diag(penalty)
            pull = np.r_[X.T @ (w * psi) - penalty * at, w @ (psi * psi - 1) / 2]
            step = (
                np.r_[_solve(hessian[:-1, :-1], pull[:-1]), 0] if given else _solve(hessian, pull)
            )
            at, sigma = at + step[:-1], sigma + step[-1]
            if max(abs(both @ step)) < Decimal("1e-30") * sigma:
                return at.astype(np.float64), float(sigma)
    raise ArithmeticError("start is not near a minimum")


def least_absolute(X, y, weights):
    """min Σ weight·|residual|, by a linear program."""
    n, q = X.shape
    cost, equal = np.r_[np.zeros(q), weights, weights], np.c_[X, np.eye(n), -np.eye(n)]
    return linprog(cost, A_eq=equal, b_eq=y, bounds=[(None, None)] * q + [(0, None)] * 2 * n).fun


def _decimals(X, y, weights, offset, ridge, start):
    n, q = X.shape
    weights, offset = np.ones(n) if weights is None else weights, 0.0 if offset is None else offset
    arrays = X, y, weights, np.broadcast_to(offset, n), np.broadcast_to(ridge, q), start
    return [np.vectorize(Decimal, otypes=[object])(np.asarray(a, np.float64)) for a in arrays]


def _solve(matrix, right):
    """Gauss and Jordan's elimination, for a positive definite matrix."""
    rows = np.c_[matrix, right]
    for j in range(len(rows)):
        pivot = rows[j] / rows[j, j]
        rows = rows - rows[:, j, None] * pivot[None]
        rows[j] = pivot
    return rows[:, -1]
