"""Known answers, data as people hold it, faults, and what may be done with the fits."""

import pickle
from itertools import product

import jax
import numpy as np
import pandas as pd
import pytest

import linreg_fn as lr
from linreg_fn import RankWarning, Status, fit_bounded, fit_lasso, lasso_path
from linreg_fn._estimators.constrained.search import engines
from sparse_problems import design

X, Y, _ = design(np.random.default_rng(0), "plain", 24, 6, np.float64)
FRAME = pd.DataFrame(X, columns=list("abcdef"))


def test_a_term_leaves_the_path_and_returns():
    a, b, c = np.array(list(product([-1, 1], repeat=3))).T
    x, y = np.c_[a, b, 2 * a + 2 * b + c], 5 * a + 5 * b - c
    expected = [[3.5, 3.5, 0.5], [7, 7, -1]]
    assert [fit_lasso(x, y, lasso).coef.tolist() for lasso in (8, 0)] == expected
    assert lasso_path(x, y, [8, 0]).coef.tolist() == expected


def test_clipping_is_not_solving():
    x, y = [[3, 2], [2, 2], [1, 1]], [9, 4, 2]
    assert fit_bounded(x, y, lower=[0, -1], upper=1, intercept=False).coef.tolist() == [1, 1]


def test_a_copied_feature_is_undetermined_only_while_it_is_in_the_model():
    x = np.c_[X[:, :5], X[:, 0]]
    with pytest.warns(RankWarning, match="columns 0, 5"):
        model = fit_lasso(x, Y + 9 * x[:, 0], 1.0)
    assert model.status == Status.RANK_DEFICIENT
    assert model.estimable.tolist() == [False, True, True, True, True, False]
    assert fit_lasso(x, Y + 9 * x[:, 0], [1, 1, 1, 1, 1, 2]).status == Status.OK
    assert fit_bounded(x, Y - 9 * x[:, 0], lower=0).status == Status.OK


@pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")
@pytest.mark.parametrize("noise", [0, 8])
def test_the_rounding_of_an_unpenalised_copy_is_not_fitted(noise):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, y, _ = design(rng, "plain", 24, 6, np.float64)
        x[:, 5] = x[:, 0] / 10 * (1 + noise * np.finfo(float).eps * rng.normal(size=24))
        model, expected = (fit_lasso(x, y, [0, 0.1, 0.1, 1, 1, last]) for last in (0, 1))
        assert model.status == Status.RANK_DEFICIENT
        np.testing.assert_allclose(lr.predict(model, x), lr.predict(expected, x), atol=1e-12)


def test_values_for_each_feature_are_matched_by_name():
    values = pd.Series([0.0, 1, 2, 3, 4, 50], FRAME.columns)
    backwards, plain = values[::-1], values.to_numpy()
    assert np.array_equal(fit_lasso(FRAME, Y, backwards).coef, fit_lasso(X, Y, plain).coef)
    for row in (backwards, backwards.to_frame().T):
        model = fit_bounded(FRAME, Y, upper=backwards, equal=(row, 1))
        assert np.array_equal(model.coef, fit_bounded(X, Y, upper=plain, equal=(plain, 1)).coef)
    assert model.feature_names == tuple("abcdef")


@pytest.mark.parametrize("n", [24, 5], ids=["tall", "wide"])
def test_a_row_of_weight_zero_does_not_exist(n):
    x, y, live = X[:n].copy(), Y[:n].copy(), np.arange(n) != 1
    expected = fit_lasso(x, y, 0.5, weights=live)
    x[1], y[1] = np.nan, np.inf
    model = fit_lasso(x, y, 0.5, weights=live)
    assert np.array_equal(model.coef, expected.coef)
    assert model.n_obs == n - 1
    residual = Y[:n] - np.asarray(lr.predict(model, X[:n]))
    assert model.rss == pytest.approx(np.sum(residual[live] ** 2), rel=1e-12)


