"""Sections on the lasso's path and on bounded fits."""

from functools import partial

import numpy as np
from adelie_peer import adelie_path
from measuring import Contender
from problems import normwise_digits, reference
from scipy.optimize import nnls
from scipy.signal import lfilter
from sklearn import linear_model

import linreg_fn as lr

IN_THE_MODEL = 20
# That of neighbouring features. It falls geometrically with their distance.
CORRELATION = 0.8


def tall_path(report):
    """lasso_path of a tall problem at 100 penalties; digits are those of the least, normwise"""
    x, y = _generate(*report.shape(100_000, 200))
    _, contenders, truth = _path_race(x, y)
    work = f"lasso_path, {len(x)}×{x.shape[1]}"
    report.compare(work, report.race(work, contenders, truth), *contenders, at_most=0.8)


def wide_path(report):
    """The same of a wide one, also beside adelie if ADELIE_PYTHON names a Python that has it"""
    x, y = _generate(report.size(500, 30), report.size(5_000, 300))
    alphas, contenders, truth = _path_race(x, y)
    work = f"lasso_path, {len(x)}×{x.shape[1]}"
    with adelie_path(x, y, alphas) as adelie:
        contenders |= {"adelie": Contender(adelie)} if adelie else {}
        results = report.race(work, contenders, truth)
    ours, *peers = contenders
    for peer in peers:
        report.compare(work, results, ours, peer, at_most=1)


def nonnegative(report):
    """fit_bounded with lower=0; digits are normwise"""
    n, p = report.shape(100_000, 200)
    x, y = _generate(n, p)
    ours = partial(lr.fit_bounded, x, y, lower=0, intercept=False)
    contenders = {
        "fit_bounded": Contender(ours, lambda model: model.coef),
        "scipy.optimize.nnls": Contender(partial(nnls, x, y), lambda result: result[0]),
    }
    results = report.race(f"{n}×{p}", contenders, _score(x, y, nnls(x, y)[0], 0))
    report.compare(f"fit_bounded(lower=0), {n}×{p}", results, *contenders, at_most=0.1)


def _path_race(x, y):
    """The default penalties as the peers scale them, the contenders, and what counts digits."""
    ours = partial(lr.lasso_path, x, y, intercept=False)
    found = ours()
    lassos = np.asarray(found.lassos)
    alphas = lassos / (2 * len(y))
    # scikit-learn would first copy x into column order.
    peer = partial(linear_model.lasso_path, np.asfortranarray(x), y, alphas=alphas)
    contenders = {
        "lasso_path": Contender(ours, lambda path: path.coef[-1]),
        "scikit-learn": Contender(peer, lambda path: path[1][:, -1]),
    }
    return alphas, contenders, _score(x, y, np.asarray(found.coef[-1]), lassos[-1] / 2)


def _generate(n, p):
    random = np.random.default_rng(0)
    shocks = random.standard_normal((n, p))
    x = lfilter([np.sqrt(1 - CORRELATION**2)], [1, -CORRELATION], shocks)
    coef = random.standard_normal(p) * (random.permutation(p) < IN_THE_MODEL)
    return np.ascontiguousarray(x), x @ coef + random.standard_normal(n)


def _score(x, y, guess, slope):
    """What counts an answer's digits. The solution has the signs of `guess`, as is checked."""
    free, exact = guess != 0, np.zeros(len(guess))
    exact[free] = reference(x[:, free], y, -slope * np.sign(guess[free])).sum(axis=0)
    pull = (x.T @ (y - x @ exact))[~free]
    assert np.all(np.sign(exact) == np.sign(guess))
    assert np.all((np.abs(pull) if slope else pull) <= slope)
    return partial(normwise_digits, truth=exact)


SECTIONS = [tall_path, wide_path, nonnegative]
