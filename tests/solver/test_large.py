"""Large problems and large batches, which the engines cut into blocks and share among threads.

Each design is its own mirror image, with residuals +r and −r on the two copies of a row. So the
exact solution is the integer one that made y, and the exact rss is Σr².
"""

import jax
import numpy as np
import pytest

from linreg_fn import Status, fit

EPS = np.finfo(float).eps
CONTRACT = 100 * EPS


def mirrored(batch, n, p, k=1, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x = np.tile(rng.integers(-999, 1000, (*batch, n // 2, p)), (2, 1)).astype(float)
    w = rng.integers(1, 9, (*batch, 1 + p, k)).astype(float)
    r = noise * rng.integers(-4096, 4096, (*batch, n // 2, k))
    y = w[..., :1, :] + x @ w[..., 1:, :] + np.concatenate([r, -r], axis=-2)
    return x, y, w, 2 * np.sum(r * r, axis=-2)


def error(model, x, y, w):
    """The contract's error of each problem."""
    found = np.concatenate([np.asarray(model.intercept)[..., None, :], model.coef], axis=-2)
    norms = np.linalg.norm(np.insert(x, 0, 1, axis=-1), axis=-2)[..., None]
    size = np.maximum(np.max(norms * w, axis=-2), np.linalg.norm(y, axis=-2))
    return np.max(norms * np.abs(found - w) / size[..., None, :], axis=(-2, -1))


@pytest.mark.parametrize(
    "shape",
    [
        (9_002, 46, 3),
        *(
            pytest.param(shape, marks=pytest.mark.slow)
            for shape in [(9_002, 3, 40), (5_002, 139, 12), (5_002, 140, 20), (4_502, 800, 1)]
        ),
    ],
    ids=str,
)
def test_every_width_gives_the_solution_and_the_sums(shape):
    x, y, w, rss = mirrored((), *shape)
    model = fit(x, y)
    assert error(model, x, y, w) <= model.error_bound <= CONTRACT
    np.testing.assert_allclose(model.rss, rss, rtol=1e-9)


@pytest.mark.parametrize("noise", [2.0**-4, 2.0**-14, 2.0**-30, 0])
def test_the_rss_keeps_ten_digits_however_good_the_fit(noise):
    x, y, _, rss = mirrored((), 9_002, 46, 3, noise)
    np.testing.assert_allclose(fit(x, y).rss, rss, rtol=1e-9, atol=EPS**3 * np.sum(y * y))


def test_a_large_batch_keeps_the_contract_and_its_members_apart():
    x, y, w, rss = mirrored((1_009,), 100, 4)
    fits = jax.jit(jax.vmap(fit))
    healthy = fits(x, y)
    assert np.all(error(healthy, x, y, w) <= healthy.error_bound)
    assert np.all(healthy.error_bound <= CONTRACT)
    np.testing.assert_allclose(healthy.rss, rss, rtol=1e-9)

    x[0, 7, 1], x[500, :, 3] = np.inf, x[500, :, 2]
    y[-1] -= x[-1, :, 1:2] * w[-1, 2]
    x[-1, :, 1] = x[-1, :, 0] + x[-1, :, 1] * 2.0**-22
    y[-1] += x[-1, :, 1:2] * w[-1, 2]
    mixed, others = fits(x, y), np.r_[1:500, 501:1_008]
    assert mixed.status[np.array([0, 500, -1])].tolist() == [
        Status.INVALID_INPUT,
        Status.RANK_DEFICIENT,
        Status.OK,
    ]
    assert error(jax.tree.map(lambda a: a[-1], mixed), x[-1], y[-1], w[-1]) <= CONTRACT
    for before, after in zip(jax.tree.leaves(healthy), jax.tree.leaves(mixed), strict=True):
        np.testing.assert_array_equal(before[others], after[others])


@pytest.mark.slow
def test_nested_batches_may_share_inputs_and_run_along_any_axis():
    x, y, w, _ = mirrored((3,), 200, 4)
    weights = np.tile(np.random.default_rng(0).integers(0, 4, (100, 311)), (2, 1)).astype(float)
    over_weights = jax.vmap(lambda x, y, weights: fit(x, y, weights=weights), (None, None, 1))
    model = jax.vmap(over_weights, (0, 0, None))(x, y, weights)
    assert error(model, x[:, None], y[:, None], w[:, None]).max() <= CONTRACT
