"""One small value of every kind that users save or pickle.

`python tests/storage/samples.py FOLDER` writes them with whichever linreg_fn is on the path. That
is how a release leaves its fixtures, which are never rewritten: fixtures/0.1.0 is from commit
674f34a. So this file uses nothing that a release lacks.
"""

import pickle
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import linreg_fn as lr
from linreg_fn.sklearn import LinearRegression

ROW = np.arange(12.0)
X = np.c_[100 + ROW / 3, ROW**2 % 7]
Y = 1 + X @ [2, -3] + ROW**3 % 5
WEIGHTS = (1 + ROW % 4) / 3
FRAME = pd.DataFrame(X, columns=["größe", "age"])
OUTPUTS = pd.DataFrame({"up": Y, "down": ROW % 3 - Y})
# The second column depends on the first and on the ones, but only to the rounding of its entries.
DEPENDENT = np.c_[1.1 * (ROW % 2), 0.7 * (1 - ROW % 2), X[:, 1]]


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


FITS = {
    "fit": lambda: lr.fit(X, Y),
    "fit-float32": lambda: lr.fit(np.float32(X), np.float32(Y)),
    "fit-named-outputs": lambda: lr.fit(FRAME, OUTPUTS, weights=WEIGHTS),
    "fit-deficient": lambda: lr.fit(DEPENDENT, Y),
    "fit-ridge": lambda: lr.fit(X, Y, ridge=0.5, intercept=False),
    "fit-batched": lambda: lr.fit_groups(X, Y, np.arange(12) % 2, num_groups=3),  # One is empty.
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
}
RESULTS = {
    "inference": lambda: lr.infer(lr.fit(X, Y)),
    "inference-robust": robust_table,
    "inference-batched": lambda: jax.vmap(lambda *rows: lr.infer(lr.fit(*rows)))(
        halves(X), halves(Y)
    ),
    "wald-test": lambda: lr.wald_test(lr.fit(X, Y), [[0.0, 3.0, 2.0]]),
    "influence": lambda: lr.influence(lr.fit(X, Y), X, Y),
    "ridge-path": lambda: lr.ridge_path(FRAME, Y, [0.1, 1.0, 10.0]),
    "derivative-check": lambda: lr.check_derivative(lambda w: w @ w, lambda w: w, X[1]),
}
OTHERS = {
    "estimator": lambda: LinearRegression().fit(FRAME, Y, sample_weight=WEIGHTS),
    # A function is pickled by reference, as it is in a stored pipeline or `partial`.
    "names": lambda: {name: getattr(lr, name) for name in lr.__all__},
}
SAMPLES = FITS | SUMMARIES | RESULTS | OTHERS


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
