"""Double-word arithmetic, compiled as the solver compiles it, against fractions."""

from fractions import Fraction

import jax
import numpy as np

from linreg_fn._numerics.double_word import long_sum, multiply, short_sum, two_sum


def fractions(*parts):
    return sum(np.array([Fraction(float(v)) for v in np.ravel(part)]) for part in parts)


def draw(dtype, size, seed):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=size) * 10 ** rng.uniform(-3, 3, size)).astype(dtype)


def test_two_sum_is_exact(dtype):
    a, b = draw(dtype, 500, 0), draw(dtype, 500, 1)
    assert list(fractions(*jax.jit(two_sum)(a, b))) == list(fractions(a, b))


def test_a_product_of_floats_is_exact(dtype):
    a, b = draw(dtype, 500, 0), draw(dtype, 500, 1)
    a[:3] = np.nextafter(dtype.type(1), dtype.type(0)), 1, 0
    product = jax.jit(lambda a, b: multiply(a, (b, 0 * b)))(a, b)
    assert list(fractions(*product)) == list(fractions(a) * fractions(b))


def test_a_dot_product_keeps_twice_the_digits_once_fused(dtype):
    a, b = draw(dtype, (64, 32), 0), draw(dtype, (64, 32), 1)
    dot = jax.jit(lambda a, b: long_sum(short_sum(multiply(a, (b, 0 * b)), 1), 0))(a, b)
    terms = fractions(a) * fractions(b)
    assert (
        abs(fractions(*dot)[0] - terms.sum())
        <= 8 * float(np.finfo(dtype).eps) ** 2 * abs(terms).sum()
    )
