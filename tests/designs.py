"""Generated least-squares problems: kind of column × conditioning × units × residual."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

KINDS = ("continuous", "two-valued", "sorted two-valued", "sparse", "polynomial", "heavy-tailed")
WEIGHTS = ("even", "mask", "uniform", "two-valued", "graded")
RIDGES = ("none", "none", "scalar", "per feature", "nearly lost", "any scalar", "any per feature")
# Which of the rows are live, and which differ. With few of either, a tall problem is a wide one.
ROWS = ("all", "all", "all", "few live", "few live", "repeated")
RESIDUALS = (0.0, 1e-6, 1e-2, 1.0, 1e3)
RELATIONS = ("copy", "sum", "scaled dummies", "constant", "zero")


class Recipe(NamedTuple):
    """The three sizes are fractions, from 0 to 1, of the range that the dtype allows.

    A `relation` holds exactly, in the stored floats, among some columns and maybe the ones.
    """

    seed: int
    kind: str
    collinearity: float
    offset: float
    units: float
    residual: float
    weights: str
    ridge: str
    relation: str = "none"
    rows: str = "all"


fractions = st.sampled_from([0.0, 0.0, 0.0, *np.linspace(0.05, 1, 20)])
recipes = st.builds(
    Recipe,
    seed=st.integers(0, 2**32),
    kind=st.sampled_from(KINDS),
    collinearity=fractions,
    offset=fractions,
    units=fractions,
    residual=st.sampled_from(RESIDUALS),
    weights=st.sampled_from(WEIGHTS),
    ridge=st.sampled_from(RIDGES),
    relation=st.just("none"),
    rows=st.sampled_from(ROWS),
)
related_recipes = st.builds(
    lambda recipe, relation: recipe._replace(relation=relation, ridge="none"),
    recipes,
    st.sampled_from(RELATIONS),
)


def random_recipe(seed):
    """A recipe of its own for each seed. Two in five have a relation."""
    draws = np.random.default_rng([seed, 1]).random(13).tolist()

    def pick(options):
        return options[int(draws.pop() * len(options))]

    sizes = [pick([0, 1, 1]) * draws.pop() for _ in range(3)]
    relation = pick(("none",) * 3 * len(RELATIONS) + RELATIONS * 2)
    others = pick(RESIDUALS), pick(WEIGHTS), pick(RIDGES), relation, pick(ROWS)
    return Recipe(seed, pick(KINDS), *sizes, *others)


def relate(x, relation, rng):
    """Make the last columns of `x` depend exactly on others, in any power-of-two units."""
    if relation == "copy":
        x[:, -1] = x[:, 0]
    elif relation == "sum":  # On a grid of 20 bits, float32 holds the sum too.
        step = 2.0 ** (np.frexp(np.abs(x[:, :2]).max())[1] - 20)
        x[:, :2] = np.round(x[:, :2] / step) * step
        x[:, -1] = x[:, 0] - 3 * x[:, 1]
    elif relation == "scaled dummies":
        x[:, -2:] = np.eye(2)[rng.integers(0, 2, len(x))] * rng.uniform(0.1, 2, 2)
    elif relation != "none":
        x[:, -1] = rng.normal() if relation == "constant" else 0


def columns(kind, n, p, rng):
    if kind == "continuous":
        return rng.normal(size=(n, p))
    if kind == "heavy-tailed":
        return rng.standard_cauchy(size=(n, p))
    if kind == "polynomial":
        return np.linspace(-1, 1, n)[:, None] ** np.arange(1, p + 1)
    if kind == "sparse":
        return (rng.random((n, p)) < 8 / n + 0.001) * rng.uniform(0.1, 1, p)
    chosen = rng.random((n, p)) < rng.uniform(0.2, 0.8, p)
    if kind == "sorted two-valued":
        chosen = chosen[np.lexsort(chosen.T)]
    return np.where(chosen, *rng.normal(size=(2, p)))


def build(recipe, n, p, dtype):
    """x, y, weights and a per-feature ridge, in `dtype`."""
    rng = np.random.default_rng(recipe.seed)
    digits, decades = (10, 100) if dtype == np.float64 else (4, 12)
    x = columns(recipe.kind, n, p, rng)
    if recipe.collinearity and rng.random() < 0.5:
        turn = np.linalg.qr(rng.normal(size=(p, p)))[0]
        x = x * np.logspace(0, -digits * recipe.collinearity, p) @ turn
    elif recipe.collinearity:
        x[:, -1] = x[:, 0] + x[:, -1] * 10 ** (-digits * recipe.collinearity)
    x = x + (10 ** (digits * recipe.offset * (1 - recipe.collinearity)) - 1) * rng.normal(size=p)
    relate(x, recipe.relation, rng)

    weights = {
        "even": np.ones(n),
        "mask": 1.0 * (rng.random(n) < 0.8),
        "uniform": rng.uniform(0.1, 10, n),
        "two-valued": rng.choice([0.3, 1.7], n),
        "graded": 10 ** rng.uniform(-digits, digits, n),
    }[recipe.weights]
    weights[0] = weights[0] or 1

    # A residual orthogonal to the columns leaves the coefficients small, which is the hard case.
    noise = columns(recipe.kind if recipe.kind != "polynomial" else "continuous", n, 1, rng)[:, 0]
    if n > p + 1 and rng.random() < 0.5:
        roots = np.sqrt(weights)
        q = np.linalg.qr(np.column_stack([np.ones(n), x]) * roots[:, None])[0]
        noise = (noise * roots - q @ (q.T @ (noise * roots))) / np.where(roots > 0, roots, 1)
    y = x @ (rng.normal(size=p) * (rng.random(p) < 0.7)) + rng.normal() + recipe.residual * noise

    units = 10 ** (decades * recipe.units * rng.uniform(-1, 1, p + 1))
    if recipe.relation != "none":
        units = 2.0 ** np.frexp(units)[1]
    x, y = x * units[:p], y * units[p]
    other = np.random.default_rng([recipe.seed, 2])
    if recipe.rows != "all":
        kept = other.permutation(n)[: other.integers(1, p + 2)]
        if recipe.rows == "repeated":
            x = x[kept[other.integers(0, len(kept), n)]]
        else:
            weights = np.bincount(kept, minlength=n) * np.where(weights > 0, weights, 1)
    # From far above the squares of the data to far below their rounding.
    decade = other.uniform(-40 if dtype == np.float64 else -26, 4)
    anywhere = 10**decade * units[other.integers(p)] ** 2
    ridge = {
        "any scalar": np.full(p, anywhere),
        "any per feature": anywhere * 10 ** other.uniform(-3, 3, p) * (other.random(p) < 0.9),
        "none": np.zeros(p),
        "scalar": np.full(p, 10 ** rng.uniform(-digits, 3) * units[0] ** 2),
        "per feature": 10 ** rng.uniform(-digits, 3, p) * units[:p] ** 2 * (rng.random(p) < 0.7),
        "nearly lost": weights @ x**2 * (np.finfo(dtype).eps * 10 ** rng.uniform(-2, 4, p)) ** 2,
    }[recipe.ridge]
    limits = np.finfo(dtype)
    ridge = np.where(ridge < limits.tiny, 0, np.minimum(ridge, limits.max))  # No subnormal numbers.
    return tuple(a.astype(dtype) for a in (x, y, weights, ridge))
