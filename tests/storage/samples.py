"""One small value of every kind that users save or pickle.

`python tests/storage/samples.py FOLDER` writes them with whichever linreg_fn is on the path. That
is how a release leaves its fixtures, which are never rewritten: fixtures/format-1 is from commit
674f34a, and fixtures/format-2 from 93cbe8c. Write them with each dependency at its lower bound,
since a model's pickle holds objects of pandas and formulaic, which old releases may not read.
"""

import pickle
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import polars as pl

import linreg_fn as lr
from linreg_fn.formula import lm
from linreg_fn.sklearn import LinearRegression

ROW = np.arange(12.0)
X = np.c_[100 + ROW / 3, ROW**2 % 7]
Y = 1 + X @ [2, -3] + ROW**3 % 5
WEIGHTS = (1 + ROW % 4) / 3
FRAME = pd.DataFrame(X, columns=["größe", "age"])
OUTPUTS = pd.DataFrame({"up": Y, "down": ROW % 3 - Y})
# The second column depends on the first and on the ones, but only to the rounding of its entries.
DEPENDENT = np.c_[1.1 * (ROW % 2), 0.7 * (1 - ROW % 2), X[:, 1]]
WIDE = np.c_[X, DEPENDENT[:, 0], ROW**3 % 11, ROW % 3][:4]
INSTRUMENTS = np.c_[ROW + ROW % 2, X[:, 1], ROW**3 % 11]
GROUPS = np.arange(12) % 3
MASK = ROW % 5 != 1
PENALTIES = [0.1, 1.0, 400.0]


