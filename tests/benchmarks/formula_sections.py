"""From a data frame and a formula to a printed table, beside statsmodels."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.formula
import statsmodels.formula.api as smf
from fresh import in_fresh_process, timed
from measuring import Contender, Result
from problems import reference

from linreg_fn.formula import lm

DIAMONDS = Path(__file__).resolve().parents[3] / "shared" / "reference" / "real" / "diamonds.csv"
FORMULA = "log(price) ~ log(carat) * cut + color + clarity"
OURS = "`lm`"
# statsmodels can parse with either, and the quicker one is the peer.
PEERS = {f"statsmodels on {parser}": parser for parser in ("patsy", "formulaic")}


def _our_table(data):
    model = lm(FORMULA, data)
    repr(model)
    return dict(zip(model.inference.terms, model.inference.estimate, strict=True))


def _their_table(parser, data):
    statsmodels.formula.options.formula_engine = parser
    result = smf.ols(FORMULA.replace("log", "np.log"), data).fit()
    str(result.summary())
    names = result.params.index.str.replace("np.", "").str.replace("Intercept", "(Intercept)")
    return dict(zip(names, result.params, strict=True))


TABLES = {OURS: _our_table} | {name: partial(_their_table, how) for name, how in PEERS.items()}


def _by_name(estimates):
    return np.array([estimates[name] for name in sorted(estimates)])


def _truth(data):
    """The reference terms in the order of their names, from a design built here."""
    columns = {"(Intercept)": np.ones(len(data)), "log(carat)": np.log(data.carat)}
    for name in ("cut", "color", "clarity"):
        levels = sorted(set(data[name]))[1:]
        columns |= {f"{name}[T.{level}]": data[name] == level for level in levels}
    cuts = [name for name in columns if name.startswith("cut")]
    columns |= {f"log(carat):{cut}": columns["log(carat)"] * columns[cut] for cut in cuts}
    return reference(_by_name(columns).T, np.log(data.price.to_numpy()))


def _compare(report, work, results, at_most):
    peer = min(PEERS, key=lambda name: results[name].seconds)
    report.compare(work, results, OURS, peer, at_most)


def warm(report):
    """lm and its table on the diamonds"""
    if not DIAMONDS.exists():
        print(f"There is no {DIAMONDS}.")
        return
    data, polars = pd.read_csv(DIAMONDS), pl.read_csv(DIAMONDS, infer_schema_length=None)
    contenders = {name: Contender(partial(table, data), _by_name) for name, table in TABLES.items()}
    contenders[f"{OURS} from Polars"] = Contender(partial(_our_table, polars), _by_name)
    results = report.race(f"{FORMULA}, {len(data)} rows", contenders, _truth(data))
    _compare(report, "`lm` and its table, diamonds", results, 0.5)


def first_call(report):
    """the same as the first call of a fresh process, after the imports"""
    if not DIAMONDS.exists():
        print(f"There is no {DIAMONDS}.")
        return
    rounds = [
        [in_fresh_process(_first_call, name) for name in TABLES] for _ in range(report.size(3))
    ]
    results = dict(zip(TABLES, map(Result, np.median(rounds, axis=0)), strict=True))
    report.show(FORMULA, results)
    _compare(report, "the first call of `lm` and its table, diamonds", results, 1)


def _first_call(name):
    return timed(partial(TABLES[name], pd.read_csv(DIAMONDS)))[0]


SECTIONS = [warm, first_call]
