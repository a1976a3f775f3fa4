"""Generated problems for the lasso, bounds and the ridge path, and the error of their fits."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import exact

# Every comparison allows this many eps of the size of its terms: the Accuracy contract's figure.
THRESHOLD = 100
# One shape, since the portable engine compiles for each.
N, P = 12, 3
# Rows that are always live. They keep the design of full rank, even without any one of them.
ANCHORS = 20 * np.vstack([np.eye(P), -np.eye(P)])


class Problem(NamedTuple):
    """Small integers in units of powers of two, which either dtype holds exactly."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    units: np.ndarray

    def astype(self, dtype):
        return Problem(*(array.astype(dtype) for array in self))

    def rows(self, index):
        return Problem(self.x[index], self.y[index], self.weights[index], self.units)

    def with_repeats(self):
        """Two forms of the same data: a row of weight 2 beside a dead one, and that row twice."""
        weighted = self._replace(weights=np.r_[2, self.weights[1:-1], 0])
        repeated = self._replace(weights=np.r_[1, self.weights[1:]]).rows([*range(N - 1), 0])
        return weighted._replace(y=np.r_[self.y[:-1], np.nan]), repeated

    def error(self, found, expected, ridge=0.0):
        """The Accuracy contract's error of the terms `found`, in eps of their dtype."""
        expected = np.asarray(expected, float)
        norms = np.linalg.norm(exact.design(self.x, self.weights, ridge, intercept=True), axis=0)
        y_norm = np.linalg.norm(exact.design(self.y[:, None], self.weights))
        size = max(np.max(np.abs(norms * expected)), y_norm) or 1.0
        return np.max(np.abs(norms * (found - expected))) / size / np.finfo(found.dtype).eps


def terms(model):
    """The intercept and the coefficients of a fit, or a row of them for each point of a path."""
    return np.concatenate([np.asarray(model.intercept)[..., None], model.coef], axis=-1)


def each(shape, elements):
    return arrays(np.float64, shape, elements=elements, fill=st.nothing())


def whole(shape, largest):
    return each(shape, st.integers(-largest, largest))


def powers_of_two(shape, largest):
    return whole(shape, largest).map(np.exp2)


def penalties(shape):
    """From none to one that leaves no feature in the model."""
    return each(shape, st.sampled_from([64.0, 0.0, 0.125, 3.0, 500.0, 2048.0, 1e6]))


orders = st.permutations(range(N))


@st.composite
def problems(draw):
    free = N - len(ANCHORS)
    x = np.vstack([ANCHORS, draw(whole((free, P), 30))]) + draw(whole(P, 50))
    y = x @ draw(whole(P, 3)) + draw(whole(N, 40))
    weights = np.r_[np.ones(len(ANCHORS)), draw(each(free, st.sampled_from([1, 0, 0.5, 3])))]
    units = draw(powers_of_two(P, 10))
    return Problem(x * units, y, weights, units)
