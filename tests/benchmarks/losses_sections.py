"""The other losses beside scikit-learn, glum and fixest, at their defaults but with no penalty."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from fixest_sections import THREADS, fixest, has_fixest, level_sums
from glum import GeneralizedLinearRegressor
from measuring import Contender
from panels import ROWS, firms_at_random, make_panel
from problems import digits, with_ones
from scipy.special import expit
from sklearn.linear_model import HuberRegressor, LogisticRegression, PoissonRegressor

import linreg_fn as lr

# That of neighbouring features.
CORRELATION = 0.7
THRESHOLD = 1.35
# From eight digits, this many of Newton's steps reach those of NumPy's long double.
STEPS = 3
SWEEPS = 24


def families(report):
    """fit_glm on correlated features"""
    for shape, limit in ((10**6, 10), 0.5), ((200_000, 50), 1):
        x, eta, random = _correlated(*report.shape(*shape))
        outcomes = {"logistic": random.random(len(x)) < expit(eta)}
        outcomes["poisson"] = random.poisson(np.exp(eta / 2))
        for family, counts in outcomes.items():
            y, is_logistic = counts.astype(float), family == "logistic"
            peers = {
                "scikit-learn": LogisticRegression(C=np.inf)
                if is_logistic
                else PoissonRegressor(alpha=0),
                "glum": GeneralizedLinearRegressor(family="binomial" if is_logistic else family),
            }
            contenders = {"`fit_glm`": Contender(partial(lr.fit_glm, x, y, family), _ours)}
            contenders |= {
                name: Contender(partial(peer.fit, x, y), _theirs) for name, peer in peers.items()
            }
            work = f"{family}, {len(x):,}×{x.shape[1]}"
            results = report.race(work, contenders, _glm_truth(x, y, is_logistic))
            quickest = min(peers, key=lambda name, results=results: results[name].seconds)
            report.compare(f"`fit_glm`, {work}", results, "`fit_glm`", quickest, limit)


def huber(report):
    """fit_huber under errors of Student's t with 3 degrees of freedom"""
    x, eta, random = _correlated(*report.shape(10**6, 10))
    y = eta + random.standard_t(3, len(x))
    contenders = {
        "`fit_huber`": Contender(partial(lr.fit_huber, x, y), _ours),
        "scikit-learn": Contender(partial(HuberRegressor(alpha=0).fit, x, y), _theirs),
    }
    work = f"{len(x):,}×{x.shape[1]}"
    results = report.race(work, contenders, _huber_truth(x, y))
    report.compare(f"`fit_huber`, {work}", results, "`fit_huber`", "scikit-learn", 0.3)


def panel(report):
    """Poisson regression on the easy two-way panel"""
    if not has_fixest():
        print("There is no Rscript with fixest on the PATH, so this section is left out.")
        return
    x, eta, groups = make_panel(report.size(ROWS // 200, 100) * 200, firms_at_random)
    y = np.random.default_rng(1).poisson(np.exp(1 + eta / 8)).astype(float)
    data = pd.DataFrame(x, columns=["a", "b", "c"]).assign(y=y)
    data[["worker", "firm"]] = groups
    with fixest(data, "fepois") as (version, their_table):
        peer = f"fixest {version}, {THREADS} threads"
        contenders = {
            "`fit_glm`": Contender(
                partial(lr.fit_glm, x, y, "poisson", groups=groups), lambda model: model.coef
            ),
            peer: Contender(partial(their_table, None), lambda table: table[:3]),
        }
        score = partial(digits, truth=(_panel_truth(x, y, groups), 0))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Dropped")
            results = report.race(f"{len(y):,} rows", contenders, score)
    report.compare("`fit_glm`, poisson, easy panel", results, "`fit_glm`", peer, 1)


def _correlated(n, p):
    random, place = np.random.default_rng(0), np.arange(p)
    root = np.linalg.cholesky(CORRELATION ** np.abs(place[:, None] - place[None]))
    x = random.standard_normal((n, p)) @ root.T
    return x, 0.5 + x @ (random.uniform(1, 2, p) * random.choice([-1, 1], p)) / p**0.5, random


def _ours(model):
    return np.r_[model.intercept, model.coef]


def _theirs(model):
    return np.r_[model.intercept_, np.ravel(model.coef_)]


def _glm_truth(x, y, is_logistic):
    """Plain Newton steps from zero, whose gradient is summed in long double."""
    X = with_ones(x)
    wide, terms = np.asfortranarray(X, np.longdouble), np.zeros(X.shape[1], np.longdouble)
    terms[0], left = 0 if is_logistic else np.log(y.mean()), STEPS
    while left:
        odds = np.exp(wide @ terms)
        mean, curvature = (
            (odds / (1 + odds), odds / (1 + odds) ** 2) if is_logistic else (odds,) * 2
        )
        gradient = np.array([(column * (y - mean)).sum() for column in wide.T], float)
        step = np.linalg.solve(X.T @ (curvature.astype(float)[:, None] * X), gradient)
        terms, left = terms + step, left - int(np.abs(step).max() < 1e-8)
    return terms, 0


def _huber_truth(x, y):
    """Likewise, in the terms and σ together, from least squares."""
    X = with_ones(x)
    wide = np.asfortranarray(X, np.longdouble)
    at, left = np.append(np.linalg.lstsq(X, y)[0], 0).astype(np.longdouble), STEPS
    at[-1] = np.median(np.abs(y - wide @ at[:-1]))
    while left:
        u = (y - wide @ at[:-1]) / at[-1]
        psi, within = u.clip(-THRESHOLD, THRESHOLD), np.c_[X, u][np.abs(u) <= THRESHOLD]
        gradient = [*((column * psi).sum() for column in wide.T), (psi * psi - 1).sum() / 2]
        within = within.astype(float)
        step = at[-1] * np.linalg.solve(within.T @ within, np.array(gradient, float))
        at, left = at + step, left - int(np.abs(step).max() < 1e-8)
    return at[:-1], 0


def _panel_truth(x, y, groups):
    """Likewise in the slopes. Each way's effects have a closed form, given the rest."""
    kept = np.bincount(groups[:, 0], y)[groups[:, 0]] > 0
    x, y = x[kept].T.astype(np.longdouble), y[kept].astype(np.longdouble)
    ways = [np.unique(codes, return_inverse=True)[1] for codes in groups[kept].T]
    mean, within, coef, left = np.ones_like(y), x.astype(float), np.zeros_like(x[:, 0]), 2
    while left:
        for codes in ways * (SWEEPS // 3):
            mean *= (level_sums(y, codes) / level_sums(mean, codes))[codes]
            weights = mean.astype(float)
            for column in within:
                column -= (np.bincount(codes, weights * column) / np.bincount(codes, weights))[
                    codes
                ]
        gradient = np.array([(column * (y - mean)).sum() for column in x], float)
        step = np.linalg.solve((within * weights) @ within.T, gradient)
        coef, mean = coef + step, mean * np.exp(step @ x)
        left -= int(np.abs(step).max() < 1e-12)
    return coef


SECTIONS = [families, huber, panel]
