"""Columns, weights, penalties, bounds and equalities in units of their own."""

import numpy as np
import pytest

import exact
from linreg_fn import fit_bounded
from optimality import exact_minimum, worst_equality
from sparse_problems import LIMITS, mixed_problem, solve

pytestmark = pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")

# In eps: the Accuracy contract's figure.
THRESHOLD = 100


def hangs_on_rounding(x, y, expected, options):
    """Whether a change of a few eps in the equalities ends the exact solution, or moves it far."""
    rng, expected = np.random.default_rng(0), np.float64(expected[1:])
    for _ in range(4):
        noise = (
            4 * float(np.finfo(x.dtype).eps) * rng.normal(size=a.shape) for a in options["equal"]
        )
        equal = [a + a * each for a, each in zip(options["equal"], noise, strict=True)]
        moved = exact_minimum(x, y, expected, **options | {"equal": equal})
        if moved is None or not np.allclose(np.float64(moved[1:]), expected, rtol=0.1, atol=0):
            return True
    return False


def check(x, y, options):
    """The fit is the exact one. If there is none, it is refused, or is feasible to rounding."""
    eps = float(np.finfo(x.dtype).eps)
    try:
        model = solve(x, y, **options)
    except ValueError as error:
        if "infeasible" not in str(error):
            raise
        if (expected := exact_minimum(x, y, options["lower"], **options)) is not None:
            assert hangs_on_rounding(x, y, expected, options), "it was feasible"
            # Rows that depend on each other to rounding have a solution only by its cancellation.
            matrix, target = np.float64(options["equal"][0]), options["equal"][1]
            terms = np.abs(matrix) @ np.abs(np.float64(expected[1:]))
            assert np.any(np.abs(target) < THRESHOLD * eps * terms), "it was feasible"
        return
    coef = np.asarray(model.coef)
    assert np.all(coef >= options.get("lower", -np.inf)), "a bound is broken"
    assert np.all(coef <= options.get("upper", np.inf)), "a bound is broken"
    assert worst_equality(coef, options.get("equal")) <= THRESHOLD, "an equality is missed"
    if (expected := exact_minimum(x, y, coef, **options)) is None:
        return
    ridge = np.append(options.get("ridge", 0 * coef), 0)
    design = exact.design(np.c_[x, y], options["weights"], ridge, intercept=True)
    norms, expected = np.hypot.reduce(design, axis=0), np.float64(expected)
    found = np.append(model.intercept, coef).astype(float)
    size = max(np.max(np.abs(norms[:-1] * expected)), norms[-1])
    error = np.max(np.abs(norms[:-1] * (found - expected))) / size
    if error > min(THRESHOLD * eps, model.error_bound):
        # Equalities that depend on each other to rounding allow other solutions.
        assert "equal" in options, "it is not the minimum"
        ours, least = (np.hypot.reduce(design @ np.append(w, -1)) for w in (found, expected))
        assert ours <= least + THRESHOLD * eps * size or (
            error <= model.error_bound and hangs_on_rounding(x, y, expected, options)
        ), "it is not the minimum"


@pytest.mark.parametrize("limit", LIMITS)
def test_it_is_the_exact_minimum(limit, dtype):
    for seed in range(8):
        check(*mixed_problem(seed, limit, 12, 4, dtype))


def test_a_small_target_beside_a_huge_one(x64_off):
    model = fit_bounded(np.eye(2), [1, 2], lower=0, equal=(np.eye(2), [2, 1e13]))
    assert np.array_equal(model.coef, np.float32([2, 1e13]))


def test_the_same_is_not_infeasible(x64_off):
    equal = np.float32([[1, 1, 0], [0, 0, 1]]), np.float32([5e10, 1])
    x, y = np.eye(3, dtype=np.float32), np.float32([1, 2, 3])
    check(x, y, {"lower": 0 * y, "equal": equal, "weights": np.ones_like(y)})


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["simplex", "equalities"])
def test_more_equalities(limit, dtype):
    """The last few conflict by rounding, in ways that make a repair go round in circles."""
    for seed in [*range(12, 60), 100, 131, 132, 248, 508, 590, 681]:
        check(*mixed_problem(seed, limit, 12, 4, dtype))


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["net", "bounds", "equalities"])
def test_a_wide_problem_with_a_ridge(limit, dtype):
    for seed in range(20):
        x, y, options = mixed_problem(seed, limit, 3, 4, dtype)
        check(x, y, options | {"ridge": options["weights"] @ x**2 / 64 + (x == 0).all(axis=0)})


def test_a_small_conflict_is_seen_beside_a_huge_target():
    x, y, _ = mixed_problem(0, "bounds", 12, 4, np.float64)
    equal = np.array([[1.0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 2, 0]]), np.array([1e40, 1, 3])
    with pytest.raises(ValueError, match="constraints 1, 2 of equal together"):
        fit_bounded(x, y, lower=np.zeros(4), equal=equal)


@pytest.mark.slow
def test_small_equalities_hold_when_a_ridge_frees_far_more_features_than_rows(dtype):
    rng, huge = np.random.default_rng(0), np.finfo(dtype).eps ** -1.5
    x, y = rng.normal(size=(8, 800)).astype(dtype), rng.normal(size=8).astype(dtype)
    matrix = (np.arange(800) % 4 == np.arange(3)[:, None]).astype(dtype)
    matrix[0, 4:] = 0
    equal = matrix, np.array([2, huge, 1], dtype)
    model = fit_bounded(x, y, lower=0, ridge=1e4, equal=equal)
    assert worst_equality(model.coef, equal) <= THRESHOLD
