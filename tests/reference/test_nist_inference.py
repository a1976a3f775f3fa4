"""NIST's certified standard errors and fit statistics."""

import json

import numpy as np
import pytest

import linreg_fn as lr

NAMES = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NAMES += [f"Wampler{i}" for i in range(1, 6)]


@pytest.mark.parametrize("name", NAMES)
def test_certified_statistics(reference, name):
    data = json.loads((reference / "nist" / f"{name}.json").read_text())
    x, y, certified = np.array(data["x"], float), np.array(data["y"], float), data["certified"]
    x = np.hstack([x**k for k in range(1, data["model"]["degree"] + 1)])
    result = lr.infer(lr.fit(x, y, intercept=data["model"]["intercept"]))
    # Rounding Filip's powers to float64 already moves the exact answer in the eighth digit.
    tolerance = 1e-7 if name == "Filip" else 1e-12
    np.testing.assert_allclose(result.r2, float(certified["r2"]), rtol=tolerance)
    if float(certified["residual_sd"]) == 0:
        assert result.sigma <= np.finfo(float).eps * np.abs(y).max()
        assert "exact to rounding error" in str(result)
        return
    np.testing.assert_allclose(result.stderr, np.array(certified["stderr"], float), rtol=tolerance)
    np.testing.assert_allclose(result.sigma, float(certified["residual_sd"]), rtol=tolerance)
    np.testing.assert_allclose(result.f, float(certified["f"]), rtol=tolerance)
