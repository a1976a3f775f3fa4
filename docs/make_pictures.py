"""Draw the pictures of the manual, but for the benchmark's: `python docs/make_pictures.py`."""

import runpy
from pathlib import Path

import pandas as pd
from matplotlib import pyplot
from mlxtend.data import autompg_data

from linreg_fn import fit, plot

DOCS = Path(__file__).parent

cars, mpg = autompg_data()
x, y = pd.Series(cars[:, 3], name="weight (lb)"), pd.Series(mpg, name="miles per gallon")
model = fit(x, y)

figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
plot.fitted_line(model, x, y, bands="both", ax=left)
plot.residuals(model, x, y, ax=right)
figure.savefig(DOCS / "fit.png", dpi=100)

plot.diagnostics(model, x, y)[0].figure.savefig(DOCS / "diagnostics.png", dpi=90)

runpy.run_path(DOCS / "examples" / "smoother.py")["figure"].savefig(DOCS / "smoother.png", dpi=100)
