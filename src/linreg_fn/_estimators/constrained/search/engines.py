"""Which code runs a search."""

from collections.abc import Mapping
from functools import partial

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from linreg_fn._estimators.constrained.search import active_set, crowded
from linreg_fn._estimators.constrained.search.program import (
    Outcome,
    Point,
    Program,
    Scaled,
    may_crowd,
    room_for,
    step_limit,
)
from linreg_fn._runtime.control import when
from linreg_fn._runtime.kernel import Kernel
from linreg_fn._runtime.placement import fetched
from linreg_fn._solver.sums import Sums


def search(
    scaled: Scaled, program: Program, start: Float[Array, " p"], *, intercept: bool, ridged: bool
) -> Point:
    """Solve the program at each of its slopes, from a `start` within the bounds.

    `ridged` is false if the ridge is known to be zero. Concrete results are NumPy arrays on both
    engines, so that what follows compiles nothing.
    """
    data = scaled.data
    kernel = _SEARCH_SUMS if isinstance(data, Sums) else _SEARCH_ROWS
    sizes = {"room": room_for(data, ridged), "most_steps": step_limit(len(start))}
    crowds = may_crowd(data, ridged)
    return fetched(kernel(scaled, program, start, intercept=intercept, crowds=crowds, **sizes))


def _portable(
    scaled: Scaled,
    program: Program,
    start: Array,
    *,
    intercept: bool,
    crowds: bool,
    room: int,
    most_steps: int,
) -> Point:
    points = active_set.search(scaled, program, start, intercept, room, most_steps)
    if not crowds:
        return points
    resume = partial(crowded.resume, intercept=intercept)
    needed = jnp.any(points.outcome == Outcome.CROWDED.value)
    return when(needed, resume, points, scaled, program, start)


def _native_point(arrays: Mapping[str, Array], *_: object, **__: object) -> Point:
    return Point(**arrays)


_SEARCH_SUMS = Kernel(symbol="search_sums", portable=_portable, result=_native_point)
_SEARCH_ROWS = Kernel(symbol="search_rows", portable=_portable, result=_native_point)
