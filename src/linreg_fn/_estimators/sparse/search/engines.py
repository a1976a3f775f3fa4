"""Which code runs a search."""

from typing import TypeVar

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._estimators.sparse.search import active_set, crowded
from linreg_fn._estimators.sparse.search.program import (
    Outcome,
    Point,
    Program,
    Tall,
    Wide,
    may_crowd,
    room_for,
)
from linreg_fn._estimators.sparse.search.quadratic import centred
from linreg_fn._inputs import is_traced
from linreg_fn._numerics import xp
from linreg_fn._numerics.control import when
from linreg_fn._numerics.double_word import DoubleWord
from linreg_fn._solver import on_engine

T = TypeVar("T")


def search(
    data: Tall | Wide, program: Program, start: Float[Array, " p"], *, intercept: bool, ridged: bool
) -> Point:
    """Solve the program at each of its slopes, from a feasible `start`.

    `ridged` is false if the ridge is known to be zero. Concrete results are NumPy arrays.
    """
    arguments, room = (data, program, start), room_for(data, ridged)
    points = on_engine(
        active_set.search, active_set.search, *arguments, intercept=intercept, room=room
    )
    points = to_numpy(points)

    def resume(points: Point) -> Point:
        return on_engine(crowded.resume, _resume, points, *arguments, intercept=intercept)

    if may_crowd(data, ridged):
        points = to_numpy(when(xp.any(points.outcome == int(Outcome.CROWDED)), resume, points))
    return points


def descent_at_zero(data: Tall | Wide, *, intercept: bool) -> Float[Array, " p"]:
    """The inner product of each centred feature with y, correctly rounded."""
    return to_numpy(on_engine(_descent_at_zero, _descent_at_zero, data, intercept=intercept))


def to_numpy(tree: T) -> T:
    """`tree` with its concrete arrays in NumPy, so that what follows compiles nothing."""
    converted: T = tree if is_traced(tree) else jax.tree.map(np.asarray, tree)
    return converted


_resume = jax.jit(crowded.resume, static_argnames="intercept")


def _descent_at_zero(data: Tall | Wide, *, intercept: bool) -> Float[Array, " p"]:
    zeros = xp.zeros_like(data[0][0, 2:])
    return centred(data, zeros, intercept).descent(DoubleWord.of(zeros))[0].hi
