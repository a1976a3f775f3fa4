from functools import partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linreg_fn import Status, fit, fit_groups, infer
from scale.checks import assert_trees_close, assert_within_contract, dense, member, rows

N, GROUPS = 600, 6
LINE, SLOPES = np.arange(8.0), np.array([2, 3] * 4)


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
    model = fit_groups(
        x, y, pd.Series(np.where(codes == 0, np.nan, codes)), weights=w, num_groups=GROUPS
    )
    expected = [Status.EMPTY, Status.RANK_DEFICIENT, *[Status.INVALID_INPUT] * 2, *[Status.OK] * 2]
    assert model.status.tolist() == expected
    assert not model.coef[0].any()
    assert np.isnan(model.coef[2:4]).all()
    np.testing.assert_array_equal(model.coef[4:], healthy.coef[4:])


@pytest.mark.parametrize(
    ("groups", "count"),
    [
        ([0, -1, 1], 3),
        ([0, 0.5, 1], 3),
        ([3_000_000_001, 3_000_000_002, 0], 3),
        (np.array([0, 1, 2**64 - 1], np.uint64), 3),
        ([0, 1, 2], 2),
        ([0, 1, 2], 3_000_000_003),
    ],
)
def test_numbers_that_are_not_codes_are_refused_with_the_remedy(groups, count):
    with pytest.raises(ValueError, match=r"num_groups, numbers are (codes|labels)"):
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


@pytest.mark.parametrize(
    "column",
    [
        list,
        np.array,
        pl.Series,
        lambda labels: pd.Series(labels, dtype=pd.CategoricalDtype(["south", "west", "north"])),
        lambda labels: pd.Series(pd.to_datetime([{"north": 0, "south": 9}[a] for a in labels])),
    ],
)
def test_labels_come_in_sorted_order(column):
    models = fit_groups(LINE, LINE * SLOPES, column(["south", "north"] * 4))
    assert models.coef.tolist() == [[3], [2]]


def test_a_label_of_masked_rows_keeps_its_place_and_short_groups_are_refused():
    labels, weights = list("abbbccdd"), [0, 1, 1, 1, 1, 1, 1, 1]
    y = np.append(2 * LINE[:-1], np.nan)
    plain, strict = (fit_groups(LINE, y, labels, weights=weights, min_rows=m) for m in (None, 3))
    short = Status.TOO_FEW_ROWS
    assert plain.status.tolist() == [short, Status.OK, Status.OK, Status.INVALID_INPUT]
    assert strict.status.tolist() == [short, Status.OK, short, Status.INVALID_INPUT]
    np.testing.assert_array_equal(strict.coef, [[np.nan], [2], [np.nan], [np.nan]])
    assert strict.n_obs.tolist() == [0, 3, 2, 2]


def test_numbers_are_labels_unless_num_groups_makes_them_codes():
    years = pd.Series([1936, 1935] * 4)
    models = fit_groups(LINE, LINE * SLOPES, years)
    assert (models.labels.tolist(), models.coef.tolist()) == ([1935, 1936], [[3], [2]])
    coded = fit_groups(LINE, LINE * SLOPES, years, num_groups=1937)
    assert (len(coded), coded.labels, coded.coef[1935].item()) == (1937, None, 3)


@pytest.mark.parametrize("hold", [list, np.array, pd.Series, pl.Series])
def test_labels_follow_their_members_and_are_no_part_of_the_pytree(hold):
    models = fit_groups(LINE, LINE * SLOPES, hold(list("dbcadbca")))
    assert models.labels.dtype == np.dtype("U1")
    assert [member.labels.item() for member in models] == list("abcd")
    assert models[::-2].labels.tolist() == ["d", "b"]
    assert models[np.array([True, False, False, True])].labels.tolist() == ["a", "d"]
    others = fit_groups(LINE, LINE, np.arange(8) % 4)
    assert jax.tree.structure(models) == jax.tree.structure(others)
    assert jax.jit(lambda batch: batch)(models).labels is None
    assert jax.jit(lambda i: models[i])(1).labels is None
    assert fit(LINE, LINE).labels is None


@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({}, 3),
        ({"intercept": False}, 2),
        ({"columns": np.array([True, False])}, 2),
        ({"ridge": np.array([0.0, 1.0])}, 2),
        ({"ridge": 1.0, "intercept": False}, 1),
    ],
)
def test_a_group_needs_a_row_for_each_term_that_nothing_else_determines(options, least):
    x, y, _ = rows(6, p=2)
    groups = np.array([1, 2, 2, 3, 3, 3])
    models = fit_groups(x, y, groups, num_groups=4, **options)
    sizes = [Status.OK if size >= least else Status.TOO_FEW_ROWS for size in (1, 2, 3)]
    assert models.status.tolist() == [Status.EMPTY, *sizes]
    assert not models.coef[0].any()
    given = fit_groups(x, y, groups, num_groups=4, min_rows=least, **options)
    assert given.status.tolist() == models.status.tolist()


@pytest.mark.parametrize(("count", "message"), [(0, "at least 1"), (2**24, r"would take .* GB")])
def test_group_counts(count, message):
    with pytest.raises(ValueError, match=f"num_groups .*{message}"):
        fit_groups(np.arange(20.0), np.arange(20.0), np.arange(20) % 2, num_groups=count)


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


def test_labels_of_several_fields_are_refused_with_a_remedy():
    labels = pl.Series([{"firm": 1, "year": 2}, {"firm": 1, "year": 3}])
    with pytest.raises(TypeError, match="join them into one text"):
        fit_groups([0, 1], [1, 2], labels)
