"""The search for the free features of a program, on either engine. It computes values only."""

from linreg_fn._estimators.sparse.search.engines import descent_at_zero, search, to_numpy
from linreg_fn._estimators.sparse.search.factor import RANK_TOLERANCE
from linreg_fn._estimators.sparse.search.newton import Newton, newton_solver
from linreg_fn._estimators.sparse.search.program import (
    Outcome,
    Point,
    Program,
    Tall,
    Wide,
    step_limit,
)

__all__ = [
    "RANK_TOLERANCE",
    "Newton",
    "Outcome",
    "Point",
    "Program",
    "Tall",
    "Wide",
    "descent_at_zero",
    "newton_solver",
    "search",
    "step_limit",
    "to_numpy",
]
