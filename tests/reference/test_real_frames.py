"""Files as their publishers saved them, read by pandas and by Polars."""

import csv

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linreg_fn import RankWarning, fit, predict

# The target, the columns of text, and the first missing value among the other features.
FILES = {
    "Auto": ("mpg", ["horsepower", "name"], None),
    "Duncan": ("prestige", ["rownames", "type"], None),
    "PetersenCL": ("y", [], None),
    "USMacroG": ("consumption", [], "row 0 of column 'inflation'"),
    "airquality": ("Ozone", [], "row 4 of column 'Solar.R'"),
    "diamonds": ("price", ["cut", "color", "clarity"], None),
    "mtcars": ("mpg", ["rownames"], None),
    "winequality-red": ("quality", [], None),
}
READERS = {
    "pandas": lambda path, sep: pd.read_csv(path, sep=sep, float_precision="round_trip"),
    "polars": lambda path, sep: pl.read_csv(path, separator=sep, infer_schema_length=None),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", FILES)
def test_a_file_fits_as_its_arrays_do_or_names_its_fault(reference, name, reader):
    path, separator = reference / "real" / f"{name}.csv", ";" if "wine" in name else ","
    target, text, missing = FILES[name]
    frame = READERS[reader](path, separator)
    features = [column for column in frame.columns if column not in (target, *text)]
    if name == "PetersenCL":
        # The row number is 10·(firm − 1) + year.
        with pytest.warns(RankWarning, match="'rownames', 'firm', 'year' and the intercept"):
            fit(frame[features], frame[target], weights=np.ones(len(frame)))
        features.remove("rownames")
    for column in text:
        fault = r"numbers, but '\?' in row 32" if column == "horsepower" else "text.*Encode"
        with pytest.raises(TypeError, match=f"column '{column}' of x holds {fault}"):
            fit(frame[[*features, column]], frame[target])

    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter=separator))
    data = np.array([[float(row[key] or "nan") for key in (target, *features)] for row in rows])
    complete = np.isfinite(data).all(axis=1)
    if missing:
        with pytest.raises(ValueError, match=f"missing value.*{missing}.*weights=mask"):
            fit(frame[features], frame[target], weights=np.ones(len(data)))

    model = fit(frame[features], frame[target], weights=complete)
    expected = fit(data[:, 1:], data[:, 0], weights=complete)
    assert model.feature_names == tuple(features)
    for ours, theirs in zip(jax.tree.leaves(model), jax.tree.leaves(expected), strict=True):
        assert_allclose(ours, theirs, rtol=1e-12)
    assert_array_equal(predict(model, frame[frame.columns[::-1]]), predict(model, data[:, 1:]))
