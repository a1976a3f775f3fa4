"""Fit in a parent, then in a forked worker. Prints what each call gave there."""

import multiprocessing

import numpy as np

import linreg_fn as lr
from linreg_fn.sklearn import LinearRegression

X, Y = np.arange(50_000.0)[:, None], 1 + 2 * np.arange(50_000.0)
MODEL = lr.fit(X, Y)
CALLS = {
    "estimator": lambda: LinearRegression().fit(X, Y).coef_[0],
    "positive": lambda: LinearRegression(positive=True).fit(X, Y).coef_[0],
    "fit": lambda: lr.fit(X, Y).coef.tolist()[0],
    "predict": lambda: np.ptp(np.asarray(lr.predict(MODEL, X))[:2]),
    "design_matrix": lambda: np.asarray(lr.design_matrix(X))[2, 1],
    "fit_groups": lambda: lr.fit_groups(X, Y, np.arange(len(X)) % 2).coef.tolist()[0][0],
    "fit_stream": lambda: lr.fit_stream([(X, Y)]).coef.tolist()[0],
}


def slope(name):
    try:
        return f"{CALLS[name]():.3g}"
    except RuntimeError as error:
        return str(error)


if __name__ == "__main__":
    for method, names in (("fork", CALLS), ("spawn", ["fit"])):
        with multiprocessing.get_context(method).Pool(1) as pool:
            for name in names:
                print(f"{method} {name}: {pool.apply_async(slope, [name]).get(timeout=120)}")