ONES = np.ones(6)
FAULTS = [
    (fit_lasso, {"lasso": -1.0}, "lasso"),
    (fit_lasso, {"lasso": [1, 1, np.nan, 1, 1, 1]}, "lasso.*'c'"),
    (fit_lasso, {"lasso": 1.0, "ridge": [1, -1, 1, 1, 1, 1]}, "ridge.*'b'"),
    (fit_lasso, {"lasso": 1.0, "weights": -np.ones(24)}, "weights"),
    (fit_bounded, {"lower": [0, 0, 0, 2, 0, 0], "upper": 1.0}, "bounds of feature 'd'"),
    (fit_bounded, {"lower": np.nan}, "bounds of every feature"),
    (fit_bounded, {"upper": 1.0, "equal": (ONES, 7.0)}, "within the bounds satisfy constraint 0"),
    (fit_bounded, {"equal": ([np.eye(6)[0], ONES, 2 * ONES], [0, 1, 1])}, "constraints 1, 2"),
    (fit_bounded, {"equal": (ONES, np.inf)}, "Constraint 0 of equal is not finite in d"),
]


@pytest.mark.parametrize(("function", "options", "message"), FAULTS)
def test_a_fault_names_its_cause(function, options, message):
    with pytest.raises(ValueError, match=message):
        function(FRAME, Y, **options)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (fit_lasso, {"lasso": [1, 2]}, r"lasso.*\(6,\)"),
        (fit_bounded, {"lower": np.zeros((6, 1))}, r"lower.*\(6,\)"),
        (fit_bounded, {"equal": (np.ones((2, 6)), 1)}, r"\(2, 6\) and \(\)"),
        (fit_lasso, {"lasso": 1, "y": np.c_[Y, Y]}, r"y must have shape \(24,\)"),
        (lasso_path, {"lassos": 1.0}, r"lassos must have shape \(m,\)"),
        (lasso_path, {"folds": 5}, "each row's fold"),
    ],
)
def test_a_wrong_shape_raises_while_tracing(function, options, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda x: function(x, **{"y": Y} | options), X)


@pytest.fixture
def limit_of_two_steps(monkeypatch):
    """JAX caches a trace with the limit in it, so none may come from or stay for another test."""
    monkeypatch.setattr(engines, "step_limit", lambda p: 2)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.slow
@pytest.mark.skipif(lr.engine() == "portable", reason="its limit is compiled into its programs")
@pytest.mark.usefixtures("limit_of_two_steps")
def test_a_search_that_reaches_its_limit_gives_no_answer():
    with pytest.raises(ValueError, match="did not end within its limit"):
        fit_lasso(X, Y, 0.1)
    model = jax.jit(fit_lasso)(X[:23], Y[:23], 0.1)
    assert model.status == Status.NOT_CONVERGED
    assert np.isnan(model.coef).all()


@pytest.mark.skipif(lr.engine() == "portable", reason="it is made of compiled programs")
def test_a_concrete_call_compiles_nothing_for_a_new_shape(caplog):
    def calls(n, p):
        x, y, _ = design(np.random.default_rng(0), "plain", n, p, np.float64)
        fit_lasso(x, y, 0.01, ridge=1)
        fit_bounded(x, y, lower=0, equal=(np.ones(p), 1))
        lasso_path(x, y, folds=np.arange(n) % 2)

    calls(4, 5)
    with jax.log_compiles():
        calls(31, 7)
        calls(7, 500)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("function", [fit_lasso, fit_bounded])
def test_a_fit_is_saved_like_any_other_and_inference_refuses_it(function, tmp_path):
    model = function(FRAME, Y, **{"lasso" if function is fit_lasso else "lower": 0.5})
    lr.save(tmp_path / "fit.npz", model)
    for copy in (lr.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(model))):
        assert jax.tree.all(jax.tree.map(np.array_equal, copy, model))
        with pytest.raises(ValueError, match=r"not defined for a (lasso|bounded) fit"):
            lr.infer(copy)
