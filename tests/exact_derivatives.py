"""Generated problems, and their derivatives in rational arithmetic."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from exact import reduce_rows

# The solution of least norm is the limit of a vanishing ridge, and so are its derivatives.
VANISHING = Fraction(1, 2**400)
DUMMIES = 3

rational = np.frompyfunc(lambda value: Fraction(float(value)), 1, 1)


class Data(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    ridge: np.ndarray


class Case(NamedTuple):
    """A problem, a change of its data, and a loss probe·coef.

    Only the `moving` columns change, so that the rank stays as it is.
    """

    data: Data
    tangent: Data
    probe: np.ndarray
    moving: np.ndarray

    @property
    def units(self):
        """The norms of the columns, with their ridge."""
        x, _, weights, ridge = (a.astype(float) for a in self.data)
        norms = np.sqrt(weights @ x**2 + ridge)
        return np.where(norms > 0, norms, 1)


def draw(seed, n, p, dtype, ridges):
    """Any number of live rows × units × weights × dummies, and ridges over 36 decades.

    `ridges` is "none", "scalar" or "per feature".
    """
    rng = np.random.default_rng(seed)
    decades = 3 if dtype == np.float32 else 7
    x, moving = rng.normal(size=(n, p)), np.ones(p, bool)
    weights = 10 ** rng.uniform(-1, 1, n) if rng.random() < 0.5 else np.ones(n)
    weights[rng.permutation(n)[: rng.choice([0, rng.integers(n - 1), n - 3])]] = 0
    if n > p and rng.random() < 0.3:
        # One column is the sum of the dummies, and with an intercept so is that.
        x[:, :DUMMIES], x[:, DUMMIES] = np.eye(DUMMIES)[np.arange(n) % DUMMIES], 1
        weights[weights == 0], moving[: DUMMIES + 1] = 1, False
    elif rng.random() < 0.3:
        x += 10 * rng.normal(size=p)
    units = 2.0 ** np.round(rng.choice([0, 1, 3.3, 7]) * decades * rng.uniform(-1, 1, p))
    y_unit = 10 ** rng.uniform(-2, 2)
    ridge = 10 ** np.array(rng.uniform(*rng.choice([(-32, 4), (-5 * decades, 2)])))
    ridge = np.array(ridge * (ridges != "none"))
    if ridges == "per feature":
        ridge = ridge * 10 ** rng.uniform(-2, 2, p) * (rng.random(p) < rng.choice([0.5, 0.8, 1]))
    data = Data(x * units, rng.normal(size=n) * y_unit, weights, ridge)
    sizes = units * moving, y_unit, weights, ridge
    tangent = Data(*(rng.normal(size=a.shape) * size for a, size in zip(data, sizes, strict=True)))
    data, tangent = (Data(*(np.asarray(a, dtype) for a in each)) for each in (data, tangent))
    case = Case(data, tangent, rng.normal(size=p), moving)
    return case._replace(probe=(case.probe * case.units).astype(dtype))


def derivatives(case, intercept, rounding=0.0):
    """The tangent of coef for each input, and the gradient of the loss in each.

    With `rounding`, they are those of data that are changed at random by that share.
    """
    rng = np.random.default_rng(0)

    def read(a, changed=True):
        return rational(a) * (1 + rational(rounding * changed * rng.choice([-1, 1], np.shape(a))))

    (x, y, weights, ridge), first = case.data, int(intercept)
    x, y, weights, probe = read(x, case.moving), read(y), read(weights), read(case.probe)
    dx, dy, dweights, dridge = map(read, case.tangent)
    ridge = np.broadcast_to(rational(ridge), x.shape[1])
    a = np.hstack([rational(np.ones((len(x), first))), x])
    gram = a.T * weights @ a + np.diag([0] * first + [each or VANISHING for each in ridge])
    rows, _ = reduce_rows(np.hstack([gram, rational(np.eye(len(gram)))]))
    inverse = np.array(rows)[:, len(gram) :]
    terms = inverse @ (a.T @ (weights * y))
    w, r, inverse = terms[first:], y - a @ terms, inverse[first:]
    gain, free = inverse @ a.T, inverse[:, first:]
    forward = Data(
        free @ (dx.T @ (weights * r)) - gain @ (weights * (dx @ w)),
        gain @ (weights * dy),
        gain @ (dweights * r),
        -free @ (dridge * w),
    )
    u, z = probe @ free, probe @ gain
    of_ridge = -u * w * (ridge > 0)
    reverse = Data(
        np.outer(weights * r, u) - np.outer(weights * z, w),
        weights * z,
        z * r * (weights > 0),
        of_ridge if case.data.ridge.ndim else np.array(of_ridge.sum()),
    )
    return forward, reverse, w


def comparable(case, forward, reverse):
    """Each derivative as floats, in units in which its entries are alike."""
    units, data = case.units, case.data
    sizes = units * case.moving, 1, data.weights, data.ridge
    found = {f"jvp in {name}": (a, units) for name, a in zip(Data._fields, forward, strict=True)}
    for name, a, size in zip(Data._fields, reverse, sizes, strict=True):
        found[f"grad in {name}"] = a, size
    return {
        name: np.where(np.asarray(size) > 0, a, 0).astype(float) * size
        for name, (a, size) in found.items()
    }


class Expected(NamedTuple):
    """A derivative's exact entries, the error that the manual explains, ‖coef‖ and (κ·eps)²."""

    truth: np.ndarray
    error: float
    size: float
    left: float


def expectations(case, intercept):
    """What is `Expected` of each derivative."""
    eps, (_, _, weights, ridge) = float(np.finfo(case.probe.dtype).eps), case.data
    *exact, w = derivatives(case, intercept)
    exact = comparable(case, *exact)
    rounded = comparable(case, *derivatives(case, intercept, eps)[:2])
    size = np.abs(w.astype(float) * case.units).max()

    # A quarter of the digits may go unrefined. Refinement leaves (κ·eps)² where columns depend on
    # others in many rows, or where some ridges are zero or lost and others are not.
    share, scaled = eps**0.75 / 4, ridge / case.units**2
    left = eps**2 / np.min(scaled, where=scaled > eps**2, initial=1)
    if not case.moving.all() or np.any(scaled < (200 * eps) ** 2):
        share += left / 10
    # Some derivatives vanish with the residual. That has the rounding of the fit, or in twice the
    # precision its square, where only the ridge keeps it from zero.
    few = np.count_nonzero(weights) < len(w) and ridge.all()
    floors = {"weights": eps**2 if few else eps, "ridge": 0 if ridge.all() else eps}
    expected = {}
    for name, truth in exact.items():
        own = share + left**0.5 * (name.endswith("ridge") and not case.moving.all()) / 10
        error = own * np.abs(truth).max() + np.abs(rounded[name] - truth).max()
        error += floors.get(name.split()[-1], 0) * size
        expected[name] = Expected(truth, error, size, left)
    return expected
