"""Separation: a direction of the terms along which the deviance falls for ever.

Along it, η moves only in rows at an edge of the range of y, and there only towards that edge. If
there is one, every Newton step moves such a row by at least 1 (Stiemke's lemma, for the residuals
of the step). So steps that shrink prove that there is none, however large the terms are.

Otherwise the steps come to point that way. The rows that hardly move say exactly where: take from
the step what they determine of it. If the rest still carries all the others to their edges, it is
such a direction. That needs no small weight, and no tolerance but that of the solver's rank.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._data.faults import Source
from linreg_fn._data.table import label, listing
from linreg_fn._estimators.losses.problem import Problem
from linreg_fn._estimators.panel.dummies import Way, Ways
from linreg_fn._runtime.control import iterate, when
from linreg_fn._runtime.linalg import epsilon
from linreg_fn._runtime.namespace import set_at, xp
from linreg_fn._solver.fit import Fit, geometry

# A row that a step moves by less than this stands still. It decides only when a direction is found.
_STILL = 1 / 64


class Separation(NamedTuple):
    """A verdict on a direction.

    Attributes:
        found: Whether the data are separated along it.
        rows: How many it carries to their edges.
        moves: How far each feature moves them.
    """

    found: Bool[Array, ""]
    rows: Int[Array, ""]
    moves: Float[Array, " p"]

    @staticmethod
    def none(coef: Float[Array, " p"]) -> "Separation":
        found, rows = (xp.zeros_like(coef, kind, shape=()) for kind in (bool, np.int32))
        return Separation(found, rows, xp.zeros_like(coef))

    @property
    def features(self) -> list[int]:
        """Those that move any row, the furthest first."""
        moves = np.asarray(self.moves)
        order: list[int] = np.argsort(-moves, kind="stable")[: np.count_nonzero(moves)].tolist()
        return order

    def describe(self, source: Source, *, effects: bool) -> str:
        """The error of a concrete call."""
        order = self.features
        start = "The data are separated, so no finite solution exists: "
        if order:
            names = listing([label(source.feature_names, j) for j in order])
            terms = f"column{'s' * (len(order) > 1)} {names}"
            return (
                f"{start}the deviance falls for ever along the terms of {terms}, which predict "
                "some rows perfectly. Leave out those terms or rows, or give the terms a ridge "
                f"with {source.spelling.ridge}."
            )
        if effects:
            return f"{start}the fixed effects predict rows perfectly, and they take no ridge."
        return f"{start}every y is at one edge of its range, so the intercept is infinite."


def is_leaving(change: Float[Array, " n"], sides: Float[Array, " n"]) -> Bool[Array, ""]:
    """Whether a step moves some row far towards its edge, and none by much in any other way."""
    outward = sides * change
    return (xp.max(outward) >= 1 / 2) & xp.all((outward > 0) | (xp.abs(change) <= _STILL))


def find_separation(
    _: Separation, problem: Problem, change: Float[Array, " n"], sides: Float[Array, " n"]
) -> Separation:
    """Test the direction of a step. A term that has a ridge is no part of any."""
    rows, live = problem.rows, problem.live
    if problem.ridge is not None:
        free = xp.broadcast_to(problem.ridge == 0, rows.x.shape[1])
        rows = replace(rows, columns=free if rows.columns is None else free & rows.columns)
    unpenalised = replace(problem, rows=replace(rows, counts=None), ridge=None)

    def projected(values: Array, on: Bool[Array, " n"]) -> tuple[Fit, Array]:
        model, fitted = unpenalised.solve(unpenalised.posing(on.astype(values.dtype), values))
        return model, fitted[:, 0]

    whole, step = projected(change, live)
    leaving = live & (sides * step > _STILL)
    still = live & ~leaving

    def of_still(_: object) -> tuple[Array, ...]:
        model, fitted = projected(step, still)
        return fitted, model.coef, model.rank + model.absorbed, model.estimable

    nothing = tuple(map(xp.zeros_like, (step, whole.coef, whole.rank, whole.estimable)))
    held, coef, rank, determined = when(xp.any(still), of_still, nothing)
    goes_on = xp.all(~leaving | (sides * (step - held) > sides * step / 2))
    moves = xp.abs(whole.coef - coef)[:, 0] * geometry(whole).x_norm
    moves = xp.where(moves > epsilon(moves) ** 0.5, moves, 0)
    # A feature that the still rows determine moves only by their rounding. Effects alone need no
    # such test, and with three ways `absorbed` is only a bound.
    is_free = (rank < whole.rank + whole.absorbed) | ~xp.any(moves > 0)
    found, moves = xp.any(leaving) & goes_on & is_free, xp.where(determined, 0, moves)
    return Separation(found, xp.sum(leaving, dtype=np.int32), moves)


def in_finite_levels(ways: Ways, sides: Float[Array, " n"], live: Array) -> Bool[Array, " n"]:
    """The `live` rows, less those of any level that has them all at one edge, again and again."""

    def has_some(way: Way, rows: Bool[Array, " n"]) -> Bool[Array, " levels"]:
        slots = xp.zeros_like(rows, shape=way.count + 1)
        return set_at(slots, xp.where(rows, way.codes, way.count), True)

    def drop(state: tuple[Array, Array]) -> tuple[Array, Array]:
        kept = state[0]
        for way in ways:
            finite = has_some(way, kept & (sides >= 0)) & has_some(way, kept & (sides <= 0))
            kept = kept & finite[way.codes]
        return kept, xp.any(kept != state[0])

    return iterate(lambda state: state[1], drop, (live, xp.any(live)), reads=(ways, sides))[0]
