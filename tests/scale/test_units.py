"""Groups and windows are sums of parts, and no part may bring units of its own."""

from functools import partial

import jax
import numpy as np
import pytest

from linreg_fn import fit_groups, fit_rolling, fit_trailing
from scale.checks import assert_trees_close, rows

N = 24
FITS = {
    "groups": partial(fit_groups, groups=np.arange(N) % 2, num_groups=2),
    "rolling": partial(fit_rolling, window=N - 3),
    "decaying": partial(fit_trailing, halflife=9.0),
}
# Their squares are out of float32's range.
UNITS = np.float32([2.0**-80, 2.0**80])


@pytest.mark.parametrize("name", FITS)
def test_slopes_are_inverse_to_the_units(x64_off, name):
    x, y, _ = rows(N, np.float32)
    expected = FITS[name](x, y).coef[-2:]
    for unit in UNITS:
        assert_trees_close(FITS[name](x * unit, y).coef[-2:] * unit, expected, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", FITS)
def test_gradients_are_inverse_to_the_units(x64_off, name):
    x, y, _ = rows(N, np.float32)
    gradient = jax.jit(jax.grad(lambda x: FITS[name](x, y).intercept[-1]))
    for unit in UNITS:
        assert_trees_close(gradient(x * unit) * unit, gradient(x), 1e-4)
