"""Small panels of one shape, and the regression on their dummies in exact arithmetic."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

import exact

N, COUNTS = 60, (6, 10, 3)


class Panel(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    groups: np.ndarray
    weights: np.ndarray

    @property
    def counts(self):
        return COUNTS[: self.groups.shape[1]]

    @property
    def dummies(self):
        ways = zip(self.counts, self.groups.T, strict=True)
        return np.hstack([np.eye(count, dtype=self.x.dtype)[codes] for count, codes in ways])

    @property
    def options(self):
        return {"weights": self.weights, "num_groups": self.counts}

    def astype(self, dtype):
        floats = {name: getattr(self, name).astype(dtype) for name in ("x", "y", "z", "weights")}
        return self._replace(**floats)


def make_panel(seed=0, ways=2, disconnected=True, masked=True):
    """Unbalanced and weighted. If disconnected, even and odd levels of two ways never meet."""
    rng = np.random.default_rng(seed)
    groups = np.column_stack([(count * rng.random(N) ** 1.5).astype(int) for count in COUNTS])
    if disconnected:
        groups[:, 1] += groups[:, 0] % 2 - groups[:, 1] % 2
    groups = groups[:, :ways]
    z = rng.normal(size=(N, 3))
    x = z[:, :2] + [0, 1] * (z[:, 2:] + rng.normal(size=(N, 1)) + groups[:, :1])
    y = x @ [2, -1] + rng.normal(size=N) + 10 * np.sin(groups).sum(1)
    weights = 10 ** rng.uniform(-1, 1, N) * ((rng.random(N) > 0.1) if masked else 1)
    return Panel(x, y, z, groups, weights)


panels = st.builds(
    make_panel, st.integers(0, 2**32), st.integers(1, 3), st.booleans(), st.booleans()
)


def fractions(a):
    return np.vectorize(Fraction, [object])(np.asarray(a, float))


def exact_residual(a, design, weights):
    """`a` less its fit on `design`, rounded once."""
    coef = exact.solve(design, a, weights)
    return (fractions(a) - fractions(design).dot(coef)).astype(float)


def exact_two_stages(x, y, z, weights):
    """(XᵀWZ·Π)⁻¹·ΠᵀZᵀWy, where Π is the fit of X on Z. Both hold any ones or dummies."""
    m = z.shape[1]
    sums = np.array(exact.products(np.column_stack([z, x, y]), weights)[:m], object)
    first = np.array(exact.reduce_rows(sums)[0], object)[:, m:-1]
    rows, _ = exact.reduce_rows(first.T.dot(sums[:, m:]))
    return np.array([row[-1] for row in rows], float)


def independent(design, weights):
    """A basis among the columns of `design`, on its live rows."""
    return design[:, exact.reduce_rows(exact.products(design, weights))[1]]


def assert_close(actual, expected, eps=200):
    """Within `eps` units of the dtype's eps, relative to the largest entry."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    limit = eps * np.finfo(actual.dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=limit, equal_nan=False)
