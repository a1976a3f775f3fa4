"""Check the contracts on many generated problems, against exact arithmetic. CI does not run this.

    python tests/long_run.py 1000000
    LINREG_FN_ENGINE=portable python tests/long_run.py 20000

A problem depends only on its number, so `--first N 1` repeats problem N, and several processes
share a run by starting at different numbers.
"""

import argparse
import sys
from collections import Counter
from functools import cache, partial
from types import SimpleNamespace

import jax
import numpy as np

from designs import build, random_recipe
from linreg_fn import Status, engine
from properties.contracts import check, fit_all

# Rows, features and whether there is an intercept. Runs of problems share one, and so a program.
TALL, TINY, LONG, WIDE = (24, 4, True), (6, 3, False), (600, 3, True), (3, 4, True)
SHAPES = [TALL, WIDE, TINY] * 3 + [LONG]
DTYPES = np.float64, np.float32
RUN = 200
FIELDS = "coef intercept rss rank estimable intercept_estimable error_bound status".split()


@cache
def fit_many(intercept):
    return jax.jit(jax.vmap(partial(fit_all, intercept=intercept)))


def outcomes(run):
    """For each problem of a run: its number, its status, and the first contract that it breaks."""
    n, p, intercept = SHAPES[run // len(DTYPES) % len(SHAPES)]
    dtype, numbers = DTYPES[run % len(DTYPES)], range(run * RUN, (run + 1) * RUN)
    problems = [build(random_recipe(number), n, p, dtype) for number in numbers]
    models = fit_many(intercept)(*map(np.stack, zip(*problems, strict=True)))
    fields = {name: np.asarray(getattr(models, name)) for name in FIELDS}
    for i, (number, problem) in enumerate(zip(numbers, problems, strict=True)):
        model, fault = SimpleNamespace(**{name: fields[name][i] for name in FIELDS}), None
        try:
            check(model, *problem, intercept)
        except AssertionError as error:
            fault = f"{error}: {n}×{p}, {dtype.__name__}, {random_recipe(number)}"
        yield number, Status(model.status), fault


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("count", type=int, help="how many problems")
    parser.add_argument("--first", type=int, default=0, help="the number of the first")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    wanted = range(options.first, options.first + options.count)
    statuses, faults = Counter(), 0
    for run in range(wanted[0] // RUN, wanted[-1] // RUN + 1):
        for number, status, fault in outcomes(run):
            if number in wanted:
                statuses[status.name] += 1
                faults += fault is not None
                if fault:
                    print(fault, flush=True)
    print(f"{engine()}: {faults} of {len(wanted):,} problems broke a contract; {dict(statuses)}")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
