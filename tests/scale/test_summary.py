import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from linreg_fn import (
    Counts,
    RankWarning,
    Status,
    discount,
    engine,
    fit,
    fit_groups,
    load,
    merge,
    save,
    solve,
    summarize,
)
from scale.checks import assert_trees_close, assert_within_contract, dense, rows


@given(
    cuts=st.lists(st.integers(0, 40), max_size=12),
    seed=st.integers(0, 1000),
    unit=st.sampled_from([1e-25, 1.0, 1e25]),
)
def test_any_split_merged_in_any_order_is_the_whole_fit(dtype, cuts, seed, unit):
    x, y, w = rows(40, dtype, seed)
    x, w[::7] = x * dtype.type(unit), 0
    # The cuts at 0 and 1 make a chunk of no rows and a chunk of one.
    parts = np.split(np.arange(40), sorted([0, 1, 2, *cuts]))
    pool, rng = [summarize(x[i], y[i], weights=w[i]) for i in parts], np.random.default_rng(seed)
    while len(pool) > 1:
        pool.append(merge(*(pool.pop(rng.integers(len(pool))) for _ in range(2))))
    assert_within_contract(solve(pool[0]), x, y, w)


def test_chunks_far_from_zero(x64_off):
    rng = np.random.default_rng(0)
    x = (1000 + rng.uniform(-1, 1, (5000, 2))).astype(np.float32)
    y = (x @ [2, -3] + rng.normal(size=5000) / 10).astype(np.float32)
    model = solve(merge(*(summarize(x[i : i + 25], y[i : i + 25]) for i in range(0, 5000, 25))))
    centred = [a.astype(float) - a.astype(float).mean(axis=0) for a in (x, y)]
    coef, rss = np.linalg.lstsq(*centred)[:2]
    np.testing.assert_allclose(model.coef, coef, rtol=1e-5)
    np.testing.assert_allclose(model.rss, rss[0], rtol=1e-4)


@pytest.mark.parametrize(
    ("times", "factor"),
    [(20_000, factor) for factor in (None, 0.999)]
    + [pytest.param(10**6, factor, marks=pytest.mark.slow) for factor in (None, 1 - 2**-22)],
)
def test_a_long_chain_of_merges_does_not_drift(x64_off, times, factor):
    """The last column is constant, and so depends on the ones."""
    x, y, w = rows(8, np.float32)
    part = summarize(np.c_[x, np.full(8, 0.3, np.float32)], y, weights=w)

    def step(_, total):
        return merge(total if factor is None else discount(total, factor), part)

    total = jax.lax.fori_loop(1, times, step, part)
    assert total.n_obs == 8 * times
    with pytest.warns(RankWarning):
        model = solve(total)
    assert (model.rank, model.estimable.tolist()) == (3, [True, True, False])
    expected = np.float64(exact.solve(x, y, w, intercept=True))
    rss = w @ (y - expected[0] - x @ expected[1:]) ** 2
    copies = np.sum(float(np.float32(factor or 1)) ** np.arange(times))
    np.testing.assert_allclose(model.coef, [*expected[1:], 0], rtol=1e-6)
    np.testing.assert_allclose(model.rss, copies * rss, rtol=1e-6)


def test_a_discount_is_a_change_of_weights(dtype):
    x, y, w = rows(40, dtype)
    old, new = (summarize(x[at], y[at], weights=w[at]) for at in np.s_[:25, 25:])
    model = solve(merge(discount(old, 0.375), new), ridge=2.0)
    w[:25] *= 0.375
    assert_within_contract(model, x, y, w, ridge=2.0)


def test_discounts_may_take_weights_past_the_range_of_floats(x64_off):
    x, y, _ = rows(40, np.float32)
    total = summarize(x, y)
    for _ in range(10):
        total = discount(total, 1e-30)
    assert_within_contract(solve(total), x, y)


@pytest.mark.parametrize("factor", [-0.5, 1.5, np.nan, [0.5, 0.5]])
def test_a_factor_is_checked(factor):
    with pytest.raises(ValueError, match="factor must be"):
        discount(summarize(*rows(5)[:2]), factor)


def test_a_traced_factor_out_of_range_reaches_the_status():
    part = summarize(*rows(20)[:2])
    status = jax.jit(jax.vmap(lambda factor: solve(discount(part, factor)).status))
    assert status(np.array([1, -1, 1.5, np.nan])).tolist() == [0, *[Status.INVALID_INPUT] * 3]