def panel():
    """Six firms over five years. The instruments `z` and `v` move `w`."""
    row = np.arange(30)
    firm, year = row // 5, row % 5
    x, z, v, shock = row**2 % 11 / 4, row**3 % 13 / 2, row * 5 % 7 * 1.0, row**2 % 17 / 8
    w = z - v / 2 + shock
    return pd.DataFrame(
        {
            "y": 9 + 2 * x - w / 2 + firm + year % 2 + shock + row**3 % 7 / 4,
            "x": x,
            "w": w,
            "z": z,
            "v": v,
            "firm": np.array(list("abcdef"))[firm],
            "year": 2020 + year,
            "kind": np.array(["öl", "gas", "coal"])[row**2 % 7 % 3],
            "size": pd.Categorical.from_codes(row // 2 % 3, ["small", "medium", "large"]),
            "listed": row % 4 == 0,
            "weight": 1 + row % 4 / 2,
            "gappy": np.where(row % 9 == 2, np.nan, x),
            "gappy_weight": row % 7 / 2,
        }
    )


PANEL = panel()
POLARS_PANEL = pl.DataFrame({name: PANEL[name].tolist() for name in PANEL}).cast(
    {"size": pl.Enum(["small", "medium", "large"])}
)


def halves(rows):
    return np.reshape(rows, (2, 6, *rows.shape[1:]))


def merged(x, y):
    """Unlike the summary of one chunk, a merged one has digits in its low words."""
    parts = [slice(0, 4), slice(4, 8), slice(8, 12)]
    return lr.merge(*(lr.summarize(x[part], y[part], weights=WEIGHTS[part]) for part in parts))


def robust_table():
    model = lr.fit(FRAME, OUTPUTS, weights=WEIGHTS)
    covariance = lr.robust_covariance(model, FRAME, OUTPUTS, weights=WEIGHTS)
    return lr.infer(model, covariance=covariance, level=0.9)


def clustered_table():
    model = lr.fit(FRAME, Y)
    return lr.infer(model, covariance=lr.cluster_covariance(model, FRAME, Y, GROUPS), df=2)


def rank_warning():
    with warnings.catch_warnings(record=True, action="always") as caught:
        lr.fit(DEPENDENT, Y)
    return next(each.message for each in caught if each.category is lr.RankWarning)


def public(module):
    return {name: getattr(module, name) for name in module.__all__}


def used(model):
    """A model whose lazy attributes have been computed, so that its pickle may hold them."""
    _ = model.effects, dict(model.statistics), repr(model)
    return model


FITS = {
    "fit": lambda: lr.fit(X, Y),
    "fit-float32": lambda: lr.fit(np.float32(X), np.float32(Y)),
    "fit-named-outputs": lambda: lr.fit(FRAME, OUTPUTS, weights=WEIGHTS),
    "fit-deficient": lambda: lr.fit(DEPENDENT, Y),
    "fit-ridge": lambda: lr.fit(X, Y, ridge=0.5, intercept=False),
    "fit-batched": lambda: lr.fit_groups(X, Y, np.arange(12) % 2, num_groups=3),  # One is empty.
    "fit-weighted": lambda: lr.fit(X, Y, weights=WEIGHTS),
    "fit-masked-rows": lambda: lr.fit(X, Y, weights=MASK),
    "fit-masked-columns": lambda: lr.fit(DEPENDENT, Y, columns=np.array([True, False, True])),
    "fit-wide": lambda: lr.fit(WIDE, Y[:4]),
    "fit-wide-ridge": lambda: lr.fit(WIDE, Y[:4], ridge=0.5),
    "fit-lasso": lambda: lr.fit_lasso(FRAME, Y, 60.0, ridge=0.5),
    "fit-bounded": lambda: lr.fit_bounded(FRAME, Y, lower=-2.0),
    "fit-effects": lambda: lr.fit_effects(FRAME, Y, GROUPS),
    "fit-instruments": lambda: lr.fit_iv(FRAME, Y, INSTRUMENTS),
    "fit-instruments-effects": lambda: lr.fit_iv(FRAME, Y, INSTRUMENTS, groups=GROUPS),
    "fit-rolling": lambda: lr.fit_rolling(X, Y, window=8),
    "fit-trailing": lambda: lr.fit_trailing(X, Y, halflife=1.0),  # The first two have too few rows.
    "fit-discounted": lambda: lr.solve(make("summary-discounted")),
}
SUMMARIES = {
    "summary": lambda: merged(X, Y),
    "summary-float32": lambda: merged(np.float32(X), np.float32(Y)),
    "summary-named-outputs": lambda: merged(FRAME, OUTPUTS),
    "summary-dependent": lambda: merged(DEPENDENT, Y),
    "summary-dependent-float32": lambda: merged(np.float32(DEPENDENT), np.float32(Y)),
    "summary-empty": lambda: lr.summarize(X[:4], Y[:4], weights=np.zeros(4)),
    "summary-invalid": lambda: jax.jit(lr.summarize)(X[:4], Y[:4], weights=-WEIGHTS[:4]),
    "summary-batched": lambda: jax.vmap(lr.summarize)(halves(X), halves(Y)),
    "summary-unweighted": lambda: lr.summarize(X, Y),
    "summary-masked-rows": lambda: lr.summarize(X, Y, weights=MASK),
    "summary-outputs": lambda: lr.summarize(X, np.c_[OUTPUTS, ROW**2]),
    "summary-discounted": lambda: lr.merge(
        lr.discount(lr.summarize(X[:6], Y[:6]), 0.5), lr.summarize(X[6:], Y[6:])
    ),
}
RESULTS = {
    "inference": lambda: lr.infer(lr.fit(X, Y)),
    "inference-robust": robust_table,
    "inference-batched": lambda: jax.vmap(lambda *rows: lr.infer(lr.fit(*rows)))(
        halves(X), halves(Y)
    ),
    "inference-effects": lambda: lr.infer(make("fit-effects")),
    "inference-instruments": lambda: lr.infer(make("fit-instruments")),
    "inference-clustered": clustered_table,
    "wald-test": lambda: lr.wald_test(lr.fit(X, Y), [[0.0, 3.0, 2.0]]),
    "influence": lambda: lr.influence(lr.fit(X, Y), X, Y),
    "ridge-path": lambda: lr.ridge_path(FRAME, Y, [0.1, 1.0, 10.0]),
    "lasso-path": lambda: lr.lasso_path(X, Y, PENALTIES),
    "lasso-path-folds": lambda: lr.lasso_path(FRAME, Y, PENALTIES, folds=GROUPS),
    "derivative-check": lambda: lr.check_derivative(lambda w: w @ w, lambda w: w, X[1]),
}
MODELS = {
    "lm": lambda: lm("y ~ x + w", PANEL),
    "lm-categories": lambda: lm("y ~ x * kind + size + listed", PANEL),
    "lm-contrasts": lambda: lm(
        "y ~ C(kind, contr.treatment('gas')) + C(size, contr.sum) + C(year, contr.poly)", PANEL
    ),
    "lm-transforms": lambda: lm(
        "log(y) ~ center(x) + scale(w) + poly(z, 2) + bs(v, df=4) + I(x**2)", PANEL
    ),
    "lm-no-intercept": lambda: lm("y ~ 0 + kind", PANEL),
    "lm-weights": lambda: lm("y ~ x + w", PANEL, weights="weight"),
    "lm-robust": lambda: lm("y ~ x + w", PANEL, covariance="HC1"),
    "lm-lags": lambda: lm("y ~ x + w", PANEL, lags=2),
    "lm-clusters": lambda: lm("y ~ x + w", PANEL, cluster="firm"),
    "lm-two-way-clusters": lambda: lm("y ~ x + w", PANEL, cluster=["firm", "year"]),
    "lm-effects": lambda: lm("y ~ x + w | firm", PANEL),
    "lm-effects-used": lambda: used(lm("y ~ x + w | firm + year", PANEL, weights="weight")),
    "lm-combined-effects": lambda: lm("y ~ x + w | firm:listed", PANEL),  # It has singletons.
    "lm-instruments": lambda: lm("y ~ x | w ~ z + v", PANEL),
    "lm-effects-instruments": lambda: lm("y ~ x | firm | w ~ z + v", PANEL, cluster="firm"),
    "lm-dropped-rows": lambda: lm("y ~ gappy + w", PANEL, weights="gappy_weight", missing="drop"),
    "lm-deficient": lambda: lm("y ~ x + w + I(2 * w)", PANEL),
    "lm-polars": lambda: lm("y ~ center(x) * kind + size + listed", POLARS_PANEL),
    "lm-polars-effects": lambda: lm("y ~ x + w | firm", POLARS_PANEL, cluster="firm"),
}
OTHERS = {
    # To formulaic a power is an interaction, so this one's terms are x and w.
    "lm-power": lambda: lm("y ~ x + w**2", PANEL),
    "estimator": lambda: LinearRegression().fit(FRAME, Y, sample_weight=WEIGHTS),
    "estimator-ridge": lambda: LinearRegression(ridge=0.5).fit(X, Y),
    "estimator-positive": lambda: LinearRegression(positive=True).fit(X, Y),
    "estimator-unfitted": lambda: LinearRegression(ridge=0.5, fit_intercept=False),
    "statuses": lambda: {status.name: status for status in lr.Status},
    "rank-warning": rank_warning,
    # A function is pickled by reference, as it is in a stored pipeline or `partial`.
    "names": lambda: public(lr),
    "names-formula": lambda: public(lr.formula),
    "names-plot": lambda: public(lr.plot),
}
SAMPLES = FITS | SUMMARIES | RESULTS | MODELS | OTHERS


def make(name):
    """The sample, as the linreg_fn at hand computes it. float32 ones are made with x64 off."""
    with jax.enable_x64("float32" not in name), warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.RankWarning)
        return SAMPLES[name]()


if __name__ == "__main__":
    for name in SAMPLES:
        value, path = make(name), Path(sys.argv[1], name)
        path.with_suffix(".pkl").write_bytes(pickle.dumps(value))
        if name in FITS | SUMMARIES:
            lr.save(path.with_suffix(".npz"), value)
