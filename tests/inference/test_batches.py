"""Batches of fits: the advice on their rows, sharded ones, and no deadlock."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy
import pandas as pd
import pytest

import linreg_fn as lr
from inference.support import N, X, Y

pytestmark = pytest.mark.slow

CODES = pd.Series(numpy.arange(N) % 2)
LABELS = CODES.map({0: "even", 1: "odd"})


@pytest.mark.parametrize(
    ("function", "more"),
    [
        (lr.robust_covariance, {}),
        (lr.influence, {}),
        (lr.hac_covariance, {"lags": 1}),
        (lr.cluster_covariance, {"groups": numpy.arange(N) % 3}),
    ],
)
def test_the_recipe_for_a_batch_works(function, more):
    models = lr.fit_groups(X, Y, LABELS)
    with pytest.raises(ValueError, match="batch of shape") as refusal:
        function(models, X, Y, **more)
    message = str(refusal.value)
    names = {"jax": jax, "numpy": numpy, function.__name__: function, "models": models, **more}
    names |= {"x": X, "y": Y, "codes": CODES, "labels": LABELS}
    of_codes, of_labels = (eval(m, names) for m in re.findall(r"masks = (.*?None\])", message))
    numpy.testing.assert_array_equal(of_codes, of_labels)
    names["masks"] = of_codes
    found = eval(re.search(r"jax\.vmap.*?masks\)", message)[0], names)

    rows = of_codes[1]
    own = {name: value[rows] if name == "groups" else value for name, value in more.items()}
    expected = function(lr.fit(X[rows], Y[rows]), X[rows], Y[rows], **own)
    if function is lr.influence:
        numpy.testing.assert_allclose(found.studentized[1][rows], expected.studentized, rtol=1e-9)
    else:
        numpy.testing.assert_allclose(found[1], expected, rtol=1e-9)


@pytest.mark.parametrize("check", ["sharded_batch", "batched_factorisations"])
def test_in_a_process(check):
    script = Path(__file__).with_name("in_a_process.py")
    subprocess.run([sys.executable, script, check], check=True, timeout=300)
