"""Functions of a model's terms, as columns like those of its table."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from linreg_fn._inference.delta import tangent
from linreg_fn._inference.results import Estimate
from linreg_fn.formula._combinations import Combinations, estimates
from linreg_fn.formula._frames import Floats
from linreg_fn.formula._hypothesis import evaluate, linear_form, read_arithmetic

Table = dict[str, NDArray[Any]]


def of_expressions(
    errors: Combinations, terms: tuple[str, ...], expressions: tuple[str, ...], level: float
) -> Table:
    """The table of some expressions. Only those that are not linear need JAX to compile."""
    if not expressions:
        raise ValueError('estimate needs an expression in the terms, such as "a - b".')
    programs = [read_arithmetic(text, terms) for text in expressions]
    forms = [form for each in programs if (form := linear_form(each, len(terms))) is not None]
    if len(forms) == len(programs):
        return of_linear(errors, expressions, np.array(forms), level)

    def values(estimates: Array) -> Array:
        return jnp.stack([evaluate(program, estimates) for program in programs])

    value, gradient = map(np.asarray, tangent(errors.model, values))
    return _table(expressions, errors.estimate(value, gradient, level))


def of_linear(errors: Combinations, names: tuple[str, ...], forms: Floats, level: float) -> Table:
    """The table of `forms`, each of which has a multiple of each term and then a constant."""
    with np.errstate(all="ignore"):
        value = forms @ np.append(estimates(errors.model), 1)
    return _table(names, errors.estimate(value, forms[:, :-1], level))


def _table(names: tuple[str, ...], found: Estimate) -> Table:
    return {"term": np.array(names, str)} | {name: np.array(a) for name, a in vars(found).items()}
