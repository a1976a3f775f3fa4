"""`jax.export`: every fitter lowers for each platform, and the program runs without the package."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import linreg_fn as lr
import test_transformations as programs
from solver.isolated import run_python

RUN_EXPORTED = """
import pathlib, sys, jax, numpy
folder = pathlib.Path(sys.argv[1])
program = jax.export.deserialize(bytearray((folder / "program").read_bytes()))
numpy.savez(folder / "results", *program.call(*numpy.load(folder / "data.npz").values()))
assert "linreg_fn" not in sys.modules and not jax.config.jax_enable_x64
"""
QUICK = [programs.model, programs.path]
# P-values and limits call SciPy on the host, which no exported program can.
OTHERS = [each for each in programs.PROGRAMS if each not in [*QUICK, programs.inference]]


def data(n, p):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, p), np.float32), rng.standard_normal(n, np.float32)


def loss_and_gradient(x, y, ridge):
    return jax.value_and_grad(lambda x: jnp.sum(lr.fit(x, y, ridge=ridge).coef ** 2))(x)


def lowered(function, platform, *arguments):
    return jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()


@pytest.mark.parametrize(
    "program",
    QUICK + [pytest.param(each, marks=pytest.mark.slow) for each in OTHERS],
    ids=lambda program: program.__name__,
)
def test_every_fitter_and_its_gradient_lower_for_accelerators(program, x64_off):
    function = jax.jit(partial(jax.vjp, partial(programs.evaluate, program)))

    def both(t):
        values, pull = function(t)
        return values, pull(values)

    cuda, tpu = (lowered(both, platform, np.float32(0)) for platform in ("cuda", "tpu"))
    assert not re.search("linreg_fn_kernel\\(|lapack_|callback", cuda + tpu)
    assert "f64" not in tpu


def test_a_gpu_sums_float32_data_in_float64_and_in_one_step(x64_off):
    shapes = (jax.ShapeDtypeStruct(shape, np.float32) for shape in [(100_000, 50), (100_000,)])
    cuda = lowered(lambda x, y: lr.fit(x, y).coef, "cuda", *shapes)
    assert "tensor<100000x52xf64>" in cuda
    assert "potrf" in cuda


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "ridge", "platforms"), [((12, 3), 0.0, ["cpu", "cuda", "tpu"]), ((4, 9), 0.5, None)]
)
def test_an_exported_gradient_runs_with_x64_off_and_without_the_package(
    shape, ridge, platforms, tmp_path, x64_off
):
    function, arguments = jax.jit(partial(loss_and_gradient, ridge=ridge)), data(*shape)
    exported = jax.export.export(function, platforms=platforms)(*arguments)
    (tmp_path / "program").write_bytes(exported.serialize())
    np.savez(tmp_path / "data", *arguments)
    run_python("-c", RUN_EXPORTED, tmp_path)
    with np.load(tmp_path / "results.npz") as results:
        for found, expected in zip(results.values(), function(*arguments), strict=True):
            assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


NEED_A_FIXED_SHAPE = {
    "fit": lambda x, y, _: lr.fit(x, y),
    "features": lambda x, y, _: lr.fit(x.T, x[0]),
    "outputs": lambda x, y, _: lr.fit(x[0], x.T),
    "normal_equation": lambda x, y, _: lr.normal_equation(x, y),
    "simple_regression": lambda x, y, _: lr.simple_regression(y, y),
    "summarize": lambda x, y, _: lr.summarize(x, y),
    "fit_stream": lambda x, y, _: lr.fit_stream([(x, y)]),
    "fit_groups": lambda x, y, codes: lr.fit_groups(x, y, codes, num_groups=2),
    "fit_rolling": lambda x, y, _: lr.fit_rolling(x, y, window=1),
    "fit_trailing": lambda x, y, _: lr.fit_trailing(x, y),
    "ridge_path": lambda x, y, _: lr.ridge_path(x, y, [1.0]),
    "fit_lasso": lambda x, y, _: lr.fit_lasso(x, y, 1.0),
    "lasso_path": lambda x, y, _: lr.lasso_path(x, y),
    "fit_bounded": lambda x, y, _: lr.fit_bounded(x, y, lower=0),
    "fit_effects": lambda x, y, codes: lr.fit_effects(x, y, codes, num_groups=2),
    "demean": lambda x, y, codes: lr.demean(x, codes, num_groups=2),
    "fit_iv": lambda x, y, _: lr.fit_iv(x, y, x),
    "fit_glm": lambda x, y, _: lr.fit_glm(x, y, "poisson"),
    "fit_huber": lambda x, y, _: lr.fit_huber(x, y),
    "mse": lambda x, y, _: lr.mse(y, y),
}


@pytest.mark.parametrize("function", NEED_A_FIXED_SHAPE.values(), ids=NEED_A_FIXED_SHAPE)
def test_a_symbolic_number_of_rows_is_refused_by_name(function):
    (n,) = jax.export.symbolic_shape("n")
    shapes = map(jax.ShapeDtypeStruct, [(n, 3), (n,), (n,)], [np.float32, np.float32, np.int32])
    with pytest.raises(ValueError, match="needs a fixed number of rows"):
        jax.export.export(jax.jit(function))(*shapes)


def test_predictions_export_for_any_number_of_rows():
    model, shape = lr.fit([0.0, 1.0], [1.0, 3.0]), jax.export.symbolic_shape("n, 1")
    exported = jax.export.export(jax.jit(partial(lr.predict, model)))
    assert_allclose(exported(jax.ShapeDtypeStruct(shape, float)).call(np.c_[2.0:5.0]), [5, 7, 9])


@pytest.mark.slow
def test_a_batch_of_fits_exports_for_any_number_of_members(x64_off):
    x, y = data(12, 3)
    function = jax.jit(jax.vmap(lambda scale: lr.fit(scale * x, y).coef))
    shape, scales = jax.export.symbolic_shape("b"), np.float32([1, 2, 4])
    found = jax.export.export(function)(jax.ShapeDtypeStruct(shape, np.float32)).call(scales)
    assert_allclose(found, lr.fit(x, y).coef[None] / scales[:, None], rtol=1e-6)
