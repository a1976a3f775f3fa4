"""The data of a search, in units in which every column has a norm of about 1.

The units are powers of two, which keep it exact.
"""

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from linreg_fn._data.rows import Rows, clean
from linreg_fn._data.status import Status
from linreg_fn._estimators.constrained.search.program import Data, Program, Scaled
from linreg_fn._runtime.kernel import Kernel
from linreg_fn._runtime.linalg import epsilon, norm, power_of_two
from linreg_fn._runtime.namespace import stop_gradient, xp, zero_unless
from linreg_fn._runtime.placement import fetched
from linreg_fn._runtime.scaling import ZERO_EXPONENT
from linreg_fn._solver.summation import sum_rows
from linreg_fn._solver.sums import Sums


def data_of(given: Rows | Sums) -> Data:
    """What a search reads: the sums, unless they would be larger than the rows."""
    if isinstance(given, Sums):
        return given
    if len(given) < given.x.shape[1]:
        return clean(given)
    return fetched(sum_rows(given))


def data_status(data: Data) -> Int[Array, ""]:
    """OK, EMPTY or INVALID_INPUT."""
    if isinstance(data, Rows):
        assert data.status is not None
        return data.status
    status = xp.where(data.words[0, 0, 0] > 0, Status.OK.value, Status.EMPTY.value)
    return xp.where(data.valid, status, Status.INVALID_INPUT.value).astype(np.int32)


def scale_problem(data: Data, program: Program, start: Float[Array, " p"]) -> Scaled:
    """Choose the units. Those of y also keep in range a fit that the limits force far from it."""
    data = stop_gradient(data)
    if isinstance(data, Sums):
        data = data._replace(words=zero_unless(data.words, data.valid))
    stored, of_data = units_and_norms(data)
    norms, eps = xp.hypot(of_data, xp.pad(xp.sqrt(program.ridge), 1)), epsilon(start)
    of_y = xp.maximum(norms[-1], xp.max(xp.abs(start) * eps * norms[1:-1]))
    if len(program.target):
        least, most = _forced_size(program, norms[1:-1])
        of_y = xp.maximum(of_y, xp.minimum(most * eps, xp.maximum(least, of_y) / eps))
    scale = power_of_two(xp.append(norms[:-1], of_y))
    factor = xp.where(of_data > 0, stored / scale, 0)
    scaled = Scaled(data, factor, scale, norms / scale, xp.zeros_like(program.target, np.int32))
    if not len(program.target):
        return scaled

    # Each equality's entries and target lie as far above 1 as below it.
    rows = xp.hstack([program.matrix, program.target[:, None]])
    exponents = xp.frexp(rows)[1] + xp.pad(scaled.unit_exponent, (0, 1))[None]
    top, bottom = (
        xp.max(xp.where(rows != 0, e, ZERO_EXPONENT), 1) for e in (exponents, -exponents)
    )
    return scaled._replace(row_exponent=(bottom - top) // 2)


def _forced_size(program: Program, norms: Float[Array, " p"]) -> tuple[Array, Array]:
    """Σ norm·|coef| if the equalities use their largest entries, and if they use their smallest.

    One that has a feature with a column of zeros may force nothing.
    """
    present = program.matrix != 0
    present &= xp.all(~present | (norms > 0)[None], axis=1, keepdims=True)
    sizes = xp.abs(program.target[:, None] / xp.where(present, program.matrix, 1)) * norms[None]
    least = xp.where(present.any(axis=1), xp.min(xp.where(present, sizes, np.inf), axis=1), 0)
    largest = float(np.finfo(norms.dtype).max)
    return xp.max(least), xp.minimum(xp.max(xp.where(present, sizes, 0)), largest)


def units_and_norms(data: Data) -> tuple[Float[Array, " c"], Float[Array, " c"]]:
    """The unit in which each column is stored, and its norm in the caller's."""
    if isinstance(data, Rows):
        weights = data.row_weights
        ends = _norms(xp.hstack([xp.ones_like(data.y), data.y]), weights)
        norms = xp.concatenate([ends[:1], fetched(_COLUMN_NORMS(data.x, weights)), ends[1:]])
        return xp.ones_like(norms), norms
    squares = data.words[0, -1]
    units = xp.ldexp(xp.ones_like(squares), xp.where(squares > 0, data.exponent, 0))
    return units, xp.sqrt(squares) * units


def _norms(x: Float[Array, "n p"], weights: Float[Array, " n"]) -> Float[Array, " p"]:
    return norm(xp.sqrt(weights)[:, None] * x)


_COLUMN_NORMS = Kernel(symbol="column_norms", portable=_norms, result=lambda out, *_: out["norms"])
