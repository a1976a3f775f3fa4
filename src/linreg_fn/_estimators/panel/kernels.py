"""The native engine's versions of the two computations that loop over the rows."""

from itertools import accumulate

from jax import Array

from linreg_fn._estimators.panel.dummies import Projection, Way, Ways
from linreg_fn._numerics import xp
from linreg_fn._solver import native


def connected_sets(first: Way, second: Way, live: Array) -> tuple[Array, Array]:
    """As `connection.connected_sets`."""
    lengths = {"a": first.count, "b": second.count}
    return tuple(native.call("connected_sets", first.codes, second.codes, live, lengths=lengths))


def solve_dummies(a: Array, weights: Array, ways: Ways, load: Array) -> Projection:
    """As `iteration.solve_dummies`."""
    starts = accumulate((way.count for way in ways[:-1]), initial=0)
    levels = xp.stack([way.codes + start for way, start in zip(ways, starts, strict=True)])
    columns, *rest = native.call("solve_dummies", a, weights, levels, load, options=[ways[0].count])
    return Projection(columns.T, *rest)
