"""Random sparse and bounded problems, of the kinds on which an active-set search goes wrong."""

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

    def cast(value):
        return tuple(map(cast, value)) if isinstance(value, tuple) else value.astype(dtype)

    return x, y, {name: cast(value) for name, value in options.items()}


def solve(x, y, **options):
    """The fit of a `problem`, by whichever function takes its options."""
    if "lasso" in options:
        return fit_lasso(x, y, positive=options.pop("lower", None) is not None, **options)
    return fit_bounded(x, y, **options)