def test_a_masked_column_does_not_exist():
    x, y, _ = rows(40)
    model = solve(summarize(x[:, [0, 0, 1]], y), columns=[True, False, True])
    assert (model.status, model.rank, model.coef[1]) == (Status.OK, 3, 0)
    expected = np.float64(exact.solve(x, y, intercept=True))
    np.testing.assert_allclose(np.asarray(model.coef)[[0, 2]], expected[1:], rtol=1e-14)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_masked_column_of_a_traced_summary_may_hold_anything(bad, tmp_path):
    x, y, _ = rows(40)
    wider = x[:, [0, 0, 1]]
    good, wider[7, 1] = summarize(wider, y), bad
    total = merge(discount(jax.jit(summarize)(wider, y), 0.5), good)
    save(tmp_path / "total.npz", total)
    expected = np.float64(exact.solve(x, y, intercept=True))
    for summary in (total, load(tmp_path / "total.npz")):
        model = solve(summary, columns=[True, False, True])
        np.testing.assert_allclose(model.coef, [expected[1], 0, expected[2]], rtol=1e-14)
        with pytest.raises(ValueError, match="took in NaN"):
            solve(summary, columns=[False, True, True])


@pytest.mark.slow
def test_a_masked_column_of_nan_spoils_no_gradient():
    x, y, w = rows(18)

    def masked(x, y, w):
        part = summarize(jnp.column_stack([x, y * np.nan]), y, weights=w)
        return solve(merge(discount(part, 0.5), part), columns=[True, True, False]).coef.sum()

    def gradient(f):
        return jax.jit(jax.grad(f, (0, 2)))(x, y, w)

    assert_trees_close(gradient(masked), gradient(lambda *a: dense(*a)[0].sum()), 1e-9)


def test_the_error_bound_allows_for_the_rounding_of_count_times_weight(dtype):
    """The residual is all of y, so the slopes are as sensitive to the weights as can be."""
    x, _, w = rows(40, dtype)
    x[:, 1] = x[:, 0] + x[:, 1] / 100
    y, n = np.random.default_rng(1).normal(size=40).astype(dtype), np.arange(40) % 4 * 2 + 1
    models = [solve(summarize(x, y, weights=Counts(n, w)))]
    if engine() != "portable":
        models += [fit_groups(x, y, np.zeros(40), weights=Counts(n, w))[0]]
        models += [solve(summarize(x, y, weights=Counts(n, w)), lower=-1e9)]
    for model in models:
        terms, repeated = (
            np.r_[model.intercept, model.coef],
            (a.repeat(n, axis=0) for a in (x, y, w)),
        )
        assert exact.measure(terms, *repeated, intercept=True)[0] <= model.error_bound


def test_an_exact_fit_has_no_rss():
    x = rows(40)[0].round(2) * 64 // 1
    assert solve(summarize(x, 1 + x @ [3, 7])).rss == 0


def test_a_summary_prints_its_size_and_names():
    frame = pd.DataFrame(rows(5)[0], columns=["a", "b"])
    shown = "Summary(n_obs=5, features=2, dtype=float64, feature_names=['a', 'b'])"
    assert repr(summarize(frame, frame["a"])) == shown


def test_counts_stay_exact_past_32_bits(x64_off):
    x, y, _ = rows(7, np.float32)
    total = summarize(x, y)
    for _ in range(33):
        total = merge(total, total)
    total = merge(total, summarize(x[:1], y[:1]))
    assert total.n_obs == 7 * 2**33 + 1
    assert solve(total).n_obs == np.float32(total.n_obs)


def test_no_live_row_is_the_identity():
    x, y, _ = rows(9)
    some, masked = summarize(x, y), summarize(x * np.nan, y, weights=np.zeros(9, bool))
    for nothing in (masked, summarize(x[:0], y[:0])):
        assert_trees_close(solve(merge(nothing, some)).coef, solve(some).coef, 1e-15)
        with pytest.raises(ValueError, match="no live row"):
            solve(merge(nothing, nothing))


@pytest.mark.slow
def test_ridge_without_an_intercept():
    x, y, _ = rows(30)
    model = solve(summarize(x, y), ridge=[3.0, 0.5], intercept=False)
    assert_within_contract(model, x, y, ridge=np.array([3.0, 0.5]), intercept=False)


def test_a_dependent_column_stays_dependent():
    x, y, _ = rows(200)
    x[:, 0] = 1 - x[:, 1]
    with pytest.warns(RankWarning):
        model = solve(merge(*(summarize(x[i : i + 2], y[i : i + 2]) for i in range(0, 200, 2))))
    assert (model.status, model.rank) == (Status.RANK_DEFICIENT, 2)


