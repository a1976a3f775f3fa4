"""One small problem, every statistic of it, and the same statistics by the textbook's formulas."""

import jax
import jax.numpy as jnp
import numpy as np

import linreg_fn as lr

N, P, LAGS = 24, 3, 3
GROUPS = np.stack([np.arange(N) % 5, np.arange(N) // 6], axis=1)
CONTRAST = np.array([[0.0, 1, -1, 0], [1, 0, 2, 1]])
NEW_ROWS = np.array([[0.5, -1, 2], [3, 0, 1]])
PER_ROW = ("leverage", "studentized", "cooks_distance", "loo_residual")


def sample(seed=0, n=N):
    """Features off the origin, uneven noise and uneven weights."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, P)) + np.array([1, -2, 0])
    y = 1 + x @ [2, -1, 0.3] + rng.normal(size=n) * (0.5 + np.abs(x[:, 2]))
    return x, y, rng.uniform(0.5, 3, n)


X, Y, WEIGHTS = sample()


def fitted(x=X, y=Y, weights=WEIGHTS, **keywords):
    return lr.fit(x, y, weights=weights, **keywords)


def clustered(groups, weights=WEIGHTS, **keywords):
    model = fitted(weights=weights)
    return lr.cluster_covariance(model, X, Y, groups, weights=weights, **keywords)


OF_ROWS = [
    lr.robust_covariance,
    lr.influence,
    lambda *data, weights: lr.cluster_covariance(*data, GROUPS[:, 0], weights=weights),
    lambda *data, weights: lr.hac_covariance(*data, lags=1, weights=weights),
]
OF_MODEL = [
    lr.infer,
    lambda model: lr.wald_test(model, CONTRAST),
    lambda model: lr.predict_interval(model, NEW_ROWS),
    *(lambda model, f=f: f(model, X, Y, weights=WEIGHTS) for f in OF_ROWS),
]


def statistics(model, x, y, weights, groups=GROUPS, contrast=CONTRAST, new_rows=NEW_ROWS):
    """Every number that the inference functions give, by name."""
    new_rows = new_rows.astype(x.dtype)
    data, keywords = (model, x, y), {"weights": weights}
    found = {name: v for name, v in vars(lr.infer(model)).items() if not name.startswith("_")}
    for kind in ("HC0", "HC1", "HC2", "HC3"):
        found[kind] = lr.robust_covariance(*data, kind=kind, **keywords)
    found["one_way"] = lr.cluster_covariance(*data, groups[:, 0], **keywords)
    found["two_way"] = lr.cluster_covariance(*data, groups, **keywords)
    found["hac"] = lr.hac_covariance(*data, lags=LAGS, **keywords)
    found["robust_t"] = lr.infer(model, covariance=found["HC1"]).t
    found["wald"] = lr.wald_test(model, contrast, 0.5).f
    found["robust_wald"] = lr.wald_test(model, contrast, 0.5, covariance=found["HC1"]).f
    for kind in ("confidence", "prediction"):
        limits = lr.predict_interval(model, new_rows, weights=1, kind=kind)
        found[f"{kind}_lower"], found[f"{kind}_upper"] = limits
    return found | vars(lr.influence(*data, **keywords)) | {"vif": lr.vif(model)}


def fitted_statistics(x, y, weights, *more):
    return statistics(lr.fit(x, y, weights=weights), x, y, weights, *more)


def textbook(x, y, weights):
    """The differentiable statistics, from an inverted XᵀWX and n×n kernels. All rows count."""
    xp = np if all(isinstance(a, np.ndarray) for a in (x, y, weights)) else jnp
    n, q = len(x), x.shape[1] + 1
    design = xp.column_stack([xp.ones(n), x])
    bread = xp.linalg.inv(design.T @ (weights[:, None] * design))
    estimate = bread @ design.T @ (weights * y)
    residual = y - design @ estimate
    rss, df = weights @ residual**2, n - q
    tss = weights @ (y - weights @ y / weights.sum()) ** 2
    leverage = weights * ((design @ bread) * design).sum(axis=1)
    scores = (design @ bread) * (weights * residual)[:, None]
    covariance = rss / df * bread

    def sandwich(kernel):
        return scores.T @ kernel @ scores

    def clustered(labels):
        count = len(set(labels))
        same = (labels[:, None] == labels[None]).astype(float)
        return count / (count - 1) * (n - 1) / df * sandwich(same)

    def wald(matrix):
        gap = CONTRAST @ estimate - 0.5
        return gap @ xp.linalg.solve(CONTRAST @ matrix @ CONTRAST.T, gap) / len(gap)

    first, second = np.resize(GROUPS, (n, 2)).T
    distance = np.abs(np.arange(n)[:, None] - np.arange(n)[None])
    hc1, stderr = n / df * sandwich(np.eye(n)), xp.sqrt(xp.diag(covariance))
    deleted = weights * residual**2 / (1 - leverage)
    centred = x - (weights @ x / weights.sum())[None]
    return {
        "estimate": estimate,
        "stderr": stderr,
        "t": estimate / stderr,
        "covariance": covariance,
        "sigma": xp.sqrt(rss / df),
        "r2": 1 - rss / tss,
        "adjusted_r2": 1 - rss / tss * (n - 1) / df,
        "f": (tss - rss) / (q - 1) / (rss / df),
        "log_likelihood": (xp.log(weights).sum() - n * (xp.log(2 * np.pi * rss / n) + 1)) / 2,
        "HC0": sandwich(np.eye(n)),
        "HC1": hc1,
        "HC2": sandwich(xp.diag(1 / (1 - leverage))),
        "HC3": sandwich(xp.diag(1 / (1 - leverage) ** 2)),
        "one_way": clustered(first),
        "two_way": clustered(first) + clustered(second) - clustered(first * n + second),
        "hac": sandwich(np.maximum(0, 1 - distance / (LAGS + 1))),
        "robust_t": estimate / xp.sqrt(xp.diag(hc1)),
        "wald": wald(covariance),
        "robust_wald": wald(hc1),
        "leverage": leverage,
        "studentized": residual * xp.sqrt(weights * (df - 1) / ((rss - deleted) * (1 - leverage))),
        "cooks_distance": deleted * leverage / ((1 - leverage) * q * rss / df),
        "loo_residual": residual / (1 - leverage),
        "vif": xp.diag(bread)[1:] * (weights @ centred**2),
    }


def assert_agree(found, expected, tolerance=1e-11):
    """Compare each of `expected`, relative to its largest entry. NaN must meet NaN."""
    for name, value in jax.device_get(expected).items():
        size = np.abs(np.nan_to_num(value)).max(initial=0)
        assert np.shape(found[name]) == np.shape(value), name
        np.testing.assert_allclose(found[name], value, rtol=0, atol=tolerance * size, err_msg=name)
