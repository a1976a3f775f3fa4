"""The Repeatability contract: on one machine and engine, the same call gives the same bits."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from designs import Recipe, build
from properties.contracts import LARGE, SMALL, WIDE, fit_jit, slow

THREADS, CALLS = 4, 12


def bits(problem):
    return [np.asarray(field).tobytes() for field in jax.tree.leaves(fit_jit(*problem))]


@pytest.mark.parametrize("relation", ["none", "scaled dummies"])
@pytest.mark.parametrize("shape", [SMALL, slow(LARGE), WIDE])
def test_threads_that_compete_for_the_cores_all_get_the_same_bits(shape, relation, dtype):
    recipe = Recipe(0, "heavy-tailed", 0.5, 0.2, 0.1, 1.0, "uniform", "none", relation)
    problem = build(recipe, *shape, dtype)
    alone = bits(problem)
    with ThreadPoolExecutor(THREADS) as pool:
        assert list(pool.map(bits, [problem] * CALLS)) == [alone] * CALLS
