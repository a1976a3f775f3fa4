"""Trace the portable engine with the shapes in its annotations enforced."""

import os
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jaxtyping import install_import_hook

os.environ["LINREG_FN_ENGINE"] = "portable"
sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

with install_import_hook("linreg_fn._solver.portable", "beartype.beartype"):
    import linreg_fn as lr
    from test_transformations import equation, evaluate, model, summaries

for program in equation, model, summaries:
    jax.make_jaxpr(jax.jacrev(partial(evaluate, program)))(np.float32(0))

for n, p in (9_000, 50), (5, 9):
    x, y = np.ones((n, p), np.float32), np.ones((n, 3), np.float32)
    jax.make_jaxpr(jax.grad(lambda x, y: lr.fit(x, y, ridge=1.0).coef.sum()))(x, y)
