"""Inference inside JAX programs: derivatives, batches with faults, precision and size."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import linreg_fn as lr
from inference.support import (
    GROUPS,
    PER_ROW,
    WEIGHTS,
    N,
    P,
    X,
    Y,
    assert_agree,
    fitted_statistics,
    sample,
    statistics,
    textbook,
)

pytestmark = pytest.mark.slow

TAILS = ("p", "log_p", "f_p")


def standard_errors(x, y, weights):
    model = lr.fit(x, y, weights=weights)
    robust = lr.robust_covariance(model, x, y, weights=weights)
    return lr.infer(model).stderr, lr.infer(model, covariance=robust).stderr


def test_gradient_of_standard_errors_beside_a_masked_nan():
    def expected(*data):
        found = textbook(*data)
        return found["stderr"][1] + jnp.sqrt(found["HC3"][1, 1])

    padded = np.vstack([X, np.full(P, np.nan)]), np.append(Y, np.inf), np.append(WEIGHTS, 0)
    found = jax.jit(jax.grad(lambda *data: sum(standard_errors(*data))[1], (0, 1, 2)))(*padded)
    wanted = jax.jit(jax.grad(expected, (0, 1, 2)))(X, Y, WEIGHTS)
    for gradient, reference in zip(jax.device_get(found), wanted, strict=True):
        np.testing.assert_allclose(gradient[:-1], reference, rtol=1e-8, atol=1e-13)
        assert not gradient[-1].any()


def test_derivative_of_every_statistic():
    def directional(function):
        return jax.jit(lambda: jax.jvp(function, (X, Y, WEIGHTS), sample(1))[1])()

    found = directional(fitted_statistics)
    assert_agree(found, directional(textbook), 1e-9)
    step = 1e-6
    after, before = (
        fitted_statistics(*(a + h * b for a, b in zip((X, Y, WEIGHTS), sample(1), strict=True)))
        for h in (step, -step)
    )
    rest = ("lower", "upper", "aic", "bic", "confidence_lower", "prediction_upper", *TAILS)
    assert_agree(found, {name: (after[name] - before[name]) / (2 * step) for name in rest}, 1e-6)


def test_debug_nans_finds_none_where_the_results_have_none():
    def loss(y):
        model = lr.fit(X, y, weights=WEIGHTS)
        robust = lr.robust_covariance(model, X, y, weights=WEIGHTS)
        test = lr.wald_test(model, np.eye(2, P + 1), covariance=robust)
        path = lr.ridge_path(X, y, [0.0, 1.0])
        return lr.infer(model).t.sum() + test.f + path.loo_mse.sum()

    with jax.debug_nans():
        assert np.isfinite(fitted_statistics(X, Y, WEIGHTS)["wald"])
        assert np.isfinite(jax.grad(loss)(Y)).all()


def test_two_derivatives_in_the_weights_are_one_sided_at_zero():
    def ours(weights):
        model = lr.fit(X, Y, weights=weights)
        return {
            "stderr": lr.infer(model).stderr,
            "HC3": lr.robust_covariance(model, X, Y, weights=weights),
        }

    def derivatives(function):
        def loss(weights):
            found = function(weights)
            return found["stderr"].sum() + found["HC3"].sum()

        weights = WEIGHTS * (np.arange(N) != 4)
        return jax.jit(
            lambda w: jax.jvp(jax.grad(loss), (w,), (jnp.where(w > 0, sample(1)[2], 0),))
        )(weights)

    def expected(weights):
        # The textbook counts the dead row as a degree of freedom.
        found, df = textbook(X, Y, weights), N - X.shape[1] - 1
        return found | {"stderr": found["stderr"] * np.sqrt(df / (df - 1))}

    np.testing.assert_allclose(derivatives(ours), derivatives(expected), rtol=1e-8)


def test_undefined_entries_spoil_no_other_gradient():
    # The last column is all zero, and the second output is fitted exactly.
    x, contrast = np.column_stack([X, np.zeros(N)]), np.eye(2, P + 2)

    def loss(found):
        names = ("stderr", "t", "lower", "robust_t", "HC3", "two_way", "hac", *PER_ROW[1:])
        scalars = ("f", "r2", "aic", "wald", "robust_wald")
        return sum(found[n][1].reshape(-1)[0] for n in names) + sum(
            found[n].ravel()[0] for n in scalars
        )

    def padded(y, weights):
        outputs = jnp.stack([y, jnp.zeros(N)], axis=1)
        return loss(fitted_statistics(x, outputs, weights, GROUPS, contrast, np.ones((1, P + 1))))

    def plain(y, weights):
        return loss(jax.device_get(fitted_statistics(X, y, weights, GROUPS, contrast[:, :-1])))

    _, of_y, of_weights = sample(1)
    after, before = (plain(Y + h * of_y, WEIGHTS + h * of_weights) for h in (1e-6, -1e-6))
    found = jax.device_get(jax.jit(jax.grad(padded, (0, 1)))(Y, WEIGHTS))
    slope = found[0] @ of_y + found[1] @ of_weights
    np.testing.assert_allclose(slope, (after - before) / 2e-6, rtol=1e-6)


def test_each_member_of_a_batch_gets_its_own_nan():
    def member(x, weights, ridge, passed_y):
        return statistics(lr.fit(x, Y, weights=weights, ridge=ridge), x, passed_y, weights)

    members = {
        "healthy": (X, WEIGHTS, 0.0, Y),
        "penalised": (X, WEIGHTS, 0.1, Y),
        "empty": (X, 0 * WEIGHTS, 0.0, Y),
        "invalid": (X + np.inf, WEIGHTS, 0.0, Y),
        "saturated": (X, WEIGHTS * (np.arange(N) <= P), 0.0, Y),
        "foreign": (X, WEIGHTS, 0.0, Y[::-1]),
        "one cluster": (X, WEIGHTS * (GROUPS[:, 0] == 0), 0.0, Y),
        "leverage one": (np.column_stack([X[:, :2], np.arange(N) == 7]), WEIGHTS, 0.0, Y),
    }
    batch = jax.jit(jax.vmap(member))(*map(np.stack, zip(*members.values(), strict=True)))
    found = {
        name: {field: np.asarray(values)[i] for field, values in batch.items()}
        for i, name in enumerate(members)
    }
    assert_agree(found["healthy"], textbook(X, Y, WEIGHTS))

    def with_numbers(name):
        return {field for field, values in found[name].items() if not np.isnan(values).all()}

    assert with_numbers("penalised") == with_numbers("empty") == with_numbers("invalid") == set()
    assert with_numbers("saturated") == {"estimate", "df_residual", "leverage", "vif"}
    of_rows = {"HC0", "HC1", "HC2", "HC3", "one_way", "two_way", "hac", "robust_t", "robust_wald"}
    assert set(batch) - with_numbers("foreign") == {*of_rows, *PER_ROW}
    assert {"one_way", "two_way"}.isdisjoint(with_numbers("one cluster"))
    assert set(batch) - with_numbers("leverage one") == {"HC2", "HC3"}


def test_float32_in_any_units_and_far_from_zero(any_dtype):
    # On this grid the shifts are exact in float32.
    x, y = np.round(X * 64) / 64, np.round(Y * 64) / 64

    def run(x, y, weights=WEIGHTS, **keywords):
        x, y, weights = (a.astype(any_dtype) for a in (x, y, weights))
        model = lr.fit(x, y, weights=weights)
        robust = lr.robust_covariance(model, x, y, weights=weights)
        found = vars(lr.infer(model)) | vars(lr.influence(model, x, y, weights=weights))
        found |= {"robust": lr.infer(model, covariance=robust).t, "vif": lr.vif(model)}
        found["wald"] = lr.wald_test(model, np.eye(P + 1)[1:]).f
        assert {leaf.dtype for leaf in jax.tree.leaves(found)} == {any_dtype, np.dtype(bool)}
        found |= {"slopes": found["t"][1:], "robust_slopes": found["robust"][1:]}
        return found

    plain, tolerance = run(x, y), 200 * np.finfo(any_dtype).eps
    same = ("slopes", "f", "wald", "r2", "vif", "leverage", "studentized", "cooks_distance")
    expected = {name: plain[name] for name in same}
    assert_agree(
        run(x + 1e4, y - 1e5), expected | {"robust_slopes": plain["robust_slopes"]}, tolerance
    )
    for unit in (1e-25, 1e25):
        for found in (run(x * unit, y), run(x, y * unit), run(x, y, WEIGHTS * unit)):
            assert_agree(found, expected | {"t": plain["t"]}, tolerance)
            # A variance of 1e±50 has no float32, and then the robust t must not be 0 or inf.
            lost = np.isnan(found["robust"]) & (any_dtype == np.float32)
            kept = np.where(lost, plain["robust"], found["robust"])
            np.testing.assert_allclose(kept, plain["robust"], rtol=tolerance)


def test_many_blocks_and_a_ragged_last_one(monkeypatch):
    monkeypatch.setattr("linreg_fn._inference.scores.BLOCK_ROWS", 8)
    n = 29  # No other test compiles this shape, so the short blocks stay here.
    x, y, weights = sample(n=n)
    expected = textbook(x, y, weights)
    assert_agree(fitted_statistics(x, y, weights, np.resize(GROUPS, (n, 2))), expected)

    def robust(y):
        return standard_errors(x, y, weights)[1].sum()

    step, direction = 1e-6, sample(1, n)[1]
    slope = (robust(y + step * direction) - robust(y - step * direction)) / (2 * step)
    np.testing.assert_allclose(jax.jit(robust)(y), np.sqrt(np.diag(expected["HC3"])).sum())
    np.testing.assert_allclose(jax.jit(jax.grad(robust))(y) @ direction, slope, rtol=1e-7)


def test_long_sums_of_float32_scores(x64_off):
    rng, n = np.random.default_rng(0), 2**22
    x, groups = np.linspace(-1, 1, n, dtype=np.float32), np.arange(n) * 3 // n
    rare = rng.random(n) < np.array([0.02, 0.1, 0.03])[groups]
    design = np.column_stack([np.ones(n), x])
    pull = design @ np.linalg.inv(design.T @ design)

    def scores(y):
        return pull * (y - design @ (y @ pull))[:, None]

    sums = np.add.reduceat(scores(rare), np.searchsorted(groups, range(3)))
    found = lr.cluster_covariance(lr.fit(x, rare), x, rare, groups)
    np.testing.assert_allclose(np.diag(found), 1.5 * (sums**2).sum(axis=0), rtol=1e-3)
    # The residuals of a curve keep their sign, so their running sum is far larger than any one.
    found = lr.hac_covariance(lr.fit(x, x * x), x, x * x, lags=0)
    np.testing.assert_allclose(np.diag(found), (scores(x * x) ** 2).sum(axis=0), rtol=2e-5)


def test_float32_clusters_with_a_dead_row_that_has_no_label():
    x, y, weights = (np.append(a, a[:1] * 0, axis=0).astype("f4") for a in (X, Y, WEIGHTS))
    groups = np.vstack([GROUPS, [np.nan, 0]])
    model = lr.fit(x, y, weights=weights)
    found = lr.cluster_covariance(model, x, y, groups, weights=weights)
    assert_agree({"two_way": found}, {"two_way": textbook(X, Y, WEIGHTS)["two_way"]}, 1e-5)


def test_memory_is_linear_in_the_rows():
    def of_rows(model, x, y, groups):
        clustered = lr.cluster_covariance(model, x, y, groups)
        return clustered, lr.hac_covariance(model, x, y, lags=3), lr.influence(model, x, y)

    n = 2**17
    x, y, groups = map(jax.ShapeDtypeStruct, [(n, P), (n,), (n, 2)], [float, float, int])
    program = jax.jit(of_rows).lower(lr.fit(X, Y), x, y, groups).compile()
    assert program.memory_analysis().temp_size_in_bytes < 40 * n * P * 8


def test_a_dead_row_far_out_spoils_no_gradient(any_dtype):
    def gradient(far):
        x, y, weights = (
            np.concatenate([a, np.full_like(a[:1], fill)]).astype(any_dtype)
            for a, fill in ((X, far), (Y, -far), (WEIGHTS, 0))
        )
        return np.asarray(of_stderr(x, y, weights))[:-1]

    of_stderr = jax.jit(jax.grad(lambda *data: standard_errors(*data)[1].sum(), 1))
    for power in (0.25, 0.45, 0.5, 0.99):
        found = gradient(float(np.finfo(any_dtype).max) ** power)
        assert_agree({"y": found}, {"y": gradient(0)}, 100 * np.finfo(any_dtype).eps)


def test_windows_go_through_vmap():
    windows = jax.vmap(lr.infer)(lr.fit_rolling(X, Y, window=12))
    np.testing.assert_allclose(windows.t[5], lr.infer(lr.fit(X[5:17], Y[5:17])).t, rtol=1e-10)
