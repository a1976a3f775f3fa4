"""A small panel, and each library's way to hold a frame. The tests run with x64 off."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest


@pytest.fixture(autouse=True)
def _in_default_precision(request):
    request.getfixturevalue("x64_off")


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "arrow"])
def frame(request):
    """Makes a frame of a dictionary of columns."""
    return request.param


@pytest.fixture
def panel():
    """12 firms in 4 states over 5 years. `w` is endogenous, and `z` and `u` move it."""
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(60), 5)
    x, z, u, noise, other = rng.standard_normal((5, 60))
    w = z + u + noise + other
    return pd.DataFrame(
        {
            "y": 2 * x - w + firm / 3 + year**2 / 4 + noise * (1 + np.abs(x)),
            "x": x,
            "w": w,
            "z": z,
            "u": u,
            "firm": [f"f{each:02}" for each in firm],
            "state": firm // 3,
            "year": 2001 + year,
            "g": rng.choice(["a", "b", "c"], 60),
            "size": rng.uniform(0.5, 3, 60),
        },
        index=rng.permutation(60) // 2,
    )
