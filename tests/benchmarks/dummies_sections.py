"""Sections on sparse input."""

from functools import partial

import numpy as np
from measuring import Contender
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from sklearn.linear_model import LinearRegression

import linreg_fn as lr

FACTORS, LEVELS = 20, 100


def factors(report):
    """a sparse fit of the dummies of 20 factors, without the first level of each"""
    n = report.size(10**6, 1000)
    x, y = _generate(n, min(LEVELS, n // 200))
    contenders = {
        "fit": Contender(partial(lr.fit, x, y), lambda m: np.append(m.intercept, m.coef)),
        "scikit-learn": Contender(
            partial(LinearRegression().fit, x, y), lambda m: np.append(m.intercept_, m.coef_)
        ),
    }
    shape = f"{n}×{x.shape[1]}"
    results = report.race(shape, contenders, _reference(x, y))
    report.compare(f"sparse fit, {shape}", results, *contenders, at_most=2)


def _generate(n, levels):
    random = np.random.default_rng(0)
    codes = random.integers(0, levels, (n, FACTORS), np.int32)
    columns = (codes - 1 + (levels - 1) * np.arange(FACTORS, dtype=np.int32))[codes > 0]
    bounds = np.append(0, np.count_nonzero(codes, axis=1).cumsum()).astype(np.int32)
    x = sparse.csr_array((np.ones(len(columns)), columns, bounds), (n, FACTORS * (levels - 1)))
    return x, 3 + x @ random.uniform(1, 2, x.shape[1]) + 0.1 * random.standard_normal(n)


def _reference(x, y):
    """As `problems.reference`. The design holds zeros and ones, so integers refine the terms."""
    design = sparse.hstack([np.ones((len(y), 1)), x], format="csr")
    gram = (design.T @ design).toarray()
    # Slices of 24 bits sum exactly. Four of them hold all of y, whose entries are from 2⁻³⁰ to 2⁶.
    right, rest = 0, y
    for shift in (18, 42, 66, 90):
        whole = np.round(np.ldexp(rest, shift))
        right += _integers(design.T @ whole) << 90 - shift
        rest = rest - np.ldexp(whole, -shift)
    assert not rest.any()
    factor, counts, terms = cho_factor(gram), _integers(gram), 0 * right
    for _ in range(3):
        terms += _integers(cho_solve(factor, (right - counts @ terms).astype(float)))
    high = terms.astype(float)
    return np.ldexp([high, (terms - _integers(high)).astype(float)], -90)


def _integers(values):
    return np.frompyfunc(int, 1, 1)(values)


SECTIONS = [factors]
