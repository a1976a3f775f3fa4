"""The test of the design: an estimator is one file, and the rest of the package serves it.

Everything down to the first test is that file. It minimises relative errors, Σ weight·(1 − ŷ/y)².
"""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import exact
import linreg_fn as lr
from linreg_fn._data.rows import read_rows
from linreg_fn._inference.sandwich import Robust, sandwich
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.namespace import xp
from linreg_fn._solver.conclusion import conclude
from linreg_fn._solver.estimator import Estimator
from linreg_fn._solver.summation import solve_sums, sum_rows

RELATIVE = Estimator(name="relative errors", same_rows="Pass the weights divided by y².")


@intermediate
def reweighted(rows):
    """Rows → Rows. A dead row stays dead, whatever its y."""
    weights = rows.row_weights
    return replace(rows, weights=weights / xp.where(weights == 0, 1, rows.y[:, 0]) ** 2)


def fit_relative(x, y, *, weights=None, columns=None):
    """Rows → Sums → Fit."""
    rows = read_rows(x, y, weights, columns=columns)
    model = solve_sums(sum_rows(reweighted(rows)), columns=rows.columns, intercept=True)
    return conclude(model, rows.source, RELATIVE)


def relative_covariance(model, x, y, *, weights=None):
    """Fit and Rows → Scores → Covariance."""
    rows = read_rows(x, y, weights, feature_names=model.feature_names)
    return sandwich(model, reweighted(rows), Robust("HC0"))


ROW = np.arange(10.0)
FRAME = pd.DataFrame({"area": ROW, "rooms": ROW**2 % 5})
Y = 2.0 ** (ROW // 2 + ROW % 3)  # Powers of two, so that the weights are exact.
EXPECTED = np.float64(exact.solve(FRAME.to_numpy(), Y, Y**-2, intercept=True))


def terms(model):
    return np.r_[model.intercept, model.coef]


def test_it_reads_frames_and_predicts_by_name():
    model = fit_relative(FRAME, pd.Series(Y))
    assert model.feature_names == ("area", "rooms")
    np.testing.assert_allclose(terms(model), EXPECTED, rtol=1e-13)
    fitted = np.c_[np.ones(10), FRAME] @ EXPECTED
    np.testing.assert_allclose(lr.predict(model, FRAME.iloc[:, ::-1]), fitted, rtol=1e-12)


@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["plain", "jit"])
def test_masked_rows_and_columns_do_not_exist(run):
    x, y = np.pad(FRAME, (0, 1), constant_values=np.nan), np.append(Y, np.nan)
    model = run(fit_relative)(x, y, weights=np.isfinite(y), columns=np.isfinite(x[0]))
    np.testing.assert_allclose(terms(model), [*EXPECTED, 0], rtol=1e-13)
    assert (model.n_obs, model.status) == (10, lr.Status.OK)


def test_counts_are_repeated_rows():
    counts = np.arange(10) % 3
    model = fit_relative(FRAME, Y, weights=lr.Counts(counts))
    repeated = fit_relative(FRAME.to_numpy().repeat(counts, axis=0), Y.repeat(counts))
    np.testing.assert_allclose(lr.infer(model).stderr, lr.infer(repeated).stderr, rtol=1e-12)


def test_a_fault_is_named_or_is_a_status():
    spoilt = FRAME.assign(rooms=FRAME["rooms"].mask(ROW == 3))
    with pytest.raises(ValueError, match="row 3 of column 'rooms' of x"):
        fit_relative(spoilt, Y)
    assert jax.jit(fit_relative)(spoilt.to_numpy(), Y).status == lr.Status.INVALID_INPUT
    with pytest.warns(lr.RankWarning, match="'area', 'twice'"):
        fit_relative(FRAME.assign(twice=2 * ROW), Y)


def test_it_has_robust_errors():
    design = np.c_[np.ones(10), FRAME] / Y[:, None]
    effects = np.linalg.pinv(design) * (1 - design @ EXPECTED)[None]
    model = fit_relative(FRAME, Y)
    for covariance in (
        relative_covariance(model, FRAME.iloc[:, ::-1], Y),
        jax.jit(lambda x, y: relative_covariance(fit_relative(x, y), x, y))(FRAME.to_numpy(), Y),
        lr.robust_covariance(model, FRAME, Y, weights=Y**-2, kind="HC0"),
    ):
        stderr = lr.infer(model, covariance=covariance).stderr
        np.testing.assert_allclose(stderr, np.linalg.norm(effects, axis=1), rtol=1e-11)
    with pytest.raises(ValueError, match="divided by y²"):
        lr.robust_covariance(model, FRAME, Y)


def test_it_saves_and_loads_as_what_it_is(tmp_path):
    model = fit_relative(FRAME, Y)
    lr.save(tmp_path / "relative.npz", model)
    loaded = lr.load(tmp_path / "relative.npz")
    assert jax.tree.structure(loaded) == jax.tree.structure(model)
    assert jax.tree.structure(loaded) != jax.tree.structure(lr.fit(FRAME, Y))