def test_columns_are_matched_by_name():
    x, y, _ = rows(20)
    frame = pd.DataFrame(x, columns=["a", "b"])
    first = summarize(frame[:8], y[:8])
    model = solve(merge(first, summarize(frame[8:][["b", "a"]], y[8:])))
    assert model.feature_names == ("a", "b")
    assert_within_contract(model, x, y)
    with pytest.raises(ValueError, match=r"summary 1 .* lacks 'b' and adds 'c'"):
        merge(first, summarize(frame.rename(columns={"b": "c"}), y))


def test_faults_are_named():
    x, y, _ = rows(5)
    good = summarize(x, y)
    with pytest.raises(ValueError, match=r"x \(n, 2\) and y \(n,\) with x \(n, 1\) and y \(n, 1\)"):
        jax.eval_shape(lambda: merge(good, summarize(x[:, :1], y[:, None])))
    with pytest.raises(ValueError, match="float32 summary with a float64"):
        merge(good, jax.tree.map(lambda a: a.astype("f4") if a.dtype == "f8" else a, good))
    with pytest.raises(ValueError, match="vmap"):
        solve(jax.tree.map(lambda a: np.stack([a, a]), good))
    with pytest.raises(TypeError, match="takes a Summary"):
        merge(good, x)
    with pytest.raises(ValueError, match="ridge must be"):
        solve(good, ridge=[1.0, -1.0], intercept=False)
    x[3, 1] = np.inf
    with pytest.raises(ValueError, match="row 3 of column 1"):
        summarize(x, y)


def in_three_chunks(x, y, w):
    model = solve(merge(*(summarize(x[i::3], y[i::3], weights=w[i::3]) for i in range(3))))
    return model.coef, model.rss


def awkward_chunks(dtype):
    """The first chunk is all dead, and the second has a column of zeros."""
    x, y, w = rows(18, dtype)
    w[0::3], x[1::3, 1] = 0, 0
    return x, y, w


@pytest.mark.slow
def test_gradient_through_empty_and_constant_chunks():
    def gradient(f):
        return jax.jit(jax.grad(lambda *a: sum(map(jnp.sum, f(*a))), (0, 1, 2)))(
            *awkward_chunks("f8")
        )

    assert_trees_close(gradient(in_three_chunks), gradient(dense), 1e-9)


@pytest.mark.slow
def test_derivatives_in_a_factor_through_a_scan():
    x, y, _ = rows(12)

    def by_steps(factor):
        def step(total, row):
            return merge(discount(total, factor), summarize(*row)), None

        total = jax.lax.scan(step, summarize(x[:0], y[:0]), (x[:, None], y[:, None]))[0]
        model = solve(total)
        return model.coef.sum() + model.rss

    def by_formula(factor):
        return sum(map(jnp.sum, dense(x, y, factor ** np.arange(11.0, -1, -1))))

    actual, expected = (
        jax.jit(jax.value_and_grad(jax.grad(f)))(0.8) for f in (by_steps, by_formula)
    )
    assert_trees_close(actual, expected, 1e-9)


@pytest.mark.slow
def test_derivatives_of_data_far_from_zero_and_of_a_deficient_fit():
    x, y, w = awkward_chunks("f8")
    x = np.c_[x[:, 0] + 1e7, x[:, 1], 2 * x[:, 1]]

    def gradient(f):
        return jax.jit(jax.grad(lambda *a: sum(map(jnp.sum, f(*a))), (0, 1, 2)))(x, y, w)

    def plain(x, y, w):
        model = fit(x, y, weights=w)
        return model.coef, model.rss

    assert_trees_close(gradient(in_three_chunks), gradient(plain), 1e-7)


@pytest.mark.slow
def test_second_derivatives():
    def hessian(f):
        return jax.jit(jax.hessian(lambda *a: f(*a)[0].sum(), (0, 2)))(*awkward_chunks("f8"))

    assert_trees_close(hessian(in_three_chunks), hessian(dense), 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_gradient_in_extreme_units(order):
    x, y, w = (a[::order] for a in awkward_chunks("f4"))
    expected = jax.grad(lambda x: dense(x, y.astype(float), w.astype(float))[1])(x.astype(float))
    gradient = jax.jit(jax.grad(lambda x: in_three_chunks(x, y, w)[1]))
    for unit in (1e-25, 1e25):
        assert_trees_close(np.asarray(gradient(x * np.float32(unit)), float) * unit, expected, 1e-3)


@pytest.mark.slow
def test_a_traced_fault_reaches_the_status():
    x, y, w = rows(6)
    x[4, 0] = np.nan
    bad = jax.jit(lambda x: merge(summarize(x[:3], y[:3]), summarize(x[3:], y[3:], weights=w[3:])))(
        x
    )
    assert jax.jit(solve)(bad).status == Status.INVALID_INPUT
    with pytest.raises(ValueError, match="took in NaN"):
        solve(bad)
