"""From a data frame to a table of three models: what does weight cost a car in fuel?

The data are the 392 cars of 1970 to 1982 in the Auto MPG set (Quinlan 1993), as mlxtend ships them.
Give "markdown", "latex" or "html" as an argument for the table in that format.
"""

import sys

import pandas as pd
from mlxtend.data import autompg_data

from linreg_fn.formula import anova, compare, lm

NAMES = ["cylinders", "displacement", "horsepower", "weight", "acceleration", "year", "origin"]

features, mpg = autompg_data()
cars = pd.DataFrame(features[:, : len(NAMES)], columns=NAMES).assign(mpg=mpg)
cars["origin"] = cars["origin"].map({1: "America", 2: "Europe", 3: "Japan"})

models = [
    lm("log(mpg) ~ log(weight)", cars, covariance="HC1"),
    lm("log(mpg) ~ log(weight) + log(horsepower) + origin", cars, covariance="HC1"),
    lm("log(mpg) ~ log(weight) + log(horsepower) + origin | year", cars, cluster="year"),
]

if __name__ == "__main__":
    print(compare(*models, format=sys.argv[1] if len(sys.argv) > 1 else "text"))

    print("\nEach model against the one before")
    print(anova(*models).to_string(index=False))

    test = models[-1].test("origin[T.Europe] = origin[T.Japan] = 0")
    print(f"\nDoes origin matter within a year? F = {test.f:.2f}, p = {test.p:.2f}")
