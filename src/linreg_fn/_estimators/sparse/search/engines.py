"""Which code runs a search."""

from typing import TypeVar

import jax
import jax.numpy as jnp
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
    step_limit,
)
from linreg_fn._estimators.sparse.search.quadratic import centred
from linreg_fn._inputs import is_traced
from linreg_fn._numerics.control import when
from linreg_fn._numerics.double_word import DoubleWord
from linreg_fn._solver import native, on_engine

T = TypeVar("T")


def search(
    data: Tall | Wide, program: Program, start: Float[Array, " p"], *, intercept: bool, ridged: bool
) -> Point:
    """Solve the program at each of its slopes, from a feasible `start`.

    `ridged` is false if the ridge is known to be zero. Concrete results are NumPy arrays.
    """
    options = {"intercept": intercept, "ridged": ridged and isinstance(data, Wide)}
    return to_numpy(on_engine(_portable, _native, data, program, start, **options))


def descent_at_zero(data: Tall | Wide, *, intercept: bool) -> Float[Array, " p"]:
    """The inner product of each centred feature with y, correctly rounded."""
    zeros = np.zeros(data[0].shape[1] - 2, data[0].dtype)
    return to_numpy(on_engine(_portable_descent, _native_descent, data, zeros, intercept=intercept))


def to_numpy(tree: T) -> T:
    """`tree` with its concrete arrays in NumPy, so that what follows compiles nothing."""
    converted: T = tree if is_traced(tree) else jax.tree.map(np.asarray, tree)
    return converted


def _portable(
    data: Tall | Wide, program: Program, start: Array, *, intercept: bool, ridged: bool
) -> Point:
    def resume(points: Point) -> Point:
        assert isinstance(data, Wide)
        return crowded.resume(points, data, program, start, intercept=intercept)

    room = room_for(data, ridged)
    points = active_set.search(data, program, start, intercept=intercept, room=room)
    if not may_crowd(data, ridged):
        return points
    return when(jnp.any(points.outcome == Outcome.CROWDED.value), resume, points)


def _native(
    data: Tall | Wide, program: Program, start: Array, *, intercept: bool, ridged: bool
) -> Point:
    words = (data.hi, data.lo, None) if isinstance(data, Tall) else (data.table, None, data.weights)
    options = intercept, room_for(data, ridged), step_limit(len(start))
    return Point(*native.call("sparse_search", *words, *program, start, options=options))


def _portable_descent(data: Tall | Wide, zeros: Array, *, intercept: bool) -> Array:
    return centred(data, zeros, intercept).descent(DoubleWord.of(zeros))[0].hi


def _native_descent(data: Tall | Wide, zeros: Array, *, intercept: bool) -> Array:
    """A search whose bounds hold every feature at zero ends at once."""
    held = Program(zeros, zeros[None], zeros, zeros, zeros[None][:0], zeros[:0])
    return _native(data, held, zeros, intercept=intercept, ridged=False).descent[0]
