"""Check the contracts on many generated problems, against exact arithmetic. CI does not run this.

    python tests/long_run.py 1000000
    LINREG_FN_ENGINE=portable python tests/long_run.py 20000

A problem depends only on its number, so `1 --first N` repeats problem N, and several processes
share a run by starting at different numbers.
"""

import argparse
import sys
from collections import Counter
from functools import cache, partial
from itertools import cycle, product, takewhile
from types import SimpleNamespace
from typing import NamedTuple

import jax
import numpy as np

from designs import build, random_recipe
from linreg_fn import Status, engine
from linreg_fn._runtime import target
from properties.contracts import check, fit_all


class Form(NamedTuple):
    """What a batch of problems shares, so that one program solves them all."""

    members: int
    n: int
    p: int
    intercept: bool = True
    optional: bool = True  # Whether weights and a ridge are passed at all.


# Exact arithmetic takes far longer on the last four, so they are few. The last two are too large to
# be refined for their own sake, and the very last has so many columns that plain sums are tried.
FORMS = [
    Form(1000, 12, 4),
    Form(1200, 3, 4),
    Form(1500, 6, 3, intercept=False),
    Form(600, 20, 3, optional=False),
    Form(600, 3, 5, intercept=False, optional=False),
    Form(60, 5, 9),
    Form(36, 600, 3),
    Form(3, 30_011, 4),
    Form(1, 4_000, 33, optional=False),
]


def batches():
    """Endlessly: a form, a dtype and the numbers of a batch's problems."""
    first = 0
    for form, dtype in cycle(product(FORMS, (np.float64, np.float32))):
        yield form, dtype, range(first, first + form.members)
        first += form.members


def recipe_of(number, form):
    recipe = random_recipe(number)
    plain_rows = "all" if recipe.rows == "few live" else recipe.rows
    return (
        recipe if form.optional else recipe._replace(weights="even", ridge="none", rows=plain_rows)
    )


@cache
def fit_many(intercept):
    return jax.jit(jax.vmap(partial(fit_all, intercept=intercept)))


def outcomes(form, dtype, numbers):
    """For each problem: its number, its status, and the first contract that it breaks."""
    problems = [build(recipe_of(number, form), form.n, form.p, dtype) for number in numbers]
    x, y, *optional = map(np.stack, zip(*problems, strict=True))
    models = fit_many(form.intercept)(x, y, *(optional if form.optional else []))
    arrays = {name: a for name, a in vars(models).items() if isinstance(a, jax.Array)}
    fields = jax.device_get(arrays)
    for i, (number, problem) in enumerate(zip(numbers, problems, strict=True)):
        model, fault = SimpleNamespace(**{name: a[i] for name, a in fields.items()}), None
        try:
            check(model, *problem, form.intercept)
        except AssertionError as error:
            fault = f"{error}: {form.n}×{form.p}, {dtype.__name__}, {recipe_of(number, form)}"
        yield number, Status(model.status), fault


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("count", type=int, help="how many problems")
    parser.add_argument("--first", type=int, default=0, help="the number of the first")
    parser.add_argument("--double-words", action="store_true", help="as for pytest")
    options = parser.parse_args()
    if options.double_words:
        target.FLOAT64_PLATFORMS = ()
    jax.config.update("jax_enable_x64", True)
    wanted = range(options.first, options.first + options.count)
    statuses, faults = Counter(), 0
    for form, dtype, numbers in takewhile(lambda batch: batch[2].start < wanted.stop, batches()):
        if numbers.stop <= wanted.start:
            continue
        for number, status, fault in outcomes(form, dtype, numbers):
            if number in wanted:
                statuses[status.name] += 1
                if fault:
                    faults += 1
                    print(fault, flush=True)
    print(f"{engine()}: {faults} of {len(wanted):,} problems broke a contract; {dict(statuses)}")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
