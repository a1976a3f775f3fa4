"""`check_derivative` accepts right derivations in any form and units, and names wrong ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from linreg_fn import DerivativeCheck, check_derivative


def mostly_slow(cases, *quick):
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]


@jax.jit
def sum_of_squares(w, X, y):
    return ((y - X @ w) ** 2).sum()


def regression(dtype, *, units=1.0, columns=(1, 1, 1), offset=0.0, coef=(1, 2, -3), noise=0.5):
    """The objective, X, y and the optimum."""
    random = np.random.default_rng(0)
    X = np.c_[np.ones(200), random.normal(size=(200, 2))]
    y = (offset + X @ coef + noise * random.normal(size=200)) * units
    best = np.linalg.lstsq(X, y)[0] / units / columns
    X, y, best = (a.astype(dtype) for a in (X * units * columns, y, best))
    return (lambda w: sum_of_squares(w, X, y)), X, y, best


SETTINGS = {
    "plain": {},
    "y near 1000": {"offset": 1000},
    "data near 1e-5": {"units": 1e-5},
    "data near 1e9": {"units": 1e9},
    "mixed units": {"columns": (1, 1e7, 1e-7)},
    "a perfect fit": {"noise": 0},
    "a coefficient of zero": {"coef": (1, 0, 2), "noise": 0},
}


@pytest.mark.parametrize("where", mostly_slow(["optimum", "zero"], "optimum"))
@pytest.mark.parametrize("setting", mostly_slow(SETTINGS, "y near 1000"))
def test_least_squares_gradient(dtype, setting, where):
    f, X, y, best = regression(dtype, **SETTINGS[setting])
    at = best if where == "optimum" else 0 * best

    def right(w):
        return -2 * X.T @ y + 2 * X.T @ X @ np.asarray(w)

    assert check_derivative(f, right, at).ok
    halved = check_derivative(f, lambda w: right(w) / 2, at)
    assert not halved.ok
    assert halved.hint == "It is off by a constant factor: multiply it by 2."
    flipped = check_derivative(f, lambda w: right(w) * np.array([1, 1, -1], dtype), at)
    assert (flipped.ok, flipped.worst_index) == (False, (2,))
    assert "sign" in flipped.hint


@pytest.mark.slow
def test_every_algebraic_form_is_accepted(any_dtype):
    f, X, y, best = regression(any_dtype, offset=1000)
    forms = [
        lambda w: -2 * (y - X @ w) @ X,
        lambda w: 2 * (X.T @ X) @ (w - best),
        lambda w: sum(2 * (row @ np.asarray(w) - b) * row for row, b in zip(X, y, strict=True)),
        lambda w: (2 * X.T @ (X @ w - y)).tolist(),
    ]
    assert all(check_derivative(f, form, best) for form in forms)


def test_a_flipped_sign_at_tiny_data_is_named(dtype):
    f, X, y, best = regression(dtype, units=1e-5)
    check = check_derivative(f, lambda w: 2 * X.T @ (y - X @ w), best + 1)
    assert check.hint == "It has the wrong sign."
    assert check.error == pytest.approx(2, rel=0.5)


@pytest.mark.slow
def test_an_optimum_that_is_only_rounding(dtype):
    """y is orthogonal to X, so neither the point nor the gradient offers a scale."""
    _, X, y, best = regression(dtype)
    y = y - X @ best
    at = np.linalg.lstsq(X, y)[0]

    def check(factor):
        return check_derivative(
            lambda w: sum_of_squares(w, X, y), lambda w: factor * (X.T @ X @ w - X.T @ y), at
        )

    assert check(2)
    assert not check(1)


@pytest.mark.slow
def test_subtle_slips_are_rejected(dtype):
    f, X, y, best = regression(dtype)
    small = 1e-6 if dtype == np.float64 else 1e-2
    slips = {
        "a small ridge left in": lambda w: 2 * X.T @ (X @ w - y) + 200 * small * w,
        "a row left out": lambda w: 2 * X[1:].T @ (X[1:] @ w - y[1:]),
        "n - 1 for n": lambda w: 2 * X.T @ (X @ w - y) * 199 / 200,
        "zero": np.zeros_like,
        "erratic": lambda w: np.random.default_rng(hash(float(w.sum())) % 999).normal(size=3),
    }
    assert [name for name, slip in slips.items() if check_derivative(f, slip, best)] == []
    assert check_derivative(f, slips["a row left out"], best).hint == ""


def test_the_error_does_not_depend_on_units(dtype):
    def check(unit, size):
        unit = np.asarray(unit, dtype)
        return check_derivative(
            lambda z: size * jnp.sin(z / unit).prod(),
            lambda z: size * np.cos(z / unit) * np.cos(z / unit)[::-1] / unit,
            unit * np.array([0.0, 0.7], dtype),
        )

    plain, scaled = check([1, 1], 1.0), check([2.0**-40, 2.0**30], 2.0**-20)
    assert not plain.ok
    assert not scaled.ok
    assert (scaled.error, scaled.worst_index) == (pytest.approx(plain.error), plain.worst_index)


@pytest.mark.slow
def test_an_entry_too_small_to_move_f_is_still_judged(dtype):
    at = np.array([-30, 30], dtype)
    assert check_derivative(lambda z: jnp.exp(z).sum(), jnp.exp, at)
    check = check_derivative(lambda z: jnp.exp(z).sum(), lambda z: jnp.sign(z) * jnp.exp(z), at)
    assert (check.ok, check.worst_index) == (False, (0,))


def softmax_jacobian(z):
    return jnp.diag(jax.nn.softmax(z)) - jnp.outer(jax.nn.softmax(z), jax.nn.softmax(z))


SMOOTH = {
    "saturated tanh": (lambda z: jnp.tanh(z).sum(), lambda z: 1 - jnp.tanh(z) ** 2, [0, 1, -9]),
    "softplus": (lambda z: jax.nn.softplus(z).sum(), jax.nn.sigmoid, [0, 40, -40]),
    "edge of a domain": (
        lambda z: jnp.log(z * (1 - z)).sum(),
        lambda z: 1 / z - 1 / (1 - z),
        [1e-9, 0.5, 0.9999],
    ),
    "a large constant": (lambda z: 1e9 + jnp.sin(z).sum(), jnp.cos, [0, 1, 2]),
    "a flat point": (lambda z: (z**4).sum(), lambda z: 4 * z**3, [0, 0, 0]),
    "near a kink": (lambda z: jnp.abs(z).sum(), jnp.sign, [1e-9, -1e-3, 5]),
    "an unused entry": (lambda z: z[0] * z[1], lambda z: np.array([z[1], z[0], 0]), [1, 2, 0]),
    "a Jacobian": (jax.nn.softmax, softmax_jacobian, [0, 1, 12]),
    "outputs in mixed units": (lambda z: z**3, lambda z: jnp.diag(3 * z**2), [1e-9, 1, 1e9]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SMOOTH)
def test_nonlinear_functions(dtype, name):
    f, right, at = SMOOTH[name]
    at = np.array(at, dtype)
    assert check_derivative(f, right, at)
    assert "multiply it by 0.9804" in check_derivative(f, lambda z: 1.02 * right(z), at).hint


@pytest.mark.slow
def test_a_derivative_that_is_identically_zero(dtype):
    at = np.array([0.3, 1, 2], dtype)
    assert check_derivative(lambda z: jax.nn.softmax(z).sum(), np.zeros_like, at)
    assert not check_derivative(lambda z: jax.nn.softmax(z).sum(), jax.nn.softmax, at)


@pytest.mark.parametrize(
    "setting", mostly_slow(["plain", "y near 1000", "mixed units"], "mixed units")
)
def test_hessian(dtype, setting):
    f, X, _, best = regression(dtype, **SETTINGS[setting])
    assert check_derivative(f, lambda w: 2 * X.T @ X, best, order=2)
    assert "by 2" in check_derivative(f, lambda w: X.T @ X, best, order=2).hint
    slip = np.ones((3, 3), dtype)
    slip[2, 2] = 1.01
    check = check_derivative(f, lambda w: 2 * X.T @ X * slip, best, order=2)
    assert (check.ok, check.worst_index) == (False, (2, 2))


@pytest.mark.slow
def test_hessian_of_a_vector_function():
    def right(z):
        return np.einsum("i,ij,ik->ijk", 6 * z, np.eye(3), np.eye(3))

    assert check_derivative(lambda z: z**3, right, [0.0, 1.0, 2.0], order=2)
    assert check_derivative(jax.nn.logsumexp, softmax_jacobian, [0.0, 1.0, 2.0], order=2)


def test_transposes(dtype):
    A = np.array([[2, 1, 0], [0.5, 3, 1], [-1, 0.25, 4]], dtype)
    at = np.ones(3, dtype)
    assert check_derivative(lambda z: A @ z, lambda z: A.T, at).hint == "It is transposed."
    both = check_derivative(lambda z: A @ z, lambda z: -A.T, at)
    assert both.hint == "It is transposed, and has the wrong sign."


@pytest.mark.slow
def test_a_transposed_gradient_in_a_matrix(dtype):
    A = np.array([[2, 1, 0], [0.5, 3, 1], [-1, 0.25, 4]], dtype)

    def log_det(M):
        return jnp.linalg.slogdet(M)[1]

    assert check_derivative(log_det, lambda M: np.linalg.inv(M).T, A)
    assert check_derivative(log_det, np.linalg.inv, A).hint == "It is transposed."
    assert check_derivative(log_det, np.linalg.inv, A + A.T)


@pytest.mark.slow
def test_an_ill_conditioned_function(dtype):
    hilbert = (1 / (1 + np.add.outer(np.arange(3), np.arange(3)))).astype(dtype)
    b = np.array([1, -2, 1], dtype)

    def check(sign):
        return check_derivative(
            lambda M: b @ jnp.linalg.solve(M, b),
            lambda M: sign * np.outer(np.linalg.solve(M.T, b), np.linalg.solve(M, b)),
            hilbert,
        )

    assert check(-1)
    assert not check(1)


@pytest.mark.slow
def test_pytrees():
    def f(params):
        return (params["w"] ** 2).sum() * params["b"]

    at = {"w": [1.0, 2.0], "b": 3.0}
    assert check_derivative(f, lambda p: {"w": 2 * p["w"] * p["b"], "b": p["w"] @ p["w"]}, at)
    check = check_derivative(f, lambda p: {"w": p["w"] * p["b"], "b": p["w"] @ p["w"]}, at)
    assert check.worst_index[0] == "w"
    assert check.hint == "In 2 of 3 entries, it is off by a constant factor: multiply it by 2."

    def hessian(p, slip=(1, 1)):
        w, b = p["w"], p["b"]
        return {
            "w": {"w": 2 * b * np.eye(2), "b": 2 * w * np.array(slip, float)},
            "b": {"w": 2 * w, "b": 0},
        }

    assert check_derivative(f, hessian, at, order=2)
    assert check_derivative(f, lambda p: hessian(p, (1, 3)), at, order=2).worst_index == (
        "w",
        "b",
        1,
    )
    assert check_derivative(lambda z: (z, z**2), lambda z: (1, 2 * z), 3)


@pytest.mark.slow
def test_functions_that_only_some_transformations_take():
    def branching(z):
        return z**2 if z > 0 else -z

    def looping(z):
        return jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] * z), (0, z))[1]

    assert check_derivative(branching, lambda z: 2 * z, 3.0)
    assert check_derivative(looping, lambda z: 3 * z**2, 3.0)

    square = jax.custom_vjp(lambda z: z**2)
    square.defvjp(lambda z: (z**2, z), lambda z, cotangent: (2 * z * cotangent,))
    assert check_derivative(square, lambda z: 2.0, 3.0, order=2)


@pytest.mark.slow
def test_more_entries_than_one_batch():
    at = np.linspace(-1, 1, 150)
    slip = np.where(np.arange(150) == 140, 1.001, 1)
    assert check_derivative(lambda z: jnp.sin(z).sum(), jnp.cos, at)
    assert check_derivative(
        lambda z: jnp.sin(z).sum(), lambda z: slip * np.cos(z), at
    ).worst_index == (140,)


def test_the_verdict_reads_as_a_sentence_and_as_a_boolean():
    check = check_derivative(jnp.sum, lambda z: np.array([1, np.nan]), [1, 2])
    assert isinstance(check, DerivativeCheck)
    assert not check
    assert (check.error, check.worst_index) == (np.inf, (1,))
    assert "entry [1]" in str(check)
    assert "NaN" in str(check)
    assert "is right" in str(check_derivative(jnp.sum, np.ones_like, [1, 2]))


@pytest.mark.parametrize(
    ("f", "claimed", "at", "error", "message"),
    [
        (jnp.sum, lambda z: np.ones((2, 1)), [1, 2], ValueError, r"shape \(2,\).*not \(2, 1\)"),
        (lambda z: z[:1], lambda z: np.ones((2, 1)), [1, 2], ValueError, "transposed"),
        (lambda p: p["a"], lambda p: {"b": 1}, {"a": 1}, ValueError, "structure"),
        (jnp.sum, np.ones(2), [1, 2], TypeError, "claimed must be a function"),
        (jnp.sum, np.ones_like, [1, np.nan], ValueError, "at must"),
        (jnp.sum, np.ones_like, [], ValueError, "at must"),
        (jnp.sum, np.ones_like, [1j], TypeError, "complex"),
        (jnp.sqrt, np.ones_like, 0, ValueError, "no finite derivative"),
    ],
)
def test_bad_arguments(f, claimed, at, error, message):
    with pytest.raises(error, match=message):
        check_derivative(f, claimed, at)


def test_other_orders_and_tracers_are_refused():
    with pytest.raises(ValueError, match="order"):
        check_derivative(jnp.sin, jnp.cos, 1.0, order=3)
    with pytest.raises(TypeError, match="concrete"):
        jax.jit(lambda z: check_derivative(jnp.sin, jnp.cos, z))(1.0)


def ridge_problem(n):
    if n == 5:
        return np.c_[np.ones(5), np.arange(1, 6)], np.array([1, 3, 2, 3, 5])
    random = np.random.default_rng(0)
    X = np.c_[np.ones(n), random.normal(size=(n, 2))]
    return X, X @ [1, 2, -3] + random.normal(size=n)


@pytest.mark.parametrize(
    "case",
    mostly_slow(
        [(5, 1, 0), (5, 2, 0), (1000, 0.1, 0), (1000, 0.1, 1), (1000, 0.1, -7)],
        (5, 2, 0),
        (1000, 0.1, 0),
    ),
)
def test_a_small_term_forgotten(x64_off, case):
    n, ridge, start = case
    X, y = (a.astype(np.float32) for a in ridge_problem(n))
    at = np.full(X.shape[1], start, np.float32)

    def check(remembered):
        return check_derivative(
            lambda w: sum_of_squares(w, X, y) + ridge * w @ w,
            lambda w: 2 * X.T @ (X @ np.asarray(w) - y) + 2 * remembered * np.asarray(w),
            at,
        )

    assert check(ridge)
    forgotten = check(0)
    assert (forgotten.ok, forgotten.hint) == (False, "")
    assert forgotten.error > np.sqrt(np.finfo(np.float32).eps)


@pytest.mark.slow
def test_a_claim_for_the_branch_of_at_is_right(dtype):
    def huber(z):
        return jnp.where(jnp.abs(z) < 1, z**2 / 2, jnp.abs(z) - 0.5).sum()

    assert check_derivative(huber, lambda z: z, np.array([0.2, -0.3, 0.1], dtype))


def test_the_verdict_prints_its_fields():
    check = DerivativeCheck(ok=False, error=0.123456, worst_index=(1,), hint="")
    assert repr(check) == "DerivativeCheck(ok=False, error=0.12, worst_index=(1,), hint='')"
