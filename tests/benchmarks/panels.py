"""Panels of workers and firms, whose slopes are known exactly."""

import numpy as np

ROWS, ROWS_A_WORKER = 10**6, 10
SLOPES = np.array([1.0, -2.0, 3.0])


def firms_at_random(worker, random):
    return random.integers(0, 1000, len(worker))


def firms_in_a_ring(worker, random):
    """20 workers a firm. One row in ten is at a firm up to 50 places away."""
    home, n = worker // 20, len(worker)
    away = np.where(random.random(n) < 0.1, random.integers(-50, 51, n), 0)
    return (home + away) % (home[-1] + 1)


def make_panel(n, firms):
    """x, y and groups, with no error term. On a grid of 2⁻¹⁰ y is exact, so `SLOPES` are too.

    No temporary array is larger than a column, which would hide part of a fit's peak.
    """
    random = np.random.default_rng(0)
    groups, x, y = np.empty((n, 2), int), np.empty((n, len(SLOPES))), np.zeros(n)
    groups[:, 0] = np.arange(n) // ROWS_A_WORKER
    groups[:, 1] = firms(groups[:, 0], random)

    def normal(size):
        return np.round(1024 * random.standard_normal(size)) / 1024

    for codes in groups.T:
        y += normal(codes.max() + 1)[codes]
    for column in x.T:
        column[:] = normal(n) + y
    y += x @ SLOPES
    return x, y, groups
