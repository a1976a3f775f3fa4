"""The order of the portable engine's cost, counted in its program. Nothing is compiled or timed."""

from math import prod

import jax
import numpy as np
import pytest

from jaxprs import inner_programs
from linreg_fn._data.rows import Rows
from linreg_fn._solver.portable import solve as portable

pytestmark = pytest.mark.slow

FACTORISATIONS = {"cholesky", "eigh", "geqp3", "geqrf", "householder_product", "lu", "qr", "svd"}


def multiplications(jaxpr):
    """Those of products and factorisations. Every branch counts, and a `while` counts once."""
    total = 0
    for equation in jaxpr.eqns:
        name, options = equation.primitive.name, equation.params
        if name == "dot_general":
            (contracted, _), _ = options["dimension_numbers"]
            left, result = equation.invars[0].aval, equation.outvars[0].aval
            total += result.size * prod(left.shape[axis] for axis in contracted)
        elif name == "triangular_solve":
            total += equation.invars[0].aval.shape[-1] * equation.invars[1].aval.size
        elif name in FACTORISATIONS:
            matrix = equation.invars[0].aval
            total += matrix.size * min(matrix.shape[-2:])
        repeats = options["length"] if name == "scan" else 1
        total += repeats * sum(map(multiplications, inner_programs(equation)))
    return total


def solve(x, y, ridge=None):
    ridges = None if ridge is None else np.full(x.shape[1], ridge)
    return portable.solve_rows(Rows(x, y[:, None]), ridges, intercept=True, small=False)


def cost(function, n, p):
    x, y = (jax.ShapeDtypeStruct(shape, np.float64) for shape in ((n, p), (n,)))
    return multiplications(jax.make_jaxpr(function)(x, y).jaxpr)


# The next order, n²p for the tall design and np² for the wide one, is 10,000 times the unit.
# This leaves room for every pass of every branch.
CONSTANT = 300


def test_a_tall_design_costs_n_p_squared():
    n, p = 1_000_000, 100
    assert 0 < cost(solve, n, p) <= CONSTANT * (n * p**2 + p**3)


@pytest.mark.parametrize("ridge", [None, 1.0])
def test_a_wide_design_costs_n_squared_p(ridge):
    n, p = 100, 1_000_000
    assert 0 < cost(lambda x, y: solve(x, y, ridge), n, p) <= CONSTANT * n**2 * p


def test_the_count_sees_products_in_loops_and_factorisations():
    def through_the_kernel(x, y):
        return jax.lax.map(lambda _: jax.numpy.linalg.cholesky(x @ x.T), y[:3])

    assert cost(through_the_kernel, 10, 2) == 3 * (10 * 10 * 2 + 10**3)
