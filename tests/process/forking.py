"""Fork after JAX has started, and print what each call gave in the worker.

The argument says what the parent has done with the package: "used", "imported" or "nothing".
"""

import multiprocessing
import sys

import jax
import numpy as np

X, Y = np.arange(50_000.0)[:, None], 1 + 2 * np.arange(50_000.0)
PARENT = {}


def calls():
    import linreg_fn as lr
    from linreg_fn.sklearn import LinearRegression

    mesh = PARENT.get("mesh")

    def split():
        x, _, y, _ = lr.train_test_split(PARENT["key"], X, Y)
        return (y[0] - 1) / x[0, 0]

    return {
        "estimator": lambda: LinearRegression().fit(X, Y).coef_[0],
        "positive": lambda: LinearRegression(positive=True).fit(X, Y).coef_[0],
        "fit": lambda: lr.fit(X, Y).coef.tolist()[0],
        "of JAX arrays": lambda: lr.fit(PARENT["x"], Y).coef.tolist()[0],
        "predict": lambda: np.ptp(np.asarray(lr.predict([2.0], X))[:2]),
        "design_matrix": lambda: np.asarray(lr.design_matrix(X))[2, 1],
        "fit_groups": lambda: lr.fit_groups(X, Y, np.arange(len(X)) % 2).coef.tolist()[0][0],
        "fit_stream": lambda: lr.fit_stream([(X, Y)]).coef.tolist()[0],
        "fit_trailing": lambda: lr.fit_trailing(X, Y, halflife=9).coef.tolist()[-1][0],
        "fit_sharded": lambda: lr.fit_sharded(X, Y, mesh=mesh, axis_name="a").coef.tolist()[0],
        "load": lambda: lr.load("never opened.npz"),
        "train_test_split": split,
        "check_derivative": lambda: 2 * lr.check_derivative(jax.numpy.sin, np.cos, Y[:99]).ok,
    }


def slope(name):
    try:
        return f"{calls()[name]():.3g}"
    except RuntimeError as error:
        return str(error)


def names():
    return list(calls())


def start_jax_and_fit():
    jax.numpy.arange(9.0).sum().block_until_ready()
    return slope("fit")


def report(title, pool, function, *arguments):
    print(f"{title}: {pool.apply_async(function, arguments).get(timeout=120)}")


if __name__ == "__main__":
    fork = multiprocessing.get_context("fork")
    if sys.argv[1] != "nothing":
        calls()
    with fork.Pool(1) as pool:
        report("before JAX", pool, start_jax_and_fit)

    PARENT["x"], PARENT["key"] = jax.numpy.arange(len(X)), jax.random.key(0)
    PARENT["mesh"] = jax.sharding.Mesh(jax.devices(), "a")
    if sys.argv[1] == "used":
        slope("fit")
        slope("fit_sharded")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            report("spawn", pool, slope, "fit")
    with fork.Pool(1) as pool:
        for name in pool.apply(names):
            report(name, pool, slope, name)
