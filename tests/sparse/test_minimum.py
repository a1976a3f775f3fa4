"""A lasso or a bounded fit is the minimum: by its optimality conditions, and by enumeration."""

import numpy as np
import pytest

from linreg_fn import Status, fit, fit_bounded, fit_lasso
from optimality import best_of_all_patterns, undetermined, violation
from sparse_problems import KINDS, LIMITS, problem, solve

pytestmark = pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")

# In eps. Rounding the exact solution leaves about 1.
THRESHOLD = 8
SHAPES = pytest.mark.parametrize("shape", [(24, 6), (6, 12)], ids=["tall", "wide"])


def assert_optimal(x, y, **options):
    model = solve(x, y, **options)
    assert model.coef.dtype == x.dtype
    assert violation(np.asarray(model.coef), model.intercept, x, y, **options) <= THRESHOLD
    return model


@SHAPES
@pytest.mark.parametrize("limit", LIMITS)
def test_the_optimality_conditions_hold_to_rounding(shape, limit, dtype):
    """They fail unless each zero and each active bound is exact."""
    for kind in KINDS:
        for seed in range(3):
            x, y, options = problem(seed, kind, limit, *shape, dtype)
            assert_optimal(x, y, **options)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(60, 40), (20, 120)], ids=["tall", "wide"])
@pytest.mark.parametrize("limit", LIMITS)
def test_they_hold_with_many_features_and_no_intercept(shape, limit):
    for kind in KINDS:
        for seed in range(4):
            x, y, options = problem(seed, kind, limit, *shape, np.float64)
            assert_optimal(x, y, intercept=False, **options)


@pytest.mark.parametrize("limit", ["net", "bounds", "simplex"])
def test_they_hold_when_a_ridge_frees_far_more_features_than_rows(limit, dtype):
    for seed, ridge in enumerate([1e-3, 1.0, 100.0]):
        x, y, options = problem(seed, "plain", limit, 8, 800, dtype)
        options["ridge"] = np.full(800, ridge + 1e4 * (limit == "simplex"), dtype)
        if limit == "net":
            options["lasso"] = np.full(800, ridge / 1e4, dtype)
        coef = np.asarray(assert_optimal(x, y, **options).coef)
        assert np.sum((coef != options.get("lower", 0)) & (coef != options.get("upper", 0))) > 201


@pytest.mark.parametrize("limit", LIMITS)
def test_a_small_problem_is_the_best_of_all_patterns(limit, dtype):
    for seed, kind in enumerate(["plain", "correlated", "units", "offset", "integers"]):
        if limit == "equalities" and kind == "units":
            continue  # Its redundant row is consistent only to rounding.
        x, y, options = problem(seed, kind, limit, 12, 4, dtype)
        model = solve(x, y, **options)
        (exact,) = np.array(best_of_all_patterns(x, y, **options), float)
        root = np.sqrt(options["weights"], dtype=float)
        squares = np.sum((root[:, None] * np.c_[np.ones(12), x]) ** 2, axis=0)
        norms = np.sqrt(squares + np.r_[0, options.get("ridge", np.zeros(4))])
        error = np.abs(norms * (np.r_[model.intercept, model.coef] - exact)).max()
        error /= max(np.abs(norms * exact).max(), np.linalg.norm(root * y))
        assert error <= min(model.error_bound, 100 * np.finfo(dtype).eps)
        for kink in (0, options.get("lower"), options.get("upper")):
            assert np.all((np.asarray(model.coef) == kink)[exact[1:] == kink])


@pytest.mark.parametrize("powers", [0, 20], ids=["plain", "units"])
def test_equalities_may_leave_out_some_features_and_share_none(powers, dtype):
    """Once a bound holds all but one feature of an equality, no step may move that one."""
    for seed in range(150):
        rng = np.random.default_rng(seed)
        unit = np.ldexp(1.0, rng.integers(-powers, powers + 1, 6))
        x, y = rng.normal(size=(24, 6)) * unit, rng.normal(size=24)
        matrix = np.array([[1, 2, 0, 0, 0, 0], [0, 0, 1, 3, 0, 0]]) * [[1], [seed % 2]]
        equal = (matrix * unit).astype(dtype), matrix.any(axis=1).astype(dtype)
        box = {"lower": np.zeros(6, dtype), "upper": np.full(6, np.inf, dtype)}
        assert_optimal(x.astype(dtype), y.astype(dtype), equal=equal, **box)


def test_the_shortest_of_several_solutions_is_exactly_on_its_bound():
    """The minima are [¼ + t, 2t, ¼ − t, 0] for 0 ≤ t ≤ ¼, and the shortest has t = 0."""
    x = [[-1, 0, -1, 1], [1, -1, -1, 1], [-1, 0, -1, -1]]
    model = fit_bounded(x, [-1, 0, 0], lower=0, intercept=False)
    assert np.array_equal(model.coef, [0.25, 0, 0.25, 0])


@SHAPES
def test_units_that_are_powers_of_two_change_no_bit(shape, dtype):
    x, y, options = problem(1, "plain", "lasso", *shape, dtype)
    reach = np.finfo(dtype).maxexp // 3
    unit = np.ldexp(dtype.type(1), np.linspace(-reach, reach, shape[1], dtype=np.int32))
    y_unit = unit[-2]
    scaled = options | {"lasso": (options["lasso"] + 1) * unit * y_unit}
    plain = solve(x, y, **options | {"lasso": options["lasso"] + 1})
    assert np.array_equal(solve(x * unit, y * y_unit, **scaled).coef * (unit / y_unit), plain.coef)


@SHAPES
@pytest.mark.parametrize("kind", ["plain", "copies"])
def test_no_penalty_and_no_bounds_give_fit(shape, kind):
    x, y, options = problem(1, kind, "lasso", *shape, np.float64)
    weights = options["weights"]
    expected = fit(x, y, weights=weights)
    for model in (fit_lasso(x, y, 0, weights=weights), fit_bounded(x, y, weights=weights)):
        assert np.array_equal(model.coef, expected.coef)
    loose = fit_bounded(x, y, lower=-1e6, upper=1e6, weights=weights)
    np.testing.assert_allclose(loose.coef, expected.coef, atol=1e-14)
    np.testing.assert_allclose(loose.rss, expected.rss, atol=1e-12)
    assert (loose.status, loose.rank) == (expected.status, expected.rank)


@pytest.mark.slow
@SHAPES
@pytest.mark.parametrize("limit", LIMITS)
def test_the_status_says_whether_the_solution_is_unique(shape, limit):
    for kind in ("integers", "copies", "dummies"):
        for seed in range(5):
            x, y, options = problem(seed, kind, limit, *shape, np.float64)
            model = solve(x, y, **options)
            varies = undetermined(model.coef, x, y, **options)
            assert model.status == (Status.RANK_DEFICIENT if varies.any() else Status.OK)
            assert not np.any(varies & np.asarray(model.estimable))
