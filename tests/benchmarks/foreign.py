"""A peer in an environment of its own. It answers "run" and "read" on its standard input."""

import json
import sys

import numpy as np


def intelex(x, y):
    from sklearnex.linear_model import LinearRegression

    return (
        lambda: LinearRegression().fit(x, y),
        lambda model: np.r_[model.intercept_, model.coef_],
    )


def _frame(x, y, **more):
    import polars as pl
    import polars_ols  # noqa: F401  (registers the `least_squares` namespace)

    features = {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(x.T)}
    options = {"add_intercept": True, "mode": "coefficients"}
    frame = pl.DataFrame({**features, "y": y, **more})
    return frame, pl.col("y").least_squares, list(map(pl.col, features)), options


def _terms(coefficients):
    """polars-ols puts the intercept last."""
    return np.roll(coefficients.struct.unnest().to_numpy(), 1, axis=1)


def groups(x, y, codes, sample):
    frame, target, features, options = _frame(x, y, group=codes)
    fits = target.ols(*features, **options).alias("fit")

    def read(result):
        column = result.sort("group")["fit"]
        return _terms(column if hasattr(column.dtype, "fields") else column.list.first())[sample]

    return lambda: frame.group_by("group").agg(fits), read


def rolling(x, y, window, sample):
    frame, target, features, options = _frame(x, y)
    fits = target.rolling_ols(*features, window_size=int(window), **options)
    return lambda: frame.select(fits), lambda result: _terms(result.to_series())[
        sample + window - 1
    ]


if __name__ == "__main__":
    task, path = sys.argv[1:]
    run, read = {each.__name__: each for each in (intelex, groups, rolling)}[task](**np.load(path))
    result = None
    for request in sys.stdin:
        if request.strip() == "run":
            result = run()
        print(json.dumps(read(result).tolist() if request.strip() == "read" else None), flush=True)
