"""Random sparse and bounded problems, of the kinds on which an active-set search goes wrong."""

import jax
import numpy as np

from linreg_fn import fit_bounded, fit_lasso

KINDS = ["plain", "correlated", "units", "offset", "integers", "copies", "dummies", "exact"]
LIMITS = ["lasso", "net", "positive", "bounds", "simplex", "equalities"]


def design(rng, kind, n, p, dtype):
    """x, y, and each feature's unit."""
    digits = -np.log10(np.finfo(dtype).eps)
    x, unit = rng.normal(size=(n, p)), np.ones(p)
    if kind == "correlated":
        x = x[:, :1] + x * 10 ** -rng.uniform(1, 0.45 * digits)
    elif kind == "integers":
        x = rng.integers(-1, 2, (n, p)) * 1.0
    elif kind == "copies":
        x = rng.integers(-3, 4, (n, p)) * 1.0
        x[:, 1], x[:, 2] = x[:, 0] * rng.choice([-1, 1, 2]), (x[:, 0] + x[:, 3]) / 2
        x[:, -1] *= rng.integers(2)
    elif kind == "dummies":
        x = np.eye(p)[rng.integers(p, size=n)]
    y = x @ (rng.integers(-2, 4, p) * (rng.random(p) < 4 / p))
    if kind != "exact":
        y += rng.integers(-2, 3, n) if (x == x.round()).all() else rng.normal(size=n)
    if kind == "units":
        unit = 10 ** rng.uniform(-0.7 * digits, 0.7 * digits, p)
    elif kind == "offset":
        x += 10 ** rng.uniform(0, 0.45 * digits, p)
    return (x * unit).astype(dtype), y.astype(dtype), unit


def problem(seed, kind, limit, n, p, dtype):
    """x, y, and the other arguments of `fit_lasso` or `fit_bounded`, in shapes that never vary."""
    rng = np.random.default_rng([seed, KINDS.index(kind), LIMITS.index(limit)])
    x, y, unit = design(rng, kind, n, p, dtype)
    weights = rng.choice([0, 0.5, 1, 1, 3], n) if seed % 2 else np.ones(n)
    weights[0] = 1
    options = {"weights": weights}
    if limit in ("lasso", "net", "positive"):
        lasso = 2.0 ** rng.integers(-8, 5) * (rng.random(p) > 0.3 * rng.integers(2))
        options["lasso"] = lasso * unit ** rng.integers(2)
        if limit == "net":
            options["ridge"] = 2.0 ** rng.integers(-6, 4) * (rng.random(p) > 0.1) * unit**2
        if limit == "positive":
            options["lower"] = np.zeros(p)
    elif limit == "simplex":
        options |= {"lower": np.zeros(p), "upper": np.full(p, rng.choice([0.5, 1, np.inf]))}
        options["equal"] = np.ones((3, p)) * [[1], [0], [2]], np.array([1.0, 0, 2])
    else:
        inside = rng.integers(-2, 3, p) / 2
        options["lower"] = (inside - rng.choice([0, 0.5, 2, np.inf], p)) / unit
        options["upper"] = (inside + rng.choice([0, 0.5, 2, np.inf], p)) / unit
        if limit == "equalities":
            matrix = rng.integers(-1, 2, (3, p)) * 1.0
            matrix[2] = matrix[0] + matrix[1] if rng.integers(2) else matrix[2]
            options["equal"] = matrix * unit, matrix @ inside
    return x, y, _in_dtype(options, dtype)


def mixed_problem(seed, limit, n, p, dtype):
    """A `problem` whose columns, weights, penalties, bounds and targets have units of their own.

    Each of those spans no order of magnitude, a few, or more than twice the digits of `dtype`.
    Equalities may be infeasible.
    """
    rng = np.random.default_rng([seed, LIMITS.index(limit)])
    most = 8 if dtype == np.float32 else 25

    def units(*shape, share=1.0):
        return 10 ** (rng.choice([0, 0.3, 1]) * share * most * rng.uniform(-1, 1, shape))

    def some(*shape):
        return rng.integers(-2, 3, shape) if rng.integers(2) else rng.normal(size=shape)

    x, y, _ = design(rng, rng.choice(["plain", "plain", "integers", "exact"]), n, p, np.float64)
    x[:p] += 4 * np.eye(n, p)[:p]
    of_x, of_y = units(p, share=0.7), units(share=0.5)
    x, y, natural = x * of_x, y * of_y, of_y / of_x

    def sizes():
        return units(p) * natural ** rng.integers(2)

    options = {"weights": units(n, share=0.4)}
    if limit in ("lasso", "net", "positive"):
        options["lasso"] = of_y**2 / sizes() * (rng.random(p) > 0.2)
        if limit == "net":
            options["ridge"] = units(p) * of_x**2 * (rng.random(p) > 0.2)
        if limit == "positive":
            options["lower"] = np.zeros(p)
    else:
        inside = sizes() * some(p)
        below, above = (sizes() * rng.choice([0, 1, 1, np.inf, np.inf], p) for _ in range(2))
        if limit == "simplex":
            inside = below = np.abs(inside)
            above = np.where(rng.integers(2), np.inf, above)
        options |= {"lower": inside - below, "upper": inside + above}
        if limit != "bounds":
            matrix = some(3, p) * (rng.random((3, p)) < rng.choice([0.4, 0.7, 1]))
            matrix = np.abs(matrix) if limit == "simplex" else matrix
            matrix[2] = [matrix[2], matrix[2], matrix[0] + matrix[1], 0][rng.integers(4)]
            of_entries = units(3, p, share=0.5) if rng.integers(4) == 0 else 1
            matrix = matrix * of_entries * units(3, 1, share=0.5) * units(p, share=0.5)
            own = units(3) * np.abs(some(3)) * matrix.any(axis=1)
            options["equal"] = matrix, own if rng.integers(2) else matrix @ inside
    return *(a.astype(dtype) for a in (x, y)), _in_dtype(options, dtype)


def _in_dtype(options, dtype):
    return jax.tree.map(lambda value: value.astype(dtype), options)


def solve(x, y, **options):
    """The fit of a `problem`, by whichever function takes its options."""
    if "lasso" in options:
        return fit_lasso(x, y, positive=options.pop("lower", None) is not None, **options)
    return fit_bounded(x, y, **options)
