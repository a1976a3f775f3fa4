"""The native engine's kernels for sums, groups and windows, in the form of the portable ones."""

from typing import Any

from linreg_fn._inputs import Numbers
from linreg_fn._scale.sums import Sums
from linreg_fn._solver import Solution
from linreg_fn._solver.native import as_solution, call


def sum_rows(x: Numbers, y: Numbers, weights: Numbers | None) -> Sums:
    """As `sums.sum_rows`."""
    return Sums(*call("sum_rows", x, y, weights, lengths={"d": 1 + x.shape[1] + y.shape[1]}))


def add_sums(a: Sums, b: Sums) -> Sums:
    """As `sums.add_sums`."""
    return Sums(*call("add_sums", *a, *b))


def discount_sums(sums: Sums, factor: Numbers) -> Sums:
    """As `sums.discount_sums`."""
    return Sums(*call("discount_sums", *sums, factor))


def solve_sums(
    sums: Sums, ridge: Numbers | None, columns: Numbers | None, *, p: int, intercept: bool
) -> Solution:
    """As `sums.solve_sums`."""
    lengths = {"p": p, "m": p, "k": len(sums.exponent) - 1 - p}
    fields = call("solve_sums", *sums, ridge, columns, options=[intercept], lengths=lengths)
    return as_solution(fields, intercept=intercept)


def solve_groups(*arrays: Numbers | None, count: int, intercept: bool, min_rows: int) -> Solution:
    """The fit of each group, from x, y, weights, ridge and the codes."""
    fields = call("solve_groups", *arrays, options=[intercept, min_rows], lengths={"g": count})
    return as_solution(fields, intercept=intercept)


def solve_windows(*arguments: Any, longest: int, intercept: bool, min_rows: int) -> Solution:
    """The fit of each window, from x, y, weights, ridge and the `Windows`, however long."""
    *rows, ridge, windows = arguments
    fields = call("solve_windows", *rows, ridge, *windows, options=[intercept, min_rows])
    return as_solution(fields, intercept=intercept)
