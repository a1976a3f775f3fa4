"""Effects with features and weights in units of their own, and with more features than rows."""

import tracemalloc

import numpy as np
import pytest

import exact
import linreg_fn as lr
from panel.support import assert_close, exact_residual, independent

pytestmark = pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")

# In eps: the Accuracy contract's figure.
THRESHOLD = 100
COUNTS = (4, 3)
TALL, WIDE = (20, 4), (8, 9)


def mixed_panel(seed, n, p, dtype):
    """x, y, groups, weights and a ridge. Some features are twins, up to the effects."""
    rng = np.random.default_rng(seed)
    single = dtype == np.float32

    def powers(most, *shape):
        return 2.0 ** np.round(rng.choice([0, 0.3, 1]) * most * rng.uniform(-1, 1, shape))

    groups = rng.integers(0, COUNTS, (n, 2)) * [1, rng.integers(2)]
    x, y = rng.integers(-64, 65, (n, p)) * 1.0, rng.normal(size=n) + groups.sum(1)
    if rng.integers(2):
        x[:, 1] = x[:, 0] - rng.integers(2) * x[:, 2] + 9 * groups.sum(1)
    weights, units = powers(8 if single else 20, n), powers(20 if single else 60, p)
    if rng.integers(4) == 0:
        weights[n // 2 :] = 0
    ridge = (
        10 ** rng.uniform(-22, 8) * rng.choice(units) ** 2 * (rng.random(p) > rng.choice([0, 0.3]))
    )
    ridge = np.where(ridge > 1e-30 if single else True, ridge, 0) * rng.integers(2)
    return *(a.astype(dtype) for a in (x * units, y, weights, ridge)), groups


def exact_slopes(x, y, weights, ridge, groups):
    """The shortest minimiser, and which slopes all share. Huge dummies add nothing to a norm."""
    dummies = independent(np.hstack([np.eye(4)[codes] for codes in groups.T]), weights)
    design, p = np.hstack([x, 2.0**200 * dummies]), x.shape[1]
    truth = exact.truth(design, y, weights, np.append(ridge, np.zeros(dummies.shape[1])))
    return np.array([top / truth.denominator for top in truth.numerators[:p]]), truth.estimable[:p]


def check(x, y, weights, ridge, groups):
    options = {"weights": weights, "num_groups": COUNTS}
    model = lr.fit_effects(x, y, groups, **options, ridge=ridge if ridge.any() else 0.0)
    eps = float(np.finfo(x.dtype).eps)
    expected, estimable = exact_slopes(x, y, weights, ridge, groups)
    norms = np.hypot.reduce(exact.design(np.c_[x, y], weights, np.append(ridge, 0)), axis=0)
    size = max(np.max(np.abs(norms[:-1] * expected)), norms[-1])
    error = np.max(np.abs(norms[:-1] * (np.asarray(model.coef, float) - expected))) / size
    assert ridge.any() or np.array_equal(model.estimable, estimable), "wrong verdict"
    assert error <= THRESHOLD * eps, "wrong slopes"


@pytest.mark.parametrize("shape", [TALL, pytest.param(WIDE, marks=pytest.mark.slow)])
def test_the_slopes_are_those_of_the_dummies(shape, dtype):
    for seed in [*range(17), 108, 113, 163]:
        check(*mixed_panel(seed, *shape, dtype))


def test_light_rows_are_demeaned_as_well_as_heavy_ones(dtype):
    """Here one light row joins two sets of levels, so it alone sets their effects apart."""
    for seed in range(10):
        rng = np.random.default_rng(seed)
        groups = rng.integers(0, 2, (20, 2)) * [1, 0] + np.arange(20)[:, None] % 2 * [2, 1]
        groups[0], weights = (0, 1), rng.uniform(0.5, 2, 20).astype(dtype)
        weights[0] *= np.finfo(dtype).eps ** rng.uniform(0, 0.7)
        a, dummies = rng.normal(size=20).astype(dtype), np.hstack(np.eye(4)[groups.T])
        found = lr.demean(a, groups, weights=weights, num_groups=COUNTS)
        assert_close(found, exact_residual(a, dummies, weights), eps=THRESHOLD)


@pytest.mark.slow
def test_a_small_ridge_does_not_fit_the_rounding_of_wide_rows(dtype):
    rng = np.random.default_rng(0)
    x, y = (170 * rng.normal(size=WIDE)).astype(dtype), rng.normal(size=WIDE[0]).astype(dtype)
    groups, weights = np.arange(len(y))[:, None] % [3, 1], np.ones_like(y)
    for power in (0, 1, 1.5, 2, 2.5):
        ridge = np.full(WIDE[1], 170**2 * np.finfo(dtype).eps ** power, dtype)
        model = lr.fit_effects(x, y, groups, weights=weights, num_groups=COUNTS, ridge=ridge)
        assert_close(model.coef, exact_slopes(x, y, weights, ridge, groups)[0], eps=THRESHOLD)


@pytest.mark.skipif(lr.engine() == "portable", reason="it is XLA that holds its arrays")
@pytest.mark.parametrize("ridge", [0.0, 1e-20, 1.0, None])
def test_a_wide_fit_makes_nothing_of_size_p_squared(ridge):
    rng, p = np.random.default_rng(0), 2000
    (x, z), y, groups = rng.normal(size=(2, 8, p)), rng.normal(size=8), np.arange(8) % 2
    tracemalloc.start()
    try:
        if ridge is None:
            model = lr.fit_iv(x, y, z, groups=groups)
        else:
            model = lr.fit_effects(x, y, groups, ridge=ridge)
        assert tracemalloc.get_traced_memory()[1] < p * p * x.itemsize / 4
    finally:
        tracemalloc.stop()
    # The instruments span every row, so two stages are one.
    x, y = (np.asarray(lr.demean(a, groups))[2:] for a in (x, y))
    assert ridge == 1 or np.allclose(model.coef, np.linalg.pinv(x) @ y, rtol=0, atol=1e-15)
