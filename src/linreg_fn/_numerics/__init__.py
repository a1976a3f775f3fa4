"""Double words, small linear algebra, control flow and helpers for autodiff."""

from linreg_fn._numerics.namespace import (
    as_operand,
    at_once,
    cond,
    is_numpy,
    map_over,
    on_host,
    positions,
    set_at,
    stop_gradient,
    while_loop,
    xp,
)
from linreg_fn._numerics.transfer import as_jax

__all__ = [
    "as_jax",
    "as_operand",
    "at_once",
    "cond",
    "is_numpy",
    "map_over",
    "on_host",
    "positions",
    "set_at",
    "stop_gradient",
    "while_loop",
    "xp",
]
