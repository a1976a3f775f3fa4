from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linreg_fn import Status, fit, fit_groups, infer
from linreg_fn._scale.codes import sort_codes
from scale.checks import assert_trees_close, assert_within_contract, dense, member, rows

N, GROUPS = 600, 6


def uneven(seed):
    rng = np.random.default_rng(seed)
    many = rng.choice(GROUPS, N - 20 * GROUPS, p=rng.dirichlet([0.2] * GROUPS))
    return rng.permutation(np.concatenate([many, np.arange(20 * GROUPS) % GROUPS]))


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), unit=st.sampled_from([1e-25, 1.0, 1e25]))
def test_groups_equal_separate_fits(x64_off, seed, unit):
    (x, y, w), codes = rows(N, np.float32, seed), uneven(seed)
    x, w[::9], y[::9] = x * np.float32(unit), 0, np.nan
    model = fit_groups(x, y, codes, weights=w)
    for g in range(GROUPS):
        assert_within_contract(member(model, g), *(a[codes == g] for a in (x, y, w)))


def test_each_group_has_its_own_status(x64_off):
    (x, y, w), codes = rows(N, np.float32), uneven(0)
    healthy = fit_groups(x, y, codes, weights=w)
    w[codes == 0], x[codes == 1, 0] = 0, 0.3
    y[np.flatnonzero(codes == 2)[-1]], w[np.flatnonzero(codes == 3)[0]] = np.inf, -1
    # A masked row's code is not read.
    model = fit_groups(x, y, pd.Series(np.where(codes == 0, np.nan, codes)), weights=w)
    expected = [Status.EMPTY, Status.RANK_DEFICIENT, *[Status.INVALID_INPUT] * 2, *[Status.OK] * 2]
    assert model.status.tolist() == expected
    assert not model.coef[0].any()
    assert np.isnan(model.coef[2:4]).all()
    np.testing.assert_array_equal(model.coef[4:], healthy.coef[4:])


@pytest.mark.parametrize(
    ("groups", "count"),
    [
        (["a", "b", "a"], None),
        (pd.Series(["a", "b", "a"], dtype="category"), None),
        ([0, -1, 1], None),
        ([0, 0.5, 1], None),
        ([3_000_000_001, 3_000_000_002, 0], None),
        (np.array([0, 1, 2**64 - 1], np.uint64), None),
        ([0, 1, 2], 2),
        ([0, 1, 2], 3_000_000_003),
    ],
)
def test_labels_are_refused_with_the_remedy(groups, count):
    with pytest.raises(ValueError, match="return_inverse"):
        fit_groups([1, 2, 3], [1, 2, 3], groups, num_groups=count)


def test_other_arguments_are_checked():
    x = pd.Series([1.0, 2.0, 3.0])
    with pytest.raises(ValueError, match=r"groups must have shape \(3,\)"):
        fit_groups(x, x, [0, 1])
    with pytest.raises(ValueError, match="indexes"):
        fit_groups(x, x, pd.Series([0, 0, 1], index=[2, 1, 0]))
    with pytest.raises(ValueError, match="num_groups is needed"):
        jax.jit(lambda codes: fit_groups(x, x, codes))(np.zeros(3, int))
    with pytest.raises(ValueError, match="ridge must be"):
        fit_groups(x, x, [0, 0, 1], ridge=-1)


def test_codes_of_more_than_sixteen_bits_are_sorted():
    codes = np.random.default_rng(0).integers(0, 200_000, 1000)
    np.testing.assert_array_equal(sort_codes(codes, 200_000)[0], np.argsort(codes, kind="stable"))


@pytest.mark.slow
def test_traced_codes_many_slabs_and_inference():
    x, y, _ = rows(40_000)
    y, codes = np.column_stack([y, -2 * y]), np.arange(40_000) % 3001
    codes[20_000:], codes[0] = 7, -1
    program = jax.jit(partial(fit_groups, num_groups=3001)).lower(x, y, codes).compile()
    # Padding every group to the largest would take 1,500 times the data.
    assert program.memory_analysis().temp_size_in_bytes < 50 * (x.nbytes + y.nbytes)
    model = program(x, y, codes)
    errors = jax.vmap(lambda one: infer(one).stderr)(model)
    for g in (0, 7, 3000):
        alone = fit(x, y, weights=codes == g)
        assert_trees_close((model.coef[g], errors[g]), (alone.coef, infer(alone).stderr), 1e-10)


@pytest.mark.slow
def test_many_features_with_ridge():
    (x, y, _), codes = rows(N, p=50), uneven(1)
    model = fit_groups(x, y, codes, ridge=0.5, intercept=False)
    for g in range(GROUPS):
        a, b = x[codes == g], y[codes == g]
        assert_trees_close(model.coef[g], np.linalg.solve(a.T @ a + np.eye(50) / 2, a.T @ b), 1e-8)


@pytest.mark.slow
def test_a_bad_group_never_touches_the_gradients_of_others():
    (x, y, w), codes = rows(N), uneven(2)
    w[::5], x[np.flatnonzero((codes == 0) & (w > 0))[0]] = 0, np.nan
    w[np.flatnonzero((codes == 0) & np.isnan(x[:, 0]))] = 1

    def total(x, y, w):
        model = fit_groups(x, y, codes, weights=w, num_groups=GROUPS + 1)
        return model.coef.sum() + model.rss.sum()

    actual = jax.device_get(jax.jit(jax.grad(total, (0, 1, 2)))(x, y, w))
    assert np.isnan(actual[1][(codes == 0) & (w > 0)]).all()
    for g in (1, GROUPS - 1):
        own = [a[codes == g] for a in (x, y, w)]
        expected = jax.jit(jax.grad(lambda *a: dense(*a)[0].sum() + dense(*a)[1], (0, 1, 2)))(*own)
        assert_trees_close([a[codes == g] for a in actual], expected, 1e-9)
